//! `make e2e`: specs that pass must still pass under deflake, which must say nothing false of them.

use serde_json::{Value, json};

use super::audit;
use harness::*;

/// All but `machine-pools` and `smoke`, which are larger and smaller forms of two of these.
const DEFAULT_FOCUS: &str = "quick-start|self-hosted|md-scale|md-remediation|kcp-remediation|\
                             md-rollout|clusterclass-changes|clusterclass-rollout|cluster-upgrade|cluster-deletion|\
                             node-drain|clusterctl-upgrade";

/// Waits for the pin on each node of the quick-start cluster, and on kind's.
const WAIT_FOR_PINS: &str = r#"
    export -f wait_until is_pinned
    for node in $(docker ps --filter "label=io.x-k8s.kind.cluster=$(cluster)" --format '{{.Names}}' | grep -v -e -lb$); do
      timeout 1m bash -c "wait_until is_pinned $node registry.test/preloaded:dev"
      echo "$node has its pin, on $(docker exec "$node" containerd --version)"
    done
    is_pinned "$KIND_CLUSTER_NAME-control-plane" gcr.io/k8s-staging-cluster-api/capd-manager-amd64:dev"#;

/// Before v1.11.7 and v1.12.4, CAPD's `DockerMachinePool` controller really ignores a pause. That diagnosis is true.
fn is_known_upstream_bug(diagnosis: &Value) -> bool {
    let mut writes = chain(diagnosis).into_iter().filter(|link| link.starts_with("Controller ")).peekable();
    let all_of_the_pool = writes.peek().is_some()
        && writes.all(|link| link.contains("capd-system/capd-manager") && link.contains("DockerMachine"));
    diagnosis["spec"]["cause"] == "PauseViolated" && all_of_the_pool
}

fn expect_nothing_false(source: &str, report: &Value) {
    let unexpected: Vec<_> = items(report).iter().filter(|diagnosis| !is_known_upstream_bug(diagnosis)).collect();
    assert!(unexpected.is_empty(), "{source}: {unexpected:#?}");
    assert_eq!(report["coverage"]["gaps"], json!([]), "{source}");
    assert_eq!(report["coverage"]["clustersUnreachable"], 0, "{source}");
}

fn run_specs(suite: Suite) {
    let protection = match e2e_setting("WITH", "run").as_str() {
        // A green spec must not be stopped, however slow it is.
        "run" => Protection::Run("--stop-early"),
        "chart" => Protection::Chart("--set docker.socket=/var/run/docker.sock"),
        other => panic!("WITH is {other}, but deflake takes part as run or chart"),
    };
    let mut run = audit::with_audit_log(suite).processes(&e2e_setting("PROCS", "2")).start(protection);
    let passed = run.passes();
    println!("\n{}", run.live_file("report.txt"));

    assert!(passed, "the suite failed");
    expect_nothing_false("live", &run.live_report());
    expect_nothing_false("the artifacts", &run.diagnose());
    expect_nothing_false("the suite's artifacts alone", &run.diagnose_suite_artifacts());
    let log = run.live_file("deflake.log");
    let forbidden: Vec<_> = log.lines().filter(|line| line.contains("forbidden")).collect();
    assert!(forbidden.is_empty(), "{forbidden:#?}");
    if matches!(protection, Protection::Run(_)) {
        run.expect_replay_to_match();
    }
    audit::expect_writes_to_its_own_objects_alone();
    audit::expect_no_panics(&run);
}

#[test]
fn specs() {
    let suite = Suite::matching(&e2e_setting("FOCUS", DEFAULT_FOCUS));
    match e2e_setting("IMAGES", "lab").as_str() {
        "lab" => in_lab_with(&[&SUITE_PROGRAMS[..], &["e2e/upgrade"]].concat(), || {
            let engine = Docker::for_suite();
            engine.load(&node_image("1.31.4"));
            engine.load_older_providers();
            run_specs(suite.script("when-provisioned", WAIT_FOR_PINS));
        }),
        "published" => outside_lab(&["e2e/suite"], || run_specs(suite.flag("published-images", "true"))),
        other => panic!("IMAGES is {other}, but the images are either lab or published"),
    }
}
