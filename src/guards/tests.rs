//! Tests of the guards' decisions, each on a scripted history of one Cluster.

use serde_json::{Value, json};

use super::*;
use crate::facts::{DELETE_FOR_MOVE, Json};
use crate::testing::{Scene, capi, deleting, pod_running, with};

const CAPD: &str = "system:serviceaccount:capd-system:capd-manager";
const CORE: &str = "system:serviceaccount:capi-system:capi-manager";
const GARBAGE_COLLECTOR: &str = "system:serviceaccount:kube-system:generic-garbage-collector";
const ADMIN: &str = "kubernetes-admin";

fn request(user: &str, old: &Value, new: &Value) -> Request {
    let operation = match (old, new) {
        (Value::Null, _) => "CREATE",
        (_, Value::Null) => "DELETE",
        _ => "UPDATE",
    };
    let sub_resource = if operation == "UPDATE" && old["status"] != new["status"] { "status" } else { "" };
    let object = if old.is_null() { new } else { old };
    let request = json!({
        "kind": {"group": object.group(), "version": "v1beta2", "kind": object["kind"]},
        "resource": {"group": object.group(), "version": "v1beta2", "resource": "unused"},
        "uid": "1", "operation": operation, "subResource": sub_resource, "namespace": "ns", "userInfo": {"username": user},
        "object": new, "oldObject": old,
    });
    serde_json::from_value(request).unwrap()
}

fn marked(object: Value) -> Value {
    with(object, "metadata.annotations", json!({DELETE_FOR_MOVE: ""}))
}

fn cluster(paused: bool) -> Value {
    capi("Cluster", "c1", json!({"paused": paused}))
}

/// Whether the pause guard denies the request, this many seconds into a pause that began at second 100.
fn is_denied(request: &Request, seconds: i64) -> bool {
    let mut scene = Scene::new();
    scene.capi(&cluster(false)).at(100).capi(&cluster(true)).at(100 + seconds);
    Guards::default().decide(GuardKind::Pause, request, scene.facts(), scene.now) != Verdict::Allow
}

#[test]
fn a_providers_writes_are_denied_after_the_grace_period_for_reconciles_in_flight() {
    let machine = capi("DockerMachine", "m", json!({"a": 1}));
    for (old, new) in
        [(&Value::Null, &machine), (&machine, &Value::Null), (&machine, &capi("DockerMachine", "m", json!({"a": 2})))]
    {
        assert!(!is_denied(&request(CAPD, old, new), 14) && is_denied(&request(CAPD, old, new), 15));
        assert!(!is_denied(&request(ADMIN, old, new), 15) && !is_denied(&request(GARBAGE_COLLECTOR, old, new), 15));
        assert!(!is_denied(&Request { dry_run: true, ..request(CAPD, old, new) }, 15));
    }
}

#[test]
fn legitimate_writes_during_a_pause_are_allowed() {
    let machine = capi("DockerMachine", "m", json!({}));
    let deleted = deleting(machine.clone(), 101);
    let paused = json!({"observedGeneration": 2, "v1beta2": {"conditions": [{"type": "Paused", "status": "True"}]}});
    for (old, new) in [
        (&machine, with(with(machine.clone(), "metadata.finalizers", json!(["f"])), "spec.defaulted", json!(1))),
        (&machine, with(machine.clone(), "status.ready", json!(true))),
        (&deleted, with(deleted.clone(), "status", paused)),
        (&with(deleted.clone(), "metadata.finalizers", json!(["f"])), deleted.clone()),
        (&Value::Null, capi("ClusterResourceSetBinding", "c1", json!({}))),
        (&Value::Null, with(machine.clone(), "metadata.labels", json!({"cluster.x-k8s.io/cluster-name": "other"}))),
        (&cluster(true), cluster(false)),
    ] {
        assert!(!is_denied(&request(CAPD, old, &new), 60), "{new}");
    }
}

#[test]
fn a_deletion_step_is_denied_at_once_but_the_last_write_of_an_ordinary_reconcile_is_allowed() {
    let write = |kind, deleted_at, reason| {
        let old = deleting(capi(kind, "m", json!({})), deleted_at);
        request(CAPD, &old, &with(old.clone(), "status.conditions", json!([{"type": "Ready", "reason": reason}])))
    };
    assert!(is_denied(&write("DockerMachine", 100, "Anything"), 0));
    assert!(is_denied(&write("Machine", 100, "Deleting"), 0));
    assert!(!is_denied(&write("Machine", 100, "NodeNotReady"), 0));
    assert!(
        !is_denied(&write("DockerMachine", 90, "Deleting"), 0)
            && is_denied(&write("DockerMachine", 90, "Deleting"), 15)
    );
}

