//! Diagnoses a remote run, and downloads only the files that are needed to explain its failures.
//!
//! The test results, the job's log and the controllers' logs come first, and then the files of the failed tests and the shared logs.
//!
//! A remote run is one whose files are in a Google Cloud Storage bucket, where each file is called an object. The shared logs are
//! those that belong to no single test, such as the bootstrap cluster's.

use std::sync::Arc;

use super::run::{Files, Run, read_evidence};
use super::selection::{Selection, is_always_needed, is_plainly_green};
use super::{Progress, RunError};
use crate::offline::download::{Location, Object, Storage};
use crate::offline::parse::{ArtifactPath, FileKind, Gap, Input, ParsedArtifacts, is_result_file, may_hold_results};
use crate::rules::RuleSet;

pub(super) async fn diagnose(
    storage: &Storage,
    location: &Location,
    rules: &Arc<RuleSet>,
    progress: &Progress,
) -> Result<Run, RunError> {
    let mut download = RunDownload::start(storage, location, rules, progress).await?;
    let results = download.read().await?;
    if is_plainly_green(&results) {
        return download.diagnose(results);
    }
    let selection = Selection::new(&results, download.remaining.iter().map(|object| object.path.as_str()));
    download.fetch(|path| selection.needs(path), OnError::RecordGap).await?;
    download.diagnose(download.read().await?)
}

/// Downloads all of a run's logs and dumps, as a baseline needs.
pub(super) async fn diagnose_whole(
    storage: &Storage,
    location: &Location,
    rules: &Arc<RuleSet>,
    progress: &Progress,
) -> Result<Run, RunError> {
    let mut download = RunDownload::start(storage, location, rules, progress).await?;
    download.fetch(|path| ArtifactPath::of(path).file_kind != FileKind::Skipped, OnError::RecordGap).await?;
    download.diagnose(download.read().await?)
}

pub(super) async fn download_whole(
    storage: &Storage,
    location: &Location,
    rules: &Arc<RuleSet>,
    progress: &Progress,
) -> Result<(Vec<Input>, Vec<Gap>), RunError> {
    let mut download = RunDownload::start(storage, location, rules, progress).await?;
    download.fetch(|_| true, OnError::RecordGap).await?;
    Ok((download.inputs, download.gaps))
}

/// What to do if a file cannot be downloaded.
#[derive(Clone, Copy, PartialEq)]
enum OnError {
    Fail,
    RecordGap,
}

/// The state of a run whose files are downloaded in stages.
struct RunDownload<'a> {
    storage: &'a Storage,
    location: &'a Location,
    rules: &'a Arc<RuleSet>,
    progress: &'a Progress,
    /// The files that have not been requested yet.
    remaining: Vec<Object>,
    /// The files that have been downloaded.
    inputs: Vec<Input>,
    /// An error message for each download that failed.
    gaps: Vec<Gap>,
}

impl<'a> RunDownload<'a> {
    /// Lists the run's files, and downloads its results.
    async fn start(
        storage: &'a Storage,
        location: &'a Location,
        rules: &'a Arc<RuleSet>,
        progress: &'a Progress,
    ) -> Result<Self, RunError> {
        let remaining = storage.list(location).await?;
        let mut download = Self { storage, location, rules, progress, remaining, inputs: Vec::new(), gaps: Vec::new() };
        download.fetch(is_result_file, OnError::Fail).await?;
        download.fetch(is_always_needed, OnError::RecordGap).await?;
        Ok(download)
    }

    fn diagnose(&self, parsed: ParsedArtifacts) -> Result<Run, RunError> {
        let files = Files { inputs: self.inputs.as_slice().into(), folder: String::new() };
        Run::from_evidence(&self.location.to_string(), parsed, files, self.rules)
    }

    /// Downloads the remaining files whose paths `is_wanted` accepts.
    async fn fetch(&mut self, is_wanted: impl Fn(&str) -> bool, on_error: OnError) -> Result<(), RunError> {
        let wanted: Vec<_> = self.remaining.extract_if(.., |object| is_wanted(&object.path)).collect();
        let total_bytes = wanted.iter().map(|object| object.size).sum();
        let bar = self.progress.fetching(&self.location.to_string(), total_bytes);
        let copies = self.storage.fetch(self.location, &wanted, &|bytes| bar.inc(bytes)).await;
        for (object, copy) in wanted.iter().zip(copies) {
            match copy {
                Ok(file) => self.inputs.push(Input::copy_of(&object.path, file)),
                Err(error) if on_error == OnError::Fail => return Err(error.into()),
                Err(error) => {
                    self.gaps.push(Gap {
                        path: object.path.clone(),
                        message: error.to_string(),
                        may_hold_results: may_hold_results(&object.path),
                    });
                }
            }
        }
        Ok(())
    }

    /// Parses every file that has been downloaded so far.
    async fn read(&self) -> Result<ParsedArtifacts, RunError> {
        let mut parsed = ParsedArtifacts { not_fetched: self.remaining.len(), ..ParsedArtifacts::default() };
        for (_, part) in
            read_evidence(self.inputs.as_slice().into(), self.gaps.clone(), self.rules.clone(), self.progress).await?
        {
            parsed.merge(part);
        }
        Ok(parsed)
    }
}
