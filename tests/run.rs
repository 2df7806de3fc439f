//! `deflake run` with no Docker: whatever goes wrong in deflake, the command runs as it would alone.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

fn deflake_run(artifacts: &Path, command: &[&str]) -> Command {
    // A test that runs in the background inherits SIGINT as ignored.
    let mut run = Command::new("env");
    run.args(["--default-signal", env!("CARGO_BIN_EXE_deflake"), "run", "--"])
        .args(command)
        .env("DOCKER_HOST", "unix:///nonexistent/docker.sock")
        .env("ARTIFACTS", artifacts)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    run
}

fn start(artifacts: &Path, command: &[&str]) -> Child {
    deflake_run(artifacts, command).spawn().unwrap()
}

fn pid(run: &Child) -> Pid {
    Pid::from_raw(run.id().cast_signed())
}

/// Waits until a field of the process's status passes the check.
fn wait_for_status(run: &Child, field: &str, check: impl Fn(&str) -> bool) {
    let value = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", run.id())).unwrap();
        status.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim().to_owned()
    };
    while !check(&value()) {
        std::thread::yield_now();
    }
}

/// deflake catches most signals only once its command has started. SIGUSR2 is among the last.
fn wait_until_it_handles_signals(run: &Child) {
    wait_for_status(run, "SigCgt:", |mask| {
        u64::from_str_radix(mask, 16).unwrap() >> (Signal::SIGUSR2 as i32 - 1) & 1 == 1
    });
}

#[test]
fn input_output_and_status_pass_through() {
    let artifacts = tempfile::tempdir().unwrap();
    let mut run = start(artifacts.path(), &["sh", "-c", "cat; echo \"$0\"; exit 7", "--help"]);
    run.stdin.take().unwrap().write_all(b"\xffinput\n").unwrap();

    let output = run.wait_with_output().unwrap();

    assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"\xffinput\n--help\n"[..]));
    let summary = String::from_utf8(output.stderr).unwrap();
    assert!(summary.contains("cannot reach Docker") && summary.contains("0 clusters watched"), "{summary}");
    let report = std::fs::read_to_string(artifacts.path().join("deflake/diagnoses.json")).unwrap();
    assert!(report.contains(r#""items": []"#));
}

#[test]
fn a_signal_reaches_the_command_once_whether_it_is_sent_to_deflake_or_to_the_group() {
    let script = "for name in INT TERM HUP; do trap \"echo $name\" $name; done; trap 'exit 5' USR2; echo ready; while :; do read -r line; done";
    let artifacts = tempfile::tempdir().unwrap();
    for (signal, name) in [(Signal::SIGINT, "INT"), (Signal::SIGTERM, "TERM"), (Signal::SIGHUP, "HUP")] {
        let mut run = start(artifacts.path(), &["sh", "-c", script]);
        let mut lines = BufReader::new(run.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "ready");
        wait_until_it_handles_signals(&run);

        kill(pid(&run), signal).unwrap();
        assert_eq!(lines.next().unwrap(), name);

        // With deflake stopped, the command handles the group's signal before a second could come, so the two cannot merge.
        kill(pid(&run), Signal::SIGSTOP).unwrap();
        wait_for_status(&run, "State:", |state| state.starts_with('T'));
        killpg(pid(&run), signal).unwrap();
        assert_eq!(lines.next().unwrap(), name);
        kill(pid(&run), Signal::SIGCONT).unwrap();
        wait_for_status(&run, "ShdPnd:", |mask| u64::from_str_radix(mask, 16).unwrap() == 0);

        kill(pid(&run), Signal::SIGUSR2).unwrap();
        assert_eq!(lines.collect::<Vec<_>>(), [""; 0], "{name}");
        assert_eq!(run.wait().unwrap().code(), Some(5));
    }
    for folder in ["deflake", "deflake.1"] {
        assert!(artifacts.path().join(folder).join("report.txt").exists(), "each run keeps its results");
    }
}

/// A shell leaves a loop after Ctrl-C only if its child died by the signal.
#[test]
fn it_saves_its_results_and_then_dies_by_the_signal_that_ended_the_command() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let artifacts = tempfile::tempdir().unwrap();
        let mut run = start(artifacts.path(), &["sleep", "1000"]);
        wait_until_it_handles_signals(&run);
        killpg(pid(&run), signal).unwrap();

        assert_eq!(run.wait().unwrap().signal(), Some(signal as i32));
        let report = std::fs::read_to_string(artifacts.path().join("deflake/report.txt")).unwrap();
        assert!(
            report.starts_with(&format!("Verdict: Failed. The command failed with status {}", 128 + signal as i32)),
            "{report}"
        );
    }
}

