//! Wraps calls of kube's `Api` with a deadline, and with the handling of throttling (429 and Retry-After).

use std::fmt::Debug;
use std::time::Duration;

use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::core::DeserializeGuard;
use kube::{Api, Client, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cluster::ApiError;
use crate::util::tasks::Backoff;

pub(crate) const DEFAULT_DEADLINE: Duration = Duration::from_secs(10);
pub(crate) const PAGE_SIZE: u32 = 200;
const MAX_THROTTLED_RETRIES: u32 = 5;
pub(crate) const FIELD_MANAGER: &str = "deflake";

/// What `Api` needs of the type of an object.
pub(crate) trait ApiObject: Clone + Debug + DeserializeOwned {}

impl<K: Clone + Debug + DeserializeOwned> ApiObject for K {}

/// Makes a call once. If the server throttles the call, the error is returned only after its Retry-After has passed.
pub(crate) async fn call_once<T, E: Into<ApiError>>(
    deadline: Duration,
    request: impl Future<Output = Result<T, E>>,
) -> Result<T, ApiError> {
    let error: ApiError = match tokio::time::timeout(deadline, request).await {
        Ok(Ok(response)) => return Ok(response),
        Ok(Err(error)) => error.into(),
        Err(_) => ApiError::without_status(format!("no answer in {} s", deadline.as_secs())),
    };
    if error.is_throttled() {
        tokio::time::sleep(error.retry_after).await;
    }
    Err(error)
}

/// Makes a call, and repeats it a few times while it is throttled. The server has not acted on a throttled call, so even a
/// write is safe to repeat.
pub(crate) async fn call<T, F: Future<Output = kube::Result<T>>>(request: impl Fn() -> F) -> Result<T, ApiError> {
    let mut backoff = Backoff::default();
    for _ in 0..MAX_THROTTLED_RETRIES {
        match call_once(DEFAULT_DEADLINE, request()).await {
            Err(error) if error.is_throttled() => backoff.wait().await,
            result => return result,
        }
    }
    call_once(DEFAULT_DEADLINE, request()).await
}

/// An `Api` for a resource that is known only at run time. An empty namespace means all namespaces, or cluster scope.
pub(crate) fn dynamic_api(client: &Client, resource: &ApiResource, namespace: &str) -> Api<DynamicObject> {
    Api::all_with(client.clone(), resource).constrain(namespace)
}

pub(crate) async fn get<K: ApiObject>(api: &Api<K>, name: &str) -> Result<K, ApiError> {
    call(|| api.get(name)).await
}

/// Returns `None` if there is no such object.
pub(crate) async fn get_opt<K: ApiObject>(api: &Api<K>, name: &str) -> Result<Option<K>, ApiError> {
    call(|| api.get_opt(name)).await
}

/// Lists every matching object, page by page.
pub(crate) async fn list<K: ApiObject>(api: &Api<K>, params: ListParams) -> Result<Vec<K>, ApiError> {
    let mut params = params.limit(PAGE_SIZE);
    let mut objects = Vec::new();
    loop {
        let page = call(|| api.list(&params)).await?;
        objects.extend(page.items);
        match page.metadata.continue_ {
            Some(token) if !token.is_empty() => params.continue_token = Some(token),
            _ => return Ok(objects),
        }
    }
}

/// Lists the objects that match a label selector, in all namespaces. An object that cannot be decoded is left out.
pub(crate) async fn list_by_label<K>(client: &Client, selector: &str) -> Result<Vec<K>, ApiError>
where
    K: ApiObject + Resource<DynamicType = ()>,
{
    let api = Api::<DeserializeGuard<K>>::all(client.clone());
    let objects = list(&api, ListParams::default().labels(selector)).await?;
    Ok(objects.into_iter().filter_map(|object| object.0.ok()).collect())
}

pub(crate) async fn create<K: ApiObject + Serialize>(api: &Api<K>, object: &K) -> Result<K, ApiError> {
    let params = PostParams::default();
    call(|| api.create(&params, object)).await
}

/// The options for server-side apply, with which deflake takes over the fields that it sets.
pub(crate) fn apply_params() -> PatchParams {
    PatchParams::apply(FIELD_MANAGER).force()
}

/// Sends a server-side apply. `params` is `apply_params()`, or a dry run of it.
pub(crate) async fn apply<K>(api: &Api<K>, params: &PatchParams, object: &K) -> Result<K, ApiError>
where
    K: ApiObject + Resource + Serialize,
{
    let name = object.meta().name.as_deref().unwrap_or_default();
    let patch = Patch::Apply(object);
    call(|| api.patch(name, params, &patch)).await
}

/// Sends a JSON merge patch.
pub(crate) async fn merge_patch<K: ApiObject>(
    api: &Api<K>,
    name: &str,
    patch: &serde_json::Value,
) -> Result<(), ApiError> {
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
    let patch = Patch::Merge(patch);
    call(|| api.patch(name, &params, &patch)).await?;
    Ok(())
}

/// An object that is already gone counts as deleted.
pub(crate) async fn delete<K: ApiObject>(api: &Api<K>, name: &str, params: &DeleteParams) -> Result<(), ApiError> {
    call(|| api.delete_opt(name, params)).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use k8s_openapi::api::core::v1::{ConfigMap, Pod};
    use kube::ResourceExt;
    use serde_json::json;

    use super::*;
    use crate::testing::{NO_ANSWER, mock_api};

    #[tokio::test(start_paused = true)]
    async fn a_throttled_call_is_repeated_a_few_times_and_a_failed_call_is_not() {
        for (code, failures, succeeds, call_count) in [(429, 2, true, 3), (429, 99, false, 6), (500, 2, false, 1)] {
            let seen = AtomicUsize::new(0);
            let (client, calls) = mock_api(move |_, _, _| {
                Some(if seen.fetch_add(1, Ordering::Relaxed) < failures { json!({"code": code}) } else { json!({}) })
            });

            let result = create(&Api::namespaced(client, "ns"), &Pod::default()).await;

            assert_eq!(result.is_ok(), succeeds);
            assert_eq!(calls.lock().unwrap().len(), call_count);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_that_hangs_ends_with_a_transient_error() {
        let (client, _) = mock_api(|_, _, _| Some(json!(NO_ANSWER)));
        let error = get(&Api::<Pod>::namespaced(client, "ns"), "p").await.unwrap_err();
        assert!(error.is_transient());
        assert_eq!(error.message, "no answer in 10 s");
    }

    #[tokio::test]
    async fn a_list_reads_every_page_and_skips_an_object_that_cannot_be_decoded() {
        let pages = AtomicUsize::new(0);
        let (client, calls) = mock_api(move |_, _, _| {
            Some(if pages.fetch_add(1, Ordering::Relaxed) == 0 {
                let items = json!([{"metadata": {"name": "a"}}, {"metadata": {"name": "broken"}, "data": 7}]);
                json!({"metadata": {"continue": "next"}, "items": items})
            } else {
                json!({"metadata": {"continue": ""}, "items": [{"metadata": {"name": "b"}}]})
            })
        });

        let config_maps = list_by_label::<ConfigMap>(&client, "app").await.unwrap();

        assert_eq!(config_maps.iter().map(ResourceExt::name_any).collect::<Vec<_>>(), ["a", "b"]);
        assert!(calls.lock().unwrap()[1].ends_with("labelSelector=app&limit=200&continue=next"));
    }
}
