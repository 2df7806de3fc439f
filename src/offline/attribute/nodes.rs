//! Rebuilds from a node's logs what the agent would have seen of its images. The kubelet logs IDs, and containerd names.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::lead::Context;
use super::state::Places;
use crate::api::ObjectRef;
use crate::facts::{
    ClusterFacts, ClusterUpdate, EventCategory, EventView, ImageName, ImageState, NamespacedName, NodeView, Pin,
    PodView, RuntimeReport, View, WatchEvent,
};
use crate::offline::parse::LogEvent;
use crate::offline::parse::{ArtifactPath, ImageRef, LogEventKind};

/// containerd's events for one image follow each other, and the request that caused them, within this time.
const SAME_IMAGE: SignedDuration = SignedDuration::from_secs(5);
const SAME_PASS: SignedDuration = SignedDuration::from_secs(120);

/// Tells the facts of one cluster what its nodes' logs show.
pub(super) fn replay(context: &Context<'_>, cluster: &ArtifactPath, facts: &mut ClusterFacts, places: &mut Places) {
    let is_here =
        |parsed_path: &ArtifactPath| (parsed_path.dump, &parsed_path.cluster) == (cluster.dump, &cluster.cluster);
    let mut by_node: BTreeMap<String, Vec<(Timestamp, &LogEvent)>> = BTreeMap::new();
    for event in context.evidence.log_events.iter().filter(|event| is_here(&event.source.parsed_path)) {
        by_node
            .entry(node_name(facts, event.node.as_deref()))
            .or_default()
            .extend(event.time.map(|time| (time, event)));
    }
    let logged = context.evidence.kubelet_logs.iter().filter(|parsed_path| is_here(parsed_path));
    let logged: BTreeSet<_> = logged.map(|parsed_path| node_name(facts, parsed_path.node.as_deref())).collect();
    for node in &logged {
        by_node.entry(node.clone()).or_default();
    }
    // A dump may leave the Nodes out, and a Pod shows that its node was there.
    let undumped: BTreeSet<_> =
        facts.pods.values().map(|pod| pod.node.clone()).filter(|node| facts.node(node).is_none()).collect();
    for (name, node) in undumped.iter().filter_map(|name| Some((name, NodeView::decode(&json!({}))?))) {
        facts.observe(ClusterUpdate::Nodes(WatchEvent::Apply(NamespacedName::new("", name), node)), context.end);
    }
    for (node, mut log_events) in by_node {
        log_events.sort_by_key(|(time, _)| *time);
        let mut history = History::default();
        for (time, event) in log_events {
            history.take_in(time, event);
        }
        if logged.contains(&node) && history.passes.is_empty() {
            // Its kubelet did not do it, and that an image was to be preloaded does not prove that anything else did.
            facts.observe(ClusterUpdate::Kubelet(node.clone(), Some(false)), context.end);
            facts.machines.remove(&node);
        } else if !history.passes.is_empty() {
            facts.observe(ClusterUpdate::Kubelet(node.clone(), Some(true)), context.end);
        }
        history.tell(&node, facts, places, context.end);
    }
}

/// A log's folder is named after the Machine, and CAPD may put the cluster's name before that. A loose log names no node.
fn node_name(facts: &ClusterFacts, logged: Option<&str>) -> String {
    let known: BTreeSet<_> = facts.pods.values().map(|pod| pod.node.as_str()).filter(|node| !node.is_empty()).collect();
    let found = match logged {
        Some(name) if known.contains(name) => Some(name),
        Some(name) => known.iter().copied().find(|node| node.ends_with(&format!("-{name}"))).or(logged),
        None => known.first().copied().filter(|_| known.len() == 1),
    };
    found.unwrap_or("unnamed").into()
}

#[derive(Default)]
struct Image<'a> {
    id: Option<&'a str>,
    pulled: bool,
    removed: Option<(Timestamp, &'a LogEvent)>,
}

