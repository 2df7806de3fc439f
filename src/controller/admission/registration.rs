//! Keeps the guards registered in one cluster, at an address that the cluster's API server has been shown to reach.
//!
//! If another deflake instance already serves the guards there, this instance stands by until the other one stops.
//!
//! The probe shows whether an address is reachable. It is a dry-run write of a ConfigMap, which an extra webhook of deflake's
//! always denies, so the denial proves that the API server reached deflake.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference};
use kube::api::DeleteParams;
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Address;
use super::configuration::{ConfigurationBuilder, MUTATING_NAME, StoredConfiguration, unregister};
use super::handler::PROBE_DENIAL;
use crate::cluster::{ApiError, ClusterClient, ObservationSender, apply, apply_params, delete, object_meta};
use crate::guards::{GuardKind, WebhookMatchSpec};
use crate::util::tasks::Backoff;
use crate::util::text::list;

const GUARDS_OFF_GAP: &str = "the guards are off";
const STANDBY_GAP: &str = "another deflake instance serves the guards";
const PROBE_CONFIG_MAP: &str = "deflake-probe";
/// A new webhook configuration takes a moment to reach the API server's cache, so the probe is repeated for this long.
const PROBE_PERIOD: Duration = Duration::from_millis(2500);
const STANDBY_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How often a working registration is written and probed again.
const RESYNC_INTERVAL: Duration = Duration::from_secs(30);
const TRANSIENT_ERROR_DELAY: Duration = Duration::from_secs(2);
/// The delays between failed attempts to register.
const RETRY_DELAYS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(3))
    .with_max_delay(RESYNC_INTERVAL)
    .with_factor(1.5)
    .without_max_times();

#[derive(Clone, Debug, PartialEq)]
pub(super) struct DesiredRegistration {
    pub match_spec: WebhookMatchSpec,
    /// The addresses at which the API server might reach deflake, best first.
    pub addresses: Vec<Address>,
    /// In PEM.
    pub ca_bundle: String,
}

/// An address at which the guards are registered, and which the probe has reached.
#[derive(Debug)]
struct VerifiedAddress {
    address: Address,
    probed_at: Instant,
}

pub(super) enum ProbeOutcome {
    /// A deflake instance denied the probe.
    Reached,
    /// The probe's write was allowed, so the API server reached no deflake instance.
    NotReached,
    Failed(ApiError),
}

pub(super) struct Registrar {
    /// The secret part of the webhooks' URL path.
    pub token: String,
    /// The namespace of the probe's dry run.
    pub probe_namespace: String,
    /// The owner references that let `helm uninstall` remove the configurations.
    pub owners: Vec<OwnerReference>,
}

impl Registrar {
    /// `desired` holds `None` while the cluster should have no guards.
    pub async fn run(
        self,
        connection: ClusterClient,
        observations: ObservationSender,
        mut desired: watch::Receiver<Option<DesiredRegistration>>,
    ) {
        let mut verified: Option<VerifiedAddress> = None;
        let mut retry_delays = RETRY_DELAYS.build();
        loop {
            let client = connection.client().await;
            // This runs even if no guards are desired, because it also deletes what a stopped instance left behind.
            let standby_reason = self.check_other_instance(&client).await;
            let Some(registration) = desired.borrow_and_update().clone() else {
                if verified.is_some() {
                    verified = None;
                    let _ = unregister(&client, &self.token).await;
                }
                observations.close_gap(GUARDS_OFF_GAP).await;
                observations.close_gap(STANDBY_GAP).await;
                if desired.changed().await.is_err() {
                    return;
                }
                continue;
            };
            match standby_reason {
                Ok(None) => observations.close_gap(STANDBY_GAP).await,
                Ok(Some(reason)) => {
                    verified = None;
                    observations.close_gap(GUARDS_OFF_GAP).await;
                    observations.open_gap(STANDBY_GAP, reason).await;
                    let _ = timeout(STANDBY_CHECK_INTERVAL, desired.changed()).await;
                    continue;
                }
                Err(_) => {
                    sleep(TRANSIENT_ERROR_DELAY).await;
                    continue;
                }
            }

            verified = verified.filter(|verified| registration.addresses.contains(&verified.address));
            if let Some(VerifiedAddress { address, .. }) = &verified {
                match self.write_configurations(&client, &registration, address).await {
                    Ok(()) => {}
                    // The registered guards keep working in the meantime.
                    Err(error) if error.is_transient() => {
                        sleep(TRANSIENT_ERROR_DELAY).await;
                        continue;
                    }
                    Err(_) => verified = None,
                }
            }
            let delay = match self.ensure_registered(&client, &registration, verified.take()).await {
                Ok(address) => {
                    verified = Some(address);
                    retry_delays = RETRY_DELAYS.build();
                    observations.close_gap(GUARDS_OFF_GAP).await;
                    RESYNC_INTERVAL
                }
                Err(reason) => {
                    // An API server that is starting or stopping fails every call. Its guards stay registered, so that is no gap.
                    let is_outage = unregister(&client, &self.token).await.is_err_and(|error| error.is_transient());
                    if !is_outage {
                        observations.open_gap(GUARDS_OFF_GAP, reason).await;
                    }
                    retry_delays.next().unwrap_or(RESYNC_INTERVAL)
                }
            };
            let _ = timeout(delay, desired.changed()).await;
        }
    }

