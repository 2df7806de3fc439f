//! The repairs that a rule can propose, and the record of an action. `controller/remediate` carries the repairs out.

use std::fmt;

use jiff::Timestamp;

use crate::api::{ObjectRef, Outcome};
use crate::facts::{Backend, ImageName, NamespacedName};

/// What deflake can do to a cluster.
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
    /// The actions that keep a fault from happening, as opposed to repairing one.
    pub const PREVENTIVE: [Self; 2] = [Self::PinImage, Self::DenyWrite];

    /// The name in stored diagnoses and in metric labels. These names must not change.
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

/// One action and its outcome.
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
    RestoreImage {
        node: String,
        image: ImageName,
    },
    RemoveHook {
        machine: ObjectRef,
        uid: String,
    },
    RemoveFinalizer {
        machine: ObjectRef,
        uid: String,
    },
    /// Makes the kubelet refresh the Secret volume that holds the Pod's certificate. `backend` is the server behind the webhook.
    RefreshSecretVolume {
        pod: NamespacedName,
        backend: Backend,
    },
    InjectCa {
        configuration: ObjectRef,
        backend: Backend,
        secret: NamespacedName,
    },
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

#[cfg(test)]
mod tests {
    use super::Action::*;

    #[test]
    fn actions_keep_their_released_names() {
        let actions = [PinImage, RestoreImage, DenyWrite, RemoveHook, RemoveFinalizer, RefreshSecretVolume, InjectCa];
        assert_eq!(
            actions.map(super::Action::as_str).join(" "),
            "PinImage RestoreImage DenyWrite RemoveHook RemoveFinalizer RefreshSecretVolume InjectCa"
        );
    }
}
