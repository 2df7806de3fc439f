//! Removes one hook or one finalizer that nothing else will.

use kube::Client;
use serde_json::{Value, json};

use crate::api::ObjectRef;
use crate::cluster::{ApiError, Kind, patch, read_capi};
use crate::facts::{CapiFacts, CapiView, DELETION_CRDS};
use crate::rules::{CAPD_FINALIZER, KCP_HOOK, OrphanChecks};

/// Gives the change to an object's metadata, or the reason why it must be left alone.
pub(super) type Release = fn(&CapiFacts, &CapiView) -> Result<Value, &'static str>;

pub(super) const HOOK: Release =
    |capi, machine| OrphanChecks::new(capi).hook_is_orphaned(machine).map(|_| json!({"annotations": {KCP_HOOK: null}}));

pub(super) const FINALIZER: Release = |capi, machine| {
    let others: Vec<_> = machine.finalizers.iter().filter(|finalizer| *finalizer != CAPD_FINALIZER).collect();
    OrphanChecks::new(capi).finalizer_is_orphaned(machine).map(|()| json!({"finalizers": others}))
};

/// Returns false if live reads show that the object must be left alone, or needs nothing.
pub(super) async fn release(
    client: &Client,
    object: &ObjectRef,
    uid: &str,
    release: Release,
) -> Result<bool, ApiError> {
    let mut conflicts = 0;
    loop {
        // Each CRD is asked for, whether or not the watches know of it.
        let capi = read_capi(client, &DELETION_CRDS, &object.namespace).await?;
        let Some(current) = capi.get(object).filter(|current| current.uid == uid) else { return Ok(false) };
        let mut metadata = match release(&capi, current) {
            Ok(metadata) => metadata,
            Err(why) => {
                tracing::info!("leaving {object} alone: {why}");
                return Ok(false);
            }
        };
        // With these two, the patch fails if the object has changed in any way since it was judged.
        metadata["uid"] = uid.into();
        metadata["resourceVersion"] = current.resource_version.as_str().into();
        let crd = format!("{}s.{}", object.kind.to_lowercase(), object.api_group);
        match patch(
            client,
            &Kind::named(&crd, capi.version_of(&crd)).path(&current.key()),
            &json!({"metadata": metadata}),
        )
        .await
        {
            Ok(_) => return Ok(true),
            Err(error) if error.is_not_found() => return Ok(false),
            Err(ApiError { code: 409, .. }) if conflicts < 3 => conflicts += 1,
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

    /// Tries the repair twice on a stand-in API server that holds these objects, and returns the patches that it got.
    async fn patches(objects: Vec<Value>, uid: &str, repair: Release) -> Vec<Value> {
        let target = CapiView::decode(&objects[1]).unwrap().object;
        let (objects, patches) = (Mutex::new(objects), Arc::new(Mutex::new(Vec::new())));
        let seen = patches.clone();
        let (client, _) = mock_api(move |method, path, body| {
            let mut objects = objects.lock().unwrap();
            let last = path.rsplit('/').next()?;
            if method == "PATCH" {
                json_patch::merge(&mut objects[1], &body);
                seen.lock().unwrap().push(body);
            }
            let items: Vec<_> =
                objects.iter().filter(|object| format!("{}s", object.text("kind").to_lowercase()) == last).collect();
            Some(
                json!({"metadata": {"name": last}, "spec": {"versions": [{"name": "v1beta2", "served": true}]}, "items": items}),
            )
        });
        let first = release(&client, &target, uid, repair).await.unwrap();
        assert!(!release(&client, &target, uid, repair).await.unwrap(), "a second time does nothing");
        let patches = patches.lock().unwrap().clone();
        assert_eq!(patches.len(), usize::from(first));
        patches
    }

    #[tokio::test]
    async fn one_key_is_removed_once_under_preconditions() {
        let mut objects = orphaned_hook();
        objects[1]["metadata"]["resourceVersion"] = json!("7");
        let expected =
            json!({"metadata": {"annotations": {KCP_HOOK: null}, "uid": "Machine/m", "resourceVersion": "7"}});
        assert_eq!(patches(objects, "Machine/m", HOOK).await, [expected]);

        let mut objects = ownerless_machine();
        objects[1]["metadata"]["finalizers"] = json!(["theirs", CAPD_FINALIZER]);
        assert_eq!(
            patches(objects, "DockerMachine/m", FINALIZER).await[0]["metadata"]["finalizers"],
            json!(["theirs"])
        );
    }

    #[tokio::test]
    async fn live_reads_overrule_the_diagnosis() {
        assert!(patches(orphaned_hook(), "an earlier Machine of this name", HOOK).await.is_empty());
        let mut objects = orphaned_hook();
        objects[0] = with(objects[0].clone(), "spec.paused", json!(true));
        assert!(patches(objects, "Machine/m", HOOK).await.is_empty());
    }
}
