//! Helpers for reading an admission request: who sent it, which object it writes, and which Cluster that object belongs to.

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::core::admission::AdmissionRequest;

use crate::api::ObjectRef;
use crate::facts::{CLUSTER_NAME_LABEL, DELETE_FOR_MOVE, NamespacedName, cluster_name};

const MACHINE_POOL_LABEL: &str = "cluster.x-k8s.io/pool-name";

/// The guards see the objects of every provider, so only the metadata is typed.
pub(crate) type Request = AdmissionRequest<DynamicObject>;

pub(crate) trait RequestExt {
    /// The caller, if it is a service account. clusterctl and the tests are not service accounts.
    fn service_account(&self) -> Option<NamespacedName>;

    /// The object that is written.
    fn object_ref(&self) -> ObjectRef;

    /// The Cluster that the object belongs to. The name is empty if the object names no Cluster.
    fn cluster(&self) -> NamespacedName;

    /// Whether the object is a machine pool, or a machine in a pool.
    fn is_in_machine_pool(&self) -> bool;

    /// Whether the stored object already has clusterctl's delete-for-move annotation.
    fn has_delete_for_move_annotation(&self) -> bool;

    /// The stored object's deletion timestamp.
    fn deleted_at(&self) -> Option<Timestamp>;
}

impl RequestExt for Request {
    fn service_account(&self) -> Option<NamespacedName> {
        let username = self.user_info.username.as_deref()?;
        let (namespace, name) = username.strip_prefix("system:serviceaccount:")?.split_once(':')?;
        Some(NamespacedName::new(namespace, name))
    }

    fn object_ref(&self) -> ObjectRef {
        // A create may have only a `generateName`, which `name_any` falls back to.
        let name = stored_or_new_object(self).map(ResourceExt::name_any).unwrap_or_default();
        ObjectRef::new(&self.kind.group, &self.kind.kind, self.namespace.as_deref().unwrap_or_default(), &name)
    }

    fn cluster(&self) -> NamespacedName {
        let from_spec = || stored_or_new_object(self).map(|object| cluster_name(&object.data));
        let name = label(self, CLUSTER_NAME_LABEL).or_else(from_spec).unwrap_or_default();
        NamespacedName::new(self.namespace.as_deref().unwrap_or_default(), name)
    }

    fn is_in_machine_pool(&self) -> bool {
        self.kind.kind.ends_with("MachinePool") || label(self, MACHINE_POOL_LABEL).is_some()
    }

    fn has_delete_for_move_annotation(&self) -> bool {
        self.old_object.as_ref().is_some_and(|stored| stored.annotations().contains_key(DELETE_FOR_MOVE))
    }

    fn deleted_at(&self) -> Option<Timestamp> {
        Some(self.old_object.as_ref()?.metadata.deletion_timestamp.as_ref()?.0)
    }
}

/// Prefers the stored object, so that a write cannot evade a guard by changing the object's labels.
fn stored_or_new_object(request: &Request) -> Option<&DynamicObject> {
    request.old_object.as_ref().or(request.object.as_ref())
}

/// An empty label counts as absent.
fn label<'a>(request: &'a Request, key: &str) -> Option<&'a str> {
    stored_or_new_object(request)?.labels().get(key).map(String::as_str).filter(|value| !value.is_empty())
}
