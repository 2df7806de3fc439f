//! The command line.

mod examine;
mod explain;
mod generate;
pub(crate) mod logging;
mod options;
mod run;
mod values;
mod wait;

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::options::{ControllerOptions, PolicyOptions, RulesFile, TargetOptions};
use crate::controller;
use crate::node::agent;
use crate::util::tasks::{block_on, termination};
use crate::util::text::printable;

const EXIT_STATUS: &str = "Exit status: 0 done, 1 `--fail-on` matched or a wait timed out, 2 bad usage, bad input or no cluster. `run` gives its command's status.";

#[derive(Debug, Parser)]
#[command(name = "deflake", version, about, after_help = EXIT_STATUS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Watch a cluster and publish diagnoses
    Controller(ControllerOptions),

    /// Pin this node's preloaded images through containerd
    #[command(
        after_help = "The agent takes the controller's policy. --docker, --shield and --rules do not concern it."
    )]
    Agent {
        /// The socket of the containerd that the kubelet uses
        #[arg(long, value_name = "PATH", default_value = "/run/containerd/containerd.sock")]
        containerd_socket: PathBuf,

        /// Where to serve /healthz, /readyz, /metrics and /state; :PORT means every interface
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9811")]
        admin_addr: String,

        #[command(flatten)]
        policy: PolicyOptions,
    },

    /// Run an e2e command, and protect the kind clusters that it creates
    Run(run::Options),

    /// Explain a finished run from its artifacts or, with no input, take one look at the current cluster
    Diagnose(examine::Diagnose),

    /// Group the failed tests of many runs by cause
    Triage(examine::TriageOptions),

    /// Print the diagnoses that are stored in the cluster
    Report {
        #[command(flatten)]
        target: TargetOptions,

        #[command(flatten)]
        output: examine::Output,
    },

    /// Wait until the API server or the webhooks work, and explain a timeout
    #[command(subcommand)]
    Wait(wait::Command),

    /// Describe a cause, or list them all
    Explain {
        /// A name from the CAUSE column
        cause: Option<String>,

        #[command(flatten)]
        rules: RulesFile,
    },

    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },

    #[command(hide = true, name = run::witness::NAME)]
    SignalWitness,
    #[command(hide = true)]
    Generate { what: generate::Generated },
}

/// Runs the command that the process's arguments name, and returns its exit status.
#[must_use]
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let is_service = matches!(command, Command::Controller(_) | Command::Agent { .. });
    let outcome = block_on(execute(command)).map_err(Into::into).flatten();
    if is_service {
        crate::util::output::flush(std::time::Duration::from_secs(2));
    }
    outcome.unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "deflake: {}", printable(&error.to_string()));
        ExitCode::from(2)
    })
}

async fn execute(command: Command) -> Result<ExitCode, Box<dyn Error>> {
    match command {
        Command::Controller(options) => {
            let rules = options.policy.rules.load()?;
            options.policy.check_causes(&rules)?;
            logging::for_service();
            controller::run(options.into(), rules, termination()?).await?;
        }
        Command::Agent { containerd_socket, admin_addr, policy } => {
            // It has no rule file, so it lets a `--cause` that it does not know pass.
            logging::for_service();
            let policy = policy.policy();
            tokio::select! {
                () = termination()? => tracing::info!("stopped; pins stay in place"),
                failed = agent::run(&containerd_socket, &admin_addr, &policy) => failed?,
            }
        }
        // This blocks, and nothing else runs on this thread.
        Command::Run(options) => return Ok(run::run(options).into()),
        Command::Diagnose(options) => {
            logging::for_command();
            return examine::diagnose(options).await;
        }
        Command::Triage(options) => return examine::triage(options).await,
        Command::Report { target, output } => {
            logging::for_command();
            return examine::report(target.target(), output).await;
        }
        Command::Wait(command) => {
            logging::for_command();
            let (text, ready) = wait::run(command).await?;
            print(&text)?;
            return Ok(ExitCode::from(u8::from(!ready)));
        }
        Command::Explain { cause, rules } => {
            print(&explain::explain(cause.as_deref(), &*rules.load()?)?)?;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "deflake", &mut script);
            print(&String::from_utf8_lossy(&script))?;
        }
        Command::SignalWitness => run::witness::serve()?,
        Command::Generate { what } => print(&generate::generate(what)?)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// A reader that stops early, as `head` does, is no error.
fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}
