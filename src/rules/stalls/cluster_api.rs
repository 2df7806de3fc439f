//! Decides whether a Cluster has stalled.

use jiff::{SignedDuration, Timestamp};

use crate::facts::{CapiView, Stage};
use crate::rules::{Scope, causes_faults_on_purpose};

/// A machine's bootstrap that has been failing for this long is reported without waiting for `--stall-after`.
const BOOTSTRAP_FAILURE_GRACE: SignedDuration = SignedDuration::from_secs(60);

/// When the Cluster last made progress, if it is not ready and that was too long ago. Progress is an object that appears or disappears,
/// or a condition that becomes healthy.
pub(super) fn stalled_since(scope: &Scope<'_>, cluster: &CapiView) -> Option<Timestamp> {
    let key = cluster.key();
    let members = || scope.facts.capi.objects_of(&key);
    // A Cluster that is ready has its infrastructure, so a condition that still waits for it is stale.
    let is_stale = |it: &crate::facts::Unready| cluster.unready.is_none() && it.awaits_the_clusters_infrastructure();
    let unready = || members().filter_map(|view| view.unready.as_ref()).filter(|it| !is_stale(it));
    // A move does not copy an object's status, so a condition that its controller sets only once stays unreported for good.
    let unready_since = unready().filter(|it| !it.awaits_a_first_report()).map(|it| it.since).min()?;
    // Other rules report a deletion that does not finish.
    if causes_faults_on_purpose(&key.namespace)
        || members().any(|view| view.deleted.is_some() || is_held_on_purpose(view))
    {
        return None;
    }
    let history = scope.facts.capi.history(&key);
    let observed =
        history.and_then(|history| history.progress.max(history.pause.as_ref().and_then(|pause| pause.unpaused)));
    let observed = observed.map(|time| scope.facts.to_server_time(time));
    // A rollout that begins is new work, which gets its own time.
    let rollout_began = unready().filter(|it| it.awaits_a_rollout()).map(|it| it.condition_since);
    let since = members()
        .filter_map(|view| view.last_progress)
        .chain(observed)
        .chain(rollout_began)
        .fold(unready_since, Timestamp::max);

    let has_lasted = |since: Timestamp, grace: SignedDuration| scope.server_now().duration_since(since) >= grace;
    let mut failed_bootstraps = unready().filter(|it| it.failed_to_bootstrap);
    let keeps_failing = failed_bootstraps.any(|failed| has_lasted(failed.condition_since, BOOTSTRAP_FAILURE_GRACE));
    (keeps_failing || has_lasted(since, scope.stall_after)).then_some(since)
}

fn is_held_on_purpose(view: &CapiView) -> bool {
    // From Cluster API v1.12 the hook has no reason of its own.
    let is_about_a_hook = |message: &str| {
        message.starts_with("LifecycleHookBlocking") || message.contains("Following hooks are blocking")
    };
    let waits_for_a_hook = view.status_messages.iter().any(|status| is_about_a_hook(&status.message));
    view.is_paused_in_any_way() || view.moving || view.waits_in(Stage::LifecycleHook) || waits_for_a_hook
}
