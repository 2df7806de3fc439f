//! The views of admission and conversion webhooks, and of the endpoints behind their Services.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::ObjectRef;
use crate::facts::raw::meta::ObjectMeta;
use crate::facts::raw::webhook::{AdmissionWebhook, ClientConfig, EndpointSlice, WebhookConfiguration};
use crate::facts::{NamespacedName, View, raw};

pub(crate) const CRD_KIND: &str = "CustomResourceDefinition";
const HTTPS_PORT: u16 = 443;

/// The Service or URL, with its port, that serves a webhook. All of a provider's webhooks share one backend.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Backend {
    Service(NamespacedName, u16),
    /// The host and port of a URL.
    Url(String, u16),
}

/// A webhook configuration, or a CRD with a conversion webhook.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WebhookConfigView {
    /// Where cert-manager's cainjector takes the CA from, if an annotation asks for injection.
    pub injection: Option<Injection>,
    pub webhooks: Vec<Webhook>,
}

/// The object from which cert-manager's cainjector copies the CA into a webhook's `caBundle`.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Injection {
    Certificate(NamespacedName),
    Secret(NamespacedName),
}

/// A webhook that makes the API server reject a request when the call fails. Webhooks with `failurePolicy: Ignore` are left out.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Webhook {
    pub name: String,
    pub backend: Backend,
    /// The `caBundle`, in base64.
    #[serde(skip)]
    pub bundle: String,
    /// Which requests call the webhook. Only deflake's own test calls to the webhook need this, so it is `None` in a recording.
    #[serde(skip)]
    pub trigger: Option<Trigger>,
}

/// Which requests call a webhook.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Trigger {
    /// The webhook's `rules`, `objectSelector` and `namespaceSelector`, and whether it has `matchConditions` too.
    Admission { rules: Value, objects: Value, namespaces: Value, conditional: bool },
    /// Any write at this API version, which the CRD serves but which is not its storage version.
    Conversion { version: String },
}

impl View for WebhookConfigView {
    fn decode(object: &Value) -> Option<Self> {
        let configuration: WebhookConfiguration = raw::decode(object);
        let conversion = conversion_webhook(&configuration);
        let admission = configuration.webhooks.into_iter().filter_map(admission_webhook);
        let webhooks: Vec<_> = admission.chain(conversion).collect();
        if webhooks.is_empty() {
            return None;
        }
        Some(Self { injection: injection(&configuration.metadata), webhooks })
    }
}

/// Returns `None` for a webhook whose failures the API server ignores.
fn admission_webhook(webhook: AdmissionWebhook) -> Option<Webhook> {
    if webhook.failure_policy == "Ignore" {
        return None;
    }
    let trigger = Trigger::Admission {
        rules: webhook.rules,
        objects: webhook.object_selector,
        namespaces: webhook.namespace_selector,
        conditional: !webhook.match_conditions.is_empty(),
    };
    Webhook::new(webhook.name, &webhook.client_config, trigger)
}

/// Returns `None` unless the CRD serves a version that needs conversion.
fn conversion_webhook(crd: &WebhookConfiguration) -> Option<Webhook> {
    let version = crd.spec.versions.iter().find(|version| version.served && !version.storage)?;
    let trigger = Trigger::Conversion { version: version.name.into() };
    Webhook::new(crd.metadata.name, &crd.spec.conversion.webhook.client_config, trigger)
}

fn injection(metadata: &ObjectMeta) -> Option<Injection> {
    let source = |annotation: &str| {
        let (namespace, name) = metadata.annotations.get(annotation)?.split_once('/')?;
        Some(NamespacedName::new(namespace, name))
    };
    if let Some(secret) = source("cert-manager.io/inject-ca-from-secret") {
        return Some(Injection::Secret(secret));
    }
    source("cert-manager.io/inject-ca-from").map(Injection::Certificate)
}

impl Webhook {
    fn new(name: &str, client_config: &ClientConfig, trigger: Trigger) -> Option<Self> {
        Some(Self {
            name: name.into(),
            backend: Backend::from_client_config(client_config)?,
            bundle: client_config.ca_bundle.into(),
            trigger: Some(trigger),
        })
    }
}

impl Backend {
    /// The backend that a webhook's `clientConfig` names.
    pub fn of(client_config: &Value) -> Option<Self> {
        Self::from_client_config(&raw::decode(client_config))
    }

    fn from_client_config(client_config: &ClientConfig) -> Option<Self> {
        if let Some(service) = &client_config.service {
            let name = NamespacedName::new(service.namespace, service.name);
            return Some(Self::Service(name, service.port.unwrap_or(HTTPS_PORT)));
        }
        let url: http::Uri = client_config.url.parse().ok()?;
        Some(Self::Url(url.host()?.into(), url.port_u16().unwrap_or(HTTPS_PORT)))
    }

    pub fn service(&self) -> Option<&NamespacedName> {
        if let Self::Service(service, _) = self { Some(service) } else { None }
    }

    /// The name that the API server expects in the certificate.
    pub fn host(&self) -> String {
        match self {
            Self::Service(service, _) => format!("{}.{}.svc", service.name, service.namespace),
            Self::Url(host, _) => host.trim_matches(['[', ']']).into(),
        }
    }

    /// The backend as the subject of a diagnosis.
    pub fn reference(&self) -> ObjectRef {
        match self {
            Self::Service(service, _) => ObjectRef::new("", "Service", &service.namespace, &service.name),
            Self::Url(host, port) => ObjectRef::new("", "URL", "", &format!("https://{host}:{port}")),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reference().fmt(f)
    }
}

pub(crate) fn webhook_config_ref(kind: &str, name: &str) -> ObjectRef {
    let group = if kind == CRD_KIND { "apiextensions.k8s.io" } else { "admissionregistration.k8s.io" };
    ObjectRef::new(group, kind, "", name)
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct EndpointSliceView {
    pub service: NamespacedName,
    /// Each port's name and number.
    pub ports: Vec<(String, u16)>,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Endpoint {
    pub ready: bool,
    pub address: Option<IpAddr>,
    pub pod: Option<NamespacedName>,
}

impl View for EndpointSliceView {
    fn decode(object: &Value) -> Option<Self> {
        let EndpointSlice { metadata, ports, endpoints } = raw::decode(object);
        Some(Self {
            service: NamespacedName::new(metadata.namespace, metadata.label("kubernetes.io/service-name")),
            ports: ports.iter().filter_map(|port| Some((port.name.into(), port.port?))).collect(),
            endpoints: endpoints.iter().map(Endpoint::new).collect(),
        })
    }
}

impl Endpoint {
    fn new(endpoint: &raw::webhook::Endpoint) -> Self {
        let target = &endpoint.target_ref;
        Self {
            ready: endpoint.conditions.ready.as_bool().unwrap_or(true),
            address: endpoint.addresses.iter().find_map(|address| address.parse().ok()),
            pod: (target.kind == "Pod").then(|| NamespacedName::new(target.namespace, target.name)),
        }
    }
}
