//! The service accounts of Cluster API's controllers. They are the only callers that a guard ever denies.

use std::collections::BTreeMap;

use super::NamespacedName;

const CORE: &str = "cluster-api";
const MAX_ACCOUNTS: usize = 64;

/// Each account, and the provider that it belongs to.
#[derive(Debug)]
pub(crate) struct Providers(BTreeMap<NamespacedName, String>);

/// The in-tree providers' accounts, which count even when their controllers run outside the cluster.
impl Default for Providers {
    fn default() -> Self {
        let in_tree =
            [("capi", CORE), ("capi-kubeadm-bootstrap", ""), ("capi-kubeadm-control-plane", ""), ("capd", "")];
        Self(
            in_tree
                .map(|(prefix, provider)| {
                    (NamespacedName::new(&format!("{prefix}-system"), &format!("{prefix}-manager")), provider.into())
                })
                .into(),
        )
    }
}

impl Providers {
    /// Takes in a Pod that has the label `cluster.x-k8s.io/provider`.
    pub(super) fn learn(&mut self, account: NamespacedName, provider: String) {
        if self.0.len() < MAX_ACCOUNTS {
            self.0.entry(account).or_insert(provider);
        }
    }

    pub fn accounts(&self) -> impl Iterator<Item = &NamespacedName> {
        self.0.keys()
    }

    pub fn includes(&self, account: &NamespacedName) -> bool {
        self.0.contains_key(account)
    }

    pub fn is_core(&self, account: &NamespacedName) -> bool {
        self.0.get(account).is_some_and(|provider| provider == CORE)
    }
}
