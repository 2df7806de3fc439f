//! Finds all that a run's files say of one name, for `deflake inspect`. The files are read a second time, since the first pass keeps
//! only errors and a few fields of each object.

use std::io::Read;

use memchr::memmem::Finder;
use rayon::prelude::*;
use serde_json::Value;

use super::bytes::ansi::strip_colours;
use super::bytes::decode::{FORMAT_DETECTION_BYTES, count_newlines, head, in_blocks, is_binary, peek, utf8};
use super::dumps::documents;
use super::file::{MAX_DOCUMENT, plain_text};
use super::parsed::Source;
use super::{ArtifactPath, FileKind, Input, recording};
use crate::api::LogRef;
use crate::facts::{Json, Observation};
use crate::report::artifact_path::{SAVED_LOGS, is_deflake_folder};
use crate::rules::recording::{Step, StepReader};

/// Of one file. A controller in a hot loop can log a name millions of times.
const MAX_LINES: usize = 50_000;

pub(crate) enum Sighting {
    /// The object with this name, or an Event about it.
    Dumped(Value),
    Recorded(Box<Observation>),
    Logged(String),
    /// The file has more lines with the name, from this one on.
    Cut,
}

/// In the order of the files and their lines.
pub(crate) fn find_sightings(inputs: &[Input], name: &str) -> std::io::Result<Vec<(LogRef, Sighting)>> {
    let of_input = |input: &Input| {
        let mut found = Vec::new();
        input.unpack(&mut |file, content| {
            let source = Source {
                path: file.name.clone(),
                parsed_path: ArtifactPath::of(&file.whole_path),
                named_by_user: false,
            };
            if let Some(reader) = content.ok().filter(|_| is_of_the_run(&source, &file.whole_path)) {
                read(&source, reader, name, &mut found);
            }
        });
        found
    };
    Ok(super::reader_threads()?.install(|| inputs.par_iter().flat_map_iter(of_input).collect()))
}

/// deflake's reports only repeat the other files.
fn is_of_the_run(source: &Source, whole_path: &str) -> bool {
    let is_beside_the_reports = whole_path.rsplit('/').nth(1).is_some_and(is_deflake_folder)
        && source.parsed_path.names_no_cluster_node_or_pod();
    match source.parsed_path.file_kind {
        FileKind::Skipped => whole_path.contains(SAVED_LOGS),
        FileKind::Template | FileKind::FinalReport => false,
        _ => {
            !(is_beside_the_reports
                && ["deflake.log", "diagnoses.json", "junit.deflake.xml"].contains(&source.file_name()))
        }
    }
}

fn read(source: &Source, reader: &mut dyn Read, name: &str, found: &mut Vec<(LogRef, Sighting)>) {
    let (reader, _) = peek(utf8(reader), FORMAT_DETECTION_BYTES);
    if is_binary(head(&reader)) {
        return;
    }
    let start = plain_text(head(&reader));
    if documents::looks_like_objects(&start) && documents::has_data_extension(source) {
        let text = plain_text(head(&peek(reader, MAX_DOCUMENT).0));
        let objects = if text.contains(name) { documents::objects_with_lines(source, &text) } else { Vec::new() };
        let is_about_it = |object: &Value| {
            ["metadata.name", "involvedObject.name", "regarding.name"].iter().any(|path| object.text(path) == name)
        };
        found.extend(
            objects
                .into_iter()
                .filter(|(object, _)| is_about_it(object))
                .map(|(object, line)| (source.at(line), Sighting::Dumped(object))),
        );
        return;
    }
    let mut steps = recording::looks_like_recording(&start).then(StepReader::default);
    let (finder, mut lines_before, mut kept) = (Finder::new(name), 0, 0);
    // The first pass has reported any file that cannot be read to its end.
    let _ = in_blocks(reader, |block| {
        let lines = block.split_inclusive(|byte| *byte == b'\n');
        // A line of a recording may hold only a change, so every one before it has to be read.
        let lines = lines.map(|line| (line, steps.as_mut().map(|steps| steps.read(line))));
        for (index, (line, step)) in
            lines.enumerate().filter(|(_, (line, _))| has_word(line, &finder)).take(MAX_LINES + 1 - kept)
        {
            kept += 1;
            let sighting = match step {
                _ if kept > MAX_LINES => Sighting::Cut,
                None => Sighting::Logged(String::from_utf8_lossy(&strip_colours(line)).into_owned()),
                Some(Ok(Step::Observe(observation))) => Sighting::Recorded(Box::new(observation)),
                Some(_) => continue,
            };
            found.push((source.at(lines_before + index + 1), sighting));
        }
        lines_before += count_newlines(block);
    });
}

/// The names of a Cluster's Machines start with the Cluster's, and those lines are about the Machines.
fn has_word(line: &[u8], finder: &Finder<'_>) -> bool {
    let continues = |byte: Option<&u8>| byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'-');
    finder.find_iter(line).any(|at| !continues(line[..at].last()) && !continues(line.get(at + finder.needle().len())))
}
