//! Decides whether a `KubeadmControlPlane`'s (KCP's) pre-terminate hook or CAPD's finalizer is orphaned, and so is safe to remove.
//! The deletion rule runs these checks on watched objects, and the repair runs them again on objects that it has just read.
//!
//! A hook or a finalizer is orphaned if the controller that set it will never remove it.

use std::collections::HashSet;

use crate::api::ObjectRef;
use crate::facts::{CapiFacts, CapiView, Stage};

pub(crate) const KCP_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";
/// CAPD sets this finalizer on both a `DockerMachine` and a `DevMachine`.
pub(crate) const CAPD_FINALIZER: &str = "dockermachine.infrastructure.cluster.x-k8s.io";

const KCP: &str = "KubeadmControlPlane";

/// Why an object must be left alone. It completes the log message "leaving OBJECT alone: ...".
pub(crate) type Refusal = &'static str;

fn require(condition: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// The checks, with indexes of all objects. The indexes are built once, so that checking every object takes linear time.
pub(crate) struct OrphanChecks<'a> {
    capi: &'a CapiFacts,
    /// The namespace and name of each Cluster that still has workers.
    clusters_with_workers: HashSet<(&'a str, &'a str)>,
    /// The infrastructure machines that a Machine refers to.
    claimed: HashSet<&'a ObjectRef>,
    /// False for a dump that leaves KCPs out, where an absent KCP may still exist.
    would_show_kcp: bool,
}

impl<'a> OrphanChecks<'a> {
    pub fn new(capi: &'a CapiFacts) -> Self {
        let workers = capi.objects().filter(|view| view.is_worker());
        let machines = capi.objects().filter(|view| view.is_machine());
        Self {
            capi,
            clusters_with_workers: workers
                .map(|view| (view.object.namespace.as_str(), view.cluster.as_str()))
                .collect(),
            claimed: machines.filter_map(|view| view.infrastructure.as_ref()).collect(),
            would_show_kcp: capi.covers_kind(KCP),
        }
    }

