//! A container that has ended in failure.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Json;
use crate::util::text::{pattern, sanitize};

/// controller-runtime's, the Kubernetes components' and client-go's words for it.
static LOST_LEASE: LazyLock<Regex> = LazyLock::new(|| pattern("(?i)leader ?election lost|failed to renew lease"));

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Crash {
    pub container: String,
    pub time: Timestamp,
    /// Whether another container has taken its place, or is about to. Its log is then the previous one.
    pub replaced: bool,
    pub out_of_memory: bool,
    pub memory_limit: Option<String>,
    /// The line that says so.
    pub lost_lease: Option<String>,
}

impl Crash {
    pub(super) fn of(spec: &Value, status: &Value) -> Option<Self> {
        let current = status.at("state").get("terminated");
        let ending = current.or(status.at("lastState").get("terminated")).filter(|ending| ending["exitCode"] != 0)?;
        Some(Self {
            container: status.text("name").into(),
            time: ending.time("finishedAt")?,
            replaced: current.is_none(),
            out_of_memory: ending["reason"] == "OOMKilled",
            memory_limit: spec.at("resources.limits.memory").as_str().map(String::from),
            lost_lease: lost_lease(ending.text("message")),
        })
    }
}

/// If the end of a log shows a lost lease, the line that best says why.
pub(crate) fn lost_lease(log: &str) -> Option<String> {
    let loss = log.lines().rfind(|line| LOST_LEASE.is_match(line))?;
    let etcd =
        log.lines().rfind(|line| line.contains("etcdserver:") && (line.contains("lock") || line.contains("lease")));
    Some(sanitize(etcd.unwrap_or(loss), 400))
}
