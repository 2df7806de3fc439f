//! Reads an agent's state through the API server's Pod proxy, which works from inside and outside the cluster.

use std::time::Duration;

use http::Method;

use super::request::call;
use super::{ApiError, ClusterClient, Kind, ObservationSender};
use crate::facts::{AGENT_LONG_POLL, AgentState};
use crate::facts::{ClusterUpdate, NamespacedName};
use crate::util::tasks::Backoff;

/// An agent that has just started, or is being replaced, fails a few calls.
const TOLERATED_FAILURES: u32 = 6;

pub(crate) fn agent_gap(node: &str) -> String {
    format!("the agent on node {node} cannot be read")
}

pub(crate) async fn follow_agent(
    connection: ClusterClient,
    observations: ObservationSender,
    pod: NamespacedName,
    port: u16,
    node: String,
) {
    let gap = agent_gap(&node);
    let proxy = format!("{}:{port}/proxy", Kind::PODS.path(&pod));
    let (mut revision, mut failures, mut backoff) = (String::new(), 0, Backoff::default());
    loop {
        let path = format!("{proxy}/state?after={revision}");
        let answer =
            call(&connection.client().await, Method::GET, &path, None, AGENT_LONG_POLL + Duration::from_secs(10)).await;
        match answer
            .and_then(|body| serde_json::from_str(&body).map_err(|error| ApiError::unanswered(error.to_string())))
        {
            Ok(AgentState { revision: latest, report }) => {
                (revision, failures) = (latest, 0);
                backoff.reset();
                observations.gap(&gap, None).await;
                observations.send(ClusterUpdate::Runtime(node.clone(), report)).await;
            }
            Err(error) => {
                revision.clear();
                failures += 1;
                if failures == TOLERATED_FAILURES {
                    observations.send(ClusterUpdate::RuntimeLost(node.clone())).await;
                    observations.gap(&gap, Some(error.message)).await;
                }
                backoff.wait().await;
            }
        }
    }
}
