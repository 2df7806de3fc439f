//! The guards and repairs against the real clusterctl and Cluster API controllers. `make test-capi` runs these.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod cainjector;

use std::time::{Duration, Instant};

use harness::moves::*;
use harness::*;
use nix::sys::signal::Signal;

#[test]
fn twenty_healthy_moves_there_and_back_are_untouched_and_so_is_a_deletion() {
    in_lab_with(&["capi_programs"], || {
        let (source, target) = healthy_cluster();
        // With the shield no object is ever deleting, so the pause guard gets a turn without it too.
        for (flags, rounds) in [("--shield", 20), ("", 5)] {
            let mut deflake = start_deflake(&source, &target, flags);
            let times: Vec<_> = (0..rounds)
                .flat_map(|_| [healthy_move(&source, &target, || ()), healthy_move(&target, &source, || ())])
                .collect();
            say(&format!(
                "{rounds} round trips with flags {flags:?}: the median move took {:.1?}",
                percentile(&times, 50)
            ));
            let metrics = http_get(9810, "/metrics").unwrap();
            assert!(
                !metrics.contains(r#"outcome="denied""#)
                    && metrics.contains(r#"outcome="patched""#) == (flags == "--shield"),
                "{metrics}"
            );
            assert_eq!(source.cluster.causes(), [""; 0]);
            deflake.stop(Signal::SIGTERM);
        }

        start_deflake(&source, &target, "--shield");
        let start = Instant::now();
        source.cluster.delete(&CURRENT.path("Cluster", "c1")).unwrap();
        wait_until("the Cluster to go", || source.cluster.lacks(&CURRENT.path("Cluster", "c1")));
        let metrics = http_get(9810, "/metrics").unwrap();
        let calls: Vec<_> = metrics.lines().filter(|line| line.starts_with("deflake_admission")).collect();
        say(&format!("The deletion took {:.1?}: {calls:?}", start.elapsed()));
        assert!(calls.iter().all(|line| line.contains(r#"guard="ordering",outcome="allowed""#)));
        assert_eq!(source.cluster.causes(), [""; 0]);
    });
}

#[test]
fn a_move_succeeds_when_deflake_is_killed_or_frozen_in_the_middle_of_it() {
    in_lab_with(&["capi_programs"], || {
        let (source, target) = healthy_cluster();
        let alone: Vec<_> = (0..2)
            .flat_map(|_| [healthy_move(&source, &target, || ()), healthy_move(&target, &source, || ())])
            .collect();
        say(&format!("Without deflake, the median move took {:.1?}", percentile(&alone, 50)));
        collect_moves(&Artifacts::begin("healthy"), &source, &target, CURRENT).expect(&[]);

        for (signal, flags) in [(Signal::SIGKILL, "--shield"), (Signal::SIGSTOP, ""), (Signal::SIGSTOP, "--shield")] {
            let mut deflake = start_deflake(&source, &target, flags);
            let took = healthy_move(&source, &target, || {
                wait_until("the guards to learn of the pause", || source.cluster.guards_know_pause("e2e/c1"));
                deflake.signal(signal);
            });
            say(&format!("With {signal} and flags {flags:?}, it took {took:.1?}"));
            deflake.stop(Signal::SIGKILL);
            healthy_move(&target, &source, || ());
        }
    });
}

#[test]
fn a_provider_that_ignores_the_pause_destroys_a_machine_unless_deflake_stops_it() {
    in_lab_with(&["capi_programs"], || {
        destroy_a_machine_unless_deflake_stops_it(CURRENT);
    });
}

#[test]
fn v1_4_loses_a_binding_in_a_move_unless_deflake_keeps_it() {
    in_lab_with(&["capi_programs"], || {
        let (source, target) = source_and_target(V1_4);
        let core_log = || target.controllers[0].1.log();
        let prepare = |release| prepare_late_cluster(&source, &target, release);
        // The Cluster's creation is held until the controller has judged the binding.
        let start_move = |release| {
            target.cluster.hold("cluster.x-k8s.io", "clusters", "CREATE", "true");
            source.start_move(&target, release)
        };

        prepare(V1_4);
        let mut clusterctl = start_move(V1_4);
        wait_until("the controller to act", || {
            core_log().contains("deleting ClusterResourceSetBinding because the owner Cluster no longer exists")
        });
        wait_until("the binding to go", || target.cluster.lacks(&V1_4.path("ClusterResourceSetBinding", "c1")));
        clusterctl.stop(Signal::SIGKILL);
        collect_moves(&Artifacts::begin("lost"), &source, &target, V1_4).expect(&["MoveOrderViolated"]);

        let guarded = Release { namespace: "guarded", ..V1_4 };
        prepare(guarded);
        start_deflake(&source, &target, "");
        let clusterctl = start_move(guarded);
        wait_until("the controller to be stopped", || {
            core_log().contains("deflake did not let capi-system/capi-manager delete")
        });
        let binding = target.cluster.get(&guarded.path("ClusterResourceSetBinding", "c1")).unwrap();
        target.cluster.release_hold();
        assert!(!expect_success(clusterctl).contains("error patching"));

        target.wait_until_provisioned(guarded, "c1");
        assert_eq!(
            target.cluster.get(&guarded.path("ClusterResourceSetBinding", "c1")).unwrap()["metadata"]["uid"],
            binding["metadata"]["uid"]
        );
        let diagnosis = source
            .cluster
            .wait_for_diagnosis("MoveOrderViolated", |diagnosis| diagnosis["status"]["confidence"] == "Confirmed");
        assert_eq!(condition(&diagnosis, "Remediated")["reason"], "Prevented");
        assert_eq!(source.cluster.causes(), ["MoveOrderViolated"]);

        say("The move that was killed left its Cluster paused, which in four minutes is a diagnosis");
        wait_for_within(Duration::from_secs(400), "MoveUnsafe", || {
            source.cluster.causes().contains(&"MoveUnsafe".into()).then_some(())
        });
        assert_eq!(source.cluster.get(&V1_4.path("Cluster", "c1")).unwrap()["spec"]["paused"], true);
    });
}

#[test]
fn v1_8_2_never_removes_its_hook_unless_deflake_does() {
    in_lab_with(&["capi_programs"], || {
        let mut management = Management::start("main", 6443, V1_8, None);
        // KCP is down while the Machine and then the Cluster are deleted, so that it meets both deletions at once.
        let delete_all_at_once = |management: &mut Management, release: Release, name: &str| {
            management.create_cluster(release, name, &management.cluster, |_| ());
            let (command, kcp) = &mut management.controllers[2];
            kcp.stop(Signal::SIGKILL);
            let cluster = &management.cluster;
            cluster
                .kubectl(&format!(
                    "delete machines.v1beta1.cluster.x-k8s.io -n {} --all --wait=false",
                    release.namespace
                ))
                .succeed();
            cluster.delete(&release.path("Cluster", name)).unwrap();
            wait_until("KCP to be deleting", || {
                cluster.get(&release.path("KubeadmControlPlane", name)).unwrap()["metadata"]["deletionTimestamp"]
                    .is_string()
            });
            wait_until("the worker to go", || cluster.list(&release.path("Machine", "")).len() == 1);
            *kcp = command.start("main.control-plane");
        };

        let artifacts = Artifacts::begin("stuck");
        delete_all_at_once(&mut management, V1_8, "c1");
        wait_until("KCP to have passed the Machine over", || {
            management.controllers[2].1.log().matches("Reconcile KubeadmControlPlane deletion").count() >= 3
        });
        let [machine] = management.cluster.list(&V1_8.path("Machine", "")).try_into().unwrap();
        assert!(machine["metadata"]["annotations"].get(KCP_HOOK).is_some());
        assert_eq!(condition(&machine, "PreTerminateDeleteHookSucceeded")["reason"], "WaitingExternalHook");
        artifacts.capi("clusters-afterDeletionTimedOut/c1", &management.cluster, V1_8).end(
            V1_8.namespace,
            "c1",
            DELETION_TIMED_OUT,
        );
        artifacts.expect(&["PreTerminateHookOrphaned"]);

        management.cluster.install_crd();
        management.cluster.start_controller(GUARDS);
        let repaired = Release { namespace: "repaired", ..V1_8 };
        delete_all_at_once(&mut management, repaired, "c2");
        let (start, cluster) = (Instant::now(), &management.cluster);
        wait_until("the repair", || cluster.list(&repaired.path("Machine", "")).is_empty());
        say(&format!("The Machine was gone {:.0?} after the deletion got stuck", start.elapsed()));
        wait_until("both Clusters to go", || {
            cluster.lacks(&repaired.path("Cluster", "c2")) && cluster.lacks(&V1_8.path("Cluster", "c1"))
        });

        let of_c2: Vec<_> =
            cluster.diagnoses().into_iter().filter(|diagnosis| diagnosis["spec"]["cluster"]["name"] == "c2").collect();
        let [diagnosis] = of_c2.try_into().unwrap();
        assert_eq!(
            (text(&diagnosis["spec"]["cause"]), text(&condition(&diagnosis, "Remediated")["reason"])),
            ("PreTerminateHookOrphaned", "Repaired")
        );
        assert!(chain(&diagnosis)[0].starts_with("Deleted out of order"), "{diagnosis}");
    });
}
