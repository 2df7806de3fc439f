//! Says in one sentence which order of events a plan brought about.

use super::Target;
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
            Action::Freeze(_, length) => overtaking(perturbation, fired, &trial.writes, target)
                .unwrap_or_else(|| format!("{length:#} pass after {}", fired.on)),
            _ => overtaking(perturbation, fired, &trial.writes, target)
                .unwrap_or_else(|| format!("the write is held up when {}", fired.on)),
        }
    };
    let clauses: Vec<_> =
        plan.perturbations.iter().zip(&trial.firings).map(clause).filter(|it| !it.is_empty()).collect();
    format!("It fails if {}.", clauses.join(", and "))
}

/// Finds what another writer did meanwhile, preferably to the same object.
fn overtaking(
    perturbation: &Perturbation,
    fired: &Firing,
    writes: &[Write],
    target: Option<&Target>,
) -> Option<String> {
    let length = perturbation.action.length().unwrap_or_default();
    let matching = writes.iter().filter(|write| perturbation.when.matches(write));
    let perturbed = matching.skip(perturbation.when.nth.unwrap_or(1) - 1).take(fired.times);
    let pairs = perturbed.flat_map(|held| {
        let is_meanwhile = move |other: &&Write| {
            other.user != held.user && other.time >= held.time && other.time.duration_since(held.time) <= length
        };
        writes.iter().filter(is_meanwhile).map(move |other| (held, other))
    });
    let (held, other) = pairs.min_by_key(|(held, other)| {
        let is_same_object = (&held.kind, &held.namespace, &held.name, held.cluster)
            == (&other.kind, &other.namespace, &other.name, other.cluster);
        let only_reports = !other.changes.is_empty() && other.changes.iter().all(|field| field.starts_with("status"));
        let undoes_it =
            other.verb == crate::plan::Verb::Delete || other.changes.iter().any(|field| held.changes.contains(field));
        (!is_same_object, !undoes_it, !target.is_some_and(|target| target.names(&other.kind)), only_reports)
    })?;
    let in_full = |write: &Write| match &write.changes[..] {
        [field] => format!("{write} ({field})"),
        _ => write.to_string(),
    };
    Some(match perturbation.action {
        Action::Freeze(..) => format!("{} after {}, and before the writer's next step", in_full(other), in_full(held)),
        _ => format!("{} before {}", in_full(other), in_full(held)),
    })
}
