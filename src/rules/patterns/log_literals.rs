//! Lists the literals (fixed strings) that identify the log lines that the artifact parser reads. `Scanner` finds them in the same pass as
//! the log patterns.

/// Every line that the parser turns into a `LogEvent`, such as an image deletion or a step of `clusterctl move`, has one of these.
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
    "Installing cert-manager",
    "Loading image: ",
];
/// Marks the line on which deflake logs a diagnosis.
pub(crate) const SAVED_DIAGNOSIS: &str = r#""diagnosis":{"#;
