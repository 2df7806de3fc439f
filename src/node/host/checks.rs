//! Decides whether kind and CAPD are likely to work on a host, and says how to fix it if not. docs/troubleshooting.md gives the
//! source of each threshold.

use super::{Disk, Host, Inotify, OpenFiles};
use crate::api::{HostCheck, HostStatus};
use crate::node::docker::{DockerError, EngineInfo};

pub(crate) const DOCKER_CHECK: &str = "docker";

/// kind passes `--cgroupns`, which came with this release.
const OLDEST_DOCKER: (u32, u32) = (20, 10);
/// The old defaults of Linux, which kind's documentation says are too low, and the values that it recommends.
const TOO_LOW_INOTIFY: Inotify = Inotify { instances: 128, watches: 8192 };
const ENOUGH_INOTIFY: Inotify = Inotify { instances: 512, watches: 524_288 };
const TOO_FEW_OPEN_FILES: OpenFiles = OpenFiles { left_on_host: 10_000, per_process: 256 };
const ENOUGH_OPEN_FILES: OpenFiles = OpenFiles { left_on_host: 100_000, per_process: 4096 };
const GB: u64 = 1_000_000_000;
/// Each node keeps its own copy of every image.
const TOO_LITTLE_DISK: u64 = 3 * GB;
const ENOUGH_DISK: u64 = 10 * GB;
/// By default, a kubelet deletes images and evicts Pods when less than this is free.
const KUBELET_FREE_SPACE_PERCENT: u64 = 15;
const KUBELET_FREE_INODES_PERCENT: u64 = 5;
/// kubeadm wants nearly this much for a single control plane.
const TOO_LITTLE_MEMORY: u64 = 2 * GB;
/// What Cluster API's quick start recommends for CAPD.
const ENOUGH_MEMORY: u64 = 6 * GB;

const NEEDS_DOCKER: &str = "needs an answer from Docker";
const NEEDS_THE_HOST: &str = "can be read only on the Linux machine that runs the Docker engine";

/// A check's result, without its name.
struct Verdict {
    status: HostStatus,
    message: String,
    fix: &'static str,
}

pub(super) fn all(host: &Host) -> Vec<HostCheck> {
    let engine = host.engine.as_ref().ok();
    let why_no_disk = if engine.is_some() { NEEDS_THE_HOST } else { NEEDS_DOCKER };
    let verdicts = [
        (DOCKER_CHECK, Ok(docker(&host.engine))),
        ("cgroups", engine.map(cgroups).ok_or(NEEDS_DOCKER)),
        ("memory", engine.map(memory).ok_or(NEEDS_DOCKER)),
        ("disk", host.disk.map(disk).ok_or(why_no_disk)),
        ("inotify", host.inotify.map(inotify).ok_or(NEEDS_THE_HOST)),
        ("files", host.open_files.map(open_files).ok_or(NEEDS_THE_HOST)),
    ];
    let to_check = |(name, verdict): (&str, Result<Verdict, &str>)| match verdict {
        Ok(Verdict { status, message, fix }) => {
            HostCheck { name: name.into(), status, message, fix: (status != HostStatus::Passed).then(|| fix.into()) }
        }
        Err(reason) => HostCheck { name: name.into(), status: HostStatus::Skipped, message: reason.into(), fix: None },
    };
    verdicts.into_iter().map(to_check).collect()
}

fn status(is_likely_to_fail: bool, may_fail: bool) -> HostStatus {
    if is_likely_to_fail {
        HostStatus::Failed
    } else if may_fail {
        HostStatus::Warning
    } else {
        HostStatus::Passed
    }
}

fn gigabytes(bytes: u64) -> String {
    format!("{}.{} GB", bytes / GB, bytes % GB / (GB / 10))
}

fn docker(engine: &Result<EngineInfo, DockerError>) -> Verdict {
    let engine = match engine {
        Ok(engine) => engine,
        Err(error) => {
            let fix = "Make `docker info` work for this user. Podman and nerdctl are not supported.";
            return Verdict { status: HostStatus::Failed, message: error.to_string(), fix };
        }
    };
    let mut numbers = engine.version.split('.').map_while(|number| number.parse::<u32>().ok());
    // A development build has no version number.
    let is_too_old = numbers.next().zip(numbers.next()).is_some_and(|version| version < OLDEST_DOCKER);
    Verdict {
        status: status(is_too_old, false),
        message: format!("the engine has version {}", engine.version),
        fix: "Install Docker 20.10 or later, which kind needs. Podman's Docker socket is not supported.",
    }
}

fn cgroups(engine: &EngineInfo) -> Verdict {
    if !engine.has_cgroup_v2 {
        let consequence = if engine.is_rootless {
            "kind refuses with rootless Docker"
        } else {
            "kubelets from v1.35 refuse by default"
        };
        return Verdict {
            status: status(engine.is_rootless, true),
            message: format!("the host has cgroup v1, which {consequence}"),
            fix: "Boot the host with the kernel parameter systemd.unified_cgroup_hierarchy=1.",
        };
    }
    let lacks_delegation = engine.is_rootless && !engine.can_limit_resources;
    let problem = if lacks_delegation { ", but rootless Docker cannot limit CPU, memory and processes" } else { "" };
    Verdict {
        status: status(lacks_delegation, false),
        message: format!("the host has cgroup v2{problem}"),
        fix: "Set Delegate=yes for systemd's user@.service, as https://kind.sigs.k8s.io/docs/user/rootless/ shows.",
    }
}

fn memory(engine: &EngineInfo) -> Verdict {
    Verdict {
        status: status(engine.memory_bytes < TOO_LITTLE_MEMORY, engine.memory_bytes < ENOUGH_MEMORY),
        message: format!("Docker has {} of memory", gigabytes(engine.memory_bytes)),
        fix: "Give Docker 6 GB or more, or run fewer specs at once.",
    }
}

