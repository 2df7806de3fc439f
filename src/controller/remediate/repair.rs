//! Turns a remedy that a rule proposes into a future that carries it out. Each repair checks its preconditions again when it runs.

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use kube::Client;

use super::release::{Blocker, release};
use super::{restore, trust};
use crate::api::ObjectRef;
use crate::cluster::ClusterClient;
use crate::cluster::probe::{ProbeOptions, ProbeTarget};
use crate::facts::{ClusterId, World};
use crate::node::docker::Docker;
use crate::rules::Remedy;

/// A repair that does nothing until it is awaited. An error is a message for the user.
pub(super) type Repair = BoxFuture<'static, Result<RepairOutcome, String>>;

#[derive(Debug, PartialEq)]
pub(super) enum RepairOutcome {
    Repaired,
    /// The preferred method had no effect. The text says what was done instead.
    RepairedByFallback(&'static str),
    /// The live state shows that the repair is not needed, or is no longer safe.
    NotNeeded,
}

/// What a repair in one cluster can use.
pub(crate) struct RepairContext<'a> {
    pub world: &'a World,
    pub cluster: &'a ClusterId,
    pub connection: Option<&'a ClusterClient>,
    pub docker: Option<&'a Docker>,
    pub probe_options: ProbeOptions,
}

impl RepairContext<'_> {
    /// Returns `None` if the repair is not possible now, for example because the cluster is unreachable.
    pub(super) fn prepare(&self, remedy: &Remedy) -> Option<Repair> {
        match remedy {
            Remedy::RestoreImage { node, image } => restore::prepare(self, node, image),
            Remedy::RefreshSecretVolume { pod, backend } => {
                let target = ProbeTarget::all(self.world.clusters.get(self.cluster)?).remove(backend)?;
                let pod = target.pods.into_iter().find(|ready| ready.key == *pod)?;
                let repair = trust::refresh_volume(self.client()?, pod, backend.clone(), self.probe_options);
                Some(repair.map_err(|error| error.message).boxed())
            }
            Remedy::InjectCa { configuration, backend, secret } => {
                let repair = trust::inject_ca(self.client()?, configuration.clone(), backend.clone(), secret.clone());
                Some(repair.map_err(|error| error.message).boxed())
            }
            Remedy::RemoveHook { machine, uid } => self.prepare_release(machine, uid, Blocker::KcpHook),
            Remedy::RemoveFinalizer { machine, uid } => self.prepare_release(machine, uid, Blocker::CapdFinalizer),
        }
    }

    /// Prepares the removal of the pre-terminate hook or finalizer that blocks a machine's deletion.
    fn prepare_release(&self, object: &ObjectRef, uid: &str, blocker: Blocker) -> Option<Repair> {
        let client = self.client()?;
        let object = object.clone();
        let uid = uid.to_owned();
        Some(async move { release(&client, &object, &uid, blocker).await.map_err(|error| error.message) }.boxed())
    }

    fn client(&self) -> Option<Client> {
        self.connection?.current()
    }
}
