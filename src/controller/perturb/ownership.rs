//! Decides which clusters are the wrapped command's own. Another job on the same Docker engine creates kind clusters too, and those
//! must never be perturbed.
//!
//! kind runs the `docker` command to create a node and to run kubeadm in it. So a cluster is the command's if one of the command's
//! processes is seen with its first node as an argument.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::facts::{ClusterId, Container, World};
use crate::util::processes::tree_of;
use crate::util::tasks::{Task, reconcile_map, spawn};

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// `kubeadm init` alone takes some seconds, and begins within this time of the node's start.
const LOOK_FOR: Duration = Duration::from_mins(2);

#[derive(Default)]
pub(super) struct Ownership {
    /// By the ID of each first node's container: its cluster, whether that is proven to be the command's, and the task that looks.
    claims: BTreeMap<String, (String, Arc<OnceLock<()>>, Task)>,
}

impl Ownership {
    pub fn reconcile(&mut self, world: &World, command: &Arc<OnceLock<i32>>) {
        let first_nodes = world.docker.containers.values().filter(|container| container.is_kind_control_plane());
        let by_id = first_nodes.map(|container| (container.id.clone(), container)).collect();
        reconcile_map(&mut self.claims, by_id, |_, Container { name, cluster, .. }| {
            let proof = Arc::default();
            let task = spawn(look_for(name.clone(), command.clone(), Arc::clone(&proof)));
            (cluster.clone(), proof, task)
        });
    }

    /// The clusters at the top of the command's trees of clusters. The user named the home cluster as the command's.
    pub fn roots(&self) -> BTreeSet<ClusterId> {
        let proven = self.claims.values().filter(|(_, proof, _)| proof.get().is_some());
        proven.map(|(cluster, ..)| ClusterId::root_named(cluster)).chain([ClusterId::home()]).collect()
    }
}

async fn look_for(node: String, command: Arc<OnceLock<i32>>, proof: Arc<OnceLock<()>>) {
    let is_named = || command.get().into_iter().flat_map(|id| tree_of(*id)).any(|it| it.arguments.contains(&node));
    let look = async {
        while !is_named() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        let _ = proof.set(());
    };
    let _ = tokio::time::timeout(LOOK_FOR, look).await;
}
