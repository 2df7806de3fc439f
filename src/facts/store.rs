//! An in-memory cache of the objects of one watch, like client-go's `Store`. It keeps a small view of each object.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::ObjectRef;

/// An object's namespace and name.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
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

    /// Returns `None` for an object that no rule cares about.
    fn decode(object: &Value) -> Option<Self>;
}

/// A change that a watch reports.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum WatchEvent<V> {
    /// A full list begins. Until `Synced`, an object that is missing from the store may still exist.
    Relist,
    Apply(NamespacedName, V),
    Delete(NamespacedName),
    /// The full list has ended.
    Synced,
    /// The list is forbidden or keeps failing, so nothing should wait for the store to sync.
    Unreadable,
}

#[derive(Debug)]
pub(crate) struct Store<V> {
    objects: BTreeMap<NamespacedName, V>,
    /// The keys that the list in progress has not returned yet.
    unconfirmed: BTreeSet<NamespacedName>,
    synced: bool,
    unreadable: bool,
}

impl<V> Default for Store<V> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), unconfirmed: BTreeSet::new(), synced: false, unreadable: false }
    }
}

impl<V> Store<V> {
    /// Applies the event, and returns the objects that it deleted.
    pub fn apply(&mut self, event: WatchEvent<V>) -> Vec<(NamespacedName, V)> {
        match event {
            WatchEvent::Relist => {
                self.synced = false;
                self.unconfirmed = self.objects.keys().cloned().collect();
                Vec::new()
            }
            WatchEvent::Apply(key, view) => {
                self.unconfirmed.remove(&key);
                self.objects.insert(key, view);
                Vec::new()
            }
            WatchEvent::Delete(key) => self.objects.remove_entry(&key).into_iter().collect(),
            WatchEvent::Unreadable => {
                self.synced = false;
                self.unreadable = true;
                Vec::new()
            }
            WatchEvent::Synced => {
                self.synced = true;
                self.unreadable = false;
                let gone = std::mem::take(&mut self.unconfirmed);
                gone.iter().filter_map(|key| self.objects.remove_entry(key)).collect()
            }
        }
    }

    pub fn is_synced(&self) -> bool {
        self.synced
    }

    pub fn is_unreadable(&self) -> bool {
        self.unreadable
    }

    /// Marks the objects as out of date until the next list ends.
    pub fn mark_stale(&mut self) {
        self.synced = false;
    }

    pub fn get(&self, key: &NamespacedName) -> Option<&V> {
        self.objects.get(key)
    }

    pub fn get_mut(&mut self, key: &NamespacedName) -> Option<&mut V> {
        self.objects.get_mut(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&NamespacedName, &V)> {
        self.objects.iter()
    }

    pub fn entries_in<'a>(&'a self, namespace: &str) -> impl Iterator<Item = (&'a NamespacedName, &'a V)> {
        self.objects.range(NamespacedName::new(namespace, "")..).take_while(move |(key, _)| key.namespace == namespace)
    }

    pub fn in_namespace<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a V> {
        self.entries_in(namespace).map(|(_, view)| view)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.objects.values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relist_deletes_missing_objects_only_when_it_finishes() {
        let key = |name| NamespacedName::new("", name);
        let mut store = Store::default();
        store.apply(WatchEvent::Apply(key("kept"), 1));
        store.apply(WatchEvent::Apply(key("gone"), 2));

        for event in [
            WatchEvent::Relist,
            WatchEvent::Apply(key("gone"), 2),
            WatchEvent::Relist,
            WatchEvent::Apply(key("kept"), 1),
        ] {
            assert!(store.apply(event).is_empty());
        }
        assert!(!store.is_synced());

        assert_eq!(store.apply(WatchEvent::Synced), [(key("gone"), 2)]);
        assert_eq!(store.values().collect::<Vec<_>>(), [&1]);
    }
}
