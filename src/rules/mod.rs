//! The causes. Facts and a time go in, findings come out.
//!
//! A rule declares the effects of what it finds and never names a rule in another file; `diagnosis` does the joining.

mod apiserver;
mod crash;
mod deletion;
mod deletion_order;
pub(crate) mod diagnosis;
mod finding;
mod image_kept;
mod image_lost;
mod log_literals;
mod moves;
mod pause;
mod pin_ineffective;
pub(crate) mod policy;
mod preload_ineffective;
mod release;
mod scanner;
mod sieve;
mod sign;
mod spread;
mod team;
mod webhook_down;
mod webhook_trust;
mod worded;
mod wordings;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use jiff::Timestamp;

pub(crate) use self::apiserver::{STARTING, apiserver_ref};
use self::finding::References;
pub(crate) use self::finding::{Action, Attempt, Effect, EffectKind, Finding, Remedy};
pub(crate) use self::image_kept::prevented_collections;
pub(crate) use self::image_lost::IMAGE_GARBAGE_COLLECTED;
#[cfg(test)]
pub(crate) use self::log_literals::LOG_EVENT_LITERALS;
pub(crate) use self::moves::MOVE_ORDER_VIOLATED;
pub(crate) use self::pause::{PAUSE_VIOLATED, capd_pause_bug};
pub(crate) use self::release::{CAPD_FINALIZER, KCP_HOOK, OrphanChecks};
pub(crate) use self::scanner::{PatternMatch, adopt, is_ginkgos_failure, literals, scanner};
use self::sign::LogPattern;
pub(crate) use self::sign::Strength;
pub(crate) use self::spread::{distance, suspects};
pub(crate) use self::team::{MAX_RULE_FILE, parse_rules};
use crate::api::Origin;
use crate::facts::{ClusterFacts, ClusterId, NamespacedName, PodView, PullFailure, World};

/// A cause's documentation and its check. `deflake explain` and docs/causes.md print this text.
#[derive(Debug)]
pub(crate) struct Cause {
    pub name: &'static str,
    pub origin: Option<Origin>,
    /// One sentence.
    pub meaning: &'static str,
    /// What must be seen before deflake names this cause.
    pub evidence: &'static str,
    /// What deflake does about it.
    pub action: &'static str,
    /// What the reader should do.
    pub advice: &'static str,
    /// Upstream reports, each with the releases that first have its fix. A diagnosis names those releases only if its evidence
    /// identifies that bug.
    pub references: References,
    /// The kinds of effect that it can have, which make it a candidate for an unexplained symptom.
    pub effects: &'static [EffectKind],
    /// `None` if another cause's check finds it, or if words decide it.
    pub check: Option<fn(&Scope<'_>) -> Vec<Finding>>,
}

pub(crate) static UNDETERMINED: Cause = Cause {
    name: "Undetermined",
    origin: None,
    meaning: "A symptom has lasted longer than it does in a healthy run, and the evidence does not decide its cause.",
    evidence: "A Pod has failed to pull its image for 60 s, or a webhook has had Pods but no ready endpoint for 3 min, and no other \
               cause explains it. The diagnosis is withdrawn if later evidence does. In artifacts, a test has failed or an error \
               stands, and nothing explains it.",
    action: "None.",
    advice: "Read the diagnosis: it lists the candidates, and says what would decide between them.",
    references: &[],
    effects: &[],
    check: None,
};

/// Every built-in cause.
pub(crate) static CAUSES: LazyLock<Vec<&Cause>> =
    LazyLock::new(|| [CHECKED, wordings::CAUSES, &[&UNDETERMINED]].concat());

/// The causes that the state of a cluster can show.
static CHECKED: &[&Cause] = &[
    &image_lost::IMAGE_GARBAGE_COLLECTED,
    &image_lost::IMAGE_REMOVED,
    &preload_ineffective::IMAGE_PRELOAD_INEFFECTIVE,
    &pin_ineffective::PIN_INEFFECTIVE,
    &pause::PAUSE_VIOLATED,
    &moves::MOVE_ORDER_VIOLATED,
    &moves::MOVE_UNSAFE,
    &deletion::PRE_TERMINATE_HOOK_ORPHANED,
    &deletion::OWNERLESS_INFRA_MACHINE,
    &deletion::DRAIN_BLOCKED,
    &deletion::DELETION_STUCK,
    &webhook_trust::WEBHOOK_CERT_MISMATCH,
    &webhook_down::WEBHOOK_NOT_SERVING,
    &webhook_down::NODE_LOST,
    &crash::CONTROLLER_OOM,
    &apiserver::ETCD_SLOW,
    &apiserver::APISERVER_STARTUP_STALL,
];

/// A team's own causes, and then the built-in ones. A name can come twice.
pub(crate) fn all_causes() -> impl Iterator<Item = &'static Cause> {
    scanner::team_causes().chain(CAUSES.iter().copied())
}

