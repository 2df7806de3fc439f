//! Joins the rules' findings to the symptoms that they explain.
//!
//! A diagnosis that is already published goes on explaining its symptoms when the evidence for it is gone, as it is after a restart.

mod object;
mod symptom;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

pub(crate) use self::object::kebab_case;
use self::symptom::Symptoms;
use crate::api::{Confidence, FlakeDiagnosis};
use crate::facts::ClusterId;
use crate::rules::{self, Attempt, Effect, Finding, Remedy, Scope};

/// A published diagnosis that is still active.
#[derive(Debug)]
pub(crate) struct Open<'a> {
    pub name: &'a str,
    pub cause: &'a str,
    /// `None` if it is Undetermined.
    pub confidence: Option<Confidence>,
    pub effects: &'a [Effect],
}

/// A fault that is there now.
#[derive(Debug)]
pub(crate) struct Found {
    pub object: FlakeDiagnosis,
    pub effects: Vec<Effect>,
    pub attempts: Vec<Attempt>,
    pub remedies: Vec<Remedy>,
    /// The end of its grace period.
    pub publish_after: Timestamp,
}

/// An open diagnosis that no rule finds any more, but whose symptoms last.
#[derive(Debug)]
pub(crate) struct Continued {
    pub name: String,
    pub cause: String,
    /// Those of the weaker findings that it stands in for.
    pub remedies: Vec<Remedy>,
}

#[derive(Debug, Default)]
pub(crate) struct Evaluation {
    pub found: Vec<Found>,
    pub continued: Vec<Continued>,
    /// Open Undetermined diagnoses whose symptoms now have a cause.
    pub superseded: Vec<String>,
    /// The watches were not current, so what is not found may still be there.
    pub partial: bool,
    /// The same, for Cluster API's objects alone.
    pub lacks_capi: bool,
}

impl Open<'_> {
    fn continued(&self, remedies: Vec<Remedy>) -> Continued {
        Continued { name: self.name.into(), cause: self.cause.into(), remedies }
    }
}

impl Found {
    pub fn new(cluster: &ClusterId, finding: Finding) -> Self {
        let object = object::build(cluster, &finding);
        let Finding { effects, attempts, remedies, publish_after, .. } = finding;
        Self { object, effects, attempts, remedies, publish_after }
    }
}

impl Evaluation {
    /// Each repair that is called for, after the name and the cause of its diagnosis.
    pub fn remedies(&self) -> impl Iterator<Item = (&str, &str, &Remedy)> {
        let found = self.found.iter().map(|found| (found.object.name(), &*found.object.spec.cause, &found.remedies));
        let continued = self.continued.iter().map(|old| (&*old.name, &*old.cause, &old.remedies));
        found
            .chain(continued)
            .flat_map(|(name, cause, remedies)| remedies.iter().map(move |remedy| (name, cause, remedy)))
    }

    /// For a wait that has timed out, which is proof enough that the state is not passing.
    pub fn without_grace(mut self) -> Self {
        self.found.iter_mut().for_each(|found| found.publish_after = Timestamp::MIN);
        self
    }
}

/// Diagnoses one cluster, over and over.
#[derive(Debug, Default)]
pub(crate) struct Diagnoser {
    last_explained: BTreeMap<Effect, Timestamp>,
    /// When each current finding was first found.
    first_found: BTreeMap<String, Timestamp>,
}

/// Diagnoses a cluster whose watches are not current. The guards go on denying writes in it.
pub(crate) fn evaluate_unsynced(scope: &Scope<'_>) -> Evaluation {
    partial(scope, rules::check_unsynced(scope).into_iter().chain(rules::check_denials(scope)))
}

/// Diagnoses only the writes that a guard has objected to.
pub(crate) fn evaluate_denials(scope: &Scope<'_>) -> Evaluation {
    partial(scope, rules::check_denials(scope))
}

fn partial(scope: &Scope<'_>, findings: impl Iterator<Item = Finding>) -> Evaluation {
    let found = findings.map(|finding| Found::new(scope.id, finding));
    Evaluation { found: found.collect(), partial: true, ..Evaluation::default() }
}

impl Diagnoser {
    pub fn evaluate(&mut self, scope: &Scope<'_>, open: &[Open<'_>]) -> Evaluation {
        let name = |finding: &Finding| object::name(scope.id, finding);
        let mut symptoms = Symptoms::collect(scope);
        let mut findings = rules::check(scope);
        let mut evaluation = Evaluation { lacks_capi: !scope.facts.capi.is_synced(), ..Evaluation::default() };

        let names: BTreeSet<_> = findings.iter().map(name).collect();
        for old in open.iter().filter(|old| old.confidence.is_some() && !names.contains(old.name)) {
            let covers = |finding: &Finding| {
                !finding.effects.is_empty() && finding.effects.iter().all(|effect| old.effects.contains(effect))
            };
            // Less evidence than before is no reason to name a second cause for the same thing.
            let weaker =
                findings.extract_if(.., |finding| covers(finding) && Some(finding.confidence) <= old.confidence);
            let remedies = weaker.flat_map(|finding| finding.remedies).collect();
            if symptoms.follow_from(old.effects) && !findings.iter().any(covers) {
                symptoms.absorb(old.effects);
                evaluation.continued.push(old.continued(remedies));
            }
        }
        for finding in &mut findings {
            finding.chain.extend(symptoms.absorb(&finding.effects));
        }

        self.last_explained.retain(|effect, _| symptoms.follow_from(std::slice::from_ref(effect)));
        self.last_explained.extend(symptoms.explained().map(|effect| (effect, scope.now)));
        findings.extend(symptoms.undetermined(&self.last_explained));

        let earlier = std::mem::take(&mut self.first_found);
        for finding in findings {
            let min_duration = finding.min_duration;
            let mut found = Found::new(scope.id, finding);
            let first = earlier.get(found.object.name()).copied().unwrap_or(scope.now);
            self.first_found.insert(found.object.name().into(), first);
            found.publish_after = found.publish_after.max(first.saturating_add(min_duration).unwrap_or(first));
            evaluation.found.push(found);
        }
        // A cause that is not yet published may never be, and then nothing would be left.
        let awaits_a_cause = evaluation.found.iter().any(|found| {
            found.publish_after > scope.now
                && found.object.status().origin.is_some()
                && symptoms.follow_from(&found.effects)
        });
        let unfound = open.iter().filter(|old| old.confidence.is_none() && !self.first_found.contains_key(old.name));
        for old in unfound.filter(|old| symptoms.follow_from(old.effects)) {
            if awaits_a_cause {
                evaluation.continued.push(old.continued(Vec::new()));
            } else {
                evaluation.superseded.push(old.name.into());
            }
        }
        evaluation
    }
}
