//! Detects the format of one file from its first bytes, and passes the file to the reader for that format.

use std::io::{self, Read};
use std::sync::Arc;

use super::bytes::ansi::strip_colours;
use super::bytes::decode::{FORMAT_DETECTION_BYTES, UTF16_ADVICE, head, is_binary, peek, utf8};
use super::dumps::documents;
use super::logs::{docker_events, log};
use super::parsed::{ParsedArtifacts, Source};
use super::printed::clusterctl_describe;
use super::result_names::{is_beside_the_clusters, is_json_report, is_xml, promises_results};
use super::results::{ginkgo_json, go_test_json, junit, step_reports};
use super::{ArtifactPath, DumpPhase, FileKind, prow, recording, saved};
use crate::facts::logs::strip_ci_prefixes;
use crate::rules::RuleSet;

/// JUnit, YAML and JSON are parsed in memory.
pub(super) const MAX_DOCUMENT: u64 = 128 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Recording,
    Junit,
    GinkgoJson,
    /// The JSON report of kuttl or Chainsaw.
    StepReport,
    GoTestEvents,
    ProwRecord,
    DockerEvents,
    Objects,
    /// The output of `clusterctl describe cluster`.
    Table,
    Log,
}

impl Format {
    /// `start` is `head` without colours and prefixes.
    fn of(source: &Source, head: &[u8], start: &str) -> Self {
        match start {
            _ if recording::looks_like_recording(start) => Self::Recording,
            _ if junit::looks_like_junit(start)
                || (is_xml(&source.path) && may_be_damaged(source, start) && !junit::is_other_xml(start)) =>
            {
                Self::Junit
            }
            _ if ginkgo_json::looks_like_report(start) => Self::GinkgoJson,
            _ if step_reports::looks_like_report(start) => Self::StepReport,
            _ if prow::is_job_file(source) => Self::ProwRecord,
            _ if go_test_json::looks_like_events(start) => Self::GoTestEvents,
            _ if docker_events::looks_like_events(&String::from_utf8_lossy(head)) => Self::DockerEvents,
            _ if documents::looks_like_objects(start) => Self::Objects,
            _ if clusterctl_describe::looks_like_table(start) => Self::Table,
            _ => Self::Log,
        }
    }
}

pub(super) fn read(source: &Arc<Source>, reader: &mut dyn Read, rules: &Arc<RuleSet>) -> ParsedArtifacts {
    if source.parsed_path.file_kind == FileKind::FinalReport {
        return saved::read_final_report(source, utf8(reader).take(MAX_DOCUMENT));
    }
    let is_template = source.parsed_path.file_kind == FileKind::Template;
    let mut parsed = ParsedArtifacts { files: 1, ..ParsedArtifacts::default() };
    if let Err(error) = read_into(source, reader, rules, &mut parsed) {
        parsed.note_unreadable(source, &error);
    }
    if is_template {
        return ParsedArtifacts { secrets: parsed.secrets, ..ParsedArtifacts::default() };
    }
    // The folders above the one that the user named do not count, since one cluster's logs can be diagnosed by themselves.
    let within_the_input = ArtifactPath::of(&source.path);
    parsed.expects_results |= within_the_input.file_kind == FileKind::SuiteOutput
        || (within_the_input.dump != DumpPhase::NotBySuite && !source.named_by_user);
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
    parsed.files_with_text = usize::from(!start.trim().is_empty());
    let format = Format::of(source, head(&reader), &start);
    if start.trim().contains('\r') && !start.contains('\n') {
        let reason = "lines that end with CR alone are counted as one line; save the file with LF or CRLF line ends";
        if matches!(format, Format::Log | Format::GoTestEvents) {
            parsed.note_unreadable(source, &reason);
        } else {
            parsed.gaps.push(format!("{}: {reason}", source.path));
        }
    }

    match format {
        Format::Recording => recording::replay(source, reader, rules, parsed)?,
        Format::GoTestEvents => go_test_json::read(source, reader, rules, parsed)?,
        Format::DockerEvents => docker_events::read(source, reader, parsed)?,
        Format::Table => {
            let (reader, later_error) = peek(reader, clusterctl_describe::MAX_TABLE_BYTES);
            read_error = read_error.or(later_error);
            clusterctl_describe::read(source, &plain_text(head(&reader)), parsed);
            // The table's messages quote the errors of other programs, and a log may follow the table.
            read_log(source, reader, rules, parsed)?;
        }
        Format::Log => {
            if is_json_report(&source.path)
                && may_be_damaged(source, &start)
                && !starts_with_json(head(&reader), &start)
            {
                parsed.note_cut_off(source, 1, "JSON");
            }
            read_log(source, reader, rules, parsed)?;
        }
        _ => read_document(source, format, reader, rules, parsed)?,
    }
    read_error.map_or(Ok(()), Err)
}

