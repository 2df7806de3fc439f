//! The errors that healthy runs have too. They rank below all others, and are still shown if there is room.

use std::collections::HashMap;
use std::sync::LazyLock;

use jiff::SignedDuration;
use regex::Regex;

use super::{Evidence, Fact, Role};
use crate::facts::logs::template;
use crate::util::text::pattern;

/// Something took far longer than in green runs if it took this many times as long, and this much more.
const SLOW_FACTOR: i32 = 2;
const SLOW_MARGIN: SignedDuration = SignedDuration::from_secs(30);

/// The baseline for a run that has no other: what every cluster logs as it starts and stops.
static OF_EVERY_CLUSTER: LazyLock<Regex> = LazyLock::new(|| {
    let errors = [
        // Cluster API's controllers, while a cluster starts or is deleted.
        "connection to the workload cluster is down|error getting kubeconfig secret|sourceObjs can't be empty",
        r#"Secret \\*"[\w-]+-(ca|kubeconfig)\\*" not found"#,
        r"failed to patch \w+ \S+ .* not found|the object has been modified|context canceled",
        "client rate limiter Wait returned an error|failed waiting for .* Informer to sync",
        // The kubelet, before kubeadm has configured it and until its Node exists.
        r#"kubelet/config\.yaml|nodes? "[^"]*" not found|(?i:eviction manager): failed to|mirror pod|Skipping pod synchronization"#,
        "(?i:oom ?score)|set rlimit|RuntimeConfig from|kubelet_internal_checkpoint|checkpoint is not found|statusUpdateNeeded",
        "Stats initialization|failed to load cni during init|system:anonymous|no relationship found between node",
        r#"invalid capacity 0 on image filesystem|(?i:cgroup) v1 support is in maintenance|namespaces "(default|kube-[a-z-]+)" not found"#,
        // The controller manager and the scheduler, until the API server has created their roles.
        r#"system:kube-(controller-manager|scheduler)\\*" cannot"#,
        // The scheduler, until a Node is ready.
        r"untolerated taint \{node.kubernetes.io/not-ready|no nodes available to schedule",
        // Others.
        "nftables rules|nodePortAddresses|error forwarding port|Error proxying data|copy shim log|inactive stream|Handler timeout|Post-timeout|Timeout or abort while handling",
        "update node status exceeds retry count|still unable to rotate certs",
        r"sendmsg\(\)|Failed to (find module|start|mount|create /init|attach \d)|^Failed running command$",
        // HAProxy, until the first API server listens.
        r"has no server available|is DOWN, reason: (Layer4 connection problem|Layer6|Layer7)",
    ];
    pattern(&errors.join("|"))
});

pub(crate) fn is_usual(error: &str) -> bool {
    OF_EVERY_CLUSTER.is_match(error)
}

/// For the template of each error in green runs or in passing tests, the longest that it lasted.
#[derive(Clone, Debug, Default)]
pub(crate) struct UsualErrors(HashMap<u64, SignedDuration>);

impl UsualErrors {
    pub fn is_far_longer(took: SignedDuration, usual: SignedDuration) -> bool {
        took > usual.saturating_mul(SLOW_FACTOR).max(usual.saturating_add(SLOW_MARGIN))
    }

    pub fn add(&mut self, error: &str, lasted: SignedDuration) {
        self.keep_longest(template(error), lasted);
    }

    pub fn merge(&mut self, other: Self) {
        for (template, lasted) in other.0 {
            self.keep_longest(template, lasted);
        }
    }

    fn keep_longest(&mut self, template: u64, lasted: SignedDuration) {
        self.0.entry(template).and_modify(|known| *known = lasted.max(*known)).or_insert(lasted);
    }

    /// Returns whether the item became usual. An error that green runs soon recover from keeps its role if it went on here.
    pub(super) fn lower(&self, item: &mut Evidence) -> bool {
        let is_logged = matches!(item.fact, Fact::Error(_) | Fact::Exit { .. }) && item.role > Role::Stop;
        let Some(usual) = item.fact.error().filter(|_| is_logged).and_then(|error| self.0.get(&template(error))) else {
            return false;
        };
        item.is_in_green_runs = true;
        let is_lowered = item.role < Role::Usual && !Self::is_far_longer(item.lasted(), *usual);
        if is_lowered {
            item.role = Role::Usual;
        }
        is_lowered
    }
}
