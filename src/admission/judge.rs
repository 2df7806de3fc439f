//! Takes a request to the guards, checks an objection against the live Cluster, and records it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{oneshot, watch};

use crate::cluster::{Feed, Line, read_cluster};
use crate::facts::{ClusterId, Incident, Observation};
use crate::guards::{Request, Verdict, Webhook};
use crate::publish::Metrics;
use crate::tasks::now;

/// Inside the webhooks' timeout, so that a slow check ends in a plain "allowed".
const DEADLINE: Duration = Duration::from_millis(1500);
/// The probe's denial, which only a request that reached deflake can get.
pub(super) const PROBE_ANSWER: &str = "deflake can be reached";

/// A request for the task that owns the facts.
#[derive(Debug)]
pub(crate) struct Question {
    pub cluster: ClusterId,
    pub webhook: Webhook,
    pub request: Request,
    pub reply: oneshot::Sender<Ruling>,
}

#[derive(Debug)]
pub(crate) struct Ruling {
    pub verdict: Verdict,
    /// False in observe mode.
    pub enforce: bool,
    /// The API version at which the cluster stores its Clusters.
    pub cluster_version: String,
}

pub(super) enum Answer {
    Allow,
    WouldDeny,
    Deny(String),
    DropFinalizers,
}

/// The cluster that a registration's secret path stands for.
#[derive(Clone)]
pub(super) struct Docket {
    pub line: Line,
    pub feed: Feed,
}

#[derive(Clone)]
pub(super) struct Court {
    pub dockets: watch::Sender<BTreeMap<String, Docket>>,
    pub ask: Arc<dyn Fn(Question) + Send + Sync>,
    pub metrics: Metrics,
}

impl Court {
    pub fn docket(&self, token: &str) -> Option<Docket> {
        self.dockets.borrow().get(token).cloned()
    }

    pub async fn judge(&self, docket: &Docket, webhook: Webhook, request: Request) -> Answer {
        if webhook == Webhook::Probe {
            return if request.dry_run { Answer::Deny(PROBE_ANSWER.into()) } else { Answer::Allow };
        }
        let answer = tokio::time::timeout(DEADLINE, self.deliberate(docket, webhook, request))
            .await
            .ok()
            .flatten()
            .unwrap_or(Answer::Allow);
        let outcome = match answer {
            Answer::Allow => "allowed",
            Answer::WouldDeny => "observed",
            Answer::Deny(_) => "denied",
            Answer::DropFinalizers => "patched",
        };
        self.metrics.count_admission(webhook.name(), outcome);
        answer
    }

    /// `None` whenever anything is unknown.
    async fn deliberate(&self, docket: &Docket, webhook: Webhook, request: Request) -> Option<Answer> {
        let (reply, ruling) = oneshot::channel();
        let subject = request.reference();
        (self.ask)(Question { cluster: docket.feed.id.clone(), webhook, request, reply });
        let Ruling { verdict, enforce, cluster_version } = ruling.await.ok()?;
        let objection = match verdict {
            Verdict::Allow => return None,
            Verdict::DropFinalizers if !enforce => return None,
            Verdict::DropFinalizers => {
                tracing::info!(cluster = docket.feed.id.as_str(), "the shield drops the finalizers of {subject}");
                return Some(Answer::DropFinalizers);
            }
            Verdict::Object(objection) => objection,
        };
        let cluster = read_cluster(&docket.line.client().await, &cluster_version, &objection.cluster).await.ok()?;
        if !objection.stands(cluster.as_ref()) {
            return None;
        }
        let message = objection.message();
        let crate::guards::Objection { guard, cluster, object, controller, deed, in_machine_pool } = objection;
        let incident =
            Incident { guard, object, controller, deed, denied: enforce, in_machine_pool, first: now(), last: now() };
        docket.feed.send(Observation::Incident(cluster, incident)).await;
        if !enforce {
            return Some(Answer::WouldDeny);
        }
        // A diagnosis keeps a controller's retries as one action, and only its latest actions. The log has every denial.
        tracing::info!(cluster = docket.feed.id.as_str(), "{message}");
        Some(Answer::Deny(message))
    }
}
