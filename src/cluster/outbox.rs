//! Writes deflake's own objects, and holds the latest version of each until the API server has taken or refused it.
//!
//! Each object is written and retried on its own, so one that fails or hangs holds up no other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use serde_json::Value;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::request::{apply, delete};
use super::{ApiError, ClusterClient};
use crate::util::tasks::{Backoff, Task, spawn};
use crate::util::text::count;

/// How many first attempts, and how many retries, may be under way at once.
const FIRST_ATTEMPTS: usize = 8;
const RETRIES: usize = 2;
/// A CRD, a namespace or a role that is just being installed is missing for less than this.
const REFUSED_FOR_GOOD: Duration = Duration::from_mins(1);
const MAX_REFUSALS: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
struct Write {
    /// `None` for a deletion.
    object: Option<Arc<Value>>,
    /// It was refused before, and is tried once more because its collection takes writes again.
    is_last_attempt: bool,
}

#[derive(Debug)]
struct Refusal {
    message: String,
    /// The write, if the refusal may have been of its whole collection.
    held: Option<Write>,
}

/// Both by path.
#[derive(Debug, Default)]
struct State {
    pending: BTreeMap<String, Write>,
    refused: BTreeMap<String, Refusal>,
}

pub(crate) struct Outbox {
    state: watch::Sender<State>,
    _writer: Task,
}

impl Outbox {
    pub fn new(connection: ClusterClient, failures: Counter) -> Self {
        let state = watch::Sender::default();
        let writer = Writer {
            connection,
            state: state.clone(),
            failures,
            first_attempts: Semaphore::new(FIRST_ATTEMPTS),
            retries: Semaphore::new(RETRIES),
        };
        Self { state, _writer: spawn(Arc::new(writer).run()) }
    }

    pub fn put(&self, path: String, object: Value) {
        self.queue(path, Some(Arc::new(object)));
    }

    pub fn remove(&self, path: String) {
        self.queue(path, None);
    }

    fn queue(&self, path: String, object: Option<Arc<Value>>) {
        self.state.send_modify(|state| {
            if let Some(refusal) = state.refused.get_mut(&path) {
                refusal.held = None;
            }
            state.pending.insert(path, Write { object, is_last_attempt: false });
        });
    }

    /// Resolves once nothing waits to be written at this path.
    pub fn taken(&self, path: String) -> impl Future<Output = ()> + use<> {
        let mut state = self.state.subscribe();
        async move { drop(state.wait_for(|state| !state.pending.contains_key(&path)).await) }
    }

    pub async fn drained(&self) {
        let _ = self.state.subscribe().wait_for(|state| state.pending.is_empty()).await;
    }

    /// A sentence on the writes that have been given up, if there are any.
    pub fn refusals(&self) -> Option<String> {
        let state = self.state.borrow();
        let first = state.refused.values().next()?;
        Some(format!(
            "The API server refuses to store {} of deflake's: {}",
            count(state.refused.len(), "object"),
            first.message
        ))
    }
}

struct Writer {
    connection: ClusterClient,
    state: watch::Sender<State>,
    failures: Counter,
    first_attempts: Semaphore,
    retries: Semaphore,
}

impl Writer {
    /// Keeps one delivery running for each pending path.
    async fn run(self: Arc<Self>) {
        let mut changes = self.state.subscribe();
        let mut deliveries = JoinSet::new();
        let mut under_way = BTreeSet::new();
        loop {
            let paths: Vec<_> =
                changes.borrow_and_update().pending.keys().filter(|path| !under_way.contains(*path)).cloned().collect();
            for path in paths {
                under_way.insert(path.clone());
                let writer = self.clone();
                deliveries.spawn(async move {
                    writer.deliver(&path).await;
                    path
                });
            }
            tokio::select! {
                _ = changes.changed() => {}
                Some(Ok(path)) = deliveries.join_next() => drop(under_way.remove(&path)),
            }
        }
    }

    /// Returns once one version has been taken or given up.
    async fn deliver(&self, path: &str) {
        let mut backoff = Backoff::default();
        let mut slots = &self.first_attempts;
        let mut refused_since = None;
        let mut has_warned = false;
        loop {
            let Some((write, outcome)) = self.attempt(path, slots).await else { return };
            let Err(error) = outcome else { return self.state.send_modify(|state| state.note_taken(path, &write)) };
            self.failures.inc();

            let may_pass = error.is_transient() || matches!(error.code, 401 | 408 | 409);
            if !may_pass {
                let has_lasted = refused_since.get_or_insert_with(Instant::now).elapsed() >= REFUSED_FOR_GOOD;
                if has_lasted || is_about_the_object(&error) || self.state.borrow().refused.contains_key(path) {
                    return self.state.send_modify(|state| state.note_refused(path, &write, &error));
                }
            }
            // The first writes of a run fail until their namespace and the CRD are there.
            if backoff.is_at_its_longest() && !has_warned {
                tracing::warn!(%path, %error, "cannot write; will retry");
                has_warned = true;
            }
            slots = &self.retries;
            backoff.wait().await;
        }
    }

