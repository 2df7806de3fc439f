//! Finds a test's first failure, its times and its clean-up in the timeline that Ginkgo prints.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use regex::Regex;

use super::ArtifactPath;
use super::clock::ginkgo;
use super::decode::uncoloured;
use super::evidence::{Evidence, Failure, MatchSpan, Source, Test, TestStatus, is_suite_node};
use crate::rules::RuleSet;
use crate::util::text::{pattern, sanitize};

const MAX_LATER: usize = 4;

static TIME: LazyLock<Regex> = LazyLock::new(|| pattern(r" @ ([0-9]{2}/[0-9]{2}/[0-9]{2} [0-9:]{8}(?:\.[0-9]+)?)"));
/// The message, and the rest of the line that says where and when.
static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?ms)^[ \t]*\[(?:FAILED|TIMEDOUT|PANICKED|ABORTED)\] (.*?)^[ \t]*In \[([^\]\n]+)\] at: ([^\n]*)")
});
/// Where Gomega's dump of an error's fields begins, which only repeats the error.
static DUMP: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^[ \t]+[\[{]\r?$|^[ \t]*In \[[^\]\n]+\] at: "));
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| pattern(r"<\*?[\w.]+ \| (?:0x[0-9a-f]+|len:\d+, cap:\d+)>: ?"));

/// Some text of a JUnit file, and the line on which it starts.
#[derive(Debug, Default)]
pub(super) struct Passage {
    pub text: String,
    pub line: usize,
}

/// A `testcase` element.
#[derive(Debug, Default)]
pub(super) struct Case {
    pub name: String,
    pub class: String,
    pub from_ginkgo: bool,
    /// `None` if it did not run.
    pub status: Option<TestStatus>,
    pub message: String,
    pub failure: Passage,
    pub output: Passage,
}

fn plain(text: &str) -> String {
    String::from_utf8_lossy(&uncoloured(text.as_bytes())).into_owned()
}

fn time_in(text: &str) -> Option<Timestamp> {
    ginkgo(&TIME.captures(text)?[1])
}

fn last_time_in(text: &str) -> Option<Timestamp> {
    text.rmatch_indices(" @ ").find_map(|(at, _)| time_in(&text[at..text.floor_char_boundary(at + 40)]))
}

/// A failure's words on one line, without Gomega's dumps and addresses.
fn gist(text: &str) -> String {
    let text = DUMP.find(text).filter(|dump| dump.start() > 0).map_or(text, |dump| &text[..dump.start()]);
    let text = ADDRESS.replace_all(text.trim_start().trim_start_matches("[FAILED] "), "");
    let text = sanitize(&text, usize::MAX);
    sanitize(&text.split_whitespace().collect::<Vec<_>>().join(" "), 900)
}

/// XML keeps a whole text on one line as often as not, so every episode points to the element's start.
fn match_spans(source: &Source, rules: &RuleSet, text: &str, line: usize, explicit_input: bool) -> Vec<MatchSpan> {
    let mut evidence = Evidence::default();
    let source = Arc::new(Source { path: source.path.clone(), parsed_path: ArtifactPath::default(), explicit_input });
    let _ = super::log::read(&source, 1, text.as_bytes(), rules, &mut evidence);
    evidence.match_spans.into_iter().map(|span| MatchSpan { line, quoted: explicit_input, ..span }).collect()
}

impl Case {
    /// It only reports that another process failed.
    pub fn is_echo(&self) -> bool {
        let echoes = ["failed on Ginkgo parallel process", "Interrupted by Other Ginkgo Process"];
        echoes.iter().any(|echo| self.message.contains(echo) || self.failure.text.contains(echo))
    }

    pub fn into_test(self, source: &Source, rules: &RuleSet) -> Option<Test> {
        let (output, body, message) = (plain(&self.output.text), plain(&self.failure.text), plain(&self.message));
        let status = match self.status? {
            TestStatus::Failed if self.is_echo() => TestStatus::Interrupted,
            TestStatus::Passed if output.contains("Attempt #1 Failed") => TestStatus::Flaky,
            // The set-up and the clean-up of a suite are no tests while they pass.
            TestStatus::Passed if is_suite_node(&self.name) => return None,
            status => status,
        };
        // The element holds the last attempt's failure, and a pass has none. Each attempt has clusters of its own.
        let last_retry = output.rfind("Retrying ↺").filter(|_| self.failure.line > 0);
        let attempt = output[last_retry.unwrap_or(0)..].split("Attempt #1 Failed").next().unwrap_or_default();
        let title = self.name.to_lowercase();
        let is_name = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        let words = [&title, &message, &body, attempt].into_iter().flat_map(|text| text.split(|c| !is_name(c)));
        let words: BTreeSet<_> = words.filter(|word| (2..=253).contains(&word.len())).collect();
        Some(Test {
            name: sanitize(&self.name, 1024),
            status,
            words: words.into_iter().map(Box::from).collect(),
            start: time_in(attempt),
            end: [attempt, &body].into_iter().filter_map(last_time_in).max(),
            failure: matches!(status, TestStatus::Failed | TestStatus::Flaky)
                .then(|| self.first_failure(source, rules, attempt, &body, &message)),
        })
    }

    fn first_failure(&self, source: &Source, rules: &RuleSet, attempt: &str, body: &str, message: &str) -> Failure {
        let mut failures = FAILURE.captures_iter(attempt);
        let first = failures.next();
        let before = first.as_ref().and_then(|first| first.get(0)).map_or(attempt, |whole| &attempt[..whole.start()]);

        let from_timeline = first.as_ref().map_or("", |first| first.get(0).map_or("", |whole| whole.as_str()));
        let (text, line) = match (body.trim(), message.trim()) {
            ("", "") if self.failure.line == 0 => (from_timeline.to_owned(), self.output.line),
            (body, message) if body.contains(message) => (body.to_owned(), self.failure.line),
            (body, message) => (format!("{message}\n{body}"), self.failure.line),
        };
        let later =
            failures.take(MAX_LATER).map(|later| sanitize(&format!("In {}: {}", &later[2], gist(&later[1])), 400));
        // People write rules from the message as a report shows it, on one line.
        let is_teams = |span: &MatchSpan| span.pattern_match().is_some_and(crate::rules::PatternMatch::is_custom);
        let joined = match_spans(source, rules, &gist(&text), line, true).into_iter().filter(is_teams);
        Failure {
            message: gist(&text),
            log: source.at(line),
            time: time_in(&text).or_else(|| time_in(first.as_ref()?.get(3)?.as_str())),
            step: before.rfind("STEP: ").and_then(|step| time_in(&before[step..])),
            match_spans: joined.chain(match_spans(source, rules, &text, line, true)).collect(),
            earlier: match_spans(source, rules, before, self.output.line, false),
            later: later.collect(),
        }
    }
}
