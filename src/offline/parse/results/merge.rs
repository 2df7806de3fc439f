//! Counts each test once when a run reports it in several formats.
//!
//! One suite can write a JUnit report, a JSON report and console output. All but JUnit are therefore kept apart until all the files
//! of their run are known, and a test is then added only if no better report has it.

use std::collections::HashMap;

use super::test::{SUBTESTS_OF_RUNNERS, Test, TestStatus};
use crate::api::{Link, ObjectRef, TEST_KIND};
use crate::offline::parse::parsed::ParsedArtifacts;
use crate::util::text::shorten;

/// The name under which gotestsum's JUnit report lists a package that failed with no failed test.
const PACKAGE_IN_JUNIT: &str = "TestMain";
/// A log can claim any number of passes.
const MAX_UNNAMED_PASSES: usize = 50_000;
const MAX_NAME: usize = 253;

/// The formats, from the one that is preferred. A report has more detail than a stream of events, and that than console output.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Format {
    /// The JSON report of Ginkgo, kuttl or Chainsaw.
    Report,
    /// `go test -json`.
    Events,
    Console,
    /// The summary at the end of gotestsum's output.
    Summary,
    /// The results of Kubernetes' conformance tests, which a spec ran in the cluster of this name.
    Conformance(String),
}

/// The tests that one runner reports in one file.
#[derive(Debug)]
pub(crate) struct Report {
    format: Format,
    pub(super) tests: Vec<Test>,
    /// How many more tests passed, which the runner only counts.
    unnamed_passes: usize,
}

impl Report {
    pub(super) fn new(format: Format) -> Self {
        Self { format, tests: Vec::new(), unnamed_passes: 0 }
    }

    pub(super) fn add_unnamed_passes(&mut self, number: usize) {
        self.unnamed_passes = self.unnamed_passes.saturating_add(number).min(MAX_UNNAMED_PASSES);
    }

    /// For the tests that the runner says passed when it ran them again.
    pub(super) fn mark_flaky(&mut self, names: &[String]) {
        for test in self.tests.iter_mut().filter(|test| test.status == TestStatus::Failed && names.contains(&test.name))
        {
            test.status = TestStatus::Flaky;
        }
    }

    pub(super) fn add_to(self, parsed: &mut ParsedArtifacts) {
        if !self.tests.is_empty() || self.unnamed_passes > 0 {
            parsed.other_reports.push(self);
        }
    }

    /// Whether it has the results of a whole suite, as opposed to those of tests that one spec ran.
    pub(in crate::offline::parse) fn is_of_a_suite(&self) -> bool {
        !matches!(self.format, Format::Conformance(_))
    }
}

/// Moves the tests of the other reports to `tests`, unless they are there already.
pub(in crate::offline::parse) fn add_missing(parsed: &mut ParsedArtifacts) {
    let mut reports = std::mem::take(&mut parsed.other_reports);
    reports.sort_by(|a, b| a.format.cmp(&b.format));
    let has_a_report = !parsed.tests.is_empty() || reports.first().is_some_and(|best| best.format < Format::Console);
    let (mut format, mut from_better_formats) = (None, 0);
    for mut report in reports {
        if format.replace(report.format.clone()).as_ref() != Some(&report.format) {
            from_better_formats = parsed.tests.len();
        }
        if let Format::Conformance(cluster) = &report.format {
            add_conformance_failures(cluster, report.tests, parsed);
            continue;
        }
        // Console output names a test in other words than a report does, and a pass that is counted twice is of no use.
        if has_a_report && report.format >= Format::Console {
            report.tests.retain(|test| test.failure.is_some());
            report.unnamed_passes = 0;
        }
        let is_unnamed_pass = |test: &&Test| {
            test.status == TestStatus::Passed && (test.name.is_empty() || report.format == Format::Summary)
        };
        let unnamed = report.unnamed_passes.saturating_sub(parsed.tests.iter().filter(is_unnamed_pass).count());
        let missing = missing_from(&parsed.tests, from_better_formats, report);
        parsed.tests.extend(missing);
        parsed.tests.extend(std::iter::repeat_with(|| Test::named("", TestStatus::Passed)).take(unnamed));
    }
}

