//! A rule: some causes, and the ways to detect them.

use jiff::{SignedDuration, Timestamp};

use super::{Cause, Finding, LogPattern};
use crate::facts::{ClusterFacts, ClusterId, NamespacedName, PodView, PullFailure, World};

/// Looks at one cluster, and returns the faults that are there now.
pub(crate) type Check = fn(&Scope<'_>) -> Vec<Finding>;

/// What one file in `causes/` registers.
pub(crate) struct Rule {
    /// The causes that the file defines.
    pub causes: &'static [&'static Cause],
    /// Runs while the cluster's watches are synced, and on artifacts.
    pub check: Option<Check>,
    /// Also runs while the watches are not synced, so it must read nothing that comes from a watch.
    pub check_without_watches: Option<Check>,
    /// `check` reports the writes that a guard denied. Those findings are kept even if the watches are not synced.
    pub records_denials: bool,
    /// Error messages that point to a cause of any rule, or that show a symptom.
    pub patterns: &'static [LogPattern],
    /// The causes whose patterns are ignored in Events and conditions, because a controller retries what would fail a test.
    pub only_in_test_output: &'static [&'static Cause],
}

impl Rule {
    pub const EMPTY: Self = Self {
        causes: &[],
        check: None,
        check_without_watches: None,
        records_denials: false,
        patterns: &[],
        only_in_test_output: &[],
    };
}

/// What a check may look at: one cluster, at one moment.
pub(crate) struct Scope<'a> {
    pub id: &'a ClusterId,
    pub facts: &'a ClusterFacts,
    pub world: &'a World,
    pub now: Timestamp,
    /// `deflake wait webhooks` is waiting for every webhook, so one that has no Pod is at fault too.
    pub awaits_webhooks: bool,
    /// How long a Cluster may make no progress, or a controller may be down, before that is reported.
    pub stall_after: SignedDuration,
}

impl<'a> Scope<'a> {
    /// The ID of the cluster that the named Cluster object describes.
    pub fn cluster_id(&self, cluster: &NamespacedName) -> ClusterId {
        self.facts.diagnosed_id_of(self.id, cluster)
    }

    /// The time now by the API server's clock, which is the one that its objects' timestamps are on.
    pub fn server_now(&self) -> Timestamp {
        self.facts.to_server_time(self.now)
    }

    /// Each container that is waiting for its image, with its Pod.
    pub fn pull_failures(&self) -> impl Iterator<Item = (&'a NamespacedName, &'a PodView, &'a PullFailure)> + use<'a> {
        self.facts.pods.iter().flat_map(|(key, pod)| pod.pull_failures.iter().map(move |failure| (key, pod, failure)))
    }
}
