//! Answers "how often, and since when?" for one group of failures.

use std::collections::BTreeSet;
use std::fmt::Write;

use serde::Serialize;

use super::group::Occurrence;
use super::rate::Rate;
use super::run::{RunOutcome, RunSummary};
use crate::offline::parse::{TestStatus, is_suite_node};
use crate::util::text::count;

/// With fewer runs than this, the two halves of a history are too short to compare.
const MIN_RUNS_FOR_A_TREND: usize = 6;
/// How many characters of a commit's ID are shown.
const SHORT_COMMIT: usize = 10;

// What `History::results` has for each run.
const FAILED: char = 'x';
const PASSED: char = '.';
const PASSED_ON_RETRY: char = '~';
const FAILED_OTHERWISE: char = 'o';

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct History {
    /// How many runs have this failure, and how many ran a spec that it has hit.
    pub failed: usize,
    pub ran: usize,
    /// One character for each of those runs, oldest first.
    pub results: String,
    pub pattern: Pattern,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trend: Option<Trend>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commits: Option<Commits>,
    pub specs: Vec<SpecRate>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(super) enum Pattern {
    #[default]
    Once,
    /// Its specs have not passed since the first failure.
    Constant,
    Intermittent,
}

/// How the later half of the runs compares with the earlier half.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) enum Trend {
    Rising,
    Steady,
    Falling,
}

/// The commits of the first run that has the failure, and of the same job's last run before it in which the specs passed.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Commits {
    last_green: String,
    first_red: String,
    /// GitHub's list of the commits between the two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct SpecRate {
    pub name: String,
    pub failed: usize,
    pub ran: usize,
}

/// Whether the test passed in this run, or `None` if it did not run. Ginkgo reports a suite's set-up only if it fails, and a failure
/// outside the tests has no test, so every run counts for these.
fn has_passed(run: &RunSummary, test: Option<&str>) -> Option<bool> {
    match test {
        Some(test) if !is_suite_node(test) => run.tests.get(test).map(|status| *status != TestStatus::Failed),
        Some(node) => run.has_a_result().then(|| !run.tests.contains_key(node)),
        None => run.has_a_result().then(|| run.outcome != RunOutcome::Failed || !run.tests.is_empty()),
    }
}

impl History {
    /// `runs` has the oldest first.
    pub fn of(failures: &[&Occurrence], runs: &[&RunSummary]) -> Self {
        let tests: BTreeSet<_> = failures.iter().map(|failure| failure.test.as_deref()).collect();
        let failed_runs: BTreeSet<_> = failures.iter().map(|failure| &failure.run).collect();
        let result = |run: &RunSummary| {
            if failed_runs.contains(&run.name) {
                return Some(FAILED);
            }
            let any_passed = tests.iter().filter_map(|test| has_passed(run, *test)).max()?;
            let was_retried = tests.iter().flatten().any(|test| run.tests.get(*test) == Some(&TestStatus::Flaky));
            Some(match (any_passed, was_retried) {
                (true, true) => PASSED_ON_RETRY,
                (true, false) => PASSED,
                (false, _) => FAILED_OTHERWISE,
            })
        };
        let by_run: Vec<_> = runs.iter().filter_map(|run| Some((*run, result(run)?))).collect();
        let results: String = by_run.iter().map(|(_, result)| result).collect();
        let rate = |name: &str| {
            let of_spec = failures.iter().filter(|failure| failure.test.as_deref() == Some(name));
            let failed = of_spec.map(|failure| &failure.run).collect::<BTreeSet<_>>().len();
            let ran = runs.iter().filter(|run| has_passed(run, Some(name)).is_some()).count();
            SpecRate { name: name.into(), failed, ran: ran.max(failed) }
        };
        Self {
            failed: failed_runs.len(),
            ran: by_run.len(),
            pattern: Pattern::of(&results),
            trend: Trend::of(&results),
            commits: Commits::of(&by_run),
            specs: tests.iter().flatten().map(|name| rate(name)).collect(),
            results,
        }
    }

    /// Whether its specs pass in between. One failure after passes counts, since nothing shows yet that it stays.
    pub fn also_passes(&self) -> bool {
        self.pattern != Pattern::Constant && self.results.contains([PASSED, PASSED_ON_RETRY])
    }

