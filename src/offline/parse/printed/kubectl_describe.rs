//! Turns the output of `kubectl describe` for one object back into the fields that its view is made from.

use serde_json::{Value, json};

use super::events::EventTable;
use super::indentation;
use crate::facts::{Json, ObjectView, PodView, View};
use crate::util::text::sanitize;

const MAX_NAME: usize = 253;

/// kubectl prints the kind only of a custom resource. For each other kind, this has its API version and a field that only it has.
const KINDS: [(&str, &str, &str); 7] = [
    ("Pod", "v1", "Containers"),
    ("Deployment", "apps/v1", "StrategyType"),
    ("DaemonSet", "apps/v1", "Desired Number of Nodes Scheduled"),
    ("StatefulSet", "apps/v1", "Update Strategy"),
    ("ReplicaSet", "apps/v1", "Pods Status"),
    ("PersistentVolumeClaim", "v1", "Used By"),
    ("Node", "v1", "Taints"),
];

/// A line, with the more deeply indented ones after it.
#[derive(Clone, Copy, Default)]
struct Field<'a> {
    key: &'a str,
    value: &'a str,
    below: &'a [String],
}

fn fields(mut lines: &[String]) -> Vec<Field<'_>> {
    let mut fields = Vec::new();
    while let [line, rest @ ..] = lines {
        let below = rest.iter().take_while(|next| next.is_empty() || indentation(next) > indentation(line));
        let (below, later) = rest.split_at(if line.is_empty() { 0 } else { below.count() });
        let (key, value) = line.split_once(':').unwrap_or(("", line));
        fields.push(Field { key: key.trim(), value: value.trim(), below });
        lines = later;
    }
    fields
}

impl<'a> Field<'a> {
    fn find(self, key: &str) -> Option<Self> {
        fields(self.below).into_iter().find(|field| field.key == key)
    }

    fn at(self, key: &str) -> Self {
        self.find(key).unwrap_or_default()
    }

    /// The value, and the lines that it goes on in.
    fn lines(self) -> impl Iterator<Item = &'a str> {
        [self.value]
            .into_iter()
            .chain(self.below.iter().map(|line| line.trim()))
            .filter(|line| !matches!(*line, "" | "<none>"))
    }

    /// As RFC 3339, which is what a custom resource's fields already are.
    fn time(self) -> String {
        jiff::fmt::rfc2822::parse(self.value).map_or_else(|_| self.value.into(), |time| time.timestamp().to_string())
    }

    /// From a value such as `3 desired | 2 updated` or `1 Running / 0 Waiting`.
    fn number_before(self, word: &str) -> Option<i64> {
        self.value.split_once(word)?.0.split_whitespace().next_back()?.parse().ok()
    }
}

/// `lines` starts with the object's name.
pub(super) fn read(lines: &[String], first_line: usize) -> Option<(ObjectView, EventTable)> {
    let all = Field { below: &lines[1..], ..Field::default() };
    let (kind, api_version) = match all.find("Kind") {
        Some(kind) => (kind.value, all.at("API Version").value),
        None => {
            KINDS.iter().find(|(.., field)| all.find(field).is_some()).map(|(kind, version, _)| (*kind, *version))?
        }
    };
    let labels: serde_json::Map<_, _> = all
        .at("Labels")
        .lines()
        .filter_map(|pair| pair.split_once('='))
        .map(|(key, value)| (key.into(), value.into()))
        .collect();
    let metadata = all.at("Metadata");
    let mut object = json!({
        "apiVersion": api_version,
        "kind": sanitize(kind, MAX_NAME),
        "metadata": {
            "name": lines[0].split_whitespace().next_back()?,
            "namespace": sanitize(all.at("Namespace").value, MAX_NAME),
            "labels": labels,
            "ownerReferences": owners(all),
            "deletionTimestamp": metadata.at("Deletion Timestamp").value,
            "finalizers": metadata.at("Finalizers").lines().collect::<Vec<_>>(),
        },
        "status": {"conditions": conditions(all), "phase": all.at("Status").find("Phase").unwrap_or(all.at("Status")).value},
    });
    add_replicas(all, &mut object);
    let view = if kind == "Pod" {
        add_pod_fields(all, &mut object);
        PodView::decode(&object)?.as_object(&object.key())
    } else {
        ObjectView {
            has_no_status: all.find("Kind").is_some() && all.find("Status").is_none(),
            ..ObjectView::decode(&object)?
        }
    };

    let mut events = EventTable::of(view.object.clone());
    for (number, line) in (first_line..).zip(lines).skip_while(|(_, line)| line.trim() != "Events:") {
        events.add_row(line, number);
    }
    Some((view, events))
}

