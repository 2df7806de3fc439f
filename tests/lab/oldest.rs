//! `make test-oldest`: the chart on the oldest Kubernetes that it allows, installed by Helm 3.

use std::process::Command;

use crate::harness::*;
use crate::image_flake::{observe_mode_explains_the_loss, remediate_mode_prevents_it};

#[test]
fn images_are_protected_and_the_report_says_that_the_guards_are_off() {
    in_lab_with(&[OLDEST_PROGRAMS, "capi_crds"], || {
        let cluster = Cluster::start("main");
        let node = Node::start(&cluster, "node-1");
        assert_eq!(cluster.get("/version").unwrap()["minor"], "25");
        assert!(Command::new("helm").args(["version", "--short"]).succeed().starts_with("v3."));

        observe_mode_explains_the_loss(&cluster, &node);
        remediate_mode_prevents_it(&cluster, &node);

        say("With Cluster API installed, the guards are wanted, but this API server has no match conditions");
        CURRENT.install_crds(&cluster);
        cluster.wait_for_coverage(|coverage| coverage["gaps"].to_string().contains("Kubernetes 1.28"));
        assert!(!cluster.has_guards());

        let typo = "upgrade deflake charts/deflake -n deflake-system --set causes.PinInefective=off";
        assert!(cluster.command("helm", typo).attempt().unwrap_err().contains("there is no cause"));
        cluster.command("helm", "uninstall deflake -n deflake-system --wait").succeed();
    });
}
