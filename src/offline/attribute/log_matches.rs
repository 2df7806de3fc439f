//! Candidates from the log patterns that matched, and whether an error went on for longer than it does in a healthy run.

use std::sync::LazyLock;

use jiff::SignedDuration;
use regex::Regex;

use super::candidate::{Candidate, FaultStatus};
use super::run::Run;
use crate::api::{Confidence, Link, ObjectRef};
use crate::facts::logs::{ErrorLog, LoggedError};
use crate::facts::{ApiserverLog, Readiness};
use crate::offline::parse::{FileKind, MatchKind, MatchSpan, Mentions};
use crate::rules::investigation::{with_frame, with_repeats};
use crate::rules::{
    APISERVER_STARTUP_GRACE, CONTROLLER_UNAVAILABLE, Diagnosis, EvidenceSource, Finding, PatternMatch,
    is_about_the_job, unready_apiserver,
};
use crate::util::text::prefix::without_klog_header;
use crate::util::text::{pattern, sanitize};

/// The kind of the subject of a finding that names no object, only its file.
const LOG_KIND: &str = "Log";
const MAX_NAME: usize = 253;
/// How CAPD and kubeadm report a failed attempt to bootstrap a machine.
const FAILED_ATTEMPT: [&str; 3] = ["Machine bootstrap", "Failed running", "error execution phase"];

/// Whether the error lasted for at least `normal`, which is how long a healthy run can go on printing it. An error in pasted text
/// or in a failure message always counts, because its times do not show how long it lasted.
pub(super) fn lasted_longer_than(span: &MatchSpan, normal: SignedDuration, run: &Run<'_>) -> bool {
    // An object's condition lasts until the dump, which is when the evidence ends.
    let until = if span.mentions.object.is_some() { span.last.or(Some(run.end)) } else { span.last };
    let duration = span.first.zip(until).map(|(first, until)| until.duration_since(first));
    // If a file that the user named, or a file without times, ends with the error, then nothing shows a recovery.
    let ends_the_file = span.ongoing && (span.source.named_by_user || duration.is_none());
    normal.is_zero() || span.quoted || ends_the_file || duration.is_some_and(|duration| duration >= normal)
}

/// The object that a span is about: the one whose status has the message, or the Pod or Node that logged it, or else its file.
pub(super) fn subject(span: &MatchSpan) -> ObjectRef {
    let path = &span.source.parsed_path;
    if let Some(object) = &span.mentions.object {
        object.clone()
    } else if let Some(pod) = &path.pod {
        pod.pod_ref()
    } else if let Some(node) = &path.node {
        ObjectRef::node(node)
    } else {
        let file = span.source.path.rsplit('/').next().unwrap_or_default();
        file_subject(file.trim_end_matches(".gz"))
    }
}

pub(super) fn file_subject(name: &str) -> ObjectRef {
    ObjectRef::new("", LOG_KIND, "", &sanitize(name, MAX_NAME))
}

/// The step of a chain that quotes a span's first line.
pub(super) fn link(span: &MatchSpan) -> Option<Link> {
    let MatchKind::LogPattern(_, text) = &span.kind else { return None };
    let object_ref =
        Some(crashing_pod(span).unwrap_or_else(|| subject(span))).filter(|subject| subject.kind != LOG_KIND);
    Some(Link {
        time: span.first,
        message: with_repeats(&with_frame(text, span.frame.as_deref()), span.count, span.lasted()),
        object_ref,
        log: Some(span.source.at(span.line)),
    })
}

/// `None` if the span names no cause.
pub(super) fn candidate(run: &Run<'_>, span: &MatchSpan) -> Option<Candidate> {
    let subject = crashing_pod(span).unwrap_or_else(|| subject(span));
    candidate_about(run, span, subject, span.source.parsed_path.cluster.as_deref())
}

