//! Real clusters for tests. docs/testing.md describes the lab.

mod api;
mod artifacts;
mod browser;
mod capi;
mod cluster;
mod deflake;
mod docker;
mod images;
mod management;
mod measure;
mod node;
mod pki;
mod pods;
mod process;
mod provider;
mod relay;
mod suite;
mod webhook;
mod workloads;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

pub use self::api::Api;
pub use self::artifacts::Artifacts;
pub use self::browser::*;
pub use self::capi::*;
pub use self::cluster::Cluster;
pub use self::deflake::*;
pub use self::docker::*;
pub use self::images::*;
pub use self::management::Management;
pub use self::measure::*;
pub use self::node::Node;
pub use self::pki::{Authority, base64};
pub use self::pods::PODS;
pub use self::process::{Process, Run};
pub use self::provider::Provider;
pub use self::relay::Relay;
pub use self::suite::*;
pub use self::workloads::*;

/// The address of the lab's own network namespace, which its Pods and containers can reach.
pub const LAB_IP: &str = "10.250.0.1";
/// The group of programs with the oldest Kubernetes and Helm that the chart supports. They replace the usual ones.
pub const OLDEST_PROGRAMS: &str = "oldest";
/// A tmpfs that goes with the lab.
const STATE: &str = "/run/lab";
const LOGS_VARIABLE: &str = "DEFLAKE_LAB_LOGS";
/// How long a wait may take. Generous, because it only ends a test that has already failed.
static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(env::var("DEFLAKE_LAB_PATIENCE").map_or(150, |seconds| seconds.parse().unwrap()))
});

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn cache(path: &str) -> PathBuf {
    Path::new(&env::var("DEFLAKE_LAB_CACHE").unwrap()).join(path)
}

/// A path in the lab's scratch space, with its directory made.
pub fn scratch(path: &str) -> PathBuf {
    let path = Path::new(STATE).join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    path
}

pub fn write(path: &str, content: impl AsRef<[u8]>) -> String {
    let path = scratch(path);
    fs::write(&path, content).unwrap();
    path.display().to_string()
}

/// Runs the calling test again inside a lab of its own, and there runs `test`.
pub fn in_lab(test: impl FnOnce()) {
    in_lab_with(&[], test);
}

/// As `in_lab`, with more groups of programs. Those of tests/e2e/install.sh have the prefix `e2e/`.
pub fn in_lab_with(programs: &[&str], test: impl FnOnce()) {
    run_again(&[&["lab"], programs].concat(), test, |cache| {
        let oldest =
            if programs.contains(&OLDEST_PROGRAMS) { format!("{cache}/conda/oldest/bin:") } else { String::new() };
        let mut command = Command::new("setpriv");
        command
            .args(["--pdeathsig", "TERM"])
            .args([repository("tests/lab/enter.sh"), env::current_exe().unwrap()])
            // Nothing of the user's, such as KUBECONFIG, DOCKER_HOST or a proxy, may point a lab program outside.
            .env_clear()
            .envs(env::vars().filter(|(name, _)| name.starts_with("DEFLAKE_") || name == "RUST_BACKTRACE"))
            .env("PATH", format!("{oldest}{cache}/bin:/usr/sbin:/usr/bin:/sbin:/bin"));
        command
    });
}

/// As `in_lab_with`, but with the user's own Docker and network.
pub fn outside_lab(programs: &[&str], test: impl FnOnce()) {
    run_again(programs, test, |cache| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.env("PATH", format!("{}:{cache}/bin", env::var("PATH").unwrap()));
        command
    });
}

/// Returns the path of the cache.
fn install(programs: &[&str]) -> String {
    let lab_groups = programs.iter().filter(|group| !group.starts_with("e2e/"));
    let cache = Command::new(repository("tests/lab/install.sh")).args(lab_groups).succeed();
    let e2e_groups: Vec<_> = programs.iter().filter_map(|group| group.strip_prefix("e2e/")).collect();
    if !e2e_groups.is_empty() {
        Command::new(repository("tests/e2e/install.sh")).args(e2e_groups).succeed();
    }
    cache
}

/// Where this test's logs go.
pub fn logs() -> PathBuf {
    env::var(LOGS_VARIABLE).unwrap().into()
}

/// Starts this test binary again, through the command that `launcher` makes from the cache's path. That process runs `test`.
fn run_again(programs: &[&str], test: impl FnOnce(), launcher: impl FnOnce(&str) -> Command) {
    if env::var(LOGS_VARIABLE).is_ok() {
        test();
        return fs::write(logs().join("passed"), "").unwrap();
    }
    let name = thread::current().name().unwrap().to_owned();
    let parent = env::var("DEFLAKE_LAB_OUTPUT").unwrap_or("target/lab".into());
    let logs = repository(&parent).join(name.replace("::", "."));
    let _ = fs::remove_dir_all(&logs);
    fs::create_dir_all(&logs).unwrap();
    let cache = install(programs);

    let (output, input) = std::io::pipe().unwrap();
    let mut lab = launcher(&cache)
        .args(["--exact", &name, "--nocapture", "--quiet"])
        .env("DEFLAKE_LAB_CACHE", &cache)
        .env(LOGS_VARIABLE, &logs)
        .stdin(Stdio::null())
        .stdout(input.try_clone().unwrap())
        .stderr(input)
        .spawn()
        .unwrap();
    for line in BufReader::new(output).lines().map_while(Result::ok) {
        if !(line == "running 1 test"
            || line == "."
            || line.starts_with("test result:")
            || line.contains("has been running for over"))
        {
            println!("{line}");
        }
    }
    let passed = lab.wait().unwrap().success() && logs.join("passed").exists();
    assert!(passed, "failed in the lab; the programs' logs are in {}", logs.display());
}

/// Prints a step, with the time since the lab began.
pub fn say(step: &str) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    println!("[{:>3} s] {step}", START.elapsed().as_secs());
}

/// Polls until `check` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    wait_for_within(*PATIENCE, what, check)
}

/// For what takes a long grace period.
#[track_caller]
pub fn wait_for_within<T>(patience: Duration, what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < patience, "timed out waiting for {what}");
        thread::sleep((start.elapsed() / 25).clamp(Duration::from_millis(30), Duration::from_millis(400)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}
