//! Groups the failed tests of many runs by cause, for `deflake triage`.
//!
//! A group holds the failures, from any of the runs, that have the same cause and the same signature. `report::signature` says what that
//! is. A group's example is the diagnosis that is shown for all its failures.

mod grid;
mod group;
mod history;
mod issue;
mod rate;
mod release;
mod render;
mod run;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::civil::Date;
use serde::Serialize;

pub(crate) use self::group::Group;
pub(crate) use self::rate::{Rate, highest_plausible_rate};
pub(crate) use self::release::Release;
pub(crate) use self::render::Format;
use self::run::{Failure, RunOutcome, RunSummary};
use crate::offline::select::RunResult;
use crate::report::signature::group_id;
use crate::util::text::list;

#[derive(Debug, Serialize)]
pub(crate) struct Triage {
    /// The groups of failures, largest first.
    groups: Vec<Group>,
    /// The groups of failed attempts whose test passed on retry, largest first.
    flaky: Vec<Group>,
    runs: Vec<RunSummary>,
    /// Only one group was asked for.
    #[serde(skip)]
    is_narrowed: bool,
}

impl Triage {
    /// `default_release` is assumed for runs whose artifacts do not say which release they tested.
    pub fn new(gathered: Vec<RunResult>, default_release: Option<Release>, today: Date) -> Self {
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
        let in_order = oldest_first(&runs);
        Self {
            groups: failed.into_sorted_groups(&in_order, today),
            flaky: flaky.into_sorted_groups(&in_order, today),
            runs,
            is_narrowed: false,
        }
    }

    /// Keeps only the group with this ID, and returns whether there is one.
    pub fn keep_group(&mut self, id: &str) -> bool {
        self.is_narrowed = true;
        self.groups.retain(|group| group.id.eq_ignore_ascii_case(id));
        self.flaky.retain(|group| group.id.eq_ignore_ascii_case(id));
        !(self.groups.is_empty() && self.flaky.is_empty())
    }

    pub fn into_groups(self) -> Vec<Group> {
        self.groups
    }

    /// Returns the runs' errors if not a single run could be read.
    pub fn error_if_all_unreadable(&self) -> Option<String> {
        let all_unreadable = self.runs.iter().all(|run| run.outcome == RunOutcome::Unreadable);
        all_unreadable.then(|| list(self.runs.iter().flat_map(|run| &run.errors)))
    }
}

/// Runs whose start is not known keep their order, and come first.
fn oldest_first(runs: &[RunSummary]) -> Vec<&RunSummary> {
    let mut runs: Vec<_> = runs.iter().collect();
    runs.sort_by_key(|run| run.started);
    runs
}

#[derive(Default)]
struct Grouper {
    by_id: BTreeMap<String, Group>,
}

impl Grouper {
    fn add(&mut self, failure: Failure<'_>, run: &RunSummary) {
        let diagnosis = failure.diagnosis;
        self.by_id.entry(group_id(diagnosis)).or_insert_with(|| Group::new(diagnosis, run)).add(failure, run);
    }

    fn into_sorted_groups(self, runs: &[&RunSummary], today: Date) -> Vec<Group> {
        let mut groups: Vec<_> = self.by_id.into_values().collect();
        for group in &mut groups {
            group.finish(runs, today);
        }
        groups.sort_by_cached_key(|group| {
            let size = (Reverse(group.runs.len()), Reverse(group.failures.len()));
            (size, group.origin.is_none(), group.cause.clone(), group.signature.clone())
        });
        groups
    }
}
