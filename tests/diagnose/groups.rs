//! Which failures `triage` takes for the same, and what it says of their history.

use std::path::Path;

use serde_json::{Value, json};

use crate::specs::{NO_NODES, klog, spec};
use harness::runs::*;

fn triage(folder: &Path) -> Value {
    json(deflake(&["triage", "-o", "json"]).arg(folder).output().unwrap())
}

#[test]
fn one_timeout_with_different_evidence_is_different_groups_whose_ids_stay_as_runs_are_added() {
    let root = tempfile::tempdir().unwrap();
    let add = |run: &str, error: &str| {
        put(root.path(), &format!("{run}/junit.xml"), junit(&[spec("a", NO_NODES)]));
        let log = klog(&["05:18:00", "05:19:00", "05:20:00"].map(|time| (time, error)));
        put(root.path(), &format!("{run}/clusters/a-c1/machines/m/kubelet.log"), log);
    };
    let groups = || {
        let groups = triage(root.path())["groups"].take();
        groups
            .as_array()
            .unwrap()
            .iter()
            .map(|group| (group["id"].clone(), texts(&group["runs"]).len()))
            .collect::<Vec<_>>()
    };
    add("1", "disk sdb1 is read-only");
    add("2", "the volume plugin has lost its socket");
    let before = groups();
    assert_eq!(before.len(), 2);

    add("3", "disk sdc2 is read-only");
    assert_eq!(groups(), [(before[0].0.clone(), 2), before[1].clone()]);
}

/// Each character is one day's run of spec `a`: it fails, it passes, or only spec `b` runs.
fn job(results: &str) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (day, result) in (0..).zip(results.chars()) {
        // The names sort against the times, so only started.json can give the order.
        let folder = root.path().join(format!("e2e-main/{}", 900 - day));
        let started = json!({"timestamp": 1_772_600_000 + day * 86_400, "repos": {"org/repo": "main"}, "repo-commit": format!("c0ffee{day}")});
        put(&folder, "started.json", started.to_string());
        let specs = match result {
            'x' => vec![spec("a", "The moon is in the wrong phase"), spec("b", "")],
            '.' => vec![spec("a", ""), spec("b", "")],
            _ => vec![spec("b", "")],
        };
        put(&folder, "artifacts/junit.xml", junit(&specs));
    }
    root
}

#[test]
fn a_group_counts_only_the_runs_of_its_spec_and_names_the_commits_that_it_began_in() {
    let job = job("..-xx-x");
    let expected = json!({
        "failed": 3, "ran": 5, "results": "..xxx", "pattern": "Constant", "specs": [{"name": "a", "failed": 3, "ran": 5}],
        "commits": {"lastGreen": "c0ffee1", "firstRed": "c0ffee3", "url": "https://github.com/org/repo/compare/c0ffee1...c0ffee3"},
    });
    assert_eq!(triage(job.path())["groups"][0]["history"], expected);
    let draft = stdout(deflake(&["triage", "-o", "issue"]).arg(job.path()).output().unwrap());
    for part in [
        "3 of 5 runs; fails every time since it began",
        "<https://github.com/org/repo/compare/c0ffee1...c0ffee3>",
        "| Step |",
    ] {
        assert!(draft.contains(part), "{draft}");
    }
}

#[test]
fn a_failure_with_passes_between_fails_now_and_then() {
    let history = triage(job("x...xx.x").path())["groups"][0]["history"].take();
    assert_eq!(
        [&history["pattern"], &history["trend"], &history["commits"]],
        [&json!("Intermittent"), &json!("Rising"), &Value::Null]
    );
}
