//! A run that failed is never called clean, and no diagnosis claims more than its evidence shows.

use std::fmt::Write;
use std::path::Path;

use serde_json::{Value, json};

use crate::specs::{CAPD_LOG, NO_INOTIFY, NO_NODES, klog, run, spec};
use harness::runs::*;

/// The first line of the text report, once `--fail-on any` has tripped.
#[track_caller]
fn failing_verdict(path: impl AsRef<Path>) -> String {
    let output = deflake(&["diagnose", "--fail-on", "any"]).arg(path.as_ref()).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1), "{}: {text}", path.as_ref().display());
    let verdict = text.lines().next().unwrap().to_owned();
    assert!(!verdict.contains("No diagnoses") && !verdict.to_lowercase().contains("none of"), "{verdict}");
    verdict
}

fn exiting_kubelet(minutes: u32) -> String {
    (0..=minutes).fold(String::new(), |mut log, minute| {
        let _ = writeln!(
            log,
            "Mar 04 10:0{minute}:30 n1 kubelet[4]: E0304 10:0{minute}:30.000000 4 run.go:72] \"command failed\" err=\"failed to run Kubelet: no swap\"\n\
             Mar 04 10:0{minute}:30 n1 systemd[1]: kubelet.service: Main process exited, code=exited, status=1/FAILURE"
        );
        log
    })
}

#[test]
fn a_folder_fails_as_the_file_in_it_does() {
    let unready = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1"}, "status": {"conditions": [{
        "type": "Ready", "status": "False", "message": "cni plugin not initialized",
        "lastTransitionTime": "2026-03-04T08:00:00Z", "lastHeartbeatTime": "2026-03-04T10:00:00Z",
    }]}});
    for (path, content) in [
        ("unit.log", "=== RUN   TestA\n--- FAIL: TestA (1.00s)\nFAIL\n".to_owned()),
        ("setup.txt", format!("ERROR: failed to create cluster: exit status 1\n{}", "cleaning up\n".repeat(20))),
        ("output.txt", "Ginkgo ran 1 suite in 2s\n\nTest Suite Failed\n".to_owned()),
        ("nodes.json", unready.to_string()),
        ("kind-control-plane/kubelet.log", exiting_kubelet(8)),
    ] {
        let folder = run(&[], &[(path, content), ("other.log", klog(&[]))]);
        assert_eq!(failing_verdict(&folder), failing_verdict(folder.path().join(path)), "{path}");
    }
    let starting = run(&[], &[("kind-control-plane/kubelet.log", exiting_kubelet(1))]);
    assert_eq!(causes(&diagnose(starting)), [""; 0]);
}

