//! Causes and log patterns for machines that are running but that kubeadm fails to turn into Nodes.

use crate::api::Origin;
use crate::rules::{Cause, EffectKind, LogPattern, Rule};

pub(super) static RULE: Rule = Rule {
    causes: &[&NODE_BOOTSTRAP_RACE, &LOAD_BALANCER_BROKEN, &ETCD_MEMBERSHIP, &BOOTSTRAP_TOKEN_INVALID],
    patterns: PATTERNS,
    ..Rule::EMPTY
};

static ETCD_MEMBERSHIP: Cause = Cause {
    name: "EtcdMembership",
    origin: Some(Origin::Product),
    meaning: "A control plane join failed while etcd's membership was changing.",
    evidence: "Likely when kubeadm join gives up in an etcd phase, when etcd keeps refusing a new member, or when KCP \
               cannot remove a member that has no Machine. A learner that is not yet in sync is normal during a join.",
    action: "None.",
    advice: "Compare `etcdctl member list` with the control plane Machines. A member with no name never started, and \
             blocks later joins until `etcdctl member remove` removes it. Join one control plane node at a time.",
    // The versions after a URL are the first Cluster API releases that contain its fix.
    references: &[
        ("https://github.com/kubernetes-sigs/cluster-api/issues/13221", &[]),
        ("https://github.com/kubernetes-sigs/cluster-api/pull/13685", &["v1.13.2", "v1.14.0"]),
        ("https://github.com/kubernetes/kubeadm/issues/2001", &[]),
    ],
    effects: &[EffectKind::NodeNotJoined, EffectKind::RolloutStuck],
};

static NODE_BOOTSTRAP_RACE: Cause = Cause {
    name: "NodeBootstrapRace",
    origin: Some(Origin::Product),
    meaning: "A node's bootstrap ran before the node had booted, or ran twice.",
    evidence: "Likely when the kubelet's start script finds a process in the root cgroup, when kubeadm finds no \
               container runtime listening, or when it finds the files or the Node of an earlier kubeadm run. \
               The errors from kubeadm do not name this cause if the logs show an earlier failed attempt or a service \
               that keeps exiting, because they then follow from that fault.",
    action: "None.",
    advice: "Run nothing in a node container until its log shows the multi-user target and `crictl ps` works. CAPD \
             waits for that target from v1.11.8, v1.12.5 and v1.13.0. If kubeadm ran twice, read why the first attempt \
             failed, and replace the Machine.",
    // The versions after a URL are the first Cluster API releases that contain its fix.
    references: &[
        ("https://github.com/kubernetes-sigs/cluster-api/pull/13514", &["v1.11.8", "v1.12.5", "v1.13.0"]),
        ("https://github.com/kubernetes-sigs/cluster-api/issues/2223", &[]),
        ("https://github.com/kubernetes-sigs/kind/pull/2421", &[]),
    ],
    effects: &[EffectKind::NodeNotJoined],
};

pub(super) static LOAD_BALANCER_BROKEN: Cause = Cause {
    name: "LoadBalancerBroken",
    origin: Some(Origin::Product),
    meaning: "The load balancer in front of a control plane is down or has a wrong configuration.",
    evidence: "Likely when CAPD or kind cannot configure the load balancer because its container has stopped or is \
               gone, or when HAProxy rejects its configuration. An endpoint that refuses connections is not enough.",
    action: "None.",
    advice: "Run `docker ps --all` and `docker logs` on the container named CLUSTER-lb. Request /readyz directly from \
             a control plane node: if it answers, the fault is in the load balancer. Remove a stopped container, or \
             create the cluster again.",
    // The versions after a URL are the first Cluster API releases that contain its fix.
    references: &[
        ("https://github.com/kubernetes-sigs/cluster-api/pull/8685", &["v1.3.8", "v1.4.3", "v1.5.0"]),
        ("https://github.com/kubernetes-sigs/cluster-api/issues/8257", &[]),
    ],
    effects: &[EffectKind::MachineNotStarted, EffectKind::NodeNotJoined, EffectKind::ApiserverDown],
};

static BOOTSTRAP_TOKEN_INVALID: Cause = Cause {
    name: "BootstrapTokenInvalid",
    origin: Some(Origin::Product),
    meaning: "A joining node holds a bootstrap token that the cluster does not sign or accept.",
    evidence: "Likely when kubeadm join gives up because cluster-info has no valid signature for its token, or when \
               the API server rejects the token. A short wait for the signature is normal.",
    action: "None.",
    advice: "Compare the token ID in the node's log with the KubeadmConfig and with `kubeadm token list`. If the token \
             is missing, replace the Machine, and raise the bootstrap provider's --bootstrap-token-ttl for slow \
             machines. If the token exists, check kube-controller-manager, which signs cluster-info.",
    references: &[
        ("https://github.com/kubernetes-sigs/cluster-api/issues/12253", &[]),
        ("https://github.com/kubernetes-sigs/cluster-api/pull/14101", &[]),
    ],
    effects: &[EffectKind::NodeNotJoined],
};

