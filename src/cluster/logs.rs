//! Reads the end of a crashed container's log, to learn whether the container exited because it lost its leader election lease.

use std::pin::pin;

use futures::AsyncReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::LogParams;

use super::request::{DEFAULT_DEADLINE, call_once};
use super::{ClusterClient, ObservationSender};
use crate::facts::{ClusterUpdate, Crash, NamespacedName, find_lost_lease_line};
use crate::util::tasks::Backoff;

const TAIL_LINES: i64 = 100;
const MAX_LOG_BYTES: u32 = 256 * 1024;

pub(crate) async fn check_crash_log_for_lost_lease(
    connection: ClusterClient,
    observations: ObservationSender,
    pod: NamespacedName,
    crash: Crash,
) {
    let mut backoff = Backoff::default();
    // The crash moves from the current log to the previous log when the kubelet restarts the container. So both are
    // read, and then the previous log again, in case the restart came in between.
    for previous in [crash.restarted, !crash.restarted, true] {
        let pods = Api::namespaced(connection.client().await, &pod.namespace);
        let params = LogParams {
            container: Some(crash.container.clone()),
            previous,
            tail_lines: Some(TAIL_LINES),
            limit_bytes: Some(MAX_LOG_BYTES.into()),
            ..LogParams::default()
        };
        if let Ok(log) = call_once(DEFAULT_DEADLINE, read_log(&pods, &pod.name, &params)).await
            && let Some(line) = find_lost_lease_line(&log)
        {
            observations.send(ClusterUpdate::LostLease(pod, crash.time, line)).await;
            return;
        }
        backoff.wait().await;
    }
}

/// `Api::logs` is not used because it fails on invalid UTF-8, which a log can hold and the byte limit can produce.
async fn read_log(pods: &Api<Pod>, name: &str, params: &LogParams) -> kube::Result<String> {
    let stream = pin!(pods.log_stream(name, params).await?);
    let mut bytes = Vec::new();
    stream.take(MAX_LOG_BYTES.into()).read_to_end(&mut bytes).await.map_err(kube::Error::ReadEvents)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
