//! Stuck deletions, and the states that passing specs create on purpose, side by side on a real API server with the real CRDs.
//!
//! Each case has a namespace. The cases that must be found come last, so once they are, every other has had its time.

use std::time::Duration;

use serde_json::{Value, json};

use harness::*;

const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";

struct Case<'a> {
    cluster: &'a Cluster,
    release: Release,
}

impl<'a> Case<'a> {
    /// A Cluster c1 with a KCP and its Machine m.
    fn new(cluster: &'a Cluster, namespace: &'static str) -> Self {
        let case = Self { cluster, release: Release { namespace, ..CURRENT } };
        cluster.call("POST", "/api/v1/namespaces", &case.release.namespace_object()).unwrap();
        case.create(cluster, "Cluster", "c1", json!({}));
        let kcp = case.create(cluster, "KubeadmControlPlane", "kcp", json!({}));
        let owner = json!({"apiVersion": kcp["apiVersion"], "kind": kcp["kind"], "name": "kcp", "uid": kcp["metadata"]["uid"], "controller": true});
        case.create(
            cluster,
            "Machine",
            "m",
            json!({"ownerReferences": [owner], "annotations": {KCP_HOOK: ""}, "labels": {CONTROL_PLANE: ""}}),
        );
        case
    }

    #[track_caller]
    fn create(&self, api: &Api, kind: &str, name: &str, metadata: Value) -> Value {
        let infrastructure =
            json!({"infrastructureRef": self.release.reference("DevMachine", &format!("{name}-infra"))});
        let spec = match kind {
            "Cluster" => json!({"paused": false}),
            "KubeadmControlPlane" => json!({"version": "v1.34.3", "machineTemplate": {"spec": infrastructure}}),
            "Machine" => {
                json!({"clusterName": "c1", "bootstrap": {"dataSecretName": "x"}, "infrastructureRef": infrastructure["infrastructureRef"]})
            }
            _ => json!({}),
        };
        let mut object = self.release.object(kind, name, "c1", spec);
        object["metadata"]["finalizers"] =
            json!([if kind == "DevMachine" { CAPD_FINALIZER } else { "lab.test/controller" }]);
        let mut change = json!({});
        change["metadata"] = metadata;
        json_patch::merge(&mut object, &change);
        serde_json::from_str(&api.call("POST", &self.release.path(kind, ""), &object).unwrap()).unwrap()
    }

    #[track_caller]
    fn patch(&self, api: &Api, kind: &str, name: &str, change: &Value) -> &Self {
        api.patch(&self.release.path(kind, name), change).unwrap();
        self
    }

    fn set(&self, kind: &str, name: &str, field: &str, value: &Value) -> &Self {
        self.patch(self.cluster, kind, name, &json!({"metadata": {field: value}}))
    }

    fn pause(&self) -> &Self {
        self.patch(self.cluster, "Cluster", "c1", &json!({"spec": {"paused": true}}))
    }

