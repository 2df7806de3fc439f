//! Builds the guards' webhook configurations, and finds and deletes the configurations that exist in a cluster.

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhook, MutatingWebhookConfiguration, ValidatingWebhook, ValidatingWebhookConfiguration,
    WebhookClientConfig,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DeleteParams, ObjectMeta, Preconditions};
use kube::{Api, Client, ResourceExt};

use super::Address;
use crate::cluster::{ApiError, delete, list_by_label, object_meta};
use crate::guards::{GuardKind, WebhookMatchSpec};

// The names are fixed, so that RBAC can name them. The token, a secret string in each webhook's URL path, shows which deflake
// instance owns a configuration.
const VALIDATING_NAME: &str = "deflake-guards";
pub(super) const MUTATING_NAME: &str = "deflake-shield";
const APP_LABEL: &str = "app.kubernetes.io/name";
const APP_NAME: &str = "deflake";
const WEBHOOK_TIMEOUT_SECONDS: i32 = 2;

/// Everything that goes into one cluster's webhook configurations.
pub(super) struct ConfigurationBuilder<'a> {
    pub match_spec: &'a WebhookMatchSpec,
    pub address: &'a Address,
    pub token: &'a str,
    /// In PEM.
    pub ca_bundle: &'a str,
    pub owners: &'a [OwnerReference],
}

impl ConfigurationBuilder<'_> {
    pub fn validating(&self, guards: &[GuardKind]) -> ValidatingWebhookConfiguration {
        ValidatingWebhookConfiguration {
            metadata: self.metadata(VALIDATING_NAME),
            webhooks: Some(guards.iter().map(|guard| self.webhook(*guard)).collect()),
        }
    }

    /// The shield is the only guard that mutates. Its webhook has the same settings as the others.
    pub fn shield(&self) -> MutatingWebhookConfiguration {
        let settings = self.webhook(GuardKind::Shield);
        let webhook = MutatingWebhook {
            name: settings.name,
            client_config: settings.client_config,
            rules: settings.rules,
            match_conditions: settings.match_conditions,
            match_policy: settings.match_policy,
            namespace_selector: settings.namespace_selector,
            object_selector: settings.object_selector,
            failure_policy: settings.failure_policy,
            timeout_seconds: settings.timeout_seconds,
            side_effects: settings.side_effects,
            admission_review_versions: settings.admission_review_versions,
            reinvocation_policy: None,
        };
        MutatingWebhookConfiguration { metadata: self.metadata(MUTATING_NAME), webhooks: Some(vec![webhook]) }
    }

    pub fn metadata(&self, name: &str) -> ObjectMeta {
        ObjectMeta {
            labels: Some([(APP_LABEL.to_owned(), APP_NAME.to_owned())].into()),
            owner_references: Some(self.owners.to_vec()),
            ..object_meta(None, name)
        }
    }

    pub fn webhook(&self, guard: GuardKind) -> ValidatingWebhook {
        ValidatingWebhook {
            rules: Some(vec![self.match_spec.rule(guard)]),
            match_conditions: Some(self.match_spec.match_conditions(guard)),
            object_selector: Some(guard.object_selector()),
            ..self.webhook_at(guard.name())
        }
    }

    /// A webhook that fails open, and that no request calls yet.
    pub fn webhook_at(&self, name: &str) -> ValidatingWebhook {
        ValidatingWebhook {
            name: format!("{name}.deflake.dev"),
            client_config: WebhookClientConfig {
                ca_bundle: Some(ByteString(self.ca_bundle.into())),
                ..self.address.client_config(&format!("/{}/{name}", self.token))
            },
            failure_policy: Some("Ignore".into()),
            timeout_seconds: Some(WEBHOOK_TIMEOUT_SECONDS),
            side_effects: "NoneOnDryRun".into(),
            admission_review_versions: vec!["v1".into()],
            ..ValidatingWebhook::default()
        }
    }
}

/// A webhook configuration that this or another deflake instance has stored.
pub(super) enum StoredConfiguration {
    Validating(ValidatingWebhookConfiguration),
    Mutating(MutatingWebhookConfiguration),
}

impl StoredConfiguration {
    /// The configurations are listed, because the chart does not always grant `get` on them.
    pub async fn find_all(client: &Client) -> Result<Vec<Self>, ApiError> {
        let selector = format!("{APP_LABEL}={APP_NAME}");
        let (validating, mutating) = tokio::try_join!(
            list_by_label::<ValidatingWebhookConfiguration>(client, &selector),
            list_by_label::<MutatingWebhookConfiguration>(client, &selector),
        )?;
        let validating = validating.into_iter().filter(|object| object.name_any() == VALIDATING_NAME);
        let mutating = mutating.into_iter().filter(|object| object.name_any() == MUTATING_NAME);
        Ok(validating.map(Self::Validating).chain(mutating.map(Self::Mutating)).collect())
    }

