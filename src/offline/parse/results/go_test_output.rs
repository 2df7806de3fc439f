//! Keeps a bounded part of what one Go test or package printed, and finds the lines that say why it failed.
//!
//! Most Go releases print `t.Error` and `t.Log` alike. So the failure is the first text that is marked as one, such as a panic, and
//! otherwise the first message that compares what the test got with what it wanted, or else the last message.

use std::collections::VecDeque;
use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;

use super::failure_message::gives_location;
use super::ginkgo_console::is_totals;
use super::ginkgo_timeline::Mark;
use super::step_reports::{kuttl_step, without_diff};
use crate::facts::logs::{failure_rank, template};
use crate::offline::parse::bytes::ansi::strip_colours;
use crate::util::text::pattern;

/// Of longer output, the first `FIRST_LINES` lines are kept because they name the test's cluster, and the rest come from the end.
const MAX_LINES: usize = 400;
const FIRST_LINES: usize = 100;
const MAX_LINE_BYTES: usize = 8 << 10;
const MAX_FAILURE_LINES: usize = 60;
/// How many of its last lines stand for the failure of a test that logged no message.
const LAST_LINES: usize = 5;

/// Matches the first line of a message from `t.Log`, `t.Error` or `t.Fatal`.
static LOGGED_MESSAGE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\s+\S+\.go:[0-9]+:(?: |$)"));
/// Matches the words in which Go's tests customarily report a failed comparison.
static COMPARISON: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)\b(?:want|wanted|expected)\b"));
/// Captures the step, the operation and the object in Chainsaw's line for an operation that failed.
static CHAINSAW_ERROR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\| ([^|]*?) *\| ([A-Z]+) *\| ERROR *\| ?(.*)$"));

#[derive(Clone, Default)]
pub(super) struct OutputLine {
    pub text: String,
    /// The line of the file that has the start of this text.
    pub number: usize,
    pub time: Option<Timestamp>,
    /// Go says that the text is from `t.Error` or `t.Fatal`.
    pub is_error: bool,
}

pub(super) fn join(lines: &[OutputLine]) -> String {
    lines.iter().map(|line| line.text.as_str()).collect::<Vec<_>>().join("\n")
}

/// What shows that a line starts a failure.
#[derive(Clone, Copy, PartialEq)]
enum Marker {
    Ginkgo,
    /// A panic or a fatal error of Go's runtime. `go test` also panics when it times out.
    Crash,
    Assertion,
    /// kuttl logs "failed in step", and then each of the step's errors as a message of its own.
    Kuttl,
    Chainsaw,
}

/// Whether Go's runtime prints this line as it ends the program.
pub(super) fn is_crash(text: &str) -> bool {
    text.starts_with("panic: ") || text.starts_with("fatal error: ")
}

impl Marker {
    fn of(line: &OutputLine) -> Option<Self> {
        let text = line.text.trim_start();
        if Mark::of(text) == Some(Mark::Failure) {
            // Ginkgo also prints the failures of attempts that it retried.
            (!text.contains("Failure recorded during attempt")).then_some(Self::Ginkgo)
        } else if is_crash(&line.text) {
            Some(Self::Crash)
        } else if text.contains(": failed in step ") && LOGGED_MESSAGE.is_match(&line.text) {
            Some(Self::Kuttl)
        } else if text.contains("| ERROR") && CHAINSAW_ERROR.is_match(text) {
            Some(Self::Chainsaw)
        } else {
            // The testify library starts each failed assertion with these words.
            (line.is_error || text.starts_with("Error Trace:")).then_some(Self::Assertion)
        }
    }

    /// Whether this line is the first that is no longer part of the failure's message.
    fn ends_before(self, text: &str, previous: &str) -> bool {
        match self {
            Self::Ginkgo => gives_location(previous),
            Self::Crash => text.starts_with("goroutine "),
            Self::Assertion | Self::Chainsaw => !continues_message(text),
            Self::Kuttl => !text.starts_with(' ') || text.trim_start().starts_with("logger.go:"),
        }
    }
}

impl MarkedFailure {
    fn add(&mut self, line: OutputLine) {
        let previous = self.lines.last().map_or("", |previous| &previous.text);
        self.is_complete |= self.lines.len() == MAX_FAILURE_LINES || self.marker.ends_before(&line.text, previous);
        // kuttl's errors alternate with diffs of whole objects, which only repeat them.
        let is_in_a_diff =
            self.marker == Marker::Kuttl && (continues_message(&line.text) || line.text.contains(": --- "));
        if !self.is_complete && !is_in_a_diff {
            self.lines.push(line);
        }
    }

