//! Turns files as people save them into plain UTF-8.

use std::borrow::Cow;
use std::io::{self, Cursor, Read};
use std::sync::LazyLock;

use regex::bytes::Regex;

/// How much of a file decides what it is.
pub(super) const HEAD: u64 = 8 << 10;
/// The rest of a longer line is skipped.
pub(super) const MAX_LINE: usize = 1 << 20;
const BLOCK: u64 = 128 << 10;

/// XML cannot hold an escape character, so Ginkgo writes U+FFFD in its place.
static COLOUR: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?-u:\x1b\[[0-9;?]*[ -/]*[@-~]|\x1b\(B)|\u{fffd}\[[0-9;]*m").ok());

/// A reader whose first bytes have been looked at.
pub(super) type Peeked<R> = io::Chain<Cursor<Vec<u8>>, R>;

/// What was read before a failure is kept.
pub(super) fn peek<R: Read>(mut reader: R, length: u64) -> (Peeked<R>, Option<io::Error>) {
    let mut head = Vec::new();
    let error = reader.by_ref().take(length).read_to_end(&mut head).err();
    (Cursor::new(head).chain(reader), error)
}

pub(super) fn head<R>(peeked: &Peeked<R>) -> &[u8] {
    peeked.get_ref().0.get_ref()
}

/// Drops a byte order mark, and decodes UTF-16, which PowerShell writes. Other bytes pass as they are.
pub(super) fn utf8<'a, R: Read + 'a>(reader: Peeked<R>) -> Box<dyn Read + 'a> {
    let head = head(&reader);
    let is_wide = |offset| head.len() >= 4 && head.iter().skip(offset).step_by(2).take(16).all(|byte| *byte == 0);
    let mark: &[u8] = match (is_wide(0), is_wide(1)) {
        (true, false) => b"\xfe\xff",
        (false, true) => b"\xff\xfe",
        _ if [&b"\xef\xbb\xbf"[..], b"\xff\xfe", b"\xfe\xff"].iter().any(|mark| head.starts_with(mark)) => b"",
        _ => return Box::new(reader),
    };
    Box::new(
        encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(mark.chain(reader)),
    )
}

/// NULs alone do not make a file binary: a crash leaves a long run of them in a log, and Cluster API's log collector leaves the
/// headers of Docker's exec stream between lines. A binary format has a run in most of its integers, with little between them.
pub(super) fn is_binary(head: &[u8]) -> bool {
    let runs_of_nuls = head.windows(2).filter(|pair| pair[0] != 0 && pair[1] == 0).count();
    let controls = head.iter().filter(|byte| matches!(byte, 1..=8 | 14..=26 | 28..=31)).count();
    let other_bytes = head.iter().filter(|byte| **byte != 0).count();
    (runs_of_nuls > 4 && other_bytes < 16 * runs_of_nuls) || (controls * 50 > head.len() && controls > 4)
}

pub(super) fn uncoloured(text: &[u8]) -> Cow<'_, [u8]> {
    match COLOUR.as_ref().filter(|_| memchr::memchr2(0x1b, 0xef, text).is_some()) {
        Some(colour) => colour.replace_all(text, &b""[..]),
        None => Cow::Borrowed(text),
    }
}

/// Hands over whole lines, many at a time. Returns how many lines were too long, or the error that ended the reading.
pub(super) fn in_blocks(mut reader: impl Read, mut take: impl FnMut(&[u8])) -> io::Result<usize> {
    let (mut block, mut long_lines, mut skipping) = (Vec::new(), 0, false);
    loop {
        let kept = block.len();
        let outcome = reader.by_ref().take(BLOCK).read_to_end(&mut block);
        if skipping {
            let end = memchr::memchr(b'\n', &block[kept..]).map(|end| kept + end);
            block.drain(kept..end.unwrap_or(block.len()));
            skipping = end.is_none();
        }
        if !matches!(outcome, Ok(1..)) {
            take(&uncoloured(&block));
            return outcome.map(|_| long_lines);
        }
        if let Some(end) = memchr::memrchr(b'\n', &block[kept..]).map(|end| kept + end + 1) {
            take(&uncoloured(&block[..end]));
            block.drain(..end);
        } else if block.len() > MAX_LINE && !skipping {
            block.truncate(MAX_LINE);
            (long_lines, skipping) = (long_lines + 1, true);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn read(bytes: &[u8]) -> (Vec<u8>, usize) {
        let mut text = Vec::new();
        let long_lines = in_blocks(utf8(peek(bytes, HEAD).0), |block| text.extend(block)).unwrap();
        (text, long_lines)
    }

    #[test]
    fn a_line_past_the_limit_is_cut_and_the_next_is_read() {
        let (text, long_lines) = read(&[b"a\n", &*vec![b'x'; 3 * MAX_LINE], b"\nb"].concat());
        assert_eq!((text.len(), long_lines), (MAX_LINE + 4, 1));
        assert!(text.ends_with(b"x\nb"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_encoding_and_colour_gives_the_same_text(text in "[ -~]{16}[ -~é世\n]{0,60}") {
            let wide = |mark: &str, bytes: fn(u16) -> [u8; 2]| format!("{mark}{text}").encode_utf16().flat_map(bytes).collect();
            let saved: [Vec<u8>; 6] = [
                format!("\u{feff}{text}").into(),
                format!("\x1b[1;31m{text}\x1b[0m").into(),
                wide("\u{feff}", u16::to_le_bytes),
                wide("\u{feff}", u16::to_be_bytes),
                wide("", u16::to_le_bytes),
                wide("", u16::to_be_bytes),
            ];
            for bytes in saved {
                prop_assert_eq!(read(&bytes).0, text.as_bytes());
            }
        }
    }
}
