//! Builds the rules, selectors and CEL match conditions that choose which writes the API server sends to each guard.
//!
//! A hung webhook delays every matching write by its timeout, so the match conditions exclude ordinary writes. A condition cannot
//! read a Cluster, so the names of the paused Clusters are written into its expression.

use std::collections::BTreeSet;

use k8s_openapi::api::admissionregistration::v1::{MatchCondition, RuleWithOperations};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::json;

use super::ADDONS_GROUP;
use crate::facts::{CLUSTER_NAME_LABEL, ClusterFacts, DELETE_FOR_MOVE, NamespacedName};

/// CEL accepts expressions of up to 100,000 characters, which about 765 of the longest Cluster names would fill.
const MAX_PAUSED_CLUSTERS: usize = 500;

/// The admission webhooks that deflake serves, one for each variant.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum GuardKind {
    /// Denies a provider's changes to the objects of a paused Cluster.
    Pause,
    /// Denies the deletion of a ClusterResourceSetBinding that a move created before its Cluster.
    Ordering,
    /// Removes the finalizers of an object that `clusterctl move` has marked with its delete-for-move annotation.
    Shield,
    /// Matches only deflake's own dry run, which checks that the API server can reach deflake.
    Probe,
}

impl GuardKind {
    pub const PROBE_LABEL: &str = "deflake.dev/probe";

    /// The name in the webhook's URL path and in metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::Ordering => "ordering",
            Self::Shield => "shield",
            Self::Probe => "probe",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Pause, Self::Ordering, Self::Shield, Self::Probe].into_iter().find(|kind| kind.name() == name)
    }

    pub fn object_selector(self) -> LabelSelector {
        let mut selector = LabelSelector::default();
        if self == Self::Probe {
            selector.match_labels = Some([(Self::PROBE_LABEL.to_owned(), "true".to_owned())].into());
        }
        selector
    }
}

/// The facts on which deflake's webhook configurations in a cluster depend. The configurations are written again whenever this value
/// changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct WebhookMatchSpec {
    pub guards: BTreeSet<GuardKind>,
    /// The API groups of Cluster API and its providers.
    api_groups: BTreeSet<String>,
    /// The paused Clusters, each as `namespace/name`.
    paused_clusters: Vec<String>,
    provider_usernames: Vec<String>,
    /// The usernames of the service accounts of Cluster API's core controller.
    core_usernames: Vec<String>,
}

impl WebhookMatchSpec {
    /// Returns `None` if no guard is enabled, or if the cluster is not a management cluster.
    pub fn new(facts: &ClusterFacts, guards: &BTreeSet<GuardKind>) -> Option<Self> {
        if guards.is_empty() || !facts.capi.manages_clusters() {
            return None;
        }
        let paused_clusters = facts.capi.clusters().filter(|cluster| cluster.paused).take(MAX_PAUSED_CLUSTERS);
        let core_accounts = facts.providers.accounts().filter(|account| facts.providers.is_core(account));
        Some(Self {
            guards: guards.clone(),
            api_groups: facts
                .capi
                .crds()
                .filter_map(|crd| crd.split_once('.'))
                .map(|(_, group)| group.into())
                .collect(),
            paused_clusters: paused_clusters.map(|cluster| cluster.key().to_string()).collect(),
            provider_usernames: facts.providers.accounts().map(username).collect(),
            core_usernames: core_accounts.map(username).collect(),
        })
    }

    pub fn rule(&self, guard: GuardKind) -> RuleWithOperations {
        let mut groups: Vec<_> = self.api_groups.iter().map(String::as_str).collect();
        match guard {
            GuardKind::Pause => {
                groups.retain(|group| *group != ADDONS_GROUP);
                rule(&groups, &["*", "*/status"], &["CREATE", "UPDATE", "DELETE"])
            }
            GuardKind::Ordering => rule(&[ADDONS_GROUP], &["clusterresourcesetbindings"], &["CREATE", "DELETE"]),
            GuardKind::Shield => rule(&groups, &["*"], &["UPDATE"]),
            GuardKind::Probe => rule(&[""], &["configmaps"], &["CREATE"]),
        }
    }

    /// Names enter the expressions as JSON strings, which are valid CEL strings, so a name cannot inject CEL code.
    pub fn match_conditions(&self, guard: GuardKind) -> Vec<MatchCondition> {
        match guard {
            GuardKind::Pause => self.pause_conditions(),
            GuardKind::Ordering => {
                let expression = format!(
                    "request.operation == 'CREATE' ? !request.userInfo.username.startsWith('system:serviceaccount:') : \
                     request.userInfo.username in {}",
                    json!(self.core_usernames)
                );
                vec![condition("caller", &expression)]
            }
            GuardKind::Shield => {
                let is_marked = has_move_annotation("object");
                let was_marked = has_move_annotation("oldObject");
                vec![condition("moved", &format!("{is_marked} && (!{was_marked} || has(object.metadata.finalizers))"))]
            }
            GuardKind::Probe => vec![condition("dry-run", "request.dryRun")],
        }
    }

    fn pause_conditions(&self) -> Vec<MatchCondition> {
        let is_from_provider =
            format!("request.userInfo.username in {} && !request.dryRun", json!(self.provider_usernames));
        let was_marked = has_move_annotation("oldObject");
        let is_in_paused_cluster = format!(
            "[object, oldObject].exists(o, o != null && has(o.metadata.labels) && '{CLUSTER_NAME_LABEL}' in o.metadata.labels && \
             (request.namespace + '/' + o.metadata.labels['{CLUSTER_NAME_LABEL}']) in {})",
            json!(self.paused_clusters)
        );
        let may_be_forbidden = "request.operation != 'UPDATE' || has(oldObject.metadata.deletionTimestamp) || \
             (has(object.spec) && has(oldObject.spec) && object.spec != oldObject.spec)";
        vec![
            condition("provider", &is_from_provider),
            condition("paused", &format!("(oldObject != null && {was_marked}) || {is_in_paused_cluster}")),
            condition("acts", may_be_forbidden),
        ]
    }
}

fn username(account: &NamespacedName) -> String {
    format!("system:serviceaccount:{}:{}", account.namespace, account.name)
}

fn rule(groups: &[&str], resources: &[&str], operations: &[&str]) -> RuleWithOperations {
    let strings = |values: &[&str]| values.iter().map(ToString::to_string).collect();
    RuleWithOperations {
        api_groups: Some(strings(groups)),
        // Naming a version would make writes at the other versions fail whenever the provider's conversion webhook is down.
        api_versions: Some(strings(&["*"])),
        resources: Some(strings(resources)),
        operations: Some(strings(operations)),
        scope: Some("Namespaced".into()),
    }
}

fn condition(name: &str, expression: &str) -> MatchCondition {
    MatchCondition { name: name.into(), expression: expression.into() }
}

/// The CEL test for clusterctl's delete-for-move annotation on `object` or `oldObject`.
fn has_move_annotation(variable: &str) -> String {
    format!("(has({variable}.metadata.annotations) && '{DELETE_FOR_MOVE}' in {variable}.metadata.annotations)")
}
