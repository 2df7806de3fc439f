//! Reads the end of a crashed container's log.

use std::time::Duration;

use super::{ClusterClient, Kind, ObservationSender, get_raw};
use crate::facts::{ClusterUpdate, Crash, NamespacedName, lost_lease};
use crate::util::tasks::Backoff;

pub(crate) async fn fetch_crash_log(
    connection: ClusterClient,
    observations: ObservationSender,
    pod: NamespacedName,
    crash: Crash,
) {
    let mut backoff = Backoff::default();
    // Whether it is the current log or the previous one changes as the kubelet restarts the container, so both are tried.
    for previous in [crash.replaced, !crash.replaced, true] {
        let path = format!(
            "{}/log?container={}&previous={previous}&tailLines=100&limitBytes=262144",
            Kind::PODS.path(&pod),
            crash.container
        );
        if let Ok(log) = get_raw(&connection.client().await, &path, Duration::from_secs(10)).await
            && log.status().is_success()
            && let Some(words) = lost_lease(log.body())
        {
            return observations.send(ClusterUpdate::LostLease(pod, crash.time, words)).await;
        }
        backoff.wait().await;
    }
}
