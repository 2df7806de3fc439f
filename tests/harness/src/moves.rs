//! Moves by the real clusterctl, between two management clusters with Cluster API's real controllers.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    Artifacts, CURRENT, GUARDS, INFRASTRUCTURE, Management, Process, REGISTRATION, Release, condition, text, wait_for,
    wait_until,
};

const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

/// The target of a move is the workload cluster itself, as in the self-hosted spec.
pub fn source_and_target(release: Release) -> (Management, Management) {
    let target = Management::start("target", 7443, release, None);
    (Management::start("source", 6443, release, Some(&target.cluster)), target)
}

pub fn start_deflake(source: &Management, target: &Management, flags: &str) -> Process {
    source.cluster.install_crd();
    // So that the wait below is for this deflake's registrations, and not a killed one's.
    for cluster in [&source.cluster, &target.cluster] {
        let _ = cluster.delete(REGISTRATION);
    }
    let deflake = source.cluster.start_controller(&format!("{GUARDS} {flags}"));
    for cluster in [&source.cluster, &target.cluster] {
        cluster.wait_for_guards();
        wait_until("the shield", || {
            cluster.lacks(&REGISTRATION.replace("validating", "mutating").replace("guards", "shield"))
                != flags.contains("--shield")
        });
    }
    deflake
}

pub(crate) fn resource_set(release: Release, cluster: &str) -> [Value; 2] {
    let payload =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "default", "name": "addon"}});
    let spec = json!({"clusterSelector": {"matchLabels": {"cluster.x-k8s.io/cluster-name": cluster}}, "resources": [{"kind": "ConfigMap", "name": "addon"}]});
    [
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": release.namespace, "name": "addon"}, "data": {"a": payload.to_string()}}),
        release.object("ClusterResourceSet", "addons", "", spec),
    ]
}

fn wait_for_binding(management: &Management, release: Release) {
    wait_for("the binding", || management.cluster.get(&release.path("ClusterResourceSetBinding", "c1")));
}

/// With a ClusterClass, the Cluster and its binding are moved in random order. An owner puts the Cluster last every time.
pub fn prepare_late_cluster(source: &Management, target: &Management, release: Release) {
    source.cluster.apply(&[release.namespace_object()]);
    source.cluster.apply(&resource_set(release, "c1"));
    let owner = source.cluster.get(&format!("/api/v1/namespaces/{}/configmaps/addon", release.namespace)).unwrap();
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "addon", "uid": owner["metadata"]["uid"]}]);
    source.create_cluster(release, "c1", &target.cluster, |cluster| cluster["metadata"]["ownerReferences"] = owners);
    wait_for_binding(source, release);
}

#[track_caller]
pub fn expect_success(mut clusterctl: Process) -> String {
    assert!(clusterctl.wait().success(), "{}", clusterctl.log());
    clusterctl.log()
}

/// Moves the Cluster, checks that nothing is left behind, and returns how long clusterctl took.
pub fn healthy_move(from: &Management, to: &Management, meanwhile: impl FnOnce()) -> Duration {
    let start = Instant::now();
    let clusterctl = from.start_move(to, CURRENT);
    meanwhile();
    let log = expect_success(clusterctl);
    let took = start.elapsed();
    // A ClusterResourceSet ignores the pause, and races clusterctl for its binding with or without deflake.
    let is_capis_own = |retry: &&str| {
        retry.contains("Kind=ClusterResourceSetBinding") && retry.contains("the object has been modified")
    };
    assert_eq!(log.lines().filter(|line| line.starts_with("Retrying")).find(|retry| !is_capis_own(retry)), None);
    for kind in [
        "Cluster",
        "Machine",
        "KubeadmControlPlane",
        "KubeadmConfig",
        "DevCluster",
        "DevMachine",
        "ClusterResourceSet",
        "ClusterResourceSetBinding",
    ] {
        wait_until(&format!("no {kind} to be left behind"), || from.cluster.list(&CURRENT.path(kind, "")).is_empty());
        assert!(!to.cluster.list(&CURRENT.path(kind, "")).is_empty(), "{kind}");
    }
    to.wait_until_provisioned(CURRENT, "c1");
    took
}

