//! Brings the side of a webhook's certificate that lags up to date. It never deletes a Pod or a Secret.

use std::time::Duration;

use kube::Client;
use serde_json::{Value, json};

use super::Done;
use crate::api::ObjectRef;
use crate::cluster::probe::{Chain, ProbeOptions, ReadyPod, ServingSecret};
use crate::cluster::{ApiError, Kind, find, patch};
use crate::facts::{Backend, CRD_KIND, Json, NamespacedName, View, WebhookConfigView};
use crate::util::tasks::now;

/// Its value is of no account: any change to an object makes its controller look at it again.
const PROD_ANNOTATION: &str = "deflake.dev/refreshed";
const POLL: Duration = Duration::from_millis(250);
const KUBELET_PATIENCE: Duration = Duration::from_secs(8);
const CAINJECTOR_PATIENCE: Duration = Duration::from_secs(2);

fn prod(object: &Value) -> Value {
    json!({"metadata": {"uid": object.at("metadata.uid"), "annotations": {PROD_ANNOTATION: now()}}})
}

/// The kubelet refreshes Secret volumes when it syncs a Pod: about once a minute, or when the Pod changes.
pub(super) async fn refresh_volume(
    client: Client,
    pod: ReadyPod,
    backend: Backend,
    probe_options: ProbeOptions,
) -> Result<Done, ApiError> {
    let path = Kind::PODS.path(&pod.key);
    let (Some(secret), Some(object)) = (pod.secret(&client, &backend).await, find(&client, &path).await?) else {
        return Ok(Done::Needless);
    };
    let serves_it = async || {
        Some(
            pod.handshake(&client, &backend, probe_options).await?.ok()?.leaf_fingerprint()
                == secret.certificate.leaf_fingerprint(),
        )
    };
    // On a starved host the handshake times out, and that is when the kubelet is slowest too. The prod harms nothing.
    if serves_it().await == Some(true) {
        return Ok(Done::Needless);
    }
    patch(&client, &path, &prod(&object)).await?;
    let deadline = tokio::time::Instant::now() + KUBELET_PATIENCE;
    while tokio::time::Instant::now() < deadline {
        tokio::time::sleep(POLL).await;
        if serves_it().await == Some(true) {
            return Ok(Done::Yes);
        }
    }
    Err(ApiError::unanswered("it serves the old certificate all the same; it may read it only when it starts"))
}

pub(super) async fn inject_ca(
    client: Client,
    configuration: ObjectRef,
    backend: Backend,
    secret: NamespacedName,
) -> Result<Done, ApiError> {
    let kind = match configuration.kind.as_str() {
        CRD_KIND => Kind::CRDS,
        "MutatingWebhookConfiguration" => Kind::MUTATING_WEBHOOKS,
        _ => Kind::VALIDATING_WEBHOOKS,
    };
    let (path, host) = (kind.path(&NamespacedName::new("", &configuration.name)), backend.host());
    let deadline = tokio::time::Instant::now() + CAINJECTOR_PATIENCE;
    let mut prodded = false;
    let give_up = |prodded| {
        if prodded {
            Err(ApiError::unanswered("it changed while deflake waited for cainjector"))
        } else {
            Ok(Done::Needless)
        }
    };
    loop {
        let secret =
            find(&client, &Kind::SECRETS.path(&secret)).await?.and_then(|secret| ServingSecret::decode(&secret, &host));
        let (Some(mut object), Some(secret)) = (find(&client, &path).await?, secret) else { return give_up(prodded) };
        let Some(view) = WebhookConfigView::decode(&object).filter(|view| secret.is_source_of(view.injection.as_ref()))
        else {
            return give_up(prodded);
        };
        let accepts = |bundle: &str| secret.certificate.is_issued_by(Chain::decode(bundle).as_ref(), &host);
        if view.webhooks.iter().all(|webhook| webhook.backend != backend || accepts(&webhook.bundle)) {
            return Ok(if prodded { Done::Yes } else { Done::Needless });
        }
        if !std::mem::replace(&mut prodded, true) {
            patch(&client, &path, &prod(&object)).await?;
        } else if tokio::time::Instant::now() >= deadline {
            if !accepts(&secret.authority) {
                return Err(ApiError::unanswered(
                    "cainjector did nothing, and the Secret's ca.crt did not issue its certificate",
                ));
            }
            patch(&client, &path, &with_authority(&mut object, &backend, &secret.authority)).await?;
            return Ok(Done::Otherwise("cainjector did nothing, so deflake copied the CA from the Secret"));
        }
        tokio::time::sleep(POLL).await;
    }
}

/// The patch that cainjector would make. A list is replaced whole, so the resource version guards the rest of it.
fn with_authority(object: &mut Value, backend: &Backend, authority: &str) -> Value {
    let metadata = json!({"resourceVersion": object.at("metadata.resourceVersion")});
    let Some(Value::Array(webhooks)) = object.get_mut("webhooks") else {
        return json!({"metadata": metadata, "spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": authority}}}}});
    };
    for webhook in webhooks.iter_mut().filter(|webhook| Backend::of(&webhook["clientConfig"]).as_ref() == Some(backend))
    {
        webhook["clientConfig"]["caBundle"] = authority.into();
    }
    json!({"metadata": metadata, "webhooks": webhooks})
}
