//! The one engine behind every command. Observations and times go in, and diagnoses come out.
//!
//! The controller drives it from watches, and `diagnose` from artifacts or a recording. The same steps give the same diagnoses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::evaluator::{Evaluation, Evaluator};
use super::policy::DEFAULT_STALL_AFTER;
use super::recording::{Recorder, Step};
use super::stalls::{GivingUp, has_stopped_answering};
use super::{Diagnosis, DiagnosisTracker, Finding, Remedy, RuleSet, Scope, is_same_cause};
use crate::facts::{ClusterId, NamespacedName, Observation, World};

#[derive(Clone, Debug)]
pub(crate) struct EngineOptions {
    pub stall_after: SignedDuration,
    /// The causes that the user has turned off, as they were typed.
    pub causes_off: Vec<String>,
    /// Whether `deflake wait webhooks` is running. A webhook that has no Pod then counts as a fault.
    pub awaits_webhooks: bool,
}

impl Default for EngineOptions {
    fn default() -> Self {
        Self { stall_after: DEFAULT_STALL_AFTER, causes_off: Vec::new(), awaits_webhooks: false }
    }
}

/// A repair that an active diagnosis calls for.
#[derive(Debug, PartialEq)]
pub(crate) struct ProposedRepair {
    pub diagnosis: String,
    pub cause: String,
    pub remedy: Remedy,
}

pub(crate) struct Engine {
    pub tracker: DiagnosisTracker,
    /// If set, it gets every step that the engine takes.
    pub recorder: Option<Recorder>,
    rules: Arc<RuleSet>,
    options: EngineOptions,
    world: World,
    /// Whether an observation since the last `join` may have changed which clusters, nodes or webhooks there are.
    needs_join: bool,
    evaluators: BTreeMap<ClusterId, Evaluator>,
    /// By management cluster, the Clusters whose evidence was in a diagnosis at its last evaluation.
    clusters_with_evidence: BTreeMap<ClusterId, BTreeSet<NamespacedName>>,
    /// The clusters in which a followed object was stuck at their last evaluation.
    with_stuck_objects: BTreeSet<ClusterId>,
    ignores_grace_periods: bool,
    giving_up: GivingUp,
}

impl Engine {
    pub fn new(rules: Arc<RuleSet>, options: EngineOptions, tracker: DiagnosisTracker) -> Self {
        Self {
            tracker,
            recorder: None,
            rules,
            options,
            world: World::default(),
            needs_join: false,
            evaluators: BTreeMap::new(),
            clusters_with_evidence: BTreeMap::new(),
            with_stuck_objects: BTreeSet::new(),
            ignores_grace_periods: false,
            giving_up: GivingUp::default(),
        }
    }

    pub fn world(&self) -> &World {
        &self.world
    }

    pub fn into_diagnoses_and_world(self) -> (Vec<(ClusterId, Diagnosis)>, World) {
        (self.tracker.into_diagnoses(), self.world)
    }

    pub fn options(&self) -> &EngineOptions {
        &self.options
    }

    /// The Clusters in this management cluster that are stalled or broken, and whose logs would add to their evidence.
    pub fn clusters_with_evidence<'a>(&'a self, manager: &'a ClusterId) -> impl Iterator<Item = &'a NamespacedName> {
        let reported = self.clusters_with_evidence.get(manager).into_iter().flatten();
        reported.chain(self.giving_up.suspects_in(manager)).collect::<BTreeSet<_>>().into_iter()
    }

    /// Why the suite cannot pass any more, if that is so. Call it every few seconds, since a reason has to last.
    pub fn reason_to_give_up(&mut self, now: Timestamp) -> Option<String> {
        self.giving_up.check(&self.world, self.tracker.published(), &self.rules, now)
    }

    /// Whether the logs on the cluster's own nodes would add to the evidence on one of its objects.
    pub fn needs_node_logs(&self, id: &ClusterId) -> bool {
        self.with_stuck_objects.contains(id)
    }

    pub fn observe(&mut self, observation: Observation) {
        self.record(&Step::Observe(&observation));
        self.needs_join |= observation.update.is_structural();
        self.world.observe(observation);
    }

    /// Copies into each cluster's facts what its management cluster knows about it. `evaluate` does this too.
    pub fn join(&mut self) {
        if self.needs_join {
            self.record(&Step::Join);
            self.world.join();
            self.evaluators.retain(|id, _| self.world.clusters.contains_key(id));
            self.clusters_with_evidence.retain(|id, _| self.world.clusters.contains_key(id));
            self.needs_join = false;
        }
    }

