//! Takes a request to the guards, checks an objection against the live Cluster, and records it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{oneshot, watch};

use crate::cluster::{ClusterClient, ObservationSender, read_cluster};
use crate::controller::publish::Metrics;
use crate::facts::{ClusterId, ClusterUpdate, GuardViolation};
use crate::guards::{GuardKind, Request, Verdict};
use crate::util::tasks::now;

/// Inside the webhooks' timeout, so that a slow check ends in a plain "allowed".
const DEADLINE: Duration = Duration::from_millis(1500);
/// The probe's denial, which only a request that reached deflake can get.
pub(super) const PROBE_ANSWER: &str = "deflake can be reached";

/// A request for the task that owns the facts.
#[derive(Debug)]
pub(crate) struct GuardQuery {
    pub cluster: ClusterId,
    pub webhook: GuardKind,
    pub request: Request,
    pub reply: oneshot::Sender<GuardDecision>,
}

#[derive(Debug)]
pub(crate) struct GuardDecision {
    pub verdict: Verdict,
    /// False in observe mode.
    pub enforce: bool,
    /// The API version at which the cluster stores its Clusters.
    pub cluster_version: String,
}

pub(super) enum AdmissionOutcome {
    Allow,
    WouldDeny,
    Deny(String),
    DropFinalizers,
}

/// The cluster that a registration's secret path stands for.
#[derive(Clone)]
pub(super) struct ClusterHandle {
    pub connection: ClusterClient,
    pub observations: ObservationSender,
}

#[derive(Clone)]
pub(super) struct AdmissionHandler {
    pub cluster_handles: watch::Sender<BTreeMap<String, ClusterHandle>>,
    pub ask: Arc<dyn Fn(GuardQuery) + Send + Sync>,
    pub metrics: Metrics,
}

impl AdmissionHandler {
    pub fn cluster_handle(&self, token: &str) -> Option<ClusterHandle> {
        self.cluster_handles.borrow().get(token).cloned()
    }

    pub async fn judge(
        &self,
        cluster_handle: &ClusterHandle,
        webhook: GuardKind,
        request: Request,
    ) -> AdmissionOutcome {
        if webhook == GuardKind::Probe {
            return if request.dry_run { AdmissionOutcome::Deny(PROBE_ANSWER.into()) } else { AdmissionOutcome::Allow };
        }
        let answer = tokio::time::timeout(DEADLINE, self.deliberate(cluster_handle, webhook, request))
            .await
            .ok()
            .flatten()
            .unwrap_or(AdmissionOutcome::Allow);
        let outcome = match answer {
            AdmissionOutcome::Allow => "allowed",
            AdmissionOutcome::WouldDeny => "observed",
            AdmissionOutcome::Deny(_) => "denied",
            AdmissionOutcome::DropFinalizers => "patched",
        };
        self.metrics.count_admission(webhook.name(), outcome);
        answer
    }

    /// `None` whenever anything is unknown.
    async fn deliberate(
        &self,
        cluster_handle: &ClusterHandle,
        webhook: GuardKind,
        request: Request,
    ) -> Option<AdmissionOutcome> {
        let (reply, decision) = oneshot::channel();
        let subject = request.reference();
        (self.ask)(GuardQuery { cluster: cluster_handle.observations.id.clone(), webhook, request, reply });
        let GuardDecision { verdict, enforce, cluster_version } = decision.await.ok()?;
        let denial = match verdict {
            Verdict::Allow => return None,
            Verdict::DropFinalizers if !enforce => return None,
            Verdict::DropFinalizers => {
                tracing::info!(
                    cluster = cluster_handle.observations.id.as_str(),
                    "the shield drops the finalizers of {subject}"
                );
                return Some(AdmissionOutcome::DropFinalizers);
            }
            Verdict::Object(denial) => denial,
        };
        let cluster =
            read_cluster(&cluster_handle.connection.client().await, &cluster_version, &denial.cluster).await.ok()?;
        if !denial.stands(cluster.as_ref()) {
            return None;
        }
        let message = denial.message();
        let crate::guards::PendingDenial { guard, cluster, object, controller, verb, in_machine_pool } = denial;
        let violation = GuardViolation {
            guard,
            object,
            controller,
            verb: verb.into(),
            denied: enforce,
            in_machine_pool,
            first: now(),
            last: now(),
        };
        cluster_handle.observations.send(ClusterUpdate::GuardViolation(cluster, violation)).await;
        if !enforce {
            return Some(AdmissionOutcome::WouldDeny);
        }
        // A diagnosis keeps a controller's retries as one action, and only its latest actions. The log has every denial.
        tracing::info!(cluster = cluster_handle.observations.id.as_str(), "{message}");
        Some(AdmissionOutcome::Deny(message))
    }
}
