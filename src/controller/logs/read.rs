//! The tasks that read logs. Each reports the errors in what it has read and, under `deflake run`, saves the text, which the suite
//! loses when a node dies or a container restarts.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use crate::cluster::{ClusterClient, ObservationSender, PodLog};
use crate::controller::events::EngineSender;
use crate::controller::publish::Folder;
use crate::facts::logs::{ErrorCollector, ErrorLog, Exit, LoggedError, complete_date, last_error_line};
use crate::facts::{ClusterId, ClusterUpdate, Container, Crash, NamespacedName, find_lost_lease_line};
use crate::node::docker::{Docker, NodeContainer};
use crate::report::artifact_path::pod_from_folder_name;
use crate::util::tasks::{Backoff, now};
use crate::util::text::{MAX_ERROR_LENGTH, redact, sanitize};

/// A log is read again at once only when the set of stalled Clusters changes. Otherwise the pause doubles, up to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const CRASH_TAIL_LINES: i64 = 200;
const PROVIDER_TAIL_LINES: i64 = 3000;
const CONTAINER_TAIL_LINES: usize = 200;
/// Of one log's errors, only the latest are kept.
const MAX_ERRORS: usize = 200;
/// The journal has the output of the kubelet and of containerd.
const READ_JOURNAL: [&str; 6] =
    ["journalctl", "--no-pager", "--quiet", "--utc", "--output=short-precise", "--lines=3000"];
/// These files are there even if the node's API server is not. `tail` puts `==> PATH <==` before each.
const READ_POD_LOGS: [&str; 3] = ["sh", "-c", "tail -v -n 200  /var/log/pods/*/*/*.log 2>/dev/null; true"];

/// Prints the program of each process in the state `T`, which SIGSTOP puts it in. Such a process logs nothing, and does not exit.
const LIST_SUSPENDED: [&str; 3] = [
    "sh",
    "-c",
    r#"for status in $(grep -ls '^State:.T' /proc/[0-9]*/status); do tr '\0' '\n' <"${status%status}cmdline" | head -n 1; done"#,
];

pub(super) struct Reader {
    cluster: ClusterId,
    observations: ObservationSender,
    folder: Option<Folder>,
}

impl Reader {
    pub fn new(sender: &EngineSender, cluster: &ClusterId, folder: Option<&Folder>) -> Self {
        Self { cluster: cluster.clone(), observations: sender.observations(cluster), folder: folder.cloned() }
    }

    /// Reports the crashed container's last error, and whether it had lost its leader election lease.
    pub async fn read_crash(self, connection: ClusterClient, pod: NamespacedName, crash: Crash) {
        let mut backoff = Backoff::default();
        // The crash moves from the current log to the previous log when the kubelet restarts the container. So both are
        // read, and then the previous log again, in case the restart came in between.
        for previous in [crash.restarted, !crash.restarted, true] {
            let request =
                PodLog { pod: &pod, container: Some(&crash.container), previous, tail_lines: CRASH_TAIL_LINES };
            let log = request.read(&connection).await.unwrap_or_default();
            let (lost_lease, last_error) = (find_lost_lease_line(&log), last_error_line(&log));
            if lost_lease.is_none() && last_error.is_none() {
                backoff.wait().await;
                continue;
            }
            let updates = [
                lost_lease.map(|line| ClusterUpdate::LostLease(pod.clone(), crash.time, line)),
                last_error.map(|line| ClusterUpdate::CrashError(pod.clone(), crash.time, line)),
            ];
            for update in updates.into_iter().flatten() {
                self.observations.send(update).await;
            }
            let file = format!("{}_{}_{}.previous.log", pod.namespace, pod.name, crash.container);
            self.digest(log, &[self.cluster.name(), &file], ErrorLog::default()).await;
            return;
        }
    }

    /// Keeps only the errors that are about these Clusters, or about none.
    pub async fn follow_providers(
        self,
        connection: ClusterClient,
        pods: BTreeSet<NamespacedName>,
        clusters: BTreeSet<NamespacedName>,
    ) {
        let is_wanted = |error: &LoggedError| {
            error
                .namespace
                .as_ref()
                .is_none_or(|namespace| clusters.iter().any(|cluster| cluster.namespace == *namespace))
        };
        for pause in pauses() {
            let mut logs = Vec::new();
            for pod in &pods {
                let Some(text) = read_provider_log(&connection, pod).await else { continue };
                let origin = ErrorLog { pod: Some(pod.clone()), ..ErrorLog::default() };
                let file = format!("{}_{}.log", pod.namespace, pod.name);
                let mut log = self.digest(text, &[self.cluster.name(), &file], origin).await;
                log.errors.retain(is_wanted);
                logs.push(log);
            }
            self.report(None, logs).await;
            tokio::time::sleep(pause).await;
        }
    }

