//! Defines `Entry`, which holds one published diagnosis. It merges new findings and actions into the diagnosis, and decides when the
//! `FlakeDiagnosis` object must be written again.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::retention::Group;
use crate::api::{
    ACTIVE, FOLDED_LABEL, FlakeDiagnosis, MAX_EVIDENCE, MAX_LINKS, MAX_REMEDIATIONS, Outcome, REMEDIATED, REMEDIATING,
    Remediation, SIGNATURE_ANNOTATION, Status,
};
use crate::facts::ClusterId;
use crate::facts::logs::template;

use crate::rules::precedence::has_as_much_evidence;
use crate::rules::{Action, Attempt, Diagnosis, Effect, Finding, Remedy};
use crate::util::text::sanitize;

/// This annotation holds what a restarted controller needs in order to continue tracking a diagnosis.
const STATE_ANNOTATION: &str = "deflake.dev/state";
const MAX_EFFECTS: usize = 64;
/// Leaves room, within the CRD's limit, for the words that an interruption adds.
const MAX_REPAIR_MESSAGE: usize = 900;
const MAX_RECORD_MESSAGE: usize = 1024;

const SHORTEST_WRITE_INTERVAL: SignedDuration = SignedDuration::from_millis(250);
/// Also how often `lastSeen` is refreshed.
const LONGEST_WRITE_INTERVAL: SignedDuration = SignedDuration::from_secs(60);
/// A diagnosis that has not changed for this many write intervals goes back to the shortest one.
const QUIET_INTERVALS: i32 = 4;

/// The value of the state annotation.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
struct StoredState {
    source: ClusterId,
    #[serde(deserialize_with = "known_effects")]
    effects: Vec<Effect>,
}

/// Skips any effect that a later release stored and this one does not know, so that the rest of the state can still be read.
fn known_effects<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Effect>, D::Error> {
    let effects = Vec::<serde_json::Value>::deserialize(deserializer)?;
    Ok(effects.into_iter().filter_map(|effect| serde_json::from_value(effect).ok()).collect())
}

#[derive(Debug)]
pub(super) struct Entry {
    pub diagnosis: Diagnosis,
    /// The cluster whose facts show the fault.
    pub source: ClusterId,
    /// Everything that the fault has broken during this occurrence.
    pub effects: Vec<Effect>,
    /// Whether this process has found the fault itself since the cluster's watches last synced.
    pub seen_since_sync: bool,
    /// Since when no evaluation has found the fault.
    pub absent_since: Option<Timestamp>,
    /// The first occurrence of the fault, once it has returned.
    first_occurrence: Option<Finding>,
    /// The status that was last written, and when.
    written: Option<(Status, Timestamp)>,
    /// The least time between two writes. It doubles while the diagnosis keeps changing, so that frequent changes cost few writes.
    write_interval: SignedDuration,
    /// A repair is waiting for the next write.
    is_write_awaited: bool,
    repairs_running: usize,
    /// The rule proposed a repair when it last found the fault.
    has_remedies: bool,
}

/// Puts what only the first occurrence showed before the latest items. If not all fit, each occurrence gets at least half the room.
fn with_earlier<T: Clone>(earlier: &[T], mut latest: Vec<T>, limit: usize, is_same: fn(&T, &T) -> bool) -> Vec<T> {
    let is_new = |item: &&T| !latest.iter().any(|known| is_same(known, item));
    let room = limit.saturating_sub(latest.len()).max(limit / 2);
    let mut items: Vec<_> = earlier.iter().filter(is_new).take(room).cloned().collect();
    latest.truncate(limit - items.len());
    items.extend(latest);
    items
}

/// An object to store.
pub(super) struct Write {
    pub object: FlakeDiagnosis,
    /// False if only `lastSeen` has changed.
    pub has_changed: bool,
}

impl Entry {
    pub fn new(diagnosis: Diagnosis, source: ClusterId) -> Self {
        Self {
            diagnosis,
            source,
            effects: Vec::new(),
            seen_since_sync: false,
            absent_since: None,
            first_occurrence: None,
            written: None,
            write_interval: SHORTEST_WRITE_INTERVAL,
            is_write_awaited: false,
            repairs_running: 0,
            has_remedies: false,
        }
    }

