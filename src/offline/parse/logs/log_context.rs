//! Reads the lines around a log line, for messages that are wrapped and for klog entries that span several lines.
//!
//! In each function, `block` is a batch of whole lines of the log, and `start` is the offset in it at which the line begins.

use std::borrow::Cow;

use crate::facts::logs::Line;
use crate::offline::parse::parsed::Mentions;
use crate::util::text::prefix::without_prefixes;

/// A line that a terminal or a person has wrapped is no longer than this.
const MAX_WRAPPED_LENGTH: usize = 160;
/// CAPD logs the whole output of a failed kubeadm in one entry.
const MAX_ENTRY_LINES: usize = 1000;
/// How many lines before and after a line can belong to the same wrapped message.
const WRAPPED_LINES_BEFORE: usize = 2;
const WRAPPED_LINES_AFTER: usize = 3;

pub(crate) fn text_lines<'a>(lines: impl Iterator<Item = &'a [u8]>) -> impl Iterator<Item = Cow<'a, str>> {
    lines.map(String::from_utf8_lossy)
}

/// The lines before the line that starts at offset `start`, the nearest first.
pub(crate) fn lines_before(block: &[u8], start: usize) -> impl Iterator<Item = Cow<'_, str>> {
    text_lines(block[..start].rsplit(|byte| *byte == b'\n').skip(1))
}

/// Whether the e2e suite reports a step on this line. Such a line is never part of a wrapped message, although it has no time at
/// its start.
fn is_progress(line: &Line<'_>) -> bool {
    line.message.starts_with("STEP: ") || line.message.starts_with("INFO: ")
}

/// Joins the line with the neighbouring lines that seem to be parts of the same wrapped message.
pub(crate) fn unwrapped_message(block: &[u8], start: usize, line: &Line<'_>) -> String {
    if line.time.is_some() || line.text.len() > MAX_WRAPPED_LENGTH || is_progress(line) {
        return line.text.into();
    }
    let part = |raw: Cow<'_, str>| {
        let line = Line::parse(&raw);
        let may_be_wrapped = line.time.is_none() && (1..=MAX_WRAPPED_LENGTH).contains(&line.message.len());
        (may_be_wrapped && !is_progress(&line)).then(|| line.message.to_owned())
    };
    let mut parts: Vec<_> = lines_before(block, start).take(WRAPPED_LINES_BEFORE).map_while(part).collect();
    parts.reverse();
    parts.push(line.message.into());
    parts.extend(
        text_lines(block[start..].split(|byte| *byte == b'\n').skip(1)).take(WRAPPED_LINES_AFTER).map_while(part),
    );
    parts.join(" ")
}

/// The cluster and namespace that a line mentions or, if it is part of a klog value of several lines, that its entry mentions.
///
/// klog indents such a value with a tab, and goes on with the entry's other keys on a line that starts with ` >`.
pub(crate) fn entry_mentions(block: &[u8], start: usize, line: &Line<'_>) -> Mentions {
    let own = line.mentions();
    if own.cluster.is_some() || !line.text.starts_with('\t') {
        return own;
    }
    let is_value = |raw: &&[u8]| without_prefixes(raw).starts_with(b"\t");
    let following = block[start..].split(|byte| *byte == b'\n').take(MAX_ENTRY_LINES);
    let later_keys = following
        .take_while(|raw| is_value(raw) || without_prefixes(raw).starts_with(b" >"))
        .filter(|raw| !is_value(raw));
    let earlier_keys =
        block[..start].rsplit(|byte| *byte == b'\n').skip(1).take(MAX_ENTRY_LINES).find(|raw| !is_value(raw));
    let others = text_lines(later_keys.chain(earlier_keys)).map(|raw| Line::parse(&raw).mentions());
    let with_a_name = others.filter(|mentions| mentions.cluster.is_some() || mentions.namespace.is_some());
    with_a_name.min_by_key(|mentions| mentions.cluster.is_none()).unwrap_or(own)
}
