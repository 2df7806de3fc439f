//! A Cluster API object of any provider, in v1beta1 or v1beta2.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ImageName, Json, NamespacedName, StatusMessage, View, status_messages};
use crate::api::ObjectRef;
use crate::util::text::sanitize;

pub(crate) const CLUSTER_NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";
pub(crate) const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
const CORE_GROUP: &str = "cluster.x-k8s.io";

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub(crate) struct CapiView {
    pub object: ObjectRef,
    pub uid: String,
    #[serde(skip)]
    pub resource_version: String,
    /// The name of the Cluster that it belongs to, in its own namespace.
    pub cluster: String,
    pub owners: Vec<Owner>,
    pub finalizers: Vec<String>,
    /// Its deletion timestamp.
    pub deleted: Option<Timestamp>,
    /// clusterctl is about to delete this copy, because the object has moved.
    pub moving: bool,
    /// `spec.paused` of a Cluster, or the paused annotation of anything else.
    pub paused: bool,
    /// On a Cluster it stops the Cluster's own controller, and unlike `spec.paused` it leaves the providers free to write.
    pub has_paused_annotation: bool,
    /// When clusterctl paused this Cluster, or created it paused.
    pub paused_by_clusterctl: Option<Timestamp>,
    pub infrastructure: Option<ObjectRef>,
    pub in_control_plane: bool,
    pub control_plane_initialized: bool,
    pub in_memory: bool,
    pub preloads: Vec<ImageName>,
    /// A Machine's pre-drain and pre-terminate hooks.
    pub hooks: Vec<String>,
    /// Where its deletion waits, and its controller's words for that.
    pub stage: Option<(Stage, String)>,
    /// When its drain or, after that, its wait for volumes began.
    pub draining_since: Option<Timestamp>,
    pub status_messages: Vec<StatusMessage>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Stage {
    PreDrainHook,
    Drain,
    VolumeDetach,
    PreTerminateHook,
    /// A runtime extension holds a Cluster's deletion.
    LifecycleHook,
    Other,
}

impl View for CapiView {
    fn decode(object: &Value) -> Option<Self> {
        let NamespacedName { namespace, name } = object.key();
        let has_paused_annotation = object.has_annotation("cluster.x-k8s.io/paused");
        let preload_fields = ["spec.preLoadImages", "spec.template.preLoadImages", "spec.backend.docker.preLoadImages"];
        let annotations =
            object.at("metadata.annotations").as_object().into_iter().flat_map(|annotations| annotations.keys());
        let owners = object.items("metadata.ownerReferences").iter().map(|owner| Owner {
            kind: owner.text("kind").into(),
            name: owner.text("name").into(),
            uid: owner.text("uid").into(),
            controller: owner.flag("controller"),
        });
        let deleted = object.time("metadata.deletionTimestamp");
        let mut view = Self {
            object: ObjectRef::new(object.group(), object.text("kind"), &namespace, &name),
            uid: object.text("metadata.uid").into(),
            resource_version: object.text("metadata.resourceVersion").into(),
            cluster: cluster_name(object).into(),
            owners: owners.collect(),
            finalizers: object.texts("metadata.finalizers").map(String::from).collect(),
            deleted,
            moving: object.has_annotation(DELETE_FOR_MOVE),
            paused: has_paused_annotation,
            has_paused_annotation,
            paused_by_clusterctl: None,
            infrastructure: reference_at(object, "spec.infrastructureRef"),
            in_control_plane: object.at("metadata.labels").get("cluster.x-k8s.io/control-plane").is_some(),
            control_plane_initialized: object.flag("status.initialization.controlPlaneInitialized")
                || object.condition("ControlPlaneInitialized")["status"] == "True",
            in_memory: object.text("kind").starts_with("InMemory") || object.at("spec.backend.inMemory").is_object(),
            preloads: preload_fields
                .into_iter()
                .flat_map(|path| object.texts(path))
                .filter_map(ImageName::parse)
                .collect(),
            hooks: annotations.filter(|key| key.contains(".delete.hook.machine.cluster.x-k8s.io")).cloned().collect(),
            draining_since: ["status.deletion.nodeDrainStartTime", "status.deletion.waitForNodeVolumeDetachStartTime"]
                .map(|path| object.time(path))
                .into_iter()
                .chain(
                    ["DrainingSucceeded", "VolumeDetachSucceeded"].map(|type_| object.condition_since(type_, "False")),
                )
                .flatten()
                .max(),
            stage: deleted.and_then(|_| stage(object)),
            status_messages: status_messages(object),
        };
        if view.is_cluster() {
            (view.cluster, view.paused) = (name, object.flag("spec.paused"));
            view.paused_by_clusterctl = paused_by_clusterctl(object).filter(|_| view.paused);
        }
        Some(view)
    }
}

/// The name of the Cluster that an object belongs to, or `""`. A provider's `spec.clusterName` may be the cloud's name for it.
pub(crate) fn cluster_name(object: &Value) -> &str {
    match object.label(CLUSTER_NAME_LABEL) {
        "" => object.text("spec.clusterName"),
        label => label,
    }
}

/// v1beta1 references have an `apiVersion`, and v1beta2 ones an `apiGroup`.
fn reference_at(object: &Value, path: &str) -> Option<ObjectRef> {
    let reference = object.at(path);
    let group = reference["apiGroup"].as_str().unwrap_or_else(|| reference.group());
    Some(ObjectRef::new(group, reference["kind"].as_str()?, object.text("metadata.namespace"), reference.text("name")))
}

/// A move copies the managed fields, so on its target their time can be older than the object.
fn paused_by_clusterctl(cluster: &Value) -> Option<Timestamp> {
    let mut managers = cluster.items("metadata.managedFields").iter();
    let entry = managers.find(|entry| {
        entry.text("manager").starts_with("clusterctl") && entry.at("fieldsV1.f:spec.f:paused").is_object()
    })?;
    entry.time("time").max(cluster.time("metadata.creationTimestamp"))
}

/// From v1.9 the `Deleting` condition says it. Before that, each stage has a condition of its own.
fn stage(object: &Value) -> Option<(Stage, String)> {
    let lists = ["status.conditions", "status.v1beta2.conditions", "status.deprecated.v1beta1.conditions"];
    let find = |type_: &str, status: &str| {
        lists
            .into_iter()
            .flat_map(|path| object.items(path))
            .find(|condition| condition["type"] == type_ && condition["status"] == status)
    };
    let words = |condition: &Value| sanitize(condition.text("message"), 600);
    if let Some(condition) = find("Deleting", "True") {
        let stage = match condition.text("reason") {
            "WaitingForPreDrainHook" => Stage::PreDrainHook,
            "DrainingNode" => Stage::Drain,
            "WaitingForVolumeDetach" => Stage::VolumeDetach,
            "WaitingForPreTerminateHook" => Stage::PreTerminateHook,
            "WaitingForBeforeDeleteHook" => Stage::LifecycleHook,
            _ => Stage::Other,
        };
        return Some((stage, words(condition)));
    }
    // A stage that was skipped keeps its False condition, so the latest stage counts.
    let stages = [
        ("PreTerminateDeleteHookSucceeded", Stage::PreTerminateHook),
        ("VolumeDetachSucceeded", Stage::VolumeDetach),
        ("DrainingSucceeded", Stage::Drain),
        ("PreDrainDeleteHookSucceeded", Stage::PreDrainHook),
    ];
    if find(stages[0].0, "True").is_some() {
        return None;
    }
    let hook = find("TopologyReconciled", "False").filter(|condition| condition["reason"] == "LifecycleHookBlocking");
    let old_style = stages.into_iter().find_map(|(type_, stage)| Some((stage, words(find(type_, "False")?))));
    old_style.or_else(|| Some((Stage::LifecycleHook, words(hook?))))
}

impl CapiView {
    pub fn key(&self) -> NamespacedName {
        NamespacedName::new(&self.object.namespace, &self.object.name)
    }

    pub fn cluster_key(&self) -> NamespacedName {
        NamespacedName::new(&self.object.namespace, &self.cluster)
    }

    fn is_core(&self, kind: &str) -> bool {
        self.object.kind == kind && self.object.api_group == CORE_GROUP
    }

    pub fn is_cluster(&self) -> bool {
        self.is_core("Cluster")
    }

    pub fn is_machine(&self) -> bool {
        self.is_core("Machine")
    }

    pub fn is_binding(&self) -> bool {
        self.object.kind == "ClusterResourceSetBinding"
    }

    /// What a control plane waits for before it deletes its own Machines.
    pub fn is_worker(&self) -> bool {
        self.is_core("MachinePool") || (self.is_machine() && !self.in_control_plane)
    }

    pub fn is_capd_machine(&self) -> bool {
        matches!(self.object.kind.as_str(), "DockerMachine" | "DevMachine")
    }

    /// Whether a Cluster is being deleted for good. A move deletes its source too, but only while it is paused.
    pub fn is_being_deleted(&self) -> bool {
        self.deleted.is_some() && !self.paused && !self.moving
    }

    /// Whether someone has asked, in either way, that it be left as it is.
    pub fn is_held_by_a_pause(&self) -> bool {
        self.paused || self.has_paused_annotation
    }

    pub fn waits_in(&self, stage: Stage) -> bool {
        self.stage.as_ref().is_some_and(|(current, _)| *current == stage)
    }

    /// The e2e suite blocks deletions with these on purpose.
    pub fn has_test_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer.starts_with("test.cluster.x-k8s.io/"))
    }

    /// The name that CAPD gives the container of this machine.
    pub fn container(&self) -> Option<String> {
        let (cluster, name) = (&self.cluster, &self.object.name);
        let in_docker = self.is_capd_machine() && !self.in_memory && !cluster.is_empty();
        in_docker.then(|| if name.starts_with(cluster) { name.clone() } else { format!("{cluster}-{name}") })
    }
}

