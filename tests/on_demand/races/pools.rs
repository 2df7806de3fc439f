//! Races of the `MachinePool` controller.

use serde_json::{Value, json};

use super::scripted::{NAME, Race, cluster, machine_spec};
use harness::series::Series;
use harness::*;

const INFRASTRUCTURE_POOL: &str = "DockerMachinePool";

const STALE_NODE_REFS: Race = Race { name: "stale-node-refs", broken: V1_9, fixed: CURRENT, test: replaced_instance };
const MASKED_ERROR: Race = Race { name: "masked-error", broken: V1_9, fixed: CURRENT, test: early_pool };
const STRANDED_POOL: Race = Race { name: "stranded-pool", broken: V1_9, fixed: CURRENT, test: atomic_install };

fn pool(release: Release) -> Value {
    let template = json!({"spec": machine_spec(release, INFRASTRUCTURE_POOL, NAME)});
    release.object("MachinePool", NAME, NAME, json!({"clusterName": NAME, "replicas": 1, "template": template}))
}

/// The script plays the pool's infrastructure provider.
fn replaced_instance(management: &mut Management, release: Release) -> Series {
    let mut objects = cluster(management, release);
    // Both Nodes are there from the start, so that the controller's cache has the new one before the pool asks for it.
    objects.extend(["@NAME@-old", "@NAME@-new"].map(|node| {
        json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": node},
            "spec": {"providerID": format!("docker:////{node}")},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        })
    }));
    let instances = json!({"providerIDList": ["docker:////@NAME@-old"]});
    objects.extend([release.object(INFRASTRUCTURE_POOL, NAME, NAME, instances), pool(release)]);
    Series::of_script("machine-pool", management, &objects)
}

/// A Cluster that has no control plane, and so no kubeconfig Secret, with this pool. Each object comes before the one that refers to it,
/// because the controllers are slow to look again for one that they missed.
fn before_the_control_plane(management: &Management, release: Release, pool: Value) -> Vec<Value> {
    let [cluster, infrastructure_cluster, _] = release.cluster_objects(NAME, &management.cluster.kubeconfig);
    let infrastructure = release.object(INFRASTRUCTURE_POOL, NAME, NAME, json!({"template": {"customImage": "none"}}));
    vec![release.namespace_object(), infrastructure, infrastructure_cluster, cluster, pool]
}

fn early_pool(management: &mut Management, release: Release) -> Series {
    let mut pool = pool(release);
    pool["spec"]["template"]["spec"]["bootstrap"] = json!({"configRef": release.reference("KubeadmConfig", NAME)});
    let mut objects = before_the_control_plane(management, release, pool);
    objects.insert(1, release.object("KubeadmConfig", NAME, NAME, json!({"format": "cloud-config"})));
    Series::of_script("early-pool", management, &objects)
}

fn atomic_install(management: &mut Management, release: Release) -> Series {
    if release.name == V1_9.name {
        // The webhooks answer before the controllers run, and a rollback waits for no controller.
        wait_until("the MachinePool controller's workers", || {
            let log = management.controllers[0].1.log();
            log.lines().any(|line| line.contains("Starting workers") && line.contains("machinepool"))
        });
    }
    Series::of_script("atomic-install", management, &before_the_control_plane(management, release, pool(release)))
}

#[test]
fn race_stale_node_refs() {
    STALE_NODE_REFS.expect_to_be_real();
}

#[test]
fn search_stale_node_refs() {
    STALE_NODE_REFS.expect_to_be_found();
}

#[test]
fn race_masked_error() {
    MASKED_ERROR.expect_to_be_real();
}

#[test]
fn search_masked_error() {
    MASKED_ERROR.score_the_search();
}

#[test]
fn race_stranded_pool() {
    STRANDED_POOL.expect_to_be_real();
}

#[test]
fn search_stranded_pool() {
    STRANDED_POOL.score_the_search();
}
