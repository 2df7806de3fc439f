//! Watches the kinds that no rule reads and that an investigation follows: workloads, Services, claims, Leases and custom resources.

use std::collections::HashMap;
use std::pin::pin;

use futures::StreamExt;
use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::Value;

use super::ObservationSender;
use super::watch::watch_events;
use crate::facts::{ClusterUpdate, ObjectView, View, WatchEvent};

/// The group, the kind and the plural of each built-in kind that can be followed. All are at v1.
const BUILT_IN: [(&str, &str, &str); 8] = [
    ("apps", "Deployment", "deployments"),
    ("apps", "ReplicaSet", "replicasets"),
    ("apps", "StatefulSet", "statefulsets"),
    ("apps", "DaemonSet", "daemonsets"),
    ("batch", "Job", "jobs"),
    ("coordination.k8s.io", "Lease", "leases"),
    ("", "Service", "services"),
    ("", "PersistentVolumeClaim", "persistentvolumeclaims"),
];

/// Which resources to follow, by their names in kubectl, such as `deployments.apps`.
#[derive(Clone, Debug)]
pub(crate) enum Followed {
    /// Every built-in one that can be, and every custom one.
    All,
    Only(Vec<String>),
}

fn name_of(resource: &ApiResource) -> String {
    format!("{}.{}", resource.plural, resource.group).trim_end_matches('.').into()
}

fn built_in() -> impl Iterator<Item = ApiResource> {
    BUILT_IN.iter().map(|(group, kind, plural)| {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, "v1", kind), plural)
    })
}

impl Followed {
    /// Accepts a built-in resource that can be followed, or the name of a CRD. So it never accepts `secrets`.
    pub fn parse_resource(name: &str) -> Result<String, String> {
        let is_custom = name.matches('.').count() >= 2
            && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".-".contains(&byte));
        if is_custom || built_in().any(|resource| name_of(&resource) == name) {
            return Ok(name.into());
        }
        Err(format!(
            "expected the name of a CRD, or one of {}",
            built_in().map(|it| name_of(&it)).collect::<Vec<_>>().join(", ")
        ))
    }

    pub(super) fn includes(&self, name: &str) -> bool {
        match self {
            Self::All => !name.ends_with(".deflake.dev"),
            Self::Only(names) => names.iter().any(|own| own == name),
        }
    }

    pub(super) async fn watch_built_in(&self, client: &Client, observations: &ObservationSender) {
        let resources = built_in().filter(|resource| self.includes(&name_of(resource)));
        futures::future::join_all(resources.map(|resource| follow(client, resource, observations))).await;
    }
}

/// An object without its largest parts. Its view needs its kind, which the items of a list do not state.
#[derive(Clone, Debug)]
struct Trimmed(Value);

impl View for Trimmed {
    fn decode(object: &Value) -> Option<Self> {
        let mut object = object.clone();
        for (part, field) in [("metadata", "managedFields"), ("metadata", "annotations"), ("spec", "template")] {
            object.get_mut(part).and_then(Value::as_object_mut).and_then(|fields| fields.remove(field));
        }
        Some(Self(object))
    }
}

/// Sends an update only when a view changes, which most writes do not do. It never returns.
pub(super) async fn follow(client: &Client, resource: ApiResource, observations: &ObservationSender) {
    let mut events = pin!(watch_events::<Trimmed>(client, &resource, "", observations));
    let mut sent = HashMap::new();
    while let Some(event) = events.next().await {
        let event = match event {
            WatchEvent::Apply(key, Trimmed(object)) => {
                let view = ObjectView::of_kind(&resource.api_version, &resource.kind, &object);
                if sent.insert(key.clone(), view.clone()).is_some_and(|earlier| earlier == view) {
                    continue;
                }
                WatchEvent::Apply(key, view)
            }
            WatchEvent::Delete(key) => {
                sent.remove(&key);
                WatchEvent::Delete(key)
            }
            WatchEvent::Relist => {
                sent.clear();
                WatchEvent::Relist
            }
            WatchEvent::Synced => WatchEvent::Synced,
            WatchEvent::Unreadable => WatchEvent::Unreadable,
        };
        observations.send(ClusterUpdate::Objects(name_of(&resource), event.into())).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_cannot_be_followed() {
        for (name, is_accepted) in [
            ("deployments.apps", true),
            ("services", true),
            ("plums.example.test", true),
            ("secrets", false),
            ("secrets.v1", false),
            ("*", false),
        ] {
            assert_eq!(Followed::parse_resource(name).is_ok(), is_accepted, "{name}");
        }
    }
}
