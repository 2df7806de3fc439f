//! Runs the engine on live clusters, for the commands `controller`, `run`, `diagnose` and `wait webhooks`.

pub(crate) mod admission;
mod connections;
mod coverage;
mod event_loop;
mod events;
mod guard_manager;
mod kind;
mod logs;
mod nodes;
mod one_shot;
mod perturb;
mod protect;
pub(crate) mod publish;
mod remediate;
mod webhooks;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::FutureExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};

use self::admission::Installation;
use self::event_loop::{EventLoop, Settings};
pub(crate) use self::kind::Baseline;
pub(crate) use self::one_shot::{await_webhooks, scan_once};
pub(crate) use self::perturb::Perturber;
pub(crate) use self::protect::{Protection, protect};
use self::publish::{DiagnosisStore, LoadError, Sink, load_diagnoses};
use crate::cluster::probe::ProbeOptions;
use crate::cluster::{self, AccessError, ConnectError, Followed, Outbox, Target};
use crate::facts::{ClusterId, DockerAccess, NamespacedName};
use crate::facts::{Observation, Update};
use crate::node::docker::{Docker, DockerError};
use crate::rules::policy::Policy;
use crate::rules::{DiagnosisTracker, Retention, RuleSet};
use crate::util::admin;
use crate::util::tasks::now;

pub(crate) const DEFAULT_NAMESPACE: &str = "deflake-system";

#[derive(Debug)]
pub(crate) struct Options {
    pub target: Target,
    /// deflake's own namespace, which holds its agents and its state.
    pub namespace: String,
    /// Where to serve /healthz, /readyz and /metrics; :PORT means every interface.
    pub admin_addr: String,
    pub retention: Retention,
    /// The chart's Service for the guards, in --namespace.
    pub webhook_service: Option<String>,
    /// The resources to follow beside Cluster API's.
    pub follow: Vec<String>,
    pub guards: admission::Options,
    pub policy: Policy,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Docker(#[from] DockerError),
    #[error(transparent)]
    Admission(#[from] admission::Error),
    #[error("cannot read the clusters that were being followed: {0}. Start deflake again.")]
    LoadSavedClusters(cluster::ApiError),
    #[error(transparent)]
    Listen(#[from] admin::ListenError),
}

/// Runs until `stop`. Only a mistake in the set-up ends it sooner.
pub(crate) async fn run(options: Options, rules: Arc<RuleSet>, stop: impl Future<Output = ()>) -> Result<(), Error> {
    let Options { target, namespace, admin_addr, retention, webhook_service, follow, guards, policy } = options;
    let client = target.connect().await?;
    cluster::check_controller_access(&client).await?;
    let stored = load_diagnoses(&client).await?;
    if policy.docker {
        Docker::connect().await?;
    }
    let listener = admin::listen(&admin_addr, "--admin-addr").await?;
    let from_chart = webhook_service.is_some();
    if !from_chart {
        create_namespace(&client, &namespace).await;
    }
    let installation = match webhook_service {
        Some(name) => Installation::of_chart(&client, NamespacedName::new(&namespace, &name)).await?,
        None => Installation::new(&namespace, policy.docker),
    };
    let saved_clusters = cluster::load_saved_clusters(&client, &namespace).await.map_err(Error::LoadSavedClusters)?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), mode = policy.mode.as_str(), stored = stored.len(), "starting");

    let docker_access = if policy.docker { DockerAccess::Unknown } else { DockerAccess::Off };
    let settings = Settings {
        namespace: namespace.clone(),
        home_probes: ProbeOptions { on_pod_network: from_chart, ..ProbeOptions::default() },
        ..Settings::new(policy, rules)
    };
    let mut event_loop = EventLoop::new(settings, DiagnosisTracker::new(retention, stored, now()), Sink::Stdout);
    event_loop.engine.observe(Observation::new(now(), Update::DockerAccess(docker_access)));
    event_loop.connections.followed = Followed::Only(follow);
    event_loop.serve_guards(guards, installation).await?;
    let home = event_loop.watch_home(client);
    for (id, credentials) in saved_clusters.into_iter().filter(|(id, _)| !id.is_root()) {
        event_loop.connections.add(&mut event_loop.engine, id, credentials, now());
    }
    let outbox = Outbox::new(home, event_loop.publisher.metrics.write_failures.clone());
    event_loop.publisher.add_store(ClusterId::home(), DiagnosisStore { outbox, namespace });

    let ready = event_loop.ready.clone();
    let routes = admin::routes(event_loop.publisher.metrics.registry(), move || ready.load(Ordering::Relaxed));
    let _server = admin::serve(listener, routes);
    event_loop.run(stop.map(|()| None), |_| false).await;
    tracing::info!("stopped");
    Ok(())
}

/// Without the chart, nothing else creates deflake's namespace. A failure is ignored, because later writes to it report the error.
async fn create_namespace(client: &Client, name: &str) {
    let namespace = Namespace { metadata: cluster::object_meta(None, name), ..Namespace::default() };
    let _ = cluster::create(&Api::all(client.clone()), &namespace).await;
}
