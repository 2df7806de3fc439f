//! Describes the images in a node's containerd, with their pins and deletions. deflake's agent, which runs on each node, serves these
//! types as JSON at `/state`.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::LogRef;
use crate::facts::ImageName;

/// The longest that `/state?after=` waits for a change.
pub(crate) const AGENT_LONG_POLL: Duration = Duration::from_secs(25);

/// The body of `/state`.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct AgentState {
    /// Give this as `?after=` to wait for the next change.
    pub revision: String,
    pub report: RuntimeReport,
}

/// What is known of the images in one node's container runtime.
#[derive(Clone, Debug, Default, Deserialize, Hash, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RuntimeReport {
    /// containerd's version.
    pub version: String,
    pub images: BTreeMap<ImageName, ImageState>,
    /// The images that were deleted and are back, each as it was when it was deleted. The engine fills this in.
    #[serde(skip)]
    pub loaded_again: BTreeMap<ImageName, ImageState>,
    /// Why containerd cannot be reached now. The images are then the last that were seen.
    pub error: Option<String>,
    /// The images are known only from the node's logs, which may have lost their start or their end.
    #[serde(skip)]
    pub is_from_logs: bool,
}

#[derive(Clone, Debug, Deserialize, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ImageState {
    /// Whether the image was imported into the node, as by `kind load`, and not pulled from a registry.
    pub side_loaded: bool,
    pub pin: Pin,
    /// Something other than deflake set the pin label, as kind does on its built-in images.
    #[serde(default, rename = "foreign")]
    pub pinned_by_other: bool,
    /// When `pin` took its value.
    pub since: Timestamp,
    /// When the image was deleted. `pin` then keeps the value that it had at that moment.
    pub removed: Option<Timestamp>,
    /// Set if the image was deleted while containerd could not be watched. The deletion then lies between this time and `removed`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_listed: Option<Timestamp>,
    /// In artifacts, the line that shows the deletion.
    #[serde(skip)]
    pub removal_log: Option<LogRef>,
}

/// Whether an image is pinned. The kubelet's image garbage collection skips a pinned image.
#[derive(Clone, Debug, Deserialize, Hash, PartialEq, Serialize)]
pub(crate) enum Pin {
    /// A registry has the image, and no setting asks for a pin.
    Unwanted,
    /// deflake would pin the image, but is in observe mode, in which it only reports.
    Withheld,
    /// The image has the pin label, which CRI does not report yet.
    Labelled,
    /// CRI reports the pin, so the kubelet honours it.
    Pinned,
    /// The image has the pin label, which CRI ignores.
    Ineffective,
    /// containerd refused the pin label.
    Failed(String),
}

impl RuntimeReport {
    pub(crate) fn replace_with(&mut self, newer: Self) {
        for (name, _) in newer.present() {
            self.remember_loss_of(name);
        }
        *self = Self { loaded_again: std::mem::take(&mut self.loaded_again), ..newer };
    }

    /// For an image that is on the node now.
    pub(crate) fn remember_loss_of(&mut self, name: &ImageName) {
        if let Some(lost) = self.images.get(name).filter(|state| state.removed.is_some()) {
            self.loaded_again.insert(name.clone(), lost.clone());
        }
    }

    pub fn present(&self) -> impl Iterator<Item = (&ImageName, &ImageState)> {
        self.images.iter().filter(|(_, state)| state.removed.is_none())
    }

    /// The number of present images in this state, not counting those that something other than deflake pinned.
    pub fn count(&self, pin: &Pin) -> usize {
        self.present().filter(|(_, state)| state.pin == *pin && !state.pinned_by_other).count()
    }
}
