//! Turns a file's bytes into UTF-8 text, and hands the text over in blocks of whole lines.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::LazyLock;

use encoding_rs_io::DecodeReaderBytesBuilder;

use regex::bytes::Regex;

use super::ansi::strip_colours;

/// How many bytes at the start of a file are used to detect its format.
pub(crate) const FORMAT_DETECTION_BYTES: u64 = 8 << 10;
/// The rest of a longer line is skipped.
pub(crate) const MAX_LINE: usize = 1 << 20;
const BLOCK: u64 = 128 << 10;

/// Text can have this many stray control characters, or runs of NULs, however short it is.
const MAX_STRAY_BYTES: usize = 4;
/// Text has at least this many bytes for each run of NULs, and for each control character.
const MIN_BYTES_PER_NUL_RUN: usize = 16;
const MIN_BYTES_PER_CONTROL: usize = 50;

pub(crate) const UTF16_ADVICE: &str = "if it is UTF-16 without a byte order mark, save it as UTF-8";

/// A reader whose first bytes are buffered, so that `head` can show them before they are read.
pub(crate) type Peeked<R> = io::Chain<Cursor<Vec<u8>>, R>;

/// Buffers up to `length` bytes. If reading fails, the bytes before the error are kept.
pub(crate) fn peek<R: Read>(mut reader: R, length: u64) -> (Peeked<R>, Option<io::Error>) {
    let mut head = Vec::new();
    let error = reader.by_ref().take(length).read_to_end(&mut head).err();
    (Cursor::new(head).chain(reader), error)
}

/// The bytes that `peek` buffered.
pub(crate) fn head<R>(peeked: &Peeked<R>) -> &[u8] {
    let (buffer, _) = peeked.get_ref();
    buffer.get_ref()
}

/// Drops a byte order mark, and decodes UTF-16 that has one, as PowerShell writes it. Other bytes pass unchanged.
pub(crate) fn utf8(reader: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader)
}

/// Opens a file for reading as UTF-8, and fails if it is not text.
pub(crate) fn open_text_file(path: &Path) -> io::Result<impl Read + use<>> {
    let (reader, error) = peek(utf8(File::open(path)?), FORMAT_DETECTION_BYTES);
    if let Some(error) = error {
        return Err(error);
    }
    if is_binary(head(&reader)) {
        return Err(io::Error::other(format!("the file is not text; {UTF16_ADVICE}")));
    }
    Ok(reader)
}

/// Reads a whole text file of up to `limit` bytes.
pub(crate) fn read_text_file(path: &Path, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    open_text_file(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("it is over {} MiB", limit >> 20)));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Whether the file has one of these strings, or could have: it is packed, not in UTF-8, or cannot be read.
pub(crate) fn may_contain(file: impl Read, literals: &aho_corasick::AhoCorasick) -> bool {
    let (reader, error) = peek(file, FORMAT_DETECTION_BYTES);
    if error.is_some() || is_binary(head(&reader)) {
        return true;
    }
    let mut is_found = false;
    let outcome = in_blocks(reader, |block| is_found = is_found || literals.is_match(block));
    is_found || outcome.is_err()
}

/// NULs alone do not make a file binary: a crash leaves a long run of them in a log, and Cluster API's log collector leaves the
/// headers of Docker's exec stream between lines. A binary format has many runs of NULs, with few bytes between them.
pub(crate) fn is_binary(head: &[u8]) -> bool {
    let nul_runs = head.windows(2).filter(|pair| pair[0] != 0 && pair[1] == 0).count();
    let other_bytes = head.iter().filter(|byte| **byte != 0).count();
    let controls = head.iter().filter(|byte| is_unusual_control(**byte)).count();
    let has_many_nul_runs = nul_runs > MAX_STRAY_BYTES && other_bytes < MIN_BYTES_PER_NUL_RUN * nul_runs;
    let has_many_controls = controls > MAX_STRAY_BYTES && head.len() < MIN_BYTES_PER_CONTROL * controls;
    has_many_nul_runs || has_many_controls
}

/// Whether the byte is a control character other than NUL, whitespace, and what programs send to a terminal: bell, backspace and escape.
fn is_unusual_control(byte: u8) -> bool {
    matches!(byte, 0x01..=0x06 | 0x0e..=0x1a | 0x1c..=0x1f)
}