    /// Carries on a diagnosis that an earlier controller stored.
    pub fn load(mut object: FlakeDiagnosis, now: Timestamp) -> Self {
        let ObjectMeta { name, mut labels, annotations, .. } = object.metadata;
        let state = annotations.as_ref().and_then(|all| serde_json::from_str(all.get(STATE_ANNOTATION)?).ok());
        let StoredState { source, effects } = state.unwrap_or_default();
        // With server-side apply, writing back other metadata would make deflake its owner.
        if let Some(labels) = &mut labels {
            labels.retain(|key, _| key.starts_with("deflake.dev/"));
        }
        let annotations =
            annotations.map(|all| all.into_iter().filter(|(key, _)| key == SIGNATURE_ANNOTATION).collect());
        object.metadata = ObjectMeta { name, labels, annotations, ..ObjectMeta::default() };
        let diagnosis = Diagnosis::from_object(object);
        let written = Some((diagnosis.status(), now.saturating_sub(SHORTEST_WRITE_INTERVAL).unwrap_or(now)));
        let mut entry = Self { effects, written, ..Self::new(diagnosis, source) };
        entry.interrupt_repairs(now);
        entry
    }

    pub fn is_active(&self) -> bool {
        self.diagnosis.history.is_active()
    }

    pub fn group(&self) -> Group {
        Group { store: self.source.root(), cause: self.diagnosis.finding.cause.to_string() }
    }

    /// Whether other diagnoses were folded into this one.
    pub fn is_summary(&self) -> bool {
        self.diagnosis.is_marked(FOLDED_LABEL)
    }

    /// Whether it is the record of a denial or a repair. What observe mode would have done is neither.
    pub fn has_acted(&self) -> bool {
        self.diagnosis.history.remediations.iter().any(|record| record.outcome != Outcome::Skipped)
    }

    pub fn awaits_repair(&self) -> bool {
        self.repairs_running > 0 || (self.has_remedies && self.is_active())
    }

    /// Takes in the latest finding of the fault, and returns whether a new occurrence begins with it.
    pub fn merge(&mut self, mut finding: Finding, now: Timestamp) -> bool {
        let begins = !self.is_active();
        if begins {
            let history = &mut self.diagnosis.history;
            if history.count > 0 {
                self.first_occurrence.get_or_insert_with(|| self.diagnosis.finding.clone());
            }
            history.count = history.count.saturating_add(1);
            history.first_seen.get_or_insert(now);
            // What was done about an earlier occurrence says nothing of this one.
            history.conditions.clear();
            self.effects.clear();
            self.open(now);
        }
        for effect in &finding.effects {
            if self.effects.len() < MAX_EFFECTS && !self.effects.contains(effect) {
                self.effects.push(effect.clone());
            }
        }
        self.has_remedies = !finding.remedies.is_empty();
        if let Some(first) = &self.first_occurrence {
            finding.chain = with_earlier(&first.chain, finding.chain, MAX_LINKS, |a, b| a.message == b.message);
            finding.evidence = with_earlier(&first.evidence, finding.evidence, MAX_EVIDENCE, |a, b| {
                (a.kind, &a.object_ref, template(&a.message)) == (b.kind, &b.object_ref, template(&b.message))
            });
        }
        if begins || has_as_much_evidence(&finding, &self.diagnosis.finding) {
            self.diagnosis.finding = finding;
        }
        self.mark_seen(now);
        begins
    }

    pub fn mark_seen(&mut self, now: Timestamp) {
        self.diagnosis.history.last_seen = Some(now);
        self.seen_since_sync = true;
        self.absent_since = None;
    }

    pub fn open(&mut self, now: Timestamp) {
        self.diagnosis.history.set_condition(ACTIVE, true, "FaultPresent", "The fault is still there", now);
    }

    pub fn resolve(&mut self, time: Timestamp) {
        self.diagnosis.history.set_condition(ACTIVE, false, "Resolved", "The fault is gone", time);
    }

    pub fn close_with_its_cluster(&mut self, now: Timestamp) {
        self.diagnosis.history.set_condition(ACTIVE, false, "ClusterGone", "The cluster is no longer watched", now);
    }

    pub fn begin_repair(&mut self, remedy: &Remedy, now: Timestamp) {
        let message = sanitize(&format!("deflake set out to {remedy}"), MAX_REPAIR_MESSAGE);
        self.diagnosis.history.set_condition(REMEDIATING, true, remedy.action().as_str(), &message, now);
        self.is_write_awaited = true;
        self.repairs_running += 1;
    }

