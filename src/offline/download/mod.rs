//! Fetches Prow runs from public buckets in Google Cloud Storage, through its JSON API.
//!
//! `address` and `layout` turn what people paste into a `Location`. `api` makes the calls, over `client`, which
//! retries them. `jobs` finds a job's runs, and `cache` keeps what was fetched.

mod address;
mod api;
mod body;
mod cache;
mod client;
mod connect;
mod error;
mod jobs;
mod layout;
mod location;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use futures::{StreamExt, stream};

pub(crate) use self::address::Address;
use self::cache::Cache;
pub(crate) use self::cache::default_cache;
use self::client::{Client, Limits, PARALLEL};
pub(crate) use self::error::Error;
pub(crate) use self::location::Location;

type Result<T> = std::result::Result<T, Error>;

/// After so many failures in a row the server is down, and waiting out the retries of the rest would take hours.
const HOPELESS: usize = 16;

/// A file of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Object {
    /// Relative to the run. The job chose it, so it may hold `..` or control characters.
    pub path: String,
    /// As stored.
    pub size: u64,
    /// Changes with the content. 0 if the server does not tell.
    pub generation: u64,
    /// Stored with gzip and unpacked on the way, so the fetched file is not `size` bytes long.
    pub compressed: bool,
}

impl Object {
    fn fetched_size(&self) -> Option<u64> {
        (!self.compressed).then_some(self.size)
    }
}

pub(crate) struct Storage {
    client: Client,
    cache: Cache,
}

impl Storage {
    /// Creates the cache's folder if need be.
    pub fn new(cache: PathBuf) -> Result<Self> {
        Ok(Self { client: Client::new(Limits::default())?, cache: Cache::open(cache)? })
    }

    /// Every file of the run. A run with none is an error, since storage has no empty folders.
    pub async fn list(&self, run: &Location) -> Result<Vec<Object>> {
        let objects = api::files(&self.client, &self.resolve(run).await?).await?;
        if objects.is_empty() { Err(Error::Missing(run.to_string())) } else { Ok(objects) }
    }

    /// Gives the local copy of each object, in order.
    ///
    /// `progress` gets increments. For each object they add up to its `size`, be it fetched, cached or failed.
    pub async fn fetch(
        &self,
        run: &Location,
        objects: &[Object],
        progress: &(dyn Fn(u64) + Sync),
    ) -> Vec<Result<PathBuf>> {
        let (run, failures) = (&self.resolve(run).await, &AtomicUsize::new(0));
        let fetch = |index: usize| async move {
            let (object, reported) = (&objects[index], AtomicU64::new(0));
            // A retry starts again from 0, and its bytes must not count twice.
            let reach = |bytes: u64| {
                let bytes = bytes.min(object.size);
                let before = reported.fetch_max(bytes, Relaxed);
                if bytes > before {
                    progress(bytes - before);
                }
            };
            let file = match run {
                Ok(run) => self.copy(&run.join(&object.path), object, failures, &reach).await,
                Err(error) => Err(error.clone()),
            };
            reach(object.size);
            (index, file)
        };
        // Unordered, so that one large file does not hold up those behind it.
        let mut files: Vec<_> = stream::iter(0..objects.len()).map(fetch).buffer_unordered(PARALLEL).collect().await;
        files.sort_by_key(|(index, _)| *index);
        files.into_iter().map(|(_, file)| file).collect()
    }

    pub async fn fetch_one(&self, object: &Location) -> Result<PathBuf> {
        let described = api::describe(&self.client, object).await?;
        self.copy(object, &described, &AtomicUsize::new(0), &|_| {}).await
    }

    /// `failures` counts the downloads in a row that used up their retries.
    async fn copy(
        &self,
        at: &Location,
        object: &Object,
        failures: &AtomicUsize,
        reach: &(dyn Fn(u64) + Sync),
    ) -> Result<PathBuf> {
        if let Some(file) = self.cache.find(at, object) {
            return Ok(file);
        }
        if failures.load(Relaxed) >= HOPELESS {
            return Err(Error::GaveUp(at.to_string()));
        }
        let file = api::download(&self.client, &self.cache, at, object, reach).await;
        match file {
            Ok(_) => failures.store(0, Relaxed),
            Err(Error::Unavailable { .. }) => _ = failures.fetch_add(1, Relaxed),
            Err(_) => {}
        }
        file
    }
}

/// Good enough for jitter and for temporary names.
fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}
