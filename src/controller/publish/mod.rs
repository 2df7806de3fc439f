//! Passes on each change to the diagnoses: to the cluster, the log, the metrics and the results folder of `deflake run`.

mod folder;
mod kube_events;
mod metrics;
mod store;

use std::collections::BTreeMap;
use std::io::Write;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

pub(crate) use self::folder::{Folder, save_final_report};
pub(crate) use self::kube_events::EventWriter;
pub(crate) use self::metrics::Metrics;
pub(crate) use self::store::{DiagnosisStore, LoadError, load_coverage, load_diagnoses};
use crate::api::{Coverage, FlakeDiagnosis};
use crate::facts::ClusterId;
use crate::report::Report;
use crate::rules::recording::{Header, Recorder};
use crate::rules::{Change, Diagnosis, DiagnosisTracker, RuleSet};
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
    /// By the cluster at the top of each tree of management clusters, which stores the diagnoses of the whole tree.
    pub stores: BTreeMap<ClusterId, DiagnosisStore>,
    pub metrics: Metrics,
    pub coverage: Coverage,
    /// The names of all causes, each of which has a metric even while it has no diagnosis.
    causes: Vec<String>,
    sink: Sink,
}

impl Publisher {
    pub fn new(sink: Sink, rules: &RuleSet) -> Self {
        let causes = rules.causes().into_iter().map(|cause| cause.name).collect();
        Self { stores: BTreeMap::new(), metrics: Metrics::default(), coverage: Coverage::default(), causes, sink }
    }

    pub fn add_store(&mut self, id: ClusterId, store: DiagnosisStore) {
        self.stores.insert(id, store);
        // This makes the next coverage count as changed, so that the new store gets it.
        self.coverage.as_of = None;
    }

    /// Passes on what has changed in the tracker, which holds the diagnoses. The tracker spaces out the writes of a diagnosis,
    /// unless `urgent` is set.
    pub fn publish(&mut self, tracker: &mut DiagnosisTracker, now: Timestamp, urgent: bool) -> Vec<Change> {
        let changes = tracker.take_changes(now, urgent);
        for change in &changes {
            self.metrics.count(change);
            match change {
                Change::Write { source, object, has_changed } => {
                    if *has_changed {
                        self.log(object, now);
                    }
                    if let Some(store) = self.stores.get(&source.root()) {
                        store.put(object);
                    }
                }
                Change::Delete { source, name } => {
                    if let Some(store) = self.stores.get(&source.root()) {
                        store.remove(name);
                    }
                }
                Change::OccurrenceBegan(_) | Change::Attempted(_) => {}
            }
        }
        if !changes.is_empty() || urgent {
            self.save_reports(tracker);
        }
        changes
    }

    /// The results folder, under `deflake run`.
    pub fn folder(&self) -> Option<&Folder> {
        if let Sink::Folder(folder) = &self.sink { Some(folder) } else { None }
    }

    pub fn set_coverage(&mut self, mut coverage: Coverage, tracker: &DiagnosisTracker, now: Timestamp) {
        self.metrics.measure(&self.causes, tracker, &coverage);
        coverage.gaps.extend(self.stores.values().filter_map(|store| store.outbox.refusals()));
        coverage.as_of = self.coverage.as_of;
        if coverage != self.coverage || coverage.as_of.is_none_or(|stored| now.duration_since(stored) >= HEARTBEAT) {
            self.coverage = Coverage { as_of: Some(now), ..coverage };
            self.stores.values().for_each(|store| store.put_coverage(&self.coverage));
            self.save_reports(tracker);
        }
    }

    /// Hands the newest lines of the recording to the thread that writes the results folder. If the disk has stalled, the recording
    /// is cut off.
    pub fn save_recording(&self, recorder: &mut Recorder, header: Header) {
        let Sink::Folder(folder) = &self.sink else { return };
        if folder.is_timeline_stalled() && recorder.is_recording() {
            recorder.truncate();
        }
        folder.append_to_timeline_later(header, recorder.take_lines());
    }

    pub fn report(&self, tracker: &DiagnosisTracker) -> Report {
        report_of(tracker.published(), self.coverage.clone())
    }

    pub async fn finish(&mut self, tracker: &mut DiagnosisTracker, now: Timestamp) {
        self.publish(tracker, now, true);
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

    fn save_reports(&self, tracker: &DiagnosisTracker) {
        if let Sink::Folder(folder) = &self.sink {
            folder.save_later(tracker.published().cloned().collect(), self.coverage.clone());
        }
    }
}

fn report_of<'a>(diagnoses: impl IntoIterator<Item = &'a Diagnosis>, coverage: Coverage) -> Report {
    Report::new(diagnoses.into_iter().map(Diagnosis::to_object).collect(), Some(coverage))
}
