//! Writes a Kubernetes Event on the subject of each diagnosis and of each repair, so that `kubectl describe` leads to the diagnosis.
//!
//! As with any controller's Events, one that cannot be written is dropped.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ApiResource, GroupVersionKind};
use kube::{Api, Client};

use crate::api::{FlakeDiagnosis, ObjectRef, Outcome};
use crate::cluster::{self, ApiError, dynamic_api, object_meta};
use crate::facts::{ClusterFacts, EVENT_COMPONENT};
use crate::util::digest::sha256_hex;
use crate::util::tasks::{Task, spawn};

const MAX_PER_WINDOW: usize = 30;
const WINDOW: SignedDuration = SignedDuration::from_mins(1);

#[derive(Default)]
pub(crate) struct EventWriter {
    /// By diagnosis, its count and the time of its latest remediation when it was last written.
    announced: HashMap<String, (i32, Option<Timestamp>)>,
    /// The writes of the last `WINDOW`, each with its time.
    writes: Vec<(Timestamp, Task)>,
}

/// The message does not quote the diagnosis. The suite saves Events in its artifacts, where a quoted error would look like a new one.
struct Announcement {
    type_: &'static str,
    reason: String,
    message: String,
}

impl EventWriter {
    /// Writes an Event if an occurrence of the fault has begun, and one if deflake has acted. `facts` and `client` are those of the
    /// cluster that has the subject.
    pub fn announce(&mut self, diagnosis: &FlakeDiagnosis, facts: &ClusterFacts, client: &Client, now: Timestamp) {
        self.writes.retain(|(time, _)| now.duration_since(*time) < WINDOW);
        for announcement in self.news_of(diagnosis) {
            if self.writes.len() >= MAX_PER_WINDOW {
                return;
            }
            let subject = diagnosis.spec.subject.clone();
            let write = write(client.clone(), resource_of_subject(&subject, facts), subject, announcement, now);
            self.writes.push((
                now,
                spawn(async {
                    if let Err(error) = write.await {
                        tracing::debug!(%error, "cannot write an Event");
                    }
                }),
            ));
        }
    }

    pub fn forget(&mut self, diagnosis: &str) {
        self.announced.remove(diagnosis);
    }

    fn news_of(&mut self, diagnosis: &FlakeDiagnosis) -> Vec<Announcement> {
        let (name, status) = (diagnosis.name(), diagnosis.status());
        let action = status.remediations.iter().rfind(|action| action.outcome != Outcome::Skipped);
        let latest = (status.count, action.map(|action| action.time));
        let (count, acted) = self.announced.insert(name.into(), latest).unwrap_or_default();
        let see = format!("See `kubectl describe flakediagnosis {name}`.");
        let mut news = Vec::new();
        if status.count != count && status.is_active() {
            let reason = diagnosis.spec.cause.clone();
            news.push(Announcement {
                type_: "Warning",
                reason,
                message: format!("deflake has diagnosed a fault. {see}"),
            });
        }
        if let Some(action) = action.filter(|action| Some(action.time) != acted) {
            news.push(Announcement {
                type_: if action.outcome == Outcome::Succeeded { "Normal" } else { "Warning" },
                reason: action.action.clone(),
                message: format!("deflake has acted, with outcome {}. {see}", action.outcome.as_str()),
            });
        }
        news
    }
}

/// A subject is a Cluster API object, or one of Kubernetes' own stable kinds.
fn resource_of_subject(subject: &ObjectRef, facts: &ClusterFacts) -> ApiResource {
    let at = |version| ApiResource::from_gvk(&GroupVersionKind::gvk(&subject.api_group, version, &subject.kind));
    let stable = at("v1");
    match facts.capi.version_of(&format!("{}.{}", stable.plural, stable.group)) {
        "" => stable,
        version => at(version),
    }
}

async fn write(
    client: Client,
    resource: ApiResource,
    subject: ObjectRef,
    news: Announcement,
    now: Timestamp,
) -> Result<(), ApiError> {
    // `kubectl describe` selects Events by UID. For a Node it looks for the name there, which is what the kubelet writes.
    let uid = if subject.kind == "Node" {
        Some(subject.name.clone())
    } else {
        cluster::get(&dynamic_api(&client, &resource, &subject.namespace), &subject.name).await?.metadata.uid
    };
    let namespace = if subject.namespace.is_empty() { "default" } else { &subject.namespace };
    let name = format!("deflake-{}", &sha256_hex(format!("{}{now}", news.message))[..16]);
    let event = Event {
        metadata: object_meta(Some(namespace), &name),
        involved_object: ObjectReference {
            api_version: Some(resource.api_version),
            kind: Some(subject.kind),
            namespace: Some(subject.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            name: Some(subject.name),
            uid,
            ..ObjectReference::default()
        },
        type_: Some(news.type_.into()),
        reason: Some(news.reason),
        message: Some(news.message),
        count: Some(1),
        first_timestamp: Some(Time(now)),
        last_timestamp: Some(Time(now)),
        reporting_component: Some(EVENT_COMPONENT.into()),
        source: Some(EventSource { component: Some(EVENT_COMPONENT.into()), host: None }),
        ..Event::default()
    };
    cluster::create(&Api::namespaced(client, namespace), &event).await.map(drop)
}
