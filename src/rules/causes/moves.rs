//! Finds two faults of `clusterctl move`: a `ClusterResourceSetBinding` that is moved before its Cluster and then deleted as an
//! orphan, and a move that stops halfway and leaves the Cluster paused.
//!
//! The ordering guard is the admission webhook that denies the deletion of such a binding until its Cluster has arrived. A violation is a
//! deletion that it denied, or would have denied in observe mode.

use jiff::{SignedDuration, Timestamp};

use crate::api::{Confidence, Link, LogRef, ObjectRef, Origin};
use crate::facts::{
    ArtifactFacts, CapiView, ClusterHistory, Guard, MoveLogEntry, MoveStep, NamespacedName, cluster_ref,
};
use crate::rules::guard_violations::{ACTIVE_FOR, describe, log_link, management_cluster, recent_violations};
use crate::rules::{Cause, EffectKind, Finding, Rule, Scope};

pub(super) static RULE: Rule =
    Rule { causes: &[&MOVE_ORDER_VIOLATED, &MOVE_UNSAFE], check: Some(check), records_denials: true, ..Rule::EMPTY };

pub(crate) static MOVE_ORDER_VIOLATED: Cause = Cause {
    name: "MoveOrderViolated",
    origin: Some(Origin::Product),
    meaning: "A move created a ClusterResourceSetBinding ahead of its Cluster, and the core controller deleted it as an orphan.",
    evidence: "Confirmed when the ordering guard sees the deletion and the Cluster then arrives. Likely if it has not arrived, or if \
               without the guard a new binding vanishes as its Cluster arrives paused. \
               In artifacts, clusterctl fails to find a binding that it has just \
               created, or the controller logs the deletion during a move that fails.",
    action: "The ordering guard denies the deletion until the Cluster has arrived, for a minute at most.",
    advice: "Use clusterctl v1.4.0 or later, which moves a Cluster before its binding. If the Cluster never arrives, the binding was an \
             orphan in the source already.",
    // The versions after a URL are the first Cluster API releases that contain its fix.
    references: &[("https://github.com/kubernetes-sigs/cluster-api/pull/8318", &["v1.4.0"])],
    effects: &[EffectKind::MoveBroken],
};

pub(super) static MOVE_UNSAFE: Cause = Cause {
    name: "MoveUnsafe",
    origin: Some(Origin::Test),
    meaning: "A move was started before the Cluster was ready for it, or stopped halfway and left the Cluster paused.",
    evidence: "clusterctl paused the Cluster, or created it paused, and for 4 min none of its objects has been created or deleted. That \
               is longer than clusterctl retries a write. \
               In a log, clusterctl says why it will not start.",
    action: "None. deflake never unpauses a Cluster, because two management clusters would then drive the same machines.",
    advice: "Read clusterctl's error. Find out which side has all of the objects, remove the other side's copies while they are still \
             paused, and only then unpause.",
    references: &[("https://github.com/kubernetes-sigs/cluster-api/issues/7407", &[])],
    effects: &[EffectKind::MoveBroken],
};

/// Events that are at most this far apart are taken to belong to the same move.
const SAME_MOVE_WINDOW: SignedDuration = SignedDuration::from_secs(60);
/// This is longer than clusterctl retries a write, so a move that makes no progress for this long has stopped.
const STALLED_MOVE_GRACE: SignedDuration = SignedDuration::from_mins(4);

fn check(scope: &Scope<'_>) -> Vec<Finding> {
    let mut findings = move_order_violated(scope);
    findings.extend(move_order_violated_in_logs(scope));
    findings.extend(move_unsafe(scope));
    findings
}

fn are_in_same_move(a: Timestamp, b: Timestamp) -> bool {
    a.duration_since(b).abs() <= SAME_MOVE_WINDOW
}

/// Finds the fault in what the ordering guard and the watches reported.
fn move_order_violated(scope: &Scope<'_>) -> Vec<Finding> {
    scope.facts.capi.histories().filter_map(|(key, history)| binding_deleted_as_orphan(scope, key, history)).collect()
}

