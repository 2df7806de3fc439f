//! Warning Events.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Json, View};
use crate::api::ObjectRef;
use crate::util::text::{pattern, sanitize};

static FAILED_CALL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"failed calling (?:admission )?webhook \\?"([^"\\]+)"#));

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct EventView {
    pub object: ObjectRef,
    pub first: Timestamp,
    pub last: Timestamp,
    pub category: EventCategory,
    pub message: String,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum EventCategory {
    /// The kubelet set out to free disk space.
    ReclaimingDisk,
    /// The API server could not reach the named webhook.
    WebhookUnreachable(String),
    /// Only its words can tell.
    Other,
}

impl EventView {
    /// The name of the webhook that the API server failed to call, whatever the reason.
    pub fn failed_webhook(&self) -> Option<&str> {
        Some(FAILED_CALL.captures(&self.message)?.get(1)?.as_str())
    }

    pub fn is_about_a_certificate(&self) -> bool {
        self.message.contains("x509:")
    }
}

impl View for EventView {
    fn decode(event: &Value) -> Option<Self> {
        let message = event.text("message");
        let category = match event.text("reason") {
            "EvictionThresholdMet" if message.contains("ephemeral-storage") || message.contains("inodes") => {
                EventCategory::ReclaimingDisk
            }
            "FreeDiskSpaceFailed" => EventCategory::ReclaimingDisk,
            // A certificate error shows that the webhook was reached.
            _ if message.contains("x509:") => EventCategory::Other,
            _ => FAILED_CALL
                .captures(message)
                .map_or(EventCategory::Other, |call| EventCategory::WebhookUnreachable(call[1].into())),
        };
        let first =
            ["firstTimestamp", "eventTime", "metadata.creationTimestamp"].iter().find_map(|path| event.time(path))?;
        let last = ["series.lastObservedTime", "lastTimestamp"].iter().find_map(|path| event.time(path));
        let object = &event["involvedObject"];
        Some(Self {
            object: ObjectRef::new(object.group(), object.text("kind"), object.text("namespace"), object.text("name")),
            first,
            last: last.unwrap_or(first),
            category,
            message: sanitize(message, 600),
        })
    }
}
