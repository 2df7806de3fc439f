//! Which evidence explains which test.

use std::fmt::Write;

use serde_json::Value;

use harness::runs::*;

pub const NO_NODES: &str = "Timed out waiting for 1 nodes to be created for MachineDeployment";
pub const REFUSED: &str =
    "failed calling webhook \"a\": Post \"https://capi-webhook-service.capi-system.svc:443/a\": connection refused";
pub const NO_INOTIFY: &str = "inotify_init: too many open files";
const NO_PORT: &str = "Bind for 127.0.0.1:4000 failed: port is already allocated";
pub const CAPD_LOG: &str = "clusters/bootstrap/logs/capd-system/capd/capd-1/manager.log";

/// It starts at 05:00, and if it fails, its last step runs from 05:19 to 05:20.
pub fn spec(name: &str, failure: &str) -> Spec {
    let at = |time: &str| format!("03/04/26 {time}:00.000");
    Spec {
        name: name.into(),
        cluster: format!("{name}-c1"),
        namespace: format!("{name}-ns"),
        start: at("05:00"),
        failure: (!failure.is_empty()).then(|| (at("05:19"), at("05:20"), failure.into())),
    }
}

/// A log with these lines, which ends at 06:00.
pub fn klog(lines: &[(&str, &str)]) -> String {
    let lines = lines.iter().chain(&[("06:00:00", "Done"); 6]);
    lines.fold(String::new(), |mut log, (time, words)| {
        let level = if *words == "Done" { 'I' } else { 'E' };
        let _ = writeln!(log, "{level}0304 {time}.000000       1 main.go:1] {words}");
        log
    })
}

