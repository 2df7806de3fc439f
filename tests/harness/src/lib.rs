//! What deflake's tests share: real clusters, recorded runs, and the scoring of its answers. docs/testing.md describes the lab.

pub mod blind;
pub mod faults;
pub mod image_flake;
pub mod large_runs;
pub mod moves;
pub mod runs;
pub mod series;
pub mod spec_text;
pub mod storage;
pub mod untrusted_webhook;

mod api;
mod artifacts;
mod browser;
mod capi;
mod cluster;
mod deflake;
mod docker;
mod images;
mod lab;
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

use std::path::{Path, PathBuf};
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
pub use self::lab::*;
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
/// How long a wait may take. Generous, because it only ends a test that has already failed.
static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(env::var("DEFLAKE_LAB_PATIENCE").map_or(150, |seconds| seconds.parse().unwrap()))
});

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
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
pub fn wait_for_within<T>(patience: Duration, what: &str, check: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(patience, check) else { panic!("timed out waiting for {what}") };
    value
}

fn poll<T>(patience: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let value = check();
        if value.is_some() || start.elapsed() >= patience {
            return value;
        }
        thread::sleep((start.elapsed() / 25).clamp(Duration::from_millis(30), Duration::from_millis(400)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}