fn owners(all: Field<'_>) -> Vec<Value> {
    let of_custom_resource = all.at("Metadata").at("Owner References");
    let named = || Some((of_custom_resource.find("Kind")?.value, of_custom_resource.find("Name")?.value));
    let owner = all.at("Controlled By").value.split_once('/').or_else(named);
    owner.map(|(kind, name)| json!({"kind": kind, "name": name, "controller": true})).into_iter().collect()
}

fn conditions(all: Field<'_>) -> Vec<Value> {
    // A custom resource's are listed field by field in the order of the alphabet, so each ends with its type.
    let listed = fields(all.at("Status").at("Conditions").below);
    let of_list = listed.split_inclusive(|field| field.key == "Type").map(|condition| {
        let text = |key| {
            condition
                .iter()
                .filter(|field| field.key == key)
                .flat_map(|field| field.lines())
                .collect::<Vec<_>>()
                .join(" ")
        };
        let [type_, status, reason, message, time] =
            ["Type", "Status", "Reason", "Message", "Last Transition Time"].map(text);
        json!({"type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": time})
    });
    // A Node's table has two times between the status and the reason.
    let of_table = all.at("Conditions").lines().filter_map(|row| {
        let cells: Vec<_> =
            row.split("  ").map(str::trim).filter(|cell| !cell.is_empty() && !cell.contains(" +0")).collect();
        let [type_, status @ ("True" | "False" | "Unknown"), rest @ ..] = &cells[..] else { return None };
        let rest: Vec<_> = rest.iter().skip_while(|cell| cell.contains(", ") && cell.contains(':')).collect();
        Some(json!({"type": type_, "status": status, "reason": rest.first(), "message": rest.get(1)}))
    });
    of_list.chain(of_table).collect()
}

fn add_replicas(all: Field<'_>, object: &mut Value) {
    let replicas = all.at("Replicas");
    let running = all.at("Pods Status").number_before("Running");
    object["spec"]["replicas"] = json!(replicas.number_before("desired"));
    let status = &mut object["status"];
    status["readyReplicas"] = json!(replicas.number_before("available").or(running));
    status["updatedReplicas"] = json!(replicas.number_before("updated"));
    status["desiredNumberScheduled"] = json!(all.at("Desired Number of Nodes Scheduled").value.parse::<i64>().ok());
    status["numberReady"] = json!(running);
}

fn add_pod_fields(all: Field<'_>, object: &mut Value) {
    let state = |state: Field<'_>| {
        let details = json!({
            "reason": state.at("Reason").value,
            "message": state.at("Message").lines().collect::<Vec<_>>().join("\n"),
            "exitCode": state.at("Exit Code").value.parse::<i64>().ok(),
            "finishedAt": state.at("Finished").time(),
        });
        json!({state.value.to_lowercase(): details})
    };
    for (section, specs, statuses) in [
        ("Init Containers", "initContainers", "initContainerStatuses"),
        ("Containers", "containers", "containerStatuses"),
    ] {
        let containers = fields(all.at(section).below);
        let spec = |it: &Field<'_>| json!({"name": it.key, "image": it.at("Image").value});
        let status = |it: &Field<'_>| {
            let restarts = it.at("Restart Count").value.parse::<u32>().ok();
            json!({"name": it.key, "state": state(it.at("State")), "lastState": state(it.at("Last State")), "restartCount": restarts})
        };
        object["spec"][specs] = containers.iter().map(spec).collect();
        object["status"][statuses] = containers.iter().map(status).collect();
    }
    object["spec"]["nodeName"] = json!(all.at("Node").lines().next().and_then(|node| node.split('/').next()));
    object["status"]["startTime"] = json!(all.at("Start Time").time());
    object["status"]["message"] = json!(all.at("Message").value);
}
