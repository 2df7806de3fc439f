//! Diagnoses a run that is over, from its evidence. docs/artifacts.md describes the steps.
//!
//! `state`, `words` and `moves` find leads. `tie` gives each failed test the lead that explains it, and `untested` judges the
//! leads of a run with no test results.

mod case;
mod claim;
mod lead;
mod moves;
mod nodes;
mod state;
mod symptom;
mod tie;
mod untested;
mod verdict;
mod words;

pub(crate) use self::claim::mentions;
use self::lead::{Context, Lead};
use crate::api::{Artifacts, Coverage, FlakeDiagnosis, ObjectRef, TestResult};
use crate::offline::parse::{Evidence, TestStatus};
use crate::report::Report;
use crate::util::text::{KnownSecrets, sanitize};

const MAX_GAPS: usize = 200;

pub(crate) fn diagnose(mut evidence: Evidence) -> Report {
    let (dumped, saved) = (std::mem::take(&mut evidence.objects), std::mem::take(&mut evidence.saved));
    let context = Context::new(&evidence, &dumped);
    let mut leads = Lead::saved(saved, &context);
    leads.extend(state::leads(&context, dumped));
    leads.extend(moves::leads(&context));
    leads.extend(evidence.match_spans.iter().filter_map(|span| words::lead(&context, span)));

    let mut gaps = evidence.gaps.clone();
    let count = |verdict| evidence.tests.iter().filter(|test| test.status == verdict).count();
    let (mut items, mut tests) = if evidence.tests_account_for_the_run() {
        tie::explain_tests(&context, &leads)
    } else {
        (untested::explain(&context, leads, &mut gaps), evidence.saved_tests.clone())
    };

    let artifacts = Artifacts {
        files: evidence.files,
        files_recognised: evidence.recognised,
        files_binary: evidence.files_binary,
        files_not_fetched: evidence.not_fetched,
        tests_passed: count(TestStatus::Passed),
        tests_failed: count(TestStatus::Failed),
        tests_flaky: count(TestStatus::Flaky),
        tests_interrupted: count(TestStatus::Interrupted),
        runs_failed_outside_tests: usize::from(evidence.failed_outside_tests()),
    };
    let mut coverage = evidence.saved_coverage.clone().unwrap_or_default();
    // A saved report that is opened alone goes on describing its own run.
    if evidence.files > 1 || evidence.saved_coverage.is_none() {
        coverage.artifacts = Some(artifacts);
    }
    add_gaps(&mut coverage, &gaps);
    hide(&KnownSecrets::new(&evidence.secrets), &mut items, &mut tests, &mut coverage);
    Report::new(items.into_iter().map(FlakeDiagnosis::sanitized).collect(), Some(coverage)).with_tests(tests)
}

fn add_gaps(coverage: &mut Coverage, gaps: &[String]) {
    coverage.gaps.extend(gaps.iter().take(MAX_GAPS).map(|gap| sanitize(gap, 600)));
    if gaps.len() > MAX_GAPS {
        coverage.gaps.push(format!("{} more gaps are not listed", gaps.len() - MAX_GAPS));
    }
}

/// Hides the values of the run's Secrets in every text of the report that can quote the run.
fn hide(secrets: &KnownSecrets, items: &mut [FlakeDiagnosis], tests: &mut [TestResult], coverage: &mut Coverage) {
    let mut quoting: Vec<&mut String> = coverage.gaps.iter_mut().chain(&mut coverage.prevented).collect();
    for item in items {
        let status = item.status.get_or_insert_default();
        for link in &mut status.chain {
            quoting.push(&mut link.message);
            quoting.extend(link.object_ref.as_mut().and_then(test_name));
        }
        quoting.push(&mut status.summary);
        quoting.extend(&mut status.tests);
        quoting.extend(status.remediations.iter_mut().map(|remediation| &mut remediation.message));
        quoting.extend(status.conditions.iter_mut().map(|condition| &mut condition.message));
        quoting.extend(test_name(&mut item.spec.subject));
    }
    for test in tests {
        quoting.extend(test.fallout.iter_mut().chain([&mut test.failure, &mut test.name]));
    }
    for text in quoting {
        secrets.hide_in(text);
    }
}

fn test_name(object: &mut ObjectRef) -> Option<&mut String> {
    (object.kind == "Test").then_some(&mut object.name)
}
