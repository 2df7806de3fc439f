//! Writes a Kubernetes Event on the subject of each diagnosis and of each repair, so that `kubectl describe` leads to the diagnosis.
//!
//! Events are written at a limited rate, and the others wait their turn.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ApiResource, GroupVersionKind};
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::api::{FlakeDiagnosis, ObjectRef, Outcome};
use crate::cluster::{self, ApiError, dynamic_api, object_meta};
use crate::facts::{ClusterFacts, EVENT_COMPONENT};
use crate::util::digest::sha256_hex;
use crate::util::tasks::{Task, spawn};

const MAX_PER_WINDOW: usize = 30;
const WINDOW: Duration = Duration::from_mins(1);
/// A stalled cluster's API server may be down for minutes.
const MAX_ATTEMPTS: usize = 20;
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct EventWriter {
    /// By diagnosis, its count and the time of its latest remediation when it was last written.
    announced: HashMap<String, (i32, Option<Timestamp>)>,
    /// An Event is in the queue only once, so the number of diagnoses limits its length.
    queue: watch::Sender<VecDeque<Queued>>,
    /// Started with the first Event.
    worker: Option<Task>,
}

struct Queued {
    client: Client,
    resource: ApiResource,
    subject: ObjectRef,
    news: Announcement,
    time: Timestamp,
}

/// The message does not quote the diagnosis. The suite saves Events in its artifacts, where a quoted error would look like a new one.
#[derive(PartialEq)]
struct Announcement {
    type_: &'static str,
    reason: String,
    message: String,
}

impl EventWriter {
    /// Writes an Event if an occurrence of the fault has begun, and one if deflake has acted. `facts` and `client` are those of the
    /// cluster that has the subject.
    pub fn announce(&mut self, diagnosis: &FlakeDiagnosis, facts: &ClusterFacts, client: &Client, now: Timestamp) {
        for news in self.news_of(diagnosis) {
            let subject = diagnosis.spec.subject.clone();
            let queued = Queued {
                client: client.clone(),
                resource: resource_of_subject(&subject, facts),
                subject,
                news,
                time: now,
            };
            self.queue.send_modify(|queue| match queue.iter_mut().find(|waiting| waiting.news == queued.news) {
                Some(waiting) => *waiting = queued,
                None => queue.push_back(queued),
            });
            self.worker.get_or_insert_with(|| spawn(write_in_turn(self.queue.clone())));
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

async fn write_in_turn(queue: watch::Sender<VecDeque<Queued>>) {
    let mut changes = queue.subscribe();
    let mut starts = VecDeque::new();
    let mut writes = JoinSet::new();
    while changes.wait_for(|queue| !queue.is_empty()).await.is_ok() {
        if starts.len() == MAX_PER_WINDOW
            && let Some(oldest) = starts.pop_front()
        {
            sleep_until(oldest + WINDOW).await;
        }
        starts.push_back(Instant::now());
        queue.send_modify(|queue| drop(queue.pop_front().map(|next| writes.spawn(write_with_retries(next)))));
        while writes.try_join_next().is_some() {}
    }
}

async fn write_with_retries(queued: Queued) {
    for _ in 0..MAX_ATTEMPTS {
        let Err(error) = write(&queued).await else { return };
        tracing::debug!(%error, "cannot write an Event");
        if !error.is_transient() {
            return;
        }
        sleep(RETRY_INTERVAL).await;
    }
}

async fn write(Queued { client, resource, subject, news, time }: &Queued) -> Result<(), ApiError> {
    // `kubectl describe` selects Events by UID. For a Node it looks for the name there, which is what the kubelet writes.
    let uid = if subject.kind == "Node" {
        Some(subject.name.clone())
    } else {
        cluster::get(&dynamic_api(client, resource, &subject.namespace), &subject.name).await?.metadata.uid
    };
    let namespace = if subject.namespace.is_empty() { "default" } else { &subject.namespace };
    let name = format!("deflake-{}", &sha256_hex(format!("{}{time}", news.message))[..16]);
    let event = Event {
        metadata: object_meta(Some(namespace), &name),
        involved_object: ObjectReference {
            api_version: Some(resource.api_version.clone()),
            kind: Some(subject.kind.clone()),
            namespace: Some(subject.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            name: Some(subject.name.clone()),
            uid,
            ..ObjectReference::default()
        },
        type_: Some(news.type_.into()),
        reason: Some(news.reason.clone()),
        message: Some(news.message.clone()),
        count: Some(1),
        first_timestamp: Some(Time(*time)),
        last_timestamp: Some(Time(*time)),
        reporting_component: Some(EVENT_COMPONENT.into()),
        source: Some(EventSource { component: Some(EVENT_COMPONENT.into()), host: None }),
        ..Event::default()
    };
    cluster::create(&Api::namespaced(client.clone(), namespace), &event).await.map(drop)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use serde_json::json;

    use super::*;
    use crate::testing::mock_api;

    #[tokio::test(start_paused = true)]
    async fn events_over_the_rate_wait_and_one_that_fails_is_tried_again() {
        let (created, mut count) = watch::channel(0);
        let requests = AtomicUsize::new(0);
        let (client, _) = mock_api(move |_, _, body| {
            if requests.fetch_add(1, Ordering::Relaxed) == 0 {
                return Some(json!({"code": 503, "message": "restarting"}));
            }
            created.send_modify(|count| *count += 1);
            Some(body)
        });
        let (mut writer, start) = (EventWriter::default(), Instant::now());
        for number in 0..70 {
            let active = json!([{"type": "Active", "status": "True", "lastTransitionTime": "2026-03-04T05:00:00Z"}]);
            let diagnosis = json!({
                "metadata": {"name": format!("stall-{number}")}, "status": {"count": 1, "conditions": active},
                "spec": {"cause": "Undetermined", "subject": {"kind": "Node", "name": "n1"}},
            });
            writer.announce(
                &serde_json::from_value(diagnosis).unwrap(),
                &ClusterFacts::default(),
                &client,
                Timestamp::UNIX_EPOCH,
            );
        }
        tokio::time::timeout(10 * WINDOW, count.wait_for(|count| *count == 70)).await.unwrap().unwrap();
        assert!(start.elapsed() >= 2 * WINDOW);
    }
}
