//! The outbox is a write queue for deflake's own objects. It keeps the latest version of each until the API server stores or
//! rejects it.
//!
//! Each object is written and retried on its own, so a write that fails or hangs does not block the others.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use kube::api::{DeleteParams, Patch};
use kube::core::Request;
use kube::{Client, Resource};
use prometheus_client::metrics::counter::Counter;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::calls::request::{apply_params, call};
use super::calls::retry::TimedBackoff;
use super::{ApiError, ClusterClient};
use crate::util::tasks::{Task, spawn};
use crate::util::text::count;

const MAX_CONCURRENT_FIRST_ATTEMPTS: usize = 8;
const MAX_CONCURRENT_RETRIES: usize = 2;
/// The first writes of a run fail until their namespace and the CRD exist, so brief failures are not logged.
const WARN_AFTER: Duration = Duration::from_secs(3);
/// How long a rejected write is retried. A CRD, a namespace or a role that is being installed appears sooner than this.
const GIVE_UP_AFTER: Duration = Duration::from_mins(1);
const MAX_RECORDED_REJECTIONS: usize = 1000;
const OLD_CRD_ADVICE: &str = "The CRD is older than this release. Upgrade it with `kubectl apply --server-side --force-conflicts -f crds/`, from the chart's folder";

/// Identifies an object in the API.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct ObjectPath {
    /// The URL path of the object's resource, within its namespace.
    collection: String,
    name: String,
}

impl ObjectPath {
    pub fn new<K: Resource<DynamicType = ()>>(namespace: Option<&str>, name: &str) -> Self {
        Self { collection: K::url_path(&(), namespace), name: name.into() }
    }
}

impl fmt::Display for ObjectPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.collection, self.name)
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Write {
    /// `None` for a deletion.
    object: Option<Arc<Value>>,
    /// The write was rejected before, and gets one more attempt because another write to its collection has succeeded.
    is_last_attempt: bool,
}

/// A write that has been given up.
#[derive(Debug)]
struct Rejection {
    message: String,
    /// The write is kept if the cause may affect its whole collection, as a missing CRD or permission does.
    retry_later: Option<Write>,
}

#[derive(Debug, Default)]
struct State {
    pending: BTreeMap<ObjectPath, Write>,
    rejected: BTreeMap<ObjectPath, Rejection>,
}

pub(crate) struct Outbox {
    state: watch::Sender<State>,
    _writer: Task,
}

impl Outbox {
    /// `failures` counts every attempt that fails.
    pub fn new(connection: ClusterClient, failures: Counter) -> Self {
        let state = watch::Sender::default();
        let writer = Writer {
            connection,
            state: state.clone(),
            failures,
            first_attempts: Semaphore::new(MAX_CONCURRENT_FIRST_ATTEMPTS),
            retries: Semaphore::new(MAX_CONCURRENT_RETRIES),
        };
        Self { state, _writer: spawn(Arc::new(writer).run()) }
    }

    /// Queues a server-side apply, which replaces any pending write of the same object.
    pub fn apply<K: Resource<DynamicType = ()> + Serialize>(&self, object: &K) {
        let metadata = object.meta();
        let path = ObjectPath::new::<K>(metadata.namespace.as_deref(), metadata.name.as_deref().unwrap_or_default());
        self.queue(path, Some(Arc::new(json!(object))));
    }

    /// Queues a deletion, which replaces any pending write of the same object.
    pub fn delete(&self, path: ObjectPath) {
        self.queue(path, None);
    }

    fn queue(&self, path: ObjectPath, object: Option<Arc<Value>>) {
        self.state.send_modify(|state| {
            if let Some(rejection) = state.rejected.get_mut(&path) {
                rejection.retry_later = None;
            }
            state.pending.insert(path, Write { object, is_last_attempt: false });
        });
    }

    /// Resolves once no write of this object is pending.
    pub fn settled(&self, path: ObjectPath) -> impl Future<Output = ()> + use<> {
        let mut state = self.state.subscribe();
        async move {
            let _ = state.wait_for(|state| !state.pending.contains_key(&path)).await;
        }
    }

    /// Resolves once no write at all is pending.
    pub async fn drained(&self) {
        let _ = self.state.subscribe().wait_for(|state| state.pending.is_empty()).await;
    }

