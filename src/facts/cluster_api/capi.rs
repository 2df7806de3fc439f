//! Stores the Cluster API objects of one management cluster, and keeps a history of each Cluster as its objects change.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::capi_view::Owner;
use super::field_writes::FieldLoops;
use crate::api::ObjectRef;
use crate::facts::{CapiView, ClusterHistory, GuardViolation, ImageName, NamespacedName, Store, WatchEvent};

pub(crate) const CLUSTERS: &str = "clusters.cluster.x-k8s.io";
/// The CRDs whose objects decide whether a deletion is stuck, and whether it is safe to remove its hook or finalizer.
pub(crate) const DELETION_CRDS: [&str; 6] = [
    CLUSTERS,
    "machinepools.cluster.x-k8s.io",
    "kubeadmcontrolplanes.controlplane.cluster.x-k8s.io",
    "machines.cluster.x-k8s.io",
    "dockermachines.infrastructure.cluster.x-k8s.io",
    "devmachines.infrastructure.cluster.x-k8s.io",
];
const MAX_HISTORIES: usize = 2048;

/// The Cluster API (CAPI) objects of one management cluster, and the history of each of its Clusters.
#[derive(Debug, Default)]
pub(crate) struct CapiFacts {
    /// By the name of the CRD.
    stores: BTreeMap<String, Store<CapiView>>,
    /// By the name of the CRD, the API version at which its objects are read.
    versions: BTreeMap<String, String>,
    /// Whether the list of CRDs is known and up to date.
    discovered: bool,
    /// The objects come from a dump that may leave whole kinds out.
    pub partial: bool,
    pub field_loops: FieldLoops,
    pub(crate) histories: BTreeMap<NamespacedName, ClusterHistory>,
}

impl CapiFacts {
    /// Sets the CRDs to track. The store of a CRD that is no longer listed is dropped, which is not recorded as deleting its objects.
    pub fn set_crds(&mut self, crds: BTreeSet<String>) {
        self.stores.retain(|crd, _| crds.contains(crd));
        self.versions.retain(|crd, _| crds.contains(crd));
        for crd in crds {
            self.stores.entry(crd).or_default();
        }
        self.discovered = true;
    }

    pub fn set_version(&mut self, crd: String, version: String) {
        self.versions.insert(crd, version);
    }

    pub fn apply(&mut self, crd: &str, mut event: WatchEvent<CapiView>, now: Timestamp) {
        let Some(store) = self.stores.get_mut(crd) else { return };
        let is_synced = store.is_synced();
        if let WatchEvent::Apply(key, view) = &mut event {
            self.field_loops.record(&view.object, std::mem::take(&mut view.reverted), now);
            history_of(&mut self.histories, view.cluster_key(), now).observe(
                store.get(key),
                Some(view),
                is_synced,
                now,
            );
        }
        for (_, deleted) in store.apply(event) {
            history_of(&mut self.histories, deleted.cluster_key(), now).observe(Some(&deleted), None, is_synced, now);
        }
    }

    pub(crate) fn record(&mut self, cluster: NamespacedName, violation: GuardViolation) {
        history_of(&mut self.histories, cluster, violation.last).record(violation);
    }

    pub(crate) fn mark_stale(&mut self) {
        self.discovered = false;
        for store in self.stores.values_mut() {
            store.mark_stale();
        }
    }

    /// Whether the watches of Cluster API's objects are synced. This is separate from `ClusterFacts::is_synced`, because a conversion
    /// webhook that is down stops these watches, and the rules must still run to diagnose that.
    pub fn is_synced(&self) -> bool {
        // deflake may lack the permission to list some other kind. That must not stop the rules, which do not depend on that kind.
        let can_do_without = |crd: &str, store: &Store<_>| store.is_unreadable() && !DELETION_CRDS.contains(&crd);
        self.discovered && self.stores.iter().all(|(crd, store)| store.is_synced() || can_do_without(crd, store))
    }

    pub fn manages_clusters(&self) -> bool {
        self.stores.contains_key(CLUSTERS)
    }

    /// Whether the list of Clusters is complete, so that a Cluster that is not in it does not exist.
    pub fn knows_clusters(&self) -> bool {
        self.stores.get(CLUSTERS).is_some_and(Store::is_synced)
    }

    /// Whether an object of this kind would be in these facts if it existed. A partial dump that has no object of a kind may have left
    /// the kind out, so it does not prove that an object is absent.
    pub fn covers_kind(&self, kind: &str) -> bool {
        !self.partial || self.objects().any(|view| view.object.kind == kind)
    }

    pub fn crds(&self) -> impl Iterator<Item = &str> {
        self.stores.keys().map(String::as_str)
    }

    /// The version at which a CRD's objects are read.
    pub fn version_of(&self, crd: &str) -> &str {
        self.versions.get(crd).map_or("", String::as_str)
    }

    pub fn history(&self, cluster: &NamespacedName) -> Option<&ClusterHistory> {
        self.histories.get(cluster)
    }

    pub fn histories(&self) -> impl Iterator<Item = (&NamespacedName, &ClusterHistory)> {
        self.histories.iter()
    }