pub(crate) fn cluster_ref(key: &NamespacedName) -> ObjectRef {
    ObjectRef::new(CORE_GROUP, "Cluster", &key.namespace, &key.name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::{capi, deleting, mutated, seeded};

    #[test]
    fn both_versions_of_a_reference_read_alike() {
        let infrastructure = |reference: Value| {
            CapiView::decode(&capi("Cluster", "c1", json!({"infrastructureRef": reference}))).unwrap().infrastructure
        };
        let expected = Some(ObjectRef::new("g.io", "K", "ns", "n"));
        assert_eq!(infrastructure(json!({"apiVersion": "g.io/v1beta1", "kind": "K", "name": "n"})), expected);
        assert_eq!(infrastructure(json!({"apiGroup": "g.io", "kind": "K", "name": "n"})), expected);
    }

    #[test]
    fn the_stage_of_a_deletion_is_read_from_each_generation_of_conditions() {
        let new = json!([{"type": "Deleting", "status": "True", "reason": "DrainingNode"}]);
        let (draining, terminated) = (
            json!({"type": "DrainingSucceeded", "status": "False"}),
            json!({"type": "PreTerminateDeleteHookSucceeded", "status": "True"}),
        );
        for (status, expected) in [
            (json!({"conditions": new}), true),
            (json!({"v1beta2": {"conditions": new}}), true),
            (json!({"conditions": [draining]}), true),
            (json!({"conditions": [draining, terminated]}), false),
        ] {
            let mut machine = deleting(capi("Machine", "m", json!({})), 0);
            machine["status"] = status;
            assert_eq!(CapiView::decode(&machine).unwrap().waits_in(Stage::Drain), expected, "{machine}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_damaged_object_still_gives_a_view(object in mutated(deleting(capi("Cluster", "c1", json!({"paused": true, "infrastructureRef": {"kind": "K"}})), 0))) {
            prop_assert_eq!(CapiView::decode(&object).unwrap().key(), object.key());
        }
    }
}
