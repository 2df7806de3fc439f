//! What an object's status says is wrong.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Json;
use crate::util::text::sanitize;

const MAX_STATUS_MESSAGES: usize = 6;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StatusMessage {
    pub first: Timestamp,
    /// `None` if it still stands.
    pub last: Option<Timestamp>,
    pub message: String,
}

/// The reasons and messages of unmet conditions, waiting containers and terminal failures.
pub(crate) fn status_messages(object: &Value) -> Vec<StatusMessage> {
    let created = object.time("metadata.creationTimestamp");
    let conditions = ["status.conditions", "status.v1beta2.conditions", "status.deprecated.v1beta1.conditions"]
        .into_iter()
        .flat_map(|path| object.items(path))
        .filter(|condition| (condition["status"] == "True") == is_bad_if_true(condition.text("type")))
        .map(|condition| (condition.time("lastTransitionTime"), condition.text("reason"), condition.text("message")));
    let containers = ["status.initContainerStatuses", "status.containerStatuses"]
        .into_iter()
        .flat_map(|path| object.items(path))
        .map(|status| (created, status.text("state.waiting.reason"), status.text("state.waiting.message")));
    let failure = (created, object.text("status.failureReason"), object.text("status.failureMessage"));

    let mut status_messages: Vec<StatusMessage> = Vec::new();
    for (since, reason, message) in [failure].into_iter().chain(containers).chain(conditions) {
        if status_messages.len() < MAX_STATUS_MESSAGES && !message.is_empty() {
            let message = sanitize(format!("{reason}: {message}").trim_start_matches([':', ' ']), 600);
            if status_messages.iter().all(|known| known.message != message) {
                status_messages.push(StatusMessage {
                    first: since.or(created).unwrap_or_default(),
                    last: None,
                    message,
                });
            }
        }
    }
    status_messages
}

fn is_bad_if_true(type_: &str) -> bool {
    type_.ends_with("Pressure")
        || type_.ends_with("Failure")
        || type_.starts_with("Scaling")
        || matches!(type_, "Deleting" | "Paused" | "RollingOut" | "Remediating" | "Failed" | "NetworkUnavailable")
}
