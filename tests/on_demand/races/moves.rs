//! Races between the real clusterctl and the real core controller. The infrastructure provider is a stand-in.

use super::scripted::PROGRAMS;
use super::{perturb, runs};
use harness::series::Series;
use harness::*;

/// `pair` keeps the ports of two pairs of clusters apart.
fn moves(release: Release, pair: u16, moves_back: bool) -> Series {
    let target = Management::with_controllers(&format!("target-{pair}"), 7443 + pair, release, None, 1);
    let source =
        Management::with_controllers(&format!("source-{pair}"), 6443 + pair, release, Some(&target.cluster), 1);
    Series::of_moves(&source, &target, release, moves_back)
}

fn race(name: &str, broken: Release, fixed: Release, moves_back: bool) {
    in_lab_with(&PROGRAMS, || {
        let series = moves(broken, 0, moves_back);
        series.expect_race(name, runs());
        series.expect_passes("without-plan", runs(), "");
        moves(fixed, 1, moves_back).expect_passes("fixed", runs(), &perturb(name));
    });
}

fn search(name: &str, broken: Release, moves_back: bool) {
    in_lab_with(&PROGRAMS, || assert!(moves(broken, 0, moves_back).search_finds(name)));
}

#[test]
fn race_binding_order() {
    race("binding-order", V1_4, V1_9, false);
}

#[test]
fn race_finalizer_comes_back() {
    race("finalizer-comes-back", V1_9, CURRENT, true);
}

#[test]
fn search_binding_order() {
    search("binding-order", V1_4, false);
}

#[test]
fn search_finalizer_comes_back() {
    search("finalizer-comes-back", V1_9, true);
}

/// The commands of docs/reproducing.md.
#[test]
fn guide() {
    in_lab_with(&PROGRAMS, || {
        let broken = moves(V1_4, 0, false);
        broken.save_red_run("binding-order");
        assert_eq!(broken.as_make_target("deflake reproduce --like red-run --budget 2h -- make test-e2e").0, 0);

        let (status, output) =
            broken.as_make_target("deflake run --perturb deflake-reproduce/plan.yaml -- make test-e2e");
        assert!(status != 0 && output.contains(". Fired "));

        let proof = "deflake repeat --runs 5 --was 5/5 --perturb deflake-reproduce/plan.yaml -- make test-e2e";
        let (status, output) = moves(V1_9, 1, false).as_make_target(proof);
        assert!(status == 0 && output.contains("is gone"));
    });
}

/// What it finds is for a person to judge.
#[test]
fn hunt() {
    in_lab_with(&PROGRAMS, || {
        let flags = format!("--seed {} --budget {}", e2e_setting("SEED", "1"), e2e_setting("BUDGET", "15m"));
        let (status, _) = moves(CURRENT, 0, true).reproduce("hunt", &flags);
        assert!(status <= 1 && logs().join("hunt/run-002").exists());
    });
}
