//! Diagnoses every run that a command line names. Remote runs are downloaded several at a time.
//!
//! A source is a place that holds the files of one run or more: local paths, or a folder or file in a storage bucket. A run in a
//! bucket is called remote.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::StreamExt;
use jiff::SignedDuration;

use super::run::{Run, read_evidence};
use super::source::{Grouping, LazyStorage, RunSource, Unresolved, resolve_arguments};
use super::{Progress, RunError, local, remote};
use crate::offline::download::{Location, Storage};
use crate::offline::parse::Input;
use crate::rules::RuleSet;

/// How many runs are diagnosed at once if any run has to be downloaded. Local runs already keep every core busy.
const PARALLEL_RUNS: usize = 4;

/// The result of diagnosing one run.
pub(crate) struct RunResult {
    pub name: String,
    /// The web page of a remote run.
    pub url: Option<String>,
    pub run: Result<Run, RunError>,
}

/// Diagnoses every run that the arguments name. A run that cannot be read does not stop the others.
pub(crate) async fn diagnose_runs(
    arguments: &[PathBuf],
    since: SignedDuration,
    grouping: Grouping,
    rules: &Arc<RuleSet>,
    progress: &Progress,
) -> Vec<RunResult> {
    let storage = LazyStorage::default();
    let sources = resolve_arguments(arguments, since, grouping, &storage).await;
    let has_remote_run = sources.iter().any(|source| matches!(source, Ok(RunSource::Remote(_))));
    let concurrency = if has_remote_run { PARALLEL_RUNS } else { 1 };

    let diagnose = async |source: Result<RunSource, Unresolved>| match source {
        Ok(source) => match diagnose_source(&source, &storage, rules, progress).await {
            Ok(results) => results,
            Err(error) => vec![RunResult { name: source.name(), url: source.url(), run: Err(error) }],
        },
        Err(Unresolved { name, error }) => vec![RunResult { name, url: None, run: Err(error) }],
    };
    futures::stream::iter(sources).map(diagnose).buffered(concurrency).concat().await
}

/// Diagnoses each run that the source holds.
async fn diagnose_source(
    source: &RunSource,
    storage: &LazyStorage,
    rules: &Arc<RuleSet>,
    progress: &Progress,
) -> Result<Vec<RunResult>, RunError> {
    let (inputs, gaps) = match source {
        RunSource::Remote(location) => {
            let run = remote::diagnose(storage.get()?, location, rules, progress).await;
            return Ok(vec![RunResult { name: source.name(), url: source.url(), run }]);
        }
        RunSource::Local(paths) => local::list_inputs(paths)?,
        RunSource::RemoteFile(file) => (vec![download_file(storage.get()?, file).await?], Vec::new()),
    };
    let mut results = Vec::new();
    for (folder, parsed) in read_evidence(inputs, gaps, rules.clone(), progress).await? {
        let name = source.name_of_run_in(&folder);
        let run = Run::from_evidence(&name, parsed, rules);
        results.push(RunResult { name, url: source.url(), run });
    }
    Ok(results)
}

/// Downloads a single file, which is then treated like a local file that the user named.
async fn download_file(storage: &Storage, file: &Location) -> Result<Input, RunError> {
    let copy = Input::copy_of(&file.path, storage.fetch_one(file).await?);
    let name = Path::new(&file.path).file_name().unwrap_or_default().to_string_lossy().into();
    Ok(Input { name, named_by_user: true, alone: true, ..copy })
}
