//! Defines a cause: the name that a diagnosis carries, and the documentation that goes with the name.

use super::EffectKind;
use crate::api::{Origin, Reference};

/// Upstream issues and pull requests, each as its URL and the first releases that contain its fix.
pub(crate) type References = &'static [(&'static str, &'static [&'static str])];

/// A built-in cause. `deflake explain` and docs/causes.md print this text.
#[derive(Debug)]
pub(crate) struct Cause {
    pub name: &'static str,
    pub origin: Option<Origin>,
    /// What has gone wrong, in one sentence.
    pub meaning: &'static str,
    /// What must be seen before deflake names this cause.
    pub evidence: &'static str,
    /// What deflake does about the fault.
    pub action: &'static str,
    /// What the user should do.
    pub advice: &'static str,
    /// Related upstream issues. A diagnosis names the releases with a fix only if its evidence identifies that exact bug.
    pub references: References,
    /// The effects that this cause can have.
    pub effects: &'static [EffectKind],
}

pub(crate) static UNDETERMINED: Cause = Cause {
    name: "Undetermined",
    origin: None,
    meaning: "A test has failed, an object has stalled or a symptom has lasted, and no rule has a name for the reason.",
    evidence: "A Cluster or a followed object that is not ready has made no progress for --stall-after, a machine has failed to bootstrap for 60 s, a Pod \
               has failed to pull its image for 60 s, or a webhook has had Pods but no ready endpoint for 3 min, and no other cause \
               explains it. The diagnosis is withdrawn if a cause turns up. In artifacts, a test has failed or an error is still \
               being logged, and nothing explains it.",
    action: "None.",
    advice: "The summary has the reason, or else what is stuck. The evidence has what else was wrong on the way there.",
    references: &[],
    effects: &[],
};

/// A built-in or custom cause. Unlike `Cause`, it owns its text, which may come from a rule file.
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
    let to_reference = |(url, fixed_in): &(&str, &[&str])| Reference {
        url: (*url).into(),
        fixed_in: fixed_in.iter().map(ToString::to_string).collect(),
    };
    references.iter().map(to_reference).collect()
}

/// Whether the text that a user typed is this cause's name, ignoring case, hyphens and underscores.
pub(crate) fn is_same_cause(typed: &str, name: &str) -> bool {
    typed.replace(['-', '_'], "").eq_ignore_ascii_case(name)
}
