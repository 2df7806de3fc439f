use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::testing::{mutated, seeded};

fn object(api_version: &str, kind: &str, spec: Value, status: Value) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "ns", "name": "a"}});
    (object["spec"], object["status"]) = (spec, status);
    object
}

fn state(object: &Value) -> Option<(UnreadyKind, String)> {
    ObjectView::decode(object).unwrap().unready.map(|unready| (unready.kind, unready.condition.to_string()))
}

#[test]
fn each_kind_says_whether_it_is_ready_in_its_own_way() {
    let available = json!([{"type": "Available", "status": "True"}]);
    let refused =
        json!([{"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "no quota"}]);
    let waiting = |reason: &str| json!({"containerStatuses": [{"state": {"waiting": {"reason": reason}}}]});
    let (error, waits) = (UnreadyKind::Error, UnreadyKind::Waiting);
    for (api_version, kind, status, expected) in [
        ("apps/v1", "Deployment", json!({"replicas": 1, "readyReplicas": 1, "updatedReplicas": 1}), None),
        (
            "apps/v1",
            "Deployment",
            json!({"replicas": 2, "readyReplicas": 1, "updatedReplicas": 1, "conditions": available}),
            Some((waits, "it has 2 replicas, and wants 1")),
        ),
        (
            "apps/v1",
            "ReplicaSet",
            json!({"conditions": refused}),
            Some((error, "ReplicaFailure is True: FailedCreate: no quota")),
        ),
        ("v1", "Pod", waiting("CreateContainerConfigError"), Some((error, "CreateContainerConfigError"))),
        ("v1", "Pod", waiting("ContainerCreating"), Some((waits, "ContainerCreating"))),
        ("v1", "Pod", json!({"phase": "Succeeded", "conditions": [{"type": "Ready", "status": "False"}]}), None),
        (
            "v1",
            "PersistentVolumeClaim",
            json!({"phase": "Pending"}),
            Some((UnreadyKind::InProgress, "phase is Pending")),
        ),
        ("v1", "PersistentVolumeClaim", json!({"phase": "Bound"}), None),
        ("a.test/v1", "Plum", json!({"conditions": [{"type": "Degraded", "status": "False"}]}), None),
        ("a.test/v1", "Plum", json!({"conditions": [{"type": "Progressing", "status": "False"}]}), None),
    ] {
        let expected = expected.map(|(kind, text)| (kind, text.to_owned()));
        assert_eq!(state(&object(api_version, kind, json!({}), status)), expected, "{kind}");
    }
}

#[test]
fn a_reference_is_any_field_with_a_kind_and_a_name_outside_a_template() {
    let spec = json!({"issuers": [{"ref": {"kind": "Issuer", "name": "i"}}], "template": {"ref": {"kind": "Tree", "name": "t"}}});
    let view = ObjectView::decode(&object("a.test/v1", "Plum", spec, Value::Null)).unwrap();
    assert_eq!((view.references, view.has_no_status), (vec![ObjectRef::new("", "Issuer", "ns", "i")], true));
}

#[test]
fn most_renewals_of_a_lease_leave_its_view_as_it_is() {
    let renewed = |second: u32| {
        let spec = json!({"holderIdentity": "a", "leaseDurationSeconds": 15, "renewTime": format!("2026-03-04T05:00:{second:02}Z")});
        ObjectView::decode(&object("coordination.k8s.io/v1", "Lease", spec, Value::Null)).unwrap()
    };
    assert!(renewed(6) == renewed(24) && renewed(24) != renewed(26));
}

#[test]
fn a_condition_in_a_recording_of_format_1_opens_as_its_fields() {
    for (stored, expected) in [
        ("Ready is False: NotReady: a: b", Condition::new("Ready", "False", "NotReady", "a: b")),
        ("Ready is Unknown", Condition::new("Ready", "Unknown", "", "")),
        ("CreateError: it is gone", Condition::new("", "", "CreateError", "it is gone")),
    ] {
        let condition: Condition = serde_json::from_value(json!(stored)).unwrap();
        assert_eq!((condition.to_string().as_str(), &condition), (stored, &expected));
        assert_eq!(serde_json::from_value::<Condition>(json!(condition)).unwrap(), expected);
    }
}

fn examples() -> impl Strategy<Value = Value> {
    let spec = json!({"replicas": 2, "selector": {"a": "b"}, "holderIdentity": "a", "leaseDurationSeconds": 1, "renewTime": "2026-03-04T05:00:00Z"});
    let status = json!({"replicas": 1, "phase": "Pending", "conditions": [{"type": "Ready", "status": "False"}]});
    let kinds = vec![("apps/v1", "Deployment"), ("v1", "Pod"), ("v1", "Service"), ("coordination.k8s.io/v1", "Lease")];
    prop::sample::select(kinds)
        .prop_flat_map(move |(version, kind)| mutated(object(version, kind, spec.clone(), status.clone())))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_object_with_junk_in_any_field_gives_a_view_that_a_recording_keeps(object in examples()) {
        let view = ObjectView::decode(&object).unwrap();
        prop_assert_eq!(serde_json::from_value::<ObjectView>(json!(view)).unwrap(), view);
    }
}