    pub fn end_repair(&mut self) {
        self.is_write_awaited = true;
        self.repairs_running = self.repairs_running.saturating_sub(1);
        if self.repairs_running == 0 {
            self.diagnosis.history.conditions.retain(|condition| condition.type_ != REMEDIATING);
        }
    }

    /// Records that a repair in progress will never report its result, because the controller has stopped.
    pub fn interrupt_repairs(&mut self, now: Timestamp) {
        let conditions = &mut self.diagnosis.history.conditions;
        let Some(begun) = conditions.extract_if(.., |condition| condition.type_ == REMEDIATING).last() else { return };
        let message = format!("{}, and was stopped before it saw the result", begun.message);
        self.add_record(Remediation { action: begun.reason, time: now, outcome: Outcome::Interrupted, message }, now);
    }

    /// Returns whether the attempt is new. Rules repeat the attempts that they know at each evaluation.
    pub fn record(&mut self, attempt: &Attempt, now: Timestamp) -> bool {
        let record = Remediation {
            action: attempt.action.as_str().into(),
            time: attempt.time,
            outcome: attempt.outcome,
            message: sanitize(&attempt.message, MAX_RECORD_MESSAGE),
        };
        self.add_record(record, now)
    }

    /// Keeps the latest records in time order, and returns whether this one is new.
    pub fn add_record(&mut self, record: Remediation, now: Timestamp) -> bool {
        let history = &mut self.diagnosis.history;
        let is_full = history.remediations.len() >= MAX_REMEDIATIONS;
        let is_too_old = is_full && history.remediations.first().is_some_and(|oldest| record.time <= oldest.time);
        if is_too_old || history.remediations.contains(&record) {
            return false;
        }
        let index = history.remediations.partition_point(|old| old.time <= record.time);
        if index == history.remediations.len() || history.condition(REMEDIATED).is_none() {
            let succeeded = record.outcome == Outcome::Succeeded;
            history.set_condition(REMEDIATED, succeeded, remediated_reason(&record), &record.message, now);
        }
        history.remediations.insert(index, record);
        if is_full {
            history.remediations.remove(0);
        }
        true
    }

    /// The write that is due now, if any. With `urgent`, it does not wait for the write interval.
    pub fn take_write(&mut self, now: Timestamp, urgent: bool) -> Option<Write> {
        let urgent = std::mem::take(&mut self.is_write_awaited) || urgent;
        let waited = self.written.as_ref().map_or(SignedDuration::MAX, |(_, time)| now.duration_since(*time));
        if !urgent && waited < self.write_interval {
            return None;
        }
        let status = self.diagnosis.status();
        let mut has_changed = true;
        if let Some((written, _)) = &self.written {
            has_changed = *written != Status { last_seen: written.last_seen, ..status.clone() };
            let refreshes_last_seen =
                written.last_seen != status.last_seen && (urgent || waited >= LONGEST_WRITE_INTERVAL);
            if !has_changed && !refreshes_last_seen {
                return None;
            }
            let keeps_changing = has_changed && waited <= self.write_interval * QUIET_INTERVALS;
            self.write_interval = if keeps_changing {
                (self.write_interval * 2).min(LONGEST_WRITE_INTERVAL)
            } else {
                SHORTEST_WRITE_INTERVAL
            };
        }
        self.written = Some((status, now));
        Some(Write { object: self.object_to_store(), has_changed })
    }

    fn object_to_store(&self) -> FlakeDiagnosis {
        let mut object = self.diagnosis.to_object();
        let state = serde_json::json!(StoredState { source: self.source.clone(), effects: self.effects.clone() });
        object.annotate(STATE_ANNOTATION, Some(state.to_string()));
        object
    }
}

/// The reason of the Remediated condition.
fn remediated_reason(record: &Remediation) -> &'static str {
    match record.outcome {
        Outcome::Succeeded if Action::PREVENTIVE.iter().any(|action| action.as_str() == record.action) => "Prevented",
        Outcome::Succeeded => "Repaired",
        Outcome::Failed => "Failed",
        Outcome::Skipped => "ObserveOnly",
        Outcome::Interrupted => "Interrupted",
    }
}
