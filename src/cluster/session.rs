//! Maintains the connection to one cluster. The watches run while the API server responds, and restart after an outage.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_ok;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::core::v1::{Event, Namespace, Node, Pod};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, Client};
use tokio::sync::watch::{Receiver, Sender, channel};
use tokio::time::Instant;

use super::calls::raw::get_response;
use super::connect::ping;
use super::discovery::watch_crds;
use super::probe::{get_readyz, parse_readyz};
use super::watch::watch;
use super::{ApiError, Followed, ObservationSender, clock, get, resource_of};
use crate::facts::ClusterUpdate;
use crate::util::tasks::{Backoff, Task, now, spawn};

const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(3);
const CLOCK_CHECK_DEADLINE: Duration = Duration::from_secs(3);
const UID_RETRY_INTERVAL: Duration = Duration::from_secs(3);
/// From Kubernetes 1.29, kubeadm binds admin.conf's user to its role a moment after the API server has come up.
const ADMIN_RBAC_GRACE_PERIOD: Duration = Duration::from_mins(1);

/// Whose credentials a connection uses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum User {
    /// The user that deflake was started with. A 403 for this user is permanent.
    Configured,
    /// A test cluster's administrator, who gets a 403 only while the cluster starts.
    Administrator,
}

/// A handle that gives tasks the current client of a cluster.
#[derive(Clone)]
pub(crate) struct ClusterClient {
    /// `None` while the cluster is unreachable.
    client: Receiver<Option<Client>>,
    serial: u64,
}

impl ClusterClient {
    /// A handle on a cluster that is always reachable.
    #[cfg(test)]
    pub fn to(client: Client) -> Self {
        Self { client: channel(Some(client)).1, serial: 0 }
    }

    /// A number that differs for each call of `open`, even for the same cluster. It stays the same across outages.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Returns the client if the cluster is reachable now.
    pub fn current(&self) -> Option<Client> {
        self.client.borrow().clone()
    }

    /// Waits until the cluster is reachable, and returns its client.
    pub async fn client(&self) -> Client {
        let mut receiver = self.client.clone();
        let client = receiver.wait_for(Option::is_some).await.ok().and_then(|client| client.clone());
        match client {
            Some(client) => client,
            // The connection was closed for good, and the calling task is about to be dropped too.
            None => std::future::pending().await,
        }
    }
}

/// Starts to watch a cluster. Each cluster has its own task, so an unreachable cluster never slows another.
///
/// `candidates` gives a client for each address at which the cluster may be reachable. It is called before each attempt.
pub(crate) fn open(
    candidates: impl Fn() -> Vec<Client> + Send + 'static,
    user: User,
    followed: Followed,
    observations: ObservationSender,
) -> (ClusterClient, Task) {
    static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);
    let (current_client, receiver) = channel(None);
    let handle = ClusterClient { client: receiver, serial: NEXT_SERIAL.fetch_add(1, Ordering::Relaxed) };
    (handle, spawn(stay_connected(candidates, user, followed, observations, current_client)))
}

async fn stay_connected(
    candidates: impl Fn() -> Vec<Client>,
    user: User,
    followed: Followed,
    observations: ObservationSender,
    current_client: Sender<Option<Client>>,
) {
    let mut backoff = Backoff::default();
    loop {
        let reason = match first_to_respond(candidates()).await {
            Ok(client) => {
                backoff.reset();
                let reason = tokio::select! {
                    () = watch_all(&client, user, &followed, &observations, &current_client) => "the watches ended".into(),
                    reason = monitor_health(&client, &observations) => reason,
                };
                current_client.send_replace(None);
                reason
            }
            Err(reason) => reason,
        };
        observations.send(ClusterUpdate::Unreachable(reason)).await;
        backoff.wait().await;
    }
}

async fn first_to_respond(clients: Vec<Client>) -> Result<Client, String> {
    if clients.is_empty() {
        return Err("no address of the API server is known".into());
    }
    let pings = clients.into_iter().map(|client| async move { ping(&client).await.map(|()| client) }.boxed());
    let (client, _slower_pings) = select_ok(pings).await.map_err(|error| error.message)?;
    Ok(client)
}

/// Reads the UID of the kube-system namespace, which identifies the cluster.
async fn read_cluster_uid(client: &Client) -> Result<String, ApiError> {
    let namespace = get(&Api::<Namespace>::all(client.clone()), "kube-system").await?;
    Ok(namespace.metadata.uid.unwrap_or_default())
}

/// Like `read_cluster_uid`, but gives a starting cluster time to create kube-system and to bind its administrator's role.
async fn read_uid_of_starting_cluster(client: &Client) -> Result<String, ApiError> {
    let deadline = Instant::now() + ADMIN_RBAC_GRACE_PERIOD;
    let mut backoff = Backoff::default();
    loop {
        match read_cluster_uid(client).await {
            Err(error) if (error.is_forbidden() || error.is_not_found()) && Instant::now() < deadline => {
                backoff.wait().await;
            }
            result => return result,
        }
    }
}

/// Retries after a transient error. Without its UID, a cluster with two addresses would be diagnosed and repaired twice.
async fn retry_cluster_uid(client: &Client, mut uid: Result<String, ApiError>, observations: &ObservationSender) {
    while uid.as_ref().is_err_and(ApiError::is_transient) {
        tokio::time::sleep(UID_RETRY_INTERVAL).await;
        uid = read_cluster_uid(client).await;
        if let Ok(uid) = &uid {
            observations.send(ClusterUpdate::Reachable { uid: Some(uid.clone()) }).await;
        }
    }
}

