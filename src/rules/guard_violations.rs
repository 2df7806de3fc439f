//! Turns guard violations, and the log lines of `clusterctl move`, into evidence for the pause and move rules. A violation is a write that
//! a guard denied, or would have denied in observe mode.

use jiff::{SignedDuration, Timestamp};

use super::{Action, Attempt};
use crate::api::{Link, LogRef, Outcome};
use crate::facts::{ClusterHistory, ClusterId, Guard, GuardViolation, MoveLogEntry};

/// A violation is a single event with no end to observe, so its diagnosis stays active for this long.
pub(super) const ACTIVE_FOR: SignedDuration = SignedDuration::from_secs(30);

pub(super) fn recent_violations(
    history: &ClusterHistory,
    guard: Guard,
    now: Timestamp,
) -> impl Iterator<Item = &GuardViolation> {
    history
        .violations
        .iter()
        .filter(move |violation| violation.guard == guard && now.duration_since(violation.last) < ACTIVE_FOR)
}

/// The chain link for a violation, and the record of the guard's action. `location` names the management cluster.
pub(super) fn describe(violation: &GuardViolation, location: &str) -> (Link, Attempt) {
    let GuardViolation { object, controller, verb, first, .. } = violation;
    let write = format!("{verb} {object} in {location}");
    let link = |message: String| Link::new(*first, object.clone(), message);
    let attempt = |outcome, message| Attempt { action: Action::DenyWrite, time: *first, outcome, message };
    if violation.denied {
        (
            link(format!("Controller {controller} tried to {write}")),
            attempt(Outcome::Succeeded, format!("Did not let {controller} {write}")),
        )
    } else {
        (
            link(format!("Controller {controller} was allowed to {write}")),
            attempt(Outcome::Skipped, format!("Remediate mode would not have let {controller} {write}")),
        )
    }
}

/// How a message names a management cluster.
pub(super) fn management_cluster(id: &ClusterId) -> String {
    match id.reference() {
        Some(cluster) => format!("management cluster {cluster}"),
        None => "deflake's own management cluster".into(),
    }
}

/// A chain link that points to a line in a move's logs.
pub(super) fn log_link((entry, line): &(MoveLogEntry, LogRef), message: String) -> Link {
    Link { time: entry.time, message, object_ref: None, log: Some(line.clone()) }
}
