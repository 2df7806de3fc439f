//! Finds, through Docker, the kind clusters that are created during a run.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::json;

use super::events::{EngineEvent, EngineSender};
use crate::cluster::{ClusterClient, Credentials, Kind, Outbox};
use crate::controller::publish::{DiagnosisStore, Metrics};
use crate::facts::{ClusterId, Container, DockerFacts, NamespacedName};
use crate::node::docker::{Docker, NodeContainer};
use crate::util::tasks::{Backoff, Task, converge, spawn};

/// Holds the coverage. It is not the chart's namespace, so that a test may still install the chart.
const NAMESPACE: &str = "deflake-run";

/// What tells the run's containers from those that were there before.
pub(crate) enum Baseline {
    /// The IDs of those that existed. Docker's clock may not be ours, so this is the better test.
    Containers(BTreeSet<String>),
    /// Docker did not answer at the start.
    Time(Timestamp),
}

pub(super) struct KindFinder {
    sender: EngineSender,
    baseline: Baseline,
    /// By container ID.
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
        let is_first = |container: &Container| {
            container.is_running_node() && container.name == format!("{}-control-plane", container.cluster)
        };
        let firsts = facts.containers.values().filter(|container| is_first(container) && is_new(container));
        converge(
            &mut self.readers,
            firsts.map(|container| (container.id.clone(), container)).collect(),
            |id, container| {
                spawn(read_kubeconfig(
                    NodeContainer::new(docker.clone(), id.clone()),
                    ClusterId::root_named(&container.cluster),
                    self.sender.clone(),
                ))
            },
        );
    }
}

/// kubeadm writes the file some time after the node has booted.
async fn read_kubeconfig(node: NodeContainer, id: ClusterId, sender: EngineSender) {
    let mut backoff = Backoff::default();
    let mut reported = None;
    loop {
        if let Ok(Ok(text)) =
            node.run(&["cat", "/etc/kubernetes/admin.conf"]).await.map(crate::node::docker::Output::text)
        {
            match Credentials::parse(text.as_bytes()) {
                Ok(credentials) => return sender.send(EngineEvent::KindCluster(id, credentials)),
                Err(error) if reported.as_ref() == Some(&error) => {}
                Err(error) => tracing::warn!("{id} is not followed: {}", reported.insert(error)),
            }
        }
        backoff.wait().await;
    }
}

/// Installs the CRD, so that `kubectl get flakediagnoses` works in a cluster that has no chart.
pub(super) fn open_store(connection: ClusterClient, metrics: &Metrics) -> DiagnosisStore {
    let outbox = Outbox::new(connection, metrics.write_failures.clone());
    let crd = crate::api::crd();
    outbox.put(Kind::CRDS.path(&NamespacedName::new("", crd.metadata.name.as_deref().unwrap_or_default())), json!(crd));
    outbox.put(
        Kind::NAMESPACES.path(&NamespacedName::new("", NAMESPACE)),
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
    );
    DiagnosisStore { outbox, namespace: NAMESPACE.into() }
}
