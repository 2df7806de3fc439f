//! A node's containerd: list its images, pin them, check that the pins took, and restore what is lost.

pub(crate) mod agent;
mod containerd;
mod ctr;
pub(crate) mod docker;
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

/// The containerd namespace that Kubernetes uses.
const NAMESPACE: &str = "k8s.io";
const PIN_LABEL: &str = "io.cri-containerd.pinned";
const PINNED: &str = "pinned";
/// Marks the pins that deflake made, which are the only ones it removes.
const OWNER_LABEL: &str = "deflake.dev/pinned-by";
/// Marks a pin that a machine's `preLoadImages` asked for. After a restart a node can be reached before its machine is read.
const PRELOAD_LABEL: &str = "deflake.dev/preloaded";

pub(crate) type Labels = BTreeMap<String, String>;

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

/// A way into one node's containerd.
pub(crate) trait Runtime: Send + Sync {
    /// The value of the owner label. Each way in removes only its own pins, so that two never undo each other.
    const OWNER: &str;

    fn version(&self) -> impl Future<Output = Result<String>> + Send;

    /// Yields whenever an image is created, changed or deleted. It gives no sign of when it has started to listen.
    fn image_events(&self) -> impl Stream<Item = Result<()>> + Send;

    fn records(&self) -> impl Future<Output = Result<Vec<Record>>> + Send;

    /// The content labels of at least these digests, as far as they exist.
    fn content_labels(&self, digests: &BTreeSet<&str>)
    -> impl Future<Output = Result<BTreeMap<String, Labels>>> + Send;

    /// Sets these labels and leaves all others. An empty value removes a label.
    fn set_labels(&self, name: &str, labels: &[(&str, &str)]) -> impl Future<Output = Result<()>> + Send;

    /// Whether CRI, and so the kubelet, sees each image as pinned. `None` if CRI cannot be asked.
    fn cri_pins(&self) -> impl Future<Output = Result<Option<BTreeMap<ImageName, bool>>>> + Send;
}

/// Whether this containerd passes on a pin label that was added after the import.
fn honours_pins(version: &str) -> bool {
    let mut numbers = version
        .trim_start_matches('v')
        .split(|c: char| !c.is_ascii_digit())
        .map(|part| part.parse::<u32>().unwrap_or(0));
    let version = [(); 3].map(|()| numbers.next().unwrap_or(0));
    version >= [1, 7, 14] || ([1, 6, 30]..[1, 7, 0]).contains(&version)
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
