//! Tells which fields of an object keep being set back to their previous values, and by which field managers. Only hashes of the values
//! are kept.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::ObjectRef;
use crate::facts::status_message::MAX_MESSAGE_LENGTH;
use crate::facts::{CapiView, Json, NamespacedName, View, WatchEvent};
use crate::util::text::{list, sanitize};

/// A change deeper than this counts as a change of the field that holds it.
const MAX_DEPTH: usize = 4;
const MAX_FIELDS: usize = 256;
const MAX_NAME_LENGTH: usize = 200;
const MAX_MANAGERS: usize = 4;
const MAX_LOOPS: usize = 512;
/// A field that has not been set back for this long has settled.
pub(crate) const SETTLED_AFTER: SignedDuration = SignedDuration::from_secs(20);
/// The parts of an object that controllers write. The rest of the metadata is the API server's.
const WRITTEN_PARTS: [&[&str]; 6] = [
    &["metadata", "labels"],
    &["metadata", "annotations"],
    &["metadata", "finalizers"],
    &["metadata", "ownerReferences"],
    &["spec"],
    &["status"],
];

/// A field's path, and the field manager that wrote it last. The manager is `""` if the object has no managed fields.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct FieldWrite {
    pub field: String,
    pub manager: String,
}

/// An object's view, with a hash of each field's value.
#[derive(Clone, Debug)]
pub(crate) struct HashedObject {
    view: CapiView,
    fields: Vec<(FieldWrite, u32)>,
}

fn hash(value: &impl Hash) -> u32 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    (hasher.finish() >> 32) as u32
}

/// Calls `visit` with the path and the value of each field that a controller can write.
fn for_each_field<'a>(object: &'a Value, mut visit: impl FnMut(&[&'a str], &'a Value)) {
    fn walk<'a>(path: &mut Vec<&'a str>, value: &'a Value, visit: &mut impl FnMut(&[&'a str], &'a Value)) {
        match value {
            Value::Null => {}
            Value::Object(fields) if path.len() < MAX_DEPTH => {
                for (name, field) in fields {
                    path.push(name);
                    walk(path, field, visit);
                    path.pop();
                }
            }
            Value::Array(conditions) if path.last() == Some(&"conditions") => {
                for condition in conditions {
                    visit(&[path.as_slice(), &[condition.text("type")]].concat(), condition);
                }
            }
            _ => visit(path, value),
        }
    }
    for part in WRITTEN_PARTS {
        walk(&mut part.to_vec(), part.iter().fold(object, |value, name| &value[name]), &mut visit);
    }
}

/// The `managedFields` entries, the latest first.
fn latest_entries(object: &Value) -> Vec<&Value> {
    let mut entries: Vec<_> = object.items("metadata.managedFields").iter().collect();
    entries.sort_by(|a, b| b.text("time").cmp(a.text("time")));
    entries
}

/// Whether the `managedFields` entry owns the field, or the list or the atomic value that holds it.
fn owns(entry: &Value, path: &[&str]) -> bool {
    let mut owned = &entry["fieldsV1"];
    for name in path {
        let Some(fields) = owned.as_object() else { return false };
        match fields.iter().find(|(key, _)| key.strip_prefix("f:") == Some(name)) {
            Some((_, inner)) => owned = inner,
            None => return !fields.keys().any(|key| key.starts_with("f:")),
        }
    }
    true
}

/// The object's latest write, as its field manager, its time and a short list of the fields that this manager owns.
pub(crate) fn latest_write(object: &Value) -> Option<(String, Timestamp, String)> {
    let entry = *latest_entries(object).first()?;
    let mut fields = Vec::new();
    for_each_field(object, |path, _| {
        if owns(entry, path) {
            fields.push(path.join("."));
        }
    });
    Some((
        sanitize(entry.text("manager"), MAX_NAME_LENGTH),
        entry.time("time")?,
        sanitize(&list(fields), MAX_MESSAGE_LENGTH),
    ))
}

