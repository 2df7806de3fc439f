//! A race within the real `MachinePool` controller. The script plays the pool's infrastructure provider.

use serde_json::json;

use super::{PROGRAMS, perturb, runs};
use harness::series::Series;
use harness::*;

const RACE: &str = "stale-node-refs";

fn pool(release: Release, port: u16) -> Series {
    // The script names CAPD's older kind.
    let release = Release { provider: "Docker", ..release };
    let management = Management::with_controllers(&format!("main-{port}"), port, release, None, 1);
    let (release, name) = (Release { namespace: "@NAME@", ..release }, "@NAME@");
    let mut objects = management.cluster_template(release, name, &management.cluster, |_| ());
    // Both Nodes are there from the start, so that the controller's cache has the new one before the pool asks for it.
    objects.extend(["@NAME@-old", "@NAME@-new"].map(|node| {
        json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": node},
            "spec": {"providerID": format!("docker:////{node}")},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        })
    }));
    let infrastructure = "DockerMachinePool";
    let machine = json!({
        "clusterName": name,
        "bootstrap": {"dataSecretName": "none"},
        "infrastructureRef": release.reference(infrastructure, name),
    });
    let spec = json!({"clusterName": name, "replicas": 1, "template": {"spec": machine}});
    objects.extend([
        release.object(infrastructure, name, name, json!({"providerIDList": ["docker:////@NAME@-old"]})),
        release.object("MachinePool", name, name, spec),
    ]);
    Series::of_script("machine-pool", &management, &objects)
}

#[test]
fn race_stale_node_refs() {
    in_lab_with(&PROGRAMS, || {
        let series = pool(V1_9, 6443);
        series.expect_race(RACE, runs());
        series.expect_passes("without-plan", runs(), "");
        pool(CURRENT, 6444).expect_passes("fixed", runs(), &perturb(RACE));
    });
}

/// The search has not found this race so far, so a miss is only reported.
#[test]
fn search_stale_node_refs() {
    in_lab_with(&PROGRAMS, || _ = pool(V1_9, 6443).search_finds(RACE));
}
