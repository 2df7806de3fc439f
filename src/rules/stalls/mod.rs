//! Reports a watched Cluster that makes no progress, with its evidence. If a finding with a known cause already explains the Cluster,
//! that finding gets the evidence instead.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::evaluator::{ActiveDiagnosis, Evaluation};
use super::evidence::{EvidenceScope, ScopedError, candidates_in};
use super::{
    Diagnosis, Effect, EffectKind, Finding, RuleSet, Scope, UNDETERMINED, causal_steps, causes_faults_on_purpose,
};
use crate::api::{Confidence, EvidenceItem, EvidenceKind, Link};
use crate::facts::{CapiView, NamespacedName, Stage, cluster_ref};

/// A machine's bootstrap that has been failing for this long is reported without waiting for `--stall-after`.
const BOOTSTRAP_FAILURE_GRACE: SignedDuration = SignedDuration::from_secs(60);

pub(super) fn report_stalls(
    evaluation: &mut Evaluation,
    rules: &RuleSet,
    scope: &Scope<'_>,
    active: &[ActiveDiagnosis<'_>],
) {
    if scope.facts.artifacts.is_some() || !scope.facts.capi.is_synced() {
        return;
    }
    let is_active = |name: &str| active.iter().any(|old| old.name == name);
    let is_published = |found: &Diagnosis| found.finding.grace_ends_at <= scope.now || is_active(&found.name);
    for cluster in scope.facts.capi.clusters() {
        let key = cluster.key();
        let id = scope.cluster_id(&key);
        let explains_the_cluster = |found: &Diagnosis| {
            let blocks_progress = causal_steps(found.finding.possible_effects, &[EffectKind::RolloutStuck]).is_some();
            found.finding.cluster.as_ref() == Some(&id) && blocks_progress && is_published(found)
        };
        let stalled_since = stalled_since(scope, cluster);
        let about_the_cluster = evaluation.found.iter().position(explains_the_cluster);
        if stalled_since.is_none() && about_the_cluster.is_none() {
            continue;
        }
        evaluation.clusters_with_evidence.insert(key.clone());
        let evidence = collect_evidence(scope, cluster);
        let stall = Diagnosis::new(scope.id, undetermined(scope, &key, stalled_since));
        let controller_is_down = |found: &Diagnosis| {
            is_published(found) && takes_down_the_blockers_controller(scope, &found.finding, &evidence)
        };

        if let Some(index) = about_the_cluster.or_else(|| evaluation.found.iter().position(controller_is_down)) {
            let finding = &mut evaluation.found[index].finding;
            if about_the_cluster.is_none() {
                finding.chain.push(Link::new(
                    stalled_since,
                    cluster_ref(&key),
                    format!("Cluster {key} makes no progress"),
                ));
            }
            finding.evidence.extend(evidence);
        } else if let Some(finding) = proved_by(&evidence, rules, &stall.finding) {
            evaluation.found.push(Diagnosis::new(scope.id, finding));
        } else {
            let candidates = candidates_in(&evidence, rules);
            evaluation.found.push(Diagnosis { finding: Finding { evidence, candidates, ..stall.finding }, ..stall });
            continue;
        }
        if is_active(&stall.name) {
            evaluation.superseded.push(stall.name);
        }
    }
}

/// When the Cluster last made progress, if it is not ready and that was too long ago. Progress is an object that appears or disappears,
/// or a condition that becomes healthy.
fn stalled_since(scope: &Scope<'_>, cluster: &CapiView) -> Option<Timestamp> {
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

fn undetermined(scope: &Scope<'_>, cluster: &NamespacedName, since: Option<Timestamp>) -> Finding {
    let summary = format!("Cluster {cluster} is not ready and makes no progress, for a reason that no rule knows.");
    let mut finding = Finding::undetermined(cluster_ref(cluster), summary, UNDETERMINED.advice);
    finding.cluster = Some(scope.cluster_id(cluster));
    finding.chain.push(Link::new(since, cluster_ref(cluster), format!("Cluster {cluster} last makes progress")));
    finding
}

fn collect_evidence(scope: &Scope<'_>, cluster: &CapiView) -> Vec<EvidenceItem> {
    let key = cluster.key();
    let mut errors = Vec::new();
    for log in scope.facts.error_logs.values().flatten() {
        for error in &log.errors {
            let is_own = match (log.cluster.as_ref().or(error.cluster.as_ref()), &error.namespace) {
                (Some(name), _) if log.cluster.is_some() => *name == key.name,
                (name, Some(namespace)) => *namespace == key.namespace && name.is_none_or(|name| *name == key.name),
                (name, None) => name == Some(&key.name),
            };
            if is_own || (log.cluster.is_none() && error.cluster.is_none() && error.namespace.is_none()) {
                errors.push(ScopedError { log, error, is_own });
            }
        }
    }
    let workload = scope.world.clusters.get(&scope.facts.id_of(scope.id, &key));
    EvidenceScope {
        manager: Some(scope.facts),
        workload,
        errors,
        exits: container_exits(scope, &key),
        start: scope.facts.capi.history(&key).and_then(|history| history.created_at),
        end: Some(scope.now),
        cluster: Some(key),
        ..EvidenceScope::default()
    }
    .collect()
}

fn container_exits(scope: &Scope<'_>, cluster: &NamespacedName) -> Vec<EvidenceItem> {
    let stopped = scope.world.docker.stopped_containers().filter(|(container, _)| container.cluster == cluster.name);
    stopped.map(|(_, link)| EvidenceItem::new(EvidenceKind::Exit, link)).collect()
}

/// Whether the finding takes down the controller of the blocker, or a webhook that the blocker's message names.
fn takes_down_the_blockers_controller(scope: &Scope<'_>, finding: &Finding, evidence: &[EvidenceItem]) -> bool {
    let mut namespaces = BTreeSet::new();
    for effect in finding.effects.iter().filter(|_| finding.has_known_cause()) {
        match effect {
            Effect::WebhookRefused { service: down } | Effect::PodDown { pod: down } => {
                namespaces.insert(&down.namespace)
            }
            Effect::ImageUnusable { workload, .. } => namespaces.insert(&workload.namespace),
            Effect::ImageMissing { .. } | Effect::NodeGone { .. } => false,
        };
    }
    evidence.iter().filter(|item| item.kind == EvidenceKind::Blocker).any(|blocker| {
        let own = blocker.object_ref.as_ref().and_then(|object| scope.facts.webhook_service_of(object));
        own.is_some_and(|service| namespaces.contains(&service.namespace))
            || namespaces.iter().any(|namespace| blocker.message.contains(&format!(".{namespace}.svc")))
    })
}

/// A finding for the cause that an item of the evidence proves, if one does. A pattern that only implies a cause gives a candidate.
fn proved_by(evidence: &[EvidenceItem], rules: &RuleSet, stall: &Finding) -> Option<Finding> {
    evidence.iter().find_map(|item| {
        let found = rules.scanner().scan_message(&item.message).into_iter().next()?;
        let finding =
            found.finding(stall.subject.clone()).filter(|finding| finding.confidence == Confidence::Confirmed)?;
        let chain = [item.to_link()].into_iter().chain(stall.chain.clone()).collect();
        Some(Finding { chain, cluster: stall.cluster.clone(), evidence: evidence.to_vec(), ..finding })
    })
}
