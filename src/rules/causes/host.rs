//! Causes and log patterns for problems on the host that runs the nodes: exhausted limits, an unsuitable kernel, and leftovers
//! of earlier runs.

use crate::api::Origin;
use crate::rules::{Cause, EffectKind, LogPattern, Rule};

pub(super) static RULE: Rule = Rule {
    causes: &[&INOTIFY_EXHAUSTED, &HOST_DISK_FULL, &HOST_PORT_CONFLICT, &HOST_KERNEL_MISMATCH, &STALE_HOST_STATE],
    patterns: PATTERNS,
    ..Rule::EMPTY
};

static INOTIFY_EXHAUSTED: Cause = Cause {
    name: "InotifyExhausted",
    origin: Some(Origin::Environment),
    meaning: "The host has no inotify instances or watches left, and all of its nodes share them.",
    evidence: "A program could not watch a file, with \"too many open files\" or \"no space left on device\". It is \
               Likely when \"too many open files\" names no file or socket, which is how Go's file watcher reports it.",
    action: "None.",
    advice: "On the host, run `sysctl fs.inotify.max_user_instances=8192 fs.inotify.max_user_watches=1048576`, or run \
             fewer nodes at once. Raising ulimit -n does not help.",
    references: &[
        ("https://github.com/kubernetes-sigs/cluster-api/issues/6324", &[]),
        ("https://github.com/kubernetes/kubernetes/issues/104303", &[]),
    ],
    effects: &[EffectKind::MachineNotStarted, EffectKind::NodeNotJoined, EffectKind::PodNotReady],
};

static HOST_DISK_FULL: Cause = Cause {
    name: "HostDiskFull",
    origin: Some(Origin::Environment),
    meaning: "The runner's disk is full.",
    evidence: "A container runtime, a build tool or a node's own program failed with \"no space left on device\", or \
               the runner warned of its disk. The same error from inotify, cgroups or mounts does not count. From any \
               other program, which may have filled its own volume, it makes this a candidate, as does disk pressure \
               on a node.",
    action: "None.",
    advice: "See what takes the space with `df -h` and `docker system df`. Each node holds its own copy of every \
             loaded image, so use fewer nodes or images, clear the runner before the job, or give it a larger disk.",
    references: &[("https://github.com/llm-d/llm-d-router/issues/914", &[])],
    effects: &[EffectKind::LoadFailed, EffectKind::MachineNotStarted, EffectKind::NodeNotJoined],
};

static HOST_PORT_CONFLICT: Cause = Cause {
    name: "HostPortConflict",
    origin: Some(Origin::Environment),
    meaning: "A container cannot start because something else has taken its host port.",
    evidence: "Docker or Podman could not publish a port, as it was already allocated or in use.",
    action: "None.",
    advice: "Find what holds the port with `docker ps --filter publish=PORT` or `ss -ltnp`. If the port was picked at \
             random, two containers raced for it: use a CAPD that deletes the container and tries again.",
    // The versions after a URL are the first Cluster API releases that contain its fix.
    references: &[
        ("https://github.com/kubernetes-sigs/cluster-api/issues/8824", &[]),
        ("https://github.com/kubernetes-sigs/cluster-api/pull/9125", &["v1.4.6", "v1.5.1", "v1.6.0"]),
    ],
    effects: &[EffectKind::MachineNotStarted],
};

static HOST_KERNEL_MISMATCH: Cause = Cause {
    name: "HostKernelMismatch",
    origin: Some(Origin::Environment),
    meaning: "The host's cgroups, kernel or filesystem are incompatible with the node image.",
    evidence: "systemd, kind, kubeadm, the kubelet or runc refused the cgroup version, controllers or driver. Or \
               kube-proxy could not set a conntrack limit, a netfilter table is missing, or the kubelet could not find \
               its disk.",
    action: "None.",
    advice: "Read the cgroup version and driver in `docker info`. Use cgroup v2, a node image built for your kind \
             release, and one cgroupDriver for both the kubelet and containerd. Load missing modules, and raise \
             net.netfilter.nf_conntrack_max, on the host.",
    references: &[
        ("https://github.com/kubernetes-sigs/cluster-api/issues/5003", &[]),
        ("https://github.com/kubernetes-sigs/kind/issues/2240", &[]),
        ("https://github.com/kubernetes-sigs/kind/issues/2411", &[]),
    ],
    effects: &[EffectKind::MachineNotStarted, EffectKind::NodeNotJoined],
};

static STALE_HOST_STATE: Cause = Cause {
    name: "StaleHostState",
    origin: Some(Origin::Environment),
    meaning: "Containers or networks that an earlier run left on the host conflict with this run's.",
    evidence: "kind or Docker found that a cluster's, a container's or a network's name was taken. It is a candidate \
               when a workload cluster's API server presents a certificate from another CA.",
    action: "None.",
    advice: "List leftovers with `docker ps -a --filter label=io.x-k8s.kind.cluster`, and remove those of finished \
             runs. Delete workload clusters before their management cluster, and give each run its own cluster names.",
    references: &[
        ("https://github.com/kubernetes-sigs/cluster-api/issues/5975", &[]),
        ("https://github.com/kubernetes-sigs/cluster-api/issues/3973", &[]),
    ],
    effects: &[EffectKind::EndpointUntrusted, EffectKind::MachineNotStarted],
};

