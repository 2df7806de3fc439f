//! Every diagnosis that deflake holds, and their lives: pending, active, closed, expired.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use super::entry::Entry;
use super::retention::{Group, Retention, Step, next_step};
use super::summary;
use crate::api::{FlakeDiagnosis, Outcome};
use crate::facts::ClusterId;
use crate::rules::diagnosis::{Evaluation, Found, Open};
use crate::rules::{Attempt, Remedy, UNDETERMINED};

/// A fault must stay away this long before its diagnosis closes, so that a flicker is not a second occurrence.
const STAYS_AWAY: SignedDuration = SignedDuration::from_secs(2);
/// After a restart or an outage, evidence from the nodes and the probes arrives later than the watches do.
const STAYS_AWAY_AFTER_OUTAGE: SignedDuration = SignedDuration::from_secs(15);

/// Something that happened in the ledger, for the outlets to pass on.
#[derive(Debug)]
pub(crate) enum Change {
    /// `news` is false if only `lastSeen` has moved.
    Write {
        source: ClusterId,
        object: Box<FlakeDiagnosis>,
        news: bool,
    },
    Delete {
        source: ClusterId,
        name: String,
    },
    /// An occurrence of this cause began.
    Began(String),
    Attempted(Attempt),
}

/// A finding that is not published: its grace period runs, or there is no room.
#[derive(Debug)]
struct Held {
    source: ClusterId,
    began: Timestamp,
    summary: String,
}

#[derive(Debug, Default)]
pub(crate) struct DiagnosisTracker {
    retention: Retention,
    entries: BTreeMap<String, Entry>,
    held: HashMap<String, Held>,
    /// The faults that are still there and that a summary stands for, by name, each with the cluster whose facts show it.
    folded: HashMap<String, (ClusterId, Group)>,
    has_warned_of_room: bool,
    changes: Vec<Change>,
}

impl DiagnosisTracker {
    pub fn new(retention: Retention, stored: Vec<FlakeDiagnosis>, now: Timestamp) -> Self {
        let entries = stored.into_iter().map(|object| (object.name().to_owned(), Entry::load(object, now))).collect();
        Self { retention, entries, ..Self::default() }
    }

    pub fn diagnoses(&self) -> impl Iterator<Item = &FlakeDiagnosis> {
        self.entries.values().map(|entry| &entry.object)
    }

    /// The summaries of the findings that wait for their grace period or for room.
    pub fn held(&self) -> impl Iterator<Item = &str> {
        self.held.values().map(|held| held.summary.as_str()).collect::<BTreeSet<_>>().into_iter()
    }

    pub fn is_active(&self, name: &str) -> bool {
        self.entries.get(name).is_some_and(Entry::is_active)
    }

