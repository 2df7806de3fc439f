//! The fields of a Node that deflake reads.

use serde::Deserialize;

use super::meta::{Conditions, ObjectMeta};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Node<'a> {
    #[serde(borrow)]
    pub metadata: ObjectMeta<'a>,
    pub spec: NodeSpec<'a>,
    pub status: NodeStatus<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSpec<'a> {
    #[serde(rename = "providerID")]
    pub provider_id: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus<'a> {
    #[serde(borrow)]
    pub conditions: Conditions<'a>,
    pub addresses: Vec<NodeAddress<'a>>,
    pub images: Vec<ContainerImage<'a>>,
    pub node_info: NodeInfo<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo<'a> {
    pub kubelet_version: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeAddress<'a> {
    #[serde(rename = "type")]
    pub type_: &'a str,
    pub address: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerImage<'a> {
    #[serde(borrow)]
    pub names: Vec<&'a str>,
}
