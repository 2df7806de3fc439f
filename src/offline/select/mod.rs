//! Turns the paths and addresses on a command line into runs, and diagnoses each.

mod local;
mod progress;
mod remote;
mod selection;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};

pub(crate) use self::local::missing;
pub(crate) use self::progress::Progress;
use crate::offline::download::{self, Address, Location, Storage};
use crate::offline::parse::LogEventKind;
use crate::offline::parse::{self, Evidence, Input};
use crate::report::Report;
use crate::rules::RuleSet;
use crate::util::tasks::now;
use crate::util::text::{count, sanitize};

/// How many remote runs are worked on at once.
const PARALLEL_RUNS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub(crate) enum GatherError {
    #[error("cannot read {path}: {source}")]
    Unreadable { path: String, source: std::io::Error },
    #[error("{0} is empty, so it shows nothing of how the run went")]
    Empty(String),
    #[error(
        "{name} has no test results, objects or logs in a known format, and no known error ({detail}). That says nothing of \
         whether the run was healthy. Give deflake the run's artifacts folder."
    )]
    Unrecognised { name: String, detail: String },
    #[error("no run of {0} has finished in that time. Try a longer --since.")]
    NoRuns(String),
    #[error(transparent)]
    Storage(#[from] download::Error),
    #[error("reading stopped: {0}")]
    Stopped(#[from] tokio::task::JoinError),
    #[error("cannot start the threads that read the files: {0}")]
    Threads(#[from] std::io::Error),
}

/// What is left of one run, before it is read.
#[derive(Debug)]
pub(crate) enum RunSource {
    /// Files and folders. `-` is standard input.
    Local(Vec<PathBuf>),
    Remote(Location),
    RemoteFile(Location),
}

/// One run, diagnosed.
#[derive(Debug)]
pub(crate) struct Run {
    pub report: Report,
    pub job: Option<String>,
    pub started: Option<Timestamp>,
    pub passed: Option<bool>,
    /// The release of Cluster API that it installed.
    pub release: Option<String>,
}

/// A run's name, its page if it has one, and its diagnosis or why there is none.
pub(crate) struct Gathered {
    pub name: String,
    pub url: Option<String>,
    pub run: Result<Run, GatherError>,
}

/// How local paths make up runs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Grouping {
    /// They are read together, as if they were in one folder.
    Pooled,
    /// Each is one run or more.
    Apart,
}

/// Reads every run that the arguments name. One that cannot be read does not stop the others.
pub(crate) async fn gather(
    arguments: &[PathBuf],
    since: SignedDuration,
    grouping: Grouping,
    rules: &Arc<RuleSet>,
    progress: &Progress,
) -> Vec<Gathered> {
    let storage = std::cell::OnceCell::new();
    let storage = || storage.get_or_init(|| Storage::new(download::default_cache())).as_ref().map_err(Clone::clone);
    let (mut paths, mut found) = (Vec::new(), Vec::new());
    for argument in arguments {
        let text = argument.to_string_lossy();
        // An address that is refused may hold a password, which its error leaves out.
        let failure = |name: &str, error: GatherError| Err((name.to_owned(), error));
        match Address::parse(&text).filter(|_| !argument.exists()) {
            None => paths.push(argument.clone()),
            Some(Err(error)) => found.push(failure("an address", error.into())),
            Some(Ok(Address::Run(run))) => found.push(Ok(RunSource::Remote(run))),
            Some(Ok(Address::Object(file))) => found.push(Ok(RunSource::RemoteFile(file))),
            Some(Ok(Address::Job(job))) => {
                let (name, from) = (job.to_string(), now().saturating_sub(since).unwrap_or(Timestamp::MIN));
                match async { storage()?.runs(&job, from).await }.await {
                    Ok(runs) if runs.is_empty() => found.push(failure(&name, GatherError::NoRuns(name.clone()))),
                    Ok(runs) => found.extend(
                        runs.into_iter().map(|run| run.map(RunSource::Remote).or_else(|e| failure(&name, e.into()))),
                    ),
                    Err(error) => found.push(failure(&name, error.into())),
                }
            }
        }
    }
    let groups =
        if grouping == Grouping::Apart { paths.into_iter().map(|path| vec![path]).collect() } else { vec![paths] };
    found.splice(..0, groups.into_iter().filter(|paths| !paths.is_empty()).map(|paths| Ok(RunSource::Local(paths))));
    let mut seen = std::collections::BTreeSet::new();
    found.retain(|run_source| run_source.as_ref().map_or(true, |run_source| seen.insert(run_source.name())));

    let parallel =
        if found.iter().any(|run_source| matches!(run_source, Ok(RunSource::Remote(_)))) { PARALLEL_RUNS } else { 1 };
    let examine = async |run_source: Result<RunSource, _>| match run_source {
        Ok(run_source) => {
            let runs = run_source
                .examine(&storage, rules, progress)
                .await
                .unwrap_or_else(|error| vec![(run_source.name(), Err(error))]);
            runs.into_iter().map(|(name, run)| Gathered { name, url: run_source.url(), run }).collect()
        }
        Err((name, error)) => vec![Gathered { name, url: None, run: Err(error) }],
    };
    futures::stream::iter(found).map(examine).buffered(parallel).concat().await
}

impl RunSource {
    fn name(&self) -> String {
        let name = match self {
            Self::Local(paths) => crate::util::text::list(paths.iter().map(|path| local::name(path))),
            Self::Remote(location) | Self::RemoteFile(location) => location.to_string(),
        };
        sanitize(&name, 1024)
    }

    fn url(&self) -> Option<String> {
        match self {
            Self::Local(_) => None,
            Self::Remote(location) | Self::RemoteFile(location) => Some(location.link()),
        }
    }

    /// Each run that it turns out to hold, by name.
    async fn examine<'a>(
        &self,
        storage: &impl Fn() -> Result<&'a Storage, download::Error>,
        rules: &Arc<RuleSet>,
        progress: &Progress,
    ) -> Result<Vec<(String, Result<Run, GatherError>)>, GatherError> {
        let (inputs, gaps) = match self {
            Self::Remote(run) => {
                return Ok(vec![(self.name(), remote::examine(storage()?, run, rules, progress).await)]);
            }
            Self::Local(paths) => local::inputs(paths)?,
            Self::RemoteFile(file) => {
                let copy = Input::copy_of(&file.path, storage()?.fetch_one(file).await?);
                let name = Path::new(&file.path).file_name().unwrap_or_default().to_string_lossy().into();
                (vec![Input { name, explicit_input: true, alone: true, ..copy }], Vec::new())
            }
        };
        let conclude = |(folder, evidence): (String, _)| {
            let name = match self {
                _ if folder.is_empty() => self.name(),
                Self::Local(paths) if paths.len() > 1 => sanitize(&folder, 1024),
                _ => sanitize(&format!("{}/{folder}", self.name()), 1024),
            };
            let run = conclude(&name, evidence, rules);
            (name, run)
        };
        Ok(read(inputs, gaps, rules.clone(), progress).await?.into_iter().map(conclude).collect())
    }
}

