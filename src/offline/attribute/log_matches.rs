//! Candidates from the log patterns that matched, and whether an error went on for longer than it does in a healthy run.

use jiff::SignedDuration;

use super::candidate::{Candidate, FaultStatus};
use super::run::Run;
use crate::api::{Confidence, Link, ObjectRef};
use crate::facts::{ApiserverLog, Readiness};
use crate::offline::parse::{FileKind, MatchKind, MatchSpan};
use crate::rules::{APISERVER_STARTUP_GRACE, Diagnosis, EvidenceSource, Finding, unready_apiserver};
use crate::util::text::{count, sanitize};

/// The kind of the subject of a finding that names no object, only its file.
const LOG_KIND: &str = "Log";
const MAX_NAME: usize = 253;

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
    let repeats = match (span.count, span.lasted().as_secs()) {
        (1, _) => String::new(),
        (times, 0) => format!(" ({})", count(times, "time")),
        (times, seconds) => format!(" ({} in {seconds} s)", count(times, "time")),
    };
    let object_ref = Some(subject(span)).filter(|subject| subject.kind != LOG_KIND);
    Some(Link {
        time: span.first,
        message: format!("{text}{repeats}"),
        object_ref,
        log: Some(span.source.at(span.line)),
    })
}

/// `None` if the span names no cause.
pub(super) fn candidate(run: &Run<'_>, span: &MatchSpan) -> Option<Candidate> {
    candidate_about(run, span, subject(span), span.source.parsed_path.cluster.as_deref())
}

/// As `candidate`, with this subject. `cluster` is where the fault is taken to be if the text names none.
pub(super) fn candidate_about(
    run: &Run<'_>,
    span: &MatchSpan,
    subject: ObjectRef,
    cluster: Option<&str>,
) -> Option<Candidate> {
    let (finding, normal_for) = match &span.kind {
        MatchKind::LogPattern(found, _) => {
            let chain = link(span).into_iter().collect();
            (Finding { chain, source: EvidenceSource::LogPattern, ..found.finding(subject)? }, found.normal_for())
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
    candidate.from_suite_output = span.source.parsed_path.file_kind == FileKind::SuiteOutput;
    Some(candidate)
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
