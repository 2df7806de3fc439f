use serde_json::{Value, json};

use std::borrow::Cow;

use super::*;
use crate::facts::logs::{ErrorCollector, ErrorLog, complete_date};
use crate::facts::{ClusterUpdate, Json, ObjectView, View, WatchEvent};
use crate::testing::{BUILT_IN_RULES, Scene, capi, deleting, owned_by, pod_running, pod_starting, time, with};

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

/// Investigates the first of the objects at second 300. The log is that of Pod plum-system/manager.
fn investigated(objects: &[Value], log: &str) -> Investigation {
    let mut scene = Scene::new();
    for object in objects {
        match object.text("kind") {
            "" => scene.pod(object),
            _ if object.group().ends_with("cluster.x-k8s.io") => scene.capi(object),
            kind => {
                let event = WatchEvent::Apply(object.key(), ObjectView::decode(object).unwrap());
                scene.observe(ClusterUpdate::Objects(kind.into(), event.into()));
                scene.observe(ClusterUpdate::Objects(kind.into(), WatchEvent::Synced.into()))
            }
        };
    }
    scene.observe(ClusterUpdate::Pods(WatchEvent::Synced));
    let mut collector = ErrorCollector::starting_at_line(1);
    collector.read_block(log.as_bytes());
    let pod = Some(crate::facts::NamespacedName::new("plum-system", "manager"));
    let mut log = ErrorLog { pod, errors: collector.finish(false), ..ErrorLog::default() };
    for logged in log.errors.iter_mut().flat_map(|error| [&mut error.first, &mut error.last]).flatten() {
        *logged = complete_date(*logged, Some(time(0)), time(0));
    }
    let sources = Sources {
        clusters: vec![(None, scene.facts())],
        errors: log.errors.iter().map(|error| Logged { place: None, log: &log, error: Cow::Borrowed(error) }).collect(),
        ..Sources::default()
    };
    let root = Some((None, ObjectView::decode(&objects[0]).unwrap().object));
    investigate(Question { root, end: Some(time(300)), ..Question::default() }, &sources, Vec::new(), &BUILT_IN_RULES)
}

fn summary(objects: &[Value], log: &str) -> String {
    investigated(objects, log).summary().unwrap()
}

fn object(api_version: &str, kind: &str, spec: Value) -> Value {
    let metadata = json!({"namespace": "ns", "name": "a", "creationTimestamp": time(0)});
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}), "spec", spec)
}

/// A custom resource that is not ready, and does not say why.
fn plum() -> Value {
    unready(object("orchard.test/v1", "Plum", json!({})), &[("Ready", "Ripening", "")])
}

fn manager() -> Value {
    with(pod_running("manager", "n1", "app", 0), "metadata.namespace", json!("plum-system"))
}

