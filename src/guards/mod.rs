//! Admission decisions. Whatever is unknown is allowed.

mod ordering;
mod pause;
mod plan;
mod request;
mod shield;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use serde_json::Value;

pub(crate) use self::plan::{Plan, Webhook};
pub(crate) use self::request::{Operation, Request};
use crate::api::ObjectRef;
use crate::facts::{ClusterFacts, Guard, Json, Key};

const MAX_REMEMBERED: usize = 10_000;

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Allow,
    DropFinalizers,
    /// To be denied if `Objection::stands`.
    Object(Objection),
}

#[derive(Debug, PartialEq)]
pub(crate) struct Objection {
    pub guard: Guard,
    pub cluster: Key,
    pub object: ObjectRef,
    pub controller: String,
    pub deed: &'static str,
    pub in_machine_pool: bool,
}

impl Objection {
    /// The watches lag, and a provider writes the moment its Cluster is unpaused. So the Cluster, read afresh, has the last word.
    pub fn stands(&self, cluster: Option<&Value>) -> bool {
        match self.guard {
            Guard::Pause => cluster.is_some_and(|cluster| cluster.flag("spec.paused")),
            Guard::Ordering => cluster.is_none_or(|cluster| cluster.time("metadata.deletionTimestamp").is_none()),
        }
    }

    /// What the controller finds in its log.
    pub fn message(&self) -> String {
        let Self { cluster, object, controller, deed, .. } = self;
        let why = match self.guard {
            Guard::Pause => format!("Cluster {cluster} is paused"),
            Guard::Ordering => format!("a move created it ahead of Cluster {cluster}, which is on its way"),
        };
        format!("deflake did not let {controller} {deed} {object}, because {why}. See `kubectl get flakediagnoses`.")
    }
}

/// One management cluster's guards, and the little that they remember.
#[derive(Debug, Default)]
pub(crate) struct Guards {
    early_bindings: ordering::EarlyBindings,
    marked: shield::Marked,
}

impl Guards {
    pub fn decide(&mut self, webhook: Webhook, request: &Request, facts: &ClusterFacts, now: Timestamp) -> Verdict {
        let object = request.reference();
        let (guard, deed) = match webhook {
            _ if request.dry_run => return Verdict::Allow,
            Webhook::Shield if self.marked.drops_finalizers(request, now) => return Verdict::DropFinalizers,
            Webhook::Pause => (Guard::Pause, pause::forbidden_deed(request, facts, now)),
            Webhook::Ordering if object.kind == "ClusterResourceSetBinding" => {
                (Guard::Ordering, self.early_bindings.is_premature_deletion(request, facts, now).then_some("delete"))
            }
            _ => return Verdict::Allow,
        };
        deed.zip(request.account()).map_or(Verdict::Allow, |(deed, account)| {
            Verdict::Object(Objection {
                guard,
                cluster: request.cluster(),
                object,
                controller: account.to_string(),
                deed,
                in_machine_pool: request.is_in_machine_pool(),
            })
        })
    }
}
