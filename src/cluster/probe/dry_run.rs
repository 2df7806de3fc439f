//! Calls a webhook by its real path, with a write that the API server does not store.

use std::sync::LazyLock;
use std::time::Duration;

use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::Client;
use regex::Regex;
use serde_json::{Map, Value, json};

use super::sample::sample;
use crate::cluster::{ApiError, Kind, call, first_of, get};
use crate::facts::{DryRunResult, Json, NamespacedName, Trigger, Webhook};
use crate::util::text::pattern;

/// Over the 30 s that a webhook can be given, so that its timeout comes back as its own error.
const DEADLINE: Duration = Duration::from_secs(35);

static NAMED_WEBHOOK: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(failed calling|admission) webhook "([^"]+)""#));

/// A request that should call one webhook.
#[derive(Clone, Debug)]
pub(super) struct DryRun {
    method: Method,
    path: String,
    body: Value,
    /// Whether the request cannot succeed without calling it.
    certain: bool,
    converts: bool,
}

impl DryRun {
    /// The requests worth trying, best first: an object that exists, then a new one.
    pub async fn prepare(client: &Client, webhook: &Webhook) -> Vec<Self> {
        let Some(trigger) = &webhook.trigger else { return Vec::new() };
        match trigger {
            Trigger::Conversion { version } => {
                let Some(resource) = Resource::discover(client, &Kind::named(&webhook.name, version)).await else {
                    return Vec::new();
                };
                let creation = resource.creation(client, "default", &Value::Null).await;
                creation.map(|request| Self { converts: true, ..request }).into_iter().collect()
            }
            Trigger::Admission { rules, objects, namespaces, conditional } => {
                let requests =
                    for_rule(client, rules.get(0).unwrap_or_default(), objects, namespaces).await.unwrap_or_default();
                requests
                    .into_iter()
                    .map(|request| Self { certain: request.certain && !conditional, ..request })
                    .collect()
            }
        }
    }

    /// `names` are the webhooks that share the backend. What another webhook says proves nothing about this one.
    pub async fn send(&self, client: &Client, names: &[&str]) -> DryRunResult {
        let content_type =
            if self.method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let body = (!self.body.is_null()).then_some((content_type, &self.body));
        match call(client, self.method.clone(), &format!("{}?dryRun=All", self.path), body, DEADLINE).await {
            Ok(_) if self.certain => DryRunResult::Answered,
            Ok(_) => DryRunResult::Unknown,
            // No answer is no proof that it works.
            Err(ApiError { code: 0 | 429 | 504, message, .. }) => DryRunResult::Unreachable(message),
            Err(error) => judge(error.message, names, self.converts),
        }
    }
}

fn judge(message: String, names: &[&str], converts: bool) -> DryRunResult {
    let failed = match NAMED_WEBHOOK.captures(&message) {
        Some(found) if names.contains(&&found[2]) => &found[1] == "failed calling",
        None if converts && message.contains("conversion webhook for") => true,
        _ => return DryRunResult::Unknown,
    };
    match failed {
        true if message.contains("x509:") || message.contains("unable to load root certificates") => {
            DryRunResult::Untrusted(message)
        }
        true => DryRunResult::Unreachable(message),
        false => DryRunResult::Answered,
    }
}

async fn for_rule(client: &Client, rule: &Value, objects: &Value, namespaces: &Value) -> Option<Vec<DryRun>> {
    let first = |field: &str| rule.texts(field).next().filter(|value| !value.starts_with('*'));
    let group = first("apiGroups").unwrap_or_default();
    let version = match (first("apiVersions"), group) {
        (Some(version), _) => version.into(),
        (None, "") => "v1".into(),
        (None, group) => get(client, &format!("/apis/{group}")).await.ok()?.text("preferredVersion.version").to_owned(),
    };
    let plural = first("resources").or(group.is_empty().then_some("configmaps")).unwrap_or_default();
    let resource = Resource::discover(client, &Kind::named(&format!("{plural}.{group}"), &version)).await?;

    let namespace = match selector(namespaces) {
        labels if labels.is_empty() || !resource.namespaced => "default".into(),
        labels => first_of(client, &Kind::NAMESPACES.collection(""), &labels).await?.key().name,
    };
    let has = |operation: &str| rule.texts("operations").any(|listed| listed == operation || listed == "*");
    let mut requests = Vec::new();
    let scope = if resource.namespaced && !selector(namespaces).is_empty() { namespace.as_str() } else { "" };
    if let Some(existing) =
        first_of(client, &resource.kind.collection(scope), &selector(objects)).await.filter(|_| has("UPDATE"))
    {
        requests.push(DryRun {
            method: Method::PATCH,
            path: resource.kind.path(&existing.key()),
            body: json!({}),
            certain: true,
            converts: false,
        });
    }
    if has("CREATE") {
        requests.extend(resource.creation(client, &namespace, objects).await);
    }
    // A Namespace is matched by its own labels, which the request does not arrange.
    let certain = resource.kind != Kind::NAMESPACES || selector(namespaces).is_empty();
    Some(requests.into_iter().map(|request| DryRun { certain, ..request }).collect())
}

