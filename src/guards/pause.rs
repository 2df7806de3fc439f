//! The pause guard keeps providers from changing the objects of a paused Cluster.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::core::admission::Operation;
use serde_json::{Map, Value};

use super::{ADDONS_GROUP, Request, RequestExt};
use crate::facts::{ClusterFacts, ClusterHistory, Json};

/// A reconcile that began before the pause may keep writing for this long.
const IN_FLIGHT_GRACE_PERIOD: SignedDuration = SignedDuration::from_secs(15);
/// Where a status keeps its conditions, across Cluster API's versions.
const CONDITION_LISTS: [&str; 3] = ["conditions", "v1beta2.conditions", "deprecated.v1beta1.conditions"];

/// Returns what the provider is doing, such as "delete", if the pause forbids it.
pub(super) fn forbidden_verb(request: &Request, facts: &ClusterFacts, now: Timestamp) -> Option<&'static str> {
    // A ClusterResourceSet applies to paused Clusters by design, and the Cluster itself must stay writable to be unpaused.
    let is_exempt = request.kind.group == ADDONS_GROUP || request.kind.kind == "Cluster";
    if is_exempt || !facts.providers.includes(&request.service_account()?) {
        return None;
    }
    let paused_since = match facts.capi.history(&request.cluster()).and_then(ClusterHistory::paused_since) {
        Some(paused_since) => paused_since,
        // clusterctl sets the delete-for-move annotation only after pausing the Cluster, so the Cluster is paused even if the watch has
        // not shown that yet.
        None if request.has_delete_for_move_annotation() => now,
        None => return None,
    };
    let grace_has_ended = now.duration_since(paused_since) >= IN_FLIGHT_GRACE_PERIOD;
    match request.operation {
        Operation::Update if request.sub_resource.as_deref() == Some("status") => {
            let is_forbidden = advances_deletion(request, facts.to_server_time(paused_since), grace_has_ended);
            is_forbidden.then_some("work on the deletion of")
        }
        Operation::Update if grace_has_ended && changes_spec(request) => Some("change the spec of"),
        Operation::Create if grace_has_ended => Some("create"),
        Operation::Delete if grace_has_ended => Some("delete"),
        _ => None,
    }
}

/// A write that adds a finalizer does not count, because a defaulting webhook may fill in the spec of that same write.
fn changes_spec(request: &Request) -> bool {
    let Some(old) = &request.old_object else { return false };
    let Some(new) = &request.object else { return false };
    new.data["spec"] != old.data["spec"] && new.finalizers().len() <= old.finalizers().len()
}

/// Whether a status write is a step in deleting the object. Older CAPD (the Docker provider) writes a machine's status just
/// before it destroys the container, and stops if that write fails.
fn advances_deletion(request: &Request, paused_since: Timestamp, grace_has_ended: bool) -> bool {
    let Some(deleted_at) = request.deleted_at() else { return false };
    let Some(old) = &request.old_object else { return false };
    let Some(new) = &request.object else { return false };
    if reports_the_pause(&new.data["status"]) {
        return false;
    }
    let old_status = without_pause_bookkeeping(&old.data["status"]);
    let new_status = without_pause_bookkeeping(&new.data["status"]);
    if old_status == new_status {
        return false;
    }
    if grace_has_ended {
        return true;
    }
    // The last write of an ordinary reconcile can land on an object that a quick move has just deleted. That is harmless,
    // unless the provider may go on to destroy infrastructure, or the write shows that the controller has begun the deletion.
    let deleted_while_paused =
        request.has_delete_for_move_annotation() || deleted_at.as_second() >= paused_since.as_second();
    let is_infrastructure = request.kind.group.starts_with("infrastructure.");
    let begins_deletion = count_deleting_reasons(&new_status) > count_deleting_reasons(&old_status);
    deleted_while_paused && (is_infrastructure || begins_deletion)
}

/// Counts the conditions whose reason is Deleting, wherever in the status they are.
fn count_deleting_reasons(status: &Value) -> usize {
    status.to_string().matches(r#""reason":"Deleting""#).count()
}

/// Whether a condition other than Paused gives the pause as its reason. The Metal3 provider writes such a condition, which changes
/// Ready too. That write only acknowledges the pause, so it is allowed.
fn reports_the_pause(status: &Value) -> bool {
    CONDITION_LISTS.into_iter().flat_map(|path| status.items(path)).any(|condition| {
        condition["type"] != "Paused" && condition["status"] == "False" && condition.text("reason").contains("Pause")
    })
}

/// Removes what a controller that honours the pause may still write: the Paused condition and `observedGeneration`.
/// Objects and lists that end up empty become null, so that they compare equal to absent ones.
fn without_pause_bookkeeping(status: &Value) -> Value {
    match status {
        Value::Object(fields) => {
            let mut kept = Map::new();
            for (name, field) in fields {
                let field = without_pause_bookkeeping(field);
                if name != "observedGeneration" && !field.is_null() {
                    kept.insert(name.clone(), field);
                }
            }
            if kept.is_empty() { Value::Null } else { kept.into() }
        }
        Value::Array(items) => {
            let kept: Vec<_> =
                items.iter().filter(|item| item["type"] != "Paused").map(without_pause_bookkeeping).collect();
            if kept.is_empty() { Value::Null } else { kept.into() }
        }
        other => other.clone(),
    }
}
