//! Answers the rules' questions about a cluster's webhooks, and about the Services and Pods behind them. A backend is the Service or
//! URL that serves a webhook, and a probe is deflake's own check that a backend is reachable and its certificate is trusted.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::webhook::webhook_config_ref;
use crate::api::ObjectRef;
use crate::facts::{
    Backend, CRD_KIND, ClusterFacts, Crash, EndpointSliceView, EventView, NamespacedName, PodView, Webhook,
    WebhookConfigView,
};

/// An Event that is older than this no longer shows that calls are failing.
const EVENT_LIFETIME: SignedDuration = SignedDuration::from_secs(60);
/// Calls fail for a moment after a Pod is ready, until kube-proxy has its address.
const KUBE_PROXY_LAG: SignedDuration = SignedDuration::from_secs(30);

/// As many letters as the shortest provider names have, such as AWS.
const PROVIDER_PREFIX_LENGTH: usize = 3;
pub(crate) const CERT_MANAGER_NAMESPACE: &str = "cert-manager";

impl ClusterFacts {
    /// Whether every CRD has been read for its conversion webhook.
    pub fn knows_conversion_webhooks(&self) -> bool {
        self.conversion_webhooks.is_synced()
    }

    pub fn webhook_configurations(&self) -> impl Iterator<Item = (ObjectRef, &WebhookConfigView)> {
        let tables = [
            ("MutatingWebhookConfiguration", &self.mutating_webhooks),
            ("ValidatingWebhookConfiguration", &self.validating_webhooks),
            (CRD_KIND, &self.conversion_webhooks),
        ];
        tables
            .into_iter()
            .flat_map(|(kind, table)| table.iter().map(move |(key, view)| (webhook_config_ref(kind, &key.name), view)))
    }

    /// Each webhook, with the configuration that holds it.
    pub fn webhooks(&self) -> impl Iterator<Item = (ObjectRef, &Webhook)> {
        self.webhook_configurations()
            .flat_map(|(reference, view)| view.webhooks.iter().map(move |webhook| (reference.clone(), webhook)))
    }

    pub fn slices_of<'a>(&'a self, service: &'a NamespacedName) -> impl Iterator<Item = &'a EndpointSliceView> {
        self.endpoint_slices.in_namespace(&service.namespace).filter(move |slice| slice.service == *service)
    }

    pub fn has_ready_endpoint(&self, service: &NamespacedName) -> bool {
        self.slices_of(service).flat_map(|slice| &slice.endpoints).any(|endpoint| endpoint.ready)
    }

