//! Words of another program that point to a cause or show a symptom. `wordings` lists them, and `Scanner` finds them.

use jiff::SignedDuration;

use super::{Cause, EffectKind};

/// One thing that a program says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LogPattern {
    pub strength: Strength,
    /// Literals of nine bytes or more, in any case, one of which must be on the line. None has a double quote, which logs escape in many ways.
    pub literals: &'static [&'static str],
    /// What the words mean, as a sentence with no full stop.
    pub summary: &'static str,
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

impl LogPattern {
    const fn new(strength: Strength, literals: &'static [&'static str], summary: &'static str) -> Self {
        Self {
            strength,
            literals,
            summary,
            with: None,
            unless: None,
            normal_for: SignedDuration::ZERO,
            decides: None,
            fixed_bug: None,
        }
    }

    pub(super) const fn proves(
        cause: &'static Cause,
        literals: &'static [&'static str],
        summary: &'static str,
    ) -> Self {
        Self::new(Strength::Proves(cause), literals, summary)
    }

    pub(super) const fn implies(
        cause: &'static Cause,
        literals: &'static [&'static str],
        summary: &'static str,
    ) -> Self {
        Self::new(Strength::Implies(cause), literals, summary)
    }

    pub(super) const fn hints(cause: &'static Cause, literals: &'static [&'static str], summary: &'static str) -> Self {
        Self::new(Strength::Hints(cause), literals, summary)
    }

    pub(super) const fn symptom(
        effects: &'static [EffectKind],
        literals: &'static [&'static str],
        summary: &'static str,
        next: &'static str,
    ) -> Self {
        Self::new(Strength::Symptom { effects, next }, literals, summary)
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
