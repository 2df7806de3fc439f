//! What the rules about `clusterctl move` share: how they report a write that a guard denied, and a line of a move's logs.

use jiff::{SignedDuration, Timestamp};

use super::{Action, Attempt};
use crate::api::{Link, LogRef, Outcome};
use crate::facts::{ClusterHistory, ClusterId, Guard, GuardViolation, MoveLogEntry};

/// These faults are moments, not states. Each stays active for this long.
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

/// The link and the record of a write that a guard objected to. `place` says in which management cluster.
pub(super) fn describe(violation: &GuardViolation, place: &str) -> (Link, Attempt) {
    let GuardViolation { object, controller, verb, first, .. } = violation;
    let (attempted, outcome, message) = if violation.denied {
        ("tried", Outcome::Succeeded, format!("Did not let {controller} {verb} {object} in {place}"))
    } else {
        (
            "went on",
            Outcome::Skipped,
            format!("Remediate mode would not have let {controller} {verb} {object} in {place}"),
        )
    };
    let link =
        Link::new(*first, object.clone(), format!("Controller {controller} {attempted} to {verb} {object} in {place}"));
    (link, Attempt { action: Action::DenyWrite, time: *first, outcome, message })
}

/// How a message names a management cluster.
pub(super) fn management_cluster(id: &ClusterId) -> String {
    id.reference().map_or("deflake's own management cluster".into(), |cluster| format!("management cluster {cluster}"))
}

pub(super) fn log_link((entry, line): &(MoveLogEntry, LogRef), message: String) -> Link {
    Link { time: entry.time, message, object_ref: None, log: Some(line.clone()) }
}
