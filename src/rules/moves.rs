//! What goes wrong around `clusterctl move`.

use jiff::{SignedDuration, Timestamp};

use super::{Action, Attempt, Cause, EffectKind, Finding, Scope};
use crate::api::{Confidence, Link, ObjectRef, Origin, Outcome};
use crate::facts::{ClusterHistory, ClusterId, Guard, GuardViolation, NamespacedName, cluster_ref};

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
    check: Some(move_order_violated),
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
    check: Some(move_unsafe),
};

/// These faults are moments, not states. Each stays active for this long.
pub(super) const AFTERMATH: SignedDuration = SignedDuration::from_secs(30);
const SAME_MOVE: SignedDuration = SignedDuration::from_secs(60);
const CLUSTERCTL_GIVES_UP: SignedDuration = SignedDuration::from_mins(4);

pub(super) fn recent_violations(
    history: &ClusterHistory,
    guard: Guard,
    now: Timestamp,
) -> impl Iterator<Item = &GuardViolation> {
    history
        .violations
        .iter()
        .filter(move |violation| violation.guard == guard && now.duration_since(violation.last) < AFTERMATH)
}

/// The link and the record of a write that a guard objected to. `place` says in which management cluster.
pub(super) fn describe(violation: &GuardViolation, place: &str) -> (Link, Attempt) {
    let GuardViolation { object, controller, verb, first, .. } = violation;
    let (attempted, outcome, message) = if violation.denied {
        ("tried", Outcome::Succeeded, format!("Did not let {controller} {verb} {object} in {place}"))
    } else {
        (
            "went on",
            Outcome::Skipped,
            format!("Remediate mode would not have let {controller} {verb} {object} in {place}"),
        )
    };
    let link =
        Link::new(*first, object.clone(), format!("Controller {controller} {attempted} to {verb} {object} in {place}"));
    (link, Attempt { action: Action::DenyWrite, time: *first, outcome, message })
}

/// How a message names a management cluster.
pub(super) fn management_cluster(id: &ClusterId) -> String {
    id.reference().map_or("deflake's own management cluster".into(), |cluster| format!("management cluster {cluster}"))
}

fn move_order_violated(scope: &Scope<'_>) -> Vec<Finding> {
    let finding = |(key, history): (&NamespacedName, &ClusterHistory)| {
        let violation = recent_violations(history, Guard::Ordering, scope.now).next();
        let vanished = vanished_binding(history)
            .filter(|(_, time)| scope.now.duration_since(*time.max(&history.arrived.unwrap_or(*time))) < AFTERMATH);
        let (binding, time) = violation.map(|violation| (&violation.object, violation.first)).or(vanished)?;
        let culprit =
            violation.map_or("the core controller".into(), |violation| format!("controller {}", violation.controller));
        let summary = format!("A move created {binding} ahead of its Cluster, so {culprit} took it for an orphan.");
        let mut finding = Finding::new(&MOVE_ORDER_VIOLATED, binding.clone(), summary);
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

/// A new binding that went before the move that brought it had ended.
fn vanished_binding(history: &ClusterHistory) -> Option<(&ObjectRef, Timestamp)> {
    let (binding, appeared, vanished) = history.binding_vanished.as_ref()?;
    let pause = history.pause.as_ref().filter(|pause| pause.from_birth)?;
    let within = |a: Timestamp, b: Timestamp| a.duration_since(b).abs() <= SAME_MOVE;
    let in_move = within(*appeared, pause.since) && pause.lifted.is_none_or(|lifted| lifted > *vanished);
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
