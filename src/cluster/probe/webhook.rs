//! Inspects one webhook backend, over and over: its Secret, its Pods' certificates, its bundles and, for `deflake wait`, a dry run.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use kube::Client;
use tokio::sync::watch;
use tokio::time::Instant;

use super::certificate::{Handshake, handshake_with, handshake_with_pod};
use super::dry_run::DryRun;
use super::{Chain, ServingSecret};
use crate::api::ObjectRef;
use crate::cluster::{ClusterClient, Kind, ObservationSender, get};
use crate::facts::{
    Backend, BundleTrust, ClusterFacts, ClusterUpdate, DryRunResult, Injection, Json, NamespacedName, ProbeResult,
    Trigger, Webhook,
};

/// A healthy backend costs one read of its Secret this often, and a handshake far more rarely.
const SECRET_INTERVAL: Duration = Duration::from_secs(3);
const FULL_INTERVAL: Duration = Duration::from_mins(1);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(5);
const MAX_PODS: usize = 8;
/// The webhooks of one configuration that are tried before its dry run is given up.
const MAX_TRIES: usize = 4;

/// Where deflake stands, which decides what it can dial.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ProbeOptions {
    /// It runs in this cluster, and so reaches Pods by address.
    pub on_pod_network: bool,
    /// A person is waiting on this cluster: it retries without slowing down, makes dry runs, and may dial a webhook's URL from here.
    pub eager: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ReadyPod {
    pub key: NamespacedName,
    pub address: Option<IpAddr>,
    ports: Vec<(String, u16)>,
    secrets: Vec<String>,
}

/// What the watches know of a backend. A change to any of it calls for a new inspection.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ProbeTarget {
    configurations: BTreeMap<ObjectRef, (Option<Injection>, Vec<Webhook>)>,
    pub pods: Vec<ReadyPod>,
    has_ready_endpoint: bool,
}

impl ProbeTarget {
    pub fn all(facts: &ClusterFacts) -> BTreeMap<Backend, Self> {
        let mut subjects: BTreeMap<Backend, Self> = BTreeMap::new();
        for (reference, configuration) in facts.webhook_configurations() {
            for webhook in &configuration.webhooks {
                let entry =
                    subjects.entry(webhook.backend.clone()).or_default().configurations.entry(reference.clone());
                entry.or_insert_with(|| (configuration.injection.clone(), Vec::new())).1.push(webhook.clone());
            }
        }
        for (backend, subject) in &mut subjects {
            subject.has_ready_endpoint = backend.service().is_none_or(|service| facts.has_ready_endpoint(service));
            let slices = backend.service().into_iter().flat_map(|service| facts.slices_of(service));
            for (slice, endpoint) in
                slices.flat_map(|slice| slice.endpoints.iter().map(move |endpoint| (slice, endpoint)))
            {
                let is_new = |key: &&NamespacedName| {
                    endpoint.ready && subject.pods.len() < MAX_PODS && !subject.pods.iter().any(|pod| pod.key == **key)
                };
                if let Some(key) = endpoint.pod.as_ref().filter(is_new) {
                    let secrets = facts.pods.get(key).map(|pod| pod.secrets.clone()).unwrap_or_default();
                    subject.pods.push(ReadyPod {
                        key: key.clone(),
                        address: endpoint.address,
                        ports: slice.ports.clone(),
                        secrets,
                    });
                }
            }
        }
        subjects
    }
}

impl ReadyPod {
    /// The Secret among its volumes that has the backend's certificate.
    pub async fn secret(&self, client: &Client, backend: &Backend) -> Option<ServingSecret> {
        for name in &self.secrets {
            let secret = get(client, &Kind::SECRETS.path(&NamespacedName::new(&self.key.namespace, name))).await;
            if let Some(secret) = secret.ok().and_then(|secret| ServingSecret::decode(&secret, &backend.host())) {
                return Some(secret);
            }
        }
        None
    }

    pub async fn handshake(&self, client: &Client, backend: &Backend, probe_options: ProbeOptions) -> Handshake {
        let port = match (&self.ports[..], backend) {
            ([(_, only)], _) => *only,
            (ports, Backend::Service(service, number)) => {
                let service = get(client, &Kind::SERVICES.path(service)).await.ok()?;
                let name = service.items("spec.ports").iter().find(|port| port["port"] == *number)?.text("name");
                ports.iter().find(|(known, _)| known == name)?.1
            }
            _ => return None,
        };
        handshake_with_pod(
            client,
            &self.key,
            self.address.filter(|_| probe_options.on_pod_network),
            port,
            &backend.host(),
        )
        .await
    }
}

pub(crate) struct WebhookProber {
    backend: Backend,
    probe_options: ProbeOptions,
    /// For each configuration, the request that last gave an answer.
    proven: BTreeMap<ObjectRef, DryRun>,
}

impl WebhookProber {
    pub fn new(backend: Backend, probe_options: ProbeOptions) -> Self {
        Self { backend, probe_options, proven: BTreeMap::new() }
    }

