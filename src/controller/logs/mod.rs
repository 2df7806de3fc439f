//! Decides which logs are read: that of each controller that has crashed and, while a Cluster is stalled or broken, those of the
//! providers and of the Cluster's Docker containers. While another object is stuck, those of its own cluster's nodes are read. A
//! healthy run has none of them read.

mod read;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use self::read::Reader;
use super::connections::ClusterConnections;
use super::events::EngineSender;
use super::publish::Folder;
use crate::facts::{ClusterId, ClusterUpdate, NamespacedName, Observation, World};
use crate::node::docker::Docker;
use crate::rules::Engine;
use crate::util::tasks::{Task, reconcile_map, spawn};

/// The logs of at most this many of one cluster's containers are read, the newest first.
const MAX_CONTAINERS: usize = 6;

pub(super) struct LogReaders {
    sender: EngineSender,
    /// Where `deflake run` saves the logs.
    folder: Option<Folder>,
    /// By cluster, Pod and the time of the crash.
    crashes: BTreeMap<(ClusterId, NamespacedName, Timestamp), Task>,
    /// By management cluster, its providers' Pods, and the Clusters whose errors are wanted.
    providers: BTreeMap<(ClusterId, BTreeSet<NamespacedName>, BTreeSet<NamespacedName>), Task>,
    /// By management cluster, the container's name, and its ID.
    containers: BTreeMap<(ClusterId, String, String), Task>,
}

impl LogReaders {
    pub fn new(sender: EngineSender, folder: Option<Folder>) -> Self {
        Self { sender, folder, crashes: BTreeMap::new(), providers: BTreeMap::new(), containers: BTreeMap::new() }
    }

    pub fn reconcile(
        &mut self,
        engine: &mut Engine,
        connections: &ClusterConnections,
        docker: Option<&Docker>,
        now: Timestamp,
    ) {
        self.reconcile_crashes(engine.world(), connections);
        self.reconcile_providers(engine, connections);
        if let Some(docker) = docker {
            self.reconcile_containers(engine, docker);
        }
        for observation in self.errors_to_forget(engine.world(), now) {
            engine.observe(observation);
        }
    }

    /// A Pod's status already explains an OOM kill. For any other crash, only the log does.
    fn reconcile_crashes(&mut self, world: &World, connections: &ClusterConnections) {
        let mut wanted = BTreeMap::new();
        for (id, facts) in world.clusters.iter().filter(|(_, facts)| !facts.deleting) {
            let Some(client) = connections.connection(id) else { continue };
            for (pod, _, crash) in facts.crashed_controllers().filter(|(.., crash)| !crash.out_of_memory) {
                wanted.insert((id.clone(), pod.clone(), crash.time), (client, crash));
            }
        }
        reconcile_map(&mut self.crashes, wanted, |(id, pod, _), (client, crash)| {
            let reader = Reader::new(&self.sender, id, self.folder.as_ref());
            spawn(reader.read_crash(client.clone(), pod.clone(), crash.clone()))
        });
    }

    fn reconcile_providers(&mut self, engine: &Engine, connections: &ClusterConnections) {
        let mut wanted = BTreeMap::new();
        for (id, facts) in &engine.world().clusters {
            let clusters: BTreeSet<_> = engine.clusters_with_evidence(id).cloned().collect();
            if let Some(client) = connections.connection(id).filter(|_| !clusters.is_empty()) {
                let pods = facts.pods.iter().filter(|(_, pod)| pod.is_provider() && !pod.terminating);
                wanted.insert((id.clone(), pods.map(|(key, _)| key.clone()).collect(), clusters), client);
            }
        }
        reconcile_map(&mut self.providers, wanted, |(id, pods, clusters), client| {
            let reader = Reader::new(&self.sender, id, self.folder.as_ref());
            spawn(reader.follow_providers(client.clone(), pods.clone(), clusters.clone()))
        });
    }

    fn reconcile_containers(&mut self, engine: &Engine, docker: &Docker) {
        let world = engine.world();
        let mut wanted = BTreeMap::new();
        for id in world.clusters.keys() {
            let of_clusters =
                engine.clusters_with_evidence(id).map(|cluster| world.containers_of(id, cluster).collect());
            let own = engine.needs_node_logs(id).then(|| world.node_containers(id).collect());
            for mut containers in of_clusters.chain(own).collect::<Vec<Vec<_>>>() {
                containers.sort_by_key(|container| std::cmp::Reverse(container.created));
                for container in containers.into_iter().take(MAX_CONTAINERS) {
                    wanted.insert((id.clone(), container.name.clone(), container.id.clone()), container);
                }
            }
        }
        reconcile_map(&mut self.containers, wanted, |(id, ..), container| {
            let reader = Reader::new(&self.sender, id, self.folder.as_ref());
            spawn(reader.follow_container(docker.clone(), container.clone()))
        });
    }

    /// Clears the errors of each log that is no longer read.
    fn errors_to_forget(&self, world: &World, now: Timestamp) -> Vec<Observation> {
        let mut observations = Vec::new();
        for (id, facts) in &world.clusters {
            let is_read = |container: &Option<String>| match container {
                Some(name) => self.containers.keys().any(|(manager, read, _)| manager == id && read == name),
                None => self.providers.keys().any(|(manager, ..)| manager == id),
            };
            for container in facts.error_logs.keys().filter(|container| !is_read(container)) {
                observations.push(Observation::of_cluster(
                    now,
                    id,
                    ClusterUpdate::ErrorLogs(container.clone(), Vec::new()),
                ));
            }
        }
        observations
    }
}
