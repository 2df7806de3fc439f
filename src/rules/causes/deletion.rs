//! Finds Cluster API deletions that do not finish. A deleting object usually waits for other objects, so the finding is about the
//! blocker: the object that waits for no other.
//!
//! A hook or a finalizer is called orphaned if the controller that set it will never remove it. An object is moving if `clusterctl move`
//! has copied it to another cluster and is about to delete it from this one.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use crate::api::{Confidence, Link, Origin};
use crate::facts::{CapiView, ClusterHistory, NamespacedName, Stage, cluster_ref};
use crate::rules::deletion_order::DeletionOrder;
use crate::rules::orphan_checks::OrphanChecks;
use crate::rules::{Cause, EffectKind, Finding, Remedy, Rule, Scope, is_deliberate};
use crate::util::text::list;

pub(super) static RULE: Rule = Rule {
    causes: &[&PRE_TERMINATE_HOOK_ORPHANED, &OWNERLESS_INFRA_MACHINE, &DRAIN_BLOCKED, &DELETION_STUCK],
    check: Some(check),
    ..Rule::EMPTY
};

pub(super) static PRE_TERMINATE_HOOK_ORPHANED: Cause = Cause {
    name: "PreTerminateHookOrphaned",
    origin: Some(Origin::Product),
    meaning: "A deleting Machine waits on the pre-terminate hook of its KubeadmControlPlane (KCP), which will never remove it.",
    evidence: "For 45 s the Machine has waited on that hook alone, while its KCP is deleting (or is gone, and the Cluster is deleting), \
               no worker remains, and nothing is paused or moving.",
    action: "Removes that one annotation, after checking all of this again on live reads.",
    advice: "Upgrade from Cluster API v1.8.2. Delete only the Cluster, and let it delete its objects in order.",
    // The versions after a URL are the first Cluster API releases that contain its fix.
    references: &[("https://github.com/kubernetes-sigs/cluster-api/pull/11161", &["v1.8.3", "v1.9.0"])],
    effects: &[EffectKind::DeletionBlocked],
};

pub(super) static OWNERLESS_INFRA_MACHINE: Cause = Cause {
    name: "OwnerlessInfraMachine",
    origin: Some(Origin::Product),
    meaning: "A deleting CAPD machine never got an owner Machine, so CAPD keeps its finalizer and the Cluster cannot be deleted.",
    evidence: "For 30 s the DockerMachine or DevMachine has been deleting with CAPD's finalizer, no Machine owns it or refers to it, and \
               nothing is paused or moving.",
    action: "Removes CAPD's finalizer and no other, after checking all of this again on live reads. The machine's container may be left.",
    advice: "Upgrade CAPD to v1.11.1 or later, which drops the finalizer itself.",
    // The versions after a URL are the first Cluster API releases that contain its fix.
    references: &[
        ("https://github.com/kubernetes-sigs/cluster-api/issues/11162", &[]),
        ("https://github.com/kubernetes-sigs/cluster-api/pull/12675", &["v1.11.1", "v1.12.0"]),
    ],
    effects: &[EffectKind::DeletionBlocked],
};

pub(super) static DRAIN_BLOCKED: Cause = Cause {
    name: "DrainBlocked",
    origin: Some(Origin::Product),
    meaning: "A Machine's deletion waits on a drain or a volume detach.",
    evidence: "The Machine has been in that stage for 2 min. The e2e suite's node-drain namespaces are exempt. \
               In a log, a PodDisruptionBudget has refused an eviction for 5 min.",
    action: "None.",
    advice: "The Machine's message names what is left. Look for a PodDisruptionBudget that allows no eviction, a Pod with a finalizer or a \
             volume that stays attached, or set the Machine's drain timeout.",
    references: &[("https://github.com/kubernetes-sigs/cluster-api/issues/11138", &[])],
    effects: &[EffectKind::DeletionBlocked, EffectKind::RolloutStuck],
};

