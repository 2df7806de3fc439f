//! The controller, run from a kubeconfig.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use harness::*;

const APP: &str = "registry.test/app:dev";

#[test]
fn without_an_agent_a_lost_image_is_likely_and_survives_restarts_and_an_outage() {
    in_lab(|| {
        let mut cluster = Cluster::start("main");
        let node = Node::containerd_only("node-1");
        node.load(&sleeper_image(APP, b""));
        node.join(&cluster);
        cluster.install_crd();
        let mut controller = cluster.start_controller("");
        let lists_image = |cluster: &Cluster| {
            cluster.get("/api/v1/nodes/node-1").unwrap()["status"]["images"].to_string().contains(APP)
        };
        wait_until("the Node to list the image", || lists_image(&cluster));

        say("The diagnosis is found while it cannot be stored, and then the API server dies");
        cluster.hold("deflake.dev", "flakediagnoses", "*", "true");
        node.collect_images(&cluster);
        cluster.apply(&[deployment("app", APP, "IfNotPresent")]);
        wait_until("the log line", || !logged_diagnoses(&controller.log()).is_empty());
        assert!(cluster.causes().is_empty());
        cluster.kill_apiserver();
        wait_until("the outage to be noticed", || controller.log().contains("does not answer"));
        cluster.restart_apiserver();
        cluster.release_hold();
        let first = cluster.wait_for_diagnosis("ImageGarbageCollected", |_| true);
        assert_eq!(first["status"]["confidence"], "Likely");
        assert!(
            http_get(9810, "/metrics").unwrap().contains(r#"deflake_diagnoses_total{cause="ImageGarbageCollected"} 1"#)
        );

        say("The controller is killed once the Node has forgotten the image, so the next one has no evidence");
        wait_until("the Node to drop the image", || !lists_image(&cluster));
        controller.stop(Signal::SIGKILL);
        controller = cluster.start_controller("");
        wait_until("an evaluation", || http_get(9810, "/metrics").unwrap().contains("deflake_clusters_watched 1"));
        assert!(http_get(9810, "/metrics").unwrap().contains("deflake_held_findings 0"));

        node.load(&sleeper_image(APP, b""));
        cluster.wait_until_running("app");
        let last = cluster.wait_for_diagnosis("ImageGarbageCollected", is_over);
        assert_eq!(cluster.causes(), ["ImageGarbageCollected"]);
        for field in ["count", "firstSeen", "summary"] {
            assert_eq!(last["status"][field], first["status"][field]);
        }
        assert!(controller.stop(Signal::SIGTERM).success());
    });
}

fn stored(name: &str, last_seen: &str) -> Value {
    json!({
        "apiVersion": "deflake.dev/v1alpha1", "kind": "FlakeDiagnosis", "metadata": {"name": name},
        "spec": {"cause": "CauseOfALaterRelease", "subject": {"kind": "Node", "name": "n1"}},
        "status": {"origin": "Product", "lastSeen": last_seen},
    })
}

#[test]
fn mistakes_in_the_set_up_name_their_fix_and_stored_diagnoses_are_looked_after() {
    in_lab(|| {
        let cluster = Cluster::api_only("main", 6443);
        for command in ["controller", "report"] {
            let message = refusal(&mut cluster.deflake(command));
            assert!(
                message.contains("CRD is not installed") && message.contains("kubectl apply -f crds/"),
                "{message}"
            );
        }

        cluster.install_crd();
        cluster.kubectl("create serviceaccount nobody").succeed();
        let nobody = cluster.kubeconfig_of("default", "nobody");
        let message = refusal(&mut cluster.deflake(&format!("controller --kubeconfig {nobody}")));
        assert!(
            message.contains("list, watch on nodes")
                && message.contains("on flakediagnoses")
                && message.contains("chart's roles"),
            "{message}"
        );
        assert!(refusal(&mut cluster.deflake(&format!("report --kubeconfig {nobody}"))).contains("deflake-viewer"));
        let stranger =
            cluster.edited_kubeconfig("stranger", |config| config["users"][0]["user"] = json!({"token": "wrong"}));
        assert!(refusal(&mut cluster.deflake(&format!("report --kubeconfig {stranger}"))).contains("credentials"));

        say("The spec is immutable, a saved report can be applied again, and old diagnoses expire");
        cluster.apply(&[stored("old", "2020-01-01T00:00:00Z"), stored("recent", &jiff::Timestamp::now().to_string())]);
        let error =
            cluster.call("PATCH", &format!("{DIAGNOSES}/old"), &json!({"spec": {"cause": "Other"}})).unwrap_err();
        assert!(error.contains("spec is immutable"), "{error}");
        let saved = cluster.deflake("report -o yaml").succeed();
        let before: Vec<_> =
            cluster.diagnoses().iter().map(|diagnosis| diagnosis["status"]["lastSeen"].clone()).collect();
        cluster.kubectl("delete flakes --all").succeed();
        cluster.kubectl("create -f -").attempt_with(saved.as_bytes()).unwrap();
        assert_eq!(
            cluster.diagnoses().iter().map(|diagnosis| diagnosis["status"]["lastSeen"].clone()).collect::<Vec<_>>(),
            before
        );

        cluster.start_controller("--retention 1d");
        wait_until("the old diagnosis to expire", || cluster.diagnoses().len() == 1);
        assert_eq!(cluster.diagnoses()[0]["metadata"]["name"], "recent");
        assert!(refusal(&mut cluster.deflake("controller")).contains("--admin-addr"));
    });
}
