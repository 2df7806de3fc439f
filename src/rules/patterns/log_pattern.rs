//! Defines a log pattern: a message of another program that points to a cause or shows a symptom.
//! The files in `causes/` list the patterns, and `Scanner` matches them.

use jiff::SignedDuration;

use crate::rules::{Cause, EffectKind};

/// A message to look for in logs and in the status of objects, and what a match means.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LogPattern {
    pub strength: Strength,
    /// The line must contain one of these strings, ignoring case. They may not contain a double quote, which logs escape in many ways.
    pub literals: &'static [&'static str],
    /// What the message means, as a sentence with no full stop.
    pub summary: &'static str,
    /// A regular expression that the statement must also match. The statement is the line, joined to its neighbours if it
    /// looks wrapped, with runs of spaces collapsed and quotes unescaped.
    pub only_if: Option<&'static str>,
    /// A regular expression that the statement must not match.
    pub unless: Option<&'static str>,
    /// How long a healthy run can keep logging this message. Zero means that a healthy run never logs it.
    pub normal_for: SignedDuration,
    /// For a hint: its cause becomes Likely if a test fails with this effect just after the message.
    pub likely_if_test_fails_with: Option<EffectKind>,
    /// A regular expression for the statements that identify the exact upstream bug whose fix is in the cause's references.
    pub fixed_bug: Option<&'static str>,
    /// A retry after any other fault prints this message too, so it names its cause only if the logs show no earlier fault.
    pub may_follow_another_fault: bool,
}

/// How strongly a match points to a cause.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Strength {
    /// The message alone confirms the cause.
    Proves(&'static Cause),
    /// The message alone makes the cause likely.
    Implies(&'static Cause),
    /// Healthy runs or other causes produce the same message. It does not name the cause, but moves it to the top of the candidates.
    Hints(&'static Cause),
    /// The message shows a failure but not its cause. The candidates are the causes that can have these effects, and `next`
    /// tells the user what to check.
    Symptom { effects: &'static [EffectKind], next: &'static str },
}

impl LogPattern {
    const fn new(strength: Strength, literals: &'static [&'static str], summary: &'static str) -> Self {
        Self {
            strength,
            literals,
            summary,
            only_if: None,
            unless: None,
            normal_for: SignedDuration::ZERO,
            likely_if_test_fails_with: None,
            fixed_bug: None,
            may_follow_another_fault: false,
        }
    }

    pub(crate) const fn proves(
        cause: &'static Cause,
        literals: &'static [&'static str],
        summary: &'static str,
    ) -> Self {
        Self::new(Strength::Proves(cause), literals, summary)
    }

    pub(crate) const fn implies(
        cause: &'static Cause,
        literals: &'static [&'static str],
        summary: &'static str,
    ) -> Self {
        Self::new(Strength::Implies(cause), literals, summary)
    }

    pub(crate) const fn hints(cause: &'static Cause, literals: &'static [&'static str], summary: &'static str) -> Self {
        Self::new(Strength::Hints(cause), literals, summary)
    }

    pub(crate) const fn symptom(
        effects: &'static [EffectKind],
        literals: &'static [&'static str],
        summary: &'static str,
        next: &'static str,
    ) -> Self {
        Self::new(Strength::Symptom { effects, next }, literals, summary)
    }

    pub(crate) const fn only_if(mut self, pattern: &'static str) -> Self {
        self.only_if = Some(pattern);
        self
    }

    pub(crate) const fn may_follow_another_fault(mut self) -> Self {
        self.may_follow_another_fault = true;
        self
    }

    pub(crate) const fn unless(mut self, pattern: &'static str) -> Self {
        self.unless = Some(pattern);
        self
    }

    pub(crate) const fn likely_if_test_fails_with(mut self, symptom: EffectKind) -> Self {
        self.likely_if_test_fails_with = Some(symptom);
        self
    }

    /// Marks every match as the exact upstream bug whose fix is in the cause's references.
    pub(crate) const fn upstream_fix_applies(self) -> Self {
        self.upstream_fix_applies_if("")
    }

    /// Like `upstream_fix_applies`, but only for statements that also match this regular expression.
    pub(crate) const fn upstream_fix_applies_if(mut self, pattern: &'static str) -> Self {
        self.fixed_bug = Some(pattern);
        self
    }

    pub(crate) const fn normal_for(mut self, seconds: i64) -> Self {
        self.normal_for = SignedDuration::from_secs(seconds);
        self
    }
}
