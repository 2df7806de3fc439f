//! Resolves command-line arguments to the places where runs' files are. The URL of a Prow job resolves to its recent runs.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};

use super::{RunError, local};
use crate::offline::download::{self, Address, Location, Storage};
use crate::util::tasks::now;
use crate::util::text::{list, sanitize};

/// The length at which a run's name is truncated.
pub(super) const MAX_NAME_LENGTH: usize = 1024;

/// Where a run's files are. A local folder or an archive may turn out to hold several runs.
#[derive(Debug)]
pub(super) enum RunSource {
    /// Files and folders. `-` is standard input.
    Local(Vec<PathBuf>),
    /// A run's folder in a storage bucket.
    Remote(Location),
    /// A single file or archive in a storage bucket.
    RemoteFile(Location),
}

impl RunSource {
    pub fn name(&self) -> String {
        let name = match self {
            Self::Local(paths) => list(paths.iter().map(|path| local::display_name(path))),
            Self::Remote(location) | Self::RemoteFile(location) => location.to_string(),
        };
        sanitize(&name, MAX_NAME_LENGTH)
    }

    /// The name of the run that was found in `folder` of this source. An empty folder means the whole source.
    pub fn name_of_run_in(&self, folder: &str) -> String {
        if folder.is_empty() {
            return self.name();
        }
        match self {
            // With several paths, the folder already starts with the path that it was found under.
            Self::Local(paths) if paths.len() > 1 => sanitize(folder, MAX_NAME_LENGTH),
            _ => sanitize(&format!("{}/{folder}", self.name()), MAX_NAME_LENGTH),
        }
    }

    pub fn url(&self) -> Option<String> {
        match self {
            Self::Local(_) => None,
            Self::Remote(location) | Self::RemoteFile(location) => Some(location.link()),
        }
    }
}

/// An argument, or one run of a job, that could not be resolved.
pub(super) struct Unresolved {
    pub name: String,
    pub error: RunError,
}

/// How several local paths are grouped into runs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Grouping {
    /// The paths are read together, as if they were in one folder.
    Together,
    /// Each path is read separately, and holds one run or more.
    Separate,
}

/// A storage client that is created on first use, so that local paths need neither an HTTP client nor a download cache.
#[derive(Default)]
pub(super) struct LazyStorage(OnceCell<Result<Storage, download::Error>>);

impl LazyStorage {
    pub fn get(&self) -> Result<&Storage, download::Error> {
        self.0.get_or_init(|| Storage::new(download::default_cache())).as_ref().map_err(Clone::clone)
    }
}

/// Returns the local sources, followed by the remote ones in the order of the arguments, without duplicates.
pub(super) async fn resolve_arguments(
    arguments: &[PathBuf],
    since: SignedDuration,
    grouping: Grouping,
    storage: &LazyStorage,
) -> Vec<Result<RunSource, Unresolved>> {
    let mut paths = Vec::new();
    let mut remote_sources = Vec::new();
    for argument in arguments {
        // A path that exists is local even if it looks like a URL.
        let address = if argument.exists() { None } else { Address::parse(&argument.to_string_lossy()) };
        match address {
            None => paths.push(argument.clone()),
            // An invalid URL may contain a password, so it is not used as the name. The error leaves it out too.
            Some(Err(error)) => remote_sources.push(Err(Unresolved { name: "an address".into(), error: error.into() })),
            Some(Ok(Address::Run(run))) => remote_sources.push(Ok(RunSource::Remote(run))),
            Some(Ok(Address::Object(file))) => remote_sources.push(Ok(RunSource::RemoteFile(file))),
            Some(Ok(Address::Job(job))) => remote_sources.extend(resolve_job(&job, since, storage).await),
        }
    }

    let mut sources: Vec<_> = group_paths(paths, grouping).into_iter().map(Ok).collect();
    sources.extend(remote_sources);
    let mut seen_names = BTreeSet::new();
    sources.retain(|source| match source {
        Ok(source) => seen_names.insert(source.name()),
        Err(_) => true,
    });
    sources
}

fn group_paths(paths: Vec<PathBuf>, grouping: Grouping) -> Vec<RunSource> {
    match grouping {
        Grouping::Together if paths.is_empty() => Vec::new(),
        Grouping::Together => vec![RunSource::Local(paths)],
        Grouping::Separate => {
            let mut groups: Vec<Vec<PathBuf>> = Vec::new();
            for path in &paths {
                let is_a_download = is_one_download(path, &paths);
                let is_of_its_run = |group: &&mut Vec<PathBuf>| {
                    is_a_download && group[0].parent() == path.parent() && is_zip(&group[0])
                };
                match groups.iter_mut().find(is_of_its_run) {
                    Some(group) => group.push(path.clone()),
                    None => groups.push(vec![path.clone()]),
                }
            }
            groups.into_iter().map(RunSource::Local).collect()
        }
    }
}

fn is_zip(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "zip")
}

/// Whether it is one of the archives of a GitHub Actions run: beside it, exactly one is named as GitHub names a run's log.
fn is_one_download(path: &Path, paths: &[PathBuf]) -> bool {
    let is_log = |other: &&PathBuf| {
        is_zip(other) && other.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"logs"))
    };
    is_zip(path) && paths.iter().filter(|other| other.parent() == path.parent()).filter(is_log).count() == 1
}

/// Lists the job's finished runs that started within the last `since`.
async fn resolve_job(
    job: &Location,
    since: SignedDuration,
    storage: &LazyStorage,
) -> Vec<Result<RunSource, Unresolved>> {
    let unresolved = |error: RunError| Unresolved { name: job.to_string(), error };
    let earliest_start = now().saturating_sub(since).unwrap_or(Timestamp::MIN);
    let listing = match storage.get() {
        Ok(storage) => storage.runs(job, earliest_start).await,
        Err(error) => Err(error),
    };
    let runs = match listing {
        Ok(runs) if runs.is_empty() => return vec![Err(unresolved(RunError::NoRuns(job.to_string())))],
        Ok(runs) => runs,
        Err(error) => return vec![Err(unresolved(error.into()))],
    };
    runs.into_iter().map(|run| run.map(RunSource::Remote).map_err(|error| unresolved(error.into()))).collect()
}
