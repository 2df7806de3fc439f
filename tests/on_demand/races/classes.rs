//! Races of the `ClusterClass` and topology controllers.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::scripted::{NAME, Race};
use harness::series::Series;
use harness::*;

const CLUSTER_TEMPLATE: &str = "DockerClusterTemplate";
const MACHINE_TEMPLATE: &str = "DockerMachineTemplate";
const CONTROL_PLANE_TEMPLATE: &str = "KubeadmControlPlaneTemplate";
const BOOTSTRAP_TEMPLATE: &str = "KubeadmConfigTemplate";

const LEAKED_TEMPLATES: Race = Race { name: "leaked-templates", broken: V1_4, fixed: V1_9, test: workers };
const UNDEFAULTED_VARIABLE: Race = Race { name: "undefaulted-variable", broken: V1_4, fixed: V1_9, test: variable };

/// The gate is off by default, and the controller reads it only when it starts.
fn enable_topology(management: &mut Management) {
    let log = format!("{}.core", management.cluster.name);
    let (command, core) = &mut management.controllers[0];
    core.stop(Signal::SIGKILL);
    *core = command.arg("--feature-gates=ClusterTopology=true").start(&log);
    wait_until("the core controller to be back", || {
        let log = core.log();
        log.contains("Serving webhook server") && log.contains("Starting workers")
    });
}

/// A class with this spec and a control plane, after its namespace, its templates and the kubeconfig of a Cluster of the same name.
fn class(management: &Management, release: Release, name: &str, mut spec: Value) -> Vec<Value> {
    // A class and its templates belong to no Cluster.
    let template = |kind: &str, spec: Value| release.object(kind, name, "", json!({"template": {"spec": spec}}));
    let reference = |kind: &str| json!({"ref": release.reference(kind, name)});
    spec["infrastructure"] = reference(CLUSTER_TEMPLATE);
    spec["controlPlane"] = reference(CONTROL_PLANE_TEMPLATE);
    spec["controlPlane"]["machineInfrastructure"] = reference(MACHINE_TEMPLATE);
    vec![
        release.namespace_object(),
        kubeconfig_secret(release, name, &management.cluster.kubeconfig),
        template(CLUSTER_TEMPLATE, json!({"loadBalancer": {"imageTag": "none"}})),
        template(MACHINE_TEMPLATE, json!({"customImage": "none"})),
        template(CONTROL_PLANE_TEMPLATE, json!({"kubeadmConfigSpec": {"format": "cloud-config"}})),
        template(BOOTSTRAP_TEMPLATE, json!({"format": "cloud-config"})),
        release.object("ClusterClass", name, "", spec),
    ]
}

fn workers(management: &mut Management, release: Release) -> Series {
    enable_topology(management);
    let reference = |kind: &str| json!({"ref": release.reference(kind, NAME)});
    let worker = json!({"bootstrap": reference(BOOTSTRAP_TEMPLATE), "infrastructure": reference(MACHINE_TEMPLATE)});
    let spec = json!({"workers": {"machineDeployments": [{"class": "worker", "template": worker}]}});
    Series::of_script("cluster-class", management, &class(management, release, NAME, spec))
}

fn variable(management: &mut Management, release: Release) -> Series {
    enable_topology(management);
    let schema = json!({"openAPIV3Schema": {"type": "string", "default": "stable"}});
    let selector = json!({
        "apiVersion": format!("{INFRASTRUCTURE}/{}", release.version),
        "kind": CLUSTER_TEMPLATE,
        "matchResources": {"infrastructureCluster": true},
    });
    let field = "/spec/template/spec/loadBalancer/imageTag";
    let patch = json!({"op": "replace", "path": field, "valueFrom": {"variable": "imageTag"}});
    let spec = json!({
        "variables": [{"name": "imageTag", "required": true, "schema": schema}],
        "patches": [{"name": "image-tag", "definitions": [{"selector": selector, "jsonPatches": [patch]}]}],
    });
    // The controller's first class starts its informers, which would make the first run slower than the others.
    let first = Release { namespace: "first", ..release };
    management.cluster.apply(&class(management, first, "first", spec.clone()));
    wait_until("the first ClusterClass to be reconciled", || {
        let class = management.cluster.get(&first.path("ClusterClass", "first")).unwrap_or_default();
        class["status"]["observedGeneration"].is_number()
    });

    let mut objects = class(management, release, NAME, spec);
    let topology = json!({"class": NAME, "version": "v1.34.3", "controlPlane": {"replicas": 1}});
    objects.push(release.object("Cluster", NAME, NAME, json!({"topology": topology})));
    Series::of_script("class-variable", management, &objects)
}

#[test]
fn race_leaked_templates() {
    LEAKED_TEMPLATES.expect_to_be_real();
}

#[test]
fn search_leaked_templates() {
    LEAKED_TEMPLATES.expect_to_be_found();
}

#[test]
fn race_undefaulted_variable() {
    UNDEFAULTED_VARIABLE.expect_to_be_real();
}

#[test]
fn search_undefaulted_variable() {
    UNDEFAULTED_VARIABLE.score_the_search();
}
