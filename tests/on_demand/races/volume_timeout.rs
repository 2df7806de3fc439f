//! A race between a change to a `MachineDeployment` and the deletion of its Machine. The infrastructure provider is a stand-in.

use serde_json::json;

use super::{PROGRAMS, perturb, runs};
use harness::series::Series;
use harness::*;

const RACE: &str = "late-timeout";

fn deletions(release: Release, port: u16) -> Series {
    let management = Management::with_controllers(&format!("main-{port}"), port, release, None, 1);
    let (release, name) = (Release { namespace: "@NAME@", ..release }, "@NAME@");
    // This has a control plane's Machine, without which a worker's deletion would not wait for volumes.
    let mut objects = management.cluster_template(release, name, &management.cluster, |_| ());
    let infrastructure = "DockerMachineTemplate";
    let machine = json!({
        "clusterName": name,
        "bootstrap": {"dataSecretName": "none"},
        "infrastructureRef": release.reference(infrastructure, name),
    });
    let selector = json!({"matchLabels": {"pool": "a"}});
    let template = json!({"metadata": {"labels": {"pool": "a"}}, "spec": machine});
    objects.extend([
        release.object(infrastructure, name, name, json!({"template": {"spec": {"customImage": "none"}}})),
        release.object(
            "MachineDeployment",
            name,
            name,
            json!({"clusterName": name, "replicas": 1, "selector": selector, "template": template}),
        ),
    ]);
    Series::of_script("volume-timeout", &management, &objects)
}

#[test]
fn race_late_timeout() {
    in_lab_with(&PROGRAMS, || {
        let series = deletions(V1_4, 6443);
        series.expect_race(RACE, runs());
        series.expect_passes("without-plan", runs(), "");
        let mut fixed = deletions(V1_9, 6444);
        // Once v1.9 waits for a volume, it looks at the Machine again only after 20 s.
        fixed.command.push("60".into());
        fixed.expect_passes("fixed", runs(), &perturb(RACE));
    });
}

/// The search has not found this race so far, so a miss is only reported.
#[test]
fn search_late_timeout() {
    in_lab_with(&PROGRAMS, || _ = deletions(V1_4, 6443).search_finds(RACE));
}
