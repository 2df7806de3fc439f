//! What an investigation knows of Cluster API beyond the conventions that all objects follow.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::clues::Clues;
use super::graph::{Graph, Object};
use crate::api::ObjectRef;
use crate::facts::cluster_ref;

/// For the providers in Cluster API's own repository, the start of their kinds and the namespace of their controllers.
const IN_TREE_CONTROLLERS: [(&str, &str); 6] = [
    ("KubeadmControlPlane", "capi-kubeadm-control-plane-system"),
    ("KubeadmConfig", "capi-kubeadm-bootstrap-system"),
    ("Docker", "capd-system"),
    ("Dev", "capd-system"),
    ("Machine", "capi-system"),
    ("Cluster", "capi-system"),
];

impl Object {
    fn is_of_cluster_api(&self) -> bool {
        self.view.object.api_group.ends_with("cluster.x-k8s.io")
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.kind() == "Cluster" && self.is_of_cluster_api()
    }

    pub(super) fn is_machine(&self) -> bool {
        self.kind() == "Machine" && self.is_of_cluster_api()
    }

    /// The cluster whose Nodes belong to this Cluster or Machine.
    pub(super) fn workload_cluster(&self) -> String {
        if self.is_cluster() { self.name() } else { &self.view.extras.cluster }.to_owned()
    }
}

/// The Clusters with such a name, also those of which only some objects or logs are left. During a move there are two of each.
pub(super) fn clusters(graph: &Graph<'_>, clues: &Clues, is_wanted: impl Fn(&str) -> bool) -> Vec<Rc<Object>> {
    let mut found = BTreeMap::new();
    for (place, facts) in graph.clusters() {
        for key in facts.cluster_keys().iter().filter(|key| is_wanted(&key.name)) {
            found.entry((key.name.clone(), place)).or_insert_with(|| graph.get_or_unknown(place, cluster_ref(key)));
        }
    }
    let of_clues = clues.iter().filter_map(|(_, clue)| clue.place.as_ref().or(clue.cluster.as_ref()));
    let names: BTreeSet<_> = graph.clusters().filter_map(|(place, _)| place.as_ref()).chain(of_clues).collect();
    for name in names.into_iter().filter(|name| is_wanted(name)) {
        if found.keys().all(|(known, _)| known != name) {
            found.insert(
                (name.clone(), &None),
                Object::unknown(&None, ObjectRef::new("cluster.x-k8s.io", "Cluster", "", name)),
            );
        }
    }
    found.into_values().collect()
}

/// Puts what a Cluster waits for in the order of its provisioning: the infrastructure, the control plane and the workers. It deletes
/// them in the opposite order. Its label names the objects whose owner is gone, or was never set.
pub(super) fn complete_members(cluster: &Object, graph: &Graph<'_>, members: &mut Vec<Rc<Object>>) {
    let namespace = graph.namespace(&cluster.place, cluster.namespace());
    let labelled = namespace.all().filter(|object| object.view.extras.cluster == cluster.name());
    let (mut owned, orphans): (Vec<_>, Vec<_>) =
        labelled.cloned().partition(|object| object.view.owners.iter().any(|owner| namespace.get(owner).is_some()));
    if cluster.view.deleted.is_some() {
        members.reverse();
    }
    members.extend(orphans);
    // Owners can form a cycle, which nothing above it leads to.
    members.append(&mut owned);
}

/// A machine has a Node's logs, and often its container, long before it has a Node.
pub(super) fn node_of(machine: &Object, graph: &Graph<'_>) -> Option<Rc<Object>> {
    let infrastructure = machine.view.references.first().and_then(|reference| graph.get(&machine.place, reference));
    if machine.view.deleted.is_some() && infrastructure.is_none_or(|it| it.view.deleted.is_some()) {
        return None;
    }
    let name = Some(machine.view.extras.node.as_str()).filter(|name| !name.is_empty()).unwrap_or(machine.name());
    Some(graph.get_or_unknown(&Some(machine.workload_cluster()), ObjectRef::node(name)))
}

/// A Node needs its network plugin to become ready, and `ClusterResourceSets` deliver that.
pub(super) fn add_ons_of(cluster: &Object, graph: &Graph<'_>) -> Vec<Rc<Object>> {
    graph.namespace(&cluster.place, cluster.namespace()).of_kind("ClusterResourceSet").cloned().collect()
}

pub(super) fn controller_namespace(object: &Object, graph: &Graph<'_>) -> Option<String> {
    if !object.is_of_cluster_api() {
        return None;
    }
    let by_webhook = graph.facts_of(&object.place).find_map(|facts| facts.webhook_service_of(&object.view.object));
    let in_tree = || IN_TREE_CONTROLLERS.iter().find(|(start, _)| object.kind().starts_with(start));
    by_webhook.map(|service| service.namespace.clone()).or_else(|| Some(in_tree()?.1.into()))
}
