//! Groups the failed tests of many runs by cause.

mod issue;
mod release;
mod render;
mod signature;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

pub(crate) use self::release::Release;
pub(crate) use self::render::Format;
use crate::api::{FlakeDiagnosis, Origin, TestOutcome};
use crate::offline::select::{Gathered, Run};

#[derive(Debug, Serialize)]
pub(crate) struct Triage {
    /// The largest first.
    groups: Vec<Group>,
    /// The same for attempts that a later one made good.
    flaky: Vec<Group>,
    runs: Vec<RunRow>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    cause: String,
    /// What Undetermined failures have in common.
    #[serde(skip_serializing_if = "Option::is_none")]
    signature: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<Origin>,
    status: Standing,
    /// The releases that have a fix which a tested one lacks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    fixed_in: Vec<String>,
    runs: Vec<String>,
    tests: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_seen: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_seen: Option<Timestamp>,
    failures: Vec<Occurrence>,
    /// The fullest of its diagnoses, and the run that it is from.
    example: FlakeDiagnosis,
    example_run: String,
    /// For each failure in a known release.
    #[serde(skip)]
    missing_fixes: Vec<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
enum Standing {
    /// The cause has upstream reports, or a rule's `url`.
    Known,
    FixedInNewerRelease,
    New,
}

#[derive(Debug, Serialize)]
struct Occurrence {
    run: String,
    /// Absent if the run has no test results.
    #[serde(skip_serializing_if = "Option::is_none")]
    test: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<Timestamp>,
    error: String,
}

#[derive(Debug, Serialize)]
struct RunRow {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    started: Option<Timestamp>,
    /// The release of Cluster API that it tested.
    #[serde(skip_serializing_if = "Option::is_none")]
    release: Option<Release>,
    outcome: Outcome,
    /// Why it, or some of it, could not be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    errors: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
enum Outcome {
    Passed,
    Flaky,
    Failed,
    /// It has no test results, and shows no fault.
    Unknown,
    Unreadable,
}

type Groups = BTreeMap<(bool, String, Option<String>), Group>;

impl Triage {
    /// `tested` stands for the release of runs that do not show theirs.
    pub fn new(gathered: Vec<Gathered>, tested: Option<Release>) -> Self {
        let (mut groups, mut runs) = (Groups::new(), Vec::new());
        for Gathered { name, url, run } in gathered {
            let url = url.filter(|url| crate::util::text::is_web_address(url));
            let mut row = RunRow {
                name,
                url,
                job: None,
                started: None,
                release: None,
                outcome: Outcome::Unreadable,
                errors: Vec::new(),
            };
            match run {
                Ok(run) => add_run(&mut groups, &mut row, &run, tested),
                Err(error) => row.errors.push(crate::util::text::sanitize(&error.to_string(), 1024)),
            }
            runs.push(row);
        }
        let mut groups: Vec<_> = groups.into_iter().map(|((is_flaky, ..), group)| (is_flaky, group.judge())).collect();
        groups.sort_by_key(|(_, group)| {
            (Reverse(group.runs.len()), Reverse(group.failures.len()), group.origin.is_none())
        });
        let (flaky, groups): (Vec<_>, Vec<_>) = groups.into_iter().partition(|(is_flaky, _)| *is_flaky);
        let [groups, flaky] = [groups, flaky].map(|groups| groups.into_iter().map(|(_, group)| group).collect());
        Self { groups, flaky, runs }
    }

    /// Why no run could be read, if none could.
    pub fn total_failure(&self) -> Option<String> {
        let none_read = self.runs.iter().all(|run| run.outcome == Outcome::Unreadable);
        none_read.then(|| crate::util::text::list(self.runs.iter().flat_map(|run| &run.errors)))
    }

