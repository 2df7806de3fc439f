//! Lays out the grid of specs by runs on the HTML page.

use std::collections::{BTreeSet, HashMap};

use super::Triage;
use super::run::RunSummary;
use crate::offline::parse::TestStatus;

/// The title of the row for failures that belong to no test.
const OUTSIDE_TESTS: &str = "Outside the tests";

pub(super) struct Grid<'a> {
    /// The columns, oldest first.
    pub runs: Vec<&'a RunSummary>,
    /// Each spec, with a cell for each run. The spec with the most failures comes first.
    pub rows: Vec<(&'a str, Vec<Cell>)>,
}

pub(super) enum Cell {
    /// The number of the failure's group, counted from 1.
    Failed(usize),
    Flaky,
    Passed,
    NotRun,
}

impl<'a> Grid<'a> {
    pub fn of(triage: &'a Triage) -> Self {
        let mut groups = HashMap::new();
        for (number, group) in (1..).zip(&triage.groups) {
            for failure in &group.failures {
                groups.entry((failure.test.as_deref().unwrap_or(OUTSIDE_TESTS), &failure.run)).or_insert(number);
            }
        }
        let runs = super::oldest_first(&triage.runs);
        let ran = runs.iter().flat_map(|run| run.tests.keys().map(String::as_str));
        let specs: BTreeSet<&str> = ran.chain(groups.keys().map(|(spec, _)| *spec)).collect();
        let cell = |spec: &'a str, run: &'a RunSummary| match (groups.get(&(spec, &run.name)), run.tests.get(spec)) {
            (Some(number), _) => Cell::Failed(*number),
            (None, Some(TestStatus::Passed)) => Cell::Passed,
            (None, Some(TestStatus::Flaky)) => Cell::Flaky,
            (None, _) => Cell::NotRun,
        };
        let row = |spec: &'a str| (crate::report::spec_name(spec), runs.iter().map(|run| cell(spec, run)).collect());
        let mut rows: Vec<(_, Vec<_>)> = specs.into_iter().map(row).collect();
        rows.sort_by_cached_key(|(_, cells)| cells.iter().filter(|cell| !matches!(cell, Cell::Failed(_))).count());
        Self { runs, rows }
    }
}