    /// Describes the writes that have been given up, if there are any.
    pub fn refusals(&self) -> Option<String> {
        let state = self.state.borrow();
        let first = state.rejected.values().next()?;
        let objects = count(state.rejected.len(), "object");
        Some(format!("The API server rejects {objects} that deflake needs to store: {}", first.message))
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
    /// Keeps one task running for each object that has a pending write.
    async fn run(self: Arc<Self>) {
        let mut state = self.state.subscribe();
        let mut tasks = JoinSet::new();
        let mut in_flight = BTreeSet::new();
        loop {
            let new_paths: Vec<_> =
                state.borrow_and_update().pending.keys().filter(|path| !in_flight.contains(*path)).cloned().collect();
            for path in new_paths {
                in_flight.insert(path.clone());
                let writer = self.clone();
                tasks.spawn(async move {
                    writer.write_with_retries(&path).await;
                    path
                });
            }
            tokio::select! {
                _ = state.changed() => {}
                Some(Ok(path)) = tasks.join_next() => {
                    in_flight.remove(&path);
                }
            }
        }
    }

    /// Returns once a version of the object has been stored or given up.
    async fn write_with_retries(&self, path: &ObjectPath) {
        let mut backoff = TimedBackoff::default();
        let mut permits = &self.first_attempts;
        let mut first_rejected_at = None;
        let mut has_warned = false;
        loop {
            let Some((write, result)) = self.attempt(path, permits).await else { return };
            let Err(error) = result else {
                self.state.send_modify(|state| state.record_success(path, &write));
                return;
            };
            self.failures.inc();

            if !is_retryable(&error) {
                let rejected_for = first_rejected_at.get_or_insert_with(Instant::now).elapsed();
                let was_given_up_before = self.state.borrow().rejected.contains_key(path);
                if rejected_for >= GIVE_UP_AFTER || is_invalid_object(&error) || was_given_up_before {
                    self.state.send_modify(|state| state.record_rejection(path, &write, &error));
                    return;
                }
            }
            if backoff.waited() >= WARN_AFTER && !has_warned {
                tracing::warn!(%path, %error, "cannot write an object; will retry");
                has_warned = true;
            }
            permits = &self.retries;
            backoff.wait().await;
        }
    }

    /// Sends the latest version of the object. Returns `None` if no write is pending.
    async fn attempt(&self, path: &ObjectPath, permits: &Semaphore) -> Option<(Write, Result<(), ApiError>)> {
        let _permit = permits.acquire().await;
        let client = self.connection.client().await;
        let write = self.state.borrow().pending.get(path)?.clone();
        let result = match call(|| send(&client, path, &write)).await {
            Err(error) if write.object.is_none() && error.is_not_found() => Ok(()),
            result => result,
        };
        Some((write, result))
    }
}

/// Helm never upgrades a CRD, so the installed one may lack a field of this release. The API server reports that with status 500.
fn is_from_an_old_crd(error: &ApiError) -> bool {
    error.message.contains("field not declared in schema")
}

/// `Api` is not used, because the response is not needed and may be a Secret, which `Api` would log if it failed to decode it.
async fn send(client: &Client, path: &ObjectPath, write: &Write) -> kube::Result<()> {
    let collection = Request::new(&path.collection);
    let request = match write.object.as_deref() {
        Some(object) => collection.patch(&path.name, &apply_params(), &Patch::Apply(object)),
        None => collection.delete(&path.name, &DeleteParams::default()),
    };
    client.request_text(request.map_err(kube::Error::BuildRequest)?).await?;
    Ok(())
}

/// Whether the write is retried for as long as it takes.
fn is_retryable(error: &ApiError) -> bool {
    (error.is_transient() && !is_from_an_old_crd(error))
        || matches!(error.status(), Some(StatusCode::UNAUTHORIZED | StatusCode::REQUEST_TIMEOUT | StatusCode::CONFLICT))
}

/// Whether the object itself is invalid or too large, so that no later attempt can succeed.
fn is_invalid_object(error: &ApiError) -> bool {
    matches!(
        error.status(),
        Some(
            StatusCode::BAD_REQUEST
                | StatusCode::PAYLOAD_TOO_LARGE
                | StatusCode::UNSUPPORTED_MEDIA_TYPE
                | StatusCode::UNPROCESSABLE_ENTITY
        )
    )
}

impl State {
    /// Removes the write from the queue, unless a newer version has replaced it. Returns whether it was the latest version.
    fn dequeue(&mut self, path: &ObjectPath, write: &Write) -> bool {
        let is_latest = self.pending.get(path) == Some(write);
        if is_latest {
            self.pending.remove(path);
        }
        is_latest
    }

    fn record_success(&mut self, path: &ObjectPath, write: &Write) {
        self.dequeue(path, write);
        self.rejected.remove(path);
        for (other, rejection) in &mut self.rejected {
            if other.collection == path.collection
                && let Some(write) = rejection.retry_later.take()
            {
                self.pending.insert(other.clone(), Write { is_last_attempt: true, ..write });
            }
        }
    }

