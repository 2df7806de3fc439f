//! The diagnoses and the coverage, as objects in a cluster.

use std::time::Duration;

use kube::Client;
use serde_json::json;

use crate::api::{Coverage, FlakeDiagnosis};
use crate::cluster::{self, ApiError, Kind, Outbox};
use crate::facts::{Json, NamespacedName};

const COVERAGE_NAME: &str = "deflake-coverage";
const COVERAGE_LABEL: &str = "deflake.dev/coverage";
const COVERAGE_KEY: &str = "coverage.json";

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error(
        "the FlakeDiagnosis CRD is not installed. Install the chart, or run `kubectl apply -f crds/` in deflake's source."
    )]
    NoCrd,
    #[error("missing permission to list flakediagnoses: {0}. Bind the ClusterRole deflake-viewer to this user.")]
    Forbidden(ApiError),
    #[error("cannot list flakediagnoses: {0}")]
    Other(ApiError),
}

/// Reads the stored diagnoses. One that cannot be read is named and skipped.
pub(crate) async fn load_diagnoses(client: &Client) -> Result<Vec<FlakeDiagnosis>, LoadError> {
    let objects = cluster::list(client, &Kind::DIAGNOSES.collection(""), "").await.map_err(|error| match error {
        error if error.is_not_found() => LoadError::NoCrd,
        error if error.is_forbidden() => LoadError::Forbidden(error),
        error => LoadError::Other(error),
    })?;
    let readable = objects.into_iter().filter_map(|object| {
        let name = object.key().name;
        let diagnosis = serde_json::from_value::<FlakeDiagnosis>(object);
        let mut diagnosis =
            diagnosis.inspect_err(|error| tracing::warn!(name, %error, "skipping an unreadable diagnosis")).ok()?;
        diagnosis.metadata.managed_fields = None;
        Some(diagnosis)
    });
    Ok(readable.collect())
}

/// The latest coverage that a controller has left, in whichever namespace, if the user may read it.
pub(crate) async fn load_coverage(client: &Client) -> Option<Coverage> {
    let maps = cluster::list(client, &Kind::CONFIG_MAPS.collection(""), COVERAGE_LABEL).await.ok()?;
    let readable =
        maps.iter().filter_map(|map| serde_json::from_str::<Coverage>(map["data"][COVERAGE_KEY].as_str()?).ok());
    readable.max_by_key(|coverage| coverage.as_of)
}

/// The one writer of diagnoses in a cluster.
pub(crate) struct DiagnosisStore {
    pub outbox: Outbox,
    /// Where the coverage goes.
    pub namespace: String,
}

impl DiagnosisStore {
    pub(super) fn put(&self, diagnosis: &FlakeDiagnosis) {
        self.outbox.put(Kind::DIAGNOSES.path(&NamespacedName::new("", diagnosis.name())), json!(diagnosis));
    }

    /// Resolves once the API server has the latest version of this diagnosis.
    pub fn stored(&self, name: &str) -> impl Future<Output = ()> + use<> {
        self.outbox.taken(Kind::DIAGNOSES.path(&NamespacedName::new("", name)))
    }

    pub(super) fn remove(&self, name: &str) {
        self.outbox.remove(Kind::DIAGNOSES.path(&NamespacedName::new("", name)));
    }

    pub(super) fn put_coverage(&self, coverage: &Coverage) {
        let map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": COVERAGE_NAME, "labels": {COVERAGE_LABEL: "true"}},
            "data": {COVERAGE_KEY: json!(coverage).to_string()},
        });
        self.outbox.put(Kind::CONFIG_MAPS.path(&NamespacedName::new(&self.namespace, COVERAGE_NAME)), map);
    }

    /// Gives the last writes a moment, well within a Pod's termination grace period.
    pub(super) async fn flush(&self) {
        if tokio::time::timeout(Duration::from_secs(3), self.outbox.drained()).await.is_err() {
            tracing::warn!("stopping with writes that the API server has not taken; the log has every diagnosis");
        }
    }
}
