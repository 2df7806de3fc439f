//! Decides which clusters are watched. It polls each Cluster's kubeconfig Secret, connects, and stays connected until the cluster ends.
//!
//! To follow a Cluster object is to watch the workload cluster that it describes. Its manager is the management cluster that holds
//! the object.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::Client;
use tokio::sync::watch;

use super::events::{EngineEvent, EngineSender};
use crate::cluster::{self, ClusterClient, Credentials, Followed, KubeconfigLookup, User};
use crate::facts::{
    ClusterId, ClusterUpdate, ConnectionState, DockerFacts, NamespacedName, Observation, Update, World,
};
use crate::rules::Engine;
use crate::util::tasks::{Task, reconcile_map, spawn};

struct Connection {
    client: ClusterClient,
    /// `None` for the cluster that the user named.
    credentials: Option<Credentials>,
    _watches: Task,
}

/// A Cluster object whose kubeconfig is polled. Polling starts afresh when the object is recreated or its control plane comes up.
#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
struct PolledCluster {
    manager: ClusterId,
    cluster: NamespacedName,
    uid: String,
    control_plane_initialized: bool,
}

struct KubeconfigPoller {
    has_answered: bool,
    _task: Task,
}

pub(super) struct ClusterConnections {
    sender: EngineSender,
    /// Whether to watch the cluster of each Cluster object.
    follows_clusters: bool,
    pub followed: Followed,
    connections: BTreeMap<ClusterId, Connection>,
    pollers: BTreeMap<PolledCluster, KubeconfigPoller>,
    /// A copy of Docker's containers, from which a connection works out its addresses at each try.
    containers: watch::Sender<DockerFacts>,
    credentials_changed: bool,
}

impl ClusterConnections {
    pub fn new(sender: EngineSender, follows_clusters: bool) -> Self {
        Self {
            sender,
            follows_clusters,
            followed: Followed::Only(Vec::new()),
            connections: BTreeMap::new(),
            pollers: BTreeMap::new(),
            containers: watch::Sender::default(),
            credentials_changed: false,
        }
    }

    pub fn connection(&self, id: &ClusterId) -> Option<&ClusterClient> {
        self.connections.get(id).map(|connection| &connection.client)
    }

    pub fn credentials(&self) -> impl Iterator<Item = (&ClusterId, &Credentials)> {
        self.connections.iter().filter_map(|(id, connection)| Some((id, connection.credentials.as_ref()?)))
    }

    /// Whether the credentials have changed since the last call.
    pub fn take_credentials_changed(&mut self) -> bool {
        std::mem::take(&mut self.credentials_changed)
    }

    pub fn has_looked_up_every_cluster(&self) -> bool {
        self.pollers.values().all(|poller| poller.has_answered)
    }

    pub fn set_containers(&self, docker: &DockerFacts) {
        self.containers.send_modify(|copy| copy.containers.clone_from(&docker.containers));
    }

    pub fn add_home(&mut self, engine: &mut Engine, client: Client, now: Timestamp) -> ClusterClient {
        let id = ClusterId::home();
        let (client, watches) = cluster::open(
            move || vec![client.clone()],
            User::Configured,
            self.followed.clone(),
            self.sender.observations(&id),
        );
        engine.observe(Observation::new(now, Update::ClusterAdded(id.clone())));
        self.connections.insert(id, Connection { client: client.clone(), credentials: None, _watches: watches });
        client
    }

    /// Adds a client without starting any watch.
    #[cfg(test)]
    pub fn add_stand_in(&mut self, id: ClusterId, client: ClusterClient) {
        self.connections.insert(id, Connection { client, credentials: None, _watches: spawn(async {}) });
    }

    /// Starts to watch a cluster, or gives a watched one new credentials.
    pub fn add(
        &mut self,
        engine: &mut Engine,
        id: ClusterId,
        credentials: Credentials,
        now: Timestamp,
    ) -> ClusterClient {
        match self.connections.get(&id) {
            Some(Connection { client, credentials: Some(old), .. }) if *old == credentials => return client.clone(),
            Some(Connection { credentials: Some(old), .. }) if old.is_same_cluster(&credentials) => {}
            _ => engine.observe(Observation::new(now, Update::ClusterAdded(id.clone()))),
        }
        let clients = clients_for(credentials.clone(), self.containers.subscribe());
        let (client, watches) =
            cluster::open(clients, User::Administrator, self.followed.clone(), self.sender.observations(&id));
        self.connections
            .insert(id, Connection { client: client.clone(), credentials: Some(credentials), _watches: watches });
        self.credentials_changed = true;
        client
    }

    pub fn remove(&mut self, engine: &mut Engine, id: ClusterId, now: Timestamp) {
        self.disconnect(&id);
        engine.observe(Observation::new(now, Update::ClusterRemoved(id)));
    }

    /// The watched clusters that no longer exist.
    pub fn ended(&self, world: &World, now: Timestamp) -> Vec<ClusterId> {
        self.connections.keys().filter(|id| world.has_ended(id, now)).cloned().collect()
    }

