//! Watches the CRDs. It reports each CRD's conversion webhook, and starts a watch on the objects of each CRD that is Cluster API's or is
//! followed.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::Client;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::calls::retry::TimedBackoff;
use super::crd::{CrdSummary, crd_resource, read_crd};
use super::followed::follow;
use super::watch::{watch, watch_events};
use super::{ApiError, Followed, ObservationSender};
use crate::facts::{ClusterUpdate, FieldComparer, HashedObject, NamespacedName, Store, View, WatchEvent};
use crate::util::tasks::{Task, spawn};

/// How long the other CRDs wait while a failing read of one CRD is retried.
const FOREGROUND_RETRY_LIMIT: Duration = Duration::from_secs(3);
const BACKGROUND_RETRY_INTERVAL: Duration = Duration::from_secs(15);

/// A cloud's operator can install hundreds, and each watch costs the API server a cache.
const MAX_FOLLOWED_CRDS: usize = 64;

/// Identifies one state of a CRD. It changes when the CRD is replaced or its spec is edited.
#[derive(Clone, Debug, PartialEq)]
struct CrdRevision {
    uid: Option<String>,
    generation: Option<i64>,
    /// Whether rules read the CRD's objects.
    watch_objects: bool,
    is_capi: bool,
}

impl View for CrdRevision {
    // A CRD can be hundreds of kilobytes, and most CRDs do not belong to Cluster API.
    const METADATA_ONLY: bool = true;

    fn decode(crd: &Value) -> Option<Self> {
        let metadata = ObjectMeta::deserialize(&crd["metadata"]).ok()?;
        let (plural, group) = metadata.name.as_ref()?.split_once('.')?;
        let provider = metadata.labels.as_ref().and_then(|labels| labels.get("cluster.x-k8s.io/provider"));
        let is_capi = group == "cluster.x-k8s.io"
            || group.ends_with(".cluster.x-k8s.io")
            || provider.is_some_and(|provider| !provider.is_empty());
        // No rule reads templates, ClusterClasses or clusterctl's inventory.
        let is_unused =
            plural.ends_with("templates") || plural == "clusterclasses" || group == "clusterctl.cluster.x-k8s.io";
        Some(Self { uid: metadata.uid, generation: metadata.generation, watch_objects: is_capi && !is_unused, is_capi })
    }
}

/// The revision of a CRD that was last handled, and the task that watches its objects.
struct TrackedCrd {
    revision: CrdRevision,
    is_followed: bool,
    _task: Option<Task>,
}

pub(super) async fn watch_crds(client: &Client, followed: &Followed, observations: &ObservationSender) {
    let mut crds = Store::<CrdRevision>::default();
    let mut tracked: BTreeMap<NamespacedName, TrackedCrd> = BTreeMap::new();
    let mut events = pin!(watch_events(client, &crd_resource(), "", observations));
    observations.send(ClusterUpdate::ConversionWebhooks(WatchEvent::Relist)).await;
    while let Some(event) = events.next().await {
        crds.apply(event);
        if !crds.is_synced() {
            continue;
        }

        let deleted: Vec<_> =
            tracked.extract_if(.., |key, _| crds.get(key).is_none()).map(|(key, crd)| (key, crd.is_followed)).collect();
        for (key, is_followed) in deleted {
            // An empty list removes the objects whose deletion the watch had not delivered yet.
            for event in [WatchEvent::Relist, WatchEvent::Synced].into_iter().filter(|_| is_followed) {
                observations.send(ClusterUpdate::Objects(key.name.clone(), event.into())).await;
            }
            observations.close_gap(&unreadable_crd_gap(&key)).await;
            observations.send(ClusterUpdate::ConversionWebhooks(WatchEvent::Delete(key))).await;
        }
        let capi_crds = crds.iter().filter(|(_, revision)| revision.watch_objects);
        observations.send(ClusterUpdate::CapiCrds(capi_crds.map(|(key, _)| key.name.clone()).collect())).await;

        // CRDs are read one at a time, because decoding a whole CRD takes megabytes of memory.
        for (key, revision) in crds.iter() {
            if tracked.get(key).is_some_and(|crd| crd.revision == *revision) {
                continue;
            }
            let has_room =
                tracked.iter().filter(|(other, crd)| crd.is_followed && *other != key).count() < MAX_FOLLOWED_CRDS;
            let is_wanted = !revision.is_capi && followed.includes(&key.name);
            if is_wanted && !has_room {
                observations
                    .open_gap(
                        "some custom resources are not followed",
                        format!("there are over {MAX_FOLLOWED_CRDS} CRDs"),
                    )
                    .await;
            }
            let is_followed = is_wanted && has_room;
            let loader = CrdLoader {
                client: client.clone(),
                observations: observations.clone(),
                key: key.clone(),
                watch_objects: revision.watch_objects,
                is_followed,
            };
            let task = loader.start().await;
            tracked.insert(key.clone(), TrackedCrd { revision: revision.clone(), is_followed, _task: task });
        }
        observations.send(ClusterUpdate::ConversionWebhooks(WatchEvent::Synced)).await;
    }
}

