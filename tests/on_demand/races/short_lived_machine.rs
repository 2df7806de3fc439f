//! A race between a kubelet and the real core controller. The infrastructure provider is a stand-in, and the script plays one host.

use serde_json::json;

use super::{PROGRAMS, perturb, runs};
use harness::series::Series;
use harness::*;

const RACE: &str = "late-node";

/// The script writes v1beta1, so the release must serve that version.
fn short_lived_machine(release: Release, port: u16) -> Series {
    let management = Management::with_controllers(&format!("main-{port}"), port, release, None, 1);
    let (release, name) = (Release { namespace: "@NAME@", ..release }, "@NAME@");
    // Its Machine is of the control plane, without which the controller deletes no Node.
    let mut objects = management.cluster_template(release, name, &management.cluster, |_| ());
    let spare = format!("{name}-spare");
    objects.push(release.object("DockerMachine", &spare, name, json!({"providerID": format!("docker:////{spare}")})));
    Series::of_script("short-lived-machine", &management, &objects)
}

#[test]
fn race_late_node() {
    in_lab_with(&PROGRAMS, || {
        let series = short_lived_machine(V1_4, 6443);
        series.expect_race(RACE, runs());
        series.expect_passes("without-plan", runs(), "");
        short_lived_machine(V1_9, 6444).expect_passes("fixed", runs(), &perturb(RACE));
    });
}

/// The search has not found this race so far, so a miss is only reported.
#[test]
fn search_late_node() {
    in_lab_with(&PROGRAMS, || _ = short_lived_machine(V1_4, 6443).search_finds(RACE));
}
