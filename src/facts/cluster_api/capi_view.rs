//! The view of a Cluster API object of any kind and provider, in v1beta1 or v1beta2.

use std::ops::Not;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::facts::raw::capi::{CapiObject, CapiSpec, CapiStatus};
use crate::facts::raw::meta::{Condition, ObjectMeta, ObjectReference, OwnerReference, api_group};
use crate::facts::status_message::MAX_MESSAGE_LENGTH;

use crate::api::ObjectRef;
use crate::facts::{
    FieldWrite, ImageName, Json, Labels, NamespacedName, ObjectView, Selector, StatusMessage, Unready, View, raw,
    status_messages,
};
use crate::util::text::sanitize;

pub(crate) const CLUSTER_NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";
pub(crate) const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
const CORE_GROUP: &str = "cluster.x-k8s.io";

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "the flags are independent")]
pub(crate) struct CapiView {
    pub object: ObjectRef,
    pub uid: String,
    #[serde(skip)]
    pub resource_version: String,
    /// The name of the Cluster that the object belongs to. The Cluster is in the same namespace.
    pub cluster: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<Owner>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<String>,
    /// The object's deletion timestamp.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted: Option<Timestamp>,
    /// Whether the object has the delete-for-move annotation, which `clusterctl move` sets just before it deletes the object from the
    /// source cluster.
    #[serde(skip_serializing_if = "Not::not")]
    pub moving: bool,
    /// `spec.paused` of a Cluster, or the paused annotation of anything else.
    #[serde(skip_serializing_if = "Not::not")]
    pub paused: bool,
    /// On a Cluster, the annotation stops only the Cluster's own controller. Unlike `spec.paused`, it does not stop the providers.
    #[serde(skip_serializing_if = "Not::not")]
    pub has_paused_annotation: bool,
    /// When clusterctl paused this Cluster, or created it paused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_by_clusterctl: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub infrastructure: Option<ObjectRef>,
    #[serde(skip_serializing_if = "Not::not")]
    pub in_control_plane: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub control_plane_initialized: bool,
    /// Whether the object belongs to the in-memory provider or backend, which runs no containers.
    #[serde(skip_serializing_if = "Not::not")]
    pub in_memory: bool,
    /// CAPD's `preLoadImages`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preloads: Vec<ImageName>,
    /// A Machine's pre-drain and pre-terminate hooks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<String>,
    /// The stage at which the object's deletion waits, and the message of the condition that reports it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<(Stage, String)>,
    /// When the Machine's drain began or, after the drain, its wait for volumes to detach.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draining_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub status_messages: Vec<StatusMessage>,
    /// A Cluster's control plane, or a Machine's bootstrap config.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane_or_config: Option<ObjectRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unready: Option<Unready>,
    /// The status has no condition, and does not say that the object is ready either.
    #[serde(skip_serializing_if = "Not::not")]
    pub has_empty_status: bool,
    /// When the object was created, or one of its conditions last became healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_progress: Option<Timestamp>,
    /// Its controller has not seen its latest spec.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_behind: bool,
    /// A Cluster's labels, and a ClusterResourceSet's selector of them.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
    /// The name of a Machine's Node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The fields that this version of the object has set back to their previous values. Only a watch can tell.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reverted: Vec<FieldWrite>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

/// A step at which a deletion can wait.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Stage {
    PreDrainHook,
    Drain,
    VolumeDetach,
    PreTerminateHook,
    /// A runtime extension blocks a Cluster's deletion.
    LifecycleHook,
    Other,
}

