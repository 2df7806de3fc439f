//! Defines the items of a diagnosis's `status.evidence`. The doc comments on the fields become the CRD's descriptions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bounds::MAX_MESSAGE;
use super::{Link, LogRef, ObjectRef};

/// One fact about a failure, which deflake finds without knowing the cause.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EvidenceItem {
    /// Blocker is the deepest object that is not ready, or not gone. Exit is a container or a service that ended. Error is an error in
    /// the logs or Events. Change is a field that changed when it should not have, or a version that differs from the baseline's. Step is
    /// what the test or the job was doing.
    pub kind: EvidenceKind,
    /// What was seen.
    #[schemars(length(max = MAX_MESSAGE))]
    pub message: String,
    /// When it was first seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    /// How many times it was seen, if more than once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<i32>,
    /// The object that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object_ref: Option<ObjectRef>,
    /// The line that shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<LogRef>,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum EvidenceKind {
    Blocker,
    Exit,
    Error,
    Change,
    Step,
}

impl EvidenceKind {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Blocker => "Blocker",
            Self::Exit => "Exit",
            Self::Error => "Error",
            Self::Change => "Change",
            Self::Step => "Step",
        }
    }
}

impl EvidenceItem {
    pub(crate) fn new(kind: EvidenceKind, Link { time, message, object_ref, log }: Link) -> Self {
        Self { kind, message, time, count: None, object_ref, log }
    }

    pub(crate) fn seen(self, times: usize) -> Self {
        Self { count: (times > 1).then(|| times.try_into().unwrap_or(i32::MAX)), ..self }
    }

    pub(crate) fn to_link(&self) -> Link {
        let Self { time, message, object_ref, log, .. } = self.clone();
        Link { time, message, object_ref, log }
    }
}
