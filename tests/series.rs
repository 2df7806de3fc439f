//! `deflake repeat`, `deflake reproduce` and plans, with no Docker. `make e2e-races` has real races.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::fs;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

const PLAN: &str = "deflakePlan: 1\nperturbations:\n  - when: {kind: Machine}\n    do: refuse\n";
/// Leaves the example run as its artifacts in its second and third runs.
const FLAKY_SUITE: &str = r#"echo >>count; case $(wc -l <count) in 2|3) cp -R "$EXAMPLE/." "$ARTIFACTS"; exit 1; esac"#;
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/run");

fn deflake(folder: &TempDir, words: &str, script: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_deflake"));
    command.args(words.split(' ')).args(["--", "sh", "-c", script]).current_dir(folder);
    command.env("DOCKER_HOST", "unix:///nonexistent/docker.sock").env("EXAMPLE", EXAMPLE);
    command
}

/// The exit status, stdout and stderr.
fn run(folder: &TempDir, words: &str, script: &str) -> (i32, String, String) {
    let output = deflake(folder, words, script).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn repeat_groups_the_failures_and_says_how_many_passes_it_takes() {
    let folder = TempDir::new().unwrap();
    let (status, json, _) = run(&folder, "repeat --runs 4 --was 1/30 -o json", FLAKY_SUITE);
    let report: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json!([status, report["runs"], report["failed"], report["runsNeeded"]]), json!([1, 4, 2, 89]));
    let [group] = &report["groups"].as_array().unwrap()[..] else { panic!("{json}") };
    assert_eq!(
        json!([group["cause"], group["runs"]]),
        json!(["ImageGarbageCollected", ["deflake-repeat/run-002", "deflake-repeat/run-003"]])
    );

    let (status, text, _) = run(&folder, "repeat --runs 2 --was 1/2", FLAKY_SUITE);
    assert_eq!(status, 0);
    assert!(text.starts_with("0 of 2 runs failed\n") && text.contains("takes 5 passes in a row, so 3 more"), "{text}");
    assert!(folder.path().join("deflake-repeat/run-006").exists(), "the earlier runs are kept");
}

#[test]
fn a_failure_with_no_results_is_counted_and_grouped() {
    let folder = TempDir::new().unwrap();
    let (status, json, _) = run(&folder, "repeat --runs 2 -o json", "echo 'Error: no plum'; exit 3");
    let report: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json!([status, report["failed"], report["groups"].as_array().unwrap().len()]), json!([1, 2, 1]));
    assert!(report["groups"][0]["example"]["status"]["summary"].to_string().contains("no plum"), "{json}");

    // This is how `reproduce` compares a run with a red one that had no deflake.
    let first = folder.path().join("deflake-repeat/run-001");
    fs::remove_dir_all(first.join("artifacts/deflake")).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_deflake")).arg("diagnose").arg(first).output().unwrap();
    assert!(String::from_utf8(output.stdout).unwrap().contains("Undetermined: Error: no plum"));
}

#[test]
fn a_pass_under_a_plan_that_never_fired_proves_nothing() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("plan"), PLAN).unwrap();
    let (status, text, _) = run(&folder, "repeat --runs 1 --was 5/5 --perturb plan", "true");
    assert!(status == 0 && text.contains("never fired") && text.contains("does not yet show"), "{text}");
}

#[test]
fn a_plan_is_read_as_people_save_it_and_a_bad_one_starts_nothing() {
    let folder = TempDir::new().unwrap();
    let utf16: Vec<_> = format!("\u{feff}{PLAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [
        format!("\u{feff}\n{}\n", PLAN.replace('\n', "\r\n")).into_bytes(),
        PLAN.replace('\n', "\r").into_bytes(),
        utf16,
    ] {
        fs::write(folder.path().join("plan"), saved).unwrap();
        let (status, _, log) = run(&folder, "run --perturb plan", "exit 7");
        assert!(
            status == 7 && log.contains("Perturbation: Refuse a write to Machine, with 500. It never fired"),
            "{log}"
        );
    }
    fs::write(folder.path().join("plan"), format!("{PLAN}    code: 404\n")).unwrap();
    for command in ["run", "repeat --runs 1"] {
        let (status, _, log) = run(&folder, &format!("{command} --perturb plan"), "touch ran");
        assert_eq!((status, log.as_str()), (2, "deflake: plan, line 5: `code` must be 409, 429 or 500\n"));
    }
    assert!(!folder.path().join("ran").exists());
}

#[test]
fn reproduce_says_why_it_cannot_search_and_resumes_without_running_again() {
    let folder = TempDir::new().unwrap();
    for _ in 0..2 {
        let (status, _, log) = run(&folder, &format!("reproduce --like {EXAMPLE}"), "echo >>count");
        assert!(status == 2 && log.contains("made no write that deflake could see"), "{log}");
    }
    assert_eq!(fs::read_to_string(folder.path().join("count")).unwrap(), "\n");
    for (words, problem) in [
        ("reproduce --seed 2".into(), "holds the runs of another"),
        (format!("reproduce --like {EXAMPLE} --test plum"), "no failed test matches --test"),
        ("reproduce --out other".into(), "failed 3 times in a row with no plan"),
    ] {
        let (status, _, log) = run(&folder, &words, "false");
        assert!(status == 2 && log.contains(problem), "{log}");
    }
}

#[test]
fn a_run_ends_with_its_series_however_that_is_stopped() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let folder = TempDir::new().unwrap();
        let script = "trap 'touch cleaned; exit 1' TERM; touch started; while sleep 0.05; do :; done";
        let series = deflake(&folder, "repeat --runs 3", script).stdout(Stdio::piped()).spawn().unwrap();
        harness::wait_until("the run", || folder.path().join("started").exists());
        kill(Pid::from_raw(series.id().cast_signed()), signal).unwrap();
        let output = series.wait_with_output().unwrap();
        harness::wait_until("its clean-up", || folder.path().join("cleaned").exists());
        assert!(
            signal == Signal::SIGKILL
                || (output.status.code() == Some(130) && output.stdout.starts_with(b"0 of 0 runs"))
        );
    }
}
