//! Finds the literals (fixed strings) of all log patterns in a text at once, ignoring ASCII case. This is a prefilter: it picks the few
//! lines on which the slower regular expressions need to run.

use std::sync::OnceLock;

use aho_corasick::automaton::Automaton;
use aho_corasick::dfa::DFA;
use aho_corasick::nfa::contiguous::NFA;
use aho_corasick::{Anchored, Input, Match};

/// Each step of an automaton waits for the memory read of the step before. A processor overlaps those waits if it is given several
/// parts of the text at once.
const LANES: usize = 6;

/// Literals are identified by their position in the list given to `new`.
pub(crate) struct LiteralPrefilter {
    literals: Vec<&'static str>,
    /// Small, and fast enough for the short messages that the controller scans.
    nfa: NFA,
    /// Faster, but it takes megabytes, so it is built only when a log is scanned.
    dfa: OnceLock<DFA>,
}

#[expect(clippy::expect_used, reason = "only ever given the built-in literals, which the tests compile and search for")]
impl LiteralPrefilter {
    pub fn new(literals: Vec<&'static str>) -> Self {
        let nfa = NFA::builder().ascii_case_insensitive(true).build(&literals).expect("the literals fit");
        Self { nfa, dfa: OnceLock::new(), literals }
    }

    /// The offset of each line that has a literal, in order.
    pub fn lines_with_a_literal(&self, text: &[u8]) -> Vec<usize> {
        let build = || DFA::builder().ascii_case_insensitive(true).build(&self.literals).expect("the literals fit");
        let dfa = self.dfa.get_or_init(build);
        let start = dfa.start_state(Anchored::No).expect("it is built for unanchored searches");
        // Each lane goes on into the next one, for the literals that lie across their border.
        let stride = text.len().div_ceil(LANES);
        let length = (stride + dfa.max_pattern_len()).min(text.len());
        let offsets: [usize; LANES] = std::array::from_fn(|lane| (lane * stride).min(text.len() - length));
        let lanes = offsets.map(|offset| &text[offset..][..length]);
        let (mut states, mut ends) = ([start; LANES], Vec::new());
        for position in 0..length {
            for ((state, lane), offset) in states.iter_mut().zip(lanes).zip(offsets) {
                *state = dfa.next_state(Anchored::No, *state, lane[position]);
                if dfa.is_match(*state) {
                    ends.push(offset + position);
                }
            }
        }
        ends.sort_unstable();
        lines_with_a_match(text, |from| ends.get(ends.partition_point(|end| *end < from)).copied())
    }

    /// Calls `found` with each literal in the text and its offset.
    pub fn for_each_literal(&self, text: &[u8], mut found: impl FnMut(usize, usize)) {
        let report = |literal: Match| found(literal.pattern().as_usize(), literal.start());
        match self.dfa.get() {
            Some(dfa) => dfa.try_find_overlapping_iter(Input::new(text)).map(|literals| literals.for_each(report)),
            None => self.nfa.try_find_overlapping_iter(Input::new(text)).map(|literals| literals.for_each(report)),
        }
        .expect("both are built for overlapping searches");
    }
}

/// The offset of each line with a match. `find` gives the first match from an offset on.
pub(crate) fn lines_with_a_match(text: &[u8], find: impl Fn(usize) -> Option<usize>) -> Vec<usize> {
    let mut starts = Vec::new();
    let mut from = 0;
    while from < text.len()
        && let Some(offset) = find(from)
    {
        starts.push(memchr::memrchr(b'\n', &text[..offset]).map_or(0, |end| end + 1));
        from = memchr::memchr(b'\n', &text[offset..]).map_or(text.len(), |end| offset + end + 1);
    }
    starts
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_literal_is_found_wherever_the_lanes_meet(text in "(no space|DISK full|disk|no |x{1,40}|\n){0,40}") {
            let has_one = |line: &str| line.to_lowercase().contains("no space") || line.to_lowercase().contains("disk full");
            let lines = text.split_inclusive('\n').scan(0, |end, line| Some((std::mem::replace(end, *end + line.len()), line)));
            let expected: Vec<_> = lines.filter(|(_, line)| has_one(line)).map(|(start, _)| start).collect();
            prop_assert_eq!(LiteralPrefilter::new(vec!["no space", "disk full"]).lines_with_a_literal(text.as_bytes()), expected);
        }
    }
}
