//! One write to an API server, as a trigger sees it. It holds the names of the changed fields and none of their values.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ClusterRole, Verb};
use crate::api::ObjectRef;

/// The API server changes these by itself.
const BOOKKEEPING: [&str; 3] = ["metadata.generation", "metadata.managedFields", "metadata.resourceVersion"];
/// Other top-level fields, such as a Secret's `data`, have keys that users choose.
pub(super) const STRUCTURED_FIELDS: [&str; 3] = ["metadata", "spec", "status"];

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Write {
    pub time: Timestamp,
    pub cluster: ClusterRole,
    /// A service account is `NAMESPACE/NAME`.
    pub user: String,
    /// The field manager, which tells apart the programs that share a user. A deletion has none.
    pub manager: Option<String>,
    pub verb: Verb,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub changes: Vec<String>,
    pub deleting: bool,
}

impl Write {
    /// The namespace and the name of the writer's service account, if it has one.
    pub fn service_account(&self) -> Option<(&str, &str)> {
        self.user.split_once('/').filter(|(namespace, _)| !namespace.contains(':'))
    }

    /// Whether the user is neither a service account nor a part of Kubernetes, as the wrapped command is.
    pub fn is_by_an_administrator(&self) -> bool {
        self.service_account().is_none() && !self.user.starts_with("system:")
    }

    /// What tells the written object from all others.
    pub fn object(&self) -> (ClusterRole, &str, &str, &str) {
        (self.cluster, &self.kind, &self.namespace, &self.name)
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The API server puts the write of a Namespace in that namespace.
        let namespace = if self.kind == "Namespace" { "" } else { &self.namespace };
        write!(f, "{} {}s {}", self.user, self.verb, ObjectRef::new("", &self.kind, namespace, &self.name))
    }
}

/// The fields that differ between two versions of an object, down to the second level.
pub(crate) fn changed_fields(old: &Value, new: &Value) -> Vec<String> {
    fn differing<'a>(old: &'a Value, new: &'a Value) -> BTreeSet<&'a String> {
        let keys = [old, new].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
        keys.filter(|key| old[key] != new[key]).collect()
    }
    let mut fields = Vec::new();
    for top in differing(old, new) {
        if STRUCTURED_FIELDS.contains(&top.as_str()) {
            fields.extend(differing(&old[top], &new[top]).into_iter().map(|key| format!("{top}.{key}")));
        } else {
            fields.push(top.clone());
        }
    }
    fields.retain(|field| !BOOKKEEPING.contains(&field.as_str()));
    fields
}
