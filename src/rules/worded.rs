//! The causes that words decide, in the messages of Events, conditions and failed pulls.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::{Cause, Effect, Finding, PatternMatch, Scope, scanner};
use crate::api::{Confidence, Link, ObjectRef};
use crate::facts::{CapiView, ClusterId, EventView, ImageName, NamespacedName, StatusMessage, cluster_ref};

/// The kubelet and controllers repeat an Event while its fault lasts, but ever less often.
const ECHO: SignedDuration = SignedDuration::from_mins(3);

const RETRYING: SignedDuration = SignedDuration::from_secs(45);

/// A cause that has a check of its own is left to that, which can see more than words.
fn named_in(message: &str) -> Option<(&'static Cause, Confidence, PatternMatch)> {
    let reading = *scanner().read(message).first()?;
    let (cause, confidence) = reading.meaning.names()?;
    let is_worded = super::wordings::CAUSES.iter().any(|worded| worded.name == cause.name);
    (is_worded || scanner::team_causes().any(|own| std::ptr::eq(own, cause))).then_some((cause, confidence, reading))
}

/// One finding for each cause and each Cluster, workload or other object. Failures to pull an image in `lost` have their cause already.
pub(super) fn check(scope: &Scope<'_>, lost: &BTreeSet<ImageName>) -> Vec<Finding> {
    let mut findings = BTreeMap::new();
    let mut hear = |object: &ObjectRef, status_message: &StatusMessage, effect: Option<Effect>| {
        let Some((cause, confidence, reading)) = named_in(&status_message.message) else { return };
        if status_message.last.unwrap_or(scope.server_now()).duration_since(status_message.first) < reading.normal_for {
            return;
        }
        let (cluster, subject) = owner(scope, object);
        let finding = findings.entry((cause.name, subject.clone())).or_insert_with(|| {
            let mut finding = Finding::new(cause, subject, format!("{}.", reading.says));
            (finding.cluster, finding.confidence) = (cluster, confidence);
            finding.is_fixed_upstream = reading.is_fixed_upstream;
            // A status can change its message and keep its time, and the kubelet tries a pull again.
            if status_message.last.is_none() {
                finding.min_duration =
                    reading.normal_for.max(if effect.is_some() { RETRYING } else { SignedDuration::ZERO });
            }
            // A failed pull is told by the symptom that its effect brings in.
            let link = Link::new(status_message.first, object.clone(), format!("{object}: {}", status_message.message));
            finding.chain.extend(effect.is_none().then_some(link));
            finding
        });
        finding.effects.extend(effect.filter(|effect| !finding.effects.contains(effect)));
    };
    for (_, pod, failure) in scope.pull_failures().filter(|(.., failure)| !lost.contains(&failure.image)) {
        let status_message = StatusMessage { first: failure.since, last: None, message: failure.message.clone() };
        let effect = Effect::ImageUnusable { workload: pod.workload.clone(), image: failure.image.clone() };
        hear(&pod.workload, &status_message, Some(effect));
    }
    for view in scope.facts.capi.objects() {
        for status_message in &view.status_messages {
            hear(&view.object, status_message, None);
        }
    }
    for event in scope
        .facts
        .warnings
        .values()
        .filter(|event| scope.server_now().duration_since(event.last) < ECHO && !repeats_a_pull(event))
    {
        hear(
            &event.object,
            &StatusMessage { first: event.first, last: Some(event.last), message: event.message.clone() },
            None,
        );
    }
    findings.into_values().collect()
}

/// A Pod's status has its containers' failed pulls, but not its sandbox's.
fn repeats_a_pull(event: &EventView) -> bool {
    event.object.kind == "Pod" && event.message.contains("pull") && !event.message.contains("sandbox")
}

/// What stays while the objects that complain come and go, and its cluster if that is another.
fn owner(scope: &Scope<'_>, object: &ObjectRef) -> (Option<ClusterId>, ObjectRef) {
    if let Some(cluster) =
        scope.facts.capi.get(object).filter(|view| !view.cluster.is_empty()).map(CapiView::cluster_key)
    {
        return (Some(scope.cluster_id(&cluster)), cluster_ref(&cluster));
    }
    let pod =
        scope.facts.pods.get(&NamespacedName::new(&object.namespace, &object.name)).filter(|_| object.kind == "Pod");
    (None, pod.map_or(object, |pod| &pod.workload).clone())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::*;

    fn causes(scene: &Scene) -> Vec<&'static str> {
        check(&scene.scope(), &BTreeSet::new()).iter().map(|finding| finding.cause.name).collect()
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
    fn an_event_counts_while_it_echoes() {
        let message = "Bind for 127.0.0.1:4000 failed: port is already allocated";
        let mut scene = Scene::new();
        assert_eq!(causes(scene.event(&node_event("n1", "Failed", message, 0))), ["HostPortConflict"]);
        assert_eq!(causes(scene.at(600)), [""; 0]);
    }

    #[test]
    fn what_a_controller_tries_again_is_no_tests_race() {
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
        let [finding] = check(&scene.scope(), &BTreeSet::new()).try_into().unwrap();
        assert_eq!((finding.cause.name, finding.cluster.unwrap().name()), ("CloudQuota", "c1"));
    }
}
