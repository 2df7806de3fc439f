//! Runs from GitHub Actions, and the annotations for it.

use std::path::Path;

use serde_json::json;

use crate::specs::{run, spec};
use harness::runs::*;

const LOG: &str = "2026-03-04T05:00:00.0000000Z === RUN   TestPlum
2026-03-04T05:00:01.0000000Z     plum_test.go:7: the plum is sour
2026-03-04T05:00:01.0000000Z --- FAIL: TestPlum (1.00s)
2026-03-04T05:00:01.0000000Z FAIL
2026-03-04T05:00:02.0000000Z ##[error]Process completed with exit code 1.
";
const JUNIT: &str =
    r#"<testsuite><testcase name="TestPlum"><failure message="the plum is sour"/></testcase></testsuite>"#;

fn triage_headline(paths: &[&Path]) -> String {
    stdout(deflake(&["triage"]).args(paths).output().unwrap()).lines().next().unwrap().into()
}

#[test]
fn a_runs_log_and_its_artifacts_are_one_run_as_the_website_and_gh_save_them() {
    for (log, artifact) in [("logs_1/0_e2e.txt", "results/junit.xml"), ("run.log", "results/junit.xml")] {
        let folder = tempfile::tempdir().unwrap();
        for run in ["1", "2"] {
            put(folder.path(), &format!("{run}/{log}"), LOG);
            put(folder.path(), &format!("{run}/{artifact}"), JUNIT);
        }
        assert!(triage_headline(&[folder.path()]).starts_with("2 of 2 runs failed, in 1 group"), "{log}");
        assert!(triage_headline(&[&folder.path().join("1")]).starts_with("1 of 1 run failed"), "{log}");
    }
}

#[test]
fn a_lost_runner_is_worth_a_retry_unless_a_test_had_failed() {
    let lost = "2026-03-04T05:00:03.0000000Z ##[error]The runner has received a shutdown signal.\n";
    for (before, verdict) in [("", "Environment"), (LOG, "Failed")] {
        let report = json(piped(&["diagnose", "-o", "json", "-"], format!("{before}{lost}").as_bytes()));
        assert_eq!(report["verdict"], verdict);
    }
}

#[test]
fn an_annotation_is_at_the_failing_line_and_its_text_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    let failure =
        "[FAILED] 100% sour\n::stop-commands::x\nIn [It] at: /src/shop/test/plum.go:7 @ 03/04/26 05:20:00.000";
    put(
        folder.path(),
        "junit.xml",
        format!(
            r#"<testsuite><testcase name="[It] a, b: c"><failure type="failed">{failure}</failure></testcase></testsuite>"#
        ),
    );
    let text = stdout(
        deflake(&["diagnose", "-o", "github"])
            .arg(folder.path())
            .env("GITHUB_WORKSPACE", "/src/shop")
            .output()
            .unwrap(),
    );
    let [_verdict, annotation] = text.lines().collect::<Vec<_>>()[..] else { panic!("{text}") };
    assert!(annotation.starts_with("::error file=test/plum.go,line=7,title=a%2C b%3A c::100%25 sour"), "{text}");
}

#[test]
fn red_runs_in_the_baseline_say_which_failures_are_new() {
    let red = run(&[spec("a", "The plum is sour"), spec("b", "The pear is hard"), spec("c", "The fig is dry")], &[]);
    let main = run(&[spec("a", "The plum is sour"), spec("b", "The pear is missing")], &[]);
    let compare = |format| {
        stdout(deflake(&["diagnose", "-o", format, "--baseline"]).args([main.path(), red.path()]).output().unwrap())
    };
    let report: serde_json::Value = serde_json::from_str(&compare("json")).unwrap();
    assert_eq!(report["tests"][0]["baseline"], json!({"runs": 1, "sameFailure": 1}));
    let text = compare("text");
    for line in [
        "  a (also in 1 of 1 baseline run): ",
        "  b (new: not in 1 baseline run): ",
        "  c (no baseline run has this test): ",
    ] {
        assert!(text.contains(line), "{text}");
    }
}
