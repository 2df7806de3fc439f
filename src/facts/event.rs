//! Warning Events.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;
use serde_json::Value;

use super::{Json, View};
use crate::api::ObjectRef;
use crate::text::{pattern, quote};

static FAILED_CALL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"failed calling (?:admission )?webhook \\?"([^"\\]+)"#));

#[derive(Clone, Debug)]
pub(crate) struct EventView {
    pub object: ObjectRef,
    pub first: Timestamp,
    pub last: Timestamp,
    pub signal: Signal,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Signal {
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
        let signal = match event.text("reason") {
            "EvictionThresholdMet" if message.contains("ephemeral-storage") || message.contains("inodes") => {
                Signal::ReclaimingDisk
            }
            "FreeDiskSpaceFailed" => Signal::ReclaimingDisk,
            // A certificate error shows that the webhook was reached.
            _ if message.contains("x509:") => Signal::Other,
            _ => FAILED_CALL.captures(message).map_or(Signal::Other, |call| Signal::WebhookUnreachable(call[1].into())),
        };
        let first =
            ["firstTimestamp", "eventTime", "metadata.creationTimestamp"].iter().find_map(|path| event.time(path))?;
        let last = ["series.lastObservedTime", "lastTimestamp"].iter().find_map(|path| event.time(path));
        let object = &event["involvedObject"];
        Some(Self {
            object: ObjectRef::new(object.group(), object.text("kind"), object.text("namespace"), object.text("name")),
            first,
            last: last.unwrap_or(first),
            signal,
            message: quote(message, 600),
        })
    }
}
