//! Reads Secrets, and polls the kubeconfig Secret that Cluster API writes for each Cluster.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::api::GetParams;
use kube::core::Request;
use kube::{Client, Resource};
use tokio::time::Instant;

use super::calls::request::call;
use super::{ApiError, ClusterClient, Credentials};
use crate::facts::NamespacedName;

const MIN_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// While there is no usable kubeconfig, the poll interval is the time since the last change divided by this.
const POLL_SLOWDOWN_DIVISOR: u32 = 10;
/// How often a usable kubeconfig is checked for rotation.
const ROTATION_POLL_INTERVAL: Duration = Duration::from_secs(20);

/// The result of looking up a kubeconfig. `None` means that there is no Secret yet. An error says why the cluster cannot be watched.
pub(crate) type KubeconfigLookup = Result<Option<Credentials>, String>;

/// Returns `None` if there is no such Secret. `Api::get` is not used, because it logs a response that it cannot decode.
pub(crate) async fn get_secret(client: &Client, key: &NamespacedName) -> Result<Option<Secret>, ApiError> {
    let secrets = Request::new(Secret::url_path(&(), Some(&key.namespace)));
    let response = call(|| async {
        let request = secrets.get(&key.name, &GetParams::default()).map_err(kube::Error::BuildRequest)?;
        client.request_text(request).await
    });
    match response.await {
        Ok(body) => Ok(Some(serde_json::from_str(&body)?)),
        Err(error) if error.is_not_found() => Ok(None),
        Err(error) => Err(error),
    }
}

/// Returns `None` if the Secret or the field does not exist.
pub(super) async fn get_secret_field(
    client: &Client,
    key: &NamespacedName,
    field: &str,
) -> Result<Option<Vec<u8>>, ApiError> {
    let secret = get_secret(client, key).await?;
    let value = secret.and_then(|secret| secret.data?.remove(field));
    Ok(value.map(|bytes| bytes.0))
}

/// Reports a Cluster's kubeconfig, and each change to it. It polls, so that the only permission needed on Secrets is `get`.
pub(crate) async fn poll_kubeconfig(
    connection: ClusterClient,
    cluster: NamespacedName,
    on_change: impl Fn(KubeconfigLookup),
) {
    let secret = NamespacedName::new(&cluster.namespace, &format!("{}-kubeconfig", cluster.name));
    let mut reported: Option<KubeconfigLookup> = None;
    let mut last_change = Instant::now();
    loop {
        if let Some(lookup) = look_up_kubeconfig(&connection.client().await, &secret).await
            && reported.as_ref() != Some(&lookup)
        {
            on_change(lookup.clone());
            reported = Some(lookup);
            last_change = Instant::now();
        }
        // Some Clusters never get a kubeconfig. Polling restarts when a control plane comes up, so a long interval delays nothing.
        let interval = match reported {
            Some(Ok(Some(_))) => ROTATION_POLL_INTERVAL,
            _ => MIN_POLL_INTERVAL.max(last_change.elapsed() / POLL_SLOWDOWN_DIVISOR),
        };
        tokio::time::sleep(interval).await;
    }
}

/// Returns `None` after an error that says nothing about the Secret, such as a timeout.
async fn look_up_kubeconfig(client: &Client, secret: &NamespacedName) -> Option<KubeconfigLookup> {
    match get_secret_field(client, secret, "value").await {
        Ok(Some(kubeconfig)) => Some(Credentials::parse(&kubeconfig).map(Some).map_err(|error| error.to_string())),
        Ok(None) => Some(Ok(None)),
        Err(error) if error.is_forbidden() => Some(Err(error.message)),
        Err(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::mock_api;
    use crate::util::tasks::spawn;

    #[tokio::test(start_paused = true)]
    async fn a_missing_secret_is_polled_less_and_less_often() {
        let (client, calls) = mock_api(|_, _, _| None);
        let _poller = spawn(poll_kubeconfig(ClusterClient::to(client), NamespacedName::new("ns", "c1"), drop));
        let mut calls_per_hour = Vec::new();
        for _ in 0..2 {
            tokio::time::sleep(Duration::from_hours(1)).await;
            calls_per_hour.push(calls.lock().unwrap().drain(..).count());
        }
        assert!(calls_per_hour[0] < 100 && (1..10).contains(&calls_per_hour[1]), "{calls_per_hour:?}");
    }

    #[tokio::test]
    async fn the_error_for_a_malformed_secret_does_not_quote_it() {
        let (client, _) = mock_api(|_, _, _| Some(json!({"data": "s3cret"})));
        let error = get_secret(&client, &NamespacedName::new("ns", "s")).await.unwrap_err();
        assert!(!format!("{error:?}").contains("s3cret"), "{error:?}");
    }
}
