//! Reduces one run's report to its outcome and the list of its failures.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::release::{Release, job_name_in_path};
use crate::api::{FlakeDiagnosis, TestOutcome};
use crate::offline::parse::TestStatus;
use crate::offline::select::RunResult;
use crate::report::{Report, Verdict};
use crate::util::text::{is_web_address, sanitize};

const MAX_ERROR_LENGTH: usize = 1024;
/// The longest name that Kubernetes allows.
const MAX_JOB_NAME_LENGTH: usize = 253;

#[derive(Debug, Serialize)]
pub(super) struct RunSummary {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
    /// The release of Cluster API that the run tested.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    /// The repository, as `ORG/NAME`, and the commit that the run tested.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    pub outcome: RunOutcome,
    /// The plan of `deflake run --perturb`.
    #[serde(skip)]
    pub plan: Option<String>,
    /// The result of each test that ran to its end.
    #[serde(skip)]
    pub tests: BTreeMap<String, TestStatus>,
    /// Why the run, or a part of it, could not be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) enum RunOutcome {
    Passed,
    /// Every test that failed passed on retry.
    Flaky,
    Failed,
    /// Results are missing or unreadable, and no failure is known.
    Unknown,
    Unreadable,
}

impl RunSummary {
    /// The last part of the name, which for a Prow run is its build number. The suite's own folder says nothing, so it is passed over.
    pub fn short_name(&self) -> &str {
        self.name.rsplit('/').find(|part| !part.ends_with("artifacts")).unwrap_or(&self.name)
    }

    /// Whether anything is known of how the run went.
    pub fn has_a_result(&self) -> bool {
        !matches!(self.outcome, RunOutcome::Unknown | RunOutcome::Unreadable)
    }
}

/// A failed test, or a diagnosis of a run that failed outside its tests.
pub(super) struct Failure<'a> {
    pub diagnosis: &'a FlakeDiagnosis,
    pub passed_on_retry: bool,
    pub test: Option<String>,
    pub time: Option<Timestamp>,
    pub error: String,
}

pub(super) fn summarize(gathered: &RunResult, default_release: Option<Release>) -> (RunSummary, Vec<Failure<'_>>) {
    let mut summary = RunSummary {
        name: gathered.name.clone(),
        url: gathered.url.clone().filter(|url| is_web_address(url)),
        job: None,
        started: None,
        release: None,
        repository: None,
        commit: None,
        outcome: RunOutcome::Unreadable,
        plan: None,
        tests: BTreeMap::new(),
        errors: Vec::new(),
    };
    let run = match &gathered.run {
        Ok(run) => run,
        Err(error) => {
            summary.errors.push(sanitize(&error.to_string(), MAX_ERROR_LENGTH));
            return (summary, Vec::new());
        }
    };
    summary.job = match &run.job.name {
        Some(job) => Some(sanitize(job, MAX_JOB_NAME_LENGTH)),
        None => job_name_in_path(&summary.name),
    };
    let recorded_release = run.release.as_deref().and_then(|release| release.parse().ok());
    let job_name = summary.job.as_deref().unwrap_or(&summary.name);
    summary.release = recorded_release.or(default_release).or_else(|| Release::from_job_name(job_name));
    summary.started = run.job.started;
    summary.repository.clone_from(&run.job.repository);
    summary.commit.clone_from(&run.job.commit);
    for (name, status) in
        run.tests.iter().filter(|(name, status)| !name.is_empty() && *status != TestStatus::Interrupted)
    {
        let known = summary.tests.entry(name.clone()).or_insert(*status);
        if *known == TestStatus::Passed {
            *known = *status;
        }
    }
    if let Some(coverage) = &run.report.coverage {
        summary.errors.clone_from(&coverage.gaps);
        summary.plan.clone_from(&coverage.plan);
    }

    let mut failures = failed_tests(&run.report);
    failures.extend(failures_outside_tests(&run.report));
    summary.outcome = match run.report.judgement.verdict {
        Verdict::Passed if failures.is_empty() => RunOutcome::Passed,
        Verdict::Passed => RunOutcome::Flaky,
        Verdict::Unknown => RunOutcome::Unknown,
        Verdict::Environment | Verdict::Failed => RunOutcome::Failed,
    };
    (summary, failures)
}

fn failed_tests(report: &Report) -> Vec<Failure<'_>> {
    let diagnoses: BTreeMap<_, _> = report.items.iter().map(|diagnosis| (diagnosis.name(), diagnosis)).collect();
    let mut failures = Vec::new();
    for test in &report.tests {
        if let Some(diagnosis) = diagnoses.get(test.diagnosis.as_str()) {
            failures.push(Failure {
                diagnosis,
                passed_on_retry: test.outcome == TestOutcome::Flaky,
                test: Some(test.name.clone()),
                time: test.time,
                error: test.failure.clone(),
            });
        }
    }
    failures
}

/// Counts the first failure, which is the likeliest root cause, and every other with a known cause.
fn failures_outside_tests(report: &Report) -> Vec<Failure<'_>> {
    let mut failures = Vec::new();
    let is_outside_tests = |item: &&FlakeDiagnosis| report.judgement.is_failure(item) && item.status().tests.is_empty();
    for (index, diagnosis) in report.items.iter().filter(is_outside_tests).enumerate() {
        let status = diagnosis.status();
        if index == 0 || status.origin.is_some() {
            let last_link = status.chain.last();
            failures.push(Failure {
                diagnosis,
                passed_on_retry: false,
                test: None,
                time: last_link.and_then(|link| link.time),
                error: last_link.map_or(&status.summary, |link| &link.message).clone(),
            });
        }
    }
    failures
}