#[derive(Default)]
struct History<'a> {
    images: BTreeMap<&'a ImageName, Image<'a>>,
    /// The last name and the last ID that were created, until each has found the other.
    new_names: Vec<(Timestamp, &'a ImageName)>,
    new_id: Option<(Timestamp, &'a str)>,
    /// When each of the kubelet's passes began and ended, and its first line.
    passes: Vec<(Timestamp, Timestamp, &'a LogEvent)>,
    failures: Vec<(Timestamp, &'a LogEvent)>,
}

impl<'a> History<'a> {
    fn take_in(&mut self, time: Timestamp, event: &'a LogEvent) {
        let is_recent = |then: Timestamp| time.duration_since(then) <= SAME_IMAGE;
        match &event.kind {
            LogEventKind::Created(ImageRef::Name(name)) => {
                let id = self.new_id.take().filter(|(then, _)| is_recent(*then)).map(|(_, id)| id);
                self.images.insert(name, Image { id, ..Image::default() });
                self.new_names.extend(id.is_none().then_some((time, name)));
            }
            LogEventKind::Created(ImageRef::Id(id)) => {
                let names: Vec<_> = self.new_names.drain(..).filter(|(then, _)| is_recent(*then)).collect();
                self.new_id = names.is_empty().then_some((time, id));
                for (_, name) in names {
                    self.images.entry(name).or_default().id = Some(id);
                }
            }
            LogEventKind::Pulled(name, id) => {
                self.images.insert(name, Image { id: Some(id), pulled: true, removed: None });
            }
            LogEventKind::Deleted(ImageRef::Name(name)) => {
                self.images.entry(name).or_default().removed = Some((time, event))
            }
            LogEventKind::Collects(id) | LogEventKind::Removes(id) | LogEventKind::Deleted(ImageRef::Id(id)) => {
                for image in self.images.values_mut().filter(|image| image.id == Some(id)) {
                    image.removed.get_or_insert((time, event));
                }
            }
            LogEventKind::PullFails { .. } => self.failures.push((time, event)),
            _ => {}
        }
        if matches!(event.kind, LogEventKind::Reclaims(_) | LogEventKind::Collects(_)) {
            match self.passes.last_mut().filter(|(_, end, _)| time.duration_since(*end) <= SAME_PASS) {
                Some((_, end, _)) => *end = time,
                None => self.passes.push((time, time, event)),
            }
        }
    }

    fn tell(&self, node: &str, facts: &mut ClusterFacts, places: &mut Places, now: Timestamp) {
        let subject = ObjectRef::node(node);
        for (first, last, event) in &self.passes {
            let message =
                if let LogEventKind::Reclaims(words) = &event.kind { words } else { "Removing image to free bytes" };
            let category = EventCategory::ReclaimingDisk;
            let view =
                EventView { object: subject.clone(), first: *first, last: *last, category, message: message.into() };
            // Before the real Events, whose lines say less.
            facts.observe(
                ClusterUpdate::Events(WatchEvent::Apply(NamespacedName::new("", &format!("-{node}.{first}")), view)),
                now,
            );
            places.insert((subject.clone(), Some(*first)), event.source.at(event.line));
        }
        let mut images = BTreeMap::new();
        for (name, image) in self.images.iter().filter(|(name, _)| !name.is_import_alias()) {
            let removed = image.removed.map(|(time, _)| time);
            let state = ImageState {
                side_loaded: !image.pulled,
                pin: Pin::Unwanted,
                foreign: false,
                since: now,
                removed,
                last_listed: None,
                removal_log: None,
            };
            images.insert((*name).clone(), state);
            places.extend(
                image.removed.map(|(time, event)| ((subject.clone(), Some(time)), event.source.at(event.line))),
            );
        }
        // With an error, the rules do not take the list for complete. A log may have lost its start or its end.
        let error = Some("known only from its log".into());
        facts.observe(
            ClusterUpdate::Runtime(
                node.into(),
                RuntimeReport { version: String::new(), images, error, is_from_logs: false },
            ),
            now,
        );

        for (time, event) in &self.failures {
            let LogEventKind::PullFails { pod, image, message } = &event.kind else { continue };
            let was_removed =
                self.images.get(image).and_then(|image| image.removed).is_some_and(|(then, _)| then <= *time);
            let is_news = was_removed && facts.pods.get(pod).is_none();
            if let Some(view) = waiting_pod(pod, node, image, message, *time).filter(|_| is_news) {
                facts.observe(ClusterUpdate::Pods(WatchEvent::Apply(pod.clone(), view)), now);
                places.insert((pod.pod_ref(), None), event.source.at(event.line));
            }
        }
    }
}

/// For a Pod that only the kubelet's log knows.
fn waiting_pod(
    pod: &NamespacedName,
    node: &str,
    image: &ImageName,
    message: &str,
    since: Timestamp,
) -> Option<PodView> {
    PodView::decode(&json!({
        "metadata": {"namespace": pod.namespace, "name": pod.name, "creationTimestamp": since},
        "spec": {"nodeName": node, "containers": [{"name": "", "image": image}]},
        "status": {"containerStatuses": [{"name": "", "state": {"waiting": {"reason": "ErrImagePull", "message": message}}}]},
    }))
}