fn about_the_plum(seconds: &[i64], error: &str) -> String {
    logged(seconds, &format!(r#""Reconciler error" err="{error}" controllerKind="Plum" Plum="ns/a""#))
}

#[test]
fn the_reason_is_in_the_deepest_object_that_does_not_just_wait_for_another() {
    let expected = "PlumConfig ns/m is not ready: DataSecretAvailable is False: NotAvailable: no Secret audit.";
    assert_eq!(summary(&waiting_for_a_config(), ""), expected);
}

#[test]
fn a_v1beta1_object_gives_its_v1beta2_condition_if_that_says_more() {
    let mut machine =
        unready(capi("Machine", "m", json!({})), &[("NodeHealthy", "NodeConditionsFailed", "Ready is False")]);
    machine["status"]["v1beta2"] =
        unready(json!({}), &[("NodeHealthy", "NodeNotHealthy", "* Node.Ready: no network plugin")])["status"].clone();
    let expected = "Machine ns/m is not ready: NodeHealthy is False: NodeNotHealthy: Node.Ready: no network plugin";
    assert_eq!(investigated(&[machine], "").evidence()[0].words(), expected);
}

#[test]
fn in_a_deletion_the_reason_is_the_object_that_is_not_gone() {
    let mut objects = waiting_for_a_config();
    objects[0] = deleting(objects[0].clone(), 0);
    objects[2] = with(deleting(objects[2].clone(), 0), "metadata.finalizers", json!(["plum.test/disk"]));
    assert_eq!(summary(&objects, ""), "PlumMachine ns/m is deleting, and is held by finalizer plum.test/disk.");
}

#[test]
fn a_cycle_of_owners_hides_nothing() {
    let mut objects = waiting_for_a_config();
    objects[1] = owned_by(objects[1].clone(), "PlumConfig", "m");
    assert_eq!(summary(&objects, ""), summary(&waiting_for_a_config(), ""));
}

#[test]
fn a_custom_resource_leads_through_its_workload_to_a_pod_that_cannot_be_scheduled() {
    let workload = owned_by(object("apps/v1", "StatefulSet", json!({"replicas": 1})), "Plum", "a");
    let pending = unready(pod_starting("a-0", 0), &[("PodScheduled", "Unschedulable", "1 Insufficient cpu")]);
    let found = investigated(&[plum(), workload, owned_by(pending, "StatefulSet", "a")], "");
    let path: Vec<_> = found.reason().unwrap().path.iter().map(|object| object.kind.as_str()).collect();
    assert_eq!(path, ["Plum", "StatefulSet", "Pod"]);
    assert!(found.summary().unwrap().ends_with("Unschedulable: 1 Insufficient cpu."));
}

#[test]
fn an_error_counts_only_if_it_is_about_the_path_has_not_passed_and_began_before_the_failure() {
    let log = [
        logged(&[1, 2], "\"Namespace is missing\""),
        logged(&[295], "\"A sample was dropped\""),
        logged(&[200, 250, 290], r#""Reconciler error" err="it is bruised" controllerKind="Plum" Plum="ns/b""#),
        about_the_plum(&[200, 250, 290], "connection refused"),
        about_the_plum(&[210, 250, 295], "disk 7 is read-only"),
        about_the_plum(&[310, 320], "it cannot be deleted"),
    ];
    let found = investigated(&[plum(), manager()], &log.concat());
    assert_eq!(found.explanations().map(Evidence::words).collect::<Vec<_>>(), ["Plum ns/a: disk 7 is read-only"]);
}

#[test]
fn the_first_error_is_kept_although_the_retries_fail_differently() {
    let log = about_the_plum(&[10], "the quota is used up") + &about_the_plum(&[200, 250, 290], "its files exist");
    let found = investigated(&[plum(), manager()], &log);
    let expected = ["Plum ns/a: its files exist", "Plum ns/a: the quota is used up"];
    assert_eq!(found.explanations().map(Evidence::words).collect::<Vec<_>>(), expected);
}

#[test]
fn an_object_that_nothing_has_written_to_says_who_holds_its_controllers_lease_or_that_it_has_expired() {
    for (renewed, expected) in [
        (
            299,
            "Plum ns/a has no status, so its controller has never written to it. Pod plum-system/manager holds Lease plum-system/a, and nothing says why.",
        ),
        (100, "a in Pod plum-system/manager has stopped renewing its Lease."),
    ] {
        let spec = json!({"holderIdentity": "manager_7f", "leaseDurationSeconds": 15, "renewTime": time(renewed)});
        let lease = with(object("coordination.k8s.io/v1", "Lease", spec), "metadata.namespace", json!("plum-system"));
        assert_eq!(summary(&[object("orchard.test/v1", "Plum", json!({})), manager(), lease], ""), expected);
    }
}

#[test]
fn a_failed_call_leads_to_the_service_that_selects_no_pod() {
    let service =
        with(object("v1", "Service", json!({"selector": {"app": "pear"}})), "metadata.namespace", json!("plum-system"));
    let log = about_the_plum(&[250, 290], "Post https://a.plum-system.svc:443/check: connection refused");
    assert_eq!(
        summary(&[plum(), manager(), service], &log),
        "Service plum-system/a selects no Pod: none has the labels app=pear."
    );
}

#[test]
fn one_error_has_one_signature_whether_a_condition_or_a_log_shows_it() {
    let failed = unready(plum(), &[("Ready", "Failed", "cannot ripen: disk 7 is read-only")]);
    let in_the_log =
        investigated(&[plum(), manager()], &about_the_plum(&[250, 290], "cannot ripen: disk 9 is read-only"));
    assert_eq!(investigated(&[failed], "").signature(), in_the_log.signature());
}

#[test]
fn an_error_about_an_object_that_is_not_gone_does_not_hide_its_finalizer() {
    let held = with(deleting(plum(), 0), "metadata.finalizers", json!(["orchard.test/crate"]));
    let expected = "Plum ns/a is deleting, and is held by finalizer orchard.test/crate. Plum ns/a: it is read-only.";
    assert_eq!(summary(&[held, manager()], &about_the_plum(&[250, 290], "it is read-only")), expected);
}

#[test]
fn a_diff_of_the_state_that_was_expected_is_not_the_error_that_failed_the_test() {
    let failure = |message: &str| Failure { message: message.into(), ..Failure::default() };
    assert!(roles::stated_by(&failure("size: Invalid value: 0"), false).is_some());
    assert!(roles::stated_by(&failure("size: Invalid value: 0 --- expected +++ actual @@ -1 +1 @@"), false).is_none());
}
