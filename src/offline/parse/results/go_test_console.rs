//! Reads test results from what `go test` prints, with or without `-v`. kuttl and Chainsaw print the same, since they run their tests
//! through Go's `testing` package.
//!
//! With `-v` a test's output follows the line that names it as running, and without `-v` the line with its result.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;

use super::failure_message::indentation;
use super::go_test::{Action, GoTests};
use super::go_test_output::{OutputLine, is_crash, package_that_did_not_build};
use super::merge::Format;
use crate::offline::parse::parsed::{ParsedArtifacts, Source};
use crate::rules::RuleSet;
use crate::util::text::pattern;

/// Input that goes on for longer before it names a test is a job's log, whose first lines belong to no test.
const MAX_PASTED_LINES: usize = 60;

static RESULT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\s*--- (PASS|FAIL|SKIP): (\S.*?)(?: \([\d.]+ ?s(?:econds)?\))?$"));
/// Pasting turns the tabs of this line into spaces.
static PACKAGE_RESULT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(ok|FAIL)\s+(\S+)\s+(?:[\d.]+s|\(cached\))(?:\s|$)"));

/// A result that is not passed on yet, because the test's output and its subtests' results may follow it.
struct PendingResult {
    indent: usize,
    test: String,
    action: Action,
    line: OutputLine,
}

pub(super) struct GoTestConsole<'a> {
    source: &'a Source,
    tests: GoTests<'a>,
    /// Go names a package only at its end, and a job may run one twice. So each is known by its number.
    package: usize,
    /// The test whose output is being printed.
    current: Option<String>,
    /// From the outermost test inwards.
    pending: Vec<PendingResult>,
    has_test_in_package: bool,
    /// The first lines of the input, until a test is named. A paste may start in the middle of a test's output.
    before_any_test: Vec<OutputLine>,
    /// Set once the test binary has printed `PASS` or `FAIL`.
    outcome: Option<Action>,
    /// The last line that gave a result.
    pub last_result: Option<usize>,
}

impl<'a> GoTestConsole<'a> {
    pub fn new(source: &'a Source, rules: &'a RuleSet) -> Self {
        Self {
            source,
            tests: GoTests::new(source, rules),
            package: 0,
            current: None,
            pending: Vec::new(),
            has_test_in_package: false,
            before_any_test: Vec::new(),
            outcome: None,
            last_result: None,
        }
    }

    pub fn read_line(&mut self, text: &str, number: usize, time: Option<Timestamp>) {
        let line = OutputLine { text: format!("{text}\n"), number, time, is_error: false };
        if let Some((action, test)) = progress(text) {
            self.before_any_test.clear();
            self.pass_on_results(0);
            self.note_test();
            self.tests.read_test_event(&self.package.to_string(), test, action, &line);
            self.current = Some(test.to_owned()).filter(|test| !test.is_empty() && action != Action::Pause);
        } else if let Some(result) = result(text, &line) {
            self.pass_on_results(result.indent);
            self.note_test();
            self.tests.hand_ginkgo_output_to(&self.package.to_string(), &result.test);
            self.pending.push(result);
            self.current = None;
        } else if let Some((action, name)) = package_result(text) {
            self.end_package(action, name, &line);
        } else if matches!(text, "PASS" | "FAIL") && self.has_test_in_package {
            self.pass_on_results(0);
            self.outcome = Some(if text == "PASS" { Action::Pass } else { Action::Fail });
            self.current = None;
        } else {
            return self.read_output(text, &line);
        }
        self.last_result = Some(number);
    }

    fn read_output(&mut self, text: &str, line: &OutputLine) {
        // A name that panics has its result printed first.
        if !text.is_empty() && !is_crash(text) {
            self.pass_on_results(indentation(text));
        }
        let package = self.package.to_string();
        if let Some(name) = self.pending.last().map(|result| &result.test).or(self.current.as_ref()) {
            self.before_any_test.clear();
            self.tests.read_test_event(&package, name, Action::Output, line);
        } else {
            self.tests.add_package_output(&package, line);
            if line.number > MAX_PASTED_LINES {
                self.before_any_test.clear();
            } else if self.last_result.is_none() {
                self.before_any_test.push(line.clone());
            }
        }
    }

