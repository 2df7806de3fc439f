//! Tracks each diagnosis through its life: pending during its grace period, active, resolved, and finally expired.
//!
//! The number of stored diagnoses is limited. When the store is full, diagnoses of one `Group` (one cause, stored in one cluster) are
//! folded: they are replaced by a single summary diagnosis, which counts them.

mod entry;
mod retention;
mod summary;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use self::entry::{Entry, Write};
pub(crate) use self::retention::Retention;
use self::retention::{Eviction, Group, next_eviction};
use super::evaluator::{ActiveDiagnosis, Evaluation};
use super::{Attempt, Diagnosis, Remedy};
use crate::api::{FlakeDiagnosis, Outcome};
use crate::facts::ClusterId;

/// A fault must be absent for this long before its diagnosis is resolved, so that a brief absence does not start a second occurrence.
const RESOLVE_AFTER: SignedDuration = SignedDuration::from_secs(2);
/// After a restart or an outage, evidence from the nodes and the probes arrives later than the watches do.
const RESOLVE_AFTER_OUTAGE: SignedDuration = SignedDuration::from_secs(15);

/// A change that `controller/publish` must pass on to the stored objects, the log or the metrics.
#[derive(Debug)]
pub(crate) enum Change {
    /// `source` is the cluster whose facts show the fault. `has_changed` is false if only `lastSeen` has moved.
    Write {
        source: ClusterId,
        object: Box<FlakeDiagnosis>,
        has_changed: bool,
    },
    Delete {
        source: ClusterId,
        name: String,
    },
    /// An occurrence of the named cause began.
    OccurrenceBegan(String),
    Attempted(Attempt),
}

/// A diagnosis that is not published, because its grace period has not ended or there is no room for it.
#[derive(Debug)]
struct Pending {
    source: ClusterId,
    since: Timestamp,
    diagnosis: Diagnosis,
}

impl Pending {
    fn log_dropped(&self, reason: &str) {
        tracing::info!(cluster = self.source.as_str(), began = %self.since, summary = self.diagnosis.redacted_summary(), "{reason}");
    }
}

/// Caches the eviction decisions that freed no room, so that a burst of similar diagnoses searches the store only once. The key is the
/// new diagnosis's group, and whether it has a remedy.
type EvictionCache = BTreeMap<(Group, bool), Eviction>;

#[derive(Debug, Default)]
pub(crate) struct DiagnosisTracker {
    retention: Retention,
    /// The published diagnoses, by name.
    entries: BTreeMap<String, Entry>,
    pending: HashMap<String, Pending>,
    /// The faults that are still there and were folded into a summary, by name, each with the cluster whose facts show it.
    folded: HashMap<String, (ClusterId, Group)>,
    has_warned_of_limit: bool,
    changes: Vec<Change>,
}

impl DiagnosisTracker {
    /// `stored` are the objects that an earlier controller left.
    pub fn new(retention: Retention, stored: Vec<FlakeDiagnosis>, now: Timestamp) -> Self {
        let entries = stored.into_iter().map(|object| (object.name().to_owned(), Entry::load(object, now))).collect();
        Self { retention, entries, ..Self::default() }
    }

    /// A tracker that never folds or evicts a diagnosis.
    pub fn unlimited() -> Self {
        Self { retention: Retention { age: SignedDuration::MAX, limit: usize::MAX }, ..Self::default() }
    }

    pub fn published(&self) -> impl Iterator<Item = &Diagnosis> {
        self.entries.values().map(|entry| &entry.diagnosis)
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    pub fn pending_summaries(&self) -> BTreeSet<String> {
        self.pending.values().map(|pending| pending.diagnosis.redacted_summary()).collect()
    }

    /// Every diagnosis, pending ones too, with the cluster whose facts show it. One that the last evaluation did not find is resolved.
    pub fn into_diagnoses(self) -> Vec<(ClusterId, Diagnosis)> {
        let mut diagnoses: BTreeMap<_, _> =
            self.pending.into_iter().map(|(name, it)| (name, (it.source, it.diagnosis))).collect();
        for (name, mut entry) in self.entries {
            if let Some(time) = entry.absent_since {
                entry.resolve(time);
            }
            diagnoses.insert(name, (entry.source, entry.diagnosis));
        }
        diagnoses.into_values().collect()
    }

    pub fn begin_repair(&mut self, name: &str, remedy: &Remedy, now: Timestamp) {
        if let Some(entry) = self.entries.get_mut(name) {
            entry.begin_repair(remedy, now);
        }
    }

    /// With no attempt, the repair turned out to be needless.
    pub fn end_repair(&mut self, name: &str, attempt: Option<&Attempt>, now: Timestamp) {
        if let Some(entry) = self.entries.get_mut(name) {
            entry.end_repair();
        }
        if let Some(attempt) = attempt {
            self.record(name, attempt, now);
        }
    }

    pub fn interrupt_repairs(&mut self, now: Timestamp) {
        self.entries.values_mut().for_each(|entry| entry.interrupt_repairs(now));
    }

    /// What has happened since the last call. With `flush`, the minimum time between two writes of a diagnosis is ignored.
    pub fn take_changes(&mut self, now: Timestamp, flush: bool) -> Vec<Change> {
        for entry in self.entries.values_mut() {
            if let Some(Write { object, has_changed }) = entry.take_write(now, flush) {
                self.changes.push(Change::Write { source: entry.source.clone(), object: object.into(), has_changed });
            }
        }
        std::mem::take(&mut self.changes)
    }

    pub(super) fn is_active(&self, name: &str) -> bool {
        self.entries.get(name).is_some_and(Entry::is_active)
    }

    pub(super) fn active_in(&self, source: &ClusterId) -> Vec<ActiveDiagnosis<'_>> {
        let active =
            self.entries.values().filter(|entry| entry.source == *source && entry.is_active() && !entry.is_summary());
        active
            .map(|Entry { diagnosis: Diagnosis { name, finding, .. }, effects, .. }| ActiveDiagnosis {
                name,
                cause: &finding.cause,
                confidence: finding.has_known_cause().then_some(finding.confidence),
                effects,
            })
            .collect()
    }

