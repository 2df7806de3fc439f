//! A race between two workers of the real core controller, over a Cluster's add-ons. The infrastructure provider is a stand-in.

use super::{PROGRAMS, perturb, runs};
use harness::series::Series;
use harness::*;

const RACE: &str = "lost-binding-entry";

fn addons(release: Release, port: u16) -> Series {
    let management = Management::with_controllers(&format!("main-{port}"), port, release, None, 1);
    let (release, name) = (Release { namespace: "@NAME@", ..release }, "@NAME@");
    // The script makes the add-ons itself, because each waits for the one before it.
    let objects = management.cluster_template(release, name, &management.cluster, |_| ());
    Series::of_script("addons", &management, &objects)
}

#[test]
fn race_lost_binding_entry() {
    in_lab_with(&PROGRAMS, || {
        let series = addons(V1_4, 6443);
        series.expect_race(RACE, runs());
        series.expect_passes("without-plan", runs(), "");
        addons(V1_9, 6444).expect_passes("fixed", runs(), &perturb(RACE));
    });
}

#[test]
fn search_lost_binding_entry() {
    in_lab_with(&PROGRAMS, || assert!(addons(V1_4, 6443).search_finds(RACE)));
}
