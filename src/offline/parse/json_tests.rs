//! Counts each test once when a run reports it in several formats.
//!
//! One suite can write a JUnit report, Ginkgo's JSON report and the output of `go test -json`. Tests from JSON are therefore kept
//! apart until all the files of their run are known, and are then added only if no other report has them.

use std::collections::HashMap;

use super::parsed::{ParsedArtifacts, Source};
use super::test_case::{Test, TestStatus};

/// The name under which gotestsum's JUnit report lists a package that failed with no failed test.
const PACKAGE_IN_JUNIT: &str = "TestMain";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum JsonTestKind {
    /// An entry of Ginkgo's JSON report.
    GinkgoSpec,
    GoTest,
    /// A Go package that failed although none of its tests did.
    GoPackage,
    /// A Go test that ran a whole Ginkgo suite to its end.
    GinkgoRunner,
}

/// A test from a JSON report, which another report of the same run may have too.
#[derive(Debug)]
pub(crate) struct JsonTest {
    pub(super) kind: JsonTestKind,
    pub(super) test: Test,
}

/// Moves each test in `json_tests` to `tests`, unless it is already there. JUnit is preferred, so that adding a JSON report to a run
/// does not change its diagnoses. Ginkgo's JSON comes next, because it has more detail than Go's.
pub(super) fn add_missing(parsed: &mut ParsedArtifacts) {
    let json_tests = std::mem::take(&mut parsed.json_tests);
    let (from_ginkgo, from_go): (Vec<_>, Vec<_>) =
        json_tests.into_iter().partition(|json| json.kind == JsonTestKind::GinkgoSpec);
    for report in [from_ginkgo, from_go] {
        let missing = missing_from(&parsed.tests, report);
        parsed.tests.extend(missing);
    }
}

fn missing_from(known: &[Test], report: Vec<JsonTest>) -> Vec<Test> {
    // Several tests can have the same name, so each known test stands for only one in the report.
    let mut unmatched: HashMap<(String, bool), usize> = HashMap::new();
    for test in known {
        *unmatched.entry(key(&test.name, test.status)).or_default() += 1;
    }
    let mut missing = Vec::new();
    for JsonTest { kind, test } in report {
        let name = if kind == JsonTestKind::GoPackage { PACKAGE_IN_JUNIT } else { test.name.as_str() };
        if let Some(count) = unmatched.get_mut(&key(name, test.status)).filter(|count| **count > 0) {
            *count -= 1;
        } else if kind != JsonTestKind::GinkgoRunner || !has_specs_of(&test, known) {
            missing.push(test);
        }
    }
    missing
}

/// What two reports of one test have in common. Ginkgo can be told to leave `[It]` and the labels out of the names in JUnit. Whether
/// the test failed is included so that a failure is never dropped in favour of a pass.
fn key(name: &str, status: TestStatus) -> (String, bool) {
    let mut name = name.strip_prefix("[It] ").unwrap_or(name);
    while let Some((before_labels, _)) = name.strip_suffix(']').and_then(|name| name.rsplit_once(" [")) {
        name = before_labels;
    }
    (name.to_owned(), status == TestStatus::Failed)
}

/// Whether the known tests already say how the suite of this Go test went. For a failed suite, one of them must be a failed spec:
/// it has Ginkgo's form of name, or the same failure.
fn has_specs_of(runner: &Test, known: &[Test]) -> bool {
    if runner.status != TestStatus::Failed {
        return !known.is_empty();
    }
    let message = |test: &Test| test.failure.as_ref().map(|failure| failure.message.clone());
    let mut failed = known.iter().filter(|test| test.status == TestStatus::Failed);
    failed.any(|test| test.name.starts_with('[') || message(test) == message(runner))
}

/// A suite that is killed, or whose disk is full, leaves its results unfinished.
pub(super) fn note_cut_off(source: &Source, line: usize, parsed: &mut ParsedArtifacts) {
    parsed.note_run_failure(source.at(line), "The test results are cut off, so later tests may have failed");
    parsed.gaps.push(format!("{}:{line}: cut off, or not valid JSON, so later tests are missing", source.path));
}

#[cfg(test)]
mod tests {
    use super::JsonTestKind::{GinkgoRunner, GinkgoSpec, GoPackage, GoTest};
    use super::*;
    use crate::offline::parse::TestStatus::{Failed, Passed};

    fn named(name: &str, status: TestStatus) -> Test {
        Test { name: name.into(), status, words: Vec::new(), start: None, end: None, failure: None, steps: Vec::new() }
    }

    fn names(junit: &[(&str, TestStatus)], json: &[(JsonTestKind, &str, TestStatus)]) -> Vec<String> {
        let mut parsed = ParsedArtifacts {
            tests: junit.iter().map(|&(name, status)| named(name, status)).collect(),
            json_tests: json.iter().map(|&(kind, name, status)| JsonTest { kind, test: named(name, status) }).collect(),
            ..ParsedArtifacts::default()
        };
        add_missing(&mut parsed);
        parsed.tests.into_iter().map(|test| test.name).collect()
    }

    #[test]
    fn a_test_in_several_reports_counts_once() {
        assert_eq!(names(&[("a", Failed)], &[(GinkgoSpec, "[It] a [slow, ipv6]", Failed)]), ["a"]);
        assert_eq!(names(&[], &[(GoTest, "[It] a", Passed), (GinkgoSpec, "[It] a", Passed)]), ["[It] a"]);
        assert_eq!(names(&[("TestMain", Failed)], &[(GoPackage, "[Suite] p", Failed)]), ["TestMain"]);
        assert_eq!(names(&[("[It] a", Failed)], &[(GinkgoRunner, "TestE2E", Failed)]), ["[It] a"]);
    }

    #[test]
    fn a_test_that_no_other_report_accounts_for_is_kept() {
        assert_eq!(names(&[("a", Passed)], &[(GoTest, "a", Failed)]), ["a", "a"]);
        assert_eq!(names(&[("a", Passed)], &[(GoTest, "a", Passed), (GoTest, "a", Passed)]), ["a", "a"]);
        assert_eq!(names(&[("[It] a", Passed)], &[(GinkgoRunner, "TestE2E", Failed)]), ["[It] a", "TestE2E"]);
    }
}