    pub fn has_token(&self, token: &str) -> bool {
        let has_token = |config: &WebhookClientConfig| {
            let service_path = config.service.as_ref().and_then(|service| service.path.as_ref());
            config.url.as_ref().or(service_path).is_some_and(|path| path.contains(token))
        };
        match self {
            Self::Validating(object) => {
                object.webhooks.iter().flatten().any(|webhook| has_token(&webhook.client_config))
            }
            Self::Mutating(object) => object.webhooks.iter().flatten().any(|webhook| has_token(&webhook.client_config)),
        }
    }

    /// Deletes the configuration, unless it has been changed or replaced since it was read.
    pub async fn delete_if_unchanged(&self, client: &Client) -> Result<(), ApiError> {
        let result = match self {
            Self::Validating(object) => {
                let api = Api::<ValidatingWebhookConfiguration>::all(client.clone());
                delete(&api, VALIDATING_NAME, &if_unchanged(&object.metadata)).await
            }
            Self::Mutating(object) => {
                let api = Api::<MutatingWebhookConfiguration>::all(client.clone());
                delete(&api, MUTATING_NAME, &if_unchanged(&object.metadata)).await
            }
        };
        match result {
            Err(error) if error.is_conflict() => Ok(()),
            result => result,
        }
    }
}

fn if_unchanged(metadata: &ObjectMeta) -> DeleteParams {
    let preconditions =
        Preconditions { uid: metadata.uid.clone(), resource_version: metadata.resource_version.clone() };
    DeleteParams::default().preconditions(preconditions)
}

/// Deletes the configurations that have this token. A configuration that is left behind fails open, and the next deflake
/// instance deletes it.
pub(super) async fn unregister(client: &Client, token: &str) -> Result<(), ApiError> {
    let stored = StoredConfiguration::find_all(client).await?;
    let own = stored.iter().filter(|configuration| configuration.has_token(token));
    futures::future::try_join_all(own.map(|configuration| configuration.delete_if_unchanged(client))).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use serde_json::json;

    use super::*;
    use crate::facts::NamespacedName;
    use crate::testing::mock_api;

    #[test]
    fn the_stored_form_fails_open_and_has_the_token_in_its_path() {
        let builder = ConfigurationBuilder {
            match_spec: &WebhookMatchSpec::default(),
            address: &Address::Service(NamespacedName::new("ns", "deflake")),
            token: "t0ken",
            ca_bundle: "PEM",
            owners: &[],
        };
        let expected = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "deflake-guards", "labels": {"app.kubernetes.io/name": "deflake"}, "ownerReferences": []},
            "webhooks": [{
                "name": "probe.deflake.dev",
                "clientConfig": {"service": {"namespace": "ns", "name": "deflake", "path": "/t0ken/probe"}, "caBundle": "UEVN"},
                "rules": [{
                    "apiGroups": [""], "apiVersions": ["*"], "resources": ["configmaps"], "operations": ["CREATE"],
                    "scope": "Namespaced",
                }],
                "matchConditions": [{"name": "dry-run", "expression": "request.dryRun"}],
                "objectSelector": {"matchLabels": {"deflake.dev/probe": "true"}},
                "failurePolicy": "Ignore", "timeoutSeconds": 2, "sideEffects": "NoneOnDryRun", "admissionReviewVersions": ["v1"],
            }],
        });
        assert_eq!(json!(builder.validating(&[GuardKind::Probe])), expected);
        assert_eq!(json!(builder.shield())["webhooks"], json!(builder.validating(&[GuardKind::Shield]))["webhooks"]);
    }

    #[tokio::test]
    async fn only_a_configuration_with_our_token_is_deleted_and_only_if_it_is_unchanged() {
        let (sender, deletions) = mpsc::channel();
        let (client, _) = mock_api(move |method, path, body| {
            if method == "DELETE" {
                sender.send((path.to_owned(), body)).unwrap();
                return Some(json!({"code": 409}));
            }
            let (name, token) =
                if path.contains("/validating") { (VALIDATING_NAME, "ours") } else { (MUTATING_NAME, "theirs") };
            let metadata = json!({
                "name": name, "uid": "u1", "resourceVersion": "7", "creationTimestamp": "2026-01-01T00:00:00Z",
                "managedFields": [{"manager": "deflake", "fieldsV1": {"f:webhooks": {}}, "time": "2026-01-01T00:00:00Z"}],
            });
            let client_config = json!({"url": format!("https://deflake.test/{token}/pause"), "caBundle": "UEVN"});
            let webhook = json!({"clientConfig": client_config, "timeoutSeconds": 2, "objectSelector": {}});
            Some(json!({"items": [{"metadata": metadata, "webhooks": [webhook]}]}))
        });

        unregister(&client, "ours").await.unwrap();

        let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/deflake-guards";
        let options = json!({"preconditions": {"uid": "u1", "resourceVersion": "7"}});
        assert_eq!(deletions.try_iter().collect::<Vec<_>>(), [(path.to_owned(), options)]);
    }
}
