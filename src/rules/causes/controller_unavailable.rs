//! Finds a provider's or cert-manager's controller that has no Pod, or whose container keeps exiting.

use std::collections::BTreeSet;

use crate::api::{EvidenceItem, EvidenceKind, Link, ObjectRef, Origin};
use crate::facts::{CERT_MANAGER_NAMESPACE, NamespacedName};
use crate::rules::crashes::findings_by_workload;
use crate::rules::{Cause, Effect, EffectKind, Finding, LogPattern, Rule, Scope};

pub(super) static RULE: Rule =
    Rule { causes: &[&CONTROLLER_UNAVAILABLE], check: Some(check), patterns: PATTERNS, ..Rule::EMPTY };

pub(crate) static CONTROLLER_UNAVAILABLE: Cause = Cause {
    name: "ControllerUnavailable",
    origin: Some(Origin::Product),
    meaning: "A provider's or cert-manager's controller has no running Pod, or keeps exiting.",
    evidence: "For --stall-after, its webhook Service has had no Pod, which gives the origin Test, or its container has kept exiting \
               for a reason other than memory or a lost lease. In artifacts, the kubelet backs off from restarting its container \
               when a test fails on its webhook.",
    action: "None.",
    advice: "Get one Pod of its Deployment to stay running. Until then its webhooks refuse every request, and nothing reconciles its objects.",
    references: &[],
    effects: &[
        EffectKind::WebhookRefused,
        EffectKind::PodNotReady,
        EffectKind::MachineNotStarted,
        EffectKind::DeletionBlocked,
    ],
};

/// A controller that starts while its API server is restarting exits once or twice, and then recovers.
const MIN_RESTARTS: u32 = 2;

// From the kubelet. Kubebuilder names a controller's container `manager`.
static PATTERNS: &[LogPattern] = &[LogPattern::hints(
    &CONTROLLER_UNAVAILABLE,
    &["restarting failed container="],
    "A controller's container keeps exiting",
)
.only_if(r"container=(manager|cert-manager-\w+) ")
.likely_if_test_fails_with(EffectKind::WebhookRefused)];

fn check(scope: &Scope<'_>) -> Vec<Finding> {
    let mut findings = crash_loops(scope);
    findings.extend(scaled_to_zero(scope));
    findings
}

fn crash_loops(scope: &Scope<'_>) -> Vec<Finding> {
    findings_by_workload(scope, |key, pod, crash| {
        let is_controller = pod.is_provider() || key.namespace == CERT_MANAGER_NAMESPACE;
        if !is_controller || crash.out_of_memory || crash.lost_lease.is_some() || crash.restart_count < MIN_RESTARTS {
            return None;
        }
        let mut finding =
            Finding::new(&CONTROLLER_UNAVAILABLE, pod.workload.clone(), format!("{} keeps exiting.", pod.workload));
        finding.grace_ends_at =
            scope.facts.to_deflake_time(pod.unready_since?).saturating_add(scope.stall_after).ok()?;
        let link = Link::new(crash.time, key.pod_ref(), crash.describe(key));
        finding.evidence.push(EvidenceItem::new(EvidenceKind::Exit, link.clone()).seen(crash.restart_count as usize));
        finding.chain.push(link);
        Some(finding)
    })
}

fn scaled_to_zero(scope: &Scope<'_>) -> Vec<Finding> {
    let webhooks = scope.facts.webhook_configurations().flat_map(|(_, view)| &view.webhooks);
    let of_controllers = webhooks
        .filter(|webhook| webhook.name.ends_with("cluster.x-k8s.io") || webhook.name.ends_with("cert-manager.io"));
    let services: BTreeSet<_> = of_controllers.filter_map(|webhook| webhook.backend.service()).collect();
    // `deflake wait webhooks` reports such a webhook as WebhookNotServing.
    let down = services.into_iter().filter(|service| !scope.awaits_webhooks && scope.facts.is_scaled_to_zero(service));
    down.map(|service| no_pod(scope, service)).collect()
}

fn no_pod(scope: &Scope<'_>, service: &NamespacedName) -> Finding {
    let subject = ObjectRef::new("", "Service", &service.namespace, &service.name);
    let summary = format!("The controller behind Service {service} has no Pod.");
    let mut finding = Finding::new(&CONTROLLER_UNAVAILABLE, subject.clone(), summary);
    finding.origin = Some(Origin::Test);
    // `clusterctl upgrade` scales every provider to zero for a while.
    finding.grace_period = scope.stall_after;
    finding.chain.push(Link::new(None, subject, format!("Service {service} has no Pod, ready or not")));
    finding.effects.push(Effect::WebhookRefused { service: service.clone() });
    finding
}
