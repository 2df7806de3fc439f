//! The current objects of one watch.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::ObjectRef;

/// An object's namespace and name.
#[derive(Clone, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) struct NamespacedName {
    pub namespace: String,
    pub name: String,
}

impl NamespacedName {
    pub fn pod_ref(&self) -> ObjectRef {
        ObjectRef::new("", "Pod", &self.namespace, &self.name)
    }

    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for NamespacedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The few fields of an object that rules read.
pub(crate) trait View: Sized {
    /// Whether to fetch only the metadata.
    const METADATA_ONLY: bool = false;

    /// Gives `None` for an object that no rule cares about.
    fn decode(object: &Value) -> Option<Self>;
}

/// One step of a watch.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum WatchEvent<V> {
    /// A full list begins. Until `Synced`, absence means nothing.
    Relist,
    Apply(NamespacedName, V),
    Delete(NamespacedName),
    Synced,
    /// The list is refused, or keeps failing, so nothing should wait for it.
    Unreadable,
}

#[derive(Debug)]
pub(crate) struct Store<V> {
    rows: BTreeMap<NamespacedName, V>,
    /// The keys that the list in progress has not yet named.
    unconfirmed: BTreeSet<NamespacedName>,
    synced: bool,
    unreadable: bool,
}

impl<V> Default for Store<V> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), unconfirmed: BTreeSet::new(), synced: false, unreadable: false }
    }
}

impl<V> Store<V> {
    /// Returns the rows that this change deleted.
    pub fn apply(&mut self, change: WatchEvent<V>) -> Vec<(NamespacedName, V)> {
        match change {
            WatchEvent::Relist => {
                self.synced = false;
                self.unconfirmed = self.rows.keys().cloned().collect();
                Vec::new()
            }
            WatchEvent::Apply(key, row) => {
                self.unconfirmed.remove(&key);
                self.rows.insert(key, row);
                Vec::new()
            }
            WatchEvent::Delete(key) => self.rows.remove_entry(&key).into_iter().collect(),
            WatchEvent::Unreadable => {
                self.synced = false;
                self.unreadable = true;
                Vec::new()
            }
            WatchEvent::Synced => {
                self.synced = true;
                self.unreadable = false;
                let gone = std::mem::take(&mut self.unconfirmed);
                gone.iter().filter_map(|key| self.rows.remove_entry(key)).collect()
            }
        }
    }

    pub fn is_synced(&self) -> bool {
        self.synced
    }

    pub fn is_unreadable(&self) -> bool {
        self.unreadable
    }

    /// Marks the rows as out of date until the next list ends.
    pub fn mark_stale(&mut self) {
        self.synced = false;
    }

    pub fn get(&self, key: &NamespacedName) -> Option<&V> {
        self.rows.get(key)
    }

    pub fn get_mut(&mut self, key: &NamespacedName) -> Option<&mut V> {
        self.rows.get_mut(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&NamespacedName, &V)> {
        self.rows.iter()
    }

    pub fn in_namespace<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a V> {
        self.rows
            .range(NamespacedName::new(namespace, "")..)
            .take_while(move |(key, _)| key.namespace == namespace)
            .map(|(_, row)| row)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.rows.values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_finished_list_deletes() {
        let key = |name| NamespacedName::new("", name);
        let mut table = Store::default();
        table.apply(WatchEvent::Apply(key("kept"), 1));
        table.apply(WatchEvent::Apply(key("gone"), 2));

        for change in [
            WatchEvent::Relist,
            WatchEvent::Apply(key("gone"), 2),
            WatchEvent::Relist,
            WatchEvent::Apply(key("kept"), 1),
        ] {
            assert!(table.apply(change).is_empty());
        }
        assert!(!table.is_synced());

        assert_eq!(table.apply(WatchEvent::Synced), [(key("gone"), 2)]);
        assert_eq!(table.values().collect::<Vec<_>>(), [&1]);
    }
}
