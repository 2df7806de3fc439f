//! Probes one webhook backend repeatedly. It compares the certificate in the Secret, the certificates that the Pods serve and the
//! `caBundle`s. For `deflake wait` it also sends a dry-run request.
//!
//! A backend is the Service or URL that a webhook calls. The Secret is the one that the backend's Pods mount for their serving
//! certificate. A configuration is a webhook configuration, or a CRD with a conversion webhook.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use kube::Client;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::dry_run::DryRun;
use super::handshake::handshake_with;
use super::secret_changes::SecretChanges;
use super::target::Configuration;
use super::{CertificateChain, ProbeTarget, ServingSecret};
use crate::api::ObjectRef;
use crate::cluster::{ClusterClient, ObservationSender};
use crate::facts::{Backend, BundleTrust, ClusterUpdate, DryRunResult, ProbeResult, Webhook};

const HEALTHY_PROBE_INTERVAL: Duration = Duration::from_mins(1);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
/// The delays between probes of an unhealthy backend.
const RETRY_DELAYS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(MIN_RETRY_DELAY)
    .with_max_delay(MAX_RETRY_DELAY)
    .with_factor(1.25)
    .without_max_times();
/// Changes come in bursts, as cainjector updates a provider's CRDs one after another.
const DEBOUNCE: Duration = Duration::from_millis(200);
/// How many webhooks of one configuration are tried before its dry run is given up.
const MAX_DRY_RUN_WEBHOOKS: usize = 4;

/// What the prober may do in one cluster.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ProbeOptions {
    /// deflake runs in this cluster, so it can dial Pods by IP address.
    pub on_pod_network: bool,
    /// `deflake wait` is waiting for this cluster. The prober retries without backoff, sends dry runs, and may dial a webhook's URL.
    pub for_wait_command: bool,
    /// deflake has the credentials of the cluster's administrator.
    pub may_watch_secrets: bool,
}

/// A Pod or a URL, with the certificate chain that it serves or the error with which it refuses connections.
type Served = (ObjectRef, Result<CertificateChain, String>);

pub(crate) struct WebhookProber {
    backend: Backend,
    options: ProbeOptions,
    /// For each configuration, the last dry run that gave a conclusive result.
    conclusive_requests: BTreeMap<ObjectRef, DryRun>,
}

impl WebhookProber {
    pub fn new(backend: Backend, options: ProbeOptions) -> Self {
        Self { backend, options, conclusive_requests: BTreeMap::new() }
    }

    pub async fn run(
        mut self,
        connection: ClusterClient,
        observations: ObservationSender,
        mut targets: watch::Receiver<ProbeTarget>,
    ) {
        let (mut retry_delays, mut secret_changes) = (RETRY_DELAYS.build(), SecretChanges::default());
        loop {
            let client = connection.client().await;
            let target = targets.borrow_and_update().clone();
            let secret = self.read_secret(&client, &target).await;
            let result = self.probe(&client, &target, secret.as_ref()).await;
            let delay = if result.is_healthy() && pods_serve_the_secret(&result) {
                retry_delays = RETRY_DELAYS.build();
                HEALTHY_PROBE_INTERVAL
            } else if self.options.for_wait_command {
                MIN_RETRY_DELAY
            } else {
                retry_delays.next().unwrap_or(MAX_RETRY_DELAY)
            };
            observations.send(ClusterUpdate::WebhookProbed(self.backend.clone(), result.into())).await;

            // Wait for the delay to pass, or for the target or the Secret to change.
            secret_changes
                .watch(&client, secret.as_ref().map(|secret| &secret.key).filter(|_| self.options.may_watch_secrets));
            let next_probe = Instant::now() + delay;
            loop {
                tokio::select! {
                    () = sleep_until(next_probe) => break,
                    Ok(()) = targets.changed() => {
                        retry_delays = RETRY_DELAYS.build();
                        tokio::time::sleep(DEBOUNCE).await;
                        break;
                    }
                    () = secret_changes.next() => {}
                }
                if self.read_secret(&client, &target).await != secret {
                    break;
                }
            }
        }
    }

    async fn read_secret(&self, client: &Client, target: &ProbeTarget) -> Option<ServingSecret> {
        target.pods.first()?.serving_secret(client, &self.backend).await
    }

