//! Reads the end of a crashed container's log.

use std::time::Duration;

use super::{Feed, Kind, Line, get_raw};
use crate::facts::{Crash, Key, Observation, lost_lease};
use crate::tasks::Backoff;

pub(crate) async fn read_last_words(line: Line, feed: Feed, pod: Key, crash: Crash) {
    let mut backoff = Backoff::default();
    // Whether it is the current log or the previous one changes as the kubelet restarts the container, so both are tried.
    for previous in [crash.replaced, !crash.replaced, true] {
        let path = format!(
            "{}/log?container={}&previous={previous}&tailLines=100&limitBytes=262144",
            Kind::PODS.path(&pod),
            crash.container
        );
        if let Ok(log) = get_raw(&line.client().await, &path, Duration::from_secs(10)).await
            && log.status().is_success()
            && let Some(words) = lost_lease(log.body())
        {
            return feed.send(Observation::LostLease(pod, crash.time, words)).await;
        }
        backoff.wait().await;
    }
}
