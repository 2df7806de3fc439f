//! Rebuilds from a node's logs what the agent would have seen of its images. The kubelet logs IDs, and containerd names.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::lead::Context;
use super::state::Places;
use crate::api::ObjectRef;
use crate::artifacts::Mark;
use crate::facts::{
    Change, ClusterFacts, Deed, EventView, Handle, ImageName, ImageState, Key, NodeView, Observation, Pin, Place,
    PodView, RuntimeReport, Signal, View,
};

/// containerd's events for one image follow each other, and the request that caused them, within this time.
const SAME_IMAGE: SignedDuration = SignedDuration::from_secs(5);
const SAME_PASS: SignedDuration = SignedDuration::from_secs(120);

/// Tells the facts of one cluster what its nodes' logs show.
pub(super) fn replay(context: &Context<'_>, cluster: &Place, facts: &mut ClusterFacts, places: &mut Places) {
    let is_here = |place: &Place| (place.dump, &place.cluster) == (cluster.dump, &cluster.cluster);
    let mut by_node: BTreeMap<String, Vec<(Timestamp, &Mark)>> = BTreeMap::new();
    for mark in context.evidence.marks.iter().filter(|mark| is_here(&mark.source.place)) {
        by_node.entry(node_name(facts, mark.node.as_deref())).or_default().extend(mark.time.map(|time| (time, mark)));
    }
    let logged = context.evidence.kubelet_logs.iter().filter(|place| is_here(place));
    let logged: BTreeSet<_> = logged.map(|place| node_name(facts, place.node.as_deref())).collect();
    for node in &logged {
        by_node.entry(node.clone()).or_default();
    }
    // A dump may leave the Nodes out, and a Pod shows that its node was there.
    let undumped: BTreeSet<_> =
        facts.pods.values().map(|pod| pod.node.clone()).filter(|node| facts.node(node).is_none()).collect();
    for (name, node) in undumped.iter().filter_map(|name| Some((name, NodeView::decode(&json!({}))?))) {
        facts.observe(Observation::Nodes(Change::Apply(Key::new("", name), node)), context.end);
    }
    for (node, mut marks) in by_node {
        marks.sort_by_key(|(time, _)| *time);
        let mut history = History::default();
        for (time, mark) in marks {
            history.take_in(time, mark);
        }
        if logged.contains(&node) && history.passes.is_empty() {
            // Its kubelet did not do it, and that an image was to be preloaded does not prove that anything else did.
            facts.observe(Observation::Kubelet(node.clone(), Some(false)), context.end);
            facts.machines.remove(&node);
        } else if !history.passes.is_empty() {
            facts.observe(Observation::Kubelet(node.clone(), Some(true)), context.end);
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
    removed: Option<(Timestamp, &'a Mark)>,
}

#[derive(Default)]
struct History<'a> {
    images: BTreeMap<&'a ImageName, Image<'a>>,
    /// The last name and the last ID that were created, until each has found the other.
    new_names: Vec<(Timestamp, &'a ImageName)>,
    new_id: Option<(Timestamp, &'a str)>,
    /// When each of the kubelet's passes began and ended, and its first line.
    passes: Vec<(Timestamp, Timestamp, &'a Mark)>,
    failures: Vec<(Timestamp, &'a Mark)>,
}

impl<'a> History<'a> {
    fn take_in(&mut self, time: Timestamp, mark: &'a Mark) {
        let is_recent = |then: Timestamp| time.duration_since(then) <= SAME_IMAGE;
        match &mark.deed {
            Deed::Created(Handle::Name(name)) => {
                let id = self.new_id.take().filter(|(then, _)| is_recent(*then)).map(|(_, id)| id);
                self.images.insert(name, Image { id, ..Image::default() });
                self.new_names.extend(id.is_none().then_some((time, name)));
            }
            Deed::Created(Handle::Id(id)) => {
                let names: Vec<_> = self.new_names.drain(..).filter(|(then, _)| is_recent(*then)).collect();
                self.new_id = names.is_empty().then_some((time, id));
                for (_, name) in names {
                    self.images.entry(name).or_default().id = Some(id);
                }
            }
            Deed::Pulled(name, id) => {
                self.images.insert(name, Image { id: Some(id), pulled: true, removed: None });
            }
            Deed::Deleted(Handle::Name(name)) => self.images.entry(name).or_default().removed = Some((time, mark)),
            Deed::Collects(id) | Deed::Removes(id) | Deed::Deleted(Handle::Id(id)) => {
                for image in self.images.values_mut().filter(|image| image.id == Some(id)) {
                    image.removed.get_or_insert((time, mark));
                }
            }
            Deed::PullFails { .. } => self.failures.push((time, mark)),
            _ => {}
        }
        if matches!(mark.deed, Deed::Reclaims(_) | Deed::Collects(_)) {
            match self.passes.last_mut().filter(|(_, end, _)| time.duration_since(*end) <= SAME_PASS) {
                Some((_, end, _)) => *end = time,
                None => self.passes.push((time, time, mark)),
            }
        }
    }

    fn tell(&self, node: &str, facts: &mut ClusterFacts, places: &mut Places, now: Timestamp) {
        let subject = ObjectRef::node(node);
        for (first, last, mark) in &self.passes {
            let message = if let Deed::Reclaims(words) = &mark.deed { words } else { "Removing image to free bytes" };
            let signal = Signal::ReclaimingDisk;
            let event =
                EventView { object: subject.clone(), first: *first, last: *last, signal, message: message.into() };
            // Before the real Events, whose lines say less.
            facts.observe(Observation::Events(Change::Apply(Key::new("", &format!("-{node}.{first}")), event)), now);
            places.insert((subject.clone(), Some(*first)), mark.source.at(mark.line));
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
            };
            images.insert((*name).clone(), state);
            places.extend(image.removed.map(|(time, mark)| ((subject.clone(), Some(time)), mark.source.at(mark.line))));
        }
        // With an error, the rules do not take the list for complete. A log may have lost its start or its end.
        let error = Some("known only from its log".into());
        facts.observe(Observation::Runtime(node.into(), RuntimeReport { version: String::new(), images, error }), now);

        for (time, mark) in &self.failures {
            let Deed::PullFails { pod, image, message } = &mark.deed else { continue };
            let was_removed =
                self.images.get(image).and_then(|image| image.removed).is_some_and(|(then, _)| then <= *time);
            let is_news = was_removed && facts.pods.get(pod).is_none();
            if let Some(view) = waiting_pod(pod, node, image, message, *time).filter(|_| is_news) {
                facts.observe(Observation::Pods(Change::Apply(pod.clone(), view)), now);
                places.insert((pod.pod_ref(), None), mark.source.at(mark.line));
            }
        }
    }
}

/// For a Pod that only the kubelet's log knows.
fn waiting_pod(pod: &Key, node: &str, image: &ImageName, message: &str, since: Timestamp) -> Option<PodView> {
    PodView::decode(&json!({
        "metadata": {"namespace": pod.namespace, "name": pod.name, "creationTimestamp": since},
        "spec": {"nodeName": node, "containers": [{"name": "", "image": image}]},
        "status": {"containerStatuses": [{"name": "", "state": {"waiting": {"reason": "ErrImagePull", "message": message}}}]},
    }))
}
