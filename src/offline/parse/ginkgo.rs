//! Turns a JUnit test case into a test result. Ginkgo's timeline in the case's output gives the times, the retries and
//! the failures.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use regex::Regex;

use super::ArtifactPath;
use super::ansi::strip_colours;
use super::clock::ginkgo;
use super::parsed::{MatchSpan, ParsedArtifacts, Source};
use super::test_case::{Failure, Test, TestStatus, TestStep, is_suite_node};
use crate::api::Link;
use crate::rules::RuleSet;
use crate::util::text::{pattern, sanitize};

const MAX_LATER_FAILURES: usize = 4;
const MAX_STEPS: usize = 500;
const MAX_STOPPED_CONTAINERS: usize = 2;
/// Limits on the text that is kept, in characters.
const MAX_TEST_NAME: usize = 1024;
const MAX_MESSAGE: usize = 900;
const MAX_LATER_MESSAGE: usize = 400;
/// ` @ ` and a timestamp fit in this many bytes.
const MAX_TIME_LENGTH: usize = 40;
/// How long a word must be to count as a possible name of a Kubernetes object.
const NAME_LENGTH: RangeInclusive<usize> = 2..=253;

static TIME: LazyLock<Regex> = LazyLock::new(|| pattern(r" @ ([0-9]{2}/[0-9]{2}/[0-9]{2} [0-9:]{8}(?:\.[0-9]+)?)"));
/// Captures a failure's message, its Ginkgo node such as `It`, and its location and time.
static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?ms)^[ \t]*\[(?:FAILED|TIMEDOUT|PANICKED|ABORTED)\] (.*?)^[ \t]*In \[([^\]\n]+)\] at: ([^\n]*)")
});
/// Matches where Gomega begins to print an error's fields, which only repeat the error, or else Ginkgo's `In [It] at:` line.
static GOMEGA_ERROR_FIELDS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^[ \t]+[\[{]\r?$|^[ \t]*In \[[^\]\n]+\] at: "));
/// Captures a step's text, without its place in the source and its time.
static STEP: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?mR)STEP: (.*?)(?: - \S+\.go:\d+)?(?: @ [0-9/]+ [0-9:.]+)?$"));
/// Captures the Machine and Docker's reason from the error of CAPD's log collector.
static NOT_COLLECTED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"Failed to get logs for Machine ([a-z0-9.-]+), .*? (is not running|is paused)"));
/// Matches the Go type and the memory address or length that Gomega prints before a value.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| pattern(r"<\*?[\w.]+ \| (?:0x[0-9a-f]+|len:\d+, cap:\d+)>: ?"));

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
}

fn without_colours(text: &str) -> String {
    String::from_utf8_lossy(&strip_colours(text.as_bytes())).into_owned()
}

fn time_in(text: &str) -> Option<Timestamp> {
    ginkgo(&TIME.captures(text)?[1])
}

fn last_time_in(text: &str) -> Option<Timestamp> {
    text.rmatch_indices(" @ ").find_map(|(at, _)| time_in(&text[at..text.floor_char_boundary(at + MAX_TIME_LENGTH)]))
}

/// Returns a failure's message on one line, without the error fields and memory addresses that Gomega prints.
fn one_line_message(text: &str) -> String {
    let text =
        GOMEGA_ERROR_FIELDS.find(text).filter(|dump| dump.start() > 0).map_or(text, |dump| &text[..dump.start()]);
    let text = ADDRESS.replace_all(text.trim_start().trim_start_matches("[FAILED] "), "");
    let text = sanitize(&text, usize::MAX);
    sanitize(&text.split_whitespace().collect::<Vec<_>>().join(" "), MAX_MESSAGE)
}

/// Scans an element's text for log patterns. XML often has the whole text on one line, so every match points to the element's start.
fn match_spans(source: &Source, rules: &RuleSet, text: &str, line: usize, named_by_user: bool) -> Vec<MatchSpan> {
    let mut parsed = ParsedArtifacts::default();
    let source = Arc::new(Source { path: source.path.clone(), parsed_path: ArtifactPath::default(), named_by_user });
    let _ = super::log::read(&source, 1, text.as_bytes(), rules, &mut parsed);
    parsed.match_spans.into_iter().map(|span| MatchSpan { line, quoted: named_by_user, ..span }).collect()
}

