//! Says in one sentence which order of events a plan brought about.

use super::Target;
use super::suspects::meanwhile;
use super::trial::Trial;
use crate::api::Firing;
use crate::plan::{Action, Perturbation, Plan, Write};

pub(super) fn sentence(plan: &Plan, trial: &Trial, target: Option<&Target>) -> String {
    let clause = |(perturbation, fired): (&Perturbation, &Option<Firing>)| {
        let Some(fired) = fired else { return String::new() };
        match perturbation.action {
            Action::Restart(ref victim) => format!("{victim} restarts right after {}", fired.on),
            Action::SlowBoot(length) => format!("{}, and is slow for {length:#}", fired.on),
            Action::CollectImages { .. } => format!("the kubelet collects images before {}", fired.on),
            Action::Refuse { length: None, .. } => format!("the API server returns an error when {}", fired.on),
            Action::Refuse { length: Some(length), .. } => {
                format!("the API server returns errors for {length:#} when {}", fired.on)
            }
            Action::Freeze(_, length) => overtaking(perturbation, fired, &trial.writes, target)
                .unwrap_or_else(|| format!("{length:#} pass after {}", fired.on)),
            Action::Delay(_) => overtaking(perturbation, fired, &trial.writes, target)
                .unwrap_or_else(|| format!("the write is held up when {}", fired.on)),
        }
    };
    let clauses: Vec<_> =
        plan.perturbations.iter().zip(&trial.firings).map(clause).filter(|it| !it.is_empty()).collect();
    format!("It fails if {}.", clauses.join(", and "))
}

/// Finds what else was written meanwhile, preferably to the same object.
fn overtaking(
    perturbation: &Perturbation,
    fired: &Firing,
    writes: &[Write],
    target: Option<&Target>,
) -> Option<String> {
    let (held, other) = meanwhile(perturbation, fired, writes).min_by_key(|(held, other)| {
        let is_same_object = held.object() == other.object();
        let only_reports = !other.changes.is_empty() && other.changes.iter().all(|field| field.starts_with("status"));
        let undoes_it =
            other.verb == crate::plan::Verb::Delete || other.changes.iter().any(|field| held.changes.contains(field));
        (!is_same_object, !undoes_it, !target.is_some_and(|target| target.names(&other.kind)), only_reports)
    })?;
    let in_full = |write: &Write| {
        let shared = write.changes.iter().find(|field| held.changes.contains(field) && other.changes.contains(field));
        let field = shared.or(write.changes.first().filter(|_| write.changes.len() == 1));
        // Two programs can share a user.
        let manager = write.manager.as_ref().filter(|_| held.user == other.user).map(|name| format!("as {name}"));
        let details: Vec<_> = field.cloned().into_iter().chain(manager).collect();
        if details.is_empty() { write.to_string() } else { format!("{write} ({})", details.join(", ")) }
    };
    Some(match perturbation.action {
        Action::Freeze(..) => format!("{} after {}, and before the writer's next step", in_full(other), in_full(held)),
        _ => format!("{} before {}", in_full(other), in_full(held)),
    })
}
