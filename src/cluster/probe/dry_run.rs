//! Makes the API server call a webhook, by sending a dry-run write that matches the webhook's rules.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use http::StatusCode;
use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::core::{GroupVersion, Selector, TypeMeta};
use kube::{Client, ResourceExt};
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::sample::sample;
use crate::cluster::calls::request::{call, call_once};
use crate::cluster::crd::crd_name;
use crate::cluster::{ApiError, crd_resource, dynamic_api, get, resource_of};
use crate::facts::{DryRunResult, Json, Trigger, Webhook};
use crate::util::text::pattern;

/// Longer than a webhook's maximum timeout of 30 s, so that a webhook's timeout comes back as the API server's own error.
const DEADLINE: Duration = Duration::from_secs(35);
const DEFAULT_NAMESPACE: &str = "default";

static WEBHOOK_ERROR: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?<prefix>failed calling|admission) webhook "(?<name>[^"]+)""#));

/// A request that should make the API server call one webhook.
#[derive(Clone, Debug)]
pub(super) struct DryRun {
    resource: ApiResource,
    /// Empty for a cluster-scoped resource.
    namespace: String,
    write: Write,
    /// Whether the request cannot succeed without calling the webhook.
    always_calls_webhook: bool,
    is_conversion: bool,
}

#[derive(Clone, Debug)]
enum Write {
    /// An empty patch of the existing object with this name.
    Update(String),
    Create(Box<DynamicObject>),
}

impl DryRun {
    /// Returns the requests worth trying, best first: an update of an existing object, then a create.
    pub async fn candidates(client: &Client, webhook: &Webhook) -> Vec<Self> {
        match &webhook.trigger {
            None => Vec::new(),
            Some(Trigger::Conversion { version }) => {
                conversion_request(client, &webhook.name, version).await.into_iter().collect()
            }
            Some(Trigger::Admission { rules, objects, namespaces, conditional }) => {
                let scope = AdmissionScope {
                    rule: RuleWithOperations::deserialize(&rules[0]).unwrap_or_default(),
                    object_selector: LabelSelector::deserialize(objects).unwrap_or_default(),
                    namespace_selector: LabelSelector::deserialize(namespaces).unwrap_or_default(),
                    has_match_conditions: *conditional,
                };
                scope.requests(client).await.unwrap_or_default()
            }
        }
    }

    /// Sends the request. `webhook_names` are the webhooks that call the Service or URL being probed. An error from any other
    /// webhook is inconclusive.
    pub async fn send(&self, client: &Client, webhook_names: &[&str]) -> DryRunResult {
        let api = dynamic_api(client, &self.resource, &self.namespace);
        let request = async {
            match &self.write {
                Write::Update(name) => {
                    api.patch(name, &PatchParams::default().dry_run(), &Patch::Merge(json!({}))).await
                }
                Write::Create(object) => api.create(&PostParams { dry_run: true, field_manager: None }, object).await,
            }
        };
        match call_once(DEADLINE, request).await {
            Ok(_) if self.always_calls_webhook => DryRunResult::Answered,
            Ok(_) => DryRunResult::Unknown,
            // A request that was not processed must not let `deflake wait` succeed.
            Err(error) if was_not_processed(&error) => DryRunResult::Unreachable(error.message),
            Err(error) => classify_error(error.message, webhook_names, self.is_conversion),
        }
    }
}

fn was_not_processed(error: &ApiError) -> bool {
    matches!(error.status(), None | Some(StatusCode::TOO_MANY_REQUESTS | StatusCode::GATEWAY_TIMEOUT))
}

fn classify_error(message: String, webhook_names: &[&str], is_conversion: bool) -> DryRunResult {
    let call_failed = match WEBHOOK_ERROR.captures(&message) {
        Some(error) if webhook_names.contains(&&error["name"]) => &error["prefix"] == "failed calling",
        None if is_conversion && message.contains("conversion webhook for") => true,
        _ => return DryRunResult::Unknown,
    };
    if !call_failed {
        // The webhook denied the request, so it is serving.
        DryRunResult::Answered
    } else if message.contains("x509:") || message.contains("unable to load root certificates") {
        DryRunResult::Untrusted(message)
    } else {
        DryRunResult::Unreachable(message)
    }
}

/// A create at a version that is not the storage version calls the CRD's conversion webhook.
async fn conversion_request(client: &Client, crd: &str, version: &str) -> Option<DryRun> {
    let (plural, group) = crd.split_once('.')?;
    let target = DiscoveredResource::find(client, &GroupVersion::gv(group, version), Some(plural)).await?;
    let object = target.new_object(client, &LabelSelector::default()).await?;
    Some(DryRun {
        namespace: if target.is_namespaced { DEFAULT_NAMESPACE.into() } else { String::new() },
        resource: target.resource,
        write: Write::Create(object.into()),
        always_calls_webhook: true,
        is_conversion: true,
    })
}

/// The fields of an admission webhook that select its requests. Only the webhook's first rule is used.
struct AdmissionScope {
    rule: RuleWithOperations,
    object_selector: LabelSelector,
    namespace_selector: LabelSelector,
    has_match_conditions: bool,
}

