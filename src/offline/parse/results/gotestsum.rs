//! Reads test results from the summary that gotestsum prints in any of its formats. That has each failed test's output, and the totals.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::go_test::{Action, GoTests};
use super::go_test_output::OutputLine;
use super::merge::Format;
use crate::offline::parse::parsed::{ParsedArtifacts, Source};
use crate::rules::RuleSet;
use crate::util::text::pattern;

/// Captures the package and the test. A package that failed outside its tests has no test.
static FAILURE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^=== FAIL: (\S+) (\S*)(?: \(re-run \d+\))? \((?:-?[\d.]+s|unknown)\)$"));
/// In the formats that name each test, only this line shows that a retry passed.
static PASSED_ON_RETRY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^PASS \S*?\.((?:Test|Example|Fuzz)\S*) \(re-run \d+\)"));
static TOTALS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^DONE (?:\d+ runs, )?(?<tests>\d+) tests(?:, (?<skipped>\d+) skipped)?(?:, (?<failed>\d+) failures?)?(?<errors>, \d+ errors?)? in ",
    )
});

pub(super) struct Summary<'a> {
    source: &'a Source,
    tests: GoTests<'a>,
    /// The package, the test and the first line of the failure that is being read.
    current: Option<(String, String, OutputLine)>,
    /// The summary has begun, and its totals have not come yet.
    is_open: bool,
    failed_packages: BTreeSet<String>,
    passed: usize,
    found: ParsedArtifacts,
    /// Each test that failed, with its package, and the name in each line that says that a retry passed.
    failed_tests: BTreeSet<(String, String)>,
    retries_that_passed: Vec<String>,
    /// The last line that gave a result.
    pub last_result: Option<usize>,
}

impl<'a> Summary<'a> {
    pub fn new(source: &'a Source, rules: &'a RuleSet) -> Self {
        Self {
            source,
            tests: GoTests::new(source, rules),
            current: None,
            is_open: false,
            failed_packages: BTreeSet::new(),
            passed: 0,
            found: ParsedArtifacts::default(),
            failed_tests: BTreeSet::new(),
            retries_that_passed: Vec::new(),
            last_result: None,
        }
    }

    /// Returns whether the line is part of the summary.
    pub fn read_line(&mut self, text: &str, number: usize) -> bool {
        let line = || OutputLine { text: format!("{text}\n"), number, ..OutputLine::default() };
        if let Some(failure) = text.starts_with("=== FAIL: ").then(|| FAILURE.captures(text)).flatten() {
            self.end_failure();
            self.failed_packages.insert(failure[1].into());
            self.failed_tests.insert((failure[2].into(), failure[1].into()));
            self.current = Some((failure[1].into(), failure[2].into(), line()));
            self.is_open = true;
        } else if matches!(text, "=== Skipped" | "=== Failed" | "=== Errors") {
            self.end_failure();
            self.is_open = true;
        } else if let Some(totals) = text.starts_with("DONE ").then(|| TOTALS.captures(text)).flatten() {
            self.end_failure();
            self.read_totals(&totals, number);
        } else {
            match &self.current {
                Some((package, name, _)) if name.is_empty() => self.tests.add_package_output(package, &line()),
                Some((package, name, _)) => self.tests.read_test_event(package, name, Action::Output, &line()),
                None if text.starts_with("PASS ") => {
                    self.retries_that_passed.extend(PASSED_ON_RETRY.captures(text).map(|found| found[1].to_owned()));
                }
                None => {}
            }
            return self.is_open;
        }
        self.last_result = Some(number);
        true
    }

    /// The names of the tests that passed on retry in every package in which they failed.
    pub fn passed_on_retry(&self) -> Vec<String> {
        let passes = |name: &String| self.retries_that_passed.iter().filter(|passed| *passed == name).count();
        let failures = |name: &String| self.failed_tests.iter().filter(|(failed, _)| failed == name).count();
        self.retries_that_passed.iter().filter(|name| passes(name) >= failures(name)).cloned().collect()
    }

    fn end_failure(&mut self) {
        if let Some((package, test, line)) = self.current.take().filter(|(_, test, _)| !test.is_empty()) {
            self.tests.read_test_event(&package, &test, Action::Fail, &line);
        }
    }

    fn read_totals(&mut self, totals: &regex::Captures<'_>, number: usize) {
        self.is_open = false;
        let number_of = |name| totals.name(name).and_then(|digits| digits.as_str().parse().ok()).unwrap_or(0_usize);
        self.passed = number_of("tests").saturating_sub(number_of("skipped")).saturating_sub(number_of("failed"));
        if totals.name("errors").is_some() {
            self.found.note_unread_results(
                self.source,
                number,
                "gotestsum counts errors, so some tests may not have run",
            );
        }
        // With `--rerun-fails`, the totals are printed after each attempt, and the failures only with the last.
        self.found.run_failures.clear();
        if number_of("failed") > 0 && self.failed_packages.is_empty() {
            self.found.note_run_failure(self.source.at(number), "gotestsum counts failed tests");
        }
    }

    pub fn finish(mut self, specs_failed: bool, parsed: &mut ParsedArtifacts) {
        self.end_failure();
        let last = OutputLine { number: self.last_result.unwrap_or(1), ..OutputLine::default() };
        if self.is_open {
            self.found.note_unread_results(
                self.source,
                last.number,
                "gotestsum's summary stops before its totals, so later failures may be missing",
            );
        }
        for package in &self.failed_packages {
            self.tests.end_package(package, package, true, &last);
        }
        let passed_on_retry = self.passed_on_retry();
        let mut report = self.tests.into_report(Format::Summary, specs_failed);
        report.mark_flaky(&passed_on_retry);
        report.add_unnamed_passes(self.passed);
        report.add_to(&mut self.found);
        parsed.merge(self.found);
    }
}
