//! The fields of a Pod that deflake reads.

use jiff::Timestamp;
use serde::Deserialize;

use super::meta::{Conditions, ObjectMeta};
use super::or_none;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pod<'a> {
    #[serde(borrow)]
    pub metadata: ObjectMeta<'a>,
    pub spec: PodSpec<'a>,
    pub status: PodStatus<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec<'a> {
    pub node_name: &'a str,
    pub service_account_name: &'a str,
    pub init_containers: Vec<Container<'a>>,
    pub containers: Vec<Container<'a>>,
    pub volumes: Vec<Volume<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container<'a> {
    pub name: &'a str,
    pub image: &'a str,
    pub image_pull_policy: &'a str,
    pub ports: Vec<ContainerPort<'a>>,
    pub resources: Resources<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerPort<'a> {
    pub name: &'a str,
    #[serde(deserialize_with = "or_none")]
    pub container_port: Option<u16>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resources<'a> {
    #[serde(borrow)]
    pub limits: ResourceList<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceList<'a> {
    pub memory: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume<'a> {
    #[serde(borrow)]
    pub secret: SecretVolumeSource<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecretVolumeSource<'a> {
    pub secret_name: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus<'a> {
    pub phase: &'a str,
    #[serde(deserialize_with = "or_none")]
    pub start_time: Option<Timestamp>,
    pub conditions: Conditions<'a>,
    pub init_container_statuses: Vec<ContainerStatus<'a>>,
    pub container_statuses: Vec<ContainerStatus<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus<'a> {
    pub name: &'a str,
    pub image: &'a str,
    #[serde(rename = "imageID")]
    pub image_id: &'a str,
    #[serde(deserialize_with = "or_none")]
    pub restart_count: Option<u32>,
    pub state: ContainerState<'a>,
    pub last_state: ContainerState<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerState<'a> {
    #[serde(borrow)]
    pub waiting: Waiting<'a>,
    pub running: Running,
    pub terminated: Option<Terminated<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Waiting<'a> {
    pub reason: &'a str,
    pub message: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Running {
    #[serde(deserialize_with = "or_none")]
    pub started_at: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terminated<'a> {
    pub reason: &'a str,
    pub message: &'a str,
    #[serde(deserialize_with = "or_none")]
    pub exit_code: Option<i64>,
    #[serde(deserialize_with = "or_none")]
    pub started_at: Option<Timestamp>,
    #[serde(deserialize_with = "or_none")]
    pub finished_at: Option<Timestamp>,
}
