//! The channels on which watches, probes and other tasks report to the event loop.

use tokio::sync::mpsc;

use super::admission::GuardQuery;
use crate::cluster::{Credentials, KubeconfigLookup, ObservationSender};
use crate::facts::{ClusterId, ClusterUpdate, NamespacedName, Pressure};
use crate::node::docker::DockerEvent;
use crate::rules::Attempt;

/// How many updates may be queued. A watch that finds the queue full waits, and so never outruns the engine.
pub(super) const BATCH: usize = 1024;

/// Everything other than an update of one cluster. These are rare, so their queue needs no limit.
#[derive(Debug)]
pub(super) enum EngineEvent {
    /// The result of reading a Cluster's kubeconfig Secret in its management cluster.
    Kubeconfig {
        manager: ClusterId,
        cluster: NamespacedName,
        lookup: KubeconfigLookup,
    },
    /// `deflake run` has found a new kind cluster.
    KindCluster(ClusterId, Credentials),
    Docker(DockerEvent),
    HostPressure(Pressure),
    /// An admission request is waiting for a decision.
    Admit(Box<GuardQuery>),
    /// The repair for the named diagnosis has ended. `attempt` is `None` if the repair was not needed.
    RepairEnded {
        diagnosis: String,
        attempt: Option<Attempt>,
    },
}

#[derive(Clone)]
pub(super) struct EngineSender {
    updates: mpsc::Sender<(ClusterId, ClusterUpdate)>,
    events: mpsc::UnboundedSender<EngineEvent>,
}

pub(super) struct EngineReceiver {
    pub updates: mpsc::Receiver<(ClusterId, ClusterUpdate)>,
    pub events: mpsc::UnboundedReceiver<EngineEvent>,
}

pub(super) fn channel() -> (EngineSender, EngineReceiver) {
    let (update_sender, updates) = mpsc::channel(BATCH);
    let (event_sender, events) = mpsc::unbounded_channel();
    (EngineSender { updates: update_sender, events: event_sender }, EngineReceiver { updates, events })
}

impl EngineSender {
    /// A sender for the updates of one cluster.
    pub fn observations(&self, id: &ClusterId) -> ObservationSender {
        ObservationSender { id: id.clone(), sender: self.updates.clone() }
    }

    pub fn send(&self, event: EngineEvent) {
        // The receiver is dropped only at shutdown.
        let _ = self.events.send(event);
    }
}
