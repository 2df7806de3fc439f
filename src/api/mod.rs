//! Defines the `FlakeDiagnosis` custom resource. The doc comments on its fields become the CRD's descriptions.

mod bounds;
mod coverage;
mod evidence;
mod host_check;
mod perturbation;
mod test_result;

use std::fmt;

use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::bounds::{MAX_ADVICE, MAX_ITEMS, MAX_MESSAGE, MAX_NAME};
pub(crate) use self::bounds::{MAX_CANDIDATES, MAX_EVIDENCE, MAX_LINKS, MAX_REMEDIATIONS};
pub(crate) use self::coverage::{Artifacts, BaselineSummary, Coverage};
pub(crate) use self::evidence::{EvidenceItem, EvidenceKind};
pub(crate) use self::host_check::{HostCheck, HostStatus};
pub(crate) use self::perturbation::{Firing, PerturbationResult};
pub(crate) use self::test_result::{InBaseline, TestOutcome, TestResult};

pub(crate) const CAUSE_LABEL: &str = "deflake.dev/cause";
pub(crate) const CLUSTER_LABEL: &str = "deflake.dev/cluster";
pub(crate) const ORIGIN_LABEL: &str = "deflake.dev/origin";
/// Marks a diagnosis that explains only failures of tests that passed on retry.
pub(crate) const FLAKY_LABEL: &str = "deflake.dev/flaky";
/// Marks the stall of an object outside Cluster API, which a suite may leave unready on purpose.
pub(crate) const WORKLOAD_LABEL: &str = "deflake.dev/workload";
/// Marks a summary diagnosis, which replaces the diagnoses of one cause that were dropped because too many were stored.
pub(crate) const FOLDED_LABEL: &str = "deflake.dev/folded";

/// On a diagnosis in a report, the URL of the entry in the `--known` file that it matches.
pub(crate) const KNOWN_ANNOTATION: &str = "deflake.dev/known";
/// What tells a diagnosis from others of the same cause, with names and numbers masked.
pub(crate) const SIGNATURE_ANNOTATION: &str = "deflake.dev/signature";
/// The kind of an object reference that stands for a test.
pub(crate) const TEST_KIND: &str = "Test";

// The condition types.
pub(crate) const ACTIVE: &str = "Active";
pub(crate) const REMEDIATED: &str = "Remediated";
pub(crate) const REMEDIATING: &str = "Remediating";

/// What the diagnosis is about. Immutable.
#[derive(CustomResource, Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "deflake.dev",
    version = "v1alpha1",
    kind = "FlakeDiagnosis",
    plural = "flakediagnoses",
    shortname = "flake",
    shortname = "flakes",
    status = "Status",
    derive = "PartialEq",
    doc = "One fault that deflake found, as a chain from its root cause to its symptom.",
    validation = Rule::new("self.spec == oldSelf.spec").message("spec is immutable"),
    printcolumn(name = "Cause", type_ = "string", json_path = ".spec.cause"),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.cluster.name"),
    printcolumn(name = "Kind", type_ = "string", json_path = ".spec.subject.kind"),
    printcolumn(name = "Subject", type_ = "string", json_path = ".spec.subject.name"),
    printcolumn(name = "Active", type_ = "string", json_path = r#".status.conditions[?(@.type=="Active")].status"#),
    printcolumn(name = "Action", type_ = "string", json_path = r#".status.conditions[?(@.type=="Remediated")].reason"#),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Origin", type_ = "string", json_path = ".status.origin", priority = "1"),
    printcolumn(name = "Confidence", type_ = "string", json_path = ".status.confidence", priority = "1"),
    printcolumn(name = "Count", type_ = "integer", json_path = ".status.count", priority = "1"),
    printcolumn(name = "Summary", type_ = "string", json_path = ".status.summary", priority = "1")
)]
pub struct Spec {
    /// The name of the root cause, or Undetermined. Later releases add names.
    #[schemars(length(min = 1, max = 63))]
    pub cause: String,
    /// The cluster that has the fault. Absent for the cluster that deflake itself is connected to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterRef>,
    /// The object at the root of the fault.
    pub subject: ObjectRef,
}