/// As `candidate`, with this subject. `cluster` is where the fault is taken to be if the text names none.
pub(super) fn candidate_about(
    run: &Run<'_>,
    span: &MatchSpan,
    subject: ObjectRef,
    cluster: Option<&str>,
) -> Option<Candidate> {
    let (finding, normal_for) = match &span.kind {
        MatchKind::LogPattern(found, _) if is_out_of_place(found, span) || follows_another_fault(found, span, run) => {
            return None;
        }
        MatchKind::LogPattern(found, text) => {
            let finding = found.finding(subject, without_klog_header(text), span.frame.as_deref())?;
            (
                Finding { chain: link(span).into_iter().collect(), source: EvidenceSource::LogPattern, ..finding },
                found.normal_for(),
            )
        }
        MatchKind::Unready(log) => (
            apiserver_finding(log, span, run)?,
            if log.fatal.is_some() { SignedDuration::ZERO } else { APISERVER_STARTUP_GRACE },
        ),
    };
    let cluster = run.clusters.id(span.mentions.cluster.as_deref().or(cluster));
    let mut candidate = Candidate::new(Diagnosis::new(&cluster, finding), run.clusters_and_namespaces_of(span));
    if candidate.fault_status == FaultStatus::Fault && !lasted_longer_than(span, normal_for, run) {
        candidate.fault_status = FaultStatus::WithinGrace;
    }
    candidate.began = span.first;
    candidate.ended = if span.ongoing { None } else { span.last };
    if span.mentions.object.is_some() && span.ongoing {
        candidate.grace_ends = span.first.and_then(|first| first.checked_add(normal_for).ok());
    }
    // A fault of the API server or of etcd affects the Pods of every namespace.
    candidate.pod_namespaces.remove("kube-system");
    candidate.logged_by_a_node_or_pod = span.source.parsed_path.node.is_some() || span.source.parsed_path.pod.is_some();
    candidate.from_suite_output = span.source.parsed_path.file_kind == FileKind::SuiteOutput;
    Some(candidate)
}

/// The Pod that the kubelet backs off from restarting, if that is what the span shows.
fn crashing_pod(span: &MatchSpan) -> Option<ObjectRef> {
    static POD: LazyLock<Regex> = LazyLock::new(|| pattern(r" pod=([a-z0-9.-]+)_([a-z0-9-]+)"));
    let MatchKind::LogPattern(found, text) = &span.kind else { return None };
    let pod = POD.captures(text).filter(|_| found.cause() == Some(CONTROLLER_UNAVAILABLE.name))?;
    Some(ObjectRef::new("", "Pod", &pod[2], &pod[1]))
}

/// A node or a Pod can print a compile error or a missing command too. Only in the job's own output does that fail the job.
fn is_out_of_place(found: &PatternMatch, span: &MatchSpan) -> bool {
    let is_from_a_cluster =
        !span.source.parsed_path.names_no_cluster_node_or_pod() || span.mentions != Mentions::default();
    found.cause().is_some_and(is_about_the_job) && is_from_a_cluster && !found.is_custom()
}

/// Whether the match is what a retry prints after another fault: its cluster has a service or a Pod that exits, or a machine whose
/// bootstrap has failed before.
fn follows_another_fault(found: &PatternMatch, span: &MatchSpan, run: &Run<'_>) -> bool {
    let cluster = span.mentions.cluster.as_deref().or(span.source.parsed_path.cluster_unless_shared());
    let is_another_fault = |log: &ErrorLog, error: &LoggedError| {
        let is_earlier =
            error.first.zip(span.first).is_some_and(|(first, matched)| matched.duration_since(first).as_secs() > 0);
        let is_failed_bootstrap = FAILED_ATTEMPT.iter().any(|words| error.message.contains(words));
        log.cluster.as_deref().or(error.cluster.as_deref()) == cluster
            && (error.exit.is_some() && error.count > 1 || is_failed_bootstrap && is_earlier)
    };
    let mut logs = run.parsed.error_logs.iter().map(|file| &file.log);
    found.may_follow_another_fault() && logs.any(|log| log.errors.iter().any(|error| is_another_fault(log, error)))
}

fn apiserver_finding(log: &ApiserverLog, span: &MatchSpan, run: &Run<'_>) -> Option<Finding> {
    let mut finding = unready_apiserver(&Readiness { log: Some(log.clone()), ..Readiness::default() }, run.end)?;
    if log.fatal.is_none() && span.lasted() < APISERVER_STARTUP_GRACE {
        finding.confidence = Confidence::Likely;
    }
    if let Some(last) = finding.chain.last_mut() {
        last.time = span.last;
    }
    Some(finding)
}
