//! Causes and log patterns for failures of a cluster's Pod network (CNI), DNS and scheduling.

use crate::api::Origin;
use crate::rules::{Cause, EffectKind, LogPattern, Rule};

pub(super) static RULE: Rule =
    Rule { causes: &[&CNI_NOT_READY, &DNS_FAILURE, &POD_UNSCHEDULABLE], patterns: PATTERNS, ..Rule::EMPTY };

static CNI_NOT_READY: Cause = Cause {
    name: "CniNotReady",
    origin: Some(Origin::Test),
    meaning: "The CNI plugin is missing or misconfigured, so Nodes stay NotReady or Pods get no address.",
    evidence: "For 3 min, a plugin's binary was missing, its configuration was invalid, or it had no addresses. A \
               plugin that has not started is only a candidate: every new Node reports that, and the real fault may be \
               whatever stops the plugin's Pod from starting.",
    action: "None.",
    advice: "Look at the plugin's Pod on that node. If there is none, check that the ClusterResourceSet's selector \
             matches the Cluster's labels. If there is, check /opt/cni/bin and /etc/cni/net.d on the node, and that \
             the plugin's CIDR is the Cluster's clusterNetwork.pods.",
    references: &[("https://github.com/lxc/cluster-api-provider-incus/pull/138", &[])],
    effects: &[EffectKind::NodeNotJoined, EffectKind::PodNotReady],
};

static DNS_FAILURE: Cause = Cause {
    name: "DnsFailure",
    origin: Some(Origin::Environment),
    meaning: "A DNS server of the host or of the cluster does not answer.",
    evidence: "CoreDNS found a forwarding loop, a download on the host failed at the DNS server, or other lookups kept \
               failing for 3 min. \"no such host\" does not count, because the server did answer. An image pull by the \
               host that fails on a lookup is RegistryUnreachable.",
    action: "None.",
    advice: "Query the server that the error names with `dig @SERVER NAME`, from the host or Pod that logged the \
             error. For the cluster's server, check the CoreDNS and kube-proxy Pods. For a loop, set the kubelet's \
             resolvConf to a file with no loopback address, such as /run/systemd/resolve/resolv.conf.",
    references: &[("https://github.com/coredns/coredns/issues/2087", &[])],
    effects: &[EffectKind::PullRefused, EffectKind::DownloadFailed],
};

static POD_UNSCHEDULABLE: Cause = Cause {
    name: "PodUnschedulable",
    origin: Some(Origin::Test),
    meaning: "No Node has room for a Pod, or meets its constraints.",
    evidence: "The scheduler found too little CPU, memory or Pod slots for 5 min, which is as long as the autoscaler \
               spec may wait. Taints, affinity and unbound volumes make it a candidate, because they also delay Pods \
               in every new cluster.",
    action: "None.",
    advice: "Compare the Pod's requests with Allocated resources in `kubectl describe nodes`. Lower the requests or \
             add a worker. For a taint or a selector, find out why the Node that the Pod needs is not ready.",
    references: &[
        ("https://github.com/knative/eventing/issues/5620", &[]),
        ("https://github.com/kubernetes/test-infra/issues/20063", &[]),
    ],
    effects: &[EffectKind::PodNotReady],
};

/// The errors with which Go's resolver and the C library report a failing DNS server.
const DNS_SERVER_ERRORS: &[&str] = &[
    "server misbehaving",
    ":53: read udp",
    ":53: dial udp",
    ":53: write udp",
    "Temporary failure in name resolution",
    "Temporary failure resolving",
];

/// A line matches a pattern if it contains one of the listed strings, matches any `only_if`, and does not match any `unless`. `normal_for`
/// is how many seconds a healthy run can keep logging the message.
static PATTERNS: &[LogPattern] = &[
    // From libcni, as logged by containerd.
    LogPattern::implies(
        &CNI_NOT_READY,
        &["failed to find plugin", "incompatible CNI versions", "invalid cni config", "failed to load CNI config list"],
        "The node lacks a CNI binary, or its CNI configuration is invalid",
    )
    .only_if(r#"plugin "\S+" in path|incompatible CNI|invalid cni config|CNI config list"#)
    .normal_for(180),
    // From the host-local, bridge and flannel plugins.
    LogPattern::implies(
        &CNI_NOT_READY,
        &[
            "no IP addresses available in range set",
            "already has an IP address different from",
            "pod cidr not assigned",
        ],
        "The CNI plugin has no valid addresses for the node's Pods",
    )
    .normal_for(180),
    LogPattern::hints(
        &CNI_NOT_READY,
        &["cni plugin not initialized", "cni config uninitialized", "No CNI configuration file in"],
        "A node's CNI plugin is not initialized yet",
    )
    .normal_for(180),
    LogPattern::hints(
        &CNI_NOT_READY,
        &["failed to setup network for sandbox", "failed to set up pod", "failed to create pod network sandbox"],
        "The CNI plugin could not set up a Pod's network",
    )
    .normal_for(180),
    LogPattern::proves(&DNS_FAILURE, &["[FATAL] plugin/loop"], "CoreDNS stopped because it forwards queries to itself"),
    // This pattern counts at once, with no `normal_for`, because downloads on the host are not retried for long.
    LogPattern::implies(
        &DNS_FAILURE,
        DNS_SERVER_ERRORS,
        "A download on the host failed because the DNS server did not answer",
    )
    .only_if(r"provider's repository|component source YAML|/@v/")
    .unless(r"falling back|rpc error"),
    // Image pulls are excluded, because the real fault may be a lost preloaded image. API endpoints and Services are excluded,
    // because their names may not exist yet.
    LogPattern::implies(&DNS_FAILURE, DNS_SERVER_ERRORS, "A DNS server did not answer")
        .unless(concat!(
            r"(?i)pull|/v2/|load image|response from daemon|resolve source metadata|docker://",
            r"|falling back|webhook|:6443|\.svc\b|sudo: |too many open files",
        ))
        .normal_for(180),
    LogPattern::hints(&DNS_FAILURE, DNS_SERVER_ERRORS, "A DNS server did not answer during a node's pull")
        .only_if(r"(?i)failed to pull (and unpack )?image|ErrImagePull")
        .unless(r"response from daemon|too many open files")
        .normal_for(60),
    // From curl, git, dig and CoreDNS. CoreDNS probes for loops with HINFO queries, which many servers drop.
    LogPattern::hints(
        &DNS_FAILURE,
        &["Could not resolve host", "no servers could be reached", "[ERROR] plugin/errors"],
        "A name could not be resolved",
    )
    .unless(r"HINFO")
    .normal_for(180),
    LogPattern::implies(
        &POD_UNSCHEDULABLE,
        &[
            "Insufficient cpu",
            "Insufficient memory",
            "Insufficient ephemeral-storage",
            "Insufficient pods",
            "Too many pods",
        ],
        "No Node has the resources that a Pod asks for",
    )
    .only_if(r"\b0/\d+ nodes are available")
    .normal_for(300),
    // From the kubelet, when it rejects a Pod that is already bound to its node.
    LogPattern::hints(&POD_UNSCHEDULABLE, &["didn't have enough resource"], "A kubelet had no room for a Pod"),
    LogPattern::hints(
        &POD_UNSCHEDULABLE,
        &["nodes are available: ", "no nodes available to schedule pods"],
        "The scheduler found no Node for a Pod",
    )
    // Newer schedulers do not name the taint.
    .unless(r"node\.kubernetes\.io/(not-ready|unreachable|disk-pressure)|untolerated taint\(s\)")
    .normal_for(300),
];