impl View for CapiView {
    fn decode(object: &Value) -> Option<Self> {
        let CapiObject { api_version, kind, metadata, spec, status } = raw::decode(object);
        let has_paused_annotation = metadata.annotations.contains_key("cluster.x-k8s.io/paused");
        let ObjectView { unready, last_progress, is_behind, selector, .. } = ObjectView::decode(object)?;
        let mut view = Self {
            object: ObjectRef::new(api_group(api_version), kind, metadata.namespace, metadata.name),
            uid: metadata.uid.into(),
            resource_version: metadata.resource_version.into(),
            cluster: cluster_name(object).into(),
            owners: metadata.owner_references.iter().map(Owner::new).collect(),
            finalizers: metadata.finalizers.iter().filter(|name| !name.is_empty()).map(ToString::to_string).collect(),
            deleted: metadata.deletion_timestamp,
            moving: metadata.annotations.contains_key(DELETE_FOR_MOVE),
            paused: has_paused_annotation,
            has_paused_annotation,
            paused_by_clusterctl: None,
            infrastructure: object_ref(&spec.infrastructure_ref, metadata.namespace),
            in_control_plane: metadata.labels.contains_key("cluster.x-k8s.io/control-plane"),
            control_plane_initialized: status.initialization.control_plane_initialized
                || status.conditions.with_status("ControlPlaneInitialized", "True").is_some(),
            in_memory: kind.starts_with("InMemory") || spec.backend.in_memory.is_some(),
            preloads: preloaded_images(&spec),
            hooks: deletion_hooks(&metadata),
            draining_since: draining_since(&status),
            stage: None,
            status_messages: status_messages(object),
            control_plane_or_config: object_ref(&spec.control_plane_ref, metadata.namespace)
                .or_else(|| object_ref(&spec.bootstrap.config_ref, metadata.namespace)),
            unready,
            has_empty_status: status.all_conditions().next().is_none()
                && !(status.ready || status.initialization.provisioned || status.initialization.data_secret_created),
            last_progress,
            is_behind,
            labels: Labels::default(),
            selector,
            node: object.at("status.nodeRef.name").as_str().map(String::from),
            reverted: Vec::new(),
        };
        if view.deleted.is_some()
            && let Some((stage, condition)) = deletion_stage(&status)
        {
            view.stage = Some((stage, sanitize(condition.message, MAX_MESSAGE_LENGTH)));
        }
        if view.is_cluster() {
            view.cluster = metadata.name.into();
            view.labels = Labels::of(object.at("metadata.labels"));
            view.paused = spec.paused;
            if spec.paused {
                view.paused_by_clusterctl = paused_by_clusterctl(&metadata);
            }
        }
        Some(view)
    }
}

impl Owner {
    fn new(owner: &OwnerReference) -> Self {
        Self { kind: owner.kind.into(), name: owner.name.into(), uid: owner.uid.into(), controller: owner.controller }
    }
}

/// The name of the Cluster that an object belongs to, or `""`. The cluster-name label takes precedence, because a provider's
/// `spec.clusterName` may be the cluster's name in the cloud.
pub(crate) fn cluster_name(object: &Value) -> &str {
    match object.label(CLUSTER_NAME_LABEL) {
        "" => object.text("spec.clusterName"),
        label => label,
    }
}

fn object_ref(reference: &ObjectReference, namespace: &str) -> Option<ObjectRef> {
    if reference.kind.is_empty() {
        return None;
    }
    let group = if reference.api_group.is_empty() { api_group(reference.api_version) } else { reference.api_group };
    Some(ObjectRef::new(group, reference.kind, namespace, reference.name))
}

fn preloaded_images(spec: &CapiSpec) -> Vec<ImageName> {
    let lists = [&spec.pre_load_images, &spec.template.pre_load_images, &spec.backend.docker.pre_load_images];
    lists.into_iter().flatten().copied().filter_map(ImageName::parse).collect()
}

fn deletion_hooks(metadata: &ObjectMeta) -> Vec<String> {
    let keys = metadata.annotations.keys().copied();
    keys.filter(|key| key.contains(".delete.hook.machine.cluster.x-k8s.io")).map(String::from).collect()
}

fn draining_since(status: &CapiStatus) -> Option<Timestamp> {
    let start_times = [
        status.deletion.node_drain_start_time,
        status.deletion.wait_for_node_volume_detach_start_time,
        status.conditions.since("DrainingSucceeded", "False"),
        status.conditions.since("VolumeDetachSucceeded", "False"),
    ];
    start_times.into_iter().flatten().max()
}

