//! A race within the real core controller. The infrastructure provider is a stand-in, and there is no bootstrap provider.

use serde_json::json;

use super::{PROGRAMS, perturb, runs};
use harness::series::Series;
use harness::*;

const RACE: &str = "leaked-config";

fn workers(release: Release, port: u16) -> Series {
    // The plan names CAPD's older kind.
    let release = Release { provider: "Docker", ..release };
    let management = Management::with_controllers(&format!("main-{port}"), port, release, None, 1);
    let (release, name) = (Release { namespace: "@NAME@", ..release }, "@NAME@");
    let mut objects = management.cluster_template(release, name, &management.cluster, |_| ());
    let (bootstrap, infrastructure) = ("KubeadmConfigTemplate", "DockerMachineTemplate");
    let machine = json!({
        "clusterName": name,
        "bootstrap": {"configRef": release.reference(bootstrap, name)},
        "infrastructureRef": release.reference(infrastructure, name),
    });
    let selector = json!({"matchLabels": {"pool": "a"}});
    let template = json!({"metadata": {"labels": {"pool": "a"}}, "spec": machine});
    objects.extend([
        release.object(bootstrap, name, name, json!({"template": {"spec": {"format": "cloud-config"}}})),
        release.object(infrastructure, name, name, json!({"template": {"spec": {"customImage": "none"}}})),
        release.object(
            "MachineDeployment",
            name,
            name,
            json!({"clusterName": name, "replicas": 1, "selector": selector, "template": template}),
        ),
    ]);
    Series::of_script("workers", &management, &objects)
}

#[test]
fn race_leaked_config() {
    in_lab_with(&PROGRAMS, || {
        let series = workers(V1_9, 6443);
        series.expect_race(RACE, runs());
        series.expect_passes("without-plan", runs(), "");
        workers(CURRENT, 6444).expect_passes("fixed", runs(), &perturb(RACE));
    });
}

#[test]
fn search_leaked_config() {
    in_lab_with(&PROGRAMS, || assert!(workers(V1_9, 6443).search_finds(RACE)));
}
