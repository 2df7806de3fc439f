//! Implements `deflake doctor`, which checks the host before a run.

use std::io;
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use clap::{Args, ValueEnum};
use serde_json::json;

use super::{CommandResult, EXIT_CHECK_FAILED, print};
use crate::api::{HostCheck, HostStatus};
use crate::node::docker::Docker;
use crate::node::host;
use crate::report::text::{PLAIN, STRONG, Terminal};
use crate::report::wants_colour;

#[derive(Args, Debug)]
#[group(id = "doctor")]
pub(super) struct Options {
    /// The output format
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub(super) async fn run(options: Options) -> CommandResult {
    let checks = host::check(Docker::connect().await).await;
    let is_likely_to_fail = checks.iter().any(|check| check.status == HostStatus::Failed);
    print(&match options.output {
        Format::Text => text(&checks, is_likely_to_fail),
        Format::Json => format!("{:#}\n", json!({"likelyToFail": is_likely_to_fail, "checks": checks})),
    })?;
    Ok(if is_likely_to_fail { ExitCode::from(EXIT_CHECK_FAILED) } else { ExitCode::SUCCESS })
}

fn text(checks: &[HostCheck], is_likely_to_fail: bool) -> String {
    let mut terminal = Terminal::new(wants_colour(&io::stdout()));
    for HostCheck { name, status, message, fix } in checks {
        let label = format!("{:<8} ", status.as_str());
        terminal.line(&[(style(*status), &label), (STRONG, &format!("{name:<8} ")), (PLAIN, message)]);
        if let Some(fix) = fix {
            terminal.line(&[(PLAIN, &format!("{:<17} {fix}", ""))]);
        }
    }
    let conclusion = if is_likely_to_fail {
        "A run is likely to fail on this host."
    } else if checks.iter().any(HostCheck::is_problem) {
        "A run can work on this host, but see the warnings."
    } else {
        "No problem was found."
    };
    terminal.line(&[]);
    terminal.line(&[(STRONG, conclusion)]);
    terminal.text
}

fn style(status: HostStatus) -> Style {
    match status {
        HostStatus::Passed => AnsiColor::Green.on_default(),
        HostStatus::Warning => AnsiColor::Yellow.on_default(),
        HostStatus::Failed => AnsiColor::Red.on_default(),
        HostStatus::Skipped => PLAIN,
    }
}
