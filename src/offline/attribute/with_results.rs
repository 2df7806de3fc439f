//! For a run whose test results say how it went: gives each test that failed its diagnosis.

use std::collections::{BTreeMap, HashMap};

use super::candidate::Candidate;
use super::failed_test::{FailedTest, Timing};
use super::investigations;
use super::ownership::{Owners, Ownership};
use super::profile::{FailureDetails, UsedVersion, steps_until_the_failure};
use super::run::Run;
use super::symptoms;
use crate::api::{
    EvidenceItem, EvidenceKind, FLAKY_LABEL, Link, LogRef, MAX_CANDIDATES, TEST_KIND, TestOutcome, TestResult,
};
use crate::offline::parse::TestStatus;

use crate::rules::{Diagnosis, EvidenceSource, RuleSet};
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

    let versions = owners.index(versions, |used| &used.clusters_and_namespaces);
    let tests = run.parsed.tests.iter().enumerate();
    let mut failures: Vec<_> = tests.filter_map(|(index, test)| Some((index, test, test.failure.as_ref()?))).collect();
    // A flaky test is one that passed on retry. Such tests come last, so that a diagnosis is labelled flaky only if it explains no
    // test that failed on every attempt.
    failures.sort_by_key(|(_, test, failure)| (test.status == TestStatus::Flaky, failure.time));

    let mut investigations = investigations::of_failed_tests(run, &owners, rules);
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
            found: &investigations.remove(&index).unwrap_or_default(),
            rules,
            observed_effects: symptoms::combined_effects(&symptoms),
            symptoms,
        };
        let mut explanation = failed.explain();
        // What was collected live may be about another of the Clusters that the fault held up.
        let is_its_own = |item: &EvidenceItem| {
            item.kind == EvidenceKind::Change
                || explanation.finding.chain.iter().any(|link| link.message == item.message)
        };
        explanation.finding.evidence =
            explanation.finding.evidence.iter().filter(|item| is_its_own(item)).cloned().collect();
        let unexplained = explanation.finding.clone();
        explanation.finding.explain_by(failed.found, rules);
        explanation.finding.candidates.truncate(MAX_CANDIDATES);
        // Tests can share a name, and fail for different reasons.
        let signature = explanation.finding.signature.clone();
        if diagnoses
            .get(&explanation.name)
            .is_some_and(|other| !other.tests.is_empty() && other.finding.signature != signature)
        {
            explanation.distinguish_by(&signature);
        }
        remove_its_stalls(&failed, &mut diagnoses);
        details.entry(explanation.name.clone()).or_insert_with(|| {
            let is_in_use =
                |used: &&UsedVersion| failed.ownership(&used.clusters_and_namespaces) != Ownership::OtherTest;
            let used = versions.for_test(index).into_iter().filter(is_in_use);
            let mut versions: Vec<_> = used.map(|used| (used.version.clone(), used.log.clone())).collect();
            versions.sort_by(|(a, _), (b, _)| a.cmp(b));
            let details = FailureDetails::new(unexplained, failed.found.clone());
            FailureDetails { test: test.name.clone(), steps: steps_until_the_failure(test), versions, ..details }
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

/// A stall on the test's path is the same failure, unless it had ended. Without the recording, only the stall has what was seen live.
fn remove_its_stalls(failed: &FailedTest<'_>, diagnoses: &mut BTreeMap<String, Diagnosis>) {
    for stall in failed.candidates.iter().filter(|it| !it.has_known_cause() && !failed.run.parsed.recordings.is_empty())
    {
        let had_ended = matches!(failed.timing_of(stall), Timing::EarlierInTheTest | Timing::BeforeTheTest);
        if !had_ended && failed.is_on_the_path(&stall.finding().subject) {
            diagnoses.remove(&stall.diagnosis.name);
        }
    }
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
    let finding = explanation.finding.clone();
    let shared = diagnoses.entry(explanation.name.clone()).or_insert(explanation);
    // A diagnosis that explains several tests has the reason and the evidence of the first.
    if shared.tests.is_empty() {
        (shared.finding.summary, shared.finding.evidence) = (finding.summary, finding.evidence);
    }
    if !is_flaky && !shared.tests.contains(&test.name) {
        shared.tests.push(test.name.clone());
    }
    // The failure's own message may be the evidence, and is then quoted only once.
    let is_a_test = |link: &Link| link.object_ref.as_ref().is_some_and(|object| object.kind == TEST_KIND);
    shared.finding.chain.retain(|link| link.log.as_ref() != Some(&failure.log) || is_a_test(link));
    shared.finding.chain.extend(failure.inner_failures.iter().take(MAX_INNER_FAILURES).cloned());
    shared.finding.chain.push(failed.failure_link());
    TestResult {
        name: test.name.clone(),
        outcome: if is_flaky { TestOutcome::Flaky } else { TestOutcome::Failed },
        failure: failure.message.clone(),
        location: failure.location.clone(),
        time: failure.time,
        log: LogRef { path: sanitize(&failure.log.path, MAX_PATH), ..failure.log },
        diagnosis: shared.name.clone(),
        fallout: failed.fallout(),
        rejected: failed.rejected_rules(&shared.finding.cause),
        baseline: None,
    }
}
