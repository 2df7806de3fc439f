//! Tells whether a line is among a log's last entries. A stack trace is part of the entry before it, however many lines it has.

use std::collections::VecDeque;

use crate::util::text::prefix::without_prefixes;

/// A program logs a few entries as it stops, after the error that stopped it.
const LAST_ENTRIES: usize = 5;

/// The numbers of the first lines of the last entries, in order.
#[derive(Clone, Debug, Default)]
pub(crate) struct LogEnding(VecDeque<usize>);

impl LogEnding {
    /// `block` has whole lines, the first of which has this number.
    pub fn read_block(&mut self, block: &[u8], first_line: usize) {
        let newest: Vec<_> = entries_from_the_end(block, first_line).take(LAST_ENTRIES).collect();
        self.0.extend(newest.into_iter().rev().map(|(number, _)| number));
        self.0.drain(..self.0.len().saturating_sub(LAST_ENTRIES));
    }

    pub fn includes(&self, line: usize) -> bool {
        self.0.front().is_some_and(|first| line >= *first)
    }
}

/// The number and the text of each line that starts an entry, the last first.
pub(super) fn entries_from_the_end(block: &[u8], first_line: usize) -> impl Iterator<Item = (usize, &[u8])> {
    let last_line = first_line + memchr::memchr_iter(b'\n', block).count();
    let lines = (0..=last_line).rev().zip(block.rsplit(|byte| *byte == b'\n').map(without_prefixes));
    let mut is_above_a_position = false;
    lines.filter(move |(_, text)| {
        // Go prints each frame as a function, and then its file and line after a tab, which pasting turns into spaces.
        let is_position = (text.starts_with(b"\t") || text.trim_ascii_start().starts_with(b"/"))
            && memchr::memmem::find(text, b".go:").is_some();
        let is_function = std::mem::replace(&mut is_above_a_position, is_position) && !is_sentence(text);
        let starts_trace = text.starts_with(b"goroutine ") || text.starts_with(b"[signal ");
        !(is_position
            || is_function
            || starts_trace
            || super::entry::is_continuation(text)
            || text.trim_ascii().is_empty())
    })
}

/// A function's name has no space before its arguments.
fn is_sentence(text: &[u8]) -> bool {
    let name = text.split(|byte| *byte == b'(').next().unwrap_or_default();
    !text.starts_with(b"created by ") && name.iter().any(u8::is_ascii_whitespace)
}
