//! Follows the CRDs as they come, change and go: for their conversion webhooks, and to watch the objects of Cluster API's.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::Client;
use serde_json::Value;

use super::request::{find, list};
use super::watch::{changes, watch};
use super::{ApiError, Kind, ObservationSender};
use crate::facts::{
    CLUSTERS, CapiFacts, CapiView, ClusterUpdate, Json, NamespacedName, Store, View, WatchEvent, WebhookConfigView,
};
use crate::util::tasks::{Backoff, Task, now, spawn};

const UNREADABLE_RETRY: Duration = Duration::from_secs(15);

/// Changes when a CRD is replaced or edited.
#[derive(Clone, Debug, PartialEq)]
struct Revision {
    uid: String,
    generation: u64,
    /// Whether rules read its objects.
    watched: bool,
}

impl View for Revision {
    // A CRD can be hundreds of kilobytes, and most are not Cluster API's.
    const METADATA_ONLY: bool = true;

    fn decode(crd: &Value) -> Option<Self> {
        let (plural, group) = crd.text("metadata.name").split_once('.')?;
        let is_capi = group == "cluster.x-k8s.io"
            || group.ends_with(".cluster.x-k8s.io")
            || !crd.label("cluster.x-k8s.io/provider").is_empty();
        // No rule reads templates, classes or clusterctl's inventory.
        let is_read =
            !plural.ends_with("templates") && plural != "clusterclasses" && group != "clusterctl.cluster.x-k8s.io";
        let generation = crd.at("metadata.generation").as_u64().unwrap_or_default();
        Some(Self { uid: crd.text("metadata.uid").into(), generation, watched: is_capi && is_read })
    }
}

/// One revision of a CRD, and the watch on its objects.
struct Followed {
    revision: Revision,
    _watch: Option<Task>,
}

pub(super) async fn watch_crds(client: &Client, observations: &ObservationSender) {
    let mut crds = Store::<Revision>::default();
    let mut followed: BTreeMap<NamespacedName, Followed> = BTreeMap::new();
    let mut crd_changes = pin!(changes(client, &Kind::CRDS, "", observations));
    observations.send(ClusterUpdate::ConversionWebhooks(WatchEvent::Relist)).await;
    while let Some(change) = crd_changes.next().await {
        crds.apply(change);
        if !crds.is_synced() {
            continue;
        }
        for (key, _) in followed.extract_if(.., |key, _| crds.get(key).is_none()).collect::<Vec<_>>() {
            observations.gap(&gap_of(&key), None).await;
            observations.send(ClusterUpdate::ConversionWebhooks(WatchEvent::Delete(key))).await;
        }
        let watched = crds.iter().filter(|(_, revision)| revision.watched);
        observations.send(ClusterUpdate::CapiCrds(watched.map(|(key, _)| key.name.clone()).collect())).await;
        // One at a time, because a whole CRD takes megabytes to read.
        for (key, revision) in crds.iter() {
            if followed.get(key).is_none_or(|known| known.revision != *revision) {
                followed.insert(key.clone(), follow(client, key, revision, observations).await);
            }
        }
        observations.send(ClusterUpdate::ConversionWebhooks(WatchEvent::Synced)).await;
    }
}

async fn follow(
    client: &Client,
    key: &NamespacedName,
    revision: &Revision,
    observations: &ObservationSender,
) -> Followed {
    let mut backoff = Backoff::default();
    let error = loop {
        match find(client, &Kind::CRDS.path(key)).await {
            Ok(crd) => {
                let watch = take_in(client, key, revision, crd, observations).await;
                return Followed { revision: revision.clone(), _watch: watch };
            }
            Err(error) if error.is_forbidden() || backoff.is_at_its_longest() => break error,
            Err(_) => backoff.wait().await,
        }
    };

    // The other CRDs must not wait for this one, so it is tried again in the background.
    let gap = gap_of(key);
    observations.gap(&gap, Some(error.message)).await;
    observations.send(ClusterUpdate::Capi(key.name.clone(), WatchEvent::Unreadable.into())).await;
    let (client, key, known, observations) = (client.clone(), key.clone(), revision.clone(), observations.clone());
    let retry = spawn(async move {
        let crd = loop {
            tokio::time::sleep(UNREADABLE_RETRY).await;
            if let Ok(crd) = find(&client, &Kind::CRDS.path(&key)).await {
                break crd;
            }
        };
        if let Some(watch) = take_in(&client, &key, &known, crd, &observations).await {
            let _ = watch.await;
        }
    });
    Followed { revision: revision.clone(), _watch: Some(retry) }
}

