//! A finding: one fault with its evidence, as a rule reports it.

use std::borrow::Cow;

use jiff::{SignedDuration, Timestamp};

use super::cause::owned_references;
use super::{Attempt, Cause, CauseDescription, Effect, EffectKind, Remedy, UNDETERMINED};
use crate::api::{Confidence, EvidenceItem, Link, MAX_CANDIDATES, ObjectRef, Origin, Reference};
use crate::facts::ClusterId;

/// What a finding on a finished run rests on, the most reliable first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum EvidenceSource {
    /// deflake watched the run, and saved the diagnosis or recorded the observations behind it.
    Watched,
    /// The state of objects and nodes.
    ObjectState,
    /// An error message that matches a log pattern.
    LogPattern,
}

#[derive(Clone, Debug)]
pub(crate) struct Finding {
    /// The name of the cause.
    pub cause: Cow<'static, str>,
    /// `None` if the cause is Undetermined.
    pub origin: Option<Origin>,
    pub confidence: Confidence,
    pub source: EvidenceSource,

    /// The cluster that has the fault, if that is not the one whose facts show it.
    pub cluster: Option<ClusterId>,
    /// The object that stays the same while the fault lasts. It is part of the diagnosis's name.
    pub subject: ObjectRef,
    /// Set if each occurrence on the subject gets a diagnosis of its own. It is the time that identifies this one.
    pub occurrence: Option<Timestamp>,
    /// The namespace that a log line gives for a subject that has none. It helps to attribute the finding to a test.
    pub logged_namespace: Option<String>,

    pub summary: String,
    /// If a log pattern names the cause, the sentence that says what its text means. It ends the summary.
    pub meaning: Option<String>,
    /// What tells this fault from others of the same cause, if the cause and the subject do not.
    pub signature: String,
    /// The evidence, from the root cause on. The evaluator appends the symptoms that follow from `effects`.
    pub chain: Vec<Link>,
    /// What was found about a failed test or a stalled Cluster without any rule.
    pub evidence: Vec<EvidenceItem>,
    /// The other causes that something in this run points to.
    pub candidates: Vec<String>,
    pub advice: Cow<'static, str>,
    pub references: Vec<Reference>,
    /// The evidence identifies the upstream bug whose fix the references name. If not, they are shown without releases.
    pub matches_fixed_upstream_bug: bool,

    /// What the fault is known to have broken.
    pub effects: Vec<Effect>,
    /// The kinds of thing that its cause can break.
    pub possible_effects: &'static [EffectKind],
    /// If set, this finding is dropped when other findings explain all of its effects, because those are closer to the root cause.
    pub yields_to_deeper_cause: bool,
    /// Healthy runs show the same evidence, so it is a fault only if a test fails in this way at that moment.
    pub fault_only_if: Option<EffectKind>,

    /// The end of the grace period.
    pub grace_ends_at: Timestamp,
    /// A grace period that starts when deflake first finds the fault, for a state whose start no object records.
    pub grace_period: SignedDuration,

    /// The actions that deflake has already taken against this fault, or in observe mode would have taken.
    pub attempts: Vec<Attempt>,
    /// The repairs that would be safe now.
    pub remedies: Vec<Remedy>,
}

impl Finding {
    /// A confirmed finding with no grace period, and with its cause's general advice.
    pub fn new(cause: &Cause, subject: ObjectRef, summary: String) -> Self {
        Self {
            cause: cause.name.into(),
            origin: cause.origin,
            confidence: Confidence::Confirmed,
            source: EvidenceSource::ObjectState,
            cluster: None,
            subject,
            occurrence: None,
            logged_namespace: None,
            summary,
            meaning: None,
            signature: String::new(),
            chain: Vec::new(),
            evidence: Vec::new(),
            candidates: Vec::new(),
            advice: cause.advice.into(),
            references: owned_references(cause.references),
            matches_fixed_upstream_bug: false,
            effects: Vec::new(),
            possible_effects: cause.effects,
            yields_to_deeper_cause: false,
            fault_only_if: None,
            grace_ends_at: Timestamp::MIN,
            grace_period: SignedDuration::ZERO,
            attempts: Vec::new(),
            remedies: Vec::new(),
        }
    }

    /// As `new`, for a cause from a rule file.
    pub(super) fn custom(cause: &CauseDescription, subject: ObjectRef, summary: String) -> Self {
        Self {
            cause: cause.name.clone().into(),
            origin: cause.origin,
            advice: cause.advice.clone().into(),
            references: cause.references.clone(),
            possible_effects: cause.effects,
            ..Self::new(&UNDETERMINED, subject, summary)
        }
    }

    /// A symptom with no known cause. The advice says what to check next.
    pub fn undetermined(subject: ObjectRef, summary: String, advice: &str) -> Self {
        Self {
            confidence: Confidence::Likely,
            advice: advice.to_owned().into(),
            ..Self::new(&UNDETERMINED, subject, summary)
        }
    }

    /// Puts these causes before the other candidates, and keeps the first few.
    pub fn add_candidates_first(&mut self, mut causes: Vec<String>) {
        self.candidates.retain(|known| !causes.contains(known));
        causes.append(&mut self.candidates);
        causes.truncate(MAX_CANDIDATES);
        self.candidates = causes;
    }

    /// Whether it has a cause other than Undetermined.
    pub fn has_known_cause(&self) -> bool {
        self.origin.is_some()
    }

    /// The kinds of thing that this fault can have broken. With no cause to go by, those are only the ones that were seen.
    pub fn effect_kinds(&self) -> Vec<EffectKind> {
        if self.has_known_cause() {
            return self.possible_effects.to_vec();
        }
        let mut kinds: Vec<_> = self.effects.iter().map(Effect::kind).collect();
        kinds.dedup();
        kinds
    }
}
