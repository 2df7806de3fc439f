//! Finds the steps, failures and retries in a Ginkgo spec's timeline.
//!
//! A spec may run a second Ginkgo and copy its output, as Cluster API's do with the conformance tests. Ginkgo indents what it prints of
//! a timeline, so only the least indented marks are the spec's own.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;

use super::failure_message::{gives_location, indentation};
use crate::facts::logs::ginkgo_time;
use crate::util::text::pattern;

/// ` @ ` and a timestamp fit in this many bytes.
const MAX_TIME_LENGTH: usize = 40;
const FAILURE_STATES: [&str; 5] = ["[FAILED] ", "[TIMEDOUT] ", "[PANICKED] ", "[ABORTED] ", "[INTERRUPTED] "];

static TIME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?: @ |(?:::|\])[A-Z]\w+ )([0-9]{2}/[0-9]{2}/[0-9]{2} [0-9:]{8}(?:\.[0-9]+)?)"));
/// Captures a step's text, without its place in the source and its time.
static STEP: LazyLock<Regex> = LazyLock::new(|| pattern(r"^STEP: (.*?)(?: - \S+\.go:\d+)?(?: @ [0-9/]+ [0-9:.]+)?$"));

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mark {
    /// `> Enter` or `< Exit`.
    Node,
    Step,
    Failure,
    /// Below `-vv`, the timeline gives only a failure's place, and its message follows the timeline.
    FailureNotice,
    Retry,
}

impl Mark {
    pub fn of(line: &str) -> Option<Self> {
        let text = line.trim_start();
        if let Some(message) = FAILURE_STATES.iter().find_map(|state| text.strip_prefix(state)) {
            Some(if message.starts_with("in [") { Self::FailureNotice } else { Self::Failure })
        } else if text.starts_with("STEP: ") {
            Some(Self::Step)
        } else if text.starts_with("Attempt #") && text.contains(" Failed") {
            Some(Self::Retry)
        } else {
            (text.starts_with("> Enter") || text.starts_with("< Exit")).then_some(Self::Node)
        }
    }
}

pub(super) fn time_in(text: &str) -> Option<Timestamp> {
    ginkgo_time(&TIME.captures(text)?[1])
}

pub(super) fn last_time_in(text: &str) -> Option<Timestamp> {
    text.rmatch_indices(" @ ").find_map(|(at, _)| time_in(&text[at..text.floor_char_boundary(at + MAX_TIME_LENGTH)]))
}

pub(super) struct Timeline<'a> {
    pub text: &'a str,
    /// The spec's own marks, each with the offset of its line.
    marks: Vec<(usize, Mark)>,
}

/// One failure in a timeline.
pub(super) struct FailureText<'a> {
    pub offset: usize,
    /// From its state, such as `[FAILED]`, to the end of the line with its location.
    pub text: &'a str,
}

impl FailureText<'_> {
    /// The kind of Ginkgo node that failed, such as `It` or `AfterEach`.
    pub fn node(&self) -> &str {
        let location = self.text.lines().next_back().unwrap_or_default();
        location.trim_start().strip_prefix("In [").and_then(|rest| rest.split_once(']')).map_or("It", |(node, _)| node)
    }
}

impl<'a> Timeline<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut offset = 0;
        let mut marks = Vec::new();
        for line in text.split_inclusive('\n') {
            marks.extend(Mark::of(line).map(|mark| (indentation(line), offset, mark)));
            offset += line.len();
        }
        let own = marks.iter().map(|(indent, ..)| *indent).min();
        let marks = marks.into_iter().filter(|(indent, ..)| Some(*indent) == own);
        Self { text, marks: marks.map(|(_, offset, mark)| (offset, mark)).collect() }
    }

    fn offsets_of(&self, wanted: Mark) -> impl DoubleEndedIterator<Item = usize> {
        self.marks.iter().filter(move |(_, mark)| *mark == wanted).map(|(offset, _)| *offset)
    }

    pub fn was_retried(&self) -> bool {
        self.offsets_of(Mark::Retry).next().is_some()
    }

    pub fn first_attempt(&self) -> Self {
        self.part(0, self.offsets_of(Mark::Retry).next().unwrap_or(self.text.len()))
    }

    pub fn last_attempt(&self) -> Self {
        self.part(self.offsets_of(Mark::Retry).next_back().unwrap_or(0), self.text.len())
    }

    /// What came before the first failure.
    pub fn before_the_failure(&self) -> Self {
        let first = self.marks.iter().find(|(_, mark)| matches!(mark, Mark::Failure | Mark::FailureNotice));
        self.part(0, first.map_or(self.text.len(), |(offset, _)| *offset))
    }

    fn part(&self, start: usize, end: usize) -> Self {
        let marks = self.marks.iter().filter(|(offset, _)| (start..end).contains(offset));
        Self { text: &self.text[start..end], marks: marks.map(|(offset, mark)| (offset - start, *mark)).collect() }
    }

    fn line_at(&self, offset: usize) -> &'a str {
        self.text[offset..].lines().next().unwrap_or_default().trim()
    }

    /// Each step's text, and when it began.
    pub fn steps(&self) -> impl DoubleEndedIterator<Item = (&'a str, Option<Timestamp>)> {
        self.offsets_of(Mark::Step).filter_map(|offset| {
            let line = self.line_at(offset);
            Some((STEP.captures(line)?.get(1)?.as_str(), last_time_in(line)))
        })
    }

    /// The failures that have their messages.
    pub fn failures(&self) -> impl Iterator<Item = FailureText<'a>> {
        let next_marks = self.marks.iter().skip(1).map(|(offset, _)| *offset).chain([self.text.len()]);
        self.marks.iter().zip(next_marks).filter(|((_, mark), _)| *mark == Mark::Failure).map(|((offset, _), next)| {
            let mut is_complete = false;
            let lines = self.text[*offset..next].split_inclusive('\n');
            let length: usize =
                lines.take_while(|line| !std::mem::replace(&mut is_complete, gives_location(line))).map(str::len).sum();
            FailureText { offset: *offset, text: self.text[*offset..offset + length].trim_end() }
        })
    }

    /// The first failure or, if the timeline has no message, the notice of one.
    pub fn first_failure(&self) -> Option<FailureText<'a>> {
        let notice = || self.offsets_of(Mark::FailureNotice).next();
        self.failures().next().or_else(|| notice().map(|offset| FailureText { offset, text: self.line_at(offset) }))
    }
}
