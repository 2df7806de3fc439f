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
pub(super) const SAVED_DIAGNOSIS: &str = r#""diagnosis":{"#;

/// The last line of Ginkgo's output when any of its suites has failed, with or without a report.
pub(super) const GINKGO_FAILED: &str = "Test Suite Failed";
/// Part of the line with a suite's totals. Under `go test`, Ginkgo prints that line but not `GINKGO_FAILED`.
pub(super) const GINKGO_TOTALS: &str = " Passed | ";

/// Whether Ginkgo says on this line that a suite has failed.
pub(crate) fn is_ginkgo_failure(line: &str) -> bool {
    line == GINKGO_FAILED || (line.starts_with("FAIL! ") && line.contains(GINKGO_TOTALS))
}
