//! `deflake run`: protects one e2e run from outside.
//!
//! The controller has a thread of its own, so that whatever happens to it, the command runs and its exit status is passed on.

mod child;
pub(crate) mod witness;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use clap::Args;
use tokio::sync::oneshot;

use super::options::{GuardOptions, PolicyOptions};
use crate::controller::publish::Folder;
use crate::controller::{self, Baseline};
use crate::node::docker::Docker;
use crate::report::{Format, Report, wants_colour};
use crate::util::output;
use crate::util::tasks::now;
use crate::util::text::printable;

/// The longest that deflake delays the command's start, and its own exit.
const DELAY: Duration = Duration::from_secs(8);
/// The reports get this long to be written even if the controller has used up the delay.
const LAST_WRITES: Duration = Duration::from_secs(1);
const ONLY_DOCKER: &str = "deflake supports kind only on Docker, not on Podman or nerdctl";

#[derive(Args, Debug)]
#[group(id = "run")]
pub(crate) struct Options {
    /// Write the results to deflake/ in this folder [default: $ARTIFACTS, or _artifacts]
    #[arg(long, value_name = "DIR")]
    artifacts: Option<PathBuf>,

    /// The e2e command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,

    #[command(flatten)]
    guards: GuardOptions,

    #[command(flatten)]
    policy: PolicyOptions,
}

/// stdout belongs to the command, and a closed stderr must not change the exit status.
fn say(message: &str) {
    let _ = writeln!(std::io::stderr(), "deflake: {}", printable(message));
}

/// Returns the command's exit code. If a signal ended the command, the same one ends this process.
pub(crate) fn run(options: Options) -> u8 {
    let Options { artifacts, command, guards, policy } = options;
    let warn = |problem: &String| say(&format!("{problem}. The command runs all the same."));
    let rules = policy.rules.load().inspect_err(warn);
    if let Ok(Err(problem)) = rules.as_ref().map(|rules| policy.check_causes(rules)) {
        warn(&problem);
    }
    let rules = rules.unwrap_or_default();
    if let Ok(provider) = std::env::var("KIND_EXPERIMENTAL_PROVIDER")
        && matches!(provider.as_str(), "podman" | "nerdctl" | "finch" | "nerdctl.lima")
    {
        say(&format!("KIND_EXPERIMENTAL_PROVIDER is {provider}, but {ONLY_DOCKER}. The command runs unprotected."));
    }
    let from_environment = || std::env::var_os("ARTIFACTS").filter(|path| !path.is_empty()).map(PathBuf::from);
    let artifacts = artifacts.or_else(from_environment).unwrap_or_else(|| "_artifacts".into());
    let folder = Folder::create(&artifacts, say)
        .inspect_err(|error| {
            say(&format!("cannot write to {}: {error}. Choose another folder with --artifacts.", artifacts.display()));
        })
        .ok();
    super::logging::to_folder(folder.clone());

    let (started, has_started) = mpsc::channel();
    let (stop, stopped) = oneshot::channel();
    let (finished, result) = mpsc::channel();
    let results = folder.clone();
    let thread = std::thread::Builder::new().name("controller".into()).spawn(move || {
        let _ = crate::util::tasks::block_on(async {
            let baseline = baseline().await;
            let _ = started.send(());
            finished.send(
                controller::protect(policy.policy(), rules, guards.into(), baseline, results, async {
                    stopped.await.ok()
                })
                .await,
            )
        });
    });
    if thread.is_ok() {
        let _ = has_started.recv_timeout(DELAY);
    }

    let Some((program, args)) = command.split_first() else { return 2 };
    let ended = child::supervise(program, args);
    let status = ended.as_ref().map_or_else(child::status_of, child::Ended::code);
    let _ = stop.send(status);
    let deadline = Instant::now() + DELAY;
    let report = result.recv_timeout(DELAY).ok();
    let is_saved = output::flush(deadline.saturating_duration_since(Instant::now()).max(LAST_WRITES));
    match ended {
        Ok(ended) => {
            summarize(report, folder, is_saved);
            ended.pass_on()
        }
        Err(error) => {
            say(&format!("cannot run {}: {error}", program.display()));
            status
        }
    }
}

async fn baseline() -> Baseline {
    let start = now();
    match async { Docker::connect().await?.containers().await }.await {
        Ok(containers) => Baseline::Containers(containers.into_iter().map(|container| container.id).collect()),
        Err(error) => {
            say(&format!("{error} {ONLY_DOCKER}. The command runs all the same."));
            Baseline::Time(start)
        }
    }
}

fn summarize(report: Option<Report>, folder: Option<Folder>, is_saved: bool) {
    match report.and_then(|report| report.render_with(Format::Text, wants_colour(&std::io::stderr())).ok()) {
        Some(text) => drop(write!(std::io::stderr(), "\ndeflake: {text}")),
        None => say("the controller did not finish, so the results may be incomplete"),
    }
    match folder.filter(|folder| !folder.has_failed()) {
        Some(folder) if is_saved => say(&format!("results are in {}", folder.path.display())),
        Some(folder) => {
            say(&format!("writing to {} does not end, so the results there are incomplete", folder.path.display()));
        }
        None => {}
    }
}
