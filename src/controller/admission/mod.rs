//! Serves the guards as admission webhooks, and registers the webhooks in each management cluster.
//!
//! A registrar is the task that keeps one cluster's webhook configurations up to date. Each cluster has a secret token in the URL
//! path of its webhooks, which tells the server where a request came from.

mod address;
mod certificates;
mod configuration;
mod handler;
mod plan_registration;
mod registration;
mod review;
mod server;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Api, Client, Resource};
use ring::rand::{SystemRandom, generate};
use rustls::ServerConfig;
use tokio::sync::watch;

use self::address::{Address, ChartService, Exposure};
use self::certificates::{CertificateError, Certificates};
use self::configuration::unregister;
use self::handler::{AdmissionHandler, ClusterHandle};
pub(crate) use self::handler::{GuardDecision, GuardQuery};
use self::plan_registration::{Endpoints, PlanRegistrar};
use self::registration::{DesiredRegistration, Registrar};
use crate::cluster::{self, ApiError, ClusterClient, ObservationSender};
use crate::controller::perturb::Perturber;
use crate::controller::publish::Metrics;
use crate::facts::{ClusterId, NamespacedName, World};
use crate::guards::{GuardKind, WebhookMatchSpec};
use crate::util::admin::{ListenError, listen};
use crate::util::digest::sha256_hex;
use crate::util::tasks::{Task, now, reconcile_map, spawn};

const CHART_CLUSTER_ROLE: &str = "deflake-controller";
const HTTPS_PORT: u16 = 443;
/// Lets the operating system choose a free port.
const ANY_PORT: u16 = 0;
const TOKEN_DIGITS: usize = 32;
/// How long shutdown waits for the webhook configurations to be deleted.
const UNREGISTER_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// Where to serve the guards.
    pub webhook_addr: Option<String>,
    /// The https URL at which API servers reach --webhook-addr.
    pub webhook_url: Option<http::Uri>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error("cannot read the chart's {0}: {1}. Upgrade the chart, or leave out --webhook-service.")]
    Chart(&'static str, ApiError),
    #[error("the system's random number generator failed, and the guards need it for their secret URL path")]
    Random,
}

/// The facts about deflake's installation that decide how API servers can reach the guards.
#[derive(Debug, Default)]
pub(crate) struct Installation {
    pub namespace: String,
    /// deflake runs on Docker's host, where containers reach it through their gateway.
    on_docker_host: bool,
    service: Option<ChartService>,
    /// The owners of the webhook configurations in deflake's own cluster.
    owners: Vec<OwnerReference>,
}

impl Installation {
    /// An installation without the Helm chart.
    pub fn new(namespace: &str, on_docker_host: bool) -> Self {
        Self { namespace: namespace.into(), on_docker_host, ..Self::default() }
    }

    /// The chart's ClusterRole becomes the owner of the webhook configurations, so that uninstalling the chart deletes them.
    /// A namespaced object cannot own a cluster-scoped object.
    pub async fn of_chart(client: &Client, key: NamespacedName) -> Result<Self, Error> {
        let services = Api::<Service>::namespaced(client.clone(), &key.namespace);
        let service = cluster::get(&services, &key.name).await.map_err(|error| Error::Chart("Service", error))?;
        let roles = Api::<ClusterRole>::all(client.clone());
        let role =
            cluster::get(&roles, CHART_CLUSTER_ROLE).await.map_err(|error| Error::Chart("ClusterRole", error))?;
        Ok(Self {
            namespace: key.namespace.clone(),
            on_docker_host: false,
            service: Some(ChartService { key, node_port: node_port(service) }),
            owners: role.owner_ref(&()).into_iter().collect(),
        })
    }
}

fn node_port(service: Service) -> Option<u16> {
    service.spec?.ports?.first()?.node_port?.try_into().ok()
}

/// The running `Registrar` of one cluster.
struct Registration {
    token: String,
    connection: ClusterClient,
    desired: watch::Sender<Option<DesiredRegistration>>,
    _task: Task,
    /// Set once the cluster is known to be one that a plan applies to.
    plan: Option<(watch::Sender<Endpoints>, Task)>,
    observations: ObservationSender,
}

/// The admission server, its certificates, and its registrations.
pub(crate) struct Admission {
    guards: BTreeSet<GuardKind>,
    installation: Installation,
    exposure: Exposure,
    certificates: Certificates,
    tls: watch::Sender<Option<Arc<ServerConfig>>>,
    handler: AdmissionHandler,
    /// Each registration's token is derived from this.
    token_seed: [u8; 32],
    /// By cluster and by the serial number of its connection.
    registrations: BTreeMap<(ClusterId, u64), Registration>,
    server: Option<Task>,
}

impl Admission {
    /// Listens only if there is a guard or a plan, and API servers have some way to reach deflake.
    pub async fn start(
        options: Options,
        installation: Installation,
        guards: BTreeSet<GuardKind>,
        metrics: Metrics,
        perturber: Option<Perturber>,
        send_query: impl Fn(GuardQuery) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let handler = AdmissionHandler {
            clusters: watch::Sender::default(),
            send_query: Arc::new(send_query),
            metrics,
            perturber,
        };
        let tls = watch::Sender::default();
        let mut exposure =
            Exposure { url: options.webhook_url, service: installation.service.clone(), host_port: None };
        let is_reachable = exposure.url.is_some() || exposure.service.is_some() || installation.on_docker_host;
        let mut server = None;
        if is_reachable && (!guards.is_empty() || handler.perturber.is_some()) {
            let default_port = exposure.url.as_ref().map_or(ANY_PORT, |url| url.port_u16().unwrap_or(HTTPS_PORT));
            let listen_address = options.webhook_addr.unwrap_or_else(|| format!(":{default_port}"));
            let listener = listen(&listen_address, "--webhook-addr").await?;
            if installation.on_docker_host {
                exposure.host_port = listener.local_addr().ok().map(|address| address.port());
            }
            server = Some(spawn(server::serve(listener, tls.subscribe(), handler.clone())));
        }
        Ok(Self {
            guards,
            installation,
            exposure,
            certificates: Certificates::new(now())?,
            tls,
            handler,
            token_seed: generate(&SystemRandom::new()).map_err(|_| Error::Random)?.expose(),
            registrations: BTreeMap::new(),
            server,
        })
    }

