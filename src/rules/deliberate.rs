//! The specs of Cluster API's e2e suite, and Kubernetes' conformance tests, that cause faults on purpose.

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

/// The tests of Kubernetes' own e2e suite that name images which do not exist. Their framework adds a number to each for its namespace.
const CONFORMANCE_NAMESPACES: [&str; 6] =
    ["deployment", "daemonsets", "statefulset", "pods", "container-runtime", "webhook"];

pub(super) fn fails_pulls_on_purpose(namespace: &str) -> bool {
    namespace.rsplit_once('-').is_some_and(|(test, number)| {
        CONFORMANCE_NAMESPACES.contains(&test) && number.parse::<u16>().is_ok_and(|number| number < 10_000)
    })
}
