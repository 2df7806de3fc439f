//! Error messages that show what is broken but not why, and the Undetermined finding that reports them.
//!
//! Undetermined is the cause that deflake reports when the evidence shows no known one. A hint is a match span whose log pattern
//! points to a cause, however weakly.

use crate::api::{MAX_CANDIDATES, ObjectRef};
use crate::offline::parse::{MatchKind, MatchSpan};
use crate::rules::investigation::service_in;
use crate::rules::{EffectKind, Finding, PatternMatch, causal_steps};

/// How many symptoms give their advice.
const MAX_ADVICE: usize = 2;
const GENERAL_ADVICE: &str = "Once you know the cause, a rule in a --rules file can name it next time.";

/// The webhook Service that a failed call names.
pub(super) fn webhook_service_in(span: &MatchSpan) -> Option<ObjectRef> {
    let MatchKind::LogPattern(_, text) = &span.kind else { return None };
    if !text.contains("webhook") {
        return None;
    }
    service_in(text).map(|service| ObjectRef::new("", "Service", &service.namespace, &service.name))
}

/// What the span shows to be broken, if it is a symptom.
pub(super) fn effects_of(span: &MatchSpan) -> Option<&'static [EffectKind]> {
    Some(span.pattern_match()?.symptom()?.effects)
}

/// The cause that the span points to, however weakly.
pub(super) fn hinted_cause(span: &MatchSpan) -> Option<&str> {
    span.pattern_match()?.cause()
}

/// Returns one span for each symptom that does not follow from another. For example, if `clusterctl move` fails on a webhook call,
/// only the webhook's error is returned.
pub(super) fn root_symptoms<'a>(spans: impl IntoIterator<Item = &'a MatchSpan>) -> Vec<&'a MatchSpan> {
    let mut symptoms: Vec<(_, &MatchSpan)> = Vec::new();
    for span in spans {
        if let Some(effects) = effects_of(span)
            && symptoms.iter().all(|(known, _)| *known != effects)
        {
            symptoms.push((effects, span));
        }
    }
    let is_root = |effects| !symptoms.iter().any(|(other, _)| is_nearer_to_the_cause(other, effects));
    let roots: Vec<_> = symptoms.iter().filter(|(effects, _)| is_root(effects)).map(|(_, span)| *span).collect();
    if roots.is_empty() { symptoms.into_iter().map(|(_, span)| span).collect() } else { roots }
}

/// If each symptom can lead to the other, the more specific one is nearer.
fn is_nearer_to_the_cause(symptom: &[EffectKind], other: &[EffectKind]) -> bool {
    match (symptom, other) {
        ([EffectKind::Anything], _) => false,
        (_, [EffectKind::Anything]) => true,
        _ => {
            causal_steps(symptom, other).is_some()
                && (causal_steps(other, symptom).is_none() || symptom.len() < other.len())
        }
    }
}

/// What these symptoms show to be broken. With no symptom, that could be anything.
pub(super) fn combined_effects(symptoms: &[&MatchSpan]) -> Vec<EffectKind> {
    let effects: Vec<_> = symptoms.iter().filter_map(|span| effects_of(span)).flatten().copied().collect();
    if effects.is_empty() { vec![EffectKind::Anything] } else { effects }
}

/// Builds the Undetermined finding. Its candidates are the causes that remain possible, with those that the hints point to first.
pub(super) fn undetermined(subject: ObjectRef, symptoms: &[&MatchSpan], hints: &[&MatchSpan]) -> Finding {
    let first_match = symptoms.iter().chain(hints).find_map(|span| span.pattern_match());
    let what = first_match.map_or("Something failed", PatternMatch::summary);
    let advice = symptoms.iter().filter_map(|span| Some(span.pattern_match()?.symptom()?.advice));
    let advice = advice.take(MAX_ADVICE).collect::<Vec<_>>().join(" ");
    let advice = if advice.is_empty() { GENERAL_ADVICE } else { &advice };
    let mut finding = Finding::undetermined(subject, format!("{what}."), advice);

    for name in hints.iter().filter_map(|span| hinted_cause(span)).take(MAX_CANDIDATES) {
        finding.candidates.push(name.into());
    }
    finding
}
