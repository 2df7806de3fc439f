//! A webhook does not answer, and its Pod has not crashed or lost its image.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use crate::api::{Confidence, Link, ObjectRef, Origin};
use crate::facts::{Backend, PodView};
use crate::rules::{Cause, Effect, EffectKind, Finding, Rule, Scope};

pub(super) static RULE: Rule = Rule { causes: &[&WEBHOOK_NOT_SERVING, &NODE_LOST], check: Some(check), ..Rule::EMPTY };

pub(super) static WEBHOOK_NOT_SERVING: Cause = Cause {
    name: "WebhookNotServing",
    origin: Some(Origin::Environment),
    meaning: "A webhook is still starting, or its endpoints lag, with no deeper fault.",
    evidence: "For 2 min (3 for cert-manager) nothing has answered, while its Pods have their images, have not just crashed and are on \
               ready Nodes. A webhook with no Pod at all is taken to be scaled down on purpose, except by `deflake wait webhooks`.",
    action: "None.",
    advice: "Run `deflake wait webhooks` before the first write. An available Deployment does not prove that its webhook answers.",
    references: &[("https://github.com/kubernetes-sigs/cluster-api/issues/5349", &[])],
    effects: &[EffectKind::WebhookRefused],
};

pub(super) static NODE_LOST: Cause = Cause {
    name: "NodeLost",
    origin: Some(Origin::Environment),
    meaning: "The node that ran a webhook's Pod has stopped reporting.",
    evidence: "For 2 min the Node has not been Ready, and a webhook has no ready Pod elsewhere.",
    action: "None.",
    advice: "Look at the node's container with `docker ps --all`, then at its journal and kubelet log. If a provider deleted it, read that \
             provider's log.",
    references: &[],
    effects: &[EffectKind::WebhookRefused, EffectKind::PodNotReady],
};

const GRACE: SignedDuration = SignedDuration::from_mins(2);
/// Its webhook makes its own certificate, and is untrusted until its cainjector has won an election.
pub(super) const CERT_MANAGER_GRACE: SignedDuration = SignedDuration::from_mins(3);

fn check(scope: &Scope<'_>) -> Vec<Finding> {
    let mut findings = not_serving(scope);
    findings.extend(node_lost(scope));
    findings
}

fn not_serving(scope: &Scope<'_>) -> Vec<Finding> {
    let facts = scope.facts;
    let is_sound = |pod: &PodView| {
        pod.pull_failures.is_empty()
            && crate::rules::crashes::recent_crash(pod, scope.server_now()).is_none()
            && facts.node(&pod.node).is_none_or(|node| node.unready_since.is_none())
    };
    let failing_calls = facts.failing_calls(scope.now);
    let findings = facts.backends.iter().filter_map(|(backend, history)| {
        let reported = failing_calls.get(backend).filter(|event| !event.is_about_a_certificate());
        let refusal = history.latest.unreachable_reason().or(reported.map(|event| event.message.as_str()))?;
        let mut pods: Vec<_> = backend.service().into_iter().flat_map(|service| facts.pods_behind(service)).collect();
        if let Some(service) = backend.service().filter(|_| pods.is_empty()) {
            // A Pod that waits for its volumes or for a node has no address, and so is no endpoint yet.
            pods.extend(
                facts
                    .pods
                    .iter()
                    .filter(|(key, pod)| key.namespace == service.namespace && pod.is_provider() && !pod.terminating),
            );
        }
        let scaled_down = pods.is_empty() && backend.service().is_some() && !scope.awaits_webhooks;
        if scaled_down || !pods.iter().all(|(_, pod)| is_sound(pod)) {
            return None;
        }
        let mut finding = Finding::new(
            &WEBHOOK_NOT_SERVING,
            backend.reference(),
            format!("Nothing serves the webhook at {backend} yet."),
        );
        finding.confidence = Confidence::Likely;
        finding.min_duration = if matches!(backend, Backend::Service(service, _) if service.namespace == "cert-manager")
        {
            CERT_MANAGER_GRACE
        } else {
            GRACE
        };
        let unready = pods.iter().find(|(_, pod)| pod.unready_since.is_some());
        finding.chain.extend(unready.map(|(key, pod)| {
            Link::new(pod.unready_since, key.pod_ref(), format!("Pod {key} is not ready, and has not crashed"))
        }));
        finding.chain.push(Link::new(None, backend.reference(), format!("A call to {backend} fails: {refusal}")));
        finding.effects.extend(backend.service().map(|service| Effect::WebhookRefused { service: service.clone() }));
        Some(finding)
    });
    findings.collect()
}

fn node_lost(scope: &Scope<'_>) -> Vec<Finding> {
    let facts = scope.facts;
    let down = facts.backends.keys().filter_map(Backend::service).filter(|service| !facts.has_ready_endpoint(service));
    let nodes: BTreeSet<_> =
        down.flat_map(|service| facts.pods_behind(service)).map(|(_, pod)| pod.node.as_str()).collect();
    let findings = nodes.into_iter().filter_map(|node| {
        let since = facts.node(node)?.unready_since?;
        let mut finding = Finding::new(
            &NODE_LOST,
            ObjectRef::node(node),
            format!("Node {node} stopped being Ready, and took a webhook with it."),
        );
        finding.publish_after = facts.on_our_clock(since).saturating_add(GRACE).ok()?;
        let ended = scope.world.docker.exits.get(node);
        finding.chain.extend(
            ended.map(|exit| Link::new(exit.time, ObjectRef::node(node), "Docker saw the node's container end")),
        );
        finding.chain.push(Link::new(since, ObjectRef::node(node), "The Node is not Ready"));
        // A provider may have destroyed the machine during a pause.
        finding.yields_to_deeper_cause = true;
        finding.effects.push(Effect::NodeGone { node: node.into() });
        Some(finding)
    });
    findings.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::facts::ProbeResult;
    use crate::testing::{Scene, node, node_event, pod_crashed, pod_failing, pod_running, pod_starting, time, with};

    fn causes(node: &Value, pod: Option<Value>) -> Vec<String> {
        let mut scene = Scene::new();
        pod.inspect(|pod| _ = scene.pod(pod));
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
