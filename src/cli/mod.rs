//! Defines the command line, and dispatches each subcommand to the module that implements it.

mod doctor;
mod explain;
mod generate;
mod inspect;
pub(crate) mod logging;
mod options;
mod reports;
mod run;
mod series;
mod values;
mod wait;

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};

use self::options::{ControllerOptions, PolicyOptions, RulesFile, TargetOptions};
use crate::controller;
use crate::node::agent;
use crate::util::tasks::{block_on, now, termination};
use crate::util::text::printable;

const EXIT_STATUS_HELP: &str = "Exit status: 0 done, 1 `--fail-on` matched, a wait timed out, `doctor` expects a run to fail, a run of `repeat` failed, `reproduce --like` found no plan or a hunt found a race, 2 bad usage, bad input or no cluster. `run` gives its command's status.";
/// `--fail-on` matched, a wait timed out, or a check of the host failed.
const EXIT_CHECK_FAILED: u8 = 1;
/// The usage or the input was wrong, or the cluster could not be reached.
const EXIT_ERROR: u8 = 2;
/// How long the controller and the agent wait at exit for their queued log lines to be written.
const LOG_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

type CommandResult = Result<ExitCode, Box<dyn Error>>;

#[derive(Debug, Parser)]
#[command(name = "deflake", version, about, after_help = EXIT_STATUS_HELP)]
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
        after_help = "The agent accepts the same policy options as the controller, but ignores --docker, --shield and --rules."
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

    /// Search for a plan of perturbations that makes a red run's failure happen again, or hunt for new races
    Reproduce(series::ReproduceOptions),

    /// Run a command many times, group its failures, and say what its passes show
    Repeat(series::RepeatOptions),

    /// Check this host for what makes kind and CAPD fail, and change nothing
    Doctor(doctor::Options),

    /// Explain a finished run from its artifacts or, with no input, scan the current cluster once
    Diagnose(reports::DiagnoseOptions),

    /// Group the failed tests of many runs by cause
    Triage(reports::TriageOptions),

    /// Tell one object's story from a finished run: its states, writers, Events and log lines, in time order
    Inspect(inspect::Options),

    /// Print the diagnoses that are stored in the cluster
    Report {
        #[command(flatten)]
        target: TargetOptions,

        #[command(flatten)]
        output: reports::OutputOptions,
    },

    /// Wait until the API server or the webhooks work, and explain a timeout
    #[command(subcommand)]
    Wait(wait::Command),

    /// Describe a cause, or list them all
    Explain {
        /// The name of a cause, such as ImageGarbageCollected
        cause: Option<String>,

        #[command(flatten)]
        rules: RulesFile,
    },

    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },

    #[command(hide = true, name = run::witness::NAME)]
    SignalWitness,
    #[command(hide = true, name = run::final_report::NAME)]
    FinalReport(run::final_report::Options),
    #[command(hide = true)]
    Generate { what: generate::Generated },
}

/// Runs the command that the process's arguments name, and returns its exit status.
#[must_use]
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let is_service = matches!(command, Command::Controller(_) | Command::Agent { .. });
    let result = block_on(execute(command)).unwrap_or_else(|runtime_error| Err(runtime_error.into()));
    if is_service {
        crate::util::output::flush(LOG_FLUSH_TIMEOUT);
    }
    result.unwrap_or_else(|error| {
        print_message(&error.to_string());
        ExitCode::from(EXIT_ERROR)
    })
}

async fn execute(command: Command) -> CommandResult {
    match command {
        Command::Controller(options) => {
            let rules = options.policy.rules.load()?;
            options.policy.check_causes(&rules)?;
            logging::for_service();
            controller::run(options.into(), rules, termination()?).await?;
        }
        Command::Agent { containerd_socket, admin_addr, policy } => {
            // The agent does not load the rule file, so it cannot check `--cause`, which may name a custom cause.
            logging::for_service();
            let policy = policy.policy();
            tokio::select! {
                () = termination()? => tracing::info!("stopped; pins stay in place"),
                result = agent::run(&containerd_socket, &admin_addr, &policy) => result?,
            }
        }
        Command::Run(options) => return Ok(run::run(options).await?.into()),
        Command::Reproduce(options) => return series::reproduce(options).await,
        Command::Repeat(options) => return series::repeat(options).await,
        Command::Doctor(options) => return doctor::run(options).await,
        Command::Diagnose(options) => {
            logging::for_command();
            return reports::diagnose(options).await;
        }
        Command::Triage(options) => return reports::triage(options).await,
        Command::Inspect(options) => return inspect::run(options).await,
        Command::Report { target, output } => {
            logging::for_command();
            return reports::report(target.target(), output).await;
        }
        Command::Wait(command) => {
            logging::for_command();
            let (text, ready) = wait::run(command).await?;
            print(&text)?;
            if !ready {
                return Ok(ExitCode::from(EXIT_CHECK_FAILED));
            }
        }
        Command::Explain { cause, rules } => {
            let rules = rules.load()?;
            print(&explain::explain(cause.as_deref(), &rules)?)?;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "deflake", &mut script);
            print(&String::from_utf8_lossy(&script))?;
        }
        // `deflake run` starts this helper process to learn whether a signal was sent to its whole process group.
        Command::SignalWitness => run::witness::serve()?,
        Command::FinalReport(options) => print(&run::final_report::write(options).await?)?,
        Command::Generate { what } => print(&generate::generate(what)?)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn exit_code(has_failed_a_check: bool) -> ExitCode {
    if has_failed_a_check { ExitCode::from(EXIT_CHECK_FAILED) } else { ExitCode::SUCCESS }
}

fn today() -> jiff::civil::Date {
    now().to_zoned(jiff::tz::TimeZone::UTC).date()
}

/// Writes to stdout. A broken pipe is not an error, because a reader such as `head` may stop early.
fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Prints to stderr. Errors are ignored so that a closed stderr cannot change the exit status.
fn print_message(message: &str) {
    let _ = writeln!(io::stderr(), "{}{}", crate::report::marks::MESSAGE, printable(message));
}
