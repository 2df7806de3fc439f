//! Reads a node agent's state through the API server's Pod proxy, which works from inside and outside the cluster.
//!
//! The agent is deflake's Pod on a node, which pins that node's images. Its state holds a report of the images and their pins, and
//! a revision that changes whenever the report does.

use k8s_openapi::api::core::v1::Pod;
use kube::{Client, Resource};

use super::calls::raw::get_text;
use super::calls::request::{DEFAULT_DEADLINE, call_once};
use super::{ApiError, ClusterClient, ObservationSender};
use crate::facts::{AGENT_LONG_POLL, AgentState, ClusterUpdate, NamespacedName};
use crate::util::tasks::Backoff;

/// An agent that has just started, or is being replaced, fails a few calls.
const TOLERATED_FAILURES: u32 = 6;

/// The name of the coverage gap that an unreadable agent causes.
pub(crate) fn agent_gap(node: &str) -> String {
    format!("the agent on node {node} cannot be read")
}

/// Long-polls an agent until the task is dropped, and passes on each report.
pub(crate) async fn poll_agent(
    connection: ClusterClient,
    observations: ObservationSender,
    pod: NamespacedName,
    port: u16,
    node: String,
) {
    let gap = agent_gap(&node);
    let mut revision = String::new();
    let mut failures = 0;
    let mut backoff = Backoff::default();
    loop {
        match poll_state(&connection.client().await, &pod, port, &revision).await {
            Ok(state) => {
                revision = state.revision;
                failures = 0;
                backoff.reset();
                observations.close_gap(&gap).await;
                observations.send(ClusterUpdate::Runtime(node.clone(), state.report)).await;
            }
            Err(error) => {
                revision.clear();
                failures += 1;
                if failures == TOLERATED_FAILURES {
                    observations.send(ClusterUpdate::RuntimeLost(node.clone())).await;
                    observations.open_gap(&gap, error.message).await;
                }
                backoff.wait().await;
            }
        }
    }
}

/// The agent responds when its state differs from `revision`, or when the long poll ends.
async fn poll_state(client: &Client, pod: &NamespacedName, port: u16, revision: &str) -> Result<AgentState, ApiError> {
    let pods = Pod::url_path(&(), Some(&pod.namespace));
    let path = format!("{pods}/{}:{port}/proxy/state?after={revision}", pod.name);
    let body = call_once(AGENT_LONG_POLL + DEFAULT_DEADLINE, get_text(client, &path)).await?;
    Ok(serde_json::from_str(&body)?)
}
