//! Which objects each object depends on.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::clues::{Clues, is_same_node};
use super::cluster_api;
use super::graph::{Graph, Object, Place};
use crate::api::ObjectRef;
use crate::facts::NamespacedName;

const SYSTEM_NAMESPACE: &str = "kube-system";
const NODE_LEASES: &str = "kube-node-lease";

pub(super) struct Edges<'a> {
    pub graph: &'a Graph<'a>,
    pub clues: &'a Clues,
}

impl Edges<'_> {
    /// What the object refers to, owns or selects.
    pub fn parts_of(&self, object: &Object) -> Vec<Rc<Object>> {
        let namespace = self.graph.namespace(&object.place, object.namespace());
        let referenced = object.view.references.iter().filter_map(|reference| self.graph.get(&object.place, reference));
        let mut parts: Vec<_> = referenced.collect();
        let mut owned = namespace.owned_by(&object.view.object).to_vec();
        // A Pod counts as its Deployment's too, in case the ReplicaSet between them is not known.
        owned.sort_by_key(|part| part.kind() == "Pod");
        owned.retain(|part| parts.iter().all(|known| !Rc::ptr_eq(known, part)));
        parts.append(&mut owned);
        if object.is_cluster() {
            cluster_api::complete_members(object, self.graph, &mut parts);
        } else if object.kind() == "Service" {
            parts.extend(self.pods_behind(object));
        }
        parts
    }

    /// The Pods that a Service selects. If its selector is not known, any Pod in its namespace may be one.
    pub fn pods_behind(&self, service: &Object) -> Vec<Rc<Object>> {
        let mut pods = self.pods_in(&service.place, service.namespace());
        if let Some(selector) = &service.view.selector {
            pods.retain(|pod| pod.is_known && pod.view.labels.include(&selector.labels));
        }
        pods
    }

    /// Without the Pods that are being deleted.
    fn pods_in(&self, place: &Place, namespace: &str) -> Vec<Rc<Object>> {
        let mut pods: Vec<_> = self.graph.namespace(place, namespace).of_kind("Pod").cloned().collect();
        if !self.graph.is_watched(place) {
            let logged = self.clues.pods.iter().filter(|(own, pod, _)| own == place && pod.namespace == namespace);
            pods.extend(logged.map(|(_, pod, _)| self.graph.get_or_unknown(place, pod.pod_ref())));
        }
        pods.retain(|pod| pod.view.deleted.is_none());
        pods
    }

    /// The Pods of the controller that reconciles a custom resource.
    pub fn controller_of(&self, object: &Object) -> Vec<Rc<Object>> {
        let place = &object.place;
        let has_logged_about_it =
            |clue: &&super::clues::Clue| clue.anchor.as_ref().is_some_and(|it| it.kind == object.kind());
        let logger = || {
            self.clues.iter().map(|(_, clue)| clue).filter(has_logged_about_it).find_map(|clue| clue.logger.as_ref())
        };
        if let Some(namespace) =
            cluster_api::controller_namespace(object, self.graph).or_else(|| Some(logger()?.namespace.clone()))
        {
            return self.pods_in(place, &namespace);
        }
        // kubebuilder and the Operator SDK deploy a controller to PROJECT-system.
        let mut namespaces = self.graph.namespaces(place);
        namespaces.extend(self.clues.pods.iter().filter(|(own, ..)| own == place).map(|(_, pod, _)| &*pod.namespace));
        namespaces.retain(|namespace| namespace.ends_with("-system") && *namespace != SYSTEM_NAMESPACE);
        match Vec::from_iter(namespaces)[..] {
            [only] => self.pods_in(place, only),
            _ => Vec::new(),
        }
    }

    /// The static Pods and the system's `DaemonSets`, which a Node needs in order to work.
    pub fn system_pods_on(&self, node: &Object) -> Vec<Rc<Object>> {
        let is_on_it = |name: &str| !name.is_empty() && is_same_node(name, node.name());
        let is_needed = |pod: &Object| pod.view.owners.iter().all(|owner| owner.kind == "DaemonSet");
        let namespaces =
            if node.place.is_some() { self.graph.namespaces(&node.place) } else { [SYSTEM_NAMESPACE].into() };
        let mut pods = Vec::new();
        for namespace in namespaces {
            let is_of_the_system = |pod: &Object| namespace == SYSTEM_NAMESPACE || !pod.view.owners.is_empty();
            let all = self.graph.namespace(&node.place, namespace);
            pods.extend(
                all.of_kind("Pod").filter(|pod| is_on_it(&pod.view.extras.node) && is_of_the_system(pod)).cloned(),
            );
        }
        // A static Pod that never ran has logs, and no object.
        let logged = self.clues.pods.iter().filter(|(place, pod, on)| {
            *place == node.place && pod.namespace == SYSTEM_NAMESPACE && on.as_deref().is_some_and(is_on_it)
        });
        pods.extend(logged.map(|(_, pod, _)| self.graph.get_or_unknown(&node.place, pod.pod_ref())));
        pods.retain(|pod| is_needed(pod));
        // The rest of the control plane fails when these do.
        pods.sort_by_key(|pod| (!pod.name().starts_with("etcd-"), !pod.name().starts_with("kube-apiserver-")));
        pods
    }

    /// A Node that is not ready may lack a Pod that one of these cannot create. Of some, only their Events are known.
    pub fn daemon_sets_in(&self, place: &Place) -> Vec<Rc<Object>> {
        let clues = self.clues.iter().filter(|(_, clue)| clue.place == *place);
        let named = clues.filter_map(|(_, clue)| clue.anchor.clone().filter(|anchor| anchor.kind == "DaemonSet"));
        named.map(|daemon_set| self.graph.get_or_unknown(place, daemon_set)).collect()
    }

    /// A cluster's Nodes, and the containers and machines that only its logs name.
    pub fn nodes_in(&self, place: &Place) -> Vec<Rc<Object>> {
        let mut nodes: Vec<_> = self.graph.namespace(place, "").of_kind("Node").cloned().collect();
        let anchors =
            self.clues.iter().filter(|(_, clue)| clue.place == *place).filter_map(|(_, clue)| clue.anchor.as_ref());
        let of_pods = self.clues.pods.iter().filter(|(own, ..)| own == place).filter_map(|(.., node)| node.as_deref());
        let names: BTreeSet<_> =
            anchors.filter(|anchor| anchor.kind == "Node").map(|node| &*node.name).chain(of_pods).collect();
        for name in names {
            if nodes.iter().all(|known| !is_same_node(known.name(), name)) {
                nodes.push(Object::unknown(place, ObjectRef::node(name)));
            }
        }
        nodes
    }

    /// The objects of a namespace that no other there owns.
    pub fn tops_of(&self, place: &Place, namespace: &str) -> Vec<Rc<Object>> {
        let all = self.graph.namespace(place, namespace);
        let (mut tops, owned): (Vec<_>, Vec<_>) =
            all.all().cloned().partition(|object| object.view.owners.iter().all(|owner| all.get(owner).is_none()));
        // A test asks for custom resources and workloads, and the rest serves those.
        tops.sort_by_key(|object| (!object.view.is_custom(), !object.view.is_unsettled()));
        tops.extend(owned);
        tops
    }

    /// The Lease that the kubelet of a Node, or the process of a Pod, renews.
    pub fn lease_of(&self, object: &Object) -> Option<Rc<Object>> {
        let name = object.name();
        if object.kind() == "Node" {
            return self.graph.get(&object.place, &ObjectRef::new("", "Lease", NODE_LEASES, name));
        }
        // A holder is its host's name and a UUID. A static Pod has its node's host name, and is named after its Lease and that node.
        let is_held = |lease: &&Rc<Object>| {
            let host = lease.view.lease.as_ref().and_then(|lease| lease.holder.split('_').next()).unwrap_or_default();
            object.kind() == "Pod" && (name == host || name == format!("{}-{host}", lease.name()))
        };
        self.graph.namespace(&object.place, object.namespace()).of_kind("Lease").find(is_held).cloned()
    }

    pub fn service(&self, place: &Place, service: &NamespacedName) -> Rc<Object> {
        self.graph.get_or_unknown(place, ObjectRef::new("", "Service", &service.namespace, &service.name))
    }
}
