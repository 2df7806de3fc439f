//! Unblocks a stuck deletion by removing an orphaned pre-terminate hook or finalizer, which no controller will ever remove.

use kube::Client;
use serde_json::{Value, json};

use super::repair::RepairOutcome;
use crate::api::ObjectRef;
use crate::cluster::{ApiError, dynamic_api, merge_patch, read_capi};
use crate::facts::{CapiFacts, CapiView, DELETION_CRDS};
use crate::rules::{CAPD_FINALIZER, KCP_HOOK, OrphanChecks};

const MAX_CONFLICT_RETRIES: u32 = 3;

/// What blocks the deletion.
#[derive(Clone, Copy, Debug)]
pub(super) enum Blocker {
    /// The pre-terminate hook that a `KubeadmControlPlane` sets on a Machine.
    KcpHook,
    /// The Docker provider's finalizer on a `DockerMachine` or a `DevMachine`.
    CapdFinalizer,
}

impl Blocker {
    /// Returns the merge patch for the machine's metadata, or the reason why the machine must be left alone.
    fn metadata_patch(self, capi: &CapiFacts, machine: &CapiView) -> Result<Value, &'static str> {
        let checks = OrphanChecks::new(capi);
        match self {
            Self::KcpHook => {
                checks.hook_is_orphaned(machine)?;
                Ok(json!({"annotations": {KCP_HOOK: null}}))
            }
            Self::CapdFinalizer => {
                checks.finalizer_is_orphaned(machine)?;
                let remaining: Vec<_> =
                    machine.finalizers.iter().filter(|finalizer| *finalizer != CAPD_FINALIZER).collect();
                Ok(json!({"finalizers": remaining}))
            }
        }
    }
}

/// Reads the live objects, and removes the blocker if it is still orphaned.
pub(super) async fn release(
    client: &Client,
    object: &ObjectRef,
    uid: &str,
    blocker: Blocker,
) -> Result<RepairOutcome, ApiError> {
    let mut conflicts = 0;
    loop {
        // Every CRD is read, whether or not the watches know of it.
        let live = read_capi(client, &DELETION_CRDS, &object.namespace).await?;
        let Some(machine) = live.facts.get(object).filter(|machine| machine.uid == uid) else {
            return Ok(RepairOutcome::NotNeeded);
        };
        let Some(resource) = live.resource_of(object) else { return Ok(RepairOutcome::NotNeeded) };
        let mut metadata = match blocker.metadata_patch(&live.facts, machine) {
            Ok(metadata) => metadata,
            Err(reason) => {
                tracing::info!("leaving {object} alone: {reason}");
                return Ok(RepairOutcome::NotNeeded);
            }
        };
        // These preconditions make the patch fail if the object has changed in any way since it was checked.
        metadata["uid"] = uid.into();
        metadata["resourceVersion"] = machine.resource_version.as_str().into();
        let api = dynamic_api(client, resource, &object.namespace);
        match merge_patch(&api, &object.name, &json!({"metadata": metadata})).await {
            Ok(()) => return Ok(RepairOutcome::Repaired),
            Err(error) if error.is_not_found() => return Ok(RepairOutcome::NotNeeded),
            Err(error) if error.is_conflict() && conflicts < MAX_CONFLICT_RETRIES => conflicts += 1,
            Err(error) => return Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;
    use crate::facts::{Json, View};
    use crate::testing::{mock_api, orphaned_hook, ownerless_machine, with};

    fn kind_of(plural: &str) -> Option<&'static str> {
        match plural {
            "clusters" => Some("Cluster"),
            "machines" => Some("Machine"),
            "kubeadmcontrolplanes" => Some("KubeadmControlPlane"),
            "dockermachines" => Some("DockerMachine"),
            _ => None,
        }
    }

    /// Runs the repair twice on the second of these objects, and returns the patches that the mock API server received.
    async fn patches(objects: Vec<Value>, uid: &str, blocker: Blocker) -> Vec<Value> {
        let target = CapiView::decode(&objects[1]).unwrap().object;
        let objects = Mutex::new(objects);
        let patches = Arc::new(Mutex::new(Vec::new()));
        let received = patches.clone();
        let (client, _) = mock_api(move |method, path, body| {
            let mut objects = objects.lock().unwrap();
            let segments: Vec<_> = path.split('/').skip(2).collect();
            match (method, segments.as_slice()) {
                ("GET", [_, _, "customresourcedefinitions", name]) => {
                    let (plural, group) = name.split_once('.')?;
                    let names = json!({"plural": plural, "kind": kind_of(plural)?});
                    Some(
                        json!({"spec": {"group": group, "names": names, "versions": [{"name": "v1beta2", "served": true}]}}),
                    )
                }
                ("GET", [_, "v1beta2", "namespaces", "ns", plural]) => {
                    let kind = kind_of(plural)?;
                    Some(json!({"items": objects.iter().filter(|object| object["kind"] == kind).collect::<Vec<_>>()}))
                }
                ("PATCH", [group, "v1beta2", "namespaces", "ns", plural, "m"]) => {
                    assert_eq!(*group, objects[1].group());
                    assert_eq!(objects[1]["kind"], kind_of(plural)?);
                    json_patch::merge(&mut objects[1], &body);
                    received.lock().unwrap().push(body);
                    Some(objects[1].clone())
                }
                _ => None,
            }
        });

        let first = release(&client, &target, uid, blocker).await.unwrap();
        let second = release(&client, &target, uid, blocker).await.unwrap();

        assert_eq!(second, RepairOutcome::NotNeeded);
        let patches = patches.lock().unwrap().clone();
        assert_eq!(patches.len(), usize::from(first == RepairOutcome::Repaired));
        patches
    }

    #[tokio::test]
    async fn only_the_blocker_is_removed_once_and_with_preconditions() {
        let mut objects = orphaned_hook();
        objects[1]["metadata"]["resourceVersion"] = json!("7");
        let expected =
            json!({"metadata": {"annotations": {KCP_HOOK: null}, "uid": "Machine/m", "resourceVersion": "7"}});
        assert_eq!(patches(objects, "Machine/m", Blocker::KcpHook).await, [expected]);

        let mut objects = ownerless_machine();
        objects[1]["metadata"]["finalizers"] = json!(["theirs", CAPD_FINALIZER]);
        assert_eq!(
            patches(objects, "DockerMachine/m", Blocker::CapdFinalizer).await[0]["metadata"]["finalizers"],
            json!(["theirs"])
        );
    }

    #[tokio::test]
    async fn live_reads_overrule_the_diagnosis() {
        assert!(patches(orphaned_hook(), "an earlier Machine of this name", Blocker::KcpHook).await.is_empty());
        let mut objects = orphaned_hook();
        objects[0] = with(objects[0].clone(), "spec.paused", json!(true));
        assert!(patches(objects, "Machine/m", Blocker::KcpHook).await.is_empty());
    }
}
