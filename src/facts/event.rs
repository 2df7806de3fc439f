//! The view of a warning Event, with a category for the Events that rules look for.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::raw::event::Event;
use super::raw::meta::api_group;
use super::status_message::MAX_MESSAGE_LENGTH;
use super::{View, raw};
use crate::api::ObjectRef;
use crate::util::text::{pattern, sanitize};

/// The component that deflake's own Events name. They report diagnoses, and so are no evidence for any.
pub(crate) const EVENT_COMPONENT: &str = "deflake";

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
    /// How often it was sent, or 0 if that is not known.
    #[serde(default)]
    pub count: usize,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum EventCategory {
    /// The kubelet began to free disk space.
    ReclaimingDisk,
    /// A pass of image garbage collection has ended, and freed less than it should.
    ReclaimFellShort,
    /// The API server could not reach the named webhook.
    WebhookUnreachable(String),
    /// Any other Event. Only the log patterns, matched against its message, can classify it.
    Other,
}

impl EventView {
    pub fn is_about_freeing_disk_space(&self) -> bool {
        matches!(self.category, EventCategory::ReclaimingDisk | EventCategory::ReclaimFellShort)
    }

    /// The name of the webhook that the API server failed to call, whatever the reason.
    pub fn failed_webhook(&self) -> Option<&str> {
        Some(FAILED_CALL.captures(&self.message)?.get(1)?.as_str())
    }

    pub fn is_about_a_certificate(&self) -> bool {
        self.message.contains("x509:")
    }
}

impl View for EventView {
    fn decode(object: &Value) -> Option<Self> {
        let event: Event = raw::decode(object);
        if event.reporting_component == EVENT_COMPONENT {
            return None;
        }
        let first = event.first_timestamp.or(event.time).or(event.metadata.creation_timestamp)?;
        let last = event.series.last_observed_time.or(event.last_timestamp).unwrap_or(first);
        let involved = &event.involved_object;
        Some(Self {
            object: ObjectRef::new(api_group(involved.api_version), involved.kind, involved.namespace, involved.name),
            first,
            last,
            category: categorize(event.reason, event.message),
            count: event.series.count.or(event.count).unwrap_or(1),
            message: sanitize(event.message, MAX_MESSAGE_LENGTH),
        })
    }
}

fn categorize(reason: &str, message: &str) -> EventCategory {
    let is_disk_eviction =
        reason == "EvictionThresholdMet" && (message.contains("ephemeral-storage") || message.contains("inodes"));
    if is_disk_eviction {
        return EventCategory::ReclaimingDisk;
    }
    if reason == "FreeDiskSpaceFailed" {
        return EventCategory::ReclaimFellShort;
    }
    // A certificate error shows that the API server did reach the webhook.
    if !message.contains("x509:")
        && let Some(call) = FAILED_CALL.captures(message)
    {
        return EventCategory::WebhookUnreachable(call[1].into());
    }
    EventCategory::Other
}
