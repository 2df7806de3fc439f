//! Which clusters are watched: follows each Cluster's kubeconfig, and keeps the connection until the cluster itself ends.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::Client;
use tokio::sync::watch;

use super::events::{EngineEvent, EngineSender};
use crate::cluster::{self, ClusterClient, Credentials, Lookup, User};
use crate::facts::{ClusterFacts, ClusterId, ClusterUpdate, ConnectionState, DockerFacts, NamespacedName, World};
use crate::util::tasks::{Task, converge, spawn};

struct Member {
    connection: ClusterClient,
    /// `None` for the cluster that the user named.
    credentials: Option<Credentials>,
    _session: Task,
}

struct Follower {
    answered: bool,
    _task: Task,
}

pub(super) struct ClusterConnections {
    sender: EngineSender,
    members: BTreeMap<ClusterId, Member>,
    /// One for each Cluster object, by management cluster, name, and the state in which its follower started: its UID, and whether
    /// its control plane was initialized.
    followers: BTreeMap<(ClusterId, NamespacedName, (String, bool)), Follower>,
    /// A copy of the containers, from which a session works out its routes at each try.
    containers: watch::Sender<DockerFacts>,
    /// Whether the credentials have changed since they were last stored.
    pub unsaved: bool,
    /// Whether to follow Clusters at all.
    pub follows: bool,
}

impl ClusterConnections {
    pub fn new(sender: EngineSender) -> Self {
        Self {
            sender,
            members: BTreeMap::new(),
            followers: BTreeMap::new(),
            containers: watch::Sender::default(),
            unsaved: false,
            follows: true,
        }
    }

    pub fn connection(&self, id: &ClusterId) -> Option<&ClusterClient> {
        self.members.get(id).map(|member| &member.connection)
    }

    pub fn credentials(&self) -> impl Iterator<Item = (&ClusterId, &Credentials)> {
        self.members.iter().filter_map(|(id, member)| Some((id, member.credentials.as_ref()?)))
    }

    pub fn has_looked_up_every_cluster(&self) -> bool {
        self.followers.values().all(|follower| follower.answered)
    }

    pub fn set_containers(&self, docker: &DockerFacts) {
        self.containers.send_modify(|copy| copy.containers.clone_from(&docker.containers));
    }

    pub fn add_home(&mut self, world: &mut World, client: Client) -> ClusterClient {
        let id = ClusterId::home();
        let (connection, session) =
            cluster::open(move || vec![client.clone()], User::Configured, self.sender.observations(&id));
        world.clusters.entry(id.clone()).or_default().should_answer = true;
        self.members.insert(id, Member { connection: connection.clone(), credentials: None, _session: session });
        connection
    }

    /// Starts to watch a cluster, or gives a watched one new credentials.
    pub fn add(&mut self, world: &mut World, id: ClusterId, credentials: Credentials) -> ClusterClient {
        let old = self.members.get(&id).and_then(|member| Some((member, member.credentials.as_ref()?)));
        if let Some((member, _)) = old.filter(|(_, old)| **old == credentials) {
            return member.connection.clone();
        }
        if !old.is_some_and(|(_, old)| old.is_same_cluster(&credentials)) {
            world.clusters.insert(id.clone(), ClusterFacts::default());
        }
        let (containers, keys) = (self.containers.subscribe(), credentials.clone());
        let clients = move || {
            let routes = keys.address().map(|(host, port)| containers.borrow().routes(&host, port));
            routes.iter().flatten().filter_map(|route| keys.client(route)).collect()
        };
        let (connection, session) = cluster::open(clients, User::Administrator, self.sender.observations(&id));
        self.members
            .insert(id, Member { connection: connection.clone(), credentials: Some(credentials), _session: session });
        self.unsaved = true;
        connection
    }

