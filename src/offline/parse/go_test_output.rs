//! Keeps a bounded part of what one Go test or package printed, and finds the lines that say why it failed.
//!
//! Most Go releases print `t.Error` and `t.Log` alike. So the failure is the first text that is marked as one, such as a panic, and
//! otherwise the last message that the test logged.

use std::collections::VecDeque;
use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;

use super::ansi::strip_colours;
use crate::rules::is_ginkgo_failure;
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
}

impl Marker {
    fn of(line: &OutputLine) -> Option<Self> {
        let text = line.text.trim_start();
        let states = ["[FAILED] ", "[TIMEDOUT] ", "[PANICKED] ", "[ABORTED] ", "[INTERRUPTED] "];
        if let Some(message) = states.iter().find_map(|state| text.strip_prefix(state)) {
            // Ginkgo also prints a notice that has only the failure's location, and the failures of attempts that it retried.
            let is_final = !message.starts_with("in [") && !message.starts_with("Failure recorded during attempt");
            is_final.then_some(Self::Ginkgo)
        } else if line.text.starts_with("panic: ") || line.text.starts_with("fatal error: ") {
            Some(Self::Crash)
        } else {
            // The testify library starts each failed assertion with these words.
            (line.is_error || text.starts_with("Error Trace:")).then_some(Self::Assertion)
        }
    }

    /// Whether this line is the first that is no longer part of the failure's message.
    fn ends_before(self, text: &str) -> bool {
        match self {
            Self::Ginkgo => text.trim_start().starts_with("In [") && text.contains("] at: "),
            Self::Crash => text.starts_with("goroutine "),
            Self::Assertion => !continues_message(text),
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
pub(super) struct SplitOutput {
    pub before: Vec<OutputLine>,
    pub failure: Vec<OutputLine>,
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
        self.has_ginkgo_totals |= line.text.starts_with("SUCCESS! ") || is_ginkgo_failure(&line.text);
        if let Some(failure) = &mut self.failure {
            failure.is_complete |= failure.lines.len() == MAX_FAILURE_LINES || failure.marker.ends_before(&line.text);
            if !failure.is_complete {
                failure.lines.push(line);
            }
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

    pub fn into_text(mut self) -> String {
        join(self.lines.make_contiguous())
    }

    pub fn split_at_failure(self) -> SplitOutput {
        let mut before = Vec::from(self.lines);
        if let Some(marked) = self.failure {
            return SplitOutput { before, failure: marked.lines, is_message: true };
        }
        let last_message = before.iter().rposition(|line| LOGGED_MESSAGE.is_match(&line.text));
        let start = last_message.unwrap_or(before.len().saturating_sub(LAST_LINES));
        let mut failure = before.split_off(start);
        if last_message.is_some() {
            let further_lines = failure.iter().skip(1).take_while(|line| continues_message(&line.text)).count();
            failure.truncate(1 + further_lines);
        }
        SplitOutput { before, failure, is_message: last_message.is_some() }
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
    fn the_failure_is_the_first_marked_text_or_else_the_last_message() {
        for (events, expected) in [
            (&["    a.go:1: Hi\n    a.go:2: Bo", "om\n        more\nnoise\n"][..], "a.go:2: Boom\n        more"),
            (&["    a.go:1:\n        \tError Trace: a.go:1\n    a.go:9: Cleaning up\n"], "Error Trace: a.go:1"),
            (&["    a.go:1: Hi\npanic: Boom\n\ngoroutine 1 [running]:\nmain.f()\n"], "panic: Boom"),
            (&["[FAILED] in [It] - a.go:1\n\x1b[31m[FAILED] Boom\x1b[0m\nIn [It] at: a.go:1\n"], "[FAILED] Boom"),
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
