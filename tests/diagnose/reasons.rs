//! Words alone name no cause, and the reason leads whether or not a cause is named.

use serde_json::{Value, json};

use crate::specs::{CAPD_LOG, NO_NODES, klog, run, spec};
use harness::runs::*;
use harness::text;

const THROTTLED: &str = "Error response from daemon: toomanyrequests: You have reached your pull rate limit";
const DISK_FULL: &str = "write /var/lib/docker/a: no space left on device";

fn pasted(paste: &str) -> Value {
    json(piped(&["diagnose", "-o", "json", "-"], paste.as_bytes()))
}

fn summary(report: &Value) -> &str {
    text(&report["items"][0]["status"]["summary"])
}

/// Ginkgo's console output for one failed spec.
fn ginkgo(name: &str, failure: &str) -> String {
    format!(
        "• [FAILED] [1.000 seconds]\nOrchard [It] {name}\n/src/a_test.go:1\n\n  [FAILED] {}\n  In [It] at: /src/a_test.go:9 @ 03/04/26 05:20:00.000\n",
        failure.replace('\n', "\n  ")
    )
}

#[test]
fn words_that_a_test_expects_or_is_named_after_and_errors_that_it_got_over_name_no_cause() {
    let miscounted = "Expected\n    <int>: 2\nto equal\n    <int>: 3";
    assert_eq!(causes(&pasted(&ginkgo("ripens", DISK_FULL))), ["HostDiskFull"]);
    for paste in [
        ginkgo("ripens", &format!("Expected\n    <string>: ripe\nto contain substring\n    <string>: {DISK_FULL}")),
        ginkgo(&format!("reports {DISK_FULL}"), miscounted),
        format!("--- FAIL: TestRipen (0.00s)\n    a_test.go:9: Ripen() error = <nil>, want {DISK_FULL}\nFAIL\n"),
        format!(
            "=== RUN   TestA\n    a_test.go:3: {THROTTLED}\n--- PASS: TestA (0.00s)\n=== RUN   TestB\n    a_test.go:9: got 2, want 3\n--- FAIL: TestB (0.00s)\nFAIL\n"
        ),
        format!(
            "+ docker pull plum\n{THROTTLED}\n+ docker pull plum\n+ go test ./e2e\nRunning Suite: e2e - /src\n{}",
            ginkgo("ripens", miscounted)
        ),
    ] {
        assert_eq!(causes(&pasted(&paste)), ["Undetermined"], "{paste}");
    }
}

#[test]
fn a_fault_that_may_be_the_products_own_is_not_the_environments() {
    let webhook = r#"failed calling webhook "a.test": Post "https://a.ns.svc:443/": x509: certificate is valid for b.ns.svc, not a.ns.svc"#;
    for error in [
        "write /data/journal: no space left on device",
        "GET http://registry.ns.svc:5000/v2/: toomanyrequests",
        webhook,
    ] {
        let report = pasted(&ginkgo("ripens", &format!("Expected success, but got an error:\n    {error}")));
        assert_eq!((causes(&report), text(&report["verdict"])), (vec!["Undetermined"], "Failed"), "{error}");
        assert!(summary(&report).contains(error), "{}", summary(&report));
    }
}

#[test]
fn an_error_is_the_reason_although_it_is_rare_or_follows_thousands_of_others() {
    let own = r#""Reconciler error" err="the plum is unripe" Cluster="a-ns/a-c1""#;
    let word =
        |number: u32| number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'g')).collect::<String>();
    let others: Vec<_> = (0..5000).map(|number| format!(r#""Cannot weigh" err="{} is off""#, word(number))).collect();
    let lines = others.iter().map(|other| ("05:01:00", other.as_str()));
    let log = klog(&lines.chain(["05:14:30", "05:16:30", "05:18:30"].map(|time| (time, own))).collect::<Vec<_>>());
    assert!(summary(&diagnose(run(&[spec("a", NO_NODES)], &[(CAPD_LOG, log)]))).contains("the plum is unripe"));
}

#[test]
fn a_dumped_custom_resource_gives_its_reason() {
    let ready = json!({"type": "Ready", "status": "False", "reason": "Failed", "message": "Secret crate not found"});
    let metadata = json!({"namespace": "ns", "name": "a"});
    let plum = json!({"apiVersion": "orchard.test/v1", "kind": "Plum", "metadata": metadata, "status": {"conditions": [ready]}});
    assert_eq!(
        summary(&pasted(&plum.to_string())),
        "Plum ns/a is not ready: Ready is False: Failed: Secret crate not found."
    );
}

#[test]
fn a_rule_matches_through_escaped_quotes_and_a_match_that_is_not_connected_is_explained() {
    let error = |keys: &str| klog(&[("05:19:55", &format!(r#""Reconciler error" err="crate \"oak\" is lost"{keys}"#))]);
    let rules = run(
        &[],
        &[("rules.yaml", r#"rules: [{cause: CrateLost, origin: Test, pattern: 'crate "\w+" is lost'}]"#.into())],
    );
    for (keys, cause, rejected) in [(r#" Cluster="a-ns/a-c1""#, "CrateLost", 0), ("", "Undetermined", 1)] {
        let folder = run(&[spec("a", NO_NODES)], &[(CAPD_LOG, error(keys))]);
        let mut command = deflake(&["diagnose", "-o", "json", "--rules"]);
        let report = json(command.arg(rules.path().join("rules.yaml")).arg(folder.path()).output().unwrap());
        assert_eq!((causes(&report), texts(&report["tests"][0]["rejected"]).len()), (vec![cause], rejected));
    }
}

#[test]
fn a_node_that_is_not_ready_leads_to_the_daemon_set_that_cannot_create_its_pod() {
    let ready = json!({"type": "Ready", "status": "False", "message": "plugin returns error: it is not initialized"});
    let node =
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "m"}, "status": {"conditions": [ready]}});
    let event = json!({
    "apiVersion": "v1", "kind": "Event", "metadata": {"namespace": "kube-system", "name": "e"}, "type": "Warning", "reason": "FailedCreate",
    "involvedObject": {"apiVersion": "apps/v1", "kind": "DaemonSet", "namespace": "kube-system", "name": "net"},
    "message": "no account plum", "count": 9, "firstTimestamp": "2026-03-04T05:10:00Z", "lastTimestamp": "2026-03-04T05:19:55Z",
    });
    let files = [
        ("clusters/a-c1/resources/Node/m.yaml", node.to_string()),
        ("clusters/a-c1/resources/kube-system/Event/e.yaml", event.to_string()),
    ];
    assert_eq!(summary(&diagnose(run(&[spec("a", NO_NODES)], &files))), "DaemonSet kube-system/net: no account plum.");
}