    /// Runs the rules on one cluster, updates the diagnoses, and returns the repairs that they call for.
    pub fn evaluate(&mut self, id: &ClusterId, now: Timestamp) -> Vec<ProposedRepair> {
        self.join();
        self.record(&Step::Evaluate(now, id.clone()));
        let Some(mut evaluation) = self.run_rules(id, now) else { return Vec::new() };
        // The causes that are turned off are dropped only after the rules have run. Such a cause must still explain its symptoms, or they
        // would be reported as Undetermined.
        evaluation.found.retain(|found| !self.is_off(&found.finding.cause));
        if self.ignores_grace_periods {
            evaluation.found.iter_mut().for_each(|found| found.finding.grace_ends_at = Timestamp::MIN);
        }

        self.clusters_with_evidence.insert(id.clone(), std::mem::take(&mut evaluation.clusters_with_evidence));
        self.with_stuck_objects.retain(|other| other != id && self.world.clusters.contains_key(other));
        self.with_stuck_objects.extend(evaluation.needs_node_logs.then(|| id.clone()));
        let mut repairs = proposed_repairs(&evaluation);
        self.tracker.update(id, evaluation, now);
        // Nothing is repaired without a diagnosis to record it in.
        repairs.retain(|repair| self.tracker.is_active(&repair.diagnosis) && !self.is_off(&repair.cause));
        repairs
    }

    /// Closes the diagnoses of clusters that are no longer watched, and deletes those that have expired.
    pub fn expire(&mut self, now: Timestamp) {
        self.record(&Step::Expire(now));
        self.tracker.expire(|id| self.world.clusters.contains_key(id), now);
    }

    /// Takes a step from a recording.
    pub fn replay(&mut self, step: Step<Observation>) {
        match step {
            Step::Observe(observation) => self.observe(observation),
            Step::Join => self.join(),
            Step::Evaluate(time, cluster) => drop(self.evaluate(&cluster, time)),
            Step::Expire(time) => self.expire(time),
        }
    }

    /// Makes later evaluations publish every finding at once. This is for a `deflake wait` that has timed out, because the timeout shows
    /// that the faults are not temporary.
    pub fn ignore_grace_periods(&mut self) {
        self.ignores_grace_periods = true;
    }

    /// Publishes findings that come from no rule, such as why a wait timed out.
    pub fn add_findings(&mut self, id: &ClusterId, findings: Vec<Finding>, now: Timestamp) {
        let found = findings.into_iter().map(|finding| Diagnosis::new(id, finding)).collect();
        self.tracker.update(id, Evaluation { found, is_partial: true, ..Evaluation::default() }, now);
    }

    fn run_rules(&mut self, id: &ClusterId, now: Timestamp) -> Option<Evaluation> {
        let facts = self.world.clusters.get(id)?;
        let EngineOptions { awaits_webhooks, stall_after, .. } = self.options;
        let scope = Scope { id, facts, world: &self.world, now, awaits_webhooks, stall_after };
        // Artifacts have no watches to sync. They are evaluated even for a deleting cluster, because they show what happened before.
        if facts.artifacts.is_some() || (facts.is_synced() && !facts.deleting) {
            let evaluator = self.evaluators.entry(id.clone()).or_default();
            return Some(evaluator.evaluate(&self.rules, &scope, &self.tracker.active_in(id)));
        }
        if facts.deleting {
            // Whatever breaks in a cluster that is being deleted is part of its deletion, but a denial must still be recorded.
            self.tracker.drop_pending(|cluster| cluster == id);
            return Some(Evaluation::of_denials(&scope));
        }
        // Time that deflake could not see does not count towards a grace period.
        self.evaluators.remove(id);
        Some(Evaluation { needs_node_logs: has_stopped_answering(&scope), ..Evaluation::without_watches(&scope) })
    }

    fn is_off(&self, cause: &str) -> bool {
        self.options.causes_off.iter().any(|typed| is_same_cause(typed, cause))
    }

    fn record(&mut self, step: &Step<&Observation>) {
        if let Some(recorder) = &mut self.recorder {
            recorder.record(step);
        }
    }
}

fn proposed_repairs(evaluation: &Evaluation) -> Vec<ProposedRepair> {
    let found = evaluation.found.iter().map(|found| (&found.name, &*found.finding.cause, &found.finding.remedies));
    let assumed_still_active =
        evaluation.assumed_still_active.iter().map(|old| (&old.name, old.cause.as_str(), &old.remedies));
    let mut repairs = Vec::new();
    for (name, cause, remedies) in found.chain(assumed_still_active) {
        for remedy in remedies {
            repairs.push(ProposedRepair { diagnosis: name.clone(), cause: cause.into(), remedy: remedy.clone() });
        }
    }
    repairs
}