    /// Applies one cluster's latest evaluation: publishes what it found, and resolves what it no longer finds.
    pub(super) fn update(&mut self, source: &ClusterId, evaluation: Evaluation, now: Timestamp) {
        for name in &evaluation.superseded {
            tracing::info!(diagnosis = name, "withdrawn, because its symptom now has a cause");
            self.remove(name);
        }
        for entry in self.entries.values_mut().filter(|entry| entry.source == *source) {
            let is_about_capi = entry.diagnosis.finding.subject.api_group.ends_with("cluster.x-k8s.io");
            if evaluation.is_partial || (evaluation.capi_unsynced && is_about_capi) {
                entry.seen_since_sync = false;
                entry.absent_since = None;
            }
        }
        let found = evaluation.found.iter().map(|found| &found.name);
        let present: HashSet<_> =
            found.chain(evaluation.assumed_still_active.iter().map(|old| &old.name)).cloned().collect();

        let mut cache = EvictionCache::new();
        for found in evaluation.found {
            if found.finding.grace_ends_at > now && !self.is_active(&found.name) {
                self.keep_pending(source, found, now);
            } else if self.entries.contains_key(&found.name) || !self.is_full() {
                self.publish(source, found, now);
            } else {
                self.publish_in_full_store(source, found, &mut cache, now);
            }
        }
        for old in &evaluation.assumed_still_active {
            if let Some(entry) = self.entries.get_mut(&old.name) {
                entry.mark_seen(now);
            }
        }
        if !evaluation.is_partial {
            self.resolve_absent(source, &present, now);
        }
    }

    fn resolve_absent(&mut self, source: &ClusterId, present: &HashSet<String>, now: Timestamp) {
        for (name, entry) in &mut self.entries {
            if entry.source == *source && entry.is_active() && !entry.is_summary() && !present.contains(name) {
                let absent_since = *entry.absent_since.get_or_insert(now);
                let delay = if entry.seen_since_sync { RESOLVE_AFTER } else { RESOLVE_AFTER_OUTAGE };
                if now.duration_since(absent_since) >= delay {
                    entry.resolve(absent_since);
                }
            }
        }
        self.folded.retain(|name, (seen_in, _)| seen_in != source || present.contains(name));
        for (_, pending) in
            self.pending.extract_if(|name, pending| pending.source == *source && !present.contains(name))
        {
            pending.log_dropped("ended before it was published");
        }
    }

    fn keep_pending(&mut self, source: &ClusterId, diagnosis: Diagnosis, now: Timestamp) {
        match self.pending.get_mut(&diagnosis.name) {
            Some(pending) => pending.diagnosis = diagnosis,
            None => drop(
                self.pending.insert(diagnosis.name.clone(), Pending { source: source.clone(), since: now, diagnosis }),
            ),
        }
    }

    fn publish(&mut self, source: &ClusterId, mut found: Diagnosis, now: Timestamp) {
        self.pending.remove(&found.name);
        self.folded.remove(&found.name);
        let attempts = std::mem::take(&mut found.finding.attempts);
        let entry = self.entries.entry(found.name.clone()).or_insert_with(|| Entry::new(found.clone(), source.clone()));
        entry.source = source.clone();
        if entry.merge(found.finding, now) {
            self.changes.push(Change::OccurrenceBegan(entry.diagnosis.finding.cause.to_string()));
        }
        for attempt in &attempts {
            self.record(&found.name, attempt, now);
        }
    }

