//! Keeps the core controller from deleting a ClusterResourceSetBinding that a move created ahead of its Cluster.
//!
//! Denying the binding's creation instead would fail the move: clusterctl creates one object at a time and never comes back.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{Operation, Request};
use crate::facts::{ClusterFacts, NamespacedName};

/// How long a binding may wait for its Cluster.
const WINDOW: SignedDuration = SignedDuration::from_secs(60);
/// How long after its arrival the controller's cache may still lack the Cluster.
const CACHE_LAG: SignedDuration = SignedDuration::from_secs(5);

/// When each binding was created, by a user, while its Cluster was absent.
#[derive(Debug, Default)]
pub(super) struct EarlyBindings(BTreeMap<NamespacedName, Timestamp>);

impl EarlyBindings {
    /// Takes in a request on a binding, and returns whether it is a deletion to stop.
    pub fn is_premature_deletion(&mut self, request: &Request, facts: &ClusterFacts, now: Timestamp) -> bool {
        self.0.retain(|_, created| now.duration_since(*created) < WINDOW);
        let (binding, cluster) =
            (NamespacedName::new(&request.namespace, &request.reference().name), request.cluster());
        if cluster.name.is_empty() || !facts.capi.knows_clusters() {
            return false;
        }
        let present = facts.capi.cluster(&cluster);
        match (request.operation, request.account()) {
            (Operation::Create, None) if present.is_none() && self.0.len() < super::MAX_REMEMBERED => {
                self.0.insert(binding, now);
            }
            (Operation::Delete, Some(account)) if facts.providers.is_core(&account) && !request.is_moving() => {
                let Some(&created) = self.0.get(&binding) else { return false };
                let history = facts.capi.history(&cluster);
                // A move back reuses the name, so a deletion from before the binding's creation does not count.
                let has_left = history.and_then(|history| history.left).is_some_and(|left| left >= created);
                let is_news = history
                    .and_then(|history| history.arrived)
                    .is_some_and(|arrived| now.duration_since(arrived) < CACHE_LAG);
                return !has_left && present.is_none_or(|cluster| is_news && cluster.deleted.is_none());
            }
            _ => {}
        }
        false
    }
}
