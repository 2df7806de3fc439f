//! Repairs a webhook certificate mismatch. It makes cainjector update the `caBundle`, or makes the kubelet refresh the Pod's
//! certificate. It never deletes a Pod or a Secret.
//!
//! To touch an object is to set an annotation on it, so that whatever watches it handles it again. A backend is the Service or URL
//! that a webhook calls.

use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::repair::RepairOutcome;
use crate::api::ObjectRef;
use crate::cluster::probe::{CertificateChain, ProbeOptions, ReadyPod, ServingSecret};
use crate::cluster::{ApiError, crd_resource, dynamic_api, get_opt, get_secret, merge_patch, resource_of};
use crate::facts::{Backend, CRD_KIND, NamespacedName, View, WebhookConfigView};
use crate::util::tasks::now;

/// The value does not matter. Any change to an object makes its controller reconcile it again.
const TOUCH_ANNOTATION: &str = "deflake.dev/refreshed";
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const KUBELET_DEADLINE: Duration = Duration::from_secs(8);
const CAINJECTOR_DEADLINE: Duration = Duration::from_secs(2);

/// Sets an annotation on the object, unless the object has been replaced since it was read.
async fn touch(api: &Api<DynamicObject>, name: &str, object: &DynamicObject) -> Result<(), ApiError> {
    let patch = json!({"metadata": {"uid": object.metadata.uid, "annotations": {TOUCH_ANNOTATION: now()}}});
    merge_patch(api, name, &patch).await
}

/// Touches the Pod, because the kubelet refreshes Secret volumes when it syncs a Pod: about once a minute, or when the Pod changes.
pub(super) async fn refresh_volume(
    client: Client,
    pod: ReadyPod,
    backend: Backend,
    probe_options: ProbeOptions,
) -> Result<RepairOutcome, ApiError> {
    let pods = dynamic_api(&client, &resource_of::<Pod>(), &pod.key.namespace);
    let Some(secret) = pod.serving_secret(&client, &backend).await else { return Ok(RepairOutcome::NotNeeded) };
    let Some(object) = get_opt(&pods, &pod.key.name).await? else { return Ok(RepairOutcome::NotNeeded) };
    let serves_the_secret = async || match pod.handshake(&client, &backend, probe_options).await {
        Some(Ok(served)) => served.leaf_fingerprint() == secret.certificate.leaf_fingerprint(),
        // On an overloaded host the handshake times out, and the kubelet is at its slowest. Touching the Pod is harmless.
        _ => false,
    };
    if serves_the_secret().await {
        return Ok(RepairOutcome::NotNeeded);
    }
    touch(&pods, &pod.key.name, &object).await?;
    let deadline = Instant::now() + KUBELET_DEADLINE;
    while Instant::now() < deadline {
        sleep(POLL_INTERVAL).await;
        if serves_the_secret().await {
            return Ok(RepairOutcome::Repaired);
        }
    }
    Err(ApiError::without_status(
        "the Pod still serves the old certificate; it may load its certificate only at startup",
    ))
}

/// Touches the webhook configuration or CRD, so that cainjector updates its `caBundle`. If cainjector does not, the CA is
/// copied from the Secret.
pub(super) async fn inject_ca(
    client: Client,
    configuration: ObjectRef,
    backend: Backend,
    secret: NamespacedName,
) -> Result<RepairOutcome, ApiError> {
    let api = dynamic_api(&client, &configuration_resource(&configuration), "");
    let name = &configuration.name;
    let deadline = Instant::now() + CAINJECTOR_DEADLINE;
    let read_state = || InjectionState::read(&client, &api, name, &secret, &backend);

    match read_state().await? {
        Some(state) if !state.is_trusted() => touch(&api, name, &state.object).await?,
        _ => return Ok(RepairOutcome::NotNeeded),
    }
    let state = loop {
        sleep(POLL_INTERVAL).await;
        let Some(state) = read_state().await? else {
            return Err(ApiError::without_status(
                "the object or its Secret changed while deflake waited for cainjector",
            ));
        };
        if state.is_trusted() {
            return Ok(RepairOutcome::Repaired);
        }
        if Instant::now() >= deadline {
            break state;
        }
    };
    if !state.bundle_trusts_the_secret(&state.secret.ca_bundle) {
        return Err(ApiError::without_status(
            "cainjector did nothing, and the Secret's ca.crt did not issue its certificate",
        ));
    }
    merge_patch(&api, name, &state.ca_bundle_patch()).await?;
    Ok(RepairOutcome::RepairedByFallback("cainjector did nothing, so deflake copied the CA from the Secret"))
}

