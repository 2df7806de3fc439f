//! The README's install into real kind, around Cluster API's quick-start spec on real CAPD.

use std::fs;

use serde_json::{Value, json};

use crate::run::lose_and_regain_image;
use harness::*;

/// Hands the provisioned clusters to the test, and holds the spec until the test is done with them.
const HAND_OVER: &str = r#"
    cp "$KUBECONFIG" "$RUN/management.conf"
    workload_kubeconfig >"$RUN/workload.conf"
    container control-plane >"$RUN/node.partial" && mv "$RUN/node.partial" "$RUN/node"
    wait_until test -e "$RUN/resume""#;

#[test]
fn the_chart_protects_capd_nodes_and_the_quick_start_spec_passes() {
    in_lab_with(&SUITE_PROGRAMS, || {
        let engine = Docker::for_suite();
        let mut run = Suite::matching("smoke").script("when-provisioned", HAND_OVER).start(Protection::Chart(""));
        let node = wait_for_within(std::time::Duration::from_mins(15), "the machines", || {
            assert!(!run.process.has_ended(), "{}", run.process.log());
            Some(fs::read_to_string(logs().join("node")).ok()?.trim().to_owned())
        });
        let connect = |name: &str| Api::new(logs().join(name).to_str().unwrap());
        let (management, workload) = (connect("management.conf"), connect("workload.conf"));

        say("Without the socket, the agent pins on kind's node, and CAPD's nodes get a warning");
        let kind_node = docker("ps --filter name=^test- --format {{.Names}}").succeed();
        assert!(is_pinned_in(&kind_node, "gcr.io/k8s-staging-cluster-api/capd-manager-amd64:dev"));
        let warning = management.wait_for_diagnosis("PinIneffective", |_| true);
        assert!(text(&warning["status"]["advice"]).contains("docker.socket"));
        assert!(!is_pinned_in(&node, PRELOADED_IMAGE));
        let look: Value = serde_json::from_str(&management.deflake("diagnose -o json").succeed()).unwrap();
        assert_eq!(look["coverage"]["clustersWatched"], 2);

        say("With the socket their images are pinned, and one that is removed by force comes back");
        let images_pinned = |coverage: &Value| coverage["imagesPinned"].as_u64().unwrap();
        let on_kinds_node = images_pinned(&management.wait_for_coverage(|coverage| images_pinned(coverage) > 0));
        let upgrade =
            "upgrade deflake charts/deflake -n deflake-system --wait --set docker.socket=/var/run/docker.sock";
        management.command("helm", upgrade).succeed();
        // Until deflake has seen CRI report the pins on both machines, it cannot rule out that the kubelet removed the image.
        management.wait_for_coverage(|coverage| images_pinned(coverage) >= on_kinds_node + 2);
        lose_and_regain_image(&management, &workload, &node, PRELOADED_IMAGE);
        workload.kubectl("delete deployment app").succeed();
        let load_balancer = docker("ps --filter name=-lb$ --format {{.Names}}").succeed();
        assert!(engine.has_run(&node, "ctr") && !engine.has_run(&load_balancer, "ctr"));

        fs::write(logs().join("resume"), "").unwrap();
        assert!(run.passes());
        // The suite keeps the log of every Pod on kind's node, so its artifacts hold the controller's diagnoses too.
        for report in [run.live_report(), run.diagnose_suite_artifacts()] {
            let mut causes = causes_in(&report);
            causes.sort_unstable();
            causes.dedup();
            assert_eq!(causes, ["ImageRemoved", "PinIneffective"]);
            assert_eq!(report["coverage"]["gaps"], json!([]));
        }
    });
}
