//! Turns a finished run's evidence into a report, and attributes its diagnoses to the tests that failed.
//!
//! Candidates come from three places: what deflake saved or recorded during the run (`watched`), a replay of the dumped objects and
//! node logs, and the log patterns that matched (`log_matches`). `with_results` gives each failed test the candidate that explains
//! it, if its investigation (`investigations`) leads there. If there are no test results, `without_results` reports every fault instead.

mod candidate;
mod chart;
mod comparison;
mod explanation;
mod failed_test;
mod investigations;
mod log_matches;
mod moments;
mod one_object;
mod outside_tests;
mod ownership;
mod profile;
mod run;

mod symptoms;

#[cfg(test)]
mod tests;
mod watched;
mod whole_run;
mod with_results;
mod without_results;

use std::collections::HashMap;
use std::sync::Arc;

use self::candidate::Candidate;
pub(crate) use self::one_object::investigate_at;
pub(crate) use self::profile::{Baseline, FailureDetails};
use self::run::Run;
use self::with_results::Explained;
use crate::api::{Artifacts, Coverage, ObjectRef, TEST_KIND};
use crate::facts::logs::mask;
use crate::offline::parse::{ParsedArtifacts, TestStatus};
use crate::offline::replay::replay;
use crate::report::chart::Chart;
use crate::report::{Report, Verdict};
use crate::rules::{Diagnosis, Finding, RuleSet};
use crate::util::text::{KnownSecrets, sanitize};

const NO_RESULTS: &str = "These are a test run's files, but none has its results or says how it ended";
const MAX_GAPS: usize = 200;
const MAX_GAP_LENGTH: usize = 600;

/// A run's report, and what comparing it with other runs needs.
#[derive(Debug)]
pub(crate) struct Diagnosed {
    pub report: Report,
    /// By the name of each diagnosis that was investigated.
    pub details: HashMap<String, FailureDetails>,
    /// Set if nothing shows that the run failed.
    pub as_baseline: Option<Baseline>,
}

pub(crate) fn diagnose(mut parsed: ParsedArtifacts, rules: &Arc<RuleSet>) -> Diagnosed {
    let objects = std::mem::take(&mut parsed.objects);
    let saved = std::mem::take(&mut parsed.saved);
    let from_recordings = std::mem::take(&mut parsed.replayed);
    let recorded_lanes = std::mem::take(&mut parsed.recorded_lanes);
    let mut run = Run::new(&parsed, &objects);
    let lanes = if recorded_lanes.is_empty() { chart::dumped_lanes(&run, &objects) } else { recorded_lanes };
    let versions = profile::used_versions(&run, &objects);

    let mut candidates = watched::candidates(saved, from_recordings, &run, rules);
    let (replayed, final_facts) = replay(&parsed, objects, &run.clusters, run.end, rules);
    run.facts = final_facts;
    candidates.extend(replayed.into_iter().map(|replayed| Candidate::from_replay(replayed, &run)));
    candidates.extend(parsed.match_spans.iter().filter_map(|span| log_matches::candidate(&run, span)));

    let mut gaps = parsed.unread_results.clone();
    gaps.extend((gaps.is_empty() && parsed.lacks_results()).then(|| NO_RESULTS.into()));
    let results_unread = gaps.len();
    gaps.extend(parsed.gaps.iter().cloned());
    let mut explained = if parsed.tests_account_for_the_run() {
        with_results::explain_tests(&run, &candidates, &versions, rules)
    } else {
        candidates.extend(outside_tests::leftover_containers(&run));
        Explained { tests: parsed.saved_tests.clone(), ..without_results::explain(&run, candidates, rules, &mut gaps) }
    };
    outside_tests::add_missing(&run, &mut explained.diagnoses);
    let mut coverage = coverage(&parsed, &gaps, results_unread);
    let mut chart = chart::build(&run, lanes);
    hide_secrets(&run.secrets, &mut explained, &mut coverage, &mut chart);

    let Explained { diagnoses, tests, details } = explained;
    let report = Report::new(diagnoses.iter().map(Diagnosis::to_object).collect(), Some(coverage));
    // Logs with no results can be a baseline too, if they show no fault.
    let shows_nothing =
        diagnoses.is_empty() && report.judgement.verdict == Verdict::Unknown && parsed.unread_results.is_empty();
    let is_green = tests.is_empty() && (report.judgement.verdict == Verdict::Passed || shows_nothing);
    Diagnosed {
        report: report.with_tests(tests).with_chart(chart),
        details,
        as_baseline: is_green.then(|| Baseline::of(&run, &versions)),
    }
}

