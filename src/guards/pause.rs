//! Keeps providers from acting on a paused Cluster.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Operation, Request};
use crate::facts::{ClusterFacts, ClusterHistory, Json};

/// A reconcile that began before the pause may go on writing for this long.
const IN_FLIGHT: SignedDuration = SignedDuration::from_secs(15);

/// What a provider is doing that a paused Cluster forbids.
pub(super) fn forbidden_verb(request: &Request, facts: &ClusterFacts, now: Timestamp) -> Option<&'static str> {
    let subject = request.reference();
    // A ClusterResourceSet applies to paused Clusters by design, and the Cluster itself must be free to be unpaused.
    if !facts.providers.includes(&request.account()?)
        || subject.api_group == "addons.cluster.x-k8s.io"
        || subject.kind == "Cluster"
    {
        return None;
    }
    // clusterctl marks an object only after it has paused the Cluster, whether or not that news has arrived.
    let paused_since = facts
        .capi
        .history(&request.cluster())
        .and_then(ClusterHistory::paused_since)
        .or(request.is_moving().then_some(now))?;
    let settled = now.duration_since(paused_since) >= IN_FLIGHT;
    match request.operation {
        Operation::Update if request.sub_resource == "status" => {
            works_on_deletion(request, facts.on_server_clock(paused_since), settled)
                .then_some("work on the deletion of")
        }
        Operation::Update => (settled && changes_spec(request)).then_some("change the spec of"),
        Operation::Create => settled.then_some("create"),
        Operation::Delete => settled.then_some("delete"),
        Operation::Connect => None,
    }
}

/// Adding a finalizer is allowed, and a defaulting webhook may fill in the spec of that same write.
fn changes_spec(request: &Request) -> bool {
    let finalizers = |object: &Value| object.items("metadata.finalizers").len();
    request.object["spec"] != request.old_object["spec"]
        && finalizers(&request.object) <= finalizers(&request.old_object)
}

/// Older CAPD writes a machine's status just before it destroys the container, and gives up if that write fails.
fn works_on_deletion(request: &Request, paused_since: Timestamp, settled: bool) -> bool {
    let Some(deleted) = request.old_object.time("metadata.deletionTimestamp") else { return false };
    if reports_the_pause(&request.object) {
        return false;
    }
    let (old, new) = (substance(&request.old_object["status"]), substance(&request.object["status"]));
    if old == new || settled {
        return old != new;
    }
    // The last write of an ordinary reconcile can land on an object that a quick move has just deleted. That does no harm, except
    // where it may destroy something or shows that the controller has set about the deletion.
    let deleted_in_pause = request.is_moving() || deleted.as_second() >= paused_since.as_second();
    let mentions = |status: &Value| status.to_string().matches(r#""reason":"Deleting""#).count();
    deleted_in_pause && (request.subject().group().starts_with("infrastructure.") || mentions(&new) > mentions(&old))
}

/// Whether a condition other than Paused gives the pause as its reason. Metal3 writes one, and the Ready summary changes with it.
fn reports_the_pause(object: &Value) -> bool {
    let lists = ["status.conditions", "status.v1beta2.conditions", "status.deprecated.v1beta1.conditions"];
    lists.into_iter().flat_map(|path| object.items(path)).any(|condition| {
        condition["type"] != "Paused" && condition["status"] == "False" && condition.text("reason").contains("Pause")
    })
}

/// A status without what a controller that honours the pause may write: the Paused condition, and the generation that it saw.
fn substance(status: &Value) -> Value {
    match status {
        Value::Object(fields) => {
            let kept = fields
                .iter()
                .filter(|(name, _)| *name != "observedGeneration")
                .map(|(name, field)| (name.clone(), substance(field)));
            let kept: serde_json::Map<_, _> = kept.filter(|(_, field)| !field.is_null()).collect();
            if kept.is_empty() { Value::Null } else { kept.into() }
        }
        Value::Array(items) => {
            let kept: Vec<_> = items.iter().filter(|item| item["type"] != "Paused").map(substance).collect();
            if kept.is_empty() { Value::Null } else { kept.into() }
        }
        other => other.clone(),
    }
}
