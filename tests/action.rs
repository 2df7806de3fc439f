//! The GitHub Action's script, run step by step as action.yml runs it, with no Docker.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const DEFLAKE: &str = env!("CARGO_BIN_EXE_deflake");
/// A suite that leaves the example run as its artifacts.
const FLAKY_SUITE: &str = r#"cp -R "$CHECKOUT/examples/run/." _artifacts"#;

/// A job's workspace, which also holds the runner's files.
struct Job {
    folder: TempDir,
}

struct Outcome {
    /// That of the first step to fail.
    status: i32,
    log: String,
}

impl Job {
    fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn output(&self, name: &str) -> String {
        let outputs = fs::read_to_string(self.path("outputs")).unwrap_or_default();
        outputs.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default().to_owned()
    }

    /// Puts a shell script first on PATH, as bin/NAME.
    fn program(&self, name: &str, script: &str) {
        let path = self.path("bin").join(name);
        fs::create_dir_all(self.path("bin")).unwrap();
        // Written by a child: a file that this process holds open while another test forks cannot be executed.
        let text = format!("#!/bin/sh\n{script}\n");
        let written = Command::new("sh").args(["-c", r#"printf %s "$0" >"$1""#, &text]).arg(&path).status();
        assert!(written.unwrap().success());
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn step(&self, name: &str, inputs: &[(&str, &str)]) -> Command {
        let mut step = Command::new("bash");
        step.arg(format!("{CHECKOUT}/scripts/action.sh"))
            .arg(name)
            .current_dir(self.folder.path())
            .env_clear()
            .env("PATH", format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap()))
            .env("DOCKER_HOST", "unix:///nonexistent/docker.sock")
            .env("HOME", self.folder.path())
            .env("RUNNER_TEMP", self.folder.path())
            .env("GITHUB_OUTPUT", self.path("outputs"))
            .env("GITHUB_STEP_SUMMARY", self.path("summary"))
            .envs([("CHECKOUT", CHECKOUT), ("DEFLAKE", DEFLAKE), ("ACTION_PATH", CHECKOUT), ("INPUT_BINARY", DEFLAKE)])
            .envs([("RUN_ARTIFACTS", self.output("artifacts")), ("RUN_BINARY", self.output("binary"))])
            .env("RUN_RULES", self.output("rules"))
            .envs(inputs.iter().copied());
        step
    }

    fn act(&self, command: &str, inputs: &[(&str, &str)]) -> Outcome {
        let mut outcome = Outcome { status: 0, log: String::new() };
        for name in ["run", "report"] {
            let output = self.step(name, inputs).env("INPUT_COMMAND", command).output().unwrap();
            if outcome.status == 0 {
                outcome.status = output.status.code().unwrap();
            }
            outcome.log += &String::from_utf8_lossy(&[output.stdout, output.stderr].concat());
        }
        outcome
    }
}

impl Outcome {
    #[track_caller]
    fn is(&self, status: i32, logged: &str) {
        assert!(self.status == status && self.log.contains(logged), "status {}\n{}", self.status, self.log);
    }
}

#[test]
fn a_failed_command_keeps_its_status_and_is_explained() {
    let job = Job::new();
    job.act(&format!("{FLAKY_SUITE}\nexit 7"), &[]).is(7, "\n::error title=");

    assert!(job.read("summary").contains("ImageGarbageCollected"));
    assert_eq!(job.read("summary"), job.read(&job.output("report")));
    assert_eq!(
        ["cause", "matched", "verdict"].map(|name| job.output(name)),
        ["ImageGarbageCollected", "false", "Environment"]
    );
    let diagnoses: Value = serde_json::from_str(&job.read(&job.output("diagnoses"))).unwrap();
    assert_eq!(diagnoses["items"][0]["spec"]["cause"], "ImageGarbageCollected");
}

#[test]
fn a_green_command_passes_with_no_cause() {
    let job = Job::new();
    job.act("echo passed", &[("INPUT_FAIL_ON", "any")]).is(0, "passed\n");
    assert_eq!(["cause", "matched", "verdict"].map(|name| job.output(name)), ["", "false", "Passed"]);
    assert_eq!(job.read("summary"), job.read(&job.output("report")));
}

#[test]
fn a_real_green_run_passes_and_a_real_red_one_has_an_annotation_for_each_failure() {
    for (run, status, verdict, annotations) in
        [("green-self-hosted", 0, "Passed", 0), ("faults-management", 1, "Failed", 8)]
    {
        let job = Job::new();
        let suite = format!(
            r#"tar -xmJf "$CHECKOUT/tests/runs/{run}.tar.xz" --strip-components 2 -C _artifacts; exit {status}"#
        );
        let outcome = job.act(&suite, &[]);
        outcome.is(status, "");
        assert_eq!(job.output("verdict"), verdict);
        assert_eq!(
            outcome.log.lines().filter(|line| line.starts_with("::error ")).count(),
            annotations,
            "{}",
            outcome.log
        );
        assert!(job.read("summary").contains(&format!("Verdict: {verdict}.")));
    }
}

#[test]
fn fail_on_decides_only_when_the_command_passed() {
    for (fail_on, end, status, matched) in
        [("test, environment", 0, 1, "true"), ("test", 0, 0, "false"), ("any", 7, 7, "true"), ("tset", 0, 2, "false")]
    {
        let job = Job::new();
        job.act(&format!("{FLAKY_SUITE}; exit {end}"), &[("INPUT_FAIL_ON", fail_on)]).is(status, "");
        assert_eq!(job.output("matched"), matched, "{fail_on}");
        assert!(job.read("summary").contains("ImageGarbageCollected"), "{fail_on}");
    }
}

#[test]
fn rules_apply_to_the_artifacts() {
    let job = Job::new();
    fs::write(job.path("our rules.yaml"), "rules: [{cause: ProxyDown, origin: Test, pattern: 'proxy is down'}]")
        .unwrap();
    let suite = "echo 'error: the proxy is down' >_artifacts/setup.log";
    job.act(suite, &[("INPUT_RULES", "our rules.yaml"), ("INPUT_FAIL_ON", "test")]).is(1, "trips fail-on");
    assert_eq!(job.output("cause"), "ProxyDown");
}

#[test]
fn the_command_stops_at_its_first_failure_as_a_run_step_does() {
    Job::new().act("(exit 3) | cat\nexit 0", &[]).is(3, "");
}

#[test]
fn an_empty_command_is_refused() {
    Job::new().act(" \n", &[]).is(2, "::error title=deflake::The command input is empty");
}

#[test]
fn inputs_are_not_expanded() {
    let job = Job::new();
    job.program("spy", r#"printf '[%s]' "$@" >>arguments; exec "$DEFLAKE" "$@""#);
    let folder = "a $(echo b) *";
    let inputs =
        [("INPUT_BINARY", "bin/spy"), ("INPUT_ARTIFACTS", folder), ("INPUT_OPTIONS", "--mode observe\n--pin *")];

    job.act(r#"cd /; echo kept >"$ARTIFACTS/file""#, &inputs).is(0, "");

    assert!(job.read("arguments").contains("[--mode][observe][--pin][*][--]"));
    assert_eq!(job.read(&format!("{folder}/file")), "kept\n");
}

#[test]
fn without_a_binary_the_actions_checkout_is_built() {
    let job = Job::new();
    let install = r#"test -f action.yml || exit
        while [ "$1" != --root ]; do shift; done
        mkdir -p "$2/bin" && ln -s "$DEFLAKE" "$2/bin/deflake""#;
    job.program("cargo", install);
    job.act(FLAKY_SUITE, &[("INPUT_BINARY", "")]).is(0, "::group::Build deflake");
    assert_eq!(job.output("cause"), "ImageGarbageCollected");
}

#[test]
fn a_failed_build_or_a_missing_binary_does_not_stop_the_command() {
    for (binary, status) in [("", 0), ("", 7), ("missing", 7)] {
        let job = Job::new();
        job.program("cargo", "exit 101");
        let inputs = [("INPUT_BINARY", binary), ("INPUT_FAIL_ON", "any")];
        job.act(&format!("touch ran; exit {status}"), &inputs).is(status, "::warning");
        assert!(job.path("ran").exists() && job.read("summary").contains("fail-on was not checked"));
    }
}

#[test]
fn artifacts_that_cannot_be_diagnosed_leave_the_live_report() {
    let job = Job::new();
    job.program("broken", r#"[ "$1" != diagnose ] || exit 2; exec "$DEFLAKE" "$@""#);
    job.act("true", &[("INPUT_BINARY", "bin/broken")]).is(0, "could not be diagnosed");
    assert_eq!(job.read("summary"), job.read("_artifacts/deflake/report.md"));
}

#[test]
fn a_long_report_is_cut_between_lines_to_fit_the_summary() {
    let job = Job::new();
    let line = "…".repeat(99) + "\n";
    fs::write(job.path("padding"), line.repeat(4000)).unwrap();
    job.program("wordy", r#""$DEFLAKE" "$@" && case "$*" in *"-o markdown") cat padding ;; esac"#);

    job.act(FLAKY_SUITE, &[("INPUT_BINARY", "bin/wordy")]).is(0, "");

    let summary = job.read("summary");
    assert!((1_000_000..=1 << 20).contains(&summary.len()), "{} bytes", summary.len());
    assert!(summary.starts_with("> This report is cut short") && summary.ends_with(&line));
    assert!(job.read(&job.output("report")).len() > 1 << 20);
}

#[test]
fn a_cancelled_job_signals_the_command_and_is_still_explained() {
    let job = Job::new();
    let script = format!("{FLAKY_SUITE}; trap 'exit 5' TERM; echo ready; while sleep 0.05; do :; done");
    let mut run = job.step("run", &[("INPUT_COMMAND", &script)]).stdout(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(run.stdout.take().unwrap()).lines().any(|line| line.unwrap() == "ready"));

    kill(Pid::from_raw(run.id().cast_signed()), Signal::SIGTERM).unwrap();

    assert_eq!(run.wait().unwrap().code(), Some(5));
    assert!(job.step("report", &[]).status().unwrap().success());
    assert_eq!(job.output("cause"), "ImageGarbageCollected");
}

#[test]
fn no_expression_is_pasted_into_a_script() {
    let action: Value = serde_saphyr::from_str(include_str!("../action.yml")).unwrap();
    for step in action["runs"]["steps"].as_array().unwrap() {
        assert!(!step["run"].as_str().unwrap().contains("${{"), "{step}");
    }
}
