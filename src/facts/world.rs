//! Holds the facts of every watched cluster. A Cluster's objects are in its management cluster while its Nodes are in the workload
//! cluster, so `World::join` copies some facts from one to the other. `manager` in this file means a management cluster.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{
    CapiView, ClusterFacts, ClusterId, ConnectionState, Container, DockerFacts, ImageName, NamespacedName, Observation,
    Pressure, Update,
};

/// How long a cluster with no Cluster object may be unreachable before it counts as ended.
/// A load balancer's reload takes up to a minute.
const MAX_UNREACHABLE: SignedDuration = SignedDuration::from_secs(120);

#[derive(Debug, Default)]
pub(crate) struct World {
    pub clusters: BTreeMap<ClusterId, ClusterFacts>,
    pub docker: DockerFacts,
    pub host_pressure: Pressure,
    pub perturbations: Vec<crate::api::PerturbationResult>,
}

impl World {
    pub fn observe(&mut self, Observation { time, source, update }: Observation) {
        match update {
            Update::ClusterAdded(id) => {
                let mut facts = ClusterFacts::default();
                // The user named this cluster, so it is expected to be up already.
                facts.should_answer = id == ClusterId::home();
                self.clusters.insert(id, facts);
            }
            Update::ClusterRemoved(id) => drop(self.clusters.remove(&id)),
            Update::DuplicateCluster { duplicate, original } => {
                self.clusters.remove(&duplicate);
                for id in self.clusters.values_mut().flat_map(|facts| facts.managed.values_mut()) {
                    if *id == duplicate {
                        *id = original.clone();
                    }
                }
            }
            // A watch can still deliver an event just after its cluster was removed.
            Update::Cluster(id, update) => {
                if let Some(facts) = self.clusters.get_mut(&id) {
                    facts.apply(update, time, source);
                }
            }
            Update::DockerAccess(access) => self.docker.access = access,
            Update::Containers(containers) => self.docker.set_containers(containers),
            Update::ContainerExited(exit) => self.docker.record_exit(exit),
            Update::HostPressure(pressure) => self.host_pressure = pressure,
            Update::Perturbations(results) => self.perturbations = results,
        }
    }

    /// Copies onto each cluster what its management cluster knows about it.
    /// The copy is kept when `clusterctl move` takes the objects away.
    pub fn join(&mut self) {
        self.forget_ended_clusters();
        self.copy_machines();
        self.copy_cluster_phases();
        self.assign_history_ids();
        self.identify_moves();
    }

    fn forget_ended_clusters(&mut self) {
        let watched: BTreeSet<_> = self.clusters.keys().cloned().collect();
        for facts in self.clusters.values_mut().filter(|facts| facts.connection == ConnectionState::Reachable) {
            facts.managed.retain(|key, id| facts.capi.cluster(key).is_some() || watched.contains(id));
        }
    }

    /// Gives each cluster the `preLoadImages` of its machines. A machine whose object is gone is kept while its Node exists.
    fn copy_machines(&mut self) {
        let mut machines: BTreeMap<ClusterId, BTreeMap<String, BTreeSet<ImageName>>> = BTreeMap::new();
        for (manager, facts) in &self.clusters {
            for machine in facts.capi.objects() {
                if let Some(container) = machine.container() {
                    let of_cluster = machines.entry(facts.id_of(manager, &machine.cluster_key())).or_default();
                    of_cluster.entry(container).or_default().extend(facts.capi.preloads_of(machine).cloned());
                }
            }
        }
        for (id, facts) in &mut self.clusters {
            let mut current = machines.remove(id).unwrap_or_default();
            for (node, preloads) in std::mem::take(&mut facts.preloads_by_node) {
                if facts.node(&node).is_some() {
                    current.entry(node).or_insert(preloads);
                }
            }
            facts.preloads_by_node = current;
        }
    }

    /// Tells each cluster whether its control plane is initialized, and whether its Cluster object is being deleted.
    fn copy_cluster_phases(&mut self) {
        let mut phases = Vec::new();
        for (manager, facts) in &self.clusters {
            for cluster in facts.capi.clusters() {
                let id = facts.id_of(manager, &cluster.key());
                // A self-hosted cluster is not marked as deleting, because deleting its own Cluster object never finishes, and deflake
                // must go on diagnosing it.
                if id != *manager {
                    phases.push((id, cluster.control_plane_initialized, cluster.is_being_deleted()));
                }
            }
        }
        for (id, initialized, deleting) in phases {
            if let Some(facts) = self.clusters.get_mut(&id) {
                facts.should_answer |= initialized;
                facts.deleting = deleting;
            }
        }
    }

