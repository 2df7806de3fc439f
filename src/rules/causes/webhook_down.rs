//! Finds webhooks that do not answer, either because their node is lost or for no deeper reason. Other rules cover a webhook
//! whose Pod has crashed or cannot pull its image.
//!
//! A backend is the server behind a webhook. All of a provider's webhooks share one.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use crate::api::{Confidence, Link, ObjectRef, Origin};
use crate::facts::{Backend, CERT_MANAGER_NAMESPACE, PodView};
use crate::rules::crashes::recent_crash;
use crate::rules::{Cause, Effect, EffectKind, Finding, Rule, Scope};

pub(super) static RULE: Rule = Rule { causes: &[&WEBHOOK_NOT_SERVING, &NODE_LOST], check: Some(check), ..Rule::EMPTY };

pub(super) static WEBHOOK_NOT_SERVING: Cause = Cause {
    name: "WebhookNotServing",
    origin: Some(Origin::Environment),
    meaning: "A webhook is still starting, or its endpoints are out of date, and nothing else is wrong with it.",
    evidence: "For 2 min (3 for cert-manager) nothing has answered, while its Pods have their images, have not just crashed and are on \
               ready Nodes. A webhook with no Pod at all counts only for `deflake wait webhooks`; see ControllerUnavailable.",
    action: "None.",
    advice: "Run `deflake wait webhooks` before the first write. An available Deployment does not prove that its webhook answers.",
    references: &[("https://github.com/kubernetes-sigs/cluster-api/issues/5349", &[])],
    effects: &[EffectKind::WebhookRefused],
};

pub(super) static NODE_LOST: Cause = Cause {
    name: "NodeLost",
    origin: Some(Origin::Environment),
    meaning: "A node's container has exited, or the node that ran a webhook's Pod has stopped reporting.",
    evidence: "Docker reports that a CAPD machine's container has exited or is paused, and the machine is not being deleted. Or for 2 min the Node \
               has not been Ready, and a webhook has no ready Pod elsewhere.",
    action: "None.",
    advice: "Look at the node's container with `docker ps --all`, then at its journal and kubelet log. If a provider deleted it, read that \
             provider's log.",
    references: &[],
    effects: &[EffectKind::WebhookRefused, EffectKind::PodNotReady],
};

const GRACE: SignedDuration = SignedDuration::from_mins(2);
/// cert-manager's webhook makes its own certificate, which is untrusted until cainjector has won its leader election.
pub(super) const CERT_MANAGER_GRACE: SignedDuration = SignedDuration::from_mins(3);

fn check(scope: &Scope<'_>) -> Vec<Finding> {
    let mut findings = not_serving(scope);
    findings.extend(node_lost(scope));
    findings
}

pub(super) fn is_cert_manager(backend: &Backend) -> bool {
    backend.service().is_some_and(|service| service.namespace == CERT_MANAGER_NAMESPACE)
}

fn not_serving(scope: &Scope<'_>) -> Vec<Finding> {
    let failing_calls = scope.facts.failing_calls(scope.now);
    let mut findings = Vec::new();
    for (backend, history) in &scope.facts.backends {
        let event = failing_calls.get(backend).filter(|event| !event.is_about_a_certificate());
        let event_error = event.map(|event| event.message.as_str());
        if let Some(error) = history.latest.unreachable_reason().or(event_error) {
            findings.extend(not_serving_finding(scope, backend, error));
        }
    }
    findings
}

/// Returns `None` if the webhook was scaled down, or if another rule explains why calls to it fail.
fn not_serving_finding(scope: &Scope<'_>, backend: &Backend, error: &str) -> Option<Finding> {
    let pods = match backend.service() {
        Some(service) => scope.facts.webhook_pods(service),
        None => Vec::new(),
    };
    let is_scaled_down = pods.is_empty() && backend.service().is_some() && !scope.awaits_webhooks;
    if is_scaled_down || pods.iter().any(|(_, pod)| has_deeper_fault(scope, pod)) {
        return None;
    }
    let summary = format!("Nothing serves the webhook at {backend} yet.");
    let mut finding = Finding::new(&WEBHOOK_NOT_SERVING, backend.reference(), summary);
    finding.confidence = Confidence::Likely;
    finding.grace_period = if is_cert_manager(backend) { CERT_MANAGER_GRACE } else { GRACE };
    if let Some((key, pod)) = pods.iter().find(|(_, pod)| pod.unready_since.is_some()) {
        let message = format!("Pod {key} is not ready, and has not crashed");
        finding.chain.push(Link::new(pod.unready_since, key.pod_ref(), message));
    }
    finding.chain.push(Link::new(None, backend.reference(), format!("A call to {backend} fails: {error}")));
    if let Some(service) = backend.service() {
        finding.effects.push(Effect::WebhookRefused { service: service.clone() });
    }
    Some(finding)
}

