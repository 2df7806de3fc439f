//! The Docker containers that kind and CAPD run: which exist, which have exited, and how to reach them.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::Link;

const MAX_EXITS: usize = 512;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Container {
    pub id: String,
    pub name: String,
    /// kind's cluster and role labels, which CAPD sets too.
    pub cluster: String,
    pub role: String,
    pub running: bool,
    /// `docker pause` has frozen its processes. It does not count as running then.
    pub paused: bool,
    pub created: Timestamp,
    pub addresses: Vec<IpAddr>,
    /// The host's address on each of the container's networks.
    pub gateways: Vec<IpAddr>,
    /// Maps each published container port to the `HOST:PORT` that it is published on.
    pub published: BTreeMap<u16, String>,
}

impl Container {
    /// Whether it has the name that kind gives a cluster's first control plane node. CAPD's names have a random suffix.
    pub fn is_kind_control_plane(&self) -> bool {
        self.name.strip_prefix(&self.cluster) == Some("-control-plane")
    }

    pub fn is_node(&self) -> bool {
        matches!(self.role.as_str(), "control-plane" | "worker")
    }

    pub fn is_running_node(&self) -> bool {
        self.running && self.is_node()
    }
}

/// A container's exit, from Docker's events.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ContainerExit {
    pub name: String,
    pub cluster: String,
    pub time: Timestamp,
    #[serde(default)]
    pub code: Option<i64>,
}

impl fmt::Display for ContainerExit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Container {} exited", self.name)?;
        self.code.map_or(Ok(()), |code| write!(f, " with {code}"))
    }
}

/// The state of deflake's connection to the Docker daemon.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum DockerAccess {
    /// deflake has not tried to connect yet, or this command does not use Docker.
    #[default]
    Unknown,
    Off,
    Connected,
    Failed(String),
}

#[derive(Debug, Default)]
pub(crate) struct DockerFacts {
    pub access: DockerAccess,
    pub containers: BTreeMap<String, Container>,
    pub exits: BTreeMap<String, ContainerExit>,
}

impl DockerFacts {
    pub fn set_containers(&mut self, containers: Vec<Container>) {
        self.access = DockerAccess::Connected;
        self.containers = containers.into_iter().map(|container| (container.name.clone(), container)).collect();
    }

    pub fn record_exit(&mut self, exit: ContainerExit) {
        self.exits.insert(exit.name.clone(), exit);
        if self.exits.len() > MAX_EXITS {
            let oldest = self.exits.values().min_by_key(|exit| exit.time).map(|exit| exit.name.clone());
            if let Some(oldest) = oldest {
                self.exits.remove(&oldest);
            }
        }
    }

    /// Whether a container of this cluster has exited, and none of its node containers still exists. A stopped container counts as
    /// existing, because it may be started again.
    pub fn is_cluster_deleted(&self, cluster: &str) -> bool {
        self.access == DockerAccess::Connected
            && self.exits.values().any(|exit| exit.cluster == cluster)
            && !self.containers.values().any(|container| container.cluster == cluster && container.is_node())
    }

    /// The containers that are paused, or that have exited and have not been removed or started again.
    pub fn stopped_containers(&self) -> impl Iterator<Item = (&Container, Link)> {
        self.containers.values().filter(|container| !container.running).filter_map(|container| {
            let (time, message) = if container.paused {
                (None, format!("Container {} is paused", container.name))
            } else {
                let exit = self.exits.get(&container.name)?;
                (Some(exit.time), exit.to_string())
            };
            Some((container, Link { time, message, ..Link::default() }))
        })
    }

    pub fn runs_a_node_of(&self, cluster: &str) -> bool {
        self.containers.values().any(|container| container.cluster == cluster && container.is_running_node())
    }

    /// The addresses to try for `host:port`. If the host is a container, they are the container's own address and then its
    /// published port. On macOS and WSL only the published port works.
    pub fn routes(&self, host: &str, port: u16) -> Vec<String> {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>().ok();
        let is_host = |container: &&Container| {
            container.name == host || address.is_some_and(|address| container.addresses.contains(&address))
        };
        let Some(container) = self.containers.values().filter(|container| container.running).find(is_host) else {
            return vec![format!("{host}:{port}")];
        };
        let mut routes = Vec::new();
        if let Some(address) = address.or(container.addresses.first().copied()) {
            routes.push(SocketAddr::new(address, port).to_string());
        }
        if let Some(published) = container.published.get(&port) {
            routes.push(published.clone());
        }
        routes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_is_reached_by_address_and_by_published_port() {
        let mut docker = DockerFacts::default();
        docker.set_containers(vec![Container {
            name: "c1-lb".into(),
            running: true,
            addresses: vec!["172.18.0.3".parse().unwrap()],
            published: [(6443, "127.0.0.1:40001".into())].into(),
            ..Container::default()
        }]);
        for host in ["c1-lb", "172.18.0.3"] {
            assert_eq!(docker.routes(host, 6443), ["172.18.0.3:6443", "127.0.0.1:40001"]);
        }
        assert_eq!(docker.routes("api.test", 443), ["api.test:443"]);
    }
}