    /// The Pods of a Service, ready or not, except those that are being deleted or have finished.
    pub fn pods_behind<'a>(
        &'a self,
        service: &'a NamespacedName,
    ) -> impl Iterator<Item = (&'a NamespacedName, &'a PodView)> {
        let keys =
            self.slices_of(service).flat_map(|slice| &slice.endpoints).filter_map(|endpoint| endpoint.pod.as_ref());
        keys.filter_map(|key| Some((key, self.pods.get(key)?))).filter(|(_, pod)| !pod.terminating)
    }

    /// The Pods behind the Service or, if it has no endpoints, the provider Pods in its namespace.
    pub fn webhook_pods<'a>(&'a self, service: &'a NamespacedName) -> Vec<(&'a NamespacedName, &'a PodView)> {
        let endpoints: Vec<_> = self.pods_behind(service).collect();
        if !endpoints.is_empty() {
            return endpoints;
        }
        // A Pod that waits for its volumes or for a node has no address, so it is not an endpoint yet.
        let in_namespace = self.pods.iter().filter(|(key, _)| key.namespace == service.namespace);
        in_namespace.filter(|(_, pod)| pod.is_provider() && !pod.terminating).collect()
    }

    /// Whether the Service is known to have no Pod, ready or not. Artifacts may simply lack the Pods.
    pub fn is_scaled_to_zero(&self, service: &NamespacedName) -> bool {
        let may_serve_it = |pod: &PodView| !pod.terminating && (pod.is_provider() || pod.is_creating_containers);
        self.artifacts.is_none()
            && self.pods_behind(service).next().is_none()
            && !self.has_ready_endpoint(service)
            && !self.pods.in_namespace(&service.namespace).any(may_serve_it)
    }

    /// The Service of the webhooks of the provider that reconciles this Cluster API object. A provider's controller serves them too.
    ///
    /// A webhook is named `PLURAL.GROUP` or `VERB.KIND.GROUP`. Providers share a group, but each starts its kinds with its own name.
    pub fn webhook_service_of(&self, object: &ObjectRef) -> Option<&NamespacedName> {
        let provider: String = object.kind.to_lowercase().chars().take(PROVIDER_PREFIX_LENGTH).collect();
        let is_of_the_provider = |webhook: &&Webhook| {
            let before_group = webhook.name.strip_suffix(&object.api_group).and_then(|rest| rest.strip_suffix('.'));
            before_group.and_then(|rest| rest.rsplit('.').next()).is_some_and(|kind| kind.starts_with(&provider))
        };
        let webhooks = self.webhook_configurations().flat_map(|(_, view)| &view.webhooks);
        webhooks.filter(is_of_the_provider).find_map(|webhook| webhook.backend.service())
    }

    /// cert-manager then issues no certificate, so a new provider's Pod cannot mount its Secret.
    pub fn cert_manager_lacks_an_image(&self) -> bool {
        self.pods.in_namespace(CERT_MANAGER_NAMESPACE).any(|pod| !pod.pull_failures.is_empty())
    }

    /// For each backend that passes deflake's probes, an Event that shows the API server's calls to it failing all the same.
    pub fn failing_calls(&self, now: Timestamp) -> BTreeMap<&Backend, &EventView> {
        let events = self.events.values().chain(self.warnings.values());
        let recent = events.filter(|event| now.duration_since(self.to_deflake_time(event.last)) < EVENT_LIFETIME);
        recent.filter_map(|event| Some((self.healthy_backend_that_failed(event)?, event))).collect()
    }

    fn healthy_backend_that_failed(&self, event: &EventView) -> Option<&Backend> {
        let name = event.failed_webhook()?;
        let (_, webhook) = self.webhooks().find(|(_, webhook)| webhook.name == name)?;
        let healthy_since = self.to_server_time(self.backends.get(&webhook.backend)?.healthy_since?);
        let failed_while_healthy = event.last.duration_since(event.first.max(healthy_since));
        (failed_while_healthy >= KUBE_PROXY_LAG).then_some(&webhook.backend)
    }

    /// The last crash of each provider's Pod and of each Pod behind a webhook. A test's own workloads may crash on purpose.
    pub fn crashed_controllers(&self) -> impl Iterator<Item = (&NamespacedName, &PodView, &Crash)> {
        self.pods.iter().filter_map(|(key, pod)| {
            let crash = pod.crash.as_ref()?;
            let is_controller = pod.is_provider()
                || self.serves_a_webhook(key)
                || (crash.out_of_memory && self.may_be_a_controller(key));
            (is_controller && !pod.terminating).then_some((key, pod, crash))
        })
    }

    fn serves_a_webhook(&self, pod: &NamespacedName) -> bool {
        let webhooks = self.webhook_configurations().flat_map(|(_, view)| &view.webhooks);
        let mut services = webhooks.filter_map(|webhook| webhook.backend.service());
        services.any(|service| {
            service.namespace == pod.namespace && self.pods_behind(service).any(|(behind, _)| behind == pod)
        })
    }

    /// Guesses from a Pod's name and namespace whether it is a controller. The guess is made only for artifacts that lack the webhook
    /// configurations, which would otherwise show whether the Pod serves a webhook.
    fn may_be_a_controller(&self, pod: &NamespacedName) -> bool {
        let lacks_webhooks = self.artifacts.is_some() && self.webhook_configurations().next().is_none();
        let is_installed = pod.namespace.ends_with("-system") || pod.namespace == CERT_MANAGER_NAMESPACE;
        let is_named_like_one =
            ["controller", "manager", "operator", "webhook"].iter().any(|word| pod.name.contains(word));
        lacks_webhooks && is_installed && is_named_like_one
    }
}