    /// The lines of the message, and the step that failed if the runner names it.
    fn message_and_step(&self) -> (Vec<OutputLine>, Option<String>) {
        let Some(first) = self.lines.first() else { return (Vec::new(), None) };
        let with_text = |text: String| vec![OutputLine { text, ..first.clone() }];
        // The files and lines that these two print are their own, and no part of the test.
        if let Some(error) = CHAINSAW_ERROR.captures(&first.text).filter(|_| self.marker == Marker::Chainsaw) {
            let details = without_diff(&join(&self.lines[1..]).replace("=== ERROR", ""));
            (with_text(format!("{} {}: {details}", &error[2], &error[3])), Some(error[1].into()))
        } else if self.marker == Marker::Kuttl {
            let messages: Vec<_> = self.lines.iter().map(|line| LOGGED_MESSAGE.replace(&line.text, "")).collect();
            (with_text(messages.join(": ")), kuttl_step(&first.text).map(String::from))
        } else {
            (self.lines.clone(), None)
        }
    }
}

/// Go indents the further lines of a logged message more deeply than the first.
fn continues_message(text: &str) -> bool {
    text.starts_with("        ") || text.starts_with('\t')
}

/// Whether `go test` itself printed the line, only to say which test is running or how it ended.
fn is_status_line(text: &str) -> bool {
    let text = text.trim();
    let starts = ["=== RUN ", "=== PAUSE ", "=== CONT ", "=== NAME ", "--- FAIL: ", "--- PASS: ", "--- SKIP: "];
    starts.iter().any(|start| text.starts_with(start))
        || matches!(text, "PASS" | "FAIL")
        || (text.starts_with("FAIL\t") && package_that_did_not_build(text).is_none())
}

/// Returns the package in a line such as `FAIL example.com/p [build failed]`.
pub(super) fn package_that_did_not_build(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("FAIL\t")?;
    rest.strip_suffix(" [build failed]").or_else(|| rest.strip_suffix(" [setup failed]"))
}

#[derive(Clone)]
pub(super) struct MarkedFailure {
    marker: Marker,
    lines: Vec<OutputLine>,
    is_complete: bool,
}

#[derive(Clone, Default)]
pub(super) struct Output {
    /// The lines before the marked failure, or all lines if there is none.
    lines: VecDeque<OutputLine>,
    /// Go splits a long line over several events.
    unfinished: Option<OutputLine>,
    failure: Option<MarkedFailure>,
    pub has_crashed: bool,
    /// The output has the line with which Ginkgo ends a suite.
    pub has_ginkgo_totals: bool,
}

/// The output of a failed test.
#[derive(Default)]
pub(super) struct SplitOutput {
    pub before: Vec<OutputLine>,
    pub failure: Vec<OutputLine>,
    /// The later messages that report a failure too.
    pub later: Vec<String>,
    pub step: Option<String>,
    /// Nothing marks `failure`, and the test logged other messages too.
    pub is_one_of_several: bool,
    /// False if `failure` is merely the last lines of the output.
    pub is_message: bool,
}

impl Output {
    /// Adds the text of one event, which may be part of a line or many lines.
    pub fn add(&mut self, event: &OutputLine) {
        for piece in event.text.split_inclusive('\n') {
            if is_status_line(piece) {
                self.end_line();
                continue;
            }
            let line = self.unfinished.get_or_insert_with(|| OutputLine { text: String::new(), ..*event });
            let room = MAX_LINE_BYTES.saturating_sub(line.text.len());
            line.text.push_str(&piece[..piece.floor_char_boundary(room)]);
            if piece.ends_with('\n') {
                self.end_line();
            }
        }
    }

    pub fn end_line(&mut self) {
        let Some(line) = self.unfinished.take() else { return };
        let text = String::from_utf8_lossy(&strip_colours(line.text.as_bytes())).trim_end().to_owned();
        if text.is_empty() {
            return;
        }
        let line = OutputLine { text, ..line };
        let marker = Marker::of(&line);
        self.has_crashed |= marker == Some(Marker::Crash);
        self.has_ginkgo_totals |= is_totals(&line.text);
        if let Some(failure) = &mut self.failure {
            failure.add(line);
        } else if let Some(marker) = marker {
            self.failure = Some(MarkedFailure { marker, lines: vec![line], is_complete: false });
        } else {
            if self.lines.len() == MAX_LINES {
                self.lines.remove(FIRST_LINES);
            }
            self.lines.push_back(line);
        }
    }