fn binding_deleted_as_orphan(scope: &Scope<'_>, key: &NamespacedName, history: &ClusterHistory) -> Option<Finding> {
    let violation = recent_violations(history, Guard::Ordering, scope.now).next();
    let vanished = vanished_binding(history).filter(|(_, vanished_at)| {
        // The fault can be recognised only once the Cluster has arrived too.
        let recognised_at = history.created_at.unwrap_or(*vanished_at).max(*vanished_at);
        scope.now.duration_since(recognised_at) < ACTIVE_FOR
    });
    let (binding, deleted_at) = match violation {
        Some(violation) => (&violation.object, violation.first),
        None => vanished?,
    };
    let controller = match violation {
        Some(violation) => format!("controller {}", violation.controller),
        None => "the core controller".into(),
    };

    let mut finding = binding_created_early(binding.clone(), &controller);
    finding.cluster.clone_from(&history.id);
    let created_at = history.binding_appeared.map(|appeared| appeared.min(deleted_at));
    finding.chain.push(Link::new(
        created_at,
        binding.clone(),
        "The binding is created, and its Cluster is not there yet",
    ));
    if let Some(violation) = violation {
        let (link, attempt) = describe(violation, &management_cluster(scope.id));
        finding.chain.push(link);
        finding.attempts.push(attempt);
    }
    if let Some((_, vanished_at)) = vanished {
        finding.chain.push(Link::new(vanished_at, binding.clone(), "The binding is gone"));
    }
    let arrived = history
        .created_at
        .filter(|arrived| are_in_same_move(*arrived, deleted_at) && history.removed_at < Some(*arrived));
    if let Some(arrived) = arrived {
        finding.chain.push(Link::new(arrived, cluster_ref(key), format!("Cluster {key} arrives")));
    }
    // If the Cluster never arrives, the binding was already an orphan in the source, and the move's order is not at fault.
    finding.matches_fixed_upstream_bug = arrived.is_some();
    if violation.is_none() || arrived.is_none() {
        finding.confidence = Confidence::Likely;
    }
    Some(finding)
}

fn binding_created_early(binding: ObjectRef, controller: &str) -> Finding {
    let summary = format!("A move created {binding} ahead of its Cluster, so {controller} took it for an orphan.");
    Finding::new(&MOVE_ORDER_VIOLATED, binding, summary)
}

/// Finds the fault in artifacts, where this cluster's core controller deletes a binding that a move created before its Cluster.
fn move_order_violated_in_logs(scope: &Scope<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for deletion in scope.facts.artifacts.iter().flat_map(|artifacts| artifacts.move_log.values().flatten()) {
        let (entry, _) = deletion;
        let MoveStep::BindingDeleted(name) = &entry.step else { continue };
        // The binding's controller runs in the target of the move, and clusterctl's log is filed under the source.
        let others = scope.world.clusters.iter().filter(|(id, _)| *id != scope.id);
        let mut sources = others.filter_map(|(_, facts)| facts.artifacts.as_ref());
        let Some((source, creation)) = sources.find_map(|source| Some((source, early_creation(source, name)?))) else {
            continue;
        };

        let (_, creation_line) = creation;
        let namespace = entry.namespace.as_deref().unwrap_or_default();
        let binding = ObjectRef::new("addons.cluster.x-k8s.io", "ClusterResourceSetBinding", namespace, name);
        findings.push(Finding {
            cluster: entry.cluster.clone(),
            occurrence: entry.time,
            confidence: Confidence::Likely,
            chain: vec![
                log_link(creation, "clusterctl creates the binding, and has not created its Cluster yet".into()),
                log_link(
                    deletion,
                    "The core controller deletes the binding, because it cannot find the Cluster".into(),
                ),
            ],
            matches_fixed_upstream_bug: true,
            // The controller logs the same line after an ordinary deletion, so a move that ended is no evidence by itself.
            fault_only_if: source.move_ended(&creation_line.path).then_some(EffectKind::MoveBroken),
            ..binding_created_early(binding, "the core controller")
        });
    }
    findings
}

/// The line on which clusterctl creates the named binding, if no earlier line of that log creates the Cluster.
fn early_creation<'a>(source: &'a ArtifactFacts, name: &str) -> Option<&'a (MoveLogEntry, LogRef)> {
    let clusters = source.logged(&MoveStep::ClusterCreated(name.into()));
    let mut bindings = source.logged(&MoveStep::BindingCreated(name.into())).iter();
    bindings.find(|(_, binding)| {
        !clusters.iter().any(|(_, cluster)| cluster.path == binding.path && cluster.line < binding.line)
    })
}

/// A binding that a move created and that was deleted before the move ended, with the time of the deletion.
fn vanished_binding(history: &ClusterHistory) -> Option<(&ObjectRef, Timestamp)> {
    let (binding, appeared, vanished) = history.binding_vanished.as_ref()?;
    let pause = history.pause.as_ref().filter(|pause| pause.created_paused)?;
    let was_created_by_move = are_in_same_move(*appeared, pause.since);
    let was_deleted_during_move =
        are_in_same_move(*appeared, *vanished) && pause.unpaused.is_none_or(|unpaused| unpaused > *vanished);
    (was_created_by_move && was_deleted_during_move).then_some((binding, *vanished))
}

