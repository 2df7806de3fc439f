//! Serves the guards, and registers them in each management cluster.

mod address;
mod certificates;
mod handler;
mod registration;
mod server;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use ring::rand::{SystemRandom, generate};
use rustls::ServerConfig;
use serde_json::{Value, json};
use tokio::sync::watch;

use self::address::{Address, Exposure};
use self::certificates::{CertificateError, Certificates};
use self::handler::{AdmissionHandler, ClusterHandle};
pub(crate) use self::handler::{GuardDecision, GuardQuery};
use self::registration::{Registrar, Wanted, withdraw};
use crate::cluster::{self, ApiError, ClusterClient, Kind, ObservationSender};
use crate::controller::publish::Metrics;
use crate::facts::{ClusterId, Json, NamespacedName, World};
use crate::guards::{GuardKind, WebhookMatchSpec};
use crate::util::admin::{ListenError, listen};
use crate::util::digest::sha256_hex;
use crate::util::tasks::{Task, converge, now, spawn};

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
    #[error("the system gives no random numbers, which the guards need for their secret path")]
    Random,
}

/// How deflake is installed, as far as the guards care.
#[derive(Debug, Default)]
pub(crate) struct Installation {
    pub namespace: String,
    /// It runs on Docker's host, where containers reach it through their gateway.
    on_docker_host: bool,
    service: Option<(NamespacedName, Option<u16>)>,
    owners: Vec<Value>,
}

impl Installation {
    pub fn new(namespace: &str, on_docker_host: bool) -> Self {
        Self { namespace: namespace.into(), on_docker_host, ..Self::default() }
    }

    /// The chart's ClusterRole becomes the registrations' owner. A namespaced owner would never have them collected.
    pub async fn of_chart(client: &Client, service: NamespacedName) -> Result<Self, Error> {
        let stored = cluster::get(client, &Kind::SERVICES.path(&service))
            .await
            .map_err(|error| Error::Chart("Service", error))?;
        let node_port = stored.items("spec.ports").first().and_then(|port| port["nodePort"].as_u64()?.try_into().ok());
        let role =
            cluster::get(client, &Kind::CLUSTER_ROLES.path(&NamespacedName::new("", "deflake-controller"))).await;
        let role = role.map_err(|error| Error::Chart("ClusterRole", error))?;
        let owner = json!({"apiVersion": role["apiVersion"], "kind": role["kind"], "name": role.key().name, "uid": role.at("metadata.uid")});
        Ok(Self {
            namespace: service.namespace.clone(),
            on_docker_host: false,
            service: Some((service, node_port)),
            owners: vec![owner],
        })
    }
}

struct Registration {
    token: String,
    connection: ClusterClient,
    wanted: watch::Sender<Option<Wanted>>,
    _task: Task,
}

pub(crate) struct Admission {
    webhooks: BTreeSet<GuardKind>,
    installation: Installation,
    exposure: Exposure,
    certificates: Certificates,
    tls: watch::Sender<Option<Arc<ServerConfig>>>,
    handler: AdmissionHandler,
    /// Each registration's secret path is derived from this.
    secret: [u8; 32],
    /// By cluster and connection.
    registrations: BTreeMap<(ClusterId, u64), Registration>,
    server: Option<Task>,
}

impl Admission {
    /// Listens only if there is a guard to serve and some way to be reached.
    pub async fn start(
        options: Options,
        installation: Installation,
        webhooks: BTreeSet<GuardKind>,
        metrics: Metrics,
        ask: impl Fn(GuardQuery) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let handler = AdmissionHandler { cluster_handles: watch::Sender::default(), ask: Arc::new(ask), metrics };
        let tls = watch::Sender::default();
        let mut exposure =
            Exposure { url: options.webhook_url, service: installation.service.clone(), host_port: None };
        let mut server = None;
        if !webhooks.is_empty() && (exposure.url.is_some() || exposure.service.is_some() || installation.on_docker_host)
        {
            let default = format!(":{}", exposure.url.as_ref().map_or(0, |url| url.port_u16().unwrap_or(443)));
            let listener = listen(&options.webhook_addr.unwrap_or(default), "--webhook-addr").await?;
            exposure.host_port =
                listener.local_addr().ok().filter(|_| installation.on_docker_host).map(|address| address.port());
            server = Some(spawn(server::serve(listener, tls.subscribe(), handler.clone())));
        }
        let certificates = Certificates::new(now())?;
        let secret = generate(&SystemRandom::new()).map_err(|_| Error::Random)?.expose();
        Ok(Self {
            webhooks,
            installation,
            exposure,
            certificates,
            tls,
            handler,
            secret,
            registrations: BTreeMap::new(),
            server,
        })
    }

