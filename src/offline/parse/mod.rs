//! Reads what a run left behind, and keeps only the evidence. docs/artifacts.md lists the formats and the limits.

mod clock;
mod decode;
mod documents;
mod evidence;
mod ginkgo;
mod input;
mod junit;
mod line;
mod log;
mod log_event;
mod objects;
mod recording;
mod runs;
mod saved;
mod stall;
mod time_zone;

use std::borrow::Cow;
use std::io::{self, Read};
use std::sync::Arc;

use jiff::Timestamp;
use rayon::prelude::*;

use crate::rules::RuleSet;

use self::decode::{HEAD, Peeked, head, is_binary, peek, uncoloured};
pub(crate) use self::evidence::{
    DumpedObject, Evidence, Failure, LogEvent, MatchKind, MatchSpan, Mentions, Source, Test, TestStatus,
};
pub(crate) use self::input::Input;
pub(crate) use self::log_event::LogEventKind;
pub(crate) use crate::report::artifact_path::{ArtifactPath, DumpPhase, FileKind, is_shared_namespace};

/// JUnit, YAML and JSON are parsed in memory.
const MAX_DOCUMENT: u64 = 128 << 20;
/// The YAML parser recurses, and at the deepest nesting that is allowed it can outgrow a thread's usual stack.
const STACK_SIZE: usize = 16 << 20;

/// The evidence of each run among the inputs, with its folder if there are several. `done` is called as each input ends, and
/// `today` dates the logs if nothing else does.
pub(crate) fn read(
    inputs: &[Input],
    rules: &Arc<RuleSet>,
    today: Timestamp,
    done: &(dyn Fn() + Sync),
) -> io::Result<Vec<(String, Evidence)>> {
    let read_one = |input: &Input| {
        let found = input.read(rules);
        done();
        found
    };
    let readers = rayon::ThreadPoolBuilder::new().stack_size(STACK_SIZE).build().map_err(io::Error::other)?;
    let mut files: Vec<_> = readers.install(|| inputs.par_iter().with_max_len(1).flat_map_iter(read_one).collect());
    // In one order, however they were packed. A journal repeats other logs, which are the better ones to cite.
    files.sort_by(|(a, _), (b, _)| (a.ends_with("journal.log"), a).cmp(&(b.ends_with("journal.log"), b)));
    Ok(settled(files, today))
}

fn settled(files: Vec<(String, Evidence)>, today: Timestamp) -> Vec<(String, Evidence)> {
    let mut runs = runs::split(files);
    for (_, evidence) in &mut runs {
        evidence.settle_years(today);
        time_zone::align(evidence);
        evidence.merge_copies_of_logs();
    }
    runs
}

/// Reads bytes as if they were piped in.
#[cfg(any(test, feature = "fuzz"))]
pub(crate) fn read_bytes(bytes: &[u8], rules: &Arc<RuleSet>, today: Timestamp) -> Vec<(String, Evidence)> {
    settled(Input::stdin().read_from(&mut &*bytes, rules), today)
}

/// A file that a person wrote, in whichever encoding, of up to `limit` bytes.
pub(crate) fn read_text_file(path: &std::path::Path, limit: u64) -> io::Result<String> {
    let (start, error) = peek(std::fs::File::open(path)?, HEAD);
    let (whole, later_error) = peek(decode::utf8(start), limit + 1);
    if head(&whole).len() as u64 > limit {
        return Err(io::Error::other(format!("it is over {} MiB", limit >> 20)));
    }
    error.or(later_error).map_or_else(|| Ok(String::from_utf8_lossy(head(&whole)).into_owned()), Err)
}

/// Text without colours, and without a CI system's time before each line if it has that.
fn plain_text(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&uncoloured(bytes)).into_owned();
    let text = if text.contains('\n') { text } else { text.replace('\r', "\n") };
    let is_prefixed =
        line::CI_PREFIX.find(&text[..text.floor_char_boundary(200)]).is_some_and(|prefix| prefix.start() == 0);
    if is_prefixed { Cow::into_owned(line::CI_PREFIX.replace_all(&text, "")) } else { text }
}

fn read_file(source: &Arc<Source>, reader: Peeked<&mut dyn Read>, rules: &Arc<RuleSet>) -> Evidence {
    let mut evidence = Evidence { files: 1, ..Evidence::default() };
    if let Err(error) = read_text(source, reader, rules, &mut evidence) {
        evidence.gaps.push(format!("{}: {error}", source.path));
    }
    evidence.recognised = evidence.recognised.min(1);
    // A run has thousands of files with one object each.
    evidence.objects.shrink_to_fit();
    evidence.match_spans.shrink_to_fit();
    evidence
}

/// Whether a binary file of this name is a loss: a damaged log, or an archive in a format that deflake cannot open. A node's journal
/// files and login records are none, since the suite and kind export the journal as text too.
fn should_hold_evidence(path: &str) -> bool {
    let extensions = ["log", "txt", "xml", "yaml", "yml", "json", "xz", "zst", "bz2", "7z"];
    path.trim_end_matches(".gz").rsplit_once('.').is_some_and(|(_, extension)| extensions.contains(&extension))
}

fn read_text(
    source: &Arc<Source>,
    reader: Peeked<&mut dyn Read>,
    rules: &Arc<RuleSet>,
    evidence: &mut Evidence,
) -> io::Result<()> {
    let (reader, early_error) = peek(decode::utf8(reader), HEAD);
    if is_binary(head(&reader)) {
        if source.explicit_input || should_hold_evidence(&source.path) {
            return Err(io::Error::other("not text, gzip, tar or zip"));
        }
        (evidence.files, evidence.files_binary) = (0, 1);
        return Ok(());
    }
    let start = plain_text(head(&reader));
    evidence.files_with_text = usize::from(!start.trim().is_empty());
    let describes_job =
        ["started.json", "finished.json", "prowjob.json"].contains(&source.path.rsplit('/').next().unwrap_or_default());
    if evidence.files_with_text == 0 && junit::is_named_like_junit(&source.path) {
        junit::note_cut_off(source, 1, evidence);
    }
    if recording::looks_like_recording(&start) {
        recording::replay(source, reader, rules, evidence)?;
        return early_error.map_or(Ok(()), Err);
    }
    let is_junit = junit::looks_like_junit(&start);
    if !(describes_job || is_junit || documents::looks_like_objects(&start)) {
        log::read(source, 1, reader, rules, evidence)?;
        return early_error.map_or(Ok(()), Err);
    }
    let (whole, error) = peek(reader, MAX_DOCUMENT);
    if head(&whole).len() as u64 == MAX_DOCUMENT {
        return Err(io::Error::other(format!("XML, YAML or JSON of over {} MiB; split it", MAX_DOCUMENT >> 20)));
    }
    let text = plain_text(head(&whole));
    drop(whole);
    if is_junit {
        junit::read(source, &text, rules, evidence);
    } else if !(describes_job && documents::read_job(source, &text, evidence)) {
        documents::read(source, &text, rules, evidence);
    }
    early_error.or(error).map_or(Ok(()), Err)
}
