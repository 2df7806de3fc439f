//! Keeps one helper running for each node: a reader for its agent, a keeper through Docker, and a question to its kubelet.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tokio::sync::watch;
use tracing::Instrument;

use super::connections::ClusterConnections;
use super::events::EngineSender;
use crate::cluster::{self, ObservationSender};
use crate::facts::{ClusterId, ClusterUpdate, ImageName, NamespacedName, World};
use crate::node::docker::Docker;
use crate::node::{Ctr, PinPolicy, PinReconciler};
use crate::util::tasks::{Task, converge, spawn};

/// The way into a node's containerd.
#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
enum NodeAccess {
    Agent { pod: NamespacedName, port: u16 },
    Docker { container_id: String },
}

struct Reader {
    preloads: watch::Sender<BTreeSet<ImageName>>,
    _task: Task,
}

pub(super) struct Nodes {
    sender: EngineSender,
    pins: PinPolicy,
    /// Only agents in deflake's own namespace are believed.
    agent_namespace: String,
    readers: BTreeMap<(ClusterId, String, NodeAccess), Reader>,
    /// By cluster, node name and UID.
    kubelets: BTreeMap<(ClusterId, String, String), Task>,
}

impl Nodes {
    pub fn new(sender: EngineSender, pins: PinPolicy, agent_namespace: String) -> Self {
        Self { sender, pins, agent_namespace, readers: BTreeMap::new(), kubelets: BTreeMap::new() }
    }

    pub fn reconcile(
        &mut self,
        world: &mut World,
        connections: &ClusterConnections,
        docker: Option<&Docker>,
        now: Timestamp,
    ) {
        let wanted: BTreeMap<_, _> = self
            .ways(world)
            .into_iter()
            .filter_map(|((id, node), way)| Some(((id.clone(), node, way), connections.connection(&id)?)))
            .collect();
        for (id, node, _) in self.readers.keys().filter(|key| !wanted.contains_key(key)) {
            if let Some(facts) = world.clusters.get_mut(id) {
                facts.observe(ClusterUpdate::RuntimeLost(node.clone()), now);
                facts.gaps.remove(&cluster::agent_gap(node));
            }
        }
        converge(&mut self.readers, wanted, |(id, node, way), connection| {
            let (observations, preloads) = (self.sender.observations(id), watch::Sender::default());
            let task = match way {
                NodeAccess::Agent { pod, port } => {
                    spawn(cluster::follow_agent(connection.clone(), observations, pod.clone(), *port, node.clone()))
                }
                NodeAccess::Docker { container_id } => {
                    let ctr = docker.map(|docker| Ctr::new(docker, container_id));
                    let keep = keep(ctr, self.pins.with_preloads(preloads.subscribe()), observations, node.clone());
                    spawn(keep.instrument(tracing::info_span!("keeper", node)))
                }
            };
            Reader { preloads, _task: task }
        });
        for ((id, node, _), reader) in &self.readers {
            // Never an empty set: the machine that named the images can move away before its Node exists.
            if let Some(preloads) = world.clusters.get(id).and_then(|facts| facts.machines.get(node))
                && *reader.preloads.borrow() != *preloads
            {
                reader.preloads.send_replace(preloads.clone());
            }
        }

        let nodes =
            world.clusters.iter().flat_map(|(id, facts)| facts.nodes.iter().map(move |(key, node)| (id, key, node)));
        let wanted = nodes
            .filter_map(|(id, key, node)| {
                Some(((id.clone(), key.name.clone(), node.uid.clone()), connections.connection(id)?))
            })
            .collect();
        converge(&mut self.kubelets, wanted, |(id, node, _), connection| {
            spawn(cluster::ask_kubelet(connection.clone(), self.sender.observations(id), node.clone()))
        });
    }

    /// An agent is preferred to Docker: it needs no process started in the node.
    fn ways(&self, world: &World) -> BTreeMap<(ClusterId, String), NodeAccess> {
        let mut ways = BTreeMap::new();
        for id in world.clusters.keys() {
            let containers = world.node_containers(id);
            ways.extend(containers.map(|container| {
                ((id.clone(), container.name.clone()), NodeAccess::Docker { container_id: container.id.clone() })
            }));
        }
        let pods = world.clusters.get(&ClusterId::home()).into_iter().flat_map(|facts| facts.pods.iter());
        for (key, pod) in pods.filter(|(key, _)| key.namespace == self.agent_namespace) {
            if let Some(port) = pod.agent_port {
                ways.insert((ClusterId::home(), pod.node.clone()), NodeAccess::Agent { pod: key.clone(), port });
            }
        }
        ways
    }

    /// Whether every helper has given its first answer.
    pub fn have_answered(&self, world: &World) -> bool {
        self.readers
            .keys()
            .all(|(id, node, _)| world.clusters.get(id).is_none_or(|facts| facts.runtimes.contains_key(node)))
            && self
                .kubelets
                .keys()
                .all(|(id, node, _)| world.clusters.get(id).is_none_or(|facts| facts.kubelets.contains_key(node)))
    }
}

async fn keep(ctr: Option<Ctr>, policy: PinPolicy, observations: ObservationSender, node: String) {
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
