//! One watch, as a series of changes to small views.

use std::borrow::Cow;
use std::fmt::Debug;
use std::pin::pin;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use kube::api::ObjectMeta;
use kube::core::DynamicResourceScope;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{ApiError, Kind, ObservationSender};
use crate::facts::{ClusterUpdate, DELETION_CRDS, Json, NamespacedName, View, WatchEvent};
use crate::util::tasks::Backoff;

/// A watch whose connection dies in silence is blind until it is renewed, which by default takes five minutes.
const RENEWAL_SECONDS: u32 = 55;

/// A view that is decoded as its object is read, so that a page of whole objects is never held.
#[derive(Clone, Debug)]
struct Decoded<V> {
    metadata: ObjectMeta,
    key: NamespacedName,
    view: Option<V>,
}

impl<'de, V: View> Deserialize<'de> for Decoded<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = Value::deserialize(deserializer)?;
        let metadata = ObjectMeta {
            resource_version: Some(object.text("metadata.resourceVersion").into()),
            ..ObjectMeta::default()
        };
        Ok(Self { metadata, key: object.key(), view: V::decode(&object) })
    }
}

impl<V: View> Resource for Decoded<V> {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        Self::plural(kind)
    }

    fn group(kind: &Kind) -> Cow<'_, str> {
        Cow::Borrowed(&kind.group)
    }

    fn version(kind: &Kind) -> Cow<'_, str> {
        Cow::Borrowed(&kind.version)
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        Cow::Borrowed(&kind.plural)
    }

    fn metadata_api() -> bool {
        V::METADATA_ONLY
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// Feeds every change to the objects of a kind that match the field selector, for ever.
pub(super) async fn watch<V>(
    client: &Client,
    kind: Kind,
    fields: &str,
    observations: &ObservationSender,
    wrap: impl Fn(WatchEvent<V>) -> ClusterUpdate,
) where
    V: View + Clone + Debug + Send + 'static,
{
    let mut changes = pin!(changes(client, &kind, fields, observations));
    while let Some(change) = changes.next().await {
        observations.send(wrap(change)).await;
    }
}

/// Never ends, and retries after each error. A missing permission, or errors that go on, become a gap in the coverage.
pub(super) fn changes<V>(
    client: &Client,
    kind: &Kind,
    fields: &str,
    observations: &ObservationSender,
) -> impl Stream<Item = WatchEvent<V>> + use<V>
where
    V: View + Clone + Debug + Send + 'static,
{
    let (api, config) = (
        Api::all_with(client.clone(), kind),
        watcher::Config::default().fields(fields).page_size(200).timeout(RENEWAL_SECONDS),
    );
    let events = watcher::watcher(api.clone(), config.clone()).boxed();
    let mut gap = format!("{} are not watched", kind.plural);
    if DELETION_CRDS.contains(&format!("{}.{}", kind.plural, kind.group).as_str()) {
        gap.push_str(", so stuck deletions and moves are neither diagnosed nor repaired");
    }
    let watch = Watch { api, config, events, observations: observations.clone(), gap, backoff: Backoff::default() };
    futures::stream::unfold(watch, async |mut watch| Some((watch.next().await?, watch)))
}

struct Watch<V> {
    api: Api<Decoded<V>>,
    config: watcher::Config,
    events: BoxStream<'static, watcher::Result<Event<Decoded<V>>>>,
    observations: ObservationSender,
    gap: String,
    backoff: Backoff,
}

impl<V: View + Clone + Debug + Send + 'static> Watch<V> {
    async fn next(&mut self) -> Option<WatchEvent<V>> {
        let change = loop {
            match self.events.next().await? {
                // Every failed list starts with one, so it is no sign of recovery.
                Ok(Event::Init) => return Some(WatchEvent::Relist),
                Ok(
                    Event::InitApply(Decoded { key, view: Some(view), .. })
                    | Event::Apply(Decoded { key, view: Some(view), .. }),
                ) => break WatchEvent::Apply(key, view),
                Ok(Event::InitApply(object) | Event::Apply(object) | Event::Delete(object)) => {
                    break WatchEvent::Delete(object.key);
                }
                Ok(Event::InitDone) => {
                    self.observations.gap(&self.gap, None).await;
                    break WatchEvent::Synced;
                }
                Err(error) => {
                    if self.recover(error).await {
                        return Some(WatchEvent::Unreadable);
                    }
                }
            }
        };
        self.backoff.reset();
        Some(change)
    }

    /// Waits until it is time to try again. Returns whether the list has failed for long enough to be a gap.
    async fn recover(&mut self, error: watcher::Error) -> bool {
        tracing::debug!(path = self.api.resource_url(), %error, "watch interrupted");
        let is_of_the_list = matches!(error, watcher::Error::InitialListFailed(_));
        let error = match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => ApiError::from(error),
            watcher::Error::WatchError(status) => ApiError::from(kube::Error::Api(status)),
            other @ watcher::Error::NoResourceVersion => ApiError::unanswered(other.to_string()),
        };
        let is_gap = is_of_the_list && (error.is_forbidden() || self.backoff.is_at_its_longest());
        if is_gap {
            self.observations.gap(&self.gap, Some(error.message)).await;
        } else if !is_of_the_list && self.backoff.is_at_its_longest() {
            // kube would go on trying to resume, and the facts would pass for current while they aged.
            self.events = watcher::watcher(self.api.clone(), self.config.clone()).boxed();
        }
        tokio::join!(self.backoff.wait(), tokio::time::sleep(error.retry_after));
        is_gap
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use serde_json::json;

    use super::*;
    use crate::facts::{ClusterId, NodeView};
    use crate::testing::mock_api;

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_is_refused_for_long_is_distrusted_and_becomes_a_gap() {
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
        let changes =
            changes::<NodeView>(&client, &Kind::NODES, "", &ObservationSender { id: ClusterId::home(), sender });

        let seen: Vec<_> = changes.take(4).collect().await;

        assert!(matches!(
            seen[..],
            [WatchEvent::Relist, WatchEvent::Synced, WatchEvent::Relist, WatchEvent::Unreadable]
        ));
        assert!(matches!(observations.try_recv(), Ok((_, ClusterUpdate::Gap(_, None)))));
        assert!(matches!(observations.try_recv(), Ok((_, ClusterUpdate::Gap(_, Some(why)))) if why == "slow down"));
    }
}
