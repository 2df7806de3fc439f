//! Keeps the diagnoses, and passes each change on: to the cluster, the log, the metrics and the artifacts.

mod entry;
mod folder;
mod metrics;
mod retention;
mod store;
mod summary;
#[cfg(test)]
mod tests;
mod tracker;

use std::collections::BTreeMap;
use std::io::Write;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

pub(crate) use self::folder::Folder;
pub(crate) use self::metrics::Metrics;
pub(crate) use self::retention::Retention;
pub(crate) use self::store::{DiagnosisStore, LoadError, load_coverage, load_diagnoses};
pub(crate) use self::tracker::{Change, DiagnosisTracker};
use crate::api::{Coverage, FlakeDiagnosis};
use crate::facts::ClusterId;
use crate::report::Report;
use crate::util::output::write_later;

/// Unchanged coverage is stored again this often, so that its time shows whether the controller still runs.
const HEARTBEAT: SignedDuration = SignedDuration::from_secs(60);

/// Where diagnoses go besides their cluster.
pub(crate) enum Sink {
    Stdout,
    Folder(Folder),
    Nowhere,
}

pub(crate) struct Publisher {
    pub tracker: DiagnosisTracker,
    /// The top cluster of each family stores the diagnoses of them all.
    pub stores: BTreeMap<ClusterId, DiagnosisStore>,
    pub metrics: Metrics,
    pub coverage: Coverage,
    sink: Sink,
}

impl Publisher {
    pub fn new(tracker: DiagnosisTracker, sink: Sink) -> Self {
        Self { tracker, stores: BTreeMap::new(), metrics: Metrics::default(), coverage: Coverage::default(), sink }
    }

    pub fn add_store(&mut self, id: ClusterId, store: DiagnosisStore) {
        self.stores.insert(id, store);
        self.coverage.as_of = None;
    }

    /// Passes on what has changed in the ledger. With `urgent`, no write waits for its turn.
    pub fn publish(&mut self, now: Timestamp, urgent: bool) {
        let changes = self.tracker.take_changes(now, urgent);
        for change in &changes {
            self.metrics.count(change);
            match change {
                Change::Write { source, object, news } => {
                    if *news {
                        self.log(object, now);
                    }
                    self.stores.get(&source.root()).inspect(|store| store.put(object));
                }
                Change::Delete { source, name } => {
                    self.stores.get(&source.root()).inspect(|store| store.remove(name));
                }
                Change::Began(_) | Change::Attempted(_) => {}
            }
        }
        if !changes.is_empty() || urgent {
            self.save();
        }
    }

    pub fn set_coverage(&mut self, mut coverage: Coverage, now: Timestamp) {
        self.metrics.measure(&self.tracker, &coverage);
        coverage.gaps.extend(self.stores.values().filter_map(|store| store.outbox.refusals()));
        coverage.as_of = self.coverage.as_of;
        if coverage != self.coverage || coverage.as_of.is_none_or(|stored| now.duration_since(stored) >= HEARTBEAT) {
            self.coverage = Coverage { as_of: Some(now), ..coverage };
            self.stores.values().for_each(|store| store.put_coverage(&self.coverage));
            self.save();
        }
    }

    pub fn report(&self) -> Report {
        Report::new(self.tracker.diagnoses().cloned().collect(), Some(self.coverage.clone()))
    }

    pub async fn finish(&mut self, now: Timestamp) {
        self.publish(now, true);
        futures::future::join_all(self.stores.values().map(DiagnosisStore::flush)).await;
    }

    /// The suite deletes the cluster but keeps Pod logs, so the log holds the whole object.
    fn log(&self, diagnosis: &FlakeDiagnosis, now: Timestamp) {
        let line =
            json!({"timestamp": now, "level": "WARN", "message": diagnosis.status().summary, "diagnosis": diagnosis});
        let line = format!("{line}\n");
        match &self.sink {
            Sink::Stdout => write_later(move || drop(std::io::stdout().write_all(line.as_bytes()))),
            Sink::Folder(folder) => {
                let folder = folder.clone();
                write_later(move || folder.append_to_log(line.as_bytes()));
            }
            Sink::Nowhere => {}
        }
    }

    fn save(&self) {
        if let Sink::Folder(folder) = &self.sink {
            folder.save_later(self.report());
        }
    }
}
