//! A match of a log pattern or of a custom rule, and the finding that it supports.

use std::sync::Arc;

use jiff::SignedDuration;

use super::log_pattern::Strength;
use crate::api::{Confidence, ObjectRef, Origin};
use crate::facts::logs::{error_signature, status_code};
use crate::rules::investigation::sentence;
use crate::rules::{CauseDescription, EffectKind, Finding, LogPattern, is_defect};

#[derive(Clone, Debug)]
pub(crate) enum Matched {
    BuiltIn(&'static LogPattern),
    Custom(Arc<CauseDescription>),
}

#[derive(Clone, Debug)]
pub(crate) struct PatternMatch {
    pub(crate) matched: Matched,
    /// Tells one pattern or custom rule from another.
    pub pattern_id: usize,
    /// The byte of the line at which the match begins.
    pub offset: usize,
    /// The text identifies the upstream bug whose fix the cause refers to.
    pub(crate) matches_fixed_upstream_bug: bool,
}

/// What an error message shows to be broken, where it does not say why.
#[derive(Clone, Copy)]
pub(crate) struct Symptom {
    pub effects: &'static [EffectKind],
    /// What to check next.
    pub advice: &'static str,
}

impl PatternMatch {
    pub fn is_custom(&self) -> bool {
        matches!(self.matched, Matched::Custom(_))
    }

    /// What the text means, as a sentence with no full stop.
    pub fn summary(&self) -> &str {
        match &self.matched {
            Matched::BuiltIn(pattern) => pattern.summary,
            Matched::Custom(cause) => cause.meaning.trim_end_matches('.'),
        }
    }

    /// How long a healthy run can go on printing this text.
    pub fn normal_for(&self) -> SignedDuration {
        match &self.matched {
            Matched::BuiltIn(pattern) => pattern.normal_for,
            Matched::Custom(_) => SignedDuration::ZERO,
        }
    }

    /// The name of the cause that the text points to, however weakly.
    pub fn cause(&self) -> Option<&str> {
        match &self.matched {
            Matched::Custom(cause) => Some(&cause.name),
            Matched::BuiltIn(pattern) => match pattern.strength {
                Strength::Proves(cause) | Strength::Implies(cause) | Strength::Hints(cause) => Some(cause.name),
                Strength::Symptom { .. } => None,
            },
        }
    }

    /// Whether the text proves a panic or a data race.
    pub fn shows_a_defect(&self) -> bool {
        self.names_its_cause() && self.cause().is_some_and(is_defect)
    }

    /// See the field of `LogPattern`.
    pub fn may_follow_another_fault(&self) -> bool {
        matches!(self.matched, Matched::BuiltIn(pattern) if pattern.may_follow_another_fault)
    }

    pub fn symptom(&self) -> Option<Symptom> {
        match self.matched {
            Matched::BuiltIn(&LogPattern { strength: Strength::Symptom { effects, next }, .. }) => {
                Some(Symptom { effects, advice: next })
            }
            _ => None,
        }
    }

    /// Whether the text is enough, by itself, to name its cause.
    pub(crate) fn names_its_cause(&self) -> bool {
        match self.matched {
            Matched::Custom(_) => true,
            Matched::BuiltIn(pattern) => matches!(pattern.strength, Strength::Proves(_) | Strength::Implies(_)),
        }
    }

    /// Lower is stronger evidence. A custom rule outranks every built-in pattern.
    pub(crate) fn rank(&self) -> u8 {
        match self.matched {
            Matched::Custom(_) => 0,
            Matched::BuiltIn(pattern) => match pattern.strength {
                Strength::Proves(_) => 1,
                Strength::Implies(_) => 2,
                Strength::Hints(_) => 3,
                Strength::Symptom { .. } => 4,
            },
        }
    }

    /// The finding that the text supports, with an empty chain. `frame` is the place in the source of a panic or a race.
    ///
    /// A symptom gives `None`. So does a hint, unless its pattern's `likely_if_test_fails_with`
    /// names a kind of test failure that would make the cause Likely.
    pub fn finding(&self, subject: ObjectRef, text: &str, frame: Option<&str>) -> Option<Finding> {
        let meaning = format!("{}.", self.summary());
        let mut finding = self.bare_finding(subject, format!("{} {meaning}", sentence(text)))?;
        finding.meaning = Some(meaning);
        finding.signature = match frame.and_then(|frame| frame.split(':').next()) {
            // A full disk is one fault whichever Pod reports it, but a server that refuses is not one that is down.
            _ if finding.origin == Some(Origin::Environment) => {
                text.split(' ').find_map(status_code).map(|code| format!("HTTP {code}")).unwrap_or_default()
            }
            Some(file) => format!("at {file}"),
            None => error_signature(text),
        };
        Some(finding)
    }

    fn bare_finding(&self, subject: ObjectRef, summary: String) -> Option<Finding> {
        let pattern = match &self.matched {
            Matched::Custom(cause) => return Some(Finding::custom(cause, subject, summary)),
            Matched::BuiltIn(pattern) => pattern,
        };
        let (cause, confidence, fault_only_if) = match pattern.strength {
            Strength::Proves(cause) => (cause, Confidence::Confirmed, None),
            Strength::Implies(cause) => (cause, Confidence::Likely, None),
            Strength::Hints(cause) => (cause, Confidence::Likely, Some(pattern.likely_if_test_fails_with?)),
            Strength::Symptom { .. } => return None,
        };
        Some(Finding {
            confidence,
            fault_only_if,
            matches_fixed_upstream_bug: self.matches_fixed_upstream_bug,
            ..Finding::new(cause, subject, summary)
        })
    }
}
