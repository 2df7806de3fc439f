//! Diagnoses every run that a command line names. Remote runs are downloaded several at a time.
//!
//! A source is a place that holds the files of one run or more: local paths, or a folder or file in a storage bucket. A run in a
//! bucket is called remote.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use futures::StreamExt;
use jiff::SignedDuration;

use super::run::{Files, Run, read_evidence};
use super::skipping::skip_passed_tests;
use super::source::{Grouping, LazyStorage, RunSource, Unresolved, resolve_arguments};
use super::{Progress, RunError, local, remote};
use crate::offline::download::{Location, Storage};
use crate::offline::parse::{Gap, Input, ParsedArtifacts};
use crate::rules::RuleSet;

/// How many runs are diagnosed at once if any run has to be downloaded. Local runs already keep every core busy.
const PARALLEL_RUNS: usize = 4;

/// The result of diagnosing one run.
pub(crate) struct RunResult {
    pub name: String,
    /// The web page of a remote run.
    pub url: Option<String>,
    /// The folder of a remote run, of which only some files have been downloaded.
    pub(super) location: Option<Location>,
    pub run: Result<Run, RunError>,
}

impl RunResult {
    pub fn drop_page_data(&mut self) {
        self.run.iter_mut().for_each(Run::drop_page_data);
    }
}

/// Reads and diagnoses runs.
pub(crate) struct Reader {
    /// How far back to look for the runs of a job.
    pub(super) since: SignedDuration,
    pub(super) rules: Arc<RuleSet>,
    pub(super) progress: Progress,
    pub(super) storage: LazyStorage,
    /// Leaves out the files of the tests that passed. A baseline and the chart of a whole run need those too.
    pub skips_passed_tests: bool,
}

impl Reader {
    pub fn new(since: SignedDuration, rules: Arc<RuleSet>) -> Self {
        Self { since, rules, progress: Progress::default(), storage: LazyStorage::default(), skips_passed_tests: false }
    }

    /// Diagnoses every run that the arguments name. A run that cannot be read does not stop the others.
    pub async fn diagnose_runs(&self, arguments: &[PathBuf], grouping: Grouping) -> Vec<RunResult> {
        let sources = resolve_arguments(arguments, self.since, grouping, &self.storage).await;
        let has_remote_run = sources.iter().any(|source| matches!(source, Ok(RunSource::Remote(_))));
        let concurrency = if has_remote_run { PARALLEL_RUNS } else { 1 };

        let diagnose = async |source: Result<RunSource, Unresolved>| {
            let mut results = match source {
                Ok(source) => {
                    self.diagnose_source(&source).await.unwrap_or_else(|error| vec![source.result(Err(error))])
                }
                Err(Unresolved { name, error }) => vec![RunResult { name, url: None, location: None, run: Err(error) }],
            };
            if grouping == Grouping::Separate {
                results.iter_mut().for_each(RunResult::drop_page_data);
            }
            results
        };
        futures::stream::iter(sources).map(diagnose).buffered(concurrency).concat().await
    }

    /// Diagnoses the files in these folders that were written at this time or later, as one run.
    pub async fn diagnose_new_files(
        &self,
        folder: &Path,
        others: &[PathBuf],
        since: SystemTime,
    ) -> Result<Run, RunError> {
        let (mut inputs, mut gaps) = local::list_inputs(&[folder.into()])?;
        for other in others {
            inputs.extend(Input::under(other, Path::new(""), &mut gaps).into_iter().flatten());
        }
        inputs.retain(|input| local::is_written_since(input, since));
        self.diagnose_as_one_run(folder, inputs, gaps).await
    }

    /// Diagnoses the files in this folder whose paths within it are wanted, as one run.
    pub async fn diagnose_part(&self, folder: &Path, is_wanted: impl Fn(&str) -> bool) -> RunResult {
        let run = async {
            let (mut inputs, gaps) = local::list_inputs(&[folder.into()])?;
            inputs.retain(|input| is_wanted(&input.name));
            self.diagnose_as_one_run(folder, inputs, gaps).await
        };
        RunSource::Local(vec![folder.into()]).result(run.await)
    }