    /// All objects, except those of kinds that can no longer be listed, whose objects may be long gone.
    pub fn objects(&self) -> impl Iterator<Item = &CapiView> {
        self.stores.values().filter(|store| !store.is_unreadable()).flat_map(Store::values)
    }

    /// The objects that belong to this Cluster, itself included.
    pub fn objects_of<'a>(&'a self, cluster: &NamespacedName) -> impl Iterator<Item = &'a CapiView> {
        self.objects_in(&cluster.namespace).filter(|view| view.cluster == cluster.name)
    }

    pub fn objects_in<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a CapiView> {
        let stores = self.stores.values().filter(|store| !store.is_unreadable());
        stores.flat_map(move |store| store.in_namespace(namespace))
    }

    pub fn clusters(&self) -> impl Iterator<Item = &CapiView> {
        self.stores.get(CLUSTERS).into_iter().flat_map(Store::values)
    }

    pub fn cluster(&self, key: &NamespacedName) -> Option<&CapiView> {
        self.stores.get(CLUSTERS)?.get(key)
    }

    pub fn get(&self, object: &ObjectRef) -> Option<&CapiView> {
        let key = NamespacedName::new(&object.namespace, &object.name);
        self.stores.values().filter_map(|store| store.get(&key)).find(|view| view.object == *object)
    }

    /// The object that an owner reference names. It may have another UID, if the owner was deleted and created again.
    pub fn owner_of(&self, object: &CapiView, owner: &Owner) -> Option<&CapiView> {
        let key = NamespacedName::new(&object.object.namespace, &owner.name);
        self.stores.values().filter_map(|store| store.get(&key)).find(|view| view.object.kind == owner.kind)
    }

    /// Whether a Cluster has an API server worth watching. An in-memory Cluster does not, and a DevCluster's backend may be in memory.
    pub fn has_real_api_server(&self, cluster: &CapiView) -> bool {
        cluster.infrastructure.as_ref().is_none_or(|infrastructure| match infrastructure.kind.as_str() {
            "InMemoryCluster" => false,
            "DevCluster" => self.get(infrastructure).is_some_and(|view| !view.in_memory),
            _ => true,
        })
    }

    /// The `preLoadImages` that CAPD loads into a machine, including those of the machine pool that owns the machine.
    pub fn preloads_of<'a>(&'a self, machine: &'a CapiView) -> impl Iterator<Item = &'a ImageName> {
        let pools = machine.owners.iter().filter(|owner| owner.kind.ends_with("MachinePool"));
        let pools = pools.filter_map(|owner| self.owner_of(machine, owner));
        pools.chain([machine]).flat_map(|view| &view.preloads)
    }
}

/// The Cluster's history, which is created if need be. At the limit, the least recently used history is dropped.
fn history_of(
    histories: &mut BTreeMap<NamespacedName, ClusterHistory>,
    cluster: NamespacedName,
    now: Timestamp,
) -> &mut ClusterHistory {
    if histories.len() >= MAX_HISTORIES && !histories.contains_key(&cluster) {
        let oldest = histories.iter().min_by_key(|(_, history)| history.touched).map(|(key, _)| key.clone());
        if let Some(oldest) = oldest {
            histories.remove(&oldest);
        }
    }
    let history = histories.entry(cluster).or_default();
    history.touched = now;
    history
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{Scene, capi, image};

    #[test]
    fn containers_and_preloads_follow_each_kind_of_machine() {
        let mut pooled = capi("DockerMachine", "worker-x", json!({}));
        pooled["metadata"]["ownerReferences"] =
            json!([{"kind": "DockerMachinePool", "name": "pool", "uid": "DockerMachinePool/pool"}]);
        let mut scene = Scene::new();
        scene.capi(&capi("DockerMachinePool", "pool", json!({"template": {"preLoadImages": ["a"]}}))).capi(&pooled);
        scene.capi(&capi(
            "DevMachine",
            "c1-m",
            json!({"backend": {"docker": {"preLoadImages": ["b", "not an image"]}}}),
        ));
        scene.capi(&capi("DevMachine", "fake", json!({"backend": {"inMemory": {}}})));

        let facts = &scene.facts().capi;
        let machines: BTreeMap<_, Vec<_>> = facts
            .objects()
            .filter_map(|view| Some((view.container()?, facts.preloads_of(view).cloned().collect())))
            .collect();

        assert_eq!(
            machines,
            BTreeMap::from([("c1-m".into(), vec![image("b")]), ("c1-worker-x".into(), vec![image("a")])])
        );
    }

    #[test]
    fn a_dev_cluster_is_real_only_once_its_backend_is_known() {
        let reference = json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "DevCluster", "name": "c1"});
        let has_real_api_server =
            |scene: &Scene| scene.facts().capi.has_real_api_server(scene.facts().capi.clusters().next().unwrap());
        let mut scene = Scene::new();
        assert!(!has_real_api_server(scene.capi(&capi("Cluster", "c1", json!({"infrastructureRef": reference})))));
        assert!(!has_real_api_server(scene.capi(&capi("DevCluster", "c1", json!({"backend": {"inMemory": {}}})))));
        assert!(has_real_api_server(scene.capi(&capi("DevCluster", "c1", json!({"backend": {"docker": {}}})))));
    }
}
