//! Works out from a node's kubelet and containerd logs when images were added to the node and deleted from it. For artifacts, these
//! logs are the only source, because containerd itself can no longer be asked.
//!
//! The kubelet's image garbage collection logs only an image's ID. containerd logs the creation of the ID and of each name on separate
//! lines, so those are paired by their times.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::api::LogRef;
use crate::facts::{
    ClusterFacts, EventCategory, ImageName, ImageState, NamespacedName, Pin, PodView, PullFailure, RuntimeReport,
    WatchEvent,
};

/// containerd logs the creation of an image's name and of its ID within this time of each other.
const NAME_AND_ID_WINDOW: SignedDuration = SignedDuration::from_secs(5);
/// Lines this close together belong to one pass of image garbage collection.
const MAX_GAP_IN_GC_PASS: SignedDuration = SignedDuration::from_secs(120);

/// How a line refers to an image.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum ImageRef {
    Id(String),
    Name(ImageName),
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum NodeLogEvent {
    /// The kubelet's log is among the artifacts, so any image garbage collection on this node would show.
    KubeletLogBegins,
    /// The kubelet starts to free disk space, with this message.
    DiskReclaimStarted(String),
    /// The kubelet's image garbage collection deletes the image with this ID.
    ImageGarbageCollected(String),
    ImageCreated(ImageRef),
    ImageDeleted(ImageRef),
    ImagePulled {
        name: ImageName,
        id: String,
    },
    PullFailed {
        pod: NamespacedName,
        image: ImageName,
        message: String,
    },
}

/// A time during which a kubelet was freeing disk space.
#[derive(Clone, Debug)]
pub(crate) struct DiskReclaim {
    pub first: Timestamp,
    pub last: Timestamp,
    /// Whether the kubelet reported the end of its work at `last`, and not a start.
    pub was_over_at_last: bool,
    pub message: String,
    /// Its first line, if it is known from the kubelet's log.
    pub log: Option<LogRef>,
}

#[derive(Debug, Default)]
pub(crate) struct NodeLog {
    has_kubelet_log: bool,
    reclaims: Vec<DiskReclaim>,
    image_ids: BTreeMap<ImageName, String>,
    /// The image names, and the image ID, whose creation containerd has logged and which have not been paired yet.
    unpaired_names: Vec<(Timestamp, ImageName)>,
    unpaired_id: Option<(Timestamp, String)>,
    /// The Pods that the kubelet's log shows waiting for each image.
    waiting_pods: BTreeMap<ImageName, Vec<NamespacedName>>,
}

impl NodeLog {
    fn note_reclaim(&mut self, message: &str, time: Timestamp, log: Option<&LogRef>) {
        match self.reclaims.last_mut() {
            Some(pass) if time.duration_since(pass.last) <= MAX_GAP_IN_GC_PASS => pass.last = time,
            _ => {
                self.reclaims.push(DiskReclaim {
                    first: time,
                    last: time,
                    was_over_at_last: false,
                    message: message.into(),
                    log: log.cloned(),
                });
            }
        }
    }

    fn pair_name(&mut self, name: &ImageName, time: Timestamp) {
        self.image_ids.remove(name);
        match self.unpaired_id.take() {
            Some((created, id)) if time.duration_since(created) <= NAME_AND_ID_WINDOW => {
                self.image_ids.insert(name.clone(), id);
            }
            _ => self.unpaired_names.push((time, name.clone())),
        }
    }

    fn pair_id(&mut self, id: &str, time: Timestamp) {
        self.unpaired_names.retain(|(created, _)| time.duration_since(*created) <= NAME_AND_ID_WINDOW);
        self.unpaired_id = self.unpaired_names.is_empty().then(|| (time, id.to_owned()));
        for (_, name) in self.unpaired_names.drain(..) {
            self.image_ids.insert(name, id.to_owned());
        }
    }

    fn names_of(&self, id: &str) -> Vec<ImageName> {
        self.image_ids.iter().filter(|(_, known)| *known == id).map(|(name, _)| name.clone()).collect()
    }
}

/// The state of an image that is known from logs. `side_loaded` means that it was imported, as by `kind load`, and not pulled.
fn unpinned_image(side_loaded: bool, since: Timestamp) -> ImageState {
    ImageState {
        side_loaded,
        pin: Pin::Unwanted,
        pinned_by_other: false,
        since,
        removed: None,
        last_listed: None,
        removal_log: None,
    }
}

impl ClusterFacts {
    /// The times at which a node's kubelet was freeing disk space. Those from its log come first, because they say more than Events.
    pub fn disk_reclaims(&self, node: &str) -> Vec<DiskReclaim> {
        let mut reclaims = self.node_log(node).map(|log| log.reclaims.clone()).unwrap_or_default();
        for event in self.events.values() {
            if event.is_about_freeing_disk_space() && event.object.name == node {
                reclaims.push(DiskReclaim {
                    first: event.first,
                    last: event.last,
                    was_over_at_last: event.category == EventCategory::ReclaimFellShort,
                    message: event.message.clone(),
                    log: None,
                });
            }
        }
        reclaims
    }

