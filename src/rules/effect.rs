//! What a cause breaks, and what that breaks in turn. Effects are how a cause is linked to a symptom.
//!
//! An `EffectKind` says what sort of thing is broken. Where the broken object is known too, an `Effect` names it.

use serde::{Deserialize, Serialize};

use crate::api::ObjectRef;
use crate::facts::{ImageName, NamespacedName};

/// Something that a cause has broken. Effects are stored with a diagnosis, so variants and fields must not be renamed.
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
    pub fn kind(&self) -> EffectKind {
        match self {
            Self::ImageMissing { .. } | Self::ImageUnusable { .. } => EffectKind::ImageMissing,
            Self::NodeGone { .. } | Self::PodDown { .. } => EffectKind::PodNotReady,
            Self::WebhookRefused { .. } => EffectKind::WebhookRefused,
        }
    }

    pub fn image(&self) -> Option<&ImageName> {
        match self {
            Self::ImageMissing { image, .. } | Self::ImageUnusable { image, .. } => Some(image),
            _ => None,
        }
    }
}

/// The kinds of thing that can break in a test run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum EffectKind {
    /// A node lacks an image that a Pod needs.
    ImageMissing,
    /// A pull fails whether or not the node has the image.
    PullRefused,
    /// An image cannot be loaded into a node.
    LoadFailed,
    /// A manifest or a release cannot be fetched.
    DownloadFailed,
    /// A webhook does not answer.
    WebhookRefused,
    /// The API server does not trust a webhook's certificate.
    WebhookUntrusted,
    /// An API server does not answer, or is not ready.
    ApiserverDown,
    /// A client does not trust an API server.
    EndpointUntrusted,
    /// An API kind or an object that should exist does not.
    ApiMissing,
    /// A machine, a container or a load balancer is not created, or does not boot.
    MachineNotStarted,
    /// kubeadm fails, or a Machine never becomes a ready Node.
    NodeNotJoined,
    /// A Pod does not become ready, or a Deployment does not become available.
    PodNotReady,
    /// An upgrade or a scaling operation does not finish.
    RolloutStuck,
    /// Objects change when they should not, or a write conflicts.
    Unsettled,
    /// `clusterctl move` fails.
    MoveBroken,
    /// A deletion does not finish.
    DeletionBlocked,
    /// Stands for every kind: a custom cause may break anything, and an unrecognised error may come from anything.
    Anything,
}

impl EffectKind {
    /// The kinds of effect that follow directly from this one.
    fn leads_to(self) -> &'static [Self] {
        match self {
            Self::LoadFailed => &[Self::ImageMissing, Self::MachineNotStarted],
            Self::ImageMissing | Self::PullRefused => &[Self::PodNotReady],
            Self::PodNotReady => &[Self::WebhookRefused, Self::NodeNotJoined],
            Self::MachineNotStarted | Self::ApiserverDown | Self::EndpointUntrusted => &[Self::NodeNotJoined],
            Self::NodeNotJoined | Self::DeletionBlocked | Self::Unsettled => &[Self::RolloutStuck],
            Self::WebhookRefused | Self::WebhookUntrusted => &[Self::MoveBroken, Self::RolloutStuck],
            Self::DownloadFailed | Self::ApiMissing | Self::RolloutStuck | Self::MoveBroken | Self::Anything => &[],
        }
    }
}

/// How many steps lead from one of these effects to one of those symptoms. `None` if the effects cannot explain any of them.
pub(crate) fn causal_steps(effects: &[EffectKind], symptoms: &[EffectKind]) -> Option<usize> {
    if effects.contains(&EffectKind::Anything) || (symptoms.contains(&EffectKind::Anything) && !effects.is_empty()) {
        return Some(0);
    }
    let mut reached = effects.to_vec();
    let mut steps = 0;
    // `leads_to` has no cycle, so this loop ends.
    while !reached.is_empty() {
        if reached.iter().any(|effect| symptoms.contains(effect)) {
            return Some(steps);
        }
        reached = reached.iter().flat_map(|effect| effect.leads_to()).copied().collect();
        steps += 1;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::EffectKind::*;
    use super::*;

    #[test]
    fn a_lost_image_can_take_a_webhook_down_but_never_makes_it_untrusted() {
        assert_eq!(causal_steps(&[ImageMissing], &[WebhookRefused]), Some(2));
        assert_eq!(causal_steps(&[ImageMissing], &[WebhookUntrusted]), None);
        assert_eq!(causal_steps(&[], &[Anything]), None);
    }
}
