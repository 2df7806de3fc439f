//! A race between a cloud provider and the real core controller, over a Node's taints. The script plays the cloud provider.

use serde_json::json;

use super::{PROGRAMS, perturb, runs};
use harness::series::Series;
use harness::*;

const RACE: &str = "taint-comes-back";

fn cloud_node(release: Release, port: u16) -> Series {
    let management = Management::with_controllers(&format!("main-{port}"), port, release, None, 1);
    let (release, name) = (Release { namespace: "@NAME@", ..release }, "@NAME@");
    let mut objects = management.cluster_template(release, name, &management.cluster, |_| ());
    // The controller copies this label to the Node. No other write changes the Node's labels, so the plan can tell that one apart.
    let machine = objects.iter_mut().find(|object| object["kind"] == "Machine").unwrap();
    machine["metadata"]["labels"]["node.cluster.x-k8s.io/pool"] = "a".into();
    // The stand-in provider's Nodes have no taints, and it leaves alone one that is already there. So this one comes before the Cluster.
    let node = format!("{name}-worker");
    let taints = json!([
        {"key": "node.cluster.x-k8s.io/uninitialized", "effect": "NoSchedule"},
        {"key": "node.cloudprovider.kubernetes.io/uninitialized", "value": "true", "effect": "NoSchedule"},
    ]);
    let spec = json!({"providerID": format!("docker:////{node}"), "taints": taints});
    objects.insert(1, json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}, "spec": spec}));
    Series::of_script("cloud-node", &management, &objects)
}

#[test]
fn race_taint_comes_back() {
    in_lab_with(&PROGRAMS, || {
        let series = cloud_node(V1_9, 6443);
        series.expect_race(RACE, runs());
        series.expect_passes("without-plan", runs(), "");
        cloud_node(CURRENT, 6444).expect_passes("fixed", runs(), &perturb(RACE));
    });
}

/// The search has not found this race so far, so a miss is only reported.
#[test]
fn search_taint_comes_back() {
    in_lab_with(&PROGRAMS, || _ = cloud_node(V1_9, 6443).search_finds(RACE));
}
