//! Keeps one cluster's webhook configurations as they should be, at an address that its API server is proved to reach.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::Client;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use super::Address;
use super::handler::PROBE_ANSWER;
use crate::cluster::{
    ApiError, ClusterClient, Kind, ObservationSender, apply, delete, delete_unchanged, list, try_apply,
};
use crate::facts::{Json, NamespacedName};
use crate::guards::{GuardKind, WebhookMatchSpec};
use crate::util::tasks::Backoff;

/// The names are fixed, so that RBAC can name them. A registration's secret path shows which deflake it belongs to.
const VALIDATING: (Kind, &str, &str) = (Kind::VALIDATING_WEBHOOKS, "ValidatingWebhookConfiguration", "deflake-guards");
const MUTATING: (Kind, &str, &str) = (Kind::MUTATING_WEBHOOKS, "MutatingWebhookConfiguration", "deflake-shield");

const GAP: &str = "the guards are off";
const STANDBY_GAP: &str = "the guards are another deflake's";
const LABEL: (&str, &str) = ("app.kubernetes.io/name", "deflake");
const STANDBY_CHECK: Duration = Duration::from_secs(5);
const RECHECK: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Wanted {
    pub plan: WebhookMatchSpec,
    /// The ways by which this API server might reach deflake, best first.
    pub addresses: Vec<Address>,
    pub bundle: String,
}

pub(super) struct Registrar {
    pub token: String,
    /// Where the probe's dry run is made.
    pub probe_namespace: String,
    /// The owner references that let `helm uninstall` remove the configurations.
    pub owners: Value,
}

impl Registrar {
    pub async fn run(
        self,
        connection: ClusterClient,
        observations: ObservationSender,
        mut wanted: watch::Receiver<Option<Wanted>>,
    ) {
        let mut proven: Option<(Address, Instant)> = None;
        let mut retry = FIRST_RETRY;
        loop {
            let client = connection.client().await;
            let other = self.other_owner(&client).await;
            let Some(current) = wanted.borrow_and_update().clone() else {
                if proven.take().is_some() {
                    let _ = withdraw(&client, &self.token).await;
                }
                observations.gap(GAP, None).await;
                observations.gap(STANDBY_GAP, None).await;
                if wanted.changed().await.is_err() {
                    return;
                }
                continue;
            };
            match other {
                Ok(None) => observations.gap(STANDBY_GAP, None).await,
                Ok(Some(why)) => {
                    proven = None;
                    observations.gap(GAP, None).await;
                    observations.gap(STANDBY_GAP, Some(why)).await;
                    let _ = tokio::time::timeout(STANDBY_CHECK, wanted.changed()).await;
                    continue;
                }
                Err(_) => {
                    tokio::time::sleep(FIRST_RETRY).await;
                    continue;
                }
            }
            proven = proven.filter(|(address, _)| current.addresses.contains(address));
            if let Some((address, _)) = &proven {
                match self.write(&client, &current, address).await {
                    Ok(()) => {}
                    // The guards that are there go on working meanwhile.
                    Err(error) if error.is_transient() => {
                        tokio::time::sleep(FIRST_RETRY).await;
                        continue;
                    }
                    Err(_) => proven = None,
                }
            }
            match self.register(&client, &current, proven.take()).await {
                Ok(address) => {
                    (proven, retry) = (Some(address), FIRST_RETRY);
                    observations.gap(GAP, None).await;
                }
                Err(why) => {
                    // An API server that is starting or stopping fails every call, while any guards in it stay registered.
                    if !withdraw(&client, &self.token).await.is_err_and(|error| error.is_transient()) {
                        observations.gap(GAP, Some(why)).await;
                    }
                    retry = (retry * 3 / 2).min(RECHECK);
                }
            }
            let _ = tokio::time::timeout(if proven.is_some() { RECHECK } else { retry }, wanted.changed()).await;
        }
    }

    /// Why another deflake's registration must be left alone, if there is such a one. That of a deflake that is gone is removed.
    ///
    /// An error is a passing one, after which it is not known whose the registration is.
    async fn other_owner(&self, client: &Client) -> Result<Option<String>, ApiError> {
        let registered = match registered(client).await {
            Err(error) if !error.is_transient() => return Ok(None),
            outcome => outcome?,
        };
        let others: Vec<_> = registered.into_iter().filter(|(_, object)| !belongs_to(object, &self.token)).collect();
        if others.is_empty() {
            return Ok(None);
        }
        // Our own probe's answer says nothing of a shield that another left behind.
        if others.iter().any(|(at, _)| *at == path(&VALIDATING)) {
            match self.probe(client).await {
                Ok(()) => return Ok(Some("it records their denials, and this one takes over when it stops".into())),
                Err(Some(error)) if error.is_transient() => return Err(error),
                Err(Some(error)) => {
                    return Ok(Some(format!("the probe that would show whether it still runs fails: {error}")));
                }
                Err(None) => {}
            }
        }
        for (path, object) in &others {
            let _ = delete_unchanged(client, path, object).await;
        }
        Ok(None)
    }

