//! Collects from the watched facts what the prober needs to know about each webhook backend: its configurations and ready Pods.
//!
//! A backend is the Service or URL that a webhook calls. The prober is the task that checks whether a backend can be called.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client};

use super::handshake::{Handshake, handshake_with_pod};
use super::{ProbeOptions, ServingSecret};
use crate::api::ObjectRef;
use crate::cluster::{get, get_secret};
use crate::facts::{Backend, ClusterFacts, Injection, NamespacedName, Trigger, Webhook};

const MAX_PROBED_PODS: usize = 8;

/// What the watches know of one backend. Any change to it triggers a new probe.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ProbeTarget {
    pub(super) configurations: BTreeMap<ObjectRef, Configuration>,
    pub pods: Vec<ReadyPod>,
    pub(super) has_ready_endpoint: bool,
}

/// The part of a webhook configuration, or of a CRD, that points at one backend.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Configuration {
    pub injection: Option<Injection>,
    pub webhooks: Vec<Webhook>,
}

/// A Pod behind a ready endpoint of a webhook's Service.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ReadyPod {
    pub key: NamespacedName,
    pub address: Option<IpAddr>,
    /// The name and number of each port in the `EndpointSlice`.
    ports: Vec<(String, u16)>,
    /// The names of the Secrets that the Pod mounts.
    secrets: Vec<String>,
}

impl ProbeTarget {
    /// Returns a target for every webhook backend in the cluster.
    pub fn all(facts: &ClusterFacts) -> BTreeMap<Backend, Self> {
        let mut targets: BTreeMap<Backend, Self> = BTreeMap::new();
        for (reference, view) in facts.webhook_configurations() {
            for webhook in &view.webhooks {
                let target = targets.entry(webhook.backend.clone()).or_default();
                let configuration = target
                    .configurations
                    .entry(reference.clone())
                    .or_insert_with(|| Configuration { injection: view.injection.clone(), webhooks: Vec::new() });
                configuration.webhooks.push(webhook.clone());
            }
        }
        for (backend, target) in &mut targets {
            if let Some(service) = backend.service() {
                target.has_ready_endpoint = facts.has_ready_endpoint(service);
                target.pods = ready_pods(facts, service);
            } else {
                // A URL has no endpoints that could be unready.
                target.has_ready_endpoint = true;
            }
        }
        targets
    }
}

fn ready_pods(facts: &ClusterFacts, service: &NamespacedName) -> Vec<ReadyPod> {
    let mut pods: Vec<ReadyPod> = Vec::new();
    for slice in facts.slices_of(service) {
        for endpoint in &slice.endpoints {
            let Some(key) = &endpoint.pod else { continue };
            let is_listed = pods.iter().any(|pod| pod.key == *key);
            if endpoint.ready && !is_listed && pods.len() < MAX_PROBED_PODS {
                pods.push(ReadyPod {
                    key: key.clone(),
                    address: endpoint.address,
                    ports: slice.ports.clone(),
                    secrets: facts.pods.get(key).map(|pod| pod.secrets.clone()).unwrap_or_default(),
                });
            }
        }
    }
    pods
}

impl Configuration {
    pub fn is_conversion(&self) -> bool {
        self.webhooks.iter().any(|webhook| matches!(webhook.trigger, Some(Trigger::Conversion { .. })))
    }
}

impl ReadyPod {
    /// Finds, among the Secrets that the Pod mounts, the one that holds the backend's certificate.
    pub async fn serving_secret(&self, client: &Client, backend: &Backend) -> Option<ServingSecret> {
        for name in &self.secrets {
            if let Ok(Some(secret)) = get_secret(client, &NamespacedName::new(&self.key.namespace, name)).await
                && let Some(secret) = ServingSecret::decode(&secret, &backend.host())
            {
                return Some(secret);
            }
        }
        None
    }

    pub async fn handshake(&self, client: &Client, backend: &Backend, options: ProbeOptions) -> Handshake {
        let port = self.webhook_port(client, backend).await?;
        let address = if options.on_pod_network { self.address } else { None };
        handshake_with_pod(client, &self.key, address, port, &backend.host()).await
    }

    /// The Pod's port that serves the webhook. The Service is read only if the Pod has several ports.
    async fn webhook_port(&self, client: &Client, backend: &Backend) -> Option<u16> {
        if let [(_, only_port)] = self.ports.as_slice() {
            return Some(*only_port);
        }
        let Backend::Service(key, service_port) = backend else { return None };
        let service = get(&Api::<Service>::namespaced(client.clone(), &key.namespace), &key.name).await.ok()?;
        let service_port = service.spec?.ports?.into_iter().find(|port| port.port == i32::from(*service_port))?;
        let port_name = service_port.name.unwrap_or_default();
        let (_, port) = self.ports.iter().find(|(name, _)| *name == port_name)?;
        Some(*port)
    }
}