impl AdmissionScope {
    async fn requests(&self, client: &Client) -> Option<Vec<DryRun>> {
        let target = self.find_resource(client).await?;
        let namespace_selector = selector_string(&self.namespace_selector);
        // An existing object is searched for in all namespaces, unless the webhook selects some.
        let mut search_namespace = String::new();
        let mut create_namespace = String::new();
        if target.is_namespaced && namespace_selector.is_empty() {
            create_namespace = DEFAULT_NAMESPACE.into();
        } else if target.is_namespaced {
            search_namespace = find_any(client, &resource_of::<Namespace>(), "", &namespace_selector).await?.name_any();
            create_namespace.clone_from(&search_namespace);
        }

        // A Namespace is matched against the namespace selector by its own labels, which these requests do not set.
        let may_miss_selector = target.resource == resource_of::<Namespace>() && !namespace_selector.is_empty();
        let request = |namespace, write| DryRun {
            resource: target.resource.clone(),
            namespace,
            write,
            always_calls_webhook: !may_miss_selector && !self.has_match_conditions,
            is_conversion: false,
        };
        let object_selector = selector_string(&self.object_selector);
        let mut requests = Vec::new();
        if self.has_operation("UPDATE")
            && let Some(existing) = find_any(client, &target.resource, &search_namespace, &object_selector).await
        {
            requests.push(request(existing.namespace().unwrap_or_default(), Write::Update(existing.name_any())));
        }
        if self.has_operation("CREATE")
            && let Some(object) = target.new_object(client, &self.object_selector).await
        {
            requests.push(request(create_namespace, Write::Create(object.into())));
        }
        Some(requests)
    }

    /// Picks a resource that the webhook's rule matches. In the core group, `configmaps` is picked for a wildcard.
    async fn find_resource(&self, client: &Client) -> Option<DiscoveredResource> {
        let group = first_unless_wildcard(self.rule.api_groups.as_deref()).unwrap_or_default();
        let version = match first_unless_wildcard(self.rule.api_versions.as_deref()) {
            Some(version) => version.into(),
            None if group.is_empty() => "v1".into(),
            None => preferred_version(client, group).await?,
        };
        let plural = match first_unless_wildcard(self.rule.resources.as_deref()) {
            None if group.is_empty() => Some("configmaps"),
            plural => plural,
        };
        DiscoveredResource::find(client, &GroupVersion::gv(group, &version), plural).await
    }

    fn has_operation(&self, operation: &str) -> bool {
        self.rule.operations.iter().flatten().any(|listed| listed == operation || listed == "*")
    }
}

fn first_unless_wildcard(values: Option<&[String]>) -> Option<&str> {
    values?.first().map(String::as_str).filter(|value| !value.starts_with('*'))
}

/// The selector in the syntax of a list request. It is empty if the selector matches everything, or is invalid.
fn selector_string(selector: &LabelSelector) -> String {
    Selector::try_from(selector.clone()).map(|selector| selector.to_string()).unwrap_or_default()
}

/// Labels that satisfy a selector.
fn matching_labels(selector: &LabelSelector) -> BTreeMap<String, String> {
    let mut labels = selector.match_labels.clone().unwrap_or_default();
    for requirement in selector.match_expressions.iter().flatten() {
        if matches!(requirement.operator.as_str(), "In" | "Exists") {
            let value = requirement.values.iter().flatten().next().map_or("probe", String::as_str);
            labels.entry(requirement.key.clone()).or_insert_with(|| value.into());
        }
    }
    labels
}

/// Finds any one object that matches the label selector.
async fn find_any(client: &Client, resource: &ApiResource, namespace: &str, selector: &str) -> Option<DynamicObject> {
    let api = dynamic_api(client, resource, namespace);
    let params = ListParams::default().labels(selector).limit(1);
    call(|| api.list(&params)).await.ok()?.items.into_iter().next()
}

async fn preferred_version(client: &Client, group: &str) -> Option<String> {
    let groups = call(|| client.list_api_groups()).await.ok()?.groups;
    let group = groups.into_iter().find(|listed| listed.name == group)?;
    Some(group.preferred_version?.version)
}

/// A resource that the API server's discovery lists.
struct DiscoveredResource {
    resource: ApiResource,
    is_namespaced: bool,
}

impl DiscoveredResource {
    /// Without a plural, the group's first resource is used.
    async fn find(client: &Client, group_version: &GroupVersion, plural: Option<&str>) -> Option<Self> {
        let api_version = group_version.api_version();
        let list = if group_version.group.is_empty() {
            call(|| client.list_core_api_resources(&api_version)).await
        } else {
            call(|| client.list_api_group_resources(&api_version)).await
        };
        let found = list.ok()?.resources.into_iter().find(|listed| {
            let is_subresource = listed.name.contains('/');
            !is_subresource && plural.is_none_or(|plural| listed.name == plural)
        })?;
        let kind = GroupVersionKind::gvk(&group_version.group, &group_version.version, &found.kind);
        Some(Self { resource: ApiResource::from_gvk_with_plural(&kind, &found.name), is_namespaced: found.namespaced })
    }

