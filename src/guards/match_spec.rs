//! Which writes must reach the guards.
//!
//! A hung webhook costs every matching write its timeout, so match conditions keep ordinary writes away. They cannot read a Cluster,
//! so the paused ones are written into them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::facts::{CLUSTER_NAME_LABEL, ClusterFacts, DELETE_FOR_MOVE, NamespacedName};

/// CEL takes expressions of up to 100,000 characters, which about 765 of the longest names would fill.
const MAX_PAUSED: usize = 500;
const ADDONS: &str = "addons.cluster.x-k8s.io";

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum GuardKind {
    Pause,
    Ordering,
    Shield,
    /// Matches only deflake's own dry run, which proves that the API server can reach it.
    Probe,
}

impl GuardKind {
    pub const PROBE_LABEL: &str = "deflake.dev/probe";

    pub fn name(self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::Ordering => "ordering",
            Self::Shield => "shield",
            Self::Probe => "probe",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Pause, Self::Ordering, Self::Shield, Self::Probe].into_iter().find(|webhook| webhook.name() == name)
    }
}

/// All that a cluster's registration depends on.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct WebhookMatchSpec {
    pub webhooks: BTreeSet<GuardKind>,
    groups: BTreeSet<String>,
    paused: Vec<String>,
    providers: Vec<String>,
    core: Vec<String>,
}

impl WebhookMatchSpec {
    /// `None` for a cluster that is no management cluster.
    pub fn new(facts: &ClusterFacts, webhooks: &BTreeSet<GuardKind>) -> Option<Self> {
        let username =
            |account: &NamespacedName| format!("system:serviceaccount:{}:{}", account.namespace, account.name);
        let paused = facts.capi.clusters().filter(|cluster| cluster.paused).map(|cluster| cluster.key().to_string());
        (facts.capi.manages_clusters() && !webhooks.is_empty()).then(|| Self {
            webhooks: webhooks.clone(),
            groups: facts.capi.crds().filter_map(|crd| Some(crd.split_once('.')?.1.into())).collect(),
            paused: paused.take(MAX_PAUSED).collect(),
            providers: facts.providers.accounts().map(username).collect(),
            core: facts.providers.accounts().filter(|account| facts.providers.is_core(account)).map(username).collect(),
        })
    }

    /// The fields of a webhook that choose its requests. Names enter the expressions as JSON, whose strings CEL reads as they are.
    pub fn matching(&self, webhook: GuardKind) -> Value {
        // Naming a version would make writes at the others fail whenever the provider's conversion webhook is down.
        let rules = |groups: Vec<&str>, resources: &[&str], operations: &[&str]| json!([{"apiGroups": groups, "apiVersions": ["*"], "resources": resources, "operations": operations, "scope": "Namespaced"}]);
        let groups = self.groups.iter().map(String::as_str);
        let marked = |object: &str| {
            format!("(has({object}.metadata.annotations) && '{DELETE_FOR_MOVE}' in {object}.metadata.annotations)")
        };
        let (rules, conditions) = match webhook {
            GuardKind::Pause => (
                rules(
                    groups.filter(|group| *group != ADDONS).collect(),
                    &["*", "*/status"],
                    &["CREATE", "UPDATE", "DELETE"],
                ),
                vec![
                    ("provider", format!("request.userInfo.username in {} && !request.dryRun", json!(self.providers))),
                    (
                        "paused",
                        format!(
                            "(oldObject != null && {}) || {}",
                            marked("oldObject"),
                            self.belongs_to_paused_cluster()
                        ),
                    ),
                    (
                        "acts",
                        "request.operation != 'UPDATE' || has(oldObject.metadata.deletionTimestamp) || \
                        (has(object.spec) && has(oldObject.spec) && object.spec != oldObject.spec)"
                            .into(),
                    ),
                ],
            ),
            GuardKind::Ordering => (
                rules(vec![ADDONS], &["clusterresourcesetbindings"], &["CREATE", "DELETE"]),
                vec![(
                    "caller",
                    format!(
                        "request.operation == 'CREATE' ? !request.userInfo.username.startsWith('system:serviceaccount:') : request.userInfo.username in {}",
                        json!(self.core)
                    ),
                )],
            ),
            GuardKind::Shield => (
                rules(groups.collect(), &["*"], &["UPDATE"]),
                vec![(
                    "moved",
                    format!("{} && (!{} || has(object.metadata.finalizers))", marked("object"), marked("oldObject")),
                )],
            ),
            GuardKind::Probe => {
                (rules(vec![""], &["configmaps"], &["CREATE"]), vec![("dry-run", "request.dryRun".into())])
            }
        };
        let conditions: Vec<_> =
            conditions.into_iter().map(|(name, expression)| json!({"name": name, "expression": expression})).collect();
        let selector = if webhook == GuardKind::Probe {
            json!({"matchLabels": {GuardKind::PROBE_LABEL: "true"}})
        } else {
            json!({})
        };
        json!({"rules": rules, "matchConditions": conditions, "objectSelector": selector})
    }

    fn belongs_to_paused_cluster(&self) -> String {
        format!(
            "[object, oldObject].exists(o, o != null && has(o.metadata.labels) && '{CLUSTER_NAME_LABEL}' in o.metadata.labels && \
             (request.namespace + '/' + o.metadata.labels['{CLUSTER_NAME_LABEL}']) in {})",
            json!(self.paused)
        )
    }
}
