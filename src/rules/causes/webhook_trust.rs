//! Finds webhooks whose certificate the API server does not trust, and works out whether the caBundle or the Pod's certificate is
//! out of date.
//!
//! A backend is the server behind a webhook. All of a provider's webhooks share one. deflake probes a backend with a TLS handshake, which
//! shows the certificate that it serves. A configuration is an object that holds a caBundle: a webhook configuration, or a CRD with a
//! conversion webhook.

use jiff::{SignedDuration, Timestamp};

use super::webhook_down::{CERT_MANAGER_GRACE, is_cert_manager};
use crate::api::{Link, ObjectRef, Origin};
use crate::facts::{Backend, BackendHistory, BundleTrust, DryRunResult, NamespacedName, ProbeResult};
use crate::rules::{Cause, EffectKind, Finding, Remedy, Rule, Scope};

pub(super) static RULE: Rule = Rule { causes: &[&WEBHOOK_CERT_MISMATCH], check: Some(check), ..Rule::EMPTY };

pub(super) static WEBHOOK_CERT_MISMATCH: Cause = Cause {
    name: "WebhookCertMismatch",
    origin: Some(Origin::Environment),
    meaning: "The API server does not trust a webhook's certificate: the CA is not injected yet, or the Pod still serves the old one.",
    evidence: "A ready Pod serves a certificate that the caBundle does not accept, or Events or the dry run of `deflake wait` show an \
               x509 error. The certificate in the Pod's Secret shows whether the caBundle or the Pod is out of date. The mismatch must \
               last 4 s if it can be repaired, else 30 s, or 3 min for cert-manager. \
               A caBundle that is still empty gets 30 s, and more while cainjector is filling others. \
               In artifacts, a test fails on an x509 error from a webhook, or a log repeats one for 3 min.",
    action: "Makes the kubelet refresh the Pod's Secret volume, or makes cainjector update the caBundle. If cainjector does nothing, \
             deflake copies the CA into the caBundle.",
    advice: "Run `deflake wait webhooks` after installing or upgrading providers. Do not delete the Secret: a self-signed issuer makes a \
             new CA each time.",
    references: &[
        ("https://github.com/kubernetes-sigs/cluster-api/issues/10522", &[]),
        ("https://github.com/kubernetes-sigs/cluster-api/issues/13300", &[]),
    ],
    effects: &[EffectKind::WebhookUntrusted],
};

/// Long enough for a working cainjector, and short enough to repair well within the 37 s that an older clusterctl retries for.
const GRACE_BEFORE_REPAIR: SignedDuration = SignedDuration::from_secs(4);
const GRACE: SignedDuration = SignedDuration::from_secs(30);
/// A cainjector that has changed nothing for this long is no longer working through a queue.
const CAINJECTOR_IDLE_AFTER: SignedDuration = SignedDuration::from_secs(20);

fn check(scope: &Scope<'_>) -> Vec<Finding> {
    let changes = scope.facts.backends.values().flat_map(|history| &history.changes);
    let last_change = changes.filter_map(|change| change.time).max();
    let failing_calls = scope.facts.failing_calls(scope.now);
    let mut findings = Vec::new();
    for (backend, history) in &scope.facts.backends {
        // A TLS handshake shows the current certificate, so an Event counts only if deflake could not make a handshake.
        let x509_event = if history.latest.served.is_empty() {
            failing_calls.get(backend).filter(|event| event.is_about_a_certificate())
        } else {
            None
        };
        if !history.latest.is_untrusted() && x509_event.is_none() {
            continue;
        }
        let mut finding = finding(backend, history, last_change);
        if let Some(event) = x509_event {
            finding.chain.push(Link::new(
                event.last,
                event.object.clone(),
                format!("{}: {}", event.object, event.message),
            ));
        }
        findings.push(finding);
    }
    findings
}

/// `last_change` is the latest change to any webhook's certificate or caBundle in the cluster.
fn finding(backend: &Backend, history: &BackendHistory, last_change: Option<Timestamp>) -> Finding {
    let probe = &history.latest;
    let stale_pods: Vec<_> = probe.stale_pods().collect();
    let stale_bundles: Vec<_> = probe.lagging_configurations().collect();
    let summary = if !stale_bundles.is_empty() && probe.secret.is_some() {
        format!("The CA of the webhook at {backend} is not injected, so the API server does not trust it.")
    } else if let Some(pod) = stale_pods.first() {
        format!("{pod} still serves an old certificate, which the API server no longer trusts.")
    } else {
        format!("The API server does not trust the certificate of the webhook at {backend}.")
    };
    let mut finding = Finding::new(&WEBHOOK_CERT_MISMATCH, backend.reference(), summary);
    finding.chain.extend(history.changes.iter().cloned());
    if let Some(trust) = stale_bundles.first() {
        finding.chain.extend(rejection_link(probe, trust));
    }
    if let Some((secret, certificate)) = &probe.secret {
        for pod in stale_pods {
            let served = certificate_served_by(probe, pod);
            let message = format!("{pod} serves certificate {served}, while Secret {secret} holds {certificate}");
            finding.chain.push(Link::new(None, pod.clone(), message));
            finding.remedies.push(Remedy::RefreshSecretVolume {
                pod: NamespacedName::new(&pod.namespace, &pod.name),
                backend: backend.clone(),
            });
        }
        for trust in stale_bundles.iter().filter(|trust| trust.injected_from_secret) {
            finding.remedies.push(Remedy::InjectCa {
                configuration: trust.configuration.clone(),
                backend: backend.clone(),
                secret: secret.clone(),
            });
        }
    }
    if let DryRunResult::Untrusted(error) = &probe.call {
        finding.chain.push(Link::new(None, backend.reference(), format!("A dry run fails: {error}")));
    }

    // `clusterctl init` creates dozens of large CRDs at once. cainjector fills them one by one, and the Pods may be ready first.
    let awaits_first_injection = !stale_bundles.is_empty() && stale_bundles.iter().all(|trust| trust.bundle.is_none());
    if awaits_first_injection && let Some(time) = last_change {
        finding.grace_ends_at = time.saturating_add(CAINJECTOR_IDLE_AFTER).unwrap_or(time);
    }
    finding.grace_period = if !finding.remedies.is_empty() && !awaits_first_injection {
        GRACE_BEFORE_REPAIR
    } else if is_cert_manager(backend) {
        CERT_MANAGER_GRACE
    } else {
        GRACE
    };
    finding
}