    /// Returns the reason to stand by, if another deflake instance may still serve the guards. The configurations of an instance
    /// that has stopped are deleted.
    ///
    /// Only a transient error is returned. The owner of the configurations is then unknown.
    async fn check_other_instance(&self, client: &Client) -> Result<Option<String>, ApiError> {
        let mut foreign = match StoredConfiguration::find_all(client).await {
            Ok(stored) => stored,
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => return Ok(None),
        };
        foreign.retain(|configuration| !configuration.has_token(&self.token));
        // The probe webhook is in the validating configuration, so the probe says nothing about a foreign shield on its own.
        if foreign.iter().any(|configuration| matches!(configuration, StoredConfiguration::Validating(_))) {
            match self.probe(client).await {
                ProbeOutcome::Reached => {
                    return Ok(Some(
                        "that instance records the denials, and this instance takes over when it stops".into(),
                    ));
                }
                ProbeOutcome::Failed(error) if error.is_transient() => return Err(error),
                ProbeOutcome::Failed(error) => {
                    return Ok(Some(format!("the probe that checks whether that instance still runs fails: {error}")));
                }
                ProbeOutcome::NotReached => {}
            }
        }
        for configuration in &foreign {
            let _ = configuration.delete_if_unchanged(client).await;
        }
        Ok(None)
    }

    /// Keeps the `current` address if it still works, and otherwise tries each address in turn. An error says why the guards are off.
    async fn ensure_registered(
        &self,
        client: &Client,
        registration: &DesiredRegistration,
        current: Option<VerifiedAddress>,
    ) -> Result<VerifiedAddress, String> {
        if let Some(current) = current {
            if current.probed_at.elapsed() < RESYNC_INTERVAL {
                return Ok(current);
            }
            if matches!(self.probe(client).await, ProbeOutcome::Reached) {
                return Ok(VerifiedAddress { probed_at: Instant::now(), ..current });
            }
        }
        for address in &registration.addresses {
            self.register_probe_only(client, registration, address).await.map_err(|error| error.message)?;
            match self.probe(client).await {
                ProbeOutcome::Reached => {
                    self.write_configurations(client, registration, address).await.map_err(|error| error.message)?;
                    tracing::info!(%address, "the guards are on");
                    return Ok(VerifiedAddress { address: address.clone(), probed_at: Instant::now() });
                }
                ProbeOutcome::Failed(error) => return Err(format!("the reachability probe fails: {error}")),
                ProbeOutcome::NotReached => {}
            }
        }
        if registration.addresses.is_empty() {
            return Err("the API server has no address for deflake. Give an address with --webhook-url".into());
        }
        let tried = list(registration.addresses.iter().map(Address::to_string));
        Err(format!("the API server cannot reach deflake at {tried}. Give a reachable address with --webhook-url"))
    }

