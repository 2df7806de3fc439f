//! Nodes, and which images each has been seen to hold.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ImageName, Json, View};

const MAX_IMAGES: usize = 512;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeView {
    pub uid: String,
    pub provider_id: String,
    pub created: Timestamp,
    pub unready_since: Option<Timestamp>,
    pub address: Option<std::net::IpAddr>,
    /// Each listed name, and whether a registry supplied it. The kubelet lists the 50 largest images, half a minute late.
    images: BTreeMap<ImageName, bool>,
    disk_pressure_since: Option<Timestamp>,
}

impl View for NodeView {
    fn decode(node: &Value) -> Option<Self> {
        let mut images = BTreeMap::new();
        for entry in node.items("status.images") {
            let names: Vec<_> = entry.texts("names").filter_map(ImageName::parse).collect();
            // Only a pull leaves a digest name in the image's own repository.
            let pulled: BTreeSet<_> = names.iter().filter(|name| name.is_digest()).map(ImageName::repository).collect();
            images.extend(names.iter().map(|name| (name.clone(), pulled.contains(name.repository()))));
        }
        Some(Self {
            uid: node.text("metadata.uid").into(),
            provider_id: node.text("spec.providerID").into(),
            created: node.time("metadata.creationTimestamp").unwrap_or_default(),
            address: node
                .items("status.addresses")
                .iter()
                .find(|address| address["type"] == "InternalIP")
                .and_then(|address| address.text("address").parse().ok()),
            unready_since: node.condition_since("Ready", "False").or_else(|| node.condition_since("Ready", "Unknown")),
            images,
            disk_pressure_since: node.condition_since("DiskPressure", "True"),
        })
    }
}

/// When one image was known to be on a node.
#[derive(Clone, Debug)]
pub(crate) struct ImagePresence {
    pub first: Timestamp,
    pub pulled: bool,
    /// When a container first ran it there.
    pub first_run: Option<Timestamp>,
    listed: bool,
    /// When it left the Node's list, if it has not come back.
    pub unlisted_at: Option<Timestamp>,
}

/// What one incarnation of a Node has shown over time.
#[derive(Debug, Default)]
pub(crate) struct NodeHistory {
    uid: String,
    pub images: BTreeMap<ImageName, ImagePresence>,
    /// The start and end of the latest spell of disk pressure. No end means that it lasts.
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
                (presence.listed, presence.unlisted_at) = (false, Some(now));
            }
        }
        for (name, &pulled) in &node.images {
            let presence = self.saw(name, now);
            (presence.listed, presence.unlisted_at, presence.pulled) = (true, None, pulled);
        }
        match (node.disk_pressure_since, &mut self.disk_pressure) {
            (Some(since), spell) => *spell = Some((since, None)),
            (None, Some((_, end @ None))) => *end = Some(now),
            (None, _) => {}
        }
    }

    /// A container that ran proves that its image was there, even where the Node's list has no room for it.
    pub fn ran(&mut self, name: &ImageName, started: Timestamp, pulled: bool) {
        let presence = self.saw(name, started);
        presence.first = presence.first.min(started);
        presence.first_run = Some(presence.first_run.map_or(started, |first| first.min(started)));
        presence.pulled |= pulled;
    }

    fn saw(&mut self, name: &ImageName, time: Timestamp) -> &mut ImagePresence {
        if self.images.len() >= MAX_IMAGES && !self.images.contains_key(name) {
            let oldest =
                self.images.iter().min_by_key(|(_, seen)| (seen.listed, seen.first)).map(|(name, _)| name.clone());
            oldest.map(|oldest| self.images.remove(&oldest));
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
