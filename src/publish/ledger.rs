//! Every diagnosis that deflake holds, and their lives: pending, active, closed, expired.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::entry::Entry;
use super::retention::{Retention, gives_way};
use crate::api::FlakeDiagnosis;
use crate::diagnosis::{Evaluation, Found, Open};
use crate::facts::ClusterId;
use crate::rules::{Attempt, Remedy, UNDETERMINED};

/// A fault must stay away this long before its diagnosis closes, so that a flicker is not a second occurrence.
const STAYS_AWAY: SignedDuration = SignedDuration::from_secs(2);
/// After a restart or an outage, evidence from the nodes and the probes arrives later than the watches do.
const STAYS_AWAY_AFTER_OUTAGE: SignedDuration = SignedDuration::from_secs(15);

/// Something that happened in the ledger, for the outlets to pass on.
#[derive(Debug)]
pub(crate) enum Notice {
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
    lacks_room: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    retention: Retention,
    entries: BTreeMap<String, Entry>,
    held: BTreeMap<String, Held>,
    notices: Vec<Notice>,
}

impl Ledger {
    pub fn new(retention: Retention, stored: Vec<FlakeDiagnosis>, now: Timestamp) -> Self {
        let entries = stored.into_iter().map(|object| (object.name().to_owned(), Entry::load(object, now))).collect();
        Self { retention, entries, ..Self::default() }
    }

    pub fn diagnoses(&self) -> impl Iterator<Item = &FlakeDiagnosis> {
        self.entries.values().map(|entry| &entry.object)
    }

    /// The summaries of the findings that wait for their grace period or for room.
    pub fn held(&self) -> impl Iterator<Item = &str> {
        self.held.values().map(|held| held.summary.as_str())
    }

    pub fn is_active(&self, name: &str) -> bool {
        self.entries.get(name).is_some_and(Entry::is_active)
    }

    pub fn open(&self, source: &ClusterId) -> Vec<Open<'_>> {
        let active = self.entries.iter().filter(|(_, entry)| entry.source == *source && entry.is_active());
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
        let mut without_room = BTreeSet::new();
        for found in &evaluation.found {
            let (name, cause) = (found.object.name(), &found.object.spec.cause);
            if found.due > now && !self.is_active(name) {
                self.hold(source, found, false, now);
            } else if self.entries.contains_key(name) || (!without_room.contains(cause) && self.make_room(cause)) {
                self.take_in(source, found, now);
            } else {
                without_room.insert(cause);
                self.hold(source, found, true, now);
            }
        }
        for old in &evaluation.continued {
            self.entries.get_mut(&old.name).into_iter().for_each(|entry| entry.touch(now));
        }
        if evaluation.partial {
            return;
        }

        let found = evaluation.found.iter().map(|found| found.object.name());
        let present: BTreeSet<_> = found.chain(evaluation.continued.iter().map(|old| old.name.as_str())).collect();
        for (name, entry) in &mut self.entries {
            if entry.source == *source && entry.is_active() && !present.contains(name.as_str()) {
                let hold = if entry.witnessed { STAYS_AWAY } else { STAYS_AWAY_AFTER_OUTAGE };
                if now.duration_since(*entry.absent_since.get_or_insert(now)) >= hold {
                    entry.close("Resolved", "The fault is gone", now);
                }
            }
        }
        for (_, Held { began, summary, .. }) in
            self.held.extract_if(.., |name, held| held.source == *source && !present.contains(name.as_str()))
        {
            tracing::info!(cluster = source.as_str(), %began, summary, "ended before it was published");
        }
    }

    fn hold(&mut self, source: &ClusterId, found: &Found, lacks_room: bool, now: Timestamp) {
        let (name, summary) = (found.object.name(), &found.object.status().summary);
        let is_news = lacks_room && !self.held.get(name).is_some_and(|held| held.lacks_room);
        if is_news && !self.held.values().any(|held| held.lacks_room) {
            tracing::warn!(summary, "not published: there are too many diagnoses. Raise --max-diagnoses.");
        }
        let new = || Held { source: source.clone(), began: now, summary: summary.clone(), lacks_room };
        self.held.entry(name.into()).or_insert_with(new).lacks_room = lacks_room;
    }

    fn take_in(&mut self, source: &ClusterId, found: &Found, now: Timestamp) {
        let name = found.object.name();
        self.held.remove(name);
        let entry = self.entries.entry(name.into()).or_insert_with(|| Entry::new(found.object.clone(), source.clone()));
        entry.source = source.clone();
        if entry.merge(found, now) {
            self.notices.push(Notice::Began(found.object.spec.cause.clone()));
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
            self.notices.push(Notice::Attempted(attempt.clone()));
        }
    }

    fn make_room(&mut self, cause: &str) -> bool {
        while self.entries.len() >= self.retention.limit.into() {
            let stored: Vec<_> = self.diagnoses().collect();
            let Some(name) = gives_way(&stored, cause).map(|it| it.name().to_owned()) else { return false };
            self.remove(&name);
        }
        true
    }

    fn remove(&mut self, name: &str) {
        if let Some((name, entry)) = self.entries.remove_entry(name) {
            self.notices.push(Notice::Delete { source: entry.source, name });
        }
    }

    /// Forgets the unpublished findings of clusters that are gone, or are being deleted.
    pub fn drop_held(&mut self, has_ended: impl Fn(&ClusterId) -> bool) {
        for (_, Held { source, began, summary, .. }) in self.held.extract_if(.., |_, held| has_ended(&held.source)) {
            tracing::info!(cluster = source.as_str(), %began, summary, "its cluster ended before it was published");
        }
    }

    /// Closes the diagnoses of clusters that are gone, and deletes the expired ones.
    pub fn tidy(&mut self, is_watched: impl Fn(&ClusterId) -> bool, now: Timestamp) {
        self.drop_held(|id| !is_watched(id));
        let mut expired = Vec::new();
        for (name, entry) in &mut self.entries {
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
    pub fn take_notices(&mut self, now: Timestamp, urgent: bool) -> Vec<Notice> {
        for entry in self.entries.values_mut() {
            if let Some((object, news)) = entry.take_write(now, urgent) {
                self.notices.push(Notice::Write { source: entry.source.clone(), object: object.into(), news });
            }
        }
        std::mem::take(&mut self.notices)
    }
}
