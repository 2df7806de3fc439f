//! Defines the size limits in the CRD's schema, and makes a diagnosis fit them.

use super::{FlakeDiagnosis, ObjectRef};
use crate::util::text::{sanitize, shorten};

pub(super) const MAX_NAME: usize = 253;
pub(super) const MAX_MESSAGE: usize = 1024;
pub(super) const MAX_ADVICE: usize = 2048;
pub(super) const MAX_ITEMS: usize = 32;
pub(crate) const MAX_EVIDENCE: usize = 8;
/// The schema allows more, because objects that earlier releases stored have more.
pub(crate) const MAX_CANDIDATES: usize = 3;
/// A link is one step in a diagnosis's chain of evidence.
pub(crate) const MAX_LINKS: usize = 16;
pub(crate) const MAX_REMEDIATIONS: usize = 16;

impl FlakeDiagnosis {
    /// Redacts and cuts everything that came from a cluster, so that the API server cannot refuse the object for its size.
    pub(crate) fn sanitized(mut self) -> Self {
        shorten_object_ref(&mut self.spec.subject);
        if let Some(cluster) = &mut self.spec.cluster {
            cluster.namespace = shorten(&cluster.namespace, MAX_NAME);
            cluster.name = shorten(&cluster.name, MAX_NAME);
        }
        let status = self.status_mut();
        status.summary = sanitize(&status.summary, MAX_MESSAGE);
        status.advice = sanitize(&status.advice, MAX_ADVICE);
        // The root cause and the final symptom matter most, so a long chain loses its middle.
        if status.chain.len() > MAX_LINKS {
            status.chain.drain(MAX_LINKS / 2..status.chain.len() - MAX_LINKS / 2);
        }
        status.evidence.truncate(MAX_EVIDENCE);
        let links = status.chain.iter_mut().map(|link| (&mut link.message, &mut link.object_ref, &mut link.log));
        let items = status.evidence.iter_mut().map(|item| (&mut item.message, &mut item.object_ref, &mut item.log));
        for (message, object, log) in links.chain(items) {
            *message = sanitize(message, MAX_MESSAGE);
            if let Some(object) = object {
                shorten_object_ref(object);
            }
            if let Some(log) = log {
                log.path = sanitize(&log.path, MAX_MESSAGE);
            }
        }
        status.candidates.truncate(MAX_ITEMS);
        status.tests.truncate(MAX_ITEMS);
        for test in &mut status.tests {
            *test = sanitize(test, MAX_MESSAGE);
        }
        for remediation in &mut status.remediations {
            remediation.message = sanitize(&remediation.message, MAX_MESSAGE);
        }
        for condition in &mut status.conditions {
            condition.message = sanitize(&condition.message, MAX_MESSAGE);
        }
        self
    }
}

fn shorten_object_ref(object: &mut ObjectRef) {
    for part in [&mut object.api_group, &mut object.kind, &mut object.namespace, &mut object.name] {
        *part = shorten(part, MAX_NAME);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::api::{Link, Spec, crd};

    #[test]
    fn a_long_chain_keeps_its_two_ends() {
        let spec = Spec { cause: "X".into(), cluster: None, subject: ObjectRef::node("n") };
        let mut diagnosis = FlakeDiagnosis::new("x", spec);
        diagnosis.status_mut().summary = format!("token=hunter2 {}", "é".repeat(5000));
        diagnosis.status_mut().chain = (0..100).map(|i| Link::new(None, ObjectRef::node("n"), i.to_string())).collect();

        let diagnosis = diagnosis.sanitized();

        let status = diagnosis.status();
        assert_eq!(status.summary.chars().count(), MAX_MESSAGE);
        assert!(status.summary.starts_with("token=[redacted] "));
        assert_eq!(status.chain.len(), MAX_LINKS);
        assert_eq!(status.chain[0].message, "0");
        assert_eq!(status.chain[MAX_LINKS - 1].message, "99");
    }

    #[test]
    fn every_string_and_list_in_the_schema_is_bounded() {
        fn check(path: &str, schema: &Value) {
            let bounded = |keys: &[&str]| keys.iter().any(|key| schema.get(key).is_some());
            match schema["type"].as_str().unwrap() {
                "string" => assert!(bounded(&["maxLength", "enum", "format"]), "{path}"),
                "array" => {
                    assert!(bounded(&["maxItems"]), "{path}");
                    check(path, &schema["items"]);
                }
                "object" => {
                    for (name, field) in schema["properties"].as_object().unwrap() {
                        check(&format!("{path}.{name}"), field);
                    }
                }
                _ => {}
            }
        }
        check("", &serde_json::to_value(crd()).unwrap()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
    }
}
