//! A container that exited with an error, and whether it ran out of memory or lost its leader election lease.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::NamespacedName;
use super::logs::last_error_line;
use super::raw::pod::{Container, ContainerStatus};
use crate::util::text::{pattern, sanitize};

const MAX_LINE_LENGTH: usize = 400;

/// What controller-runtime, the Kubernetes components and client-go log when they lose the lease.
static LOST_LEASE: LazyLock<Regex> = LazyLock::new(|| pattern("(?i)leader ?election lost|failed to renew lease"));

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Crash {
    pub container: String,
    pub time: Timestamp,
    /// Whether the container has restarted, or is about to. The crash is then in the log that `kubectl logs --previous` shows.
    pub restarted: bool,
    pub exit_code: Option<i64>,
    pub restart_count: u32,
    /// The error with which the container's log or termination message ends.
    pub last_error: Option<String>,
    pub out_of_memory: bool,
    pub memory_limit: Option<String>,
    /// The log line that shows that the container lost its leader election lease.
    pub lost_lease: Option<String>,
}

impl Crash {
    /// The container's latest termination, unless it exited successfully.
    pub(super) fn of(spec: Option<&Container>, status: &ContainerStatus) -> Option<Self> {
        let terminated = status.state.terminated.as_ref().or(status.last_state.terminated.as_ref())?;
        if terminated.exit_code == Some(0) {
            return None;
        }
        let memory_limit = spec.map_or("", |spec| spec.resources.limits.memory);
        Some(Self {
            container: status.name.into(),
            time: terminated.finished_at?,
            restarted: status.state.terminated.is_none(),
            exit_code: terminated.exit_code,
            restart_count: status.restart_count.unwrap_or_default(),
            last_error: last_error_line(terminated.message),
            // With a very low limit, the runtime's own process is killed before the container starts.
            out_of_memory: terminated.reason == "OOMKilled" || terminated.message.contains("OOM-killed"),
            memory_limit: (!memory_limit.is_empty()).then(|| memory_limit.into()),
            lost_lease: find_lost_lease_line(terminated.message),
        })
    }

    /// A sentence with no full stop.
    pub fn describe(&self, pod: &NamespacedName) -> String {
        let how = match self.exit_code {
            _ if self.out_of_memory => "is OOMKilled".into(),
            Some(code) => format!("exits with code {code}"),
            None => "exits".into(),
        };
        let why = self.last_error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        format!("Container {} of Pod {pod} {how}{why}", self.container)
    }
}

/// If a log shows a lost leader election lease, returns the etcd error that caused the loss, or else the line about the loss.
pub(crate) fn find_lost_lease_line(log: &str) -> Option<String> {
    let loss = log.lines().rfind(|line| LOST_LEASE.is_match(line))?;
    let etcd_error =
        log.lines().rfind(|line| line.contains("etcdserver:") && (line.contains("lock") || line.contains("lease")));
    Some(sanitize(etcd_error.unwrap_or(loss), MAX_LINE_LENGTH))
}
