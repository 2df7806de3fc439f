//! Finds the literals (fixed strings) of all log patterns in a text at once, ignoring ASCII case. This is a prefilter: it picks the few
//! lines on which the slower regular expressions need to run.
//!
//! With hundreds of literals, Aho-Corasick has no vectorised search and walks every byte through a table of megabytes.
//! `SampledSearch` instead hashes eight bytes at every fourth position, which is about three times as fast on logs
//! (docs/performance.md). It cannot find very short literals, so those are left to Aho-Corasick.

use std::ops::ControlFlow;

use aho_corasick::AhoCorasick;

/// The length of a chunk, which is the run of bytes that is hashed at one time.
const CHUNK: usize = 8;
/// The distance between the positions at which a chunk of the text is hashed.
const STRIDE: usize = 4;
/// The length of a window. Wherever this many consecutive bytes lie in a text, one of the hashed chunks is wholly inside them.
const WINDOW: usize = CHUNK + STRIDE - 1;
/// A literal that is shorter than a window is padded with any byte on either side.
const SHORTEST_SAMPLED: usize = WINDOW - 2;
/// The text is read in blocks of this size, with one bounds check for each.
const BLOCK: usize = 64;
const HASH_BITS: u32 = 19;
const HASHES: usize = 1 << HASH_BITS;
/// The number of hash table buckets, which is about one for each indexed chunk.
const BUCKETS: usize = 4096;
/// Setting this bit makes an ASCII letter lower case. It merges some other bytes too, which the final comparison tells apart.
const LOWER_CASE_BIT: u8 = 0x20;

/// Literals are identified by their position in the list given to `new`.
pub(super) struct LiteralPrefilter {
    long: SampledSearch,
    /// `None` if no literal is too short for `long`.
    short: Option<AhoCorasick>,
    short_ids: Vec<usize>,
}

impl LiteralPrefilter {
    pub fn new(literals: Vec<&'static str>) -> Self {
        let short_ids: Vec<_> = (0..literals.len()).filter(|id| literals[*id].len() < SHORTEST_SAMPLED).collect();
        let mut short = None;
        if !short_ids.is_empty() {
            short = AhoCorasick::builder()
                .ascii_case_insensitive(true)
                .build(short_ids.iter().map(|id| literals[*id]))
                .ok();
        }
        Self { long: SampledSearch::new(literals), short, short_ids }
    }

    /// The offset of each line that has a literal, in no particular order.
    pub fn lines_with_a_literal(&self, text: &[u8]) -> Vec<usize> {
        let mut starts = lines_with_a_match(text, |from| {
            self.long.search(&text[from..], |_, offset| ControlFlow::Break(from + offset))
        });
        if let Some(short) = &self.short {
            starts.extend(lines_with_a_match(text, |from| Some(from + short.find(&text[from..])?.start())));
        }
        starts
    }

    /// Calls `found` with each literal in the text and its offset.
    pub fn for_each_literal(&self, text: &[u8], mut found: impl FnMut(usize, usize)) {
        self.long.search::<()>(text, |id, offset| {
            found(id, offset);
            ControlFlow::Continue(())
        });
        for literal in self.short.iter().flat_map(|short| short.find_overlapping_iter(text)) {
            found(self.short_ids[literal.pattern().as_usize()], literal.start());
        }
    }
}

/// The offset of each line with a match. `find` gives the first match from an offset on.
pub(super) fn lines_with_a_match(text: &[u8], find: impl Fn(usize) -> Option<usize>) -> Vec<usize> {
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

/// Indexes the chunks of one window of each literal. A text that has the literal then has one of those chunks at a hashed position.
struct SampledSearch {
    literals: Vec<&'static [u8]>,
    /// For each hash, whether an indexed chunk has it.
    is_indexed: Vec<bool>,
    buckets: Vec<Vec<IndexedChunk>>,
}

#[derive(Clone, Copy, PartialEq)]
struct IndexedChunk {
    chunk: u64,
    literal: usize,
    /// The distance from the start of the chunk to the end of the literal.
    to_end: usize,
}

fn lower_case(chunk: [u8; CHUNK]) -> u64 {
    u64::from_le_bytes(chunk) | u64::from_le_bytes([LOWER_CASE_BIT; CHUNK])
}

/// Fibonacci hashing.
fn hash(chunk: u64) -> usize {
    (chunk.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - HASH_BITS)) as usize
}

fn chunks(text: &[u8]) -> impl Iterator<Item = u64> {
    text.array_windows().map(|chunk| lower_case(*chunk))
}

