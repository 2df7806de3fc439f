//! Parses a run's artifacts, and keeps only the evidence. docs/artifacts.md lists the formats and the limits.
//!
//! The evidence is what a diagnosis can rest on: test results, dumped objects, match spans, and the log lines that record an action
//! such as an image deletion.

mod bytes;
mod clock;
mod dumps;
mod logs;

mod excerpts;
mod file;
mod parsed;
mod printed;
mod prow;
mod recording;
mod result_names;
mod results;
mod runs;
mod saved;
mod sightings;
mod time_zone;
mod versions;

use std::io;
use std::sync::Arc;

use jiff::Timestamp;
use rayon::prelude::*;

use self::bytes::unpack;
use self::logs::duplicates;
use self::parsed::Source;
use crate::rules::RuleSet;

pub(crate) use self::bytes::decode::{may_contain, open_text_file, read_text_file};
pub(crate) use self::bytes::input::Input;
pub(crate) use self::excerpts::read_excerpts;
pub(crate) use self::logs::log_event::LogEventKind;
pub(crate) use self::parsed::{
    DumpedObject, Gap, Job, LeftoverContainer, LogEvent, LogTimeRange, MatchKind, MatchSpan, Mentions, ParsedArtifacts,
};
pub(crate) use self::recording::Recording;
pub(crate) use self::result_names::{is_beside_the_clusters, is_result_file, may_hold_results};
pub(crate) use self::results::{Failure, Test, TestStatus, is_suite_node};
pub(crate) use self::sightings::{Sighting, find_sightings};
pub(crate) use self::versions::Version;
pub(crate) use crate::report::artifact_path::{ArtifactPath, DumpPhase, FileKind};

/// A file's path and its evidence. The box keeps the lists of a run's tens of thousands of files small while they grow and are sorted.
type ParsedFile = (String, Box<ParsedArtifacts>);

/// The YAML parser recurses, and at the deepest nesting that is allowed it can outgrow a thread's usual stack.
const STACK_SIZE: usize = 16 << 20;

/// Returns each run's folder name (`""` for a single run) and its evidence. `on_input_read` is called after each
/// input. `today` supplies the year of the logs' times if no file does.
pub(crate) fn read(
    inputs: &[Input],
    rules: &Arc<RuleSet>,
    today: Timestamp,
    on_input_read: &(dyn Fn() + Sync),
) -> io::Result<Vec<(String, ParsedArtifacts)>> {
    let read_one = |input: &Input| {
        let files = parse_files(rules, |visit| input.unpack(visit));
        on_input_read();
        files
    };
    let mut files: Vec<_> =
        reader_threads()?.install(|| inputs.par_iter().with_max_len(1).flat_map_iter(read_one).collect());
    // Sorting makes the result independent of an archive's order. A journal duplicates other logs, so it goes last and
    // reports cite the original.
    files.sort_by(|(a, _), (b, _)| (a.ends_with("journal.log"), a).cmp(&(b.ends_with("journal.log"), b)));
    Ok(group_into_runs(files, today))
}

fn reader_threads() -> io::Result<rayon::ThreadPool> {
    rayon::ThreadPoolBuilder::new().stack_size(STACK_SIZE).build().map_err(io::Error::other)
}

/// Returns the path and the evidence of each file that `unpack` comes upon.
fn parse_files(rules: &Arc<RuleSet>, unpack: impl FnOnce(unpack::Visit<'_>)) -> Vec<ParsedFile> {
    let mut files = Vec::new();
    unpack(&mut |input, content| {
        let mut parsed_path = ArtifactPath::of(&input.whole_path);
        parsed_path.set_possible_object_names(&input.name);
        if input.named_by_user && parsed_path.file_kind.is_not_evidence() {
            parsed_path.file_kind = FileKind::Other;
        }
        if parsed_path.file_kind == FileKind::Skipped {
            return;
        }
        let source = Source { path: input.name.clone(), parsed_path, named_by_user: input.named_by_user };
        let parsed = match content {
            Ok(reader) => file::read(&source.into(), reader, rules),
            Err(reason) => {
                let mut parsed = ParsedArtifacts::default();
                parsed.note_unreadable(&source, &reason);
                parsed
            }
        };
        files.push((input.name.clone(), Box::new(parsed)));
    });
    files
}

fn group_into_runs(files: Vec<ParsedFile>, today: Timestamp) -> Vec<(String, ParsedArtifacts)> {
    let mut runs = runs::split(files);
    for (_, parsed) in &mut runs {
        results::merge::add_missing(parsed);
        clock::fill_in_years(parsed, today);
        time_zone::align(parsed);
        duplicates::merge(parsed);
    }
    runs
}

/// Reads bytes as if they were piped in.
#[cfg(any(test, feature = "fuzz"))]
pub(crate) fn read_bytes(bytes: &[u8], rules: &Arc<RuleSet>, today: Timestamp) -> Vec<(String, ParsedArtifacts)> {
    group_into_runs(parse_files(rules, |visit| unpack::read_stream(&Input::stdin(), &mut &*bytes, visit)), today)
}
