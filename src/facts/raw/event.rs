//! The fields of a core/v1 Event that deflake reads.

use jiff::Timestamp;
use serde::Deserialize;

use super::meta::{ObjectMeta, ObjectReference};
use super::or_none;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event<'a> {
    pub metadata: ObjectMeta<'a>,
    pub involved_object: ObjectReference<'a>,
    pub reporting_component: &'a str,
    pub reason: &'a str,
    pub message: &'a str,
    #[serde(deserialize_with = "or_none")]
    pub first_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "or_none")]
    pub last_timestamp: Option<Timestamp>,
    /// Events that were written through the events.k8s.io API have this field and `series` instead of the two timestamps.
    #[serde(rename = "eventTime", deserialize_with = "or_none")]
    pub time: Option<Timestamp>,
    pub series: EventSeries,
    #[serde(deserialize_with = "or_none")]
    pub count: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EventSeries {
    #[serde(deserialize_with = "or_none")]
    pub last_observed_time: Option<Timestamp>,
    #[serde(deserialize_with = "or_none")]
    pub count: Option<usize>,
}