    /// Deletes an object, whose controller then reports this stage.
    fn delete(&self, kind: &str, name: &str, stage: &str) -> &Self {
        self.cluster.delete(&self.release.path(kind, name)).unwrap();
        let condition = json!({"type": "Deleting", "status": "True", "reason": stage, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        self.patch(self.cluster, kind, &format!("{name}/status"), &json!({"status": {"conditions": [condition]}}))
    }

    fn delete_all(&self) -> &Self {
        self.delete("Machine", "m", "WaitingForPreTerminateHook").delete("Cluster", "c1", "Deleting").delete(
            "KubeadmControlPlane",
            "kcp",
            "Deleting",
        )
    }

    fn ownerless(&self, metadata: Value) -> &Self {
        self.create(self.cluster, "DevMachine", "pool-x", metadata);
        self.delete("DevMachine", "pool-x", "Deleting")
    }
}

fn deliberate_states(cluster: &Cluster) {
    let case = |namespace| Case::new(cluster, namespace);
    let core = cluster.as_account("capi-system:capi-manager");
    let kcp = cluster.as_account("capi-kubeadm-control-plane-system:capi-kubeadm-control-plane-manager");

    case("node-drain-x1").delete("Machine", "m", "DrainingNode");
    case("node-drain-x2").delete("Machine", "m", "WaitingForVolumeDetach");
    case("ok-held").set("Machine", "m", "finalizers", &json!(["test.cluster.x-k8s.io/cluster-deletion"])).delete_all();
    case("ok-lifecycle-hook").delete("Cluster", "c1", "WaitingForBeforeDeleteHook");
    case("ok-kcp-adoption").set("Machine", "m", "ownerReferences", &Value::Null);

    let remediation = case("ok-kcp-remediation");
    remediation.set("Machine", "m", "labels", &json!({"mhc-test": "fail"})).delete(
        "Machine",
        "m",
        "WaitingForPreTerminateHook",
    );
    remediation.create(&kcp, "Machine", "replacement", json!({"labels": {CONTROL_PLANE: ""}}));

    // A Node marked unhealthy and replaced; zero workers and unschedulable Pods; workers older than the control plane.
    let workers = case("ok-workers");
    workers.create(&core, "Machine", "unhealthy", json!({"finalizers": null}));
    cluster.apply(&[json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "unhealthy"}, "status": {"conditions": [{"type": "e2e.remediation.condition", "status": "False"}]}})]);
    core.delete(&workers.release.path("Machine", "unhealthy")).unwrap();
    workers.create(&core, "Machine", "old", json!({"annotations": {"topology.cluster.x-k8s.io/defer-upgrade": ""}}));
    cluster.kubectl("create serviceaccount default").succeed();
    cluster.kubectl("run unschedulable --image registry.test/app:dev").succeed();

    let topology = case("ok-paused-kcp");
    topology.set("KubeadmControlPlane", "kcp", "annotations", &json!({"cluster.x-k8s.io/paused": ""}));
    topology.patch(&core, "KubeadmControlPlane", "kcp", &json!({"spec": {"replicas": 3}}));

    let (stripped, adoption) = (case("ok-stripped"), case("ok-infra-adoption"));
    stripped.pause().set("Machine", "m", "finalizers", &Value::Null).set(
        "Machine",
        "m",
        "ownerReferences",
        &Value::Null,
    );
    adoption.create(cluster, "DevMachine", "m-infra", json!({}));
    adoption.pause();
    wait_until("the guards to learn of the pauses", || cluster.guards_know_pause("ok-infra-adoption/c1"));
    stripped.patch(&core, "Machine", "m", &json!({"metadata": {"finalizers": ["machine.cluster.x-k8s.io"]}}));
    let paused = json!({"status": {"conditions": [{"type": "Paused", "status": "True", "reason": "Paused", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}]}});
    for (kind, name) in [("DevMachine", "m-infra"), ("Machine", "m"), ("KubeadmControlPlane", "kcp"), ("Cluster", "c1")]
    {
        cluster.delete(&adoption.release.path(kind, name)).unwrap();
        adoption.patch(&core, kind, &format!("{name}/status"), &paused).set(kind, name, "finalizers", &Value::Null);
    }
    adoption.create(cluster, "Cluster", "c1", json!({}));
    adoption.create(cluster, "DevMachine", "m-infra", json!({}));
    adoption.patch(
        &cluster.as_account(CAPD),
        "DevMachine",
        "m-infra",
        &json!({"spec": {"providerID": "docker:////m"}}),
    );
}

