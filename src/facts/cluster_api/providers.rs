//! The service accounts of Cluster API's controllers. They are the only callers that a guard ever denies.

use std::collections::BTreeMap;

use crate::facts::NamespacedName;

const CORE: &str = "cluster-api";
const MAX_ACCOUNTS: usize = 64;

/// Maps each service account to the name of its provider.
#[derive(Debug)]
pub(crate) struct Providers(BTreeMap<NamespacedName, String>);

/// Starts with the accounts of the providers in Cluster API's own repository, because their controllers can run outside the cluster,
/// where no Pod reveals them. Only the core provider's name is ever checked, so the other names are left empty.
impl Default for Providers {
    fn default() -> Self {
        let in_tree =
            [("capi", CORE), ("capi-kubeadm-bootstrap", ""), ("capi-kubeadm-control-plane", ""), ("capd", "")];
        let mut accounts = BTreeMap::new();
        for (prefix, provider) in in_tree {
            let account = NamespacedName::new(&format!("{prefix}-system"), &format!("{prefix}-manager"));
            accounts.insert(account, provider.into());
        }
        Self(accounts)
    }
}

impl Providers {
    /// Records the service account of a Pod that has the label `cluster.x-k8s.io/provider`.
    pub(crate) fn learn(&mut self, account: NamespacedName, provider: String) {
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