/// On other threads, so that downloads go on meanwhile.
async fn read(
    inputs: Vec<Input>,
    gaps: Vec<String>,
    rules: Arc<RuleSet>,
    progress: &Progress,
) -> Result<Vec<(String, Evidence)>, GatherError> {
    let progress = progress.reading(inputs.len());
    let mut runs =
        tokio::task::spawn_blocking(move || parse::read(&inputs, &rules, now(), &|| progress.inc(1))).await??;
    for gap in gaps.into_iter().rev() {
        let owner = runs.iter().position(|(folder, _)| gap.starts_with(&format!("{folder}/"))).unwrap_or(0);
        runs[owner].1.gaps.insert(0, gap);
    }
    Ok(runs)
}

fn conclude(name: &str, evidence: Evidence, rules: &Arc<RuleSet>) -> Result<Run, GatherError> {
    if evidence.recognised == 0 {
        return Err(match &evidence.gaps[..] {
            [] if evidence.files_with_text == 0 => GatherError::Empty(name.into()),
            [] => GatherError::Unrecognised {
                name: name.into(),
                detail: format!("{} read", count(evidence.files, "file")),
            },
            gaps => {
                GatherError::Unrecognised { name: name.into(), detail: sanitize(&crate::util::text::list(gaps), 600) }
            }
        });
    }
    // Upgrade specs install old releases into clusters of their own.
    let mut installs = evidence.log_events.iter().filter(|event| event.source.parsed_path.own_cluster().is_none());
    let release = installs.find_map(|event| {
        if let LogEventKind::ReleaseInstalled(release) = &event.kind { Some(release.clone()) } else { None }
    });
    let first_test = evidence.tests.iter().filter_map(|test| test.start).min();
    let (job, started, passed) = (
        evidence.job.name.clone(),
        evidence.job.started.or(first_test),
        evidence.job.passed.or(evidence.failed_outside_tests().then_some(false)),
    );
    Ok(Run { job, started, passed, release, report: crate::offline::attribute::diagnose(evidence, rules) })
}