fn coverage(parsed: &ParsedArtifacts, gaps: &[String], results_unread: usize) -> Coverage {
    let count = |status| parsed.tests.iter().filter(|test| test.status == status).count();
    let artifacts = Artifacts {
        files: parsed.files,
        files_recognised: parsed.recognised_files,
        files_binary: parsed.files_binary,
        files_not_fetched: parsed.not_fetched,
        tests_passed: count(TestStatus::Passed),
        tests_failed: count(TestStatus::Failed),
        tests_flaky: count(TestStatus::Flaky),
        tests_interrupted: count(TestStatus::Interrupted),
        runs_failed_outside_tests: usize::from(parsed.failed_outside_tests()),
        runs_passed: usize::from(parsed.has_passed()),
        results_unread,
    };
    let mut coverage = *parsed.saved_coverage.clone().unwrap_or_default();
    if !parsed.perturbations.is_empty() {
        coverage.perturbations.clone_from(&parsed.perturbations);
    }
    // A saved report that is opened alone goes on describing its own run.
    if parsed.files > 1 || parsed.saved_coverage.is_none() {
        coverage.artifacts = Some(artifacts);
    } else if results_unread > 0 {
        coverage.artifacts.get_or_insert_default().results_unread += results_unread;
    } else if let Some(saved) = &mut coverage.artifacts {
        // Reports without `runsPassed` show a pass by their tests alone.
        let has_passed =
            saved.tests() > 0 && saved.tests_failed + saved.runs_failed_outside_tests + saved.results_unread == 0;
        saved.runs_passed = saved.runs_passed.max(has_passed.into());
    }
    coverage.gaps.extend(gaps.iter().take(MAX_GAPS).map(|gap| sanitize(gap, MAX_GAP_LENGTH)));
    if gaps.len() > MAX_GAPS {
        coverage.gaps.push(format!("{} more gaps are not listed", gaps.len() - MAX_GAPS));
    }
    coverage
}

/// Hides the values of the run's Secrets in every text of the report that can quote the run.
fn hide_secrets(secrets: &KnownSecrets, explained: &mut Explained, coverage: &mut Coverage, chart: &mut Chart) {
    let Explained { diagnoses, tests, details } = explained;
    let mut quoting = chart.texts_mut();
    quoting.extend(coverage.gaps.iter_mut().chain(&mut coverage.prevented));
    quoting.extend(&mut coverage.stopped_early);
    quoting.extend(coverage.host.iter_mut().map(|check| &mut check.message));
    for details in details.values_mut() {
        hide_in_signature(secrets, &mut details.unexplained);
        quoting.extend(details.texts_mut());
    }
    for Diagnosis { finding, history, tests, .. } in diagnoses {
        hide_in_signature(secrets, finding);
        for link in &mut finding.chain {
            quoting.push(&mut link.message);
            quoting.extend(link.object_ref.as_mut().and_then(test_name));
        }
        quoting.extend(finding.evidence.iter_mut().map(|item| &mut item.message));
        quoting.extend([&mut finding.summary, &mut finding.signature]);
        quoting.extend(test_name(&mut finding.subject));
        quoting.extend(tests);
        quoting.extend(history.remediations.iter_mut().map(|remediation| &mut remediation.message));
        quoting.extend(history.conditions.iter_mut().map(|condition| &mut condition.message));
    }
    for test in tests {
        quoting.extend(test.fallout.iter_mut().chain(&mut test.location).chain([&mut test.failure, &mut test.name]));
    }
    for text in quoting {
        secrets.hide_in(text);
    }
}

/// A rule makes its signature from a line of the chain, and its masking can leave a part of a secret that is then not recognised.
fn hide_in_signature(secrets: &KnownSecrets, finding: &mut Finding) {
    let lines = finding.chain.iter().map(|link| &link.message).chain([&finding.summary]);
    let mut hidden = lines.filter_map(|line| {
        let mut hidden = line.clone();
        secrets.hide_in(&mut hidden);
        (hidden != *line).then_some(hidden)
    });
    if let Some(line) = hidden.next().filter(|_| finding.has_known_cause() && !finding.signature.is_empty()) {
        finding.signature = mask(&line);
    }
}

fn test_name(object: &mut ObjectRef) -> Option<&mut String> {
    (object.kind == TEST_KIND).then_some(&mut object.name)
}
