//! The diagnosis of one failed test: the candidate that fits best, or else Undetermined with the causes that remain possible.
//!
//! Undetermined is the cause that deflake reports when the evidence shows no known one. A hint is a match span whose log pattern
//! points to a cause, however weakly. A fault is stated if the test's own failure message matches its log pattern.

use super::candidate::{Candidate, FaultStatus};
use super::failed_test::{FailedTest, Timing};
use super::ownership::Ownership;
use super::{log_matches, symptoms};
use crate::api::Origin;
use crate::offline::parse::MatchSpan;
use crate::rules::{Diagnosis, EvidenceSource, candidates_for};
use crate::util::text::{MAX_ERROR_LENGTH, sanitize};

/// How many later faults, and how many rejected rules, a test lists.
const MAX_QUOTED: usize = 4;

impl FailedTest<'_> {
    pub fn explain(&self) -> Diagnosis {
        let mut stated = self.faults_in(&self.failure.match_spans);
        stated.sort_by_cached_key(Candidate::rank);
        let printed_earlier = self.faults_in(&self.failure.matches_before);
        let fitting = self.fitting(&printed_earlier);

        let best = match (stated.first(), fitting.first()) {
            (Some(stated), _) => self.with_fuller_evidence(stated),
            (None, Some(fitting)) => fitting,
            (None, None) => return self.undetermined(),
        };
        // The fault may be behind a message that the test only logged, and trying again would then hide the one that failed it.
        if self.failure.may_have_another_reason && best.finding().origin == Some(Origin::Environment) {
            let mut undetermined = self.undetermined();
            put_first(&mut undetermined.finding.candidates, best.cause());
            return undetermined;
        }
        let mut diagnosis = best.diagnosis_with_supporting_logs(fitting.iter().copied());
        let finding = &mut diagnosis.finding;
        if let Some(stated) = stated.first() {
            finding.confidence = finding.confidence.max(stated.finding().confidence);
        }
        let alternatives = if stated.is_empty() { fitting.clone() } else { stated.iter().collect() };
        for alternative in alternatives.iter().rev().filter(|alternative| alternative.has_known_cause()) {
            put_first(&mut finding.candidates, alternative.cause());
        }
        finding.candidates.retain(|name| *name != finding.cause);
        diagnosis
    }

    /// Returns the fallout of the failure: the test's later failures, and the faults in its own clusters after it had failed.
    pub fn fallout(&self) -> Vec<String> {
        let mut faults = Vec::new();
        for candidate in self
            .candidates
            .iter()
            .filter(|candidate| candidate.fault_status == FaultStatus::Fault && candidate.has_known_cause())
        {
            let is_later = if candidate.from_deletion_timeout_dump {
                !self.is_about_deleting()
            } else {
                self.timing_of(candidate) == Timing::AfterTheFailure
            };
            if is_later && self.ownership(&candidate.clusters_and_namespaces) == Ownership::Own {
                faults.push(format!("{}: {}", candidate.cause(), candidate.diagnosis.redacted_summary()));
            }
        }
        faults.dedup();
        faults.truncate(MAX_QUOTED);
        [self.failure.later_failures.clone(), faults].concat()
    }

    /// The faults that these matches in the test's own output name.
    fn faults_in(&self, spans: &[MatchSpan]) -> Vec<Candidate> {
        let candidates = spans.iter().filter_map(|span| {
            let subject = symptoms::webhook_service_in(span).unwrap_or_else(|| self.subject());
            log_matches::candidate_about(self.run, span, subject, self.cluster())
        });
        candidates.filter(|candidate| candidate.fault_status == FaultStatus::Fault).collect()
    }

    /// The candidates that can explain the failure, the best first.
    fn fitting<'a>(&'a self, printed_earlier: &'a [Candidate]) -> Vec<&'a Candidate> {
        let mut fits: Vec<_> =
            self.candidates.iter().filter_map(|candidate| Some((self.fit(candidate).ok()?, *candidate))).collect();
        fits.sort_by_key(|(fit, _)| *fit);
        let mut fitting: Vec<_> = fits.into_iter().map(|(_, candidate)| candidate).collect();
        // A test goes on after much of what it prints, so that explains only a failure for which nothing else has a reason.
        fitting.extend(
            printed_earlier.iter().filter(|it| self.can_follow_from(&it.effects) && self.found.reason().is_none()),
        );
        fitting.retain(|candidate| candidate.has_known_cause());
        fitting
    }

    /// Returns a candidate that shows the same cause as `stated` in objects or in a watch, because its chain says more. If there is
    /// none, returns `stated`.
    fn with_fuller_evidence<'a>(&'a self, stated: &'a Candidate) -> &'a Candidate {
        let agrees = |other: &&Candidate| {
            other.cause() == stated.cause()
                && other.source() != EvidenceSource::LogPattern
                && self.ownership(&other.clusters_and_namespaces) != Ownership::OtherTest
                && self.timing_of(other) <= Timing::Unknown
        };
        self.candidates.iter().copied().find(agrees).unwrap_or(stated)
    }

    fn undetermined(&self) -> Diagnosis {
        let possible = candidates_for(&self.observed_effects);
        let is_possible = |span: &&MatchSpan| {
            symptoms::hinted_cause(span).is_some_and(|cause| possible.iter().any(|name| name == cause))
        };
        let mut hints: Vec<_> =
            self.failure.match_spans.iter().chain(self.failure.matches_before.iter().filter(is_possible)).collect();
        let mut causes = std::collections::BTreeSet::new();
        hints.retain(|hint| symptoms::hinted_cause(hint).is_some_and(|cause| causes.insert(cause)));
        let mut finding = symptoms::undetermined(self.subject(), &self.symptoms, &hints);
        // A fault that was found, but could not be attributed to this failure, is still the first thing to look at.
        for candidate in self.candidates.iter().filter(|candidate| self.is_not_ruled_out(candidate)) {
            put_first(&mut finding.candidates, candidate.cause());
        }
        Diagnosis::new(&self.run.clusters.id(self.cluster()), finding)
    }

    fn is_not_ruled_out(&self, candidate: &Candidate) -> bool {
        let timing = self.timing_of(candidate);
        let may_be_a_fault = match candidate.fault_status {
            FaultStatus::Fault => true,
            FaultStatus::FaultOnlyIf(_) => timing == Timing::Unknown,
            FaultStatus::WithinGrace => false,
        };
        let may_be_in_time = timing == Timing::OnAnotherClock
            || (candidate.source() != EvidenceSource::LogPattern && timing < Timing::BeforeTheTest);
        let can_cause_it = !candidate.from_deletion_timeout_dump && self.can_follow_from(&candidate.effects);
        candidate.has_known_cause()
            && may_be_a_fault
            && may_be_in_time
            && can_cause_it
            && self.ownership(&candidate.clusters_and_namespaces) != Ownership::OtherTest
    }

    /// Says of each cause from a rule file, other than the test's own, why its match does not explain the failure.
    pub fn rejected_rules(&self, cause: &str) -> Vec<String> {
        let mut rejected = std::collections::BTreeMap::new();
        for candidate in self.candidates.iter().filter(|it| it.is_from_a_rule_file() && it.cause() != cause) {
            let line = candidate.finding().chain.first().and_then(|link| link.log.as_ref());
            let at = line.map(|line| format!(" at {}:{}", line.path, line.line)).unwrap_or_default();
            let why = self.fit(candidate).err().unwrap_or("another cause fits better");
            rejected.entry(candidate.cause()).or_insert(format!("{} matched{at}, but {why}", candidate.cause()));
        }
        rejected.into_values().take(MAX_QUOTED).map(|text| sanitize(&text, MAX_ERROR_LENGTH * 2)).collect()
    }
}

fn put_first(candidates: &mut Vec<String>, cause: &str) {
    candidates.retain(|known| known != cause);
    candidates.insert(0, cause.into());
}