/// An error with which kubeadm exits, as opposed to a failed attempt that it will retry.
const KUBEADM_FATAL_ERROR: &str = r"error execution phase|couldn't validate the identity|error creating local etcd";

const ETCD_MEMBER_CHANGE_ERRORS: &[&str] = &[
    "can only promote a learner member",
    "rpc not supported for learner",
    "etcdserver: unhealthy cluster",
    "re-configuration failed due to not enough started members",
    "etcdserver: Peer URLs already exists",
    "etcdserver: member not found",
];
const ETCD_MEMBER_MISMATCH: &[&str] = &[
    "does not have a corresponding machine",
    "without corresponding Machines",
    "Etcd doesn't have an etcd member for Node",
    "Missing etcd member",
    "couldn't find a corresponding Node in the cluster",
    "failed to remove etcd member",
    "failed attempt to reconcile etcd members",
];
const CONTAINER_RUNTIME_DOWN: &[&str] = &[
    "container runtime is not running",
    "docker is required for container runtime",
    "Couldn't create the interface used for talking to the container runtime",
    "could not connect to the container runtime",
    "failed to run crictl ps",
];
const BOOTSTRAP_FAILED: &[&str] = &[
    "failed to exec DockerMachine bootstrap",
    "failed to exec DockerMachinePool instance bootstrap",
    "failed to run cloud config",
];
/// The same failure in the log and in a condition of CAPD v1.14 and later, which misspells "bootstrap".
const BOOTSTRAP_COMMAND: &[&str] = &["Failed running boostrap command", "Running boostrap command ["];
const BOOTSTRAP_COMMAND_FAILED: &str = r"Failed running|\]\s+ERROR: ";
/// The KCP remediation spec fails a bootstrap on purpose, and CAPD retries the commands that write files.
const DELIBERATE_OR_RETRIED_COMMAND: &str =
    r#"kcp-remediation|wait-signal|command"?[=:]"(mkdir|chmod|chown|systemctl daemon-reload|/bin/sh -c cat >)"#;
const LOAD_BALANCER_SETUP_FAILED: &[&str] = &[
    "LoadBalancerProvisioningFailed",
    "load balancer IP cannot be empty",
    "failed to get ip for the load balancer",
    "failed to create load balancer",
    "failed to update DockerCluster.loadbalancer",
    "load balancer configuration does not match written file",
];
const TOKEN_SIGNATURE_MISSING: &[&str] =
    &["could not find a JWS signature", "does not yet contain a JWS signature", "there is no JWS signed token"];

