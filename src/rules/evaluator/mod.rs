//! One evaluation of one cluster: runs the rules, and links their findings to the symptoms that they explain.
//!
//! A diagnosis that is already published goes on explaining its symptoms when the evidence for it is gone, as it is after a restart.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::Timestamp;

use super::precedence::{accounts_for, drop_those_with_a_deeper_cause};
use super::rule_set::{check_denials, check_without_watches};
use super::stalls::{RecentInvestigations, Stalls};
use super::symptoms::Symptoms;
use super::{Diagnosis, Effect, Finding, Remedy, RuleSet, Scope};
use crate::api::Confidence;
use crate::facts::NamespacedName;

/// A published diagnosis whose fault is still there.
#[derive(Debug)]
pub(super) struct ActiveDiagnosis<'a> {
    pub name: &'a str,
    pub cause: &'a str,
    /// `None` if the cause is Undetermined.
    pub confidence: Option<Confidence>,
    pub effects: &'a [Effect],
}

/// An active diagnosis that no rule finds any more, but whose symptoms last.
#[derive(Debug)]
pub(super) struct CarriedOver {
    pub name: String,
    pub cause: String,
    /// The repairs proposed by findings that were dropped in favour of this diagnosis.
    pub remedies: Vec<Remedy>,
}

#[derive(Debug, Default)]
pub(super) struct Evaluation {
    /// The faults that are there now, whether or not their grace periods have ended.
    pub found: Vec<Diagnosis>,
    pub assumed_still_active: Vec<CarriedOver>,
    /// The names of active Undetermined diagnoses whose symptoms now have a cause.
    pub superseded: Vec<String>,
    /// The watches were not synced, so a fault that was not found may still be there.
    pub is_partial: bool,
    /// The watches of Cluster API's objects were not synced, so a fault in those objects may still be there although it was not found.
    pub capi_unsynced: bool,
    /// The Clusters whose evidence is in a diagnosis. Their logs are worth reading.
    pub clusters_with_evidence: BTreeSet<NamespacedName>,
    /// Another object has been stuck for a while, so the logs on this cluster's own nodes are worth reading too.
    pub needs_node_logs: bool,
}

impl ActiveDiagnosis<'_> {
    fn carry_over(&self, remedies: Vec<Remedy>) -> CarriedOver {
        CarriedOver { name: self.name.into(), cause: self.cause.into(), remedies }
    }
}

impl Evaluation {
    /// Evaluates a cluster whose watches are not synced. The guards go on denying writes in it.
    pub fn without_watches(scope: &Scope<'_>) -> Self {
        let mut findings = check_without_watches(scope);
        findings.extend(check_denials(scope));
        Self::partial(scope, findings)
    }

    /// Reports only the writes that a guard denied.
    pub fn of_denials(scope: &Scope<'_>) -> Self {
        Self::partial(scope, check_denials(scope))
    }

    fn partial(scope: &Scope<'_>, findings: Vec<Finding>) -> Self {
        Self { found: named(scope, findings), is_partial: true, ..Self::default() }
    }
}

/// Turns each finding into a diagnosis, which gives it its name.
fn named(scope: &Scope<'_>, findings: Vec<Finding>) -> Vec<Diagnosis> {
    findings.into_iter().map(|finding| Diagnosis::new(scope.id, finding)).collect()
}

/// Evaluates one cluster again and again, and remembers when each grace period began.
#[derive(Debug, Default)]
pub(super) struct Evaluator {
    /// When each current symptom last had an explanation.
    last_explained: BTreeMap<Effect, Timestamp>,
    /// When each current fault was first found, by the name of its diagnosis.
    first_found: HashMap<String, Timestamp>,
    investigations: RecentInvestigations,
}

