//! The engine for a short while, storing nothing: for `deflake diagnose` and `deflake wait webhooks`.

use std::time::Duration;

use kube::Client;

use super::DEFAULT_NAMESPACE;
use super::engine::Engine;
use crate::cluster::{AccessError, check_read_access};
use crate::controller::publish::{DiagnosisTracker, Publisher, Sink};
use crate::facts::{ClusterId, DryRunResult, ProbeResult};
use crate::report::Report;
use crate::rules::diagnosis::{Evaluation, Found};
use crate::rules::policy::{Mode, Policy};
use crate::rules::{EffectKind, Finding};
use crate::util::tasks::now;
use crate::util::text::{count, list};

const DEADLINE: Duration = Duration::from_secs(20);

async fn observer(client: Client) -> Result<Engine, AccessError> {
    check_read_access(&client).await?;
    let policy = Policy { mode: Mode::Observe, ..Policy::default() };
    let mut engine = Engine::new(policy, DEFAULT_NAMESPACE, Publisher::new(DiagnosisTracker::default(), Sink::Nowhere));
    engine.connections.add_home(&mut engine.world, client);
    Ok(engine)
}

/// One look at a cluster and its test clusters.
pub(crate) async fn scan_once(client: Client) -> Result<Report, AccessError> {
    let mut engine = observer(client).await?;
    engine.run(tokio::time::sleep(DEADLINE), Engine::has_seen_everything).await;

    if !engine.has_seen_everything() {
        engine.publisher.coverage.gaps.push(format!("Not everything had been read after {} s", DEADLINE.as_secs()));
    }
    Ok(engine.publisher.report())
}

pub(crate) async fn await_webhooks(
    client: Client,
    timeout: Duration,
    mut waiting_for: impl FnMut(String),
) -> Result<Result<String, Report>, AccessError> {
    let mut engine = observer(client).await?;
    (engine.world.awaits_webhooks, engine.webhooks.home.eager, engine.connections.follows) = (true, true, false);
    let mut answered = None;
    let is_done = |engine: &Engine| {
        let Some(facts) = engine
            .world
            .clusters
            .get(&ClusterId::home())
            .filter(|facts| facts.is_synced() && facts.knows_conversion_webhooks())
        else {
            waiting_for("the list of webhooks".into());
            return false;
        };
        let pending: Vec<_> = engine.webhooks.pending(&engine.world).collect();
        // The inspectors start at the next reconcile, which may not have come yet.
        let probed = facts.webhooks().all(|(_, webhook)| {
            facts.backends.get(&webhook.backend).is_some_and(|history| history.latest.is_healthy())
        });
        if !pending.is_empty() {
            waiting_for(list(pending.iter().map(|(backend, probe)| format!("{backend} ({})", state(*probe)))));
        } else if probed {
            let unproved = facts.backends.iter().filter(|(_, history)| {
                history.latest.call == DryRunResult::Unknown && history.latest.served.is_empty()
            });
            for (backend, _) in unproved {
                tracing::warn!("{backend} could be neither called nor dialled from here, so it is taken on trust");
            }
            answered = Some(facts.webhooks().count());
        }
        answered.is_some()
    };
    engine.run(tokio::time::sleep(timeout), is_done).await;
    if engine.publisher.tracker.diagnoses().next().is_none() {
        let found = engine.webhooks.pending(&engine.world).map(|(backend, probe)| {
            let summary = format!("The webhook at {backend} is not ready ({}), and the evidence does not say why.", state(probe));
            let advice = "Read the Events and the log of the Pods behind it. If the check never ended, wait longer: a call may hang for 30 s.";
            Found::new(&ClusterId::home(), Finding::undetermined(backend.reference(), summary, &[EffectKind::WebhookRefused], advice))
        });
        let evaluation = Evaluation { found: found.collect(), ..Evaluation::default() };
        engine.publisher.tracker.update(&ClusterId::home(), &evaluation, now());
    }
    Ok(answered
        .map(|webhooks| format!("{} ready", count(webhooks, "webhook")))
        .ok_or_else(|| engine.publisher.report()))
}

fn state(probe: Option<&ProbeResult>) -> &'static str {
    match probe {
        None => "checking",
        Some(probe) if probe.is_untrusted() => "certificate not trusted",
        Some(probe) if !probe.has_ready_endpoint => "no ready endpoint",
        Some(_) => "not answering",
    }
}
