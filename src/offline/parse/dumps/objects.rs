//! Decodes one dumped object into the views that the controller keeps of it.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::ObjectRef;
use crate::facts::{
    CLUSTER_NAME_LABEL, CapiView, ClusterUpdate, EventView, Json, ObjectView, StatusMessage, View, WatchEvent,
    latest_write, status_messages,
};
use crate::offline::parse::Version;
use crate::offline::parse::parsed::{DumpedObject, MatchKind, MatchSpan, Mentions, ParsedArtifacts, Source};
use crate::rules::RuleSet;
use crate::util::text::{SHORTEST_SECRET, credentials, sanitize};

const MAX_NAME_LENGTH: usize = 253;
/// A Secret's values under these keys are ordinary words, which must not be redacted from other text.
const PUBLIC_KEYS: [&str; 5] = ["format", "namespace", "description", "expiration", "auth-extra-groups"];

/// Adds the object, and the log patterns that match its status messages, to the evidence. `line` is the line of its name.
pub(crate) fn read(
    mut object: Value,
    source: &Arc<Source>,
    line: usize,
    rules: &RuleSet,
    parsed: &mut ParsedArtifacts,
) {
    let kind = object.text("kind").to_owned();
    let key = object.key();
    if kind == "Secret" {
        parsed.secrets.extend(secret_values(&object));
        return;
    }
    if kind == "FlakeDiagnosis" {
        // The parser's message is left out, because it could quote the object.
        if crate::offline::parse::saved::read_object(&object, parsed).is_err() {
            parsed.gaps.push(format!("{}:{line}: not a valid FlakeDiagnosis", source.path));
        }
        return;
    }
    supply_uids(&mut object);
    let reference = ObjectRef::new(object.group(), &kind, &key.namespace, &key.name);
    let event = if kind == "Event" { warning_event(&mut object) } else { None };
    let (subject, messages) = match &event {
        Some(EventView { object, first, last, message, .. }) => {
            (object.clone(), vec![StatusMessage { first: *first, last: Some(*last), message: message.clone() }])
        }
        None => (reference.clone(), status_messages(&object)),
    };
    let cluster = if subject.kind == "Cluster" { subject.name.as_str() } else { object.label(CLUSTER_NAME_LABEL) };
    let non_empty = |name: &str| (!name.is_empty()).then(|| sanitize(name, MAX_NAME_LENGTH));
    let mentions = Mentions {
        cluster: non_empty(cluster),
        namespace: non_empty(&subject.namespace),
        object: Some(subject.clone()),
    };
    for StatusMessage { first, last, message } in messages {
        parsed.match_spans.extend(rules.scanner().scan_message(&message).into_iter().map(|pattern_match| MatchSpan {
            kind: MatchKind::LogPattern(pattern_match, format!("{subject}: {message}")),
            source: source.clone(),
            mentions: mentions.clone(),
            line,
            first: Some(first).filter(|first| *first != Timestamp::UNIX_EPOCH),
            last,
            count: 1,
            ongoing: last.is_none(),
            quoted: false,
            is_info_level: false,
            frame: None,
        }));
    }
    let update = cluster_update(&object, event);
    parsed.objects.push(DumpedObject {
        object: reference,
        source: source.clone(),
        line,
        latest: latest_timestamp(&object),
        cluster_created: if kind == "Cluster" { object.time("metadata.creationTimestamp") } else { None },
        latest_write: matches!(update, Some(ClusterUpdate::Capi(..))).then(|| describe_latest_write(&object)).flatten(),
        versions: Version::in_object(&object).into(),
        update: update.map(Box::new),
    });
}

fn describe_latest_write(object: &Value) -> Option<(Timestamp, String)> {
    let (manager, time, fields) = latest_write(object)?;
    Some((time, format!("field manager {manager}, which sets {fields}")))
}