/// Finds a cause by name, in any case and with or without hyphens.
pub(crate) fn cause_named(name: &str) -> Option<&'static Cause> {
    all_causes().find(|cause| is_same_cause(name, cause.name))
}

/// Whether the user means this cause. Case, hyphens and underscores do not matter.
pub(crate) fn is_same_cause(typed: &str, name: &str) -> bool {
    typed.replace(['-', '_'], "").eq_ignore_ascii_case(name)
}

/// The names of the causes that can have one of these effects.
pub(crate) fn causes_of(effects: &[EffectKind]) -> Vec<&'static str> {
    CAUSES
        .iter()
        .filter(|cause| cause.effects.iter().any(|effect| effects.contains(effect)))
        .map(|cause| cause.name)
        .collect()
}

/// What a rule may look at: one cluster, at one moment.
pub(crate) struct Scope<'a> {
    pub id: &'a ClusterId,
    pub facts: &'a ClusterFacts,
    pub world: &'a World,
    pub now: Timestamp,
}

impl<'a> Scope<'a> {
    /// The identity of the cluster that one of this cluster's Cluster objects stands for.
    pub fn cluster_id(&self, cluster: &NamespacedName) -> ClusterId {
        self.facts.diagnosed_id_of(self.id, cluster)
    }

    /// The time now by the API server's clock, which is the one that its objects' timestamps are on.
    pub fn server_now(&self) -> Timestamp {
        self.facts.on_server_clock(self.now)
    }

    pub fn pull_failures(&self) -> impl Iterator<Item = (&'a NamespacedName, &'a PodView, &'a PullFailure)> + use<'a> {
        self.facts.pods.iter().flat_map(|(key, pod)| pod.pull_failures.iter().map(move |failure| (key, pod, failure)))
    }
}

/// Runs every check.
pub(crate) fn check(scope: &Scope<'_>) -> Vec<Finding> {
    let checked = CHECKED.iter().filter_map(|cause| cause.check).flat_map(|check| check(scope));
    let mut findings: Vec<_> = checked.chain(check_unsynced(scope)).collect();
    // Why a registry refuses an image is beside the point when the node should not have had to ask.
    let explains_a_pull = |finding: &Finding| finding.cause.effects.contains(&EffectKind::ImageMissing);
    let lost: BTreeSet<_> = findings
        .iter()
        .filter(|finding| explains_a_pull(finding))
        .flat_map(|finding| &finding.effects)
        .filter_map(Effect::image)
        .cloned()
        .collect();
    findings.extend(worded::check(scope, &lost));
    findings
}

/// The findings that record what a guard did. The guard saw the write itself, so they do not depend on any watch being current.
pub(crate) fn check_denials(scope: &Scope<'_>) -> impl Iterator<Item = Finding> {
    let checks = [&PAUSE_VIOLATED, &MOVE_ORDER_VIOLATED].into_iter().filter_map(|cause| cause.check);
    checks.flat_map(|check| check(scope)).filter(|finding| !finding.attempts.is_empty())
}

/// Runs the checks that need no watch.
pub(crate) fn check_unsynced(scope: &Scope<'_>) -> Vec<Finding> {
    apiserver::check(scope).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cause_is_documented_and_uniquely_named() {
        for cause in CAUSES.iter() {
            for text in [cause.meaning, cause.evidence, cause.action, cause.advice] {
                assert!(text.ends_with('.'), "{}: {text:?}", cause.name);
            }
            assert!(cause.name.chars().all(|c| c.is_ascii_alphabetic()));
            assert!(cause.references.iter().all(|(url, _)| url.starts_with("https://")));
        }
        assert_eq!(CAUSES.iter().map(|cause| cause.name.to_lowercase()).collect::<BTreeSet<_>>().len(), CAUSES.len());
    }

    #[test]
    fn names_are_found_as_people_type_them() {
        assert_eq!(cause_named("image-garbage-collected").unwrap().name, "ImageGarbageCollected");
        assert!(cause_named("Image").is_none());
    }
}