/// The windows to index for a literal, each with the distance from its start to the literal's end.
///
/// `frequency` counts each hash among all the literals, which are the only sample of log text at hand.
fn windows_to_index(literal: &[u8], frequency: &[u8]) -> Vec<(Vec<u8>, usize)> {
    // Logs are mostly keys and names, so a chunk within one word is taken to be this much commoner than one across words.
    const ONE_WORD_WEIGHT: u32 = 4;
    let chunk_frequency = |chunk: &[u8; CHUNK]| {
        let weight = if chunk[1..CHUNK - 1].contains(&b' ') { 1 } else { ONE_WORD_WEIGHT };
        u32::from(frequency[hash(lower_case(*chunk))]) * weight
    };
    let rarest = literal
        .windows(WINDOW)
        .enumerate()
        .min_by_key(|(_, window)| window.array_windows().map(chunk_frequency).sum::<u32>());
    if let Some((start, window)) = rarest {
        return vec![(window.to_vec(), literal.len() - start)];
    }
    let padded = |byte| [&[byte], literal, &[byte]].concat().into_iter().take(WINDOW).collect();
    (0..=u8::MAX).filter(|byte| byte & LOWER_CASE_BIT != 0).map(|byte| (padded(byte), literal.len() + 1)).collect()
}

impl SampledSearch {
    fn new(literals: Vec<&'static str>) -> Self {
        let literals: Vec<_> = literals.into_iter().map(str::as_bytes).collect();
        let mut frequency = vec![0_u8; HASHES];
        for hash in literals.iter().flat_map(|literal| chunks(literal)).map(hash) {
            frequency[hash] = frequency[hash].saturating_add(1);
        }
        let mut search =
            Self { literals: Vec::new(), is_indexed: vec![false; HASHES], buckets: vec![Vec::new(); BUCKETS] };
        for (literal, text) in literals.iter().enumerate().filter(|(_, text)| text.len() >= SHORTEST_SAMPLED) {
            for (window, to_end) in windows_to_index(text, &frequency) {
                for (offset, chunk) in chunks(&window).enumerate() {
                    search.index(IndexedChunk { chunk, literal, to_end: to_end - offset });
                }
            }
        }
        Self { literals, ..search }
    }

    fn index(&mut self, entry: IndexedChunk) {
        self.is_indexed[hash(entry.chunk)] = true;
        let bucket = &mut self.buckets[hash(entry.chunk) % BUCKETS];
        if !bucket.contains(&entry) {
            bucket.push(entry);
        }
    }

    /// Calls `found` with each literal in the text and its offset, nearly in order, until `found` breaks.
    fn search<T>(&self, text: &[u8], mut found: impl FnMut(usize, usize) -> ControlFlow<T>) -> Option<T> {
        // Arrays of known length spare the inner loop its bounds checks.
        let is_indexed = self.is_indexed.first_chunk::<HASHES>()?;
        let mut last_block = [0; BLOCK + CHUNK];
        for from in (0..text.len()).step_by(BLOCK) {
            let rest = &text[from..];
            let block = if let Some(block) = rest.first_chunk() {
                block
            } else {
                last_block[..rest.len()].copy_from_slice(rest);
                &last_block
            };
            for offset in (0..BLOCK / STRIDE).map(|step| step * STRIDE) {
                let chunk = lower_case(*block[offset..].first_chunk()?);
                if is_indexed[hash(chunk)]
                    && let ControlFlow::Break(outcome) = self.confirm(text, from + offset, chunk, &mut found)
                {
                    return Some(outcome);
                }
            }
        }
        None
    }

    /// Compares the text around a chunk with each literal that has that chunk.
    #[cold]
    fn confirm<T>(
        &self,
        text: &[u8],
        offset: usize,
        chunk: u64,
        found: &mut impl FnMut(usize, usize) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        for entry in self.buckets[hash(chunk) % BUCKETS].iter().filter(|entry| entry.chunk == chunk) {
            let literal = self.literals[entry.literal];
            let end = offset + entry.to_end;
            if let Some(start) = end.checked_sub(literal.len())
                && text.get(start..end).is_some_and(|candidate| candidate.eq_ignore_ascii_case(literal))
            {
                found(entry.literal, start)?;
            }
        }
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const LITERALS: [&str; 6] = ["aaaaaaaaa", "e f", "[a] b c d", "b c d e f g h", "{a}", "aaaa b c d"];

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn literals_of_any_length_are_found_as_aho_corasick_finds_them(text in r"(aaaa|A|\[a\]|\{a\}| b c d| B C D| e f g h|é|\n){0,40}") {
            let oracle = AhoCorasick::builder().ascii_case_insensitive(true).build(LITERALS).unwrap();
            let mut expected: Vec<_> = oracle.find_overlapping_iter(&text).map(|it| (it.pattern().as_usize(), it.start())).collect();
            let prefilter = LiteralPrefilter::new(LITERALS.into());
            let mut found = Vec::new();
            prefilter.for_each_literal(text.as_bytes(), |literal, offset| found.push((literal, offset)));
            expected.sort_unstable();
            found.sort_unstable();
            prop_assert_eq!(&found, &expected);

            let lines: BTreeSet<_> = expected.iter().map(|(_, offset)| text[..*offset].rfind('\n').map_or(0, |end| end + 1)).collect();
            prop_assert_eq!(BTreeSet::from_iter(prefilter.lines_with_a_literal(text.as_bytes())), lines);
        }
    }
}
