//! The evidence on failures whose cause no rule knows.

use serde_json::{Value, json};

use crate::specs::{CAPD_LOG, NO_NODES, klog, run, spec};
use harness::runs::*;

fn evidence(report: &Value) -> Vec<&str> {
    let items = report["items"][0]["status"]["evidence"].as_array().unwrap();
    items.iter().map(|item| item["message"].as_str().unwrap()).collect()
}

#[test]
fn a_failure_gets_its_own_clusters_errors_and_no_candidate_without_evidence() {
    let error = |spec: &str, what: &str| format!(r#""Reconciler error" err="{what}" Cluster="{spec}-ns/{spec}-c1""#);
    let (own, other) = (error("red", "the plum is unripe"), error("green", "the pear is bruised"));
    let log = klog(&[("05:19:10", &own), ("05:19:20", &other), ("05:19:55", &own), ("05:19:56", &other)]);
    let report = diagnose(run(&[spec("red", NO_NODES), spec("green", "")], &[(CAPD_LOG, log)]));
    assert_eq!(evidence(&report)[0], "Pod capd-system/capd-1: the plum is unripe (2 times in 45 s)");
    assert!(!report.to_string().contains("pear"));
    assert_eq!(report["items"][0]["status"]["candidates"], Value::Null);
}

#[test]
fn what_a_retry_of_kubeadm_finds_is_named_only_if_no_attempt_failed_before() {
    let attempt = |error: &str| {
        format!(
            "\"Reconciler error\" err=<\n\tfailed to exec DockerMachine bootstrap\n\t{error}\n > namespace=\"red-ns\" Cluster=\"red-ns/red-c1\""
        )
    };
    let first = attempt("error execution phase wait-control-plane: gave up");
    let retry = attempt("[ERROR FileAvailable--etc-kubernetes-kubelet.conf]: it already exists");
    for (attempts, expected) in [
        (vec![("05:19:50", &*retry)], "NodeBootstrapRace"),
        (vec![("05:19:10", &*first), ("05:19:50", &*retry)], "Undetermined"),
    ] {
        assert_eq!(causes(&diagnose(run(&[spec("red", NO_NODES)], &[(CAPD_LOG, klog(&attempts))]))), [expected]);
    }
}

#[test]
fn a_services_exit_is_read_through_the_headers_of_dockers_stream() {
    let journal = "Mar 04 05:19:50 m1 plumd[7]: plumd: cannot \x01\0\0\0\0\0\x10\0open its socket\n\
                   Mar 04 05:19:50 m1 systemd[1]: plumd.service: Main process exited, code=exited, status=3/NOTIMPLEMENTED\n";
    let report =
        diagnose(run(&[spec("red", NO_NODES)], &[("clusters/red-c1/machines/m1/journal.log", journal.into())]));
    let expected = "plumd.service on Node m1 exits with status 3/NOTIMPLEMENTED: plumd: cannot open its socket";
    assert_eq!(evidence(&report)[0], expected);
}

#[test]
fn a_crash_loop_gives_its_exit_code_and_the_last_line_of_its_log() {
    let exited = json!({"exitCode": 2, "finishedAt": "2026-03-04T05:20:00Z"});
    let waiting = json!({"reason": "CrashLoopBackOff", "message": "back-off 5m0s"});
    let status = json!({
        "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": "2026-03-04T05:00:00Z"}],
        "containerStatuses": [{"name": "app", "restartCount": 5, "state": {"waiting": waiting}, "lastState": {"terminated": exited}}],
    });
    let metadata = json!({"namespace": "shop", "name": "till", "creationTimestamp": "2026-03-04T05:00:00Z"});
    let files = [
        ("pod.json", json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": status}).to_string()),
        ("n1/containers/till_shop_app-1.log", "2026-03-04T05:20:00Z stderr F Error: no price list\n".into()),
    ];
    let report = diagnose(run(&[], &files));
    assert_eq!(
        evidence(&report),
        ["Container app of Pod shop/till exits with code 2: Error: no price list (5 restarts)"]
    );
}

#[test]
fn a_paste_that_reports_a_failure_is_quoted_however_it_was_saved() {
    let paste = "+ ./ripen.sh\nripening 3 plums\n\nError: plum 2 is a pear\nmake: *** [ripen] Error 1\n";
    for saved in [paste.to_owned(), format!("\u{feff}{}", paste.replace('\n', "\r\n"))] {
        let report = json(piped(&["diagnose", "-o", "json", "-"], saved.as_bytes()));
        assert_eq!(causes(&report), ["Undetermined"]);
        assert_eq!(evidence(&report), ["Error: plum 2 is a pear", "make: *** [ripen] Error 1", "+ ./ripen.sh"]);
    }
}