fn disk(Disk { bytes, available_bytes, inodes, available_inodes }: Disk) -> Verdict {
    let percent = |available: u64, total: u64| available.saturating_mul(100).checked_div(total).unwrap_or(100);
    let (free_space, free_inodes) = (percent(available_bytes, bytes), percent(available_inodes, inodes));
    let is_past_threshold = free_space < KUBELET_FREE_SPACE_PERCENT || free_inodes < KUBELET_FREE_INODES_PERCENT;
    let consequence =
        if is_past_threshold { ", so a kubelet with default thresholds deletes images and evicts Pods" } else { "" };
    Verdict {
        status: status(available_bytes < TOO_LITTLE_DISK, available_bytes < ENOUGH_DISK || is_past_threshold),
        message: format!(
            "Docker's disk has {} free, which is {free_space}%, and {free_inodes}% of its inodes{consequence}",
            gigabytes(available_bytes)
        ),
        fix: "Free at least 10 GB, 15% of the disk and 5% of its inodes. `docker system df` shows what Docker holds.",
    }
}

fn inotify(Inotify { instances, watches }: Inotify) -> Verdict {
    Verdict {
        status: status(
            instances <= TOO_LOW_INOTIFY.instances || watches <= TOO_LOW_INOTIFY.watches,
            instances < ENOUGH_INOTIFY.instances || watches < ENOUGH_INOTIFY.watches,
        ),
        message: format!("all nodes together may have {instances} inotify instances and {watches} watches"),
        fix: "Run `sudo sysctl fs.inotify.max_user_instances=8192 fs.inotify.max_user_watches=1048576`.",
    }
}

fn open_files(OpenFiles { left_on_host, per_process }: OpenFiles) -> Verdict {
    let is_host_short = left_on_host < ENOUGH_OPEN_FILES.left_on_host;
    let is_process_short = per_process < ENOUGH_OPEN_FILES.per_process;
    let of_host = if is_host_short { format!(", and the whole host only {left_on_host} more") } else { String::new() };
    Verdict {
        status: status(
            left_on_host <= TOO_FEW_OPEN_FILES.left_on_host || per_process <= TOO_FEW_OPEN_FILES.per_process,
            is_host_short || is_process_short,
        ),
        message: format!("a process may open {per_process} files{of_host}"),
        fix: if is_host_short {
            "Run `sudo sysctl fs.file-max=2097152`, and make sure that `ulimit -Hn` is 4096 or more."
        } else {
            "Raise `ulimit -Hn` to 65536, with nofile in /etc/security/limits.conf or LimitNOFILE in the runner's unit."
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::HostStatus::{Failed, Skipped, Warning};

    fn good_host() -> Host {
        Host {
            engine: Ok(EngineInfo {
                version: "26.1.5+dfsg1".into(),
                has_cgroup_v2: true,
                memory_bytes: 16 * GB,
                ..EngineInfo::default()
            }),
            inotify: Some(ENOUGH_INOTIFY),
            open_files: Some(OpenFiles { left_on_host: u64::MAX, per_process: 4096 }),
            disk: Some(Disk { bytes: 200 * GB, available_bytes: 30 * GB, inodes: 0, available_inodes: 0 }),
        }
    }

    fn engine(host: &mut Host) -> &mut EngineInfo {
        host.engine.as_mut().unwrap()
    }

    /// The checks that do not pass after this change to a good host.
    fn not_passed(change: impl FnOnce(&mut Host)) -> Vec<(String, HostStatus)> {
        let mut host = good_host();
        change(&mut host);
        let checks = all(&host);
        assert!(checks.iter().all(|check| check.fix.is_some() == check.is_problem()));
        let others = checks.into_iter().filter(|check| check.status != HostStatus::Passed);
        others.map(|check| (check.name, check.status)).collect()
    }

    #[test]
    fn a_host_at_the_thresholds_passes_whatever_its_docker_version_looks_like() {
        for version in ["20.10.0", "28.0.0-rc.1", "dev"] {
            assert_eq!(not_passed(|host| engine(host).version = version.into()), []);
        }
    }

    #[test]
    fn each_problem_is_reported_by_its_own_check() {
        type Change = fn(&mut Host);
        let cases: [(Change, &str, HostStatus); 14] = [
            (|host| engine(host).version = "19.03.15".into(), "docker", Failed),
            (|host| engine(host).has_cgroup_v2 = false, "cgroups", Warning),
            (|host| (engine(host).has_cgroup_v2, engine(host).is_rootless) = (false, true), "cgroups", Failed),
            (|host| engine(host).is_rootless = true, "cgroups", Failed),
            (|host| engine(host).memory_bytes = 4 * GB, "memory", Warning),
            (|host| engine(host).memory_bytes = GB, "memory", Failed),
            (|host| host.disk.as_mut().unwrap().available_bytes = 29 * GB, "disk", Warning),
            (|host| host.disk.as_mut().unwrap().inodes = 1000, "disk", Warning),
            (|host| host.disk.as_mut().unwrap().available_bytes = GB, "disk", Failed),
            (|host| host.inotify.as_mut().unwrap().watches = 65_536, "inotify", Warning),
            (|host| host.inotify.as_mut().unwrap().instances = 128, "inotify", Failed),
            (|host| host.open_files.as_mut().unwrap().per_process = 1024, "files", Warning),
            (|host| host.open_files.as_mut().unwrap().left_on_host = 500, "files", Failed),
            (|host| host.inotify = None, "inotify", Skipped),
        ];
        for (change, name, status) in cases {
            assert_eq!(not_passed(change), [(name.into(), status)]);
        }
    }
}