    pub fn describe(&self) -> String {
        let since_first = self.results.trim_start_matches(|result| result != FAILED);
        let mut text = format!("{} of {}", self.failed, count(self.ran, "run"));
        text += match self.pattern {
            Pattern::Once => "",
            Pattern::Constant if since_first.contains(FAILED_OTHERWISE) => "; its specs have not passed since it began",
            Pattern::Constant if since_first.len() == self.results.len() => "; fails every time",
            Pattern::Constant => "; fails every time since it began",
            Pattern::Intermittent => "; fails now and then",
        };
        text += match self.trend.filter(|_| self.pattern == Pattern::Intermittent) {
            Some(Trend::Rising) => ", more often of late",
            Some(Trend::Falling) => ", less often of late",
            Some(Trend::Steady) => ", at a steady rate",
            None => "",
        };
        // A first attempt that failed may be this very failure, so only clean passes count towards a cure.
        if let passes @ 1.. =
            self.results.rsplit([FAILED, PASSED_ON_RETRY]).next().unwrap_or_default().matches(PASSED).count()
        {
            let _ = write!(text, "; passed in {} since", count(passes, "run"));
            if let Some(needed) = Rate::new(self.failed, self.ran).map(Rate::passes_needed) {
                if needed > passes {
                    let _ = write!(text, ", and it would take {needed} to show that it is gone");
                } else {
                    text.push_str(", which shows with 95% confidence that it is gone");
                }
            }
        }
        text
    }

    pub fn describe_results(&self) -> String {
        let other = if self.results.contains(FAILED_OTHERWISE) { ", o another failure" } else { "" };
        let retry = if self.results.contains(PASSED_ON_RETRY) { ", ~ a pass on retry" } else { "" };
        format!("{} (oldest first: x this failure{other}{retry}, . a pass)", self.results)
    }
}

impl Pattern {
    fn of(results: &str) -> Self {
        let since_first = results.trim_start_matches(|result| result != FAILED);
        match since_first.matches(FAILED).count() {
            ..=1 => Self::Once,
            _ if since_first.contains([PASSED, PASSED_ON_RETRY]) => Self::Intermittent,
            _ => Self::Constant,
        }
    }
}

impl Trend {
    /// A difference of one failure is no trend.
    fn of(results: &str) -> Option<Self> {
        let half = results.len() / 2;
        let failures = |part: &str| part.matches(FAILED).count();
        let (earlier, later) = (failures(&results[..half]), failures(&results[results.len() - half..]));
        let trend = match earlier.abs_diff(later) {
            ..=1 => Self::Steady,
            _ if later > earlier => Self::Rising,
            _ => Self::Falling,
        };
        (results.len() >= MIN_RUNS_FOR_A_TREND).then_some(trend)
    }
}

impl Commits {
    fn of(by_run: &[(&RunSummary, char)]) -> Option<Self> {
        let first = by_run.iter().position(|(_, result)| *result == FAILED)?;
        let (red, _) = by_run[first];
        let (green, _) = by_run[..first].iter().rfind(|(run, result)| *result == PASSED && run.job == red.job)?;
        let (last_green, first_red) = (green.commit.clone()?, red.commit.clone()?);
        let repository = red.repository.as_ref().or(green.repository.as_ref()).filter(|_| last_green != first_red);
        let url =
            repository.map(|repository| format!("https://github.com/{repository}/compare/{last_green}...{first_red}"));
        Some(Self { last_green, first_red, url })
    }

    pub fn describe(&self) -> String {
        let [green, red] = [&self.last_green, &self.first_red].map(|id| &id[..id.len().min(SHORT_COMMIT)]);
        match &self.url {
            _ if self.last_green == self.first_red => {
                format!("the last green run and the first red one both tested {red}")
            }
            Some(url) => format!("{url} (from the last green run to the first red one)"),
            None => format!("{green}..{red} (from the last green run to the first red one)"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failing_every_time_is_told_from_failing_now_and_then() {
        for (results, expected) in [
            ("..x", "1 of 3 runs"),
            (".x.x~", "2 of 5 runs; fails now and then"),
            (".x..", "1 of 4 runs; passed in 2 runs since, and it would take 11 to show that it is gone"),
            ("xxx", "3 of 3 runs; fails every time"),
            ("..oxx", "2 of 5 runs; fails every time since it began"),
            ("...xox", "2 of 6 runs; its specs have not passed since it began"),
            ("x.x", "2 of 3 runs; fails now and then"),
            ("x...xx.x", "4 of 8 runs; fails now and then, more often of late"),
            (
                "x.x.x.x.",
                "4 of 8 runs; fails now and then, at a steady rate; passed in 1 run since, and it would take 5 to show that it is gone",
            ),
            (
                "xx....",
                "2 of 6 runs; fails now and then, less often of late; passed in 4 runs since, and it would take 8 to show that it is gone",
            ),
            (
                "xxxxx.......",
                "5 of 12 runs; fails now and then, less often of late; passed in 7 runs since, which shows with 95% confidence that it is gone",
            ),
        ] {
            let history = History {
                failed: results.matches(FAILED).count(),
                ran: results.len(),
                results: results.into(),
                pattern: Pattern::of(results),
                trend: Trend::of(results),
                ..History::default()
            };
            assert_eq!(history.describe(), expected);
        }
    }
}
