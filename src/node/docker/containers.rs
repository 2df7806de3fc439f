//! Lists and watches the Docker containers that have kind's cluster label, which CAPD sets too.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use bollard::models::{ContainerSummary, ContainerSummaryStateEnum, EventMessage, PortSummary};
use bollard::query_parameters::{EventsOptions, ListContainersOptions};
use futures::stream::TryReadyChunksError;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;

use super::{Docker, DockerError, Result};
use crate::facts::{Container, ContainerExit};
use crate::util::tasks::Backoff;

const CLUSTER_LABEL: &str = "io.x-k8s.kind.cluster";
const ROLE_LABEL: &str = "io.x-k8s.kind.role";
const WATCHED_EVENTS: [&str; 5] = ["start", "die", "destroy", "pause", "unpause"];
/// Events that arrive together cause only one new list.
const MAX_EVENT_BATCH: usize = 256;
/// How often to list the containers without an event, in case an event was missed.
const RESYNC: Duration = Duration::from_secs(30);
/// The event subscription starts only after the first list, so a second list follows soon.
const FIRST_RESYNC: Duration = Duration::from_secs(1);
const NANOS_PER_MILLISECOND: i64 = 1_000_000;

/// What `follow_containers` reports.
#[derive(Debug)]
pub(crate) enum DockerEvent {
    /// The connected client, and the full list of containers.
    Containers(Docker, Vec<Container>),
    Exited(ContainerExit),
    Failed(DockerError),
}

/// Reports every change to the containers. Runs until the future is dropped, and reconnects to Docker after every error.
pub(crate) async fn follow_containers(report: impl Fn(DockerEvent)) {
    let mut backoff = Backoff::default();
    loop {
        let Err(error) = follow_until_error(&report, &mut backoff).await;
        report(DockerEvent::Failed(error));
        backoff.wait().await;
    }
}

async fn follow_until_error(report: &impl Fn(DockerEvent), backoff: &mut Backoff) -> Result<Infallible> {
    let docker = Docker::connect().await?;
    let mut filters = cluster_label_filter();
    filters.insert("type".into(), vec!["container".into()]);
    filters.insert("event".into(), WATCHED_EVENTS.map(String::from).into());
    let events = docker.api.events(Some(EventsOptions { filters: Some(filters), ..EventsOptions::default() }));
    let mut batches = pin!(events.try_ready_chunks(MAX_EVENT_BATCH));
    let mut resync = FIRST_RESYNC;
    loop {
        report(DockerEvent::Containers(docker.clone(), docker.containers().await?));
        backoff.reset();
        match tokio::time::timeout(resync, batches.next()).await {
            Ok(Some(Ok(batch))) => {
                for exit in batch.into_iter().filter_map(container_exit) {
                    report(DockerEvent::Exited(exit));
                }
            }
            Ok(Some(Err(TryReadyChunksError(_, error)))) => return Err(error.into()),
            Ok(None) => return Err(DockerError("Docker closed its event stream".into())),
            Err(_timed_out) => resync = RESYNC,
        }
    }
}

fn cluster_label_filter() -> HashMap<String, Vec<String>> {
    HashMap::from([("label".into(), vec![CLUSTER_LABEL.into()])])
}

fn container_exit(event: EventMessage) -> Option<ContainerExit> {
    if event.action.as_deref() != Some("die") {
        return None;
    }
    let mut attributes = event.actor?.attributes?;
    Some(ContainerExit {
        name: attributes.remove("name")?,
        cluster: attributes.remove(CLUSTER_LABEL)?,
        code: attributes.get("exitCode").and_then(|code| code.parse().ok()),
        time: Timestamp::from_millisecond(event.time_nano? / NANOS_PER_MILLISECOND).ok()?,
    })
}

impl Docker {
    /// Lists the containers that have kind's cluster label, including stopped containers.
    pub async fn containers(&self) -> Result<Vec<Container>> {
        let filters = Some(cluster_label_filter());
        let options = ListContainersOptions { all: true, filters, ..ListContainersOptions::default() };
        let summaries = self.api.list_containers(Some(options)).await?;
        Ok(summaries.into_iter().filter_map(|summary| self.to_container(summary)).collect())
    }

    fn to_container(&self, summary: ContainerSummary) -> Option<Container> {
        let mut labels = summary.labels?;
        let networks = summary.network_settings.and_then(|settings| settings.networks).unwrap_or_default();
        let gateways = networks.values().filter_map(|network| network.gateway.as_ref()?.parse().ok()).collect();
        let addresses = networks.into_values().flat_map(|network| [network.ip_address, network.global_ipv6_address]);
        let mut addresses: Vec<IpAddr> = addresses.filter_map(|address| address?.parse().ok()).collect();
        addresses.sort();
        let ports = summary.ports.unwrap_or_default();
        let published =
            ports.iter().filter_map(|port| Some((port.private_port, self.published_address(port)?))).collect();
        Some(Container {
            id: summary.id?,
            name: summary.names?.first()?.trim_start_matches('/').into(),
            cluster: labels.remove(CLUSTER_LABEL)?,
            role: labels.remove(ROLE_LABEL).unwrap_or_default(),
            running: summary.state == Some(ContainerSummaryStateEnum::RUNNING),
            paused: summary.state == Some(ContainerSummaryStateEnum::PAUSED),
            created: Timestamp::from_second(summary.created?).ok()?,
            addresses,
            gateways,
            published,
        })
    }

    /// The `HOST:PORT` at which deflake reaches a container's port, if the port is published.
    fn published_address(&self, port: &PortSummary) -> Option<String> {
        let public_port = port.public_port?;
        match port.ip.as_deref().unwrap_or_default().parse::<IpAddr>() {
            Ok(address) if !address.is_unspecified() => Some(SocketAddr::new(address, public_port).to_string()),
            _ => Some(format!("{}:{public_port}", self.port_host)),
        }
    }
}
