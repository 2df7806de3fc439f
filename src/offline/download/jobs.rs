//! Finds the recent runs of a Prow job.
//!
//! A build is one run of a job. Its ID is a number made from a timestamp (a Snowflake ID) or a counter, depending on how Prow is
//! set up. Both grow with time, so the search starts at the highest ID and stops when it reaches old runs.
//!
//! Prow stores the runs of a pull request under that pull request. The job's folder in `pr-logs/directory` holds only a pointer
//! file for each run, which is a text file with the run's `gs://` address.

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::Value;

use super::address::parse_pointer_file;
use super::layout::{is_pointer_directory, parse_number, pointer_build_id};
use super::{Error, Location, MAX_CONSECUTIVE_FAILURES, Result, Storage, api};

/// How many builds are checked concurrently.
const BATCH_SIZE: usize = 8;
/// A single old run does not end the search, because a run that waited for a node starts after runs with higher IDs.
const MAX_CONSECUTIVE_OLD: usize = 5;

enum BuildState {
    Recent(Location),
    Unfinished,
    Old,
}

impl Storage {
    /// Returns the job's finished runs that started at or after `since`, newest first. An unreadable run is an inner error.
    pub async fn runs(&self, job: &Location, since: Timestamp) -> Result<Vec<Result<Location>>> {
        let build_ids = self.build_ids(job).await?;
        let mut runs = Vec::new();
        // Unreadable runs that follow an old run are taken to be old too, unless a recent run follows them.
        let mut errors_after_old_run = Vec::new();
        let mut consecutive_old = 0;
        let mut consecutive_failures = 0;
        for batch in build_ids.chunks(BATCH_SIZE) {
            if consecutive_old >= MAX_CONSECUTIVE_OLD {
                break;
            }
            if consecutive_failures >= MAX_CONSECUTIVE_FAILURES {
                if consecutive_old == 0 {
                    runs.push(Err(Error::GaveUp(format!("the older runs of {job}"))));
                }
                break;
            }
            let checks: Vec<_> = batch.iter().map(|id| self.build_state(job.join(&id.to_string()), since)).collect();
            for state in join_all(checks).await {
                consecutive_failures = if state.is_err() { consecutive_failures + 1 } else { 0 };
                match state {
                    Ok(BuildState::Recent(run)) => {
                        runs.append(&mut errors_after_old_run);
                        runs.push(Ok(run));
                        consecutive_old = 0;
                    }
                    Ok(BuildState::Unfinished) => {}
                    Ok(BuildState::Old) => consecutive_old += 1,
                    Err(error) if consecutive_old > 0 => errors_after_old_run.push(Err(error)),
                    Err(error) => runs.push(Err(error)),
                }
            }
        }
        Ok(runs)
    }

    /// Follows the pointer file if `run` is in `pr-logs/directory`. Any other location is returned unchanged.
    pub(super) async fn resolve(&self, run: &Location) -> Result<Location> {
        if !run.path.rsplit_once('/').is_some_and(|(job, _)| is_pointer_directory(job)) {
            return Ok(run.clone());
        }
        let pointer_file = Location { path: format!("{}.txt", run.path), ..run.clone() };
        let content = api::read(&self.client, &pointer_file).await?;
        let Some(path) = parse_pointer_file(&String::from_utf8_lossy(&content)) else {
            return Err(Error::unreadable(&pointer_file, "the file names no run"));
        };
        // As in Prow's job history, the pointer's bucket is ignored: in a copied bucket, the pointers still name the original.
        Ok(Location { path, ..run.clone() })
    }

    /// Returns the highest ID first.
    async fn build_ids(&self, job: &Location) -> Result<Vec<u64>> {
        let names = api::list_children(&self.client, job).await?;
        let mut ids: Vec<u64> = if is_pointer_directory(&job.path) {
            names.iter().filter_map(|file| pointer_build_id(file)).collect()
        } else {
            names.iter().filter_map(|folder| parse_number(folder.strip_suffix('/')?)).collect()
        };
        ids.sort_unstable_by(|a, b| b.cmp(a));
        ids.dedup();
        if ids.is_empty() { Err(Error::Missing(job.to_string())) } else { Ok(ids) }
    }

    async fn build_state(&self, run: Location, since: Timestamp) -> Result<BuildState> {
        let run = self.resolve(&run).await?;
        let started_json = self.read_if_exists(&run.join("started.json")).await?;
        let started = started_json.and_then(|json| unix_timestamp(&json));
        if started.is_some_and(|started| started < since.as_second()) {
            return Ok(BuildState::Old);
        }
        let Some(finished_json) = self.read_if_exists(&run.join("finished.json")).await? else {
            return Ok(BuildState::Unfinished);
        };
        // A run whose Pod never started may have only finished.json.
        match started.or_else(|| unix_timestamp(&finished_json)) {
            Some(time) if time < since.as_second() => Ok(BuildState::Old),
            Some(_) => Ok(BuildState::Recent(run)),
            None => Err(Error::unreadable(&run, "neither started.json nor finished.json has a timestamp")),
        }
    }

    async fn read_if_exists(&self, file: &Location) -> Result<Option<Vec<u8>>> {
        match api::read(&self.client, file).await {
            Ok(content) => Ok(Some(content)),
            Err(Error::Missing(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// Reads the `timestamp` field of started.json or finished.json.
fn unix_timestamp(json: &[u8]) -> Option<i64> {
    serde_json::from_slice::<Value>(json).ok()?["timestamp"].as_i64()
}
