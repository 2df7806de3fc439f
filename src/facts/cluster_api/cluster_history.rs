//! Records the pauses, deletions and guard violations of one Cluster in one management cluster. The history outlives the
//! objects, because `clusterctl move` deletes them.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::api::ObjectRef;
use crate::facts::{CapiView, ClusterId};

const MAX_VIOLATIONS: usize = 16;
/// How long a new ClusterResourceSetBinding is ignored after its Cluster was deleted from this management cluster. A ClusterResourceSet
/// ignores the pause, so during a move it can create the binding again in the source cluster, where the binding is then deleted as an
/// orphan.
const MOVE_OUT_PERIOD: SignedDuration = SignedDuration::from_secs(10);
/// The pause guard can see a write before the watch has delivered the pause that forbids the write.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(1);
/// A write that repeats within this time is a retry of the same violation.
const RETRY_WINDOW: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Guard {
    /// Denies a provider's changes to the objects of a paused Cluster.
    Pause,
    /// Denies the deletion of a ClusterResourceSetBinding that a move created before its Cluster.
    Ordering,
}

/// A write that a guard denied, or would have denied in observe mode. A controller's retries count as one violation.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct GuardViolation {
    pub guard: Guard,
    pub object: ObjectRef,
    /// The service account that sent the write, as `namespace/name`.
    pub controller: String,
    /// What the write does to the object, worded for use in a sentence, such as "delete".
    pub verb: String,
    /// Whether the write was denied. It is false in observe mode, in which the guards allow every write.
    pub denied: bool,
    /// The object is a machine pool, or a machine of one.
    pub in_machine_pool: bool,
    pub first: Timestamp,
    pub last: Timestamp,
}

#[derive(Clone, Debug)]
pub(crate) struct Pause {
    /// When deflake first saw the pause.
    pub since: Timestamp,
    /// The Cluster was created paused, as it is on the target of a move.
    pub created_paused: bool,
    /// When the Cluster was unpaused.
    pub unpaused: Option<Timestamp>,
    /// When the move's source Cluster was paused. This time identifies the move in both clusters. `World::join` sets it.
    pub move_began: Option<Timestamp>,
}

/// A CAPD machine whose deletion began while its Cluster was paused.
#[derive(Clone, Debug)]
pub(crate) struct DeletedMachine {
    pub object: ObjectRef,
    pub time: Timestamp,
    /// The name of the infrastructure provider's machine pool that owns the machine.
    pub pool: Option<String>,
    /// That pool's deletion, during the same pause. The pool's controller then removes the containers that are left.
    pub pool_deleted: Option<(ObjectRef, Timestamp)>,
}

#[derive(Debug, Default)]
pub(crate) struct ClusterHistory {
    /// The identity of the cluster in this history's diagnoses. It is set once, when there is first something to report, so that a
    /// diagnosis keeps its name while the Cluster moves.
    pub id: Option<ClusterId>,
    /// The latest pause. Its `unpaused` stays `None` if the Cluster is deleted while paused.
    pub pause: Option<Pause>,
    /// When the Cluster was seen to be created.
    pub created_at: Option<Timestamp>,
    /// When the Cluster was last seen to start deleting or to disappear.
    pub removed_at: Option<Timestamp>,
    /// When any of the Cluster's objects last appeared, started deleting or disappeared.
    pub progress: Option<Timestamp>,
    /// When a worker Machine or a `MachinePool` last disappeared.
    pub worker_gone: Option<Timestamp>,
    /// The key is the name of the machine's container.
    pub deleted_while_paused: BTreeMap<String, DeletedMachine>,
    /// When the Cluster's ClusterResourceSetBinding was created, unless that was within `MOVE_OUT_PERIOD` of the Cluster's deletion.
    pub binding_appeared: Option<Timestamp>,
    /// That binding, if something other than clusterctl deleted it, with the times of its creation and its deletion.
    pub binding_vanished: Option<(ObjectRef, Timestamp, Timestamp)>,
    pub violations: Vec<GuardViolation>,
    /// When this history was last updated.
    pub(crate) touched: Timestamp,
}

