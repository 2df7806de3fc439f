//! A candidate: a diagnosis that the evidence supports, before it is known whether its fault failed any test.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::run::Run;
use crate::api::Confidence;
use crate::offline::parse::{DumpPhase, Mentions};
use crate::offline::replay::Replayed;
use crate::rules::precedence::Rank;
use crate::rules::{Diagnosis, EffectKind, EvidenceSource, Finding};

/// How many other files that show the same cause are cited in a chain.
const MAX_SUPPORTING_FILES: usize = 3;

/// Whether what a candidate reports is abnormal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FaultStatus {
    /// No healthy run shows this.
    Fault,
    /// This also occurs in healthy runs, and is not known to have outlasted its grace period.
    WithinGrace,
    /// This is a fault only if a test fails with this effect at about the same time.
    FaultOnlyIf(EffectKind),
}

#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub diagnosis: Diagnosis,
    pub fault_status: FaultStatus,
    /// The kinds of failure that it can explain.
    pub effects: Vec<EffectKind>,
    /// The names of the clusters and namespaces that the candidate is about. They show which test it belongs to, because each test
    /// prints the names of its own.
    pub clusters_and_namespaces: Vec<String>,
    /// The namespaces of the Pods that it takes down, if it is known to affect only those.
    pub pod_namespaces: BTreeSet<String>,
    pub began: Option<Timestamp>,
    /// `None` if it is not known to have ended.
    pub ended: Option<Timestamp>,
    /// For a state in a dump, the time from which it has lasted longer than it does in a healthy run.
    pub grace_ends: Option<Timestamp>,
    /// It is from the dump that the suite takes when deleting a Cluster times out.
    pub from_deletion_timeout_dump: bool,
    /// It is from the output that the suite printed for all its specs at once.
    pub from_suite_output: bool,
    pub logged_by_a_node_or_pod: bool,
}

impl Candidate {
    pub fn new(diagnosis: Diagnosis, clusters_and_namespaces: Vec<String>) -> Self {
        let Diagnosis { finding, history, .. } = &diagnosis;
        let objects = finding.chain.iter().filter_map(|link| link.object_ref.as_ref());
        let mut pod_namespaces: BTreeSet<_> =
            objects.filter(|object| object.kind == "Pod").map(|pod| pod.namespace.clone()).collect();
        if finding.subject.kind == "Service" {
            pod_namespaces.insert(finding.subject.namespace.clone());
        }
        let first_link = finding.chain.iter().filter_map(|link| link.time).min();
        Self {
            fault_status: finding.fault_only_if.map_or(FaultStatus::Fault, FaultStatus::FaultOnlyIf),
            effects: finding.effect_kinds(),
            clusters_and_namespaces,
            pod_namespaces,
            began: finding.occurrence.or(first_link.into_iter().chain(history.first_seen).min()),
            ended: if history.is_active() { None } else { history.last_seen },
            grace_ends: None,
            from_deletion_timeout_dump: false,
            from_suite_output: false,
            logged_by_a_node_or_pod: false,
            diagnosis,
        }
    }

    /// For a diagnosis that replaying the artifacts gave.
    pub fn from_replay(Replayed { diagnosis, found_in }: Replayed, run: &Run<'_>) -> Self {
        let Diagnosis { finding, cluster, .. } = &diagnosis;
        let is_about_another_cluster = *cluster != run.clusters.id(found_in.cluster.as_deref()).reference();
        let mentions = Mentions {
            cluster: if is_about_another_cluster { cluster.as_ref().map(|cluster| cluster.name.clone()) } else { None },
            namespace: Some(finding.logged_namespace.clone().unwrap_or_else(|| finding.subject.namespace.clone())),
            object: None,
        };
        let is_failed_pull = finding.effects.iter().any(|effect| effect.image().is_some());
        let is_repairable = !finding.remedies.is_empty();
        let grace_ends = finding.grace_ends_at;

        let mut candidate = Self::new(diagnosis, run.clusters_and_namespaces(&mentions, &found_in));
        candidate.from_deletion_timeout_dump = found_in.dump == DumpPhase::DeletionTimedOut;
        // A grace period lets a state clear by itself, or lets more evidence about a failed pull arrive. That cannot happen to a
        // one-off event, a fault that has ended, a deletion that has timed out, or a pull in a run that is over.
        let is_one_off_event = candidate.finding().occurrence.is_some();
        if is_one_off_event || candidate.ended.is_some() || candidate.from_deletion_timeout_dump || is_failed_pull {
            return candidate;
        }
        candidate.grace_ends = Some(grace_ends);
        if grace_ends > run.end {
            // Objects that a user dumped by hand, with no logs, do not show how long a deletion has been stuck: nothing writes to
            // them any more. If the rule proposes a repair, the deletion is probably stuck, so it is reported as Likely.
            if found_in.dump == DumpPhase::NotBySuite && is_repairable && run.parsed.log_time_ranges.is_empty() {
                candidate.diagnosis.finding.confidence = Confidence::Likely;
            } else {
                candidate.fault_status = FaultStatus::WithinGrace;
            }
        }
        candidate
    }

    pub fn finding(&self) -> &Finding {
        &self.diagnosis.finding
    }

    pub fn cause(&self) -> &str {
        &self.finding().cause
    }

    pub fn source(&self) -> EvidenceSource {
        self.finding().source
    }

    /// Such a cause does not declare its effects.
    pub fn is_from_a_rule_file(&self) -> bool {
        self.effects == [EffectKind::Anything]
    }

    pub fn has_known_cause(&self) -> bool {
        self.finding().has_known_cause()
    }

    /// Lower is a better explanation. Of two equally good ones, the earlier is nearer to the root cause.
    pub fn rank(&self) -> (Rank, Timestamp) {
        (Rank::of(self.finding()), self.began.unwrap_or(Timestamp::MAX))
    }

    /// The diagnosis. If it rests on a log line, a few other files that show the same cause are cited too.
    pub fn diagnosis_with_supporting_logs<'a>(&self, others: impl Iterator<Item = &'a Self>) -> Diagnosis {
        let mut diagnosis = self.diagnosis.clone();
        if self.source() != EvidenceSource::LogPattern {
            return diagnosis;
        }
        let chain = &mut diagnosis.finding.chain;
        let mut files: BTreeSet<_> = chain.iter().filter_map(|link| Some(link.log.as_ref()?.path.clone())).collect();
        let links =
            others.filter(|other| other.cause() == self.cause()).filter_map(|other| other.finding().chain.first());
        let in_new_files = links.filter(|link| link.log.as_ref().is_some_and(|log| files.insert(log.path.clone())));
        chain.extend(in_new_files.take(MAX_SUPPORTING_FILES).cloned());
        diagnosis
    }
}