/// A Cluster API Cluster, or a kind cluster.
#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
pub struct ClusterRef {
    /// The Cluster's namespace. Absent for a kind cluster.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = MAX_NAME))]
    pub namespace: String,
    /// The cluster's name.
    #[schemars(length(max = MAX_NAME))]
    pub name: String,
}

/// A Kubernetes object, without its UID, which a move changes.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    /// The object's API group. Absent for the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = MAX_NAME))]
    pub api_group: String,
    /// The object's kind.
    #[schemars(length(max = MAX_NAME))]
    pub kind: String,
    /// The object's namespace, if it has one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = MAX_NAME))]
    pub namespace: String,
    /// The object's name.
    #[schemars(length(max = MAX_NAME))]
    pub name: String,
}

/// What deflake found, and what it did.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Confirmed if the cause itself was observed, Likely if it is inferred.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confidence: Option<Confidence>,
    /// Whose fault it is. Absent when the cause is Undetermined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// The fault in one sentence.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = MAX_MESSAGE))]
    pub summary: String,
    /// The steps from the root cause to the symptom.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_LINKS))]
    pub chain: Vec<Link>,
    /// What an engineer would look up first about a failed test or a stalled Cluster, whatever its cause. The most useful comes first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_EVIDENCE))]
    pub evidence: Vec<EvidenceItem>,
    /// Up to three other causes that something in this run points to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ITEMS), inner(length(max = MAX_NAME)))]
    pub candidates: Vec<String>,
    /// The failed tests that this explains, where they are known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ITEMS), inner(length(max = MAX_MESSAGE)))]
    pub tests: Vec<String>,
    /// What to do about it, or what to check to tell the candidates apart.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = MAX_ADVICE))]
    pub advice: String,
    /// Upstream reports of the same fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ITEMS))]
    pub references: Vec<Reference>,
    /// The latest things that deflake did, or in observe mode would have done.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_REMEDIATIONS))]
    pub remediations: Vec<Remediation>,
    /// How many times the fault has begun.
    #[serde(default)]
    pub count: i32,
    /// When deflake first found the fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_seen: Option<Timestamp>,
    /// When deflake last saw the fault. Refreshed once a minute while it lasts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_seen: Option<Timestamp>,
    /// Active says whether the fault is still there. Remediated has the reason Prevented, Repaired, Failed, ObserveOnly or Interrupted.
    /// Remediating is there during a repair, with its action as the reason.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Confidence {
    Likely,
    Confirmed,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum Origin {
    Environment,
    Product,
    Test,
}

/// One step from the root cause to the symptom.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    /// When it happened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    /// What happened.
    #[schemars(length(max = MAX_MESSAGE))]
    pub message: String,
    /// The object that shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object_ref: Option<ObjectRef>,
    /// The log line that shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<LogRef>,
}

/// A line of a log file.
#[derive(Clone, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
pub struct LogRef {
    /// The file, relative to the artifact folder.
    #[schemars(length(max = MAX_MESSAGE))]
    pub path: String,
    /// The line, counted from 1.
    pub line: i64,
}

/// An upstream report.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    /// Where to read it.
    #[schemars(length(max = MAX_MESSAGE))]
    pub url: String,
    /// The releases that first have the fix.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ITEMS), inner(length(max = MAX_NAME)))]
    pub fixed_in: Vec<String>,
}

/// One thing that deflake did, or would have done.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Remediation {
    /// The action's name, such as PinImage or RestoreImage.
    #[schemars(length(max = 63))]
    pub action: String,
    /// When it was done.
    pub time: Timestamp,
    /// Skipped means that observe mode held it back.
    pub outcome: Outcome,
    /// What it was done to, or why it failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = MAX_MESSAGE))]
    pub message: String,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum Outcome {
    Succeeded,
    Failed,
    Skipped,
    Interrupted,
}

/// A standard Kubernetes condition.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Active, Remediated or Remediating.
    #[serde(rename = "type")]
    #[schemars(length(max = 63))]
    pub type_: String,
    /// True or False.
    #[schemars(length(max = 7))]
    pub status: String,
    /// Why, in one word.
    #[serde(default)]
    #[schemars(length(max = 63))]
    pub reason: String,
    /// Why, in a sentence.
    #[serde(default)]
    #[schemars(length(max = MAX_MESSAGE))]
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Timestamp,
}

