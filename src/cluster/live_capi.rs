//! Reads Cluster API objects directly from the API server, for decisions that must not rely on a watch that may lag.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};

use super::calls::decoded::Decoded;
use super::crd::{crd_name, read_crd};
use super::{ApiError, dynamic_api, get_opt, list};
use crate::api::ObjectRef;
use crate::facts::{CapiFacts, CapiView, NamespacedName, WatchEvent};
use crate::util::tasks::now;

/// The objects of some CRDs in one namespace, and the resources from which they were read.
pub(crate) struct CapiSnapshot {
    pub facts: CapiFacts,
    resources: Vec<ApiResource>,
}

impl CapiSnapshot {
    pub fn resource_of(&self, object: &ObjectRef) -> Option<&ApiResource> {
        self.resources.iter().find(|resource| resource.group == object.api_group && resource.kind == object.kind)
    }
}

/// Lists the objects of these CRDs in one namespace. A CRD that does not exist has no objects.
pub(crate) async fn read_capi(client: &Client, crds: &[&str], namespace: &str) -> Result<CapiSnapshot, ApiError> {
    // All CRDs are read first, so that the lists of objects are as close together in time as possible.
    let mut resources = Vec::new();
    for crd in crds {
        if let Some(resource) = read_crd(client, crd).await?.resource {
            resources.push(resource);
        }
    }

    let mut facts = CapiFacts::default();
    facts.set_crds(crds.iter().map(ToString::to_string).collect());
    for resource in &resources {
        let crd = crd_name(resource);
        facts.set_version(crd.clone(), resource.version.clone());
        let api = Api::<Decoded<CapiView>>::all_with(client.clone(), resource).constrain(namespace);
        for object in list(&api, ListParams::default()).await? {
            if let Some(view) = object.view {
                facts.apply(&crd, WatchEvent::Apply(object.key, view), now());
            }
        }
    }
    Ok(CapiSnapshot { facts, resources })
}

/// Reads one Cluster at the given API version. Returns `None` if it does not exist.
pub(crate) async fn read_cluster(
    client: &Client,
    version: &str,
    cluster: &NamespacedName,
) -> Result<Option<DynamicObject>, ApiError> {
    let kind = GroupVersionKind::gvk("cluster.x-k8s.io", version, "Cluster");
    let resource = ApiResource::from_gvk_with_plural(&kind, "clusters");
    get_opt(&dynamic_api(client, &resource, &cluster.namespace), &cluster.name).await
}
