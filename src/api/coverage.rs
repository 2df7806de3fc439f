//! The part of a report that says what deflake watched or read. It lets a reader tell "nothing went wrong" from "nothing was seen".

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{HostCheck, PerturbationResult};
use crate::util::text::count;

/// Totals since deflake started. Clusters that have since been deleted still count.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Coverage {
    pub clusters_watched: usize,
    pub clusters_unreachable: usize,
    pub images_pinned: usize,
    /// Images that deflake would have pinned, had it not been in observe mode, in which it only reports.
    pub images_would_pin: usize,
    /// What deflake cannot see, and why.
    pub gaps: Vec<String>,
    /// The flakes that deflake prevented and that therefore have no diagnosis, such as the deletion of an image that it had pinned.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prevented: Vec<String>,
    /// The checks of `deflake doctor`, as `deflake run` made them before it started its command.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub host: Vec<HostCheck>,
    /// The plan of `deflake run --perturb`, as YAML.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    /// What became of each perturbation of `deflake run --perturb`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub perturbations: Vec<PerturbationResult>,
    /// Why `deflake run --stop-early` interrupted its command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_early: Option<String>,
    /// The exit status of the command that `deflake run` ran, as a shell reports it. `None` until the command ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command_status: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub as_of: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifacts: Option<Artifacts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<BaselineSummary>,
}

/// What comparing a run with green runs did.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BaselineSummary {
    pub green_runs: usize,
    /// How many errors were taken out of the evidence because green runs have them too.
    pub errors_set_aside: usize,
}

impl fmt::Display for BaselineSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (runs, errors) = (count(self.green_runs, "green run"), count(self.errors_set_aside, "error"));
        write!(f, "compared with {runs}, and set aside {errors} seen there too")
    }
}

/// Counts of the files and tests in a finished run's artifacts.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Artifacts {
    pub files: usize,
    pub files_recognised: usize,
    /// Binary files, such as systemd's journals, which were skipped. They do not count as read.
    pub files_binary: usize,
    /// The files that were not downloaded or read, because no failed test needed them.
    pub files_not_fetched: usize,
    pub tests_passed: usize,
    pub tests_failed: usize,
    /// The tests that failed, and then passed on retry.
    pub tests_flaky: usize,
    /// The tests that were stopped early because another test failed.
    pub tests_interrupted: usize,
    /// How many runs failed although none of their tests did.
    pub runs_failed_outside_tests: usize,
    /// How many runs passed, by their tests or by the CI system's record.
    pub runs_passed: usize,
    /// How many times results were missing, cut off, damaged or over a limit. The first of the gaps say which.
    pub results_unread: usize,
}

impl Artifacts {
    pub fn tests(&self) -> usize {
        self.tests_passed + self.tests_failed + self.tests_flaky + self.tests_interrupted
    }

    pub fn add(&mut self, other: &Self) {
        self.files += other.files;
        self.files_recognised += other.files_recognised;
        self.files_binary += other.files_binary;
        self.files_not_fetched += other.files_not_fetched;
        self.tests_passed += other.tests_passed;
        self.tests_failed += other.tests_failed;
        self.tests_flaky += other.tests_flaky;
        self.tests_interrupted += other.tests_interrupted;
        self.runs_failed_outside_tests += other.runs_failed_outside_tests;
        self.runs_passed += other.runs_passed;
        self.results_unread += other.results_unread;
    }
}

impl fmt::Display for Artifacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} read", count(self.files, "file"))?;
        let notes = [
            (self.files.saturating_sub(self.files_recognised), "of them in no known format"),
            (self.files_binary, "binary and skipped"),
            (self.files_not_fetched, "not needed for any failure"),
            (self.tests_interrupted, "of the tests interrupted by another's failure"),
        ];
        for (number, note) in notes {
            if number > 0 {
                write!(f, ", {number} {note}")?;
            }
        }
        if self.tests() == 0 {
            f.write_str(", no test results")?;
        }
        Ok(())
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.artifacts {
            Some(artifacts) if self.clusters_watched == 0 => return artifacts.fmt(f),
            Some(artifacts) => write!(f, "{artifacts}; during the run, ")?,
            None => {}
        }
        let clusters = count(self.clusters_watched, "cluster");
        let images = count(self.images_pinned, "image");
        write!(f, "{clusters} watched, {} unreachable, {images} pinned", self.clusters_unreachable)?;
        if self.images_would_pin > 0 {
            write!(f, ", {} left unpinned in observe mode", self.images_would_pin)?;
        }
        Ok(())
    }
}
