//! `diagnose` and `triage` on what real failures leave behind.

use std::path::Path;

use serde_json::Value;

use harness::runs::{self, files, put, texts};
use harness::storage::{Faults, StandIn};
use harness::untrusted_webhook::{cluster_with_webhook, wait_until_untrusted};
use harness::*;

const JOB: &str = "bucket/logs/lab-e2e";
const APP: &str = "registry.test/app:dev";

/// Each group's cause, and the numbers of its runs.
fn groups(input: &str) -> Vec<(String, Vec<usize>)> {
    let mut triage = runs::deflake(&["triage", "-o", "json", input]);
    let triage = runs::json(triage.env("DEFLAKE_CACHE", scratch("cache")).output().unwrap());
    let group = |group: &Value| {
        let mut runs: Vec<_> =
            texts(&group["runs"]).iter().map(|run| run.rsplit('/').next().unwrap().parse().unwrap()).collect();
        runs.sort_unstable();
        (text(&group["cause"]).into(), runs)
    };
    triage["groups"].as_array().unwrap().iter().map(group).collect()
}

/// Makes so many runs of each set of artifacts, and checks that they come apart again.
fn expect_triage(healthy: &Artifacts, failures: &[(&Artifacts, &str, usize)]) {
    let (root, mut numbers, mut expected) = (scratch("storage"), 1.., Vec::new());
    for (artifacts, cause, copies) in failures {
        let builds: Vec<usize> = numbers.by_ref().take(*copies).collect();
        for run in builds.iter().map(|build| root.join(format!("{JOB}/{build}"))) {
            put(&run, "started.json", format!(r#"{{"timestamp": {}}}"#, jiff::Timestamp::now().as_second()));
            put(&run, "finished.json", r#"{"passed": false}"#);
            for (path, content) in files(&artifacts.path) {
                put(&run.join("artifacts"), &path, content);
            }
            for (path, content) in files(healthy.path.join("clusters/c1")) {
                put(&run.join("artifacts/clusters/other"), &path, content);
            }
        }
        expected.push(((*cause).to_owned(), builds));
    }
    assert_eq!(groups(Path::new(&root).join(JOB).to_str().unwrap()), expected);
    let server = StandIn::serve(&root, Faults { percent: 10, ..Faults::default() });
    assert_eq!(groups(&format!("{}/job-history/gs/{JOB}", server.url())), expected);
    // Of a spec that passed, only the Secrets are fetched, so that their values can be hidden.
    let is_needed = |request: &String| !request.contains("/other/") || request.contains("/Secret/");
    assert!(server.faults_served() > 0 && server.requests().iter().all(is_needed));
}

#[test]
fn artifacts_give_the_cause_that_the_controller_found_and_twelve_runs_fall_into_four_groups() {
    in_lab(|| {
        let healthy = Artifacts::begin("healthy");
        let (cluster, node) = cluster_with_webhook();
        cluster.install_crd();
        cluster.start_controller("--mode observe");
        let collect = |artifacts: &Artifacts, error: &str| {
            artifacts.end("e2e", "c1", error).workload("clusters/c1", &cluster, &node);
        };
        healthy.workload("clusters/c1", &cluster, &node).expect(&[]);
        healthy.end("e2e", "c1", "").expect(&[]);

        say("A failure that nothing explains");
        let unknown = Artifacts::begin("unknown");
        collect(&unknown, &cluster.kubectl("get configmap absent-x7k2").attempt().unwrap_err());
        unknown.expect(&["Undetermined"]);

        say("A CA that is not the webhook's");
        let untrusted = Artifacts::begin("untrusted");
        cluster.inject_ca(&base64(&Authority::new("other").pem()));
        wait_until_untrusted(&cluster);
        cluster.wait_for_diagnosis("WebhookCertMismatch", |_| true);
        collect(&untrusted, &cluster.call_webhook().unwrap_err());
        untrusted.expect(&["WebhookCertMismatch"]);

        say("A pull policy that ignores the preloaded image");
        let ignored = Artifacts::begin("ignored");
        node.load(&sleeper_image(APP, b""));
        cluster.apply(&[deployment("always", APP, "Always")]);
        cluster.wait_for_diagnosis("ImagePreloadIneffective", |_| true);
        collect(
            &ignored,
            &cluster.kubectl("wait deployment/always --for condition=Available --timeout 1s").attempt().unwrap_err(),
        );
        ignored.expect(&["ImagePreloadIneffective"]);
        cluster.remove_deployment("always");

        say("The kubelet collects the webhook's image");
        let collected = Artifacts::begin("collected");
        cluster.remove_deployment("webhook");
        node.collect_images(&cluster);
        cluster.deploy_webhook();
        cluster.wait_for_diagnosis("ImageGarbageCollected", |_| true);
        collect(&collected, &wait_for("the call to fail", || cluster.call_webhook().err()));
        let diagnosis = collected.expect(&["ImageGarbageCollected"]);
        let cited: Vec<_> =
            diagnosis["status"]["chain"].as_array().unwrap().iter().map(|link| text(&link["log"]["path"])).collect();
        assert_eq!(diagnosis["status"]["confidence"], "Confirmed");
        let [kubelet, removals @ .., pod, _test] = &cited[..] else { panic!("{cited:?}") };
        assert!(kubelet.ends_with("kubelet.log") && pod.contains("/Pod/"));
        assert!(!removals.is_empty() && removals.iter().all(|path| path.ends_with("containerd.log")));

        let failures = [
            (&collected, "ImageGarbageCollected", 5),
            (&untrusted, "WebhookCertMismatch", 4),
            (&ignored, "ImagePreloadIneffective", 2),
            (&unknown, "Undetermined", 1),
        ];
        expect_triage(&healthy, &failures);
    });
}
