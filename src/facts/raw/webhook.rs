//! The fields that deflake reads of a webhook configuration, a CRD and an `EndpointSlice`.

use serde::Deserialize;
use serde_json::Value;

use super::meta::{AnyObject, ObjectMeta, ObjectReference};
use super::or_none;

/// A mutating or validating webhook configuration, which has `webhooks`, or a CRD, which has `spec`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WebhookConfiguration<'a> {
    #[serde(borrow)]
    pub metadata: ObjectMeta<'a>,
    pub webhooks: Vec<AdmissionWebhook<'a>>,
    pub spec: CrdSpec<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AdmissionWebhook<'a> {
    pub name: &'a str,
    pub failure_policy: &'a str,
    pub client_config: ClientConfig<'a>,
    pub rules: Value,
    pub object_selector: Value,
    pub namespace_selector: Value,
    pub match_conditions: Vec<AnyObject>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClientConfig<'a> {
    pub service: Option<ServiceReference<'a>>,
    pub url: &'a str,
    pub ca_bundle: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceReference<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    #[serde(deserialize_with = "or_none")]
    pub port: Option<u16>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CrdSpec<'a> {
    #[serde(borrow)]
    pub versions: Vec<CrdVersion<'a>>,
    pub conversion: Conversion<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CrdVersion<'a> {
    pub name: &'a str,
    pub served: bool,
    pub storage: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Conversion<'a> {
    #[serde(borrow)]
    pub webhook: ConversionWebhook<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConversionWebhook<'a> {
    #[serde(borrow)]
    pub client_config: ClientConfig<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndpointSlice<'a> {
    #[serde(borrow)]
    pub metadata: ObjectMeta<'a>,
    pub ports: Vec<EndpointPort<'a>>,
    pub endpoints: Vec<Endpoint<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndpointPort<'a> {
    pub name: &'a str,
    #[serde(deserialize_with = "or_none")]
    pub port: Option<u16>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint<'a> {
    #[serde(borrow)]
    pub addresses: Vec<&'a str>,
    pub conditions: EndpointConditions,
    pub target_ref: ObjectReference<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndpointConditions {
    /// Not a `bool`, because the API defines an absent value as ready.
    pub ready: Value,
}
