//! Implements `deflake run`, which runs an e2e command while the controller protects the clusters that the command creates.
//!
//! The controller runs on its own thread. Even if it hangs or panics, the command still runs and deflake exits with its status.

mod artifacts;
mod child;
pub(crate) mod final_report;
pub(crate) mod witness;

use std::error::Error;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use clap::Args;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::oneshot;

use super::options::{GuardOptions, PolicyOptions, load_plan};
use super::print_message;
use super::values::parse_duration_or_zero;
use crate::api::HostCheck;
use crate::cluster::Target;
use crate::controller::publish::Folder;
use crate::controller::{self, Baseline, Perturber, Protection};
use crate::node::docker::{Docker, DockerError};
use crate::node::host;
use crate::report::marks::{MESSAGE, ONLY_A_WARNING};
use crate::report::{Format, Report, wants_colour};
use crate::rules::RuleSet;
use crate::rules::policy::Mode;
use crate::util::output;
use crate::util::tasks::{block_on, now};

/// The longest that deflake delays the command's start, and the longest that it waits for the controller to stop.
const MAX_DELAY: Duration = Duration::from_secs(8);
/// How long the command's start waits for a plan's webhook to work in an existing cluster.
const MAX_REGISTRATION_DELAY: Duration = Duration::from_secs(30);
/// The reports get this long to be written, even if stopping the controller took all of `MAX_DELAY`.
const MIN_FLUSH_TIME: Duration = Duration::from_secs(1);
const ONLY_DOCKER: &str = "deflake supports kind only on Docker, not on Podman or nerdctl";

#[derive(Args, Debug)]
#[group(id = "run")]
pub(crate) struct Options {
    /// Write the results to deflake/ in this folder [default: the command's ARTIFACTS=DIR, $ARTIFACTS, or _artifacts]
    #[arg(long, value_name = "DIR")]
    artifacts: Option<PathBuf>,

    /// How long to spend reading the artifacts for the final report once the command has ended; 0s leaves that step out
    #[arg(long, value_name = "DURATION", value_parser = parse_duration_or_zero, default_value = "60s")]
    report_timeout: SignedDuration,

    /// Make a race happen, by the perturbations in this plan
    #[arg(long, value_name = "PLAN")]
    perturb: Option<PathBuf>,

    /// Interrupt the command, as Ctrl-C does, once a Cluster is stuck for good; for jobs of one spec, or that fail fast
    #[arg(long)]
    stop_early: bool,

    /// Also treat the existing cluster in this kubeconfig as the command's own: watch it, repair it and perturb it
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Where `deflake reproduce` has every write listed.
    #[arg(long, hide = true)]
    write_log: Option<PathBuf>,

    /// `repeat` and `reproduce` set this, so that their run ends if they are killed.
    #[arg(long, hide = true)]
    end_with_parent: bool,

    /// The e2e command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,

    #[command(flatten)]
    guards: GuardOptions,

    #[command(flatten)]
    policy: PolicyOptions,
}

/// Returns the command's exit code. If a signal killed the command, this process is killed with the same signal.
///
/// It fails only before anything has started, and only for what the user asked for by name: a plan, or an existing cluster.
pub(crate) async fn run(options: Options) -> Result<u8, Box<dyn Error>> {
    if options.end_with_parent {
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGTERM)?;
    }
    let plan = options.perturb.as_deref().map(load_plan).transpose()?;
    let write_log = options.write_log.as_ref().map(File::create).transpose()?;
    let perturber =
        (plan.is_some() || write_log.is_some()).then(|| Perturber::new(plan.unwrap_or_default(), write_log));
    if options.kubeconfig.is_some() {
        Target { kubeconfig: options.kubeconfig.clone(), context: None }.connect().await?;
    }
    // This blocks the async runtime, which is safe because no other task runs on this thread.
    Ok(wrap(options, perturber.as_ref()))
}

/// The controller's thread.
struct Controller {
    stop: oneshot::Sender<u8>,
    report: mpsc::Receiver<Report>,
}

