use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::testing::{seeded, time};

const EVERY_ACTION: &str = include_str!("../../tests/stored/plan-1.yaml");

fn only(entry: &str) -> Result<Perturbation, String> {
    let plan = Plan::parse(&format!("deflakePlan: 1\nperturbations:\n- {}", entry.replace('\n', "\n  ")));
    plan.map(|mut plan| plan.perturbations.remove(0)).map_err(|error| error.to_string())
}

#[test]
fn a_plan_of_format_1_opens_whole_and_is_written_back_the_same() {
    let plan = Plan::parse(EVERY_ACTION).unwrap();
    let words: Vec<_> = plan.perturbations.iter().map(ToString::to_string).collect();
    assert_eq!(
        words,
        [
            "Delay an update of status in Machine e2e-*/*-md-* by capi-system/* (match 2), for 1s 500ms, up to 3 times",
            "Refuse the deletion of Node in a workload cluster, with 429 for 40s",
            "Freeze the writer for 3s after an update of metadata.finalizers in Machine during its deletion",
            "Freeze process clusterctl for 3s after the creation of Cluster",
            "Restart Pod kube-system/kube-apiserver-* after a write to Secret",
            "Slow the start of node *-md-*, for 20s",
            "Collect the unused images on *-control-plane at the creation of Namespace cert-manager",
        ]
    );
    assert_eq!(Plan::parse(&plan.to_yaml(&["two\nlines: x"])), Ok(plan));
}

#[test]
fn a_mistake_is_refused_with_its_line() {
    for (entry, expected) in [
        ("when: {kind: A}\ndo: delay", "line 4: this needs `for`"),
        ("when: {kind: A}\ndo: delay\nfor: 26s", "line 5: `for` can be at most 25s"),
        ("when: {kind: A}\ndo: freeze\nfor: 1h", "line 5: `for` can be at most 2m"),
        ("when: {kind: A}\ndo: delay\nfor: 5", "line 5: `for` must be a positive duration"),
        ("when: {kind: A}\ndo: refuse\ncode: 404", "line 5: `code` must be"),
        ("when: {kind: A}\ndo: refuse\ntimes: 0", "line 5: `times` must be"),
        ("when: {kind: A}\ndo: restart\nfor: 1s", "line 5: `for` is only for"),
        ("when: {kind: A}\ndo: restart\npod: capi", "line 5: `pod` must be NAMESPACE/PATTERN"),
        ("when: {kind: A}\ndo: explode", "line 4: "),
        ("when: {kind: A}\ndo: refuse\ntime: 2", "line 5: "),
        ("when: {kind: \"A'||true\"}\ndo: refuse", "line 3: `when` needs a `kind`"),
        ("when: {kind: machines}\ndo: refuse", "line 3: `when` needs a `kind`"),
        ("when: {kind: A, changes: spec.a.b}\ndo: refuse", "line 3: `changes` is a top-level field"),
        ("when: {kind: A, verb: create, changes: spec}\ndo: refuse", "line 3: only an update"),
        ("when: {kind: A}\ndo: slowBoot\nfor: 1s", "line 3: slowBoot takes"),
    ] {
        let error = only(entry).unwrap_err();
        assert!(error.starts_with(expected), "{entry}: {error}");
    }
    for (text, expected) in [
        ("deflakePlan: 2\nnewer: 1", "line 1: the plan has format 2"),
        ("perturbations: []", "line 1: a plan needs `deflakePlan: 1`"),
        ("deflakePlan: 1\nperturbations: []", "line 1: the plan has no perturbation"),
    ] {
        assert!(Plan::parse(text).unwrap_err().to_string().starts_with(expected), "{text}");
    }
}

#[test]
fn a_trigger_matches_by_every_field_that_it_has() {
    let write = Write {
        time: time(0),
        cluster: ClusterRole::Management,
        user: "capi-system/capi-manager".into(),
        manager: None,
        verb: Verb::Update,
        kind: "Machine".into(),
        namespace: "e2e-1".into(),
        name: "m1".into(),
        changes: vec!["status.phase".into()],
        deleting: false,
    };
    let matches = |fields: &str| {
        only(&format!("{{do: refuse, when: {{kind: Machine, {fields}}}}}")).unwrap().when.matches(&write)
    };
    assert!(matches("user: capi-*, verb: update, namespace: e2e-?, name: m1, changes: status, deleting: false"));
    for other in ["user: admin", "verb: delete", "name: m", "changes: stat", "deleting: true", "cluster: workload"] {
        assert!(!matches(other), "{other}");
    }
}

#[test]
fn it_fires_from_its_nth_match_for_its_number_of_times_or_its_length() {
    let firings = |entry: &str| {
        let perturbation = only(entry).unwrap();
        let fires =
            |number: &u8| perturbation.fires_at((*number).into(), SignedDuration::from_secs((number - 1).into()));
        (1..=6).filter(fires).collect::<Vec<_>>()
    };
    assert_eq!(firings("{when: {kind: A}, do: refuse}"), [1]);
    assert_eq!(firings("{when: {kind: A, nth: 3}, do: delay, for: 1s, times: 2}"), [3, 4]);
    assert_eq!(firings("{when: {kind: A}, do: refuse, for: 4s}"), [1, 2, 3, 4]);
    assert_eq!(firings("{when: {kind: A}, do: refuse, for: 4s, times: 2}"), [1, 2]);
}

#[test]
fn a_change_names_fields_and_no_key_of_a_secret() {
    let old = json!({"metadata": {"finalizers": ["a"], "resourceVersion": "1"}, "data": {"token": "a"}});
    let new = json!({"metadata": {"resourceVersion": "2"}, "data": {"token": "b"}, "status": {"phase": "x"}});
    assert_eq!(changed_fields(&old, &new), ["data", "metadata.finalizers", "status.phase"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_plan_is_refused_or_survives_being_written(at in 0..EVERY_ACTION.len(), cut in 0..20usize, text in "\\PC{0,6}") {
        let rest = EVERY_ACTION.get(at + cut..).unwrap_or_default();
        if let Ok(plan) = Plan::parse(&format!("{}{text}{rest}", &EVERY_ACTION[..at])) {
            prop_assert_eq!(Plan::parse(&plan.to_yaml(&[])), Ok(plan));
        }
    }
}