fn selector(selector: &Value) -> String {
    let parsed = serde_json::from_value::<LabelSelector>(selector.clone()).ok();
    parsed
        .and_then(|selector| kube::core::Selector::try_from(selector).ok())
        .map(|selector| selector.to_string())
        .unwrap_or_default()
}

struct Resource {
    kind: Kind,
    name: String,
    namespaced: bool,
}

impl Resource {
    /// An empty plural means any resource of the group.
    async fn discover(client: &Client, wanted: &Kind) -> Option<Self> {
        let list = get(client, &wanted.root()).await.ok()?;
        let matches = |resource: &&Value| {
            !resource.text("name").contains('/') && (wanted.plural.is_empty() || resource["name"] == *wanted.plural)
        };
        let resource = list.items("resources").iter().find(matches)?;
        let kind = Kind { plural: resource.text("name").to_owned().into(), ..wanted.clone() };
        Some(Self { kind, name: resource.text("kind").into(), namespaced: resource.flag("namespaced") })
    }

    /// `None` if no object that is sure to be valid can be made. Mutating webhooks get an object before it is validated.
    async fn creation(&self, client: &Client, namespace: &str, objects: &Value) -> Option<DryRun> {
        let Kind { group, version, plural } = &self.kind;
        let crd = get(client, &Kind::CRDS.path(&NamespacedName::new("", &format!("{plural}.{group}"))))
            .await
            .unwrap_or_default();
        let schema = crd
            .items("spec.versions")
            .iter()
            .find(|served| served["name"] == **version)
            .map(|served| served.at("schema.openAPIV3Schema"));
        let mut body = match (schema, &**group, &**plural) {
            (Some(schema), ..) => sample(schema)?,
            (None, "", "pods") => json!({"spec": {"containers": [{"name": "probe", "image": "probe"}]}}),
            (None, "", "configmaps" | "secrets" | "namespaces" | "serviceaccounts") => json!({}),
            _ => return None,
        };
        let mut labels: Map<_, _> = objects["matchLabels"].as_object().cloned().unwrap_or_default();
        for required in objects
            .items("matchExpressions")
            .iter()
            .filter(|expression| matches!(expression.text("operator"), "In" | "Exists"))
        {
            labels.entry(required.text("key")).or_insert(required.texts("values").next().unwrap_or("probe").into());
        }
        body["apiVersion"] = format!("{group}/{version}").trim_start_matches('/').into();
        body["kind"] = self.name.as_str().into();
        body["metadata"] = json!({"generateName": "deflake-probe-", "labels": labels});
        Some(DryRun {
            method: Method::POST,
            path: self.kind.collection(if self.namespaced { namespace } else { "" }),
            body,
            certain: true,
            converts: false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_about_this_backend_counts() {
        let failed = |name: &str, why: &str| {
            format!(r#"Internal error occurred: failed calling webhook "{name}": failed to call webhook: {why}"#)
        };
        let judge = |message: String, converts| judge(message, &["ours"], converts);
        assert!(matches!(
            judge(failed("ours", "x509: certificate signed by unknown authority"), false),
            DryRunResult::Untrusted(_)
        ));
        assert!(matches!(judge(failed("ours", "connect: connection refused"), false), DryRunResult::Unreachable(_)));
        assert!(matches!(
            judge("conversion webhook for g/v1, Kind=K failed: EOF".into(), true),
            DryRunResult::Unreachable(_)
        ));
        assert_eq!(judge(r#"admission webhook "ours" denied the request: no"#.into(), false), DryRunResult::Answered);
        for message in [
            failed("theirs", "x509: expired"),
            "spec: Required value".into(),
            "conversion webhook for g/v1, Kind=K failed: EOF".into(),
        ] {
            assert_eq!(judge(message, false), DryRunResult::Unknown);
        }
    }
}
