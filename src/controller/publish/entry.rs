//! One diagnosis over time: how news merges into it, and when it is worth a write.

use jiff::{SignedDuration, Timestamp};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::retention::Group;
use crate::api::{
    ACTIVE, FOLDED_LABEL, FlakeDiagnosis, MAX_REMEDIATIONS, Outcome, REMEDIATED, REMEDIATING, Remediation, Status,
};
use crate::facts::ClusterId;
use crate::rules::diagnosis::Found;
use crate::rules::{Action, Attempt, Effect, Remedy};

/// Holds what a restarted controller needs in order to carry a diagnosis on.
const STATE_ANNOTATION: &str = "deflake.dev/state";
const MAX_EFFECTS: usize = 64;

const FIRST_PAUSE: SignedDuration = SignedDuration::from_millis(250);
/// Also how often `lastSeen` is refreshed.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(60);

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
struct State {
    source: ClusterId,
    #[serde(deserialize_with = "known_effects")]
    effects: Vec<Effect>,
}

/// A later release may have stored an effect that this one does not know, which must not cost it the rest.
fn known_effects<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Effect>, D::Error> {
    let effects = Vec::<serde_json::Value>::deserialize(deserializer)?;
    Ok(effects.into_iter().filter_map(|effect| serde_json::from_value(effect).ok()).collect())
}

#[derive(Debug)]
pub(super) struct Entry {
    pub object: FlakeDiagnosis,
    /// The cluster whose facts show the fault.
    pub source: ClusterId,
    pub effects: Vec<Effect>,
    /// Whether this process has seen the fault itself, since its cluster was last listed.
    pub witnessed: bool,
    pub absent_since: Option<Timestamp>,
    /// The status that was last written, and when.
    written: Option<(Status, Timestamp)>,
    /// Doubles with each write in a row, so that a storm or a flapping fault costs few of them.
    pause: SignedDuration,
    /// A repair waits for the next write.
    is_awaited: bool,
    repairs_running: usize,
    /// Its rule proposed a repair when it last found it.
    has_remedies: bool,
}

impl Entry {
    pub fn new(object: FlakeDiagnosis, source: ClusterId) -> Self {
        Self {
            object,
            source,
            effects: Vec::new(),
            witnessed: false,
            absent_since: None,
            written: None,
            pause: FIRST_PAUSE,
            is_awaited: false,
            repairs_running: 0,
            has_remedies: false,
        }
    }

    pub fn load(mut object: FlakeDiagnosis, now: Timestamp) -> Self {
        let ObjectMeta { name, labels, annotations, .. } = object.metadata;
        let state = annotations.and_then(|annotations| serde_json::from_str(annotations.get(STATE_ANNOTATION)?).ok());
        let State { source, effects } = state.unwrap_or_default();
        let labels =
            labels.map(|labels| labels.into_iter().filter(|(key, _)| key.starts_with("deflake.dev/")).collect());
        object.metadata = ObjectMeta { name, labels, ..ObjectMeta::default() };
        let written = Some((object.status().clone(), now.saturating_sub(FIRST_PAUSE).unwrap_or(now)));
        let mut entry = Self { effects, written, ..Self::new(object, source) };
        entry.interrupt_repairs(now);
        entry
    }

    pub fn is_active(&self) -> bool {
        self.object.status().is_active()
    }

    pub fn group(&self) -> Group {
        Group { store: self.source.root(), cause: self.object.spec.cause.clone() }
    }

