//! Ginkgo's JSON report, the output of `go test -json`, and the table of `clusterctl describe cluster`.

use serde_json::{Value, json};

use harness::runs::*;
use harness::storage::{Faults, StandIn};

const DISK_FULL: &str = "write /var/lib/docker/a: no space left on device";
const TABLE: &str = "\
NAME                                     READY  SEVERITY  REASON           SINCE  MESSAGE
Cluster/c1                               False  Warning   ScalingUp        30m    Scaling up
└─ControlPlane - KubeadmControlPlane/cp  False  Warning   ScalingUp        30m    Scaling up
  └─Machine/cp-x7k2p                     False  Warning   BootstrapFailed  28m    0 of 2 completed
";

fn diagnose_text(text: &str) -> Value {
    json(piped(&["diagnose", "-o", "json", "-"], text.as_bytes()))
}

/// How many tests passed, and how many failed.
fn counts(report: &Value) -> [u64; 2] {
    ["testsPassed", "testsFailed"].map(|field| report["coverage"]["artifacts"][field].as_u64().unwrap_or(0))
}

/// The text as it is, and with a byte order mark, CRLF and empty lines.
fn saved_forms(text: &str) -> [String; 2] {
    [text.to_owned(), format!("\u{feff}\r\n{}", text.replace('\n', "\r\n\r\n"))]
}

/// The line of the text that the report cites for its first failed test.
fn cited_line<'a>(report: &Value, text: &'a str) -> &'a str {
    let number = usize::try_from(report["tests"][0]["log"]["line"].as_u64().unwrap()).unwrap();
    text.lines().nth(number - 1).unwrap()
}

/// A report in which `[It] installs` passes and `[It] upgrades` fails.
fn ginkgo_report(message: &str) -> String {
    let failure = json!({"Message": message, "TimelineLocation": {"Order": 1, "Time": "2026-03-04T07:10:00+02:00"}});
    let specs = json!([
        {"LeafNodeType": "It", "LeafNodeText": "installs", "State": "passed"},
        {"LeafNodeType": "It", "LeafNodeText": "upgrades", "State": "failed", "Failure": failure},
    ]);
    let suite = json!({"SuitePath": "/e2e", "SuiteDescription": "e2e", "SuiteSucceeded": false, "SpecReports": specs});
    serde_json::to_string_pretty(&[suite]).unwrap()
}

/// The events of a package that fails. Each test is given as its name, its output and the action that ends it.
fn go_events(tests: &[(&str, &str, &str)]) -> String {
    let event = |action: &str, test: &str, output: &str| {
        json!({"Time": "2026-03-04T05:00:00Z", "Action": action, "Package": "p", "Test": test, "Output": output})
            .to_string()
    };
    let mut lines = vec!["go: downloading example.test/module v1.0.0".to_owned()];
    for (test, output, end) in tests {
        lines.extend([event("run", test, ""), event("output", test, &format!("{output}\n")), event(end, test, "")]);
    }
    lines.push(event("fail", "", ""));
    lines.join("\n")
}

#[test]
fn a_ginkgo_report_gives_the_failed_spec_its_cause_its_line_and_its_time_in_utc() {
    for text in saved_forms(&ginkgo_report(DISK_FULL)) {
        let report = diagnose_text(&text);
        assert_eq!((causes(&report), counts(&report)), (vec!["HostDiskFull"], [1, 1]));
        assert_eq!(report["tests"][0]["name"], "[It] upgrades");
        assert_eq!(report["tests"][0]["time"], "2026-03-04T05:10:00Z");
        assert!(cited_line(&report, &text).contains("\"Failure\""));
    }
}

#[test]
fn a_ginkgo_report_that_is_cut_off_fails_the_run() {
    let whole = ginkgo_report("Boom");
    let text = &whole[..whole.find("upgrades").unwrap()];
    assert_eq!(piped(&["diagnose", "--fail-on", "any", "-"], text.as_bytes()).status.code(), Some(1));
    assert!(texts(&diagnose_text(text)["coverage"]["gaps"]).iter().any(|gap| gap.contains("cut off")));
}

#[test]
fn only_a_go_tests_own_output_explains_it() {
    let events = go_events(&[("TestA", DISK_FULL, "pass"), ("TestB", "    b_test.go:7: got 1, want 2", "fail")]);
    for text in saved_forms(&events) {
        let report = diagnose_text(&text);
        assert_eq!((causes(&report), counts(&report)), (vec!["Undetermined"], [1, 1]));
        assert!(cited_line(&report, &text).contains("got 1, want 2") && !report.to_string().contains(DISK_FULL));
    }
    assert_eq!(causes(&diagnose_text(&go_events(&[("TestA", DISK_FULL, "fail")]))), ["HostDiskFull"]);
}

#[test]
fn a_suite_that_is_reported_in_three_formats_counts_once() {
    let folder = tempfile::tempdir().unwrap();
    let failure = Some((String::new(), String::new(), "Boom".to_owned()));
    let specs = [
        Spec { name: "[It] installs".into(), ..Spec::default() },
        Spec { name: "[It] upgrades".into(), failure, ..Spec::default() },
    ];
    let console = "[FAILED] Boom\nIn [It] at: a.go:1\nFAIL! -- 1 Passed | 1 Failed | 0 Pending | 0 Skipped";
    put(folder.path(), "go-test.json", go_events(&[("TestE2E", console, "fail")]));
    assert_eq!(counts(&diagnose(&folder)), [0, 1]);
    for (path, content) in [("report.json", ginkgo_report("Boom")), ("junit.xml", junit(&specs))] {
        put(folder.path(), path, content);
        let report = diagnose(&folder);
        assert_eq!(counts(&report), [1, 1], "{path}");
        assert_eq!(report["tests"][0]["log"]["path"], path);
    }
}

#[test]
fn a_remote_runs_json_report_is_fetched_although_its_junit_report_has_no_failure() {
    let (root, cache) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let artifacts = root.path().join("bucket/logs/job/1/artifacts");
    put(&artifacts, "junit.xml", junit(&[Spec { name: "lint".into(), ..Spec::default() }]));
    put(&artifacts, "report.json", ginkgo_report(DISK_FULL));
    let server = StandIn::serve(root.path(), Faults::default());
    let mut command = deflake(&["diagnose", "-o", "json", &format!("{}/view/gs/bucket/logs/job/1", server.url())]);
    assert_eq!(causes(&json(command.env("DEFLAKE_CACHE", cache.path()).output().unwrap())), ["HostDiskFull"]);
}

#[test]
fn a_described_cluster_is_explained_by_its_deepest_row_that_is_not_ready() {
    let coloured = TABLE.replace("False", "\x1b[31mFalse\x1b[0m");
    for text in saved_forms(&format!("```\n$ clusterctl describe cluster c1\n{coloured}```\n")) {
        let report = diagnose_text(&text).to_string();
        assert!(report.contains("Machine cp-x7k2p is not ready: BootstrapFailed: 0 of 2 completed"), "{report}");
    }
    assert!(causes(&diagnose_text(&TABLE.replace("False", "True "))).is_empty());
}

#[test]
fn log_patterns_match_the_messages_of_a_described_cluster() {
    assert!(causes(&diagnose_text(&TABLE.replace("0 of 2 completed", DISK_FULL))).contains(&"HostDiskFull"));
}
