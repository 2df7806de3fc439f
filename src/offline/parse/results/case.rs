//! Turns a test case, in the terms of JUnit, into a test result. Ginkgo's timeline in the case's output gives the times, the retries
//! and the failures.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::failure_message::{location, one_line};
use super::ginkgo_timeline::{Timeline, last_time_in, time_in};
use super::go_test;
use super::test::{Failure, Test, TestStatus, TestStep, is_suite_node};
use super::text_roles::{returned_error, what_happened, without_name};
use crate::facts::logs::{ErrorLog, Exit, LoggedError};
use crate::offline::parse::bytes::ansi::strip_colours;
use crate::offline::parse::logs::log;
use crate::offline::parse::parsed::{MatchSpan, ParsedArtifacts, Source};
use crate::rules::{PatternMatch, RuleSet};
use crate::util::text::{pattern, sanitize};

pub(super) const MAX_LATER_FAILURES: usize = 4;
const MAX_STEPS: usize = 500;
const MAX_STOPPED_CONTAINERS: usize = 2;
/// Limits on the text that is kept, in characters.
const MAX_TEST_NAME: usize = 1024;
pub(super) const MAX_LATER_MESSAGE: usize = 400;
/// How long a word must be to count as a possible name of a Kubernetes object.
const NAME_LENGTH: RangeInclusive<usize> = 2..=253;

/// Captures the Machine and Docker's reason from the error of CAPD's log collector.
static NOT_COLLECTED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"Failed to get logs for Machine ([a-z0-9.-]+), .*? (is not running|is paused)"));

/// The text of an XML element, and the line on which the element starts. The line is 0 if there is no such element.
#[derive(Debug, Default)]
pub(super) struct ElementText {
    pub text: String,
    pub line: usize,
}

/// A `testcase` element.
#[derive(Debug, Default)]
pub(super) struct Case {
    pub name: String,
    pub class: String,
    pub from_ginkgo: bool,
    /// `None` if the test did not run.
    pub status: Option<TestStatus>,
    pub message: String,
    pub failure: ElementText,
    pub output: ElementText,
    /// The step that failed, for a runner that has no timeline.
    pub step: Option<String>,
}

fn without_colours(text: &str) -> String {
    String::from_utf8_lossy(&strip_colours(text.as_bytes())).into_owned()
}

/// Scans an element's text for log patterns. XML often has the whole text on one line, so every match points to the element's start.
fn match_spans(source: &Source, rules: &RuleSet, text: &str, line: usize, named_by_user: bool) -> Vec<MatchSpan> {
    let source = Arc::new(Source { path: source.path.clone(), named_by_user, ..Source::default() });
    let spans = log::match_spans_in(&source, text, rules).into_iter();
    spans.map(|span| MatchSpan { line, quoted: named_by_user, ..span }).collect()
}

/// Adds the panics and data races in a test's output, which count whether or not the test passed.
pub(super) fn add_defects(source: &Source, text: &str, line: usize, rules: &RuleSet, parsed: &mut ParsedArtifacts) {
    let scanner = rules.scanner();
    let starts = scanner.lines_of_interest(text.as_bytes(), &source.path).into_iter();
    let mut lines = starts.filter_map(|start| text[start..].lines().next());
    if lines.any(|line| scanner.scan_message(line).iter().any(PatternMatch::shows_a_defect)) {
        let spans = log::match_spans_in(&source.as_suite_output(), text, rules).into_iter();
        let defects = spans.filter(|span| span.pattern_match().is_some_and(PatternMatch::shows_a_defect));
        parsed.match_spans.extend(defects.map(|span| MatchSpan { line, ..span }));
    }
}

/// The tests of a report file, which unlike console output is not scanned as a log.
pub(super) fn tests_of(cases: Vec<Case>, source: &Source, rules: &RuleSet, parsed: &mut ParsedArtifacts) -> Vec<Test> {
    for case in &cases {
        add_defects(source, &case.output.text, case.output.line, rules, parsed);
    }
    cases
        .into_iter()
        .filter_map(|case| go_test::from_junit(&case, source, rules).or_else(|| case.into_test(source, rules)))
        .collect()
}

impl Case {
    pub fn has_failure(&self) -> bool {
        self.failure.line > 0
    }

    /// Whether the case only reports that another Ginkgo process failed.
    pub fn is_interrupted(&self) -> bool {
        let phrases = ["failed on Ginkgo parallel process", "Interrupted by Other Ginkgo Process"];
        phrases.iter().any(|phrase| self.message.contains(phrase) || self.failure.text.contains(phrase))
    }

