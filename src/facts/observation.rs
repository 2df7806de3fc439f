//! Observations: the one form in which watches, probes, Docker and artifacts report what they see.
//!
//! These types are written to recordings (`deflake/timeline.jsonl`), which later releases must be able to read. So their serialized
//! names cannot change.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::logs::ErrorLog;
use super::{
    ApiserverLog, Backend, CapiView, ClusterId, Container, ContainerExit, DockerAccess, EndpointSliceView, EventView,
    GuardViolation, MoveLogEntry, NamespacedName, NodeLogEvent, NodeView, ObjectView, PodView, Pressure, ProbeResult,
    RuntimeReport, WatchEvent, WebhookConfigView,
};
use crate::api::{LogRef, ObjectRef, PerturbationResult};

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Observation {
    pub time: Timestamp,
    /// In artifacts, the file and line that show it.
    #[serde(skip)]
    pub source: Option<LogRef>,
    pub update: Update,
}

impl Observation {
    pub fn new(time: Timestamp, update: Update) -> Self {
        Self { time, source: None, update }
    }

    pub fn of_cluster(time: Timestamp, cluster: &ClusterId, update: ClusterUpdate) -> Self {
        Self::new(time, Update::Cluster(cluster.clone(), update))
    }
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::large_enum_variant, reason = "the largest is also the commonest")]
pub(crate) enum Update {
    /// deflake starts to watch this cluster, and forgets any earlier one of the same identity.
    ClusterAdded(ClusterId),
    ClusterRemoved(ClusterId),
    /// One cluster was being watched under two identities, and the duplicate is dropped.
    DuplicateCluster {
        duplicate: ClusterId,
        original: ClusterId,
    },
    Cluster(ClusterId, ClusterUpdate),
    DockerAccess(DockerAccess),
    /// All of kind's and CAPD's containers that exist now.
    Containers(Vec<Container>),
    ContainerExited(ContainerExit),
    HostPressure(Pressure),
    /// What has become of every perturbation of the plan so far.
    Perturbations(Vec<PerturbationResult>),
}

/// A change in one cluster.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum ClusterUpdate {
    /// The API server answers. The UID is that of its kube-system namespace.
    Reachable {
        uid: Option<String>,
    },
    /// The API server does not answer, for this reason.
    Unreachable(String),
    /// The API server's clock is this far behind ours, or ahead if it is negative.
    ClockLag(SignedDuration),
    /// The API server's failing readiness checks, with their reasons.
    Readiness(BTreeMap<String, String>),
    /// What deflake cannot see, and why. With `None`, deflake can see it again.
    Gap(String, Option<String>),

    Nodes(WatchEvent<NodeView>),
    Pods(WatchEvent<PodView>),
    Events(WatchEvent<EventView>),
    EndpointSlices(WatchEvent<EndpointSliceView>),
    MutatingWebhooks(WatchEvent<WebhookConfigView>),
    ValidatingWebhooks(WatchEvent<WebhookConfigView>),
    ConversionWebhooks(WatchEvent<WebhookConfigView>),

    /// The names of the Cluster API CRDs that exist now.
    CapiCrds(BTreeSet<String>),
    /// The version at which the named CRD is watched.
    CapiVersion(String, String),
    /// A change to the objects of the named CRD.
    Capi(String, Box<WatchEvent<CapiView>>),
    /// A change to the objects of a resource that no rule reads, such as `deployments.apps`.
    Objects(String, Box<WatchEvent<ObjectView>>),
    /// The named Cluster object in this management cluster describes the watched cluster that has the given identity.
    Manages(NamespacedName, ClusterId),
    /// A guard denied a write on an object of this Cluster, or would have.
    GuardViolation(NamespacedName, GuardViolation),

    /// deflake has checked a backend, which is the Service or URL that serves a webhook, for reachability and certificate trust.
    WebhookProbed(Backend, Box<ProbeResult>),
    /// No webhook uses this backend any more.
    WebhookRemoved(Backend),
    /// The Pod's container that exited at this time had lost its leader election lease, as this line of its log shows.
    LostLease(NamespacedName, Timestamp, String),
    /// The log of the Pod's container that exited at this time ends with this error.
    CrashError(NamespacedName, Timestamp, String),
    /// The errors in the logs of this management cluster's providers or, if a name is given, in those of that Docker container.
    /// They replace the errors that were read there before.
    ErrorLogs(Option<String>, Vec<ErrorLog>),
    /// Whether the named node's kubelet has image garbage collection turned on, if that could be read.
    Kubelet(String, Option<bool>),
    /// The state of the named node's containerd.
    Runtime(String, RuntimeReport),
    /// The named node's containerd can no longer be read.
    RuntimeLost(String),

    // The remaining variants come only from artifacts, and so are never written to a recording.
    /// The cluster is known from artifacts. A partial dump may leave whole kinds out.
    #[serde(skip)]
    ReadFromArtifacts {
        is_partial_dump: bool,
    },
    /// This object was dumped, at the file and line in `Observation::source`.
    #[serde(skip)]
    ObjectDumped(ObjectRef),
    /// A line of the named node's kubelet or containerd log.
    #[serde(skip)]
    NodeLog(String, NodeLogEvent),
    /// A log line that shows one step of `clusterctl move`.
    #[serde(skip)]
    MoveLog(MoveLogEntry),
    #[serde(skip)]
    ApiserverLog(Box<ApiserverLog>),
}

impl Update {
    /// Whether the update can change which clusters, nodes and webhooks there are. Most of the frequent updates cannot, so the work
    /// that depends on those sets is not repeated for them.
    pub fn is_structural(&self) -> bool {
        let Self::Cluster(_, update) = self else { return true };
        match update {
            ClusterUpdate::Pods(WatchEvent::Apply(_, pod)) => pod.agent_port.is_some() || pod.is_provider(),
            ClusterUpdate::Pods(_)
            | ClusterUpdate::Objects(..)
            | ClusterUpdate::Events(_)
            | ClusterUpdate::Readiness(_)
            | ClusterUpdate::WebhookProbed(..)
            | ClusterUpdate::ClockLag(_)
            | ClusterUpdate::ErrorLogs(..)
            | ClusterUpdate::NodeLog(..)
            | ClusterUpdate::MoveLog(_) => false,
            _ => true,
        }
    }
}
