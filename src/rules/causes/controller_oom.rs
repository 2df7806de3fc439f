//! Finds controllers whose container was OOMKilled.

use crate::api::{Link, Origin};
use crate::rules::crashes::findings_by_workload;
use crate::rules::{Cause, EffectKind, Finding, Rule, Scope};

pub(super) static RULE: Rule = Rule { causes: &[&CONTROLLER_OOM], check: Some(check), ..Rule::EMPTY };

pub(super) static CONTROLLER_OOM: Cause = Cause {
    name: "ControllerOOM",
    origin: Some(Origin::Product),
    meaning: "A controller is OOMKilled at its memory limit.",
    evidence: "A container of a provider, or of a Pod behind a webhook, ended as OOMKilled. \
               In artifacts, a container's status or the kernel's log shows the kill.",
    action: "None.",
    advice: "Raise the container's memory limit, or find what made it grow.",
    references: &[("https://github.com/canonical/cluster-api-k8s/issues/89", &[])],
    effects: &[EffectKind::WebhookRefused, EffectKind::PodNotReady],
};

fn check(scope: &Scope<'_>) -> Vec<Finding> {
    findings_by_workload(scope, |key, pod, crash| {
        if !crash.out_of_memory {
            return None;
        }
        let reason = match &crash.memory_limit {
            Some(limit) => format!("at its memory limit of {limit}"),
            None => "for lack of memory on its node".into(),
        };
        let mut finding =
            Finding::new(&CONTROLLER_OOM, pod.workload.clone(), format!("{} is killed {reason}.", pod.workload));
        finding.chain.push(Link::new(
            crash.time,
            key.pod_ref(),
            format!("Container {} of Pod {key} is OOMKilled", crash.container),
        ));
        Some(finding)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::facts::{ClusterUpdate, WatchEvent};
    use crate::testing::{Scene, pod_crashed, pod_running};

    fn behind_webhook(pod: &Value) -> Scene {
        let mut scene = Scene::new();
        scene.observe(ClusterUpdate::Nodes(WatchEvent::Synced)).at(100).pod(pod).webhook("web", false);
        scene
    }

    #[test]
    fn only_a_controllers_recent_kill_is_reported() {
        let killed = pod_crashed("web", "OOMKilled", "", 100);
        assert_eq!(check(&behind_webhook(&killed).scope()).len(), 1);
        assert!(check(&Scene::new().at(100).pod(&killed).scope()).is_empty(), "a test's own workload");
        assert!(check(&behind_webhook(&pod_crashed("web", "Error", "", 100)).scope()).is_empty());

        let mut recovered = killed;
        recovered["status"]["conditions"] = pod_running("web", "n1", "app", 101)["status"]["conditions"].clone();
        assert!(check(&behind_webhook(&recovered).at(130).scope()).is_empty());
        recovered["status"]["conditions"] = crate::testing::pod_starting("web", 500)["status"]["conditions"].clone();
        assert!(check(&behind_webhook(&recovered).at(500).scope()).is_empty(), "unready later, for another reason");
    }
}
