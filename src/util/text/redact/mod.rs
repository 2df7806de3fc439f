//! Redacts credentials in any text. It recognises them by their own form, by the name of their field, and as the data of a Secret.
//!
//! Only the credential goes. Every line stays where it was, with its prefixes, so a redacted log can still be read and cited.

mod names;
mod secret_data;
mod shapes;
#[cfg(test)]
mod tests;
mod value;

use std::borrow::Cow;
use std::ops::Range;

use super::prefix::{unprefixed, without_klog_header};

pub(crate) const REDACTED: &str = "[redacted]";

/// Hides keys, tokens and passwords.
pub(crate) fn redact(text: &str) -> String {
    let mut redacted = String::with_capacity(text.len());
    let mut copied = 0;
    for range in credentials(text) {
        if range.start >= copied {
            redacted.push_str(&text[copied..range.start]);
            if !redacted.ends_with(REDACTED) {
                redacted.push_str(REDACTED);
            }
        }
        copied = copied.max(range.end);
    }
    redacted + &text[copied..]
}

/// Where the text has credentials, in order. One of several lines has a range on each line.
pub(crate) fn credentials(text: &str) -> Vec<Range<usize>> {
    let messages = Messages::of(text);
    let mut found = Vec::new();
    names::find(&messages.text, &mut found);
    secret_data::find(&messages.text, &mut found);
    shapes::find(&messages.text, &mut found);
    found.sort_by_key(|range| range.start);
    let mut on_lines: Vec<_> = found.into_iter().flat_map(|range| messages.in_the_original(range)).collect();
    on_lines.sort_by_key(|range| range.start);
    on_lines
}

/// A log without what stands before each of its lines, so that a credential that spans lines is in one piece again.
struct Messages<'a> {
    text: Cow<'a, str>,
    /// For each line, where it starts in `text`, and how many bytes had been taken out by then.
    lines: Vec<(usize, usize)>,
}

impl<'a> Messages<'a> {
    fn of(original: &'a str) -> Self {
        if !original.contains('\n') {
            return Self { text: original.into(), lines: vec![(0, 0)] };
        }
        let (mut text, mut lines, mut removed) = (String::with_capacity(original.len()), Vec::new(), 0);
        for line in original.split_inclusive('\n') {
            let content = line.trim_end_matches(['\r', '\n']);
            let start = content.len() - without_klog_header(unprefixed(content)).len();
            removed += start;
            lines.push((text.len(), removed));
            text.push_str(&line[start..]);
        }
        Self { text: text.into(), lines }
    }

    /// The part of the range on each of its lines, without the spaces around it.
    fn in_the_original(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let mut start = range.start;
        self.text[range].split_inclusive('\n').filter_map(move |part| {
            let (_, removed) = self.lines[self.lines.partition_point(|(line, _)| *line <= start) - 1];
            let from = start + removed + (part.len() - part.trim_start().len());
            start += part.len();
            Some(from..from + part.trim().len()).filter(|range| !range.is_empty())
        })
    }
}
