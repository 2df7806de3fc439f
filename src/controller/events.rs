//! How helper tasks talk to the engine.

use tokio::sync::mpsc;

use crate::cluster::{Credentials, Lookup, ObservationSender};
use crate::controller::admission::GuardQuery;
use crate::facts::{ClusterId, ClusterUpdate, NamespacedName};
use crate::node::docker::DockerNews;
use crate::rules::Attempt;

/// Enough for a burst. A watch that finds it full waits, and so never outruns the engine.
pub(super) const BATCH: usize = 1024;

/// Rare news that is not an observation of one cluster.
#[derive(Debug)]
pub(super) enum EngineEvent {
    Kubeconfig { manager: ClusterId, cluster: NamespacedName, lookup: Lookup },
    KindCluster(ClusterId, Credentials),
    Docker(DockerNews),
    Admit(Box<GuardQuery>),
    Acted { diagnosis: String, attempt: Option<Attempt> },
}

#[derive(Clone)]
pub(super) struct EngineSender {
    observations: mpsc::Sender<(ClusterId, ClusterUpdate)>,
    news: mpsc::UnboundedSender<EngineEvent>,
}

pub(super) struct EngineReceiver {
    pub observations: mpsc::Receiver<(ClusterId, ClusterUpdate)>,
    pub news: mpsc::UnboundedReceiver<EngineEvent>,
}

pub(super) fn channel() -> (EngineSender, EngineReceiver) {
    let (observations, news) = (mpsc::channel(BATCH), mpsc::unbounded_channel());
    (
        EngineSender { observations: observations.0, news: news.0 },
        EngineReceiver { observations: observations.1, news: news.1 },
    )
}

impl EngineSender {
    pub fn observations(&self, id: &ClusterId) -> ObservationSender {
        ObservationSender { id: id.clone(), sender: self.observations.clone() }
    }

    pub fn send(&self, news: EngineEvent) {
        // The receiver goes only at shutdown.
        let _ = self.news.send(news);
    }
}
