//! Follows Go tests from their start to their end, whether the events come from `go test -json` or from console output.
//!
//! The events of tests and packages that run in parallel are mixed, so output is collected for each test, and only a test's own output
//! is used to explain its failure.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;

use super::case::{Case, ElementText, MAX_LATER_FAILURES, MAX_LATER_MESSAGE};
use super::go_test_output::{Output, OutputLine, SplitOutput, join};
use super::merge::{Format, Report};
use super::test::{Test, TestStatus};
use crate::offline::parse::logs::log;
use crate::offline::parse::parsed::{MatchSpan, Source};
use crate::rules::RuleSet;
use crate::util::text::sanitize;

/// A subtest's name holds those of all its parents, so following more of them would take quadratic time.
const MAX_SUBTEST_DEPTH: usize = 32;

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Action {
    Start,
    Run,
    Pause,
    Cont,
    Output,
    Pass,
    Fail,
    Skip,
    BuildOutput,
    BuildFail,
    /// An action that says nothing of results, or a line of JSON that is not an event.
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    NotRunning,
    Running,
    /// The test called `t.Parallel`, and waits for its turn.
    Paused,
}

#[derive(Default)]
struct GoTest {
    name: String,
    state: State,
    start: Option<Timestamp>,
    /// The time and the line of the test's latest event.
    end: Option<Timestamp>,
    line: usize,
    output: Output,
    /// The index in `Package::failed` of the subtest that failed last.
    failed_subtest: Option<usize>,
}

/// The names of the tests that a subtest such as `TestA/b/c` is part of.
pub(super) fn parents(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('/').map(move |(slash, _)| &name[..slash]).take(MAX_SUBTEST_DEPTH)
}

impl GoTest {
    fn into_test(self, status: TestStatus, source: &Source, rules: &RuleSet) -> Option<Test> {
        let mut case = Case { name: self.name, status: Some(status), ..Case::default() };
        case.output.line = self.line;
        let times = |test: Test| Test {
            start: self.start,
            end: self.end,
            steps: Vec::new(),
            runs_a_suite: self.output.has_ginkgo_totals,
            ..test
        };
        if status != TestStatus::Failed {
            case.output.text = self.output.text();
            return case.into_test(source, rules).map(times);
        }
        let SplitOutput { before, failure: lines, later, step, is_message, is_one_of_several } =
            self.output.split_at_failure();
        let text = join(&lines);
        let what = if self.state == State::Running { "never ended" } else { "failed" };
        let text = if lines.is_empty() {
            format!("{} {what}, and printed nothing", case.name)
        } else if is_message && self.state != State::Running {
            text
        } else {
            format!("{} {what}:\n{text}", case.name)
        };
        case.failure = ElementText { text, line: lines.first().map_or(self.line, |line| line.number) };
        case.output.text = join(&before);
        case.step = step;
        // The events' times have a zone, so they replace the local times that Ginkgo may have printed in the output.
        let mut result = times(case.into_test(source, rules)?);
        if let Some(failure) = &mut result.failure {
            failure.time = lines.first().and_then(|line| line.time).or(self.end);
            failure.step_started = None;
            failure.matches_before = match_spans(&before, source, rules);
            failure.later_failures =
                later.iter().take(MAX_LATER_FAILURES).map(|text| sanitize(text.trim(), MAX_LATER_MESSAGE)).collect();
            failure.may_have_another_reason = is_one_of_several;
        }
        Some(result)
    }
}

/// For a failure in a JUnit report that was made from Go's output, and has that output as its text.
pub(super) fn from_junit(case: &Case, source: &Source, rules: &RuleSet) -> Option<Test> {
    let ElementText { text, line } = &case.failure;
    let status = case.status.filter(|_| !case.from_ginkgo && text.contains(&format!("--- FAIL: {} (", case.name)))?;
    let mut failed = GoTest { name: case.name.clone(), line: *line, ..GoTest::default() };
    for printed in text.lines() {
        failed.output.add(&OutputLine { text: format!("{printed}\n"), number: *line, ..OutputLine::default() });
    }
    Some(Test { status, ..failed.into_test(TestStatus::Failed, source, rules)? })
}