    pub fn examples(&self) -> impl Iterator<Item = &FlakeDiagnosis> {
        self.groups.iter().map(|group| &group.example)
    }
}

fn add_run(groups: &mut Groups, row: &mut RunRow, run: &Run, tested: Option<Release>) {
    let report = &run.report;
    row.job =
        run.job.as_deref().map(|job| crate::util::text::sanitize(job, 253)).or_else(|| release::job_in(&row.name));
    let of_job = || Release::of_job(row.job.as_deref().unwrap_or(&row.name));
    row.release = run.release.as_deref().and_then(|release| release.parse().ok()).or(tested).or_else(of_job);
    (row.started, row.errors) =
        (run.started, report.coverage.iter().flat_map(|coverage| coverage.gaps.clone()).collect());

    let items: BTreeMap<_, _> = report.items.iter().map(|item| (item.name(), item)).collect();
    let mut failures: Vec<_> = (report.tests.iter())
        .filter_map(|test| {
            let item = *items.get(test.diagnosis.as_str())?;
            Some((test.outcome == TestOutcome::Flaky, item, Some(test.name.clone()), test.time, test.failure.clone()))
        })
        .collect();
    let has_results =
        report.coverage.iter().filter_map(|coverage| coverage.artifacts.as_ref()).any(|read| read.tests() > 0);
    let passed = run.passed.or(has_results.then_some(true));
    if passed != Some(true) && failures.iter().all(|(is_flaky, ..)| *is_flaky) {
        let roots = report.items.iter().enumerate().filter(|(rank, item)| *rank == 0 || item.status().origin.is_some());
        failures.extend(roots.map(|(_, item)| {
            let last = item.status().chain.last();
            let error = last.map_or(&item.status().summary, |link| &link.message).clone();
            (false, item, None, last.and_then(|link| link.time), error)
        }));
    }
    row.outcome = match (failures.iter().map(|(is_flaky, ..)| *is_flaky).min(), passed) {
        (Some(false), _) => Outcome::Failed,
        (Some(true), _) => Outcome::Flaky,
        (None, Some(true)) => Outcome::Passed,
        (None, _) => Outcome::Unknown,
    };
    for (is_flaky, item, test, time, error) in failures {
        let signature = item.status().origin.is_none().then(|| signature::of(&error));
        let group = groups.entry((is_flaky, item.spec.cause.clone(), signature.clone()));
        let occurrence = Occurrence { run: row.name.clone(), test, time: time.or(row.started), error };
        group.or_insert_with(|| Group::new(item, signature, row)).add(item, row, occurrence);
    }
}

impl Group {
    fn new(item: &FlakeDiagnosis, signature: Option<String>, run: &RunRow) -> Self {
        Self {
            cause: item.spec.cause.clone(),
            signature,
            origin: item.status().origin,
            status: if item.status().references.is_empty() { Standing::New } else { Standing::Known },
            fixed_in: Vec::new(),
            runs: Vec::new(),
            tests: Vec::new(),
            first_seen: None,
            last_seen: None,
            failures: Vec::new(),
            example: item.clone(),
            example_run: run.name.clone(),
            missing_fixes: Vec::new(),
        }
    }

    fn add(&mut self, item: &FlakeDiagnosis, run: &RunRow, occurrence: Occurrence) {
        let fullness = |item: &FlakeDiagnosis| (item.status().confidence, item.status().chain.len());
        if fullness(item) > fullness(&self.example) {
            (self.example, self.example_run) = (item.clone(), run.name.clone());
        }
        if self.runs.last() != Some(&run.name) {
            self.runs.push(run.name.clone());
        }
        self.tests.extend(occurrence.test.clone().filter(|test| !self.tests.contains(test)));
        self.first_seen = self.first_seen.into_iter().chain(occurrence.time).min();
        self.last_seen = self.last_seen.max(occurrence.time);
        self.failures.push(occurrence);
        self.missing_fixes.extend(run.release.map(|release| release.missing_fixes(&item.status().references)));
    }

    /// An upgrade is the answer only if every run that shows its release lacks the fix.
    fn judge(mut self) -> Self {
        if let Some(fixes) = self.missing_fixes.first().filter(|_| !self.missing_fixes.contains(&Vec::new())) {
            (self.status, self.fixed_in) = (Standing::FixedInNewerRelease, fixes.clone());
        }
        self
    }
}
