//! Turns the paths and URLs on a command line into test runs, and diagnoses each run.

mod baseline;
mod diagnose;
mod local;
mod progress;
mod remote;
mod run;
mod selection;
mod skipping;
mod source;

pub(crate) use self::baseline::mark_what_is_new;
pub(crate) use self::diagnose::{Reader, RunResult};
pub(crate) use self::local::first_missing_path;
use self::progress::Progress;
pub(crate) use self::run::Run;
pub(crate) use self::source::Grouping;
use crate::offline::download;

/// Why a run could not be diagnosed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RunError {
    #[error("cannot read {path}: {source}")]
    Unreadable { path: String, source: std::io::Error },
    #[error("{0} is empty, so there is nothing to diagnose")]
    Empty(String),
    #[error(
        "{name} has no test results, objects or logs in a known format, and no known error ({detail}). This does not mean \
         that the run was healthy. Give deflake the run's artifacts folder."
    )]
    Unrecognised { name: String, detail: String },
    #[error("no run of {0} has finished in that time. Try a longer --since.")]
    NoRuns(String),
    #[error("this takes one run, as a folder, an archive, a file or a URL, and neither several runs nor a pipe")]
    NotOneRun,
    #[error(transparent)]
    Storage(#[from] download::Error),
    #[error("the task that reads the files stopped: {0}")]
    Stopped(#[from] tokio::task::JoinError),
    #[error("cannot start the threads that read the files: {0}")]
    Threads(#[from] std::io::Error),
}