/// The CRD. It has no status subresource, so that a diagnosis is stored whole in one write and a saved one can be applied again.
pub(crate) fn crd() -> CustomResourceDefinition {
    let mut crd = FlakeDiagnosis::crd();
    for version in &mut crd.spec.versions {
        version.subresources = None;
    }
    crd
}

impl Confidence {
    /// The spelling in stored objects and in metric labels, which must not change.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Likely => "Likely",
            Self::Confirmed => "Confirmed",
        }
    }
}

impl Origin {
    /// The spelling in stored objects and in metric labels, which must not change.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Environment => "Environment",
            Self::Product => "Product",
            Self::Test => "Test",
        }
    }
}

impl Outcome {
    /// The spelling in stored objects and in metric labels, which must not change.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Succeeded => "Succeeded",
            Self::Failed => "Failed",
            Self::Skipped => "Skipped",
            Self::Interrupted => "Interrupted",
        }
    }
}

impl FlakeDiagnosis {
    pub(crate) fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// Whether every test that this diagnosis explains passed on retry.
    pub(crate) fn is_only_flaky(&self) -> bool {
        self.has_label(FLAKY_LABEL)
    }

    pub(crate) fn has_label(&self, key: &str) -> bool {
        self.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(key))
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// With `None`, removes the annotation.
    pub(crate) fn annotate(&mut self, key: &str, value: Option<String>) {
        if let Some(value) = value {
            self.metadata.annotations.get_or_insert_default().insert(key.into(), value);
        } else if let Some(annotations) = &mut self.metadata.annotations {
            annotations.remove(key);
        }
    }

    /// Where this failure is already filed, according to `--known`.
    pub(crate) fn known_url(&self) -> Option<&str> {
        self.annotation(KNOWN_ANNOTATION)
    }

    pub(crate) fn status(&self) -> &Status {
        static EMPTY: std::sync::LazyLock<Status> = std::sync::LazyLock::new(Status::default);
        self.status.as_ref().unwrap_or(&EMPTY)
    }

    pub(crate) fn status_mut(&mut self) -> &mut Status {
        self.status.get_or_insert_default()
    }
}

impl Status {
    pub(crate) fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }

    pub(crate) fn is_active(&self) -> bool {
        self.condition(ACTIVE).is_some_and(|condition| condition.status == "True")
    }
}

impl ObjectRef {
    pub(crate) fn new(api_group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self { api_group: api_group.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub(crate) fn node(name: &str) -> Self {
        Self::new("", "Node", "", name)
    }
}

impl Link {
    pub(crate) fn new(time: impl Into<Option<Timestamp>>, object: ObjectRef, message: impl Into<String>) -> Self {
        Self { time: time.into(), message: message.into(), object_ref: Some(object), log: None }
    }
}

fn write_name(f: &mut fmt::Formatter<'_>, namespace: &str, name: &str) -> fmt::Result {
    if namespace.is_empty() { write!(f, "{name}") } else { write!(f, "{namespace}/{name}") }
}

impl ObjectRef {
    /// `NAMESPACE/KIND/NAME` or `KIND/NAME`, as `deflake inspect` takes it.
    pub fn as_argument(&self) -> String {
        format!("{}/{}/{}", self.namespace, self.kind, self.name).trim_start_matches('/').to_owned()
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.kind)?;
        write_name(f, &self.namespace, &self.name)
    }
}

impl fmt::Display for ClusterRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(f, &self.namespace, &self.name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn stored_values_keep_their_released_spelling() {
        let confidences = [Confidence::Likely, Confidence::Confirmed];
        let origins = [Origin::Environment, Origin::Product, Origin::Test];
        let outcomes = [Outcome::Succeeded, Outcome::Failed, Outcome::Skipped, Outcome::Interrupted];
        let expected = json!([
            ["Likely", "Confirmed"],
            ["Environment", "Product", "Test"],
            ["Succeeded", "Failed", "Skipped", "Interrupted"]
        ]);
        assert_eq!(json!([confidences, origins, outcomes]), expected);
        let labels = (confidences.map(Confidence::as_str), origins.map(Origin::as_str), outcomes.map(Outcome::as_str));
        assert_eq!(json!(labels), expected);
    }
}
