//! Turns an admission request into the write that a trigger sees, and words a refusal as the API server would.

use kube::core::Status;
use kube::core::admission::Operation;
use kube::core::response::{StatusDetails, reason};
use serde_json::json;

use crate::guards::{Request, RequestExt};
use crate::plan::{ClusterRole, Verb, Write, changed_fields};
use crate::util::tasks::now;

/// `None` for a dry run, and for deflake's own writes.
pub(super) fn write_of(request: &Request, cluster: ClusterRole) -> Option<Write> {
    let is_own =
        request.options.as_ref().is_some_and(|options| options.0["fieldManager"] == crate::cluster::FIELD_MANAGER);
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
        verb,
        kind: object.kind,
        namespace: object.namespace,
        name: object.name,
        changes: versions.map(|(old, new)| changed_fields(&json!(old), &json!(new))).unwrap_or_default(),
        deleting: request.deleted_at().is_some(),
    })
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
