//! A diagnosis: a finding with a name and a history. This is the only file that converts to and from the `FlakeDiagnosis` object.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{EvidenceSource, Finding, UNDETERMINED};
use crate::api::{
    ACTIVE, CAUSE_LABEL, CLUSTER_LABEL, ClusterRef, Condition, Confidence, FlakeDiagnosis, ORIGIN_LABEL, Remediation,
    SIGNATURE_ANNOTATION, Spec, Status,
};
use crate::facts::ClusterId;
use crate::util::digest::sha256_hex;
use crate::util::text::sanitize;

const MAX_SUMMARY: usize = 1024;
const MAX_LABEL_VALUE: usize = 63;

#[derive(Clone, Debug)]
pub(crate) struct Diagnosis {
    pub name: String,
    pub cluster: Option<ClusterRef>,
    pub finding: Finding,
    pub history: History,
    /// The failed tests that it explains.
    pub tests: Vec<String>,
    /// The metadata of a saved object, and any labels beyond those that `to_object` sets.
    pub metadata: Box<ObjectMeta>,
}

/// When a fault was there, and what deflake did about it. The fields are those of the object's status.
#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    pub count: i32,
    pub first_seen: Option<Timestamp>,
    pub last_seen: Option<Timestamp>,
    pub conditions: Vec<Condition>,
    pub remediations: Vec<Remediation>,
}

impl Diagnosis {
    /// `seen_in` is the cluster whose facts show the fault.
    pub fn new(seen_in: &ClusterId, finding: Finding) -> Self {
        let cluster = finding.cluster.as_ref().unwrap_or(seen_in);
        Self {
            name: name(cluster, &finding),
            cluster: cluster.reference(),
            finding,
            history: History::default(),
            tests: Vec::new(),
            metadata: Box::default(),
        }
    }

    /// Opens a diagnosis that deflake stored or saved earlier.
    pub fn from_object(object: FlakeDiagnosis) -> Self {
        let signature = object.annotation(SIGNATURE_ANNOTATION).unwrap_or_default().into();
        let FlakeDiagnosis { metadata, spec, status } = object;
        let status = status.unwrap_or_default();
        let finding = Finding {
            cause: spec.cause.into(),
            origin: status.origin,
            confidence: status.confidence.unwrap_or(Confidence::Likely),
            source: EvidenceSource::Watched,
            signature,
            chain: status.chain,
            evidence: status.evidence,
            candidates: status.candidates,
            advice: status.advice.into(),
            references: status.references,
            // `status` removed any fixed releases that the evidence did not support, so those that are left can be shown.
            matches_fixed_upstream_bug: true,
            ..Finding::new(&UNDETERMINED, spec.subject, status.summary)
        };
        let history = History {
            count: status.count,
            first_seen: status.first_seen,
            last_seen: status.last_seen,
            conditions: status.conditions,
            remediations: status.remediations,
        };
        let name = metadata.name.clone().unwrap_or_default();
        Self { name, cluster: spec.cluster, finding, history, tests: status.tests, metadata: metadata.into() }
    }

    /// The object to store or print, with its text redacted and cut to the limits of the CRD.
    pub fn to_object(&self) -> FlakeDiagnosis {
        let mut metadata = ObjectMeta { name: Some(self.name.clone()), ..*self.metadata.clone() };
        let labels = metadata.labels.get_or_insert_default();
        labels.insert(CAUSE_LABEL.into(), self.finding.cause.to_string());
        if let Some(cluster) = &self.cluster {
            labels.insert(CLUSTER_LABEL.into(), label_value(&cluster.name));
        }
        if let Some(origin) = self.finding.origin {
            labels.insert(ORIGIN_LABEL.into(), origin.as_str().into());
        }
        if !self.finding.signature.is_empty() {
            let signature = sanitize(&self.finding.signature, MAX_SUMMARY);
            metadata.annotations.get_or_insert_default().insert(SIGNATURE_ANNOTATION.into(), signature);
        }
        let spec = Spec {
            cause: self.finding.cause.to_string(),
            cluster: self.cluster.clone(),
            subject: self.finding.subject.clone(),
        };
        FlakeDiagnosis { metadata, spec, status: Some(self.status()) }.sanitized()
    }