    async fn diagnose_as_one_run(&self, folder: &Path, inputs: Vec<Input>, gaps: Vec<Gap>) -> Result<Run, RunError> {
        let files = Files { inputs: inputs.into(), folder: String::new() };
        let mut parsed = ParsedArtifacts::default();
        for (_, part) in read_evidence(files.inputs.clone(), gaps, self.rules.clone(), &self.progress).await? {
            parsed.merge(part);
        }
        Run::from_evidence(&local::display_name(folder), parsed, files, &self.rules)
    }

    /// Reads all the files of exactly one run, which can be read again afterwards.
    pub async fn read_one_run(&self, argument: &Path) -> Result<(Arc<[Input]>, ParsedArtifacts), RunError> {
        let mut sources = resolve_arguments(&[argument.into()], self.since, Grouping::Together, &self.storage).await;
        let source = sources.pop().filter(|_| sources.is_empty()).ok_or(RunError::NotOneRun)?;
        let (inputs, gaps) = match source.map_err(|unresolved| unresolved.error)? {
            RunSource::Remote(location) => {
                remote::download_whole(self.storage.get()?, &location, &self.rules, &self.progress).await?
            }
            RunSource::Local(paths) => local::list_inputs(&paths)?,
            RunSource::RemoteFile(file) => (vec![download_file(self.storage.get()?, &file).await?], Vec::new()),
        };
        if inputs.iter().any(|input| !input.file.as_ref().is_some_and(|file| file.is_file())) {
            return Err(RunError::NotOneRun);
        }
        let inputs: Arc<[Input]> = inputs.into();
        let mut runs = read_evidence(inputs.clone(), gaps, self.rules.clone(), &self.progress).await?;
        runs.pop().filter(|_| runs.is_empty()).map(|(_, parsed)| (inputs, parsed)).ok_or(RunError::NotOneRun)
    }

    /// Diagnoses each run that the source holds.
    async fn diagnose_source(&self, source: &RunSource) -> Result<Vec<RunResult>, RunError> {
        let Self { rules, progress, storage, .. } = self;
        let (mut inputs, gaps) = match source {
            RunSource::Remote(location) => {
                return Ok(vec![source.result(remote::diagnose(storage.get()?, location, rules, progress).await)]);
            }
            RunSource::Local(paths) => local::list_inputs(paths)?,
            RunSource::RemoteFile(file) => (vec![download_file(storage.get()?, file).await?], Vec::new()),
        };
        let skipped = if self.skips_passed_tests { skip_passed_tests(&mut inputs, rules, progress).await? } else { 0 };
        let inputs: Arc<[Input]> = inputs.into();
        let mut results = Vec::new();
        for (folder, mut parsed) in read_evidence(inputs.clone(), gaps, rules.clone(), progress).await? {
            parsed.not_fetched = skipped;
            let name = source.name_of_run_in(&folder);
            let run = Run::from_evidence(&name, parsed, Files { inputs: inputs.clone(), folder }, rules);
            results.push(RunResult { name, ..source.result(run) });
        }
        Ok(results)
    }
}

impl RunSource {
    fn result(&self, run: Result<Run, RunError>) -> RunResult {
        let location = if let Self::Remote(location) = self { Some(location.clone()) } else { None };
        RunResult { name: self.name(), url: self.url(), location, run }
    }
}

/// Downloads a single file, which is then treated like a local file that the user named.
async fn download_file(storage: &Storage, file: &Location) -> Result<Input, RunError> {
    let copy = Input::copy_of(&file.path, storage.fetch_one(file).await?);
    let name = Path::new(&file.path).file_name().unwrap_or_default().to_string_lossy().into();
    Ok(Input { name, named_by_user: true, alone: true, ..copy })
}