const TOO_MANY_OPEN_FILES: &[&str] = &["too many open files"];
const NO_SPACE_LEFT: &[&str] = &["no space left on device"];

/// The call that failed was setting up a file watch.
const FILE_WATCH_FAILED: &str = concat!(
    r"(?i)(inotify|fsnotify|\b(cert|file ?)?watch(er|es|ing)?\b|allocate manager object)",
    r".*(too many open files|no space left on device)",
);

/// The call that failed needed an ordinary file descriptor, so inotify is not the limit.
const FILE_DESCRIPTOR_LIMIT: &str = concat!(
    r"(?i)\b(socket|accept4?|pipe2?|dup[23]?|fcntl|epoll_create1?|eventfd|(open(at2?|dir)?|fork/exec|readdirent) \S+)",
    r": too many open files|in system|errno 24|os error 24|EMFILE|java\.",
);

/// The write was by a container runtime or a build tool, or to a place where those and a node's own programs keep their files.
const ON_THE_HOSTS_DISK: &str = concat!(
    r"/var/lib/(docker|containerd|containers|etcd)\b|/var/log/|/etc/kubernetes/|/home/(runner|prow)/|go-build|/pkg/mod/",
    r"|response from daemon|\b(ctr|ld|link|compile|tar|dpkg): |failed to (solve|extract layer|register layer)",
);

/// The kernel also returns ENOSPC for these limits, which have nothing to do with disk space.
const ENOSPC_FROM_OTHER_LIMIT: &str = concat!(
    r"(?i)(inotify|fsnotify|(^|[^/\w])(cert|file ?)?watch(er|es|ing)?\b|\bcgroups?\b|/dev/shm|/dev/full|keyring",
    r"|seccomp|\bbpf\b|semget|shmget|unshare).*no space left|\bmount(ing)?( [^:]*)?: no space left",
);

