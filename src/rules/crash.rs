//! A controller's container has ended: at its memory limit, or because it lost its lease.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::apiserver::ETCD_SLOW;
use super::{Cause, Effect, EffectKind, Finding, Scope};
use crate::api::{Confidence, Link, Origin};
use crate::facts::{Crash, NamespacedName, PodView};

pub(super) static CONTROLLER_OOM: Cause = Cause {
    name: "ControllerOOM",
    origin: Some(Origin::Product),
    meaning: "A controller is killed at its memory limit.",
    evidence: "A container of a provider, or of a Pod behind a webhook, ended as OOMKilled. \
               In artifacts, a container's status or the kernel says so.",
    action: "None.",
    advice: "Raise the container's memory limit, or find what made it grow.",
    references: &[("https://github.com/canonical/cluster-api-k8s/issues/89", &[])],
    effects: &[EffectKind::WebhookRefused, EffectKind::PodNotReady],
    check: Some(out_of_memory),
};

/// How long a crash stays active once its Pod is ready again.
const AFTERMATH: SignedDuration = SignedDuration::from_secs(30);
/// Controllers lose their leases as a matter of course while a control plane is replaced.
const ROLLING: SignedDuration = SignedDuration::from_mins(5);
const RECOVERING: SignedDuration = SignedDuration::from_mins(2);

/// The Pod's last crash, if it is recent or the Pod has been down ever since. A container's status remembers it for ever.
pub(super) fn recent_crash(pod: &PodView, now: Timestamp) -> Option<&Crash> {
    pod.crash.as_ref().filter(|crash| pod.unready_since.unwrap_or(now).duration_since(crash.time) < AFTERMATH)
}

/// One finding for each workload, from the first of its crashes that `explain` accepts.
fn findings(scope: &Scope<'_>, explain: impl Fn(&NamespacedName, &PodView, &Crash) -> Option<Finding>) -> Vec<Finding> {
    let mut by_workload = BTreeMap::new();
    for (key, pod, crash) in scope.facts.crashed_controllers() {
        if let Some(finding) = explain(key, pod, crash).filter(|_| recent_crash(pod, scope.server_now()).is_some()) {
            by_workload.entry(&pod.workload).or_insert(finding).effects.push(Effect::PodDown { pod: key.clone() });
        }
    }
    by_workload.into_values().collect()
}

fn out_of_memory(scope: &Scope<'_>) -> Vec<Finding> {
    findings(scope, |key, pod, crash| {
        let limit = crash
            .memory_limit
            .as_ref()
            .map_or("for lack of memory on its node".into(), |limit| format!("at its memory limit of {limit}"));
        let mut finding =
            Finding::new(&CONTROLLER_OOM, pod.workload.clone(), format!("{} is killed {limit}.", pod.workload));
        finding.chain.push(Link::new(
            crash.time,
            key.pod_ref(),
            format!("Container {} of Pod {key} is OOMKilled", crash.container),
        ));
        crash.out_of_memory.then_some(finding)
    })
}

pub(super) fn lost_leases(scope: &Scope<'_>) -> Vec<Finding> {
    findings(scope, |key, pod, crash| {
        let words = crash.lost_lease.as_ref().filter(|_| !crash.out_of_memory)?;
        let mut finding = Finding::new(
            &ETCD_SLOW,
            pod.workload.clone(),
            format!("{} could not renew its lease in time, and exited.", pod.workload),
        );
        if !words.contains("etcd") {
            finding.confidence = Confidence::Likely;
        }
        if scope
            .facts
            .nodes_changed
            .is_some_and(|changed| scope.facts.on_our_clock(crash.time).duration_since(changed).abs() < ROLLING)
        {
            finding.min_duration = RECOVERING;
        }
        finding.chain.push(Link::new(
            crash.time,
            key.pod_ref(),
            format!("Container {} of Pod {key} exits: {words}", crash.container),
        ));
        Some(finding)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::facts::{ClusterUpdate, WatchEvent};
    use crate::testing::{Scene, node, pod_crashed, pod_running};

    fn behind_webhook(pod: &Value) -> Scene {
        let mut scene = Scene::new();
        scene.observe(ClusterUpdate::Nodes(WatchEvent::Synced)).at(100).pod(pod).webhook("web", false);
        scene
    }

    #[test]
    fn only_a_controllers_recent_kill_is_reported() {
        let killed = pod_crashed("web", "OOMKilled", "", 100);
        assert_eq!(out_of_memory(&behind_webhook(&killed).scope()).len(), 1);
        assert!(out_of_memory(&Scene::new().at(100).pod(&killed).scope()).is_empty(), "a test's own workload");
        assert!(out_of_memory(&behind_webhook(&pod_crashed("web", "Error", "", 100)).scope()).is_empty());

        let mut recovered = killed;
        recovered["status"]["conditions"] = pod_running("web", "n1", "app", 101)["status"]["conditions"].clone();
        assert!(out_of_memory(&behind_webhook(&recovered).at(130).scope()).is_empty());
        recovered["status"]["conditions"] = crate::testing::pod_starting("web", 500)["status"]["conditions"].clone();
        assert!(
            out_of_memory(&behind_webhook(&recovered).at(500).scope()).is_empty(),
            "unready later, for another reason"
        );
    }

    #[test]
    fn a_lost_lease_is_read_in_each_wording_and_is_confirmed_only_by_etcd() {
        for (log, expected) in [
            (json!("main.go:1] \"Problem running manager\" err=\"leader election lost\""), Some(Confidence::Likely)),
            (json!("controllermanager.go:1] \"leaderelection lost\""), Some(Confidence::Likely)),
            (
                json!(
                    "Failed to update lock: etcdserver: request timed out\nfailed to renew lease a/b: timed out\nleader election lost"
                ),
                Some(Confidence::Confirmed),
            ),
            (json!("attempting to acquire leader lease a/b\npanic: nil map"), None),
        ] {
            let found = lost_leases(&behind_webhook(&pod_crashed("web", "Error", log.as_str().unwrap(), 100)).scope());
            assert_eq!(found.first().map(|finding| finding.confidence), expected, "{log}");
        }
    }

    #[test]
    fn a_lease_lost_while_nodes_are_replaced_gets_time_to_recover() {
        let mut scene = behind_webhook(&pod_crashed("web", "Error", "leader election lost", 100));
        assert_eq!(lost_leases(&scene.scope())[0].min_duration, SignedDuration::ZERO);
        assert_eq!(lost_leases(&scene.node(&node("new", &[])).scope())[0].min_duration, RECOVERING);
    }
}
