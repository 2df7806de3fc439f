//! Runs kube's watcher on one resource, and turns its events into updates of small views.
//!
//! Errors are retried without end. A list that is forbidden or keeps failing is reported as a coverage gap.

use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use kube::api::ApiResource;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};

use super::calls::decoded::Decoded;
use super::calls::request::PAGE_SIZE;
use super::calls::retry::TimedBackoff;
use super::crd::crd_name;
use super::{ApiError, ObservationSender};
use crate::facts::{ClusterUpdate, DELETION_CRDS, View, WatchEvent};

/// A watch whose connection dies silently sees nothing, so one that is quiet for about this long is renewed. On a live connection, the
/// API server sends a bookmark every minute.
const QUIET_SECONDS: u32 = 65;
/// How long a watch that is not quiet lasts. client-go's last from five to ten minutes.
const WATCH_SECONDS: u32 = 600;
/// After retrying for this long, a failing list becomes a coverage gap, and a failing watch starts again with a list.
const PERSISTENT_FAILURE_AFTER: Duration = Duration::from_secs(3);

/// Sends an update for every change to the objects that match the field selector. It never returns.
pub(super) async fn watch<V>(
    client: &Client,
    resource: ApiResource,
    field_selector: &str,
    observations: &ObservationSender,
    mut to_update: impl FnMut(WatchEvent<V>) -> ClusterUpdate,
) where
    V: View + Clone + Debug + Send + 'static,
{
    let mut events = pin!(watch_events(client, &resource, field_selector, observations));
    while let Some(event) = events.next().await {
        observations.send(to_update(event)).await;
    }
}

/// The events of a watch, as a stream that never ends. `observations` receives only the coverage gaps.
pub(super) fn watch_events<V>(
    client: &Client,
    resource: &ApiResource,
    field_selector: &str,
    observations: &ObservationSender,
) -> impl Stream<Item = WatchEvent<V>> + use<V>
where
    V: View + Clone + Debug + Send + 'static,
{
    let api = Api::all_with(client.clone(), resource);
    let config = watcher::Config::default().fields(field_selector).page_size(PAGE_SIZE).timeout(QUIET_SECONDS);
    let watch = Watch {
        events: watcher::watcher(api.clone(), config.clone()).boxed(),
        api,
        config,
        observations: observations.clone(),
        gap: unwatched_gap(resource),
        backoff: TimedBackoff::default(),
    };
    futures::stream::unfold(watch, async |mut watch| Some((watch.next().await?, watch)))
}

/// kube's watcher has one setting for both times, and would renew each of a cluster's fifty watches every minute.
pub(super) fn lengthen_watch<B>(mut request: http::Request<B>) -> http::Request<B> {
    let [short, long] = [QUIET_SECONDS, WATCH_SECONDS].map(|seconds| format!("watch=true&timeoutSeconds={seconds}&"));
    if let Ok(uri) = request.uri().to_string().replace(&short, &long).parse() {
        *request.uri_mut() = uri;
    }
    request
}

fn unwatched_gap(resource: &ApiResource) -> String {
    let mut gap = format!("{} are not watched", resource.plural);
    if DELETION_CRDS.contains(&crd_name(resource).as_str()) {
        gap.push_str(", so stuck deletions and moves are neither diagnosed nor repaired");
    }
    gap
}

struct Watch<V> {
    api: Api<Decoded<V>>,
    config: watcher::Config,
    events: BoxStream<'static, watcher::Result<Event<Decoded<V>>>>,
    observations: ObservationSender,
    gap: String,
    backoff: TimedBackoff,
}

impl<V: View + Clone + Debug + Send + 'static> Watch<V> {
    async fn next(&mut self) -> Option<WatchEvent<V>> {
        let event = loop {
            match self.events.next().await? {
                // A list that is about to fail also starts with `Init`, so this event does not reset the backoff.
                Ok(Event::Init) => return Some(WatchEvent::Relist),
                Ok(Event::InitApply(object) | Event::Apply(object)) => match object.view {
                    Some(view) => break WatchEvent::Apply(object.key, view),
                    None => break WatchEvent::Delete(object.key),
                },
                Ok(Event::Delete(object)) => break WatchEvent::Delete(object.key),
                Ok(Event::InitDone) => {
                    self.observations.close_gap(&self.gap).await;
                    break WatchEvent::Synced;
                }
                Err(error) => {
                    let is_gap = self.handle_error(error).await;
                    if is_gap {
                        return Some(WatchEvent::Unreadable);
                    }
                }
            }
        };
        self.backoff.reset();
        Some(event)
    }

    /// Waits until it is time to retry. Returns whether the error was reported as a coverage gap.
    async fn handle_error(&mut self, error: watcher::Error) -> bool {
        let list_failed = matches!(error, watcher::Error::InitialListFailed(_));
        let error = match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => ApiError::from(error),
            watcher::Error::WatchError(status) => ApiError::from(kube::Error::Api(status)),
            other @ watcher::Error::NoResourceVersion => ApiError::without_status(other.to_string()),
        };
        tracing::debug!(path = self.api.resource_url(), list_failed, %error, "watch interrupted");

        let is_persistent = self.backoff.waited() >= PERSISTENT_FAILURE_AFTER;
        let is_gap = list_failed && (is_persistent || error.is_forbidden());
        if is_gap {
            self.observations.open_gap(&self.gap, error.message).await;
        } else if is_persistent {
            // kube would keep trying to resume the watch, and stale facts would look current. A new list marks them as stale.
            self.events = watcher::watcher(self.api.clone(), self.config.clone()).boxed();
        }
        tokio::join!(self.backoff.wait(), tokio::time::sleep(error.retry_after));
        is_gap
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use k8s_openapi::api::core::v1::Node;
    use serde_json::json;

    use super::*;
    use crate::cluster::resource_of;
    use crate::facts::{ClusterId, NodeView};
    use crate::testing::mock_api;

    #[test]
    fn the_watch_that_kube_asks_for_is_lengthened() {
        let params = kube::api::WatchParams::default().timeout(QUIET_SECONDS);
        let request = lengthen_watch(kube::core::Request::new("/api/v1/pods").watch(&params, "7").unwrap());
        assert_eq!(
            request.uri(),
            "/api/v1/pods?&watch=true&timeoutSeconds=600&allowWatchBookmarks=true&resourceVersion=7"
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_keeps_failing_is_marked_stale_and_becomes_a_gap() {
        let calls = AtomicUsize::new(0);
        let (client, _) = mock_api(move |_, _, _| {
            let list = json!({"metadata": {"resourceVersion": "1"}, "items": []});
            Some(if calls.fetch_add(1, Ordering::Relaxed) == 0 {
                list
            } else {
                json!({"code": 429, "message": "slow down"})
            })
        });
        let (sender, mut observations) = tokio::sync::mpsc::channel(8);
        let events = watch_events::<NodeView>(
            &client,
            &resource_of::<Node>(),
            "",
            &ObservationSender { id: ClusterId::home(), sender },
        );

        let seen: Vec<_> = events.take(4).collect().await;

        assert!(matches!(
            seen[..],
            [WatchEvent::Relist, WatchEvent::Synced, WatchEvent::Relist, WatchEvent::Unreadable]
        ));
        assert!(matches!(observations.try_recv(), Ok((_, ClusterUpdate::Gap(_, None)))));
        assert!(matches!(observations.try_recv(), Ok((_, ClusterUpdate::Gap(_, Some(why)))) if why == "slow down"));
    }
}
