//! Collects the error messages in an object's status.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::raw;
use super::raw::capi::CapiObject;
use super::raw::meta::Condition;
use super::raw::pod::Pod;
use crate::util::text::sanitize;

const MAX_STATUS_MESSAGES: usize = 6;
/// The most characters that a view keeps of one message.
pub(super) const MAX_MESSAGE_LENGTH: usize = 600;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StatusMessage {
    /// When the message first appeared.
    pub first: Timestamp,
    /// When the message was last seen, or `None` if the status still has it.
    pub last: Option<Timestamp>,
    pub message: String,
}

/// The reasons and messages of a terminal failure, of waiting containers and of unhealthy conditions, in that order.
pub(crate) fn status_messages(object: &Value) -> Vec<StatusMessage> {
    // The object can be of any kind. The fields that its kind lacks read as empty.
    let CapiObject { metadata, status, .. } = raw::decode(object);
    let Pod { status: pod_status, .. } = raw::decode(object);
    let created = metadata.creation_timestamp.unwrap_or_default();

    let mut messages = Vec::new();
    add_message(&mut messages, created, status.failure_reason, status.failure_message);
    for container in pod_status.init_container_statuses.iter().chain(&pod_status.container_statuses) {
        let waiting = &container.state.waiting;
        add_message(&mut messages, created, waiting.reason, waiting.message);
    }
    for condition in status.current_conditions() {
        if is_unhealthy(condition) {
            let since = condition.last_transition_time.unwrap_or(created);
            add_message(&mut messages, since, condition.reason, condition.message);
        }
    }
    messages
}

/// Adds the message unless it is empty or a duplicate, or the list is full.
fn add_message(messages: &mut Vec<StatusMessage>, first: Timestamp, reason: &str, message: &str) {
    if message.is_empty() || messages.len() >= MAX_STATUS_MESSAGES {
        return;
    }
    let message = sanitize(format!("{reason}: {message}").trim_start_matches([':', ' ']), MAX_MESSAGE_LENGTH);
    if messages.iter().all(|known| known.message != message) {
        messages.push(StatusMessage { first, last: None, message });
    }
}

pub(super) fn is_unhealthy(condition: &Condition<'_>) -> bool {
    // Operators disagree on whether a healthy object is Progressing.
    condition.type_ != "Progressing" && (condition.status == "True") == has_negative_polarity(condition.type_)
}

/// Whether a condition of this type reports a problem when it is `True`.
fn has_negative_polarity(type_: &str) -> bool {
    type_.ends_with("Pressure")
        || type_.ends_with("Failure")
        || type_.ends_with("Degraded")
        || type_.starts_with("Scaling")
        || matches!(
            type_,
            "Deleting"
                | "Paused"
                | "Updating"
                | "RollingOut"
                | "Remediating"
                | "Failed"
                | "NetworkUnavailable"
                | "Stalled"
                | "Reconciling"
                | "Suspended"
        )
}
