//! The guards: admission decisions that keep Cluster API's controllers from racing with a pause or a `clusterctl move`.
//!
//! The pause guard denies a provider's changes to the objects of a paused Cluster. The ordering guard denies the deletion of a
//! ClusterResourceSetBinding that a move created before its Cluster. The guards fail open, so a request is allowed whenever something
//! about it is unknown.

mod match_spec;
mod ordering;
mod pause;
mod request;
mod shield;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use kube::api::DynamicObject;

pub(crate) use self::match_spec::{GuardKind, WebhookMatchSpec};
pub(crate) use self::request::{Request, RequestExt};
use crate::api::ObjectRef;
use crate::facts::{ClusterFacts, Guard, NamespacedName};

/// The most objects that one guard tracks in one cluster.
const MAX_TRACKED_OBJECTS: usize = 10_000;
const ADDONS_GROUP: &str = "addons.cluster.x-k8s.io";

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Allow,
    /// Allow the write, and patch it to remove the object's finalizers.
    DropFinalizers,
    /// Deny the write, if a fresh read of the Cluster confirms the denial. See `PendingDenial::is_confirmed_by`.
    Deny(PendingDenial),
}

/// A denial that is based on the watched facts, and must still be checked against the live Cluster.
#[derive(Debug, PartialEq)]
pub(crate) struct PendingDenial {
    pub guard: Guard,
    pub cluster: NamespacedName,
    pub object: ObjectRef,
    /// The service account that sent the write.
    pub controller: String,
    /// What the write does to the object, such as "delete".
    pub verb: &'static str,
    pub in_machine_pool: bool,
}

impl PendingDenial {
    /// Whether the denial still holds for `live_cluster`, the Cluster as just read from the API server. That read is needed because
    /// watches lag, and a provider writes as soon as its Cluster is unpaused.
    pub fn is_confirmed_by(&self, live_cluster: Option<&DynamicObject>) -> bool {
        match self.guard {
            Guard::Pause => live_cluster.is_some_and(|cluster| cluster.data["spec"]["paused"] == true),
            Guard::Ordering => live_cluster.is_none_or(|cluster| cluster.metadata.deletion_timestamp.is_none()),
        }
    }

    /// The message of the denial, which appears in the denied controller's log.
    pub fn message(&self) -> String {
        let Self { cluster, object, controller, verb, .. } = self;
        let reason = match self.guard {
            Guard::Pause => format!("Cluster {cluster} is paused"),
            Guard::Ordering => format!("a move created it ahead of Cluster {cluster}, which is still being moved"),
        };
        format!("deflake did not let {controller} {verb} {object}, because {reason}. See `kubectl get flakediagnoses`.")
    }
}

/// The state of the guards in one management cluster.
#[derive(Debug, Default)]
pub(crate) struct Guards {
    early_bindings: ordering::EarlyBindings,
    marked_objects: shield::MarkedObjects,
}

impl Guards {
    /// Decides a request that came to the webhook of one guard.
    pub fn decide(&mut self, kind: GuardKind, request: &Request, facts: &ClusterFacts, now: Timestamp) -> Verdict {
        if request.dry_run {
            return Verdict::Allow;
        }
        match kind {
            GuardKind::Pause => match pause::forbidden_verb(request, facts, now) {
                Some(verb) => deny(Guard::Pause, verb, request),
                None => Verdict::Allow,
            },
            GuardKind::Ordering => {
                self.early_bindings.observe(request, facts, now);
                if self.early_bindings.is_premature_deletion(request, facts, now) {
                    deny(Guard::Ordering, "delete", request)
                } else {
                    Verdict::Allow
                }
            }
            GuardKind::Shield => {
                self.marked_objects.observe(request, now);
                if self.marked_objects.should_drop_finalizers(request) {
                    Verdict::DropFinalizers
                } else {
                    Verdict::Allow
                }
            }
            GuardKind::Probe => Verdict::Allow,
        }
    }
}

/// Only a service account is ever denied.
fn deny(guard: Guard, verb: &'static str, request: &Request) -> Verdict {
    let Some(account) = request.service_account() else { return Verdict::Allow };
    Verdict::Deny(PendingDenial {
        guard,
        cluster: request.cluster(),
        object: request.object_ref(),
        controller: account.to_string(),
        verb,
        in_machine_pool: request.is_in_machine_pool(),
    })
}
