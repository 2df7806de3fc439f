//! The view of a Node, and the history of its images and its disk pressure.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::facts::raw::node::{ContainerImage, Node};
use crate::facts::{ImageName, ObjectView, Unready, View, raw};
use crate::util::text::sanitize;

const MAX_IMAGES: usize = 512;
const MAX_VERSION_LENGTH: usize = 64;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeView {
    pub uid: String,
    pub provider_id: String,
    pub kubelet_version: String,
    pub created: Timestamp,
    pub unready_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) unready: Option<Unready>,
    /// The first `InternalIP` address.
    pub address: Option<std::net::IpAddr>,
    /// Each name in `status.images`, and whether the image was pulled. The kubelet lists only the 50 largest images, about half a
    /// minute late.
    images: BTreeMap<ImageName, bool>,
    disk_pressure_since: Option<Timestamp>,
}

impl View for NodeView {
    fn decode(object: &Value) -> Option<Self> {
        let Node { metadata, spec, status } = raw::decode(object);
        let internal_ip = status.addresses.iter().find(|address| address.type_ == "InternalIP");
        let conditions = &status.conditions;
        Some(Self {
            uid: metadata.uid.into(),
            provider_id: spec.provider_id.into(),
            kubelet_version: sanitize(status.node_info.kubelet_version, MAX_VERSION_LENGTH),
            created: metadata.creation_timestamp.unwrap_or_default(),
            address: internal_ip.and_then(|ip| ip.address.parse().ok()),
            unready_since: conditions.since("Ready", "False").or_else(|| conditions.since("Ready", "Unknown")),
            unready: ObjectView::of_kind("v1", "Node", object).unready,
            images: listed_images(&status.images),
            disk_pressure_since: conditions.since("DiskPressure", "True"),
        })
    }
}

/// Each name of each image, and whether the image was pulled under that name.
fn listed_images(images: &[ContainerImage]) -> BTreeMap<ImageName, bool> {
    let mut listed = BTreeMap::new();
    for image in images {
        let names: Vec<_> = image.names.iter().copied().filter_map(ImageName::parse).collect();
        // Only a pulled image also has a name of the form `repository@digest` with the same repository as its tag.
        let pulled: BTreeSet<_> = names.iter().filter(|name| name.is_digest()).map(ImageName::repository).collect();
        for name in &names {
            listed.insert(name.clone(), pulled.contains(name.repository()));
        }
    }
    listed
}

/// When one image was known to be on a node.
#[derive(Clone, Debug)]
pub(crate) struct ImagePresence {
    pub first: Timestamp,
    /// Whether the image came from a registry, as opposed to being imported into the node, as by `kind load`.
    pub pulled: bool,
    /// When a container first ran the image on the node.
    pub first_run: Option<Timestamp>,
    listed: bool,
    /// When the image disappeared from the Node's `status.images`, unless it is listed again.
    pub unlisted_at: Option<Timestamp>,
}

/// The history of one Node. It starts again when a new Node takes the same name.
#[derive(Debug, Default)]
pub(crate) struct NodeHistory {
    uid: String,
    pub images: BTreeMap<ImageName, ImagePresence>,
    /// The start and end of the latest period of disk pressure. The end is `None` while the pressure lasts.
    pub disk_pressure: Option<(Timestamp, Option<Timestamp>)>,
}

impl NodeHistory {
    pub fn observe(&mut self, node: &NodeView, now: Timestamp) {
        if !self.uid.is_empty() && self.uid != node.uid {
            *self = Self::default();
        }
        self.uid.clone_from(&node.uid);
        for (name, presence) in &mut self.images {
            if presence.listed && !node.images.contains_key(name) {
                presence.listed = false;
                presence.unlisted_at = Some(now);
            }
        }
        for (name, &pulled) in &node.images {
            let presence = self.presence_of(name, now);
            presence.listed = true;
            presence.unlisted_at = None;
            presence.pulled = pulled;
        }
        if let Some(since) = node.disk_pressure_since {
            self.disk_pressure = Some((since, None));
        } else if let Some((since, None)) = self.disk_pressure {
            self.disk_pressure = Some((since, Some(now)));
        }
    }

    /// Records that a container ran the image. That proves that the node had the image, even if `status.images` omits it.
    pub fn ran(&mut self, name: &ImageName, started: Timestamp, pulled: bool) {
        let presence = self.presence_of(name, started);
        presence.first = presence.first.min(started);
        presence.first_run = Some(presence.first_run.map_or(started, |first| first.min(started)));
        presence.pulled |= pulled;
    }

    /// Finds or adds the entry for an image. A full history first drops its oldest entry, preferring images that are not listed.
    fn presence_of(&mut self, name: &ImageName, time: Timestamp) -> &mut ImagePresence {
        if self.images.len() >= MAX_IMAGES && !self.images.contains_key(name) {
            let oldest = self.images.iter().min_by_key(|(_, presence)| (presence.listed, presence.first));
            if let Some(oldest) = oldest.map(|(name, _)| name.clone()) {
                self.images.remove(&oldest);
            }
        }
        self.images.entry(name.clone()).or_insert(ImagePresence {
            first: time,
            pulled: false,
            first_run: None,
            listed: false,
            unlisted_at: None,
        })
    }
}

impl ImagePresence {
    /// Whether the Node's status lists the image now.
    pub fn is_listed(&self) -> bool {
        self.listed
    }
}