    /// Builds an object that matches the selector. Returns `None` unless the object is sure to be valid, because mutating
    /// webhooks receive an object before it is validated.
    async fn new_object(&self, client: &Client, selector: &LabelSelector) -> Option<DynamicObject> {
        let is_core = self.resource.group.is_empty();
        let mut data = match self.resource.plural.as_str() {
            "pods" if is_core => json!({"spec": {"containers": [{"name": "probe", "image": "probe"}]}}),
            "configmaps" | "secrets" | "namespaces" | "serviceaccounts" if is_core => json!({}),
            _ => self.sample_from_crd(client).await?,
        };
        // A schema may require these fields too, and `DynamicObject` writes them itself.
        for field in ["apiVersion", "kind", "metadata"] {
            data.as_object_mut()?.remove(field);
        }
        Some(DynamicObject {
            types: Some(TypeMeta { api_version: self.resource.api_version.clone(), kind: self.resource.kind.clone() }),
            metadata: ObjectMeta {
                generate_name: Some("deflake-probe-".into()),
                labels: Some(matching_labels(selector)),
                ..ObjectMeta::default()
            },
            data,
        })
    }

    async fn sample_from_crd(&self, client: &Client) -> Option<Value> {
        let crd = get(&dynamic_api(client, &crd_resource(), ""), &crd_name(&self.resource)).await.ok()?;
        let version =
            crd.data.items("spec.versions").iter().find(|version| version["name"] == self.resource.version)?;
        sample(version.at("schema.openAPIV3Schema"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::Backend;
    use crate::testing::mock_api;

    #[test]
    fn only_an_error_about_this_backend_is_conclusive() {
        let failed = |name: &str, why: &str| {
            format!(r#"Internal error occurred: failed calling webhook "{name}": failed to call webhook: {why}"#)
        };
        let classify = |message: String, is_conversion| classify_error(message, &["ours"], is_conversion);
        assert!(matches!(
            classify(failed("ours", "x509: certificate signed by unknown authority"), false),
            DryRunResult::Untrusted(_)
        ));
        assert!(matches!(classify(failed("ours", "connect: connection refused"), false), DryRunResult::Unreachable(_)));
        assert!(matches!(
            classify("conversion webhook for g/v1, Kind=K failed: EOF".into(), true),
            DryRunResult::Unreachable(_)
        ));
        assert_eq!(
            classify(r#"admission webhook "ours" denied the request: no"#.into(), false),
            DryRunResult::Answered
        );
        for message in [
            failed("theirs", "x509: expired"),
            "spec: Required value".into(),
            "conversion webhook for g/v1, Kind=K failed: EOF".into(),
        ] {
            assert_eq!(classify(message, false), DryRunResult::Unknown);
        }
    }

    #[tokio::test]
    async fn the_requests_match_the_rule_and_the_selector_and_are_all_dry_runs() {
        let (client, calls) = mock_api(|method, path, body| match (method, path) {
            ("GET", "/apis") => Some(json!({"groups": [{"name": "g.test", "preferredVersion": {"version": "v2"}}]})),
            ("GET", "/apis/g.test/v2") => {
                Some(json!({"resources": [{"name": "proxies", "kind": "Proxy", "namespaced": true}]}))
            }
            ("GET", "/apis/g.test/v2/proxies") => {
                Some(json!({"items": [{"metadata": {"namespace": "ns", "name": "p"}}]}))
            }
            ("GET", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/proxies.g.test") => {
                let schema = json!({"type": "object", "properties": {"spec": {"type": "object"}}});
                Some(json!({"spec": {"versions": [{"name": "v2", "schema": {"openAPIV3Schema": schema}}]}}))
            }
            ("PATCH", "/apis/g.test/v2/namespaces/ns/proxies/p") => Some(body),
            ("POST", "/apis/g.test/v2/namespaces/default/proxies") => {
                let metadata = json!({"generateName": "deflake-probe-", "labels": {"a": "b"}});
                assert_eq!(body, json!({"apiVersion": "g.test/v2", "kind": "Proxy", "metadata": metadata, "spec": {}}));
                Some(body)
            }
            _ => None,
        });
        let trigger = Trigger::Admission {
            rules: json!([{"apiGroups": ["g.test"], "apiVersions": ["*"], "resources": ["*"], "operations": ["*"]}]),
            objects: json!({"matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}]}),
            namespaces: Value::Null,
            conditional: false,
        };
        let backend = Backend::Url("webhook.test".into(), 443);
        let webhook = Webhook { name: "ours".into(), backend, bundle: String::new(), trigger: Some(trigger) };

        let requests = DryRun::candidates(&client, &webhook).await;
        calls.lock().unwrap().clear();
        for request in requests {
            assert_eq!(request.send(&client, &["ours"]).await, DryRunResult::Answered);
        }

        let calls = calls.lock().unwrap();
        assert!(calls.len() == 2 && calls.iter().all(|uri| uri.ends_with("dryRun=All")), "{calls:?}");
    }
}
