//! The ordering guard keeps the core controller from deleting a ClusterResourceSetBinding that a move created before its Cluster.
//!
//! Denying the binding's creation instead would fail the move, because clusterctl creates one object at a time and never returns
//! to an object that it could not create.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kube::core::admission::Operation;

use super::{MAX_TRACKED_OBJECTS, Request, RequestExt};
use crate::facts::{ClusterFacts, NamespacedName};

/// How long a binding is protected while it waits for its Cluster.
const PROTECTION_PERIOD: SignedDuration = SignedDuration::from_secs(60);
/// How long after a Cluster's creation the core controller's cache may still lack the Cluster.
const CACHE_LAG: SignedDuration = SignedDuration::from_secs(5);

/// An early binding is a ClusterResourceSetBinding that a user such as clusterctl created while its Cluster did not exist.
#[derive(Debug, Default)]
pub(super) struct EarlyBindings {
    created_at: BTreeMap<NamespacedName, Timestamp>,
}

impl EarlyBindings {
    /// Starts to track the binding if this request creates it early, and forgets the bindings whose protection has ended.
    pub fn observe(&mut self, request: &Request, facts: &ClusterFacts, now: Timestamp) {
        self.created_at.retain(|_, created_at| now.duration_since(*created_at) < PROTECTION_PERIOD);
        if let Some(binding) = guarded_binding(request, facts)
            && request.operation == Operation::Create
            && request.service_account().is_none()
            && facts.capi.cluster(&request.cluster()).is_none()
            && self.created_at.len() < MAX_TRACKED_OBJECTS
        {
            self.created_at.insert(binding, now);
        }
    }

    /// Whether the core controller is deleting an early binding only because it does not see the Cluster yet.
    pub fn is_premature_deletion(&self, request: &Request, facts: &ClusterFacts, now: Timestamp) -> bool {
        let is_core_controller = request.service_account().is_some_and(|account| facts.providers.is_core(&account));
        if request.operation != Operation::Delete || !is_core_controller || request.has_delete_for_move_annotation() {
            return false;
        }
        let Some(binding) = guarded_binding(request, facts) else { return false };
        let Some(&binding_created_at) = self.created_at.get(&binding) else { return false };

        let cluster = request.cluster();
        let history = facts.capi.history(&cluster);
        // Moving a Cluster back reuses its name, so a removal from before the binding's creation does not count.
        let removed_at = history.and_then(|history| history.removed_at);
        if removed_at.is_some_and(|removed_at| removed_at >= binding_created_at) {
            return false;
        }
        let Some(cluster) = facts.capi.cluster(&cluster) else { return true };
        let arrived_at = history.and_then(|history| history.created_at);
        let just_arrived = arrived_at.is_some_and(|arrived_at| now.duration_since(arrived_at) < CACHE_LAG);
        just_arrived && cluster.deleted.is_none()
    }
}

/// Returns `None` unless the request is on a binding that names a Cluster, and the list of Clusters is known.
fn guarded_binding(request: &Request, facts: &ClusterFacts) -> Option<NamespacedName> {
    let object = request.object_ref();
    if object.kind != "ClusterResourceSetBinding" || request.cluster().name.is_empty() || !facts.capi.knows_clusters() {
        return None;
    }
    Some(NamespacedName::new(&object.namespace, &object.name))
}
