//! One view for an object of any kind: what it waits for, what holds it, and which objects it is linked to.

mod kinds;
mod of_cluster;
mod unready;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) use self::of_cluster::Names;
use self::unready::last_improvement;
pub(crate) use self::unready::{Condition, Unready, UnreadyKind};
use super::raw::capi::CapiObject;
use super::raw::meta::api_group;
use super::{Crash, Json, PullFailure, View, raw};
use crate::api::ObjectRef;

/// References are looked for this deep in a spec.
const MAX_REFERENCE_DEPTH: usize = 4;
const MAX_REFERENCES: usize = 16;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ObjectView {
    pub object: ObjectRef,
    pub created: Option<Timestamp>,
    pub deleted: Option<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<String>,
    /// The annotation or the field that keeps its controller away from it.
    pub paused_by: Option<String>,
    pub unready: Option<Unready>,
    /// A custom resource that no controller has written to.
    pub has_no_status: bool,
    /// Its controller has not seen its latest spec.
    pub is_behind: bool,
    /// When it was created, or one of its conditions last became healthy.
    pub last_progress: Option<Timestamp>,
    pub labels: Labels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<ObjectRef>,
    /// The objects that its spec names, in the order in which they are needed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<ObjectRef>,
    pub selector: Option<Selector>,
    pub lease: Option<Lease>,
    /// The rest comes from the views that rules read, and so is in their part of a recording.
    #[serde(skip)]
    pub extras: Extras,
}

/// What only Pods and Cluster API's objects have.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Extras {
    /// The Node of a Pod or of a Machine.
    pub node: String,
    pub crash: Option<Crash>,
    pub pull_failure: Option<PullFailure>,
    /// The name of the Cluster that the object belongs to.
    pub cluster: String,
    /// What a deletion waits for, in its controller's words.
    pub deletion_detail: String,
    /// `clusterctl move` is taking the object to another cluster.
    pub is_moving: bool,
}

/// Labels as `kubectl` prints them, `a=b,c=d`, which takes a fraction of a map's memory. No key or value can hold a comma.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(transparent)]
pub(crate) struct Labels(pub String);

impl Labels {
    pub(super) fn of(map: &Value) -> Self {
        let pairs = map.as_object().into_iter().flatten();
        let pairs: Vec<_> = pairs.filter_map(|(key, value)| Some(format!("{key}={}", value.as_str()?))).collect();
        Self(pairs.join(","))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn include(&self, wanted: &Self) -> bool {
        wanted.0.split(',').all(|pair| self.0.split(',').any(|own| own == pair))
    }
}

/// Chooses objects of one kind in the same namespace.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Selector {
    pub kind: String,
    pub labels: Labels,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Lease {
    pub holder: String,
    /// It has expired by this time, unless it is renewed.
    pub expires: Timestamp,
}

impl Lease {
    /// Leases are renewed every few seconds. Rounding the expiry up to this keeps most renewals from changing the view.
    const RESOLUTION: SignedDuration = SignedDuration::from_secs(20);
}

impl View for ObjectView {
    fn decode(object: &Value) -> Option<Self> {
        Some(Self::of_kind(object.text("apiVersion"), object.text("kind"), object))
    }
}

impl ObjectView {
    /// For the items of a list of a built-in kind, which do not state their kind.
    pub fn of_kind(api_version: &str, kind: &str, object: &Value) -> Self {
        let CapiObject { metadata, status, .. } = raw::decode(object);
        let in_same_namespace = |group, kind, name| ObjectRef::new(group, kind, metadata.namespace, name);
        let generation = |path| object.at(path).as_i64();
        let generations = generation("status.observedGeneration").zip(generation("metadata.generation"));
        let owners = metadata.owner_references.iter();
        let mut view = Self {
            object: in_same_namespace(api_group(api_version), kind, metadata.name),
            created: metadata.creation_timestamp,
            deleted: metadata.deletion_timestamp,
            finalizers: metadata.finalizers.iter().map(ToString::to_string).collect(),
            paused_by: object.flag("spec.paused").then(|| "spec.paused".into()),
            unready: Unready::of(&status, metadata.creation_timestamp.unwrap_or_default()),
            is_behind: generations.is_some_and(|(observed, latest)| observed < latest),
            last_progress: last_improvement(&status).max(metadata.creation_timestamp),
            owners: owners
                .map(|owner| in_same_namespace(api_group(owner.api_version), owner.kind, owner.name))
                .collect(),
            ..Self::default()
        };
        view.has_no_status = view.is_custom() && object["status"].as_object().is_none_or(serde_json::Map::is_empty);
        view.add_references(&object["spec"], 0);
        kinds::refine(&mut view, object);
        view
    }

    /// An object of which only the name is known.
    pub fn named(object: ObjectRef) -> Self {
        Self { object, ..Self::default() }
    }

    /// Whether a CRD defines its kind. The groups of Kubernetes itself have no dot, or end in `k8s.io`.
    pub fn is_custom(&self) -> bool {
        let group = &self.object.api_group;
        group.contains('.') && !group.ends_with(".k8s.io")
    }

    /// Whether its state shows that it is not where its spec wants it to be.
    pub fn is_unsettled(&self) -> bool {
        self.unready.is_some() || self.deleted.is_some() || self.is_behind
    }

    /// By convention a reference is a field with a kind and a name. A template's references are those of the objects made from it.
    fn add_references(&mut self, field: &Value, depth: usize) {
        if depth > MAX_REFERENCE_DEPTH || self.references.len() >= MAX_REFERENCES {
            return;
        }
        let (kind, name) = match (field.text("kind"), field.text("claimName")) {
            (_, claim) if !claim.is_empty() => ("PersistentVolumeClaim", claim),
            (kind, _) => (kind, field.text("name")),
        };
        if !kind.is_empty() && !name.is_empty() {
            let namespace = field["namespace"].as_str().unwrap_or(&self.object.namespace);
            self.references.push(ObjectRef::new(field.group(), kind, namespace, name));
            return;
        }
        let fields = field.as_object().into_iter().flatten().filter(|(key, _)| !key.ends_with("emplate"));
        for inner in fields.map(|(_, inner)| inner).chain(field.as_array().into_iter().flatten()) {
            self.add_references(inner, depth + 1);
        }
    }
}

#[cfg(test)]
mod tests;
