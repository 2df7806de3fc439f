//! The leads in what programs said.

use jiff::SignedDuration;

use super::lead::{Basis, Context, Lead, Weight};
use crate::api::{Confidence, FlakeDiagnosis, Link, ObjectRef};
use crate::facts::{ApiserverLog, ClusterFacts, ClusterId, NamespacedName, World};
use crate::offline::parse::FileKind;
use crate::offline::parse::{MatchKind, MatchSpan};
use crate::rules::diagnosis::evaluate_unsynced;
use crate::rules::{Finding, STARTING, Scope, Strength};
use crate::util::text::{count, sanitize};

/// Whether it went on for longer than it does in a healthy run, as far as can be told.
pub(super) fn outlasts(span: &MatchSpan, normal: SignedDuration, context: &Context<'_>) -> bool {
    let is_state = span.about.object.is_some();
    // A condition lasts until the dump, which is when the evidence ends.
    let until = span.last.or(is_state.then_some(context.end));
    let lasted = span.first.zip(until).map(|(first, until)| until.duration_since(first));
    let is_last_word = span.ongoing && (span.source.explicit_input || lasted.is_none());
    normal.is_zero() || span.quoted || lasted.is_some_and(|lasted| lasted >= normal) || is_last_word
}

/// The object that an episode is about, or else its file.
pub(super) fn subject(span: &MatchSpan) -> ObjectRef {
    let parsed_path = &span.source.parsed_path;
    let file = span.source.path.rsplit('/').next().unwrap_or_default().trim_end_matches(".gz");
    let of_place =
        || parsed_path.pod.as_ref().map(NamespacedName::pod_ref).or(parsed_path.node.as_deref().map(ObjectRef::node));
    span.about.object.clone().or_else(of_place).unwrap_or_else(|| ObjectRef::new("", "Log", "", &sanitize(file, 253)))
}

pub(super) fn link(span: &MatchSpan) -> Option<Link> {
    let MatchKind::LogPattern(_, words) = &span.kind else { return None };
    let repeats = match (span.count, span.lasted().as_secs()) {
        (1, _) => String::new(),
        (times, 0) => format!(" ({})", count(times, "time")),
        (times, seconds) => format!(" ({} in {seconds} s)", count(times, "time")),
    };
    let object_ref = Some(subject(span)).filter(|subject| subject.kind != "Log");
    Some(Link {
        time: span.first,
        message: format!("{words}{repeats}"),
        object_ref,
        log: Some(span.source.at(span.line)),
    })
}

pub(super) fn lead(context: &Context<'_>, span: &MatchSpan) -> Option<Lead> {
    lead_about(context, span, subject(span), span.source.parsed_path.cluster.as_deref())
}

/// `cluster` is where it is taken to be if its words name none.
pub(super) fn lead_about(
    context: &Context<'_>,
    span: &MatchSpan,
    subject: ObjectRef,
    cluster: Option<&str>,
) -> Option<Lead> {
    let parsed_path = &span.source.parsed_path;
    let (id, names) = (context.id(span.about.cluster.as_deref().or(cluster)), context.names(&span.about, parsed_path));
    let weigh = |normal| if outlasts(span, normal, context) { Weight::Fault } else { Weight::Young };
    let (mut lead, weight) = match &span.kind {
        MatchKind::LogPattern(reading, _) => {
            let ((cause, confidence), weight) = match (reading.meaning, reading.decides) {
                (Strength::Hints(cause), Some(symptom)) => ((cause, Confidence::Likely), Weight::During(symptom)),
                (meaning, _) => (meaning.names()?, weigh(reading.normal_for)),
            };
            let mut finding = Finding::new(cause, subject, format!("{}.", reading.says));
            (finding.confidence, finding.chain) = (confidence, link(span).into_iter().collect());
            finding.is_fixed_upstream = reading.is_fixed_upstream;
            (Lead::new(&id, finding, Basis::Words, names), weight)
        }
        MatchKind::Unready(log) => {
            let mut lead = Lead::of(unready(context, log, &id)?, Basis::State, names);
            let status = lead.object.status_mut();
            if log.fatal.is_none() && span.lasted() < STARTING {
                status.confidence = Some(Confidence::Likely);
            }
            if let Some(last) = status.chain.last_mut() {
                last.time = span.last;
            }
            (lead, if log.fatal.is_some() { Weight::Fault } else { weigh(STARTING) })
        }
    };
    (lead.weight, lead.first, lead.last) = (weight, span.first, span.last.filter(|_| !span.ongoing));
    let normal =
        span.reading().filter(|_| span.about.object.is_some() && span.ongoing).map(|reading| reading.normal_for);
    lead.publish_after = normal.and_then(|normal| span.first?.checked_add(normal).ok());
    // What an API server or etcd says of itself touches every Pod.
    lead.pod_namespaces.retain(|namespace| namespace != "kube-system");
    lead.from_suite_output = parsed_path.file_kind == FileKind::SuiteOutput;
    Some(lead)
}

/// The rule that `deflake wait apiserver --log` uses.
fn unready(context: &Context<'_>, log: &ApiserverLog, id: &ClusterId) -> Option<FlakeDiagnosis> {
    let mut facts = ClusterFacts::default();
    facts.readiness.log = Some(log.clone());
    let scope = Scope { id, facts: &facts, world: &World::default(), now: context.end };
    evaluate_unsynced(&scope).found.pop().map(|found| found.object)
}
