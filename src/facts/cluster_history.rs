//! What has happened to one Cluster in one management cluster. It outlives the objects, because a move deletes them.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{CapiView, ClusterId};
use crate::api::ObjectRef;

const MAX_VIOLATIONS: usize = 16;
/// A ClusterResourceSet ignores the pause, so as a Cluster moves out it can create the binding again, to be deleted as an orphan.
const MOVING_OUT: SignedDuration = SignedDuration::from_secs(10);
/// The pause guard can see a write before the watch has brought the pause that forbids it.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Guard {
    Pause,
    Ordering,
}

/// A write that a guard objected to. A controller's retries are one incident.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct GuardViolation {
    pub guard: Guard,
    pub object: ObjectRef,
    /// The service account, as `namespace/name`.
    pub controller: String,
    /// A verb that takes the object, such as "delete".
    pub verb: String,
    /// False in observe mode.
    pub denied: bool,
    /// The object is a machine pool, or a machine of one.
    pub in_machine_pool: bool,
    pub first: Timestamp,
    pub last: Timestamp,
}

#[derive(Clone, Debug)]
pub(crate) struct Pause {
    /// When deflake first saw it.
    pub since: Timestamp,
    /// The Cluster was created paused, as it is on the target of a move.
    pub from_birth: bool,
    pub lifted: Option<Timestamp>,
    /// When the source of this move was paused, which identifies the move on both of its sides. `World::join` fills it in.
    pub move_began: Option<Timestamp>,
}

/// A CAPD machine whose deletion began while its Cluster was paused.
#[derive(Clone, Debug)]
pub(crate) struct DeletedMachine {
    pub object: ObjectRef,
    pub time: Timestamp,
    /// The name of the infrastructure provider's machine pool that owns it.
    pub pool: Option<String>,
    /// That pool's deletion, during the same pause. The pool's controller then removes the containers that are left.
    pub pool_deleted: Option<(ObjectRef, Timestamp)>,
}

#[derive(Debug, Default)]
pub(crate) struct ClusterHistory {
    /// Fixed when there is first something to report, so that a diagnosis keeps its name while the Cluster moves.
    pub id: Option<ClusterId>,
    /// The latest pause. It stays unlifted if the Cluster is deleted while paused.
    pub pause: Option<Pause>,
    /// When the Cluster was seen to be created.
    pub arrived: Option<Timestamp>,
    /// When it was last seen to start deleting, or to go.
    pub left: Option<Timestamp>,
    /// When any of its objects last appeared, started deleting or went.
    pub progress: Option<Timestamp>,
    pub worker_gone: Option<Timestamp>,
    /// By container.
    pub deleted_while_paused: BTreeMap<String, DeletedMachine>,
    /// When its binding was created, unless that was as the Cluster left.
    pub binding_appeared: Option<Timestamp>,
    /// Such a binding went, and it was not clusterctl that took it. The times are those of its coming and its going.
    pub binding_vanished: Option<(ObjectRef, Timestamp, Timestamp)>,
    pub violations: Vec<GuardViolation>,
    pub(super) touched: Timestamp,
}

/// Such as `DockerMachinePool`, as opposed to the core `MachinePool`.
fn is_infrastructure_pool(kind: &str) -> bool {
    kind.strip_suffix("MachinePool").is_some_and(|provider| !provider.is_empty())
}

impl ClusterHistory {
    pub fn paused_since(&self) -> Option<Timestamp> {
        self.pause.as_ref().filter(|pause| pause.lifted.is_none()).map(|pause| pause.since)
    }

    pub(super) fn is_notable(&self) -> bool {
        !self.violations.is_empty() || self.binding_vanished.is_some() || !self.deleted_while_paused.is_empty()
    }

    /// Takes in one object's change. `live` is false during a list, which shows what is there but not when it came.
    pub(super) fn observe(&mut self, old: Option<&CapiView>, new: Option<&CapiView>, live: bool, now: Timestamp) {
        let Some(view) = new.or(old) else { return };
        let old = old.filter(|old| old.uid == view.uid);
        let (appeared, gone) = (live && old.is_none(), new.is_none());
        let began_deleting = old.is_some_and(|old| old.deleted.is_none()) && (gone || view.deleted.is_some());
        if appeared || gone || began_deleting {
            self.progress = Some(now);
        }
        if gone && view.is_worker() {
            self.worker_gone = Some(now);
        }
        if view.is_cluster() {
            self.observe_cluster(view, old.is_none(), appeared, now);
            if gone || began_deleting {
                (self.left, self.binding_appeared, self.binding_vanished) = (Some(now), None, None);
            }
        } else if view.is_binding() && appeared {
            self.binding_appeared = self.left.is_none_or(|left| now.duration_since(left) > MOVING_OUT).then_some(now);
        } else if view.is_binding() && gone && live && !view.moving {
            self.binding_vanished = self.binding_appeared.map(|appeared| (view.object.clone(), appeared, now));
        } else if let Some(container) = view.container().filter(|_| began_deleting && self.paused_since().is_some()) {
            let pool =
                view.owners.iter().find(|owner| is_infrastructure_pool(&owner.kind)).map(|owner| owner.name.clone());
            let machine = DeletedMachine { object: view.object.clone(), time: now, pool, pool_deleted: None };
            self.deleted_while_paused.insert(container, machine);
        } else if is_infrastructure_pool(&view.object.kind) && began_deleting && self.paused_since().is_some() {
            let machines = self.deleted_while_paused.values_mut();
            for machine in machines.filter(|machine| machine.pool.as_ref() == Some(&view.object.name)) {
                machine.pool_deleted = Some((view.object.clone(), now));
            }
        }
    }

    fn observe_cluster(&mut self, cluster: &CapiView, is_new: bool, appeared: bool, now: Timestamp) {
        if is_new {
            self.pause = None;
            self.deleted_while_paused.clear();
        }
        if appeared {
            self.arrived = Some(now);
        }
        match (cluster.paused, self.paused_since(), &mut self.pause) {
            (true, None, pause) => {
                *pause = Some(Pause { since: now, from_birth: appeared, lifted: None, move_began: None });
                // What happened in an earlier pause belongs to that pause's diagnosis.
                self.deleted_while_paused.clear();
                self.violations.retain(|violation| {
                    violation.guard != Guard::Pause || now.duration_since(violation.first) <= WATCH_LAG
                });
            }
            (false, Some(_), Some(pause)) => pause.lifted = Some(now),
            _ => {}
        }
    }

    pub(super) fn record(&mut self, violation: GuardViolation) {
        let same = |old: &&mut GuardViolation| {
            (old.guard, &old.object, &old.controller, &old.verb)
                == (violation.guard, &violation.object, &violation.controller, &violation.verb)
                && violation.first.duration_since(old.last).as_mins() < 5
        };
        match self.violations.iter_mut().find(same) {
            Some(old) => old.last = violation.last,
            None => self.violations.push(violation),
        }
        if self.violations.len() > MAX_VIOLATIONS {
            self.violations.remove(0);
        }
    }
}