/// A line matches a pattern if it contains one of the listed strings, matches any `only_if`, and does not match any `unless`.
/// `upstream_fix_applies_if` marks the matches that show the exact bug whose fix is in the cause's `references`.
static PATTERNS: &[LogPattern] = &[
    LogPattern::proves(&INOTIFY_EXHAUSTED, TOO_MANY_OPEN_FILES, "A program could not create an inotify instance")
        .only_if(FILE_WATCH_FAILED)
        .unless(FILE_DESCRIPTOR_LIMIT),
    LogPattern::proves(&INOTIFY_EXHAUSTED, NO_SPACE_LEFT, "A program could not add an inotify watch")
        .only_if(FILE_WATCH_FAILED)
        .unless(r"(?i)\b(writ(e|ing)|mkdir|open)( \S+){0,2}: no space left"),
    // From systemd, tail, Node.js and Python's watchdog.
    LogPattern::proves(
        &INOTIFY_EXHAUSTED,
        &[
            "inotify watch limit reached",
            "inotify resources exhausted",
            "limit for number of file watchers reached",
            "inotify instance limit reached",
        ],
        "A program reached the host's inotify limit",
    ),
    // kube-proxy and controller-runtime log fsnotify's error without mentioning inotify.
    LogPattern::implies(
        &INOTIFY_EXHAUSTED,
        TOO_MANY_OPEN_FILES,
        "A program had \"too many open files\" without naming a file, which is how the inotify limit appears",
    )
    .only_if(r#"[:=] ?"?too many open files"#)
    .unless(FILE_DESCRIPTOR_LIMIT),
    LogPattern::hints(
        &INOTIFY_EXHAUSTED,
        TOO_MANY_OPEN_FILES,
        "A program ran out of file descriptors or of inotify instances",
    ),
    LogPattern::proves(&HOST_DISK_FULL, NO_SPACE_LEFT, "A write failed because the host's disk is full")
        .only_if(ON_THE_HOSTS_DISK)
        .unless(ENOSPC_FROM_OTHER_LIMIT),
    // The product may have filled a volume of its own.
    LogPattern::hints(&HOST_DISK_FULL, NO_SPACE_LEFT, "A program found no space left on a device")
        .unless(ENOSPC_FROM_OTHER_LIMIT),
    // From the GitHub Actions runner and apt.
    LogPattern::implies(
        &HOST_DISK_FULL,
        &["You are running out of disk space", "have enough free space in /"],
        "The runner has almost no disk space left",
    ),
    // Disk pressure is only a hint, because the kubelet starts to evict Pods long before a large disk is full.
    LogPattern::hints(
        &HOST_DISK_FULL,
        &[
            "low on resource: ephemeral-storage",
            "NodeHasDiskPressure",
            "KubeletHasDiskPressure",
            "node had condition: [DiskPressure]",
            "taint {node.kubernetes.io/disk-pressure",
        ],
        "A node is short of disk space",
    ),
    // The API server's error for a Service's nodePort has the same text, but says "provided port".
    LogPattern::proves(
        &HOST_PORT_CONFLICT,
        &["port is already allocated"],
        "Docker had given the port to another container",
    )
    .unless(r"provided port")
    // Only CAPD wraps Docker's error in this text. kind and plain Docker get the same error, but CAPD's fix does not help them.
    .upstream_fix_applies_if(r#"error starting container ""#),
    LogPattern::proves(
        &HOST_PORT_CONFLICT,
        &[
            "driver failed programming external connectivity",
            "starting userland proxy",
            "failed to bind host port",
            "ports are not available",
            "rootlessport",
            "cannot listen on the TCP port",
        ],
        "A process on the host holds the port that a container was to publish",
    )
    .only_if(r"(?i)address already in use|only one usage of each socket address"),
    // From Docker and Podman's pasta. Many other servers start their own bind errors with the same text.
    LogPattern::proves(&HOST_PORT_CONFLICT, &["failed to bind port"], "A container's host port is in use")
        .only_if(r"port \S+:\d+/(tcp|udp): .*address already in use|\(Address already in use\) for option"),
    LogPattern::hints(&HOST_PORT_CONFLICT, &["bind: address already in use"], "A program could not listen on its port"),
    // From the kubelet, systemd, Docker and kind.
    LogPattern::proves(
        &HOST_KERNEL_MISMATCH,
        &[
            "configured to not run on a host using cgroup v1",
            "Following Cgroup subsystem not mounted",
            "Failed to mount cgroup at /sys/fs/cgroup",
            "cgroup mountpoint does not exist",
            "rootless provider requires",
            "controller needs to be delegated",
        ],
        "The host does not have the cgroup version or controllers that the node needs",
    ),
    // Docker only warns, and still starts the container.
    LogPattern::hints(
        &HOST_KERNEL_MISMATCH,
        &["kernel does not support cgroup namespaces"],
        "Docker could not give a node its own cgroup namespace",
    ),
    // If kubeadm is told to ignore this check, it prints WARNING instead of ERROR.
    LogPattern::proves(
        &HOST_KERNEL_MISMATCH,
        &["[ERROR SystemVerification]"],
        "kubeadm refused the kernel or its cgroups",
    )
    .only_if(r"(?i)\[ERROR SystemVerification\][^\[]*(cgroup|kernel)"),
    // From the kubelet and runc.
    LogPattern::proves(
        &HOST_KERNEL_MISMATCH,
        &["is different from docker cgroup driver", "expected cgroupsPath to be of format"],
        "The kubelet and the container runtime use different cgroup drivers",
    ),
    LogPattern::proves(
        &HOST_KERNEL_MISMATCH,
        &["nf_conntrack_max: ", "nf_conntrack/parameters/hashsize: "],
        "The kernel does not let kube-proxy set a conntrack limit from inside a node",
    )
    .only_if(r"(max|hashsize): (permission denied|operation not|read-only|no such file)"),
    // Many hosts have no IPv6 tables, and work without them.
    LogPattern::implies(
        &HOST_KERNEL_MISMATCH,
        &["do you need to insmod", "Failed to initialize nft: Protocol not supported"],
        "The host's kernel lacks a netfilter module",
    )
    .unless(r"(?i)ip6_?tables|ipv6"),
    LogPattern::implies(
        &HOST_KERNEL_MISMATCH,
        &["failed to get rootfs info"],
        "The kubelet cannot find the device behind the host's filesystem",
    )
    .only_if(r"Failed to start ContainerManager.*failed to get device for dir"),
    // Running a command in a node before its systemd has started causes the same errors.
    LogPattern::hints(
        &HOST_KERNEL_MISMATCH,
        &[
            "Failed to start ContainerManager",
            "invalid configuration: cgroup",
            "cannot enter cgroupv2",
            "to cgroups: failed to write",
            "Failed to mount API filesystems",
            "Failed to create /init.scope control group",
        ],
        "A node could not set up its cgroups",
    ),
    LogPattern::proves(
        &STALE_HOST_STATE,
        &["already exist for a cluster with the name"],
        "kind found the nodes of an earlier cluster with the same name",
    ),
    // From Docker and Podman. Containers whose names start with k8s_ belong to the kubelet.
    LogPattern::implies(
        &STALE_HOST_STATE,
        &["is already in use by container", "that name is already in use"],
        "An older container has the name that a new one needs",
    )
    .unless(r"k8s_"),
    LogPattern::implies(
        &STALE_HOST_STATE,
        &["already exists in network", "matches found on name", "matches found based on name"],
        "Docker still has a network or an endpoint with the same name",
    )
    .only_if(r"endpoint with name \S+ already exists|network \S+ is ambiguous"),
    LogPattern::hints(
        &STALE_HOST_STATE,
        &["address pools have been fully subnetted", "non-overlapping IPv4 address pool"],
        "Docker's networks have used up its address pools",
    ),
];
