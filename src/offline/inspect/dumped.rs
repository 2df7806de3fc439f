//! What a dumped object or Event says of the past: its conditions' last transitions, and each field manager's last write.

use serde_json::Value;

use super::{Entry, EntryKind};
use crate::api::{LogRef, ObjectRef};
use crate::facts::{Condition, Json};
use crate::util::text::list;

/// The object itself or, for an Event, the one that it is about.
pub(super) fn subject_of(object: &Value) -> ObjectRef {
    let about = ["involvedObject", "regarding"]
        .iter()
        .find_map(|field| object.get(field))
        .filter(|_| object["kind"] == "Event");
    match about {
        Some(about) => ObjectRef::new(about.group(), about.text("kind"), about.text("namespace"), about.text("name")),
        None => ObjectRef::new(
            object.group(),
            object.text("kind"),
            object.text("metadata.namespace"),
            object.text("metadata.name"),
        ),
    }
}

pub(super) fn entries(object: &Value, source: &LogRef) -> Vec<Entry> {
    if object["kind"] == "Event" {
        return vec![event(object, source)];
    }
    let state = |time, message| Entry::new(EntryKind::State, time, message, source);
    let mut entries = vec![state(object.time("metadata.creationTimestamp"), "Created".into())];
    for condition in [object.items("status.conditions"), object.items("status.v1beta2.conditions")].concat() {
        let [type_, status, reason, message] =
            ["type", "status", "reason", "message"].map(|field| condition.text(field));
        entries.push(state(
            condition.time("lastTransitionTime"),
            Condition::new(type_, status, reason, message).to_string(),
        ));
    }
    if let Some(deleted) = object.time("metadata.deletionTimestamp") {
        entries.push(state(Some(deleted), super::recorded::deleting(object.texts("metadata.finalizers"))));
    }
    for write in object.items("metadata.managedFields") {
        let message = format!(
            "The last write of field manager {}, which sets {}",
            write.text("manager"),
            list(fields_of(&write["fieldsV1"]))
        );
        entries.push(Entry::new(EntryKind::Write, write.time("time"), message, source));
    }
    entries
}

fn event(event: &Value, source: &LogRef) -> Entry {
    let time = |paths: [&str; 3]| paths.iter().find_map(|path| event.time(path));
    let note = event["message"].as_str().unwrap_or(event.text("note"));
    let first = time(["firstTimestamp", "eventTime", "metadata.creationTimestamp"]);
    let count =
        ["count", "series.count", "deprecatedCount"].iter().find_map(|path| event.at(path).as_u64()?.try_into().ok());
    Entry {
        count: count.unwrap_or(1),
        last: time(["lastTimestamp", "series.lastObservedTime", "deprecatedLastTimestamp"])
            .filter(|last| Some(*last) != first),
        ..Entry::new(
            EntryKind::Event,
            first,
            format!("{} {}: {note}", event.text("type"), event.text("reason")),
            source,
        )
    }
}

/// The paths in a `managedFields` entry, down to the second level.
fn fields_of(owned: &Value) -> Vec<String> {
    fn names(fields: &Value) -> impl Iterator<Item = (&str, &Value)> {
        fields.as_object().into_iter().flatten().filter_map(|(key, inner)| Some((key.strip_prefix("f:")?, inner)))
    }
    let below = |(top, inner): (&str, &Value)| match names(inner)
        .map(|(name, _)| format!("{top}.{name}"))
        .collect::<Vec<_>>()
    {
        paths if paths.is_empty() => vec![top.to_owned()],
        paths => paths,
    };
    names(owned).flat_map(below).collect()
}