pub fn run(specs: &[Spec], files: &[(&str, String)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    if !specs.is_empty() {
        put(folder.path(), "junit.e2e_suite.1.xml", junit(specs));
    }
    for (path, content) in files {
        put(folder.path(), path, content);
    }
    folder
}

/// Each failed test with its cause, in order of name.
fn verdicts(report: &Value) -> Vec<String> {
    let items = report["items"].as_array().unwrap().iter().zip(causes(report));
    let mut verdicts: Vec<_> = items
        .flat_map(|(item, cause)| {
            texts(&item["status"]["tests"]).into_iter().map(move |test| format!("{test}: {cause}"))
        })
        .collect();
    verdicts.sort();
    verdicts
}

fn fails_on_any(folder: impl AsRef<std::path::Path>) -> bool {
    deflake(&["diagnose", "--fail-on", "any"]).arg(folder.as_ref()).output().unwrap().status.code() == Some(1)
}

#[test]
fn parallel_specs_each_get_their_own_evidence() {
    let folder = run(
        &[spec("a", NO_NODES), spec("b", NO_NODES), spec("c", NO_NODES), spec("d", "")],
        &[
            ("clusters/a-c1/machines/m/kubelet.log", klog(&[("05:10:00", NO_INOTIFY)])),
            (
                "clusters/d-c1/machines/m/kubelet.log",
                klog(&[("05:10:00", "write /var/log/a: no space left on device")]),
            ),
            (CAPD_LOG, klog(&[("05:11:00", &format!("\"{NO_PORT}\" Cluster=\"b-ns/b-c1\""))])),
        ],
    );
    let report = diagnose(&folder);
    assert_eq!(verdicts(&report), ["a: InotifyExhausted", "b: HostPortConflict", "c: Undetermined"]);
    assert_eq!(causes(&report).len(), 3);
    assert_eq!(report["items"][2]["status"]["candidates"], Value::Null, "nothing in its own cluster points to a cause");
}

#[test]
fn a_fault_must_come_during_the_test_before_its_failure_and_be_able_to_cause_it() {
    let untrusted = REFUSED.replace("connection refused", "x509: certificate signed by unknown authority");
    for (failure, path, time, expected) in [
        (NO_NODES, "localhost/docker.log", "05:19:30", "HostPortConflict"),
        (NO_NODES, "localhost/docker.log", "04:50:00", "Undetermined"),
        (NO_NODES, "localhost/docker.log", "05:21:00", "Undetermined"),
        ("Expected 1 to equal 2", "localhost/docker.log", "05:05:00", "Undetermined"),
        ("Expected 1 to equal 2", "clusters/a-c1/infrastructure/lb.log", "05:05:00", "Undetermined"),
        (REFUSED, "clusters/a-c1/infrastructure/lb.log", "05:19:30", "Undetermined"),
        (&untrusted, "clusters/a-c1/infrastructure/lb.log", "05:19:30", "WebhookCertMismatch"),
    ] {
        let own = ("clusters/a-c1/machines/m/kubelet.log", klog(&[("05:01:00", "Started")]));
        let folder = run(&[spec("a", failure), spec("b", "")], &[(path, klog(&[(time, NO_PORT)])), own]);
        assert_eq!(causes(&diagnose(&folder)), [expected], "{failure}, {path} at {time}");
    }
}

#[test]
fn what_goes_wrong_after_the_first_failure_is_fallout() {
    let folder =
        run(&[spec("a", NO_NODES)], &[("clusters/a-c1/machines/m/kubelet.log", klog(&[("05:22:00", NO_INOTIFY)]))]);
    let report = diagnose(&folder);
    assert_eq!(causes(&report), ["Undetermined"]);
    assert!(texts(&report["tests"][0]["fallout"])[0].starts_with("InotifyExhausted: "));

    let clean_up =
        "[FAILED] waiting for cluster deletion timed out\nIn [AfterEach] at: spec.go:2 @ 03/04/26 05:25:00.000\n";
    let twice = junit(&[spec("a", NO_PORT)]).replace("</system-err>", &format!("{clean_up}</system-err>"));
    let report = diagnose(run(&[], &[("junit.xml", twice)]));
    assert_eq!(causes(&report), ["HostPortConflict"]);
    assert_eq!(texts(&report["tests"][0]["fallout"]), ["In AfterEach: waiting for cluster deletion timed out"]);
}

#[test]
fn a_passing_test_and_a_flaky_pass_do_not_trip_fail_on() {
    let passing = run(&[spec("a", "")], &[("clusters/a-c1/machines/m/kubelet.log", klog(&[("05:10:00", NO_INOTIFY)]))]);
    assert!(causes(&diagnose(&passing)).is_empty() && !fails_on_any(&passing));

    let flaky = run(&[spec("a", NO_PORT), spec("b", ""), spec("a", "")], &[]);
    let report = diagnose(&flaky);
    assert_eq!((causes(&report), verdicts(&report).len()), (vec!["HostPortConflict"], 0));
    assert!(report["tests"][0]["outcome"] == "Flaky" && !fails_on_any(&flaky) && fails_on_any(EXAMPLE));
}

#[test]
fn a_lost_lease_explains_a_refusal_by_that_pods_webhook_alone() {
    for (namespace, time, expected) in [
        ("capi-system", "05:19:10", "EtcdSlow"),
        ("capd-system", "05:19:10", "Undetermined"),
        ("capi-system", "05:05:00", "Undetermined"),
    ] {
        let log = format!("clusters/bootstrap/logs/{namespace}/manager/manager-1/manager.log");
        let folder = run(&[spec("a", REFUSED)], &[(&log, klog(&[(time, "err=\"leader election lost\"")]))]);
        assert_eq!(causes(&diagnose(&folder)), [expected], "{namespace} at {time}");
    }
}

#[test]
fn a_container_that_is_deleted_counts_against_a_move_only_while_the_move_fails() {
    let failure = format!("Failed to run clusterctl move\n{REFUSED}");
    for (time, expected) in [("05:19:20", "PauseViolated"), ("05:18:40", "Undetermined"), ("05:23:00", "Undetermined")]
    {
        let deletion = "\"Deleting machine container\" DockerMachine=\"a-ns/m1\" Cluster=\"a-ns/a-c1\"";
        let folder = run(&[spec("a", &failure)], &[(CAPD_LOG, klog(&[(time, deletion)]))]);
        assert_eq!(causes(&diagnose(&folder)), [expected], "{time}");
    }
}

#[test]
fn a_job_that_fails_outside_its_tests_is_explained_from_its_log() {
    let finished = ("finished.json", r#"{"passed": false}"#.to_owned());
    for (log, expected) in [(NO_PORT, "HostPortConflict"), ("make: *** Error 2", "Undetermined")] {
        assert_eq!(
            causes(&diagnose(run(&[spec("a", "")], &[finished.clone(), ("build-log.txt", log.into())]))),
            [expected]
        );
    }
}

#[test]
fn a_test_that_prints_no_names_gets_a_clusters_fault_only_by_its_title_or_its_symptom() {
    for (title, failure, expected) in [
        ("Quick start", NO_NODES, "InotifyExhausted"),
        ("Quick start", "Boom", "Undetermined"),
        ("A self-hosted cluster", "Boom", "InotifyExhausted"),
    ] {
        let results = format!(
            r#"<testsuite><testcase name="{title}"><failure>{failure}</failure></testcase><testcase name="b"/></testsuite>"#
        );
        let log = ("clusters/self-hosted-a1b2c3/machines/m/kubelet.log", klog(&[("05:10:00", NO_INOTIFY)]));
        assert_eq!(causes(&diagnose(run(&[], &[("junit.xml", results), log]))), [expected], "{title}: {failure}");
    }
}

#[test]
fn a_retry_counts_only_if_clusterctls_log_ends_with_it() {
    let retry = format!(
        "Retrying with backoff cause={:?}\n",
        REFUSED.replace("connection refused", "x509: certificate signed by unknown authority")
    );
    for (ending, expected) in [("", "WebhookCertMismatch"), ("Creating Machine=\"m\"\n", "Undetermined")] {
        let log = ("clusters/bootstrap/logs/a-ns/clusterctl-move.log", retry.repeat(3) + ending);
        assert_eq!(causes(&diagnose(run(&[spec("a", "Failed to run clusterctl move")], &[log]))), [expected]);
    }
}
