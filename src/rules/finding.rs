//! What a rule returns.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Cause;
use crate::api::{Confidence, Link, ObjectRef, Outcome};
use crate::facts::{Backend, ClusterId, ImageName, NamespacedName};

/// Each upstream report, with the releases that first have its fix.
pub(crate) type References = &'static [(&'static str, &'static [&'static str])];

#[derive(Debug)]
pub(crate) struct Finding {
    pub cause: &'static Cause,
    /// The cluster that it is about, if not the one whose facts show it.
    pub cluster: Option<ClusterId>,
    pub subject: ObjectRef,
    /// Set if each occurrence on the subject gets a diagnosis of its own. It is the time that identifies this one.
    pub occurrence: Option<Timestamp>,
    pub confidence: Confidence,
    pub summary: String,
    /// From the root cause up to, but without, the symptoms that `effects` bring in.
    pub chain: Vec<Link>,
    pub effects: Vec<Effect>,
    /// The end of its grace period.
    pub publish_after: Timestamp,
    /// A grace period that counts from when deflake first finds it, for a state whose start no object records.
    pub min_duration: SignedDuration,
    pub candidates: Vec<&'static str>,
    /// Replaces the cause's general advice.
    pub advice: Option<String>,
    /// Replaces the cause's references, where the evidence shows which upstream bug this is or is not.
    pub references: Option<References>,
    /// The evidence identifies the upstream bug whose fix the references name. If not, they are given without releases.
    pub is_fixed_upstream: bool,
    /// What deflake has already done or held back.
    pub attempts: Vec<Attempt>,
    pub remedies: Vec<Remedy>,
}

impl Finding {
    /// A symptom with no cause. Its candidates are the causes that can have these effects, and the advice says what would decide.
    pub fn undetermined(subject: ObjectRef, summary: String, effects: &[EffectKind], advice: &str) -> Self {
        Self {
            confidence: Confidence::Likely,
            candidates: super::causes_of(effects),
            advice: Some(advice.into()),
            ..Self::new(&super::UNDETERMINED, subject, summary)
        }
    }

    /// A confirmed finding with no grace period.
    pub fn new(cause: &'static Cause, subject: ObjectRef, summary: String) -> Self {
        Self {
            cause,
            cluster: None,
            subject,
            occurrence: None,
            confidence: Confidence::Confirmed,
            summary,
            chain: Vec::new(),
            effects: Vec::new(),
            publish_after: Timestamp::MIN,
            min_duration: SignedDuration::ZERO,
            candidates: Vec::new(),
            advice: None,
            references: None,
            is_fixed_upstream: false,
            attempts: Vec::new(),
            remedies: Vec::new(),
        }
    }
}

/// Something that a cause has broken. Effects are stored with a diagnosis, so their names and fields must stay readable.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) enum Effect {
    /// The node lacks an image that its Pods expect to find there.
    ImageMissing { node: String, image: ImageName },
    /// The workload cannot get its image on any node.
    ImageUnusable { workload: ObjectRef, image: ImageName },
    /// The node's machine was destroyed.
    NodeGone { node: String },
    /// The Pod's container has crashed.
    PodDown { pod: NamespacedName },
    /// Nothing answers behind the webhook Service.
    WebhookRefused { service: NamespacedName },
}

impl Effect {
    pub fn image(&self) -> Option<&ImageName> {
        match self {
            Self::ImageMissing { image, .. } | Self::ImageUnusable { image, .. } => Some(image),
            _ => None,
        }
    }
}

/// The ways in which a run goes wrong. They join a symptom to the causes that can produce it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum EffectKind {
    ImageMissing,
    /// A pull fails whether or not the node has the image.
    PullRefused,
    /// An image cannot be loaded into a node.
    LoadFailed,
    /// A manifest or a release cannot be fetched.
    DownloadFailed,
    WebhookRefused,
    WebhookUntrusted,
    ApiserverDown,
    /// A client does not trust an API server.
    EndpointUntrusted,
    /// A kind or an object that should be there is not.
    ApiMissing,
    /// A machine, a container or a load balancer is not created, or does not boot.
    MachineNotStarted,
    /// kubeadm fails, or a Machine never becomes a ready Node.
    NodeNotJoined,
    /// A Pod does not become ready, or a Deployment available.
    PodNotReady,
    /// An upgrade or a scaling does not end.
    RolloutStuck,
    /// Objects change when they should not, or a write conflicts.
    Unsettled,
    MoveBroken,
    DeletionBlocked,
    /// It is not known what a team's own cause does, or what lies behind a failure in unknown words.
    Anything,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Action {
    PinImage,
    RestoreImage,
    DenyWrite,
    RemoveHook,
    RemoveFinalizer,
    RefreshSecretVolume,
    InjectCa,
}

impl Action {
    /// Those that keep a fault from happening, as opposed to repairing one.
    pub const PREVENTIVE: [Self; 2] = [Self::PinImage, Self::DenyWrite];
}

impl Action {
    /// As it is stored and exported. It must not change.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::PinImage => "PinImage",
            Self::RestoreImage => "RestoreImage",
            Self::DenyWrite => "DenyWrite",
            Self::RemoveHook => "RemoveHook",
            Self::RemoveFinalizer => "RemoveFinalizer",
            Self::RefreshSecretVolume => "RefreshSecretVolume",
            Self::InjectCa => "InjectCa",
        }
    }
}

/// One action and how it went.
#[derive(Clone, Debug)]
pub(crate) struct Attempt {
    pub action: Action,
    pub time: Timestamp,
    pub outcome: Outcome,
    pub message: String,
}

/// A repair that a rule proposes.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Remedy {
    RestoreImage { node: String, image: ImageName },
    RemoveHook { machine: ObjectRef, uid: String },
    RemoveFinalizer { machine: ObjectRef, uid: String },
    RefreshSecretVolume { pod: NamespacedName, backend: Backend },
    InjectCa { configuration: ObjectRef, backend: Backend, secret: NamespacedName },
}

impl Remedy {
    pub fn action(&self) -> Action {
        match self {
            Self::RestoreImage { .. } => Action::RestoreImage,
            Self::RemoveHook { .. } => Action::RemoveHook,
            Self::RemoveFinalizer { .. } => Action::RemoveFinalizer,
            Self::RefreshSecretVolume { .. } => Action::RefreshSecretVolume,
            Self::InjectCa { .. } => Action::InjectCa,
        }
    }
}

/// Completes "deflake would ...".
impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RefreshSecretVolume { pod, .. } => write!(f, "have the kubelet refresh the certificate of Pod {pod}"),
            Self::InjectCa { configuration, .. } => write!(f, "have the CA injected into {configuration}"),
            Self::RemoveHook { machine, .. } => write!(f, "remove KCP's hook from {machine}"),
            Self::RemoveFinalizer { machine, .. } => write!(f, "remove CAPD's finalizer from {machine}"),
            Self::RestoreImage { node, image } => write!(f, "load {image} into {node} again from the host's Docker"),
        }
    }
}