    fn record(&mut self, name: &str, attempt: &Attempt, now: Timestamp) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        if entry.record(attempt, now) {
            self.changes.push(Change::Attempted(attempt.clone()));
        }
    }

    fn is_full(&self) -> bool {
        self.entries.len() >= self.retention.limit
    }

    /// Evicts other diagnoses until there is room, or else folds this one into its group's summary, or leaves it pending.
    fn publish_in_full_store(
        &mut self,
        source: &ClusterId,
        found: Diagnosis,
        cache: &mut EvictionCache,
        now: Timestamp,
    ) {
        let finding = &found.finding;
        let group = Group { store: source.root(), cause: finding.cause.to_string() };
        let has_remedy =
            !finding.remedies.is_empty() || finding.attempts.iter().any(|attempt| attempt.outcome != Outcome::Skipped);
        if self.folded.contains_key(&found.name) && !has_remedy {
            return;
        }
        if !self.has_warned_of_limit {
            self.has_warned_of_limit = true;
            tracing::warn!(
                "there are too many diagnoses, so some are folded together or left out. Raise --max-diagnoses."
            );
        }
        let cache_key = (group.clone(), has_remedy);
        while self.is_full() {
            match cache.get(&cache_key).cloned().unwrap_or_else(|| next_eviction(&self.entries, &group, has_remedy)) {
                Eviction::Delete(other) => self.remove(&other),
                Eviction::Fold(other) => self.fold_published(&other, now),
                Eviction::FoldTheNewOne => {
                    cache.insert(cache_key, Eviction::FoldTheNewOne);
                    return self.fold_new(source, &found, &group, now);
                }
                Eviction::Refuse => {
                    cache.insert(cache_key, Eviction::Refuse);
                    return self.keep_pending(source, found, now);
                }
            }
        }
        cache.clear();
        self.publish(source, found, now);
    }

    fn fold_new(&mut self, source: &ClusterId, found: &Diagnosis, group: &Group, now: Timestamp) {
        if !self.folded.contains_key(&found.name) {
            self.pending.remove(&found.name);
            self.changes.push(Change::OccurrenceBegan(group.cause.clone()));
            self.fold(found, group, Some(source), now);
        }
        for attempt in &found.finding.attempts {
            self.record(&summary::name(group), attempt, now);
        }
    }

    fn fold_published(&mut self, name: &str, now: Timestamp) {
        let Some(entry) = self.entries.remove(name) else { return };
        self.fold(&entry.diagnosis, &entry.group(), entry.is_active().then_some(&entry.source), now);
        self.changes.push(Change::Delete { source: entry.source, name: name.into() });
    }

    /// `active_in` is the cluster whose facts still show the fault.
    fn fold(&mut self, member: &Diagnosis, group: &Group, active_in: Option<&ClusterId>, now: Timestamp) {
        let name = summary::name(group);
        tracing::info!(diagnosis = member.name, summary = member.redacted_summary(), "folded into {name}");
        let entry = self.entries.entry(name).or_insert_with(|| summary::empty(group, &member.finding));
        summary::fold(entry, member, now);
        if let Some(source) = active_in {
            summary::set_active(entry, true, now);
            self.folded.insert(member.name.clone(), (source.clone(), group.clone()));
        }
    }

    fn remove(&mut self, name: &str) {
        if let Some((name, entry)) = self.entries.remove_entry(name) {
            self.changes.push(Change::Delete { source: entry.source, name });
        }
    }

    /// Forgets the pending diagnoses of clusters that are gone, or are being deleted.
    pub(super) fn drop_pending(&mut self, has_ended: impl Fn(&ClusterId) -> bool) {
        for (_, pending) in self.pending.extract_if(|_, pending| has_ended(&pending.source)) {
            pending.log_dropped("its cluster ended before it was published");
        }
    }

    /// Resolves the diagnoses of clusters that are gone, and deletes those that are past their retention.
    pub(super) fn expire(&mut self, is_watched: impl Fn(&ClusterId) -> bool, now: Timestamp) {
        self.drop_pending(|id| !is_watched(id));
        self.folded.retain(|_, (source, _)| is_watched(source));
        let active_groups: BTreeSet<_> = self.folded.values().map(|(_, group)| group).collect();
        let mut expired = Vec::new();
        for (name, entry) in &mut self.entries {
            if entry.is_summary() {
                summary::set_active(entry, active_groups.contains(&entry.group()), now);
            }
            if entry.is_active() {
                if !is_watched(&entry.source) {
                    entry.absent_since = None;
                    entry.close_with_its_cluster(now);
                }
            } else if entry
                .diagnosis
                .history
                .last_seen
                .is_some_and(|seen| now.duration_since(seen) > self.retention.age)
            {
                expired.push(name.clone());
            }
        }
        for name in expired {
            self.remove(&name);
        }
    }
}
