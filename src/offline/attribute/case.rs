//! Whether a lead fits a failure: it is the test's own or everyone's, came before the failure, and can cause it.

use jiff::{SignedDuration, Timestamp};

use super::claim::{Claim, Claims};
use super::lead::{Basis, Context, Lead, Weight};
use super::symptom;
use crate::api::{Link, ObjectRef};
use crate::offline::parse::{Failure, MatchSpan, Test, TestStatus};
use crate::rules::{EffectKind, distance};
use crate::util::text::shorten;

/// Objects have whole seconds, and a dump is taken a moment after the failure.
const SLACK: SignedDuration = SignedDuration::from_secs(2);
/// What ended this shortly before a failure may still have caused it.
const JUST_BEFORE: SignedDuration = SignedDuration::from_mins(2);
/// How long a test is taken to have run, if it does not print its start.
const USUAL_LENGTH: SignedDuration = SignedDuration::from_mins(50);

/// One failure under examination.
pub(super) struct Case<'a> {
    pub context: &'a Context<'a>,
    pub claims: &'a Claims<'a>,
    pub number: usize,
    pub test: &'a Test,
    pub failure: &'a Failure,
    /// Those that are not plainly another test's.
    pub leads: Vec<&'a Lead>,
    pub match_spans: Vec<&'a MatchSpan>,
    pub symptoms: Vec<&'a MatchSpan>,
    pub kinds: Vec<EffectKind>,
}

/// When something happened, seen from the failure. The nearest first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum When {
    AtTheFailure,
    Unknown,
    EarlierInTheTest,
    BeforeTheTest,
    AfterTheFailure,
    /// The test's clock cannot be aligned with the logs', so it may be any of these.
    OnAnotherClock,
}

impl Case<'_> {
    pub fn subject(&self) -> ObjectRef {
        ObjectRef::new("", "Test", "", &shorten(&self.test.name, 253))
    }

    pub fn cluster(&self) -> Option<&str> {
        self.claims.names_of(self.number).iter().copied().find(|name| self.context.is_cluster(name))
    }

    pub fn failure_link(&self) -> Link {
        let what = if self.test.status == TestStatus::Flaky { "The test's first attempt" } else { "The test" };
        let link = Link::new(self.failure.time, self.subject(), format!("{what} fails: {}", self.failure.message));
        Link { log: Some(self.failure.log.clone()), ..link }
    }

    pub fn claim(&self, names: &[String]) -> Claim {
        self.claims.on(self.number, names)
    }

    pub fn when(&self, first: Option<Timestamp>, last: Option<Timestamp>) -> When {
        let (Some(failed), Some(first)) = (self.failure.time, first) else { return When::Unknown };
        let start = self.test.start.unwrap_or_else(|| failed.saturating_sub(USUAL_LENGTH).unwrap_or(failed));
        match last {
            _ if self.context.evidence.clocks_differ => When::OnAnotherClock,
            _ if first.duration_since(failed) > SLACK => When::AfterTheFailure,
            Some(last) if last < start => When::BeforeTheTest,
            Some(last) if failed.duration_since(last) > JUST_BEFORE => When::EarlierInTheTest,
            _ => When::AtTheFailure,
        }
    }

    /// How well a lead fits, if it does. Lower is better.
    pub fn fit(&self, lead: &Lead) -> Option<impl Ord + use<>> {
        let claim = self.claim(&lead.names);
        let when = self.when(lead.first, lead.last);
        let steps = distance(&lead.effects, &self.kinds)?;
        let is_specific = self.kinds != [EffectKind::Anything];
        let is_direct = is_specific && steps == 0;
        let service = self.symptoms.iter().find_map(|span| symptom::service_in(span));
        let is_elsewhere =
            |service: &ObjectRef| !lead.pod_namespaces.is_empty() && !lead.pod_namespaces.contains(&service.namespace);
        if claim == Claim::Others || when >= When::BeforeTheTest || service.as_ref().is_some_and(is_elsewhere) {
            return None;
        }
        let is_young =
            lead.publish_after.zip(self.failure.time).is_some_and(|(publish_after, failed)| publish_after > failed);
        let is_anyones = claim == Claim::Shared && self.context.evidence.tests.len() > 1;
        let fits = match lead.weight {
            _ if lead.from_suite_output && !self.test.has_all_output(self.context.evidence) => false,
            _ if lead.from_clean_up => self.is_about_deleting(),
            Weight::During(kind) => {
                self.failed_during(kind, lead) && (service.is_some() || kind == EffectKind::MoveBroken)
            }
            // The test has waited for this very thing, and has given up.
            weight if is_young || weight == Weight::Young => {
                lead.basis == Basis::State && is_direct && lead.last.is_none()
            }
            _ if when == When::EarlierInTheTest => {
                lead.effects == [EffectKind::Anything]
                    || (lead.basis != Basis::Saved && if claim == Claim::Own { is_specific } else { is_direct })
            }
            // Some other spec's cluster is no explanation for a failure that could be anything.
            _ => {
                is_specific
                    || !is_anyones
                    || (lead.names.is_empty() && when == When::AtTheFailure)
                    || lead.effects == [EffectKind::Anything]
            }
        };
        fits.then(|| (!lead.is_named(), claim, lead.basis, when == When::EarlierInTheTest, lead.rank()))
    }

    pub fn is_about_deleting(&self) -> bool {
        self.kinds.contains(&EffectKind::DeletionBlocked)
            || (self.kinds == [EffectKind::Anything] && self.failure.message.to_lowercase().contains("delet"))
    }

    fn failed_during(&self, kind: EffectKind, lead: &Lead) -> bool {
        let shows =
            self.failure.match_spans.iter().filter_map(symptom::effects_of).any(|effects| effects.contains(&kind));
        let is_move = kind == EffectKind::MoveBroken;
        let Some((failed, happened)) = self.failure.time.zip(lead.first) else {
            // With no time to go by, it must not have been got over: the Cluster is still paused, or the log ends there.
            let is_paused = || {
                self.context
                    .paused
                    .iter()
                    .any(|name| lead.names.contains(name) || self.claims.names_of(self.number).contains(&&**name))
            };
            return shows && if is_move { is_paused() } else { lead.last.is_none() };
        };
        let recently = failed.saturating_sub(JUST_BEFORE).unwrap_or(failed);
        // Machines are deleted on purpose in the step before a move, but a Pod stays down for a while after it has crashed.
        shows && happened >= if is_move { self.failure.step.unwrap_or(recently) } else { recently }
    }
}
