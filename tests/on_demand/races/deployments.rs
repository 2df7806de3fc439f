//! Races of the `MachineDeployment` and `MachineSet` controllers.

use serde_json::{Value, json};

use super::scripted::{NAME, Race, cluster, machine_spec};
use harness::series::Series;
use harness::*;

const TEMPLATE: &str = "DockerMachineTemplate";

const LEAKED_CONFIG: Race = Race { name: "leaked-config", broken: V1_9, fixed: CURRENT, test: workers };
const LATE_TIMEOUT: Race = Race { name: "late-timeout", broken: V1_4, fixed: V1_9, test: volume_timeout };
const PRUNED_TEMPLATE: Race = Race { name: "pruned-template", broken: V1_4, fixed: V1_9, test: template_rotation };
/// v1.9 creates a Machine with its finalizer, so there the plan fires when the finalizer is removed.
const LEFT_BEHIND: Race = Race { name: "left-behind", broken: V1_4, fixed: V1_9, test: round_trip };

fn machine_template(release: Release, name: &str) -> Value {
    release.object(TEMPLATE, name, NAME, json!({"template": {"spec": {"customImage": name}}}))
}

/// A Cluster, a machine template of this name, and a `MachineDeployment` of one such Machine.
fn with_deployment(
    management: &Management,
    release: Release,
    template: &str,
    edit: impl FnOnce(&mut Value),
) -> Vec<Value> {
    let machine = json!({"metadata": {"labels": {"pool": "a"}}, "spec": machine_spec(release, TEMPLATE, template)});
    let spec =
        json!({"clusterName": NAME, "replicas": 1, "selector": {"matchLabels": {"pool": "a"}}, "template": machine});
    let mut deployment = release.object("MachineDeployment", NAME, NAME, spec);
    edit(&mut deployment);
    [cluster(management, release), vec![machine_template(release, template), deployment]].concat()
}

fn workers(management: &mut Management, release: Release) -> Series {
    let bootstrap = "KubeadmConfigTemplate";
    let mut objects = with_deployment(management, release, NAME, |deployment| {
        deployment["spec"]["template"]["spec"]["bootstrap"] = json!({"configRef": release.reference(bootstrap, NAME)});
    });
    let config = release.object(bootstrap, NAME, NAME, json!({"template": {"spec": {"format": "cloud-config"}}}));
    objects.insert(objects.len() - 1, config);
    Series::of_script("workers", management, &objects)
}

fn volume_timeout(management: &mut Management, release: Release) -> Series {
    let mut series =
        Series::of_script("volume-timeout", management, &with_deployment(management, release, NAME, |_| ()));
    // Once v1.9 waits for a volume, it looks at the Machine again only after 20 s.
    series.command.extend((release.name == V1_9.name).then(|| "60".into()));
    series
}

fn template_rotation(management: &mut Management, release: Release) -> Series {
    let mut objects = with_deployment(management, release, &format!("{NAME}-v1"), |deployment| {
        // The stand-in's Nodes never get ready, so the rollout must not wait for an available Machine.
        deployment["spec"]["strategy"] =
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}});
    });
    objects.push(machine_template(release, &format!("{NAME}-v2")));
    let mut series = Series::of_script("template-rotation", management, &objects);
    // The delay uses up half of the usual wait, and v1.9 looks at a Machine that is being deleted only once a second.
    series.command.extend((release.name == V1_9.name).then(|| "30".into()));
    series
}

fn round_trip(management: &mut Management, release: Release) -> Series {
    let objects = with_deployment(management, release, NAME, |deployment| {
        // Its Machines are named after it, which lets the plan tell them from the control plane's.
        deployment["metadata"]["name"] = "pool".into();
        deployment["spec"]["replicas"] = 0.into();
    });
    Series::of_script("round-trip", management, &objects)
}

#[test]
fn race_leaked_config() {
    LEAKED_CONFIG.expect_to_be_real();
}

#[test]
fn search_leaked_config() {
    LEAKED_CONFIG.expect_to_be_found();
}

#[test]
fn race_late_timeout() {
    LATE_TIMEOUT.expect_to_be_real();
}

#[test]
fn search_late_timeout() {
    LATE_TIMEOUT.expect_to_be_found();
}

#[test]
fn race_pruned_template() {
    PRUNED_TEMPLATE.expect_to_be_real();
}

#[test]
fn search_pruned_template() {
    PRUNED_TEMPLATE.score_the_search();
}

#[test]
fn race_left_behind() {
    LEFT_BEHIND.expect_to_be_real();
}

#[test]
fn search_left_behind() {
    LEFT_BEHIND.score_the_search();
}
