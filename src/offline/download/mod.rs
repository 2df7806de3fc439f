//! Downloads Prow runs from public Google Cloud Storage buckets, through the JSON API.
//!
//! `address` and `layout` turn a URL into a `Location`, `jobs` finds a job's runs, and `cache` stores the downloaded files.
//! `api` makes the calls through `client`, which retries them.

mod address;
mod api;
mod body;
mod cache;
mod client;
mod error;
mod jobs;
mod layout;
mod location;
#[cfg(test)]
mod tests;
mod transport;

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use futures::{StreamExt, stream};

pub(crate) use self::address::Address;
use self::cache::Cache;
pub(crate) use self::cache::default_cache;
use self::client::{Client, Limits, MAX_CONCURRENT_REQUESTS};
pub(crate) use self::error::Error;
pub(crate) use self::location::Location;

type Result<T> = std::result::Result<T, Error>;

/// After this many failures in a row the server is taken to be down. Retrying every remaining file would take hours.
const MAX_CONSECUTIVE_FAILURES: usize = 16;

/// The generation of an object for which the server reports none.
const UNKNOWN_GENERATION: u64 = 0;

/// The metadata of one file of a run. Cloud Storage calls a file in a bucket an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Object {
    /// The path relative to the run. The job chose the path, so it may contain `..` or control characters.
    pub path: String,
    /// The size in the bucket, in bytes.
    pub size: u64,
    /// The number that Cloud Storage gave to this version of the content, or `UNKNOWN_GENERATION`.
    pub generation: u64,
    /// Whether the object is stored with gzip. The download is decompressed, so its length then differs from `size`.
    pub compressed: bool,
}

impl Object {
    /// Returns the length that the downloaded file must have, or `None` if decompression makes that length unknown.
    fn fetched_size(&self) -> Option<u64> {
        (!self.compressed).then_some(self.size)
    }
}

pub(crate) struct Storage {
    client: Client,
    cache: Cache,
}

impl Storage {
    /// Creates the cache's folder if it does not exist.
    pub fn new(cache: PathBuf) -> Result<Self> {
        Ok(Self { client: Client::new(Limits::default())?, cache: Cache::open(cache)? })
    }

    /// Lists every file of the run. A run without files does not exist, since a bucket has no empty folders.
    pub async fn list(&self, run: &Location) -> Result<Vec<Object>> {
        let objects = api::list_files(&self.client, &self.resolve(run).await?).await?;
        if objects.is_empty() { Err(Error::Missing(run.to_string())) } else { Ok(objects) }
    }

    /// Returns the path of the local copy of each object, in the order of `objects`.
    ///
    /// `progress` is called with increments in bytes. They add up to each object's `size`, even if it was cached or failed.
    pub async fn fetch(
        &self,
        run: &Location,
        objects: &[Object],
        progress: &(dyn Fn(u64) + Sync),
    ) -> Vec<Result<PathBuf>> {
        let run = &self.resolve(run).await;
        let consecutive_failures = &AtomicUsize::new(0);
        let fetch = |index: usize| async move {
            let object = &objects[index];
            let reported = AtomicU64::new(0);
            // A retry starts again from 0, and its bytes must not count twice.
            let on_progress = |bytes: u64| {
                let bytes = bytes.min(object.size);
                let before = reported.fetch_max(bytes, Relaxed);
                if bytes > before {
                    progress(bytes - before);
                }
            };
            let file = match run {
                Ok(run) => self.fetch_cached(&run.join(&object.path), object, consecutive_failures, &on_progress).await,
                Err(error) => Err(error.clone()),
            };
            on_progress(object.size);
            (index, file)
        };
        // The downloads finish in any order, so that one large file does not delay the others.
        let mut files: Vec<_> =
            stream::iter(0..objects.len()).map(fetch).buffer_unordered(MAX_CONCURRENT_REQUESTS).collect().await;
        files.sort_by_key(|(index, _)| *index);
        files.into_iter().map(|(_, file)| file).collect()
    }

    pub async fn fetch_one(&self, object: &Location) -> Result<PathBuf> {
        let metadata = api::get_metadata(&self.client, object).await?;
        self.fetch_cached(object, &metadata, &AtomicUsize::new(0), &|_| {}).await
    }

    /// Downloads the object unless it is cached. `consecutive_failures` counts the downloads in a row that used up their retries.
    async fn fetch_cached(
        &self,
        location: &Location,
        object: &Object,
        consecutive_failures: &AtomicUsize,
        on_progress: &(dyn Fn(u64) + Sync),
    ) -> Result<PathBuf> {
        if let Some(file) = self.cache.find(location, object) {
            return Ok(file);
        }
        if consecutive_failures.load(Relaxed) >= MAX_CONSECUTIVE_FAILURES {
            return Err(Error::GaveUp(location.to_string()));
        }
        let file = api::download(&self.client, &self.cache, location, object, on_progress).await;
        match file {
            Ok(_) => consecutive_failures.store(0, Relaxed),
            Err(Error::Unavailable { .. }) => {
                consecutive_failures.fetch_add(1, Relaxed);
            }
            Err(_) => {}
        }
        file
    }
}
