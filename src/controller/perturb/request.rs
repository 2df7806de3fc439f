//! Turns an admission request into the write that a trigger sees, and words a refusal as the API server would.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::ResourceExt;
use kube::core::Status;
use kube::core::admission::Operation;
use kube::core::response::{StatusDetails, reason};
use serde_json::json;

use crate::guards::{Request, RequestExt};
use crate::plan::{ClusterRole, Verb, Write, changed_fields};
use crate::util::tasks::now;

/// `None` for a dry run, and for deflake's own writes.
pub(super) fn write_of(request: &Request, cluster: ClusterRole) -> Option<Write> {
    let named_manager = request.options.as_ref().and_then(|options| options.0["fieldManager"].as_str());
    let is_own = named_manager == Some(crate::cluster::FIELD_MANAGER);
    let verb = match request.operation {
        _ if request.dry_run || is_own => return None,
        Operation::Create => Verb::Create,
        Operation::Update => Verb::Update,
        Operation::Delete => Verb::Delete,
        Operation::Connect => return None,
    };
    let versions = request.old_object.as_ref().zip(request.object.as_ref());
    let object = request.object_ref();
    Some(Write {
        time: now(),
        cluster,
        user: request.service_account().map(|account| account.to_string()).or(request.user_info.username.clone())?,
        manager: named_manager.map(String::from).or_else(|| recorded_manager(request)),
        verb,
        kind: object.kind,
        namespace: object.namespace,
        name: object.name,
        changes: versions.map(|(old, new)| changed_fields(&json!(old), &json!(new))).unwrap_or_default(),
        deleting: request.deleted_at().is_some(),
    })
}

/// The API server has named the manager after the client, and stamped its entry, before it asks a webhook. A stamp counts whole seconds,
/// so a manager's second write within one leaves no trace.
fn recorded_manager(request: &Request) -> Option<String> {
    let stored = request.old_object.as_ref().map(ResourceExt::managed_fields).unwrap_or_default();
    let is_fresh =
        |new: &&ManagedFieldsEntry| !stored.iter().any(|old| (&old.manager, &old.time) == (&new.manager, &new.time));
    let fresh = || request.object.iter().flat_map(ResourceExt::managed_fields).filter(is_fresh);
    // A copy of an object brings the entries of its original.
    let latest = fresh().map(|entry| &entry.time).max()?;
    let managers: BTreeSet<_> = fresh().filter(|entry| entry.time == *latest).map(|entry| &entry.manager).collect();
    managers.first().copied().filter(|_| managers.len() == 1)?.clone()
}

/// Clients decide by the reason and `Retry-After` whether to try again, so these are the real ones.
pub(super) fn refusal(code: u16, request: &Request) -> Status {
    let resource = [&request.resource.resource, &request.resource.group].map(String::as_str).join(".");
    let conflict = format!(
        "Operation cannot be fulfilled on {} {:?}: the object has been modified; please apply your changes to the latest version and try again",
        resource.trim_end_matches('.'),
        request.name
    );
    match code {
        409 => Status::failure(&conflict, reason::CONFLICT),
        429 => {
            let details: Option<StatusDetails> = serde_json::from_value(json!({"retryAfterSeconds": 1})).ok();
            Status {
                details,
                ..Status::failure("Too many requests, please try again later.", reason::TOO_MANY_REQUESTS)
            }
        }
        _ => Status::failure("Internal error occurred: the request could not be completed", reason::INTERNAL_ERROR),
    }
    .with_code(code)
}
