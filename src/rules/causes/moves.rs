//! What goes wrong around `clusterctl move`.

use jiff::{SignedDuration, Timestamp};

use crate::api::{Confidence, Link, LogRef, ObjectRef, Origin};
use crate::facts::{ArtifactFacts, ClusterHistory, Guard, MoveLogEntry, MoveStep, NamespacedName, cluster_ref};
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
    references: &[("https://github.com/kubernetes-sigs/cluster-api/pull/8318", &["v1.4.0"])],
    effects: &[EffectKind::MoveBroken],
};

pub(super) static MOVE_UNSAFE: Cause = Cause {
    name: "MoveUnsafe",
    origin: Some(Origin::Test),
    meaning: "A move started on unsettled state, or broke off and left a Cluster paused.",
    evidence: "clusterctl paused the Cluster, or created it paused, and for 4 min none of its objects has been created or deleted. That \
               is longer than clusterctl retries a write. \
               In a log, clusterctl says why it will not start.",
    action: "None. deflake never unpauses a Cluster, because two management clusters would then drive the same machines.",
    advice: "Read clusterctl's error. Find out which side has all of the objects, remove the other side's copies while they are still \
             paused, and only then unpause.",
    references: &[("https://github.com/kubernetes-sigs/cluster-api/issues/7407", &[])],
    effects: &[EffectKind::MoveBroken],
};

const SAME_MOVE: SignedDuration = SignedDuration::from_secs(60);
const CLUSTERCTL_GIVES_UP: SignedDuration = SignedDuration::from_mins(4);

fn check(scope: &Scope<'_>) -> Vec<Finding> {
    let mut findings = move_order_violated(scope);
    findings.extend(move_order_violated_in_logs(scope));
    findings.extend(move_unsafe(scope));
    findings
}

fn move_order_violated(scope: &Scope<'_>) -> Vec<Finding> {
    let finding = |(key, history): (&NamespacedName, &ClusterHistory)| {
        let violation = recent_violations(history, Guard::Ordering, scope.now).next();
        let vanished = vanished_binding(history)
            .filter(|(_, time)| scope.now.duration_since(*time.max(&history.arrived.unwrap_or(*time))) < ACTIVE_FOR);
        let (binding, time) = violation.map(|violation| (&violation.object, violation.first)).or(vanished)?;
        let culprit =
            violation.map_or("the core controller".into(), |violation| format!("controller {}", violation.controller));
        let mut finding = binding_created_early(binding.clone(), &culprit);
        finding.cluster.clone_from(&history.id);
        finding.chain.push(Link::new(
            history.binding_appeared.map(|appeared| appeared.min(time)),
            binding.clone(),
            "The binding is created, and its Cluster is not there yet",
        ));
        if let Some(violation) = violation {
            let (link, attempt) = describe(violation, &management_cluster(scope.id));
            finding.chain.push(link);
            finding.attempts.push(attempt);
        }
        finding.chain.extend(vanished.map(|(_, time)| Link::new(time, binding.clone(), "The binding is gone")));
        let arrived = history
            .arrived
            .filter(|arrived| arrived.duration_since(time).abs() <= SAME_MOVE && history.left < Some(*arrived));
        finding
            .chain
            .extend(arrived.map(|arrived| Link::new(arrived, cluster_ref(key), format!("Cluster {key} arrives"))));
        // If the Cluster never comes, the binding was an orphan in the source, and the move's order is not at fault.
        finding.is_fixed_upstream = arrived.is_some();
        if violation.is_none() || arrived.is_none() {
            finding.confidence = Confidence::Likely;
        }
        Some(finding)
    };
    scope.facts.capi.histories().filter_map(finding).collect()
}

fn binding_created_early(binding: ObjectRef, controller: &str) -> Finding {
    let summary = format!("A move created {binding} ahead of its Cluster, so {controller} took it for an orphan.");
    Finding::new(&MOVE_ORDER_VIOLATED, binding, summary)
}

/// The same fault in artifacts: this cluster's core controller deletes a binding that a move created before its Cluster.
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
            is_fixed_upstream: true,
            // The controller logs the same line after an ordinary deletion, so a move that ended is no evidence by itself.
            fault_only_if: source.move_ended(&creation.1.path).then_some(EffectKind::MoveBroken),
            ..binding_created_early(binding, "the core controller")
        });
    }
    findings
}