#[test]
fn a_command_that_fails_is_not_called_clean_then_or_afterwards() {
    for (command, has_failed) in [("false", true), ("true", false)] {
        let artifacts = tempfile::tempdir().unwrap();
        let summary =
            String::from_utf8(start(artifacts.path(), &[command]).wait_with_output().unwrap().stderr).unwrap();
        assert_eq!(summary.contains("No diagnoses"), !has_failed, "{summary}");
        for path in [artifacts.path(), &artifacts.path().join("deflake/diagnoses.json")] {
            let mut diagnose = Command::new(env!("CARGO_BIN_EXE_deflake"));
            let output = diagnose.args(["diagnose", "--fail-on", "any"]).arg(path).output().unwrap();
            assert_eq!(output.status.code(), Some(has_failed.into()), "{}", path.display());
        }
    }
}

#[test]
fn a_full_disk_gives_one_message_and_leaves_the_status() {
    let artifacts = tempfile::tempdir().unwrap();
    let fill = r#"cd "$ARTIFACTS/deflake"; until test -e junit.deflake.xml; do :; done
        for file in deflake.log .report.md.partial; do ln -sf /dev/full $file; done; exit 3"#;

    let output = start(artifacts.path(), &["sh", "-c", fill]).wait_with_output().unwrap();

    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), said.matches("No space left on device").count()), (Some(3), 1), "{said}");
    assert!(!said.contains("results are in"), "{said}");
}

#[test]
fn it_says_at_the_start_that_podman_is_not_supported() {
    let artifacts = tempfile::tempdir().unwrap();
    let output = deflake_run(artifacts.path(), &["true"]).env("KIND_EXPERIMENTAL_PROVIDER", "podman").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(
        said.starts_with("deflake: KIND_EXPERIMENTAL_PROVIDER is podman, but deflake supports kind only on Docker"),
        "{said}"
    );
}

#[test]
fn an_unwritable_folder_does_not_stop_the_command() {
    let output = start(Path::new("/dev/null/artifacts"), &["echo", "ran"]).wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"ran\n"[..]));
    assert!(String::from_utf8(output.stderr).unwrap().contains("--artifacts"));
}

