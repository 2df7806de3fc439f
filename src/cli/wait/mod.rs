//! `deflake wait`: replaces a script's sleep-and-poll loop, and explains a timeout. It needs nothing installed in the cluster.

mod apiserver;

use std::error::Error;
use std::io::Write;
use std::time::Instant;

use clap::{Args, Subcommand};
use jiff::SignedDuration;

use super::options::TargetOptions;
use super::values::parse_duration;
use crate::report::{Format, Report};
use crate::util::text::printable;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Wait until the API server is ready
    Apiserver {
        #[command(flatten)]
        common: Common,

        #[command(flatten)]
        options: apiserver::Options,
    },

    /// Wait until every admission and conversion webhook that can fail a request answers
    Webhooks {
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Args, Debug)]
pub(crate) struct Common {
    #[command(flatten)]
    target: TargetOptions,

    /// Give up after this long, and print the diagnosis
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = parse_duration)]
    timeout: SignedDuration,
}

/// A success message, or the diagnoses at the timeout.
pub(crate) type Outcome = Result<String, Report>;

/// Prints what the command is waiting for to stderr, each time that changes.
pub(crate) struct Progress {
    start: Instant,
    awaited: String,
}

impl Progress {
    pub fn waiting_for(&mut self, what: String) {
        if what != self.awaited {
            let _ = writeln!(
                std::io::stderr(),
                "[{:5.1} s] waiting for {}",
                self.start.elapsed().as_secs_f64(),
                printable(&what)
            );
            self.awaited = what;
        }
    }
}

/// Returns what to print, and whether the wait succeeded.
pub(crate) async fn run(command: Command) -> Result<(String, bool), Box<dyn Error>> {
    let mut progress = Progress { start: Instant::now(), awaited: String::new() };
    let outcome = match command {
        Command::Apiserver { common, options } => {
            apiserver::wait(&common.target.target(), options, common.timeout.unsigned_abs(), &mut progress).await?
        }
        Command::Webhooks { common } => {
            let client = common.target.target().connect().await?;
            crate::controller::await_webhooks(client, common.timeout.unsigned_abs(), |what| progress.waiting_for(what))
                .await?
        }
    };
    let elapsed = progress.start.elapsed().as_secs_f64();
    Ok(match outcome {
        Ok(message) => (format!("{message} after {elapsed:.1} s\n"), true),
        Err(report) => (
            format!(
                "Timed out after {elapsed:.1} s, waiting for {}\n{}",
                printable(&progress.awaited),
                report.render(Format::Text)?
            ),
            false,
        ),
    })
}
