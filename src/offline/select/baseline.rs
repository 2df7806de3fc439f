//! Builds a baseline from the green runs among some results, and compares the other runs with it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{Reader, Run, RunError, RunResult, remote};
use crate::api::InBaseline;
use crate::offline::attribute::Baseline;
use crate::report::signature::group_id;

/// Diagnosing a green run needs only its results. A baseline needs its logs too, which are large, so only this many are downloaded.
const MAX_DOWNLOADED_RUNS: usize = 2;

impl RunResult {
    pub fn is_green(&self) -> bool {
        self.run.as_ref().is_ok_and(|run| run.as_baseline.is_some())
    }
}

impl Reader {
    /// Also returns an error for each run whose logs could not be downloaded.
    pub async fn baseline<'a>(&self, results: impl Iterator<Item = &'a RunResult>) -> (Baseline, Vec<String>) {
        let mut green: Vec<_> = results.filter_map(|result| Some((result, result.run.as_ref().ok()?))).collect();
        green.retain(|(result, _)| result.is_green());
        green.sort_by_key(|(_, run)| Reverse(run.job.started));

        let mut baseline = Baseline::default();
        let mut errors = Vec::new();
        let mut downloads = 0;
        for (result, run) in green {
            let mut usual = run.as_baseline.clone();
            if let Some(location) = result.location.as_ref().filter(|_| downloads < MAX_DOWNLOADED_RUNS) {
                downloads += 1;
                let whole =
                    async { remote::diagnose_whole(self.storage.get()?, location, &self.rules, &self.progress).await };
                let whole: Result<_, RunError> = whole.await;
                match whole {
                    Ok(whole) => usual = whole.as_baseline,
                    Err(error) => errors.push(format!("{}: {error}", result.name)),
                }
            }
            baseline.merge(usual.unwrap_or_default());
        }
        (baseline, errors)
    }

    pub fn compare(&self, results: &mut [RunResult], baseline: &Baseline) {
        for run in results.iter_mut().flat_map(|result| &mut result.run).filter(|_| !baseline.is_empty()) {
            baseline.compare(&mut run.report, &run.details, &self.rules);
        }
    }
}

/// Says of each failed test whether the other runs have its failure too. Red ones count, because many projects keep no others.
pub(crate) fn mark_what_is_new(results: &mut [RunResult], others: &[RunResult]) {
    let ids_of = |run: &Run| {
        let failures = run.report.items.iter().filter(|it| run.report.judgement.is_failure(it) || it.is_only_flaky());
        failures.map(group_id).collect::<BTreeSet<_>>()
    };
    let others: Vec<_> = others.iter().flat_map(|other| &other.run).map(|run| (run, ids_of(run))).collect();
    for Run { report, .. } in results.iter_mut().flat_map(|result| &mut result.run) {
        for test in &mut report.tests {
            let id = report.items.iter().find(|item| item.name() == test.diagnosis).map(group_id).unwrap_or_default();
            let relevant = others
                .iter()
                .filter(|(run, ids)| ids.contains(&id) || run.tests.iter().any(|(name, _)| *name == test.name));
            let same_failure = others.iter().filter(|(_, ids)| ids.contains(&id)).count();
            test.baseline = Some(InBaseline { runs: relevant.count(), same_failure });
        }
    }
}