impl View for HashedObject {
    fn decode(object: &Value) -> Option<Self> {
        let entries = latest_entries(object);
        let mut fields = Vec::new();
        for_each_field(object, |path, value| {
            let manager = entries.iter().find(|entry| owns(entry, path)).map_or("", |entry| entry.text("manager"));
            // A condition that returns to an earlier state gets a new transition time, so that time is left out.
            let is_condition = value.get("lastTransitionTime").is_some();
            let hash = if is_condition {
                hash(&["status", "reason", "message"].map(|key| value.text(key)))
            } else {
                hash(value)
            };
            fields.push((FieldWrite { field: path.join("."), manager: manager.into() }, hash));
        });
        fields.truncate(MAX_FIELDS);
        Some(Self { view: CapiView::decode(object)?, fields })
    }
}

/// The hashes of one field's path and of its two latest values. The hash of an absent value is 0.
#[derive(Clone, Copy)]
struct FieldValues {
    path: u32,
    current: u32,
    previous: Option<u32>,
}

/// Compares each version of the objects of one watch with the versions before it.
#[derive(Default)]
pub(crate) struct FieldComparer {
    objects: HashMap<NamespacedName, Vec<FieldValues>>,
}

impl FieldComparer {
    /// The same event, with `CapiView::reverted` filled in.
    pub fn compare(&mut self, event: WatchEvent<HashedObject>) -> WatchEvent<CapiView> {
        match event {
            WatchEvent::Apply(key, HashedObject { mut view, fields }) => {
                view.reverted = update_values(self.objects.entry(key.clone()).or_default(), fields);
                WatchEvent::Apply(key, view)
            }
            WatchEvent::Delete(key) => {
                self.objects.remove(&key);
                WatchEvent::Delete(key)
            }
            WatchEvent::Relist => {
                self.objects.clear();
                WatchEvent::Relist
            }
            WatchEvent::Synced => WatchEvent::Synced,
            WatchEvent::Unreadable => WatchEvent::Unreadable,
        }
    }
}

/// Returns the fields that are back at their previous values.
fn update_values(known: &mut Vec<FieldValues>, fields: Vec<(FieldWrite, u32)>) -> Vec<FieldWrite> {
    let mut present: HashMap<u32, _> = fields.into_iter().map(|field| (hash(&field.0.field), field)).collect();
    let mut reverted = Vec::new();
    for values in known.iter_mut() {
        let (write, value) = present.remove(&values.path).map_or((None, 0), |(write, value)| (Some(write), value));
        if value == values.current {
            continue;
        }
        if let Some(FieldWrite { field, manager }) = write.filter(|_| values.previous == Some(value)) {
            let (field, manager) = (sanitize(&field, MAX_NAME_LENGTH), sanitize(&manager, MAX_NAME_LENGTH));
            reverted.push(FieldWrite { field, manager });
        }
        (values.previous, values.current) = (Some(values.current), value);
    }
    known.extend(present.into_iter().map(|(path, (_, current))| FieldValues { path, current, previous: None }));
    known.truncate(MAX_FIELDS);
    known.shrink_to_fit();
    reverted
}

/// A field that has been set back again and again, with no long pause.
#[derive(Debug)]
pub(crate) struct FieldLoop {
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: usize,
    pub managers: BTreeSet<String>,
}

/// By object and field.
#[derive(Debug, Default)]
pub(crate) struct FieldLoops(BTreeMap<(ObjectRef, String), FieldLoop>);

impl FieldLoops {
    pub(crate) fn record(&mut self, object: &ObjectRef, reverted: Vec<FieldWrite>, now: Timestamp) {
        for FieldWrite { field, manager } in reverted {
            self.0.retain(|_, known| now.duration_since(known.last) < SETTLED_AFTER);
            let key = (object.clone(), field);
            if self.0.len() >= MAX_LOOPS && !self.0.contains_key(&key) {
                return;
            }
            let new = || FieldLoop { first: now, last: now, count: 0, managers: BTreeSet::new() };
            let known = self.0.entry(key).or_insert_with(new);
            known.last = now;
            known.count += 1;
            if !manager.is_empty() && known.managers.len() < MAX_MANAGERS {
                known.managers.insert(manager);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ObjectRef, &str, &FieldLoop)> {
        self.0.iter().map(|((object, field), known)| (object, field.as_str(), known))
    }
}
