//! Collects the failures that share a cause, and decides whether that cause is new, known upstream, or already fixed.

use jiff::Timestamp;
use serde::Serialize;

use super::run::{Failure, RunSummary};
use crate::api::{FlakeDiagnosis, Origin};

/// The failures, from any of the runs, that have the same cause and the same `signature`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Group {
    pub cause: String,
    /// The normalized error message that the failures share. Only failures with an undetermined cause are grouped by it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    /// Whether the cause lies in the environment, the test or the product.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    pub status: UpstreamStatus,
    /// The releases that have a fix which the tested releases lack.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fixed_in: Vec<String>,
    pub runs: Vec<String>,
    pub tests: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_seen: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_seen: Option<Timestamp>,
    pub failures: Vec<Occurrence>,
    /// The diagnosis with the highest confidence and, among those, the longest chain of evidence.
    pub example: FlakeDiagnosis,
    /// The name of the run that `example` is from.
    pub example_run: String,
    /// For each failure whose run tested a known release, the newer releases that have the fix.
    #[serde(skip)]
    releases_with_fix: Vec<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) enum UpstreamStatus {
    /// The cause links to upstream issues, or comes from a custom rule with a `url`.
    Known,
    FixedInNewerRelease,
    New,
}

/// One failure in a group.
#[derive(Debug, Serialize)]
pub(super) struct Occurrence {
    pub run: String,
    /// Absent if the run has no test results.
    #[serde(skip_serializing_if = "Option::is_none")]
    test: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<Timestamp>,
    error: String,
}

impl Group {
    /// Creates a group with no failures yet, and with `diagnosis` as its example.
    pub fn new(diagnosis: &FlakeDiagnosis, signature: Option<String>, run: &RunSummary) -> Self {
        Self {
            cause: diagnosis.spec.cause.clone(),
            signature,
            origin: diagnosis.status().origin,
            status: if diagnosis.status().references.is_empty() { UpstreamStatus::New } else { UpstreamStatus::Known },
            fixed_in: Vec::new(),
            runs: Vec::new(),
            tests: Vec::new(),
            first_seen: None,
            last_seen: None,
            failures: Vec::new(),
            example: diagnosis.clone(),
            example_run: run.name.clone(),
            releases_with_fix: Vec::new(),
        }
    }

    pub fn add(&mut self, failure: Failure<'_>, run: &RunSummary) {
        let Failure { diagnosis, test, time, error, .. } = failure;
        let quality = |diagnosis: &FlakeDiagnosis| (diagnosis.status().confidence, diagnosis.status().chain.len());
        if quality(diagnosis) > quality(&self.example) {
            self.example = diagnosis.clone();
            self.example_run.clone_from(&run.name);
        }
        if self.runs.last() != Some(&run.name) {
            self.runs.push(run.name.clone());
        }
        if let Some(test) = &test
            && !self.tests.contains(test)
        {
            self.tests.push(test.clone());
        }
        let time = time.or(run.started);
        if let Some(time) = time {
            self.first_seen = Some(self.first_seen.unwrap_or(time).min(time));
            self.last_seen = Some(self.last_seen.unwrap_or(time).max(time));
        }
        if let Some(release) = run.release {
            self.releases_with_fix.push(release.releases_with_fix(&diagnosis.status().references));
        }
        self.failures.push(Occurrence { run: run.name.clone(), test, time, error });
    }

    /// Call this after the last `add`. An upgrade helps only if every run with a known release lacks the fix.
    pub fn mark_if_fixed_in_newer_release(&mut self) {
        if let Some(fixes) = self.releases_with_fix.first()
            && self.releases_with_fix.iter().all(|fixes| !fixes.is_empty())
        {
            self.status = UpstreamStatus::FixedInNewerRelease;
            self.fixed_in = fixes.clone();
        }
    }
}
