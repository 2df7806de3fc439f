//! Following Cluster API's test clusters.

use std::net::TcpListener;

use nix::sys::signal::Signal;
use serde_json::json;

use harness::*;

#[test]
fn a_cluster_is_followed_after_a_move_and_a_restart_until_it_is_deleted() {
    in_lab_with(&["capi_crds"], || {
        let management = Cluster::api_only("main", 6443);
        let mut workload = Cluster::api_only("c1", 7443);
        let objects = CURRENT.cluster_objects("c1", &workload.kubeconfig);
        management.install_crd();
        let mut controller = management.start_controller("");
        CURRENT.install_crds(&management);
        management.apply(&objects);
        let remembered = || {
            management
                .kubectl("get secret -n deflake-system deflake-clusters -o jsonpath={.data.clusters\\.json}")
                .attempt()
        };
        let none = Ok(base64("{}"));
        wait_until("its kubeconfig to be stored", || remembered().is_ok() && remembered() != none);

        say("The Cluster and its Secret move away, and deflake restarts");
        management.patch(&CURRENT.path("Cluster", "c1"), &json!({"spec": {"paused": true}})).unwrap();
        management.kubectl("delete -n e2e devclusters,secrets,clusters --all").succeed();
        controller.stop(Signal::SIGTERM);
        controller = management.start_controller("");
        wait_until("the workload cluster", || controller.log().contains("watching cluster e2e/c1"));

        say("It moves back, and is deleted");
        management.apply(&objects);
        let path = CURRENT.path("Cluster", "c1");
        management.patch(&path, &json!({"metadata": {"finalizers": ["cluster.cluster.x-k8s.io"]}})).unwrap();
        management.delete(&path).unwrap();
        workload.kill_apiserver();
        management.patch(&path, &json!({"metadata": {"finalizers": null}})).unwrap();
        wait_until("its kubeconfig to be forgotten", || remembered() == none);
        assert_eq!(management.causes(), [""; 0]);
    });
}

#[test]
fn bad_clusters_are_named_and_hold_up_no_other() {
    in_lab_with(&["capi_crds"], || {
        let management = Cluster::api_only("main", 6443);
        let workload = Cluster::api_only("c1", 7443);
        management.install_crd();
        let controller = management.start_controller("");
        V1_8.install_crds(&management);

        say("A kubeconfig that names a command, and a cluster that accepts and never answers");
        let marker = scratch("command-ran");
        let exec =
            json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [marker]}});
        management.apply(&V1_8.cluster_objects(
            "command",
            &workload.edited_kubeconfig("command", |config| config["users"][0]["user"] = exec),
        ));
        let _silent = TcpListener::bind((LAB_IP, 8443)).unwrap();
        let silent = workload.edited_kubeconfig("silent", |config| {
            config["clusters"][0]["cluster"]["server"] = format!("https://{LAB_IP}:8443").into();
        });
        management.apply(&V1_8.cluster_objects("silent", &silent));
        let initialized = json!([{"type": "ControlPlaneInitialized", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}]);
        management
            .call("PATCH", &V1_8.path("Cluster", "silent/status"), &json!({"status": {"conditions": initialized}}))
            .unwrap();
        let gaps = management.wait_for_coverage(|coverage| coverage["clustersUnreachable"] == 1)["gaps"].to_string();
        assert!(gaps.contains("Cannot reach cluster e2e/silent") && gaps.contains("names a command (exec)"), "{gaps}");
        assert!(!marker.exists());

        say("The CRDs change their storage version. An in-memory cluster is skipped, and a real one is followed");
        CURRENT.install_crds(&management);
        let mut in_memory = CURRENT.cluster_objects("fake", &workload.kubeconfig);
        in_memory[1]["spec"] = json!({"backend": {"inMemory": {}}});
        management.apply(&in_memory);
        management.apply(&CURRENT.cluster_objects("c1", &workload.kubeconfig));
        wait_until("the workload cluster", || controller.log().contains("watching cluster e2e/c1"));

        say("It becomes a management cluster: of itself, of a new cluster, and of the first one");
        let nested = Cluster::api_only("nested", 9443);
        CURRENT.install_crds(&workload);
        workload.apply(&CURRENT.cluster_objects("c1", &workload.kubeconfig));
        workload.apply(&CURRENT.cluster_objects("first", &management.kubeconfig));
        workload.apply(&CURRENT.cluster_objects("nested", &nested.kubeconfig));
        wait_until("the nested cluster", || controller.log().contains("watching cluster e2e/nested"));
        management.wait_for_coverage(|coverage| coverage["clustersWatched"] == 4);

        say("The CRDs go away");
        management.kubectl("delete crd clusters.cluster.x-k8s.io").succeed();
        management.wait_for_coverage(|coverage| {
            !coverage["gaps"].to_string().contains("exec") && coverage["clustersWatched"] == 4
        });
        let log = controller.log();
        assert!(!log.contains("e2e/fake") && !log.contains("LS0tLS1CRUdJT") && management.causes().is_empty());
    });
}
