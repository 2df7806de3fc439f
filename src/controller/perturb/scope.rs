//! Keeps the perturber's list of clusters up to date with the facts, and tells it of each new node.

use std::collections::{BTreeMap, BTreeSet};

use super::ownership::Ownership;
use super::{Perturber, role_of};
use crate::facts::{ClusterId, ConnectionState, Container, World};
use crate::node::docker::Docker;
use crate::plan::ClusterRole;

pub(in crate::controller) struct PerturbationScope {
    pub perturber: Perturber,
    ownership: Ownership,
    /// The IDs of the containers that have been seen to start, or were running before the command.
    started: BTreeSet<String>,
    /// The kind clusters that are watched, and are not known to be the command's.
    foreign: BTreeSet<ClusterId>,
}

impl PerturbationScope {
    pub fn new(perturber: Perturber) -> Self {
        Self { perturber, ownership: Ownership::default(), started: BTreeSet::new(), foreign: BTreeSet::new() }
    }

    pub fn reconcile(&mut self, world: &World, docker: Option<&Docker>) {
        self.ownership.reconcile(world, &self.perturber.0.command);
        let roots = self.ownership.roots();
        let (own, foreign): (Vec<_>, Vec<_>) = world.clusters.keys().partition(|id| roots.contains(&id.root()));
        self.foreign.extend(foreign.into_iter().filter(|id| id.is_root()).cloned());
        self.foreign.retain(|id| !roots.contains(id));

        let nodes_of = |id| world.node_containers(id).map(|node| (node.name.clone(), node.id.clone())).collect();
        let clusters: BTreeMap<_, _> =
            own.iter().filter(|id| is_the_only_connection(id, world)).map(|id| ((*id).clone(), nodes_of(id))).collect();
        self.perturber.set_clusters(clusters, docker.cloned());

        let has_begun = self.perturber.0.command.get().is_some();
        for node in world.docker.containers.values().filter(|container| container.is_running_node()) {
            let role = role_of_node(node, &roots, &own, world);
            // A node that ran before the command began has not started on its behalf.
            if !has_begun {
                self.started.insert(node.id.clone());
            } else if let Some(role) = role
                && self.started.insert(node.id.clone())
            {
                self.perturber.on_node_start(node, role);
            }
        }
    }

    /// Whether every cluster that is known by now has the webhook.
    pub fn covers(&self, world: &World) -> bool {
        world.clusters.iter().all(|(id, facts)| {
            matches!(facts.connection, ConnectionState::Unreachable { .. })
                || (facts.capi.is_synced() && self.perturber.is_registered_in(id))
        })
    }

    pub fn gaps(&self) -> impl Iterator<Item = String> {
        self.foreign.iter().map(|id| format!("Did not perturb {id}: no process of the command was seen to create it"))
    }
}

/// A cluster that manages itself is reached a second time, until its answer shows that it is the same one. That connection would
/// replace the first one's webhook with its own, and then be dropped.
fn is_the_only_connection(id: &ClusterId, world: &World) -> bool {
    let facts = &world.clusters[id];
    let mut above = world.clusters.iter().filter(|(other, _)| other.as_str().len() < id.as_str().len());
    facts.has_answered && !above.any(|(_, other)| other.uid.is_some() && other.uid == facts.uid)
}

/// `None` unless the node is in one of the command's clusters. A CAPD node starts before its cluster can be watched.
fn role_of_node(
    node: &Container,
    roots: &BTreeSet<ClusterId>,
    own: &[&ClusterId],
    world: &World,
) -> Option<ClusterRole> {
    let kind_cluster = ClusterId::root_named(&node.cluster);
    if !node.cluster.is_empty() && roots.contains(&kind_cluster) {
        return Some(role_of(&kind_cluster));
    }
    let has_its_machine = |manager: &&ClusterId| {
        let mut clusters = world.clusters.get(*manager).into_iter().flat_map(|facts| facts.capi.clusters());
        clusters.any(|cluster| world.containers_of(manager, &cluster.key()).any(|it| it.id == node.id))
    };
    own.iter().any(has_its_machine).then_some(ClusterRole::Workload)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::{ClusterUpdate, NamespacedName, Observation, Update};
    use crate::plan::Plan;
    use crate::testing::time;

    #[test]
    fn a_second_connection_to_a_cluster_that_manages_itself_never_gets_the_webhook() {
        let home = ClusterId::home();
        let [itself, other] = ["itself", "other"].map(|name| home.child(&NamespacedName::new("ns", name)));
        let (mut world, mut scope) = (World::default(), PerturbationScope::new(Perturber::new(Plan::default(), None)));
        for (id, uid, expected) in [(home, "a", true), (itself, "a", false), (other, "b", true)] {
            world.observe(Observation::new(time(0), Update::ClusterAdded(id.clone())));
            scope.reconcile(&world, None);
            assert!(!scope.perturber.may_perturb(&id));
            world.observe(Observation::of_cluster(time(0), &id, ClusterUpdate::Reachable { uid: Some(uid.into()) }));
            scope.reconcile(&world, None);
            assert_eq!(scope.perturber.may_perturb(&id), expected, "{id}");
        }
    }
}