    pub fn into_test(self, source: &Source, rules: &RuleSet) -> Option<Test> {
        let output = without_colours(&self.output.text);
        let body = without_colours(&self.failure.text);
        let message = without_colours(&self.message);
        let timeline = Timeline::new(&output);
        let status = match self.status? {
            TestStatus::Failed if self.is_interrupted() => TestStatus::Interrupted,
            TestStatus::Passed if timeline.was_retried() => TestStatus::Flaky,
            // A suite's setup and cleanup are reported only if they fail.
            TestStatus::Passed if is_suite_node(&self.name) => return None,
            status => status,
        };
        // Each attempt creates its own clusters, so only one is read: the last if the test failed, and otherwise the first.
        let attempt = if self.has_failure() { timeline.last_attempt() } else { timeline.first_attempt() };
        let title = self.name.to_lowercase();
        let is_name_char = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        let words =
            [&title, &message, &body, attempt.text].into_iter().flat_map(|text| text.split(|c| !is_name_char(c)));
        let words: BTreeSet<_> = words.filter(|word| NAME_LENGTH.contains(&word.len())).collect();
        let timed = |(text, start): (&str, Option<_>)| {
            Some(TestStep { start: start?, text: sanitize(text, MAX_LATER_MESSAGE) })
        };
        Some(Test {
            words: words.into_iter().map(Box::from).collect(),
            start: time_in(attempt.text),
            end: [attempt.text, &body].into_iter().filter_map(last_time_in).max(),
            failure: matches!(status, TestStatus::Failed | TestStatus::Flaky)
                .then(|| self.first_failure(source, rules, &attempt, &body, &message)),
            steps: attempt.steps().filter_map(timed).take(MAX_STEPS).collect(),
            ..Test::named(&sanitize(&self.name, MAX_TEST_NAME), status)
        })
    }

    fn first_failure(
        &self,
        source: &Source,
        rules: &RuleSet,
        attempt: &Timeline<'_>,
        body: &str,
        message: &str,
    ) -> Failure {
        let from_timeline = attempt.first_failure().map_or("", |first| first.text);
        let (text, line) = match (body.trim(), message.trim()) {
            ("", "") => {
                (from_timeline.to_owned(), if self.has_failure() { self.failure.line } else { self.output.line })
            }
            (body, message) if body.contains(message) => (body.to_owned(), self.failure.line),
            (body, message) => (format!("{message}\n{body}"), self.failure.line),
        };
        let later = attempt.failures().skip(1).take(MAX_LATER_FAILURES);
        let later = later.map(|later| {
            let (_, message) = later.text.split_once("] ").unwrap_or_default();
            sanitize(&format!("In {}: {}", later.node(), one_line(message)), MAX_LATER_MESSAGE)
        });
        let happened = what_happened(&text);
        // Users write custom rules from the one-line message in a report, so those rules are also matched against that form.
        let is_custom = |span: &MatchSpan| span.pattern_match().is_some_and(PatternMatch::is_custom);
        let custom_matches = match_spans(source, rules, &one_line(&happened), line, true).into_iter().filter(is_custom);
        let stopped_container = |error: regex::Captures<'_>| LoggedError {
            exit: Some(Exit::ContainerDown { name: error[1].into(), is_paused: &error[2] == "is paused" }),
            line: self.output.line,
            ..LoggedError::default()
        };
        let errors =
            NOT_COLLECTED.captures_iter(attempt.text).take(MAX_STOPPED_CONTAINERS).map(stopped_container).collect();
        let before = attempt.before_the_failure();
        let (step, step_started) = before.steps().next_back().unzip();
        Failure {
            message: one_line(&text),
            error: returned_error(&text),
            location: location(&text).or_else(|| location(from_timeline)),
            log: source.at(line),
            time: time_in(&text).or_else(|| last_time_in(from_timeline)),
            step: self.step.as_deref().or(step).map(|step| sanitize(step, MAX_LATER_MESSAGE)),
            step_started: step_started.flatten(),
            stopped_containers: ErrorLog { path: Some(source.path.clone()), errors, ..ErrorLog::default() },
            match_spans: custom_matches.chain(match_spans(source, rules, &happened, line, true)).collect(),
            matches_before: match_spans(source, rules, &without_name(before.text, &self.name), self.output.line, false),
            later_failures: later.collect(),
            inner_failures: Vec::new(),
            may_have_another_reason: false,
        }
    }
}
