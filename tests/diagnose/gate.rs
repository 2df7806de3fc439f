//! The verdict, and what `--fail-on` does with it.

use std::path::Path;

use serde_json::json;

use crate::specs::{CAPD_LOG, klog, run, spec};
use harness::runs::*;

const DISK_FULL: &str = "write /var/lib/docker/x: no space left on device";
const PASSING: &str = r#"<testsuite name="unit"><testcase name="a"/></testsuite>"#;

/// The verdict, and whether the gate that the README shows trips.
#[track_caller]
pub fn judged(path: impl AsRef<Path>) -> (String, bool) {
    let output = deflake(&["diagnose", "-o", "json", "--fail-on", "product,test"]).arg(path.as_ref()).output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    (report["verdict"].as_str().unwrap_or_default().into(), output.status.code() == Some(1))
}

#[track_caller]
fn expect(path: impl AsRef<Path>, verdict: &str, trips: bool) {
    assert_eq!(judged(&path), (verdict.into(), trips), "{:#}", diagnose(&path));
}

fn panic_in(file: &str) -> String {
    format!(
        "\"Observed a panic\" controller=\"cart\" panic=\"nil map\" stacktrace=<\n\tgoroutine 7 [running]:\n\
         \t\t/usr/local/go/src/runtime/panic.go:787 +0x132\n\t\t/workspace/controller/{file}:88 +0x1d\n >"
    )
}

#[test]
fn only_the_environments_failures_pass_the_gate() {
    expect(run(&[spec("a", "")], &[]), "Passed", false);
    expect(run(&[spec("a", DISK_FULL)], &[]), "Environment", false);
    expect(run(&[spec("a", "Expected 2 to equal 3")], &[]), "Failed", true);
    expect(run(&[spec("a", DISK_FULL), spec("b", "Expected 2 to equal 3")], &[]), "Failed", true);
}

