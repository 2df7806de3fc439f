use serde_json::{Value, json};

use super::*;
use crate::facts::logs::{ErrorCollector, ErrorLog, complete_date};
use crate::testing::{Scene, capi, deleting, owned_by, time, with};

fn unready(object: Value, conditions: &[(&str, &str, &str)]) -> Value {
    let condition = |(type_, reason, message): &(&str, &str, &str)| json!({"type": type_, "status": "False", "reason": reason, "message": message, "lastTransitionTime": time(0)});
    with(object, "status", json!({"conditions": conditions.iter().map(condition).collect::<Vec<_>>()}))
}

/// A Cluster whose Machine waits for a config, which cannot be rendered, and for a machine of a provider that deflake does not know.
fn waiting_for_a_config() -> Vec<Value> {
    let summary = [("Ready", "NotReady", "* DataSecretAvailable: no Secret audit")];
    vec![
        unready(capi("Cluster", "c1", json!({})), &[("Available", "NotAvailable", "* Machine m: no Secret audit")]),
        unready(owned_by(capi("Machine", "m", json!({})), "Cluster", "c1"), &summary),
        unready(
            owned_by(capi("PlumMachine", "m", json!({})), "Machine", "m"),
            &[("Ready", "WaitingForBootstrapData", "")],
        ),
        unready(
            owned_by(capi("PlumConfig", "m", json!({})), "Machine", "m"),
            &[summary[0], ("DataSecretAvailable", "NotAvailable", "no Secret audit")],
        ),
    ]
}

/// A klog line for each of these seconds.
fn logged(seconds: &[i64], text: &str) -> String {
    seconds
        .iter()
        .map(|second| format!("E{} 1 a.go:1] {text}\n", time(*second).strftime("%m%d %T.000000")))
        .collect::<Vec<_>>()
        .concat()
}

/// The evidence on a failure at second 300.
fn evidence(objects: &[Value], log: &str) -> Vec<String> {
    let mut scene = Scene::new();
    scene.all(objects);
    let mut collector = ErrorCollector::starting_at_line(1);
    collector.read_block(log.as_bytes());
    let mut log = ErrorLog { errors: collector.finish(false), ..ErrorLog::default() };
    for logged in log.errors.iter_mut().flat_map(|error| [&mut error.first, &mut error.last]).flatten() {
        *logged = complete_date(*logged, Some(time(0)), time(0));
    }
    let scope = EvidenceScope {
        manager: Some(scene.facts()),
        cluster: Some(NamespacedName::new("ns", "c1")),
        errors: log.errors.iter().map(|error| ScopedError { log: &log, error, is_own: true }).collect(),
        end: Some(time(300)),
        ..EvidenceScope::default()
    };
    scope.collect().into_iter().map(|item| item.message).collect()
}

#[test]
fn the_blocker_is_the_deepest_object_that_does_not_just_wait_for_another() {
    let expected = "PlumConfig ns/m is not ready: DataSecretAvailable is False: NotAvailable: no Secret audit";
    assert_eq!(evidence(&waiting_for_a_config(), ""), [expected]);
}

#[test]
fn a_v1beta1_object_gives_its_v1beta2_condition_if_that_says_more() {
    let mut machine =
        unready(capi("Machine", "m", json!({})), &[("NodeHealthy", "NodeConditionsFailed", "Ready is False")]);
    machine["status"]["v1beta2"] =
        unready(json!({}), &[("NodeHealthy", "NodeNotHealthy", "* Node.Ready: no network plugin")])["status"].clone();
    assert_eq!(
        evidence(&[machine], ""),
        ["Machine ns/m is not ready: NodeHealthy is False: NodeNotHealthy: Node.Ready: no network plugin"]
    );
}

#[test]
fn in_a_deletion_the_blocker_is_the_object_that_is_not_gone() {
    let mut objects = waiting_for_a_config();
    objects[2] = with(deleting(objects[2].clone(), 0), "metadata.finalizers", json!(["plum.test/disk"]));
    assert_eq!(evidence(&objects, ""), ["PlumMachine ns/m is deleting, and is held by finalizer plum.test/disk"]);
}

#[test]
fn an_error_counts_only_if_it_is_not_routine_has_not_passed_and_began_before_the_failure() {
    let log = [
        logged(&[1, 2], "\"Namespace is missing\""),
        logged(&[200, 250, 290], "\"Cannot get a client\" err=\"connection to the workload cluster is down\""),
        logged(&[200, 250, 290], "\"Cannot list\" err=\"connection refused\""),
        logged(&[210, 250, 295], "\"Disk 7 is read-only\""),
        logged(&[310, 320], "\"Deleting failed\""),
    ];
    let expected = ["Disk 7 is read-only (3 times in 85 s)", "Cannot list: connection refused (3 times in 90 s)"];
    assert_eq!(evidence(&[], &log.concat()), expected);
}

#[test]
fn the_first_error_of_the_blockers_controller_is_shown_although_its_retries_fail_differently() {
    let keys = r#"controllerKind="PlumConfig" PlumConfig="ns/m""#;
    let first = logged(&[10], &format!(r#""Reconciler error" err="the quota is used up" {keys}"#));
    let retries = logged(&[200, 250, 290], &format!(r#""Reconciler error" err="its files exist" {keys}"#));
    let found = evidence(&waiting_for_a_config(), &(first + &retries));
    assert_eq!(
        found[1..],
        ["PlumConfig ns/m: its files exist (3 times in 90 s)", "PlumConfig ns/m: the quota is used up"]
    );
}

#[test]
fn an_exit_that_says_why_comes_before_one_that_does_not() {
    let exit = |message: &str| {
        EvidenceItem::new(EvidenceKind::Exit, crate::api::Link { message: message.into(), ..Default::default() })
    };
    let exits =
        ["a exits with code 1 (2 restarts)", "b exits: leader election lost", "c exits: cannot load its config"];
    let scope = EvidenceScope { exits: exits.map(exit).into(), ..EvidenceScope::default() };
    assert_eq!(scope.collect(), [exits[2], exits[0], exits[1]].map(exit));
}
