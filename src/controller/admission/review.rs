//! Decodes an `AdmissionReview`, and encodes the response to it.

use http::StatusCode;
use json_patch::jsonptr::PointerBuf;
use json_patch::{Patch, PatchOperation, RemoveOperation};
use kube::api::DynamicObject;
use kube::core::admission::{AdmissionResponse, AdmissionReview};
use kube::core::response::reason;
use serde::Deserialize;

use super::handler::AdmissionOutcome;
use crate::guards::Request;

pub(super) type Review = AdmissionReview<DynamicObject>;

/// The one field that a response cannot do without.
#[derive(Deserialize)]
struct UidOnlyReview {
    request: UidOnlyRequest,
}

#[derive(Deserialize)]
struct UidOnlyRequest {
    uid: String,
}

pub(super) fn decode_request(body: &[u8]) -> Option<Request> {
    serde_json::from_slice::<Review>(body).ok()?.try_into().ok()
}

/// Allows a request that `decode_request` could not read. Returns `None` if not even its UID can be read.
pub(super) fn allow_unreadable(body: &[u8]) -> Option<Review> {
    let review: UidOnlyReview = serde_json::from_slice(body).ok()?;
    // This is kube's only constructor that needs no decoded request.
    let mut response = AdmissionResponse::invalid("");
    response.uid = review.request.uid;
    response.allowed = true;
    response.result = kube::core::Status::default();
    Some(response.into_review())
}

/// Applies the outcome to `allowed`, which is the plain response that allows the request.
pub(super) fn encode_outcome(allowed: AdmissionResponse, outcome: AdmissionOutcome) -> Review {
    let response = match outcome {
        AdmissionOutcome::Allow | AdmissionOutcome::WouldDeny => allowed,
        AdmissionOutcome::Deny(message) => {
            let mut denied = allowed.deny(message);
            denied.result.code = StatusCode::FORBIDDEN.as_u16();
            denied.result.reason = reason::FORBIDDEN.into();
            denied
        }
        AdmissionOutcome::Refuse(status) => {
            let mut refused = allowed.deny("");
            refused.result = *status;
            refused
        }
        AdmissionOutcome::DropFinalizers => {
            let finalizers = PointerBuf::from_tokens(["metadata", "finalizers"]);
            let patch = Patch(vec![PatchOperation::Remove(RemoveOperation { path: finalizers })]);
            allowed.clone().with_patch(patch).unwrap_or(allowed)
        }
    };
    response.into_review()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::with;

    /// A review as kube-apiserver sends it, with its nulls.
    fn review() -> Value {
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
            "uid": "u1", "operation": "CREATE", "namespace": "ns", "name": "probe", "dryRun": true,
            "kind": {"group": "", "version": "v1", "kind": "ConfigMap"},
            "resource": {"group": "", "version": "v1", "resource": "configmaps"},
            "userInfo": {"username": "admin", "groups": ["system:masters"], "extra": {"key": ["value"]}},
            "object": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "probe", "creationTimestamp": null}},
            "oldObject": null,
            "options": {"apiVersion": "meta.k8s.io/v1", "kind": "CreateOptions", "dryRun": ["All"]},
        }})
    }

    fn respond(outcome: AdmissionOutcome) -> Review {
        let request = decode_request(review().to_string().as_bytes()).unwrap();
        encode_outcome(AdmissionResponse::from(&request), outcome)
    }

    #[test]
    fn a_denial_is_a_403_with_the_message() {
        let status = json!({"code": 403, "reason": "Forbidden", "message": "paused"});
        let response = json!({"uid": "u1", "allowed": false, "status": status});
        assert_eq!(
            json!(respond(AdmissionOutcome::Deny("paused".into()))),
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
        );
    }

    #[test]
    fn the_shield_allows_the_write_with_a_patch_that_removes_the_finalizers() {
        let response = respond(AdmissionOutcome::DropFinalizers).response.unwrap();
        assert!(response.allowed);
        assert_eq!(json!(response)["patchType"], "JSONPatch");
        assert_eq!(response.patch.unwrap(), br#"[{"op":"remove","path":"/metadata/finalizers"}]"#);
    }

    #[test]
    fn a_request_with_an_unreadable_object_is_allowed() {
        let body = with(review(), "request.object.metadata.labels", json!(7)).to_string();
        assert!(decode_request(body.as_bytes()).is_none());
        assert_eq!(json!(allow_unreadable(body.as_bytes())), json!(respond(AdmissionOutcome::Allow)));
        assert!(allow_unreadable(b"{}").is_none());
    }
}