/// Scans output for log patterns. Each match points to the line that has its text.
fn match_spans(lines: &[OutputLine], source: &Source, rules: &RuleSet) -> Vec<MatchSpan> {
    let source = Arc::new(Source { path: source.path.clone(), ..Source::default() });
    let spans = log::match_spans_in(&source, &join(lines), rules).into_iter();
    spans.filter_map(|span| Some(MatchSpan { line: lines.get(span.line.checked_sub(1)?)?.number, ..span })).collect()
}

/// A package whose tests are running.
#[derive(Default)]
struct Package {
    /// The tests that have not ended, by name.
    open: BTreeMap<String, GoTest>,
    /// These wait for the end of the package, because a subtest's panic is printed after the subtest has ended.
    failed: Vec<GoTest>,
    /// What was printed outside any test.
    output: Output,
}

impl Package {
    /// Go fails a test whenever one of its subtests fails. Such a test is kept only if it also has a failure of its own.
    fn add_failed(&mut self, test: GoTest) {
        if let Some(subtest) = test.failed_subtest.and_then(|index| self.failed.get_mut(index)) {
            if let Some(crash) = test.output.crash() {
                subtest.output.add_crash(crash);
                return;
            }
            if !test.output.has_marked_failure() {
                return;
            }
        }
        for name in parents(&test.name) {
            let parent =
                self.open.entry(name.into()).or_insert_with(|| GoTest { name: name.into(), ..GoTest::default() });
            parent.failed_subtest = Some(self.failed.len());
        }
        self.failed.push(test);
    }

    /// Removes the tests that started and never ended, and returns each with its status.
    fn take_unfinished(&mut self) -> Vec<(GoTest, TestStatus)> {
        let mut open = std::mem::take(&mut self.open);
        for test in open.values_mut() {
            test.output.end_line();
        }
        // Go lists a timeout under whichever test printed last, but it stops all that are running.
        let crash = open.values().find_map(|test| test.output.crash()).or(self.output.crash()).cloned();
        if let Some(crash) = &crash {
            self.output.add_crash(crash);
        }
        // A test that only waits for a running subtest is not a second failure.
        let running = open.values().filter(|test| test.state == State::Running);
        let waiting: Vec<String> = running.flat_map(|test| parents(&test.name)).map(String::from).collect();
        for name in waiting {
            open.remove(&name);
        }
        // Go writes no event for the end of a benchmark that passes.
        open.retain(|name, test| test.state != State::NotRunning && !name.starts_with("Benchmark"));

        let another_test_crashed = self.failed.iter().any(|test| test.output.has_crashed);
        let with_status = |mut test: GoTest| {
            if another_test_crashed || test.state == State::Paused {
                return (test, TestStatus::Interrupted);
            }
            if let Some(crash) = &crash {
                test.output.add_crash(crash);
            }
            (test, TestStatus::Failed)
        };
        open.into_values().map(with_status).collect()
    }
}

/// The tests of one file. A package is known by a key that the caller chooses.
pub(super) struct GoTests<'a> {
    source: &'a Source,
    rules: &'a RuleSet,
    packages: BTreeMap<String, Package>,
    tests: Vec<Test>,
    /// The index in `tests` of the latest result for each package and test name.
    indexes: HashMap<(String, String), usize>,
}

impl<'a> GoTests<'a> {
    pub fn new(source: &'a Source, rules: &'a RuleSet) -> Self {
        Self { source, rules, packages: BTreeMap::new(), tests: Vec::new(), indexes: HashMap::new() }
    }

    pub fn read_test_event(&mut self, key: &str, name: &str, action: Action, printed: &OutputLine) {
        let package = self.packages.entry(key.into()).or_default();
        let new_test = || GoTest { name: name.into(), start: printed.time, ..GoTest::default() };
        let test = package.open.entry(name.into()).or_insert_with(new_test);
        test.end = printed.time;
        test.line = printed.number;
        match action {
            Action::Run | Action::Cont => test.state = State::Running,
            Action::Pause => test.state = State::Paused,
            Action::Pass | Action::Fail | Action::Skip => {
                let Some(mut test) = package.open.remove(name) else { return };
                test.state = State::NotRunning;
                test.output.end_line();
                if action == Action::Fail {
                    package.add_failed(test);
                } else if action == Action::Pass {
                    self.add_result(key, test, TestStatus::Passed);
                }
            }
            _ => test.output.add(printed),
        }
    }

