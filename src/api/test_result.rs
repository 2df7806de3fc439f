//! The result of a failed or flaky test. A report on artifacts lists these results beside the diagnoses.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::LogRef;
use crate::util::text::count;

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<InBaseline>,
}

/// How a failed test did in the runs of `--baseline`.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct InBaseline {
    /// The runs that ran the test, or that have its failure in another test.
    pub runs: usize,
    /// Those that have a failure of the same triage group.
    pub same_failure: usize,
}

impl fmt::Display for InBaseline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = count(self.runs, "baseline run");
        match *self {
            Self { runs: 0, .. } => f.write_str("no baseline run has this test"),
            Self { same_failure: 0, .. } => write!(f, "new: not in {runs}"),
            Self { same_failure, .. } => write!(f, "also in {same_failure} of {runs}"),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) enum TestOutcome {
    Failed,
    /// The test failed, and then passed on retry.
    Flaky,
}
