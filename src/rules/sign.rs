//! Words of another program that point to a cause or show a symptom. `wordings` lists them, and `Scanner` finds them.

use jiff::SignedDuration;

use super::{Cause, EffectKind};
use crate::api::Confidence;

/// One thing that a program says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LogPattern {
    pub meaning: Strength,
    /// Literals of nine bytes or more, in any case, one of which must be on the line. None has a double quote, which logs escape in many ways.
    pub needles: &'static [&'static str],
    /// What the words mean, as a sentence with no full stop.
    pub says: &'static str,
    /// A regular expression that the statement must match too. The statement is the line, joined to its neighbours if it
    /// looks wrapped, with single spaces and with no backslash before a quote.
    pub with: Option<&'static str>,
    /// A regular expression that the statement must not match.
    pub unless: Option<&'static str>,
    /// How long a healthy run goes on saying this. Zero means never.
    pub normal_for: SignedDuration,
    /// A hint that makes its cause likely if a test fails in this way just after it.
    pub decides: Option<EffectKind>,
    /// A regular expression for the statements that identify the upstream bug whose fix the cause refers to.
    pub fixed_bug: Option<&'static str>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Strength {
    /// The words alone confirm the cause.
    Proves(&'static Cause),
    /// The words alone make the cause likely.
    Implies(&'static Cause),
    /// Healthy runs or other causes give the same words. They never name the cause, but put it first among the candidates.
    Hints(&'static Cause),
    /// Something has gone wrong. The candidates are the causes that can have these effects, and `next` says what would decide.
    Symptom { effects: &'static [EffectKind], next: &'static str },
}

impl Strength {
    /// Lower is more telling.
    pub fn rank(self) -> u8 {
        match self {
            Self::Proves(_) => 0,
            Self::Implies(_) => 1,
            Self::Hints(_) => 2,
            Self::Symptom { .. } => 3,
        }
    }

    /// The cause that the words name, and how surely.
    pub fn names(self) -> Option<(&'static Cause, Confidence)> {
        match self {
            Self::Proves(cause) => Some((cause, Confidence::Confirmed)),
            Self::Implies(cause) => Some((cause, Confidence::Likely)),
            Self::Hints(_) | Self::Symptom { .. } => None,
        }
    }
}

impl LogPattern {
    const fn new(meaning: Strength, needles: &'static [&'static str], says: &'static str) -> Self {
        Self {
            meaning,
            needles,
            says,
            with: None,
            unless: None,
            normal_for: SignedDuration::ZERO,
            decides: None,
            fixed_bug: None,
        }
    }

    pub(super) const fn proves(cause: &'static Cause, needles: &'static [&'static str], says: &'static str) -> Self {
        Self::new(Strength::Proves(cause), needles, says)
    }

    pub(super) const fn implies(cause: &'static Cause, needles: &'static [&'static str], says: &'static str) -> Self {
        Self::new(Strength::Implies(cause), needles, says)
    }

    pub(super) const fn hints(cause: &'static Cause, needles: &'static [&'static str], says: &'static str) -> Self {
        Self::new(Strength::Hints(cause), needles, says)
    }

    pub(super) const fn symptom(
        effects: &'static [EffectKind],
        needles: &'static [&'static str],
        says: &'static str,
        next: &'static str,
    ) -> Self {
        Self::new(Strength::Symptom { effects, next }, needles, says)
    }

    pub(super) const fn with(mut self, pattern: &'static str) -> Self {
        self.with = Some(pattern);
        self
    }

    pub(super) const fn unless(mut self, pattern: &'static str) -> Self {
        self.unless = Some(pattern);
        self
    }

    pub(super) const fn decides(mut self, symptom: EffectKind) -> Self {
        self.decides = Some(symptom);
        self
    }

    /// These words are those of the upstream bug whose fix the cause refers to.
    pub(super) const fn is_the_fixed_bug(self) -> Self {
        self.is_the_fixed_bug_with("")
    }

    pub(super) const fn is_the_fixed_bug_with(mut self, pattern: &'static str) -> Self {
        self.fixed_bug = Some(pattern);
        self
    }

    pub(super) const fn normal_for(mut self, seconds: i64) -> Self {
        self.normal_for = SignedDuration::from_secs(seconds);
        self
    }
}
