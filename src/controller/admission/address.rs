//! Lists the addresses at which a cluster's API server might reach deflake's admission server.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use http::Uri;
use k8s_openapi::api::admissionregistration::v1::{ServiceReference, WebhookClientConfig};

use crate::facts::{ClusterId, NamespacedName, World};

/// How many nodes of the home cluster are tried for the Service's node port.
const MAX_NODE_ADDRESSES: usize = 2;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Address {
    Service(NamespacedName),
    Url(Uri),
}

impl Address {
    /// The host name that the serving certificate must cover.
    pub fn host(&self) -> String {
        match self {
            Self::Service(service) => format!("{}.{}.svc", service.name, service.namespace),
            Self::Url(url) => url.host().unwrap_or_default().trim_matches(['[', ']']).into(),
        }
    }

    /// A webhook's `clientConfig` for this address, without the `caBundle`.
    pub fn client_config(&self, path: &str) -> WebhookClientConfig {
        let mut config = WebhookClientConfig::default();
        match self {
            Self::Service(service) => {
                config.service = Some(ServiceReference {
                    namespace: service.namespace.clone(),
                    name: service.name.clone(),
                    path: Some(path.into()),
                    port: None,
                });
            }
            Self::Url(_) => config.url = Some(format!("{self}{path}")),
        }
        config
    }

    fn from_authority(authority: &str) -> Option<Self> {
        format!("https://{authority}").parse().ok().map(Self::Url)
    }

    fn from_ip(ip: IpAddr, port: u16) -> Option<Self> {
        Self::from_authority(&SocketAddr::new(ip, port).to_string())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service(service) => write!(f, "Service {service}"),
            Self::Url(url) => f.write_str(url.to_string().trim_end_matches('/')),
        }
    }
}

/// The Service that the Helm chart creates for the guards.
#[derive(Clone, Debug)]
pub(super) struct ChartService {
    pub key: NamespacedName,
    pub node_port: Option<u16>,
}

/// The ways in which the admission server is exposed.
#[derive(Debug, Default)]
pub(super) struct Exposure {
    /// The value of `--webhook-url`.
    pub url: Option<Uri>,
    pub service: Option<ChartService>,
    /// The listening port, if deflake runs on Docker's host.
    pub host_port: Option<u16>,
}

impl Exposure {
    /// The addresses to try for one cluster, best first.
    pub fn addresses(&self, id: &ClusterId, world: &World) -> Vec<Address> {
        let is_own_cluster = *id == ClusterId::home();
        let mut addresses = Vec::new();
        if is_own_cluster && let Some(service) = &self.service {
            addresses.push(Address::Service(service.key.clone()));
        }
        if let Some(url) = &self.url {
            addresses.push(Address::Url(url.clone()));
        }
        if !is_own_cluster
            && let Some(ChartService { node_port: Some(port), .. }) = self.service
            && let Some(home_facts) = world.clusters.get(&ClusterId::home())
        {
            let node_ports = home_facts.nodes.values().filter_map(|node| Address::from_ip(node.address?, port));
            addresses.extend(node_ports.take(MAX_NODE_ADDRESSES));
        }
        if let Some(port) = self.host_port {
            let gateways: BTreeSet<_> = world.node_containers(id).flat_map(|container| &container.gateways).collect();
            addresses.extend(gateways.iter().filter_map(|gateway| Address::from_ip(**gateway, port)));
            // Under Docker Desktop the gateway is Docker's virtual machine, and the host has this name instead.
            if !gateways.is_empty() {
                addresses.extend(Address::from_authority(&format!("host.docker.internal:{port}")));
            }
        }
        addresses
    }
}