    /// A test binary that is run by itself prints no line for its package.
    fn note_test(&mut self) {
        self.end_unnamed_package();
        self.has_test_in_package = true;
    }

    fn end_unnamed_package(&mut self) {
        if let Some(outcome) = self.outcome {
            self.end_package(
                outcome,
                "",
                &OutputLine { number: self.last_result.unwrap_or(1), ..OutputLine::default() },
            );
        }
    }

    /// Passes on the results that are indented this far or further, since nothing more can belong to them.
    fn pass_on_results(&mut self, indent: usize) {
        while let Some(PendingResult { test, action, line, .. }) = self.pending.pop_if(|result| result.indent >= indent)
        {
            for earlier in std::mem::take(&mut self.before_any_test).iter().filter(|_| action == Action::Fail) {
                self.tests.read_test_event(&self.package.to_string(), &test, Action::Output, earlier);
            }
            self.tests.read_test_event(&self.package.to_string(), &test, action, &line);
        }
    }

    fn end_package(&mut self, action: Action, name: &str, line: &OutputLine) {
        self.pass_on_results(0);
        let package = self.package.to_string();
        if action == Action::Pass && !self.has_test_in_package {
            // Without `-v`, this line is all that Go prints of the tests that passed.
            self.tests.read_test_event(&package, name, Action::Pass, line);
        }
        self.tests.add_package_output(&package, line);
        self.tests.end_package(&package, name, action == Action::Fail, line);
        self.package += 1;
        (self.current, self.outcome, self.has_test_in_package) = (None, None, false);
    }

    /// gotestsum leaves out the lines that end a package, and has its own at the end of the run.
    pub fn end_of_run(&mut self) {
        self.pass_on_results(0);
        self.outcome = self.outcome.or(Some(Action::Pass)).filter(|_| self.has_test_in_package);
        self.end_unnamed_package();
    }

    /// `specs_failed` says whether Ginkgo's own output lists a failure.
    pub fn finish(mut self, specs_failed: bool, passed_on_retry: &[String], parsed: &mut ParsedArtifacts) {
        self.pass_on_results(0);
        self.end_unnamed_package();
        if self.has_test_in_package {
            let reason = "this output stops before the end of its package, so later tests may be missing";
            parsed.note_unread_results(self.source, self.last_result.unwrap_or(1), reason);
        }
        let mut report = self.tests.into_report(Format::Console, specs_failed);
        report.mark_flaky(passed_on_retry);
        report.add_to(parsed);
    }
}

/// Parses a line such as `=== RUN   TestA`.
pub(crate) fn progress(text: &str) -> Option<(Action, &str)> {
    let rest = text.strip_prefix("=== ")?;
    let (word, name) = rest.split_once(' ').unwrap_or((rest, ""));
    let action = match word {
        "RUN" => Action::Run,
        "CONT" => Action::Cont,
        "PAUSE" => Action::Pause,
        "NAME" => Action::Other,
        _ => return None,
    };
    Some((action, name.trim()))
}

/// Only a subtest's result is indented. Any other such line is in the output of a test that runs tests.
fn result(text: &str, line: &OutputLine) -> Option<PendingResult> {
    let found = text.contains("--- ").then(|| RESULT.captures(text))??;
    let action = match &found[1] {
        "PASS" => Action::Pass,
        "FAIL" => Action::Fail,
        _ => Action::Skip,
    };
    let (indent, name) = (indentation(text), found[2].to_owned());
    (indent == 0 || name.contains('/')).then(|| PendingResult { indent, test: name, action, line: line.clone() })
}

fn package_result(text: &str) -> Option<(Action, &str)> {
    if let Some(package) = package_that_did_not_build(text) {
        return Some((Action::Fail, package));
    }
    let found = (text.starts_with("ok") || text.starts_with("FAIL")).then(|| PACKAGE_RESULT.captures(text))??;
    Some((if &found[1] == "ok" { Action::Pass } else { Action::Fail }, found.get(2)?.as_str()))
}