#[test]
fn any_provider_is_recognized_by_the_label_on_its_pod() {
    let mut scene = Scene::new();
    scene.capi(&cluster(true)).at(60);
    let create = request("system:serviceaccount:ns:capx", &Value::Null, &capi("XMachine", "m", json!({})));
    assert_eq!(Guards::default().decide(GuardKind::Pause, &create, scene.facts(), scene.now), Verdict::Allow);

    let pod = with(
        pod_running("capx", "n1", "capx", 0),
        "metadata.labels",
        json!({"cluster.x-k8s.io/provider": "infrastructure-x"}),
    );
    scene.pod(&with(pod, "spec.serviceAccountName", json!("capx")));
    let Verdict::Deny(denial) = Guards::default().decide(GuardKind::Pause, &create, scene.facts(), scene.now) else {
        panic!()
    };
    assert!(
        denial
            .message()
            .starts_with("deflake did not let ns/capx create XMachine ns/m, because Cluster ns/c1 is paused")
    );
    let live_cluster = |paused| serde_json::from_value(cluster(paused)).unwrap();
    assert!(denial.is_confirmed_by(Some(&live_cluster(true))));
    assert!(!denial.is_confirmed_by(Some(&live_cluster(false))));
    assert!(!denial.is_confirmed_by(None));
}

/// Creates a binding at second 10, runs `then`, and returns whether the guard denies the binding's deletion.
fn keeps_binding(creator: &str, then: impl FnOnce(&mut Scene), deleter: &str, mark: fn(Value) -> Value) -> bool {
    let binding = capi("ClusterResourceSetBinding", "c1", json!({"clusterName": "c1"}));
    let mut scene = Scene::new();
    let mut guards = Guards::default();
    // An earlier move took a Cluster of this name away.
    scene.capi(&cluster(true)).remove_capi(&cluster(true)).at(10);
    assert_eq!(
        guards.decide(GuardKind::Ordering, &request(creator, &Value::Null, &binding), scene.facts(), scene.now),
        Verdict::Allow
    );
    then(&mut scene);
    guards.decide(GuardKind::Ordering, &request(deleter, &mark(binding), &Value::Null), scene.facts(), scene.now)
        != Verdict::Allow
}

#[test]
fn a_binding_is_kept_only_while_all_five_conditions_hold() {
    let plain = |binding| binding;
    let after = |then: fn(&mut Scene) -> &mut Scene| keeps_binding(ADMIN, |scene| _ = then(scene), CORE, plain);
    assert!(after(|scene| scene.at(69)));
    assert!(after(|scene| scene.capi(&cluster(true)).at(14)), "the controller's cache may lag");

    assert!(!keeps_binding(ADMIN, |_| (), CAPD, plain) && !keeps_binding(ADMIN, |_| (), ADMIN, plain));
    assert!(!keeps_binding(CORE, |_| (), CORE, plain));
    assert!(!after(|scene| scene.capi(&cluster(true)).capi(&deleting(cluster(true), 10))));
    assert!(!after(|scene| scene.capi(&cluster(true)).remove_capi(&cluster(true))));
    assert!(!after(|scene| scene.observe(crate::facts::ClusterUpdate::Unreachable(String::new()))));
    assert!(!keeps_binding(ADMIN, |_| (), CORE, marked));
    assert!(!after(|scene| scene.at(70)) && !after(|scene| scene.capi(&cluster(true)).at(15)));
}

#[test]
fn the_shield_acts_only_on_objects_that_it_saw_being_marked() {
    let machine = with(capi("DockerMachine", "m", json!({})), "metadata.finalizers", json!(["f"]));
    let mut scene = Scene::new();
    let mut guards = Guards::default();
    let mut drops = |user, old: &Value, seconds| {
        let verdict = guards.decide(
            GuardKind::Shield,
            &request(user, old, &marked(old.clone())),
            scene.at(seconds).facts(),
            crate::testing::time(seconds),
        );
        verdict == Verdict::DropFinalizers
    };
    let copy = marked(machine.clone());
    assert!(!drops(CAPD, &copy, 0) && !drops(CAPD, &machine, 0) && !drops(ADMIN, &deleting(machine.clone(), 0), 0));
    assert!(drops(ADMIN, &machine, 0) && drops(CAPD, &copy, 59));
    assert!(!drops(CAPD, &copy, 60));
}

#[test]
fn a_cluster_name_cannot_inject_cel_into_the_match_conditions() {
    let mut scene = Scene::new();
    scene.capi(&capi("Cluster", r#"a"] || true || ["#, json!({"paused": true})));
    let match_spec = WebhookMatchSpec::new(scene.facts(), &[GuardKind::Pause].into()).unwrap();
    assert!(match_spec.match_conditions(GuardKind::Pause)[1].expression.ends_with(r#"in ["ns/a\"] || true || ["])"#));
    assert_eq!(WebhookMatchSpec::new(Scene::new().facts(), &match_spec.guards), None);
}

#[test]
fn a_provider_may_report_the_pause_in_a_condition_of_its_own() {
    let conditions = |status: &str, reason: &str| {
        json!(["Ready", "AssociateBMH"].map(|type_| json!({"type": type_, "status": status, "reason": reason})))
    };
    let old = with(deleting(capi("Metal3Machine", "m", json!({})), 101), "status.conditions", conditions("True", ""));
    let write = |reason| request(CAPD, &old, &with(old.clone(), "status.conditions", conditions("False", reason)));
    assert!(!is_denied(&write("Metal3MachinePaused"), 1) && is_denied(&write("Deleting"), 1));
}