    pub async fn run(
        mut self,
        connection: ClusterClient,
        observations: ObservationSender,
        mut subjects: watch::Receiver<ProbeTarget>,
    ) {
        let mut retry = FIRST_RETRY;
        loop {
            let (client, subject) = (connection.client().await, subjects.borrow_and_update().clone());
            let secret = self.secret(&client, &subject).await;
            let probe = self.inspect(&client, &subject, secret.as_ref()).await;
            // Until a Pod has taken up a new Secret, it may break the webhook at any moment by doing so.
            let in_step = probe
                .secret
                .as_ref()
                .is_none_or(|(_, stored)| probe.served.iter().all(|(_, served)| served.as_ref() == Ok(stored)));
            let pause = if probe.is_healthy() && in_step { FULL_INTERVAL } else { retry };
            retry = if pause == FULL_INTERVAL || self.probe_options.eager {
                FIRST_RETRY
            } else {
                (retry * 5 / 4).min(LAST_RETRY)
            };
            observations.send(ClusterUpdate::WebhookProbed(self.backend.clone(), probe.into())).await;

            let next = Instant::now() + pause;
            loop {
                let changed =
                    tokio::time::timeout_at(next.min(Instant::now() + SECRET_INTERVAL), subjects.changed()).await;
                if changed.is_ok() {
                    retry = FIRST_RETRY;
                    // Changes come in bursts, as cainjector goes through a provider's CRDs.
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
                if changed.is_ok() || Instant::now() >= next || self.secret(&client, &subject).await != secret {
                    break;
                }
            }
        }
    }

    async fn secret(&self, client: &Client, subject: &ProbeTarget) -> Option<ServingSecret> {
        subject.pods.first()?.secret(client, &self.backend).await
    }

    async fn inspect(&mut self, client: &Client, subject: &ProbeTarget, secret: Option<&ServingSecret>) -> ProbeResult {
        let host = self.backend.host();
        // Even a dry run reaches the provider's code, and a panic there fails the suite. So only someone's own `wait` makes one.
        let call = if self.probe_options.eager { self.call(client, subject).await } else { DryRunResult::Unknown };
        let mut served = Vec::new();
        for pod in &subject.pods {
            served.extend(
                pod.handshake(client, &self.backend, self.probe_options).await.map(|chain| (pod.key.pod_ref(), chain)),
            );
        }
        if let Backend::Url(_, port) = &self.backend
            && self.probe_options.eager
            && call == DryRunResult::Unknown
        {
            served.extend(
                handshake_with((host.as_str(), *port), &host).await.map(|chain| (self.backend.reference(), chain)),
            );
        }

        let trust = subject.configurations.iter().map(|(configuration, (injection, webhooks))| {
            let bundles: BTreeSet<_> = webhooks.iter().map(|webhook| &webhook.bundle).collect();
            let bundles: Vec<_> = bundles.into_iter().map(|bundle| Chain::decode(bundle)).collect();
            // With no bundle the API server uses the system's CAs, which can vouch for a URL and never for a Service.
            let public = self.backend.service().is_none();
            let accepts = |chain: &Chain| {
                bundles.iter().all(|bundle| (public && bundle.is_none()) || chain.is_issued_by(bundle.as_ref(), &host))
            };
            BundleTrust {
                configuration: configuration.clone(),
                bundle: bundles.first().and_then(Option::as_ref).map(Chain::fingerprints),
                accepts_secret: secret.is_some_and(|secret| accepts(&secret.certificate)),
                rejects: served
                    .iter()
                    .filter(|(_, chain)| chain.as_ref().is_ok_and(|chain| !accepts(chain)))
                    .map(|(pod, _)| pod.clone())
                    .collect(),
                injected_from_secret: secret.is_some_and(|secret| secret.is_source_of(injection.as_ref())),
            }
        });
        ProbeResult {
            secret: secret.map(|secret| (secret.key.clone(), secret.certificate.leaf_fingerprint())),
            trust: trust.collect(),
            served: served.into_iter().map(|(pod, chain)| (pod, chain.map(|chain| chain.leaf_fingerprint()))).collect(),
            call,
            has_ready_endpoint: subject.has_ready_endpoint,
        }
    }

    /// The worst outcome among its admission configurations and one of its CRDs.
    async fn call(&mut self, client: &Client, subject: &ProbeTarget) -> DryRunResult {
        let all = subject.configurations.iter().map(|(reference, (_, webhooks))| (reference, webhooks));
        let names: Vec<_> =
            all.clone().flat_map(|(_, webhooks)| webhooks).map(|webhook| webhook.name.as_str()).collect();
        let (conversions, admissions): (Vec<_>, Vec<_>) = all.partition(|(_, webhooks)| {
            webhooks.iter().any(|webhook| matches!(webhook.trigger, Some(Trigger::Conversion { .. })))
        });
        self.proven.retain(|reference, _| subject.configurations.contains_key(reference));
        let mut worst = DryRunResult::Unknown;
        for (reference, webhooks) in admissions.into_iter().chain(conversions.into_iter().take(1)) {
            worst = worst.max(self.call_one(client, reference, webhooks, &names).await);
        }
        worst
    }

    async fn call_one(
        &mut self,
        client: &Client,
        configuration: &ObjectRef,
        webhooks: &[Webhook],
        names: &[&str],
    ) -> DryRunResult {
        if let Some(request) = self.proven.get(configuration)
            && let outcome = request.send(client, names).await
            && outcome != DryRunResult::Unknown
        {
            return outcome;
        }
        for webhook in webhooks.iter().take(MAX_TRIES) {
            for request in DryRun::prepare(client, webhook).await {
                let outcome = request.send(client, names).await;
                if outcome != DryRunResult::Unknown {
                    self.proven.insert(configuration.clone(), request);
                    return outcome;
                }
            }
        }
        DryRunResult::Unknown
    }
}