fn cluster_update(object: &Value, event: Option<EventView>) -> Option<ClusterUpdate> {
    fn apply_event<V: View>(object: &Value) -> Option<WatchEvent<V>> {
        Some(WatchEvent::Apply(object.key(), V::decode(object)?))
    }
    match (object.group(), object.text("kind")) {
        ("", "Node") => apply_event(object).map(ClusterUpdate::Nodes),
        ("", "Pod") => apply_event(object).map(ClusterUpdate::Pods),
        (_, "Event") => event.map(|event| ClusterUpdate::Events(WatchEvent::Apply(object.key(), event))),
        (_, "EndpointSlice") => apply_event(object).map(ClusterUpdate::EndpointSlices),
        (_, "MutatingWebhookConfiguration") => apply_event(object).map(ClusterUpdate::MutatingWebhooks),
        (_, "ValidatingWebhookConfiguration") => apply_event(object).map(ClusterUpdate::ValidatingWebhooks),
        (_, "CustomResourceDefinition") => apply_event(object).map(ClusterUpdate::ConversionWebhooks),
        (group, kind) if group.ends_with("cluster.x-k8s.io") => Some(ClusterUpdate::Capi(
            format!("{}s.{group}", kind.to_lowercase()),
            apply_event::<CapiView>(object)?.into(),
        )),
        // Configuration has no state that a test could wait for.
        (_, kind) => {
            let view = ObjectView::decode(object).filter(|view| view.is_custom() || object["status"].is_object())?;
            Some(ClusterUpdate::Objects(kind.into(), WatchEvent::Apply(object.key(), view).into()))
        }
    }
}

/// Decodes a core or `events.k8s.io` Event, unless its type is Normal.
fn warning_event(object: &mut Value) -> Option<EventView> {
    for (new, old) in
        [("note", "message"), ("regarding", "involvedObject"), ("deprecatedLastTimestamp", "lastTimestamp")]
    {
        if let Some(value) = object.get(new).cloned() {
            object[old] = value;
        }
    }
    if object["type"] == "Normal" { None } else { EventView::decode(object) }
}

/// Gives an object with no UID one that is made from its kind and name, and does the same for its owner references. People strip
/// UIDs from what they paste, and the rules tell objects apart by them.
fn supply_uids(object: &mut Value) {
    let placeholder = |kind: &str, name: &str| json!(format!("{kind}/{name}"));
    if object.text("metadata.uid").is_empty() {
        let uid = placeholder(object.text("kind"), object.text("metadata.name"));
        let Some(metadata) = object.get_mut("metadata").filter(|metadata| metadata.is_object()) else { return };
        metadata["uid"] = uid;
        for owner in metadata["ownerReferences"].as_array_mut().into_iter().flatten().filter(|owner| owner.is_object())
        {
            owner["uid"] = placeholder(owner.text("kind"), owner.text("name"));
        }
    }
}

/// Returns the latest time at which the object is known to have changed. A Pod's deletion timestamp lies ahead by its termination
/// grace period, and a certificate's times by months, so those are left out.
fn latest_timestamp(object: &Value) -> Option<Timestamp> {
    let deleted = if object["kind"] == "Pod" { None } else { object.time("metadata.deletionTimestamp") };
    let own = ["metadata.creationTimestamp", "lastTimestamp", "status.lastUpdated", "spec.renewTime"]
        .map(|path| object.time(path));
    let conditions = object.items("status.conditions").iter();
    let conditions =
        conditions.flat_map(|condition| ["lastTransitionTime", "lastHeartbeatTime"].map(|field| condition.time(field)));
    let writes = object.items("metadata.managedFields").iter().map(|entry| entry.time("time"));
    own.into_iter().chain(conditions).chain(writes).chain([deleted]).flatten().max()
}

/// The Secret's single-line values, both base64-encoded and decoded, and the credentials within those that are whole files.
pub(crate) fn secret_values(secret: &Value) -> Vec<String> {
    let entries = ["data", "stringData"].into_iter().filter_map(|field| secret[field].as_object()).flatten();
    let values =
        entries.filter(|(key, _)| !PUBLIC_KEYS.contains(&key.as_str())).filter_map(|(_, value)| value.as_str());
    let mut secrets = Vec::new();
    for value in values {
        let decoded = BASE64_STANDARD.decode(value).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        for text in decoded.iter().map(String::as_str).chain([value]).map(str::trim) {
            // A whole file, such as cloud-init's or a cloud's configuration, is mostly ordinary words.
            let whole = (!text.contains('\n')).then_some(0..text.len());
            let parts = whole.into_iter().chain(credentials(text)).map(|range| text[range].to_owned());
            secrets.extend(parts.filter(|part| part.len() >= SHORTEST_SECRET));
        }
    }
    secrets
}