fn gap_of(crd: &NamespacedName) -> String {
    format!("CRD {} cannot be read, so its objects and its conversion webhook are not watched", crd.name)
}

/// Passes on a CRD's conversion webhook, and starts the watch on its objects if rules read them.
async fn take_in(
    client: &Client,
    key: &NamespacedName,
    revision: &Revision,
    crd: Option<Value>,
    observations: &ObservationSender,
) -> Option<Task> {
    observations.gap(&gap_of(key), None).await;
    let crd = crd.unwrap_or_default();
    let conversion = WebhookConfigView::decode(&crd)
        .map_or_else(|| WatchEvent::Delete(key.clone()), |view| WatchEvent::Apply(key.clone(), view));
    observations.send(ClusterUpdate::ConversionWebhooks(conversion)).await;
    if !revision.watched {
        return None;
    }
    let (client, name, observations) = (client.clone(), key.name.clone(), observations.clone());
    let Some(kind) = stored_kind(&crd) else {
        // A CRD that serves no version has nothing to list.
        observations.send(ClusterUpdate::Capi(name, WatchEvent::Unreadable.into())).await;
        return None;
    };
    Some(spawn(async move {
        observations.send(ClusterUpdate::CapiVersion(name.clone(), kind.version.to_string())).await;
        watch(&client, kind, "", &observations, |change| ClusterUpdate::Capi(name.clone(), change.into())).await;
    }))
}

/// The storage version needs no conversion webhook, which is down whenever its provider is.
fn stored_kind(crd: &Value) -> Option<Kind> {
    let served = crd.items("spec.versions").iter().filter(|version| version.flag("served"));
    let version = served.max_by_key(|version| version.flag("storage"))?;
    Some(Kind::named(crd.text("metadata.name"), version.text("name")))
}

/// The objects of these CRDs in one namespace, read live. A CRD that does not exist has none.
pub(crate) async fn read_capi(client: &Client, crds: &[&str], namespace: &str) -> Result<CapiFacts, ApiError> {
    let mut capi = CapiFacts::default();
    capi.set_crds(crds.iter().map(ToString::to_string).collect());
    // The definitions come first, so that the objects are read as close together as can be.
    let mut kinds = Vec::new();
    for &crd in crds {
        let definition = find(client, &Kind::CRDS.path(&NamespacedName::new("", crd))).await?;
        kinds.extend(definition.as_ref().and_then(stored_kind).map(|kind| (crd, kind)));
    }
    for (crd, kind) in kinds {
        capi.set_version(crd.into(), kind.version.to_string());
        for view in list(client, &kind.collection(namespace), "").await?.iter().filter_map(CapiView::decode) {
            capi.apply(crd, WatchEvent::Apply(view.key(), view), now());
        }
    }
    Ok(capi)
}

pub(crate) async fn read_cluster(
    client: &Client,
    version: &str,
    cluster: &NamespacedName,
) -> Result<Option<Value>, ApiError> {
    find(client, &Kind::named(CLUSTERS, version).path(cluster)).await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::facts::ClusterId;
    use crate::testing::mock_api;

    #[tokio::test(start_paused = true)]
    async fn a_crd_that_cannot_be_read_is_a_gap_and_holds_up_no_other() {
        let names = ["as.cluster.x-k8s.io", "bs.cluster.x-k8s.io"];
        let (client, _) = mock_api(move |_, path, _| match path.rsplit('/').next().unwrap() {
            "customresourcedefinitions" => {
                let items = names.map(|name| json!({"metadata": {"name": name}}));
                Some(json!({"metadata": {"resourceVersion": "1"}, "items": items}))
            }
            "bs.cluster.x-k8s.io" => {
                Some(json!({"metadata": {"name": names[1]}, "spec": {"versions": [{"name": "v1", "served": true}]}}))
            }
            _ => Some(json!({"code": 500, "message": "broken"})),
        });
        let (sender, mut observations) = tokio::sync::mpsc::channel(8);
        let _discovery =
            spawn(async move { watch_crds(&client, &ObservationSender { id: ClusterId::home(), sender }).await });

        let mut gaps = Vec::new();
        loop {
            match tokio::time::timeout(std::time::Duration::from_mins(1), observations.recv()).await.unwrap().unwrap().1
            {
                ClusterUpdate::Gap(what, Some(why)) => gaps.push(format!("{what}: {why}")),
                ClusterUpdate::CapiVersion(crd, _) if crd == names[1] => break,
                _ => {}
            }
        }
        assert!(gaps[0].contains(names[0]) && gaps[0].ends_with("broken"), "{gaps:?}");
    }
}
