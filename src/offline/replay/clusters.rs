//! The identities of a finished run's clusters. Artifacts name a cluster, and only a dumped object gives its namespace.

use std::collections::{BTreeMap, BTreeSet};

use crate::facts::{CapiView, ClusterId, ClusterUpdate, NamespacedName, WatchEvent};
use crate::offline::parse::DumpedObject;

#[derive(Debug, Default)]
pub(crate) struct ClusterIndex {
    /// The Cluster of each name.
    by_name: BTreeMap<String, NamespacedName>,
    /// The names of the Clusters that were dumped while paused.
    pub paused: BTreeSet<String>,
}

pub(super) fn capi_view(dumped: &DumpedObject) -> Option<&CapiView> {
    let ClusterUpdate::Capi(_, event) = dumped.update.as_deref()? else { return None };
    if let WatchEvent::Apply(_, view) = &**event { Some(view) } else { None }
}

impl ClusterIndex {
    pub fn new(objects: &[DumpedObject]) -> Self {
        let mut index = Self::default();
        for view in objects.iter().filter_map(capi_view).filter(|view| !view.cluster.is_empty()) {
            index.by_name.insert(view.cluster.clone(), view.cluster_key());
            if view.is_cluster() && view.paused {
                index.paused.insert(view.cluster.clone());
            }
        }
        index
    }

    pub fn all(&self) -> impl Iterator<Item = &NamespacedName> {
        self.by_name.values()
    }

    pub fn get(&self, name: &str) -> Option<&NamespacedName> {
        self.by_name.get(name)
    }

    /// Returns the ID of the cluster with this name. Files whose paths name no cluster are taken to come from the home cluster.
    pub fn id(&self, name: Option<&str>) -> ClusterId {
        let Some(name) = name else { return ClusterId::home() };
        self.get(name).map_or_else(|| ClusterId::root_named(name), |cluster| ClusterId::home().child(cluster))
    }
}