impl Controller {
    /// Returns once the command may start. `command` gets the command's process ID.
    fn start(
        options: &Options,
        folder: Option<Folder>,
        perturber: Option<Perturber>,
        command: Arc<OnceLock<i32>>,
    ) -> Self {
        let (started, rules, guards, stop_early) =
            (now(), load_rules(&options.policy), options.guards.clone().into(), options.stop_early);
        let mut policy = options.policy.policy();
        if perturber.is_some() {
            policy.mode = options.policy.mode.unwrap_or(Mode::Observe);
        }
        let target = options.kubeconfig.clone().map(|path| Target { kubeconfig: Some(path), context: None });
        let patience = if target.is_some() && perturber.is_some() { MAX_REGISTRATION_DELAY } else { MAX_DELAY };
        let (ready_sender, ready) = mpsc::channel();
        let (stop, stop_receiver) = oneshot::channel();
        let (report_sender, report) = mpsc::channel();
        let stop_command = move |reason: &str| {
            print_message(&format!("stopping the command, which cannot pass any more: {reason}"));
            command.get().copied().into_iter().for_each(child::interrupt);
        };
        let protect = async move || {
            let docker = Docker::connect().await;
            let (baseline, host) = tokio::join!(baseline(docker.clone(), started), host::check(docker));
            warn_of_host_problems(&host);
            let existing_cluster = async { Some(target?.client().await.ok()?.0) }.await;
            let on_ready = Box::new(move || _ = ready_sender.send(()));
            let on_hopeless = stop_early.then(|| Box::new(stop_command) as _);
            let protection = Protection {
                policy,
                rules,
                guards,
                baseline,
                existing_cluster,
                host,
                folder,
                perturber,
                on_ready,
                on_hopeless,
            };
            report_sender.send(controller::protect(protection, async { stop_receiver.await.ok() }).await)
        };
        // If the thread cannot start, the channel closes and the wait ends at once.
        let _ = std::thread::Builder::new().name("controller".into()).spawn(move || drop(block_on(protect())));
        let _ = ready.recv_timeout(patience);
        Self { stop, report }
    }
}

fn wrap(options: Options, perturber: Option<&Perturber>) -> u8 {
    let started = now();
    warn_if_kind_uses_another_engine();
    let artifacts = options.artifacts.clone().unwrap_or_else(|| artifacts::folder_of(&options.command));
    let folder = create_results_folder(&artifacts);
    super::logging::to_folder(folder.clone());
    let command_id = Arc::new(OnceLock::new());
    let controller = Controller::start(&options, folder.clone(), perturber.cloned(), command_id.clone());

    let Options { report_timeout, command, policy, .. } = options;
    let Some((program, args)) = command.split_first() else { return super::EXIT_ERROR };
    let request = folder.as_ref().filter(|_| !report_timeout.is_zero()).map(|folder| final_report::Request {
        folder: &folder.path,
        artifacts: &artifacts,
        started,
        rules: policy.rules.rules.as_deref(),
        time_limit: report_timeout.unsigned_abs(),
    });
    // A CI system kills the job some seconds after its signal, and a suite's clean-up can take longer than that.
    let mut early_report = None;
    let on_start = |id| {
        let _ = command_id.set(id);
        perturber.inspect(|perturber| perturber.set_command(id));
    };
    let exited = child::supervise(program, args, on_start, || {
        // A frozen command could not act on the signal.
        perturber.inspect(|perturber| perturber.end());
        early_report = request.as_ref().and_then(|request| request.start().ok());
    });
    let status = exited.as_ref().map_or_else(child::spawn_failure_status, child::ExitedCommand::code);
    let _ = controller.stop.send(status);
    let deadline = Instant::now() + MAX_DELAY;
    let report = controller.report.recv_timeout(MAX_DELAY).ok();
    let is_saved = output::flush(deadline.saturating_duration_since(Instant::now()).max(MIN_FLUSH_TIME));
    match exited {
        Ok(mut exited) => {
            let can_write = is_saved && folder.as_ref().is_some_and(|folder| !folder.has_failed());
            let final_report = request.filter(|_| can_write).and_then(|request| {
                request
                    .run(early_report, || exited.is_told_to_stop_again())
                    .inspect_err(|reason| warn_of_no_final_report(reason))
                    .ok()?
            });
            let live_report = || report?.render_with(Format::Text, wants_colour(&std::io::stderr())).ok();
            print_summary(final_report.or_else(live_report), folder, is_saved);
            exited.propagate_exit()
        }
        Err(error) => {
            print_message(&format!("cannot run {}: {error}", program.display()));
            status
        }
    }
}