    /// Updates each cluster's registration from its facts, and renews the serving certificate when needed.
    pub fn reconcile(&mut self, world: &World, connections: Vec<(ClusterClient, ObservationSender)>, time: Timestamp) {
        self.start_and_stop_registrars(connections);
        self.start_plan_registrars();

        let mut updates = Vec::new();
        let mut hosts = BTreeSet::new();
        for ((id, _), registration) in &self.registrations {
            let match_spec = world.clusters.get(id).and_then(|facts| WebhookMatchSpec::new(facts, &self.guards));
            let is_needed = match_spec.is_some() || registration.plan.is_some();
            let addresses = if is_needed { self.exposure.addresses(id, world) } else { Vec::new() };
            hosts.extend(addresses.iter().map(Address::host));
            updates.push((registration, match_spec, addresses));
        }
        // The certificate must cover an address before a registrar probes that address.
        match self.certificates.renew(hosts, time) {
            Ok(Some(config)) => {
                self.tls.send_replace(Some(config));
            }
            Ok(None) => {}
            Err(error) => tracing::warn!("{error}"),
        }
        for (registration, match_spec, addresses) in updates {
            if let Some((endpoints, _)) = &registration.plan {
                let current = (addresses.clone(), self.certificates.bundle());
                endpoints.send_if_modified(|old| std::mem::replace(old, current.clone()) != current);
            }
            let desired = match_spec.map(|match_spec| DesiredRegistration {
                match_spec,
                addresses,
                ca_bundle: self.certificates.bundle(),
            });
            if *registration.desired.borrow() != desired {
                registration.desired.send_replace(desired);
            }
        }
    }

    /// Keeps exactly one registrar running for each connection.
    fn start_and_stop_registrars(&mut self, connections: Vec<(ClusterClient, ObservationSender)>) {
        let mut clusters = BTreeMap::new();
        for (connection, observations) in connections {
            clusters.insert((observations.id.clone(), connection.serial()), ClusterHandle { connection, observations });
        }
        reconcile_map(&mut self.registrations, clusters, |_, cluster| {
            start_registration(cluster, &self.installation, &self.handler, &self.token_seed)
        });
        self.handler.clusters.send_modify(|clusters| {
            clusters.retain(|token, _| self.registrations.values().any(|registration| registration.token == *token));
        });
    }

    fn start_plan_registrars(&mut self) {
        let Some(perturber) = &self.handler.perturber else { return };
        for ((id, _), registration) in &mut self.registrations {
            if registration.plan.is_none() && perturber.may_perturb(id) {
                let Registration { token, connection, observations, .. } = registration;
                let (registrar, endpoints) =
                    (PlanRegistrar { perturber: perturber.clone(), token: token.clone() }, watch::Sender::default());
                let task = spawn(registrar.run(connection.clone(), observations.clone(), endpoints.subscribe()));
                registration.plan = Some((endpoints, task));
            }
        }
    }

    /// Stops serving, so that API servers are refused at once, and deletes the webhook configurations in each reachable cluster.
    pub async fn withdraw(self) {
        drop(self.server);
        let mut deletions = Vec::new();
        // The loop also drops each registrar's task, which would otherwise register the guards again.
        for registration in self.registrations.into_values() {
            let (token, has_a_plan) = (registration.token, registration.plan.is_some());
            if let Some(client) = registration.connection.current() {
                deletions.push(async move {
                    if has_a_plan {
                        plan_registration::unregister(&client).await;
                    }
                    unregister(&client, &token).await
                });
            }
        }
        let _ = tokio::time::timeout(UNREGISTER_DEADLINE, futures::future::join_all(deletions)).await;
    }
}

fn start_registration(
    cluster: ClusterHandle,
    installation: &Installation,
    handler: &AdmissionHandler,
    token_seed: &[u8],
) -> Registration {
    // Only a user who can read the webhook configurations knows the token, which keeps others from sending forged requests.
    let serial = cluster.connection.serial().to_be_bytes();
    let token = sha256_hex([token_seed, &serial].concat())[..TOKEN_DIGITS].to_owned();
    let mut registrar = Registrar { token: token.clone(), probe_namespace: "default".into(), owners: Vec::new() };
    if cluster.observations.id == ClusterId::home() {
        registrar.probe_namespace.clone_from(&installation.namespace);
        registrar.owners.clone_from(&installation.owners);
    }
    handler.clusters.send_modify(|clusters| {
        clusters.insert(token.clone(), cluster.clone());
    });
    let desired = watch::Sender::default();
    Registration {
        token,
        connection: cluster.connection.clone(),
        plan: None,
        observations: cluster.observations.clone(),
        _task: spawn(registrar.run(cluster.connection, cluster.observations, desired.subscribe())),
        desired,
    }
}
