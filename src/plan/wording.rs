//! Says in words what a perturbation does.

use std::fmt;

use super::{Action, ClusterRole, Perturbation, Trigger, Verb, Victim};

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        })
    }
}

impl fmt::Display for Victim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Writer => f.write_str("the writer"),
            Self::Pods { namespace, name } => write!(f, "Pod {namespace}/{name}"),
            Self::Processes(name) => write!(f, "process {name}"),
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(node) = &self.node {
            write!(f, "the start of node {node}")?;
        } else {
            f.write_str(match self.verb {
                Some(Verb::Create) => "the creation of",
                Some(Verb::Update) => "an update of",
                Some(Verb::Delete) => "the deletion of",
                None => "a write to",
            })?;
            self.changes.iter().try_for_each(|field| write!(f, " {field} in"))?;
            write!(f, " {}", self.kind.as_deref().unwrap_or_default())?;
            match (&self.namespace, &self.name) {
                (Some(namespace), name) => write!(f, " {namespace}/{}", name.as_deref().unwrap_or("*"))?,
                (None, Some(name)) => write!(f, " {name}")?,
                (None, None) => {}
            }
            self.user.iter().try_for_each(|user| write!(f, " by {user}"))?;
            if self.deleting == Some(true) {
                f.write_str(" during its deletion")?;
            }
        }
        if self.cluster == Some(ClusterRole::Workload) {
            f.write_str(" in a workload cluster")?;
        }
        self.nth.iter().filter(|nth| **nth > 1).try_for_each(|nth| write!(f, " (match {nth})"))
    }
}

impl fmt::Display for Perturbation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let when = &self.when;
        match &self.action {
            Action::Delay(length) => write!(f, "Delay {when}, for {length:#}"),
            Action::Refuse { code, length: None } => write!(f, "Refuse {when}, with {code}"),
            Action::Refuse { code, length: Some(length) } => write!(f, "Refuse {when}, with {code} for {length:#}"),
            Action::Freeze(victim, length) => write!(f, "Freeze {victim} for {length:#} after {when}"),
            Action::Restart(victim) => write!(f, "Restart {victim} after {when}"),
            Action::SlowBoot(length) => write!(f, "Slow {when}, for {length:#}"),
            Action::CollectImages { node } => {
                write!(f, "Collect the unused images on {} at {when}", node.as_deref().unwrap_or("every node"))
            }
        }?;
        self.times.iter().filter(|times| **times > 1).try_for_each(|times| write!(f, ", up to {times} times"))
    }
}
