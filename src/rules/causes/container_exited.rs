//! Reports a CAPD node's or load balancer's container as soon as Docker says that it has exited or is paused.

use jiff::SignedDuration;

use super::bootstrap::LOAD_BALANCER_BROKEN;
use super::webhook_down::NODE_LOST;
use crate::api::Link;
use crate::facts::{CapiView, Container};
use crate::rules::{Finding, Rule, Scope};

pub(super) static RULE: Rule = Rule { check: Some(check), ..Rule::EMPTY };

/// `docker restart` and `docker rm --force` leave a container stopped for a moment.
const GRACE: SignedDuration = SignedDuration::from_secs(5);

fn check(scope: &Scope<'_>) -> Vec<Finding> {
    scope.world.docker.stopped_containers().filter_map(|(container, link)| finding(scope, container, link)).collect()
}

/// `None` if the container is not one of a Cluster here, or if CAPD may have stopped it in order to delete it.
fn finding(scope: &Scope<'_>, container: &Container, link: Link) -> Option<Finding> {
    let capi = &scope.facts.capi;
    let cluster = capi.clusters().find(|cluster| cluster.cluster == container.cluster)?;
    let key = cluster.key();
    let (cause, what, owner) = if container.name == format!("{}-lb", key.name) {
        (&LOAD_BALANCER_BROKEN, "load balancer's", cluster)
    } else {
        (
            &NODE_LOST,
            "machine's",
            capi.objects_of(&key).find(|view| view.container().as_ref() == Some(&container.name))?,
        )
    };
    let is_leaving = |view: &CapiView| view.deleted.is_some() || view.is_paused_in_any_way();
    if is_leaving(cluster) || is_leaving(owner) {
        return None;
    }
    let state = if container.paused { "is paused" } else { "has exited" };
    let summary = format!("The {what} container {} {state}, and nothing is deleting it.", container.name);
    let mut finding = Finding::new(cause, owner.object.clone(), summary);
    finding.cluster = Some(scope.cluster_id(&key));
    finding.grace_period = GRACE;
    finding.chain.push(Link { object_ref: Some(owner.object.clone()), ..link });
    Some(finding)
}