fn configuration_resource(configuration: &ObjectRef) -> ApiResource {
    match configuration.kind.as_str() {
        CRD_KIND => crd_resource(),
        "MutatingWebhookConfiguration" => resource_of::<MutatingWebhookConfiguration>(),
        _ => resource_of::<ValidatingWebhookConfiguration>(),
    }
}

/// A live webhook configuration or CRD, and the Secret from which cainjector is asked to inject its CA.
struct InjectionState<'a> {
    /// Untyped, so that fields of a newer Kubernetes version survive the rewrite of the list of webhooks.
    object: DynamicObject,
    view: WebhookConfigView,
    secret: ServingSecret,
    backend: &'a Backend,
}

impl<'a> InjectionState<'a> {
    /// Returns `None` unless both objects exist, the Secret holds the backend's certificate, and the injection annotation
    /// points at that Secret.
    async fn read(
        client: &Client,
        api: &Api<DynamicObject>,
        name: &str,
        secret: &NamespacedName,
        backend: &'a Backend,
    ) -> Result<Option<Self>, ApiError> {
        let Some(secret) = get_secret(client, secret).await? else { return Ok(None) };
        let Some(secret) = ServingSecret::decode(&secret, &backend.host()) else { return Ok(None) };
        let Some(object) = get_opt(api, name).await? else { return Ok(None) };
        let Some(view) = WebhookConfigView::decode(&json!(object)) else { return Ok(None) };
        if !secret.is_source_of(view.injection.as_ref()) {
            return Ok(None);
        }
        Ok(Some(Self { object, view, secret, backend }))
    }

    /// Whether every webhook of the backend trusts the Secret's certificate.
    fn is_trusted(&self) -> bool {
        let mut webhooks = self.view.webhooks.iter().filter(|webhook| webhook.backend == *self.backend);
        webhooks.all(|webhook| self.bundle_trusts_the_secret(&webhook.bundle))
    }

    fn bundle_trusts_the_secret(&self, bundle: &str) -> bool {
        self.secret.certificate.is_issued_by(CertificateChain::from_base64(bundle).as_ref(), &self.backend.host())
    }

    /// The change that cainjector would make. A merge patch replaces a list whole, so the resource version is a precondition.
    fn ca_bundle_patch(&self) -> Value {
        let metadata = json!({"resourceVersion": self.object.metadata.resource_version});
        let ca_bundle = self.secret.ca_bundle.as_str();
        let Some(mut webhooks) = self.object.data["webhooks"].as_array().cloned() else {
            let conversion = json!({"webhook": {"clientConfig": {"caBundle": ca_bundle}}});
            return json!({"metadata": metadata, "spec": {"conversion": conversion}});
        };
        for webhook in &mut webhooks {
            if Backend::of(&webhook["clientConfig"]).as_ref() == Some(self.backend) {
                webhook["clientConfig"]["caBundle"] = ca_bundle.into();
            }
        }
        json!({"metadata": metadata, "webhooks": webhooks})
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Mutex, mpsc};

    use base64::Engine;
    use base64::prelude::BASE64_STANDARD;

    use super::*;
    use crate::testing::{mock_api, with};

    const HOST: &str = "web.ns.svc";

    /// A new self-signed certificate, as PEM in base64.
    fn certificate(host: &str) -> String {
        BASE64_STANDARD.encode(rcgen::generate_simple_self_signed([host.to_owned()]).unwrap().cert.pem())
    }

    fn secret(certificate: &str, ca: &str) -> Value {
        json!({"metadata": {"namespace": "ns", "name": "cert"}, "data": {"tls.crt": certificate, "ca.crt": ca}})
    }

    fn client_config(service: &str, bundle: &str) -> Value {
        json!({"service": {"namespace": "ns", "name": service}, "caBundle": bundle})
    }

    fn metadata() -> Value {
        let annotations = json!({"cert-manager.io/inject-ca-from-secret": "ns/cert"});
        json!({"name": "hooks", "uid": "u1", "resourceVersion": "7", "annotations": annotations})
    }

    /// Has one webhook of the backend under repair, and one of another backend.
    fn configuration(bundle: &str) -> Value {
        let webhooks = json!([
            {"name": "ours", "clientConfig": client_config("web", bundle), "fieldOfANewerVersion": true},
            {"name": "theirs", "clientConfig": client_config("other", "Cg==")},
        ]);
        json!({"kind": "ValidatingWebhookConfiguration", "metadata": metadata(), "webhooks": webhooks})
    }