/// The evidence that a caBundle rejects the certificate that a Pod serves.
fn rejection_link(probe: &ProbeResult, trust: &BundleTrust) -> Option<Link> {
    let pod = trust.rejects.first()?;
    let configuration = &trust.configuration;
    let bundle = trust.bundle.as_deref().unwrap_or("empty");
    let served = certificate_served_by(probe, pod);
    let message =
        format!("The caBundle of {configuration} is {bundle}, and does not accept certificate {served} of {pod}");
    Some(Link::new(None, configuration.clone(), message))
}

/// Returns the empty string if the handshake with the Pod failed.
fn certificate_served_by<'a>(probe: &'a ProbeResult, pod: &ObjectRef) -> &'a str {
    match probe.served.iter().find(|(probed, _)| probed == pod) {
        Some((_, Ok(certificate))) => certificate,
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Scene;

    /// Each argument names a certificate, which the bundle of the same name accepts.
    fn probe(bundle: &str, secret: &str, served: &str) -> ProbeResult {
        let pod = NamespacedName::new("ns", "web").pod_ref();
        let trust = BundleTrust {
            configuration: ObjectRef::new("", "Configuration", "", "web"),
            bundle: Some(bundle.into()),
            accepts_secret: bundle == secret,
            rejects: if bundle == served { Vec::new() } else { vec![pod.clone()] },
            injected_from_secret: true,
        };
        let secret = Some((NamespacedName::new("ns", "cert"), secret.into()));
        ProbeResult {
            secret,
            served: vec![(pod, Ok(served.into()))],
            trust: vec![trust],
            call: DryRunResult::Unknown,
            has_ready_endpoint: true,
        }
    }

    fn after_rotation(now: ProbeResult) -> Option<Finding> {
        check(&Scene::new().probed("web", probe("old", "old", "old")).probed("web", now).scope()).pop()
    }

    #[test]
    fn whichever_of_the_pod_and_the_ca_bundle_is_out_of_date_is_repaired() {
        let stale = after_rotation(probe("new", "new", "old")).unwrap();
        assert!(
            matches!(stale.remedies[..], [Remedy::RefreshSecretVolume { .. }])
                && stale.summary.contains("old certificate")
        );
        assert_eq!(stale.chain[0].message, "Secret ns/cert changes from certificate old to new");

        let late = after_rotation(probe("old", "new", "new")).unwrap();
        assert!(matches!(late.remedies[..], [Remedy::InjectCa { .. }]) && late.summary.contains("not injected"));
    }

    #[test]
    fn a_new_secret_that_neither_side_has_taken_up_breaks_nothing() {
        assert!(after_rotation(probe("old", "new", "old")).is_none());
    }

    #[test]
    fn a_bundle_that_cainjector_does_not_manage_is_left_alone() {
        let mut unmanaged = probe("old", "new", "new");
        unmanaged.trust[0].injected_from_secret = false;
        let finding = after_rotation(unmanaged).unwrap();
        assert_eq!((finding.remedies.len(), finding.grace_period), (0, GRACE));
    }

    #[test]
    fn a_first_injection_is_waited_for_while_cainjector_makes_progress_elsewhere() {
        let mut empty = probe("none", "new", "new");
        empty.trust[0].bundle = None;
        let mut scene = Scene::new();
        scene.probed("web", empty.clone()).probed("other", empty);
        scene.at(40).probed("other", probe("new", "new", "new"));

        let [finding] = &check(&scene.scope())[..] else { panic!() };
        assert_eq!((finding.grace_period, finding.grace_ends_at), (GRACE, crate::testing::time(60)));
        assert_eq!(after_rotation(probe("old", "new", "new")).unwrap().grace_period, GRACE_BEFORE_REPAIR);
    }

    #[test]
    fn cert_managers_own_webhook_gets_time_to_start() {
        let history = BackendHistory {
            latest: ProbeResult { secret: None, ..probe("none", "new", "new") },
            ..BackendHistory::default()
        };
        let backend = Backend::Service(NamespacedName::new("cert-manager", "cert-manager-webhook"), 443);
        assert_eq!(finding(&backend, &history, None).grace_period, CERT_MANAGER_GRACE);
    }
}
