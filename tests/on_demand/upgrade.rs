//! `make test-upgrade`: what an earlier release stored survives `helm upgrade`.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use harness::runs::assert_keeps_every_field;
use harness::*;

const APP: &str = "registry.test/app:dev";
const LOST: &str = "registry.test/lost:dev";

/// A file of the earlier release's source, which has been built.
fn previous(path: &str) -> String {
    let Some(source) = std::env::var_os("DEFLAKE_LAB_PREVIOUS") else {
        panic!("run `make test-upgrade`, which builds the earlier release");
    };
    PathBuf::from(source).join(path).display().to_string()
}

/// The parts of each diagnosis that stay the same while its fault lasts. Summaries and advice may be reworded by a release.
fn lasting_parts(cluster: &Cluster) -> Vec<Value> {
    let parts = |it: &Value| {
        let status = &it["status"];
        let history =
            [&status["firstSeen"], &status["count"], &status["remediations"], &condition(it, "Active")["status"]];
        json!([it["metadata"]["uid"], it["metadata"]["labels"], it["spec"], history, chain(it).len()])
    };
    cluster.diagnoses().iter().map(parts).collect()
}

#[test]
fn diagnoses_pins_and_saved_reports_survive() {
    in_lab(|| {
        let cluster = Cluster::start("main");
        let node = Node::start(&cluster, "node-1");
        let old_binary = previous("target/debug/deflake");
        node.load(&image_of_binary("localhost/deflake:previous", &old_binary));
        node.load(&deflake_image());
        let rules = write("rules.yaml", "rules: [{cause: ProxyDown, origin: Test, pattern: 'proxy is down'}]");
        let chart = previous("charts/deflake");
        let install = format!("install deflake {chart} -n deflake-system --create-namespace --wait --timeout 150s");
        cluster.command("helm", &format!("{install} --set image.tag=previous --values {rules}")).succeed();

        say("The earlier release pins images, and stores one diagnosis that has ended and one that lasts");
        for image in [APP, LOST] {
            node.load(&sleeper_image(image, b""));
            wait_until("the pin", || node.is_labelled_pinned(image));
        }
        cluster.apply(&[deployment("ended", LOST, "Always"), deployment("lasting", APP, "Always")]);
        wait_until("both diagnoses", || cluster.diagnoses().len() == 2);
        cluster.remove_deployment("ended");
        cluster.wait_for_diagnosis("ImagePreloadIneffective", is_over);
        let before = lasting_parts(&cluster);
        let saved = cluster.command(&old_binary, "report --output json").succeed();

        say("helm upgrade");
        cluster.helm_install(&node, &format!("--values {rules}"));
        let images = "get pods -n deflake-system -o jsonpath={..spec.containers[*].image}";
        wait_until("the old Pods to go", || !cluster.kubectl(images).succeed().contains(":previous"));
        // A fault that only the new controller and agent can have seen shows that they have evaluated the cluster.
        node.load(&sleeper_image("registry.test/later:dev", b""));
        wait_until("a new pin", || node.is_labelled_pinned("registry.test/later:dev"));
        cluster.apply(&[deployment("later", "registry.test/later:dev", "Always")]);
        cluster.wait_for_diagnosis("ImagePreloadIneffective", |it| it["spec"]["subject"]["name"] == "later");

        let after = lasting_parts(&cluster);
        assert!(after.len() == 3 && before.iter().all(|diagnosis| after.contains(diagnosis)), "{before:#?} {after:#?}");
        assert!(node.is_labelled_pinned(APP) && node.is_labelled_pinned(LOST));

        let opened =
            Command::new(&*DEFLAKE).args(["diagnose", "--output", "json", &write("saved.json", &saved)]).succeed();
        assert_keeps_every_field(&serde_json::from_str(&opened).unwrap(), &serde_json::from_str(&saved).unwrap());
    });
}