fn has_deeper_fault(scope: &Scope<'_>, pod: &PodView) -> bool {
    !pod.pull_failures.is_empty()
        || (pod.waits_for_a_secret() && scope.facts.cert_manager_lacks_an_image())
        || recent_crash(pod, scope.server_now()).is_some()
        || scope.facts.node(&pod.node).is_some_and(|node| node.unready_since.is_some())
}

fn node_lost(scope: &Scope<'_>) -> Vec<Finding> {
    let facts = scope.facts;
    let mut nodes = BTreeSet::new();
    for service in facts.backends.keys().filter_map(Backend::service) {
        if !facts.has_ready_endpoint(service) {
            nodes.extend(facts.pods_behind(service).map(|(_, pod)| pod.node.as_str()));
        }
    }
    nodes.into_iter().filter_map(|node| node_lost_finding(scope, node)).collect()
}

/// Returns `None` if the Node is Ready.
fn node_lost_finding(scope: &Scope<'_>, node: &str) -> Option<Finding> {
    let since = scope.facts.node(node)?.unready_since?;
    let summary = format!("Node {node} stopped being Ready, and a webhook that ran on it is down.");
    let mut finding = Finding::new(&NODE_LOST, ObjectRef::node(node), summary);
    finding.grace_ends_at = scope.facts.to_deflake_time(since).saturating_add(GRACE).ok()?;
    if let Some(exit) = scope.world.docker.exits.get(node) {
        finding.chain.push(Link::new(exit.time, ObjectRef::node(node), "Docker saw the node's container exit"));
    }
    finding.chain.push(Link::new(since, ObjectRef::node(node), "The Node is not Ready"));
    // A provider may have destroyed the machine during a pause, and PauseViolated is then the cause.
    finding.yields_to_deeper_cause = true;
    finding.effects.push(Effect::NodeGone { node: node.into() });
    Some(finding)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::facts::ProbeResult;
    use crate::testing::{Scene, node, node_event, pod_crashed, pod_failing, pod_running, pod_starting, time, with};

    fn causes(node: &Value, pod: Option<Value>) -> Vec<String> {
        let mut scene = Scene::new();
        if let Some(pod) = pod {
            scene.pod(&pod);
        }
        scene.node(node).webhook("web", false).probed("web", ProbeResult::default());
        not_serving(&scene.scope())
            .into_iter()
            .chain(node_lost(&scene.scope()))
            .map(|finding| finding.cause.to_string())
            .collect()
    }

    #[test]
    fn a_provider_that_has_no_address_yet_is_not_scaled_down() {
        let pod =
            with(pod_starting("unmounted", 0), "metadata.labels", json!({"cluster.x-k8s.io/provider": "cluster-api"}));
        assert_eq!(causes(&node("n1", &[]), Some(pod)), ["WebhookNotServing"]);
    }

    #[test]
    fn not_serving_is_what_is_left_when_nothing_deeper_is_wrong() {
        let ready = node("n1", &[]);
        let lost = with(
            ready.clone(),
            "status.conditions",
            json!([{"type": "Ready", "status": "Unknown", "lastTransitionTime": time(0)}]),
        );
        assert_eq!(causes(&ready, Some(pod_starting("web", 0))), ["WebhookNotServing"]);
        assert_eq!(causes(&lost, Some(pod_starting("web", 0))), ["NodeLost"]);
        for pod in [Some(pod_failing("web", "n1", "app", "Never", 0)), Some(pod_crashed("web", "Error", "", 0)), None] {
            assert_eq!(causes(&ready, pod), [""; 0]);
        }
    }

    #[test]
    fn events_show_that_calls_fail_although_the_pod_answers() {
        for (last, expected) in [(10, 0), (40, 1)] {
            let message = r#"failed calling webhook "check.web.test": dial tcp 10.96.0.9:443: i/o timeout"#;
            let event = with(node_event("n1", "FailedCreate", message, 0), "lastTimestamp", json!(time(last)));
            let mut scene = Scene::new();
            scene.pod(&pod_running("web", "n1", "app", 0)).webhook("web", true);
            scene
                .probed("web", ProbeResult { has_ready_endpoint: true, ..ProbeResult::default() })
                .at(45)
                .event(&event);
            assert_eq!(not_serving(&scene.scope()).len(), expected, "until second {last}");
        }
    }
}