#[test]
fn results_that_cannot_be_read_never_pass_and_are_not_hidden_by_a_fault_of_the_environment() {
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_dir_all(".", run(&[spec("b", "")], &[])).unwrap();
    let whole = archive.into_inner().unwrap();
    for (name, content) in [
        ("junit.2.xml", vec![0; 4096]),
        ("junit.2.xml", b"<testsuites><testsu".to_vec()),
        ("report.json", br#"[{"Suite"#.to_vec()),
        ("finished.json", br#"{"passed": fa"#.to_vec()),
        ("more.tar", whole[..whole.len() - 1024].to_vec()),
        ("more.zip", b"PK\x03\x04".to_vec()),
    ] {
        for (failure, verdict) in [("", "Unknown"), (DISK_FULL, "Failed")] {
            let folder = run(&[spec("a", failure)], &[]);
            put(folder.path(), name, &content);
            expect(&folder, verdict, true);
        }
    }
    // A node's log holds no results, and other XML is no report.
    let folder = run(
        &[spec("a", "")],
        &[
            ("coverage.xml", String::new()),
            ("report.xml", "<coverage/>".into()),
            ("e2e-config.json", "// A comment\n{}".into()),
        ],
    );
    put(folder.path(), "clusters/c/machines/m/kubelet.log.gz", b"\x1f\x8b");
    expect(folder, "Passed", false);
}

#[test]
fn results_over_the_size_limit_do_not_pass() {
    let folder = run(&[spec("a", "")], &[("junit.2.xml", format!("<testsuite>{}", " ".repeat(9000)))]);
    std::fs::File::options().append(true).open(folder.path().join("junit.2.xml")).unwrap().set_len(129 << 20).unwrap();
    expect(folder, "Unknown", true);
}

#[test]
fn a_suites_files_with_no_results_do_not_pass() {
    expect(run(&[], &[(CAPD_LOG, klog(&[]))]), "Unknown", true);
    expect(run(&[], &[("a.log", klog(&[])), ("b.log", klog(&[]))]), "Unknown", false);
}

#[test]
fn the_folders_above_a_run_do_not_hide_it() {
    for parents in ["repository", "repository/shop/_artifacts", "containers", "pods/a_b_c/d", "clusters/c/metrics"] {
        let folder = run(&[], &[(&format!("{parents}/junit.xml"), junit(&[spec("a", "Boom")])), ("a.log", klog(&[]))]);
        expect(folder.path().join(parents), "Failed", true);
        expect(folder, "Failed", true);
    }
}

#[test]
fn a_log_that_prints_a_manifest_is_read_to_its_end() {
    let manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: settings\ndata:\n  size: large\n---\n";
    for log in
        [format!("+ cat settings.yaml\n{manifest}error: {DISK_FULL}\n"), format!("{manifest}+ make\ncp: {DISK_FULL}\n")]
    {
        let report = json(piped(&["diagnose", "-o", "json", "-"], log.as_bytes()));
        assert_eq!(
            (causes(&report), &report["items"][0]["status"]["chain"][0]["log"]["line"]),
            (vec!["HostDiskFull"], &json!(9))
        );
    }
}

#[test]
fn a_full_disk_in_one_test_hides_no_other_failure() {
    let event = |action: &str, output: &str| {
        json!({"Action": action, "Package": "p", "Test": "TestCart", "Output": output}).to_string() + "\n"
    };
    let events = |outputs: &[&str]| {
        let printed: String = outputs.iter().map(|output| event("output", output)).collect();
        format!("{}{printed}{}{}\n", event("run", ""), event("fail", ""), json!({"Action": "fail", "Package": "p"}))
    };
    let other_suite = events(&[
        "  [FAILED] The cart is empty\n",
        "  In [It] at: a.go:1\n",
        "FAIL! -- 0 Passed | 1 Failed | 0 Pending | 0 Skipped\n",
    ]);
    let report = diagnose(run(&[spec("a", DISK_FULL)], &[("unit.json", other_suite)]));
    assert_eq!(report["tests"].as_array().unwrap().len(), 2, "{report:#}");

    let in_clean_up = events(&[
        "    cart_test.go:10: got 2 items, want 3\n",
        &format!("    cart_test.go:40: saving logs: {DISK_FULL}\n"),
    ]);
    expect(run(&[], &[("unit.json", in_clean_up)]), "Failed", true);
    let timed_out = "{\"component\":\"entrypoint\",\"msg\":\"Process did not finish before 2h0m0s timeout\"}\n";
    let report = diagnose(run(&[spec("a", DISK_FULL)], &[("build-log.txt", timed_out.into())]));
    assert_eq!((causes(&report), &report["verdict"]), (vec!["HostDiskFull", "JobTimedOut"], &json!("Failed")));
}

#[test]
fn a_test_is_flaky_only_if_a_retry_passed() {
    let (passed, failed) = (r#"<testcase name="a"/>"#, r#"<testcase name="a"><failure>Boom</failure></testcase>"#);
    let twins = r#"<testcase name="[It] a" status="failed"><failure>Boom</failure></testcase><testcase name="[It] a" status="passed"/>"#;
    for (cases, verdict) in [
        ([passed, failed].concat(), "Failed"),
        (twins.into(), "Failed"),
        ([failed, passed].concat(), "Failed"),
        ([failed, r#"<testcase name="b"/>"#, passed].concat(), "Passed"),
    ] {
        expect(run(&[], &[("junit.xml", format!("<testsuite>{cases}</testsuite>"))]), verdict, verdict == "Failed");
    }
}

#[test]
fn each_panic_and_race_is_reported_although_every_test_passed() {
    let panics = klog(&[
        ("05:10:00", &panic_in("cart.go")),
        ("05:10:01", &panic_in("till.go")),
        ("05:10:02", &panic_in("cart.go")),
    ]);
    let crash = "I0304 05:00:00.000000 1 main.go:1] Starting\npanic: assignment to entry in nil map\n\ngoroutine 1 [running]:\n";
    let race = r#"<testsuite><testcase name="a"><system-err>WARNING: DATA RACE</system-err></testcase></testsuite>"#;
    for (file, expected) in [
        ((CAPD_LOG, panics), &["ControllerPanic"; 2][..]),
        ((CAPD_LOG, crash.into()), &["ControllerPanic"]),
        (("junit.2.xml", race.into()), &["DataRace"]),
    ] {
        let folder = run(&[], &[("junit.xml", PASSING.into()), file]);
        assert_eq!(causes(&diagnose(&folder)), expected);
        expect(folder, "Failed", true);
    }
}

#[test]
fn a_stack_trace_does_not_hide_the_error_that_ends_a_log() {
    let trace = "example.com/shop.(*Cart).Start\n\t/src/shop/cart.go:203\n".repeat(6);
    let log =
        format!("2026-03-04T05:00:00Z\tERROR\tCould not start\t{{\"error\": \"no kind Cart is registered\"}}\n{trace}");
    let report = diagnose(run(&[], &[("manager.log", log)]));
    assert!(
        report["items"][0]["status"]["evidence"][0]["message"].as_str().unwrap().contains("no kind Cart"),
        "{report:#}"
    );
}

#[test]
fn a_files_name_cannot_start_a_workflow_command() {
    let folder = run(&[spec("a", "")], &[("::error::a.yaml", "kind: Pod\nmetadata: [\n".into())]);
    let text = stdout(deflake(&["diagnose"]).arg(folder.path()).output().unwrap());
    assert!(text.contains("a.yaml") && text.lines().all(|line| !line.trim_start().starts_with("::")), "{text}");
}