pub(super) static DELETION_STUCK: Cause = Cause {
    name: "DeletionStuck",
    origin: Some(Origin::Product),
    meaning: "A Cluster's deletion waits on a finalizer or a hook that nothing is removing.",
    evidence: "The Cluster is deleting or gone, and none of its objects has begun or finished deleting for 2 min, or for 15 min where a \
               provider other than CAPD may be waiting on a cloud. A Cluster that waits on one of the e2e suite's finalizers, \
               or on a lifecycle hook, is exempt.",
    action: "None. The diagnosis names the deepest object that blocks the deletion.",
    advice: "Only the controller that owns the finalizer or the hook removes it. Check that it runs, and that nothing it needs was deleted first.",
    references: &[("https://github.com/kubernetes-sigs/cluster-api/issues/7559", &[])],
    effects: &[EffectKind::DeletionBlocked],
};

// The e2e suite gives a deletion three minutes, so the first three grace periods are shorter than that.
const HOOK_GRACE: SignedDuration = SignedDuration::from_secs(45);
const OWNER_GRACE: SignedDuration = SignedDuration::from_secs(30);
const STUCK_GRACE: SignedDuration = SignedDuration::from_mins(2);
/// A provider can take much longer to delete cloud resources.
const CLOUD_GRACE: SignedDuration = SignedDuration::from_mins(15);

/// The prefixes of the provider kinds that have no cloud resources to delete.
const LOCAL_KIND_PREFIXES: [&str; 4] = ["Docker", "Dev", "InMemory", "Kubeadm"];

/// The objects of one Cluster that still exist.
struct ClusterObjects<'a> {
    scope: &'a Scope<'a>,
    orphans: &'a OrphanChecks<'a>,
    key: NamespacedName,
    cluster: Option<&'a CapiView>,
    history: Option<&'a ClusterHistory>,
    members: Vec<&'a CapiView>,
    order: DeletionOrder<'a>,
    /// When any of the objects last appeared, started deleting or disappeared.
    last_progress: Option<Timestamp>,
    /// The evidence that the Cluster, its infrastructure or its control plane was deleted too early. It applies to every blocker.
    deleted_early: Option<Link>,
}

/// Why one object's deletion does not finish.
struct Blockage {
    cause: &'static Cause,
    /// Completes a sentence whose subject is the object.
    reason: String,
    /// The grace period starts at this time or at the object's deletion, whichever is later.
    since: Option<Timestamp>,
    grace: SignedDuration,
    remedy: Option<Remedy>,
    matches_fixed_upstream_bug: bool,
}

fn check(scope: &Scope<'_>) -> Vec<Finding> {
    let capi = &scope.facts.capi;
    if !capi.is_synced() || capi.objects().all(|view| view.deleted.is_none()) {
        return Vec::new();
    }
    let mut by_cluster: BTreeMap<(&str, &str), Vec<&CapiView>> = BTreeMap::new();
    for view in capi.objects().filter(|view| !view.cluster.is_empty()) {
        by_cluster.entry((&view.object.namespace, &view.cluster)).or_default().push(view);
    }
    let orphans = OrphanChecks::new(capi);
    // A partial dump may leave out whole kinds. An absent object means something only if the dump has others of its kind.
    let kinds = LazyCell::new(|| capi.objects().map(|view| view.object.kind.as_str()).collect::<HashSet<_>>());
    let covers_kind = |kind: &str| !capi.partial || kinds.contains(kind);

    let mut findings = Vec::new();
    for ((namespace, name), members) in by_cluster {
        let key = NamespacedName::new(namespace, name);
        let history = capi.history(&key);
        let last_deletion = members.iter().filter_map(|view| view.deleted).max();
        let last_deletion = last_deletion.map(|time| scope.facts.to_deflake_time(time));
        let mut objects = ClusterObjects {
            scope,
            orphans: &orphans,
            cluster: capi.cluster(&key),
            order: DeletionOrder::new(&members),
            last_progress: last_deletion.max(history.and_then(|history| history.progress)),
            deleted_early: None,
            history,
            key,
            members,
        };
        if !objects.is_held_on_purpose() {
            objects.deleted_early = objects.find_deleted_early(covers_kind);
            findings.extend(objects.findings());
        }
    }
    findings
}

