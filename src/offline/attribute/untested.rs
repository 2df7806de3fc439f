//! Judges the leads when there are no test results to say what broke: for a paste, a log or a dump.

use std::collections::{BTreeSet, HashSet};

use jiff::SignedDuration;

use super::lead::{Basis, Context, Lead, Weight};
use super::{symptom, words};
use crate::api::{FlakeDiagnosis, ObjectRef};
use crate::offline::parse::FileKind;
use crate::offline::parse::{MatchKind, MatchSpan};
use crate::rules::diagnosis::Found;
use crate::rules::{EffectKind, distance, suspects};

/// Every log has errors that pass. One that nobody pointed to must have lasted this long.
const PERSISTENT: SignedDuration = SignedDuration::from_secs(60);
const MAX_CLUES: usize = 6;

pub(super) fn explain(context: &Context<'_>, mut leads: Vec<Lead>, gaps: &mut Vec<String>) -> Vec<FlakeDiagnosis> {
    let faults: BTreeSet<_> = leads.iter().filter(|lead| lead.weight == Weight::Fault).map(Lead::cause).collect();
    let is_young_state = |lead: &&Lead| {
        lead.weight == Weight::Young
            && lead.basis == Basis::State
            && lead.last.is_none()
            && !faults.contains(lead.cause())
    };
    gaps.extend(
        leads
            .iter()
            .filter(is_young_state)
            .map(|lead| format!("Too young to judge when the evidence ends: {}", lead.object.status().summary)),
    );
    leads.retain(|lead| {
        lead.weight == Weight::Fault && !(lead.basis == Basis::Words && is_deliberate(&lead.names, &lead.effects))
    });
    // Saved diagnoses keep their order.
    leads.sort_by_cached_key(|lead| (lead.basis != Basis::Saved).then(|| lead.rank()));

    let chosen = without_repeats(&leads);

    let links = leads.iter().flat_map(|lead| &lead.object.status().chain);
    let cited: HashSet<_> = links.filter_map(|link| link.log.as_ref()).map(|log| (&log.path, log.line)).collect();
    let is_explained = |span: &MatchSpan| {
        let parsed_path = span.source.at(span.line);
        let effects = symptom::effects_of(span).unwrap_or_default();
        chosen.iter().any(|lead| distance(&lead.effects, effects).is_some())
            || cited.contains(&(&parsed_path.path, parsed_path.line))
    };
    let errors = || context.evidence.match_spans.iter().filter(|span| is_an_error(context, span));
    let symptoms =
        symptom::innermost(errors().filter(|span| symptom::effects_of(span).is_some() && !is_explained(span)));
    let hints = hints(context, &symptoms, &chosen);

    let mut items: Vec<_> = chosen.iter().map(|lead| lead.supported_by(leads.iter())).collect();
    if let Some(first) = symptoms.first().or(hints.first().filter(|_| chosen.is_empty())) {
        let mut finding =
            symptom::undetermined(symptom::service_in(first).unwrap_or(words::subject(first)), &symptoms, &hints);
        finding.chain =
            hints.iter().take(MAX_CLUES / 2).chain(&symptoms).filter_map(|span| words::link(span)).collect();
        finding.chain.truncate(MAX_CLUES);
        finding.chain.dedup_by(|a, b| a.log == b.log);
        let cluster = first.about.cluster.as_deref().or(first.source.parsed_path.cluster.as_deref());
        items.push(Found::new(&context.id(cluster), finding).object);
    } else if context.evidence.failed_outside_tests()
        && chosen.iter().all(|lead| lead.is_named() && lead.effects.is_empty())
    {
        items.push(unexplained_failure(context));
    }
    items
}

/// The run is known to have failed, and nothing that was found can have failed it.
fn unexplained_failure(context: &Context<'_>) -> FlakeDiagnosis {
    let mut finding = symptom::undetermined(ObjectRef::new("", "Log", "", "build-log.txt"), &[], &[]);
    finding.summary = "The job failed outside any test, and the evidence does not say why.".into();
    finding.chain.clone_from(&context.evidence.run_failures);
    finding.candidates.clear();
    finding.advice = Some("Read the end of the job's output, which Prow keeps in build-log.txt.".into());
    Found::new(&context.id(None), finding).object
}

