//! `make test-oldest`: the chart on the oldest Kubernetes that it allows, installed by Helm 3.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::process::Command;

use harness::image_flake::expect_the_flake;
use harness::*;

#[test]
fn the_report_says_that_pins_and_guards_have_no_effect() {
    in_lab_with(&[OLDEST_PROGRAMS, "capi_crds"], || {
        let cluster = Cluster::start("main");
        let node = Node::start(&cluster, "node-1");
        assert_eq!(cluster.get("/version").unwrap()["minor"], "25");
        assert!(Command::new("helm").args(["version", "--short"]).succeed().starts_with("v3."));

        cluster.helm_install(&node, "");
        node.load(&webhook_image());
        let names_the_image = |diagnosis: &serde_json::Value| chain(diagnosis)[0].contains(WEBHOOK_IMAGE);
        let warning = cluster.wait_for_diagnosis("PinIneffective", names_the_image);
        assert!(text(&warning["status"]["summary"]).starts_with("Kubelet v1.25.3"), "{warning}");

        say("The warning is true: this kubelet collects the pinned image, and is blamed for it");
        assert!(node.is_labelled_pinned(WEBHOOK_IMAGE));
        node.collect_images(&cluster);
        cluster.deploy_webhook();
        expect_the_flake(&cluster, &node);
        cluster.wait_for_diagnosis("ImageGarbageCollected", |diagnosis| chain(diagnosis).len() == 5);

        say("With Cluster API installed, the guards are wanted, but this API server has no match conditions");
        CURRENT.install_crds(&cluster);
        cluster.wait_for_coverage(|coverage| coverage["gaps"].to_string().contains("Kubernetes 1.28"));
        assert!(!cluster.has_guards());

        let typo = "upgrade deflake charts/deflake -n deflake-system --set causes.PinInefective=off";
        assert!(cluster.command("helm", typo).attempt().unwrap_err().contains("there is no cause"));
        cluster.command("helm", "uninstall deflake -n deflake-system --wait").succeed();
    });
}
