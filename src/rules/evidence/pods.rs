//! The evidence in the status of Pods: those that cannot get their image, and those whose container has exited.

use std::collections::BTreeSet;

use super::EvidenceScope;
use crate::api::{EvidenceItem, EvidenceKind, Link};
use crate::facts::{ClusterFacts, NamespacedName, PodView};

const MAX_PODS: usize = 2;

/// One item for each of the first workloads that are down: any in the test's own cluster, and in the management cluster those in a
/// namespace that the failure names. With no Cluster to go by, every namespace counts.
pub(super) fn failing_pods(scope: &EvidenceScope<'_>, is_named: &dyn Fn(&str) -> bool) -> Vec<EvidenceItem> {
    let mut items = Vec::new();
    let mut workloads = BTreeSet::new();
    for (facts, is_own) in [(scope.workload, true), (scope.manager, scope.cluster.is_none())] {
        let Some(facts) = facts else { continue };
        for (key, pod) in facts.pods.iter().filter(|(_, pod)| !pod.terminating && pod.unready_since.is_some()) {
            if items.len() < MAX_PODS
                && (is_own || is_named(&key.namespace))
                && let Some(item) = pod_item(scope, facts, key, pod)
                && workloads.insert(&pod.workload)
            {
                items.push(item);
            }
        }
    }
    items
}

fn pod_item(
    scope: &EvidenceScope<'_>,
    facts: &ClusterFacts,
    key: &NamespacedName,
    pod: &PodView,
) -> Option<EvidenceItem> {
    let dump = facts.dump_of(&key.pod_ref());
    if let Some(failure) = pod.pull_failures.first() {
        let message = format!("Pod {key} cannot pull {}: {}", failure.image.short(), failure.message);
        let link = Link { log: dump, ..Link::new(failure.since, key.pod_ref(), message) };
        return Some(EvidenceItem::new(EvidenceKind::Blocker, link));
    }
    let crash = pod.crash.as_ref()?;
    let logged = scope.exit_of(key);
    let message = crash.describe(key, logged.map(|exit| exit.error.message.as_str()));
    let link = Link {
        log: logged.and_then(super::ScopedError::line).or(dump),
        ..Link::new(crash.time, key.pod_ref(), message)
    };
    Some(EvidenceItem::new(EvidenceKind::Exit, link).seen(crash.restart_count as usize))
}
