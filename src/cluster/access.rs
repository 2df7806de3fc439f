//! Checks RBAC permissions at startup, so that all missing permissions are reported in one message.

use futures::future::try_join_all;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::{Event, Node, Pod};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ApiResource;
use kube::{Api, Client};

use super::{ApiError, crd_resource, create, resource_of};
use crate::api::FlakeDiagnosis;

#[derive(Debug, thiserror::Error)]
pub(crate) enum AccessError {
    #[error("missing permissions: {}. Install the chart's roles (deploy/deflake.yaml has them too) and bind them to this user.", .0.join("; "))]
    Missing(Vec<String>),
    #[error("cannot check permissions: {0}")]
    Review(#[from] ApiError),
}

/// The verbs that deflake needs on one resource, in all namespaces.
struct Permission {
    resource: ApiResource,
    verbs: &'static [&'static str],
}

fn read_permissions() -> Vec<Permission> {
    let watch = |resource| Permission { resource, verbs: &["list", "watch"] };
    vec![
        watch(resource_of::<Node>()),
        watch(resource_of::<Pod>()),
        watch(resource_of::<Event>()),
        watch(resource_of::<EndpointSlice>()),
        watch(resource_of::<MutatingWebhookConfiguration>()),
        watch(resource_of::<ValidatingWebhookConfiguration>()),
        Permission { resource: crd_resource(), verbs: &["get", "list", "watch"] },
    ]
}

pub(crate) async fn check_read_access(client: &Client) -> Result<(), AccessError> {
    check(client, &read_permissions()).await
}

pub(crate) async fn check_controller_access(client: &Client) -> Result<(), AccessError> {
    let mut permissions = read_permissions();
    permissions
        .push(Permission { resource: resource_of::<FlakeDiagnosis>(), verbs: &["list", "create", "patch", "delete"] });
    check(client, &permissions).await
}

async fn check(client: &Client, permissions: &[Permission]) -> Result<(), AccessError> {
    let checks = permissions.iter().map(|permission| describe_missing(client, permission));
    let missing: Vec<_> = try_join_all(checks).await?.into_iter().flatten().collect();
    if missing.is_empty() { Ok(()) } else { Err(AccessError::Missing(missing)) }
}

/// Returns a text such as "list, watch on nodes", or `None` if every verb is allowed.
async fn describe_missing(client: &Client, permission: &Permission) -> Result<Option<String>, ApiError> {
    let mut denied = Vec::new();
    for &verb in permission.verbs {
        if !is_allowed(client, &permission.resource, verb).await? {
            denied.push(verb);
        }
    }
    if denied.is_empty() {
        return Ok(None);
    }
    Ok(Some(format!("{} on {}", denied.join(", "), permission.resource.plural)))
}

async fn is_allowed(client: &Client, resource: &ApiResource, verb: &str) -> Result<bool, ApiError> {
    let attributes = ResourceAttributes {
        group: Some(resource.group.clone()),
        resource: Some(resource.plural.clone()),
        verb: Some(verb.into()),
        ..ResourceAttributes::default()
    };
    let review = SelfSubjectAccessReview {
        spec: SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), non_resource_attributes: None },
        ..SelfSubjectAccessReview::default()
    };
    let review = create(&Api::all(client.clone()), &review).await?;
    Ok(review.status.is_some_and(|status| status.allowed))
}