/// The line on which clusterctl creates the named binding, if its log has not created the Cluster before.
fn early_creation<'a>(source: &'a ArtifactFacts, name: &str) -> Option<&'a (MoveLogEntry, LogRef)> {
    let clusters = source.logged(&MoveStep::ClusterCreated(name.into()));
    let mut bindings = source.logged(&MoveStep::BindingCreated(name.into())).iter();
    bindings.find(|(_, binding)| {
        !clusters.iter().any(|(_, cluster)| cluster.path == binding.path && cluster.line < binding.line)
    })
}

/// A new binding that went before the move that brought it had ended.
fn vanished_binding(history: &ClusterHistory) -> Option<(&ObjectRef, Timestamp)> {
    let (binding, appeared, vanished) = history.binding_vanished.as_ref()?;
    let pause = history.pause.as_ref().filter(|pause| pause.created_paused)?;
    let within = |a: Timestamp, b: Timestamp| a.duration_since(b).abs() <= SAME_MOVE;
    let in_move = within(*appeared, pause.since) && pause.unpaused.is_none_or(|unpaused| unpaused > *vanished);
    (within(*appeared, *vanished) && in_move).then_some((binding, *vanished))
}

fn move_unsafe(scope: &Scope<'_>) -> Vec<Finding> {
    let capi = &scope.facts.capi;
    let findings = capi.clusters().filter(|_| capi.is_synced()).filter_map(|cluster| {
        let (key, paused) = (cluster.key(), scope.facts.on_our_clock(cluster.paused_by_clusterctl?));
        let last_step = capi.history(&key).and_then(|history| history.progress).unwrap_or(paused).max(paused);
        let mut finding = Finding::new(
            &MOVE_UNSAFE,
            cluster.object.clone(),
            format!("A move paused Cluster {key} and has not finished."),
        );
        finding.cluster = Some(scope.cluster_id(&key));
        finding.confidence = Confidence::Likely;
        finding.publish_after = last_step.saturating_add(CLUSTERCTL_GIVES_UP).ok()?;
        finding.chain = vec![
            Link::new(paused, cluster.object.clone(), "clusterctl pauses the Cluster"),
            Link::new(
                last_step,
                cluster.object.clone(),
                "Nothing of the Cluster is created or deleted here after this, and it is still paused",
            ),
        ];
        Some(finding)
    });
    findings.collect()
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

    fn vanished(steps: impl FnOnce(&mut Scene, &Value)) -> bool {
        let binding = capi("ClusterResourceSetBinding", "c1", json!({"clusterName": "c1"}));
        let mut scene = Scene::new();
        steps(scene.capi(&binding).at(1), &binding);
        !move_order_violated(&scene.scope()).is_empty()
    }

    #[test]
    fn a_binding_that_vanishes_during_a_move_is_found_without_admission() {
        assert!(vanished(|scene, binding| _ = scene.remove_capi(binding).at(40).capi(&cluster(true))));
    }

    #[test]
    fn other_ends_of_a_binding_are_no_violation() {
        assert!(!vanished(|scene, binding| _ = scene.remove_capi(binding).capi(&cluster(false))), "no move");
        assert!(
            !vanished(|scene, binding| _ = scene.remove_capi(binding).at(100).capi(&cluster(true))),
            "another move"
        );
        let moved = |binding: &Value| with(binding.clone(), "metadata.annotations", json!({DELETE_FOR_MOVE: ""}));
        assert!(
            !vanished(|scene, binding| _ = scene.capi(&cluster(true)).capi(&moved(binding)).remove_capi(binding)),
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
        assert!(!vanished(there_and_back), "an old clusterctl, which marks nothing");
        let made_again = |scene: &mut Scene, binding: &Value| {
            scene.capi(&cluster(true)).capi(&moved(binding)).remove_capi(binding).remove_capi(&cluster(true));
            scene.at(2).capi(binding).remove_capi(binding).at(8).capi(&cluster(true));
        };
        assert!(!vanished(made_again), "created again by its ClusterResourceSet as the Cluster moved out");
    }

    #[test]
    fn only_a_pause_of_clusterctls_is_a_broken_move_and_progress_puts_it_off() {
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
        assert_eq!(move_unsafe(&scene.scope())[0].publish_after, time(340));
    }
}
