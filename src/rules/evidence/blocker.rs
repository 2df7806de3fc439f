//! Finds a Cluster's blocker: the deepest of its objects that is not ready or, during a deletion, not gone.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use crate::api::{EvidenceItem, EvidenceKind, Link, ObjectRef};
use crate::facts::{CapiView, ClusterFacts, NamespacedName, UnreadyKind};
use crate::rules::deletion_order::DeletionOrder;
use crate::util::text::list;

/// No real tree of objects is this deep, so a longer chain of owners is a cycle.
const MAX_DEPTH: usize = 8;

pub(crate) struct Blocker<'a> {
    pub view: &'a CapiView,
    facts: &'a ClusterFacts,
}

/// A Cluster's objects, linked by owner references and by `infrastructureRef`, `controlPlaneRef` and `configRef`.
struct Tree<'a> {
    members: Vec<&'a CapiView>,
    /// By kind and name, because an owner reference has no namespace.
    by_name: HashMap<(&'a str, &'a str), &'a CapiView>,
    referrers: HashMap<&'a ObjectRef, &'a CapiView>,
}

impl<'a> Tree<'a> {
    fn of(facts: &'a ClusterFacts, cluster: &NamespacedName) -> Self {
        let mut members: Vec<_> = facts.capi.objects_of(cluster).collect();
        let mut referrers = HashMap::new();
        for view in members.clone() {
            for reference in view.infrastructure.iter().chain(&view.control_plane_or_config) {
                referrers.insert(reference, view);
                // An object gets its cluster's label only once a controller has reconciled its referrer.
                members.extend(facts.capi.get(reference).filter(|referenced| referenced.cluster.is_empty()));
            }
        }
        let by_name = members.iter().map(|view| ((&*view.object.kind, &*view.object.name), *view)).collect();
        Self { members, by_name, referrers }
    }

    /// The object's parent, that one's parent, and so on.
    fn ancestors(&self, view: &'a CapiView) -> impl Iterator<Item = &'a CapiView> {
        let parent = |view: &&'a CapiView| {
            let owner = || view.owners.iter().find_map(|owner| self.by_name.get(&(&*owner.kind, &*owner.name)));
            self.referrers.get(&view.object).or_else(owner).copied()
        };
        std::iter::successors(Some(view), parent).skip(1).take(MAX_DEPTH)
    }

    /// `None` if the object is ready. One with an empty status counts only if an object that is not ready refers to it.
    fn unreadiness(&self, view: &CapiView) -> Option<UnreadyKind> {
        let is_awaited = || self.referrers.get(&view.object).is_some_and(|referrer| referrer.unready.is_some());
        match &view.unready {
            Some(unready) => Some(unready.kind),
            None => (view.has_empty_status && is_awaited()).then_some(UnreadyKind::InProgress),
        }
    }

    fn deepest_unready(&self) -> Option<&'a CapiView> {
        let unready: Vec<_> = self.members.iter().filter_map(|view| Some((self.unreadiness(view)?, *view))).collect();
        // An object's conditions repeat those of the objects below it.
        let not_waiting = unready.iter().filter(|(kind, _)| *kind != UnreadyKind::Waiting);
        let repeating: HashSet<_> =
            not_waiting.flat_map(|(_, view)| self.ancestors(view)).map(|view| &view.object).collect();
        let own = unready.into_iter().filter(|(_, view)| !repeating.contains(&view.object));
        let best = own.min_by_key(|(kind, view)| {
            (*kind, self.provisioning_order(view), Reverse(self.ancestors(view).count()), view.has_empty_status)
        });
        best.map(|(_, view)| view)
    }

    /// A Cluster's infrastructure comes first, then its control plane, and then its workers, which wait for both.
    fn provisioning_order(&self, view: &'a CapiView) -> u8 {
        let Some(cluster) = self.members.iter().find(|view| view.is_cluster()) else { return 0 };
        let is_or_is_below = |reference: &Option<ObjectRef>| {
            self.ancestors(view).chain([view]).any(|view| Some(&view.object) == reference.as_ref())
        };
        if view.is_cluster() {
            3
        } else if is_or_is_below(&cluster.infrastructure) {
            0
        } else if is_or_is_below(&cluster.control_plane_or_config) {
            1
        } else {
            2
        }
    }
}

impl<'a> Blocker<'a> {
    /// `None` if all the Cluster's objects are ready, and none is deleting.
    pub fn find(facts: &'a ClusterFacts, cluster: &NamespacedName) -> Option<Self> {
        let tree = Tree::of(facts, cluster);
        let deleting = DeletionOrder::new(&tree.members).blockers().find(|view| !view.moving);
        Some(Self { view: deleting.or_else(|| tree.deepest_unready())?, facts })
    }

    /// A Machine is the blocker if its infrastructure and its bootstrap config are ready, and so what it waits for is on its Node.
    pub(super) fn is_machine(&self) -> bool {
        self.view.is_machine()
    }

    /// Whether its controller reports what went wrong.
    pub fn reports_an_error(&self) -> bool {
        self.view.unready.as_ref().is_some_and(|unready| unready.kind == UnreadyKind::Error)
    }

    pub(super) fn item(&self) -> EvidenceItem {
        let CapiView { object, deleted, unready, finalizers, stage, last_progress, .. } = self.view;
        let (time, state) = match (deleted, unready, stage) {
            (Some(deleted), _, Some((_, detail))) if !detail.is_empty() => {
                (Some(*deleted), format!("is deleting, with finalizer {}: {detail}", list(finalizers)))
            }
            (Some(deleted), ..) => {
                (Some(*deleted), format!("is deleting, and is held by finalizer {}", list(finalizers)))
            }
            (None, Some(unready), _) => (Some(unready.condition_since), format!("is not ready: {}", unready.condition)),
            (None, None, _) => (*last_progress, "is not ready, and its controller has written no condition".into()),
        };
        let outage = match self.facts.webhook_service_of(object) {
            Some(service) if self.facts.is_scaled_to_zero(service) => {
                format!(". Its controller has no Pod behind Service {service}")
            }
            Some(service) if self.facts.artifacts.is_none() && !self.facts.has_ready_endpoint(service) => {
                format!(". Its controller has no ready Pod behind Service {service}")
            }
            _ => String::new(),
        };
        let link = Link::new(time, object.clone(), format!("{object} {state}{outage}"));
        EvidenceItem::new(EvidenceKind::Blocker, Link { log: self.facts.dump_of(object), ..link })
    }
}
