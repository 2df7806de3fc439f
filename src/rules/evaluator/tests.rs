//! Tests of how the evaluator joins findings and symptoms into diagnoses, and carries published diagnoses over.

use super::*;
use crate::facts::{ClusterUpdate, Guard, GuardViolation, NamespacedName, Pin, ProbeResult};
use crate::testing::{
    BUILT_IN_RULES, Scene, node, node_event, pod_crashed, pod_failing, pod_running, pod_starting, time,
};

const APP: &str = "r.test/team/app:dev";

/// A webhook whose only Pod has waited for its image since second 100.
fn broken_webhook() -> Scene {
    let mut scene = Scene::new();
    scene.node(&node("n1", &[])).at(100).pod(&pod_failing("web", "n1", APP, "IfNotPresent", 100)).webhook("web", false);
    scene
}

/// As `broken_webhook`, with evidence that image garbage collection deleted the image.
fn garbage_collected() -> Scene {
    let mut scene = broken_webhook();
    scene.runtime("n1", &[(APP, Pin::Withheld, Some(51))]);
    scene.event(&node_event("n1", "EvictionThresholdMet", "Attempting to reclaim ephemeral-storage", 50));
    scene
}

fn evaluate(scene: &Scene, active: &[ActiveDiagnosis<'_>]) -> Evaluation {
    Evaluator::default().evaluate(&BUILT_IN_RULES, &scene.scope(), active)
}

fn only_diagnosis(evaluation: Evaluation) -> Diagnosis {
    let [found] = evaluation.found.try_into().unwrap();
    found
}

fn as_active(found: &Diagnosis) -> [ActiveDiagnosis<'_>; 1] {
    let Diagnosis { name, finding, .. } = found;
    let confidence = finding.has_known_cause().then_some(finding.confidence);
    [ActiveDiagnosis { name, cause: &finding.cause, confidence, effects: &finding.effects }]
}

fn chain_kinds(found: &Diagnosis) -> Vec<&str> {
    found.finding.chain.iter().map(|link| link.object_ref.as_ref().unwrap().kind.as_str()).collect()
}

#[test]
fn one_chain_runs_from_the_removal_to_the_webhook() {
    let found = only_diagnosis(evaluate(&garbage_collected(), &[]));
    assert_eq!(found.finding.cause, "ImageGarbageCollected");
    assert_eq!(chain_kinds(&found), ["Node", "Node", "Pod", "Service", "ValidatingWebhookConfiguration"]);
}

#[test]
fn a_failed_call_ends_the_chain_unless_it_is_about_a_certificate() {
    let call =
        |error| format!(r#"Error creating: failed calling webhook "check.web.test": failed to call webhook: {error}"#);
    let mut scene = garbage_collected();
    scene.event(&node_event("caller", "FailedCreate", &call("x509: certificate signed by unknown authority"), 101));
    assert_eq!(chain_kinds(&only_diagnosis(evaluate(&scene, &[]))).len(), 5);

    scene.event(&node_event("caller", "FailedCreate", &call("connect: connection refused"), 101));
    assert!(only_diagnosis(evaluate(&scene, &[])).finding.chain[5].message.ends_with("connection refused"));
}

#[test]
fn a_thousand_waiting_pods_are_one_diagnosis() {
    let mut scene = garbage_collected();
    for i in 0..999 {
        scene.pod(&pod_failing(&format!("job{i}"), "n1", APP, "IfNotPresent", 200));
    }
    assert!(only_diagnosis(evaluate(&scene, &[])).finding.chain[2].message.contains("and 999 other Pods"));
}

#[test]
fn a_bare_pull_failure_is_one_undetermined_with_no_candidate_after_its_grace() {
    let found = only_diagnosis(evaluate(&broken_webhook(), &[]));
    let finding = &found.finding;
    assert_eq!(
        (found.finding.cause.as_ref(), finding.origin, found.finding.grace_ends_at),
        ("Undetermined", None, time(160))
    );
    assert_eq!(finding.candidates, [""; 0], "nothing in the run points to a cause");
    assert_eq!(chain_kinds(&found), ["Pod", "Service", "ValidatingWebhookConfiguration"]);
}

#[test]
fn a_conformance_tests_missing_image_is_no_fault() {
    for (namespace, expected) in [("deployment-1234", 0), ("deployment-shop", 1)] {
        let mut pod = pod_failing("web", "n1", "webserver:404", "IfNotPresent", 100);
        pod["metadata"]["namespace"] = namespace.into();
        let mut scene = Scene::new();
        scene.node(&node("n1", &[])).at(100).pod(&pod);
        assert_eq!(evaluate(&scene, &[]).found.len(), expected, "{namespace}");
    }
}

#[test]
fn a_pod_that_always_pulls_stays_out_of_a_garbage_collection_chain() {
    let mut scene = garbage_collected();
    scene.pod(&pod_failing("other", "n1", APP, "Always", 100));
    let found = evaluate(&scene, &[]).found;
    assert_eq!(
        found.iter().map(|found| &*found.finding.cause).collect::<Vec<_>>(),
        ["ImageGarbageCollected", "ImagePreloadIneffective"]
    );
    assert!(!found[0].finding.chain[2].message.contains("other Pod"));
}

#[test]
fn a_published_diagnosis_keeps_its_symptoms_when_a_restart_loses_the_evidence() {
    let before = only_diagnosis(evaluate(&garbage_collected(), &[]));
    let active = as_active(&before);

    let after = evaluate(&broken_webhook(), &active);

    assert!(after.found.is_empty());
    assert_eq!(after.assumed_still_active[0].name, before.name.as_str());
}

#[test]
fn a_repair_is_still_proposed_when_a_restart_leaves_only_weaker_evidence() {
    let before = only_diagnosis(evaluate(broken_webhook().runtime("n1", &[(APP, Pin::Pinned, Some(51))]), &[]));
    let mut restarted = Scene::new();
    restarted.node(&node("n1", &[APP])).at(100).pod(&pod_failing("web", "n1", APP, "IfNotPresent", 100));
    assert_eq!(only_diagnosis(evaluate(&restarted, &[])).finding.cause, "ImageGarbageCollected");

    let after = evaluate(&restarted, &as_active(&before));

    let [CarriedOver { name, cause, remedies }] = &after.assumed_still_active[..] else { panic!("{after:?}") };
    assert_eq!((name, cause.as_str(), remedies), (&before.name, "ImageRemoved", &before.finding.remedies));
    assert!(after.found.is_empty());
}

#[test]
fn undetermined_stays_until_the_cause_that_replaces_it_is_published() {
    let mut scene = broken_webhook();
    let mut evaluator = Evaluator::default();
    let before = only_diagnosis(evaluate(&scene, &[]));
    let mut throttled = pod_failing("web", "n1", APP, "IfNotPresent", 100);
    throttled["metadata"]["uid"] = "another".into();
    throttled["status"]["containerStatuses"][0]["state"]["waiting"]["message"] =
        "429 Too Many Requests - Server message: toomanyrequests: slow down".into();

    let early = evaluator.evaluate(&BUILT_IN_RULES, &scene.at(600).pod(&throttled).scope(), &as_active(&before));
    assert!(early.superseded.is_empty() && early.assumed_still_active.len() == 1);
    assert_eq!(
        evaluator.evaluate(&BUILT_IN_RULES, &scene.at(900).scope(), &as_active(&before)).superseded,
        [before.name.as_str()]
    );
}

#[test]
fn later_evidence_supersedes_undetermined() {
    let before = only_diagnosis(evaluate(&broken_webhook(), &[]));
    let active = as_active(&before);

    assert!(evaluate(&broken_webhook(), &active).superseded.is_empty());
    assert_eq!(evaluate(&garbage_collected(), &active).superseded, [before.name.as_str()]);
}

#[test]
fn a_webhook_gets_a_new_grace_period_when_its_pod_finally_starts() {
    let mut scene = garbage_collected();
    let mut evaluator = Evaluator::default();
    evaluator.evaluate(&BUILT_IN_RULES, &scene.at(1000).scope(), &[]);
    let mut starting = pod_running("web", "n1", APP, 1001);
    starting["status"]["conditions"] =
        pod_failing("web", "n1", APP, "IfNotPresent", 100)["status"]["conditions"].clone();

    let found = only_diagnosis(evaluator.evaluate(&BUILT_IN_RULES, &scene.at(1001).pod(&starting).scope(), &[]));

    assert_eq!((found.finding.subject.kind.as_str(), found.finding.grace_ends_at), ("Service", time(1180)));
}

#[test]
fn a_ready_or_scaled_down_webhook_is_no_symptom() {
    let mut scene = Scene::new();
    assert!(evaluate(scene.node(&node("n1", &[APP])).webhook("web", false), &[]).found.is_empty());
    assert!(evaluate(scene.pod(&pod_running("web", "n1", APP, 1)).webhook("web", true), &[]).found.is_empty());
}

#[test]
fn a_crash_takes_the_webhook_into_its_own_chain() {
    let mut scene = Scene::new();
    scene.at(100).pod(&pod_crashed("web", "OOMKilled", "", 100)).webhook("web", false);
    let found = only_diagnosis(evaluate(scene.probed("web", ProbeResult::default()), &[]));
    assert_eq!(found.finding.cause, "ControllerOOM");
    assert_eq!(chain_kinds(&found), ["Pod", "Service", "ValidatingWebhookConfiguration"]);
}

#[test]
fn a_pull_that_queued_for_minutes_still_gets_its_grace() {
    let mut scene = Scene::new();
    scene.pod(&pod_starting("web", 0)).at(300).pod(&pod_failing("web", "n1", APP, "IfNotPresent", 0));
    assert_eq!(only_diagnosis(evaluate(&scene, &[])).finding.grace_ends_at, time(360));
}

#[test]
fn a_denial_is_diagnosed_while_the_watches_are_not_synced() {
    let violation = GuardViolation {
        guard: Guard::Pause,
        object: crate::api::ObjectRef::new("", "DockerMachine", "ns", "m"),
        controller: "capd-system/capd-manager".into(),
        verb: "delete".into(),
        denied: true,
        in_machine_pool: false,
        first: time(0),
        last: time(0),
    };
    let mut scene = Scene::new();
    scene.observe(ClusterUpdate::GuardViolation(NamespacedName::new("ns", "c1"), violation));
    assert!(!scene.facts().is_synced());

    let [found] = &Evaluation::without_watches(&scene.scope()).found[..] else { panic!("the denial is not recorded") };
    assert_eq!((&*found.finding.cause, found.finding.attempts.len()), ("PauseViolated", 1));
}
