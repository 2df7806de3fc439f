//! An admission request.

use serde::Deserialize;
use serde_json::Value;

use crate::api::ObjectRef;
use crate::facts::{DELETE_FOR_MOVE, Json, NamespacedName, cluster_name};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Request {
    pub uid: String,
    pub operation: Operation,
    pub user_info: User,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub sub_resource: String,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(default)]
    pub object: Value,
    #[serde(default)]
    pub old_object: Value,
}

#[derive(Debug, Deserialize)]
pub(crate) struct User {
    username: String,
}

impl Request {
    /// The caller as `namespace/name`, if it is a service account. clusterctl and the tests are not.
    pub(super) fn account(&self) -> Option<NamespacedName> {
        let (namespace, name) = self.user_info.username.strip_prefix("system:serviceaccount:")?.split_once(':')?;
        Some(NamespacedName::new(namespace, name))
    }

    /// The stored object if there is one, so that a write cannot relabel its way out.
    pub(super) fn subject(&self) -> &Value {
        if self.old_object.is_object() { &self.old_object } else { &self.object }
    }

    pub fn reference(&self) -> ObjectRef {
        let subject = self.subject();
        let name = subject.at("metadata.name").as_str().unwrap_or_else(|| subject.text("metadata.generateName"));
        ObjectRef::new(subject.group(), subject.text("kind"), &self.namespace, name)
    }

    pub(super) fn cluster(&self) -> NamespacedName {
        NamespacedName::new(&self.namespace, cluster_name(self.subject()))
    }

    /// Whether the object is a machine pool, or a machine of one.
    pub(super) fn is_in_machine_pool(&self) -> bool {
        let subject = self.subject();
        subject.text("kind").ends_with("MachinePool") || !subject.label("cluster.x-k8s.io/pool-name").is_empty()
    }

    /// Whether clusterctl has marked the stored object as moved.
    pub(super) fn is_moving(&self) -> bool {
        self.old_object.has_annotation(DELETE_FOR_MOVE)
    }
}
