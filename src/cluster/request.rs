//! Untyped API calls, each with a deadline. Objects stay JSON, so that one odd object cannot fail a list.

use std::borrow::Cow;
use std::time::Duration;

use http::Method;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Limited};
use kube::Client;
use serde_json::Value;

use crate::facts::{Json, NamespacedName};
use crate::util::tasks::Backoff;
use crate::util::text::{root_error, sanitize};

const DEADLINE: Duration = Duration::from_secs(10);

/// The API server asks for up to 32 s. A proxy that asks for hours must not end the watching.
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(2);
const APPLY_QUERY: &str = "fieldManager=deflake&force=true";
const APPLY_TYPE: &str = "application/apply-patch+yaml";

/// Where a kind of object lives in the API.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Kind {
    pub group: Cow<'static, str>,
    pub version: Cow<'static, str>,
    pub plural: Cow<'static, str>,
}

impl Kind {
    pub const NODES: Self = Self::new("", "v1", "nodes");
    pub const PODS: Self = Self::new("", "v1", "pods");
    pub const EVENTS: Self = Self::new("", "v1", "events");
    pub const CONFIG_MAPS: Self = Self::new("", "v1", "configmaps");
    pub const SECRETS: Self = Self::new("", "v1", "secrets");
    pub const CRDS: Self = Self::new("apiextensions.k8s.io", "v1", "customresourcedefinitions");
    pub const SERVICES: Self = Self::new("", "v1", "services");
    pub const CLUSTER_ROLES: Self = Self::new("rbac.authorization.k8s.io", "v1", "clusterroles");
    pub const NAMESPACES: Self = Self::new("", "v1", "namespaces");
    pub const ENDPOINT_SLICES: Self = Self::new("discovery.k8s.io", "v1", "endpointslices");
    pub const MUTATING_WEBHOOKS: Self =
        Self::new("admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations");
    pub const VALIDATING_WEBHOOKS: Self =
        Self::new("admissionregistration.k8s.io", "v1", "validatingwebhookconfigurations");
    pub const DIAGNOSES: Self = Self::new("deflake.dev", "v1alpha1", "flakediagnoses");

    pub const fn new(group: &'static str, version: &'static str, plural: &'static str) -> Self {
        Self { group: Cow::Borrowed(group), version: Cow::Borrowed(version), plural: Cow::Borrowed(plural) }
    }

    /// From a CRD's name, which is its plural and its group.
    pub fn named(crd: &str, version: &str) -> Self {
        let (plural, group) = crd.split_once('.').unwrap_or((crd, ""));
        Self { group: group.to_owned().into(), version: version.to_owned().into(), plural: plural.to_owned().into() }
    }

    /// The path of its group and version.
    pub fn root(&self) -> String {
        let Self { group, version, .. } = self;
        if group.is_empty() { format!("/api/{version}") } else { format!("/apis/{group}/{version}") }
    }

    /// The path of the objects in one namespace or, with `""`, in all.
    pub fn collection(&self, namespace: &str) -> String {
        let (root, plural) = (self.root(), &self.plural);
        if namespace.is_empty() {
            format!("{root}/{plural}")
        } else {
            format!("{root}/namespaces/{}/{plural}", escape(namespace))
        }
    }

    pub fn path(&self, key: &NamespacedName) -> String {
        format!("{}/{}", self.collection(&key.namespace), escape(&key.name))
    }
}

fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ApiError {
    /// The HTTP status, or 0 if the server did not answer.
    pub code: u16,
    pub message: String,
    /// How long a server that is throttling has asked us to wait.
    pub retry_after: Duration,
}

impl ApiError {
    pub fn is_not_found(&self) -> bool {
        self.code == 404
    }

    pub fn is_forbidden(&self) -> bool {
        self.code == 403
    }

    /// Whether the same call may well succeed in a moment.
    pub fn is_transient(&self) -> bool {
        matches!(self.code, 0 | 429 | 500..)
    }

    pub fn unanswered(message: impl Into<String>) -> Self {
        Self::new(0, message.into())
    }

    pub fn new(code: u16, message: String) -> Self {
        Self { code, message, retry_after: Duration::ZERO }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
                let retry_after = Duration::from_secs(seconds.into()).min(LONGEST_RETRY_AFTER);
                Self { retry_after, ..Self::new(status.code, sanitize(&status.message, 600)) }
            }
            other => Self::unanswered(root_error(&other)),
        }
    }
}

/// One call. It returns the body as text. If it is throttled, it returns only once the caller may try again.
pub(crate) async fn call(
    client: &Client,
    method: Method,
    path: &str,
    body: Option<(&str, &Value)>,
    deadline: Duration,
) -> Result<String, ApiError> {
    let request = http::Request::builder().method(method).uri(path);
    let request = match body {
        Some((content_type, body)) => request.header(CONTENT_TYPE, content_type).body(body.to_string().into_bytes()),
        None => request.body(Vec::new()),
    };
    let request = request.map_err(|error| ApiError::unanswered(error.to_string()))?;
    let answer = tokio::time::timeout(deadline, client.request_text(request)).await.map_err(|_| timed_out(deadline))?;
    honour_retry_after(answer.map_err(ApiError::from)).await
}

async fn honour_retry_after<T>(outcome: Result<T, ApiError>) -> Result<T, ApiError> {
    if let Err(ApiError { code: 429, retry_after, .. }) = &outcome {
        tokio::time::sleep(*retry_after).await;
    }
    outcome
}

