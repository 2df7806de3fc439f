//! Loads an image that a node has lost from the host's Docker into the node again.

use futures::FutureExt;

use super::repair::{Repair, RepairContext, RepairOutcome};
use crate::facts::ImageName;
use crate::node::Ctr;

/// Returns `None` unless the node is a container in the host's Docker.
pub(super) fn prepare(context: &RepairContext<'_>, node: &str, image: &ImageName) -> Option<Repair> {
    let container = context.world.node_containers(context.cluster).find(|container| container.name == node)?;
    let ctr = Ctr::new(context.docker?, &container.id);
    let image = image.clone();
    let repair = async move {
        let was_loaded = ctr.restore(&image).await.map_err(|error| error.0)?;
        Ok(if was_loaded { RepairOutcome::Repaired } else { RepairOutcome::NotNeeded })
    };
    Some(repair.boxed())
}
