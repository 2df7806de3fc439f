//! Log patterns for controllers that run out of memory (`ControllerOOM`) and for an etcd that is slow (`EtcdSlow`)
//! or full.

use super::apiserver::ETCD_SLOW;
use super::controller_oom::CONTROLLER_OOM;
use crate::rules::{EffectKind, LogPattern, Rule};

pub(super) static RULE: Rule = Rule { patterns: PATTERNS, ..Rule::EMPTY };

/// The warning for a disk sync that takes over 1 s, as worded by etcd 3.4 and later, and by earlier releases.
const SLOW_FSYNC: &[&str] = &["slow fdatasync", "sync duration of"];

/// etcd's database has reached its quota. Writes then fail however fast etcd is, so this is never `EtcdSlow`. It is a
/// macro so that `concat!` can extend it.
macro_rules! etcd_is_full {
    () => {
        "database space exceeded|NOSPACE|etcdserver: no space"
    };
}

/// A line matches a pattern if it contains one of the listed strings, matches any `only_if`, and does not match any `unless`. `normal_for`
/// is how many seconds a healthy run can keep logging the message. With `likely_if_test_fails_with`, a hint makes its cause Likely if a test fails with that
/// effect just after the message.
static PATTERNS: &[LogPattern] = &[
    // Matches a container's status as YAML, JSON, a Go value or kubectl's table, but not the OOMKilled field of `docker
    // inspect`.
    LogPattern::implies(&CONTROLLER_OOM, &["OOMKilled"], "A container was killed for using too much memory")
        .only_if(r#"(?i:reason)"?\s?[:=]?\s*"?OOMKilled|\d/\d+ (Init:)?OOMKilled|\(OOMKilled\)"#)
        .unless(r"\[sig-"),
    // From the kernel. Kubebuilder names every controller's binary "manager".
    LogPattern::implies(
        &CONTROLLER_OOM,
        &["Memory cgroup out of memory"],
        "The kernel killed a controller at its memory limit",
    )
    .only_if(r"process \d+ \((manager|\S*(controller|operator)\S*|cainjector|webhook)\)"),
    // From the kernel, containerd, the kubelet and Go's runtime.
    LogPattern::hints(
        &CONTROLLER_OOM,
        &["out of memory: Kill", "TaskOOM event", "System OOM encountered", "runtime: out of memory", "was OOM-killed"],
        "A process ran out of memory",
    ),
    LogPattern::implies(&ETCD_SLOW, SLOW_FSYNC, "etcd waited 5 s or more for its disk")
        .only_if(r#"("took": ?"|duration of )(([5-9]|\d\d)(\.\d+)?s|\d+m\d)"#),
    // Leases are lost in healthy runs too, while a control plane is replaced.
    LogPattern::implies(
        &ETCD_SLOW,
        &["etcdserver: request timed out"],
        "A lease could not be renewed because etcd timed out",
    )
    .only_if(r"leaderelection|(?i:\b(lock|lease)\b)")
    .unless(concat!(etcd_is_full!(), r"|possibly due to|took too long"))
    .normal_for(120),
    // etcd also times out when it has no quorum, so messages about its membership are excluded.
    LogPattern::implies(&ETCD_SLOW, &["etcdserver: request timed out"], "etcd did not finish a request in time")
        .unless(concat!(
            etcd_is_full!(),
            r"|(?i:possibly due to|member|learner|join|execution phase|etcd-client|etcdserver/|took too long)"
        ))
        .normal_for(180),
    LogPattern::hints(&ETCD_SLOW, SLOW_FSYNC, "etcd waited more than 1 s for its disk"),
    LogPattern::hints(
        &ETCD_SLOW,
        &["request took too long", "took too long ("],
        "etcd took 1 s or more to serve a request",
    )
    .only_if(r#"("took": ?"|too long \()(\d+m)?\d+(\.\d+)?s"#)
    .unless(etcd_is_full!()),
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
    .unless(concat!(etcd_is_full!(), r"|(?i:\bmember\b|learner)"))
    .normal_for(60),
    // From controller-runtime, the Kubernetes components and client-go.
    LogPattern::hints(
        &ETCD_SLOW,
        &["leader election lost", "leaderelection lost", "failed to renew lease"],
        "A controller lost its leader election lease",
    )
    .unless(etcd_is_full!())
    .likely_if_test_fails_with(EffectKind::WebhookRefused),
    // From envtest. Older releases also print this when etcd has exited, for example because its port was taken.
    LogPattern::hints(
        &ETCD_SLOW,
        &["timeout waiting for process etcd to start"],
        "envtest's etcd did not start in time",
    )
    .unless(r"to start successfully"),
    // From etcd, its clients and etcdctl.
    LogPattern::symptom(
        &[EffectKind::ApiserverDown],
        &["database space exceeded", "exceeded backend quota", "alarm:NOSPACE", "ALARM NOSPACE"],
        "etcd refuses writes because its database has reached its quota",
        "Compare DB SIZE in `etcdctl endpoint status -w table` with etcd's --quota-backend-bytes. Raise the quota, or \
         find what fills the database and then compact and defragment it. Then run `etcdctl alarm disarm`.",
    ),
];
