//! `make e2e-stop-early`: how much of upstream's own timeouts `deflake run --stop-early` saves, on faults of the blind benchmark.

use std::path::Path;

use jiff::SignedDuration;
use regex::Regex;
use serde_json::json;

use harness::blind::*;
use harness::runs::files;
use harness::*;

use crate::cluster_api::{row, run_rows, start_engine};

/// The faults of the development seeds that leave an error while a Cluster is being created, scaled or upgraded.
const FAULTS: &str = "1-010,1-008,2-012,1-009,2-003,2-009,1-004,2-008";

/// The timeout that Cluster API's test/e2e/config/docker.yaml gives the step.
fn timeout(phase: Phase, step: &str) -> SignedDuration {
    SignedDuration::from_mins(match phase {
        Phase::Upgrade => 20,
        Phase::Scaling => 5,
        _ if step.contains("provisioned phase") => 5,
        _ => 10,
    })
}

fn expect_every_artifact(run: &SuiteRun) {
    let paths: Vec<_> = files(&run.artifacts).into_iter().map(|(path, _)| path).collect();
    for part in ["junit.e2e_suite", "/Cluster/", "/KubeadmControlPlane/", "/manager.log", "deflake/report.html"] {
        assert!(paths.iter().any(|path| path.contains(part)), "the artifacts have no {part}");
    }
    assert_eq!(docker("ps --all --quiet").succeed(), "", "the suite has not cleaned up");
}

/// Runs inside a lab. The first stop ends a suite, so each fault has a suite to itself.
fn run_one_fault() {
    let mutation = &LabFolder(logs()).mutations()[0];
    let mut row = row(mutation, &Manifests::load(mutation.suite, &cache("")));
    // The suite's defaults are upstream's. There, the wait for the add-ons is part of that for the control plane.
    row["timeouts"] = json!({"wait-add-ons": "10m"});
    let _engine = start_engine();
    let run = run_rows(&[row], "1", "--mode observe --stop-early");
    expect_every_artifact(&run);

    let (log, reason) = (run.process.log(), run.live_report()["coverage"]["stoppedEarly"].take());
    let progress = Regex::new(r"At \[By Step\] (.*) \(Step Runtime: ([^)]+)\)").unwrap();
    let Some(step) = progress.captures(&log).filter(|_| reason.is_string()) else {
        return figure(&mutation.id, "not stopped");
    };
    let (waited, timeout) = (step[2].parse::<SignedDuration>().unwrap(), timeout(mutation.site.phase, &step[1]));
    figure(
        &mutation.id,
        format!("stopped after {} of {} s, in {:?}: {reason}", waited.as_secs(), timeout.as_secs(), &step[1]),
    );
    if waited * 2 <= timeout {
        std::fs::write(logs().join("saved-half"), "").unwrap();
    }
}

/// A fault that is not stopped does not fail this. A lost artifact does.
#[test]
fn saves_the_wait() {
    let programs = [&["lab"][..], &crate::programs(TestSuite::ClusterApi)].concat();
    let Some(labs) = Labs::prepare(&programs, run_one_fault) else { return };
    let manifests = Manifests::load(TestSuite::ClusterApi, Path::new(&labs.cache));
    let lab_of = |id: &str| {
        let (seed, number) = id.split_once('-').expect("a fault is named SEED-NUMBER");
        let drawn = draw(TestSuite::ClusterApi, &manifests, seed.parse().unwrap(), number.parse().unwrap());
        LabFolder::create(labs.output.join(id), &drawn[drawn.len() - 1..])
    };
    let folders: Vec<_> = e2e_setting("FAULT", FAULTS).split(',').map(lab_of).collect();
    let broken = crate::run_labs(&labs, &folders, e2e_setting("PROCS", "3").parse().unwrap());
    let saved = folders.iter().filter(|lab| lab.0.join("saved-half").exists()).count();
    println!("At least half of the wait was saved for {saved} of {} faults.", folders.len());
    assert!(broken.is_empty(), "these labs broke down: {broken:?}");
}