fn read_log(source: &Arc<Source>, reader: impl Read, rules: &RuleSet, parsed: &mut ParsedArtifacts) -> io::Result<()> {
    if is_beside_the_clusters(&source.path) {
        log::read_with_results(source, reader, rules, parsed)
    } else {
        log::read(source, 1, reader, rules, parsed)
    }
}

/// Reads a format that is parsed in memory.
fn read_document(
    source: &Arc<Source>,
    format: Format,
    reader: impl Read,
    rules: &RuleSet,
    parsed: &mut ParsedArtifacts,
) -> io::Result<()> {
    let (whole, read_error) = peek(reader, MAX_DOCUMENT);
    let may_be_a_log = format == Format::Objects && !documents::has_data_extension(source);
    if head(&whole).len() as u64 == MAX_DOCUMENT {
        if may_be_a_log && !documents::starts_with_an_object(&plain_text(&head(&whole)[..1 << 10])) {
            return read_log(source, whole, rules, parsed);
        }
        return Err(io::Error::other(format!("XML, YAML or JSON of over {} MiB; split it", MAX_DOCUMENT >> 20)));
    }
    let text = plain_text(head(&whole));
    drop(whole);
    match format {
        Format::Junit => junit::read(source, &text, rules, parsed),
        Format::GinkgoJson => ginkgo_json::read(source, &text, rules, parsed),
        Format::StepReport => step_reports::read(source, &text, rules, parsed),
        Format::ProwRecord => prow::read(source, &text, parsed),
        _ => {
            if let Some(log) = documents::read(source, &text, rules, parsed) {
                read_log(source, log.as_bytes(), rules, parsed)?;
            }
            if is_json_report(&source.path) {
                parsed.unread_results.append(&mut parsed.gaps);
            }
        }
    }
    read_error.map_or(Ok(()), Err)
}

/// Whether a file that does not parse is likely to have been a report, as opposed to some tool's output under an odd name.
fn may_be_damaged(source: &Source, start: &str) -> bool {
    let marks = ["\0", "\u{fffd}", "<test", "</test", "\"Action\"", "\"Suite", "\"Spec"];
    promises_results(&source.path) || marks.iter().any(|mark| start.contains(mark))
}

/// Whether the file's first JSON value is valid, as far as its first bytes show.
fn starts_with_json(head: &[u8], text: &str) -> bool {
    let first = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>().next();
    first.is_some_and(|value| {
        value.err().is_none_or(|error| error.is_eof() && head.len() as u64 == FORMAT_DETECTION_BYTES)
    })
}

/// Whether skipping this binary file loses evidence: it is a damaged log, an archive in a format that deflake cannot open, or
/// text in an unsupported encoding. A node's binary journal is no loss, because the suite and kind also export it as text.
fn skipping_loses_evidence(path: &str, head: &[u8]) -> bool {
    let extensions =
        ["log", "txt", "xml", "yaml", "yml", "json", "jsonl", "tar", "tgz", "zip", "xz", "zst", "bz2", "7z"];
    let has_known_extension =
        path.trim_end_matches(".gz").rsplit_once('.').is_some_and(|(_, extension)| extensions.contains(&extension));
    let is_text_with_nuls = head.iter().all(|byte| *byte == 0 || byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    has_known_extension || is_text_with_nuls
}

/// The text without colours, and without the timestamp that a CI system may have put before each line.
pub(super) fn plain_text(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&strip_colours(bytes)).into_owned();
    strip_ci_prefixes(text)
}