    async fn attempt(&self, path: &str, slots: &Semaphore) -> Option<(Write, Result<(), ApiError>)> {
        let _slot = slots.acquire().await;
        let client = self.connection.client().await;
        let write = self.state.borrow().pending.get(path)?.clone();
        let outcome = match &write.object {
            Some(object) => apply(&client, path, object).await.map(drop),
            None => delete(&client, path).await,
        };
        Some((write, outcome))
    }
}

/// Whether the object itself is invalid or too large, so that no later attempt can succeed.
fn is_about_the_object(error: &ApiError) -> bool {
    matches!(error.code, 400 | 413 | 415 | 422)
}

impl State {
    /// Returns false if a newer version has come meanwhile.
    fn finish(&mut self, path: &str, write: &Write) -> bool {
        self.pending.get(path) == Some(write) && self.pending.remove(path).is_some()
    }

    fn note_taken(&mut self, path: &str, write: &Write) {
        self.finish(path, write);
        self.refused.remove(path);
        let collection = path.trim_end_matches(|c| c != '/');
        for (other, refusal) in self.refused.iter_mut().filter(|(other, _)| other.starts_with(collection)) {
            if let Some(held) = refusal.held.take() {
                self.pending.insert(other.clone(), Write { is_last_attempt: true, ..held });
            }
        }
    }

    fn note_refused(&mut self, path: &str, write: &Write, error: &ApiError) {
        let is_latest = self.finish(path, write);
        if !self.refused.contains_key(path) {
            tracing::warn!(%path, %error, "cannot write; giving up until the object changes");
            if self.refused.len() >= MAX_REFUSALS {
                return;
            }
        }
        let may_succeed_later = is_latest && !write.is_last_attempt && !is_about_the_object(error);
        let held = may_succeed_later.then(|| write.clone());
        self.refused.insert(path.into(), Refusal { message: error.message.clone(), held });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use serde_json::json;

    use super::*;
    use crate::testing::{NO_ANSWER, mock_api};

    fn outbox(client: kube::Client) -> Outbox {
        Outbox::new(ClusterClient::to(client), Counter::default())
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_hangs_holds_up_no_other() {
        let (client, _) = mock_api(|_, path, _| Some(if path == "/c/a" { json!(NO_ANSWER) } else { json!({}) }));
        let outbox = outbox(client);
        outbox.put("/c/a".into(), json!({}));
        outbox.put("/c/b".into(), json!({}));

        assert!(tokio::time::timeout(Duration::from_secs(1), outbox.taken("/c/b".into())).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_write_is_given_up_and_one_that_meets_a_server_error_is_not() {
        for (code, is_given_up) in [(422, true), (403, true), (404, true), (500, false), (409, false)] {
            let (client, _) = mock_api(move |_, _, _| Some(json!({"code": code, "message": "no"})));
            let outbox = outbox(client);
            outbox.put("/c/a".into(), json!({}));

            let drained = tokio::time::timeout(Duration::from_mins(5), outbox.drained()).await;
            assert_eq!((drained.is_ok(), outbox.refusals().is_some()), (is_given_up, is_given_up), "{code}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_write_is_sent_once_more_when_its_collection_takes_another() {
        static IS_ALLOWED: AtomicBool = AtomicBool::new(false);
        let (client, calls) = mock_api(|_, path, _| {
            Some(if IS_ALLOWED.load(Ordering::Relaxed) && path != "/c/banned" {
                json!({})
            } else {
                json!({"code": 403})
            })
        });
        let outbox = outbox(client);
        outbox.put("/c/a".into(), json!({}));
        outbox.put("/c/banned".into(), json!({}));
        outbox.drained().await;
        calls.lock().unwrap().clear();

        IS_ALLOWED.store(true, Ordering::Relaxed);
        for path in ["/c/b", "/c/c"] {
            outbox.put(path.into(), json!({}));
            outbox.drained().await;
        }

        let paths: Vec<_> = calls.lock().unwrap().iter().map(|uri| uri.split('?').next().unwrap().to_owned()).collect();
        assert_eq!(paths, ["/c/b", "/c/a", "/c/banned", "/c/c"]);
        assert!(outbox.refusals().unwrap().contains("1 object"));
    }
}