pub fn healthy_cluster() -> (Management, Management) {
    let (source, target) = source_and_target(CURRENT);
    source.create_cluster(CURRENT, "c1", &target.cluster, |_| ());
    source.cluster.apply(&resource_set(CURRENT, "c1"));
    wait_for_binding(&source, CURRENT);
    (source, target)
}

/// The objects and the controllers' logs of both sides, and the log of every move so far.
pub fn collect_moves<'a>(
    artifacts: &'a Artifacts,
    source: &Management,
    target: &Management,
    release: Release,
) -> &'a Artifacts {
    for (folder, management) in [("clusters/bootstrap", source), ("clusters/c1", target)] {
        artifacts.capi(folder, &management.cluster, release);
        for (number, (_, controller)) in management.controllers.iter().enumerate() {
            artifacts
                .file(&format!("{folder}/logs/capi-system/manager/manager-{number}/manager.log"), controller.log());
        }
    }
    artifacts.log(&format!("clusters/bootstrap/logs/{}/clusterctl-move.log", release.namespace), "clusterctl")
}

/// A provider that ignores the pause destroys a machine in a move. Then the shield stops it, and then the pause guard alone.
pub fn destroy_a_machine_unless_deflake_stops_it(release: Release) {
    let (source, target) = source_and_target(release);
    let machine = format!("{}Machine", release.provider);
    let is_marked =
        format!("has(oldObject.metadata.annotations) && '{DELETE_FOR_MOVE}' in oldObject.metadata.annotations");
    let releasing =
        format!("request.userInfo.username == 'admin' && {is_marked} && has(oldObject.metadata.finalizers)");
    // Returns whether the worker survived. The move is held where it is a race, before the finalizers' removal.
    let moves_safely = |release: Release, name: &str, flags: Option<&str>| {
        source.create_cluster(release, name, &target.cluster, |_| ());
        let deflake = flags.map(|flags| start_deflake(&source, &target, flags));
        let node = format!("/api/v1/nodes/{name}-worker");
        source.provider.ignores_pause.store(true, Ordering::Relaxed);
        source.cluster.hold(
            INFRASTRUCTURE,
            &format!("{}s", machine.to_lowercase()),
            "UPDATE",
            &format!("{releasing} && object.metadata.name == '{name}-worker'"),
        );
        let clusterctl = source.start_move(&target, release);
        let worker = release.path(&machine, &format!("{name}-worker"));
        // v1.9 removes the finalizers before its DELETE, and meets one only if the provider has put it back. This DELETE stands in for that.
        if release.name == crate::V1_9.name {
            wait_until("the move to reach the worker", || {
                source
                    .cluster
                    .get(&worker)
                    .is_none_or(|it| it["metadata"]["annotations"].get(DELETE_FOR_MOVE).is_some())
            });
            let _ = source.cluster.delete(&worker);
        }
        let stopped = || {
            deflake.as_ref().is_some_and(|deflake| {
                deflake.log().contains(&format!(
                    "Did not let capd-system/capd-manager work on the deletion of {machine} {}/{name}-worker",
                    release.namespace
                ))
            })
        };
        wait_until("the provider to act", || target.cluster.lacks(&node) || source.cluster.lacks(&worker) || stopped());
        let survived = !target.cluster.lacks(&node);
        source.cluster.release_hold();
        expect_success(clusterctl);
        deflake.map(|mut deflake| deflake.stop(Signal::SIGTERM));
        survived
    };

    let artifacts = Artifacts::begin("destroyed");
    assert!(!moves_safely(release, "c1", None));
    artifacts.log("clusters/bootstrap/logs/capd-system/manager/manager-0/manager.log", "source.provider");
    collect_moves(&artifacts, &source, &target, release).expect(&["PauseViolated"]);
    assert!(moves_safely(Release { namespace: "shielded", ..release }, "c2", Some("--shield")));
    assert_eq!(source.cluster.causes(), [""; 0]);
    assert!(moves_safely(Release { namespace: "guarded", ..release }, "c3", Some("")));

    let [diagnosis] = source.cluster.diagnoses().try_into().unwrap();
    assert_eq!(
        (text(&diagnosis["spec"]["cause"]), text(&condition(&diagnosis, "Remediated")["reason"])),
        ("PauseViolated", "Prevented")
    );
    assert!(text(&diagnosis["status"]["summary"]).contains("capd-system/capd-manager"));
}