    pub fn on_kubeconfig(
        &mut self,
        world: &mut World,
        manager: &ClusterId,
        cluster: &NamespacedName,
        lookup: Lookup,
        now: Timestamp,
    ) {
        let mut followers = self.followers.iter_mut();
        let Some((_, follower)) = followers.find(|((id, key, _), _)| id == manager && key == cluster) else { return };
        follower.answered = true;
        let Some(facts) = world.clusters.get_mut(manager) else { return };
        facts.observe(ClusterUpdate::Gap(gap(cluster), lookup.as_ref().err().cloned()), now);
        match lookup {
            Ok(Some(credentials)) => {
                // After a move the same cluster turns up under another management cluster, and keeps its identity.
                let known = self.credentials().find(|(_, known)| known.is_same_cluster(&credentials));
                let id = known.map_or_else(|| manager.child(cluster), |(id, _)| id.clone());
                facts.managed.insert(cluster.clone(), id.clone());
                self.add(world, id, credentials);
            }
            Ok(None) => {}
            Err(why) => tracing::warn!("{}: {why}", gap(cluster)),
        }
    }

    /// Follows the Clusters that exist, and returns the facts of the clusters that have ended.
    pub fn reconcile(&mut self, world: &mut World, now: Timestamp) -> Vec<(ClusterId, ClusterFacts)> {
        self.merge_twins(world);
        let mut wanted = BTreeMap::new();
        for (id, facts) in &mut world.clusters {
            let Some(connection) = self.connection(id).filter(|_| facts.connection == ConnectionState::Reachable)
            else {
                continue;
            };
            let clusters = facts.capi.clusters().filter(|cluster| self.follows && facts.capi.is_real(cluster));
            wanted.extend(clusters.map(|cluster| {
                (
                    (id.clone(), cluster.key(), (cluster.uid.clone(), cluster.control_plane_initialized)),
                    connection.clone(),
                )
            }));
            facts.managed.retain(|key, id| facts.capi.cluster(key).is_some() || self.members.contains_key(id));
        }
        for (manager, cluster, _) in self.followers.keys().filter(|key| !wanted.contains_key(key)) {
            world.clusters.get_mut(manager).map(|facts| facts.gaps.remove(&gap(cluster)));
        }
        converge(&mut self.followers, wanted, |(manager, cluster, _), connection| {
            let (sender, manager, key) = (self.sender.clone(), manager.clone(), cluster.clone());
            let announce = move |lookup| {
                sender.send(EngineEvent::Kubeconfig { manager: manager.clone(), cluster: key.clone(), lookup })
            };
            Follower {
                answered: false,
                _task: spawn(cluster::follow_kubeconfig(connection, cluster.clone(), announce)),
            }
        });

        let ended: Vec<_> = self.members.keys().filter(|id| world.has_ended(id, now)).cloned().collect();
        ended
            .into_iter()
            .inspect(|id| tracing::info!("{id} is gone"))
            .filter_map(|id| self.remove(world, &id).map(|facts| (id, facts)))
            .collect()
    }

    fn remove(&mut self, world: &mut World, id: &ClusterId) -> Option<ClusterFacts> {
        self.members.remove(id);
        self.unsaved = true;
        world.clusters.remove(id)
    }

    /// One cluster can be reached by two addresses, as when deflake runs in a cluster that manages itself. The shorter identity stays.
    fn merge_twins(&mut self, world: &mut World) {
        let mut by_uid: BTreeMap<String, Vec<ClusterId>> = BTreeMap::new();
        for (id, facts) in &world.clusters {
            if let Some(uid) = &facts.uid {
                by_uid.entry(uid.clone()).or_default().push(id.clone());
            }
        }
        for mut twins in by_uid.into_values() {
            twins.sort_by_key(|id| id.as_str().len());
            let Some((kept, others)) = twins.split_first() else { continue };
            for twin in others {
                self.remove(world, twin);
                let references = world.clusters.values_mut().flat_map(|facts| facts.managed.values_mut());
                references.filter(|id| *id == twin).for_each(|id| *id = kept.clone());
            }
        }
    }
}

fn gap(cluster: &NamespacedName) -> String {
    format!("Cluster {cluster} is not followed")
}