/// Reports how far the API server's clock is behind the local clock.
async fn report_clock_lag(client: &Client, observations: &ObservationSender) {
    let sent = now();
    if let Ok(response) = get_response(client, "/version", CLOCK_CHECK_DEADLINE).await
        && let Some(lag) = clock::lag(response.headers(), sent, now())
    {
        observations.send(ClusterUpdate::ClockLag(lag)).await;
    }
}

/// Reports the cluster as reachable, and runs all its watches.
async fn watch_all(
    client: &Client,
    user: User,
    followed: &Followed,
    observations: &ObservationSender,
    current_client: &Sender<Option<Client>>,
) {
    let uid = match user {
        User::Configured => read_cluster_uid(client).await,
        User::Administrator => read_uid_of_starting_cluster(client).await,
    };
    // The lag must be known before any object is read, because an object's timestamps may start a grace period.
    report_clock_lag(client, observations).await;
    current_client.send_replace(Some(client.clone()));
    observations.send(ClusterUpdate::Reachable { uid: uid.clone().ok() }).await;

    let mutating = resource_of::<MutatingWebhookConfiguration>();
    let validating = resource_of::<ValidatingWebhookConfiguration>();
    tokio::join!(
        retry_cluster_uid(client, uid, observations),
        watch_crds(client, followed, observations),
        followed.watch_built_in(client, observations),
        watch(client, resource_of::<Node>(), "", observations, ClusterUpdate::Nodes),
        watch(client, resource_of::<Pod>(), "", observations, ClusterUpdate::Pods),
        watch(client, resource_of::<Event>(), "type=Warning", observations, ClusterUpdate::Events),
        watch(client, resource_of::<EndpointSlice>(), "", observations, ClusterUpdate::EndpointSlices),
        watch(client, mutating, "", observations, ClusterUpdate::MutatingWebhooks),
        watch(client, validating, "", observations, ClusterUpdate::ValidatingWebhooks),
    );
}

/// Polls `/readyz`, because a watch on a dead connection looks the same as a quiet watch. Returns the reason once a poll and
/// the ping that follows it have both failed.
async fn monitor_health(client: &Client, observations: &ObservationSender) -> String {
    let mut was_failing = false;
    let mut reported_lag = None;
    loop {
        let sent = now();
        let response = get_readyz(client).await;
        // The lag can change: a virtual machine's clock falls behind while its host sleeps, and is then corrected.
        if let Ok(response) = &response
            && let Some(lag) = clock::lag(response.headers(), sent, now())
            && reported_lag != Some(lag)
        {
            reported_lag = Some(lag);
            observations.send(ClusterUpdate::ClockLag(lag)).await;
        }

        if let Ok(readiness) = response.and_then(|response| parse_readyz(&response)) {
            let failing_checks = readiness.explained(client).await;
            let is_failing = !failing_checks.is_empty();
            if is_failing || was_failing {
                observations.send(ClusterUpdate::Readiness(failing_checks)).await;
            }
            was_failing = is_failing;
        } else if let Err(error) = ping(client).await {
            return error.message;
        }
        tokio::time::sleep(HEALTH_CHECK_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::facts::ClusterId;
    use crate::testing::mock_api;

    /// The updates of a connection's first `seconds`, from a server that responds with 403 for `forbidden_for` seconds.
    async fn observations(user: User, forbidden_for: u64, seconds: u64) -> Vec<ClusterUpdate> {
        let start = Instant::now();
        let (client, _) = mock_api(move |_, _, _| {
            Some(if start.elapsed().as_secs() < forbidden_for {
                json!({"code": 403, "message": "forbidden"})
            } else {
                json!({"metadata": {"uid": "u1", "resourceVersion": "1"}, "items": []})
            })
        });
        let (sender, mut receiver) = tokio::sync::mpsc::channel(10_000);
        let _connection = open(
            move || vec![client.clone()],
            user,
            Followed::Only(Vec::new()),
            ObservationSender { id: ClusterId::home(), sender },
        );
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        std::iter::from_fn(|| Some(receiver.try_recv().ok()?.1)).collect()
    }

    fn has_gap(observations: &[ClusterUpdate]) -> bool {
        observations
            .iter()
            .any(|observation| matches!(observation, ClusterUpdate::Gap(_, Some(why)) if why == "forbidden"))
    }

    #[tokio::test(start_paused = true)]
    async fn an_administrator_whose_role_is_bound_late_leaves_no_gap_and_identifies_the_cluster() {
        let seen = observations(User::Administrator, 5, 10).await;
        assert!(!has_gap(&seen));
        assert!(
            seen.iter()
                .any(|observation| matches!(observation, ClusterUpdate::Reachable { uid: Some(uid) } if uid == "u1"))
        );
    }

    #[tokio::test(start_paused = true)]
    async fn missing_permissions_become_a_gap_after_the_grace_period_or_at_once_for_the_configured_user() {
        assert!(has_gap(&observations(User::Administrator, 1000, 70).await));
        assert!(has_gap(&observations(User::Configured, 1000, 1).await));
    }
}
