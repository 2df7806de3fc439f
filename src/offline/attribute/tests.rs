//! Which failed test a fault in a log is attributed to. All times are on one day, and given as `HH:MM`.

use jiff::Timestamp;

use super::*;
use crate::api::TestResult;
use crate::offline::parse::{Input, read};

const DISK_FULL: &str = "write /var/lib/containerd/blob: no space left on device";
const NO_MACHINES: &str = "No Control Plane machines came into existence";

/// A spec that runs from 05:00 and prints the name of its cluster. If it fails, it does so at 05:20.
fn spec(cluster: &str, failure: Option<&str>) -> String {
    let failure = failure
        .map(|message| format!("<failure>[FAILED] {message}\nIn [It] at: a.go:1 @ 03/04/26 05:20:00.000</failure>"));
    let output = format!("<system-err>STEP: Creating cluster {cluster} @ 03/04/26 05:00:00.000</system-err>");
    format!("<testcase name=\"Spec of {cluster}\">{}{output}</testcase>", failure.unwrap_or_default())
}

/// Each failed test's cause, when the kubelet of this cluster logs the error at these times.
fn causes(specs: &[String], cluster: &str, times: &str, error: &str) -> Vec<String> {
    let line = |time: &str, message: &str| format!("E0304 {time}:00.000000 1 a.go:1] {message}\n");
    let mut log: Vec<_> = times.split(' ').map(|time| line(time, error)).collect();
    log.extend(["05:01", "05:30"].into_iter().flat_map(|time| vec![line(time, "Syncing"); 10]));
    log.sort();
    let files = [
        ("junit.xml".to_owned(), format!("<testsuite>{}</testsuite>", specs.concat())),
        (format!("clusters/{cluster}/machines/m/kubelet.log"), log.concat()),
    ];
    let folder = tempfile::tempdir().unwrap();
    let mut inputs = Vec::new();
    for (number, (path, content)) in files.iter().enumerate() {
        let copy = folder.path().join(number.to_string());
        std::fs::write(&copy, content).unwrap();
        inputs.push(Input::copy_of(path, copy));
    }
    let rules = Arc::default();
    let (_, parsed) = read(&inputs, &rules, Timestamp::UNIX_EPOCH, &|| {}).unwrap().remove(0);

    let report = diagnose(parsed, &rules).report;
    let cause_of =
        |test: &TestResult| report.items.iter().find(|item| item.name() == test.diagnosis).unwrap().spec.cause.clone();
    report.tests.iter().map(cause_of).collect()
}

#[test]
fn a_fault_explains_only_the_failure_of_the_spec_that_owns_its_cluster() {
    let specs = [spec("first-a1", Some(NO_MACHINES)), spec("second-b2", Some(NO_MACHINES))];
    assert_eq!(causes(&specs, "first-a1", "05:19", DISK_FULL), ["HostDiskFull", "Undetermined"]);
    assert_eq!(causes(&specs, "second-b2", "05:19", DISK_FULL), ["Undetermined", "HostDiskFull"]);
}

#[test]
fn a_fault_in_the_shared_management_cluster_can_explain_every_failure_if_it_goes_on() {
    let specs = [spec("first-a1", Some(NO_MACHINES)), spec("second-b2", Some(NO_MACHINES))];
    assert_eq!(causes(&specs, "bootstrap", "05:18 05:19 05:20", DISK_FULL), ["HostDiskFull"; 2]);
    assert_eq!(causes(&specs, "bootstrap", "05:19", DISK_FULL), ["Undetermined"; 2]);
}

#[test]
fn a_fault_before_the_test_or_after_its_failure_explains_nothing() {
    let specs = [spec("first-a1", Some(NO_MACHINES))];
    for (time, expected) in [("04:50", "Undetermined"), ("05:05", "HostDiskFull"), ("05:25", "Undetermined")] {
        assert_eq!(causes(&specs, "first-a1", time, DISK_FULL), [expected], "{time}");
    }
}

#[test]
fn a_fault_that_ended_long_before_does_not_explain_an_unrecognised_failure() {
    let specs = [spec("first-a1", Some("Expected 3 to equal 4"))];
    assert_eq!(causes(&specs, "first-a1", "05:05", DISK_FULL), ["Undetermined"]);
    assert_eq!(causes(&specs, "first-a1", "05:19", DISK_FULL), ["HostDiskFull"]);
}

#[test]
fn the_cause_in_the_failures_own_message_outranks_a_log() {
    let specs = [spec("first-a1", Some("Bind for 127.0.0.1:4000 failed: port is already allocated"))];
    assert_eq!(causes(&specs, "first-a1", "05:19", DISK_FULL), ["HostPortConflict"]);
}

#[test]
fn a_fault_in_a_spec_that_passed_is_not_reported() {
    let specs = [spec("first-a1", None), spec("second-b2", Some(NO_MACHINES))];
    assert_eq!(causes(&specs, "first-a1", "05:19", DISK_FULL), ["Undetermined"]);
}
