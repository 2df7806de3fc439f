//! What the rules about crashed controllers share.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{Effect, Finding, Scope};
use crate::facts::{Crash, NamespacedName, PodView};

/// How long a crash stays active once its Pod is ready again.
const ACTIVE_AFTER_RECOVERY: SignedDuration = SignedDuration::from_secs(30);

/// The Pod's last crash, if it is recent or the Pod has been down ever since. A container's status remembers it for ever.
pub(super) fn recent_crash(pod: &PodView, now: Timestamp) -> Option<&Crash> {
    pod.crash
        .as_ref()
        .filter(|crash| pod.unready_since.unwrap_or(now).duration_since(crash.time) < ACTIVE_AFTER_RECOVERY)
}

/// One finding for each workload with a recent crash, from the first of its crashes for which `explain` gives one.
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