    pub async fn follow_container(self, docker: Docker, container: Container) {
        let origin = ErrorLog {
            cluster: Some(container.cluster.clone()),
            node: container.is_node().then(|| container.name.clone()),
            ..ErrorLog::default()
        };
        let node = NodeContainer::new(docker.clone(), container.id.clone());
        for pause in pauses() {
            let mut logs = Vec::new();
            for (file, pod, text) in read_container(&docker, &container, &node).await {
                let path = [&container.cluster, &container.name, &file].map(String::as_str);
                logs.push(self.digest(text, &path, ErrorLog { pod, ..origin.clone() }).await);
            }
            if container.is_node() {
                logs.push(ErrorLog { errors: suspended_processes(&node).await, ..origin.clone() });
            }
            self.report(Some(container.name.clone()), logs).await;
            tokio::time::sleep(pause).await;
        }
    }

    /// If nothing could be read, the errors that were read before are kept.
    async fn report(&self, container: Option<String>, mut logs: Vec<ErrorLog>) {
        logs.retain(|log| !log.errors.is_empty());
        for log in &mut logs {
            log.errors.sort_by_key(|error| std::cmp::Reverse((error.exit.is_some(), error.last)));
            log.errors.truncate(MAX_ERRORS);
        }
        if !logs.is_empty() {
            self.observations.send(ClusterUpdate::ErrorLogs(container, logs)).await;
        }
    }

    /// Saves the log under this path, if logs are saved, and adds its errors to `origin`. That takes long enough to delay an admission
    /// request, so it is done on another thread.
    async fn digest(&self, text: String, path: &[&str], mut origin: ErrorLog) -> ErrorLog {
        let folder = self.folder.clone();
        let path: Vec<String> = path.iter().map(ToString::to_string).collect();
        let work = move || {
            let read_at = now();
            let text = redact(&text);
            origin.path = folder.and_then(|folder| folder.save_log(&path, &text));
            origin.read_at = Some(read_at);
            origin.errors = errors_in(&text, origin.pod.is_some(), read_at);
            origin
        };
        tokio::task::spawn_blocking(work).await.unwrap_or_default()
    }
}

async fn suspended_processes(node: &NodeContainer) -> Vec<LoggedError> {
    let programs = async { node.run(&LIST_SUSPENDED).await.ok()?.text().ok() }.await.unwrap_or_default();
    let as_exit = |program: &str| {
        let process = sanitize(program.rsplit('/').next().unwrap_or_default(), MAX_ERROR_LENGTH);
        LoggedError { exit: Some(Exit::Suspended { process }), count: 1, ..LoggedError::default() }
    };
    programs.lines().map(as_exit).collect()
}

fn pauses() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(FIRST_PAUSE), |pause| Some((*pause * 2).min(LONGEST_PAUSE)))
}

fn errors_in(text: &str, is_container_log: bool, now: Timestamp) -> Vec<LoggedError> {
    let mut collector = ErrorCollector::starting_at_line(1);
    collector.read_block(text.as_bytes());
    let mut errors = collector.finish(is_container_log);
    for time in errors.iter_mut().flat_map(|error| [&mut error.first, &mut error.last]).flatten() {
        *time = complete_date(*time, Some(now), now);
    }
    errors
}

/// Kubebuilder names a controller's container `manager`. A Pod that has no such container is taken to have only one.
async fn read_provider_log(connection: &ClusterClient, pod: &NamespacedName) -> Option<String> {
    for container in [Some("manager"), None] {
        match (PodLog { pod, container, previous: false, tail_lines: PROVIDER_TAIL_LINES }).read(connection).await {
            Ok(text) => return Some(text),
            Err(error) => tracing::debug!(%pod, %error, "cannot read a provider's log"),
        }
    }
    None
}

/// Each log's file name, its Pod if it has one, and its text. A load balancer, or a node that has stopped, has only its own output.
async fn read_container(
    docker: &Docker,
    container: &Container,
    node: &NodeContainer,
) -> Vec<(String, Option<NamespacedName>, String)> {
    let mut logs = Vec::new();
    if let Ok(text) = docker.log_tail(&container.id, CONTAINER_TAIL_LINES).await {
        logs.push(("container.log".into(), None, text));
    }
    if !container.is_node() {
        return logs;
    }
    let output_of = async |command: &[&str]| node.run(command).await.ok()?.text().ok();
    logs.extend(output_of(&READ_JOURNAL).await.map(|text| ("journal.log".into(), None, text)));
    let tails = output_of(&READ_POD_LOGS).await.unwrap_or_default();
    for section in format!("\n{tails}").split("\n==> /var/log/pods/").skip(1) {
        if let Some((path, text)) = section.split_once(" <==\n") {
            logs.push((path.into(), pod_from_folder_name(path), text.into()));
        }
    }
    logs
}
