//! Groups the failed tests of many runs by cause, for `deflake triage`.
//!
//! A group holds the failures, from any of the runs, that have the same cause. If the cause is undetermined, they must also have
//! the same signature, which is the error message without its names and numbers.

mod group;
mod issue;
mod release;
mod render;
mod run;
mod signature;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use self::group::Group;
pub(crate) use self::release::Release;
pub(crate) use self::render::Format;
use self::run::{Failure, RunOutcome, RunSummary};
use crate::api::FlakeDiagnosis;
use crate::offline::select::RunResult;
use crate::util::text::list;

#[derive(Debug, Serialize)]
pub(crate) struct Triage {
    /// The groups of failures, largest first.
    groups: Vec<Group>,
    /// The groups of failed attempts whose test passed on retry, largest first.
    flaky: Vec<Group>,
    runs: Vec<RunSummary>,
}

impl Triage {
    /// `default_release` is assumed for runs whose artifacts do not say which release they tested.
    pub fn new(gathered: Vec<RunResult>, default_release: Option<Release>) -> Self {
        let mut failed = Grouper::default();
        let mut flaky = Grouper::default();
        let mut runs = Vec::new();
        for gathered_run in gathered {
            let (summary, failures) = run::summarize(&gathered_run, default_release);
            for failure in failures {
                let grouper = if failure.passed_on_retry { &mut flaky } else { &mut failed };
                grouper.add(failure, &summary);
            }
            runs.push(summary);
        }
        Self { groups: failed.into_sorted_groups(), flaky: flaky.into_sorted_groups(), runs }
    }

    /// Returns the runs' errors if not a single run could be read.
    pub fn error_if_all_unreadable(&self) -> Option<String> {
        let all_unreadable = self.runs.iter().all(|run| run.outcome == RunOutcome::Unreadable);
        all_unreadable.then(|| list(self.runs.iter().flat_map(|run| &run.errors)))
    }

    /// Returns one diagnosis for each group of failures.
    pub fn examples(&self) -> impl Iterator<Item = &FlakeDiagnosis> {
        self.groups.iter().map(|group| &group.example)
    }
}

#[derive(Default)]
struct Grouper {
    by_cause_and_signature: BTreeMap<(String, Option<String>), Group>,
}

impl Grouper {
    fn add(&mut self, failure: Failure<'_>, run: &RunSummary) {
        let diagnosis = failure.diagnosis;
        // Undetermined failures all have the same cause name, so their error messages tell them apart.
        let is_undetermined = diagnosis.status().origin.is_none();
        let signature = is_undetermined.then(|| signature::of(&failure.error));
        let key = (diagnosis.spec.cause.clone(), signature.clone());
        let group = self.by_cause_and_signature.entry(key).or_insert_with(|| Group::new(diagnosis, signature, run));
        group.add(failure, run);
    }

    fn into_sorted_groups(self) -> Vec<Group> {
        let mut groups: Vec<_> = self.by_cause_and_signature.into_values().collect();
        for group in &mut groups {
            group.mark_if_fixed_in_newer_release();
        }
        groups.sort_by_key(|group| (Reverse(group.runs.len()), Reverse(group.failures.len()), group.origin.is_none()));
        groups
    }
}
