//! The controller's Prometheus metrics. Every label value comes from a fixed set.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::api::Coverage;
use crate::rules::{Change, DiagnosisTracker};

type Labels = Vec<(&'static str, String)>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Metrics {
    diagnoses: Family<Labels, Counter>,
    active: Family<Labels, Gauge>,
    pending: Gauge,
    remediations: Family<Labels, Counter>,
    admissions: Family<[(&'static str, &'static str); 2], Counter>,
    clusters_watched: Gauge,
    clusters_unreachable: Gauge,
    images_pinned: Gauge,
    tasks: Gauge,
    pub write_failures: Counter,
}

impl Metrics {
    pub fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("deflake");
        registry.register("diagnoses", "Occurrences of each cause", self.diagnoses.clone());
        registry.register("active_diagnoses", "Diagnoses whose fault is still there", self.active.clone());
        registry.register(
            "held_findings",
            "Findings that wait for their grace period or for room under --max-diagnoses",
            self.pending.clone(),
        );
        registry.register("tasks", "Watches, probes and other tasks that are running", self.tasks.clone());
        registry.register(
            "remediations",
            "Pins, denials and repairs, by action and outcome",
            self.remediations.clone(),
        );
        registry.register("clusters_watched", "Clusters watched since the start", self.clusters_watched.clone());
        registry.register(
            "clusters_unreachable",
            "Clusters that should answer and do not",
            self.clusters_unreachable.clone(),
        );
        registry.register(
            "images_pinned",
            "Images pinned since the start, counted once for each node",
            self.images_pinned.clone(),
        );
        registry.register(
            "write_failures",
            "Writes of deflake's own objects that had to be retried",
            self.write_failures.clone(),
        );
        registry.register(
            "admission_requests",
            "Writes that reached a guard, by guard and outcome",
            self.admissions.clone(),
        );
        registry
    }

    pub fn count_admission(&self, guard: &'static str, outcome: &'static str) {
        self.admissions.get_or_create(&[("guard", guard), ("outcome", outcome)]).inc();
    }

    /// Updates the counters.
    pub(super) fn count(&self, change: &Change) {
        match change {
            Change::OccurrenceBegan(cause) => {
                self.diagnoses.get_or_create(&vec![("cause", cause.clone())]).inc();
            }
            Change::Attempted(attempt) => {
                let labels =
                    vec![("action", attempt.action.as_str().into()), ("outcome", attempt.outcome.as_str().into())];
                self.remediations.get_or_create(&labels).inc();
            }
            Change::Write { .. } | Change::Delete { .. } => {}
        }
    }

    /// Updates the gauges.
    pub(super) fn measure(&self, causes: &[String], tracker: &DiagnosisTracker, coverage: &Coverage) {
        let set = |gauge: &Gauge, value: usize| gauge.set(value.try_into().unwrap_or(i64::MAX));
        for cause in causes {
            let active = tracker
                .published()
                .filter(|diagnosis| diagnosis.finding.cause == *cause && diagnosis.history.is_active());
            set(&self.active.get_or_create(&vec![("cause", cause.clone())]), active.count());
        }
        set(
            &self.tasks,
            tokio::runtime::Handle::try_current().map_or(0, |runtime| runtime.metrics().num_alive_tasks()),
        );
        set(&self.pending, tracker.pending_count());
        set(&self.clusters_watched, coverage.clusters_watched);
        set(&self.clusters_unreachable, coverage.clusters_unreachable);
        set(&self.images_pinned, coverage.images_pinned);
    }
}
