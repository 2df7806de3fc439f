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

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Severity {
    /// No healthy run shows this.
    Fault,
    /// A healthy run passes through this state, and it is not known to have lasted any longer here.
    WithinGrace,
    /// It is a fault only if a test fails in this way just as it happens.
    FaultOnlyIf(EffectKind),
}

#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub diagnosis: Diagnosis,
    pub severity: Severity,
    /// The kinds of failure that it can explain.
    pub effects: Vec<EffectKind>,
    /// The clusters and namespaces that can show which test it belongs to.
    pub owner_names: Vec<String>,
    /// The namespaces of the Pods that it takes down, if it is known to affect only those.
    pub pod_namespaces: BTreeSet<String>,
    pub began: Option<Timestamp>,
    /// `None` if it is not known to have ended.
    pub ended: Option<Timestamp>,
    /// For a state in a dump, the time from which it has lasted longer than it does in a healthy run.
    pub grace_ends: Option<Timestamp>,
    /// It is from the dump that the suite takes when deleting a Cluster times out.
    pub from_clean_up: bool,
    /// It is from the output that the suite printed for all its specs at once.
    pub from_suite_output: bool,
}

impl Candidate {
    pub fn new(diagnosis: Diagnosis, owner_names: Vec<String>) -> Self {
        let Diagnosis { finding, history, .. } = &diagnosis;
        let objects = finding.chain.iter().filter_map(|link| link.object_ref.as_ref());
        let mut pod_namespaces: BTreeSet<_> =
            objects.filter(|object| object.kind == "Pod").map(|pod| pod.namespace.clone()).collect();
        if finding.subject.kind == "Service" {
            pod_namespaces.insert(finding.subject.namespace.clone());
        }
        let first_link = finding.chain.iter().filter_map(|link| link.time).min();
        Self {
            severity: finding.fault_only_if.map_or(Severity::Fault, Severity::FaultOnlyIf),
            effects: finding.effect_kinds(),
            owner_names,
            pod_namespaces,
            began: finding.occurrence.or(first_link.into_iter().chain(history.first_seen).min()),
            ended: if history.is_active() { None } else { history.last_seen },
            grace_ends: None,
            from_clean_up: false,
            from_suite_output: false,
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
        // The grace period of a failed pull only waits for more evidence, and there is no more to come.
        let is_failed_pull = finding.effects.iter().any(|effect| effect.image().is_some());
        let is_repairable = !finding.remedies.is_empty();
        let grace_ends = finding.publish_after;

        let mut candidate = Self::new(diagnosis, run.owner_names(&mentions, &found_in));
        candidate.from_clean_up = found_in.dump == DumpPhase::DeletionTimedOut;
        if is_failed_pull
            || candidate.from_clean_up
            || candidate.finding().occurrence.is_some()
            || candidate.ended.is_some()
        {
            return candidate;
        }
        candidate.grace_ends = Some(grace_ends);
        if grace_ends > run.end {
            // Nothing changes in a stuck deletion, so a dump of it alone holds no later time. If it needs a repair, it is probably stuck.
            if found_in.dump == DumpPhase::Partial && is_repairable && run.evidence.log_time_ranges.is_empty() {
                candidate.diagnosis.finding.confidence = Confidence::Likely;
            } else {
                candidate.severity = Severity::WithinGrace;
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

    pub fn is_named(&self) -> bool {
        self.finding().is_named()
    }

    /// Lower is a better explanation. Of two equally good ones, the earlier is nearer to the root cause.
    pub fn rank(&self) -> (Rank, Timestamp) {
        (Rank::of(self.finding()), self.began.unwrap_or(Timestamp::MAX))
    }

    /// The diagnosis. If it rests on a log line, a few other files that show the same cause are cited too.
    pub fn supported_by<'a>(&self, others: impl Iterator<Item = &'a Self>) -> Diagnosis {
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