/// When clusterctl set `spec.paused`, according to the managed fields.
fn paused_by_clusterctl(metadata: &ObjectMeta) -> Option<Timestamp> {
    let mut entries = metadata.managed_fields.iter();
    let entry =
        entries.find(|entry| entry.manager.starts_with("clusterctl") && entry.fields_v1.spec.paused.is_some())?;
    // `clusterctl move` copies the managed fields, so on the target cluster their time can be older than the object.
    entry.time.max(metadata.creation_timestamp)
}

/// The stage at which a deletion waits, and the condition that reports it.
fn deletion_stage<'a>(status: &'a CapiStatus) -> Option<(Stage, &'a Condition<'a>)> {
    let find = |type_: &str, value: &str| {
        status.all_conditions().find(|condition| condition.type_ == type_ && condition.status == value)
    };
    // Since Cluster API v1.9, the reason of the `Deleting` condition names the stage.
    if let Some(condition) = find("Deleting", "True") {
        let stage = match condition.reason {
            "WaitingForPreDrainHook" => Stage::PreDrainHook,
            "DrainingNode" => Stage::Drain,
            "WaitingForVolumeDetach" => Stage::VolumeDetach,
            "WaitingForPreTerminateHook" => Stage::PreTerminateHook,
            "WaitingForBeforeDeleteHook" => Stage::LifecycleHook,
            _ => Stage::Other,
        };
        return Some((stage, condition));
    }
    // In earlier versions each stage has its own condition. A skipped stage keeps its False condition, so the latest stage counts.
    let is_past_last_stage = find("PreTerminateDeleteHookSucceeded", "True").is_some();
    if is_past_last_stage {
        return None;
    }
    let latest_first = [
        ("PreTerminateDeleteHookSucceeded", Stage::PreTerminateHook),
        ("VolumeDetachSucceeded", Stage::VolumeDetach),
        ("DrainingSucceeded", Stage::Drain),
        ("PreDrainDeleteHookSucceeded", Stage::PreDrainHook),
    ];
    for (type_, stage) in latest_first {
        if let Some(condition) = find(type_, "False") {
            return Some((stage, condition));
        }
    }
    let topology = find("TopologyReconciled", "False")?;
    (topology.reason == "LifecycleHookBlocking").then_some((Stage::LifecycleHook, topology))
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

    /// Whether this is a ClusterResourceSetBinding.
    pub fn is_binding(&self) -> bool {
        self.object.kind == "ClusterResourceSetBinding"
    }

    /// Whether this is a worker Machine or a `MachinePool`. A control plane deletes its own Machines only after these are gone.
    pub fn is_worker(&self) -> bool {
        self.is_core("MachinePool") || (self.is_machine() && !self.in_control_plane)
    }

    pub fn is_capd_machine(&self) -> bool {
        matches!(self.object.kind.as_str(), "DockerMachine" | "DevMachine")
    }

    /// Whether a Cluster is being deleted permanently. `clusterctl move` also deletes the source Cluster, but pauses it first.
    pub fn is_being_deleted(&self) -> bool {
        self.deleted.is_some() && !self.paused && !self.moving
    }

    /// Whether the object is paused, by `spec.paused` or by the annotation.
    pub fn is_paused_in_any_way(&self) -> bool {
        self.paused || self.has_paused_annotation
    }

    pub fn waits_in(&self, stage: Stage) -> bool {
        self.stage.as_ref().is_some_and(|(current, _)| *current == stage)
    }

    /// Whether the object has a finalizer with which the e2e suite blocks its deletion on purpose.
    pub fn has_test_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer.starts_with("test.cluster.x-k8s.io/"))
    }

    /// The name that CAPD gives the container of this machine.
    pub fn container(&self) -> Option<String> {
        if !self.is_capd_machine() || self.in_memory || self.cluster.is_empty() {
            return None;
        }
        let name = &self.object.name;
        if name.starts_with(&self.cluster) { Some(name.clone()) } else { Some(format!("{}-{name}", self.cluster)) }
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
        let draining = json!({"type": "DrainingSucceeded", "status": "False"});
        let terminated = json!({"type": "PreTerminateDeleteHookSucceeded", "status": "True"});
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
