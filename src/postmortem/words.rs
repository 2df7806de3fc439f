//! The leads in what programs said.

use jiff::SignedDuration;

use super::lead::{Basis, Context, Lead, Weight};
use crate::api::{Confidence, FlakeDiagnosis, Link, ObjectRef};
use crate::artifacts::{Episode, Said};
use crate::diagnosis::evaluate_unsynced;
use crate::facts::{ApiserverLog, ClusterFacts, ClusterId, Key, Role, World};
use crate::rules::{Finding, Meaning, STARTING, Scope};
use crate::text::{count, quote};

/// Whether it went on for longer than it does in a healthy run, as far as can be told.
pub(super) fn outlasts(episode: &Episode, normal: SignedDuration, context: &Context<'_>) -> bool {
    let is_state = episode.about.object.is_some();
    // A condition lasts until the dump, which is when the evidence ends.
    let until = episode.last.or(is_state.then_some(context.end));
    let lasted = episode.first.zip(until).map(|(first, until)| until.duration_since(first));
    let is_last_word = episode.stands && (episode.source.handpicked || lasted.is_none());
    normal.is_zero() || episode.quoted || lasted.is_some_and(|lasted| lasted >= normal) || is_last_word
}

/// The object that an episode is about, or else its file.
pub(super) fn subject(episode: &Episode) -> ObjectRef {
    let place = &episode.source.place;
    let file = episode.source.path.rsplit('/').next().unwrap_or_default().trim_end_matches(".gz");
    let of_place = || place.pod.as_ref().map(Key::pod_ref).or(place.node.as_deref().map(ObjectRef::node));
    episode.about.object.clone().or_else(of_place).unwrap_or_else(|| ObjectRef::new("", "Log", "", &quote(file, 253)))
}

pub(super) fn link(episode: &Episode) -> Option<Link> {
    let Said::Sign(_, words) = &episode.said else { return None };
    let repeats = match (episode.count, episode.lasted().as_secs()) {
        (1, _) => String::new(),
        (times, 0) => format!(" ({})", count(times, "time")),
        (times, seconds) => format!(" ({} in {seconds} s)", count(times, "time")),
    };
    let object_ref = Some(subject(episode)).filter(|subject| subject.kind != "Log");
    Some(Link {
        time: episode.first,
        message: format!("{words}{repeats}"),
        object_ref,
        log: Some(episode.source.at(episode.line)),
    })
}

pub(super) fn lead(context: &Context<'_>, episode: &Episode) -> Option<Lead> {
    lead_about(context, episode, subject(episode), episode.source.place.cluster.as_deref())
}

/// `cluster` is where it is taken to be if its words name none.
pub(super) fn lead_about(
    context: &Context<'_>,
    episode: &Episode,
    subject: ObjectRef,
    cluster: Option<&str>,
) -> Option<Lead> {
    let place = &episode.source.place;
    let (id, names) = (context.id(episode.about.cluster.as_deref().or(cluster)), context.names(&episode.about, place));
    let weigh = |normal| if outlasts(episode, normal, context) { Weight::Fault } else { Weight::Young };
    let (mut lead, weight) = match &episode.said {
        Said::Sign(reading, _) => {
            let ((cause, confidence), weight) = match (reading.meaning, reading.decides) {
                (Meaning::Hints(cause), Some(symptom)) => ((cause, Confidence::Likely), Weight::During(symptom)),
                (meaning, _) => (meaning.names()?, weigh(reading.normal_for)),
            };
            let mut finding = Finding::new(cause, subject, format!("{}.", reading.says));
            (finding.confidence, finding.chain) = (confidence, link(episode).into_iter().collect());
            finding.is_fixed_upstream = reading.is_fixed_upstream;
            (Lead::new(&id, finding, Basis::Words, names), weight)
        }
        Said::Unready(log) => {
            let mut lead = Lead::of(unready(context, log, &id)?, Basis::State, names);
            let status = lead.object.status_mut();
            if log.fatal.is_none() && episode.lasted() < STARTING {
                status.confidence = Some(Confidence::Likely);
            }
            if let Some(last) = status.chain.last_mut() {
                last.time = episode.last;
            }
            (lead, if log.fatal.is_some() { Weight::Fault } else { weigh(STARTING) })
        }
    };
    (lead.weight, lead.first, lead.last) = (weight, episode.first, episode.last.filter(|_| !episode.stands));
    let normal = episode
        .reading()
        .filter(|_| episode.about.object.is_some() && episode.stands)
        .map(|reading| reading.normal_for);
    lead.due = normal.and_then(|normal| episode.first?.checked_add(normal).ok());
    // What an API server or etcd says of itself touches every Pod.
    lead.pod_namespaces.retain(|namespace| namespace != "kube-system");
    lead.from_suite_output = place.role == Role::SuiteOutput;
    Some(lead)
}

/// The rule that `deflake wait apiserver --log` uses.
fn unready(context: &Context<'_>, log: &ApiserverLog, id: &ClusterId) -> Option<FlakeDiagnosis> {
    let mut facts = ClusterFacts::default();
    facts.readiness.log = Some(log.clone());
    let scope = Scope { id, facts: &facts, world: &World::default(), now: context.end };
    evaluate_unsynced(&scope).found.pop().map(|found| found.object)
}