async fn call_json(
    client: &Client,
    method: Method,
    path: &str,
    body: Option<(&str, &Value)>,
) -> Result<Value, ApiError> {
    let mut backoff = Backoff::default();
    let text = loop {
        match call(client, method.clone(), path, body, DEADLINE).await {
            // The server has not acted on it, so even a write is safe to send again.
            Err(ApiError { code: 429, .. }) if !backoff.is_at_its_longest() => backoff.wait().await,
            outcome => break outcome?,
        }
    };
    serde_json::from_str(&text).map_err(|error| ApiError::unanswered(format!("the answer is not JSON ({error})")))
}

pub(crate) async fn get(client: &Client, path: &str) -> Result<Value, ApiError> {
    call_json(client, Method::GET, path, None).await
}

pub(crate) async fn create(client: &Client, path: &str, object: &Value) -> Result<Value, ApiError> {
    call_json(client, Method::POST, path, Some(("application/json", object))).await
}

/// Creates or replaces the fields that deflake owns.
pub(crate) async fn apply(client: &Client, path: &str, object: &Value) -> Result<Value, ApiError> {
    call_json(client, Method::PATCH, &format!("{path}?{APPLY_QUERY}"), Some((APPLY_TYPE, object))).await
}

/// As `apply`, through admission, but with nothing stored.
pub(crate) async fn try_apply(client: &Client, path: &str, object: &Value) -> Result<Value, ApiError> {
    call_json(client, Method::PATCH, &format!("{path}?{APPLY_QUERY}&dryRun=All"), Some((APPLY_TYPE, object))).await
}

pub(crate) async fn patch(client: &Client, path: &str, change: &Value) -> Result<Value, ApiError> {
    call_json(
        client,
        Method::PATCH,
        &format!("{path}?fieldManager=deflake"),
        Some(("application/merge-patch+json", change)),
    )
    .await
}

/// `None` if there is no such object.
pub(crate) async fn find(client: &Client, path: &str) -> Result<Option<Value>, ApiError> {
    match get(client, path).await {
        Err(error) if error.is_not_found() => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// An object that is already gone counts as deleted.
pub(crate) async fn delete(client: &Client, path: &str) -> Result<(), ApiError> {
    match call_json(client, Method::DELETE, path, None).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}

/// Deletes an object that was just read, unless it has been changed or replaced since.
pub(crate) async fn delete_unchanged(client: &Client, path: &str, object: &Value) -> Result<(), ApiError> {
    let preconditions =
        serde_json::json!({"uid": object.at("metadata.uid"), "resourceVersion": object.at("metadata.resourceVersion")});
    let options = serde_json::json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": preconditions});
    match call_json(client, Method::DELETE, path, Some(("application/json", &options))).await {
        Err(error) if !matches!(error.code, 404 | 409) => Err(error),
        _ => Ok(()),
    }
}

/// Every object at `path` that has these labels, fetched in pages.
pub(crate) async fn list(client: &Client, path: &str, labels: &str) -> Result<Vec<Value>, ApiError> {
    let (mut objects, mut next) = (Vec::new(), String::new());
    loop {
        let mut page =
            get(client, &format!("{path}?limit=200&labelSelector={}&continue={next}", escape(labels))).await?;
        if let Some(Value::Array(items)) = page.get_mut("items") {
            objects.append(items);
        }
        next = escape(page.text("metadata.continue"));
        if next.is_empty() {
            return Ok(objects);
        }
    }
}

/// Any one object at `path` that has these labels.
pub(crate) async fn first_of(client: &Client, path: &str, labels: &str) -> Option<Value> {
    get(client, &format!("{path}?limit=1&labelSelector={}", escape(labels))).await.ok()?.items("items").first().cloned()
}

/// The answer with the start of its body, for endpoints that answer in plain text whether or not they succeed.
pub(crate) async fn get_raw(
    client: &Client,
    path: &str,
    deadline: Duration,
) -> Result<http::Response<String>, ApiError> {
    let request = http::Request::get(path)
        .body(kube::client::Body::empty())
        .map_err(|error| ApiError::unanswered(error.to_string()))?;
    let answer = async {
        let (head, body) = client.send(request).await?.into_parts();
        let body =
            Limited::new(body, 1 << 20).collect().await.map_err(|error| ApiError::unanswered(error.to_string()))?;
        Ok(http::Response::from_parts(head, String::from_utf8_lossy(&body.to_bytes()).into_owned()))
    };
    honour_retry_after(tokio::time::timeout(deadline, answer).await.map_err(|_| timed_out(deadline))?).await
}

fn timed_out(deadline: Duration) -> ApiError {
    ApiError::unanswered(format!("no answer in {} s", deadline.as_secs()))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use serde_json::json;

    use super::*;
    use crate::testing::mock_api;

    #[tokio::test(start_paused = true)]
    async fn a_throttled_call_is_repeated_a_few_times_and_a_failed_one_is_not() {
        for (code, refusals, expected) in [(429, 2, (true, 3)), (429, 99, (false, 6)), (500, 2, (false, 1))] {
            let seen = AtomicUsize::new(0);
            let (client, calls) = mock_api(move |_, _, _| {
                Some(if seen.fetch_add(1, Ordering::Relaxed) < refusals { json!({"code": code}) } else { json!({}) })
            });
            let outcome = create(&client, "/api/v1/pods", &json!({})).await;
            assert_eq!((outcome.is_ok(), calls.lock().unwrap().len()), expected);
        }
    }
}
