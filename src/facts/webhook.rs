//! Admission and conversion webhooks, and the endpoints behind their Services.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Json, NamespacedName, View};
use crate::api::ObjectRef;

pub(crate) const CRD_KIND: &str = "CustomResourceDefinition";

/// What serves a webhook. All of a provider's webhooks share one.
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
    /// Where cainjector takes the CA from, if it is asked to.
    pub injection: Option<Injection>,
    pub webhooks: Vec<Webhook>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Injection {
    Certificate(NamespacedName),
    Secret(NamespacedName),
}

/// A webhook whose failure fails the request.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Webhook {
    pub name: String,
    pub backend: Backend,
    /// The `caBundle`, in base64.
    #[serde(skip)]
    pub bundle: String,
    /// `None` in a recording, which leaves out what only the probes read.
    #[serde(skip)]
    pub trigger: Option<Trigger>,
}

/// Which requests call a webhook.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Trigger {
    /// Its rules and selectors, and whether it has match conditions too.
    Admission { rules: Value, objects: Value, namespaces: Value, conditional: bool },
    /// Any write at this version, which is served and not stored.
    Conversion { version: String },
}

impl View for WebhookConfigView {
    fn decode(object: &Value) -> Option<Self> {
        let webhook = |name: &str, client: &Value, trigger| {
            Some(Webhook {
                name: name.into(),
                backend: Backend::of(client)?,
                bundle: client.text("caBundle").into(),
                trigger: Some(trigger),
            })
        };
        let blocking = object.items("webhooks").iter().filter(|entry| entry["failurePolicy"] != "Ignore");
        let admission = blocking.filter_map(|entry| {
            let (rules, objects, namespaces) =
                (entry["rules"].clone(), entry["objectSelector"].clone(), entry["namespaceSelector"].clone());
            let conditional = !entry.items("matchConditions").is_empty();
            webhook(
                entry.text("name"),
                &entry["clientConfig"],
                Trigger::Admission { rules, objects, namespaces, conditional },
            )
        });
        let converted =
            object.items("spec.versions").iter().find(|version| version.flag("served") && !version.flag("storage"));
        let conversion = converted.and_then(|version| {
            let trigger = Trigger::Conversion { version: version.text("name").into() };
            webhook(object.text("metadata.name"), object.at("spec.conversion.webhook.clientConfig"), trigger)
        });
        let source = |annotation: &str| {
            let (namespace, name) = object.at("metadata.annotations")[annotation].as_str()?.split_once('/')?;
            Some(NamespacedName::new(namespace, name))
        };
        let injection = source("cert-manager.io/inject-ca-from-secret").map(Injection::Secret);
        let injection = injection.or_else(|| source("cert-manager.io/inject-ca-from").map(Injection::Certificate));
        let webhooks: Vec<_> = admission.chain(conversion).collect();
        (!webhooks.is_empty()).then_some(Self { injection, webhooks })
    }
}

impl Backend {
    pub fn of(client_config: &Value) -> Option<Self> {
        if let Some(service) = client_config.get("service") {
            let port = service["port"].as_u64().and_then(|port| port.try_into().ok()).unwrap_or(443);
            return Some(Self::Service(NamespacedName::new(service.text("namespace"), service.text("name")), port));
        }
        let url: http::Uri = client_config.text("url").parse().ok()?;
        Some(Self::Url(url.host()?.into(), url.port_u16().unwrap_or(443)))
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

    /// What a diagnosis is about.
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

pub(super) fn webhook_config_ref(kind: &str, name: &str) -> ObjectRef {
    ObjectRef::new(
        if kind == CRD_KIND { "apiextensions.k8s.io" } else { "admissionregistration.k8s.io" },
        kind,
        "",
        name,
    )
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct EndpointSliceView {
    pub service: NamespacedName,
    /// By name.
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
    fn decode(slice: &Value) -> Option<Self> {
        let endpoint = |endpoint: &Value| {
            let target = endpoint.get("targetRef").filter(|target| target["kind"] == "Pod");
            Endpoint {
                // The API defines an absent value as ready.
                ready: endpoint.at("conditions.ready") != false,
                address: endpoint.texts("addresses").find_map(|address| address.parse().ok()),
                pod: target.map(|target| NamespacedName::new(target.text("namespace"), target.text("name"))),
            }
        };
        let port = |port: &Value| Some((port.text("name").into(), port["port"].as_u64()?.try_into().ok()?));
        Some(Self {
            service: NamespacedName::new(slice.text("metadata.namespace"), slice.label("kubernetes.io/service-name")),
            ports: slice.items("ports").iter().filter_map(port).collect(),
            endpoints: slice.items("endpoints").iter().map(endpoint).collect(),
        })
    }
}
