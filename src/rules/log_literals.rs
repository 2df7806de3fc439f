//! Literals that the artifact parser needs, which the scanner finds in the same pass as the log patterns.

/// One of these is on every line that the parser reads as a step of a node or of a move.
pub(crate) const LOG_EVENT_LITERALS: &[&str] = &[
    "over the high threshold",
    "attempting to reclaim",
    "Removing image",
    "RemoveImage ",
    "ImageCreate event",
    "ImageDelete event",
    "returns image reference",
    "with ErrImage",
    "with ImagePullBackOff",
    "Deleting machine container",
    "Deleting Docker container",
    "Deleting DockerMachine=",
    "Deleting DevMachine=",
    "Creating Cluster=",
    "Creating ClusterResourceSetBinding=",
    "Resuming the target cluster",
    "Binding because the owner Cluster no longer",
    "Installing provider",
];
