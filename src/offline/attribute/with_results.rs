//! For a run whose test results say how it went: gives each test that failed its diagnosis.

use std::collections::{BTreeMap, HashMap};

use super::candidate::Candidate;
use super::failed_test::{FailedTest, Timing};
use super::ownership::{Owners, Ownership};
use super::profile::{FailureDetails, UsedVersion, steps_until_the_failure};
use super::run::Run;
use super::symptoms;
use super::test_evidence::{RunErrors, is_stopped_controller, merge_evidence, named_errors};
use crate::api::{
    ASSERTION_ANNOTATION, EvidenceItem, FLAKY_LABEL, Link, LogRef, MAX_CANDIDATES, TEST_KIND, TestOutcome, TestResult,
};
use crate::offline::parse::TestStatus;
use crate::rules::evidence::candidates_in;
use crate::rules::{CONTROLLER_UNAVAILABLE, Diagnosis, EvidenceSource, RuleSet};
use crate::util::text::sanitize;

const MAX_PATH: usize = 1024;
const MAX_INNER_FAILURES: usize = 5;

#[derive(Default)]
pub(super) struct Explained {
    pub diagnoses: Vec<Diagnosis>,
    /// The tests that failed or passed only on retry.
    pub tests: Vec<TestResult>,
    /// By the name of the diagnosis.
    pub details: HashMap<String, FailureDetails>,
}

pub(super) fn explain_tests(
    run: &Run<'_>,
    candidates: &[Candidate],
    versions: &[UsedVersion],
    rules: &RuleSet,
) -> Explained {
    // What deflake found during the run is always reported, because it may have denied or repaired something.
    let watched = candidates.iter().filter(|candidate| candidate.source() == EvidenceSource::Watched);
    let mut diagnoses: BTreeMap<_, _> =
        watched.map(|candidate| (candidate.diagnosis.name.clone(), candidate.diagnosis.clone())).collect();

    let owners = Owners::new(run, candidates);
    let candidates = owners.index(candidates, |candidate| &candidate.clusters_and_namespaces);
    let match_spans = owners.index(&run.parsed.match_spans, |span| run.clusters_and_namespaces_of(span));
    let versions = owners.index(versions, |used| &used.clusters_and_namespaces);
    let tests = run.parsed.tests.iter().enumerate();
    let mut failures: Vec<_> = tests.filter_map(|(index, test)| Some((index, test, test.failure.as_ref()?))).collect();
    // A flaky test is one that passed on retry. Such tests come last, so that a diagnosis is labelled flaky only if it explains no
    // test that failed on every attempt.
    failures.sort_by_key(|(_, test, failure)| (test.status == TestStatus::Flaky, failure.time));

    let errors = if failures.is_empty() { Vec::new() } else { named_errors(run) };
    let errors = RunErrors::new(run, &owners, &errors);
    let mut results = Vec::new();
    let mut details = HashMap::new();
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
        let mut explanation = failed.explain();
        let (evidence, spare_evidence) = failed.evidence(&errors);
        add_evidence(&failed, evidence, rules, &mut explanation, &mut diagnoses);
        details.entry(explanation.name.clone()).or_insert_with(|| {
            let is_in_use =
                |used: &&UsedVersion| failed.ownership(&used.clusters_and_namespaces) != Ownership::OtherTest;
            let used = versions.for_test(index).into_iter().filter(is_in_use);
            let mut versions: Vec<_> = used.map(|used| (used.version.clone(), used.log.clone())).collect();
            versions.sort_by(|(a, _), (b, _)| a.cmp(b));
            FailureDetails { test: test.name.clone(), spare_evidence, steps: steps_until_the_failure(test), versions }
        });
        results.push(attribute(&failed, explanation, &mut diagnoses));
    }

    let mut first_tests = BTreeMap::new();
    for (position, result) in results.iter().enumerate() {
        first_tests.entry(&result.diagnosis).or_insert(position);
    }
    let mut diagnoses: Vec<_> = diagnoses.into_values().collect();
    diagnoses.sort_by_cached_key(|diagnosis| first_tests.get(&diagnosis.name));
    Explained { diagnoses, tests: results, details }
}

/// Gives the explanation its evidence. A stall that deflake reported in the test's own cluster is the same failure, so it is merged in,
/// unless the cluster had recovered from it.
fn add_evidence(
    failed: &FailedTest<'_>,
    evidence: Vec<EvidenceItem>,
    rules: &RuleSet,
    explanation: &mut Diagnosis,
    diagnoses: &mut BTreeMap<String, Diagnosis>,
) {
    let finding = &mut explanation.finding;
    merge_evidence(&mut finding.evidence, evidence);
    for candidate in &failed.candidates {
        let is_stall = !candidate.has_known_cause() && candidate.finding().subject.kind == "Cluster";
        if is_stall
            && failed.timing_of(candidate) != Timing::EarlierInTheTest
            && failed.ownership(&candidate.clusters_and_namespaces) == Ownership::Own
            && let Some(stall) = diagnoses.remove(&candidate.diagnosis.name)
        {
            merge_evidence(&mut finding.evidence, stall.finding.evidence);
        }
    }
    if !finding.has_known_cause() {
        finding.add_candidates_first(candidates_in(&finding.evidence, rules));
        if finding.evidence.iter().any(is_stopped_controller) {
            finding.add_candidates_first(vec![CONTROLLER_UNAVAILABLE.name.into()]);
        }
    }
    finding.candidates.truncate(MAX_CANDIDATES);
}

/// Adds the failure to the diagnosis that explains it, which may already explain other tests.
fn attribute(
    failed: &FailedTest<'_>,
    mut explanation: Diagnosis,
    diagnoses: &mut BTreeMap<String, Diagnosis>,
) -> TestResult {
    let FailedTest { test, failure, .. } = failed;
    let is_flaky = test.status == TestStatus::Flaky;
    if is_flaky {
        explanation.mark(FLAKY_LABEL);
    }
    let evidence = std::mem::take(&mut explanation.finding.evidence);
    let shared = diagnoses.entry(explanation.name.clone()).or_insert(explanation);
    // A diagnosis that explains several tests has the evidence on the first.
    if shared.tests.is_empty() {
        shared.finding.evidence = evidence;
    }
    if !is_flaky && !shared.tests.contains(&test.name) {
        shared.tests.push(test.name.clone());
    }
    // The failure's own message may be the evidence, and is then quoted only once.
    let is_a_test = |link: &Link| link.object_ref.as_ref().is_some_and(|object| object.kind == TEST_KIND);
    shared.finding.chain.retain(|link| link.log.as_ref() != Some(&failure.log) || is_a_test(link));
    shared.finding.chain.extend(failure.inner_failures.iter().take(MAX_INNER_FAILURES).cloned());
    shared.finding.chain.push(failed.failure_link());
    if let Some(location) = &failure.location {
        let file = location.rsplit('/').next().and_then(|file| file.split(':').next()).unwrap_or_default();
        shared.metadata.annotations.get_or_insert_default().entry(ASSERTION_ANNOTATION.into()).or_insert(file.into());
    }
    TestResult {
        name: test.name.clone(),
        outcome: if is_flaky { TestOutcome::Flaky } else { TestOutcome::Failed },
        failure: failure.message.clone(),
        location: failure.location.clone(),
        time: failure.time,
        log: LogRef { path: sanitize(&failure.log.path, MAX_PATH), ..failure.log },
        diagnosis: shared.name.clone(),
        fallout: failed.fallout(),
    }
}
