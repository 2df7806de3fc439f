//! The command line, with no cluster.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::process::{Command, Output};

fn deflake(args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_deflake")).args(args).env_clear().env("HOME", "/nonexistent").output().unwrap()
}

/// The one line with which a command gives up.
#[track_caller]
fn refusal(args: &[&str]) -> String {
    let output = deflake(args);
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count()), (Some(2), 1), "{message}");
    message
}

fn with_kubeconfig(content: &str, args: &[&str]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    refusal(&[args, &["--kubeconfig", file.path().to_str().unwrap()]].concat())
}

const CLOSED_PORT: &str = "
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: 'http://127.0.0.1:1'}}]
users: [{name: u, user: {token: s3cret}}]";

#[test]
fn an_unreachable_cluster_is_named_with_the_fix() {
    for command in ["controller", "report"] {
        let message = with_kubeconfig(CLOSED_PORT, &[command]);
        for part in ["http://127.0.0.1:1", "Connection refused", "--kubeconfig"] {
            assert!(message.contains(part), "{message}");
        }
    }
}

#[test]
fn a_bad_kubeconfig_is_explained_without_quoting_it() {
    assert!(refusal(&["report"]).contains("no usable kubeconfig"));
    assert!(with_kubeconfig(CLOSED_PORT, &["report", "--context", "other"]).contains(r#"no context "other""#));
    let message = with_kubeconfig("users: [{name: u, user: {token: s3cret", &["report"]);
    assert!(message.contains("not a valid kubeconfig") && !message.contains("s3cret"), "{message}");
}

#[test]
fn a_wrong_socket_is_named_with_the_fix() {
    let message = refusal(&["agent", "--containerd-socket", "/nonexistent/containerd.sock"]);
    for part in ["/nonexistent/containerd.sock", "No such file", "agent.containerdSocket"] {
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn bad_usage_exits_with_2_and_says_what_is_wrong() {
    for (args, expected) in [
        (&["controller", "--cause", "Nope=off"][..], "no cause \"Nope\""),
        (&["controller", "--cause", "PinIneffective=on"], "not off, observe or remediate"),
        (&["controller", "--retention", "soon"], "such as 90s"),
        (&["report", "--fail-on", "all"], "undetermined"),
        (&["explain", "garbage"], "Did you mean ImageGarbageCollected?"),
    ] {
        let output = deflake(args);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(expected), "{output:?}");
    }
}

#[test]
fn every_listed_cause_can_be_explained() {
    let listing = String::from_utf8(deflake(&["explain"]).stdout).unwrap();
    let causes: Vec<_> =
        listing.lines().take_while(|line| !line.is_empty()).map(|line| line.split(' ').next().unwrap()).collect();
    assert!(causes.contains(&"ImageGarbageCollected") && causes.contains(&"Undetermined"));
    for cause in causes {
        assert!(String::from_utf8(deflake(&["explain", cause]).stdout).unwrap().contains("\nWhat you can do: "));
    }
}

#[test]
fn the_chart_names_this_version() {
    let chart = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/charts/deflake/Chart.yaml")).unwrap();
    assert!(chart.contains(&format!("\nappVersion: {}\n", env!("CARGO_PKG_VERSION"))));
}

/// The report of `wait apiserver` on a server that never answers, given this log.
fn timed_out_with_log(log: &[u8]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, log).unwrap();
    let output = deflake(&[
        "wait",
        "apiserver",
        "--server",
        "https://127.0.0.1:1",
        "--timeout",
        "100ms",
        "--log",
        file.path().to_str().unwrap(),
    ]);
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_wait_that_times_out_names_the_hook_from_a_log_however_it_was_saved() {
    let log = "I0102 03:04:05.678901 1 healthz.go:261] poststarthook/a check failed: readyz\n[-]poststarthook/a failed: not finished\n";
    let utf16: Vec<_> = [0xfeff].into_iter().chain(log.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let long_line = [&vec![b'x'; 200_000][..], b"\xff\n", log.as_bytes()].concat();
    for saved in [log.into(), log.replace('\n', "\r\n").into(), log.trim_end().into(), utf16, long_line] {
        let report = timed_out_with_log(&saved);
        assert!(
            report.contains("\nApiserverStartupStall (")
                && report.contains("Check poststarthook/a fails: not finished ("),
            "{report}"
        );
    }
    assert!(timed_out_with_log(b"").contains("\nUndetermined: APIServer"));
}

#[test]
fn a_token_is_not_sent_to_an_unverified_stranger() {
    let message = refusal(&["wait", "apiserver", "--server", "https://api.invalid", "--token", "s3cret"]);
    assert!(message.contains("--certificate-authority") && !message.contains("s3cret"));
}

#[test]
fn cargo_can_read_the_manifest_from_the_files_that_the_dockerfile_copies() {
    let (repository, context) = (std::path::Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let read = |name: &str| std::fs::read_to_string(repository.join(name)).unwrap();
    let (dockerfile, dockerignore) = (read("Dockerfile"), read(".dockerignore"));
    for copy in
        dockerfile.lines().filter_map(|line| line.strip_prefix("COPY ")).filter(|copy| !copy.starts_with("--from"))
    {
        let (sources, _) = copy.rsplit_once(' ').unwrap();
        for source in sources.split(' ') {
            assert!(dockerignore.lines().any(|line| line == format!("!{source}")), ".dockerignore leaves out {source}");
            let destination = context.path().join(source);
            std::fs::create_dir_all(destination.parent().unwrap()).unwrap();
            std::os::unix::fs::symlink(repository.join(source), destination).unwrap();
        }
    }
    // Only a build checks every target's file. Asking for one that does not exist ends it just after that check.
    let mut build = Command::new(env!("CARGO"));
    let output =
        build.args(["build", "--offline", "--locked", "--bin", "absent"]).current_dir(&context).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(error.contains("no bin target named"), "{error}");
}

#[test]
fn doctor_fails_without_docker_and_says_what_it_could_not_check() {
    let doctor = |format| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_deflake"));
        let output = command
            .args(["doctor", "-o", format])
            .env("DOCKER_HOST", "unix:///nonexistent/docker.sock")
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stdout).unwrap()
    };
    let text = doctor("text");
    assert!(text.starts_with("Failed   docker   cannot reach Docker at unix:///nonexistent/docker.sock"), "{text}");
    assert!(text.ends_with("A run is likely to fail on this host.\n"), "{text}");
    let report: serde_json::Value = serde_json::from_str(&doctor("json")).unwrap();
    assert_eq!(report["likelyToFail"], true);
    assert_eq!((&report["checks"][1]["name"], &report["checks"][1]["status"]), (&"cgroups".into(), &"Skipped".into()));
}
