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
/// Marks the line on which deflake logs a diagnosis.
pub(super) const SAVED_DIAGNOSIS: &str = r#""diagnosis":{"#;

/// The last line of Ginkgo's output when any of its suites has failed, with or without a report.
pub(super) const GINKGO_FAILED: &str = "Test Suite Failed";
/// Part of one suite's totals, which are all that a suite prints under `go test`.
pub(super) const GINKGO_TOTALS: &str = " Passed | ";

/// Whether Ginkgo says on this line that a suite has failed.
pub(crate) fn is_ginkgos_failure(line: &str) -> bool {
    line == GINKGO_FAILED || (line.starts_with("FAIL! ") && line.contains(GINKGO_TOTALS))
}
