//! The fields that deflake reads of a Cluster API object. One struct covers every kind, in v1beta1 and v1beta2.

use jiff::Timestamp;
use serde::Deserialize;

use super::meta::{AnyObject, Condition, Conditions, ObjectMeta, ObjectReference};
use super::or_none;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CapiObject<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub metadata: ObjectMeta<'a>,
    pub spec: CapiSpec<'a>,
    pub status: CapiStatus<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CapiSpec<'a> {
    pub cluster_name: &'a str,
    pub paused: bool,
    pub infrastructure_ref: ObjectReference<'a>,
    pub control_plane_ref: ObjectReference<'a>,
    pub bootstrap: Bootstrap<'a>,
    /// Set on a DockerMachine.
    pub pre_load_images: Vec<&'a str>,
    /// Set on a `DockerMachinePool`.
    pub template: DockerMachineSpec<'a>,
    /// Set on a `DevMachine`.
    pub backend: DevBackend<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DockerMachineSpec<'a> {
    #[serde(borrow)]
    pub pre_load_images: Vec<&'a str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DevBackend<'a> {
    #[serde(borrow)]
    pub docker: DockerMachineSpec<'a>,
    pub in_memory: Option<AnyObject>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CapiStatus<'a> {
    pub failure_reason: &'a str,
    pub failure_message: &'a str,
    pub conditions: Conditions<'a>,
    /// The v1beta2 conditions of a v1beta1 object.
    pub v1beta2: NestedStatus<'a>,
    /// The v1beta1 conditions of a v1beta2 object.
    pub deprecated: DeprecatedStatus<'a>,
    pub ready: bool,
    pub initialization: Initialization,
    pub deletion: MachineDeletion,
}

impl<'a> CapiStatus<'a> {
    /// The conditions of both API versions, starting with those of the object's own version.
    pub fn all_conditions(&self) -> impl Iterator<Item = &Condition<'a>> {
        self.conditions.iter().chain(self.v1beta2.conditions.iter()).chain(self.deprecated.v1beta1.conditions.iter())
    }

    /// Without the deprecated conditions, if there are others. Providers no longer keep all of those up to date.
    pub fn current_conditions(&self) -> impl Iterator<Item = &Condition<'a>> {
        let has_others = self.conditions.iter().next().is_some();
        let deprecated = self.deprecated.v1beta1.conditions.iter().filter(move |_| !has_others);
        self.conditions.iter().chain(self.v1beta2.conditions.iter()).chain(deprecated)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NestedStatus<'a> {
    #[serde(borrow)]
    pub conditions: Conditions<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeprecatedStatus<'a> {
    #[serde(borrow)]
    pub v1beta1: NestedStatus<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Initialization {
    pub control_plane_initialized: bool,
    pub provisioned: bool,
    pub data_secret_created: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineDeletion {
    #[serde(deserialize_with = "or_none")]
    pub node_drain_start_time: Option<Timestamp>,
    #[serde(deserialize_with = "or_none")]
    pub wait_for_node_volume_detach_start_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bootstrap<'a> {
    #[serde(borrow)]
    pub config_ref: ObjectReference<'a>,
}