/// The first `from_better_formats` of the known tests may word a failure differently.
fn missing_from(known: &[Test], from_better_formats: usize, report: Report) -> Vec<Test> {
    // Several tests can have the same name, so each known test stands for only one in the report.
    let mut unmatched: HashMap<&str, Vec<(usize, &Test)>> = HashMap::new();
    for (index, test) in known.iter().enumerate() {
        unmatched.entry(bare_name(&test.name)).or_default().push((index, test));
    }
    let mut missing = Vec::new();
    for test in report.tests {
        let name = if test.name.starts_with("[Suite] ") && unmatched.contains_key(PACKAGE_IN_JUNIT) {
            PACKAGE_IN_JUNIT
        } else {
            bare_name(&test.name)
        };
        let mut none = Vec::new();
        let same_name = unmatched.get_mut(name).unwrap_or(&mut none);
        // A failure is never dropped in favour of a pass.
        let has_same_outcome =
            |other: &Test| (other.status == TestStatus::Failed) == (test.status == TestStatus::Failed);
        let twin = same_name.iter().position(|(_, other)| has_same_outcome(other) && other.has_same_message(&test));
        // Go's console output shows a failed attempt, and only a report knows that it was retried.
        let is_attempt = report.format >= Format::Console
            && !test.name.starts_with('[')
            && same_name.iter().any(|(_, other)| other.status == TestStatus::Flaky);
        // A Go test that runs a Ginkgo suite fails with its first spec's message.
        let is_runner = || {
            test.runs_a_suite
                && known.iter().any(|spec| spec.status == TestStatus::Failed && spec.has_same_message(&test))
        };
        let is_reworded = |(index, other): &(usize, &Test)| {
            has_same_outcome(other)
                && (test.status != TestStatus::Failed
                    || (*index < from_better_formats && other.failed_in_the_same_place(&test)))
        };
        if let Some(index) = twin.or_else(|| same_name.iter().position(is_reworded)) {
            same_name.swap_remove(index);
        } else if !is_attempt && !is_runner() {
            missing.push(test);
        }
    }
    missing
}

/// What two reports of one test have in common. Ginkgo can be told to leave `[It]` and the labels out of the names in JUnit.
fn bare_name(name: &str) -> &str {
    let mut name =
        ["[It] "].into_iter().chain(SUBTESTS_OF_RUNNERS).find_map(|start| name.strip_prefix(start)).unwrap_or(name);
    while let Some((before_labels, _)) = name.strip_suffix(']').and_then(|name| name.rsplit_once(" [")) {
        name = before_labels;
    }
    name
}

/// A conformance test's failure is the reason for that of the spec that ran it. If no such spec failed, it is a failure by itself.
fn add_conformance_failures(cluster: &str, tests: Vec<Test>, parsed: &mut ParsedArtifacts) {
    for mut inner in tests.into_iter().filter(|test| test.status == TestStatus::Failed) {
        let ran_it =
            |spec: &&mut Test| !spec.was_run_by_a_spec && spec.possible_object_names().any(|name| name == cluster);
        let outer = parsed.tests.iter_mut().filter(ran_it).find_map(|spec| spec.failure.as_mut());
        if let Some((outer, failure)) = outer.zip(inner.failure.as_ref()) {
            let object = ObjectRef::new("", TEST_KIND, "", &shorten(&inner.name, MAX_NAME));
            let link =
                Link::new(failure.time, object, format!("Conformance test {} fails: {}", inner.name, failure.message));
            outer.inner_failures.push(Link { log: Some(failure.log.clone()), ..link });
        } else {
            inner.was_run_by_a_spec = true;
            inner.words.push(cluster.into());
            inner.words.sort();
            parsed.tests.push(inner);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Format::{Console, Events};
    use super::*;
    use crate::offline::parse::TestStatus::{Failed, Flaky, Passed};

    fn names(junit: &[(&str, TestStatus)], others: &[(Format, &str, TestStatus)]) -> Vec<String> {
        let report = |(format, name, status): &(Format, &str, _)| Report {
            tests: vec![Test::named(name, *status)],
            ..Report::new(format.clone())
        };
        let mut parsed = ParsedArtifacts {
            tests: junit.iter().map(|&(name, status)| Test::named(name, status)).collect(),
            other_reports: others.iter().map(report).collect(),
            ..ParsedArtifacts::default()
        };
        add_missing(&mut parsed);
        parsed.tests.into_iter().map(|test| test.name).collect()
    }

    #[test]
    fn a_test_in_several_reports_counts_once() {
        assert_eq!(names(&[("a", Failed)], &[(Format::Report, "[It] a [slow, ipv6]", Failed)]), ["a"]);
        assert_eq!(names(&[], &[(Events, "[It] a", Passed), (Format::Report, "[It] a", Passed)]), ["[It] a"]);
        assert_eq!(names(&[("TestMain", Failed)], &[(Events, "[Suite] p", Failed)]), ["TestMain"]);
        assert_eq!(names(&[], &[(Console, "[It] a", Failed), (Console, "[It] a", Failed)]), ["[It] a"]);
        assert_eq!(names(&[("TestA", Flaky)], &[(Console, "TestA", Failed)]), ["TestA"]);
    }

    #[test]
    fn a_failure_that_no_other_report_accounts_for_is_kept() {
        assert_eq!(names(&[("a", Passed)], &[(Events, "a", Failed)]), ["a", "a"]);
        assert_eq!(names(&[("[It] a", Failed)], &[(Events, "TestOtherSuite", Failed)]), ["[It] a", "TestOtherSuite"]);
    }
}