    /// Checks the conditions that both repairs share, and returns the object's Cluster.
    fn check_shared_conditions(&self, object: &CapiView) -> Result<&'a CapiView, Refusal> {
        require(object.deleted.is_some(), "it is not deleting")?;
        require(!object.moving, "it is being moved")?;
        require(!object.has_test_finalizer(), "a test's finalizer holds it")?;
        let cluster = self.capi.cluster(&object.cluster_key()).ok_or("its Cluster is gone")?;
        require(!object.is_paused_in_any_way() && !cluster.is_paused_in_any_way(), "it is paused")?;
        Ok(cluster)
    }

    /// Whether KCP will never remove its hook from this Machine, and has no etcd work left to do. Returns the KCP, unless it is gone.
    pub fn hook_is_orphaned(&self, machine: &CapiView) -> Result<Option<&'a CapiView>, Refusal> {
        require(
            machine.is_machine() && machine.hooks.iter().any(|hook| hook == KCP_HOOK),
            "it does not have KCP's hook",
        )?;
        let cluster = self.check_shared_conditions(machine)?;
        require(machine.waits_in(Stage::PreTerminateHook), "it is not waiting on the hook")?;
        require(
            !machine.hooks.iter().any(|hook| hook != KCP_HOOK && hook.starts_with("pre-terminate.")),
            "another hook comes first",
        )?;
        // A missing owner proves nothing: the e2e suite strips owner references.
        let owner =
            machine.owners.iter().find(|owner| owner.controller && owner.kind == KCP).ok_or("no KCP owns it")?;
        // A KCP of the same name and another UID is about to adopt the Machine.
        let kcp = self.capi.owner_of(machine, owner);
        match kcp {
            Some(kcp) => require(
                kcp.uid == owner.uid && kcp.deleted.is_some() && !kcp.paused,
                "its KCP is still active, and must remove the etcd member",
            )?,
            None if !self.would_show_kcp => return Err("its KCP was not dumped"),
            None => require(cluster.deleted.is_some(), "its KCP is gone, but the Cluster is not deleting")?,
        }
        let has_workers = self.clusters_with_workers.contains(&(&cluster.object.namespace, &cluster.cluster));
        require(!has_workers, "workers remain")?;
        Ok(kcp)
    }

    /// Whether this CAPD machine waits for an owner that it will never get.
    pub fn finalizer_is_orphaned(&self, machine: &CapiView) -> Result<(), Refusal> {
        require(
            machine.is_capd_machine() && machine.finalizers.iter().any(|finalizer| finalizer == CAPD_FINALIZER),
            "it does not have CAPD's finalizer",
        )?;
        self.check_shared_conditions(machine)?;
        require(!machine.owners.iter().any(|owner| owner.kind == "Machine"), "a Machine owns it")?;
        require(!self.claimed.contains(&machine.object), "a Machine refers to it, and will own it")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::facts::DELETE_FOR_MOVE;
    use crate::testing::{Scene, capi, orphaned_hook, ownerless_machine, with};

    type Check = fn(&CapiFacts, &CapiView) -> Option<Refusal>;
    const HOOK: Check = |capi, machine| OrphanChecks::new(capi).hook_is_orphaned(machine).err();
    const FINALIZER: Check = |capi, machine| OrphanChecks::new(capi).finalizer_is_orphaned(machine).err();

    /// Why the object named m must be left alone after one field is changed.
    /// An empty path replaces the object, or with null removes it.
    fn refusal(check: Check, mut objects: Vec<Value>, index: usize, path: &str, value: Value) -> Option<Refusal> {
        objects.resize(objects.len().max(index + 1), Value::Null);
        objects[index] = if path.is_empty() { value } else { with(objects[index].clone(), path, value) };
        let mut scene = Scene::new();
        scene.all(&objects);
        let capi = &scene.facts().capi;
        check(capi, capi.objects().find(|view| view.object.name == "m").unwrap())
    }

    #[test]
    fn each_condition_that_the_repairs_share_is_enough_to_refuse_them() {
        let annotated = |key: &str| json!({KCP_HOOK: "", key: ""});
        for (check, objects) in [(HOOK, orphaned_hook()), (FINALIZER, ownerless_machine())] {
            for (index, path, value, expected) in [
                (1, "spec.unrelated", json!(1), None),
                (1, "metadata.deletionTimestamp", Value::Null, Some("it is not deleting")),
                (1, "metadata.annotations", annotated(DELETE_FOR_MOVE), Some("it is being moved")),
                (1, "metadata.annotations", annotated("cluster.x-k8s.io/paused"), Some("it is paused")),
                (
                    1,
                    "metadata.finalizers",
                    json!([CAPD_FINALIZER, "test.cluster.x-k8s.io/block"]),
                    Some("a test's finalizer holds it"),
                ),
                (0, "spec.paused", json!(true), Some("it is paused")),
                (0, "metadata.annotations", annotated("cluster.x-k8s.io/paused"), Some("it is paused")),
                (0, "", Value::Null, Some("its Cluster is gone")),
            ] {
                assert_eq!(refusal(check, objects.clone(), index, path, value), expected, "{path}");
            }
        }
    }

    #[test]
    fn each_condition_of_the_hook_is_enough_to_refuse_the_repair() {
        let kcp_active = Some("its KCP is still active, and must remove the etcd member");
        for (index, path, value, expected) in [
            (1, "metadata.annotations", json!({}), Some("it does not have KCP's hook")),
            (1, "status", json!({}), Some("it is not waiting on the hook")),
            (
                1,
                "metadata.annotations",
                json!({KCP_HOOK: "", "pre-terminate.delete.hook.machine.cluster.x-k8s.io/x": ""}),
                Some("another hook comes first"),
            ),
            (1, "metadata.ownerReferences", json!([]), Some("no KCP owns it")),
            (2, "metadata.deletionTimestamp", Value::Null, kcp_active),
            (2, "metadata.uid", json!("another"), kcp_active),
            (2, "metadata.annotations", json!({"cluster.x-k8s.io/paused": ""}), kcp_active),
            (2, "", Value::Null, None),
            (3, "", capi("Machine", "worker", json!({})), Some("workers remain")),
            (3, "", capi("MachinePool", "pool", json!({})), Some("workers remain")),
            (
                3,
                "",
                with(capi("Machine", "worker", json!({"clusterName": "other"})), "metadata.labels", json!({})),
                None,
            ),
        ] {
            assert_eq!(refusal(HOOK, orphaned_hook(), index, path, value), expected, "{path}");
        }
        let without_kcp = orphaned_hook()[..2].to_vec();
        assert_eq!(
            refusal(HOOK, without_kcp, 0, "metadata.deletionTimestamp", Value::Null),
            Some("its KCP is gone, but the Cluster is not deleting")
        );
    }

    #[test]
    fn each_condition_of_the_finalizer_is_enough_to_refuse_the_repair() {
        let reference = json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "DockerMachine", "name": "m"});
        for (index, path, value, expected) in [
            (1, "metadata.finalizers", json!(["other"]), "it does not have CAPD's finalizer"),
            (1, "kind", json!("AWSMachine"), "it does not have CAPD's finalizer"),
            (1, "metadata.ownerReferences", json!([{"kind": "Machine"}]), "a Machine owns it"),
            (
                2,
                "",
                capi("Machine", "owner", json!({"infrastructureRef": reference})),
                "a Machine refers to it, and will own it",
            ),
        ] {
            assert_eq!(refusal(FINALIZER, ownerless_machine(), index, path, value), Some(expected), "{path}");
        }
    }
}