    /// Returns the address in use, and when it was last proved. `known` is the one that the guards are registered at.
    async fn register(
        &self,
        client: &Client,
        wanted: &Wanted,
        known: Option<(Address, Instant)>,
    ) -> Result<(Address, Instant), String> {
        if let Some((address, proved)) = known {
            if proved.elapsed() < RECHECK {
                return Ok((address, proved));
            }
            if self.probe(client).await.is_ok() {
                return Ok((address, Instant::now()));
            }
        }
        for address in &wanted.addresses {
            // The probe goes in alone: guards at an address that swallows packets would slow every write that they match.
            let probe = self.configuration(&VALIDATING, &[GuardKind::Probe], wanted, address);
            let accepted = try_apply(client, &path(&VALIDATING), &probe).await.map_err(|error| error.message)?;
            if accepted.items("webhooks").iter().any(|webhook| webhook.items("matchConditions").is_empty()) {
                return Err("this API server drops matchConditions (they need Kubernetes 1.28), and without them every write would call deflake".into());
            }
            let _ = delete(client, &path(&MUTATING)).await;
            apply(client, &path(&VALIDATING), &probe).await.map_err(|error| error.message)?;
            match self.probe(client).await {
                Ok(()) => {
                    self.write(client, wanted, address).await.map_err(|error| error.message)?;
                    tracing::info!(%address, "the guards are on");
                    return Ok((address.clone(), Instant::now()));
                }
                Err(Some(error)) => return Err(format!("the probe fails: {error}")),
                Err(None) => {}
            }
        }
        Err(match wanted.addresses.as_slice() {
            [] => "its API server has no address for deflake. Give one with --webhook-url".into(),
            tried => format!(
                "its API server cannot reach deflake at {}. Give an address that it can with --webhook-url",
                crate::util::text::list(tried.iter().map(Address::to_string))
            ),
        })
    }

    async fn write(&self, client: &Client, wanted: &Wanted, address: &Address) -> Result<(), ApiError> {
        let (shield, mut guards): (Vec<_>, Vec<_>) =
            wanted.plan.webhooks.iter().partition(|webhook| **webhook == GuardKind::Shield);
        guards.push(GuardKind::Probe);
        apply(client, &path(&VALIDATING), &self.configuration(&VALIDATING, &guards, wanted, address)).await?;
        if !shield.is_empty() {
            apply(client, &path(&MUTATING), &self.configuration(&MUTATING, &shield, wanted, address)).await?;
        }
        Ok(())
    }

    /// A webhook that fails open fails silently, so the proof is a denial. The error is `None` if the write simply passed.
    async fn probe(&self, client: &Client) -> Result<(), Option<ApiError>> {
        let key = NamespacedName::new(&self.probe_namespace, "deflake-probe");
        let probe = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": key.name, "labels": {GuardKind::PROBE_LABEL: "true"}}});
        // A new configuration takes a moment to reach the API server's cache.
        let (mut backoff, start) = (Backoff::default(), Instant::now());
        loop {
            match try_apply(client, &Kind::CONFIG_MAPS.path(&key), &probe).await {
                Err(error) if error.message.contains(PROBE_ANSWER) => return Ok(()),
                outcome if start.elapsed() > Duration::from_millis(2500) => return Err(outcome.err()),
                _ => backoff.wait().await,
            }
        }
    }

    fn configuration(
        &self,
        (_, kind, name): &(Kind, &str, &str),
        webhooks: &[GuardKind],
        wanted: &Wanted,
        address: &Address,
    ) -> Value {
        let entries = webhooks.iter().map(|webhook| {
            let mut entry = wanted.plan.matching(*webhook);
            entry["name"] = format!("{}.deflake.dev", webhook.name()).into();
            entry["clientConfig"] = address.client_config(&format!("/{}/{}", self.token, webhook.name()));
            entry["clientConfig"]["caBundle"] = BASE64_STANDARD.encode(&wanted.bundle).into();
            entry["failurePolicy"] = "Ignore".into();
            entry["timeoutSeconds"] = 2.into();
            entry["sideEffects"] = "NoneOnDryRun".into();
            entry["admissionReviewVersions"] = json!(["v1"]);
            entry
        });
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": name, "labels": {LABEL.0: LABEL.1}, "ownerReferences": self.owners},
            "webhooks": entries.collect::<Vec<_>>(),
        })
    }
}

fn path((kind, _, name): &(Kind, &str, &str)) -> String {
    kind.path(&NamespacedName::new("", name))
}

/// The configurations of any deflake in this cluster, each with its path. They are listed, because the chart need not grant `get`.
async fn registered(client: &Client) -> Result<Vec<(String, Value)>, ApiError> {
    let read = async |configuration: (Kind, &'static str, &'static str)| {
        let objects = list(client, &configuration.0.collection(""), &format!("{}={}", LABEL.0, LABEL.1)).await?;
        let object = objects.into_iter().find(|object| object.key().name == configuration.2);
        Ok::<_, ApiError>(object.map(|object| (path(&configuration), object)))
    };
    let (guards, shield) = tokio::try_join!(read(VALIDATING), read(MUTATING))?;
    Ok(guards.into_iter().chain(shield).collect())
}

fn belongs_to(configuration: &Value, token: &str) -> bool {
    configuration.items("webhooks").iter().any(|webhook| {
        webhook.text("clientConfig.url").contains(token) || webhook.text("clientConfig.service.path").contains(token)
    })
}

/// Removes the configurations that have this token. What cannot be removed fails open, and the next deflake removes it.
pub(super) async fn withdraw(client: &Client, token: &str) -> Result<(), ApiError> {
    let registered = registered(client).await?;
    let own = registered.iter().filter(|(_, object)| belongs_to(object, token));
    futures::future::try_join_all(own.map(|(path, object)| delete_unchanged(client, path, object))).await.map(drop)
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
        let registrar = Registrar { token: "t".into(), probe_namespace: "ns".into(), owners: json!([]) };
        let wanted = Wanted {
            plan: WebhookMatchSpec::default(),
            addresses: vec![Address::Url("https://127.0.0.1:1".parse().unwrap())],
            bundle: String::new(),
        };

        let why = registrar.register(&client, &wanted, None).await.unwrap_err();

        assert!(why.contains("matchConditions") && why.contains("1.28"));
        assert!(calls.lock().unwrap().iter().all(|call| call.contains("dryRun=All")));
    }
}
