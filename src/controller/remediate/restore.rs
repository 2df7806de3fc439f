//! Loads a lost image again from the host's Docker.

use super::RepairContext;
use crate::facts::ImageName;
use crate::node::Ctr;

pub(super) fn prepare(
    context: &RepairContext<'_>,
    node: &str,
    image: &ImageName,
) -> Option<impl Future<Output = Result<bool, String>> + use<>> {
    let container = context.world.node_containers(context.cluster).find(|container| container.name == node)?;
    let (ctr, image) = (Ctr::new(context.docker?, &container.id), image.clone());
    Some(async move { ctr.restore(&image).await.map_err(|error| error.0) })
}
