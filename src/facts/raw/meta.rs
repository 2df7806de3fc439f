//! The parts that objects of all kinds share: metadata, references and conditions.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

use super::or_none;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectMeta<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub resource_version: &'a str,
    #[serde(deserialize_with = "or_none")]
    pub creation_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "or_none")]
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: BTreeMap<&'a str, &'a str>,
    pub annotations: BTreeMap<&'a str, &'a str>,
    pub finalizers: Vec<&'a str>,
    pub owner_references: Vec<OwnerReference<'a>>,
    pub managed_fields: Vec<ManagedFieldsEntry<'a>>,
}

impl<'a> ObjectMeta<'a> {
    /// The label's value, or `""` if the object does not have the label.
    pub fn label(&self, key: &str) -> &'a str {
        self.labels.get(key).copied().unwrap_or_default()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedFieldsEntry<'a> {
    pub manager: &'a str,
    #[serde(deserialize_with = "or_none")]
    pub time: Option<Timestamp>,
    pub fields_v1: ManagedFields,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedFields {
    #[serde(rename = "f:spec")]
    pub spec: ManagedSpecFields,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedSpecFields {
    #[serde(rename = "f:paused")]
    pub paused: Option<AnyObject>,
}

/// A JSON object whose presence matters, but not its content.
#[derive(Deserialize)]
pub struct AnyObject {}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectReference<'a> {
    pub api_version: &'a str,
    /// Cluster API's v1beta2 references have this field instead of `apiVersion`.
    pub api_group: &'a str,
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

/// The group in an `apiVersion`, or `""` for the core group.
pub fn api_group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition<'a> {
    #[serde(rename = "type")]
    pub type_: &'a str,
    pub status: &'a str,
    pub reason: &'a str,
    /// Only v1beta1 conditions have a severity: Error, Warning or Info.
    pub severity: &'a str,
    pub message: &'a str,
    #[serde(deserialize_with = "or_none")]
    pub last_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct Conditions<'a>(#[serde(borrow)] Vec<Condition<'a>>);

impl<'a> Conditions<'a> {
    pub fn iter(&self) -> impl Iterator<Item = &Condition<'a>> {
        self.0.iter()
    }

    /// The condition of this type, if it has this status.
    pub fn with_status(&self, type_: &str, status: &str) -> Option<&Condition<'a>> {
        let condition = self.iter().find(|condition| condition.type_ == type_)?;
        (condition.status == status).then_some(condition)
    }

    /// When the condition of this type changed to this status, if it still has that status.
    pub fn since(&self, type_: &str, status: &str) -> Option<Timestamp> {
        self.with_status(type_, status)?.last_transition_time
    }
}
