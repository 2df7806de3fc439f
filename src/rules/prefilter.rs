//! Finds many literals at once, in any case.
//!
//! With hundreds of literals, Aho-Corasick has no vectorised search and walks every byte through a large table. This looks up
//! eight bytes, a gram, at every fourth position, and no lookup waits for the one before.

use std::ops::ControlFlow;

const GRAM: usize = 8;
const STRIDE: usize = 4;
/// Wherever a stretch this long lies, one of the grams that are looked up is inside it.
const STRETCH: usize = GRAM + STRIDE - 1;
/// A needle that is shorter than a stretch borrows a byte from either side.
const SHORTEST_NEEDLE: usize = STRETCH - 2;
/// So many bytes share one bounds check.
const RUN: usize = 64;
const HASH_BITS: u32 = 19;
const SLOTS: usize = 1 << HASH_BITS;
/// About one for each gram.
const LISTS: usize = 4096;

pub(super) struct LiteralPrefilter {
    needles: Vec<&'static [u8]>,
    /// For each hash, whether a needle has a gram with it.
    slots: Vec<bool>,
    owners: Vec<Vec<Owner>>,
}

#[derive(Clone, Copy, PartialEq)]
struct Owner {
    gram: u64,
    needle: usize,
    /// From the gram's start to the needle's end.
    reach: usize,
}

/// Setting this bit makes letters lower case. It merges some other bytes too, which the final comparison tells apart.
fn folded(gram: [u8; GRAM]) -> u64 {
    u64::from_le_bytes(gram) | 0x2020_2020_2020_2020
}

fn slot(gram: u64) -> usize {
    (gram.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - HASH_BITS)) as usize
}

fn grams(text: &[u8]) -> impl Iterator<Item = u64> {
    text.array_windows().map(|gram| folded(*gram))
}

/// The stretches to look for in a needle's stead, each with its reach.
fn stretches(needle: &[u8], uses: &[u8]) -> Vec<(Vec<u8>, usize)> {
    // The needles are a sample of what logs say. Logs are mostly keys and names, so a gram that spans words is rarer.
    let commonness = |(_, stretch): &(usize, &[u8])| {
        let of_gram = |gram: &[u8; GRAM]| {
            u32::from(uses[slot(folded(*gram))]) * if gram[1..GRAM - 1].contains(&b' ') { 1 } else { 4 }
        };
        stretch.array_windows().map(of_gram).sum::<u32>()
    };
    if let Some((start, stretch)) = needle.windows(STRETCH).enumerate().min_by_key(commonness) {
        return vec![(stretch.to_vec(), needle.len() - start)];
    }
    let padded = |byte| [&[byte], needle, &[byte]].concat().into_iter().take(STRETCH).collect();
    (0..=u8::MAX).filter(|byte| byte & 0x20 != 0).map(|byte| (padded(byte), needle.len() + 1)).collect()
}

impl LiteralPrefilter {
    pub fn new(needles: impl IntoIterator<Item = &'static str>) -> Self {
        let needles: Vec<_> = needles.into_iter().map(str::as_bytes).collect();
        debug_assert_eq!(needles.iter().find(|needle| needle.len() < SHORTEST_NEEDLE), None, "too short to be found");
        let mut uses = vec![0_u8; SLOTS];
        for slot in needles.iter().flat_map(|needle| grams(needle)).map(slot) {
            uses[slot] = uses[slot].saturating_add(1);
        }
        let mut sieve = Self { needles: Vec::new(), slots: vec![false; SLOTS], owners: vec![Vec::new(); LISTS] };
        for (needle, text) in needles.iter().enumerate() {
            for (stretch, reach) in stretches(text, &uses) {
                for (offset, gram) in grams(&stretch).enumerate() {
                    sieve.add(Owner { gram, needle, reach: reach - offset });
                }
            }
        }
        Self { needles, ..sieve }
    }

    fn add(&mut self, owner: Owner) {
        self.slots[slot(owner.gram)] = true;
        let owners = &mut self.owners[slot(owner.gram) % LISTS];
        if !owners.contains(&owner) {
            owners.push(owner);
        }
    }

    /// Calls `found` with each needle in the text and its start, nearly in order, until that breaks.
    pub fn search<T>(&self, text: &[u8], mut found: impl FnMut(usize, usize) -> ControlFlow<T>) -> Option<T> {
        // Known lengths spare the inner loop its bounds checks.
        let slots = self.slots.first_chunk::<SLOTS>()?;
        let mut tail = [0; RUN + GRAM];
        for from in (0..text.len()).step_by(RUN) {
            let rest = &text[from..];
            let run = if let Some(run) = rest.first_chunk() {
                run
            } else {
                tail[..rest.len()].copy_from_slice(rest);
                &tail
            };
            for offset in (0..RUN / STRIDE).map(|step| step * STRIDE) {
                let gram = folded(*run[offset..].first_chunk()?);
                if slots[slot(gram)]
                    && let ControlFlow::Break(outcome) = self.confirm(text, from + offset, gram, &mut found)
                {
                    return Some(outcome);
                }
            }
        }
        None
    }

    #[cold]
    fn confirm<T>(
        &self,
        text: &[u8],
        at: usize,
        gram: u64,
        found: &mut impl FnMut(usize, usize) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        for owner in self.owners[slot(gram) % LISTS].iter().filter(|owner| owner.gram == gram) {
            let (needle, end) = (self.needles[owner.needle], at + owner.reach);
            let is_there = |start: &usize| text.get(*start..end).is_some_and(|it| it.eq_ignore_ascii_case(needle));
            if let Some(start) = end.checked_sub(needle.len()).filter(is_there) {
                found(owner.needle, start)?;
            }
        }
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use aho_corasick::AhoCorasick;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const NEEDLES: [&str; 4] = ["aaaaaaaaa", "[a] b c d", "b c d e f g h", "aaaa b c d"];

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn it_finds_what_aho_corasick_finds(text in r"(aaaa|A|\[a\]|\{a\}| b c d| B C D| e f g h|é|\n){0,40}") {
            let oracle = AhoCorasick::builder().ascii_case_insensitive(true).build(NEEDLES).unwrap();
            let mut expected: Vec<_> = oracle.find_overlapping_iter(&text).map(|it| (it.pattern().as_usize(), it.start())).collect();
            let mut found = Vec::new();
            LiteralPrefilter::new(NEEDLES).search::<()>(text.as_bytes(), |needle, start| {
                found.push((needle, start));
                ControlFlow::Continue(())
            });
            expected.sort_unstable();
            found.sort_unstable();
            prop_assert_eq!(found, expected);
        }
    }
}