    async fn probe(&mut self, client: &Client, target: &ProbeTarget, secret: Option<&ServingSecret>) -> ProbeResult {
        // Even a dry run reaches the provider's code, and a panic there fails the suite. So only `deflake wait` sends one.
        let dry_run =
            if self.options.for_wait_command { self.dry_run_all(client, target).await } else { DryRunResult::Unknown };

        let mut served: Vec<Served> = Vec::new();
        for pod in &target.pods {
            if let Some(chain) = pod.handshake(client, &self.backend, self.options).await {
                served.push((pod.key.pod_ref(), chain));
            }
        }
        let host = self.backend.host();
        if let Backend::Url(_, port) = &self.backend
            && self.options.for_wait_command
            && dry_run == DryRunResult::Unknown
            && let Some(chain) = handshake_with((host.as_str(), *port), &host).await
        {
            served.push((self.backend.reference(), chain));
        }

        let mut trust = Vec::new();
        for (reference, configuration) in &target.configurations {
            trust.push(self.check_bundles(reference, configuration, secret, &served));
        }
        ProbeResult {
            secret: secret.map(|secret| (secret.key.clone(), secret.certificate.leaf_fingerprint())),
            trust,
            served: served.into_iter().map(|(pod, chain)| (pod, chain.map(|chain| chain.leaf_fingerprint()))).collect(),
            call: dry_run,
            has_ready_endpoint: target.has_ready_endpoint,
        }
    }

    /// Checks the Secret's certificate and the served certificates against the `caBundle`s of one configuration.
    fn check_bundles(
        &self,
        reference: &ObjectRef,
        configuration: &Configuration,
        secret: Option<&ServingSecret>,
        served: &[Served],
    ) -> BundleTrust {
        let host = self.backend.host();
        let distinct_bundles: BTreeSet<_> = configuration.webhooks.iter().map(|webhook| &webhook.bundle).collect();
        let bundles: Vec<_> =
            distinct_bundles.into_iter().map(|bundle| CertificateChain::from_base64(bundle)).collect();
        let is_trusted = |chain: &CertificateChain| {
            bundles.iter().all(|bundle| match bundle {
                Some(bundle) => chain.is_issued_by(Some(bundle), &host),
                // Without a bundle the API server uses the system's CAs, which can sign for a URL but never for a Service.
                None => self.backend.service().is_none(),
            })
        };
        let untrusted = served.iter().filter(|(_, chain)| chain.as_ref().is_ok_and(|chain| !is_trusted(chain)));
        BundleTrust {
            configuration: reference.clone(),
            bundle: bundles.first().and_then(Option::as_ref).map(CertificateChain::fingerprints),
            accepts_secret: secret.is_some_and(|secret| is_trusted(&secret.certificate)),
            rejects: untrusted.map(|(pod, _)| pod.clone()).collect(),
            injected_from_secret: secret.is_some_and(|secret| secret.is_source_of(configuration.injection.as_ref())),
        }
    }

    /// Sends a dry run for each of the backend's admission configurations and for one of its CRDs. Returns the worst result.
    async fn dry_run_all(&mut self, client: &Client, target: &ProbeTarget) -> DryRunResult {
        self.conclusive_requests.retain(|reference, _| target.configurations.contains_key(reference));
        let webhooks = target.configurations.values().flat_map(|configuration| &configuration.webhooks);
        let webhook_names: Vec<_> = webhooks.map(|webhook| webhook.name.as_str()).collect();
        let (conversions, admissions): (Vec<_>, Vec<_>) =
            target.configurations.iter().partition(|(_, configuration)| configuration.is_conversion());

        let mut worst = DryRunResult::Unknown;
        for (reference, configuration) in admissions.into_iter().chain(conversions.into_iter().take(1)) {
            worst = worst.max(self.dry_run(client, reference, &configuration.webhooks, &webhook_names).await);
        }
        worst
    }

    /// Tries requests until one gives a conclusive result, starting with the request that did so last time.
    async fn dry_run(
        &mut self,
        client: &Client,
        configuration: &ObjectRef,
        webhooks: &[Webhook],
        webhook_names: &[&str],
    ) -> DryRunResult {
        if let Some(request) = self.conclusive_requests.get(configuration) {
            let result = request.send(client, webhook_names).await;
            if result != DryRunResult::Unknown {
                return result;
            }
        }
        for webhook in webhooks.iter().take(MAX_DRY_RUN_WEBHOOKS) {
            for request in DryRun::candidates(client, webhook).await {
                let result = request.send(client, webhook_names).await;
                if result != DryRunResult::Unknown {
                    self.conclusive_requests.insert(configuration.clone(), request);
                    return result;
                }
            }
        }
        DryRunResult::Unknown
    }
}

/// A Pod that has not yet loaded a new Secret may do so at any moment and break the webhook, so it is probed often.
fn pods_serve_the_secret(result: &ProbeResult) -> bool {
    let Some((_, fingerprint)) = &result.secret else { return true };
    result.served.iter().all(|(_, served)| served.as_ref() == Ok(fingerprint))
}
