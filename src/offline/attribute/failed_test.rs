//! Whether a candidate can explain one test's failure. It must be that test's own or shared by all, come before the failure, be
//! able to cause it, and lie on the path that the test's investigation took.

use jiff::{SignedDuration, Timestamp};

use super::candidate::{Candidate, FaultStatus};
use super::ownership::{Owners, Ownership};
use super::run::Run;
use super::symptoms;
use crate::api::{Link, ObjectRef, TEST_KIND};
use crate::offline::parse::{Failure, MatchSpan, Test, TestStatus};
use crate::rules::investigation::{Evidence, Investigation, Role};
use crate::rules::precedence::Rank;
use crate::rules::{EffectKind, EvidenceSource, RuleSet, causal_steps};
use crate::util::text::shorten;

const MAX_NAME: usize = 253;
/// Kubernetes timestamps have a resolution of one second, and a dump is taken a moment after the failure.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_secs(2);
/// A fault that ended this shortly before a failure may still have caused it.
const JUST_BEFORE: SignedDuration = SignedDuration::from_mins(2);
/// How long a test is taken to have run, if it does not print its start.
const USUAL_TEST_LENGTH: SignedDuration = SignedDuration::from_mins(50);

pub(super) struct FailedTest<'a> {
    pub run: &'a Run<'a>,
    pub owners: &'a Owners<'a>,
    /// The test's index in the evidence.
    pub index: usize,
    pub test: &'a Test,
    pub failure: &'a Failure,
    /// The run's candidates, without those that plainly belong to another test.
    pub candidates: Vec<&'a Candidate>,
    pub found: &'a Investigation,
    pub rules: &'a RuleSet,
    /// The matches in the failure's own message that show a symptom.
    pub symptoms: Vec<&'a MatchSpan>,
    /// What those symptoms show to be broken. It is `[Anything]` if the message shows no known symptom.
    pub observed_effects: Vec<EffectKind>,
}

/// When something happened, relative to the failure. The most relevant comes first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Timing {
    AtTheFailure,
    Unknown,
    EarlierInTheTest,
    BeforeTheTest,
    AfterTheFailure,
    /// The test's clock cannot be aligned with the logs', so it may be any of these.
    OnAnotherClock,
}

/// How well a candidate explains a failure. Lower is better, and the fields are compared in order.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Fit {
    ownership: Ownership,
    source: EvidenceSource,
    ended_well_before: bool,
    rank: (Rank, Timestamp),
}

