//! The API server does not trust a webhook's certificate.

use jiff::{SignedDuration, Timestamp};

use super::webhook_down::CERT_MANAGER_GRACE;
use crate::api::{Link, ObjectRef, Origin};
use crate::facts::{Backend, BackendHistory, DryRunResult, NamespacedName};
use crate::rules::{Cause, EffectKind, Finding, Remedy, Rule, Scope};
use crate::util::text::count;

pub(super) static RULE: Rule = Rule { causes: &[&WEBHOOK_CERT_MISMATCH], check: Some(check), ..Rule::EMPTY };

pub(super) static WEBHOOK_CERT_MISMATCH: Cause = Cause {
    name: "WebhookCertMismatch",
    origin: Some(Origin::Environment),
    meaning: "The API server does not trust a webhook's certificate: the CA is not injected yet, or the Pod still serves the old one.",
    evidence: "A ready Pod serves a certificate that the caBundle does not accept, or Events or the dry run of `deflake wait` show an x509 error. The certificate \
               in the Pod's Secret shows which side lags. It must last 4 s if it can be repaired, else 30 s, or 3 min for cert-manager. \
               A caBundle that is still empty gets 30 s, and more while cainjector is filling others. \
               In artifacts, a test fails on an x509 error from a webhook, or a log repeats one for 3 min.",
    action: "Has the kubelet refresh the Pod's Secret volume, or has cainjector inject again. If cainjector does nothing, copies the CA itself.",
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
const BETWEEN_INJECTIONS: SignedDuration = SignedDuration::from_secs(20);

fn check(scope: &Scope<'_>) -> Vec<Finding> {
    let changes = scope.facts.backends.values().flat_map(|history| &history.changes);
    let last_change = changes.filter_map(|change| change.time).max();
    let failing_calls = scope.facts.failing_calls(scope.now);
    let findings =
        scope.facts.backends.iter().filter_map(|(backend, history)| {
            // A handshake shows the certificate as it is now, so an Event counts only where none could be made.
            let reported = failing_calls
                .get(backend)
                .filter(|event| event.is_about_a_certificate() && history.latest.served.is_empty());
            if !history.latest.is_untrusted() && reported.is_none() {
                return None;
            }
            let mut finding = finding(backend, history, last_change);
            finding.chain.extend(reported.map(|event| {
                Link::new(event.last, event.object.clone(), format!("{}: {}", event.object, event.message))
            }));
            Some(finding)
        });
    findings.collect()
}

/// `last_change` is the latest change to any webhook's certificate or caBundle in the cluster.
fn finding(backend: &Backend, history: &BackendHistory, last_change: Option<Timestamp>) -> Finding {
    let seen = &history.latest;
    let (stale, lagging): (Vec<_>, Vec<_>) = (seen.stale_pods().collect(), seen.lagging_configurations().collect());
    let summary = match (lagging.first(), stale.first()) {
        (Some(_), _) if seen.secret.is_some() => format!(
            "The CA of the webhook at {backend} is not injected into {}.",
            count(lagging.len(), "configuration")
        ),
        (_, Some(pod)) => format!("{pod} still serves an old certificate, which the API server no longer trusts."),
        _ => format!("The API server does not trust the certificate of the webhook at {backend}."),
    };
    let mut finding = Finding::new(&WEBHOOK_CERT_MISMATCH, backend.reference(), summary);
    finding.chain.extend(history.changes.iter().cloned());
    let served_by = |pod: &ObjectRef| {
        seen.served
            .iter()
            .find(|(known, _)| known == pod)
            .and_then(|(_, served)| served.as_deref().ok())
            .unwrap_or_default()
    };
    if let Some((trust, pod)) = lagging.first().and_then(|trust| Some((trust, trust.rejects.first()?))) {
        let holds = trust.bundle.as_ref().map_or("is empty".into(), |bundle| format!("is {bundle}"));
        let message = format!(
            "The caBundle of {} {holds}, and does not accept certificate {} of {pod}",
            trust.configuration,
            served_by(pod)
        );
        finding.chain.push(Link::new(None, trust.configuration.clone(), message));
    }
    if let Some((secret, certificate)) = &seen.secret {
        for &pod in &stale {
            finding.chain.push(Link::new(
                None,
                pod.clone(),
                format!("{pod} serves certificate {}, while Secret {secret} holds {certificate}", served_by(pod)),
            ));
            finding.remedies.push(Remedy::RefreshSecretVolume {
                pod: NamespacedName::new(&pod.namespace, &pod.name),
                backend: backend.clone(),
            });
        }
        let injectable = lagging.iter().filter(|trust| trust.injected_from_secret);
        finding.remedies.extend(injectable.map(|trust| Remedy::InjectCa {
            configuration: trust.configuration.clone(),
            backend: backend.clone(),
            secret: secret.clone(),
        }));
    }
    // `clusterctl init` creates dozens of large CRDs at once. cainjector fills them one by one, and the Pods may be ready first.
    let awaits_first_injection = !lagging.is_empty() && lagging.iter().all(|trust| trust.bundle.is_none());
    if awaits_first_injection && let Some(time) = last_change {
        finding.publish_after = time.saturating_add(BETWEEN_INJECTIONS).unwrap_or(time);
    }
    finding.min_duration = match backend.service() {
        _ if !finding.remedies.is_empty() && !awaits_first_injection => GRACE_BEFORE_REPAIR,
        Some(service) if service.namespace == "cert-manager" => CERT_MANAGER_GRACE,
        _ => GRACE,
    };
    if let DryRunResult::Untrusted(error) = &seen.call {
        finding.chain.push(Link::new(None, backend.reference(), format!("A dry run fails: {error}")));
    }
    finding
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::{BundleTrust, ProbeResult};
    use crate::testing::Scene;

    /// Each argument names a certificate, which the bundle of the same name accepts.
    fn probe(bundle: &str, secret: &str, served: &str) -> ProbeResult {
        let pod = NamespacedName::new("ns", "web").pod_ref();
        let trust = BundleTrust {
            configuration: ObjectRef::new("", "Configuration", "", "web"),
            bundle: Some(bundle.into()),
            accepts_secret: bundle == secret,
            rejects: Vec::from_iter((bundle != served).then(|| pod.clone())),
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
    fn the_side_that_lags_is_the_one_repaired() {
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
    fn a_bundle_that_is_not_cainjectors_to_fill_is_left_alone() {
        let mut unmanaged = probe("old", "new", "new");
        unmanaged.trust[0].injected_from_secret = false;
        let finding = after_rotation(unmanaged).unwrap();
        assert_eq!((finding.remedies.len(), finding.min_duration), (0, GRACE));
    }

    #[test]
    fn a_first_injection_is_waited_for_while_cainjector_makes_progress_elsewhere() {
        let mut empty = probe("none", "new", "new");
        empty.trust[0].bundle = None;
        let mut scene = Scene::new();
        scene.probed("web", empty.clone()).probed("other", empty);
        scene.at(40).probed("other", probe("new", "new", "new"));

        let [finding] = &check(&scene.scope())[..] else { panic!() };
        assert_eq!((finding.min_duration, finding.publish_after), (GRACE, crate::testing::time(60)));
        assert_eq!(after_rotation(probe("old", "new", "new")).unwrap().min_duration, GRACE_BEFORE_REPAIR);
    }

    #[test]
    fn cert_managers_own_webhook_gets_time_to_start() {
        let history = BackendHistory {
            latest: ProbeResult { secret: None, ..probe("none", "new", "new") },
            ..BackendHistory::default()
        };
        let backend = Backend::Service(NamespacedName::new("cert-manager", "cert-manager-webhook"), 443);
        assert_eq!(finding(&backend, &history, None).min_duration, CERT_MANAGER_GRACE);
    }
}
