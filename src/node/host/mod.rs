//! Reads the state of the machine that runs kind's and CAPD's containers. It changes nothing. `checks` judges what is read.

mod checks;
mod pressure;

use std::str::FromStr;

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statvfs::statvfs;

use super::docker::{Docker, DockerError, EngineInfo};
use crate::api::HostCheck;

pub(crate) use self::checks::DOCKER_CHECK;
pub(crate) use self::pressure::follow_pressure;

/// A value is `None` if it cannot be read from where deflake runs.
#[derive(Debug)]
struct Host {
    engine: Result<EngineInfo, DockerError>,
    inotify: Option<Inotify>,
    open_files: Option<OpenFiles>,
    disk: Option<Disk>,
}

/// The limits for each user. All nodes run as root, so they share one allowance.
#[derive(Clone, Copy, Debug)]
struct Inotify {
    instances: u64,
    watches: u64,
}

#[derive(Clone, Copy, Debug)]
struct OpenFiles {
    /// How many more files the whole machine can open.
    left_on_host: u64,
    /// The hard limit that the suite inherits. A Go program raises its own soft limit to this.
    per_process: u64,
}

/// The filesystem of Docker's data folder, which every node's kubelet sees as its own disk.
#[derive(Clone, Copy, Debug)]
struct Disk {
    bytes: u64,
    available_bytes: u64,
    /// Zero on a filesystem that has no fixed number of inodes.
    inodes: u64,
    available_inodes: u64,
}

/// `docker` is the result of connecting to the engine.
pub(crate) async fn check(docker: Result<Docker, DockerError>) -> Vec<HostCheck> {
    let engine = async { docker?.info().await }.await;
    // Docker Desktop and remote engines run on another kernel, about which this machine's limits say nothing.
    let kernel = sysctl("kernel/osrelease");
    let is_local = engine.as_ref().map_or(true, |engine| Some(&engine.kernel) == kernel.as_ref());
    let host = Host {
        inotify: is_local.then(inotify).flatten(),
        open_files: is_local.then(open_files).flatten(),
        disk: engine.as_ref().ok().filter(|_| is_local).and_then(|engine| disk(&engine.data_folder)),
        engine,
    };
    checks::all(&host)
}

fn sysctl<T: FromStr>(name: &str) -> Option<T> {
    std::fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().parse().ok()
}

fn inotify() -> Option<Inotify> {
    Some(Inotify {
        instances: sysctl("fs/inotify/max_user_instances")?,
        watches: sysctl("fs/inotify/max_user_watches")?,
    })
}

fn open_files() -> Option<OpenFiles> {
    // The first field of file-nr is the number of open files.
    let open: u64 = sysctl::<String>("fs/file-nr")?.split_whitespace().next()?.parse().ok()?;
    let (_, per_process) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    Some(OpenFiles { left_on_host: sysctl::<u64>("fs/file-max")?.saturating_sub(open), per_process })
}

#[allow(clippy::useless_conversion, reason = "the counts have 32 bits on macOS")]
fn disk(folder: &str) -> Option<Disk> {
    let filesystem = statvfs(folder).ok()?;
    let bytes = |blocks| u64::from(blocks).saturating_mul(filesystem.fragment_size().into());
    Some(Disk {
        bytes: bytes(filesystem.blocks()),
        available_bytes: bytes(filesystem.blocks_available()),
        inodes: filesystem.files().into(),
        available_inodes: filesystem.files_available().into(),
    })
}
