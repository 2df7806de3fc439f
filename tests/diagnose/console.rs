//! A runner's console output gives the same results as its report would.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::specs::{run, spec};
use harness::runs::*;

fn sample(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/fuzz/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn report_on(text: &str) -> Value {
    json(piped(&["diagnose", "-o", "json", "-"], text.as_bytes()))
}

/// Each failed test as `NAME | ASSERTION | STEP | MESSAGE`.
fn failures(report: &Value) -> Vec<String> {
    let describe = |test: &Value| {
        let item = report["items"]
            .as_array()
            .unwrap()
            .iter()
            .find(|item| item["metadata"]["name"] == test["diagnosis"])
            .unwrap();
        let step = item["status"]["evidence"].as_array().into_iter().flatten().find(|it| it["kind"] == "Step");
        let parts =
            [&test["name"], &test["location"], step.map_or(&Value::Null, |step| &step["message"]), &test["failure"]];
        parts.map(|part| part.as_str().unwrap_or("-")).join(" | ")
    };
    report["tests"].as_array().into_iter().flatten().map(describe).collect()
}

#[test]
fn each_runner_gives_every_failed_test_with_its_assertion_and_step_behind_any_prefixes() {
    let of_go = ["TestCart/full | cart_test.go:57 | - | cart_test.go:57: got 2 items, want 3"];
    for (name, expected) in [
        (
            "ginkgo-console.txt",
            &[
                r#"[It] Cart holds three items | /src/e2e/cart_test.go:31 | adding the items | Timed out after 60.001s. Expected [ "plum", ] to have length 3"#,
                "[It] Till gives change | /src/e2e/till_test.go:12 | - | The drawer is shut",
            ][..],
        ),
        ("go-test-console.txt", &of_go),
        ("gotestsum.txt", &of_go),
        ("kuttl-console.txt", &["kuttl/harness/cart | ", r" | 1-fill | ", r#""c1" not found"#]),
        (
            "chainsaw-console.txt",
            &[
                "chainsaw/cart | - | fill | ASSERT shop.example.com/v1/Cart @ chainsaw-tidy-newt/c1",
                "status.items: Invalid value: 2",
            ],
        ),
        ("kuttl-report.json", &[r#"cart | - | 1-fill | failed in step 1-fill carts.shop.example.com "c1" not found"#]),
    ] {
        for prefix in ["", "2026-03-04T05:00:00.0000000Z ", "e2e\tRun the suite\t2026-03-04T05:00:00.0000000Z "] {
            let text = sample(name).lines().fold(String::new(), |text, line| text + prefix + line + "\r\n");
            let found = failures(&report_on(&text));
            assert_eq!(found.len(), if name.starts_with("ginkgo") { 2 } else { 1 }, "{name}: {found:#?}");
            for part in expected {
                assert!(found.iter().any(|failure| failure.contains(part)), "{name} after {prefix:?}: {found:#?}");
            }
        }
    }
}

#[test]
fn a_spec_that_is_in_the_log_and_in_junit_counts_once() {
    let junit = junit(&[Spec { name: "[It] Till gives change".into(), ..spec("a", "The drawer is shut") }]);
    let report = diagnose(run(&[], &[("build-log.txt", sample("ginkgo-console.txt")), ("artifacts/junit.xml", junit)]));
    assert_eq!(failures(&report).len(), 2, "{report:#}");
}

#[test]
fn a_log_that_ends_in_a_pass_gets_no_diagnosis_for_the_errors_on_its_way() {
    let noise = "    cart_test.go:9: error: write /x: no space left on device, as the test expects\n";
    for log in [
        format!("=== RUN   TestCart\n{noise}--- PASS: TestCart (0.00s)\nPASS\nok  \texample.com/shop\t0.012s\n"),
        format!("Running Suite: Shop - /src\n{noise}SUCCESS! -- 3 Passed | 0 Failed | 0 Pending | 0 Skipped\nPASS\n"),
        format!("{noise}+ EXIT_VALUE=0\nError: container 0a1b has dependent containers\n"),
    ] {
        let report = report_on(&log);
        assert_eq!((causes(&report), &report["verdict"]), (vec![], &json!("Passed")), "{log}");
    }
}

#[test]
fn a_log_that_stops_before_its_totals_or_fails_after_them_does_not_pass() {
    let start = "Running Suite: Shop - /src\n------------------------------\n• [1.000 seconds]\nCart is emptied\n/src/cart_test.go:9\n";
    assert_eq!(report_on(start)["verdict"], "Unknown");
    let passed = format!("{start}SUCCESS! -- 1 Passed | 0 Failed | 0 Pending | 0 Skipped\n");
    for ending in
        ["make: *** [Makefile:9: e2e] Error 1", "+ EXIT_VALUE=2", "##[error]Process completed with exit code 1."]
    {
        assert_eq!(report_on(&format!("{passed}{ending}\n"))["verdict"], "Failed", "{ending}");
    }
}

#[test]
fn a_subtest_of_any_depth_is_read_in_little_memory() {
    let name = format!("TestDeep{}", "/a".repeat(50_000));
    let events = ["run", "fail"].iter().fold(String::new(), |mut events, action| {
        let _ = writeln!(events, "{}", json!({"Action": action, "Package": "p", "Test": name}));
        events
    });
    let folder = run(&[], &[("unit.json", format!("{}\n{events}", json!({"Action": "start", "Package": "p"})))]);
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", r#"ulimit -d 600000; exec "$0" diagnose -o json "$1""#, env!("CARGO_BIN_EXE_deflake")]);
    assert_eq!(json(limited.arg(folder.path()).env("RAYON_NUM_THREADS", "1").output().unwrap())["verdict"], "Failed");
}

#[test]
fn a_package_that_passed_hides_nothing_that_fails_later_or_in_another_log() {
    let passed = "ok  \texample.com/shop\t0.012s\n";
    for later in [
        r#"{"component":"entrypoint","level":"error","msg":"Process did not finish before 2h0m0s timeout"}"#,
        "#12 3.45 --- FAIL: TestCart (0.00s)",
        "    FAIL! -- 1 Passed | 1 Failed | 0 Pending | 0 Skipped",
        "FAILED tests/test_cart.py::test_full - assert 2 == 3",
        "Finished: FAILURE",
        "##[error]Final attempt failed\nCleaning up orphan processes",
    ] {
        assert_eq!(report_on(&format!("{passed}{later}\n"))["verdict"], "Failed", "{later}");
    }
    let logs = [("unit.txt", passed.into()), ("e2e.txt", "make: *** [Makefile:3: e2e] Error 1\n".into())];
    assert_eq!(diagnose(run(&[], &logs))["verdict"], "Failed");
    for teardown in
        ["E0304 05:00:00.000000 1 a.go:1] error: context canceled", "ERROR: No files to upload\nJob succeeded"]
    {
        assert_eq!(report_on(&format!("{passed}{teardown}\n"))["verdict"], "Passed", "{teardown}");
    }
}

#[test]
fn tests_of_one_name_that_fail_differently_are_all_listed() {
    let failing = |message: &str| {
        format!("--- FAIL: TestCart (0.00s)\n    cart_test.go:9: {message}\nFAIL\nFAIL\texample.com/shop\t0.1s\n")
    };
    let shards = [("1.log", failing("no space left on device")), ("2.log", failing("got 2 items"))];
    assert_eq!(failures(&diagnose(run(&[], &shards))).len(), 2);

    let summary = "PASS a.TestCart (re-run 1) (0.00s)\n=== Failed\n=== FAIL: a TestCart (0.00s)\n=== FAIL: b TestCart (0.00s)\n\
                   DONE 2 runs, 4 tests, 3 failures in 0.3s\n";
    assert_eq!(report_on(summary)["verdict"], "Failed");
}

#[test]
fn a_go_test_fails_in_the_same_words_in_junit_as_on_the_console() {
    let output = "=== RUN   TestCart/full\n    cart_test.go:57: got 2 items, want 3\n--- FAIL: TestCart/full (0.00s)\n";
    let junit = format!(
        r#"<testsuite><testcase name="TestCart/full"><failure message="Failed">{output}</failure></testcase></testsuite>"#
    );
    assert_eq!(failures(&report_on(&junit)), failures(&report_on(&sample("go-test-console.txt"))));
}
