//! The result of a failed or flaky test. A report on artifacts lists these results beside the diagnoses.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::LogRef;

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct TestResult {
    pub name: String,
    pub outcome: TestOutcome,
    /// The message of the test's first failure.
    pub failure: String,
    /// The failed assertion's place in the source, as `PATH:LINE`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    pub log: LogRef,
    /// The name of the diagnosis that explains the failure.
    pub diagnosis: String,
    /// What went wrong in the test's own clusters after the test had failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fallout: Vec<String>,
    /// For each rule of a `--rules` file that matched in the run and does not explain this failure, why not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rejected: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) enum TestOutcome {
    Failed,
    /// The test failed, and then passed on retry.
    Flaky,
}
