//! The identity of a watched cluster.
//!
//! Clusters form trees, in which each management cluster is the parent of its workload clusters. A root is a cluster with no known
//! parent, such as the home cluster or a kind cluster that `deflake run` found.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::NamespacedName;
use crate::api::ClusterRef;

/// A cluster's path in the tree of management clusters: the root's name, then `/namespace/name` for each level.
///
/// E2e specs that run in parallel reuse namespaces and names, so the management cluster is part of the identity.
#[derive(Clone, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(transparent)]
pub(crate) struct ClusterId(Arc<str>);

impl ClusterId {
    /// The cluster that deflake connects to first, through its kubeconfig or service account. This cluster has no name.
    pub fn home() -> Self {
        Self::default()
    }

    /// A kind cluster that `deflake run` found.
    pub fn root_named(name: &str) -> Self {
        Self(name.replace('/', "-").into())
    }

    /// A cluster that this cluster manages.
    pub fn child(&self, cluster: &NamespacedName) -> Self {
        Self(format!("{}/{cluster}", self.0).into())
    }

    /// The cluster at the top of the tree, which stores this cluster's diagnoses.
    pub fn root(&self) -> Self {
        Self(self.0.split('/').next().unwrap_or_default().into())
    }

    pub fn is_root(&self) -> bool {
        !self.0.contains('/')
    }

    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `None` for the home cluster, which has no name.
    pub fn reference(&self) -> Option<ClusterRef> {
        let mut parts = self.0.rsplit('/');
        let name = parts.next().filter(|name| !name.is_empty())?;
        Some(ClusterRef { name: name.into(), namespace: parts.next().unwrap_or_default().into() })
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reference() {
            Some(cluster) => write!(f, "cluster {cluster}"),
            None => f.write_str("this cluster"),
        }
    }
}

/// Whether specs share this namespace, in which case it does not identify a spec.
pub(crate) fn is_shared_namespace(namespace: &str) -> bool {
    namespace.ends_with("-system")
        || namespace.starts_with("kube-")
        || matches!(namespace, "" | "default" | "cert-manager" | "local-path-storage")
}
