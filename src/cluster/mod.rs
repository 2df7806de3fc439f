//! Connections to API servers, and the watches that turn them into observations.

mod access;
mod agents;
mod clock;
mod connect;
mod credentials;
mod discovery;
mod kubelet;
mod logs;
mod outbox;
pub(crate) mod probe;
mod request;
mod secrets;
mod session;
mod watch;

use tokio::sync::mpsc;

pub(crate) use self::access::{AccessError, check_controller_access, check_read_access};
pub(crate) use self::agents::{agent_gap, follow_agent};
pub(crate) use self::connect::{ConnectError, Target, client, is_loopback};
pub(crate) use self::credentials::Credentials;
pub(crate) use self::discovery::{read_capi, read_cluster};
pub(crate) use self::kubelet::ask_kubelet;
pub(crate) use self::logs::fetch_crash_log;
pub(crate) use self::outbox::Outbox;
pub(crate) use self::request::{
    ApiError, Kind, apply, call, create, delete, delete_unchanged, find, first_of, get, get_raw, list, patch, try_apply,
};
pub(crate) use self::secrets::{Lookup, follow_kubeconfig, recall_clusters, remember_clusters};
pub(crate) use self::session::{ClusterClient, User, open};
use crate::facts::{ClusterId, ClusterUpdate};

/// Carries one cluster's observations to the task that owns the facts.
#[derive(Clone, Debug)]
pub(crate) struct ObservationSender {
    pub id: ClusterId,
    pub sender: mpsc::Sender<(ClusterId, ClusterUpdate)>,
}

impl ObservationSender {
    pub async fn send(&self, observation: ClusterUpdate) {
        // The receiver goes only at shutdown.
        let _ = self.sender.send((self.id.clone(), observation)).await;
    }

    /// Reports something that deflake cannot see or, with `None`, that it can again.
    pub async fn gap(&self, what: &str, why: Option<String>) {
        self.send(ClusterUpdate::Gap(what.into(), why)).await;
    }
}
