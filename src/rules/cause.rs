//! A cause: the name that a diagnosis carries, and its documentation.

use super::EffectKind;
use crate::api::{Origin, Reference};

/// Upstream reports, each as its URL and the releases that first have its fix.
pub(crate) type References = &'static [(&'static str, &'static [&'static str])];

/// A built-in cause. `deflake explain` and docs/causes.md print this text.
#[derive(Debug)]
pub(crate) struct Cause {
    pub name: &'static str,
    pub origin: Option<Origin>,
    /// One sentence.
    pub meaning: &'static str,
    /// What must be seen before deflake names this cause.
    pub evidence: &'static str,
    /// What deflake does about it.
    pub action: &'static str,
    /// What the reader should do.
    pub advice: &'static str,
    /// Upstream reports, each with the releases that first have its fix. A diagnosis names those releases only if its evidence
    /// identifies that bug.
    pub references: References,
    /// The kinds of effect that it can have, which make it a candidate for an unexplained symptom.
    pub effects: &'static [EffectKind],
}

pub(crate) static UNDETERMINED: Cause = Cause {
    name: "Undetermined",
    origin: None,
    meaning: "A symptom has lasted longer than it does in a healthy run, and the evidence does not decide its cause.",
    evidence: "A Pod has failed to pull its image for 60 s, or a webhook has had Pods but no ready endpoint for 3 min, and no other \
               cause explains it. The diagnosis is withdrawn if later evidence does. In artifacts, a test has failed or an error \
               is still being logged, and nothing explains it.",
    action: "None.",
    advice: "Read the diagnosis: it lists the candidates, and says what would decide between them.",
    references: &[],
    effects: &[],
};

/// The same as a `Cause`, but with text of its own, because a rule file can define it.
#[derive(Clone, Debug)]
pub(crate) struct CauseDescription {
    pub name: String,
    pub origin: Option<Origin>,
    pub meaning: String,
    pub evidence: &'static str,
    pub action: &'static str,
    pub advice: String,
    pub references: Vec<Reference>,
    pub effects: &'static [EffectKind],
}

impl From<&Cause> for CauseDescription {
    fn from(cause: &Cause) -> Self {
        Self {
            name: cause.name.into(),
            origin: cause.origin,
            meaning: cause.meaning.into(),
            evidence: cause.evidence,
            action: cause.action,
            advice: cause.advice.into(),
            references: owned_references(cause.references),
            effects: cause.effects,
        }
    }
}

pub(crate) fn owned_references(references: References) -> Vec<Reference> {
    let owned = |(url, fixed_in): &(&str, &[&str])| Reference {
        url: (*url).into(),
        fixed_in: fixed_in.iter().map(ToString::to_string).collect(),
    };
    references.iter().map(owned).collect()
}

/// Whether the user means this cause. Case, hyphens and underscores do not matter.
pub(crate) fn is_same_cause(typed: &str, name: &str) -> bool {
    typed.replace(['-', '_'], "").eq_ignore_ascii_case(name)
}