    pub fn has_marked_failure(&self) -> bool {
        self.failure.is_some()
    }

    pub fn crash(&self) -> Option<&MarkedFailure> {
        self.failure.as_ref().filter(|failure| failure.marker == Marker::Crash)
    }

    /// Records a crash that Go listed under another test or under the package. An earlier failure is kept.
    pub fn add_crash(&mut self, crash: &MarkedFailure) {
        self.has_crashed = true;
        if self.failure.is_none() {
            self.failure = Some(crash.clone());
        }
    }

    pub fn text(&self) -> String {
        join(&Vec::from(self.lines.clone()))
    }

    pub fn split_at_failure(&self) -> SplitOutput {
        let mut before = Vec::from(self.lines.clone());
        if let Some(marked) = &self.failure {
            let (failure, step) = marked.message_and_step();
            return SplitOutput { before, failure, step, is_message: true, ..SplitOutput::default() };
        }
        let lines_of = |start: usize| {
            let further_lines = before[start + 1..].iter().take_while(|line| continues_message(&line.text)).count();
            &before[start..=start + further_lines]
        };
        let starts = (0..before.len()).filter(|index| LOGGED_MESSAGE.is_match(&before[*index].text));
        let messages: Vec<_> = starts.map(|start| (start, join(lines_of(start)))).collect();
        let Some((start, text)) = messages.iter().find(|(_, text)| COMPARISON.is_match(text)).or(messages.last())
        else {
            let failure = before.split_off(before.len().saturating_sub(LAST_LINES));
            return SplitOutput { before, failure, ..SplitOutput::default() };
        };
        let others = || messages.iter().filter(|(_, other)| template(other) != template(text));
        let later = others().filter(|(later, _)| later > start).map(|(_, text)| text);
        SplitOutput {
            failure: lines_of(*start).to_vec(),
            before: before[..*start].to_vec(),
            later: later
                .filter(|text| {
                    COMPARISON.is_match(text) || failure_rank(text).is_some() || text.matches(": ").count() > 2
                })
                .cloned()
                .collect(),
            step: None,
            is_one_of_several: others().next().is_some(),
            is_message: true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(events: &[&str]) -> SplitOutput {
        let mut output = Output::default();
        for text in events {
            output.add(&OutputLine { text: (*text).into(), ..OutputLine::default() });
        }
        output.split_at_failure()
    }

    #[test]
    fn the_failure_is_the_first_marked_text_or_comparison_or_else_the_last_message() {
        for (events, expected) in [
            (&["    a.go:1: Hi\n    a.go:2: Bo", "om\n        more\nnoise\n"][..], "a.go:2: Boom\n        more"),
            (&["    a.go:1:\n        \tError Trace: a.go:1\n    a.go:9: Cleaning up\n"], "Error Trace: a.go:1"),
            (&["    a.go:1: Hi\npanic: Boom\n\ngoroutine 1 [running]:\nmain.f()\n"], "panic: Boom"),
            (
                &["[FAILED] in [It] - a.go:1\n\x1b[31m[FAILED] Boom\x1b[0m\nIn [It] at: a.go:1\n"],
                "[FAILED] Boom\nIn [It] at: a.go:1",
            ),
            (
                &["    a.go:1: got 2, want 3\n    a.go:9: saving logs: no space left on device\n"],
                "a.go:1: got 2, want 3",
            ),
            (&["=== RUN   TestA\n", "no line end", "--- FAIL: TestA (0.00s)\n"], "no line end"),
        ] {
            assert_eq!(join(&split(events).failure).trim_start(), expected);
        }
    }

    #[test]
    fn long_output_keeps_its_start_and_its_end() {
        let noise = "noise\n".repeat(10 * MAX_LINES);
        let SplitOutput { before, failure, .. } = split(&["first\n", &noise, "    a.go:1: Boom\n"]);
        assert_eq!((&*before[0].text, before.len(), failure.len()), ("first", MAX_LINES - 1, 1));
    }
}