fn move_unsafe(scope: &Scope<'_>) -> Vec<Finding> {
    let capi = &scope.facts.capi;
    if !capi.is_synced() {
        return Vec::new();
    }
    capi.clusters().filter_map(|cluster| unfinished_move(scope, cluster)).collect()
}

/// A finding for a Cluster that clusterctl has paused. Each step of the move restarts the finding's grace period.
fn unfinished_move(scope: &Scope<'_>, cluster: &CapiView) -> Option<Finding> {
    let paused = scope.facts.to_deflake_time(cluster.paused_by_clusterctl?);
    let key = cluster.key();
    let progress = scope.facts.capi.history(&key).and_then(|history| history.progress);
    let last_step = progress.unwrap_or(paused).max(paused);

    let summary = format!("A move paused Cluster {key} and has not finished.");
    let mut finding = Finding::new(&MOVE_UNSAFE, cluster.object.clone(), summary);
    finding.cluster = Some(scope.cluster_id(&key));
    finding.confidence = Confidence::Likely;
    finding.grace_ends_at = last_step.saturating_add(STALLED_MOVE_GRACE).ok()?;
    let stalled =
        "None of the Cluster's objects is created or deleted here after this, and the Cluster is still paused";
    finding.chain = vec![
        Link::new(paused, cluster.object.clone(), "clusterctl pauses the Cluster"),
        Link::new(last_step, cluster.object.clone(), stalled),
    ];
    Some(finding)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::facts::DELETE_FOR_MOVE;
    use crate::testing::{Scene, capi, time, with};

    fn cluster(paused: bool) -> Value {
        capi("Cluster", "c1", json!({"paused": paused}))
    }

    fn is_violation(steps: impl FnOnce(&mut Scene, &Value)) -> bool {
        let binding = capi("ClusterResourceSetBinding", "c1", json!({"clusterName": "c1"}));
        let mut scene = Scene::new();
        steps(scene.capi(&binding).at(1), &binding);
        !move_order_violated(&scene.scope()).is_empty()
    }

    #[test]
    fn a_binding_that_vanishes_during_a_move_is_found_without_admission() {
        assert!(is_violation(|scene, binding| _ = scene.remove_capi(binding).at(40).capi(&cluster(true))));
    }

    #[test]
    fn other_deletions_of_a_binding_are_no_violation() {
        assert!(!is_violation(|scene, binding| _ = scene.remove_capi(binding).capi(&cluster(false))), "no move");
        assert!(
            !is_violation(|scene, binding| _ = scene.remove_capi(binding).at(100).capi(&cluster(true))),
            "another move"
        );
        let moved = |binding: &Value| with(binding.clone(), "metadata.annotations", json!({DELETE_FOR_MOVE: ""}));
        assert!(
            !is_violation(|scene, binding| _ = scene.capi(&cluster(true)).capi(&moved(binding)).remove_capi(binding)),
            "moved on"
        );
        let there_and_back = |scene: &mut Scene, binding: &Value| {
            scene
                .capi(&cluster(true))
                .capi(&cluster(false))
                .at(2)
                .capi(&cluster(true))
                .remove_capi(binding)
                .at(3)
                .remove_capi(&cluster(true));
            assert!(move_order_violated(&scene.scope()).is_empty());
            scene.at(4).capi(&cluster(true)).capi(binding);
        };
        assert!(!is_violation(there_and_back), "an old clusterctl, which marks nothing");
        let made_again = |scene: &mut Scene, binding: &Value| {
            scene.capi(&cluster(true)).capi(&moved(binding)).remove_capi(binding).remove_capi(&cluster(true));
            scene.at(2).capi(binding).remove_capi(binding).at(8).capi(&cluster(true));
        };
        assert!(!is_violation(made_again), "created again by its ClusterResourceSet as the Cluster moved out");
    }

    #[test]
    fn only_a_pause_by_clusterctl_is_an_unfinished_move_and_progress_restarts_its_grace_period() {
        let paused_by = |manager| {
            with(
                cluster(true),
                "metadata.managedFields",
                json!([{"manager": manager, "time": time(0), "fieldsV1": {"f:spec": {"f:paused": {}}}}]),
            )
        };
        assert!(move_unsafe(&Scene::new().capi(&paused_by("e2e.test")).scope()).is_empty());

        let mut scene = Scene::new();
        scene.capi(&paused_by("clusterctl")).at(100).capi(&capi("Machine", "m", json!({})));
        assert_eq!(move_unsafe(&scene.scope())[0].grace_ends_at, time(340));
    }
}
