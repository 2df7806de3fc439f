//! Controllers that run out of memory, and an etcd that runs slowly.

use super::apiserver::ETCD_SLOW;
use super::controller_oom::CONTROLLER_OOM;
use crate::rules::{LogPattern, Rule};

pub(super) static RULE: Rule = Rule { patterns: PATTERNS, ..Rule::EMPTY };

/// etcd 3.4 and later, then earlier ones. It warns from 1 s.
const SLOW_SYNC: &[&str] = &["slow fdatasync", "sync duration of"];

static PATTERNS: &[LogPattern] = &[
    // A container's status as YAML, JSON, a Go value or kubectl's table. docker inspect has a field of this name.
    LogPattern::implies(&CONTROLLER_OOM, &["OOMKilled"], "A container was killed for using too much memory")
        .with(r#"(?i:reason)"?\s?[:=]?\s*"?OOMKilled|\d/\d+ (Init:)?OOMKilled|\(OOMKilled\)"#)
        .unless(r"\[sig-"),
    // The kernel. Kubebuilder calls every controller's binary manager.
    LogPattern::implies(
        &CONTROLLER_OOM,
        &["Memory cgroup out of memory"],
        "The kernel killed a controller at its memory limit",
    )
    .with(r"process \d+ \((manager|\S*(controller|operator)\S*|cainjector|webhook)\)"),
    // The kernel, containerd, the kubelet and Go's runtime.
    LogPattern::hints(
        &CONTROLLER_OOM,
        &["out of memory: Kill", "TaskOOM event", "System OOM encountered", "runtime: out of memory", "was OOM-killed"],
        "A process ran out of memory",
    ),
    LogPattern::implies(&ETCD_SLOW, SLOW_SYNC, "etcd waited 5 s or more for its disk")
        .with(r#"("took": ?"|duration of )(([5-9]|\d\d)(\.\d+)?s|\d+m\d)"#),
    // Leases are lost in healthy runs too, while a control plane is replaced.
    LogPattern::implies(
        &ETCD_SLOW,
        &["etcdserver: request timed out"],
        "A lease could not be renewed because etcd timed out",
    )
    .with(r"leaderelection|(?i:\b(lock|lease)\b)")
    .unless(r"possibly due to|took too long")
    .normal_for(120),
    // An etcd with no quorum times out as well.
    LogPattern::implies(&ETCD_SLOW, &["etcdserver: request timed out"], "etcd did not finish a request in time")
        .unless(r"(?i)possibly due to|member|learner|join|execution phase|etcd-client|etcdserver/|took too long")
        .normal_for(180),
    LogPattern::hints(&ETCD_SLOW, SLOW_SYNC, "etcd waited more than 1 s for its disk"),
    LogPattern::hints(
        &ETCD_SLOW,
        &["request took too long", "took too long ("],
        "etcd took 1 s or more over a request",
    )
    .with(r#"("took": ?"|too long \()(\d+m)?\d+(\.\d+)?s"#),
    LogPattern::hints(
        &ETCD_SLOW,
        &[
            "etcdserver: request timed out",
            "etcdserver: too many requests",
            "leader is overloaded likely from slow disk",
            "server is likely overloaded",
            "timed out waiting for read index response",
        ],
        "etcd is falling behind",
    )
    .normal_for(60),
    // controller-runtime, the Kubernetes components and client-go.
    LogPattern::hints(
        &ETCD_SLOW,
        &["leader election lost", "leaderelection lost", "failed to renew lease"],
        "A controller lost its lease",
    )
    .decides(crate::rules::EffectKind::WebhookRefused),
];