fn timed_step(step: &regex::Captures<'_>) -> Option<TestStep> {
    Some(TestStep { start: last_time_in(&step[0])?, text: sanitize(&step[1], MAX_LATER_MESSAGE) })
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
        let status = match self.status? {
            TestStatus::Failed if self.is_interrupted() => TestStatus::Interrupted,
            TestStatus::Passed if output.contains("Attempt #1 Failed") => TestStatus::Flaky,
            // A suite's setup and cleanup are reported only if they fail.
            TestStatus::Passed if is_suite_node(&self.name) => return None,
            status => status,
        };
        // Each attempt creates its own clusters, so only one is read: the last if the test failed, and otherwise the first.
        let last_retry = if self.has_failure() { output.rfind("Retrying ↺") } else { None };
        let attempt = output[last_retry.unwrap_or(0)..].split("Attempt #1 Failed").next().unwrap_or_default();
        let title = self.name.to_lowercase();
        let is_name_char = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        let words = [&title, &message, &body, attempt].into_iter().flat_map(|text| text.split(|c| !is_name_char(c)));
        let words: BTreeSet<_> = words.filter(|word| NAME_LENGTH.contains(&word.len())).collect();
        Some(Test {
            name: sanitize(&self.name, MAX_TEST_NAME),
            status,
            words: words.into_iter().map(Box::from).collect(),
            start: time_in(attempt),
            end: [attempt, &body].into_iter().filter_map(last_time_in).max(),
            failure: matches!(status, TestStatus::Failed | TestStatus::Flaky)
                .then(|| self.first_failure(source, rules, attempt, &body, &message)),
            steps: STEP.captures_iter(attempt).filter_map(|step| timed_step(&step)).take(MAX_STEPS).collect(),
        })
    }

    fn first_failure(&self, source: &Source, rules: &RuleSet, attempt: &str, body: &str, message: &str) -> Failure {
        let mut failures = FAILURE.captures_iter(attempt);
        let first = failures.next();
        let before = first.as_ref().and_then(|first| first.get(0)).map_or(attempt, |whole| &attempt[..whole.start()]);

        let from_timeline = first.as_ref().map_or("", |first| &first[0]);
        let (text, line) = match (body.trim(), message.trim()) {
            ("", "") if !self.has_failure() => (from_timeline.to_owned(), self.output.line),
            (body, message) if body.contains(message) => (body.to_owned(), self.failure.line),
            (body, message) => (format!("{message}\n{body}"), self.failure.line),
        };
        let later = failures
            .take(MAX_LATER_FAILURES)
            .map(|later| sanitize(&format!("In {}: {}", &later[2], one_line_message(&later[1])), MAX_LATER_MESSAGE));
        // Users write custom rules from the one-line message in a report, so those rules are also matched against that form.
        let is_custom = |span: &MatchSpan| span.pattern_match().is_some_and(crate::rules::PatternMatch::is_custom);
        let custom_matches =
            match_spans(source, rules, &one_line_message(&text), line, true).into_iter().filter(is_custom);
        let stopped_container = |error: regex::Captures<'_>| Link {
            message: format!("The container of Machine {} {} when the suite collects its logs", &error[1], &error[2]),
            log: Some(source.at(self.output.line)),
            ..Link::default()
        };
        Failure {
            message: one_line_message(&text),
            log: source.at(line),
            time: time_in(&text).or_else(|| time_in(first.as_ref()?.get(3)?.as_str())),
            step: STEP.captures_iter(before).last().map(|step| sanitize(&step[1], MAX_LATER_MESSAGE)),
            stopped_containers: NOT_COLLECTED
                .captures_iter(attempt)
                .take(MAX_STOPPED_CONTAINERS)
                .map(stopped_container)
                .collect(),
            step_started: before.rfind("STEP: ").and_then(|step| time_in(&before[step..])),
            match_spans: custom_matches.chain(match_spans(source, rules, &text, line, true)).collect(),
            matches_before: match_spans(source, rules, before, self.output.line, false),
            later_failures: later.collect(),
        }
    }
}
