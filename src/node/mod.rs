//! Protects a node's images from the kubelet's image garbage collection by pinning them in containerd, and restores lost images.
//!
//! `Runtime` is the interface to containerd. The agent, which is deflake's Pod on a node, uses containerd's socket. The controller
//! uses `docker exec`.

pub(crate) mod agent;
mod containerd;
mod ctr;
pub(crate) mod docker;
pub(crate) mod host;
mod plan;
mod proto;
mod reconciler;

use std::collections::{BTreeMap, BTreeSet};

use futures::Stream;

pub(crate) use self::containerd::Containerd;
pub(crate) use self::ctr::Ctr;
pub(crate) use self::plan::PinPolicy;
pub(crate) use self::reconciler::PinReconciler;
use crate::facts::ImageName;
use crate::util::version::parse_version;

/// The containerd namespace that Kubernetes uses.
const NAMESPACE: &str = "k8s.io";
/// containerd's CRI plugin reports an image as pinned if this label has the value `PINNED`.
const PIN_LABEL: &str = "io.cri-containerd.pinned";
const PINNED: &str = "pinned";
/// Marks the pins that deflake made, because deflake removes no other pins.
const OWNER_LABEL: &str = "deflake.dev/pinned-by";
/// Marks a pin that a machine's `preLoadImages` asked for. After deflake restarts, it can reach a node before it has read
/// the node's machine, and this label keeps it from removing the pin in the meantime.
const PRELOAD_LABEL: &str = "deflake.dev/preloaded";

pub(crate) type Labels = BTreeMap<String, String>;
/// Whether CRI reports each image as pinned.
pub(crate) type CriPins = BTreeMap<ImageName, bool>;

/// One name in containerd's image store.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Record {
    pub name: String,
    /// The manifest or index that the name points to.
    pub digest: String,
    pub labels: Labels,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct RuntimeError(pub String);

type Result<T> = std::result::Result<T, RuntimeError>;

/// A client for one node's containerd.
pub(crate) trait Runtime: Send + Sync {
    /// The value of the owner label. Each implementation removes only its own pins, so that the agent and the controller never undo
    /// each other's work.
    const OWNER: &str;

    fn version(&self) -> impl Future<Output = Result<String>> + Send;

    /// Yields whenever an image is created, changed or deleted. The stream does not signal when its subscription has started.
    fn image_events(&self) -> impl Stream<Item = Result<()>> + Send;

    fn records(&self) -> impl Future<Output = Result<Vec<Record>>> + Send;

    /// The labels of these digests in containerd's content store. The result omits unknown digests, and may include others.
    fn content_labels(&self, digests: &BTreeSet<&str>)
    -> impl Future<Output = Result<BTreeMap<String, Labels>>> + Send;

    /// Sets these labels and keeps all other labels. An empty value removes a label.
    fn set_labels(&self, name: &str, labels: &[(&str, &str)]) -> impl Future<Output = Result<()>> + Send;

    /// Whether CRI, and so the kubelet, sees each image as pinned. `None` if CRI cannot be asked.
    fn cri_pins(&self) -> impl Future<Output = Result<Option<CriPins>>> + Send;
}

/// Whether this version of containerd reports a pin through CRI if the label was added after the image was imported.
fn honours_pins(version: &str) -> bool {
    const FIRST_IN_1_6: [u32; 3] = [1, 6, 30];
    const FIRST_IN_1_7: [u32; 3] = [1, 7, 14];
    match parse_version(version) {
        version @ [1, 6, _] => version >= FIRST_IN_1_6,
        version => version >= FIRST_IN_1_7,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_which_versions_can_pin() {
        for version in ["v1.6.30", "1.7.14", "1.7.24~ds1", "v2.0.0-rc.1"] {
            assert!(honours_pins(version), "{version}");
        }
        for version in ["1.6.20~ds1", "v1.7.13", "v1.7.1", "", "dev"] {
            assert!(!honours_pins(version), "{version}");
        }
    }
}
