//! Connects to API servers, and turns watches and probes into updates of each cluster's facts.

mod access;
mod agents;
mod calls;
mod clock;
mod connect;
mod crd;
mod credentials;
mod discovery;
mod followed;
mod kubelet;
mod live_capi;
mod logs;
mod outbox;
pub(crate) mod probe;
mod saved_clusters;
mod secrets;
mod session;
mod watch;

use kube::Resource;
use kube::api::{ApiResource, ObjectMeta};
use tokio::sync::mpsc;

pub(crate) use self::access::{AccessError, check_controller_access, check_read_access};
pub(crate) use self::agents::{agent_gap, poll_agent};
pub(crate) use self::calls::error::ApiError;
pub(crate) use self::calls::request::{
    FIELD_MANAGER, apply, apply_params, create, delete, dynamic_api, get, get_opt, list, list_by_label, merge_patch,
};
pub(crate) use self::connect::{ConnectError, Target, client};
pub(crate) use self::crd::crd_resource;
pub(crate) use self::credentials::Credentials;
pub(crate) use self::followed::Followed;
pub(crate) use self::kubelet::read_kubelet_config;
pub(crate) use self::live_capi::{read_capi, read_cluster};
pub(crate) use self::logs::PodLog;
pub(crate) use self::outbox::{ObjectPath, Outbox};
pub(crate) use self::saved_clusters::{load_saved_clusters, save_clusters};
pub(crate) use self::secrets::{KubeconfigLookup, get_secret, poll_kubeconfig};
pub(crate) use self::session::{ClusterClient, User, open};
use crate::facts::{ClusterId, ClusterUpdate};

/// Sends one cluster's updates to the engine, which is the task that owns the facts.
#[derive(Clone, Debug)]
pub(crate) struct ObservationSender {
    pub id: ClusterId,
    pub sender: mpsc::Sender<(ClusterId, ClusterUpdate)>,
}

impl ObservationSender {
    pub async fn send(&self, update: ClusterUpdate) {
        // The receiver is dropped only at shutdown.
        let _ = self.sender.send((self.id.clone(), update)).await;
    }

    /// Reports a coverage gap: something that deflake cannot see or do in this cluster.
    pub async fn open_gap(&self, gap: &str, reason: String) {
        self.send(ClusterUpdate::Gap(gap.into(), Some(reason))).await;
    }

    /// Reports that a coverage gap has ended. It does nothing if the gap was not open.
    pub async fn close_gap(&self, gap: &str) {
        self.send(ClusterUpdate::Gap(gap.into(), None)).await;
    }
}

/// The group, version, kind and plural of a type that is known at compile time.
pub(crate) fn resource_of<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

/// The metadata of a new object. A cluster-scoped object has no namespace.
pub(crate) fn object_meta(namespace: Option<&str>, name: &str) -> ObjectMeta {
    ObjectMeta { namespace: namespace.map(String::from), name: Some(name.into()), ..ObjectMeta::default() }
}