    /// Brings each cluster's registration in line with its facts.
    pub fn reconcile(&mut self, world: &World, connections: Vec<(ClusterClient, ObservationSender)>, time: Timestamp) {
        let wanted = connections
            .into_iter()
            .map(|(connection, observations)| {
                ((observations.id.clone(), connection.serial()), ClusterHandle { connection, observations })
            })
            .collect();
        converge(&mut self.registrations, wanted, |(id, _), cluster_handle| {
            start_registration(id, cluster_handle, &self.installation, &self.handler, &self.secret)
        });
        self.handler.cluster_handles.send_modify(|cluster_handles| {
            cluster_handles.retain(|token, _| self.registrations.values().any(|kept| kept.token == *token));
        });

        let plans = self.registrations.iter().map(|((id, _), registration)| {
            let plan = world.clusters.get(id).and_then(|facts| WebhookMatchSpec::new(facts, &self.webhooks));
            (registration, plan.map(|plan| (plan, self.exposure.addresses(id, world))))
        });
        let plans: Vec<_> = plans.collect();
        let hosts = plans
            .iter()
            .filter_map(|(_, plan)| plan.as_ref())
            .flat_map(|(_, addresses)| addresses)
            .map(Address::host)
            .collect();
        match self.certificates.renew(hosts, time) {
            Ok(Some(config)) => drop(self.tls.send_replace(Some(config))),
            Ok(None) => {}
            Err(error) => tracing::warn!("{error}"),
        }
        for (registration, plan) in plans {
            let wanted = plan.map(|(plan, addresses)| Wanted { plan, addresses, bundle: self.certificates.bundle() });
            if *registration.wanted.borrow() != wanted {
                registration.wanted.send_replace(wanted);
            }
        }
    }

    /// Stops serving, so that callers are refused at once, and removes the registrations from every cluster that answers in time.
    pub async fn withdraw(self) {
        drop(self.server);
        let registrations = self.registrations.into_values();
        let reachable: Vec<_> = registrations.filter_map(|it| Some((it.connection.current()?, it.token))).collect();
        let withdrawals = reachable.iter().map(|(client, token)| withdraw(client, token));
        let _ = tokio::time::timeout(Duration::from_secs(2), futures::future::join_all(withdrawals)).await;
    }
}

fn start_registration(
    id: &ClusterId,
    cluster_handle: ClusterHandle,
    installation: &Installation,
    handler: &AdmissionHandler,
    secret: &[u8],
) -> Registration {
    // Only those who can read the registration know its path, which keeps strangers from feeding the guards.
    let token = sha256_hex([secret, &cluster_handle.connection.serial().to_be_bytes()].concat())[..32].to_owned();
    let (probe_namespace, owners) = if *id == ClusterId::home() {
        (installation.namespace.as_str(), json!(installation.owners))
    } else {
        ("default", json!([]))
    };
    let registrar = Registrar { token: token.clone(), probe_namespace: probe_namespace.into(), owners };
    handler
        .cluster_handles
        .send_modify(|cluster_handles| drop(cluster_handles.insert(token.clone(), cluster_handle.clone())));
    let wanted = watch::Sender::default();
    Registration {
        token,
        connection: cluster_handle.connection.clone(),
        _task: spawn(registrar.run(cluster_handle.connection, cluster_handle.observations, wanted.subscribe())),
        wanted,
    }
}