    /// Sets the cluster ID of each history that has something to report, once, so that its diagnoses keep their names during a move.
    fn assign_history_ids(&mut self) {
        for (manager, facts) in &mut self.clusters {
            let unnamed = facts.capi.histories().filter(|(_, history)| history.id.is_none() && history.is_notable());
            let ids: Vec<_> = unnamed.map(|(key, _)| (key.clone(), facts.diagnosed_id_of(manager, key))).collect();
            for (key, id) in ids {
                facts.capi.histories.entry(key).or_default().id = Some(id);
            }
        }
    }

    /// Sets `move_began` on each new pause. `clusterctl move` pauses the Cluster in the source cluster, and then creates it paused in
    /// the target. Both pauses get the time of the first, which shows that they belong to the same move.
    fn identify_moves(&mut self) {
        let mut new_pauses = Vec::new();
        for (manager, facts) in &self.clusters {
            for (cluster, history) in facts.capi.histories() {
                if let Some(pause) = history.pause.as_ref().filter(|pause| pause.move_began.is_none()) {
                    new_pauses.push((pause.since, pause.created_paused, manager.clone(), cluster.clone()));
                }
            }
        }
        new_pauses.sort();
        for (since, created_paused, manager, cluster) in new_pauses {
            let began = self.current_move_began(&cluster, created_paused).unwrap_or(since);
            let history = self.clusters.get_mut(&manager).and_then(|facts| facts.capi.histories.get_mut(&cluster));
            if let Some(pause) = history.and_then(|history| history.pause.as_mut()) {
                pause.move_began = Some(began);
            }
        }
    }

    /// If a move has this Cluster paused in some management cluster, returns the time at which that move began.
    fn current_move_began(&self, cluster: &NamespacedName, created_paused: bool) -> Option<Timestamp> {
        let mut began = None;
        for facts in self.clusters.values() {
            let Some(pause) = facts.capi.history(cluster).and_then(|history| history.pause.as_ref()) else { continue };
            // A pause in a management cluster that the Cluster has left is from an earlier move. The exception is a Cluster that was
            // created paused, because the watch event of its arrival can come after that of its deletion from the source.
            let is_source = created_paused || facts.capi.cluster(cluster).is_some();
            if pause.unpaused.is_none() && is_source {
                began = began.max(pause.move_began);
            }
        }
        began
    }

    /// Whether a test cluster has ended: no Cluster object describes it, and it is not coming back.
    pub fn has_ended(&self, id: &ClusterId, now: Timestamp) -> bool {
        if *id == ClusterId::home() {
            return false;
        }
        let Some(facts) = self.clusters.get(id) else { return false };
        let mut managers = self.clusters.iter().filter(|(_, manager)| manager.connection == ConnectionState::Reachable);
        let has_cluster_object = managers.any(|(manager_id, manager)| {
            manager.capi.clusters().any(|cluster| manager.id_of(manager_id, &cluster.key()) == *id)
        });
        if has_cluster_object {
            return false;
        }
        // Docker reports the deletion seconds before the connection is seen to fail, and a run can end within those seconds.
        if self.docker.is_cluster_deleted(id.name()) {
            return true;
        }
        let ConnectionState::Unreachable { since, .. } = facts.connection else { return false };
        // While one of its nodes runs, the cluster may come back, however long that takes.
        let is_lost = now.duration_since(since) >= MAX_UNREACHABLE && !self.docker.runs_a_node_of(id.name());
        facts.deleting || is_lost
    }

    /// The containers of one of this management cluster's Clusters: its load balancer and its CAPD machines, running or not.
    pub fn containers_of(&self, manager: &ClusterId, cluster: &NamespacedName) -> impl Iterator<Item = &Container> {
        let objects = self.clusters.get(manager).into_iter().flat_map(|facts| facts.capi.objects_of(cluster));
        let names = objects.filter_map(CapiView::container).chain([format!("{}-lb", cluster.name)]);
        let containers = names.filter_map(|name| self.docker.containers.get(&name));
        containers.filter(|container| container.cluster == cluster.name)
    }