    /// Whether it stands for other diagnoses, which were folded into it.
    pub fn is_summary(&self) -> bool {
        self.object.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(FOLDED_LABEL))
    }

    /// Whether it is the record of a denial or a repair. What observe mode would have done is neither.
    pub fn has_acted(&self) -> bool {
        self.object.status().remediations.iter().any(|record| record.outcome != Outcome::Skipped)
    }

    pub fn awaits_repair(&self) -> bool {
        self.repairs_running > 0 || (self.has_remedies && self.is_active())
    }

    /// Takes in a sighting, and returns whether it begins a new occurrence.
    pub fn merge(&mut self, found: &Found, now: Timestamp) -> bool {
        let begins = !self.is_active();
        self.has_remedies = !found.remedies.is_empty();
        let (new, status) = (found.object.status(), self.object.status_mut());
        // As a fault clears or a restart forgets, its evidence shrinks. The fullest account stays.
        if begins || (new.confidence, new.chain.len()) >= (status.confidence, status.chain.len()) {
            let Status { remediations, count, first_seen, conditions, .. } = std::mem::take(status);
            *status = Status { remediations, count, first_seen, conditions, ..new.clone() };
        }
        if begins {
            status.count = status.count.saturating_add(1);
            status.first_seen.get_or_insert(now);
            // What was done about an earlier occurrence says nothing of this one.
            status.conditions.clear();
            status.set_condition(ACTIVE, true, "FaultPresent", "The fault is still there", now);
            self.effects.clear();
        }
        for effect in &found.effects {
            if self.effects.len() < MAX_EFFECTS && !self.effects.contains(effect) {
                self.effects.push(effect.clone());
            }
        }
        self.touch(now);
        begins
    }

    pub fn touch(&mut self, now: Timestamp) {
        self.object.status_mut().last_seen = Some(now);
        (self.witnessed, self.absent_since) = (true, None);
    }

    pub fn close(&mut self, reason: &str, message: &str, now: Timestamp) {
        self.object.status_mut().set_condition(ACTIVE, false, reason, message, now);
    }

    pub fn begin_repair(&mut self, remedy: &Remedy, now: Timestamp) {
        let message = crate::util::text::sanitize(&format!("deflake set out to {remedy}"), 900);
        self.object.status_mut().set_condition(REMEDIATING, true, remedy.action().as_str(), &message, now);
        (self.is_awaited, self.repairs_running) = (true, self.repairs_running + 1);
    }

    pub fn end_repair(&mut self) {
        (self.is_awaited, self.repairs_running) = (true, self.repairs_running.saturating_sub(1));
        if self.repairs_running == 0 {
            self.object.status_mut().conditions.retain(|condition| condition.type_ != REMEDIATING);
        }
    }

    pub fn interrupt_repairs(&mut self, now: Timestamp) {
        let conditions = &mut self.object.status_mut().conditions;
        let Some(begun) = conditions.extract_if(.., |condition| condition.type_ == REMEDIATING).last() else { return };
        let message = format!("{}, and was stopped before it saw the result", begun.message);
        self.note(
            Remediation { action: begun.reason, time: now, outcome: Outcome::Interrupted, message },
            "Interrupted",
            now,
        );
    }

    /// Returns whether the attempt is news. Rules repeat the ones they know at each evaluation.
    pub fn record(&mut self, attempt: &Attempt, now: Timestamp) -> bool {
        let Attempt { action, time, outcome, message } = attempt;
        let message = crate::util::text::sanitize(message, 1024);
        self.add_record(Remediation { action: action.as_str().into(), time: *time, outcome: *outcome, message }, now)
    }

    /// Returns whether the record is new.
    pub fn add_record(&mut self, record: Remediation, now: Timestamp) -> bool {
        let reason = match record.outcome {
            Outcome::Succeeded if Action::PREVENTIVE.iter().any(|action| action.as_str() == record.action) => {
                "Prevented"
            }
            Outcome::Succeeded => "Repaired",
            Outcome::Failed => "Failed",
            Outcome::Skipped => "ObserveOnly",
            Outcome::Interrupted => "Interrupted",
        };
        self.note(record, reason, now)
    }

    fn note(&mut self, record: Remediation, reason: &str, now: Timestamp) -> bool {
        let status = self.object.status_mut();
        let full = status.remediations.len() >= MAX_REMEDIATIONS;
        if status.remediations.contains(&record)
            || (full && status.remediations.first().is_some_and(|oldest| record.time <= oldest.time))
        {
            return false;
        }
        let place = status.remediations.partition_point(|old| old.time <= record.time);
        if place == status.remediations.len() || status.condition(REMEDIATED).is_none() {
            status.set_condition(REMEDIATED, record.outcome == Outcome::Succeeded, reason, &record.message, now);
        }
        status.remediations.insert(place, record);
        if full {
            status.remediations.remove(0);
        }
        true
    }

    /// The object to store, if a write is due, and whether more than `lastSeen` has changed.
    pub fn take_write(&mut self, now: Timestamp, urgent: bool) -> Option<(FlakeDiagnosis, bool)> {
        let (urgent, status) = (std::mem::take(&mut self.is_awaited) || urgent, self.object.status());
        let mut news = true;
        if let Some((written, at)) = &self.written {
            let waited = now.duration_since(*at);
            if (!urgent && waited < self.pause) || written == status {
                return None;
            }
            news = *written != Status { last_seen: written.last_seen, ..status.clone() };
            if !urgent && !news && waited < LONGEST_PAUSE {
                return None;
            }
            self.pause =
                if !news || waited > self.pause * 4 { FIRST_PAUSE } else { (self.pause * 2).min(LONGEST_PAUSE) };
        }
        self.written = Some((status.clone(), now));
        Some((self.stored(), news))
    }

    fn stored(&self) -> FlakeDiagnosis {
        let mut object = self.object.clone();
        let state = serde_json::json!(State { source: self.source.clone(), effects: self.effects.clone() });
        object.metadata.annotations = Some([(STATE_ANNOTATION.into(), state.to_string())].into());
        object
    }
}