impl FailedTest<'_> {
    pub fn subject(&self) -> ObjectRef {
        ObjectRef::new("", TEST_KIND, "", &shorten(&self.test.name, MAX_NAME))
    }

    /// The name of the test's cluster, if it prints one.
    pub fn cluster(&self) -> Option<&str> {
        self.owners.names_printed_by(self.index).iter().copied().find(|name| self.run.is_cluster(name))
    }

    /// Returns the last entry for the chain of the diagnosis that explains this failure.
    pub fn failure_link(&self) -> Link {
        let what = if self.test.status == TestStatus::Flaky { "The test's first attempt" } else { "The test" };
        let link = Link::new(self.failure.time, self.subject(), format!("{what} fails: {}", self.failure.message));
        Link { log: Some(self.failure.log.clone()), ..link }
    }

    pub fn ownership(&self, clusters_and_namespaces: &[String]) -> Ownership {
        self.owners.ownership(self.index, clusters_and_namespaces)
    }

    /// `ended` is `None` for something that is not known to have ended.
    pub fn timing(&self, began: Option<Timestamp>, ended: Option<Timestamp>) -> Timing {
        let (Some(failed), Some(began)) = (self.failure.time, began) else { return Timing::Unknown };
        let start = self.test.start.unwrap_or_else(|| failed.saturating_sub(USUAL_TEST_LENGTH).unwrap_or(failed));
        match ended {
            _ if self.run.parsed.clocks_differ => Timing::OnAnotherClock,
            _ if began.duration_since(failed) > CLOCK_TOLERANCE => Timing::AfterTheFailure,
            Some(ended) if ended < start => Timing::BeforeTheTest,
            Some(ended) if failed.duration_since(ended) > JUST_BEFORE => Timing::EarlierInTheTest,
            _ => Timing::AtTheFailure,
        }
    }

    pub fn timing_of(&self, candidate: &Candidate) -> Timing {
        self.timing(candidate.began, candidate.ended)
    }

    /// Whether a fault with these effects can lead to this failure.
    pub fn can_follow_from(&self, effects: &[EffectKind]) -> bool {
        causal_steps(effects, &self.observed_effects).is_some()
    }

    /// Whether the test failed while it was waiting for a deletion.
    pub fn is_about_deleting(&self) -> bool {
        self.run.failed_in_a_deletion(self.failure, self.owners.names_printed_by(self.index))
    }

    pub fn is_on_the_path(&self, object: &ObjectRef) -> bool {
        let is_same =
            |it: &ObjectRef| (&it.kind, &it.namespace, &it.name) == (&object.kind, &object.namespace, &object.name);
        self.found.on_the_path.iter().any(is_same)
    }

    /// Fails with the reason why the candidate cannot explain the failure.
    pub fn fit(&self, candidate: &Candidate) -> Result<Fit, &'static str> {
        let ownership = self.ownership(&candidate.clusters_and_namespaces);
        let timing = self.timing_of(candidate);
        let require = |holds: bool, or_else| if holds { Ok(()) } else { Err(or_else) };
        require(ownership != Ownership::OtherTest, "that is about another test")?;
        require(timing < Timing::BeforeTheTest, "that is not known to be between the test's start and its failure")?;
        require(self.can_follow_from(&candidate.effects), "its cause cannot lead to such a failure")?;
        require(!self.fails_on_another_webhook(candidate), "the test failed on another webhook")?;
        let is_own_output = !candidate.from_suite_output || self.test.owns_suite_output(self.run.parsed);
        require(is_own_output, "that is in the output of the whole suite, and not in this test's")?;
        require(
            self.is_connected(candidate, ownership),
            "that had passed, or is not about anything that the test waited for",
        )?;
        require(self.is_enough_evidence(candidate, ownership, timing), "the failure shows no sign of it")?;
        Ok(Fit {
            ownership,
            source: candidate.source(),
            ended_well_before: timing == Timing::EarlierInTheTest,
            rank: candidate.rank(),
        })
    }

    fn is_connected(&self, candidate: &Candidate, ownership: Ownership) -> bool {
        let (found, finding) = (self.found, candidate.finding());
        let is_stated = found.reason().is_some_and(|reason| reason.role == Role::Stated);
        if candidate.source() != EvidenceSource::LogPattern {
            let mut objects =
                finding.chain.iter().filter_map(|link| link.object_ref.as_ref()).chain([&finding.subject]);
            // A fault of the host or of the shared API server is on every path.
            let affects_all = found.reason().is_none() && (!found.knows_objects || candidate.pod_namespaces.is_empty());
            return !is_stated
                && (ownership == Ownership::Own || affects_all || objects.any(|object| self.is_on_the_path(object)));
        }
        let shows_it = |item: &Evidence| item.supports(finding, self.rules);
        if found.explanations().any(|item| shows_it(item) && !is_stated) {
            return true;
        }
        match candidate.fault_status {
            // `is_enough_evidence` ties these to the failure itself.
            FaultStatus::FaultOnlyIf(_) => !is_stated,
            _ if found.reason().is_some() => false,
            // A job's log also has the names of its tests, and what they expect.
            _ if !candidate.logged_by_a_node_or_pod => {
                let file = finding.chain.first().and_then(|link| link.log.as_ref()).map(|log| &log.path);
                file != Some(&self.failure.log.path) || self.has_known_symptom()
            }
            _ if found.knows_objects => {
                found.evidence().iter().any(|item| item.role < Role::Isolated && shows_it(item))
            }
            // With only logs to go by, every line of the test's own cluster may be on its path.
            _ => {
                let may_be_its_own = self.owners.names_printed_by(self.index).is_empty()
                    && !candidate.clusters_and_namespaces.is_empty();
                ownership == Ownership::Own || (may_be_its_own && self.has_known_symptom())
            }
        }
    }

    /// The weaker a candidate is, the more closely it must match what the test failed on.
    fn is_enough_evidence(&self, candidate: &Candidate, ownership: Ownership, timing: Timing) -> bool {
        // A direct cause has the observed effect itself, with no other effect in between.
        let is_direct_cause =
            self.has_known_symptom() && causal_steps(&candidate.effects, &self.observed_effects) == Some(0);
        let is_custom_cause = candidate.is_from_a_rule_file();
        if candidate.from_deletion_timeout_dump {
            return self.is_about_deleting();
        }
        if let FaultStatus::FaultOnlyIf(effect) = candidate.fault_status {
            // Such a candidate is a write during `clusterctl move`, or a controller's crash. A crash fails a test only through a
            // webhook call.
            return self.failed_during(effect, candidate)
                && (effect == EffectKind::MoveBroken || self.webhook_service().is_some());
        }
        let failed_within_grace =
            candidate.grace_ends.zip(self.failure.time).is_some_and(|(grace_ends, failed)| grace_ends > failed);
        if failed_within_grace || candidate.fault_status == FaultStatus::WithinGrace {
            // This state is normally transient. It counts only if it never ended and is exactly what the test timed out on.
            return candidate.source() == EvidenceSource::ObjectState && is_direct_cause && candidate.ended.is_none();
        }
        if timing == Timing::EarlierInTheTest {
            // The fault ended minutes before the failure, so the test's symptom must point to it. If deflake watched the fault
            // end, the recovery is certain, whereas a log may simply have stopped repeating the error.
            let matches_the_symptom =
                if ownership == Ownership::Own { self.has_known_symptom() } else { is_direct_cause };
            return is_custom_cause || (candidate.source() != EvidenceSource::Watched && matches_the_symptom);
        }
        // If the failure shows no known symptom, a fault that several tests share is weak evidence. It counts only if it affected
        // the whole host at the time of the failure, or if a rule file names it.
        let is_shared_by_tests = ownership == Ownership::Shared && self.run.parsed.tests.len() > 1;
        let is_host_wide_at_failure = candidate.clusters_and_namespaces.is_empty() && timing == Timing::AtTheFailure;
        self.has_known_symptom() || !is_shared_by_tests || is_host_wide_at_failure || is_custom_cause
    }

    fn has_known_symptom(&self) -> bool {
        self.observed_effects != [EffectKind::Anything]
    }

    /// The Service of the webhook whose call failed the test.
    fn webhook_service(&self) -> Option<ObjectRef> {
        self.symptoms.iter().find_map(|span| symptoms::webhook_service_in(span))
    }

    /// Whether the test failed on a webhook whose Service is outside the namespaces that the candidate is known to affect.
    fn fails_on_another_webhook(&self, candidate: &Candidate) -> bool {
        !candidate.pod_namespaces.is_empty()
            && self.webhook_service().is_some_and(|service| !candidate.pod_namespaces.contains(&service.namespace))
    }

    /// Whether the test failed with this effect at about the time of the candidate.
    fn failed_during(&self, effect: EffectKind, candidate: &Candidate) -> bool {
        let mut shown = self.failure.match_spans.iter().filter_map(symptoms::effects_of);
        if !shown.any(|effects| effects.contains(&effect)) {
            return false;
        }
        let is_move = effect == EffectKind::MoveBroken;
        let (Some(failed), Some(began)) = (self.failure.time, candidate.began) else {
            // With no time to go by, there must be no sign of recovery: the Cluster is still paused, or the log ends there.
            return if is_move { self.has_paused_cluster(candidate) } else { candidate.ended.is_none() };
        };
        let recently = failed.saturating_sub(JUST_BEFORE).unwrap_or(failed);
        // For a move, only what happened since the failing step began counts, because the step before it deletes Machines on
        // purpose. A crash counts for longer, because its Pod stays down for a while.
        let earliest = if is_move { self.failure.step_started.unwrap_or(recently) } else { recently };
        began >= earliest
    }

    fn has_paused_cluster(&self, candidate: &Candidate) -> bool {
        let printed = self.owners.names_printed_by(self.index);
        self.run
            .clusters
            .paused
            .iter()
            .any(|name| candidate.clusters_and_namespaces.contains(name) || printed.contains(&name.as_str()))
    }
}