    /// Registers the probe webhook without the guards. Guards at an address that drops packets would slow every matching write.
    async fn register_probe_only(
        &self,
        client: &Client,
        registration: &DesiredRegistration,
        address: &Address,
    ) -> Result<(), ApiError> {
        let api = Api::all(client.clone());
        let configuration = self.builder(registration, address).validating(&[GuardKind::Probe]);
        // Kubernetes 1.27 drops the field, and older releases refuse to apply a field that their schema lacks.
        let lacks_match_conditions = match apply(&api, &apply_params().dry_run(), &configuration).await {
            Ok(accepted) => accepted
                .webhooks
                .iter()
                .flatten()
                .any(|webhook| webhook.match_conditions.as_ref().is_none_or(Vec::is_empty)),
            Err(error) if error.message.contains("matchConditions: field not declared in schema") => true,
            Err(error) => return Err(error),
        };
        if lacks_match_conditions {
            return Err(ApiError::without_status(
                "this API server has no matchConditions (they need Kubernetes 1.28), and without them every write would call deflake",
            ));
        }
        let mutating = Api::<MutatingWebhookConfiguration>::all(client.clone());
        let _ = delete(&mutating, MUTATING_NAME, &DeleteParams::default()).await;
        apply(&api, &apply_params(), &configuration).await?;
        Ok(())
    }

    async fn write_configurations(
        &self,
        client: &Client,
        registration: &DesiredRegistration,
        address: &Address,
    ) -> Result<(), ApiError> {
        let builder = self.builder(registration, address);
        let guards = &registration.match_spec.guards;
        let mut validating: Vec<_> = guards.iter().copied().filter(|guard| *guard != GuardKind::Shield).collect();
        validating.push(GuardKind::Probe);
        apply(&Api::all(client.clone()), &apply_params(), &builder.validating(&validating)).await?;
        if guards.contains(&GuardKind::Shield) {
            apply(&Api::all(client.clone()), &apply_params(), &builder.shield()).await?;
        }
        Ok(())
    }

    async fn probe(&self, client: &Client) -> ProbeOutcome {
        probe(client, &self.probe_namespace, GuardKind::Probe.object_selector()).await
    }

    fn builder<'a>(&'a self, registration: &'a DesiredRegistration, address: &'a Address) -> ConfigurationBuilder<'a> {
        ConfigurationBuilder {
            match_spec: &registration.match_spec,
            address,
            token: &self.token,
            ca_bundle: &registration.ca_bundle,
            owners: &self.owners,
        }
    }
}

/// Sends a dry run that the probe webhook with this selector denies. An unreachable webhook fails open, so only a denial shows that it
/// was reached.
pub(super) async fn probe(client: &Client, namespace: &str, selector: LabelSelector) -> ProbeOutcome {
    let api = Api::namespaced(client.clone(), namespace);
    let mut config_map = ConfigMap { metadata: object_meta(None, PROBE_CONFIG_MAP), ..ConfigMap::default() };
    config_map.metadata.labels = selector.match_labels;
    let deadline = Instant::now() + PROBE_PERIOD;
    let mut backoff = Backoff::default();
    loop {
        match apply(&api, &apply_params().dry_run(), &config_map).await {
            Err(error) if error.message.contains(PROBE_DENIAL) => return ProbeOutcome::Reached,
            _ if Instant::now() <= deadline => backoff.wait().await,
            Ok(_) => return ProbeOutcome::NotReached,
            Err(error) => return ProbeOutcome::Failed(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mock_api;

    #[tokio::test]
    async fn nothing_is_registered_with_a_server_that_drops_match_conditions() {
        let (client, calls) = mock_api(|_, _, mut body| {
            body["webhooks"][0].as_object_mut()?.remove("matchConditions");
            Some(body)
        });
        let registrar = Registrar { token: "t".into(), probe_namespace: "ns".into(), owners: Vec::new() };
        let registration = DesiredRegistration {
            match_spec: WebhookMatchSpec::default(),
            addresses: vec![Address::Url("https://127.0.0.1:1".parse().unwrap())],
            ca_bundle: String::new(),
        };

        let reason = registrar.ensure_registered(&client, &registration, None).await.unwrap_err();

        assert!(reason.contains("matchConditions") && reason.contains("1.28"));
        assert!(calls.lock().unwrap().iter().all(|call| call.contains("dryRun=All")));
    }
}
