//! The life of one cluster's connection: its watches run while it answers, and start afresh when it returns.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_ok;
use kube::Client;
use serde_json::Value;
use tokio::sync::watch::{Receiver, Sender, channel};
use tokio::time::Instant;

use super::connect::ping;
use super::discovery::watch_crds;
use super::request::{get, get_raw};
use super::watch::watch;
use super::{ApiError, Kind, ObservationSender, clock};
use crate::cluster::probe::{get_readyz, read_readiness};
use crate::facts::{ClusterUpdate, Json, NamespacedName};
use crate::util::tasks::{Backoff, Task, now, spawn};

const PING_INTERVAL: Duration = Duration::from_secs(3);
/// From Kubernetes 1.29, kubeadm binds admin.conf's user to its role a moment after the API server has come up.
const RIGHTS_ARRIVE_WITHIN: Duration = Duration::from_mins(1);

/// Whose credentials a connection has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum User {
    /// Those that deflake was given. What they may not do, they never will.
    Configured,
    /// A test cluster's administrator, who is refused only while the cluster starts.
    Administrator,
}

/// A handle on a cluster for the tasks that call it.
#[derive(Clone)]
pub(crate) struct ClusterClient {
    client: Receiver<Option<Client>>,
    serial: u64,
}

impl ClusterClient {
    /// A line to a cluster that always answers.
    #[cfg(test)]
    pub fn to(client: Client) -> Self {
        Self { client: channel(Some(client)).1, serial: 0 }
    }

    /// Differs for each connection that is opened, even to the same cluster.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// The client, if the cluster answers now.
    pub fn current(&self) -> Option<Client> {
        self.client.borrow().clone()
    }

    /// Waits until the cluster answers.
    pub async fn client(&self) -> Client {
        let mut current = self.client.clone();
        let client = current.wait_for(Option::is_some).await.ok().and_then(|client| client.clone());
        match client {
            Some(client) => client,
            // The cluster was dropped, and so will the caller be.
            None => std::future::pending().await,
        }
    }
}

/// Starts to watch a cluster. Each has a task of its own, so a dead one never slows another.
///
/// `routes` gives a client for each way to the cluster, and is asked again before each try.
pub(crate) fn open(
    routes: impl Fn() -> Vec<Client> + Send + 'static,
    user: User,
    observations: ObservationSender,
) -> (ClusterClient, Task) {
    static OPENED: AtomicU64 = AtomicU64::new(0);
    let (current, client) = channel(None);
    (
        ClusterClient { client, serial: OPENED.fetch_add(1, Ordering::Relaxed) },
        spawn(stay_connected(routes, user, observations, current)),
    )
}

async fn stay_connected(
    routes: impl Fn() -> Vec<Client>,
    user: User,
    observations: ObservationSender,
    current: Sender<Option<Client>>,
) {
    let mut backoff = Backoff::default();
    loop {
        let reason = match first_to_answer(routes()).await {
            Ok(client) => {
                backoff.reset();
                let reason = tokio::select! {
                    () = watch_all(&client, user, &observations, &current) => "its watches ended".into(),
                    reason = monitor_health(&client, &observations) => reason,
                };
                current.send_replace(None);
                reason
            }
            Err(reason) => reason,
        };
        observations.send(ClusterUpdate::Unreachable(reason)).await;
        backoff.wait().await;
    }
}

async fn first_to_answer(clients: Vec<Client>) -> Result<Client, String> {
    if clients.is_empty() {
        return Err("there is no route to it".into());
    }
    let tries = clients.into_iter().map(|client| async move { ping(&client).await.map(|()| client) }.boxed());
    select_ok(tries).await.map(|(client, _)| client).map_err(|error| error.message)
}

/// Reads the kube-system namespace, whose UID identifies the cluster.
async fn identify(client: &Client) -> Result<Value, ApiError> {
    get(client, &Kind::NAMESPACES.path(&NamespacedName::new("", "kube-system"))).await
}

/// As `identify`, but gives a starting cluster the time to create that namespace and to grant its administrator's rights.
async fn identify_once_started(client: &Client) -> Result<Value, ApiError> {
    let (start, mut backoff) = (Instant::now(), Backoff::default());
    loop {
        match identify(client).await {
            Err(ApiError { code: 403 | 404, .. }) if start.elapsed() < RIGHTS_ARRIVE_WITHIN => backoff.wait().await,
            answer => return answer,
        }
    }
}

