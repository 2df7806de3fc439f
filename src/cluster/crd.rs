//! Reads the parts of a `CustomResourceDefinition` that deflake needs, without keeping its large schema.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, GroupVersionKind};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::Value;

use super::calls::decoded::Decoded;
use super::{ApiError, get_opt, resource_of};
use crate::facts::{View, WebhookConfigView};

#[derive(Clone, Debug, Default)]
pub(super) struct CrdSummary {
    pub conversion_webhook: Option<WebhookConfigView>,
    /// Where to read the CRD's objects. `None` if the CRD serves no version.
    pub resource: Option<ApiResource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    group: String,
    names: Names,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Names {
    kind: String,
    plural: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    name: String,
    served: bool,
    storage: bool,
}

impl View for CrdSummary {
    fn decode(crd: &Value) -> Option<Self> {
        let spec = Spec::deserialize(&crd["spec"]).unwrap_or_default();
        Some(Self { conversion_webhook: WebhookConfigView::decode(crd), resource: spec.preferred_resource() })
    }
}

impl Spec {
    /// Prefers the storage version, because reading it needs no conversion webhook, which is down whenever its provider is.
    fn preferred_resource(&self) -> Option<ApiResource> {
        let served = self.versions.iter().filter(|version| version.served);
        let version = served.max_by_key(|version| version.storage)?;
        let kind = GroupVersionKind::gvk(&self.group, &version.name, &self.names.kind);
        Some(ApiResource::from_gvk_with_plural(&kind, &self.names.plural))
    }
}

pub(crate) fn crd_resource() -> ApiResource {
    resource_of::<CustomResourceDefinition>()
}

/// The name of the CRD that defines a resource.
pub(super) fn crd_name(resource: &ApiResource) -> String {
    format!("{}.{}", resource.plural, resource.group)
}

/// A CRD that does not exist gives an empty summary.
pub(super) async fn read_crd(client: &Client, name: &str) -> Result<CrdSummary, ApiError> {
    let crds = Api::<Decoded<CrdSummary>>::all_with(client.clone(), &crd_resource());
    let crd = get_opt(&crds, name).await?;
    Ok(crd.and_then(|crd| crd.view).unwrap_or_default())
}
