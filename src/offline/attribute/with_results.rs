//! For a run whose test results say how it went: gives each test that failed its diagnosis.

use std::collections::BTreeMap;

use super::candidate::Candidate;
use super::failed_test::{FailedTest, TEST_KIND};
use super::ownership::Owners;
use super::run::Run;
use super::symptoms;
use crate::api::{FLAKY_LABEL, Link, LogRef, TestOutcome, TestResult};
use crate::offline::parse::TestStatus;
use crate::rules::{Diagnosis, EvidenceSource};
use crate::util::text::sanitize;

const MAX_PATH: usize = 1024;

/// The diagnoses, and the tests that failed or passed only on retry.
pub(super) fn explain_tests(run: &Run<'_>, candidates: &[Candidate]) -> (Vec<Diagnosis>, Vec<TestResult>) {
    // What deflake found during the run is always reported, because it may have denied or repaired something.
    let watched = candidates.iter().filter(|candidate| candidate.source() == EvidenceSource::Watched);
    let mut diagnoses: BTreeMap<_, _> =
        watched.map(|candidate| (candidate.diagnosis.name.clone(), candidate.diagnosis.clone())).collect();

    let owners = Owners::new(run, candidates);
    let candidates = owners.index(candidates, |candidate| &candidate.clusters_and_namespaces);
    let match_spans = owners.index(&run.parsed.match_spans, |span| run.clusters_and_namespaces_of(span));
    let tests = run.parsed.tests.iter().enumerate();
    let mut failures: Vec<_> = tests.filter_map(|(index, test)| Some((index, test, test.failure.as_ref()?))).collect();
    // A flaky test is one that passed on retry. Such tests come last, so that a diagnosis is labelled flaky only if it explains no
    // test that failed on every attempt.
    failures.sort_by_key(|(_, test, failure)| (test.status == TestStatus::Flaky, failure.time));

    let mut results = Vec::new();
    for (index, test, failure) in failures {
        let symptoms = symptoms::root_symptoms(&failure.match_spans);
        let failed = FailedTest {
            run,
            owners: &owners,
            index,
            test,
            failure,
            candidates: candidates.for_test(index),
            match_spans: match_spans.for_test(index),
            observed_effects: symptoms::combined_effects(&symptoms),
            symptoms,
        };
        results.push(attribute(&failed, &mut diagnoses));
    }

    let mut first_tests = BTreeMap::new();
    for (position, result) in results.iter().enumerate() {
        first_tests.entry(&result.diagnosis).or_insert(position);
    }
    let mut diagnoses: Vec<_> = diagnoses.into_values().collect();
    diagnoses.sort_by_cached_key(|diagnosis| first_tests.get(&diagnosis.name));
    (diagnoses, results)
}

/// Adds the failure to the diagnosis that explains it, which may already explain other tests.
fn attribute(failed: &FailedTest<'_>, diagnoses: &mut BTreeMap<String, Diagnosis>) -> TestResult {
    let FailedTest { test, failure, .. } = failed;
    let is_flaky = test.status == TestStatus::Flaky;
    let mut explanation = failed.explain();
    if is_flaky {
        explanation.mark(FLAKY_LABEL);
    }
    let shared = diagnoses.entry(explanation.name.clone()).or_insert(explanation);
    if !is_flaky && !shared.tests.contains(&test.name) {
        shared.tests.push(test.name.clone());
    }
    // The failure's own message may be the evidence, and is then quoted only once.
    let is_a_test = |link: &Link| link.object_ref.as_ref().is_some_and(|object| object.kind == TEST_KIND);
    shared.finding.chain.retain(|link| link.log.as_ref() != Some(&failure.log) || is_a_test(link));
    shared.finding.chain.push(failed.failure_link());
    TestResult {
        name: test.name.clone(),
        outcome: if is_flaky { TestOutcome::Flaky } else { TestOutcome::Failed },
        failure: failure.message.clone(),
        time: failure.time,
        log: LogRef { path: sanitize(&failure.log.path, MAX_PATH), ..failure.log },
        diagnosis: shared.name.clone(),
        fallout: failed.fallout(),
    }
}
