//! Follows the containers that carry kind's cluster label.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use bollard::models::{ContainerSummary, ContainerSummaryStateEnum, EventMessage, PortSummary};
use bollard::query_parameters::{EventsOptions, ListContainersOptions};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;

use super::{Docker, DockerError, Result};
use crate::facts::{Container, ContainerExit};
use crate::util::tasks::Backoff;

const CLUSTER_LABEL: &str = "io.x-k8s.kind.cluster";
const ROLE_LABEL: &str = "io.x-k8s.kind.role";

#[derive(Debug)]
pub(crate) enum DockerNews {
    Containers(Docker, Vec<Container>),
    Ended(ContainerExit),
    Failed(DockerError),
}

/// Never returns: it reconnects for as long as it is polled.
pub(crate) async fn follow_containers(announce: impl Fn(DockerNews)) {
    let mut backoff = Backoff::default();
    loop {
        let Err(error) = follow(&announce, &mut backoff).await;
        announce(DockerNews::Failed(error));
        backoff.wait().await;
    }
}

async fn follow(announce: &impl Fn(DockerNews), backoff: &mut Backoff) -> Result<Infallible> {
    let docker = Docker::connect().await?;
    let filters = filters(&[("type", &["container"]), ("event", &["start", "die", "destroy", "pause", "unpause"])]);
    let events = docker.api.events(Some(EventsOptions { filters, ..EventsOptions::default() }));
    let mut events = pin!(events.try_ready_chunks(256));
    // The subscription starts only after the first list, so a second list follows soon.
    let mut pause = Duration::from_secs(1);
    loop {
        announce(DockerNews::Containers(docker.clone(), docker.containers().await?));
        backoff.reset();
        match tokio::time::timeout(pause, events.next()).await {
            Ok(Some(batch)) => {
                batch.map_err(|error| error.1)?.into_iter().filter_map(exit).map(DockerNews::Ended).for_each(announce);
            }
            Ok(None) => return Err(DockerError("Docker closed its event stream".into())),
            Err(_) => pause = Duration::from_secs(30),
        }
    }
}

#[expect(clippy::unnecessary_wraps, reason = "bollard's option fields take it so")]
fn filters(more: &[(&str, &[&str])]) -> Option<HashMap<String, Vec<String>>> {
    let all = more.iter().chain(&[("label", &[CLUSTER_LABEL] as &[&str])]);
    Some(all.map(|(key, values)| ((*key).into(), values.iter().map(ToString::to_string).collect())).collect())
}

fn exit(event: EventMessage) -> Option<ContainerExit> {
    let mut attributes = event.actor.filter(|_| event.action.as_deref() == Some("die"))?.attributes?;
    Some(ContainerExit {
        name: attributes.remove("name")?,
        cluster: attributes.remove(CLUSTER_LABEL)?,
        time: Timestamp::from_millisecond(event.time_nano? / 1_000_000).ok()?,
    })
}

impl Docker {
    /// Stopped ones too.
    pub async fn containers(&self) -> Result<Vec<Container>> {
        let options = ListContainersOptions { all: true, filters: filters(&[]), ..ListContainersOptions::default() };
        Ok(self
            .api
            .list_containers(Some(options))
            .await?
            .into_iter()
            .filter_map(|summary| self.view(summary))
            .collect())
    }

    fn view(&self, summary: ContainerSummary) -> Option<Container> {
        let mut labels = summary.labels?;
        let networks = summary.network_settings.and_then(|settings| settings.networks).unwrap_or_default();
        let gateways = networks.values().filter_map(|network| network.gateway.as_ref()?.parse().ok()).collect();
        let addresses = networks.into_values().flat_map(|network| [network.ip_address, network.global_ipv6_address]);
        let mut addresses: Vec<IpAddr> = addresses.filter_map(|address| address?.parse().ok()).collect();
        addresses.sort();
        Some(Container {
            id: summary.id?,
            name: summary.names?.first()?.trim_start_matches('/').into(),
            cluster: labels.remove(CLUSTER_LABEL)?,
            role: labels.remove(ROLE_LABEL).unwrap_or_default(),
            running: summary.state == Some(ContainerSummaryStateEnum::RUNNING),
            created: Timestamp::from_second(summary.created?).ok()?,
            addresses,
            gateways,
            published: summary
                .ports
                .unwrap_or_default()
                .iter()
                .filter_map(|port| Some((port.private_port, self.published(port)?)))
                .collect(),
        })
    }

    fn published(&self, port: &PortSummary) -> Option<String> {
        let public = port.public_port?;
        let bound = port
            .ip
            .as_ref()
            .and_then(|address| address.parse::<IpAddr>().ok())
            .filter(|address| !address.is_unspecified());
        Some(bound.map_or_else(
            || format!("{}:{public}", self.port_host),
            |address| SocketAddr::new(address, public).to_string(),
        ))
    }
}