    /// Adds what was printed outside any test.
    pub fn add_package_output(&mut self, key: &str, printed: &OutputLine) {
        self.packages.entry(key.into()).or_default().output.add(printed);
    }

    /// Without `-v`, Go names no test while Ginkgo prints. The test whose result comes next is the one that ran the suite.
    pub fn hand_ginkgo_output_to(&mut self, key: &str, name: &str) {
        if let Some(package) = self.packages.get_mut(key).filter(|package| package.output.has_ginkgo_totals) {
            let output = std::mem::take(&mut package.output);
            package.open.insert(name.into(), GoTest { name: name.into(), output, ..GoTest::default() });
        }
    }

    /// A package that fails although none of its tests does is a failure by itself.
    pub fn end_package(&mut self, key: &str, name: &str, has_failed: bool, last: &OutputLine) {
        let mut package = self.packages.remove(key).unwrap_or_default();
        if !has_failed {
            // Older Go releases miss the end of a test whose output does not end with a newline.
            package.open.clear();
        }
        if !self.add_remaining_tests(key, &mut package) && has_failed {
            self.add_package_failure(name, package.output, last);
        }
    }

    pub fn add_package_failure(&mut self, name: &str, output: Output, last: &OutputLine) {
        let test = GoTest {
            name: format!("[Suite] {name}").trim_end().into(),
            end: last.time,
            line: last.number,
            output,
            ..GoTest::default()
        };
        self.add_result(name, test, TestStatus::Failed);
    }

    /// Adds the package's failed and unfinished tests, and returns whether any of them counts as failed.
    fn add_remaining_tests(&mut self, key: &str, package: &mut Package) -> bool {
        package.output.end_line();
        let unfinished = package.take_unfinished();
        let failed = std::mem::take(&mut package.failed).into_iter().map(|test| (test, TestStatus::Failed));
        let mut has_failed_test = false;
        for (test, status) in failed.chain(unfinished) {
            has_failed_test |= status == TestStatus::Failed;
            self.add_result(key, test, status);
        }
        has_failed_test
    }

    /// Keeps one result for a test that ran several times, and one more for each different failure. A package's failures are added
    /// after its passes, so a test is flaky only if it passes when the package is run again. With `-count`, one failure fails the test.
    fn add_result(&mut self, key: &str, test: GoTest, status: TestStatus) {
        let key = (key.to_owned(), test.name.clone());
        let Some(test) = test.into_test(status, self.source, self.rules) else { return };
        let index = self.indexes.entry(key).or_insert(self.tests.len());
        let Some(earlier) = self.tests.get_mut(*index) else { return self.tests.push(test) };
        match (earlier.status, test.status) {
            (TestStatus::Failed, TestStatus::Passed) => {
                let name = test.name;
                let attempts = self.tests[..=*index].iter_mut().rev().take_while(|attempt| attempt.name == name);
                attempts.for_each(|attempt| attempt.status = TestStatus::Flaky);
            }
            (TestStatus::Failed, TestStatus::Failed) if !earlier.has_same_message(&test) => {
                *index = self.tests.len();
                self.tests.push(test);
            }
            (_, TestStatus::Failed) | (TestStatus::Interrupted, _) => *earlier = test,
            _ => {}
        }
    }

    /// Whether a package has begun and not ended. Events with no package come from another tool, which may write no end for it.
    pub fn has_unfinished_package(&self) -> bool {
        let has_running_test = |package: &Package| package.open.values().any(|test| test.state != State::NotRunning);
        self.packages.iter().any(|(key, package)| !key.is_empty() || has_running_test(package))
    }

    /// A test that runs a Ginkgo suite is left out if that suite's own output says how it went.
    pub fn into_report(mut self, format: Format, specs_failed: bool) -> Report {
        for (key, mut package) in std::mem::take(&mut self.packages) {
            self.add_remaining_tests(&key, &mut package);
        }
        let mut report = Report::new(format);
        report.tests = self.tests;
        report.tests.retain(|test| !test.runs_a_suite || (test.status == TestStatus::Failed && !specs_failed));
        report
    }
}