/// Whether the kind is a provider's machine pool, such as `DockerMachinePool`, as opposed to the core `MachinePool`.
fn is_infrastructure_pool(kind: &str) -> bool {
    kind.strip_suffix("MachinePool").is_some_and(|provider| !provider.is_empty())
}

impl ClusterHistory {
    pub fn paused_since(&self) -> Option<Timestamp> {
        self.pause.as_ref().filter(|pause| pause.unpaused.is_none()).map(|pause| pause.since)
    }

    /// Whether the history holds anything that a rule may report.
    pub(crate) fn is_notable(&self) -> bool {
        !self.violations.is_empty() || self.binding_vanished.is_some() || !self.deleted_while_paused.is_empty()
    }

    /// Records one object's change. `live` is false during a list, which shows that an object exists but not when it was created.
    pub(crate) fn observe(&mut self, old: Option<&CapiView>, new: Option<&CapiView>, live: bool, now: Timestamp) {
        let Some(view) = new.or(old) else { return };
        let old = old.filter(|old| old.uid == view.uid);
        let appeared = live && old.is_none();
        let gone = new.is_none();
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
                self.removed_at = Some(now);
                self.binding_appeared = None;
                self.binding_vanished = None;
            }
        } else if view.is_binding() && appeared {
            let has_just_left = self.removed_at.is_some_and(|left| now.duration_since(left) <= MOVE_OUT_PERIOD);
            self.binding_appeared = if has_just_left { None } else { Some(now) };
        } else if view.is_binding() && gone && live && !view.moving {
            self.binding_vanished = self.binding_appeared.map(|appeared| (view.object.clone(), appeared, now));
        } else if began_deleting && self.paused_since().is_some() {
            self.observe_deletion_while_paused(view, now);
        }
    }

    fn observe_deletion_while_paused(&mut self, view: &CapiView, now: Timestamp) {
        if let Some(container) = view.container() {
            let owner = view.owners.iter().find(|owner| is_infrastructure_pool(&owner.kind));
            let pool = owner.map(|owner| owner.name.clone());
            let machine = DeletedMachine { object: view.object.clone(), time: now, pool, pool_deleted: None };
            self.deleted_while_paused.insert(container, machine);
        } else if is_infrastructure_pool(&view.object.kind) {
            for machine in self.deleted_while_paused.values_mut() {
                if machine.pool.as_ref() == Some(&view.object.name) {
                    machine.pool_deleted = Some((view.object.clone(), now));
                }
            }
        }
    }

    fn observe_cluster(&mut self, cluster: &CapiView, is_new: bool, appeared: bool, now: Timestamp) {
        if is_new {
            self.pause = None;
            self.deleted_while_paused.clear();
        }
        if appeared {
            self.created_at = Some(now);
        }
        let was_paused = self.paused_since().is_some();
        if cluster.paused && !was_paused {
            self.pause = Some(Pause { since: now, created_paused: appeared, unpaused: None, move_began: None });
            // What happened in an earlier pause belongs to that pause's diagnosis.
            self.deleted_while_paused.clear();
            self.violations.retain(|violation| {
                violation.guard != Guard::Pause || now.duration_since(violation.first) <= WATCH_LAG
            });
        } else if !cluster.paused
            && was_paused
            && let Some(pause) = &mut self.pause
        {
            pause.unpaused = Some(now);
        }
    }

    pub(crate) fn record(&mut self, violation: GuardViolation) {
        match self.violations.iter_mut().find(|earlier| violation.is_retry_of(earlier)) {
            Some(earlier) => earlier.last = violation.last,
            None => self.violations.push(violation),
        }
        if self.violations.len() > MAX_VIOLATIONS {
            self.violations.remove(0);
        }
    }
}

impl GuardViolation {
    fn is_retry_of(&self, earlier: &Self) -> bool {
        self.guard == earlier.guard
            && self.object == earlier.object
            && self.controller == earlier.controller
            && self.verb == earlier.verb
            && self.first.duration_since(earlier.last) < RETRY_WINDOW
    }
}