fn unreadable_crd_gap(crd: &NamespacedName) -> String {
    format!("CRD {} cannot be read, so its objects and its conversion webhook are not watched", crd.name)
}

/// Reads one new or changed CRD, and acts on its content.
struct CrdLoader {
    client: Client,
    observations: ObservationSender,
    key: NamespacedName,
    watch_objects: bool,
    is_followed: bool,
}

impl CrdLoader {
    /// Returns the task that watches the CRD's objects, or that keeps retrying the read.
    async fn start(self) -> Option<Task> {
        match self.read_with_retries().await {
            Ok(crd) => self.report_and_watch(crd).await,
            Err(error) => {
                self.observations.open_gap(&unreadable_crd_gap(&self.key), error.message).await;
                self.report_objects_unreadable().await;
                // The other CRDs must not wait for this CRD.
                Some(spawn(self.retry_in_background()))
            }
        }
    }

    async fn read_with_retries(&self) -> Result<CrdSummary, ApiError> {
        let mut backoff = TimedBackoff::default();
        loop {
            match read_crd(&self.client, &self.key.name).await {
                Err(error) if !error.is_forbidden() && backoff.waited() < FOREGROUND_RETRY_LIMIT => {
                    backoff.wait().await;
                }
                result => return result,
            }
        }
    }

    async fn retry_in_background(self) {
        let crd = loop {
            tokio::time::sleep(BACKGROUND_RETRY_INTERVAL).await;
            if let Ok(crd) = read_crd(&self.client, &self.key.name).await {
                break crd;
            }
        };
        if let Some(watch_task) = self.report_and_watch(crd).await {
            let _ = watch_task.await;
        }
    }

    /// Reports the CRD's conversion webhook, and starts the watch on its objects if rules read them.
    async fn report_and_watch(self, crd: CrdSummary) -> Option<Task> {
        self.observations.close_gap(&unreadable_crd_gap(&self.key)).await;
        let conversion = match crd.conversion_webhook {
            Some(view) => WatchEvent::Apply(self.key.clone(), view),
            None => WatchEvent::Delete(self.key.clone()),
        };
        self.observations.send(ClusterUpdate::ConversionWebhooks(conversion)).await;
        if !self.watch_objects {
            let resource = crd.resource.filter(|_| self.is_followed)?;
            return Some(spawn(async move { follow(&self.client, resource, &self.observations).await }));
        }
        let Some(resource) = crd.resource else {
            // A CRD that serves no version has nothing to list.
            self.report_objects_unreadable().await;
            return None;
        };
        Some(spawn(async move {
            let name = &self.key.name;
            self.observations.send(ClusterUpdate::CapiVersion(name.clone(), resource.version.clone())).await;
            let mut fields = FieldComparer::default();
            let to_update =
                |event: WatchEvent<HashedObject>| ClusterUpdate::Capi(name.clone(), fields.compare(event).into());
            watch(&self.client, resource, "", &self.observations, to_update).await;
        }))
    }

    async fn report_objects_unreadable(&self) {
        self.observations.send(ClusterUpdate::Capi(self.key.name.clone(), WatchEvent::Unreadable.into())).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::facts::ClusterId;
    use crate::testing::mock_api;

    #[tokio::test(start_paused = true)]
    async fn a_crd_that_cannot_be_read_is_a_gap_and_does_not_block_other_crds() {
        let names = ["as.cluster.x-k8s.io", "bs.cluster.x-k8s.io"];
        let (client, _) = mock_api(move |_, path, _| match path.rsplit('/').next().unwrap() {
            "customresourcedefinitions" => {
                let items = names.map(|name| json!({"metadata": {"name": name}}));
                Some(json!({"metadata": {"resourceVersion": "1"}, "items": items}))
            }
            "bs.cluster.x-k8s.io" => {
                let versions = json!([{"name": "v1", "served": true}]);
                let spec = json!({"group": "cluster.x-k8s.io", "names": {"plural": "bs"}, "versions": versions});
                Some(json!({"metadata": {"name": names[1]}, "spec": spec}))
            }
            _ => Some(json!({"code": 500, "message": "broken"})),
        });
        let (sender, mut observations) = tokio::sync::mpsc::channel(8);
        let _discovery = spawn(async move {
            watch_crds(&client, &Followed::All, &ObservationSender { id: ClusterId::home(), sender }).await;
        });

        let mut gaps = Vec::new();
        loop {
            let (_, update) = tokio::time::timeout(Duration::from_mins(1), observations.recv()).await.unwrap().unwrap();
            match update {
                ClusterUpdate::Gap(what, Some(why)) => gaps.push(format!("{what}: {why}")),
                ClusterUpdate::CapiVersion(crd, _) if crd == names[1] => break,
                _ => {}
            }
        }
        assert!(gaps[0].contains(names[0]) && gaps[0].ends_with("broken"), "{gaps:?}");
    }
}
