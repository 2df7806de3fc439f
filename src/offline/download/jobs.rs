//! Finds a job's recent runs.
//!
//! Build IDs are snowflakes or a counter, depending on how Prow is set up. Both grow with time, so the search goes
//! down from the highest until the runs are old, and reads no time from an ID.

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::Value;

use super::address::pointed_to;
use super::layout::{is_directory, number, pointer};
use super::{Error, HOPELESS, Location, Result, Storage, api};

/// Runs looked at together.
const BATCH: usize = 8;
/// One old run is not the end: a run that waited for a node starts after some with higher IDs.
const OLD_IN_A_ROW: usize = 5;

enum Build {
    Recent(Location),
    Unfinished,
    Old,
}

impl Storage {
    /// The job's finished runs that started since then, newest first. A run that cannot be read is an inner error.
    pub async fn runs(&self, job: &Location, since: Timestamp) -> Result<Vec<Result<Location>>> {
        let builds = self.builds(job).await?;
        // `doubts` are unreadable runs below an old one. They are old too, unless a recent one follows.
        let (mut runs, mut doubts, mut old, mut failures) = (Vec::new(), Vec::new(), 0, 0);
        for batch in builds.chunks(BATCH) {
            if old >= OLD_IN_A_ROW || (old > 0 && failures >= HOPELESS) {
                break;
            }
            if failures >= HOPELESS {
                runs.push(Err(Error::GaveUp(format!("the older runs of {job}"))));
                break;
            }
            let looks: Vec<_> = batch.iter().map(|build| self.look(job.join(&build.to_string()), since)).collect();
            for build in join_all(looks).await {
                failures = if build.is_err() { failures + 1 } else { 0 };
                match build {
                    Ok(Build::Recent(run)) => {
                        runs.append(&mut doubts);
                        runs.push(Ok(run));
                        old = 0;
                    }
                    Ok(Build::Unfinished) => {}
                    Ok(Build::Old) => old += 1,
                    Err(error) if old > 0 => doubts.push(Err(error)),
                    Err(error) => runs.push(Err(error)),
                }
            }
        }
        Ok(runs)
    }

    /// The run itself, if `run` is a pointer in `pr-logs/directory`.
    pub(super) async fn resolve(&self, run: &Location) -> Result<Location> {
        if !run.path.rsplit_once('/').is_some_and(|(job, _)| is_directory(job)) {
            return Ok(run.clone());
        }
        let file = Location { path: format!("{}.txt", run.path), ..run.clone() };
        let text = api::read(&self.client, &file).await?;
        // Like Prow's job history, this stays in the bucket: one that was copied has pointers that name the original.
        let path = pointed_to(&String::from_utf8_lossy(&text));
        Ok(Location { path: path.ok_or_else(|| Error::unreadable(&file, "it names no run"))?, ..run.clone() })
    }

    /// Highest first.
    async fn builds(&self, job: &Location) -> Result<Vec<u64>> {
        let build =
            |name: &String| if is_directory(&job.path) { pointer(name) } else { number(name.strip_suffix('/')?) };
        let mut builds: Vec<u64> = api::children(&self.client, job).await?.iter().filter_map(build).collect();
        builds.sort_unstable_by(|a, b| b.cmp(a));
        builds.dedup();
        if builds.is_empty() { Err(Error::Missing(job.to_string())) } else { Ok(builds) }
    }

    async fn look(&self, run: Location, since: Timestamp) -> Result<Build> {
        let run = self.resolve(&run).await?;
        let started = self.note(&run.join("started.json")).await?.and_then(|note| timestamp(&note));
        if started.is_some_and(|started| started < since.as_second()) {
            return Ok(Build::Old);
        }
        let Some(finished) = self.note(&run.join("finished.json")).await? else { return Ok(Build::Unfinished) };
        // A run whose Pod never came up may have only an end.
        match started.or_else(|| timestamp(&finished)) {
            Some(time) if time < since.as_second() => Ok(Build::Old),
            Some(_) => Ok(Build::Recent(run)),
            None => Err(Error::unreadable(&run, "neither started.json nor finished.json has a timestamp")),
        }
    }

    async fn note(&self, file: &Location) -> Result<Option<Vec<u8>>> {
        match api::read(&self.client, file).await {
            Err(Error::Missing(_)) => Ok(None),
            other => other.map(Some),
        }
    }
}

/// In seconds since 1970.
fn timestamp(note: &[u8]) -> Option<i64> {
    serde_json::from_slice::<Value>(note).ok()?["timestamp"].as_i64()
}
