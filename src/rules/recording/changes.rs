//! Writes only the fields of a view that have changed, and puts the whole view together again.
//!
//! An object's first line has the watch event `{"apply": [KEY, VIEW]}`. Its later ones have `{"change": [KEY, FIELDS, REMOVED]}`, with
//! the new value of each field that differs and the names of those that are gone.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::Deserialize;
use serde::de::Error;
use serde_json::{Map, Value, json};

use super::Step;
use crate::facts::{ClusterId, Observation, Update};

type Fields = Map<String, Value>;
/// A cluster, and one of its watches.
type Watch = (ClusterId, String);

fn watch_event(step: &mut Value) -> Option<(Watch, &mut Value)> {
    let [cluster, Value::Object(update)] = &mut step.pointer_mut("/observe/update/cluster")?.as_array_mut()?[..] else {
        return None;
    };
    let (name, content) = update.iter_mut().next()?;
    let (name, event) = match content {
        Value::Array(pair) => match &mut pair[..] {
            [resource, event] => (format!("{name} {resource}"), event),
            _ => return None,
        },
        event => (name.clone(), event),
    };
    Some(((ClusterId::deserialize(&*cluster).ok()?, name), event))
}

/// Remembers a hash of each field that has been written, by watch and object.
#[derive(Debug, Default)]
pub(super) struct Written {
    hashes: BTreeMap<Watch, HashMap<String, BTreeMap<String, u64>>>,
}

impl Written {
    /// Turns a known object's view into its change. Returns false if no field has changed.
    pub fn shorten(&mut self, step: &mut Value) -> bool {
        let Some((watch, event)) = watch_event(step) else { return true };
        if *event == "relist" {
            // A list has to confirm every object.
            self.hashes.remove(&watch);
        } else if let Some(key) = event.get("delete") {
            self.hashes.entry(watch).or_default().remove(&key.to_string());
        } else if let Some([key, Value::Object(view)]) =
            event.get_mut("apply").and_then(Value::as_array_mut).map(Vec::as_mut_slice)
        {
            let hash = |value| BuildHasherDefault::<DefaultHasher>::default().hash_one(value);
            let new = view.iter().map(|(name, value)| (name.clone(), hash(value))).collect();
            let objects = self.hashes.entry(watch).or_default();
            let Some(old) = objects.insert(key.to_string(), new) else { return true };
            let new = &objects[&key.to_string()];
            let removed: Vec<_> = old.keys().filter(|name| !new.contains_key(*name)).collect();
            view.retain(|name, _| old.get(name) != new.get(name));
            *event = json!({"change": [key, view, removed]});
            return old != *new;
        }
        true
    }

    pub fn forget_cluster(&mut self, cluster: &ClusterId) {
        self.hashes.retain(|(of_cluster, _), _| of_cluster != cluster);
    }
}

/// Reads the lines of a recording, which it must be given in order.
#[derive(Debug, Default)]
pub(crate) struct StepReader {
    views: BTreeMap<(Watch, String), Fields>,
}

impl StepReader {
    pub fn read(&mut self, line: &[u8]) -> serde_json::Result<Step<Observation>> {
        let mut step = serde_json::from_slice(line)?;
        if let Some((watch, event)) = watch_event(&mut step) {
            self.restore(watch, event)?;
        }
        let step = serde_json::from_value(step)?;
        if let Step::Observe(Observation { update: Update::ClusterRemoved(removed), .. }) = &step {
            self.views.retain(|((cluster, _), _), _| cluster != removed);
        }
        Ok(step)
    }

    fn restore(&mut self, watch: Watch, event: &mut Value) -> serde_json::Result<()> {
        if let Some(key) = event.get("delete") {
            self.views.remove(&(watch, key.to_string()));
        } else if let Some([key, Value::Object(view)]) = event.get("apply").and_then(Value::as_array).map(Vec::as_slice)
        {
            self.views.insert((watch, key.to_string()), view.clone());
        } else if let Some(change) = event.get_mut("change") {
            let (key, changed, removed): (Value, Fields, Vec<String>) = serde_json::from_value(change.take())?;
            let view = self.views.get_mut(&(watch, key.to_string()));
            let view = view.ok_or_else(|| Error::custom("a change to an object whose first line is missing"))?;
            view.retain(|name, _| !removed.contains(name));
            view.extend(changed);
            *event = json!({"apply": [key, view]});
        }
        Ok(())
    }
}
