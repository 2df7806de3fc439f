//! Detects the format of one file from its first bytes, and passes the file to the reader for that format.

use std::io::{self, Read};
use std::sync::Arc;

use super::ansi::strip_colours;
use super::decode::{FORMAT_DETECTION_BYTES, UTF16_ADVICE, head, is_binary, peek, utf8};
use super::parsed::{ParsedArtifacts, Source};
use super::{clusterctl_describe, documents, ginkgo_json, go_test_json, junit, log, prow, recording};
use crate::facts::logs::strip_ci_prefixes;
use crate::rules::RuleSet;

/// JUnit, YAML and JSON are parsed in memory.
const MAX_DOCUMENT: u64 = 128 << 20;

pub(super) fn read(source: &Arc<Source>, reader: &mut dyn Read, rules: &Arc<RuleSet>) -> ParsedArtifacts {
    let mut parsed = ParsedArtifacts { files: 1, ..ParsedArtifacts::default() };
    if let Err(error) = read_into(source, reader, rules, &mut parsed) {
        parsed.gaps.push(format!("{}: {error}", source.path));
    }
    parsed.recognised_files = parsed.recognised_files.min(1);
    // A run has thousands of files, and most of their lists have one item.
    parsed.objects.shrink_to_fit();
    parsed.match_spans.shrink_to_fit();
    parsed.log_events.shrink_to_fit();
    parsed.error_logs.shrink_to_fit();
    parsed.kubelet_logs.shrink_to_fit();
    parsed.log_time_ranges.shrink_to_fit();
    parsed
}

fn read_into(
    source: &Arc<Source>,
    reader: &mut dyn Read,
    rules: &Arc<RuleSet>,
    parsed: &mut ParsedArtifacts,
) -> io::Result<()> {
    let (reader, mut read_error) = peek(utf8(reader), FORMAT_DETECTION_BYTES);
    if is_binary(head(&reader)) {
        if source.named_by_user || skipping_loses_evidence(&source.path, head(&reader)) {
            return Err(io::Error::other(format!("not text, gzip, tar or zip; {UTF16_ADVICE}")));
        }
        parsed.files = 0;
        parsed.files_binary = 1;
        return Ok(());
    }

    let start = plain_text(head(&reader));
    if !start.trim().is_empty() {
        parsed.files_with_text = 1;
    } else if junit::is_named_like_junit(source) {
        junit::note_cut_off(source, 1, parsed);
    }
    if start.trim().contains('\r') && !start.contains('\n') {
        let reason = "lines that end with CR alone are counted as one line; save the file with LF or CRLF line ends";
        parsed.gaps.push(format!("{}: {reason}", source.path));
    }

    let is_junit = junit::looks_like_junit(&start);
    let is_ginkgo_json = ginkgo_json::looks_like_report(&start);
    if recording::looks_like_recording(&start) {
        recording::replay(source, reader, rules, parsed)?;
    } else if is_junit || is_ginkgo_json || prow::is_job_file(source) || documents::looks_like_objects(&start) {
        let (whole, later_error) = peek(reader, MAX_DOCUMENT);
        if head(&whole).len() as u64 == MAX_DOCUMENT {
            return Err(io::Error::other(format!("XML, YAML or JSON of over {} MiB; split it", MAX_DOCUMENT >> 20)));
        }
        read_error = read_error.or(later_error);
        let text = plain_text(head(&whole));
        drop(whole);
        if is_junit {
            junit::read(source, &text, rules, parsed);
        } else if is_ginkgo_json {
            ginkgo_json::read(source, &text, rules, parsed);
        } else if !(prow::is_job_file(source) && prow::read(source, &text, parsed)) {
            documents::read(source, &text, rules, parsed);
        }
    } else if go_test_json::looks_like_events(&start) {
        go_test_json::read(source, reader, rules, parsed)?;
    } else if clusterctl_describe::looks_like_table(&start) {
        let (reader, later_error) = peek(reader, clusterctl_describe::MAX_TABLE_BYTES);
        read_error = read_error.or(later_error);
        clusterctl_describe::read(source, &plain_text(head(&reader)), parsed);
        // The table's messages quote the errors of other programs, and a log may follow the table.
        log::read(source, 1, reader, rules, parsed)?;
    } else {
        log::read(source, 1, reader, rules, parsed)?;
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
    strip_ci_prefixes(text)
}
