//! Where an API server can find the admission server.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use http::Uri;
use serde_json::{Value, json};

use crate::facts::{ClusterId, NamespacedName, World};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Address {
    Service(NamespacedName),
    Url(Uri),
}

impl Address {
    /// The name that the certificate must have.
    pub fn host(&self) -> String {
        match self {
            Self::Service(service) => format!("{}.{}.svc", service.name, service.namespace),
            Self::Url(url) => url.host().unwrap_or_default().trim_matches(['[', ']']).into(),
        }
    }

    pub fn client_config(&self, path: &str) -> Value {
        match self {
            Self::Service(service) => {
                json!({"service": {"namespace": service.namespace, "name": service.name, "path": path}})
            }
            Self::Url(_) => json!({"url": format!("{self}{path}")}),
        }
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

/// What is known of how to reach this process.
#[derive(Debug, Default)]
pub(super) struct Exposure {
    pub url: Option<Uri>,
    /// The chart's Service, and its node port.
    pub service: Option<(NamespacedName, Option<u16>)>,
    /// The port that it listens on, if it runs on Docker's host.
    pub host_port: Option<u16>,
}

impl Exposure {
    /// The addresses to try for one cluster, best first.
    pub fn addresses(&self, id: &ClusterId, world: &World) -> Vec<Address> {
        let url = |authority: String| format!("https://{authority}").parse().ok().map(Address::Url);
        let socket = |address: IpAddr, port| url(SocketAddr::new(address, port).to_string());
        let mut addresses = Vec::new();
        if let Some((service, _)) = self.service.as_ref().filter(|_| *id == ClusterId::home()) {
            addresses.push(Address::Service(service.clone()));
        }
        addresses.extend(self.url.clone().map(Address::Url));
        if let Some((_, Some(port))) = self.service.as_ref().filter(|_| *id != ClusterId::home()) {
            let nodes = world.clusters.get(&ClusterId::home()).into_iter().flat_map(|home| home.nodes.values());
            addresses.extend(nodes.filter_map(|node| socket(node.address?, *port)).take(2));
        }
        if let Some(port) = self.host_port {
            let gateways = world
                .node_containers(id)
                .flat_map(|container| &container.gateways)
                .collect::<std::collections::BTreeSet<_>>();
            addresses.extend(gateways.iter().filter_map(|gateway| socket(**gateway, port)));
            // Under Docker Desktop the gateway is its virtual machine.
            addresses.extend(url(format!("host.docker.internal:{port}")).filter(|_| !gateways.is_empty()));
        }
        addresses
    }
}