fn deleted_out_of_order(view: &CapiView, what: &str) -> Link {
    Link::new(view.deleted, view.object.clone(), format!("Deleted out of order: {} {what}", view.object))
}

impl ClusterObjects<'_> {
    /// Whether a pause, a test or a lifecycle hook holds the deletion.
    /// A pause counts even if the Cluster was deleted during it, as moves and adoption tests do.
    fn is_held_on_purpose(&self) -> bool {
        self.history.is_some_and(|history| history.paused_since().is_some())
            || self.cluster.is_some_and(CapiView::is_paused_in_any_way)
            || self.members.iter().any(|view| view.has_test_finalizer() || view.waits_in(Stage::LifecycleHook))
    }

    fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        // Many objects that are stuck at once have one cause, most often a controller that is down, so DeletionStuck is reported once.
        let mut has_reported_stuck = false;
        for blocker in self.order.blockers().filter(|view| !view.paused && !view.moving) {
            if let Some(blockage) = self.blockage(blocker, has_reported_stuck)
                && let Some(finding) = self.finding(blocker, blockage)
            {
                has_reported_stuck |= finding.cause == DELETION_STUCK.name;
                findings.push(finding);
            }
        }
        findings
    }

    /// The most specific explanation of why the blocker is still there.
    fn blockage(&self, blocker: &CapiView, has_reported_stuck: bool) -> Option<Blockage> {
        if let Ok(kcp) = self.orphans.hook_is_orphaned(blocker) {
            return Some(self.orphaned_hook(blocker, kcp));
        }
        if self.orphans.finalizer_is_orphaned(blocker).is_ok() {
            return Some(Self::orphaned_finalizer(blocker));
        }
        if blocker.waits_in(Stage::Drain) || blocker.waits_in(Stage::VolumeDetach) {
            return self.blocked_drain(blocker);
        }
        let cluster_is_deleting_or_gone = self.cluster.is_none_or(|cluster| cluster.deleted.is_some());
        if cluster_is_deleting_or_gone && !has_reported_stuck {
            return Some(self.stuck(blocker));
        }
        None
    }

    /// `kcp` is the Machine's deleting `KubeadmControlPlane`, or `None` if that is gone.
    fn orphaned_hook(&self, machine: &CapiView, kcp: Option<&CapiView>) -> Blockage {
        let owner_deleted = kcp.or(self.cluster).and_then(|view| view.deleted);
        let owner_deleted = owner_deleted.map(|time| self.scope.facts.to_deflake_time(time));
        let last_worker_gone = self.history.and_then(|history| history.worker_gone);
        let kcp_state = if kcp.is_some() { "itself deleting" } else { "gone" };
        Blockage {
            cause: &PRE_TERMINATE_HOOK_ORPHANED,
            reason: format!("waits on the pre-terminate hook of a KubeadmControlPlane that is {kcp_state}"),
            since: owner_deleted.max(last_worker_gone),
            grace: HOOK_GRACE,
            remedy: Some(Remedy::RemoveHook { machine: machine.object.clone(), uid: machine.uid.clone() }),
            // The upstream bug is that a deleting KCP skips the Machines that were deleting before it. The fix needs the KCP to exist.
            matches_fixed_upstream_bug: kcp.is_some(),
        }
    }

    fn orphaned_finalizer(machine: &CapiView) -> Blockage {
        Blockage {
            cause: &OWNERLESS_INFRA_MACHINE,
            reason: "has no owner Machine, so CAPD keeps its finalizer".into(),
            since: None,
            grace: OWNER_GRACE,
            remedy: Some(Remedy::RemoveFinalizer { machine: machine.object.clone(), uid: machine.uid.clone() }),
            matches_fixed_upstream_bug: true,
        }
    }

    /// Returns `None` if a test blocks the drain on purpose.
    fn blocked_drain(&self, machine: &CapiView) -> Option<Blockage> {
        if is_deliberate(&machine.object.namespace, DRAIN_BLOCKED.effects) {
            return None;
        }
        let awaited = if machine.waits_in(Stage::Drain) { "its node to drain" } else { "its volumes to detach" };
        Some(Blockage {
            cause: &DRAIN_BLOCKED,
            reason: format!("waits for {awaited}"),
            since: machine.draining_since.map(|time| self.scope.facts.to_deflake_time(time)),
            grace: STUCK_GRACE,
            remedy: None,
            matches_fixed_upstream_bug: false,
        })
    }

    fn stuck(&self, blocker: &CapiView) -> Blockage {
        let reason = if blocker.waits_in(Stage::PreDrainHook) || blocker.waits_in(Stage::PreTerminateHook) {
            format!("is held by hook {}", list(&blocker.hooks))
        } else {
            format!("is held by finalizer {}", list(&blocker.finalizers))
        };
        let object = &blocker.object;
        let is_local = object.api_group == "cluster.x-k8s.io"
            || LOCAL_KIND_PREFIXES.iter().any(|prefix| object.kind.starts_with(prefix));
        Blockage {
            cause: &DELETION_STUCK,
            reason,
            since: self.last_progress,
            grace: if is_local { STUCK_GRACE } else { CLOUD_GRACE },
            remedy: None,
            matches_fixed_upstream_bug: false,
        }
    }

    fn finding(&self, blocker: &CapiView, blockage: Blockage) -> Option<Finding> {
        let Blockage { cause, reason, since, grace, remedy, matches_fixed_upstream_bug } = blockage;
        let object = &blocker.object;
        let deleted = blocker.deleted?;
        let deleted_in_deflake_time = self.scope.facts.to_deflake_time(deleted);
        let grace_start = since.unwrap_or(deleted_in_deflake_time).max(deleted_in_deflake_time);

        let mut finding = Finding::new(cause, object.clone(), format!("{object} {reason}."));
        finding.cluster = Some(self.scope.cluster_id(&self.key));
        finding.grace_ends_at = grace_start.saturating_add(grace).ok()?;
        finding.matches_fixed_upstream_bug = matches_fixed_upstream_bug;
        finding.remedies.extend(remedy);
        if cause.name == DELETION_STUCK.name {
            finding.confidence = Confidence::Likely;
            finding.signature = format!(
                "held by {}",
                if blocker.hooks.is_empty() { &blocker.finalizers } else { &blocker.hooks }.join(", ")
            );
        }

        finding.chain.extend(self.out_of_order_link(blocker));
        let message = match &blocker.stage {
            Some((_, detail)) if !detail.is_empty() => format!("{object} is deleting, and {reason}: {detail}"),
            _ => format!("{object} is deleting, and {reason}"),
        };
        finding.chain.push(Link::new(deleted, object.clone(), message));
        for view in self.order.waiting_for(blocker) {
            finding.chain.push(Link::new(None, view.object.clone(), format!("{} waits for it", view.object)));
        }
        Some(finding)
    }

    /// Looks for an object that was deleted before its turn.
    /// Cluster API deletes workers, then the control plane, then the infrastructure, and the Cluster object last.
    fn find_deleted_early(&self, covers_kind: impl Fn(&str) -> bool) -> Option<Link> {
        let Some(cluster) = self.cluster else {
            let message = format!("Deleted out of order: Cluster {} was removed before its objects", self.key);
            return covers_kind("Cluster").then(|| Link::new(None, cluster_ref(&self.key), message));
        };
        if let Some(reference) = &cluster.infrastructure
            && self.members.iter().any(|view| view.is_machine())
            && self.scope.facts.capi.get(reference).map_or(covers_kind(&reference.kind), |view| view.deleted.is_some())
        {
            let message = format!("Deleted out of order: {reference} was deleted while Machines remained");
            return Some(Link::new(None, reference.clone(), message));
        }
        let control_plane = self.order.control_plane?;
        let has_workers = self.members.iter().any(|view| view.is_worker());
        has_workers.then(|| deleted_out_of_order(control_plane, "was deleted while workers remained"))
    }

    fn out_of_order_link(&self, blocker: &CapiView) -> Option<Link> {
        if self.deleted_early.is_some() || self.cluster.is_none() {
            return self.deleted_early.clone();
        }
        let control_plane = self.order.control_plane?;
        if blocker.waits_in(Stage::PreTerminateHook) && blocker.deleted <= control_plane.deleted {
            return Some(deleted_out_of_order(blocker, "was already deleting when its control plane was deleted"));
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::borrow::Cow;

    use serde_json::{Value, json};

    use super::*;
    use crate::facts::{ClusterUpdate, WatchEvent};
    use crate::testing::{Scene, capi, deleting, orphaned_hook, owned_by, ownerless_machine, time, waiting_in, with};

    fn findings(objects: &[Value]) -> Vec<Finding> {
        check(&Scene::new().all(objects).scope())
    }

    /// The cause, the name of the subject and the end of the grace period of each finding.
    fn outcomes(objects: &[Value]) -> Vec<(Cow<'static, str>, String, i64)> {
        let outcome = |finding: Finding| {
            (finding.cause, finding.subject.name, finding.grace_ends_at.duration_since(time(0)).as_secs())
        };
        findings(objects).into_iter().map(outcome).collect()
    }

    fn stuck_deleting(kind: &str, name: &str) -> Value {
        with(deleting(capi(kind, name, json!({})), 0), "metadata.finalizers", json!(["f"]))
    }

    fn chain(objects: &[Value]) -> Vec<String> {
        findings(objects).remove(0).chain.into_iter().map(|link| link.message).collect()
    }

    #[test]
    fn an_orphaned_hook_is_traced_up_to_the_cluster() {
        assert_eq!(outcomes(&orphaned_hook()), [("PreTerminateHookOrphaned".into(), "m".into(), 45)]);
        let chain = chain(&orphaned_hook());
        assert!(chain[0].starts_with("Deleted out of order: Machine ns/m was already deleting"));
        assert_eq!(chain[2..], ["KubeadmControlPlane ns/kcp waits for it", "Cluster ns/c1 waits for it"]);
    }

    #[test]
    fn a_worker_is_blamed_before_the_hook_whose_grace_starts_when_the_worker_has_gone() {
        let worker = waiting_in(stuck_deleting("Machine", "worker"), "DrainingNode");
        let objects = [orphaned_hook(), vec![worker.clone()]].concat();
        assert_eq!(outcomes(&objects), [("DrainBlocked".into(), "worker".into(), 120)]);
        assert_eq!(check(&Scene::new().all(&objects).at(100).remove_capi(&worker).scope())[0].grace_ends_at, time(145));
    }

    #[test]
    fn a_drains_grace_starts_with_the_drain() {
        let draining = with(
            waiting_in(stuck_deleting("Machine", "m"), "DrainingNode"),
            "status.deletion.nodeDrainStartTime",
            json!(time(200)),
        );
        assert_eq!(outcomes(&[capi("Cluster", "c1", json!({})), draining]), [("DrainBlocked".into(), "m".into(), 320)]);
    }

    #[test]
    fn an_ownerless_machine_is_found_below_its_pool() {
        let mut objects = ownerless_machine();
        objects[1] = owned_by(objects[1].clone(), "DockerMachinePool", "infra");
        objects.extend([
            owned_by(stuck_deleting("DockerMachinePool", "infra"), "MachinePool", "pool"),
            stuck_deleting("MachinePool", "pool"),
        ]);
        assert_eq!(outcomes(&objects), [("OwnerlessInfraMachine".into(), "m".into(), 30)]);
        assert_eq!(chain(&objects).len(), 4);
    }

    #[test]
    fn other_blockers_are_one_diagnosis_and_a_cloud_resource_gets_a_longer_grace_period() {
        let cluster = stuck_deleting("Cluster", "c1");
        assert_eq!(
            outcomes(&[cluster.clone(), stuck_deleting("KubeadmConfig", "a"), stuck_deleting("KubeadmConfig", "b")]),
            [("DeletionStuck".into(), "a".into(), 120)]
        );
        assert_eq!(
            outcomes(&[cluster, stuck_deleting("AWSCluster", "vpc")]),
            [("DeletionStuck".into(), "vpc".into(), 900)]
        );
        assert!(chain(&[stuck_deleting("Machine", "m")])[0].contains("Cluster ns/c1 was removed before its objects"));
    }

    #[test]
    fn deletions_that_are_held_on_purpose_are_no_finding() {
        let in_drain_test = |object| with(object, "metadata.namespace", json!("node-drain-x1"));
        for objects in [
            vec![
                stuck_deleting("Cluster", "c1"),
                with(
                    stuck_deleting("Machine", "m"),
                    "metadata.finalizers",
                    json!(["test.cluster.x-k8s.io/cluster-deletion"]),
                ),
            ],
            vec![waiting_in(stuck_deleting("Cluster", "c1"), "WaitingForBeforeDeleteHook")],
            vec![with(stuck_deleting("Cluster", "c1"), "spec.paused", json!(true)), stuck_deleting("Machine", "m")],
            vec![
                in_drain_test(capi("Cluster", "c1", json!({}))),
                in_drain_test(waiting_in(stuck_deleting("Machine", "m"), "DrainingNode")),
            ],
            vec![
                capi("Cluster", "c1", json!({})),
                waiting_in(stuck_deleting("Machine", "m"), "WaitingForPreTerminateHook"),
            ],
        ] {
            assert_eq!(outcomes(&objects), [], "{objects:?}");
        }
    }

    #[test]
    fn a_grace_period_is_as_long_whatever_the_api_servers_clock_says() {
        for (objects, grace) in [(orphaned_hook(), 45), (ownerless_machine(), 30)] {
            for lag in [600, -600] {
                let mut scene = Scene::new();
                scene.at(lag).observe(ClusterUpdate::ClockLag(SignedDuration::from_secs(lag))).all(&objects);
                assert_eq!(check(&scene.scope())[0].grace_ends_at, time(lag + grace));
            }
        }
    }

    #[test]
    fn a_kind_that_cannot_be_listed_stops_the_rules_only_if_they_read_it() {
        for (crd, findings) in [("coreproviders.operator.cluster.x-k8s.io", 1), ("machines.cluster.x-k8s.io", 0)] {
            let mut scene = Scene::new();
            scene.all(&ownerless_machine());
            let crds = scene.facts().capi.crds().chain([crd]).map(String::from).collect();
            scene.observe(ClusterUpdate::CapiCrds(crds));
            assert!(check(&scene.scope()).is_empty(), "its first list is still awaited");

            scene.observe(ClusterUpdate::Capi(crd.into(), WatchEvent::Unreadable.into()));
            assert_eq!(check(&scene.scope()).len(), findings, "{crd}");
        }
    }

    #[test]
    fn a_providers_own_cluster_name_does_not_hide_its_object_from_its_cluster() {
        let control_plane =
            with(stuck_deleting("GCPManagedControlPlane", "cp"), "spec.clusterName", json!("name-in-gke"));
        let objects = [stuck_deleting("Cluster", "c1"), control_plane];
        assert_eq!(outcomes(&objects), [("DeletionStuck".into(), "cp".into(), 900)]);
    }
}