impl Evaluator {
    pub fn evaluate(&mut self, rules: &RuleSet, scope: &Scope<'_>, active: &[ActiveDiagnosis<'_>]) -> Evaluation {
        let mut findings = rules.check(scope);
        drop_those_with_a_deeper_cause(&mut findings);
        let mut evaluation = Evaluation {
            found: named(scope, findings),
            capi_unsynced: !scope.facts.capi.is_synced(),
            ..Evaluation::default()
        };

        let mut symptoms = Symptoms::collect(scope);
        carry_over_with_known_cause(&mut evaluation, &mut symptoms, active);
        for Diagnosis { finding, .. } in &mut evaluation.found {
            finding.chain.extend(symptoms.explain_by(&finding.effects));
        }
        self.last_explained.retain(|effect, _| symptoms.follow_from(std::slice::from_ref(effect)));
        self.last_explained.extend(symptoms.explained().map(|effect| (effect, scope.now)));
        evaluation.found.extend(named(scope, symptoms.undetermined(&self.last_explained)));

        self.apply_grace_periods(&mut evaluation.found, scope.now);
        Stalls { evaluation: &mut evaluation, rules, scope, active, recent: &mut self.investigations }.report();
        cite_dumped_objects(&mut evaluation.found, scope);
        self.withdraw_undetermined(&mut evaluation, &symptoms, active, scope.now);
        evaluation
    }

    /// Holds back each finding until it has been found, in every evaluation, for as long as its rule asks.
    fn apply_grace_periods(&mut self, found: &mut [Diagnosis], now: Timestamp) {
        let mut earlier = std::mem::take(&mut self.first_found);
        for Diagnosis { name, finding, .. } in found {
            let (name, first) = earlier.remove_entry(name).unwrap_or_else(|| (name.clone(), now));
            let first = *self.first_found.entry(name).or_insert(first);
            if !finding.grace_period.is_zero() {
                let lasted_long_enough = first.saturating_add(finding.grace_period).unwrap_or(first);
                finding.grace_ends_at = finding.grace_ends_at.max(lasted_long_enough);
            }
        }
    }

    /// Supersedes the active Undetermined diagnoses whose symptoms now have a cause.
    fn withdraw_undetermined(
        &self,
        evaluation: &mut Evaluation,
        symptoms: &Symptoms<'_>,
        active: &[ActiveDiagnosis<'_>],
        now: Timestamp,
    ) {
        // A cause that is still in its grace period may never be published, and the symptom would then have no diagnosis.
        let cause_is_pending = evaluation.found.iter().any(|Diagnosis { finding, .. }| {
            finding.grace_ends_at > now && finding.has_known_cause() && symptoms.follow_from(&finding.effects)
        });
        for old in active {
            let is_found_again = self.first_found.contains_key(old.name);
            if old.confidence.is_some() || is_found_again || !symptoms.follow_from(old.effects) {
                continue;
            }
            if cause_is_pending {
                evaluation.assumed_still_active.push(old.carry_over(Vec::new()));
            } else {
                evaluation.superseded.push(old.name.into());
            }
        }
    }
}

/// Keeps the active diagnoses that have a known cause and that no rule finds any more, as long as their symptoms last.
fn carry_over_with_known_cause(
    evaluation: &mut Evaluation,
    symptoms: &mut Symptoms<'_>,
    active: &[ActiveDiagnosis<'_>],
) {
    let found: HashSet<_> = evaluation.found.iter().map(|diagnosis| diagnosis.name.as_str()).collect();
    let not_found: Vec<_> = active.iter().filter(|old| old.confidence.is_some() && !found.contains(old.name)).collect();
    for old in not_found {
        // Less evidence than before is no reason to name a second cause for the same symptoms.
        let is_weaker = |new: &mut Diagnosis| {
            accounts_for(old.effects, &new.finding) && Some(new.finding.confidence) <= old.confidence
        };
        let remedies = evaluation.found.extract_if(.., is_weaker).flat_map(|weaker| weaker.finding.remedies).collect();
        let is_replaced = evaluation.found.iter().any(|stronger| accounts_for(old.effects, &stronger.finding));
        if symptoms.follow_from(old.effects) && !is_replaced {
            symptoms.explain_by(old.effects);
            evaluation.assumed_still_active.push(old.carry_over(remedies));
        }
    }
}

/// In artifacts, gives each link that cites no log line the file and line of its object.
fn cite_dumped_objects(found: &mut [Diagnosis], scope: &Scope<'_>) {
    for link in found.iter_mut().flat_map(|diagnosis| &mut diagnosis.finding.chain) {
        if let (None, Some(object)) = (&link.log, &link.object_ref) {
            link.log = scope.facts.dump_of(object);
        }
    }
}
