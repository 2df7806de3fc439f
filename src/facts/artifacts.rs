//! Holds the facts that come only from a finished run's files: where each object was dumped, what the nodes logged, and which steps of
//! `clusterctl move` were logged. The source and the target are the management clusters that a move goes from and to.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use super::ClusterId;
use super::nodes::node_log::NodeLog;
use crate::api::{LogRef, ObjectRef};

#[derive(Debug, Default)]
pub(crate) struct ArtifactFacts {
    /// The file and line of each dumped object.
    pub object_locations: HashMap<ObjectRef, LogRef>,
    /// Keyed by node name.
    pub(super) node_logs: BTreeMap<String, NodeLog>,
    /// The lines that log each step of a move.
    pub move_log: BTreeMap<MoveStep, Vec<(MoveLogEntry, LogRef)>>,
}

/// Something that clusterctl or a controller logs around `clusterctl move`. Healthy runs log each of these too.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum MoveStep {
    /// clusterctl creates the Cluster of this name in the target.
    ClusterCreated(String),
    /// clusterctl creates the `ClusterResourceSetBinding` of this name in the target.
    BindingCreated(String),
    /// clusterctl deletes the CAPD machine of this name from the source.
    MachineDeletedFromSource(String),
    /// clusterctl unpauses the target, which ends the move.
    TargetUnpaused,
    /// The core controller deletes the `ClusterResourceSetBinding` of this name as an orphan.
    BindingDeleted(String),
    /// CAPD deletes a machine's container.
    ContainerDeleted { machine: String, in_machine_pool: bool },
}

#[derive(Debug)]
pub(crate) struct MoveLogEntry {
    pub step: MoveStep,
    /// Older releases of the e2e framework log clusterctl's lines without times.
    pub time: Option<Timestamp>,
    /// The cluster and the namespace that the line names.
    pub cluster: Option<ClusterId>,
    pub namespace: Option<String>,
}

impl ArtifactFacts {
    /// The lines that log this step.
    pub fn logged(&self, step: &MoveStep) -> &[(MoveLogEntry, LogRef)] {
        self.move_log.get(step).map_or(&[], Vec::as_slice)
    }

    /// Whether the move that is logged in this file ran to its end.
    pub fn move_ended(&self, path: &str) -> bool {
        self.logged(&MoveStep::TargetUnpaused).iter().any(|(_, line)| line.path == path)
    }
}
