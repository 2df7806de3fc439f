//! What current releases of Cluster API and its CI script write. The inputs follow their source, and were not recorded from a run.

use serde_json::{Value, json};

use crate::gate::judged;
use crate::specs::{CAPD_LOG, NO_NODES, klog, run, spec};
use harness::runs::*;

fn evidence(report: &Value, kind: &str) -> Vec<String> {
    let items = report["items"][0]["status"]["evidence"].as_array().into_iter().flatten();
    items.filter(|item| item["kind"] == kind).map(|item| item["message"].as_str().unwrap().into()).collect()
}

fn dump(kind: &str, group: &str, name: &str, spec: &Value, status: &Value) -> (String, String) {
    let metadata = json!({"namespace": "a-ns", "name": name, "labels": {"cluster.x-k8s.io/cluster-name": "a-c1"}});
    let object = json!({"apiVersion": format!("{group}/v1beta2"), "kind": kind, "metadata": metadata, "spec": spec, "status": status});
    (format!("clusters/bootstrap/resources/a-ns/{kind}/{name}.yaml"), object.to_string())
}

fn run_with_machine(spec_of_test: Spec, machine_spec: &Value, status: &Value) -> tempfile::TempDir {
    let cluster = dump(
        "Cluster",
        "cluster.x-k8s.io",
        "a-c1",
        &json!({}),
        &json!({"conditions": [{"type": "Available", "status": "True"}]}),
    );
    let machine = dump("DevMachine", "infrastructure.cluster.x-k8s.io", "a-c1-m1", machine_spec, status);
    run(&[spec_of_test], &[(&cluster.0, cluster.1.clone()), (&machine.0, machine.1.clone())])
}

#[test]
fn a_deprecated_condition_counts_only_if_there_is_no_current_one() {
    let ready = |status: &str| json!([{"type": "Ready", "status": status, "reason": "Some", "lastTransitionTime": "2026-03-04T05:01:00Z"}]);
    for (current, blockers) in [(ready("True"), 0), (json!([]), 1)] {
        let status = json!({"conditions": current, "deprecated": {"v1beta1": {"conditions": ready("False")}}});
        let report = diagnose(run_with_machine(spec("a", NO_NODES), &json!({}), &status));
        assert_eq!(
            evidence(&report, "Blocker").iter().filter(|it| it.contains("is not ready")).count(),
            blockers,
            "{report:#}"
        );
    }
}

#[test]
fn a_dev_machines_image_is_compared_with_a_green_runs() {
    let [red, green] = [(NO_NODES, "v1.35.0"), ("", "v1.34.0")].map(|(failure, tag)| {
        let machine = json!({"backend": {"docker": {"customImage": format!("kindest/node:{tag}")}}});
        run_with_machine(spec("a", failure), &machine, &json!({}))
    });
    let text = stdout(deflake(&["diagnose", "--baseline"]).args([green.path(), red.path()]).output().unwrap());
    assert!(text.contains("v1.35.0") && text.contains("v1.34.0"), "{text}");
}

#[test]
fn kubeadms_error_is_evidence_although_the_attempts_are_minutes_apart() {
    let entry = "\"Failed running boostrap command\" controllerKind=\"DevMachine\" DevMachine=\"a-ns/a-c1-m1\" Cluster=\"a-ns/a-c1\" \
                 command=\"kubeadm join\" error=<\n\texited with status: 1, [preflight] Running\n > stderr=<\n\terror: the sky is falling\n >";
    let log = klog(&["05:02:00", "05:08:00", "05:14:00"].map(|time| (time, entry))).replace("E0304", "I0304");
    let report = diagnose(run(&[spec("a", NO_NODES)], &[(CAPD_LOG, log)]));
    assert!(evidence(&report, "Error").concat().contains("the sky is falling"), "{report:#}");
}

#[test]
fn a_conformance_tests_retry_and_steps_are_not_the_specs() {
    let case = |status: &str, failure: &str| {
        let timeline = "> Enter [It] a - a.go:1 @ 03/04/26 05:00:00.000\nSTEP: Running kubetest - a.go:2 @ 03/04/26 05:01:00.000\n  \
             STEP: inner step @ 03/04/26 05:02:00.000\n  [FAILED] inner failure\n  In [It] at: b.go:1 @ 03/04/26 05:03:00.000\n  \
             Attempt #1 Failed.  Retrying ↺ @ 03/04/26 05:03:00.000\n";
        let xml = format!(
            r#"<testsuite><testcase name="[It] a" status="{status}">{failure}<system-err>{timeline}</system-err></testcase></testsuite>"#
        );
        diagnose(run(&[], &[("junit.xml", xml)]))
    };
    assert_eq!(causes(&case("passed", "")), [""; 0]);
    let failed = case("failed", "<failure>[FAILED] Boom\nIn [It] at: a.go:3 @ 03/04/26 05:20:00.000</failure>");
    assert_eq!(evidence(&failed, "Step"), ["Running kubetest"]);
}

#[test]
fn conformance_results_belong_to_the_spec_that_ran_them_and_do_not_stand_for_the_suite() {
    let inner = |failure: &str| {
        (
            "junit.kubetest.a-c1.01.xml",
            format!(r#"<testsuite><testcase name="[It] DNS">{failure}</testcase></testsuite>"#),
        )
    };
    let report =
        diagnose(run(&[spec("a", "Unable to run conformance tests")], &[inner("<failure>no answer</failure>")]));
    assert_eq!(causes(&report).len(), 1);
    assert!(report["items"][0]["status"]["chain"].to_string().contains("[It] DNS fails: no answer"), "{report:#}");
    assert_eq!(judged(run(&[], &[inner("")])), ("Unknown".into(), true));
}

#[test]
fn dockers_events_show_a_node_that_died_but_not_one_that_was_deleted() {
    let event = |time: &str, action: &str, name: &str| {
        let id = if name == "a-c1-dead" { "0a" } else { "0b" };
        format!(
            "2026-03-04T{time}.000000000Z container {action} {id} (exitCode=137, io.x-k8s.kind.cluster=a-c1, name={name})\n"
        )
    };
    let events = [
        event("05:04:00", "die", "a-c1-old"),
        event("05:04:01", "destroy", "a-c1-old"),
        event("05:05:00", "oom", "a-c1-dead"),
        event("05:05:01", "die", "a-c1-dead"),
        event("05:25:00", "destroy", "a-c1-dead"),
    ];
    let report =
        diagnose(run(&[spec("a", NO_NODES), spec("b", "")], &[("localhost/docker-events.txt", events.concat())]));
    assert_eq!(evidence(&report, "Exit"), ["Container a-c1-dead exited with 137: it ran out of memory"]);
}

#[test]
fn a_container_that_is_left_running_is_named_with_its_spec() {
    let log = "cat: /proc/9/stack: No such file or directory\nERROR: Found unexpected running containers:\n\
               0a1b2c3d4e5f   kindest/node:v1.33.0   Up 9 minutes   b-c1-md-0-x1\n+ EXIT_VALUE=1\n+ set +o xtrace\n";
    let report = diagnose(run(&[spec("a", ""), spec("b", "")], &[("build-log.txt", log.into())]));
    assert_eq!(causes(&report), ["ContainersLeftRunning"]);
    assert_eq!(
        report["items"][0]["status"]["chain"][0]["message"],
        "Container b-c1-md-0-x1 is still running. It is from the test b"
    );
    assert!(!report.to_string().contains("xtrace") && !report.to_string().contains("/proc/"), "{report:#}");
}
