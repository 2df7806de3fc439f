//! Explains a stuck deletion by following the objects that it waits for, down to the deepest blocker.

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
    meaning: "A deleting Machine waits on KCP's pre-terminate hook, which KCP will never remove.",
    evidence: "For 45 s the Machine has waited on that hook alone, while its KCP is deleting (or is gone, and the Cluster is deleting), \
               no worker remains, and nothing is paused or moving.",
    action: "Removes that one annotation, after checking all of this again on live reads.",
    advice: "Upgrade from Cluster API v1.8.2. Delete only the Cluster, and let it delete its objects in order.",
    references: &[("https://github.com/kubernetes-sigs/cluster-api/pull/11161", &["v1.8.3", "v1.9.0"])],
    effects: &[EffectKind::DeletionBlocked],
};

pub(super) static OWNERLESS_INFRA_MACHINE: Cause = Cause {
    name: "OwnerlessInfraMachine",
    origin: Some(Origin::Product),
    meaning: "A deleting CAPD machine never got an owner Machine, so CAPD keeps its finalizer and the Cluster cannot go.",
    evidence: "For 30 s the DockerMachine or DevMachine has been deleting with CAPD's finalizer, no Machine owns it or refers to it, and \
               nothing is paused or moving.",
    action: "Removes CAPD's finalizer and no other, after checking all of this again on live reads. The machine's container may be left.",
    advice: "Upgrade CAPD to v1.11.1 or later, which drops the finalizer itself.",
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
               In a log, a \
               PodDisruptionBudget has refused an eviction for 5 min.",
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
               provider other than CAPD may be waiting on a cloud. A finalizer of the e2e suite's, or a lifecycle hook, exempts the Cluster.",
    action: "None. It names the deepest object that blocks the deletion.",
    advice: "Read the log of the controller that owns the finalizer or the hook. It is often waiting for something that was deleted first.",
    references: &[("https://github.com/kubernetes-sigs/cluster-api/issues/7559", &[])],
    effects: &[EffectKind::DeletionBlocked],
};

// The suite gives a deletion three minutes.
const HOOK_GRACE: SignedDuration = SignedDuration::from_secs(45);
const OWNER_GRACE: SignedDuration = SignedDuration::from_secs(30);
const STUCK_GRACE: SignedDuration = SignedDuration::from_mins(2);
const CLOUD_GRACE: SignedDuration = SignedDuration::from_mins(15);

/// One Cluster's objects, as far as they are left.
struct Family<'a> {
    scope: &'a Scope<'a>,
    orphans: &'a OrphanChecks<'a>,
    key: NamespacedName,
    cluster: Option<&'a CapiView>,
    history: Option<&'a ClusterHistory>,
    members: Vec<&'a CapiView>,
    order: DeletionOrder<'a>,
    last_progress: Option<Timestamp>,
    /// What was deleted out of order, where that is the same for every blocker.
    deleted_early: Option<Link>,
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
    let kinds = LazyCell::new(|| capi.objects().map(|view| view.object.kind.as_str()).collect::<HashSet<_>>());
    let would_show = |kind: &str| !capi.partial || kinds.contains(kind);

    let mut findings = Vec::new();
    for ((namespace, name), members) in by_cluster {
        let key = NamespacedName::new(namespace, name);
        let history = capi.history(&key);
        let last_deletion = members.iter().filter_map(|view| view.deleted).max();
        let mut family = Family {
            scope,
            orphans: &orphans,
            cluster: capi.cluster(&key),
            order: DeletionOrder::new(&members),
            last_progress: last_deletion
                .map(|time| scope.facts.on_our_clock(time))
                .max(history.and_then(|history| history.progress)),
            deleted_early: None,
            history,
            key,
            members,
        };
        if !family.is_held_on_purpose() {
            family.deleted_early = family.find_deleted_early(would_show);
            findings.extend(family.findings());
        }
    }
    findings
}

fn deleted_out_of_order(view: &CapiView, what: &str) -> Link {
    Link::new(view.deleted, view.object.clone(), format!("Deleted out of order: {} {what}", view.object))
}

