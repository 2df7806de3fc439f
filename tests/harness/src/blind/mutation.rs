//! One drawn fault, which is also its own truth.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum TestSuite {
    ClusterApi,
    Kubebuilder,
    Chainsaw,
}

/// What the spec is doing when it meets the fault.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    Provisioning,
    AddOns,
    Scaling,
    Upgrade,
    Move,
    Deletion,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    DanglingReference,
    BadValue,
    UnknownFlag,
    MissingImage,
    FailingCommand,
    RemovedVerb,
    EmptySelector,
    OversizedRequest,
    DenyingPolicy,
    ExhaustedQuota,
    StuckFinalizer,
    Pause,
    Kill,
    Freeze,
    DeadWebhook,
    FailingProbe,
    TinyMemoryLimit,
}

impl Kind {
    pub const FOR_DEVELOPMENT: [Self; 14] = [
        Self::DanglingReference,
        Self::BadValue,
        Self::UnknownFlag,
        Self::MissingImage,
        Self::FailingCommand,
        Self::RemovedVerb,
        Self::EmptySelector,
        Self::OversizedRequest,
        Self::DenyingPolicy,
        Self::ExhaustedQuota,
        Self::StuckFinalizer,
        Self::Pause,
        Self::Kill,
        Self::Freeze,
    ];
    /// Kept out of development runs, so that a final score includes faults of kinds that the code has never met.
    pub const HELD_OUT: [Self; 3] = [Self::DeadWebhook, Self::FailingProbe, Self::TinyMemoryLimit];
}

/// What is mutated.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    /// Cluster API's default cluster template.
    Template,
    /// The CNI's manifest, which that template installs.
    AddOn,
    /// The manifests of Cluster API's providers.
    Provider,
    /// The manifests of the operator that kubebuilder scaffolds.
    Operator,
    /// What the Chainsaw tests apply.
    Sample,
    /// An object, a container or a process of the running cluster.
    Live,
}

#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Object {
    /// A Kubernetes kind, `container` or `process`.
    pub kind: String,
    /// It may hold `${CLUSTER_NAME}`. It is empty if the name is known only once the fault is injected.
    pub name: String,
}

impl Object {
    pub fn new(kind: &str, name: &str) -> Self {
        Self { kind: kind.into(), name: name.into() }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    /// A patch for the object in its manifest.
    Edit(json_patch::Patch),
    /// Bash, with the functions of tests/e2e/mutations.sh.
    Run { inject: String, undo: String },
}

/// One place where a kind of mutation can be made, with all that follows from it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Site {
    pub phase: Phase,
    pub part: Part,
    pub object: Object,
    /// Words that only this mutation can put into a run. Without any, the object is the truth.
    pub marker: Option<String>,
    pub change: Change,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Mutation {
    /// The seed and the number of the draw. It is in the spec's name, and so says nothing of the fault.
    pub id: String,
    pub suite: TestSuite,
    pub kind: Kind,
    #[serde(flatten)]
    pub site: Site,
}

/// The name that a value has in files, such as `add-ons`.
pub fn name_of(value: impl Serialize) -> String {
    crate::text(&serde_json::json!(value)).into()
}
