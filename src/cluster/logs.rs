//! Reads the end of a container's log through the API server.

use std::pin::pin;

use futures::AsyncReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::LogParams;

use super::calls::request::{DEFAULT_DEADLINE, call_once};
use super::{ApiError, ClusterClient};
use crate::facts::NamespacedName;

const MAX_LOG_BYTES: u32 = 8 << 20;

/// Which log to read.
pub(crate) struct PodLog<'a> {
    pub pod: &'a NamespacedName,
    /// `None` for a Pod's only container.
    pub container: Option<&'a str>,
    /// The log from before the container's last restart, as `kubectl logs --previous` shows it.
    pub previous: bool,
    pub tail_lines: i64,
}

impl PodLog<'_> {
    pub async fn read(&self, connection: &ClusterClient) -> Result<String, ApiError> {
        let pods = Api::namespaced(connection.client().await, &self.pod.namespace);
        let params = LogParams {
            container: self.container.map(String::from),
            previous: self.previous,
            tail_lines: Some(self.tail_lines),
            limit_bytes: Some(MAX_LOG_BYTES.into()),
            ..LogParams::default()
        };
        call_once(DEFAULT_DEADLINE, read_lossily(&pods, &self.pod.name, &params)).await
    }
}

/// `Api::logs` is not used because it fails on invalid UTF-8, which a log can hold and the byte limit can produce.
async fn read_lossily(pods: &Api<Pod>, name: &str, params: &LogParams) -> kube::Result<String> {
    let stream = pin!(pods.log_stream(name, params).await?);
    let mut bytes = Vec::new();
    stream.take(MAX_LOG_BYTES.into()).read_to_end(&mut bytes).await.map_err(kube::Error::ReadEvents)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
