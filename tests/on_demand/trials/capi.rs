//! The flakes in moves and deletions, and healthy runs, with the real clusterctl and controllers.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::json;

use super::{compare, trials};
use harness::moves::{source_and_target, start_deflake};
use harness::series::{Series, plan};
use harness::*;

/// How long the suite waits for a deletion.
const DELETION: Duration = Duration::from_mins(3);

fn in_namespace(release: Release, namespace: String) -> Release {
    Release { namespace: namespace.leak(), ..release }
}

/// deflake learns of the target from a Cluster in the source, so one stays there.
fn guard_both(source: &Management, target: &Management, release: Release) -> Process {
    source.create_cluster(in_namespace(release, "staying".into()), "staying", &target.cluster, |_| ());
    start_deflake(source, target, "")
}

/// Whether each run of the series fails. `fails` is given each run's folder, and whether its command failed.
fn under_plan(series: &Series, name: &str, protected: bool, fails: impl Fn(&Path, bool) -> bool) -> Vec<bool> {
    let mode = if protected { "remediate" } else { "observe" };
    let report = series.repeat(mode, trials(), &format!("--mode {mode} --perturb {}", plan(name).display()));
    assert_eq!(report["passedUnperturbed"], 0);
    let outcome = |number| {
        let run = logs().join(format!("{mode}/run-{number:03}"));
        fails(&run, runs::diagnose(&run)["coverage"]["commandStatus"] != 0)
    };
    (1..=trials()).map(outcome).collect()
}

#[test]
fn a_binding_that_is_moved_first() {
    in_lab_with(&["move_programs"], || {
        let (source, target) = source_and_target(V1_4);
        let series = Series::of_moves(&source, &target, V1_4, false);
        compare("binding order", |protected| under_plan(&series, "binding-order", protected, |_, failed| failed));
    });
}

#[test]
fn a_provider_that_ignores_the_pause() {
    in_lab_with(&["move_programs"], || {
        let target = Management::with_controllers("target", 7443, CURRENT, None, 1);
        let source = Management::with_controllers("source", 6443, CURRENT, Some(&target.cluster), 1);
        source.provider.ignores_pause.store(true, Ordering::Relaxed);
        let series = Series::of_moves(&source, &target, CURRENT, false);
        let fails = |run: &Path, failed: bool| {
            let log = std::fs::read_to_string(run.join("build-log.txt")).unwrap();
            let name = log.lines().find_map(|line| line.strip_prefix("namespace/")?.strip_suffix(" created")).unwrap();
            failed || source.provider.has_destroyed(&format!("{name}-worker"))
        };
        compare("ignored pause", |protected| under_plan(&series, "ignored-pause", protected, fails));
    });
}

/// Whether each object is still there when the suite would give up on it.
fn outlive_the_suite(cluster: &Cluster, deletions: &[(String, Instant)]) -> Vec<bool> {
    let outlives = |(path, deleted): &(String, Instant)| {
        let outcome = || if deleted.elapsed() > DELETION { Some(true) } else { cluster.lacks(path).then_some(false) };
        wait_for_within(DELETION * 2, "the deletion", outcome);
        !cluster.lacks(path)
    };
    deletions.iter().map(outlives).collect()
}

#[test]
fn an_orphaned_hook() {
    in_lab_with(&["capi_programs"], || {
        let management = Management::start("main", 6443, V1_8, None);
        let (cluster, kcp) = (&management.cluster, &management.controllers[2].1);
        cluster.install_crd();
        compare("orphaned hook", |protected| {
            let (mut dice, _deflake) = (Dice::seeded(), protected.then(|| cluster.start_controller(GUARDS)));
            let releases: Vec<_> =
                (0..trials()).map(|number| in_namespace(V1_8, format!("{protected}-{number}"))).collect();
            for release in &releases {
                management.create_cluster(*release, release.namespace, cluster, |_| ());
            }
            // KCP is busy, so that it meets the deletions of a Machine and of itself at once.
            kcp.signal(Signal::SIGSTOP);
            let delete = |release: &Release| {
                dice.pause(500);
                for kind in ["Machine", "KubeadmControlPlane", "Cluster"] {
                    cluster.delete(&release.path(kind, "")).unwrap();
                }
                (release.path("Cluster", release.namespace), Instant::now())
            };
            let deletions: Vec<_> = releases.iter().map(delete).collect();
            kcp.signal(Signal::SIGCONT);
            outlive_the_suite(cluster, &deletions)
        });
    });
}

#[test]
fn an_ownerless_machine() {
    in_lab_with(&["capi_crds"], || {
        let cluster = Cluster::api_only("main", 6443);
        CURRENT.install_crds(&cluster);
        cluster.install_crd();
        cluster.apply(&[CURRENT.object("Cluster", "c1", "c1", json!({"paused": false}))]);
        Provider::start(&cluster, &cluster, CURRENT);
        compare("ownerless machine", |protected| {
            let (mut dice, _deflake) = (Dice::seeded(), protected.then(|| cluster.start_controller(GUARDS)));
            let delete = |number| {
                dice.pause(500);
                (cluster.delete_ownerless_machine(&format!("{protected}-{number}"), &[CAPD_FINALIZER]), Instant::now())
            };
            outlive_the_suite(&cluster, &(0..trials()).map(delete).collect::<Vec<_>>())
        });
    });
}

/// A Cluster is born, moved to itself and back, and deleted.
#[test]
fn fifty_healthy_runs() {
    in_lab_with(&["capi_programs"], || {
        let (source, target) = source_and_target(CURRENT);
        let deflake = guard_both(&source, &target, CURRENT);
        let mut dice = Dice::seeded();
        for name in (0..50).map(|number| format!("c{number}")) {
            let release = in_namespace(CURRENT, format!("e2e-{name}"));
            source.create_cluster(release, &name, &target.cluster, |_| ());
            for (from, to) in [(&source, &target), (&target, &source)] {
                dice.pause(500);
                assert!(from.start_move(to, release).wait().success());
                to.wait_until_provisioned(release, &name);
            }
            source.cluster.delete(&release.path("Cluster", &name)).unwrap();
        }
        wait_until("the deletions", || source.cluster.list("/apis/cluster.x-k8s.io/v1beta2/clusters").len() == 1);
        let metrics = http_get(9810, "/metrics").unwrap();
        let [denials, repairs] =
            [&["admission_requests_total", "denied"][..], &["remediations_total"]].map(|words| metric(&metrics, words));
        let diagnoses = logged_diagnoses(&deflake.log());
        figure("50 healthy runs", format!("{} diagnoses, {denials} denials, {repairs} repairs", diagnoses.len()));
        assert!(diagnoses.is_empty() && denials + repairs == 0.0, "{diagnoses:?}");
    });
}
