//! `diagnose` leaves out the files of the tests that passed, which must change no answer.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::real_runs::Run;
use crate::specs::{klog, run, spec};
use harness::large_runs::write_three_failures_among_passes;
use harness::runs::*;
use harness::storage::{Faults, StandIn};

fn answers(report: &Value) -> Value {
    json!([report["verdict"], report["items"], report["tests"]])
}

/// An archive is read whole, because its results can come last in it.
fn from_everything(folder: &Path) -> Value {
    let archive = tempfile::NamedTempFile::with_suffix(".tar").unwrap();
    assert!(
        Command::new("tar").arg("-cf").arg(archive.path()).arg("-C").arg(folder).arg(".").status().unwrap().success()
    );
    let report = diagnose(archive.path());
    assert_eq!(report["coverage"]["artifacts"]["filesNotFetched"], 0);
    report
}

fn by_url(folder: &Path) -> Value {
    let root = tempfile::tempdir().unwrap();
    for (path, content) in files(folder) {
        put(root.path(), &format!("bucket/logs/job/1/artifacts/{path}"), content);
    }
    let server = StandIn::serve(root.path(), Faults::default());
    let mut command = deflake(&["diagnose", "-o", "json", &format!("{}/view/gs/bucket/logs/job/1", server.url())]);
    serde_json::from_str(
        &stdout(command.env("DEFLAKE_CACHE", root.path().join("cache")).output().unwrap()).replace("artifacts/", ""),
    )
    .unwrap()
}

fn expect_the_same_answers(folder: &Path) -> Value {
    let report = diagnose(folder);
    assert_eq!(answers(&report), answers(&from_everything(folder)));
    assert_eq!(answers(&report).to_string().replace("artifacts/", ""), answers(&by_url(folder)).to_string());
    report
}

#[test]
fn three_failures_among_many_passes_get_the_same_answers_from_a_part_of_the_files() {
    let folder = tempfile::tempdir().unwrap();
    write_three_failures_among_passes(folder.path(), 1);
    let artifacts = &expect_the_same_answers(folder.path())["coverage"]["artifacts"];
    assert_eq!(json!([artifacts["testsFailed"], artifacts["testsPassed"]]), json!([3, 24]));
    assert!(artifacts["filesNotFetched"].as_u64() > artifacts["files"].as_u64(), "{artifacts}");
}

/// `ALL_RUNS=1` takes every recorded run, which takes some minutes.
#[test]
fn a_recorded_run_gets_the_same_answers_from_disk_from_an_archive_and_by_url() {
    for name in crate::real_runs::names(if std::env::var_os("ALL_RUNS").is_some() { "" } else { "red-" }) {
        expect_the_same_answers(&Run::unpack(&name).artifacts());
    }
}

#[test]
fn a_panic_in_the_logs_of_a_test_that_passed_is_still_found() {
    let log = klog(&[("05:10:00", r#""Observed a panic" panic="no plum" controller="orchard""#)]);
    let folder = run(&[spec("a", "")], &[("clusters/a-c1/machines/m/pods/farm_picker_1/manager/0.log", log)]);
    assert_eq!(causes(&diagnose(&folder)), ["ControllerPanic"]);
}
