//! Runs the tasks that read each node: one for its containerd, through an agent or Docker, and one for its kubelet's configuration.
//!
//! The agent is deflake's Pod on a node, which pins that node's images. A runtime is a node's containerd, and its preloads are the
//! images in the `preLoadImages` of the node's CAPD machine.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tokio::sync::watch;
use tracing::Instrument;

use super::connections::ClusterConnections;
use super::events::EngineSender;
use crate::cluster::{self, ObservationSender};
use crate::facts::{ClusterId, ClusterUpdate, ImageName, NamespacedName, Observation, World};
use crate::node::docker::Docker;
use crate::node::{Ctr, PinPolicy, PinReconciler};
use crate::rules::Engine;
use crate::util::tasks::{Task, reconcile_map, spawn};

/// How deflake reaches a node's containerd.
#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
enum NodeAccess {
    /// The agent pins the images, and the controller reads its state.
    Agent { pod: NamespacedName, port: u16 },
    /// The controller pins the images itself, by running `ctr` in the node's container.
    Docker { container_id: String },
}

struct RuntimeReader {
    /// The `preLoadImages` of the node's machine.
    preloads: watch::Sender<BTreeSet<ImageName>>,
    _task: Task,
}

pub(super) struct NodeReaders {
    sender: EngineSender,
    pins: PinPolicy,
    /// Only agents in deflake's own namespace are trusted.
    agent_namespace: String,
    /// By cluster, node name and access.
    runtimes: BTreeMap<(ClusterId, String, NodeAccess), RuntimeReader>,
    /// By cluster, node name and Node UID.
    kubelets: BTreeMap<(ClusterId, String, String), Task>,
}

impl NodeReaders {
    pub fn new(sender: EngineSender, pins: PinPolicy, agent_namespace: String) -> Self {
        Self { sender, pins, agent_namespace, runtimes: BTreeMap::new(), kubelets: BTreeMap::new() }
    }

    pub fn reconcile(
        &mut self,
        engine: &mut Engine,
        connections: &ClusterConnections,
        docker: Option<&Docker>,
        now: Timestamp,
    ) {
        self.reconcile_runtimes(engine, connections, docker, now);
        self.pass_on_preloads(engine.world());
        self.reconcile_kubelets(engine.world(), connections);
    }

    /// Whether every task has given its first answer.
    pub fn have_answered(&self, world: &World) -> bool {
        let has_runtime = |id, node| world.clusters.get(id).is_none_or(|facts| facts.runtimes.contains_key(node));
        let has_kubelet =
            |id, node| world.clusters.get(id).is_none_or(|facts| facts.image_gc_enabled.contains_key(node));
        self.runtimes.keys().all(|(id, node, _)| has_runtime(id, node))
            && self.kubelets.keys().all(|(id, node, _)| has_kubelet(id, node))
    }

    fn reconcile_runtimes(
        &mut self,
        engine: &mut Engine,
        connections: &ClusterConnections,
        docker: Option<&Docker>,
        now: Timestamp,
    ) {
        let mut wanted = BTreeMap::new();
        for ((id, node), access) in self.accesses(engine.world()) {
            if let Some(client) = connections.connection(&id) {
                wanted.insert((id, node, access), client);
            }
        }
        for (id, node, _) in self.runtimes.keys().filter(|key| !wanted.contains_key(key)) {
            engine.observe(Observation::of_cluster(now, id, ClusterUpdate::RuntimeLost(node.clone())));
            engine.observe(Observation::of_cluster(now, id, ClusterUpdate::Gap(cluster::agent_gap(node), None)));
        }
        reconcile_map(&mut self.runtimes, wanted, |(id, node, access), client| {
            let observations = self.sender.observations(id);
            let preloads = watch::Sender::default();
            let task = match access {
                NodeAccess::Agent { pod, port } => {
                    spawn(cluster::poll_agent(client.clone(), observations, pod.clone(), *port, node.clone()))
                }
                NodeAccess::Docker { container_id } => {
                    let ctr = docker.map(|docker| Ctr::new(docker, container_id));
                    let pinning =
                        pin_and_report(ctr, self.pins.with_preloads(preloads.subscribe()), observations, node.clone());
                    spawn(pinning.instrument(tracing::info_span!("pinning", node)))
                }
            };
            RuntimeReader { preloads, _task: task }
        });
    }

    /// Gives each task its node's `preLoadImages`. A list is never cleared, because the machine that named the images can move to
    /// another cluster before its Node exists.
    fn pass_on_preloads(&self, world: &World) {
        for ((id, node, _), reader) in &self.runtimes {
            if let Some(preloads) = world.clusters.get(id).and_then(|facts| facts.preloads_by_node.get(node))
                && *reader.preloads.borrow() != *preloads
            {
                reader.preloads.send_replace(preloads.clone());
            }
        }
    }

    fn reconcile_kubelets(&mut self, world: &World, connections: &ClusterConnections) {
        let mut wanted = BTreeMap::new();
        for (id, facts) in &world.clusters {
            let Some(client) = connections.connection(id) else { continue };
            for (key, node) in facts.nodes.iter() {
                wanted.insert((id.clone(), key.name.clone(), node.uid.clone()), client);
            }
        }
        reconcile_map(&mut self.kubelets, wanted, |(id, node, _), client| {
            spawn(cluster::read_kubelet_config(client.clone(), self.sender.observations(id), node.clone()))
        });
    }

    /// By cluster and node name. An agent is preferred to Docker, because it needs no process to be started in the node.
    fn accesses(&self, world: &World) -> BTreeMap<(ClusterId, String), NodeAccess> {
        let mut accesses = BTreeMap::new();
        for id in world.clusters.keys() {
            for container in world.node_containers(id) {
                accesses.insert(
                    (id.clone(), container.name.clone()),
                    NodeAccess::Docker { container_id: container.id.clone() },
                );
            }
        }
        let pods = world.clusters.get(&ClusterId::home()).into_iter().flat_map(|facts| facts.pods.iter());
        for (key, pod) in pods.filter(|(key, _)| key.namespace == self.agent_namespace) {
            if let Some(port) = pod.agent_port {
                accesses.insert((ClusterId::home(), pod.node.clone()), NodeAccess::Agent { pod: key.clone(), port });
            }
        }
        accesses
    }
}

/// Pins a node's images through Docker, and reports the state of its containerd at each change.
async fn pin_and_report(ctr: Option<Ctr>, policy: PinPolicy, observations: ObservationSender, node: String) {
    let Some(ctr) = ctr else { return };
    let (reconciler, mut reports) = PinReconciler::new(policy);
    let forward = async {
        while reports.changed().await.is_ok() {
            let report = reports.borrow_and_update().clone();
            observations.send(ClusterUpdate::Runtime(node.clone(), report)).await;
        }
    };
    tokio::join!(reconciler.run(&ctr), forward);
}
