//! Decides whether two failures are the same. They are if they have the same cause and the same signature.
//!
//! A rule or an investigation makes a signature from typed fields, and the diagnosis keeps it in an annotation. Users keep the resulting
//! IDs in their known-failures files, so a change that gives a failure another ID needs a new `ID_PREFIX`.

use crate::api::{FlakeDiagnosis, Origin, SIGNATURE_ANNOTATION};
use crate::facts::is_shared_namespace;
use crate::facts::logs::mask;
use crate::rules::is_defect;
use crate::util::digest::sha256_hex;
use crate::util::text::shorten;

const MAX_LENGTH: usize = 300;
/// Names the way in which signatures are made, so that an ID that was made in another way can be told apart.
pub(super) const ID_PREFIX: &str = "s2-";
const ID_LENGTH: usize = 12;

/// Empty if the cause alone identifies the failure.
fn signature(diagnosis: &FlakeDiagnosis) -> String {
    let (subject, status) = (&diagnosis.spec.subject, diagnosis.status());
    let mut parts = Vec::new();
    // Two providers that crash are two bugs.
    let is_of_a_provider =
        matches!(subject.kind.as_str(), "Pod" | "Deployment" | "Service") && is_shared_namespace(&subject.namespace);
    if is_of_a_provider && status.origin.is_some_and(|origin| origin != Origin::Environment) {
        parts.push(format!("in namespace {}", subject.namespace));
    }
    match diagnosis.annotation(SIGNATURE_ANNOTATION) {
        Some(signature) => parts.push(signature.into()),
        // These names cover unrelated faults, so one that was stored without a signature is told apart by all that it says.
        None if status.origin.is_none() || is_defect(&diagnosis.spec.cause) => {
            parts.extend(
                [&status.summary]
                    .into_iter()
                    .chain(status.chain.iter().map(|link| &link.message))
                    .map(|text| mask(text)),
            );
        }
        None => {}
    }
    parts.join(", ")
}

pub(crate) fn short_signature(diagnosis: &FlakeDiagnosis) -> String {
    shorten(&signature(diagnosis), MAX_LENGTH)
}

/// The ID of the triage group that the failure belongs to. It depends on this diagnosis alone.
pub(crate) fn group_id(diagnosis: &FlakeDiagnosis) -> String {
    let hash = sha256_hex(format!("{}\n{}", diagnosis.spec.cause, signature(diagnosis)));
    format!("{ID_PREFIX}{}", &hash[..ID_LENGTH])
}

/// Whether the text has the form of an ID after its prefix.
pub(super) fn is_hash(text: &str) -> bool {
    text.len() == ID_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn undetermined(metadata: &Value, summary: &str) -> FlakeDiagnosis {
        let spec = json!({"cause": "Undetermined", "subject": {"kind": "Test", "name": "a"}});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": {"summary": summary}})).unwrap()
    }

    #[test]
    fn an_id_keeps_its_released_value_however_the_summary_is_worded() {
        let metadata =
            json!({"annotations": {SIGNATURE_ANNOTATION: "failed to parse kubelet flag: unknown flag: --x"}});
        for summary in ["One wording.", "Another."] {
            assert_eq!(group_id(&undetermined(&metadata, summary)), "s2-09141292e997");
        }
    }

    #[test]
    fn two_diagnoses_that_were_stored_without_a_signature_stay_apart() {
        assert_ne!(group_id(&undetermined(&json!({}), "No plum.")), group_id(&undetermined(&json!({}), "No pear.")));
    }
}