/// A mistake in the rules or the cause names is only a warning, because it must not keep the command from running.
fn load_rules(policy: &PolicyOptions) -> Arc<RuleSet> {
    let warn = |problem: &str| print_message(&format!("{problem}. {ONLY_A_WARNING}"));
    match policy.rules.load() {
        Ok(rules) => {
            if let Err(problem) = policy.check_causes(&rules) {
                warn(&problem);
            }
            rules
        }
        Err(problem) => {
            warn(&problem);
            Arc::default()
        }
    }
}

fn warn_if_kind_uses_another_engine() {
    let Ok(provider) = std::env::var("KIND_EXPERIMENTAL_PROVIDER") else { return };
    if matches!(provider.as_str(), "podman" | "nerdctl" | "finch" | "nerdctl.lima") {
        print_message(&format!(
            "KIND_EXPERIMENTAL_PROVIDER is {provider}, but {ONLY_DOCKER}. The command runs unprotected."
        ));
    }
}

/// Returns `None`, after a warning, if the folder cannot be written.
fn create_results_folder(artifacts: &Path) -> Option<Folder> {
    match Folder::create(artifacts, print_message) {
        Ok(folder) => Some(folder),
        Err(error) => {
            let artifacts = artifacts.display();
            print_message(&format!("cannot write to {artifacts}: {error}. Choose another folder with --artifacts."));
            None
        }
    }
}

/// Records which containers exist before the command starts, so that the controller leaves their clusters alone.
async fn baseline(docker: Result<Docker, DockerError>, start: Timestamp) -> Baseline {
    match async { docker?.containers().await }.await {
        Ok(containers) => Baseline::Containers(containers.into_iter().map(|container| container.id).collect()),
        Err(error) => {
            print_message(&format!("{error} {ONLY_DOCKER}. {ONLY_A_WARNING}"));
            Baseline::Time(start)
        }
    }
}

/// Leaves out Docker's own check, because `baseline` warns of an engine that does not answer, and kind of one that is too old.
fn warn_of_host_problems(checks: &[HostCheck]) {
    let problems = checks.iter().filter(|check| check.is_problem() && check.name != host::DOCKER_CHECK);
    let messages: Vec<_> = problems.map(|check| check.message.as_str()).collect();
    if !messages.is_empty() {
        print_message(&format!("{}. `deflake doctor` prints the fixes. {ONLY_A_WARNING}", messages.join("; ")));
    }
}

fn warn_of_no_final_report(reason: &str) {
    print_message(&format!(
        "the artifacts were not read, because {reason}. The report has only what was seen live; `deflake diagnose` gives the rest."
    ));
}

/// Prints to stderr, because stdout belongs to the command. A message always follows the report, and so marks its end in the job's log.
fn print_summary(report: Option<String>, folder: Option<Folder>, is_saved: bool) {
    match report {
        Some(text) => drop(write!(std::io::stderr(), "\n{MESSAGE}{text}")),
        None => print_message("the controller did not finish, so the results may be incomplete"),
    }
    match folder.filter(|folder| !folder.has_failed()) {
        Some(folder) if is_saved => print_message(&format!("results are in {}", folder.path.display())),
        Some(folder) => {
            print_message(&format!(
                "writing to {} did not finish in time, so the results there are incomplete",
                folder.path.display()
            ));
        }
        None => print_message("the results were not saved"),
    }
}
