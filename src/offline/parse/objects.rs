//! Decodes one dumped object into the views that the controller keeps of it.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::evidence::{DumpedObject, Evidence, MatchKind, MatchSpan, Mentions, Source};
use crate::api::ObjectRef;
use crate::facts::{
    CLUSTER_NAME_LABEL, CapiView, ClusterUpdate, EventView, Json, StatusMessage, View, WatchEvent, status_messages,
};
use crate::rules::RuleSet;
use crate::util::text::{SHORTEST_SECRET, sanitize};

/// A Secret's values under these keys are ordinary words.
const PUBLIC_KEYS: [&str; 5] = ["format", "namespace", "description", "expiration", "auth-extra-groups"];

/// `line_of` finds some text in the file, near the object.
pub(super) fn read(
    mut object: Value,
    source: &Arc<Source>,
    line_of: &mut dyn FnMut(&str) -> usize,
    rules: &RuleSet,
    evidence: &mut Evidence,
) {
    let (kind, key) = (object.text("kind").to_owned(), object.key());
    let line = line_of(&key.name);
    match kind.as_str() {
        "Secret" => return evidence.secrets.extend(secret_values(&object)),
        "FlakeDiagnosis" => {
            // The error could quote the object.
            let unreadable = super::saved::read_object(&object, evidence).is_err();
            let gap = || format!("{}:{line}: not a valid FlakeDiagnosis", source.path);
            return evidence.gaps.extend(unreadable.then(gap));
        }
        _ => {}
    }
    supply_uids(&mut object);
    let reference = ObjectRef::new(object.group(), &kind, &key.namespace, &key.name);
    let event = (kind == "Event").then(|| event(&mut object)).flatten();
    let (subject, messages) = match &event {
        Some(EventView { object, first, last, message, .. }) => {
            (object.clone(), vec![StatusMessage { first: *first, last: Some(*last), message: message.clone() }])
        }
        None => (reference.clone(), status_messages(&object)),
    };
    let cluster = if subject.kind == "Cluster" { subject.name.as_str() } else { object.label(CLUSTER_NAME_LABEL) };
    let some = |name: &str| (!name.is_empty()).then(|| sanitize(name, 253));
    let mentions =
        Mentions { cluster: some(cluster), namespace: some(&subject.namespace), object: Some(subject.clone()) };
    for StatusMessage { first, last, message } in messages {
        evidence.match_spans.extend(rules.scanner().scan_message(&message).into_iter().map(|reading| MatchSpan {
            kind: MatchKind::LogPattern(reading, format!("{subject}: {message}")),
            source: source.clone(),
            mentions: mentions.clone(),
            line,
            first: Some(first).filter(|first| *first != Timestamp::UNIX_EPOCH),
            last,
            count: 1,
            ongoing: last.is_none(),
            quoted: false,
            is_info_level: false,
        }));
    }
    let update = update(&object, event);
    evidence.objects.push(DumpedObject {
        object: reference,
        source: source.clone(),
        line,
        latest: latest(&object),
        cluster_created: object.time("metadata.creationTimestamp").filter(|_| kind == "Cluster"),
        update,
    });
}

fn update(object: &Value, event: Option<EventView>) -> Option<ClusterUpdate> {
    fn change<V: View>(object: &Value) -> Option<WatchEvent<V>> {
        Some(WatchEvent::Apply(object.key(), V::decode(object)?))
    }
    match (object.group(), object.text("kind")) {
        ("", "Node") => change(object).map(ClusterUpdate::Nodes),
        ("", "Pod") => change(object).map(ClusterUpdate::Pods),
        (_, "Event") => event.map(|event| ClusterUpdate::Events(WatchEvent::Apply(object.key(), event))),
        (_, "EndpointSlice") => change(object).map(ClusterUpdate::EndpointSlices),
        (_, "MutatingWebhookConfiguration") => change(object).map(ClusterUpdate::MutatingWebhooks),
        (_, "ValidatingWebhookConfiguration") => change(object).map(ClusterUpdate::ValidatingWebhooks),
        (_, "CustomResourceDefinition") => change(object).map(ClusterUpdate::ConversionWebhooks),
        (group, kind) if group.ends_with("cluster.x-k8s.io") => {
            Some(ClusterUpdate::Capi(format!("{}s.{group}", kind.to_lowercase()), change::<CapiView>(object)?.into()))
        }
        _ => None,
    }
}

/// A Warning Event of either API.
fn event(object: &mut Value) -> Option<EventView> {
    for (new, old) in
        [("note", "message"), ("regarding", "involvedObject"), ("deprecatedLastTimestamp", "lastTimestamp")]
    {
        if let Some(value) = object.get(new).cloned() {
            object[old] = value;
        }
    }
    EventView::decode(object).filter(|_| object["type"] != "Normal")
}

/// People strip UIDs from what they paste, and the rules tell objects apart by them.
fn supply_uids(object: &mut Value) {
    let stand_in = |kind: &str, name: &str| json!(format!("{kind}/{name}"));
    if object.text("metadata.uid").is_empty() {
        let uid = stand_in(object.text("kind"), object.text("metadata.name"));
        let Some(metadata) = object.get_mut("metadata").filter(|metadata| metadata.is_object()) else { return };
        metadata["uid"] = uid;
        for owner in metadata["ownerReferences"].as_array_mut().into_iter().flatten().filter(|owner| owner.is_object())
        {
            owner["uid"] = stand_in(owner.text("kind"), owner.text("name"));
        }
    }
}

/// A Pod's deletion timestamp lies ahead by its grace period, and a certificate's times by months, so those are left out.
fn latest(object: &Value) -> Option<Timestamp> {
    let deleted = object.time("metadata.deletionTimestamp").filter(|_| object["kind"] != "Pod");
    let own = ["metadata.creationTimestamp", "lastTimestamp", "status.lastUpdated", "spec.renewTime"]
        .map(|path| object.time(path));
    let conditions = object.items("status.conditions").iter();
    let conditions =
        conditions.flat_map(|condition| ["lastTransitionTime", "lastHeartbeatTime"].map(|field| condition.time(field)));
    let writes = object.items("metadata.managedFields").iter().map(|entry| entry.time("time"));
    own.into_iter().chain(conditions).chain(writes).chain([deleted]).flatten().max()
}

/// Each value as it is stored, and each line of it as a program would print it.
fn secret_values(secret: &Value) -> Vec<String> {
    let entries = ["data", "stringData"].into_iter().filter_map(|field| secret[field].as_object()).flatten();
    let values =
        entries.filter(|(key, _)| !PUBLIC_KEYS.contains(&key.as_str())).filter_map(|(_, value)| value.as_str());
    let mut secrets = Vec::new();
    for value in values {
        let decoded = BASE64_STANDARD.decode(value).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        // A whole file, such as cloud-init's, is mostly ordinary words. Its keys and tokens have shapes that `redact` knows.
        let texts = decoded.into_iter().chain([value.to_owned()]).filter(|text| !text.trim().contains('\n'));
        secrets.extend(texts.map(|text| text.trim().to_owned()).filter(|text| text.len() >= SHORTEST_SECRET));
    }
    secrets
}
