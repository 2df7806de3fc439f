//! Finds the kind clusters that are created during `deflake run`, reads their kubeconfigs through Docker, and prepares each
//! cluster to store diagnoses.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;

use super::events::{EngineEvent, EngineSender};
use crate::cluster::{ClusterClient, Credentials, Outbox, object_meta};
use crate::controller::publish::{DiagnosisStore, Metrics};
use crate::facts::{ClusterId, Container, DockerFacts};
use crate::node::docker::{Docker, NodeContainer, Output};
use crate::util::tasks::{Backoff, Task, reconcile_map, spawn};

/// The namespace of the coverage ConfigMap. It differs from the chart's namespace, so that a test may still install the chart.
const NAMESPACE: &str = "deflake-run";

/// Distinguishes the containers of this run from the containers that existed before it.
pub(crate) enum Baseline {
    /// The IDs of the containers that existed at the start. This is preferred, because Docker's clock may differ from the local one.
    Containers(BTreeSet<String>),
    /// The start time, for when Docker did not respond at the start.
    Time(Timestamp),
}

pub(super) struct KindFinder {
    sender: EngineSender,
    baseline: Baseline,
    /// The tasks that read a kubeconfig, by container ID.
    readers: BTreeMap<String, Task>,
}

impl KindFinder {
    pub fn new(sender: EngineSender, baseline: Baseline) -> Self {
        Self { sender, baseline, readers: BTreeMap::new() }
    }

    pub fn reconcile(&mut self, facts: &DockerFacts, docker: &Docker) {
        let is_new = |container: &Container| match &self.baseline {
            Baseline::Containers(ids) => !ids.contains(&container.id),
            Baseline::Time(start) => container.created.as_second() >= start.as_second(),
        };
        // CAPD's containers have the same labels, but only kind gives its first node this name.
        let is_first_node = |container: &Container| container.is_running_node() && container.is_kind_control_plane();
        let first_nodes = facts.containers.values().filter(|container| is_first_node(container) && is_new(container));
        let by_id = first_nodes.map(|container| (container.id.clone(), container)).collect();
        reconcile_map(&mut self.readers, by_id, |id, container| {
            let node = NodeContainer::new(docker.clone(), id.clone());
            spawn(read_kubeconfig(node, ClusterId::root_named(&container.cluster), self.sender.clone()))
        });
    }
}

/// Retries until the kubeconfig is usable, because kubeadm writes admin.conf some time after the node has booted.
async fn read_kubeconfig(node: NodeContainer, id: ClusterId, sender: EngineSender) {
    let mut backoff = Backoff::default();
    let mut logged_error = None;
    loop {
        if let Ok(Ok(text)) = node.run(&["cat", "/etc/kubernetes/admin.conf"]).await.map(Output::text) {
            match Credentials::parse(text.as_bytes()) {
                Ok(credentials) => return sender.send(EngineEvent::KindCluster(id, credentials)),
                Err(error) if logged_error.as_ref() == Some(&error) => {}
                Err(error) => {
                    tracing::warn!("{id} is not watched: {error}");
                    logged_error = Some(error);
                }
            }
        }
        backoff.wait().await;
    }
}

/// Installs the CRD and a namespace, so that `kubectl get flakediagnoses` works in a cluster that has no chart.
pub(super) fn open_store(connection: ClusterClient, metrics: &Metrics) -> DiagnosisStore {
    let outbox = Outbox::new(connection, metrics.write_failures.clone());
    outbox.apply(&crate::api::crd());
    outbox.apply(&Namespace { metadata: object_meta(None, NAMESPACE), ..Namespace::default() });
    DiagnosisStore { outbox, namespace: NAMESPACE.into() }
}
