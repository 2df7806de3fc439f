//! The diagnosis of one failed test: the candidate that fits best, or else Undetermined with the causes that remain possible.
//!
//! Undetermined is the cause that deflake reports when the evidence shows no known one. A hint is a match span whose log pattern
//! points to a cause, however weakly. A fault is stated if the test's own failure message matches its log pattern.

use super::candidate::{Candidate, FaultStatus};
use super::failed_test::{FailedTest, Timing};
use super::ownership::Ownership;
use super::{log_matches, symptoms};
use crate::api::Origin;
use crate::offline::parse::{FileKind, MatchSpan};
use crate::rules::{Diagnosis, EvidenceSource, candidates_for};

/// How many error lines an Undetermined diagnosis quotes, and how many later faults a test lists.
const MAX_QUOTED: usize = 4;

/// An error in the run's logs that was abnormal around the time of the failure.
struct NearbyError<'a> {
    ownership: Ownership,
    timing: Timing,
    span: &'a MatchSpan,
}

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
            self.candidates.iter().filter_map(|candidate| Some((self.fit(candidate)?, *candidate))).collect();
        fits.sort_by_key(|(fit, _)| *fit);
        let mut fitting: Vec<_> = fits.into_iter().map(|(_, candidate)| candidate).collect();
        fitting.extend(printed_earlier.iter().filter(|candidate| self.can_follow_from(&candidate.effects)));
        fitting.sort_by_key(|candidate| !candidate.has_known_cause());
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
        let errors = self.nearby_errors();
        let hints = self.hints(&errors);
        let is_ongoing_symptom = |error: &&NearbyError<'_>| {
            let can_cause_it = symptoms::effects_of(error.span).is_some_and(|effects| self.can_follow_from(effects));
            error.ownership == Ownership::Own && error.timing <= Timing::Unknown && error.span.ongoing && can_cause_it
        };
        let ongoing = symptoms::root_symptoms(errors.iter().filter(is_ongoing_symptom).map(|error| error.span));

        let mut finding = symptoms::undetermined(self.subject(), &[&self.symptoms[..], &ongoing].concat(), &hints);
        finding.chain =
            hints.iter().chain(&ongoing).take(MAX_QUOTED).filter_map(|span| log_matches::link(span)).collect();
        finding.chain.sort_by_key(|link| link.time);
        finding.chain.dedup_by(|a, b| a.log == b.log);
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

    /// The errors during the test, in its own clusters or in shared ones, that lasted longer than they do in a healthy run.
    fn nearby_errors(&self) -> Vec<NearbyError<'_>> {
        let mut errors = Vec::new();
        for &span in &self.match_spans {
            let Some(found) = span.pattern_match() else { continue };
            let ownership = self.ownership(&self.run.clusters_and_namespaces_of(span));
            let timing = self.timing(span.first, if span.ongoing { None } else { span.last });
            let may_be_another_specs_output = span.source.parsed_path.file_kind == FileKind::SuiteOutput
                && !self.test.owns_suite_output(self.run.parsed);
            if ownership != Ownership::OtherTest
                && timing < Timing::BeforeTheTest
                && !may_be_another_specs_output
                && log_matches::lasted_longer_than(span, found.normal_for(), self.run)
            {
                errors.push(NearbyError { ownership, timing, span });
            }
        }
        errors
    }

    /// One span for each cause that an error points to and that could give this failure. The test's own output comes first.
    fn hints<'a>(&'a self, errors: &[NearbyError<'a>]) -> Vec<&'a MatchSpan> {
        let possible = candidates_for(&self.observed_effects);
        let points_to_a_possible_cause = |span: &MatchSpan| {
            symptoms::hinted_cause(span).is_some_and(|cause| possible.iter().any(|name| name == cause))
        };
        let mut nearby: Vec<_> = errors.iter().filter(|error| points_to_a_possible_cause(error.span)).collect();
        nearby.sort_by_key(|error| (error.ownership, error.timing));
        let stated = self.failure.match_spans.iter().filter(|span| symptoms::hinted_cause(span).is_some());
        let printed_earlier = self.failure.matches_before.iter().filter(|span| points_to_a_possible_cause(span));

        let mut hints: Vec<&MatchSpan> = Vec::new();
        for hint in stated.chain(printed_earlier).chain(nearby.into_iter().map(|error| error.span)) {
            if hints.iter().all(|known| symptoms::hinted_cause(known) != symptoms::hinted_cause(hint)) {
                hints.push(hint);
            }
        }
        hints
    }
}

fn put_first(candidates: &mut Vec<String>, cause: &str) {
    candidates.retain(|known| known != cause);
    candidates.insert(0, cause.into());
}
