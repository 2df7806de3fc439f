//! `make e2e-faults`: injects each fault of tests/e2e/faults.yaml into a real spec, and scores deflake's answers.

use std::process::Command;

use serde_json::Value;

use harness::faults::{Fault, Row, read_table, score_table};
use harness::*;

/// A blank line comes before each diagnosis, which has a line for each of its tests.
fn expect_short_reports(run: &SuiteRun) {
    let report = Command::new(&*DEFLAKE).arg("diagnose").arg(&run.artifacts).succeed();
    for diagnosis in report.split("\n\n").skip(1) {
        let tests = diagnosis.lines().filter(|line| line.starts_with("  Test:")).count();
        assert!(diagnosis.lines().count() <= 30 * tests.max(1), "{diagnosis}");
    }
}

/// The suite copies the Events of a spec's namespace into its artifacts, but only until that spec fails.
fn expect_events_and_saved_logs(run: &SuiteRun, live: &Value) {
    let files = harness::runs::files(&run.artifacts);
    let events = files.iter().filter(|(path, _)| path.ends_with("/events.log"));
    let events: String = events.map(|(_, content)| String::from_utf8_lossy(content)).collect();
    let stalls: Vec<_> =
        items(live).iter().filter(|diagnosis| diagnosis["spec"]["subject"]["kind"] == "Cluster").collect();
    let has_event = |stall: &&Value| events.contains(text(&stall["metadata"]["name"]));
    assert!(stalls.is_empty() || stalls.iter().any(has_event), "no Event leads to any of {stalls:#?}");
    for stall in stalls {
        for path in
            stall["status"]["evidence"].as_array().into_iter().flatten().filter_map(|item| item["log"]["path"].as_str())
        {
            assert!(run.artifacts.join(path).exists(), "{path} was not saved");
        }
    }
    for (path, content) in files.iter().filter(|(path, _)| path.contains("/saved-logs/")) {
        assert!(!String::from_utf8_lossy(content).contains("UFJJVkFURSBLRV"), "{path} has a private key in base64");
    }
}

/// Runs the faults on one management cluster. A poor score does not fail this; a fault that did not happen does.
fn inject_and_score(faults: &[Fault], processes: &str) {
    let _engine = Docker::for_suite();
    let names: Vec<_> = faults.iter().map(|fault| fault.name.as_str()).collect();
    // A repair would take the fault away before its spec could fail.
    // The faults' specs time out after one to two minutes, where upstream's wait five to ten, so a stall must be reported sooner too.
    let protection = Protection::Run("--mode observe --stall-after 30s");
    let mut run = Suite::with_faults("faults.yaml", &names).processes(processes).start(protection);
    run.passes();

    let (live, offline) = (run.live_report(), run.diagnose_suite_artifacts());
    let files = harness::runs::files(&run.artifacts);
    let mut scores = Vec::new();
    let mut not_provoked = Vec::new();
    for fault in faults {
        let injection = fault.injection(&logs());
        if fault.took_effect(&files, &injection) {
            let (live, artifacts) = (fault.score_live(&live, &injection), fault.score_offline(&offline));
            scores.push(Row { fault: fault.name.clone(), live, artifacts });
        } else {
            not_provoked.push(&fault.name);
        }
    }
    println!("\n{}", score_table(&scores));
    run.expect_replay_to_match();
    expect_short_reports(&run);
    expect_events_and_saved_logs(&run, &live);
    assert!(
        not_provoked.is_empty(),
        "these faults were not injected, did not fail their specs, or left none of their words in the artifacts: {not_provoked:?}"
    );
}

fn selected(is_wanted: impl Fn(&Fault) -> bool) -> Vec<Fault> {
    read_table("faults.yaml").into_iter().filter(is_wanted).collect()
}

#[test]
fn of_workload_clusters() {
    // Most of a spec's time goes to its timeout, so several can run at once.
    in_lab_with(&SUITE_PROGRAMS, || inject_and_score(&selected(|fault| !fault.serial), "4"));
}

#[test]
fn of_the_management_cluster() {
    in_lab_with(&SUITE_PROGRAMS, || inject_and_score(&selected(|fault| fault.serial), "1"));
}

/// `FAULT=name`, or several with commas between them.
#[test]
fn by_name() {
    let names = e2e_setting("FAULT", "");
    let known: Vec<_> = selected(|_| true).into_iter().map(|fault| fault.name).collect();
    for name in names.split(',') {
        assert!(
            known.iter().any(|known| known == name),
            "there is no fault {name:?}; the faults are {}",
            known.join(", ")
        );
    }
    let faults = selected(|fault| names.split(',').any(|name| name == fault.name));
    in_lab_with(&SUITE_PROGRAMS, || inject_and_score(&faults, &faults.len().min(4).to_string()));
}
