//! Asks a kubelet whether it collects images.

use super::request::get;
use super::{ClusterClient, Kind, ObservationSender};
use crate::facts::{ClusterUpdate, NamespacedName, kubelet_collects_images};
use crate::util::tasks::Backoff;

/// The chart does not grant `nodes/proxy`, which would allow running commands in any Pod. A test cluster's kubeconfig has it.
pub(crate) async fn ask_kubelet(connection: ClusterClient, observations: ObservationSender, node: String) {
    let path = format!("{}/proxy/configz", Kind::NODES.path(&NamespacedName::new("", &node)));
    let mut backoff = Backoff::default();
    for attempt in 0..30 {
        let answer = get(&connection.client().await, &path).await;
        let collects = answer.as_ref().ok().and_then(kubelet_collects_images);
        if attempt == 0 || collects.is_some() {
            observations.send(ClusterUpdate::Kubelet(node.clone(), collects)).await;
        }
        if answer.err().is_none_or(|error| error.is_forbidden()) {
            return;
        }
        backoff.wait().await;
    }
}
