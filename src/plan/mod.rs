//! Plans, which make a race happen. A plan is a short list of perturbations: things that Kubernetes allows to happen on a bad day,
//! each with a trigger. docs/plans.md describes the file.
//!
//! This module only holds and matches plans. `controller::perturb` carries them out, and `series` searches for them.

mod file;
#[cfg(test)]
mod tests;
mod wording;
mod write;

use std::collections::BTreeSet;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

pub(crate) use self::file::MAX_PLAN_FILE;
pub(crate) use self::write::{Write, changed_fields};

/// An API server gives a write 34 s in all, and a webhook at most 30 s.
pub(crate) const MAX_DELAY: SignedDuration = SignedDuration::from_secs(25);
/// Anything longer is an outage and no race, since suites wait for a few minutes.
const MAX_LENGTH: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Plan {
    pub perturbations: Vec<Perturbation>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Perturbation {
    pub when: Trigger,
    pub action: Action,
    /// How many times in a row it fires. `None` is once or, for a refusal with a length, as often as that allows.
    pub times: Option<usize>,
}

/// Selects writes or, with `node`, the start of a node's container. The strings other than `kind` and `changes` are patterns.
#[derive(Clone, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Trigger {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verb: Option<Verb>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// A field that the update changes, such as `metadata.finalizers` or `status`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<String>,
    /// Whether the object has a deletion timestamp already.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleting: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterRole>,
    /// The first match that fires, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nth: Option<usize>,
}

/// A patch is an update.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Verb {
    Create,
    Update,
    Delete,
}

/// Clusters get new names in every run, so a plan tells them apart by their role.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum ClusterRole {
    /// A kind cluster, or the one of `--kubeconfig`.
    Management,
    /// One that a Cluster object describes.
    Workload,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    Delay(SignedDuration),
    Refuse {
        code: u16,
        length: Option<SignedDuration>,
    },
    Freeze(Victim, SignedDuration),
    Restart(Victim),
    SlowBoot(SignedDuration),
    /// Removes the unused and unpinned images on the matching nodes, as the kubelet does when its disk fills.
    CollectImages {
        node: Option<String>,
    },
}

/// What is frozen or restarted.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Victim {
    /// The Pods of the service account that wrote or, for any other user, the wrapped command.
    Writer,
    Pods {
        namespace: String,
        name: String,
    },
    /// The wrapped command's processes whose program has a matching name.
    Processes(String),
}

pub(crate) fn glob_matches(pattern: Option<&str>, text: &str) -> bool {
    pattern.is_none_or(|pattern| WildMatch::new(pattern).matches(text))
}

impl Plan {
    /// The kinds whose writes can set it off.
    pub fn kinds(&self) -> BTreeSet<&str> {
        self.perturbations.iter().filter_map(|it| it.when.kind.as_deref()).collect()
    }
}

impl Trigger {
    pub fn matches(&self, write: &Write) -> bool {
        let is_within = |field: &str, outer: &str| {
            field.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.kind.as_ref() == Some(&write.kind)
            && self.verb.is_none_or(|verb| verb == write.verb)
            && self.cluster.is_none_or(|role| role == write.cluster)
            && self.deleting.is_none_or(|deleting| deleting == write.deleting)
            && self.changes.as_ref().is_none_or(|outer| write.changes.iter().any(|field| is_within(field, outer)))
            && glob_matches(self.user.as_deref(), &write.user)
            && glob_matches(self.namespace.as_deref(), &write.namespace)
            && glob_matches(self.name.as_deref(), &write.name)
    }

    pub fn matches_node(&self, name: &str, cluster: ClusterRole) -> bool {
        self.node.is_some()
            && glob_matches(self.node.as_deref(), name)
            && self.cluster.is_none_or(|role| role == cluster)
    }
}

impl Perturbation {
    /// Whether it fires at this match of its trigger, counted from 1. `since_first` is the time since it first fired.
    pub fn fires_at(&self, match_number: usize, since_first: SignedDuration) -> bool {
        let Some(earlier_firings) = match_number.checked_sub(self.when.nth.unwrap_or(1)) else { return false };
        match self.action {
            Action::Refuse { length: Some(length), .. } => {
                since_first < length && self.times.is_none_or(|times| earlier_firings < times)
            }
            _ => earlier_firings < self.times.unwrap_or(1),
        }
    }
}

impl Action {
    pub fn length(&self) -> Option<SignedDuration> {
        match *self {
            Self::Delay(length) | Self::Freeze(_, length) | Self::SlowBoot(length) => Some(length),
            Self::Refuse { length, .. } => length,
            Self::Restart(_) | Self::CollectImages { .. } => None,
        }
    }
}
