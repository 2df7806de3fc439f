//! Finds providers whose controllers act on a paused Cluster. `clusterctl move` pauses a Cluster in both the source and the target
//! management cluster, and relies on every controller to leave it alone.
//!
//! The pause guard is the admission webhook that denies a provider's harmful writes to a paused Cluster's objects. A violation is a write
//! that it denied, or would have denied in observe mode.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::api::{Confidence, Link, ObjectRef, Origin};
use crate::facts::{
    ClusterHistory, ClusterId, DeletedMachine, Guard, GuardViolation, MoveStep, NamespacedName, cluster_ref,
};
use crate::rules::cause::{References, owned_references};
use crate::rules::guard_violations::{ACTIVE_FOR, describe, log_link, management_cluster, recent_violations};
use crate::rules::{Cause, Effect, EffectKind, Finding, Rule, Scope};

pub(super) static RULE: Rule =
    Rule { causes: &[&PAUSE_VIOLATED], check: Some(check), records_denials: true, ..Rule::EMPTY };

/// The fix for CAPD's machine controller, which ignored the pause, and the first Cluster API release that contains it.
const MACHINE_BUG: References = &[("https://github.com/kubernetes-sigs/cluster-api/pull/4453", &["v0.4.0"])];
/// The fix for the same bug in CAPD's machine pool controller, and the first Cluster API releases that contain it.
const MACHINE_POOL_BUG: References =
    &[("https://github.com/kubernetes-sigs/cluster-api/pull/13445", &["v1.11.7", "v1.12.4", "v1.13.0"])];

pub(crate) static PAUSE_VIOLATED: Cause = Cause {
    name: "PauseViolated",
    origin: Some(Origin::Product),
    meaning: "A provider's controller acted on a paused Cluster.",
    evidence: "Confirmed when the pause guard sees the write. Likely when Docker reports that a machine's container was destroyed within \
               15 s of the machine, or its machine pool, being deleted under a paused Cluster. Each move has a diagnosis of its own. \
               In artifacts, Likely when CAPD logs that it deletes a container \
               during a move that fails, or after its machine has moved away.",
    action: "The pause guard denies the write. The optional shield hides a move's deletions from providers altogether.",
    advice: "Make the controller return early whenever the Cluster has spec.paused or the object has the paused annotation, in its \
             Reconcile as well as in its watch predicates. Until then, --shield protects moves.",
    // Each fix applies to one of CAPD's controllers, so a finding names the fixed releases only if it identifies that controller.
    references: &[(MACHINE_BUG[0].0, &[]), (MACHINE_POOL_BUG[0].0, &[])],
    effects: &[EffectKind::WebhookRefused, EffectKind::MoveBroken, EffectKind::ApiserverDown],
};

/// The longest time from a machine's deletion to its container's exit. A later exit may be the work of the move's target cluster.
const MAX_EXIT_DELAY: SignedDuration = SignedDuration::from_secs(15);
/// A deletion is timed when its watch event arrives, which can be just after the container has exited.
const MIN_EXIT_DELAY: SignedDuration = SignedDuration::from_secs(-2);

/// The upstream bug by which CAPD's controller of machines, or of machine pools, ignored the pause.
fn capd_pause_bug(in_machine_pool: bool) -> References {
    if in_machine_pool { MACHINE_POOL_BUG } else { MACHINE_BUG }
}

/// A machine whose container exited right after the machine was deleted while its Cluster was paused.
struct DestroyedMachine<'a> {
    node: &'a str,
    /// The machine or the machine pool whose deletion came just before the exit.
    deleted: &'a ObjectRef,
    in_machine_pool: bool,
    exited: Timestamp,
}

/// What happened in one management cluster during one move.
struct MoveSide<'a> {
    /// The management cluster, which is either the source or the target of the move.
    manager: &'a ClusterId,
    history: &'a ClusterHistory,
    destroyed: Vec<DestroyedMachine<'a>>,
}

impl MoveSide<'_> {
    fn violations(&self) -> impl Iterator<Item = &GuardViolation> {
        self.history.violations.iter().filter(|violation| violation.guard == Guard::Pause)
    }

    /// Whether to report this side of the move in the cluster that is being evaluated. A destroyed node is reported in its management
    /// cluster, and also in its own cluster, whose webhooks may have run on it.
    fn is_reported_in(&self, scope: &Scope<'_>) -> bool {
        let is_recent = recent_violations(self.history, Guard::Pause, scope.now).next().is_some()
            || self.destroyed.iter().any(|machine| scope.now.duration_since(machine.exited) < ACTIVE_FOR);
        let lost_a_node = self.destroyed.iter().any(|machine| scope.facts.node(machine.node).is_some());
        if self.manager == scope.id {
            is_recent || lost_a_node
        } else {
            self.history.id.as_ref() == Some(scope.id) && lost_a_node
        }
    }
}

