//! Handles one admission request: asks the guards for a verdict, confirms a denial against the live Cluster, and records it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{oneshot, watch};

use crate::cluster::{ClusterClient, ObservationSender, read_cluster};
use crate::controller::perturb::Perturber;
use crate::controller::publish::Metrics;
use crate::facts::{ClusterId, ClusterUpdate, GuardViolation};
use crate::guards::{GuardKind, PendingDenial, Request, RequestExt, Verdict};
use crate::util::tasks::now;

/// Shorter than the webhooks' timeout, so that a slow check ends in "allowed" and not in a failed webhook call.
const DEADLINE: Duration = Duration::from_millis(1500);
/// The message with which the probe is denied. The probe is a dry-run write that deflake sends to a webhook of its own, so seeing
/// this message shows that the API server reached deflake.
pub(super) const PROBE_DENIAL: &str = "deflake can be reached";

/// Asks the engine, which owns the facts, to run one guard on a request.
#[derive(Debug)]
pub(crate) struct GuardQuery {
    pub cluster: ClusterId,
    pub guard: GuardKind,
    pub request: Request,
    pub reply: oneshot::Sender<GuardDecision>,
}

/// The engine's reply to a `GuardQuery`.
#[derive(Debug)]
pub(crate) struct GuardDecision {
    pub verdict: Verdict,
    /// False in observe mode.
    pub enforce: bool,
    /// The API version at which to read Cluster objects.
    pub cluster_version: String,
}

pub(super) enum AdmissionOutcome {
    Allow,
    /// Allowed only because of observe mode.
    WouldDeny,
    Deny(String),
    /// A plan refuses the write.
    Refuse(Box<kube::core::Status>),
    DropFinalizers,
}

impl AdmissionOutcome {
    fn metric_label(&self) -> &'static str {
        match self {
            Self::Allow => "allowed",
            Self::WouldDeny => "observed",
            Self::Deny(_) | Self::Refuse(_) => "denied",
            Self::DropFinalizers => "patched",
        }
    }
}

/// The cluster from which an admission request came.
#[derive(Clone)]
pub(super) struct ClusterHandle {
    pub connection: ClusterClient,
    pub observations: ObservationSender,
}

#[derive(Clone)]
pub(super) struct AdmissionHandler {
    /// The clusters, keyed by the secret token in the URL path of each cluster's webhooks.
    pub clusters: watch::Sender<BTreeMap<String, ClusterHandle>>,
    pub send_query: Arc<dyn Fn(GuardQuery) + Send + Sync>,
    pub metrics: Metrics,
    pub perturber: Option<Perturber>,
}

impl AdmissionHandler {
    pub fn cluster_for_token(&self, token: &str) -> Option<ClusterHandle> {
        self.clusters.borrow().get(token).cloned()
    }

    pub async fn perturb(&self, cluster: &ClusterHandle, request: &Request) -> AdmissionOutcome {
        let Some(perturber) = &self.perturber else { return AdmissionOutcome::Allow };
        let refusal = perturber.review(&cluster.observations.id, cluster.connection.current(), request).await;
        refusal.map_or(AdmissionOutcome::Allow, |status| AdmissionOutcome::Refuse(status.into()))
    }

    pub async fn handle(&self, cluster: &ClusterHandle, guard: GuardKind, request: Request) -> AdmissionOutcome {
        if guard == GuardKind::Probe {
            return if request.dry_run { AdmissionOutcome::Deny(PROBE_DENIAL.into()) } else { AdmissionOutcome::Allow };
        }
        let decision = tokio::time::timeout(DEADLINE, self.decide(cluster, guard, request));
        let outcome = decision.await.unwrap_or(AdmissionOutcome::Allow);
        self.metrics.count_admission(guard.name(), outcome.metric_label());
        outcome
    }

    /// Allows the request whenever anything is unknown.
    async fn decide(&self, cluster: &ClusterHandle, guard: GuardKind, request: Request) -> AdmissionOutcome {
        let id = &cluster.observations.id;
        let object = request.object_ref();
        let (reply, decision) = oneshot::channel();
        (self.send_query)(GuardQuery { cluster: id.clone(), guard, request, reply });
        let Ok(GuardDecision { verdict, enforce, cluster_version }) = decision.await else {
            return AdmissionOutcome::Allow;
        };
        match verdict {
            Verdict::DropFinalizers if enforce => {
                tracing::info!(cluster = id.as_str(), "the shield removes the finalizers of {object}");
                AdmissionOutcome::DropFinalizers
            }
            Verdict::Allow | Verdict::DropFinalizers => AdmissionOutcome::Allow,
            Verdict::Deny(denial) => {
                if !cluster.confirms(&denial, &cluster_version).await {
                    return AdmissionOutcome::Allow;
                }
                let message = denial.message();
                cluster.record_violation(denial, enforce).await;
                if !enforce {
                    return AdmissionOutcome::WouldDeny;
                }
                // A diagnosis merges a controller's retries and keeps only its latest actions, so only the log has every denial.
                tracing::info!(cluster = id.as_str(), "{message}");
                AdmissionOutcome::Deny(message)
            }
        }
    }
}

impl ClusterHandle {
    /// Reads the Cluster from the API server and checks that the denial still applies, because the watches may lag. A failed read
    /// confirms nothing.
    async fn confirms(&self, denial: &PendingDenial, cluster_version: &str) -> bool {
        let client = self.connection.client().await;
        let live_cluster = read_cluster(&client, cluster_version, &denial.cluster).await;
        live_cluster.is_ok_and(|live_cluster| denial.is_confirmed_by(live_cluster.as_ref()))
    }

    async fn record_violation(&self, denial: PendingDenial, denied: bool) {
        let time = now();
        let violation = GuardViolation {
            guard: denial.guard,
            object: denial.object,
            controller: denial.controller,
            verb: denial.verb.into(),
            denied,
            in_machine_pool: denial.in_machine_pool,
            first: time,
            last: time,
        };
        self.observations.send(ClusterUpdate::GuardViolation(denial.cluster, violation)).await;
    }
}