    /// The object's status, before it is redacted.
    pub(super) fn status(&self) -> Status {
        let Self { finding, history, .. } = self;
        let mut references = finding.references.clone();
        if !finding.matches_fixed_upstream_bug {
            for reference in &mut references {
                reference.fixed_in.clear();
            }
        }
        Status {
            confidence: Some(finding.confidence),
            origin: finding.origin,
            summary: finding.summary.clone(),
            chain: finding.chain.clone(),
            evidence: finding.evidence.clone(),
            candidates: finding.candidates.clone(),
            tests: self.tests.clone(),
            advice: finding.advice.to_string(),
            references,
            remediations: history.remediations.clone(),
            count: history.count,
            first_seen: history.first_seen,
            last_seen: history.last_seen,
            conditions: history.conditions.clone(),
        }
    }

    /// The summary, for use outside the object.
    pub fn redacted_summary(&self) -> String {
        sanitize(&self.finding.summary, MAX_SUMMARY)
    }

    /// Gives the diagnosis a name of its own, if another fault has the same cause and subject.
    pub fn distinguish_by(&mut self, difference: &str) {
        let hash = sha256_hex(format!("{}\0{difference}", self.name));
        self.name = format!("{}-{}", kebab_case(&self.finding.cause), &hash[..12]);
    }

    /// Sets a label whose presence is all that matters.
    pub fn mark(&mut self, label: &str) {
        self.metadata.labels.get_or_insert_default().insert(label.into(), "true".into());
    }

    pub fn is_marked(&self, label: &str) -> bool {
        self.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(label))
    }
}

impl History {
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }

    pub fn is_active(&self) -> bool {
        self.condition(ACTIVE).is_some_and(|condition| condition.status == "True")
    }

    /// Whether the fault is known to have ended.
    pub fn has_ended(&self) -> bool {
        self.condition(ACTIVE).is_some_and(|condition| condition.status == "False")
    }

    pub(super) fn set_condition(&mut self, type_: &str, holds: bool, reason: &str, message: &str, now: Timestamp) {
        let status = if holds { "True" } else { "False" };
        let unchanged = self.condition(type_).filter(|old| old.status == status);
        let condition = Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            last_transition_time: unchanged.map_or(now, |old| old.last_transition_time),
        };
        self.conditions.retain(|old| old.type_ != type_);
        self.conditions.push(condition);
        self.conditions.sort_by(|a, b| a.type_.cmp(&b.type_));
    }
}

/// The same fault always gets the same name, which is why a restart cannot duplicate a diagnosis. Stored names depend on this.
fn name(cluster: &ClusterId, finding: &Finding) -> String {
    let Finding { cause, subject, .. } = finding;
    let parts = [cluster.as_str(), cause, &subject.api_group, &subject.kind, &subject.namespace, &subject.name];
    let mut identity = parts.join("\0");
    if let Some(time) = finding.occurrence {
        identity = format!("{identity}\0{time}");
    }
    format!("{}-{}", kebab_case(cause), &sha256_hex(&identity)[..12])
}

pub(super) fn kebab_case(cause: &str) -> String {
    let mut kebab = String::new();
    let mut after_lowercase = false;
    for c in cause.chars() {
        if c.is_uppercase() && after_lowercase {
            kebab.push('-');
        }
        after_lowercase = c.is_lowercase();
        kebab.push(c.to_ascii_lowercase());
    }
    kebab
}

/// A cluster's name can be longer than a label value.
fn label_value(name: &str) -> String {
    let allowed: String =
        name.chars().filter(|c| c.is_ascii_alphanumeric() || "-_.".contains(*c)).take(MAX_LABEL_VALUE).collect();
    allowed.trim_matches(|c: char| !c.is_ascii_alphanumeric()).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::ObjectRef;
    use crate::rules::IMAGE_GARBAGE_COLLECTED;

    #[test]
    fn names_never_change_between_releases() {
        assert_eq!(
            name(&ClusterId::home(), &Finding::new(&IMAGE_GARBAGE_COLLECTED, ObjectRef::node("n1"), String::new())),
            "image-garbage-collected-a5c48a4d39d2"
        );
        assert_eq!(kebab_case("ControllerOOM"), "controller-oom");
    }

    #[test]
    fn a_long_cluster_name_gives_a_valid_label() {
        assert_eq!(label_value(&format!("{}-x", "a".repeat(62))), "a".repeat(62));
    }
}
