//! Reads from an object's conditions whether it is ready, why not, and when it last made progress. It knows the conventions of
//! Kubernetes and of Cluster API's v1beta1 and v1beta2, and no provider.

use std::cmp::Reverse;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::facts::raw::capi::CapiStatus;
use crate::facts::raw::meta::Condition as RawCondition;
use crate::facts::status_message::{MAX_MESSAGE_LENGTH, is_unhealthy};
use crate::util::text::sanitize;

/// The conditions that sum up the others. They seldom have the most exact message.
const SUMMARY_TYPES: [&str; 2] = ["Ready", "Available"];
/// The other conditions that show an object not to be ready. The rest can be false in a healthy cluster.
const READINESS_TYPES: [&str; 5] = ["NodeHealthy", "ScalingUp", "ScalingDown", "RollingOut", "Resized"];
/// Parts of the reasons and messages that say only that the object waits for another, in lower case.
const WAITING_PHRASES: [&str; 10] = [
    "waiting",
    "inspectionfailed",
    "not yet ",
    "scaling",
    "rolling",
    " is false",
    " replicas",
    "remote connection",
    "connection to the workload cluster",
    "check controller logs",
];

/// Why an object is not ready.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Unready {
    /// The earliest time since which one of its conditions has been unhealthy.
    pub since: Timestamp,
    /// How much the condition below says.
    pub kind: UnreadyKind,
    /// The condition that says most.
    pub condition: Condition,
    pub condition_since: Timestamp,
    /// That condition reports a failed attempt to bootstrap a machine.
    pub failed_to_bootstrap: bool,
}

/// A condition, or a state in the form of one. Any field can be empty.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(from = "StoredCondition")]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum StoredCondition {
    Fields {
        #[serde(rename = "type")]
        type_: String,
        status: String,
        reason: String,
        message: String,
    },
    /// Recordings in format 1 have `TYPE is STATUS: REASON: MESSAGE`, without the parts that are empty.
    Joined(String),
}

impl From<StoredCondition> for Condition {
    fn from(stored: StoredCondition) -> Self {
        let joined = match stored {
            StoredCondition::Fields { type_, status, reason, message } => {
                return Self { type_, status, reason, message };
            }
            StoredCondition::Joined(joined) => joined,
        };
        let (head, rest) = joined.split_once(": ").unwrap_or((&joined, ""));
        let ((type_, status), rest) = head.split_once(" is ").map_or((("", ""), &*joined), |head| (head, rest));
        let (reason, message) = rest.split_once(": ").unwrap_or((rest, ""));
        let (reason, message) = if reason.contains(' ') { ("", rest) } else { (reason, message) };
        Self::new(type_, status, reason, message)
    }
}

impl Condition {
    pub fn new(type_: &str, status: &str, reason: &str, message: &str) -> Self {
        Self { type_: one_line(type_), status: one_line(status), reason: one_line(reason), message: one_line(message) }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.type_.is_empty() { String::new() } else { format!("{} is {}", self.type_, self.status) };
        let parts: Vec<_> =
            [&*state, &self.reason, &self.message].into_iter().filter(|part| !part.is_empty()).collect();
        f.write_str(&parts.join(": "))
    }
}

/// The most informative comes first.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum UnreadyKind {
    /// The object's controller reports what went wrong.
    Error,
    /// The object's controller is at work on it.
    InProgress,
    /// The object waits for another.
    Waiting,
}

impl Unready {
    pub fn new(kind: UnreadyKind, condition: Condition, since: Option<Timestamp>) -> Self {
        let since = since.unwrap_or_default();
        Self { since, kind, condition, condition_since: since, failed_to_bootstrap: false }
    }

    /// For a condition that another program has printed. Only v1beta1 conditions have a severity.
    pub fn printed(condition: Condition, severity: &str) -> Self {
        let (reason, message) = (&*condition.reason, &*condition.message);
        Self::new(kind_of(&RawCondition { reason, severity, message, ..RawCondition::default() }), condition, None)
    }

    /// `None` if the object is ready, or has no conditions.
    pub(super) fn of(status: &CapiStatus<'_>, created: Timestamp) -> Option<Self> {
        let since = |condition: &RawCondition<'_>| condition.last_transition_time.unwrap_or(created);
        if !status.failure_message.is_empty() {
            let condition = Condition::new("", "", status.failure_reason, status.failure_message);
            return Some(Self::new(UnreadyKind::Error, condition, Some(created)));
        }
        let has_summary = status.current_conditions().any(|condition| SUMMARY_TYPES.contains(&condition.type_));
        let unhealthy = || status.current_conditions().filter(|condition| is_unhealthy(condition));
        let shows_unreadiness = |condition: &&RawCondition<'_>| {
            !has_summary || SUMMARY_TYPES.contains(&condition.type_) || READINESS_TYPES.contains(&condition.type_)
        };
        let first = unhealthy().filter(shows_unreadiness).map(since).min()?;
        let best = unhealthy().min_by_key(|condition| {
            (kind_of(condition), SUMMARY_TYPES.contains(&condition.type_), Reverse(condition.message.len()))
        })?;
        let RawCondition { type_, status, reason, message, .. } = best;
        Some(Self {
            since: first,
            kind: kind_of(best),
            condition: Condition::new(type_, status, reason, message),
            condition_since: since(best),
            failed_to_bootstrap: type_.starts_with("Bootstrap") && matches!(*reason, "BootstrapFailed" | "Failed"),
        })
    }

    /// Whether the condition only sums up another, which its controller has not set yet.
    pub fn awaits_a_first_report(&self) -> bool {
        self.condition.message.ends_with("not yet reported")
    }

    pub fn awaits_the_clusters_infrastructure(&self) -> bool {
        self.condition.reason.starts_with("WaitingForClusterInfrastructure")
    }

    /// Whether the object is a Machine whose spec is out of date.
    pub fn awaits_a_rollout(&self) -> bool {
        self.condition.type_ == "UpToDate"
    }
}

/// When one of the conditions last became healthy.
pub(super) fn last_improvement(status: &CapiStatus<'_>) -> Option<Timestamp> {
    let healthy = status.current_conditions().filter(|condition| !is_unhealthy(condition));
    healthy.filter_map(|condition| condition.last_transition_time).max()
}

fn kind_of(condition: &RawCondition<'_>) -> UnreadyKind {
    let words = format!("{} {}", condition.reason, condition.message).to_lowercase();
    // v1beta1 sums up several conditions as "1 of 2 completed".
    let has_message = !condition.message.is_empty() && !condition.message.ends_with(" completed");
    if condition.severity == "Error" || words.contains("blocked because") {
        UnreadyKind::Error
    } else if WAITING_PHRASES.iter().any(|phrase| words.contains(phrase)) && !has_wrapped_error(&words) {
        UnreadyKind::Waiting
    } else if condition.severity == "Info" {
        UnreadyKind::InProgress
    } else if has_message {
        UnreadyKind::Error
    } else if condition.reason.starts_with("Not") {
        UnreadyKind::Waiting
    } else {
        UnreadyKind::InProgress
    }
}

fn has_wrapped_error(words: &str) -> bool {
    (words.contains("failed to ") || words.contains("error:")) && !words.contains("workload cluster is down")
}

/// v1beta2 messages are lists, with a `*` before each item.
fn one_line(message: &str) -> String {
    let safe = sanitize(message, usize::MAX);
    let words: Vec<_> = safe.split_whitespace().filter(|word| *word != "*").collect();
    sanitize(&words.join(" "), MAX_MESSAGE_LENGTH)
}
