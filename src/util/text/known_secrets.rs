//! Hides the values of dumped Secrets, which a program may have logged in a form that `redact` cannot recognise.
//!
//! Files are read in any order, so a message may have been shortened or partly redacted before its Secret was seen. A cut is a place
//! where text was removed, marked by `…` or `[redacted]`. What is left of a value on either side of a cut is hidden too.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::{REDACTED, printable};

/// Values shorter than this are not hidden, because they are likely to be ordinary words.
pub(crate) const SHORTEST_SECRET: usize = 8;
/// The fewest bytes next to a cut that are taken for part of a value.
const SHORTEST_FRAGMENT: usize = 3;

pub(crate) struct KnownSecrets {
    /// The values, indexed by their first bytes, to find whole values.
    by_start: HashMap<[u8; SHORTEST_SECRET], Vec<Vec<u8>>>,
    /// The values in order, to find the start of a value before a cut.
    forwards: BTreeSet<Vec<u8>>,
    /// The reversed values in order, to find the end of a value after a cut.
    backwards: BTreeSet<Vec<u8>>,
}

impl KnownSecrets {
    pub fn new(values: &[String]) -> Self {
        let forwards: BTreeSet<_> = values.iter().flat_map(|value| spellings(value)).map(String::into_bytes).collect();
        let mut by_start: HashMap<_, Vec<_>> = HashMap::new();
        for value in &forwards {
            if let Some(start) = value.first_chunk() {
                by_start.entry(*start).or_default().push(value.clone());
            }
        }
        Self { by_start, backwards: forwards.iter().map(|value| reversed(value)).collect(), forwards }
    }

    pub fn hide_in(&self, text: &mut String) {
        let mut hidden: Vec<_> = self.whole_values(text.as_bytes()).collect();
        for (at, cut) in text.match_indices('…').chain(text.match_indices(REDACTED)) {
            let end = at + cut.len();
            let length_before = overlap(&text.as_bytes()[..at], &self.forwards);
            let length_after = overlap(&reversed(&text.as_bytes()[end..]), &self.backwards);
            hidden.push(at - length_before..at);
            hidden.push(end..end + length_after);
        }
        hidden.retain(|range| !range.is_empty());
        hidden.sort_by_key(|range| range.start);

        let mut redacted = String::new();
        let mut copied = 0;
        for range in hidden {
            if range.start >= copied {
                redacted.push_str(&text[copied..range.start]);
                redacted.push_str(REDACTED);
            }
            copied = copied.max(range.end);
        }
        *text = redacted + &text[copied..];
    }

    fn whole_values<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        (0..text.len()).filter_map(|at| {
            let candidates = self.by_start.get(text[at..].first_chunk()?)?;
            let longest = candidates.iter().filter(|value| text[at..].starts_with(value)).map(Vec::len).max()?;
            Some(at..at + longest)
        })
    }
}

/// The three forms in which a value can appear in a message: as it is, with its whitespace collapsed, and escaped for a quoted string.
fn spellings(value: &str) -> [String; 3] {
    let collapsed = value.split_whitespace().collect::<Vec<_>>().join(" ");
    let escaped = value.replace('\\', r"\\").replace('"', r#"\""#);
    [value, &collapsed, &escaped].map(|spelling| printable(spelling).into_owned())
}

fn reversed(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().rev().copied().collect()
}

/// The length of the longest suffix of `text` that one of the values starts with.
fn overlap(text: &[u8], values: &BTreeSet<Vec<u8>>) -> usize {
    let starts_a_value = |length: &usize| {
        let suffix = &text[text.len() - length..];
        let from_suffix = (std::ops::Bound::Included(suffix), std::ops::Bound::Unbounded);
        values.range::<[u8], _>(from_suffix).next().is_some_and(|value| value.starts_with(suffix))
    };
    (SHORTEST_FRAGMENT..=text.len()).rev().find(starts_a_value).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;
    use crate::util::text::shorten;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_value_is_hidden_even_after_the_text_was_shortened(
            before in "[a-zé ]{0,40}", value in "[A-ZÄ]{8,60}", after in "[a-zé ]{0,40}", limit in 10usize..120,
        ) {
            let mut text = shorten(&format!("{before}{value}{after}"), limit);
            KnownSecrets::new(&[value]).hide_in(&mut text);
            let longest_left = text.split(|c: char| !c.is_uppercase()).map(str::len).max();
            prop_assert!(longest_left < Some(SHORTEST_FRAGMENT), "{}", text);
        }
    }
}
