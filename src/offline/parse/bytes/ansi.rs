//! Removes ANSI colour codes from text, and keeps every line in its place.

use std::borrow::Cow;
use std::sync::LazyLock;

use anstream::adapter::strip_bytes;
use regex::bytes::Regex;

const ESCAPE: u8 = 0x1b;
/// The first byte of U+FFFD in UTF-8.
const REPLACEMENT_START: u8 = 0xef;

/// XML cannot hold an escape character, so Ginkgo writes U+FFFD in its place.
static GINKGO_COLOUR: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\u{fffd}\[[0-9;]*m").ok());

pub(crate) fn strip_colours(text: &[u8]) -> Cow<'_, [u8]> {
    // Most logs have no colours, and this search is much faster than a copy.
    if memchr::memchr2(ESCAPE, REPLACEMENT_START, text).is_none() {
        return Cow::Borrowed(text);
    }
    let text = match &*GINKGO_COLOUR {
        Some(colour) => colour.replace_all(text, &b""[..]),
        None => Cow::Borrowed(text),
    };
    if memchr::memchr(ESCAPE, &text).is_none() {
        return text;
    }
    Cow::Owned(strip_escape_sequences(&text))
}

/// anstream acts as a terminal does, so a sequence that was cut off would swallow text from the lines after it. It is therefore
/// given one sequence at a time, with no more than the rest of that line.
fn strip_escape_sequences(mut text: &[u8]) -> Vec<u8> {
    let mut stripped = Vec::with_capacity(text.len());
    while let Some(start) = memchr::memchr(ESCAPE, text) {
        stripped.extend_from_slice(&text[..start]);
        let after_escape = &text[start + 1..];
        let length = 1 + memchr::memchr2(ESCAPE, b'\n', after_escape).unwrap_or(after_escape.len());
        let (piece, rest) = text[start..].split_at(length);
        // Other sequences, such as `ESC ]`, set no colour, and hide all text up to a terminator that may never come.
        if matches!(after_escape.first(), Some(b'[' | b'(')) {
            for printable in strip_bytes(piece) {
                stripped.extend_from_slice(printable);
            }
        } else {
            stripped.extend_from_slice(piece);
        }
        text = rest;
    }
    stripped.extend_from_slice(text);
    stripped
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::offline::parse::bytes::decode::count_newlines;
    use crate::testing::seeded;

    #[test]
    fn colours_are_removed_and_an_unfinished_sequence_hides_no_text() {
        for (text, expected) in [
            ("\x1b[1;31m\té世\x1b(B\x1b[m\r\n", "\té世\r\n"),
            ("\u{fffd}[38;5;9mFAILED\u{fffd}[0m \u{fffd}", "FAILED \u{fffd}"),
            ("a\x1b[3\n12 errors", "a\n12 errors"),
            ("a\x1b]error\nnext\x1b", "a\x1b]error\nnext\x1b"),
        ] {
            assert_eq!(String::from_utf8_lossy(&strip_colours(text.as_bytes())), expected);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn line_numbers_never_shift(text in prop::collection::vec(prop::sample::select(&b"\x1b[](P3;m\n\0\xc3\xff"[..]), 0..40)) {
            prop_assert_eq!(count_newlines(&strip_colours(&text)), count_newlines(&text));
        }
    }
}
