//! `deflake agent`: pins one node's images, and serves its state to the controller. It has no Kubernetes credentials.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use axum::Json;
use axum::extract::Query;
use axum::routing::get;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::Deserialize;
use tokio::sync::watch;

use crate::facts::{AGENT_LONG_POLL, AgentState, Pin, RuntimeReport};
use crate::node::{Containerd, PinPolicy, PinReconciler, Runtime, RuntimeError};
use crate::rules::policy::Policy;
use crate::util::admin;
use crate::util::tasks::{Backoff, spawn};

const STARTUP_RETRIES: usize = 3;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot use containerd at {}: {source}. {}", .socket.display(), socket_advice(.source))]
    Socket { socket: PathBuf, source: RuntimeError },
    #[error(transparent)]
    Listen(#[from] admin::ListenError),
}

fn socket_advice(error: &RuntimeError) -> &'static str {
    if error.0.contains("Permission denied") {
        "Run the agent as the socket's owner, normally root."
    } else {
        "Point --containerd-socket (chart value agent.containerdSocket) at the socket that the kubelet uses."
    }
}

#[derive(Deserialize)]
struct StateQuery {
    /// The revision that the caller already has.
    after: Option<String>,
}

/// Runs the agent. Returns only if the agent cannot start.
pub(crate) async fn run(socket: &Path, admin_address: &str, policy: &Policy) -> Result<(), Error> {
    let containerd = Containerd::new(socket);
    let version =
        version_with_retries(&containerd).await.map_err(|source| Error::Socket { socket: socket.into(), source })?;
    let listener = admin::listen(admin_address, "--admin-addr").await?;
    tracing::info!(%version, mode = policy.mode.as_str(), "connected to containerd");

    let (reconciler, reports) = PinReconciler::new(PinPolicy::new(policy));
    let mut registry = Registry::with_prefix("deflake_agent");
    let _metrics = spawn(track_metrics(&mut registry, reports.clone()));
    let readiness = reports.clone();
    let routes = admin::routes(registry, move || is_connected(&readiness.borrow())).route(
        "/state",
        get(async move |Query(query): Query<StateQuery>| Json(next_state(reports, query.after).await)),
    );
    let _server = admin::serve(listener, routes);
    reconciler.run(&containerd).await;
    Ok(())
}

/// Retries for long enough to survive a restart of containerd, but still reports a wrong socket path within a second.
async fn version_with_retries(containerd: &Containerd) -> Result<String, RuntimeError> {
    let mut backoff = Backoff::default();
    for _ in 0..STARTUP_RETRIES {
        if let Ok(version) = containerd.version().await {
            return Ok(version);
        }
        backoff.wait().await;
    }
    containerd.version().await
}

fn is_connected(report: &RuntimeReport) -> bool {
    !report.version.is_empty() && report.error.is_none()
}

/// The revision is a hash of the report, because a counter would repeat its values after the agent restarts.
fn revision(report: &RuntimeReport) -> String {
    let mut hasher = DefaultHasher::new();
    report.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// Long-polls: returns the state once its revision differs from `after`, or at the timeout.
async fn next_state(mut reports: watch::Receiver<RuntimeReport>, after: Option<String>) -> AgentState {
    let _ = tokio::time::timeout(AGENT_LONG_POLL, reports.wait_for(|report| Some(revision(report)) != after)).await;
    let report = reports.borrow().clone();
    AgentState { revision: revision(&report), report }
}

/// Registers the agent's metrics, and returns the future that keeps them up to date.
fn track_metrics(
    registry: &mut Registry,
    mut reports: watch::Receiver<RuntimeReport>,
) -> impl Future<Output = ()> + use<> {
    let images = Family::<[(&'static str, &'static str); 1], Gauge>::default();
    let connected = Gauge::<i64>::default();
    registry.register("images", "Images that need a pin, by the state of the pin", images.clone());
    registry.register("containerd_up", "Whether containerd answers", connected.clone());
    async move {
        while reports.changed().await.is_ok() {
            let report = reports.borrow_and_update();
            connected.set(is_connected(&report).into());
            // A pin is ineffective if CRI ignores its label, and withheld if observe mode left the image unpinned.
            let failed =
                report.present().filter(|(_, state)| matches!(state.pin, Pin::Failed(_) | Pin::Ineffective)).count();
            for (state, number) in [
                ("pinned", report.count(&Pin::Pinned)),
                ("withheld", report.count(&Pin::Withheld)),
                ("ineffective", failed),
            ] {
                images.get_or_create(&[("state", state)]).set(number.try_into().unwrap_or(i64::MAX));
            }
        }
    }
}
