//! Says when a webhook's Secret may have changed.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Secret;
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};

use crate::facts::NamespacedName;

const POLL_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct SecretChanges {
    watched: Option<(NamespacedName, BoxStream<'static, ()>)>,
}

impl SecretChanges {
    /// With `None` it polls. The chart may get a Secret by its name and not watch it, and a Secret that is not there yet has no known name.
    pub fn watch(&mut self, client: &Client, secret: Option<&NamespacedName>) {
        if self.watched.as_ref().map(|(key, _)| key) == secret {
            return;
        }
        self.watched = secret.map(|key| {
            let api = Api::<PartialObjectMeta<Secret>>::namespaced(client.clone(), &key.namespace);
            let events = watcher(api, watcher::Config::default().fields(&format!("metadata.name={}", key.name)));
            // An error counts too, so that a watch that keeps failing turns into polling.
            let is_news =
                |event: &watcher::Result<_>| !matches!(event, Ok(watcher::Event::Init | watcher::Event::InitApply(_)));
            (
                key.clone(),
                events.default_backoff().filter(move |event| std::future::ready(is_news(event))).map(drop).boxed(),
            )
        });
    }

    pub async fn next(&mut self) {
        match &mut self.watched {
            Some((_, events)) => drop(events.next().await),
            None => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
}