    /// The running containers that are nodes of this cluster. deflake runs commands in no other container.
    pub fn node_containers<'a>(&'a self, id: &'a ClusterId) -> impl Iterator<Item = &'a Container> {
        let facts = self.clusters.get(id);
        self.docker.containers.values().filter(move |container| {
            let Some(facts) = facts else { return false };
            if !container.is_running_node() {
                return false;
            }
            let node = facts.node(&container.name);
            if *id == ClusterId::home() {
                // The name of the home cluster is unknown, so only a Node's provider ID shows that a container belongs to it.
                let ids = [
                    format!("docker:////{}", container.name),
                    format!("kind://docker/{}/{}", container.cluster, container.name),
                ];
                return node.is_some_and(|node| ids.contains(&node.provider_id));
            }
            container.cluster == id.name()
                && (id.is_root() || node.is_some() || facts.preloads_by_node.contains_key(&container.name))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::facts::{ClusterUpdate, ContainerExit};
    use crate::testing::{Scene, capi, deleting, node, time};

    fn workload() -> ClusterId {
        ClusterId::home().child(&NamespacedName::new("ns", "c1"))
    }

    #[test]
    fn node_containers_are_only_the_clusters_own_nodes() {
        let mut scene = Scene::new();
        scene
            .capi(&capi("DockerMachine", "m1", json!({})))
            .inside(workload())
            .node(&node("joined", &[]))
            .node(&node("foreign", &[]));
        let container = |name: &str, cluster: &str, role: &str| Container {
            name: name.into(),
            cluster: cluster.into(),
            role: role.into(),
            running: true,
            ..Container::default()
        };
        scene.world.docker.set_containers(vec![
            container("c1-m1", "c1", "control-plane"),
            container("joined", "c1", "worker"),
            container("c1-lb", "c1", "external-load-balancer"),
            container("stale", "c1", "worker"),
            container("foreign", "other", "worker"),
        ]);
        scene.world.join();

        let names = |id| scene.world.node_containers(&id).map(|container| container.name.clone()).collect::<Vec<_>>();
        assert_eq!(names(workload()), ["c1-m1", "joined"]);
        assert!(names(ClusterId::home()).is_empty());
    }

    #[test]
    fn a_cluster_that_manages_itself_keeps_its_name_and_is_not_marked_as_deleting() {
        let mut scene = Scene::new();
        let key = NamespacedName::new("ns", "c1");
        scene.capi(&deleting(capi("Cluster", "c1", json!({})), 0));
        scene.world.clusters.get_mut(&ClusterId::home()).unwrap().managed.insert(key.clone(), ClusterId::home());
        scene.world.join();
        assert!(!scene.facts().deleting);
        assert_eq!(scene.scope().cluster_id(&key), workload());
    }

    #[test]
    fn an_unreachable_kind_cluster_is_kept_while_its_node_runs() {
        let mut scene = Scene::new();
        let id = ClusterId::root_named("k");
        scene.inside(id.clone()).observe(ClusterUpdate::Unreachable("refused".into()));
        let node =
            Container { cluster: "k".into(), role: "control-plane".into(), running: true, ..Container::default() };
        scene.world.docker.set_containers(vec![node]);
        assert!(!scene.world.has_ended(&id, time(1000)));
    }

    #[test]
    fn a_cluster_outlives_a_restart_of_its_nodes_but_not_their_removal() {
        let mut scene = Scene::new();
        scene.inside(workload()).observe(ClusterUpdate::Unreachable("refused".into()));
        scene.world.docker.record_exit(ContainerExit {
            name: "n".into(),
            cluster: "c1".into(),
            time: time(0),
            code: None,
        });
        let stopped = Container { cluster: "c1".into(), role: "control-plane".into(), ..Container::default() };
        for (containers, ended) in [(vec![stopped], false), (vec![], true)] {
            scene.world.docker.set_containers(containers);
            assert_eq!(scene.world.has_ended(&workload(), time(1)), ended);
        }
    }

    #[test]
    fn a_cluster_that_is_paused_in_two_management_clusters_is_in_one_move_even_if_its_arrival_was_not_seen() {
        let mut scene = Scene::new();
        for (second, manager) in [(10, ClusterId::home()), (20, workload())] {
            scene.inside(manager).at(second).capi(&capi("Cluster", "c1", json!({})));
            scene.capi(&capi("Cluster", "c1", json!({"paused": true}))).world.join();
            let pause = scene.facts().capi.history(&NamespacedName::new("ns", "c1")).unwrap().pause.as_ref().unwrap();
            assert_eq!(pause.move_began, Some(time(10)));
        }
    }

    #[test]
    fn a_kind_cluster_ends_with_its_containers_before_its_connection_fails() {
        let mut scene = Scene::new();
        let id = ClusterId::root_named("k");
        scene.inside(id.clone()).observe(ClusterUpdate::Reachable { uid: None }).world.docker.set_containers(vec![]);
        assert!(!scene.world.has_ended(&id, time(1)));

        scene.world.docker.record_exit(ContainerExit {
            name: "k-control-plane".into(),
            cluster: "k".into(),
            time: time(0),
            code: None,
        });
        assert!(scene.world.has_ended(&id, time(1)));
    }

    #[test]
    fn a_moved_cluster_ends_after_being_unreachable_for_long_and_a_deleted_one_at_once() {
        for (paused, ends_at_once) in [(true, false), (false, true)] {
            let cluster = deleting(capi("Cluster", "c1", json!({"paused": paused})), 0);
            let mut scene = Scene::new();
            scene.capi(&cluster).inside(workload()).observe(ClusterUpdate::Unreachable("refused".into())).world.join();
            assert!(!scene.world.has_ended(&workload(), time(1000)), "its Cluster object still exists");

            scene.inside(ClusterId::home()).remove_capi(&cluster).world.join();
            assert_eq!(scene.world.has_ended(&workload(), time(119)), ends_at_once);
            assert!(scene.world.has_ended(&workload(), time(120)));
        }
    }
}
