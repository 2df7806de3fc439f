//! Turns a finding into a `FlakeDiagnosis`.

use std::collections::BTreeMap;

use crate::api::{CAUSE_LABEL, CLUSTER_LABEL, FlakeDiagnosis, ORIGIN_LABEL, Reference, Spec, Status};
use crate::facts::ClusterId;
use crate::rules::Finding;
use crate::util::digest::sha256_hex;

/// The same fault always gets the same name, which is why a restart cannot duplicate a diagnosis. Stored names depend on this.
pub(super) fn name(cluster: &ClusterId, finding: &Finding) -> String {
    let (cluster, cause, subject) = (finding.cluster.as_ref().unwrap_or(cluster), finding.cause.name, &finding.subject);
    let mut identity =
        [cluster.as_str(), cause, &subject.api_group, &subject.kind, &subject.namespace, &subject.name].join("\0");
    identity.extend(finding.occurrence.map(|time| format!("\0{time}")));
    format!("{}-{}", kebab_case(cause), &sha256_hex(&identity)[..12])
}

pub(crate) fn kebab_case(cause: &str) -> String {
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
    let allowed: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || "-_.".contains(*c)).take(63).collect();
    allowed.trim_matches(|c: char| !c.is_ascii_alphanumeric()).into()
}

/// The object, without the counts, times and conditions that only its publisher knows.
pub(super) fn build(cluster: &ClusterId, finding: &Finding) -> FlakeDiagnosis {
    let (cause, cluster) = (finding.cause, finding.cluster.as_ref().unwrap_or(cluster));
    let spec = Spec { cause: cause.name.into(), cluster: cluster.reference(), subject: finding.subject.clone() };
    let mut labels = BTreeMap::from([(CAUSE_LABEL.into(), cause.name.into())]);
    labels.extend(spec.cluster.as_ref().map(|cluster| (CLUSTER_LABEL.into(), label_value(&cluster.name))));
    labels.extend(cause.origin.map(|origin| (ORIGIN_LABEL.into(), origin.as_str().into())));
    let owned = |names: &[&str]| names.iter().map(ToString::to_string).collect();

    let mut object = FlakeDiagnosis::new(&name(cluster, finding), spec);
    object.metadata.labels = Some(labels);
    object.status = Some(Status {
        confidence: Some(finding.confidence),
        origin: cause.origin,
        summary: finding.summary.clone(),
        chain: finding.chain.clone(),
        candidates: owned(&finding.candidates),
        advice: finding.advice.as_deref().unwrap_or(cause.advice).into(),
        references: finding
            .references
            .unwrap_or(cause.references)
            .iter()
            .map(|(url, fixed_in)| Reference {
                url: (*url).into(),
                fixed_in: if finding.is_fixed_upstream { owned(fixed_in) } else { Vec::new() },
            })
            .collect(),
        ..Status::default()
    });
    object.sanitized()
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