/// Cluster API's log collector copies a node's logs out of `docker exec` with the stream's 8-byte headers, which fall anywhere in a line.
/// A header is the stream's number, three NULs and the frame's length.
fn strip_stream_headers(text: &[u8]) -> Cow<'_, [u8]> {
    static HEADER: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"(?s-u)[\x01\x02]\x00{5}..").ok());
    match &*HEADER {
        Some(header) if memchr::memchr(0, text).is_some() => header.replace_all(text, &b""[..]),
        _ => Cow::Borrowed(text),
    }
}

/// Text that is copied from a web page or a chat has no-break spaces, in its indentation above all.
fn plain_spaces(text: &[u8]) -> Cow<'_, [u8]> {
    static NO_BREAK_SPACE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\u{a0}").ok());
    NO_BREAK_SPACE.as_ref().map_or(Cow::Borrowed(text), |space| space.replace_all(text, &b" "[..]))
}

pub(crate) fn count_newlines(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

/// Calls `on_block` with whole lines, many at a time, without colours. Returns how many lines were cut at `MAX_LINE`.
pub(crate) fn in_blocks(mut reader: impl Read, mut on_block: impl FnMut(&[u8])) -> io::Result<usize> {
    let mut hand_over = |lines: &[u8]| on_block(&plain_spaces(&strip_colours(&strip_stream_headers(lines))));
    let mut block = Vec::new();
    let mut long_lines = 0;
    let mut is_skipping_line = false;
    loop {
        // The block starts with the unfinished last line of the previous read.
        let carried = block.len();
        let bytes_read = reader.by_ref().take(BLOCK).read_to_end(&mut block);
        if is_skipping_line {
            if let Some(newline) = memchr::memchr(b'\n', &block[carried..]) {
                block.drain(carried..carried + newline);
                is_skipping_line = false;
            } else {
                block.truncate(carried);
            }
        }
        if matches!(bytes_read, Ok(0) | Err(_)) {
            hand_over(&block);
            return bytes_read.map(|_| long_lines);
        }
        if let Some(newline) = memchr::memrchr(b'\n', &block[carried..]) {
            let end = carried + newline + 1;
            hand_over(&block[..end]);
            block.drain(..end);
        } else if block.len() > MAX_LINE && !is_skipping_line {
            block.truncate(MAX_LINE);
            long_lines += 1;
            is_skipping_line = true;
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
        let long_lines = in_blocks(utf8(bytes), |block| text.extend(block)).unwrap();
        (text, long_lines)
    }

    fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(to_bytes).collect()
    }

    #[test]
    fn a_line_past_the_limit_is_cut_and_the_next_is_read() {
        let (text, long_lines) = read(&[b"a\n", &*vec![b'x'; 3 * MAX_LINE], b"\nb"].concat());
        assert_eq!((text.len(), long_lines), (MAX_LINE + 4, 1));
        assert!(text.ends_with(b"x\nb"));
    }

    #[test]
    fn a_log_whose_lines_each_rub_out_their_prefix_is_text() {
        let chainsaws = format!("    l.go:52: {}| 13:14:43 | cart | CREATE | OK\n", "\x08".repeat(9));
        assert!(!is_binary(chainsaws.repeat(50).as_bytes()));
    }

    #[test]
    fn utf16_without_a_byte_order_mark_is_refused_with_advice() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            std::fs::write(&file, utf16("\u{feff}rules: []\n", to_bytes)).unwrap();
            assert_eq!(read_text_file(file.path(), 100).unwrap(), "rules: []\n");
            std::fs::write(&file, utf16("rules: []\n", to_bytes)).unwrap();
            assert!(read_text_file(file.path(), 100).unwrap_err().to_string().contains(UTF16_ADVICE));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_encoding_and_colour_gives_the_same_text(text in "[ -~é世\n]{1,76}") {
            let with_bom = format!("\u{feff}{text}");
            let saved: [Vec<u8>; 6] = [
                text.clone().into(),
                text.replace(' ', "\u{a0}").into(),
                format!("\x1b[1;31m{text}\x1b[0m").into(),
                utf16(&with_bom, u16::to_le_bytes),
                utf16(&with_bom, u16::to_be_bytes),
                with_bom.into(),
            ];
            for bytes in saved {
                prop_assert_eq!(read(&bytes).0, text.as_bytes());
            }
        }
    }
}