/// The leads that add something to those before them, which are the better ones.
fn without_repeats(leads: &[Lead]) -> Vec<&Lead> {
    let saved: Vec<_> = leads.iter().filter(|lead| lead.basis == Basis::Saved).collect();
    let mut chosen: Vec<&Lead> = Vec::new();
    let mut subjects = HashSet::new();
    for lead in leads {
        let subject = (lead.cause(), &lead.object.spec.subject.name);
        let is_repeat = match lead.basis {
            Basis::Saved => false,
            // A dump can have thousands of these, and only a saved diagnosis or one of the same subject can cover one.
            Basis::State if lead.is_named() => {
                subjects.contains(&subject) || saved.iter().any(|better| covers(better, lead))
            }
            _ => chosen.iter().rev().any(|better| covers(better, lead)),
        };
        if !is_repeat {
            subjects.insert(subject);
            chosen.push(lead);
        }
    }
    chosen
}

/// The suite's specs that cause faults on purpose, by the start of their namespaces, and what those look like.
const ON_PURPOSE: [(&str, EffectKind); 3] = [
    ("node-drain-", EffectKind::DeletionBlocked),
    ("kcp-remediation-", EffectKind::NodeNotJoined),
    ("autoscaler-", EffectKind::PodNotReady),
];

fn is_deliberate(names: &[String], effects: &[EffectKind]) -> bool {
    ON_PURPOSE
        .iter()
        .any(|(start, effect)| effects.first() == Some(effect) && names.iter().any(|name| name.starts_with(start)))
}

/// Whether a better lead leaves nothing for this one to add.
fn covers(better: &Lead, lead: &Lead) -> bool {
    let (own, other) = (&better.object.spec, &lead.object.spec);
    let has_same_subject = own.subject.name == other.subject.name;
    if own.cause == other.cause {
        return lead.basis == Basis::Words
            || has_same_subject
            || better.basis == Basis::Saved && own.cluster == other.cluster;
    }
    // Why a registry refuses an image is beside the point when the node should not have had to ask.
    let lost_image =
        better.is_named() && better.basis != Basis::Words && better.effects.contains(&EffectKind::ImageMissing);
    let same_line = lead.object.status().chain.first().is_some_and(|link| {
        link.log.is_some() && better.object.status().chain.iter().any(|known| known.log == link.log)
    });
    let is_about_a_pull = !lead.is_named() && lead.effects == [EffectKind::ImageMissing];
    (lead.basis == Basis::Words && (same_line || (lost_image && lead.effects.contains(&EffectKind::PullRefused))))
        || (is_about_a_pull && lost_image && better.basis == Basis::Saved)
}

fn is_an_error(context: &Context<'_>, span: &MatchSpan) -> bool {
    let Some(reading) = span.reading() else { return false };
    if is_deliberate(
        &context.names(&span.about, &span.source.parsed_path),
        symptom::effects_of(span).unwrap_or_default(),
    ) {
        return false;
    }
    // A command's output ends when the command fails, so its error need not last.
    let parsed_path = &span.source.parsed_path;
    let is_command_output =
        parsed_path.file_kind == FileKind::SuiteOutput || (parsed_path.is_loose() && span.about.object.is_none());
    if span.source.explicit_input || is_command_output {
        return words::outlasts(span, reading.normal_for, context);
    }
    span.ongoing && words::outlasts(span, reading.normal_for.max(PERSISTENT), context)
}

/// With no symptom, a hint counts only if someone picked it out or it has lasted to the end, and its program called it more than
/// information.
fn hints<'a>(context: &Context<'a>, symptoms: &[&MatchSpan], chosen: &[&Lead]) -> Vec<&'a MatchSpan> {
    let suspects = suspects(&symptom::kinds(symptoms));
    let counts = |span: &MatchSpan, cause: &str| {
        let MatchKind::LogPattern(reading, _) = &span.kind else { return false };
        let is_picked = span.source.explicit_input && (span.quoted || span.ongoing);
        if symptoms.is_empty() {
            let persists = span.ongoing && words::outlasts(span, reading.normal_for.max(PERSISTENT), context);
            let names = context.names(&span.about, &span.source.parsed_path);
            let is_on_purpose = ON_PURPOSE.iter().any(|(start, _)| names.iter().any(|name| name.starts_with(start)));
            return (is_picked || (persists && !is_on_purpose)) && !span.informs;
        }
        is_picked || (suspects.contains(&cause) && words::outlasts(span, reading.normal_for, context))
    };
    let mut hints: Vec<&MatchSpan> = Vec::new();
    for span in &context.evidence.match_spans {
        let Some(cause) = symptom::hint_in(span).filter(|cause| counts(span, cause)) else { continue };
        if hints.iter().all(|known| symptom::hint_in(known) != Some(cause))
            && chosen.iter().all(|lead| lead.cause() != cause)
        {
            hints.push(span);
        }
    }
    // A deed says more than a state that healthy runs pass through.
    hints.sort_by_key(|hint| hint.reading().map(|reading| reading.normal_for));
    hints
}
