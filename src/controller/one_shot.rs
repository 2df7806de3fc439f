//! Runs the event loop for a short while and stores nothing, for `deflake diagnose` on a cluster and `deflake wait webhooks`.
//!
//! A backend is the Service or URL that a webhook calls.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use kube::Client;

use super::event_loop::{EventLoop, Settings};
use super::publish::Sink;
use crate::cluster::probe::ProbeOptions;
use crate::cluster::{AccessError, check_read_access};
use crate::facts::{Backend, ClusterFacts, ClusterId, DryRunResult, ProbeResult};
use crate::report::Report;
use crate::rules::policy::{Mode, Policy};
use crate::rules::{DiagnosisTracker, Finding, RuleSet};
use crate::util::text::{count, list};

const SCAN_DEADLINE: Duration = Duration::from_secs(20);

fn observe_only(rules: Arc<RuleSet>) -> Settings {
    Settings::new(Policy { mode: Mode::Observe, ..Policy::default() }, rules)
}

async fn start(client: Client, settings: Settings) -> Result<EventLoop, AccessError> {
    check_read_access(&client).await?;
    let mut event_loop = EventLoop::new(settings, DiagnosisTracker::default(), Sink::Nowhere);
    event_loop.watch_home(client);
    Ok(event_loop)
}

/// Diagnoses a cluster and its workload clusters as they are now.
pub(crate) async fn scan_once(client: Client, rules: Arc<RuleSet>) -> Result<Report, AccessError> {
    let mut event_loop = start(client, observe_only(rules)).await?;
    event_loop.run(tokio::time::sleep(SCAN_DEADLINE).map(|()| None), |it| it.has_seen_everything()).await;
    if !event_loop.has_seen_everything() {
        event_loop
            .publisher
            .coverage
            .gaps
            .push(format!("Not everything had been read after {} s", SCAN_DEADLINE.as_secs()));
    }
    Ok(event_loop.report())
}

/// Returns a sentence once every webhook answers, or the diagnoses at the timeout. `waiting_for` is told what is still missing.
pub(crate) async fn await_webhooks(
    client: Client,
    timeout: Duration,
    mut waiting_for: impl FnMut(String),
) -> Result<Result<String, Report>, AccessError> {
    let settings = Settings {
        follows_clusters: false,
        awaits_webhooks: true,
        home_probes: ProbeOptions { for_wait_command: true, ..ProbeOptions::default() },
        ..observe_only(Arc::default())
    };
    let mut event_loop = start(client, settings).await?;
    let mut ready = None;
    let is_done = |event_loop: &mut EventLoop| {
        ready = count_if_all_ready(event_loop, &mut waiting_for);
        ready.is_some()
    };
    event_loop.run(tokio::time::sleep(timeout).map(|()| None), is_done).await;
    if let Some(webhooks) = ready {
        return Ok(Ok(format!("{} ready", count(webhooks, "webhook"))));
    }
    if event_loop.engine.tracker.published().next().is_none() {
        let not_ready = event_loop.webhook_probes.not_known_to_work(event_loop.engine.world());
        let findings = not_ready.map(|(backend, result)| unexplained(backend, result)).collect();
        let now = event_loop.now();
        event_loop.engine.add_findings(&ClusterId::home(), findings, now);
    }
    Ok(Err(event_loop.report()))
}

/// The number of webhooks, if all of them are ready.
fn count_if_all_ready(event_loop: &EventLoop, waiting_for: &mut impl FnMut(String)) -> Option<usize> {
    let world = event_loop.engine.world();
    let facts = world.clusters.get(&ClusterId::home())?;
    if !facts.is_synced() || !facts.knows_conversion_webhooks() {
        waiting_for("the list of webhooks".into());
        return None;
    }
    let not_ready = event_loop.webhook_probes.not_known_to_work(world);
    let not_ready: Vec<_> = not_ready.map(|(backend, result)| format!("{backend} ({})", state(result))).collect();
    if !not_ready.is_empty() {
        waiting_for(list(not_ready));
        return None;
    }
    // A new webhook's probe starts only when the loop next reconciles its tasks.
    let is_healthy = |backend| facts.backends.get(backend).is_some_and(|history| history.latest.is_healthy());
    if !facts.webhooks().all(|(_, webhook)| is_healthy(&webhook.backend)) {
        return None;
    }
    warn_of_unchecked(facts);
    Some(facts.webhooks().count())
}

fn warn_of_unchecked(facts: &ClusterFacts) {
    for (backend, history) in &facts.backends {
        if history.latest.call == DryRunResult::Unknown && history.latest.served.is_empty() {
            tracing::warn!("{backend} could be neither called nor dialled from here, so it is assumed to be ready");
        }
    }
}

fn unexplained(backend: &Backend, result: Option<&ProbeResult>) -> Finding {
    let summary =
        format!("The webhook at {backend} is not ready ({}), and the evidence does not say why.", state(result));
    let advice = "Read the Events and the log of the Pods behind it. If the check never ended, wait longer: a call may hang for 30 s.";
    Finding::undetermined(backend.reference(), summary, advice)
}

fn state(result: Option<&ProbeResult>) -> &'static str {
    match result {
        None => "checking",
        Some(result) if result.is_untrusted() => "certificate not trusted",
        Some(result) if !result.has_ready_endpoint => "no ready endpoint",
        Some(_) => "not answering",
    }
}
