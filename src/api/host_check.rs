//! The result of one check of the machine that runs kind and CAPD. `deflake doctor` prints these, and `deflake run` keeps them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HostCheck {
    /// What was checked, such as `inotify`.
    pub name: String,
    pub status: HostStatus,
    /// What was found.
    pub message: String,
    /// What to do about a warning or a failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) enum HostStatus {
    Passed,
    /// Some runs fail on such a host.
    Warning,
    /// A run is likely to fail.
    Failed,
    /// The value could not be read from here.
    Skipped,
}

impl HostStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Passed => "Passed",
            Self::Warning => "Warning",
            Self::Failed => "Failed",
            Self::Skipped => "Skipped",
        }
    }
}

impl HostCheck {
    pub fn is_problem(&self) -> bool {
        matches!(self.status, HostStatus::Warning | HostStatus::Failed)
    }
}
