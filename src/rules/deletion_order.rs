//! Works out which of a Cluster's deleting objects wait for which. An owner waits for the objects that it owns, an object for its
//! infrastructure, the control plane for the workers, and the Cluster for everything.

use std::collections::{HashMap, HashSet};
use std::ptr;

use crate::api::{MAX_LINKS, ObjectRef};
use crate::facts::{CapiView, Stage};

/// Indexes the deleting objects, because a Cluster can have thousands and each is looked up from the others.
pub(super) struct DeletionOrder<'a> {
    deleting: Vec<&'a CapiView>,
    by_uid: HashMap<&'a str, &'a CapiView>,
    /// By the infrastructure object that each refers to.
    by_infrastructure: HashMap<&'a ObjectRef, &'a CapiView>,
    waiting_for_workers: Vec<&'a CapiView>,
    cluster: Option<&'a CapiView>,
    pub control_plane: Option<&'a CapiView>,
}

fn is_control_plane(view: &CapiView) -> bool {
    view.object.api_group.starts_with("controlplane.")
}

fn waits_for_workers(view: &CapiView) -> bool {
    is_control_plane(view) || (view.in_control_plane && view.waits_in(Stage::PreTerminateHook))
}

impl<'a> DeletionOrder<'a> {
    /// `members` are the objects that belong to one Cluster, whether or not they are deleting.
    pub fn new(members: &[&'a CapiView]) -> Self {
        let deleting: Vec<_> = members.iter().copied().filter(|view| view.deleted.is_some()).collect();
        let views = || deleting.iter().copied();
        Self {
            by_uid: views().map(|view| (view.uid.as_str(), view)).collect(),
            by_infrastructure: views().filter_map(|view| Some((view.infrastructure.as_ref()?, view))).collect(),
            waiting_for_workers: views().filter(|view| waits_for_workers(view)).collect(),
            cluster: views().find(|view| view.is_cluster()),
            control_plane: views().find(|view| is_control_plane(view)),
            deleting,
        }
    }

    /// Returns the blockers: the deleting objects that wait for no other deleting object.
    pub fn blockers(&self) -> impl Iterator<Item = &'a CapiView> {
        let mut waiting = HashSet::new();
        for awaited in &self.deleting {
            // Objects are compared by address, because hashing names would take most of the time.
            waiting
                .extend(self.direct_waiters(awaited).filter(|waiter| !ptr::eq(*waiter, *awaited)).map(ptr::from_ref));
        }
        if self.deleting.len() > 1 {
            waiting.extend(self.cluster.map(ptr::from_ref));
        }
        let has_workers = self.deleting.iter().any(|view| view.is_worker());
        let waits =
            move |view: &CapiView| waiting.contains(&ptr::from_ref(view)) || (has_workers && waits_for_workers(view));
        self.deleting.iter().copied().filter(move |view| !waits(view))
    }

    /// The objects that wait directly for `awaited`: its owners, and the object whose `infrastructureRef` names it.
    fn direct_waiters(&self, awaited: &CapiView) -> impl Iterator<Item = &'a CapiView> {
        let owners = awaited.owners.iter().filter_map(|owner| self.by_uid.get(&*owner.uid));
        owners.chain(self.by_infrastructure.get(&awaited.object)).copied()
    }

    /// The objects that wait for the blocker, the nearest first and the Cluster last.
    pub fn waiting_for(&self, blocker: &'a CapiView) -> Vec<&'a CapiView> {
        let mut path = vec![blocker];
        let mut awaited = blocker;
        while !awaited.is_cluster() && path.len() < MAX_LINKS {
            let control_plane = if awaited.is_worker() { &self.waiting_for_workers[..] } else { &[] };
            let waiters = self.direct_waiters(awaited).chain(control_plane.iter().copied());
            let mut waiters = waiters.filter(|waiter| !waiter.is_cluster()).chain(self.cluster);
            // Owner references can form a cycle, so objects that are already on the path are skipped.
            let Some(waiter) = waiters.find(|waiter| path.iter().all(|seen| seen.uid != waiter.uid)) else { break };
            path.push(waiter);
            awaited = waiter;
        }
        path.split_off(1)
    }
}
