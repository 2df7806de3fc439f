//! Finds the recent crashes of controllers, for the `ControllerOOM` and `EtcdSlow` rules.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{Effect, Finding, Scope};
use crate::facts::{Crash, NamespacedName, PodView};

/// How long after a crash it still counts as recent, even if its Pod is ready again.
const ACTIVE_AFTER_RECOVERY: SignedDuration = SignedDuration::from_secs(30);

/// The Pod's last crash, if it is recent or the Pod has been down ever since. A container's status keeps its last crash
/// indefinitely, so older crashes are ignored.
pub(super) fn recent_crash(pod: &PodView, now: Timestamp) -> Option<&Crash> {
    let crash = pod.crash.as_ref()?;
    // If the Pod became unready long after the crash, it recovered in between, and is down for another reason.
    let healthy_until = pod.unready_since.unwrap_or(now);
    (healthy_until.duration_since(crash.time) < ACTIVE_AFTER_RECOVERY).then_some(crash)
}

/// Returns one finding for each workload with a recent crash that `explain` recognises. Each such Pod becomes one of its effects.
pub(super) fn findings_by_workload(
    scope: &Scope<'_>,
    explain: impl Fn(&NamespacedName, &PodView, &Crash) -> Option<Finding>,
) -> Vec<Finding> {
    let mut by_workload = BTreeMap::new();
    for (key, pod, crash) in scope.facts.crashed_controllers() {
        if recent_crash(pod, scope.server_now()).is_some()
            && let Some(finding) = explain(key, pod, crash)
        {
            by_workload.entry(&pod.workload).or_insert(finding).effects.push(Effect::PodDown { pod: key.clone() });
        }
    }
    by_workload.into_values().collect()
}
