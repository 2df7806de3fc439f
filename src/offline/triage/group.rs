//! Collects the failures that share a cause, and decides whether that cause is new, known upstream, or already fixed.

use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};
use serde::Serialize;

use super::history::History;
use super::run::{Failure, RunSummary};
use crate::api::{FlakeDiagnosis, Origin};
use crate::report::signature::{group_id, short_signature};
use crate::rules::built_in_causes;

/// A suggested entry for the known-failures file expires, so that it cannot hide a failure for good.
const DAYS_UNTIL_EXPIRY: i32 = 90;

/// The failures, from any of the runs, that have the same cause and the same `signature`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Group {
    /// Stays the same from one call to the next, whatever the other runs are.
    pub(super) id: String,
    pub(super) cause: String,
    /// What the failures share beside their cause, with names and numbers masked. Most known causes need none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) signature: Option<String>,
    /// Whether the cause lies in the environment, the test or the product.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) origin: Option<Origin>,
    pub(super) status: UpstreamStatus,
    /// Where the failures are filed, if `--known` has an entry for every one of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) known_url: Option<String>,
    /// If it has not, the entry to add to that file once they are filed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) known_entry: Option<String>,
    /// The releases that have a fix which the tested releases lack.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) fixed_in: Vec<String>,
    pub(super) runs: Vec<String>,
    pub(super) tests: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) first_seen: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) last_seen: Option<Timestamp>,
    pub(super) history: History,
    pub(super) failures: Vec<Occurrence>,
    /// The diagnosis with the highest confidence and, among those, the longest chain. One that is not filed yet is preferred to any that is.
    pub(super) example: FlakeDiagnosis,
    /// The name of the run that `example` is from.
    pub(super) example_run: String,
    /// The shortest plan under which it happened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) plan: Option<String>,
    /// For each failure whose run tested a known release, the newer releases that have the fix.
    #[serde(skip)]
    releases_with_fix: Vec<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) enum UpstreamStatus {
    /// The evidence identifies an upstream bug, a custom rule with a `url` matches, or the `--known` file has it.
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
    pub test: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<Timestamp>,
    error: String,
}

/// A built-in cause links to reports of faults of its kind. Only if the evidence identifies the very bug does a link name its fix.
fn is_known_upstream(diagnosis: &FlakeDiagnosis) -> bool {
    let is_built_in = built_in_causes().any(|cause| cause.name == diagnosis.spec.cause);
    diagnosis.status().references.iter().any(|reference| !is_built_in || !reference.fixed_in.is_empty())
}

impl Group {
    /// Creates a group with no failures yet, and with `diagnosis` as its example.
    pub(super) fn new(diagnosis: &FlakeDiagnosis, run: &RunSummary) -> Self {
        Self {
            id: group_id(diagnosis),
            cause: diagnosis.spec.cause.clone(),
            signature: Some(short_signature(diagnosis)).filter(|signature| !signature.is_empty()),
            known_url: None,
            known_entry: None,
            history: History::default(),
            origin: diagnosis.status().origin,
            status: if is_known_upstream(diagnosis) { UpstreamStatus::Known } else { UpstreamStatus::New },
            fixed_in: Vec::new(),
            runs: Vec::new(),
            tests: Vec::new(),
            first_seen: None,
            last_seen: None,
            failures: Vec::new(),
            example: diagnosis.clone(),
            example_run: run.name.clone(),
            plan: None,
            releases_with_fix: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, failure: Failure<'_>, run: &RunSummary) {
        let Failure { diagnosis, test, time, error, .. } = failure;
        let quality = |diagnosis: &FlakeDiagnosis| {
            (diagnosis.known_url().is_none(), diagnosis.status().confidence, diagnosis.status().chain.len())
        };
        if quality(diagnosis) > quality(&self.example) {
            self.example = diagnosis.clone();
            self.example_run.clone_from(&run.name);
        }
        self.plan = self.plan.take().into_iter().chain(run.plan.clone()).min_by_key(String::len);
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

    /// Call this after the last `add`. `runs` has the oldest first.
    pub(super) fn finish(&mut self, runs: &[&RunSummary], today: Date) {
        // A plan forces the failure, so its runs say nothing of how often that comes by itself.
        let came_by_itself = runs.iter().any(|run| run.plan.is_none() && self.runs.contains(&run.name));
        let runs: Vec<_> = runs.iter().copied().filter(|run| run.plan.is_none() || !came_by_itself).collect();
        let failures: Vec<_> =
            self.failures.iter().filter(|failure| runs.iter().any(|run| run.name == failure.run)).collect();
        self.history = History::of(&failures, &runs);
        self.known_url = self.example.known_url().map(String::from);
        if self.known_url.is_some() {
            self.status = UpstreamStatus::Known;
        } else {
            let until = today.saturating_add(DAYS_UNTIL_EXPIRY.days());
            self.known_entry = Some(format!(r#"- {{signature: "{}", url: "ISSUE_URL", until: {until}}}"#, self.id));
        }
        // An upgrade helps only if every run with a known release lacks the fix.
        if let Some(fixes) = self.releases_with_fix.first()
            && self.releases_with_fix.iter().all(|fixes| !fixes.is_empty())
        {
            self.status = UpstreamStatus::FixedInNewerRelease;
            self.fixed_in = fixes.clone();
        }
    }
}
