//! Finds the literals (fixed strings) of all log patterns in a text at once, ignoring ASCII case. This is a prefilter: it picks the few
//! lines on which the slower regular expressions need to run.

use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

/// Literals are identified by their position in the list given to `new`.
pub(crate) struct LiteralPrefilter {
    literals: Vec<&'static str>,
    /// Small, and fast enough for the short messages that the controller scans.
    nfa: AhoCorasick,
    /// Faster, but it takes megabytes, so it is built only when a log is scanned.
    dfa: OnceLock<AhoCorasick>,
}

fn automaton(literals: &[&str], kind: AhoCorasickKind) -> AhoCorasick {
    #[expect(clippy::expect_used, reason = "only ever given the built-in literals, which the tests compile")]
    AhoCorasick::builder().ascii_case_insensitive(true).kind(Some(kind)).build(literals).expect("the literals fit")
}

impl LiteralPrefilter {
    pub fn new(literals: Vec<&'static str>) -> Self {
        Self { nfa: automaton(&literals, AhoCorasickKind::ContiguousNFA), dfa: OnceLock::new(), literals }
    }

    /// The offset of each line that has a literal, in order.
    pub fn lines_with_a_literal(&self, text: &[u8]) -> Vec<usize> {
        let dfa = self.dfa.get_or_init(|| automaton(&self.literals, AhoCorasickKind::DFA));
        lines_with_a_match(text, |from| Some(from + dfa.find(&text[from..])?.start()))
    }

    /// Calls `found` with each literal in the text and its offset.
    pub fn for_each_literal(&self, text: &[u8], mut found: impl FnMut(usize, usize)) {
        for literal in self.dfa.get().unwrap_or(&self.nfa).find_overlapping_iter(text) {
            found(literal.pattern().as_usize(), literal.start());
        }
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