/// In each, one safety condition of a repair is false.
fn unsafe_states(cluster: &Cluster) {
    let case = |namespace| Case::new(cluster, namespace);
    let moved = json!({"clusterctl.cluster.x-k8s.io/delete-for-move": ""});
    case("no-kcp-lives").delete("Machine", "m", "WaitingForPreTerminateHook").delete("Cluster", "c1", "Deleting");
    case("no-paused").pause().delete_all();
    case("no-owner").set("Machine", "m", "ownerReferences", &Value::Null).delete_all();
    case("no-other-hook")
        .set("Machine", "m", "annotations", &json!({"pre-terminate.delete.hook.machine.cluster.x-k8s.io/x": ""}))
        .delete_all();
    case("no-cluster").delete_all().set("Cluster", "c1", "finalizers", &Value::Null);
    let workers = case("no-workers-remain");
    workers.create(cluster, "Machine", "worker", json!({}));
    workers.delete_all();

    case("no-machine-owns").ownerless(json!({"ownerReferences": [{"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "name": "m", "uid": "1"}]}));
    case("no-infra-paused").pause().ownerless(json!({}));
    case("no-infra-moving").ownerless(json!({"annotations": moved}));
    case("no-infra-test").ownerless(json!({"finalizers": [CAPD_FINALIZER, "test.cluster.x-k8s.io/block"]}));
}

#[test]
fn only_what_is_safe_is_repaired_and_what_is_deliberate_is_left_alone() {
    in_lab_with(&["capi_crds"], || {
        let cluster = Cluster::api_only("main", 6443);
        CURRENT.install_crds(&cluster);
        cluster.install_crd();
        cluster.start_controller(&format!("{GUARDS} --shield"));
        cluster.wait_for_guards();
        deliberate_states(&cluster);
        unsafe_states(&cluster);
        let untouched = || {
            ["machines.cluster.x-k8s.io", "devmachines"]
                .map(|kind| cluster.kubectl(&format!("get {kind} -A -l !repair -o yaml")).succeed())
        };

        let repair = json!({"repair": "yes"});
        let (hook, ownerless) = (Case::new(&cluster, "hook"), Case::new(&cluster, "ownerless"));
        hook.set("Machine", "m", "labels", &repair)
            .set("Machine", "m", "annotations", &json!({"theirs": "x"}))
            .delete_all();
        ownerless.ownerless(json!({"labels": repair, "finalizers": ["lab.test/theirs", CAPD_FINALIZER]}));
        let artifacts = Artifacts::begin("ownerless");
        artifacts.capi("clusters-afterDeletionTimedOut/c1", &cluster, ownerless.release).end(
            "ownerless",
            "c1",
            DELETION_TIMED_OUT,
        );
        Case::new(&cluster, "drain").delete("Machine", "m", "DrainingNode");
        let before = untouched();

        let diagnosed = |namespace: &str| -> Vec<Value> {
            cluster
                .diagnoses()
                .into_iter()
                .filter(|diagnosis| text(&diagnosis["spec"]["cluster"]["namespace"]).starts_with(namespace))
                .collect()
        };
        wait_for_within(Duration::from_mins(5), "DrainBlocked", || diagnosed("drain").pop());

        assert_eq!(
            cluster.get(&hook.release.path("Machine", "m")).unwrap()["metadata"]["annotations"],
            json!({"theirs": "x"})
        );
        assert_eq!(
            cluster.get(&ownerless.release.path("DevMachine", "pool-x")).unwrap()["metadata"]["finalizers"],
            json!(["lab.test/theirs"])
        );
        for cause in ["PreTerminateHookOrphaned", "OwnerlessInfraMachine"] {
            let diagnosis = cluster.wait_for_diagnosis(cause, |_| true);
            assert_eq!(
                (
                    diagnosis["status"]["remediations"].as_array().unwrap().len(),
                    text(&condition(&diagnosis, "Remediated")["reason"])
                ),
                (1, "Repaired")
            );
            assert_eq!(cluster.causes().iter().filter(|found| *found == cause).count(), 1);
        }
        let described = cluster.kubectl("describe devmachines --namespace ownerless pool-x").succeed();
        let name = text(&diagnosed("ownerless")[0]["metadata"]["name"]).to_owned();
        assert_eq!(
            described.matches(&name).count(),
            2,
            "an Event for the diagnosis and one for its repair: {described}"
        );
        assert_eq!(untouched(), before);
        artifacts.expect(&["OwnerlessInfraMachine"]);
        assert_eq!([diagnosed("ok-"), diagnosed("node-drain-")].concat(), [] as [Value; 0]);
        assert_eq!(diagnosed("drain")[0]["spec"]["cause"], "DrainBlocked");
        let stuck = cluster
            .wait_for_diagnosis("DeletionStuck", |diagnosis| diagnosis["spec"]["cluster"]["namespace"] == "no-cluster");
        assert!(chain(&stuck)[0].contains("Cluster no-cluster/c1 was removed before its objects"), "{stuck}");
        assert!(!http_get(9810, "/metrics").unwrap().contains(r#"outcome="denied""#));
    });
}
