//! Keeps a plan's webhook registered in one of the command's clusters. It has a configuration of its own, because it is needed in clusters
//! that have no guards, and beside a chart's.

use std::collections::BTreeSet;

use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, RuleWithOperations, ValidatingWebhook, ValidatingWebhookConfiguration,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::DeleteParams;
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::watch;

use super::Address;
use super::configuration::ConfigurationBuilder;
use super::registration::{ProbeOutcome, probe};
use crate::cluster::{ClusterClient, ObservationSender, apply, apply_params, delete};
use crate::controller::perturb::Perturber;
use crate::guards::{GuardKind, WebhookMatchSpec};
use crate::util::tasks::Backoff;

/// The last part of the webhook's URL path.
pub(super) const PATH: &str = "perturb";
const NAME: &str = "deflake-perturbations";
const GAP: &str = "writes are not perturbed";
/// These are written all the time, or are questions and no writes.
const UNRECORDED_KINDS: [&str; 7] = [
    "Event",
    "FlakeDiagnosis",
    "Lease",
    "SelfSubjectAccessReview",
    "SubjectAccessReview",
    "TokenRequest",
    "TokenReview",
];

/// Where the API server might reach deflake, best first, and the `caBundle`.
pub(super) type Endpoints = (Vec<Address>, String);

pub(super) struct PlanRegistrar {
    pub perturber: Perturber,
    pub token: String,
}

impl PlanRegistrar {
    pub async fn run(
        self,
        connection: ClusterClient,
        observations: ObservationSender,
        mut endpoints: watch::Receiver<Endpoints>,
    ) {
        let mut backoff = Backoff::default();
        loop {
            let client = connection.client().await;
            let (addresses, ca_bundle) = endpoints.borrow_and_update().clone();
            let outcome = self.register(&client, &addresses, &ca_bundle).await;
            match &outcome {
                Ok(()) => {
                    self.perturber.set_registered_in(&observations.id);
                    observations.close_gap(GAP).await;
                }
                Err(reason) => observations.open_gap(GAP, reason.clone()).await,
            }
            if outcome.is_err() && !addresses.is_empty() {
                backoff.wait().await;
            } else if endpoints.changed().await.is_err() {
                return;
            }
        }
    }

    /// Each address gets the probe's webhook alone at first, because one that drops packets would hold up every write.
    async fn register(&self, client: &Client, addresses: &[Address], ca_bundle: &str) -> Result<(), String> {
        let api = Api::all(client.clone());
        for address in addresses {
            let match_spec = WebhookMatchSpec::default();
            let builder =
                ConfigurationBuilder { match_spec: &match_spec, address, token: &self.token, ca_bundle, owners: &[] };
            // Each step has a probe of its own, so the second shows that the API server has loaded the whole configuration.
            for (step, webhook) in [("address", None), ("plan", self.webhook(&builder))] {
                let labels = [(GuardKind::PROBE_LABEL.to_owned(), format!("{step}-{}", &self.token[..8]))].into();
                let selector = LabelSelector { match_labels: Some(labels), ..LabelSelector::default() };
                let probe_webhook =
                    ValidatingWebhook { object_selector: Some(selector.clone()), ..builder.webhook(GuardKind::Probe) };
                let configuration = ValidatingWebhookConfiguration {
                    metadata: builder.metadata(NAME),
                    webhooks: Some(webhook.into_iter().chain([probe_webhook]).collect()),
                };
                apply(&api, &apply_params(), &configuration).await.map_err(|error| error.message)?;
                match probe(client, "default", selector).await {
                    ProbeOutcome::Reached if step == "plan" => return Ok(()),
                    ProbeOutcome::Reached => {}
                    ProbeOutcome::NotReached => break,
                    ProbeOutcome::Failed(error) => return Err(error.message),
                }
            }
        }
        Err("its API server cannot reach deflake. Give a reachable address with --webhook-url".into())
    }

    /// `None` if no write can set the plan off.
    fn webhook(&self, builder: &ConfigurationBuilder<'_>) -> Option<ValidatingWebhook> {
        let expression = match self.perturber.kinds() {
            Some(kinds) if kinds.is_empty() => return None,
            Some(kinds) => is_one_of(&kinds),
            None => format!("!({})", is_one_of(&UNRECORDED_KINDS.into())),
        };
        let all = || Some(vec!["*".to_owned()]);
        let mut webhook = builder.webhook_at(PATH);
        webhook.rules = Some(vec![RuleWithOperations {
            api_groups: all(),
            api_versions: all(),
            resources: Some(vec!["*/*".into()]),
            operations: Some(["CREATE", "UPDATE", "DELETE"].map(String::from).into()),
            scope: None,
        }]);
        webhook.match_conditions = Some(vec![MatchCondition { name: "kind".into(), expression }]);
        webhook.timeout_seconds = self.perturber.webhook_timeout().as_secs().try_into().ok();
        Some(webhook)
    }
}

/// A JSON list of strings is a CEL list.
fn is_one_of(kinds: &BTreeSet<&str>) -> String {
    format!("request.kind.kind in {}", json!(kinds))
}

pub(super) async fn unregister(client: &Client) {
    let _ = delete(&Api::<ValidatingWebhookConfiguration>::all(client.clone()), NAME, &DeleteParams::default()).await;
}
