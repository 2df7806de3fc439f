//! Stores and loads diagnoses as `FlakeDiagnosis` objects, and the coverage as a ConfigMap.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use kube::{Client, ResourceExt};
use serde_json::json;

use crate::api::{Coverage, FlakeDiagnosis};
use crate::cluster::{self, ApiError, ObjectPath, Outbox, dynamic_api, object_meta, resource_of};

const COVERAGE_NAME: &str = "deflake-coverage";
const COVERAGE_LABEL: &str = "deflake.dev/coverage";
const COVERAGE_KEY: &str = "coverage.json";
/// Well within a Pod's termination grace period.
const FLUSH_DEADLINE: Duration = Duration::from_secs(3);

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

/// Loads the stored diagnoses. A diagnosis that cannot be decoded is logged and skipped.
pub(crate) async fn load_diagnoses(client: &Client) -> Result<Vec<FlakeDiagnosis>, LoadError> {
    let api = dynamic_api(client, &resource_of::<FlakeDiagnosis>(), "");
    let objects = match cluster::list(&api, ListParams::default()).await {
        Ok(objects) => objects,
        Err(error) if error.is_not_found() => return Err(LoadError::NoCrd),
        Err(error) if error.is_forbidden() => return Err(LoadError::Forbidden(error)),
        Err(error) => return Err(LoadError::Other(error)),
    };
    let mut readable = Vec::new();
    for mut object in objects {
        let name = object.name_any();
        // Server-side apply rejects an object that has managed fields.
        object.metadata.managed_fields = None;
        match object.try_parse() {
            Ok(diagnosis) => readable.push(diagnosis),
            Err(error) => tracing::warn!(name, %error, "skipping an unreadable diagnosis"),
        }
    }
    Ok(readable)
}

/// Loads the newest coverage that a controller has stored in any namespace. Returns `None` if the user may not list `ConfigMaps`.
pub(crate) async fn load_coverage(client: &Client) -> Option<Coverage> {
    let config_maps = cluster::list_by_label::<ConfigMap>(client, COVERAGE_LABEL).await.ok()?;
    config_maps.iter().filter_map(decode_coverage).max_by_key(|coverage| coverage.as_of)
}

fn decode_coverage(config_map: &ConfigMap) -> Option<Coverage> {
    serde_json::from_str(config_map.data.as_ref()?.get(COVERAGE_KEY)?).ok()
}

/// The only writer of diagnoses in a cluster. Its methods add a write to the outbox, a queue that retries failed writes, and return
/// at once.
pub(crate) struct DiagnosisStore {
    pub outbox: Outbox,
    /// The namespace of the coverage ConfigMap.
    pub namespace: String,
}

impl DiagnosisStore {
    pub(super) fn put(&self, diagnosis: &FlakeDiagnosis) {
        self.outbox.apply(diagnosis);
    }

    /// Resolves once the latest version of this diagnosis has been stored, or has been given up.
    pub fn stored(&self, name: &str) -> impl Future<Output = ()> + use<> {
        self.outbox.settled(ObjectPath::new::<FlakeDiagnosis>(None, name))
    }

    pub(super) fn remove(&self, name: &str) {
        self.outbox.delete(ObjectPath::new::<FlakeDiagnosis>(None, name));
    }

    pub(super) fn put_coverage(&self, coverage: &Coverage) {
        let mut config_map = ConfigMap {
            metadata: object_meta(Some(&self.namespace), COVERAGE_NAME),
            data: Some([(COVERAGE_KEY.to_owned(), json!(coverage).to_string())].into()),
            ..ConfigMap::default()
        };
        config_map.labels_mut().insert(COVERAGE_LABEL.into(), "true".into());
        self.outbox.apply(&config_map);
    }

    /// Waits briefly for the pending writes, at shutdown.
    pub(super) async fn flush(&self) {
        if tokio::time::timeout(FLUSH_DEADLINE, self.outbox.drained()).await.is_err() {
            tracing::warn!("stopping before the API server has stored every write; the log has every diagnosis");
        }
    }
}