impl Family<'_> {
    /// A pause counts even if the Cluster was deleted during it, as moves and adoption tests do.
    fn is_held_on_purpose(&self) -> bool {
        self.history.is_some_and(|history| history.paused_since().is_some())
            || self.cluster.is_some_and(CapiView::is_paused_in_any_way)
            || self.members.iter().any(|view| view.has_test_finalizer() || view.waits_in(Stage::LifecycleHook))
    }

    fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        // Many objects stuck side by side have one cause, most often a controller that is down.
        let mut has_stuck = false;
        for blocker in self.order.deepest().filter(|view| !view.paused && !view.moving) {
            if let Some(finding) = self.finding(blocker, has_stuck) {
                has_stuck |= finding.cause == DELETION_STUCK.name;
                findings.push(finding);
            }
        }
        findings
    }

    fn finding(&self, blocker: &CapiView, has_stuck: bool) -> Option<Finding> {
        let (object, deleted) = (&blocker.object, blocker.deleted?);
        let on_our_clock = |time| self.scope.facts.on_our_clock(time);
        let mut is_fixed_upstream = false;
        let words = blocker.stage.as_ref().map(|(_, words)| words).filter(|words| !words.is_empty());
        let words = words.map(|words| format!(": {words}")).unwrap_or_default();
        let (cause, why, since, grace, remedy) = if let Ok(kcp) = self.orphans.hook_is_orphaned(blocker) {
            // The fix is for a KCP that is deleting, and skips its Machines that already were.
            is_fixed_upstream = kcp.is_some();
            let began = [
                kcp.or(self.cluster).and_then(|view| view.deleted).map(on_our_clock),
                self.history.and_then(|history| history.worker_gone),
            ];
            let remedy = Remedy::RemoveHook { machine: object.clone(), uid: blocker.uid.clone() };
            let why = format!(
                "waits on the hook of a KCP that is {}",
                if kcp.is_some() { "itself deleting" } else { "gone" }
            );
            (&PRE_TERMINATE_HOOK_ORPHANED, why, began.into_iter().flatten().max(), HOOK_GRACE, Some(remedy))
        } else if self.orphans.finalizer_is_orphaned(blocker).is_ok() {
            is_fixed_upstream = true;
            let remedy = Remedy::RemoveFinalizer { machine: object.clone(), uid: blocker.uid.clone() };
            (
                &OWNERLESS_INFRA_MACHINE,
                "has no owner Machine, so CAPD keeps its finalizer".into(),
                None,
                OWNER_GRACE,
                Some(remedy),
            )
        } else if blocker.waits_in(Stage::Drain) || blocker.waits_in(Stage::VolumeDetach) {
            if is_deliberate(&object.namespace, DRAIN_BLOCKED.effects) {
                return None;
            }
            let what = if blocker.waits_in(Stage::Drain) { "its node to drain" } else { "its volumes to detach" };
            (&DRAIN_BLOCKED, format!("waits for {what}"), blocker.draining_since.map(on_our_clock), STUCK_GRACE, None)
        } else if !has_stuck && self.cluster.is_none_or(|cluster| cluster.deleted.is_some()) {
            let in_hook = blocker.waits_in(Stage::PreDrainHook) || blocker.waits_in(Stage::PreTerminateHook);
            let (what, names) = if in_hook { ("hook", &blocker.hooks) } else { ("finalizer", &blocker.finalizers) };
            let is_local =
                ["Docker", "Dev", "InMemory", "Kubeadm"].iter().any(|prefix| object.kind.starts_with(prefix));
            let grace = if is_local || object.api_group == "cluster.x-k8s.io" { STUCK_GRACE } else { CLOUD_GRACE };
            (&DELETION_STUCK, format!("is held by {what} {}", list(names)), self.last_progress, grace, None)
        } else {
            return None;
        };

        let mut finding = Finding::new(cause, object.clone(), format!("{object} {why}."));
        finding.cluster = Some(self.scope.cluster_id(&self.key));
        finding.publish_after = since.max(Some(on_our_clock(deleted)))?.saturating_add(grace).ok()?;
        finding.is_fixed_upstream = is_fixed_upstream;
        finding.remedies.extend(remedy);
        if cause.name == DELETION_STUCK.name {
            finding.confidence = Confidence::Likely;
        }
        finding.chain.extend(self.out_of_order(blocker));
        finding.chain.push(Link::new(deleted, object.clone(), format!("{object} is deleting, and {why}{words}")));
        for view in self.order.waiting_above(blocker) {
            finding.chain.push(Link::new(None, view.object.clone(), format!("{} waits for it", view.object)));
        }
        Some(finding)
    }

    /// Cluster API deletes workers, then the control plane, then the infrastructure, and the Cluster object last.
    fn find_deleted_early(&self, would_show: impl Fn(&str) -> bool) -> Option<Link> {
        let Some(cluster) = self.cluster else {
            let message = format!("Deleted out of order: Cluster {} went before its objects", self.key);
            return would_show("Cluster").then(|| Link::new(None, cluster_ref(&self.key), message));
        };
        if let Some(reference) = &cluster.infrastructure
            && self.members.iter().any(|view| view.is_machine())
            && self.scope.facts.capi.get(reference).map_or(would_show(&reference.kind), |view| view.deleted.is_some())
        {
            let message = format!("Deleted out of order: {reference} was deleted while Machines remained");
            return Some(Link::new(None, reference.clone(), message));
        }
        let control_plane = self.order.control_plane?;
        let has_workers = self.members.iter().any(|view| view.is_worker());
        has_workers.then(|| deleted_out_of_order(control_plane, "was deleted while workers remained"))
    }

    fn out_of_order(&self, blocker: &CapiView) -> Option<Link> {
        if self.deleted_early.is_some() || self.cluster.is_none() {
            return self.deleted_early.clone();
        }
        (blocker.waits_in(Stage::PreTerminateHook) && blocker.deleted <= self.order.control_plane?.deleted)
            .then(|| deleted_out_of_order(blocker, "was already deleting when its control plane was deleted"))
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

    fn verdicts(objects: &[Value]) -> Vec<(Cow<'static, str>, String, i64)> {
        let verdict = |finding: Finding| {
            (finding.cause, finding.subject.name, finding.publish_after.duration_since(time(0)).as_secs())
        };
        findings(objects).into_iter().map(verdict).collect()
    }

    fn going(kind: &str, name: &str) -> Value {
        with(deleting(capi(kind, name, json!({})), 0), "metadata.finalizers", json!(["f"]))
    }

    fn chain(objects: &[Value]) -> Vec<String> {
        findings(objects).remove(0).chain.into_iter().map(|link| link.message).collect()
    }

    #[test]
    fn an_orphaned_hook_is_traced_up_to_the_cluster() {
        assert_eq!(verdicts(&orphaned_hook()), [("PreTerminateHookOrphaned".into(), "m".into(), 45)]);
        let chain = chain(&orphaned_hook());
        assert!(chain[0].starts_with("Deleted out of order: Machine ns/m was already deleting"));
        assert_eq!(chain[2..], ["KubeadmControlPlane ns/kcp waits for it", "Cluster ns/c1 waits for it"]);
    }

    #[test]
    fn a_worker_is_blamed_before_the_hook_whose_grace_starts_when_the_worker_has_gone() {
        let worker = waiting_in(going("Machine", "worker"), "DrainingNode");
        let objects = [orphaned_hook(), vec![worker.clone()]].concat();
        assert_eq!(verdicts(&objects), [("DrainBlocked".into(), "worker".into(), 120)]);
        assert_eq!(check(&Scene::new().all(&objects).at(100).remove_capi(&worker).scope())[0].publish_after, time(145));
    }

    #[test]
    fn a_drains_grace_starts_with_the_drain() {
        let draining = with(
            waiting_in(going("Machine", "m"), "DrainingNode"),
            "status.deletion.nodeDrainStartTime",
            json!(time(200)),
        );
        assert_eq!(verdicts(&[capi("Cluster", "c1", json!({})), draining]), [("DrainBlocked".into(), "m".into(), 320)]);
    }

    #[test]
    fn an_ownerless_machine_is_found_below_its_pool() {
        let mut objects = ownerless_machine();
        objects[1] = owned_by(objects[1].clone(), "DockerMachinePool", "infra");
        objects.extend([
            owned_by(going("DockerMachinePool", "infra"), "MachinePool", "pool"),
            going("MachinePool", "pool"),
        ]);
        assert_eq!(verdicts(&objects), [("OwnerlessInfraMachine".into(), "m".into(), 30)]);
        assert_eq!(chain(&objects).len(), 4);
    }

    #[test]
    fn other_blockers_are_one_diagnosis_and_a_cloud_gets_longer() {
        let cluster = going("Cluster", "c1");
        assert_eq!(
            verdicts(&[cluster.clone(), going("KubeadmConfig", "a"), going("KubeadmConfig", "b")]),
            [("DeletionStuck".into(), "a".into(), 120)]
        );
        assert_eq!(verdicts(&[cluster, going("AWSCluster", "vpc")]), [("DeletionStuck".into(), "vpc".into(), 900)]);
        assert!(chain(&[going("Machine", "m")])[0].contains("Cluster ns/c1 went before its objects"));
    }

    #[test]
    fn deletions_that_are_held_on_purpose_are_no_finding() {
        let in_drain_test = |object| with(object, "metadata.namespace", json!("node-drain-x1"));
        for objects in [
            vec![
                going("Cluster", "c1"),
                with(going("Machine", "m"), "metadata.finalizers", json!(["test.cluster.x-k8s.io/cluster-deletion"])),
            ],
            vec![waiting_in(going("Cluster", "c1"), "WaitingForBeforeDeleteHook")],
            vec![with(going("Cluster", "c1"), "spec.paused", json!(true)), going("Machine", "m")],
            vec![
                in_drain_test(capi("Cluster", "c1", json!({}))),
                in_drain_test(waiting_in(going("Machine", "m"), "DrainingNode")),
            ],
            vec![capi("Cluster", "c1", json!({})), waiting_in(going("Machine", "m"), "WaitingForPreTerminateHook")],
        ] {
            assert_eq!(verdicts(&objects), [], "{objects:?}");
        }
    }

    #[test]
    fn a_grace_period_is_as_long_whatever_the_api_servers_clock_says() {
        for (objects, grace) in [(orphaned_hook(), 45), (ownerless_machine(), 30)] {
            for lag in [600, -600] {
                let mut scene = Scene::new();
                scene.at(lag).observe(ClusterUpdate::ClockLag(SignedDuration::from_secs(lag))).all(&objects);
                assert_eq!(check(&scene.scope())[0].publish_after, time(lag + grace));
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
        let control_plane = with(going("GCPManagedControlPlane", "cp"), "spec.clusterName", json!("name-in-gke"));
        let objects = [going("Cluster", "c1"), control_plane];
        assert_eq!(verdicts(&objects), [("DeletionStuck".into(), "cp".into(), 900)]);
    }
}