async fn watch_all(client: &Client, user: User, observations: &ObservationSender, current: &Sender<Option<Client>>) {
    let announce = |answer: &Result<Value, _>| {
        observations
            .send(ClusterUpdate::Reachable { uid: answer.as_ref().ok().map(|it| it.text("metadata.uid").into()) })
    };
    let mut answer = match user {
        User::Configured => identify(client).await,
        User::Administrator => identify_once_started(client).await,
    };
    // Before any object is read, because its timestamps may start a grace period.
    let asked = now();
    if let Ok(version) = get_raw(client, "/version", PING_INTERVAL).await
        && let Some(lag) = clock::lag(version.headers(), asked, now())
    {
        observations.send(ClusterUpdate::ClockLag(lag)).await;
    }
    current.send_replace(Some(client.clone()));
    announce(&answer).await;
    // Without its UID, a cluster with two addresses would be diagnosed and repaired twice.
    let identify_later = async {
        while answer.as_ref().is_err_and(ApiError::is_transient) {
            tokio::time::sleep(PING_INTERVAL).await;
            answer = identify(client).await;
            if answer.is_ok() {
                announce(&answer).await;
            }
        }
    };
    tokio::join!(
        identify_later,
        watch_crds(client, observations),
        watch(client, Kind::NODES, "", observations, ClusterUpdate::Nodes),
        watch(client, Kind::PODS, "", observations, ClusterUpdate::Pods),
        watch(client, Kind::EVENTS, "type=Warning", observations, ClusterUpdate::Events),
        watch(client, Kind::ENDPOINT_SLICES, "", observations, ClusterUpdate::EndpointSlices),
        watch(client, Kind::MUTATING_WEBHOOKS, "", observations, ClusterUpdate::MutatingWebhooks),
        watch(client, Kind::VALIDATING_WEBHOOKS, "", observations, ClusterUpdate::ValidatingWebhooks),
    );
}

/// A watch on a dead connection looks like a quiet one, so the server is asked for its readiness. One lost answer is forgiven.
async fn monitor_health(client: &Client, observations: &ObservationSender) -> String {
    let mut was_failing = false;
    let mut known_lag = None;
    loop {
        let asked = now();
        let answer = get_readyz(client).await;
        // A virtual machine's clock falls behind while its host sleeps, and is then set right.
        let lag = answer.as_ref().ok().and_then(|answer| clock::lag(answer.headers(), asked, now()));
        if let Some(lag) = lag.filter(|lag| known_lag != Some(*lag)) {
            known_lag = Some(lag);
            observations.send(ClusterUpdate::ClockLag(lag)).await;
        }
        match answer.and_then(|answer| read_readiness(&answer)) {
            Ok(ready) => {
                let failing = ready.explained(client).await;
                if std::mem::replace(&mut was_failing, !failing.is_empty()) || was_failing {
                    observations.send(ClusterUpdate::Readiness(failing)).await;
                }
            }
            Err(_) => {
                if let Err(error) = ping(client).await {
                    return error.message;
                }
            }
        }
        tokio::time::sleep(PING_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::facts::ClusterId;
    use crate::testing::mock_api;

    /// What a connection reports in its first `seconds`, from a server that refuses every call for `refused_for` seconds.
    async fn observations(user: User, refused_for: u64, seconds: u64) -> Vec<ClusterUpdate> {
        let start = Instant::now();
        let (client, _) = mock_api(move |_, _, _| {
            Some(if start.elapsed().as_secs() < refused_for {
                json!({"code": 403, "message": "forbidden"})
            } else {
                json!({"metadata": {"uid": "u1", "resourceVersion": "1"}, "items": []})
            })
        });
        let (sender, mut receiver) = tokio::sync::mpsc::channel(10_000);
        let _connection = open(move || vec![client.clone()], user, ObservationSender { id: ClusterId::home(), sender });
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        std::iter::from_fn(|| Some(receiver.try_recv().ok()?.1)).collect()
    }

    fn has_gap(observations: &[ClusterUpdate]) -> bool {
        observations
            .iter()
            .any(|observation| matches!(observation, ClusterUpdate::Gap(_, Some(why)) if why == "forbidden"))
    }

    #[tokio::test(start_paused = true)]
    async fn an_administrator_whose_rights_arrive_late_leaves_no_gap_and_identifies_the_cluster() {
        let seen = observations(User::Administrator, 5, 10).await;
        assert!(!has_gap(&seen));
        assert!(
            seen.iter()
                .any(|observation| matches!(observation, ClusterUpdate::Reachable { uid: Some(uid) } if uid == "u1"))
        );
    }

    #[tokio::test(start_paused = true)]
    async fn rights_that_never_arrive_are_a_gap_and_at_once_for_the_configured_user() {
        assert!(has_gap(&observations(User::Administrator, 1000, 70).await));
        assert!(has_gap(&observations(User::Configured, 1000, 1).await));
    }
}