    pub fn on_kubeconfig(
        &mut self,
        engine: &mut Engine,
        manager: &ClusterId,
        cluster: &NamespacedName,
        lookup: KubeconfigLookup,
        now: Timestamp,
    ) {
        let mut pollers = self.pollers.iter_mut();
        let Some((_, poller)) = pollers.find(|(polled, _)| polled.manager == *manager && polled.cluster == *cluster)
        else {
            return;
        };
        poller.has_answered = true;
        if !engine.world().clusters.contains_key(manager) {
            return;
        }
        let error = lookup.as_ref().err().cloned();
        engine.observe(Observation::of_cluster(now, manager, ClusterUpdate::Gap(gap(cluster), error)));
        match lookup {
            Ok(Some(credentials)) => {
                // After a move the same cluster turns up under another management cluster, and keeps its identity.
                let known = self.credentials().find(|(_, known)| known.is_same_cluster(&credentials));
                let id = known.map_or_else(|| manager.child(cluster), |(id, _)| id.clone());
                engine.observe(Observation::of_cluster(
                    now,
                    manager,
                    ClusterUpdate::Manages(cluster.clone(), id.clone()),
                ));
                self.add(engine, id, credentials, now);
            }
            Ok(None) => {}
            Err(why) => tracing::warn!("{}: {why}", gap(cluster)),
        }
    }

    /// Polls the kubeconfig of exactly the Clusters that exist.
    pub fn reconcile(&mut self, engine: &mut Engine, now: Timestamp) {
        self.drop_duplicates(engine, now);
        let wanted = self.clusters_to_poll(engine.world());
        for polled in self.pollers.keys().filter(|polled| !wanted.contains_key(polled)) {
            engine.observe(Observation::of_cluster(
                now,
                &polled.manager,
                ClusterUpdate::Gap(gap(&polled.cluster), None),
            ));
        }
        reconcile_map(&mut self.pollers, wanted, |polled, client| {
            let sender = self.sender.clone();
            let PolledCluster { manager, cluster, .. } = polled.clone();
            let report = move |lookup| {
                sender.send(EngineEvent::Kubeconfig { manager: manager.clone(), cluster: cluster.clone(), lookup });
            };
            KubeconfigPoller {
                has_answered: false,
                _task: spawn(cluster::poll_kubeconfig(client, polled.cluster.clone(), report)),
            }
        });
    }

    /// Returns the Clusters whose kubeconfig should be polled, each with the client of its management cluster. In-memory Clusters
    /// are left out.
    fn clusters_to_poll(&self, world: &World) -> BTreeMap<PolledCluster, ClusterClient> {
        let mut wanted = BTreeMap::new();
        if !self.follows_clusters {
            return wanted;
        }
        for (manager, facts) in
            world.clusters.iter().filter(|(_, facts)| facts.connection == ConnectionState::Reachable)
        {
            let Some(client) = self.connection(manager) else { continue };
            for cluster in facts.capi.clusters().filter(|cluster| facts.capi.has_real_api_server(cluster)) {
                let polled = PolledCluster {
                    manager: manager.clone(),
                    cluster: cluster.key(),
                    uid: cluster.uid.clone(),
                    control_plane_initialized: cluster.control_plane_initialized,
                };
                wanted.insert(polled, client.clone());
            }
        }
        wanted
    }

    /// Drops the extra connections to a cluster that was reached at two addresses, as when deflake runs in a cluster that manages
    /// itself. The connection with the shortest `ClusterId` stays.
    fn drop_duplicates(&mut self, engine: &mut Engine, now: Timestamp) {
        let mut by_uid: BTreeMap<String, Vec<ClusterId>> = BTreeMap::new();
        for (id, facts) in &engine.world().clusters {
            if let Some(uid) = &facts.uid {
                by_uid.entry(uid.clone()).or_default().push(id.clone());
            }
        }
        for mut ids in by_uid.into_values() {
            ids.sort_by_key(|id| id.as_str().len());
            let original = ids.remove(0);
            for duplicate in ids {
                self.disconnect(&duplicate);
                engine
                    .observe(Observation::new(now, Update::DuplicateCluster { duplicate, original: original.clone() }));
            }
        }
    }

    fn disconnect(&mut self, id: &ClusterId) {
        self.connections.remove(id);
        self.credentials_changed = true;
    }
}

/// Gives a client for each address at which the cluster can be reached at the time of the call.
fn clients_for(credentials: Credentials, containers: watch::Receiver<DockerFacts>) -> impl Fn() -> Vec<Client> {
    move || {
        let Some((host, port)) = credentials.address() else { return Vec::new() };
        let addresses = containers.borrow().routes(&host, port);
        addresses.iter().filter_map(|address| credentials.client(address)).collect()
    }
}

fn gap(cluster: &NamespacedName) -> String {
    format!("Cluster {cluster} is not followed")
}
