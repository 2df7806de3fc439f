//! The diagnoses from while deflake was watching the run: those that it saved, and those that replaying its recording gives.

use std::collections::HashMap;

use jiff::Timestamp;

use super::candidate::Candidate;
use super::run::Run;
use crate::api::{FlakeDiagnosis, REMEDIATED};
use crate::offline::parse::{ArtifactPath, Mentions};
use crate::rules::precedence::{has_as_much_evidence, supersedes};
use crate::rules::{Diagnosis, RuleSet};

pub(super) fn candidates(
    saved: Vec<FlakeDiagnosis>,
    replayed: Vec<Diagnosis>,
    run: &Run<'_>,
    rules: &RuleSet,
) -> Vec<Candidate> {
    let mut saved = newest_of_each(saved);
    for diagnosis in &mut saved {
        diagnosis.finding.possible_effects = rules.effects_of(&diagnosis.finding.cause);
    }
    merge(saved, replayed).into_iter().map(|diagnosis| candidate(diagnosis, run)).collect()
}

/// A log and a saved report may hold the same diagnosis at different ages.
fn newest_of_each(objects: Vec<FlakeDiagnosis>) -> Vec<Diagnosis> {
    let diagnoses: Vec<_> = objects.into_iter().map(Diagnosis::from_object).collect();
    let mut newest = HashMap::new();
    for diagnosis in &diagnoses {
        let time = newest.entry(diagnosis.name.clone()).or_default();
        *time = last_update(diagnosis).max(*time);
    }
    let is_newest = |diagnosis: &Diagnosis| {
        newest.get(&diagnosis.name) == Some(&last_update(diagnosis)) && newest.remove(&diagnosis.name).is_some()
    };
    diagnoses.into_iter().filter(is_newest).collect()
}

fn last_update(Diagnosis { history, .. }: &Diagnosis) -> (Option<Timestamp>, Option<Timestamp>) {
    (history.last_seen, history.conditions.iter().map(|condition| condition.last_transition_time).max())
}

/// Merges the saved diagnoses with those from the recording, in which the current rules may find more than was saved. Only a saved
/// diagnosis has the record of a repair, so its history stays.
fn merge(mut diagnoses: Vec<Diagnosis>, replayed: Vec<Diagnosis>) -> Vec<Diagnosis> {
    let is_replayed = |saved: &Diagnosis| replayed.iter().any(|new| new.name == saved.name);
    diagnoses.retain(|saved| is_replayed(saved) || !replayed.iter().any(|new| supersedes(new, saved)));
    for new in replayed {
        match diagnoses.iter_mut().find(|saved| saved.name == new.name) {
            Some(saved) if has_as_much_evidence(&new.finding, &saved.finding) => saved.finding = new.finding,
            Some(_) => {}
            None => diagnoses.push(new),
        }
    }
    diagnoses
}

fn candidate(diagnosis: Diagnosis, run: &Run<'_>) -> Candidate {
    // A kind cluster has no namespace, and is shared by all specs.
    let mentions = match &diagnosis.cluster {
        Some(cluster) if !cluster.namespace.is_empty() => {
            Mentions { cluster: Some(cluster.name.clone()), namespace: Some(cluster.namespace.clone()), object: None }
        }
        _ => Mentions::default(),
    };
    let was_prevented =
        diagnosis.history.condition(REMEDIATED).is_some_and(|condition| condition.reason == "Prevented");
    let mut candidate = Candidate::new(diagnosis, run.clusters_and_namespaces(&mentions, &ArtifactPath::default()));
    if was_prevented {
        candidate.effects.clear();
    }
    candidate
}
