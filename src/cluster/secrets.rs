//! The kubeconfig Secrets of test clusters, and deflake's own copy of them, which outlives a move.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::Client;
use serde_json::json;
use tokio::time::Instant;

use super::request::find;
use super::{ApiError, ClusterClient, Credentials, Kind, Outbox};
use crate::facts::{ClusterId, NamespacedName};

const MEMORY_NAME: &str = "deflake-clusters";
const MEMORY_KEY: &str = "clusters.json";
/// A Secret holds 1 MiB, and a kubeconfig is about 6 KiB.
const MAX_REMEMBERED: usize = 100;
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const ROTATION_CHECK: Duration = Duration::from_secs(20);

/// `None` means that there is no Secret yet. An error says why the cluster cannot be followed.
pub(crate) type Lookup = Result<Option<Credentials>, String>;

async fn read(client: &Client, secret: &NamespacedName, field: &str) -> Result<Option<Vec<u8>>, ApiError> {
    let secret = find(client, &Kind::SECRETS.path(secret)).await?;
    Ok(secret.and_then(|secret| BASE64_STANDARD.decode(secret["data"][field].as_str()?).ok()))
}

/// Looks up a Cluster's kubeconfig, and again whenever it may have changed. It polls, so that Secrets need `get` alone.
pub(crate) async fn follow_kubeconfig(connection: ClusterClient, cluster: NamespacedName, announce: impl Fn(Lookup)) {
    let secret = NamespacedName::new(&cluster.namespace, &format!("{}-kubeconfig", cluster.name));
    let mut last = None;
    let mut changed = Instant::now();
    loop {
        let lookup = match read(&connection.client().await, &secret, "value").await {
            Ok(text) => Some(text.map(|text| Credentials::parse(&text)).transpose().map_err(|error| error.to_string())),
            Err(error) => error.is_forbidden().then_some(Err(error.message)),
        };
        if let Some(lookup) = lookup.filter(|lookup| last.as_ref() != Some(lookup)) {
            announce(last.insert(lookup).clone());
            changed = Instant::now();
        }
        // Some Clusters never get one. The follower starts afresh when a control plane comes up, so a long pause delays nothing.
        let pause =
            if matches!(last, Some(Ok(Some(_)))) { ROTATION_CHECK } else { FIRST_PAUSE.max(changed.elapsed() / 10) };
        tokio::time::sleep(pause).await;
    }
}

/// The clusters that an earlier controller was following. A read that may work next time is an error: going on would overwrite them.
pub(crate) async fn recall_clusters(
    client: &Client,
    namespace: &str,
) -> Result<BTreeMap<ClusterId, Credentials>, ApiError> {
    let recalled = match read(client, &NamespacedName::new(namespace, MEMORY_NAME), MEMORY_KEY).await {
        Ok(None) => Ok(BTreeMap::new()),
        Ok(Some(text)) => serde_json::from_slice(&text).map_err(|_| "its content is damaged".into()),
        Err(error) if error.is_forbidden() => Err(error.message),
        Err(error) => return Err(error),
    };
    Ok(recalled.unwrap_or_else(|error| {
        tracing::warn!(
            error,
            "cannot read Secret {namespace}/{MEMORY_NAME}, so clusters that have moved away are not followed"
        );
        BTreeMap::new()
    }))
}

pub(crate) fn remember_clusters<'a>(
    outbox: &Outbox,
    namespace: &str,
    clusters: impl Iterator<Item = (&'a ClusterId, &'a Credentials)>,
) {
    let clusters: BTreeMap<_, _> = clusters.take(MAX_REMEMBERED).collect();
    let data = json!({MEMORY_KEY: BASE64_STANDARD.encode(json!(clusters).to_string())});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": MEMORY_NAME}, "data": data});
    outbox.put(Kind::SECRETS.path(&NamespacedName::new(namespace, MEMORY_NAME)), secret);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_secret_that_does_not_exist_is_asked_for_ever_more_rarely() {
        let (client, calls) = crate::testing::mock_api(|_, _, _| None);
        let _follower = crate::util::tasks::spawn(follow_kubeconfig(
            ClusterClient::to(client),
            NamespacedName::new("ns", "c1"),
            drop,
        ));
        let mut in_each_hour = Vec::new();
        for _ in 0..2 {
            tokio::time::sleep(Duration::from_hours(1)).await;
            in_each_hour.push(calls.lock().unwrap().drain(..).count());
        }
        assert!(in_each_hour[0] < 100 && (1..10).contains(&in_each_hour[1]), "{in_each_hour:?}");
    }
}
