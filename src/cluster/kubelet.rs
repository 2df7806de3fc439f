//! Reads a kubelet's configuration through the Node proxy, to learn whether image garbage collection is on.

use k8s_openapi::api::core::v1::Node;
use kube::{Client, Resource};
use serde_json::Value;

use super::calls::raw::get_text;
use super::calls::request::call;
use super::{ApiError, ClusterClient, ObservationSender};
use crate::facts::{ClusterUpdate, is_image_gc_enabled};
use crate::util::tasks::Backoff;

const MAX_ATTEMPTS: u32 = 30;

/// Reports whether a node's image garbage collection is on. A 403 is not retried, because the Helm chart does not grant
/// `nodes/proxy`, which would allow running commands in any Pod. A test cluster's kubeconfig does have that permission.
pub(crate) async fn read_kubelet_config(connection: ClusterClient, observations: ObservationSender, node: String) {
    let mut backoff = Backoff::default();
    for attempt in 0..MAX_ATTEMPTS {
        let configz = read_configz(&connection.client().await, &node).await;
        let image_gc_enabled = configz.as_ref().ok().and_then(is_image_gc_enabled);
        // The first result is sent even if it is "unknown", so that nothing waits for the retries.
        if attempt == 0 || image_gc_enabled.is_some() {
            observations.send(ClusterUpdate::Kubelet(node.clone(), image_gc_enabled)).await;
        }
        match configz {
            Err(error) if !error.is_forbidden() => backoff.wait().await,
            _ => return,
        }
    }
}

async fn read_configz(client: &Client, node: &str) -> Result<Value, ApiError> {
    let path = format!("{}/{node}/proxy/configz", Node::url_path(&(), None));
    let body = call(|| get_text(client, &path)).await?;
    Ok(serde_json::from_str(&body)?)
}