    /// Runs the repair, and returns its result and its patches. Once `object` is touched, it becomes `after_touch`.
    async fn repair(secret: Value, object: Value, after_touch: Value) -> (Result<RepairOutcome, ApiError>, Vec<Value>) {
        let kind = object["kind"].as_str().unwrap();
        let reference = ObjectRef::new("", kind, "", "hooks");
        let plural = if kind == CRD_KIND { "customresourcedefinitions" } else { "validatingwebhookconfigurations" };
        let object = Mutex::new(object);
        let (sender, patches) = mpsc::channel();
        let (client, _) = mock_api(move |method, path, body| {
            if path == "/api/v1/namespaces/ns/secrets/cert" {
                assert_eq!(method, "GET");
                return Some(secret.clone());
            }
            assert!(path.ends_with(&format!("/v1/{plural}/hooks")), "{path}");
            let mut object = object.lock().unwrap();
            if method == "PATCH" {
                sender.send(body).unwrap();
                *object = after_touch.clone();
            }
            Some(object.clone())
        });
        let backend = Backend::Service(NamespacedName::new("ns", "web"), 443);
        let result = inject_ca(client, reference, backend, NamespacedName::new("ns", "cert")).await;
        (result, patches.try_iter().collect())
    }

    #[tokio::test(start_paused = true)]
    async fn the_object_is_only_touched_if_cainjector_then_updates_it() {
        let new = certificate(HOST);
        let (result, patches) =
            repair(secret(&new, &new), configuration(&certificate(HOST)), configuration(&new)).await;

        assert_eq!(result.unwrap(), RepairOutcome::Repaired);
        let [touch] = patches.as_slice() else { panic!("{patches:?}") };
        assert_eq!(touch["metadata"]["uid"], "u1");
        assert!(touch["metadata"]["annotations"][TOUCH_ANNOTATION].is_string() && touch.get("webhooks").is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn without_cainjector_only_the_backends_bundle_is_rewritten_at_the_version_last_read() {
        let new = certificate(HOST);
        let stale = configuration(&certificate(HOST));
        let touched = with(stale.clone(), "metadata.resourceVersion", json!("8"));
        let start = Instant::now();
        let (result, patches) = repair(secret(&new, &new), stale, touched).await;

        assert!(matches!(result, Ok(RepairOutcome::RepairedByFallback(_))));
        assert!(start.elapsed() >= CAINJECTOR_DEADLINE);
        let rewrite = json!({"metadata": {"resourceVersion": "8"}, "webhooks": configuration(&new)["webhooks"]});
        assert_eq!(patches[1..], [rewrite]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_crd_gets_the_bundle_in_its_conversion_webhook() {
        let new = certificate(HOST);
        let conversion = json!({"webhook": {"clientConfig": client_config("web", "Cg==")}});
        let spec = json!({"versions": [{"name": "v1", "served": true}], "conversion": conversion});
        let crd = json!({"kind": CRD_KIND, "metadata": metadata(), "spec": spec});
        let (_, patches) = repair(secret(&new, &new), crd.clone(), crd).await;

        let spec = json!({"conversion": {"webhook": {"clientConfig": {"caBundle": new}}}});
        assert_eq!(patches[1..], [json!({"metadata": {"resourceVersion": "7"}, "spec": spec})]);
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_is_written_unless_every_precondition_holds() {
        let new = certificate(HOST);
        let stale = configuration(&certificate(HOST));
        let annotated = |annotations| with(stale.clone(), "metadata.annotations", annotations);
        let foreign = certificate("other.ns.svc");
        for (case, secret, object) in [
            ("already trusted", secret(&new, &new), configuration(&new)),
            ("no injection", secret(&new, &new), annotated(json!({}))),
            ("another source", secret(&new, &new), annotated(json!({"cert-manager.io/inject-ca-from-secret": "ns/x"}))),
            ("another host", secret(&foreign, &foreign), stale.clone()),
            ("no Secret", json!({"code": 404}), stale.clone()),
        ] {
            let (result, patches) = repair(secret, object.clone(), object).await;
            assert_eq!(result.unwrap(), RepairOutcome::NotNeeded, "{case}");
            assert!(patches.is_empty(), "{case}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_bundle_is_not_rewritten_with_a_wrong_ca_or_after_the_injection_was_removed() {
        let new = certificate(HOST);
        let stale = configuration(&certificate(HOST));
        let without_injection = with(stale.clone(), "metadata.annotations", json!({}));
        for (secret, after_touch, error) in [
            (secret(&new, &certificate(HOST)), stale.clone(), "did not issue"),
            (secret(&new, &new), without_injection, "changed while deflake waited"),
        ] {
            let (result, patches) = repair(secret, stale.clone(), after_touch).await;
            assert!(result.unwrap_err().message.contains(error));
            assert_eq!(patches.len(), 1, "only the touch");
        }
    }
}