fn check(scope: &Scope<'_>) -> Vec<Finding> {
    let mut findings = pause_violated(scope);
    findings.extend(pause_violated_in_logs(scope));
    findings
}

/// Finds the fault in artifacts, where this cluster's CAPD logs that it deletes a machine's container.
fn pause_violated_in_logs(scope: &Scope<'_>) -> Vec<Finding> {
    let Some(artifacts) = &scope.facts.artifacts else { return Vec::new() };
    let mut findings = Vec::new();
    for deletion in artifacts.move_log.values().flatten() {
        let (entry, _) = deletion;
        let MoveStep::ContainerDeleted { machine, in_machine_pool } = &entry.step else { continue };
        let moved_out = MoveStep::MachineDeletedFromSource(machine.clone());
        // Files outside the suite's artifact layout do not say which management cluster they are from.
        let departure = if *scope.id == ClusterId::home() { None } else { artifacts.logged(&moved_out).first() };
        let mut chain = Vec::new();
        if let Some(departure) = departure {
            chain.push(log_link(departure, format!("clusterctl deletes machine {machine} from the paused source")));
        }
        chain.push(log_link(deletion, format!("CAPD deletes the container of machine {machine}")));

        // A management cluster must not delete a machine that has moved out of it, unless the machine has moved back.
        let others = scope.world.clusters.iter().filter(|(id, _)| *id != scope.id);
        let has_moved_again =
            others.filter_map(|(_, facts)| facts.artifacts.as_ref()).any(|other| !other.logged(&moved_out).is_empty());
        let has_left = departure.is_some_and(|(_, line)| artifacts.move_ended(&line.path)) && !has_moved_again;
        let summary =
            format!("The infrastructure provider destroyed machine {machine} while its Cluster was paused for a move.");
        findings.push(Finding {
            cluster: entry.cluster.clone(),
            occurrence: entry.time,
            logged_namespace: entry.namespace.clone(),
            confidence: Confidence::Likely,
            chain,
            references: owned_references(capd_pause_bug(*in_machine_pool)),
            matches_fixed_upstream_bug: true,
            fault_only_if: if has_left { None } else { Some(EffectKind::MoveBroken) },
            ..Finding::new(&PAUSE_VIOLATED, ObjectRef::node(machine), summary)
        });
    }
    findings
}

/// Finds the fault in what the pause guard and Docker reported. Each move gets one finding, with evidence from both of its sides.
fn pause_violated(scope: &Scope<'_>) -> Vec<Finding> {
    let mut moves: BTreeMap<_, Vec<MoveSide<'_>>> = BTreeMap::new();
    for (manager, facts) in &scope.world.clusters {
        for (cluster, history) in facts.capi.histories() {
            let side = MoveSide { manager, history, destroyed: destroyed_machines(scope, cluster, history).collect() };
            if side.violations().next().is_some() || !side.destroyed.is_empty() {
                let began = history.pause.as_ref().map(|pause| pause.move_began.unwrap_or(pause.since));
                moves.entry((cluster, &history.id, began)).or_default().push(side);
            }
        }
    }
    moves.retain(|_, sides| sides.iter().any(|side| side.is_reported_in(scope)));
    moves.into_iter().filter_map(|((cluster, _, began), sides)| finding(cluster, began, &sides)).collect()
}

