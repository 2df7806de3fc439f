//! The specs of Cluster API's e2e suite that cause faults on purpose.

use super::EffectKind;

/// For each spec, the prefix of its namespace's and clusters' names, and the kind of thing that the spec breaks.
const SPECS: [(&str, EffectKind); 3] = [
    ("node-drain-", EffectKind::DeletionBlocked),
    ("kcp-remediation-", EffectKind::NodeNotJoined),
    ("autoscaler-", EffectKind::PodNotReady),
];

/// Whether this namespace or cluster belongs to such a spec.
pub(crate) fn causes_faults_on_purpose(name: &str) -> bool {
    SPECS.iter().any(|(prefix, _)| name.starts_with(prefix))
}

/// Whether a fault with these effects, of which the first is the main one, is intended in this namespace or cluster.
pub(crate) fn is_deliberate(name: &str, effects: &[EffectKind]) -> bool {
    SPECS.iter().any(|(prefix, effect)| name.starts_with(prefix) && effects.first() == Some(effect))
}
