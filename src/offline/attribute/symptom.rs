//! What some errors show together, and the Undetermined finding for them.

use std::sync::LazyLock;

use regex::Regex;

use crate::api::ObjectRef;
use crate::offline::parse::{MatchKind, MatchSpan};
use crate::rules::{EffectKind, Finding, Strength, distance, suspects};
use crate::util::text::pattern;

static SERVICE: LazyLock<Regex> = LazyLock::new(|| pattern(r"https://([a-z0-9-]+)\.([a-z0-9-]+)\.svc\b"));

/// The webhook Service that a failed call names.
pub(super) fn service_in(span: &MatchSpan) -> Option<ObjectRef> {
    let MatchKind::LogPattern(_, words) = &span.kind else { return None };
    SERVICE
        .captures(words)
        .filter(|_| words.contains("webhook"))
        .map(|url| ObjectRef::new("", "Service", &url[2], &url[1]))
}

pub(super) fn effects_of(span: &MatchSpan) -> Option<&'static [EffectKind]> {
    if let Strength::Symptom { effects, .. } = span.reading()?.meaning { Some(effects) } else { None }
}

/// The cause that an episode points to, however weakly.
pub(super) fn hint_in(span: &MatchSpan) -> Option<&'static str> {
    match span.reading()?.meaning {
        Strength::Proves(cause) | Strength::Implies(cause) | Strength::Hints(cause) => Some(cause.name),
        Strength::Symptom { .. } => None,
    }
}

/// The symptoms that none of the others brought on. A move that fails on a webhook is about the webhook.
pub(super) fn innermost<'a>(match_spans: impl IntoIterator<Item = &'a MatchSpan>) -> Vec<&'a MatchSpan> {
    let mut symptoms: Vec<(_, &MatchSpan)> = Vec::new();
    for (effects, span) in match_spans.into_iter().filter_map(|span| Some((effects_of(span)?, span))) {
        if symptoms.iter().all(|(known, _)| *known != effects) {
            symptoms.push((effects, span));
        }
    }
    let lies_under = |inner: &[EffectKind], outer: &[EffectKind]| match (inner, outer) {
        ([EffectKind::Anything], _) => false,
        (_, [EffectKind::Anything]) => true,
        _ => distance(inner, outer).is_some() && (distance(outer, inner).is_none() || inner.len() < outer.len()),
    };
    let is_innermost = |effects| !symptoms.iter().any(|(other, _)| lies_under(other, effects));
    let inner: Vec<_> = symptoms.iter().filter(|(effects, _)| is_innermost(effects)).map(|(_, span)| *span).collect();
    if inner.is_empty() { symptoms.into_iter().map(|(_, span)| span).collect() } else { inner }
}

pub(super) fn kinds(symptoms: &[&MatchSpan]) -> Vec<EffectKind> {
    let kinds: Vec<_> = symptoms.iter().filter_map(|span| effects_of(span)).flatten().copied().collect();
    if kinds.is_empty() { vec![EffectKind::Anything] } else { kinds }
}

/// The hinted causes come first among the candidates.
pub(super) fn undetermined(subject: ObjectRef, symptoms: &[&MatchSpan], hints: &[&MatchSpan]) -> Finding {
    let readings = || symptoms.iter().filter_map(|span| span.reading());
    let says = readings().chain(hints.iter().filter_map(|span| span.reading())).next();
    let summary =
        format!("{}, and the evidence does not say why.", says.map_or("The failure is in unknown words", |it| it.says));
    let next =
        readings().filter_map(|it| if let Strength::Symptom { next, .. } = it.meaning { Some(next) } else { None });
    let advice = next.take(2).collect::<Vec<_>>().join(" ");
    let fallback = "Read the logs of the minutes before it. Once you know the cause, a rule in a --rules file can name it next time.";
    let mut finding = Finding::undetermined(subject, summary, &[], if advice.is_empty() { fallback } else { &advice });
    let others = if symptoms.is_empty() && !hints.is_empty() { Vec::new() } else { suspects(&kinds(symptoms)) };
    for name in hints.iter().filter_map(|span| hint_in(span)).chain(others) {
        if !finding.candidates.contains(&name) {
            finding.candidates.push(name);
        }
    }
    finding
}
