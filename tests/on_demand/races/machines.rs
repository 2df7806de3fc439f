//! Races of the Machine controller.

use serde_json::{Value, json};

use super::scripted::{NAME, Race, cluster, machine_spec};
use harness::series::Series;
use harness::*;

const LATE_NODE: Race = Race { name: "late-node", broken: V1_4, fixed: V1_9, test: short_lived_machine };
const TAINT_COMES_BACK: Race = Race { name: "taint-comes-back", broken: V1_9, fixed: CURRENT, test: cloud_node };
const SKIPPED_HOOK: Race = Race { name: "skipped-hook", broken: V1_9, fixed: CURRENT, test: pre_drain_hook };
const MISSED_ADOPTION: Race = Race { name: "missed-adoption", broken: V1_4, fixed: V1_9, test: cancelled_machine };

/// The script plays one host and its kubelet. It writes v1beta1, so the release must serve that version.
fn short_lived_machine(management: &mut Management, release: Release) -> Series {
    let (mut objects, spare) = (cluster(management, release), format!("{NAME}-spare"));
    objects.push(release.object("DockerMachine", &spare, NAME, json!({"providerID": format!("docker:////{spare}")})));
    Series::of_script("short-lived-machine", management, &objects)
}

/// The script plays the cloud provider.
fn cloud_node(management: &mut Management, release: Release) -> Series {
    let mut objects = cluster(management, release);
    // The controller copies this label to the Node. No other write changes the Node's labels, so the plan can tell that one apart.
    let machine = objects.iter_mut().find(|object| object["kind"] == "Machine").unwrap();
    machine["metadata"]["labels"]["node.cluster.x-k8s.io/pool"] = "a".into();
    // The stand-in provider's Nodes have no taints, and it leaves alone one that is already there. So this one comes before the Cluster.
    let node = format!("{NAME}-worker");
    let taints = json!([
        {"key": "node.cluster.x-k8s.io/uninitialized", "effect": "NoSchedule"},
        {"key": "node.cloudprovider.kubernetes.io/uninitialized", "value": "true", "effect": "NoSchedule"},
    ]);
    let spec = json!({"providerID": format!("docker:////{node}"), "taints": taints});
    objects.insert(1, json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}, "spec": spec}));
    Series::of_script("cloud-node", management, &objects)
}

/// A script adds this Machine once the Cluster is up. Until then its `DockerMachine` has no owner, so the provider leaves it alone.
fn with_extra_machine(management: &Management, release: Release, finalizers: &[&str]) -> Vec<Value> {
    let extra = format!("{NAME}-extra");
    let mut infrastructure = release.object("DockerMachine", &extra, NAME, json!({}));
    infrastructure["metadata"]["finalizers"] = json!(finalizers);
    let mut machine = release.object("Machine", &extra, NAME, machine_spec(release, "DockerMachine", &extra));
    machine["metadata"]["labels"]["stage"] = "scale-up".into();
    [cluster(management, release), vec![infrastructure, machine]].concat()
}

fn pre_drain_hook(management: &mut Management, release: Release) -> Series {
    Series::of_script("pre-drain-hook", management, &with_extra_machine(management, release, &[]))
}

/// CAPD v1.9 adds its finalizer as soon as it sees a machine, before it looks for an owner. The stand-in would wait for the owner.
fn cancelled_machine(management: &mut Management, release: Release) -> Series {
    Series::of_script("cancelled-machine", management, &with_extra_machine(management, release, &[CAPD_FINALIZER]))
}

#[test]
fn race_late_node() {
    LATE_NODE.expect_to_be_real();
}

#[test]
fn search_late_node() {
    LATE_NODE.score_the_search();
}

#[test]
fn race_taint_comes_back() {
    TAINT_COMES_BACK.expect_to_be_real();
}

#[test]
fn search_taint_comes_back() {
    TAINT_COMES_BACK.expect_to_be_found();
}

#[test]
fn race_skipped_hook() {
    SKIPPED_HOOK.expect_to_be_real();
}

#[test]
fn search_skipped_hook() {
    SKIPPED_HOOK.score_the_search();
}

#[test]
fn race_missed_adoption() {
    MISSED_ADOPTION.expect_to_be_real();
}

#[test]
fn search_missed_adoption() {
    MISSED_ADOPTION.score_the_search();
}