#[test]
fn a_missing_command_gives_the_shells_status() {
    let artifacts = tempfile::tempdir().unwrap();
    assert_eq!(start(artifacts.path(), &["/nonexistent/make"]).wait_with_output().unwrap().status.code(), Some(127));
}

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/run");
const COPY_THE_EXAMPLE: [&str; 4] = ["sh", "-c", r#"cp -R "$0/." "$ARTIFACTS"; exit 9"#, EXAMPLE];

#[test]
fn the_final_report_ties_the_artifacts_to_the_failed_tests_and_keeps_the_status() {
    let artifacts = tempfile::tempdir().unwrap();
    let saved = |name: &str| std::fs::read_to_string(artifacts.path().join("deflake").join(name)).unwrap();

    let output = start(artifacts.path(), &COPY_THE_EXAMPLE).wait_with_output().unwrap();

    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(9));
    assert!(said.contains("deflake: Verdict: Environment. 1 of 1 test failed: ImageGarbageCollected"), "{said}");
    for name in ["report.txt", "report.md", "report.html", "report.json", "junit.deflake.xml"] {
        assert!(saved(name).contains("ImageGarbageCollected"), "{name}");
    }
    assert!(saved("diagnoses.json").contains(r#""items": []"#));

    // The files of an earlier step are no part of a later step's report.
    for file in walkdir::WalkDir::new(&artifacts) {
        std::fs::File::open(file.unwrap().path()).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let said = String::from_utf8(start(artifacts.path(), &["true"]).wait_with_output().unwrap().stderr).unwrap();
    assert!(said.contains("No diagnoses"), "{said}");
}

/// Prow sends SIGINT and SIGTERM, and GitHub the same some seconds apart. Both then kill what is left.
#[test]
fn a_job_that_is_stopped_gets_its_final_report_whether_or_not_its_command_ends() {
    for (trap, is_killed) in [("-", false), ("''", true)] {
        let artifacts = tempfile::tempdir().unwrap();
        let script = format!(r#"trap {trap} INT TERM; cp -R "$0/." "$ARTIFACTS"; echo ready; read -r line"#);
        let mut run = start(artifacts.path(), &["sh", "-c", &script, EXAMPLE]);
        let _stdin = run.stdin.take();
        assert_eq!(BufReader::new(run.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "ready");
        wait_until_it_handles_signals(&run);

        for signal in [Signal::SIGINT, Signal::SIGTERM] {
            killpg(pid(&run), signal).unwrap();
        }
        let has_report = || {
            let report = std::fs::read_to_string(artifacts.path().join("deflake/junit.deflake.xml"));
            report.is_ok_and(|report| report.contains("1 of 1 test failed: ImageGarbageCollected"))
        };
        if is_killed {
            let deadline = Instant::now() + Duration::from_mins(1);
            while !has_report() && Instant::now() < deadline {
                std::thread::yield_now();
            }
            killpg(pid(&run), Signal::SIGKILL).unwrap();
        }
        run.wait().unwrap();
        assert!(has_report(), "trap {trap}");
    }
}

#[test]
fn the_final_report_finds_the_artifacts_where_the_suite_puts_them() {
    let copy = r#"cd test/e2e; mkdir -p "$ARTIFACTS"; cp -R "$0/." "$ARTIFACTS""#;
    for (variable, start) in [("out", &[][..]), ("unused", &["env", "ARTIFACTS=out"])] {
        let checkout = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(checkout.path().join("test/e2e")).unwrap();
        std::fs::write(checkout.path().join("test/e2e/suite_test.go"), "").unwrap();
        let mut run = deflake_run(Path::new(variable), &[start, &["sh", "-c", copy, EXAMPLE]].concat());

        assert_eq!(run.current_dir(&checkout).output().unwrap().status.code(), Some(0));

        let report = std::fs::read_to_string(checkout.path().join("out/deflake/report.txt")).unwrap();
        assert!(report.starts_with("Verdict: Environment. 1 of 1 test failed: ImageGarbageCollected"), "{report}");
        let mut gate = Command::new(env!("CARGO_BIN_EXE_deflake"));
        assert_eq!(
            gate.args(["diagnose", "--fail-on", "any", "out"]).current_dir(&checkout).output().unwrap().status.code(),
            Some(1)
        );
    }
}

/// The final report's process hangs when it opens the rule file, which has become a pipe with no writer.
fn run_with_a_final_report_that_hangs(artifacts: &Path, time_limit: &str) -> Child {
    let rules = artifacts.join("rules.yaml");
    std::fs::write(&rules, "rules: []").unwrap();
    let mut run = Command::new(env!("CARGO_BIN_EXE_deflake"));
    run.args(["run", "--report-timeout", time_limit, "--rules"]).arg(&rules);
    run.args(["--", "sh", "-c", r#"rm "$0"; mkfifo "$0"; exit 9"#]).arg(&rules);
    run.env("DOCKER_HOST", "unix:///nonexistent/docker.sock")
        .env("ARTIFACTS", artifacts)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

#[test]
fn a_final_report_that_hangs_ends_at_its_time_limit_or_at_a_repeated_signal() {
    let artifacts = tempfile::tempdir().unwrap();
    let output = run_with_a_final_report_that_hangs(artifacts.path(), "200ms").wait_with_output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(9));
    assert!(said.contains("took longer than --report-timeout") && said.contains("failed with status 9"), "{said}");

    let artifacts = tempfile::tempdir().unwrap();
    let mut run = run_with_a_final_report_that_hangs(artifacts.path(), "1h");
    let pipe = artifacts.path().join("rules.yaml");
    while !std::fs::metadata(&pipe).is_ok_and(|metadata| metadata.file_type().is_fifo()) {
        std::thread::yield_now();
    }
    // Opening the pipe blocks until the final report's process has opened it too. That process then waits for its content.
    let _writer = std::fs::File::options().write(true).open(pipe).unwrap();
    while run.try_wait().unwrap().is_none() {
        kill(pid(&run), Signal::SIGTERM).unwrap();
        std::thread::yield_now();
    }
    let output = run.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(9));
    assert!(String::from_utf8(output.stderr).unwrap().contains("a signal stopped it"));
}