fn finding(cluster: &NamespacedName, began: Option<Timestamp>, sides: &[MoveSide<'_>]) -> Option<Finding> {
    let first_violation = sides.iter().flat_map(MoveSide::violations).min_by_key(|violation| violation.first);
    let mut finding = match first_violation {
        Some(violation) => finding_from_guard(cluster, violation),
        None => finding_from_docker(cluster, sides.iter().flat_map(|side| &side.destroyed).next()?),
    };
    finding.occurrence = began;
    finding.matches_fixed_upstream_bug = true;
    for side in sides {
        finding.cluster.clone_from(&side.history.id);
        add_links(&mut finding, cluster, side);
    }
    // The sort is stable, so a pause stays ahead of a write with the same time.
    finding.chain.sort_by_key(|link| link.time);
    Some(finding)
}

fn finding_from_guard(cluster: &NamespacedName, violation: &GuardViolation) -> Finding {
    let GuardViolation { controller, object, in_machine_pool, .. } = violation;
    let summary = format!("Controller {controller} does not honour the pause of Cluster {cluster}.");
    // DevMachine and the other Dev kinds are newer than both bugs. Controllers other than CAPD write DockerMachines too.
    let is_capd = object.kind.starts_with("DockerMachine") && controller.contains("capd");
    let references = if is_capd { capd_pause_bug(*in_machine_pool) } else { &[] };
    Finding { references: owned_references(references), ..Finding::new(&PAUSE_VIOLATED, cluster_ref(cluster), summary) }
}

fn finding_from_docker(cluster: &NamespacedName, machine: &DestroyedMachine<'_>) -> Finding {
    let node = machine.node;
    let summary = format!("The infrastructure provider destroyed machine {node} while Cluster {cluster} was paused.");
    Finding {
        confidence: Confidence::Likely,
        references: owned_references(capd_pause_bug(machine.in_machine_pool)),
        ..Finding::new(&PAUSE_VIOLATED, cluster_ref(cluster), summary)
    }
}

/// Adds the evidence from one management cluster to the finding.
fn add_links(finding: &mut Finding, cluster: &NamespacedName, side: &MoveSide<'_>) {
    let location = management_cluster(side.manager);
    let pause = side.history.pause.as_ref();
    // The pause is timed when its watch event arrives, which can be just after the guard has seen a write.
    let paused =
        pause.map(|pause| side.violations().map(|violation| violation.first).fold(pause.since, Timestamp::min));
    let verb = if pause.is_some_and(|pause| pause.created_paused) { "arrives paused" } else { "is paused" };
    finding.chain.push(Link::new(paused, cluster_ref(cluster), format!("The Cluster {verb} in {location}")));
    for violation in side.violations() {
        let (link, attempt) = describe(violation, &location);
        finding.chain.push(link);
        finding.attempts.push(attempt);
    }
    for DestroyedMachine { node, deleted, exited, .. } in &side.destroyed {
        let message = format!("{deleted} was deleted in {location}, and Docker saw container {node} exit");
        finding.chain.push(Link::new(*exited, (*deleted).clone(), message));
        finding.effects.push(Effect::NodeGone { node: (*node).into() });
    }
}

/// The machines that were deleted while the Cluster was paused, and whose containers exited as a result.
fn destroyed_machines<'a>(
    scope: &Scope<'a>,
    cluster: &'a NamespacedName,
    history: &'a ClusterHistory,
) -> impl Iterator<Item = DestroyedMachine<'a>> + use<'a> {
    let world = scope.world;
    history.deleted_while_paused.iter().filter_map(move |(node, machine)| {
        let DeletedMachine { object, time, pool, pool_deleted } = machine;
        let exited = world.docker.exits.get(node).filter(|exit| exit.cluster == cluster.name)?.time;
        // Once the Cluster is unpaused, on either side of the move, deleting a machine is its provider's job again.
        let mut unpause_times =
            world.clusters.values().filter_map(|facts| facts.capi.history(cluster)?.pause.as_ref()?.unpaused);
        if unpause_times.any(|unpaused| (*time..=exited).contains(&unpaused)) {
            return None;
        }
        let led_to_exit =
            |deleted: Timestamp| (MIN_EXIT_DELAY..=MAX_EXIT_DELAY).contains(&exited.duration_since(deleted));
        let deleted = match pool_deleted {
            Some((pool, pool_time)) if led_to_exit(*pool_time) => pool,
            _ if led_to_exit(*time) => object,
            _ => return None,
        };
        Some(DestroyedMachine { node, deleted, in_machine_pool: pool.is_some(), exited })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::facts::{ClusterUpdate, ContainerExit};
    use crate::testing::{Scene, capi, deleting, owned_by, time};

    fn cluster(paused: bool) -> Value {
        capi("Cluster", "c1", json!({"paused": paused}))
    }

    /// Whether a container that exits at second 20 is a violation, after these steps.
    fn is_violation(steps: impl FnOnce(&mut Scene, &Value)) -> bool {
        let machine = capi("DockerMachine", "m1", json!({}));
        let mut scene = Scene::new();
        steps(scene.capi(&cluster(false)).capi(&machine), &machine);
        scene.at(20).world.docker.record_exit(ContainerExit {
            name: "c1-m1".into(),
            cluster: "c1".into(),
            time: time(20),
            code: None,
        });
        !pause_violated(&scene.scope()).is_empty()
    }

    #[test]
    fn a_container_destroyed_under_a_pause_is_found_without_admission() {
        assert!(is_violation(
            |scene, machine| _ = scene.capi(&cluster(true)).at(19).remove_capi(machine).remove_capi(&cluster(true))
        ));
    }

    #[test]
    fn other_container_exits_are_no_violation() {
        assert!(!is_violation(|scene, machine| _ = scene.at(19).remove_capi(machine)), "not paused");
        assert!(!is_violation(|scene, _| _ = scene.capi(&cluster(true))), "the machine was not deleted");
        assert!(
            !is_violation(|scene, machine| _ = scene.at(18).capi(&deleting(machine.clone(), 18)).capi(&cluster(true))),
            "deleted before"
        );
        assert!(!is_violation(|scene, machine| _ = scene.capi(&cluster(true)).remove_capi(machine)), "long after");
        assert!(
            !is_violation(
                |scene, machine| _ = scene.capi(&cluster(true)).at(18).remove_capi(machine).capi(&cluster(false))
            ),
            "unpaused"
        );
    }

    #[test]
    fn a_container_that_exits_with_its_machine_pool_is_found_long_after_its_machine_was_deleted() {
        let pool = capi("DockerMachinePool", "pool", json!({}));
        let machine = owned_by(capi("DockerMachine", "m1", json!({})), "DockerMachinePool", "pool");
        let mut scene = Scene::new();
        scene.all(&[cluster(true), pool.clone(), machine.clone()]).remove_capi(&machine).at(30).remove_capi(&pool);
        scene.world.docker.record_exit(ContainerExit {
            name: "c1-m1".into(),
            cluster: "c1".into(),
            time: time(31),
            code: None,
        });

        let [finding] = &pause_violated(&scene.scope())[..] else { panic!() };
        assert!(finding.chain[1].message.starts_with("DockerMachinePool ns/pool was deleted"));
        assert_eq!(finding.references, owned_references(MACHINE_POOL_BUG));
    }

    fn deny(scene: &mut Scene, kind: &str, in_machine_pool: bool) {
        let violation = GuardViolation {
            guard: Guard::Pause,
            object: ObjectRef::new("infrastructure.cluster.x-k8s.io", kind, "ns", "m"),
            controller: "capd-system/capd-manager".into(),
            verb: "create".into(),
            denied: true,
            in_machine_pool,
            first: scene.now,
            last: scene.now,
        };
        scene.observe(ClusterUpdate::GuardViolation(NamespacedName::new("ns", "c1"), violation)).world.join();
    }

    #[test]
    fn a_fixing_release_is_named_only_for_the_controller_that_it_fixed() {
        for (kind, in_machine_pool, expected) in [
            ("DockerMachine", true, MACHINE_POOL_BUG),
            ("DockerMachine", false, MACHINE_BUG),
            ("AWSMachine", true, &[]),
            ("DevMachine", false, &[]),
        ] {
            let mut scene = Scene::new();
            deny(scene.capi(&cluster(true)), kind, in_machine_pool);
            assert_eq!(pause_violated(&scene.scope())[0].references, owned_references(expected));
        }
    }

    #[test]
    fn each_move_has_one_chain_in_time_order_that_names_both_management_clusters() {
        let kind = ClusterId::root_named("kind");
        let hosted = kind.child(&NamespacedName::new("ns", "c1"));
        let mut scene = Scene::new();
        scene.inside(hosted.clone()).capi(&capi("Cluster", "other", json!({})));
        scene.inside(kind.clone()).capi(&cluster(false));
        let mut move_cluster = |start: i64, source: &ClusterId, target: &ClusterId| {
            scene.at(start).inside(source.clone()).capi(&cluster(true)).world.join();
            scene.at(start + 2).inside(target.clone()).capi(&cluster(true)).world.join();
            deny(scene.at(start + 20), "DockerMachine", true);
            deny(scene.at(start + 25).inside(source.clone()), "DockerMachine", true);
            scene.remove_capi(&cluster(true)).inside(target.clone()).capi(&cluster(false));
            let [finding] = &pause_violated(&scene.scope())[..] else { panic!() };
            let links = finding.chain.iter().map(|link| (link.time.unwrap(), link.message.clone()));
            (finding.occurrence, links.collect::<Vec<_>>())
        };
        let expected = |start: i64, source: &str, target: &str| {
            let write = "Controller capd-system/capd-manager tried to create DockerMachine ns/m";
            let links = vec![
                (time(start), format!("The Cluster is paused in management cluster {source}")),
                (time(start + 2), format!("The Cluster arrives paused in management cluster {target}")),
                (time(start + 20), format!("{write} in management cluster {target}")),
                (time(start + 25), format!("{write} in management cluster {source}")),
            ];
            (Some(time(start)), links)
        };

        assert_eq!(move_cluster(10, &kind, &hosted), expected(10, "kind", "ns/c1"));
        assert_eq!(move_cluster(240, &hosted, &kind), expected(240, "ns/c1", "kind"));
    }
}