    /// Whether the node's kubelet log was read, and has shown no image garbage collection.
    pub fn kubelet_log_shows_no_image_gc(&self, node: &str) -> bool {
        self.node_log(node).is_some_and(|log| log.has_kubelet_log && log.reclaims.is_empty())
    }

    fn node_log(&self, node: &str) -> Option<&NodeLog> {
        self.artifacts.as_ref()?.node_logs.get(node)
    }

    fn node_log_mut(&mut self, node: &str) -> &mut NodeLog {
        self.artifacts.get_or_insert_default().node_logs.entry(node.into()).or_default()
    }

    fn logged_images(&mut self, node: &str) -> &mut BTreeMap<ImageName, ImageState> {
        let from_logs = || RuntimeReport { is_from_logs: true, ..RuntimeReport::default() };
        &mut self.runtimes.entry(node.into()).or_insert_with(from_logs).images
    }

    pub(crate) fn observe_node_log(&mut self, node: &str, event: NodeLogEvent, time: Timestamp, line: Option<&LogRef>) {
        match event {
            NodeLogEvent::KubeletLogBegins => {
                self.node_log_mut(node).has_kubelet_log = true;
                self.image_gc_enabled.entry(node.into()).or_insert(Some(false));
            }
            NodeLogEvent::DiskReclaimStarted(message) => self.note_reclaim(node, &message, time, line),
            NodeLogEvent::ImageGarbageCollected(id) => {
                self.note_reclaim(node, "Removing image to free bytes", time, line);
                self.note_removal_by_id(node, &id, time, line);
            }
            NodeLogEvent::ImageCreated(ImageRef::Id(id)) => self.node_log_mut(node).pair_id(&id, time),
            NodeLogEvent::ImageCreated(ImageRef::Name(name)) => {
                self.node_log_mut(node).pair_name(&name, time);
                self.note_image_added(node, name, unpinned_image(true, time));
            }
            NodeLogEvent::ImagePulled { name, id } => {
                self.node_log_mut(node).image_ids.insert(name.clone(), id);
                self.note_image_added(node, name, unpinned_image(false, time));
            }
            NodeLogEvent::ImageDeleted(ImageRef::Id(id)) => self.note_removal_by_id(node, &id, time, line),
            NodeLogEvent::ImageDeleted(ImageRef::Name(name)) if name.is_import_alias() => {}
            NodeLogEvent::ImageDeleted(ImageRef::Name(name)) => {
                // This line names the image, so it replaces any earlier one that gave only the ID.
                let image = self.logged_images(node).entry(name).or_insert(unpinned_image(true, time));
                image.removed = Some(time);
                image.removal_log = line.cloned();
            }
            NodeLogEvent::PullFailed { pod, image, message } => {
                let failure = PullFailure { image, always_pulls: false, since: time, first_observed: time, message };
                self.note_pull_failure(node, pod, failure, line);
            }
        }
    }

    fn note_reclaim(&mut self, node: &str, message: &str, time: Timestamp, line: Option<&LogRef>) {
        self.node_log_mut(node).note_reclaim(message, time, line);
        self.image_gc_enabled.insert(node.into(), Some(true));
    }

    /// Records that the image is on the node, and forgets the Pods that were waiting for it.
    fn note_image_added(&mut self, node: &str, name: ImageName, state: ImageState) {
        for pod in self.node_log_mut(node).waiting_pods.remove(&name).unwrap_or_default() {
            self.pods.apply(WatchEvent::Delete(pod));
        }
        // `ctr images import` also creates a name of the form import-DATE, which no Pod uses.
        if !name.is_import_alias() {
            if let Some(runtime) = self.runtimes.get_mut(node).filter(|_| state.side_loaded) {
                runtime.remember_loss_of(&name);
            }
            self.logged_images(node).insert(name, state);
        }
    }

    fn note_removal_by_id(&mut self, node: &str, id: &str, time: Timestamp, line: Option<&LogRef>) {
        for name in self.node_log_mut(node).names_of(id) {
            if let Some(image) = self.logged_images(node).get_mut(&name)
                && image.removed.is_none()
            {
                image.removed = Some(time);
                image.removal_log = line.cloned();
            }
        }
    }

    /// A failed pull counts only if its image was deleted first. Pulls also fail in healthy runs, while an image is still being loaded.
    fn note_pull_failure(&mut self, node: &str, pod: NamespacedName, failure: PullFailure, line: Option<&LogRef>) {
        let was_deleted = self.logged_images(node).get(&failure.image).is_some_and(|image| image.removed.is_some());
        if !was_deleted || self.pods.get(&pod).is_some() {
            return;
        }
        self.node_log_mut(node).waiting_pods.entry(failure.image.clone()).or_default().push(pod.clone());
        self.note_location(pod.pod_ref(), line.cloned());
        let view =
            PodView { node: node.into(), workload: pod.pod_ref(), pull_failures: vec![failure], ..PodView::default() };
        self.pods.apply(WatchEvent::Apply(pod, view));
    }
}
