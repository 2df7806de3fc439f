//! Finds the values of a Kubernetes Secret that a log or a failure prints, whatever its keys are called.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::REDACTED;
use super::value::{Form, LINE_BREAK, QUOTE, SPACE, next_line, skip_to_value, value_at};
use crate::util::text::pattern;

/// A Secret's kind is looked for this many bytes before and after its data.
const MAX_OBJECT: usize = 16 << 10;

static DATA: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"(?:(?<string>[sS]tring)Data|(?-u:\b)Data|data){QUOTE}?{SPACE}*:")));
/// Matches a Secret's kind in JSON or YAML, or its type in a Go dump.
static KIND: LazyLock<Regex> = LazyLock::new(|| {
    let field = format!(r"[kK]ind{QUOTE}?{SPACE}*:{SPACE}*(?:<string>|string\()?{QUOTE}?");
    pattern(&format!(r"(?:{field}|v1\.|&)Secret(?:List)?(?-u:\b)"))
});
/// Matches what stands between two entries of a map, and the next one's key.
static NEXT_KEY: LazyLock<Regex> = LazyLock::new(|| {
    let between = format!(r"(?:{QUOTE}|[\])])*(?:[,+-]|{SPACE}|{LINE_BREAK})*");
    pattern(&format!(r"^{between}{QUOTE}?(?<key>[\w.-]+){QUOTE}?{SPACE}*:"))
});

pub(super) fn find(text: &str, found: &mut Vec<Range<usize>>) {
    if !text.contains("Secret") && !text.contains("tringData") {
        return;
    }
    let kinds: Vec<_> = KIND.find_iter(text).map(|kind| kind.start()).collect();
    let mut searched = 0;
    while let Some(data) = DATA.captures_at(text, searched) {
        let field = data.get_match();
        searched = field.end();
        // No other kind has `stringData`.
        if !text[..field.start()].ends_with("meta")
            && (data.name("string").is_some() || is_in_a_secret(text, &kinds, searched))
        {
            searched = add_values(text, field.range(), found);
        }
    }
}

/// Whether the same document has a Secret's kind near this offset. kubectl sorts the fields, so `data` may come first.
fn is_in_a_secret(text: &str, kinds: &[usize], offset: usize) -> bool {
    let next = kinds.partition_point(|kind| *kind < offset);
    let mut nearest = kinds[next.saturating_sub(1)..].iter().take(2);
    nearest.any(|kind| {
        kind.abs_diff(offset) <= MAX_OBJECT && !text[offset.min(*kind)..offset.max(*kind)].contains("\n---")
    })
}

/// Adds the values of the map that follows the field's name, and returns where the map ends.
fn add_values(text: &str, field: Range<usize>, found: &mut Vec<Range<usize>>) -> usize {
    let (start, _, is_on_a_later_line) = skip_to_value(text, field.end);
    let opener = ["{", "map["].into_iter().find(|opener| text[start..].starts_with(opener));
    if opener.is_none() && !is_on_a_later_line {
        return field.end;
    }
    // A map with no braces ends at the first key that is not indented further than its field.
    let field_indent = indentation(text, field.start);
    let mut end = opener.map_or(field.end, |opener| start + opener.len());
    while let Some(entry) = NEXT_KEY.captures(&text[end..]) {
        let key = end + entry.name("key").map_or(0, |key| key.start());
        if opener.is_none() && indentation(text, key) <= field_indent {
            break;
        }
        let value = value_at(text, end + entry.get_match().end(), false);
        if value.form == Form::Bare && value.is_on_a_later_line && text[value.range.end..].starts_with(':') {
            // This key has no value, and what was found is the next key.
            end += entry.get_match().end();
            continue;
        }
        // Bytes in Go's syntax have braces of their own, which do not end the map.
        end = value.range.end
            + usize::from(text[..value.range.start].ends_with('{') && text[value.range.end..].starts_with('}'));
        if !REDACTED.contains(&text[value.range.clone()]) {
            found.push(value.range);
        }
    }
    end
}

/// How far the line that has this offset is indented.
fn indentation(text: &str, offset: usize) -> usize {
    const LONGEST_KEY: usize = 400;
    let mut earlier = (offset.saturating_sub(LONGEST_KEY)..offset).rev();
    earlier.find_map(|at| next_line(text.get(at..)?)).map_or(0, |(indent, _)| indent)
}