/// A line matches a pattern if it contains one of the listed strings, matches any `only_if`, and does not match any `unless`. `normal_for`
/// is how many seconds a healthy run can keep logging the message. `upstream_fix_applies` marks the matches that show the exact bug whose
/// fix is in the cause's `references`.
static PATTERNS: &[LogPattern] = &[
    // From kubeadm.
    LogPattern::implies(
        &ETCD_MEMBERSHIP,
        &[
            "error creating local etcd static pod manifest file",
            "error execution phase control-plane-join/etcd",
            "error execution phase etcd-join",
            "error execution phase check-etcd",
            "timeout waiting for etcd cluster to be available",
        ],
        "kubeadm gave up on joining the node to etcd",
    )
    .unless(r"phase etcd/local|no space left|permission denied|x509|no such file|failed to create (the )?etcd"),
    // From etcd.
    LogPattern::implies(
        &ETCD_MEMBERSHIP,
        &["too many learner members in cluster"],
        "etcd refuses a new member, because an earlier learner was never promoted",
    )
    .upstream_fix_applies()
    .normal_for(60),
    LogPattern::implies(
        &ETCD_MEMBERSHIP,
        &["member count is unequal", "has already been bootstrapped", "error validating peerURLs"],
        "An etcd member cannot start, because its list of members differs from the cluster's",
    )
    .only_if(r"member count is unequal|member [0-9a-f]+ has already|peerURLs")
    .normal_for(60),
    // From KCP.
    LogPattern::implies(
        &ETCD_MEMBERSHIP,
        &["it must be removed from the cluster but this operation can lead to quorum loss"],
        "KCP cannot remove an etcd member that has no Machine without losing quorum",
    )
    .normal_for(180),
    LogPattern::hints(&ETCD_MEMBERSHIP, ETCD_MEMBER_CHANGE_ERRORS, "etcd refuses a request while its members change")
        .normal_for(180),
    LogPattern::hints(&ETCD_MEMBERSHIP, ETCD_MEMBER_MISMATCH, "etcd's members and the control plane Machines differ")
        .only_if(r"(?i)etcd")
        .normal_for(180),
    // From kind's node image.
    LogPattern::implies(
        &NODE_BOOTSTRAP_RACE,
        &["cgroup.procs to be empty"],
        "A command ran in the node before systemd had set up its cgroups, so the kubelet cannot start",
    )
    .unless(r"\becho\b")
    .upstream_fix_applies(),
    // From kubeadm.
    LogPattern::implies(
        &NODE_BOOTSTRAP_RACE,
        CONTAINER_RUNTIME_DOWN,
        "kubeadm ran while the container runtime was not listening",
    )
    .only_if(r"\[ERROR CRI\].*(no such file or directory|connection refused|server is not initialized yet)")
    .unless(r"dockershim|cri-dockerd")
    .may_follow_another_fault(),
    LogPattern::implies(
        &NODE_BOOTSTRAP_RACE,
        &["[ERROR FileAvailable--etc-kubernetes-manifests", "[ERROR FileAvailable--etc-kubernetes-kubelet.conf"],
        "kubeadm found the files of an earlier kubeadm run on the node",
    )
    .may_follow_another_fault(),
    LogPattern::implies(
        &NODE_BOOTSTRAP_RACE,
        &["already exists in the cluster. You must delete the existing Node"],
        "kubeadm join found that a Node of this name has joined already",
    )
    .may_follow_another_fault(),
    LogPattern::hints(
        &NODE_BOOTSTRAP_RACE,
        &["[WARNING FileAvailable--etc-kubernetes-manifests", "[WARNING FileAvailable--etc-kubernetes-kubelet.conf"],
        "kubeadm found the files of an earlier kubeadm run, and continued",
    ),
    LogPattern::hints(&NODE_BOOTSTRAP_RACE, CONTAINER_RUNTIME_DOWN, "The node's container runtime does not answer")
        .normal_for(60),
    // From CAPD and kind.
    LogPattern::implies(
        &LOAD_BALANCER_BROKEN,
        &[
            "failed to update DockerCluster.loadbalancer",
            "unable to configure load balancer",
            "failed to copy loadbalancer config to node",
            "failed to reload loadbalancer",
            "failed to reload envoy config",
        ],
        "The load balancer cannot be configured, because its container is not running",
    )
    .only_if(r"is not running|is restarting|container does not exist|No such container")
    .normal_for(60),
    // From HAProxy.
    LogPattern::implies(
        &LOAD_BALANCER_BROKEN,
        &["Fatal errors found in configuration", "Error(s) found in configuration file", "Cannot raise FD limit to"],
        "HAProxy cannot start with its configuration",
    )
    .only_if(r"\[ALERT\]"),
    LogPattern::hints(&LOAD_BALANCER_BROKEN, LOAD_BALANCER_SETUP_FAILED, "CAPD cannot set up the load balancer"),
    // From kubeadm.
    LogPattern::hints(
        &LOAD_BALANCER_BROKEN,
        &["couldn't validate the identity of the API Server", "unable to fetch the kubeadm-config ConfigMap"],
        "kubeadm join cannot reach the control plane endpoint",
    )
    .only_if(r"\bEOF\b|connection refused|connection reset|no route to host|i/o timeout|Client\.Timeout"),
    LogPattern::implies(
        &BOOTSTRAP_TOKEN_INVALID,
        TOKEN_SIGNATURE_MISSING,
        "kubeadm join gave up waiting for cluster-info to be signed for its token",
    )
    .only_if(KUBEADM_FATAL_ERROR),
    LogPattern::implies(
        &BOOTSTRAP_TOKEN_INVALID,
        &["is invalid for this cluster or it has expired", "failed to verify JWS signature of received cluster info"],
        "The cluster does not know the token that kubeadm join was given",
    )
    .unless(r"will try again|Retrying due to error|\[discovery\] Failed to connect"),
    LogPattern::implies(
        &BOOTSTRAP_TOKEN_INVALID,
        &["unable to fetch the kubeadm-config ConfigMap"],
        "The API server rejects the joining node's token",
    )
    .only_if(r": Unauthorized"),
    // From the kubelet, which retries. An API server that has just started rejects every token until it has listed them.
    LogPattern::implies(
        &BOOTSTRAP_TOKEN_INVALID,
        &["cannot create certificate signing request"],
        "The API server rejects the joining node's token",
    )
    .only_if(r": Unauthorized")
    .normal_for(60),
    LogPattern::hints(
        &BOOTSTRAP_TOKEN_INVALID,
        TOKEN_SIGNATURE_MISSING,
        "cluster-info has no signature for the node's token",
    )
    .normal_for(120),
    // From the kubeadm bootstrap provider.
    LogPattern::hints(
        &BOOTSTRAP_TOKEN_INVALID,
        &["failed to get bootstrap token secret", "failed to refresh bootstrap token"],
        "The bootstrap provider cannot refresh a bootstrap token",
    )
    .normal_for(120),
    LogPattern::symptom(
        &[EffectKind::NodeNotJoined, EffectKind::RolloutStuck],
        ETCD_MEMBER_CHANGE_ERRORS,
        "etcd keeps refusing requests while its membership changes",
        "Compare `etcdctl member list` with the control plane Machines, and read the newest member's etcd log.",
    )
    .normal_for(180),
    LogPattern::symptom(
        &[EffectKind::NodeNotJoined, EffectKind::RolloutStuck],
        ETCD_MEMBER_MISMATCH,
        "etcd's members and the control plane Machines differ",
        "Compare `etcdctl member list` with the Machines and their nodeRefs.",
    )
    .only_if(r"(?i)etcd")
    .normal_for(180),
    LogPattern::symptom(
        &[EffectKind::NodeNotJoined],
        TOKEN_SIGNATURE_MISSING,
        "kubeadm join is waiting for cluster-info to be signed for its token",
        "Look for the token's ID in `kubeadm token list`, and check that kube-controller-manager runs.",
    )
    .normal_for(120),
    LogPattern::symptom(
        &[EffectKind::NodeNotJoined],
        CONTAINER_RUNTIME_DOWN,
        "The node's container runtime does not answer",
        "Run `journalctl -u containerd` on the node, and compare its start time with kubeadm's.",
    )
    .normal_for(60),
    LogPattern::symptom(
        &[EffectKind::MachineNotStarted],
        LOAD_BALANCER_SETUP_FAILED,
        "The load balancer was not set up",
        "Run `docker inspect` and `docker logs` on the cluster's -lb container: look for a port conflict, an exit, or \
         a leftover container that is older than the Cluster.",
    )
    .normal_for(60),
    LogPattern::symptom(
        &[EffectKind::NodeNotJoined, EffectKind::ApiserverDown],
        &[
            "error execution phase wait-control-plane",
            "couldn't initialize a Kubernetes cluster",
            "could not initialize a Kubernetes cluster",
            "failed while waiting for the control plane to start",
            "A control plane component may have crashed or exited",
        ],
        "kubeadm gave up waiting for the control plane",
        "Run `journalctl -u kubelet` and `crictl ps --all` on the node. If the node's API server answers, look at the \
         load balancer. kubeadm prints the same list of likely reasons for every fault.",
    ),
    LogPattern::symptom(
        &[EffectKind::NodeNotJoined],
        &[
            "It seems like the kubelet isn't running or healthy",
            "The kubelet is not healthy after",
            "The kubelet is unhealthy due to a misconfiguration",
            "failed while waiting for the kubelet to start",
            "failed while waiting for TLS bootstrap",
            "error uploading crisocket",
            "error writing CRISocket",
            "error execution phase kubelet-",
        ],
        "kubeadm gave up waiting for the kubelet",
        "Run `journalctl -u kubelet` on the node: the last error before each restart is the reason.",
    ),
    LogPattern::symptom(
        &[EffectKind::NodeNotJoined, EffectKind::ApiserverDown],
        &["couldn't validate the identity of the API Server", "unable to fetch the kubeadm-config ConfigMap"],
        "kubeadm join cannot read the cluster's configuration",
        "Request /readyz from the control plane endpoint and directly from a control plane node, and look for the \
         token in `kubeadm token list`.",
    ),
    LogPattern::symptom(
        &[EffectKind::NodeNotJoined],
        &[
            "error execution phase",
            "[preflight] Some fatal errors occurred",
            "failed to init node with kubeadm",
            "failed to join node with kubeadm",
        ],
        "kubeadm failed",
        "Read the node's whole kubeadm or cloud-init output, and then its kubelet.log and containerd.log.",
    ),
    LogPattern::symptom(
        &[EffectKind::NodeNotJoined],
        BOOTSTRAP_FAILED,
        "A bootstrap command failed in a CAPD node",
        "Read the command's output in CAPD's log, and the node's journal.log from its first line.",
    )
    .unless(r"kcp-remediation|wait-signal")
    .normal_for(60),
    LogPattern::symptom(
        &[EffectKind::NodeNotJoined],
        BOOTSTRAP_COMMAND,
        "A bootstrap command failed in a CAPD node",
        "Read the command's output in CAPD's log, and the node's journal.log from its first line.",
    )
    .only_if(BOOTSTRAP_COMMAND_FAILED)
    .unless(DELIBERATE_OR_RETRIED_COMMAND),
];
