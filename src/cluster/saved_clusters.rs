//! Saves the credentials of the watched clusters in a Secret of deflake's own.
//!
//! `clusterctl move` takes a cluster's kubeconfig Secret away. With this copy, a restarted controller still finds the cluster.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use serde_json::json;

use super::secrets::get_secret_field;
use super::{ApiError, Credentials, Outbox, object_meta};
use crate::facts::{ClusterId, NamespacedName};

const SECRET_NAME: &str = "deflake-clusters";
const SECRET_KEY: &str = "clusters.json";
/// A Secret holds at most 1 MiB, and a kubeconfig is about 6 KiB.
const MAX_SAVED_CLUSTERS: usize = 100;

/// Loads the clusters that an earlier controller saved. A read that may succeed later is an error, because starting without
/// the saved clusters would overwrite them.
pub(crate) async fn load_saved_clusters(
    client: &Client,
    namespace: &str,
) -> Result<BTreeMap<ClusterId, Credentials>, ApiError> {
    let secret = NamespacedName::new(namespace, SECRET_NAME);
    let error = match get_secret_field(client, &secret, SECRET_KEY).await {
        Ok(None) => return Ok(BTreeMap::new()),
        Ok(Some(saved)) => match serde_json::from_slice(&saved) {
            Ok(clusters) => return Ok(clusters),
            Err(_) => "the Secret's content is damaged".to_owned(),
        },
        Err(error) if error.is_forbidden() => error.message,
        Err(error) => return Err(error),
    };
    tracing::warn!(error, "cannot read Secret {secret}, so clusters that were moved away are not watched");
    Ok(BTreeMap::new())
}

/// Queues a write of the Secret.
pub(crate) fn save_clusters<'a>(
    outbox: &Outbox,
    namespace: &str,
    clusters: impl Iterator<Item = (&'a ClusterId, &'a Credentials)>,
) {
    let clusters: BTreeMap<_, _> = clusters.take(MAX_SAVED_CLUSTERS).collect();
    let content = ByteString(json!(clusters).to_string().into_bytes());
    outbox.apply(&Secret {
        metadata: object_meta(Some(namespace), SECRET_NAME),
        data: Some([(SECRET_KEY.to_owned(), content)].into()),
        ..Secret::default()
    });
}
