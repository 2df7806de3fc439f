//! What one run of a series came to.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::outlasting::{MOMENT, outlasts};
use super::runner::Record;
use crate::api::{Firing, TestOutcome};
use crate::offline::select::RunResult;
use crate::plan::{Plan, Write};
use crate::report::Verdict;
use crate::report::signature::group_id;

#[derive(Clone, Debug, Default)]
pub(super) struct Trial {
    pub has_failed: bool,
    pub failures: Vec<Failure>,
    /// One for each perturbation of the plan.
    pub firings: Vec<Option<Firing>>,
    pub writes: Vec<Write>,
}

#[derive(Clone, Debug)]
pub(super) struct Failure {
    /// The ID of its triage group.
    pub id: String,
    pub summary: String,
    pub time: Timestamp,
    /// A perturbation lasted for longer than the test would wait, so this shows no race.
    pub is_outlasted: bool,
}

impl Trial {
    pub fn of(plan: &Plan, record: &Record, result: &RunResult) -> Self {
        let mut trial =
            Self { has_failed: record.status != 0, firings: vec![None; plan.perturbations.len()], ..Self::default() };
        if let Ok(run) = &result.run {
            trial.has_failed |= run.report.judgement.verdict >= Verdict::Environment;
            let results = run.report.coverage.iter().flat_map(|coverage| &coverage.perturbations);
            trial.firings.iter_mut().zip(results).for_each(|(firing, result)| firing.clone_from(&result.fired));
        }
        trial.add_failures(plan, record, result);
        trial
    }

    pub fn add_failures(&mut self, plan: &Plan, record: &Record, result: &RunResult) {
        let Ok(run) = &result.run else { return };
        for diagnosis in run.report.items.iter().filter(|it| run.report.judgement.is_failure(it)) {
            let test = run
                .report
                .tests
                .iter()
                .find(|it| it.diagnosis == diagnosis.name() && it.outcome == TestOutcome::Failed);
            let (summary, time) =
                (diagnosis.status().summary.clone(), test.and_then(|it| it.time).unwrap_or(record.ended));
            let message = test.map_or(&summary, |test| &test.failure);
            let mut fired = plan.perturbations.iter().zip(&self.firings);
            let is_outlasted =
                fired.any(|(it, firing)| firing.as_ref().is_some_and(|fired| outlasts(it, fired, message, time)));
            self.failures.push(Failure { id: group_id(diagnosis), summary, time, is_outlasted });
        }
    }

    /// The first failure that shows a race, and whose ID is wanted.
    pub fn race(&self, is_wanted: impl Fn(&str) -> bool) -> Option<&Failure> {
        let follows_a_firing =
            |failure: &Failure| self.firings.iter().flatten().any(|fired| fired.start <= failure.time);
        self.failures
            .iter()
            .find(|failure| is_wanted(&failure.id) && !failure.is_outlasted && follows_a_firing(failure))
    }

    /// Whether the failure came right after a perturbation had last fired.
    pub fn ends_at_a_firing(&self, failure: &Failure) -> bool {
        self.firings.iter().flatten().any(|fired| failure.time.duration_since(fired.end) <= MOMENT)
    }

    /// The indices of the perturbations that had fired by this time.
    pub fn fired_by(&self, time: Timestamp) -> BTreeSet<usize> {
        (0..self.firings.len())
            .filter(|index| self.firings[*index].as_ref().is_some_and(|it| it.start <= time))
            .collect()
    }

    pub fn describe(&self) -> String {
        match self.failures.first() {
            Some(Failure { is_outlasted: true, summary, .. }) => {
                format!("failed only because a perturbation outlasted a wait: {summary}")
            }
            Some(Failure { id, summary, .. }) => format!("failed ({id}): {summary}"),
            None if self.has_failed => "failed".into(),
            None => "passed".into(),
        }
    }
}