    fn record_rejection(&mut self, path: &ObjectPath, write: &Write, error: &ApiError) {
        let is_latest = self.dequeue(path, write);
        let message = if is_from_an_old_crd(error) {
            format!("{OLD_CRD_ADVICE}: {}", error.message)
        } else {
            error.message.clone()
        };
        if !self.rejected.contains_key(path) {
            tracing::warn!(%path, error = message, "cannot write an object; giving up until the object changes");
            if self.rejected.len() >= MAX_RECORDED_REJECTIONS {
                return;
            }
        }
        let may_succeed_later = is_latest && !write.is_last_attempt && !is_invalid_object(error);
        let retry_later = may_succeed_later.then(|| write.clone());
        self.rejected.insert(path.clone(), Rejection { message, retry_later });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;
    use crate::cluster::object_meta;
    use crate::testing::{NO_ANSWER, mock_api};

    fn outbox(client: kube::Client) -> Outbox {
        Outbox::new(ClusterClient::to(client), Counter::default())
    }

    fn config_map(name: &str) -> ConfigMap {
        ConfigMap { metadata: object_meta(Some("ns"), name), ..ConfigMap::default() }
    }

    #[tokio::test(start_paused = true)]
    async fn an_object_is_force_applied_and_deleting_a_missing_object_succeeds() {
        let (client, calls) = mock_api(|method, _, body| (method == "PATCH").then_some(body));
        let outbox = outbox(client);
        outbox.apply(&config_map("a"));
        outbox.delete(ObjectPath::new::<ConfigMap>(Some("ns"), "b"));
        outbox.drained().await;

        assert_eq!(outbox.refusals(), None);
        let calls = calls.lock().unwrap();
        assert_eq!(calls.len(), 2);
        assert_eq!(calls[0], "/api/v1/namespaces/ns/configmaps/a?&force=true&fieldManager=deflake");
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_an_older_crd_refuses_names_the_command_that_upgrades_it() {
        let (client, _) =
            mock_api(|_, _, _| Some(json!({"code": 500, "message": ".status.evidence: field not declared in schema"})));
        let outbox = outbox(client);
        outbox.apply(&config_map("a"));
        assert!(tokio::time::timeout(Duration::from_mins(5), outbox.drained()).await.is_ok());
        assert!(outbox.state.borrow().rejected.values().any(|it| it.message.contains("kubectl apply --server-side")));
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_hangs_does_not_block_other_writes() {
        let (client, _) = mock_api(|_, path, _| Some(if path.ends_with("/a") { json!(NO_ANSWER) } else { json!({}) }));
        let outbox = outbox(client);
        outbox.apply(&config_map("a"));
        outbox.apply(&config_map("b"));

        let settled = outbox.settled(ObjectPath::new::<ConfigMap>(Some("ns"), "b"));
        assert!(tokio::time::timeout(Duration::from_secs(1), settled).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_rejected_write_is_given_up_and_a_server_error_is_retried() {
        for (code, is_given_up) in [(422, true), (403, true), (404, true), (500, false), (409, false)] {
            let (client, _) = mock_api(move |_, _, _| Some(json!({"code": code, "message": "no"})));
            let outbox = outbox(client);
            outbox.apply(&config_map("a"));

            let drained = tokio::time::timeout(Duration::from_mins(5), outbox.drained()).await;
            assert_eq!((drained.is_ok(), outbox.refusals().is_some()), (is_given_up, is_given_up), "{code}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_rejected_write_is_sent_once_more_after_another_write_to_its_collection_succeeds() {
        static IS_ALLOWED: AtomicBool = AtomicBool::new(false);
        let (client, calls) = mock_api(|_, path, _| {
            Some(if IS_ALLOWED.load(Ordering::Relaxed) && !path.ends_with("/banned") {
                json!({})
            } else {
                json!({"code": 403})
            })
        });
        let outbox = outbox(client);
        outbox.apply(&config_map("a"));
        outbox.apply(&config_map("banned"));
        outbox.drained().await;
        calls.lock().unwrap().clear();

        IS_ALLOWED.store(true, Ordering::Relaxed);
        for name in ["b", "c"] {
            outbox.apply(&config_map(name));
            outbox.drained().await;
        }

        let calls = calls.lock().unwrap();
        let names: Vec<_> = calls.iter().map(|uri| uri.rsplit(['/', '?']).nth(1).unwrap()).collect();
        assert_eq!(names, ["b", "a", "banned", "c"]);
        assert!(outbox.refusals().unwrap().contains("1 object"));
    }
}