#[test]
fn a_suite_that_fails_with_no_failed_test_is_a_failure_with_its_reason() {
    let suite = |attributes: &str, succeeded: bool, reason: &str, more: &str| {
        let properties = format!(
            r#"<property name="SuiteSucceeded" value="{succeeded}"/><property name="SpecialSuiteFailureReason" value="{reason}"/>"#
        );
        let xml = format!(
            r#"<testsuite name="e2e" {attributes}><properties>{properties}</properties><testcase name="a"/>{more}</testsuite>"#
        );
        run(&[], &[("junit.xml", xml)])
    };
    let interrupted = r#"<testcase name="b"><error message="Interrupted by Other Ginkgo Process"/></testcase>"#;
    for (folder, expected) in [
        (suite("", false, "Suite Timeout Elapsed", ""), "SuiteSucceeded=false, Suite Timeout Elapsed"),
        (suite(r#"errors="1""#, true, "", ""), "errors=1"),
        (suite("", true, "", interrupted), "b was interrupted"),
    ] {
        failing_verdict(&folder);
        let report = diagnose(&folder);
        assert!(report["tests"][0]["failure"].as_str().unwrap().ends_with(expected), "{report}");
    }
    assert_eq!(causes(&diagnose(suite("", true, "Suite skipped in BeforeSuite", ""))), [""; 0]);
}

#[test]
fn passing_tests_do_not_hide_any_other_record_of_failure() {
    let passing = junit(&[spec("a", "")]);
    let of_run = json!({"apiVersion": "v1", "kind": "List", "coverage": {"commandStatus": 2}, "items": []});
    for record in [
        ("finished.json", r#"{"result": "ABORTED"}"#.to_owned()),
        ("build-log.txt", "Test Suite Failed\n".to_owned()),
        ("build-log.txt", "FAIL! -- 0 Passed | 1 Failed | 0 Pending | 28 Skipped\n".to_owned()),
        ("junit.2.xml", String::new()),
        ("deflake/diagnoses.json", of_run.to_string()),
        ("junit.2.xml", passing[..passing.len() - 20].to_owned()),
    ] {
        let verdict = failing_verdict(run(&[spec("a", "")], &[record]));
        assert!(
            verdict.contains(". The run failed outside its ") || verdict.contains(". The results are incomplete"),
            "{verdict}"
        );
    }
    let run_again = [("build-log.txt", "Test Suite Failed\n".into()), ("finished.json", r#"{"passed": true}"#.into())];
    assert_eq!(causes(&diagnose(run(&[spec("a", "")], &run_again))), [""; 0]);
}

#[test]
fn a_saved_report_opens_whatever_the_order_of_its_keys() {
    let report = diagnose(EXAMPLE);
    for keys in
        [["tests", "coverage", "items", "kind", "apiVersion"], ["coverage", "items", "tests", "apiVersion", "kind"]]
    {
        let fields = keys.map(|key| format!("{key:?}: {}", report[key]));
        let reordered = format!("{{\n{}\n}}", fields.join(",\n"));
        assert_eq!(json(piped(&["diagnose", "-o", "json", "-"], reordered.as_bytes())), report);
    }
}

#[test]
fn yaml_that_is_nested_too_deeply_is_called_that() {
    let levels: Vec<_> = (1..110).map(|depth| format!("{}a:", " ".repeat(depth))).collect();
    for depth in [102, 109] {
        let yaml = format!("apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\nspec:\n{}\n", levels[..depth].join("\n"));
        let output = piped(&["diagnose", "-"], yaml.as_bytes());
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(said.contains("nested too deeply") && !said.contains("cut off"), "{said}");
    }
}

#[test]
fn a_providers_own_layout_does_not_make_one_specs_log_anothers() {
    for layout in [
        "clusters/@-c1/kube-system/kube-proxy-x1/kube-proxy.log",
        "clusters/bootstrap/instances/@-ns/machine-1/kubelet.log",
        "clusters/bootstrap/@-ns/machines/m/console.log",
        "machines/@-c1-md-0-x1/node-0/kubelet.log",
        "logs/@-c1.log",
    ] {
        for (owner, expected) in [("passed", "Undetermined"), ("failed", "InotifyExhausted")] {
            let log = (&*layout.replace('@', owner), klog(&[("05:19:00", NO_INOTIFY)]));
            let folder = run(&[spec("failed", NO_NODES), spec("passed", "")], &[log]);
            assert_eq!(causes(&diagnose(folder)), [expected], "{layout} of the spec that {owner}");
        }
    }
}

#[test]
fn a_fixing_release_is_named_only_for_the_words_of_its_own_bug() {
    let allocated = "Bind for 127.0.0.1:4000 failed: port is already allocated";
    for (failure, expected) in [
        ("failed to parse kubelet flag: unknown flag: --max-podz", None),
        ("Forbidden (user=kube-apiserver-kubelet-client, verb=get, resource=nodes)", Some("v1.12.8")),
        (allocated, None),
        (&format!("error starting container \"c1-lb\": {allocated}"), Some("v1.6.0")),
    ] {
        let report = diagnose(run(&[spec("a", failure)], &[]));
        let references = list(&report["items"][0]["status"]["references"]);
        let releases: Vec<_> = references.iter().flat_map(|reference| texts(&reference["fixedIn"])).collect();
        assert!(expected.map_or(releases.is_empty(), |release| releases.contains(&release)), "{failure}: {releases:?}");
    }
}

#[test]
fn a_tests_own_pod_that_runs_out_of_memory_is_no_controller() {
    for (namespace, is_controller) in [("a-ns", false), ("capi-system", true)] {
        let ended = json!({"terminated": {"reason": "OOMKilled", "finishedAt": "2026-03-04T05:00:00Z"}});
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": "my-operator"},
            "status": {"containerStatuses": [{"name": "main", "state": ended}]},
        });
        let report: Value = json(piped(&["diagnose", "-o", "json", "-"], pod.to_string().as_bytes()));
        assert_eq!(causes(&report).contains(&"ControllerOOM"), is_controller, "{namespace}");
    }
}

#[test]
fn an_error_of_several_lines_belongs_to_the_cluster_that_its_entry_names() {
    for (owner, expected) in [("passed", "Undetermined"), ("failed", "InotifyExhausted")] {
        let entry = format!(
            "\"Reconciler error\" err=<\n\tkubeadm failed\n\t{NO_INOTIFY}\n > Cluster=\"{owner}-ns/{owner}-c1\""
        );
        let folder = run(&[spec("failed", NO_NODES), spec("passed", "")], &[(CAPD_LOG, klog(&[("05:19:30", &entry)]))]);
        assert_eq!(causes(&diagnose(folder)), [expected], "of the spec that {owner}");
    }
}

#[test]
fn a_suites_progress_lines_are_no_failure() {
    let output = "  INFO: Waiting for control plane a/b to be ready (implies underlying nodes to be ready as well)\n  \
                  STEP: Checking that all machines are in the expected failure domains @ 03/04/26 05:00:00.000\n";
    assert_eq!(causes(&diagnose(run(&[], &[("ginkgo-log.txt", output.into()), ("a.log", klog(&[]))]))), [""; 0]);
}

#[test]
fn a_node_that_cannot_start_any_pod_is_not_called_clean() {
    let log = |minutes: u32| {
        (0..=minutes).fold(String::new(), |mut log, minute| {
            let _ = writeln!(
                log,
                "Mar 04 10:0{minute}:30 n1 containerd[9]: time=\"2026-03-04T10:0{minute}:30Z\" level=error \
                 msg=\"RunPodSandbox for &PodSandboxMetadata{{Name:etcd,}} failed, error\" error=\"failed to create shim task\""
            );
            log
        })
    };
    failing_verdict(run(&[], &[("kind-control-plane/containerd.log", log(7))]));
    assert_eq!(causes(&diagnose(run(&[], &[("kind-control-plane/containerd.log", log(1))]))), [""; 0]);
}
