//! The causes that text decides, and the words of other programs that point to any cause, by topic.

mod bootstrap;
mod cloud;
mod cluster_services;
mod host;
mod images;
mod lifecycle;
mod resources;
mod suite;
mod symptoms;
mod webhooks;

use super::{Cause, LogPattern};

pub(super) static CAUSES: &[&Cause] = &[
    &images::IMAGE_TAG_MISSING,
    &images::RATE_LIMITED,
    &images::REGISTRY_UNREACHABLE,
    &host::INOTIFY_EXHAUSTED,
    &host::HOST_DISK_FULL,
    &host::HOST_PORT_CONFLICT,
    &host::HOST_KERNEL_MISMATCH,
    &host::STALE_HOST_STATE,
    &cloud::CLOUD_QUOTA,
    &bootstrap::NODE_BOOTSTRAP_RACE,
    &bootstrap::LOAD_BALANCER_BROKEN,
    &bootstrap::ETCD_MEMBERSHIP,
    &bootstrap::BOOTSTRAP_TOKEN_INVALID,
    &cluster_services::CNI_NOT_READY,
    &cluster_services::DNS_FAILURE,
    &cluster_services::POD_UNSCHEDULABLE,
    &lifecycle::UNEXPECTED_ROLLOUT,
    &suite::API_NOT_READY,
    &suite::VERSION_SKEW,
    &suite::TEST_RACE,
];

pub(super) fn signs() -> impl Iterator<Item = &'static LogPattern> {
    [
        images::PATTERNS,
        host::PATTERNS,
        cloud::PATTERNS,
        cluster_services::PATTERNS,
        resources::PATTERNS,
        bootstrap::PATTERNS,
        webhooks::PATTERNS,
        lifecycle::PATTERNS,
        suite::PATTERNS,
        symptoms::PATTERNS,
    ]
    .into_iter()
    .flatten()
}

pub(super) fn is_about_a_test(cause: &Cause) -> bool {
    [suite::TEST_RACE.name, suite::API_NOT_READY.name].contains(&cause.name)
}
