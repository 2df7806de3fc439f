//! Matches the log patterns against the messages in a cluster's objects: failed image pulls, conditions and Warning Events.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::scanner::Scanner;
use crate::api::{Link, ObjectRef};
use crate::facts::{ClusterId, EventView, NamespacedName, StatusMessage, cluster_ref};
use crate::rules::causes::RULES;
use crate::rules::{Effect, Finding, PatternMatch, Scope};

/// An Event counts for this long after it was last sent. The kubelet and controllers repeat one while its fault lasts, but ever less often.
const EVENT_LIFETIME: SignedDuration = SignedDuration::from_mins(3);
/// The time that the kubelet gets to retry a failed pull.
const PULL_RETRY_GRACE: SignedDuration = SignedDuration::from_secs(45);

/// Returns one finding for each cause and subject. The subject is the Cluster or workload that an object belongs to, or else the object.
pub(crate) fn match_messages(scope: &Scope<'_>, scanner: &Scanner) -> Vec<Finding> {
    let mut matcher = Matcher { scope, scanner, findings: BTreeMap::new() };
    for (_, pod, failure) in scope.pull_failures() {
        let message = StatusMessage { first: failure.since, last: None, message: failure.message.clone() };
        let effect = Effect::ImageUnusable { workload: pod.workload.clone(), image: failure.image.clone() };
        matcher.add(&pod.workload, &message, Some(effect));
    }
    for view in scope.facts.capi.objects() {
        for message in &view.status_messages {
            matcher.add(&view.object, message, None);
        }
    }
    for event in scope.facts.warnings.values() {
        if scope.server_now().duration_since(event.last) < EVENT_LIFETIME && !repeats_a_pull_failure(event) {
            let message = StatusMessage { first: event.first, last: Some(event.last), message: event.message.clone() };
            matcher.add(&event.object, &message, None);
        }
    }
    matcher.findings.into_values().collect()
}

struct Matcher<'a> {
    scope: &'a Scope<'a>,
    scanner: &'a Scanner,
    /// By cause and subject.
    findings: BTreeMap<(String, ObjectRef), Finding>,
}

impl Matcher<'_> {
    /// `pull_effect` is given if the message is that of a failed image pull.
    fn add(&mut self, object: &ObjectRef, message: &StatusMessage, pull_effect: Option<Effect>) {
        let Some(found) = self.scanner.scan_message(&message.message).into_iter().next() else { return };
        let duration = message.last.unwrap_or(self.scope.server_now()).duration_since(message.first);
        if !found.names_its_cause() || has_dedicated_check(&found) || duration < found.normal_for() {
            return;
        }
        let (cluster, subject) = owner(self.scope, object);
        let Some(mut finding) = found.finding(subject, &format!("{object}: {}", message.message), None) else { return };
        finding.cluster = cluster;
        if pull_effect.is_some() {
            // The chain stays empty, because the evaluator appends the waiting Pod and its message.
            finding.grace_period = found.normal_for().max(PULL_RETRY_GRACE);
            finding.yields_to_deeper_cause = true;
        } else {
            finding.chain.push(Link::new(message.first, object.clone(), format!("{object}: {}", message.message)));
            if message.last.is_none() {
                // A condition can change its message and keep its time, so the message may be newer than it looks.
                finding.grace_period = found.normal_for();
            }
        }
        let finding = self.findings.entry((finding.cause.to_string(), finding.subject.clone())).or_insert(finding);
        if let Some(effect) = pull_effect
            && !finding.effects.contains(&effect)
        {
            finding.effects.push(effect);
        }
    }
}

/// Whether the cause has a check of its own, which has more context than a single message.
fn has_dedicated_check(found: &PatternMatch) -> bool {
    let mut checked = RULES.iter().filter(|rule| rule.check.is_some()).flat_map(|rule| rule.causes);
    !found.is_custom() && checked.any(|cause| found.cause() == Some(cause.name))
}

/// Whether the Event repeats a failed pull that the Pod's status already shows. The status has the failed pulls of the Pod's containers,
/// but not those of its sandbox image.
fn repeats_a_pull_failure(event: &EventView) -> bool {
    event.object.kind == "Pod" && event.message.contains("pull") && !event.message.contains("sandbox")
}

/// Returns the object's long-lived owner, which is its Cluster or its workload. For a Cluster, also returns the workload cluster's ID.
fn owner(scope: &Scope<'_>, object: &ObjectRef) -> (Option<ClusterId>, ObjectRef) {
    if let Some(view) = scope.facts.capi.get(object)
        && !view.cluster.is_empty()
    {
        let cluster = view.cluster_key();
        return (Some(scope.cluster_id(&cluster)), cluster_ref(&cluster));
    }
    if object.kind == "Pod"
        && let Some(pod) = scope.facts.pods.get(&NamespacedName::new(&object.namespace, &object.name))
    {
        return (None, pod.workload.clone());
    }
    (None, object.clone())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::*;

    fn causes(scene: &Scene) -> Vec<String> {
        match_messages(&scene.scope(), &Scanner::new(Vec::new()))
            .iter()
            .map(|finding| finding.cause.to_string())
            .collect()
    }

    #[test]
    fn a_throttled_pull_is_named_and_a_missing_image_is_not() {
        let failing = |message: &str| {
            let mut pod = pod_failing("app", "n1", "app:1", "IfNotPresent", 0);
            pod["status"]["containerStatuses"][0]["state"]["waiting"]["message"] = json!(message);
            causes(Scene::new().pod(&pod).at(600))
        };
        assert_eq!(failing("429 Too Many Requests - Server message: toomanyrequests: slow down"), ["RateLimited"]);
        assert_eq!(failing("failed to resolve reference: not found"), [""; 0]);
    }

    #[test]
    fn an_event_counts_only_while_it_is_recent() {
        let message = "Bind for 127.0.0.1:4000 failed: port is already allocated";
        let mut scene = Scene::new();
        assert_eq!(causes(scene.event(&node_event("n1", "Failed", message, 0))), ["HostPortConflict"]);
        assert_eq!(causes(scene.at(600)), [""; 0]);
    }

    #[test]
    fn a_conflict_that_a_controller_retries_is_not_a_race_in_a_test() {
        let conflict =
            "Operation cannot be fulfilled on machines: the object has been modified; please apply your changes";
        assert_eq!(causes(Scene::new().event(&node_event("n1", "ReconcileError", conflict, 0))), [""; 0]);
    }

    #[test]
    fn a_condition_is_about_its_own_cluster() {
        let failed = json!([{
            "type": "Ready", "status": "False", "lastTransitionTime": time(0),
            "message": "failed to allocate Elastic IP: AddressLimitExceeded: The maximum number of addresses has been reached",
        }]);
        let mut scene = Scene::new();
        scene.capi(&with(capi("AWSCluster", "c1", json!({})), "status.conditions", failed)).at(600);
        let [finding] = match_messages(&scene.scope(), &Scanner::new(Vec::new())).try_into().unwrap();
        assert_eq!((&*finding.cause, finding.cluster.unwrap().name()), ("CloudQuota", "c1"));
    }
}
