//! `diagnose --baseline`, and the green runs among the inputs of `triage`.

use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::specs::{NO_NODES, klog, run, spec};
use harness::runs::*;
use harness::storage::{Faults, StandIn};

const KUBELET_LOG: &str = "clusters/a-c1/machines/m/kubelet.log";
const INIT_LOG: &str = "clusters/bootstrap/clusterctl-init.log";
const USUAL: &str = "the metrics sink rejects a sample";
const NEW: &str = "the volume plugin has lost its socket";

/// Logs each error once a minute, from this minute until the failure at 05:20.
fn errors(since: &[(u32, &str)]) -> String {
    let times: Vec<_> = (0..=20).map(|minute| (minute, format!("05:{minute:02}:00"))).collect();
    let lines = times.iter().flat_map(|(minute, time)| {
        since.iter().filter(move |(first, _)| first <= minute).map(|(_, error)| (time.as_str(), *error))
    });
    klog(&lines.collect::<Vec<_>>())
}

fn installs(version: &str) -> String {
    format!("Installing provider=\"infrastructure-docker\" version=\"{version}\" targetNamespace=\"capd-system\"\n")
}

/// The spec passes, and creating its cluster takes a minute.
fn green(kubelet_log: String) -> TempDir {
    let folder = run(&[], &[(KUBELET_LOG, kubelet_log), (INIT_LOG, installs("v1.9.4"))]);
    let last_step =
        "STEP: The last step @ 03/04/26 05:01:00.000\n&lt; Exit [It] a @ 03/04/26 05:01:10.000\n</system-err>";
    put(folder.path(), "junit.xml", junit(&[spec("a", "")]).replace("</system-err>", last_step));
    folder
}

/// The spec fails, and its clean-up begins in that same millisecond.
fn red() -> TempDir {
    let folder = run(&[], &[(KUBELET_LOG, errors(&[(0, USUAL), (10, NEW)])), (INIT_LOG, installs("v1.9.5"))]);
    let clean_up = "STEP: Dumping logs @ 03/04/26 05:20:00.000\n</system-err>";
    put(folder.path(), "junit.xml", junit(&[spec("a", NO_NODES)]).replace("</system-err>", clean_up));
    folder
}

fn compared(red: &Path, baseline: &Path) -> Value {
    json(deflake(&["diagnose", "-o", "json", "--baseline"]).args([baseline, red]).output().unwrap())
}

fn evidence(diagnosis: &Value) -> Vec<String> {
    let items = diagnosis["status"]["evidence"].as_array().unwrap();
    items
        .iter()
        .map(|item| format!("{} {}", item["kind"].as_str().unwrap(), item["message"].as_str().unwrap()))
        .collect()
}

#[test]
fn what_is_new_leads_and_a_slow_step_and_a_changed_version_are_evidence() {
    let (red, green) = (red(), green(errors(&[(0, USUAL)])));
    assert!(evidence(&diagnose(&red)["items"][0])[0].contains(USUAL));

    let report = compared(red.path(), green.path());

    assert_eq!(
        evidence(&report["items"][0]),
        [
            &format!("Error Node m: {NEW} (11 times in 600 s)"),
            "Blocker The path to it: Cluster a-c1 > Node m",
            "Change This run has provider infrastructure-docker at v1.9.5, and green runs at v1.9.4",
            "Step Creating cluster a-ns/a-c1 (took 1140 s; green runs take up to 61 s)",
            "Step The last step (took 60 s; green runs take up to 11 s)",
        ]
    );
    assert_eq!(report["coverage"]["baseline"], serde_json::json!({"greenRuns": 1, "errorsSetAside": 1}));
}

#[test]
fn an_error_that_green_runs_recover_from_stays_if_it_went_on_here() {
    let report = compared(red().path(), green(errors(&[(20, USUAL)])).path());
    let evidence = evidence(&report["items"][0]);
    assert!(evidence[0].contains(NEW) && evidence[1].contains(USUAL), "{evidence:#?}");
}

#[test]
fn a_baseline_that_is_red_sets_nothing_aside_and_one_that_is_missing_is_refused() {
    let red = red();
    let report = compared(red.path(), red.path());
    assert_eq!(report["items"], diagnose(&red)["items"]);

    let missing = deflake(&["diagnose", "--baseline", "/nonexistent"]).arg(red.path()).output().unwrap();
    assert_eq!(missing.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&missing.stderr).contains("/nonexistent does not exist"));
}

#[test]
fn triage_downloads_a_green_run_for_its_baseline_and_groups_by_the_error_that_is_new() {
    let (root, red) = (tempfile::tempdir().unwrap(), red());
    for (path, content) in files(green(errors(&[(0, USUAL)]))) {
        put(root.path(), &format!("bucket/logs/job/1/artifacts/{path}"), content);
    }
    let server = StandIn::serve(root.path(), Faults::default());
    let group = |others: &[String]| {
        let mut command = deflake(&["triage", "-o", "json"]);
        command.arg(red.path()).args(others).env("DEFLAKE_CACHE", root.path().join("cache"));
        json(command.output().unwrap())["groups"][0].take()
    };

    let (alone, with_green) = (group(&[]), group(&[format!("{}/view/gs/bucket/logs/job/1", server.url())]));

    assert!(evidence(&alone["example"])[0].contains(USUAL) && evidence(&with_green["example"])[0].contains(NEW));
    assert_eq!([&alone["signature"], &with_green["signature"]], [USUAL, NEW]);
}
