//! Admission decisions. Whatever is unknown is allowed.

mod match_spec;
mod ordering;
mod pause;
mod request;
mod shield;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use serde_json::Value;

pub(crate) use self::match_spec::{GuardKind, WebhookMatchSpec};
pub(crate) use self::request::{Operation, Request};
use crate::api::ObjectRef;
use crate::facts::{ClusterFacts, Guard, Json, NamespacedName};

const MAX_REMEMBERED: usize = 10_000;

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Allow,
    DropFinalizers,
    /// To be denied if `PendingDenial::stands`.
    Object(PendingDenial),
}

#[derive(Debug, PartialEq)]
pub(crate) struct PendingDenial {
    pub guard: Guard,
    pub cluster: NamespacedName,
    pub object: ObjectRef,
    pub controller: String,
    pub verb: &'static str,
    pub in_machine_pool: bool,
}

impl PendingDenial {
    /// The watches lag, and a provider writes the moment its Cluster is unpaused. So the Cluster, read afresh, has the last word.
    pub fn stands(&self, cluster: Option<&Value>) -> bool {
        match self.guard {
            Guard::Pause => cluster.is_some_and(|cluster| cluster.flag("spec.paused")),
            Guard::Ordering => cluster.is_none_or(|cluster| cluster.time("metadata.deletionTimestamp").is_none()),
        }
    }

    /// What the controller finds in its log.
    pub fn message(&self) -> String {
        let Self { cluster, object, controller, verb, .. } = self;
        let why = match self.guard {
            Guard::Pause => format!("Cluster {cluster} is paused"),
            Guard::Ordering => format!("a move created it ahead of Cluster {cluster}, which is on its way"),
        };
        format!("deflake did not let {controller} {verb} {object}, because {why}. See `kubectl get flakediagnoses`.")
    }
}

/// One management cluster's guards, and the little that they remember.
#[derive(Debug, Default)]
pub(crate) struct Guards {
    early_bindings: ordering::EarlyBindings,
    marked: shield::Marked,
}

impl Guards {
    pub fn decide(&mut self, webhook: GuardKind, request: &Request, facts: &ClusterFacts, now: Timestamp) -> Verdict {
        let object = request.reference();
        let (guard, verb) = match webhook {
            _ if request.dry_run => return Verdict::Allow,
            GuardKind::Shield if self.marked.drops_finalizers(request, now) => return Verdict::DropFinalizers,
            GuardKind::Pause => (Guard::Pause, pause::forbidden_verb(request, facts, now)),
            GuardKind::Ordering if object.kind == "ClusterResourceSetBinding" => {
                (Guard::Ordering, self.early_bindings.is_premature_deletion(request, facts, now).then_some("delete"))
            }
            _ => return Verdict::Allow,
        };
        verb.zip(request.account()).map_or(Verdict::Allow, |(verb, account)| {
            Verdict::Object(PendingDenial {
                guard,
                cluster: request.cluster(),
                object,
                controller: account.to_string(),
                verb,
                in_machine_pool: request.is_in_machine_pool(),
            })
        })
    }
}
