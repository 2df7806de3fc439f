//! The Cluster API objects in one management cluster.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::capi_view::Owner;
use super::{CapiView, ClusterHistory, GuardViolation, ImageName, NamespacedName, Store, WatchEvent};
use crate::api::ObjectRef;

pub(crate) const CLUSTERS: &str = "clusters.cluster.x-k8s.io";
/// The CRDs whose objects decide whether a deletion is stuck, and whether it is safe to release.
pub(crate) const DELETION_CRDS: [&str; 6] = [
    CLUSTERS,
    "machinepools.cluster.x-k8s.io",
    "kubeadmcontrolplanes.controlplane.cluster.x-k8s.io",
    "machines.cluster.x-k8s.io",
    "dockermachines.infrastructure.cluster.x-k8s.io",
    "devmachines.infrastructure.cluster.x-k8s.io",
];
const MAX_HISTORIES: usize = 2048;

#[derive(Debug, Default)]
pub(crate) struct CapiFacts {
    /// By the name of the CRD.
    tables: BTreeMap<String, Store<CapiView>>,
    versions: BTreeMap<String, String>,
    discovered: bool,
    /// The objects come from a dump that may leave whole kinds out.
    pub partial: bool,
    pub(super) histories: BTreeMap<NamespacedName, ClusterHistory>,
}

impl CapiFacts {
    /// A CRD that goes takes its table along. That is not the deletion of its objects.
    pub fn set_crds(&mut self, crds: BTreeSet<String>) {
        self.tables.retain(|crd, _| crds.contains(crd));
        self.versions.retain(|crd, _| crds.contains(crd));
        for crd in crds {
            self.tables.entry(crd).or_default();
        }
        self.discovered = true;
    }

    pub fn set_version(&mut self, crd: String, version: String) {
        self.versions.insert(crd, version);
    }

    pub fn apply(&mut self, crd: &str, change: WatchEvent<CapiView>, now: Timestamp) {
        let Some(table) = self.tables.get_mut(crd) else { return };
        let live = table.is_synced();
        if let WatchEvent::Apply(key, view) = &change {
            history_of(&mut self.histories, view.cluster_key(), now).observe(table.get(key), Some(view), live, now);
        }
        for (_, gone) in table.apply(change) {
            history_of(&mut self.histories, gone.cluster_key(), now).observe(Some(&gone), None, live, now);
        }
    }

    pub(super) fn record(&mut self, cluster: NamespacedName, violation: GuardViolation) {
        history_of(&mut self.histories, cluster, violation.last).record(violation);
    }

    pub(super) fn mark_stale(&mut self) {
        self.discovered = false;
        self.tables.values_mut().for_each(Store::mark_stale);
    }

    /// Kept apart from the cluster's other watches: a provider whose webhook is down can stop these, and that must be diagnosed.
    pub fn is_synced(&self) -> bool {
        // Any other kind may be one that deflake is not allowed to list, which must not blind it to the rest.
        let can_do_without = |crd: &str, table: &Store<_>| table.is_unreadable() && !DELETION_CRDS.contains(&crd);
        self.discovered && self.tables.iter().all(|(crd, table)| table.is_synced() || can_do_without(crd, table))
    }

    pub fn manages_clusters(&self) -> bool {
        self.tables.contains_key(CLUSTERS)
    }

    /// Whether a Cluster's absence means anything.
    pub fn knows_clusters(&self) -> bool {
        self.tables.get(CLUSTERS).is_some_and(Store::is_synced)
    }

    /// Whether an object of this kind would be here if it existed.
    pub fn would_show(&self, kind: &str) -> bool {
        !self.partial || self.objects().any(|view| view.object.kind == kind)
    }

    pub fn crds(&self) -> impl Iterator<Item = &str> {
        self.tables.keys().map(String::as_str)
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

    /// Leaves out the kinds that can no longer be listed, whose objects may be long gone.
    pub fn objects(&self) -> impl Iterator<Item = &CapiView> {
        self.tables.values().filter(|table| !table.is_unreadable()).flat_map(Store::values)
    }

    pub fn clusters(&self) -> impl Iterator<Item = &CapiView> {
        self.tables.get(CLUSTERS).into_iter().flat_map(Store::values)
    }

    pub fn cluster(&self, key: &NamespacedName) -> Option<&CapiView> {
        self.tables.get(CLUSTERS)?.get(key)
    }

    pub fn get(&self, object: &ObjectRef) -> Option<&CapiView> {
        let key = NamespacedName::new(&object.namespace, &object.name);
        self.tables.values().filter_map(|table| table.get(&key)).find(|view| view.object == *object)
    }

    /// The object that an owner reference names. It may have another UID, if the owner was deleted and created again.
    pub fn owner_of(&self, object: &CapiView, owner: &Owner) -> Option<&CapiView> {
        let key = NamespacedName::new(&object.object.namespace, &owner.name);
        self.tables.values().filter_map(|table| table.get(&key)).find(|view| view.object.kind == owner.kind)
    }

    /// Whether a Cluster has an API server worth watching. Only its DevCluster tells whether it is in memory.
    pub fn is_real(&self, cluster: &CapiView) -> bool {
        cluster.infrastructure.as_ref().is_none_or(|infrastructure| match infrastructure.kind.as_str() {
            "InMemoryCluster" => false,
            "DevCluster" => self.get(infrastructure).is_some_and(|view| !view.in_memory),
            _ => true,
        })
    }

    /// The images that CAPD loads into a machine. A pool names them for all its machines.
    pub fn preloads_of<'a>(&'a self, machine: &'a CapiView) -> impl Iterator<Item = &'a ImageName> {
        let pools = machine.owners.iter().filter(|owner| owner.kind.ends_with("MachinePool"));
        let pools = pools.filter_map(|owner| self.owner_of(machine, owner));
        pools.chain([machine]).flat_map(|view| &view.preloads)
    }
}

fn history_of(
    histories: &mut BTreeMap<NamespacedName, ClusterHistory>,
    cluster: NamespacedName,
    now: Timestamp,
) -> &mut ClusterHistory {
    if histories.len() >= MAX_HISTORIES && !histories.contains_key(&cluster) {
        let oldest = histories.iter().min_by_key(|(_, history)| history.touched).map(|(key, _)| key.clone());
        oldest.map(|oldest| histories.remove(&oldest));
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
        let is_real = |scene: &Scene| scene.facts().capi.is_real(scene.facts().capi.clusters().next().unwrap());
        let mut scene = Scene::new();
        assert!(!is_real(scene.capi(&capi("Cluster", "c1", json!({"infrastructureRef": reference})))));
        assert!(!is_real(scene.capi(&capi("DevCluster", "c1", json!({"backend": {"inMemory": {}}})))));
        assert!(is_real(scene.capi(&capi("DevCluster", "c1", json!({"backend": {"docker": {}}})))));
    }
}
