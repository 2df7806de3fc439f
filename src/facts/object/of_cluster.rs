//! Gives every object in a cluster's facts as an `ObjectView`, also those of which rules keep a view of their own.

use std::collections::BTreeSet;

use super::{Condition, Extras, ObjectView, Unready, UnreadyKind};
use crate::api::ObjectRef;
use crate::facts::{CapiView, ClusterFacts, NamespacedName, NodeView, PodView, Store};

/// Every investigation starts from these, and it takes a pass over all objects to list them.
#[derive(Debug)]
pub(crate) struct Names {
    namespaces: Vec<String>,
    clusters: BTreeSet<NamespacedName>,
}

impl ClusterFacts {
    /// With `""`, the objects that have no namespace.
    pub fn objects_in(&self, namespace: &str) -> Vec<ObjectView> {
        let pods = self.pods.entries_in(namespace).map(|(key, pod)| pod.as_object(key));
        let nodes = self.nodes.entries_in(namespace).map(|(key, node)| node.as_object(&key.name));
        let capi = self.capi.objects_in(namespace).map(|view| self.capi_object(view));
        // A Lease that deflake has lost sight of would look expired.
        let others = self
            .followed
            .values()
            .flat_map(|store| store.in_namespace(namespace).filter(|view| view.lease.is_none() || store.is_synced()));
        pods.chain(nodes).chain(capi).chain(others.cloned()).collect()
    }

    /// The namespaces that have objects, in order.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.names().namespaces.iter().map(String::as_str)
    }

    /// The Clusters of which there is any object.
    pub fn cluster_keys(&self) -> &BTreeSet<NamespacedName> {
        &self.names().clusters
    }

    fn names(&self) -> &Names {
        self.names.get_or_init(|| {
            let others = self.followed.values().flat_map(Store::values).map(|view| &view.object);
            let objects = self.capi.objects().map(|view| &view.object).chain(others);
            let namespaces =
                objects.map(|object| &object.namespace).chain(self.pods.iter().map(|(key, _)| &key.namespace));
            Names {
                namespaces: namespaces.collect::<BTreeSet<_>>().into_iter().cloned().collect(),
                clusters: self
                    .capi
                    .objects()
                    .filter(|view| !view.cluster.is_empty())
                    .map(CapiView::cluster_key)
                    .collect(),
            }
        })
    }

    fn capi_object(&self, view: &CapiView) -> ObjectView {
        let owners =
            view.owners.iter().map(|owner| ObjectRef::new("", &owner.kind, &view.object.namespace, &owner.name));
        let infrastructure = view.infrastructure.as_ref().and_then(|machine| self.capi.get(machine));
        let container = || infrastructure.and_then(CapiView::container).filter(|_| view.is_machine());
        let paused_by = if view.has_paused_annotation { "annotation cluster.x-k8s.io/paused" } else { "spec.paused" };
        ObjectView {
            object: view.object.clone(),
            deleted: view.deleted,
            finalizers: view.finalizers.clone(),
            paused_by: view.is_paused_in_any_way().then(|| paused_by.into()),
            unready: view.unready.clone(),
            has_no_status: view.has_empty_status && !view.object.kind.ends_with("Template"),
            is_behind: view.is_behind,
            last_progress: view.last_progress,
            labels: view.labels.clone(),
            owners: owners.collect(),
            references: view.infrastructure.iter().chain(&view.control_plane_or_config).cloned().collect(),
            selector: view.selector.clone(),
            extras: Extras {
                node: view.node.clone().or_else(container).unwrap_or_default(),
                cluster: view.cluster.clone(),
                deletion_detail: view.stage.as_ref().map(|(_, detail)| detail.clone()).unwrap_or_default(),
                is_moving: view.moving || view.paused_by_clusterctl.is_some(),
                ..Extras::default()
            },
            ..ObjectView::default()
        }
    }
}

/// All that a recording in format 1 says of a Pod or a Node that is not ready.
fn not_ready(since: Option<jiff::Timestamp>) -> Option<Unready> {
    Some(Unready::new(UnreadyKind::Waiting, Condition::new("Ready", "False", "", ""), Some(since?)))
}

impl PodView {
    pub(crate) fn as_object(&self, key: &NamespacedName) -> ObjectView {
        let mut view = self.unsettled.as_deref().cloned().unwrap_or_else(|| ObjectView {
            unready: not_ready(self.unready_since.filter(|_| !self.terminating)),
            last_progress: self.unready_since,
            ..ObjectView::default()
        });
        if self.node.is_empty() && !self.terminating && !self.uid.is_empty() {
            let pending = || Unready::new(UnreadyKind::Waiting, Condition::new("phase", "Pending", "", ""), None);
            view.unready.get_or_insert_with(pending);
        }
        view.object = key.pod_ref();
        view.labels = self.labels.clone();
        view.owners.retain(|owner| owner.kind != "Node");
        view.owners.extend(Some(self.workload.clone()).filter(|workload| workload.kind != "Pod"));
        view.extras = Extras {
            node: self.node.clone(),
            crash: self.crash.clone(),
            pull_failure: self.pull_failures.first().cloned(),
            ..Extras::default()
        };
        view
    }
}

impl NodeView {
    fn as_object(&self, name: &str) -> ObjectView {
        ObjectView {
            unready: self.unready.clone().or_else(|| not_ready(self.unready_since)),
            last_progress: Some(self.created),
            ..ObjectView::named(ObjectRef::node(name))
        }
    }
}