    pub fn open(&self, source: &ClusterId) -> Vec<Open<'_>> {
        let active = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.source == *source && entry.is_active() && !entry.is_summary());
        active
            .map(|(name, entry)| Open {
                name,
                cause: &entry.object.spec.cause,
                confidence: entry.object.status().confidence.filter(|_| entry.object.spec.cause != UNDETERMINED.name),
                effects: &entry.effects,
            })
            .collect()
    }

    /// Takes in all that is wrong with one cluster now.
    pub fn update(&mut self, source: &ClusterId, evaluation: &Evaluation, now: Timestamp) {
        for name in &evaluation.superseded {
            tracing::info!(diagnosis = name, "withdrawn, because its symptom now has a cause");
            self.remove(name);
        }
        let is_blind_to = |entry: &Entry| {
            evaluation.partial
                || (evaluation.lacks_capi && entry.object.spec.subject.api_group.ends_with("cluster.x-k8s.io"))
        };
        for entry in self.entries.values_mut().filter(|entry| entry.source == *source && is_blind_to(entry)) {
            (entry.witnessed, entry.absent_since) = (false, None);
        }
        // What the full store has answered for each kind of finding, so that a storm asks only once.
        let mut answers: BTreeMap<(Group, bool), Step> = BTreeMap::new();
        for found in &evaluation.found {
            let name = found.object.name();
            if found.publish_after > now && !self.is_active(name) {
                self.hold(source, found, now);
            } else if self.entries.contains_key(name) || !self.is_full() {
                self.take_in(source, found, now);
            } else {
                self.take_into_full_store(source, found, &mut answers, now);
            }
        }
        for old in &evaluation.continued {
            self.entries.get_mut(&old.name).into_iter().for_each(|entry| entry.touch(now));
        }
        if evaluation.partial {
            return;
        }

        let found = evaluation.found.iter().map(|found| found.object.name());
        let present: HashSet<_> = found.chain(evaluation.continued.iter().map(|old| old.name.as_str())).collect();
        for (name, entry) in &mut self.entries {
            if entry.source == *source && entry.is_active() && !entry.is_summary() && !present.contains(name.as_str()) {
                let hold = if entry.witnessed { STAYS_AWAY } else { STAYS_AWAY_AFTER_OUTAGE };
                if now.duration_since(*entry.absent_since.get_or_insert(now)) >= hold {
                    entry.close("Resolved", "The fault is gone", now);
                }
            }
        }
        self.folded.retain(|name, (seen_in, _)| seen_in != source || present.contains(name.as_str()));
        for (_, Held { began, summary, .. }) in
            self.held.extract_if(|name, held| held.source == *source && !present.contains(name.as_str()))
        {
            tracing::info!(cluster = source.as_str(), %began, summary, "ended before it was published");
        }
    }

    fn hold(&mut self, source: &ClusterId, found: &Found, now: Timestamp) {
        let new = || Held { source: source.clone(), began: now, summary: found.object.status().summary.clone() };
        self.held.entry(found.object.name().into()).or_insert_with(new);
    }

    fn take_in(&mut self, source: &ClusterId, found: &Found, now: Timestamp) {
        let name = found.object.name();
        self.held.remove(name);
        self.folded.remove(name);
        let entry = self.entries.entry(name.into()).or_insert_with(|| Entry::new(found.object.clone(), source.clone()));
        entry.source = source.clone();
        if entry.merge(found, now) {
            self.changes.push(Change::Began(found.object.spec.cause.clone()));
        }
        for attempt in &found.attempts {
            self.record(name, attempt, now);
        }
    }

    pub fn begin_repair(&mut self, name: &str, remedy: &Remedy, now: Timestamp) {
        self.entries.get_mut(name).into_iter().for_each(|entry| entry.begin_repair(remedy, now));
    }

    /// With no attempt, the repair turned out to be needless.
    pub fn end_repair(&mut self, name: &str, attempt: Option<&Attempt>, now: Timestamp) {
        self.entries.get_mut(name).into_iter().for_each(Entry::end_repair);
        attempt.inspect(|attempt| self.record(name, attempt, now));
    }

    pub fn interrupt_repairs(&mut self, now: Timestamp) {
        self.entries.values_mut().for_each(|entry| entry.interrupt_repairs(now));
    }

    fn record(&mut self, name: &str, attempt: &Attempt, now: Timestamp) {
        if self.entries.get_mut(name).is_some_and(|entry| entry.record(attempt, now)) {
            self.changes.push(Change::Attempted(attempt.clone()));
        }
    }

    fn is_full(&self) -> bool {
        self.entries.len() >= self.retention.limit.into()
    }

    fn take_into_full_store(
        &mut self,
        source: &ClusterId,
        found: &Found,
        answers: &mut BTreeMap<(Group, bool), Step>,
        now: Timestamp,
    ) {
        let name = found.object.name();
        let group = Group { store: source.root(), cause: found.object.spec.cause.clone() };
        let acts =
            !found.remedies.is_empty() || found.attempts.iter().any(|attempt| attempt.outcome != Outcome::Skipped);
        let is_folded = self.folded.contains_key(name);
        if is_folded && !acts {
            return;
        }
        if !std::mem::replace(&mut self.has_warned_of_room, true) {
            tracing::warn!(
                "there are too many diagnoses, so some are folded together or left out. Raise --max-diagnoses."
            );
        }
        let question = (group.clone(), acts);
        while self.is_full() {
            match answers.get(&question).cloned().unwrap_or_else(|| next_step(&self.entries, &group, acts)) {
                Step::Delete(other) => self.remove(&other),
                Step::Fold(other) => self.fold_stored(&other, now),
                Step::FoldTheNewOne => {
                    answers.insert(question, Step::FoldTheNewOne);
                    if !is_folded {
                        self.held.remove(name);
                        self.changes.push(Change::Began(group.cause.clone()));
                        self.fold(&found.object, &group, Some(source), now);
                    }
                    return found.attempts.iter().for_each(|attempt| self.record(&summary::name(&group), attempt, now));
                }
                Step::Refuse => {
                    answers.insert(question, Step::Refuse);
                    return self.hold(source, found, now);
                }
            }
        }
        answers.clear();
        self.take_in(source, found, now);
    }

    fn fold_stored(&mut self, name: &str, now: Timestamp) {
        let Some(entry) = self.entries.remove(name) else { return };
        self.fold(&entry.object, &entry.group(), entry.is_active().then_some(&entry.source), now);
        self.changes.push(Change::Delete { source: entry.source, name: name.into() });
    }

    /// `active_in` is the cluster whose facts still show the fault.
    fn fold(&mut self, member: &FlakeDiagnosis, group: &Group, active_in: Option<&ClusterId>, now: Timestamp) {
        let name = summary::name(group);
        tracing::info!(diagnosis = member.name(), summary = member.status().summary, "folded into {name}");
        let entry = self.entries.entry(name).or_insert_with(|| summary::empty(group, member));
        summary::fold(entry, member, now);
        if let Some(source) = active_in {
            summary::set_active(entry, true, now);
            self.folded.insert(member.name().into(), (source.clone(), group.clone()));
        }
    }

    fn remove(&mut self, name: &str) {
        if let Some((name, entry)) = self.entries.remove_entry(name) {
            self.changes.push(Change::Delete { source: entry.source, name });
        }
    }

    /// Forgets the unpublished findings of clusters that are gone, or are being deleted.
    pub fn drop_held(&mut self, has_ended: impl Fn(&ClusterId) -> bool) {
        for (_, Held { source, began, summary, .. }) in self.held.extract_if(|_, held| has_ended(&held.source)) {
            tracing::info!(cluster = source.as_str(), %began, summary, "its cluster ended before it was published");
        }
    }

    /// Closes the diagnoses of clusters that are gone, and deletes the expired ones.
    pub fn tidy(&mut self, is_watched: impl Fn(&ClusterId) -> bool, now: Timestamp) {
        self.drop_held(|id| !is_watched(id));
        self.folded.retain(|_, (source, _)| is_watched(source));
        let still_there: BTreeSet<_> = self.folded.values().map(|(_, group)| group).collect();
        let mut expired = Vec::new();
        for (name, entry) in &mut self.entries {
            if entry.is_summary() {
                summary::set_active(entry, still_there.contains(&entry.group()), now);
            }
            if entry.is_active() {
                if !is_watched(&entry.source) {
                    entry.close("ClusterGone", "The cluster is no longer watched", now);
                }
            } else if entry.object.status().last_seen.is_some_and(|seen| now.duration_since(seen) > self.retention.age)
            {
                expired.push(name.clone());
            }
        }
        for name in expired {
            self.remove(&name);
        }
    }

    /// What has happened since the last call. With `urgent`, no write waits for its turn.
    pub fn take_changes(&mut self, now: Timestamp, urgent: bool) -> Vec<Change> {
        for entry in self.entries.values_mut() {
            if let Some((object, news)) = entry.take_write(now, urgent) {
                self.changes.push(Change::Write { source: entry.source.clone(), object: object.into(), news });
            }
        }
        std::mem::take(&mut self.changes)
    }
}
