//! Which of a Cluster's deleting objects cannot go before another has.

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

    /// Those that wait for no other.
    pub fn deepest(&self) -> impl Iterator<Item = &'a CapiView> {
        let mut waiting = HashSet::new();
        for lower in &self.deleting {
            // By address, because hashing names would take most of the time.
            waiting.extend(self.directly_above(lower).filter(|upper| !ptr::eq(*upper, *lower)).map(ptr::from_ref));
        }
        if self.deleting.len() > 1 {
            waiting.extend(self.cluster.map(ptr::from_ref));
        }
        let has_workers = self.deleting.iter().any(|view| view.is_worker());
        let waits =
            move |view: &CapiView| waiting.contains(&ptr::from_ref(view)) || (has_workers && waits_for_workers(view));
        self.deleting.iter().copied().filter(move |view| !waits(view))
    }

    /// Its owners, and the object whose infrastructure it is.
    fn directly_above(&self, lower: &CapiView) -> impl Iterator<Item = &'a CapiView> {
        let owners = lower.owners.iter().filter_map(|owner| self.by_uid.get(&*owner.uid));
        owners.chain(self.by_infrastructure.get(&lower.object)).copied()
    }

    /// The objects that wait for the blocker, the nearest first and the Cluster last.
    pub fn waiting_above(&self, blocker: &'a CapiView) -> Vec<&'a CapiView> {
        let mut path = vec![blocker];
        while let Some(lower) = path.last().copied().filter(|lower| !lower.is_cluster() && path.len() < MAX_LINKS) {
            let for_workers = if lower.is_worker() { &self.waiting_for_workers[..] } else { &[] };
            let uppers =
                self.directly_above(lower).chain(for_workers.iter().copied()).filter(|upper| !upper.is_cluster());
            // Owner references can form a ring.
            let Some(upper) = uppers.chain(self.cluster).find(|upper| path.iter().all(|seen| seen.uid != upper.uid))
            else {
                break;
            };
            path.push(upper);
        }
        path.split_off(1)
    }
}
