//! `make e2e-operator`: with no fault, the operator's two suites must pass under deflake, which must have nothing to say.

use harness::blind::*;
use harness::*;
use serde_json::json;

use super::operator::{copy_project, run_job, write_chainsaw_test};
use super::programs;

const CHAINSAW_TESTS: usize = 4;

/// `passed` is what the suite prints if every test has passed.
fn expect_quiet(job: &str, passed: &str) {
    let lab = LabFolder(logs());
    let (_, log) = run_job(&lab, job, "");
    assert!(log.contains(passed), "{log}");
    let Views { live, artifacts, final_report } = lab.reports_as_written();
    assert_eq!(live["coverage"]["clustersWatched"], 1);
    for (source, report) in
        [("live", live), ("the suite's artifacts alone", artifacts), ("the final report", final_report)]
    {
        assert_eq!((&report["items"], &report["coverage"]["gaps"]), (&json!([]), &json!([])), "{source}");
    }
}

#[test]
fn kubebuilder() {
    in_lab_with(&programs(TestSuite::Kubebuilder), || {
        copy_project();
        expect_quiet("kubebuilder", "--- PASS: TestE2E");
    });
}

#[test]
fn chainsaw() {
    in_lab_with(&programs(TestSuite::Chainsaw), || {
        copy_project();
        let sample = &Manifests::load(TestSuite::Chainsaw, &cache("")).0[&Part::Sample];
        for number in 0..CHAINSAW_TESTS {
            write_chainsaw_test(&format!("cache-{number}"), sample, sample);
        }
        expect_quiet("chainsaw", &format!("Passed  tests {CHAINSAW_TESTS}"));
    });
}
