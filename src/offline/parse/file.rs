//! Detects the format of one file from its first bytes, and passes the file to the reader for that format.

use std::io::{self, Read};
use std::sync::Arc;

use super::ansi::strip_colours;
use super::decode::{HEAD, UTF16_ADVICE, head, is_binary, peek, utf8};
use super::evidence::{Evidence, Source};
use super::{documents, junit, line, log, prow, recording};
use crate::rules::RuleSet;

/// JUnit, YAML and JSON are parsed in memory.
const MAX_DOCUMENT: u64 = 128 << 20;

pub(super) fn read(source: &Arc<Source>, reader: &mut dyn Read, rules: &Arc<RuleSet>) -> Evidence {
    let mut evidence = Evidence { files: 1, ..Evidence::default() };
    if let Err(error) = read_into(source, reader, rules, &mut evidence) {
        evidence.gaps.push(format!("{}: {error}", source.path));
    }
    evidence.recognised = evidence.recognised.min(1);
    // A run has thousands of files with one object each.
    evidence.objects.shrink_to_fit();
    evidence.match_spans.shrink_to_fit();
    evidence
}

fn read_into(
    source: &Arc<Source>,
    reader: &mut dyn Read,
    rules: &Arc<RuleSet>,
    evidence: &mut Evidence,
) -> io::Result<()> {
    let (reader, mut read_error) = peek(utf8(reader), HEAD);
    if is_binary(head(&reader)) {
        if source.named_by_user || skipping_loses_evidence(&source.path, head(&reader)) {
            return Err(io::Error::other(format!("not text, gzip, tar or zip; {UTF16_ADVICE}")));
        }
        evidence.files = 0;
        evidence.files_binary = 1;
        return Ok(());
    }

    let start = plain_text(head(&reader));
    if !start.trim().is_empty() {
        evidence.files_with_text = 1;
    } else if junit::is_named_like_junit(source) {
        junit::note_cut_off(source, 1, evidence);
    }
    if start.trim().contains('\r') && !start.contains('\n') {
        let reason = "lines that end with CR alone are counted as one line; save the file with LF or CRLF line ends";
        evidence.gaps.push(format!("{}: {reason}", source.path));
    }

    let is_junit = junit::looks_like_junit(&start);
    if recording::looks_like_recording(&start) {
        recording::replay(source, reader, rules, evidence)?;
    } else if is_junit || prow::is_job_file(source) || documents::looks_like_objects(&start) {
        let (whole, later_error) = peek(reader, MAX_DOCUMENT);
        if head(&whole).len() as u64 == MAX_DOCUMENT {
            return Err(io::Error::other(format!("XML, YAML or JSON of over {} MiB; split it", MAX_DOCUMENT >> 20)));
        }
        read_error = read_error.or(later_error);
        let text = plain_text(head(&whole));
        drop(whole);
        if is_junit {
            junit::read(source, &text, rules, evidence);
        } else if !(prow::is_job_file(source) && prow::read(source, &text, evidence)) {
            documents::read(source, &text, rules, evidence);
        }
    } else {
        log::read(source, 1, reader, rules, evidence)?;
    }
    read_error.map_or(Ok(()), Err)
}

/// Whether skipping this binary file loses evidence: it is a damaged log, an archive in a format that deflake cannot open, or
/// text in an unsupported encoding. A node's binary journal is no loss, because the suite and kind also export it as text.
fn skipping_loses_evidence(path: &str, head: &[u8]) -> bool {
    let extensions = ["log", "txt", "xml", "yaml", "yml", "json", "xz", "zst", "bz2", "7z"];
    let has_known_extension =
        path.trim_end_matches(".gz").rsplit_once('.').is_some_and(|(_, extension)| extensions.contains(&extension));
    let is_text_with_nuls = head.iter().all(|byte| *byte == 0 || byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    has_known_extension || is_text_with_nuls
}

/// The text without colours, and without the timestamp that a CI system may have put before each line.
fn plain_text(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&strip_colours(bytes)).into_owned();
    line::strip_ci_prefixes(text)
}
