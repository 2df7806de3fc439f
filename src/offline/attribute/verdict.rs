//! The diagnosis of one failure: the lead that fits best, or else Undetermined with its candidates.

use super::case::{Case, When};
use super::claim::Claim;
use super::lead::{Basis, Lead, Weight};
use super::{symptom, words};
use crate::api::FlakeDiagnosis;
use crate::offline::parse::FileKind;
use crate::offline::parse::MatchSpan;
use crate::rules::diagnosis::Found;
use crate::rules::{cause_named, distance, suspects};

const MAX_CLUES: usize = 4;

impl Case<'_> {
    pub fn explain(&self) -> FlakeDiagnosis {
        let own = |match_spans: &[MatchSpan]| -> Vec<Lead> {
            let lead = |span| {
                words::lead_about(
                    self.context,
                    span,
                    symptom::service_in(span).unwrap_or(self.subject()),
                    self.cluster(),
                )
            };
            match_spans.iter().filter_map(lead).filter(|lead| lead.weight == Weight::Fault).collect()
        };
        let (mut stated, printed) = (own(&self.failure.match_spans), own(&self.failure.earlier));
        stated.sort_by_cached_key(Lead::rank);
        let mut fitting: Vec<_> = self.leads.iter().copied().filter_map(|lead| Some((self.fit(lead)?, lead))).collect();
        fitting.sort_by(|(a, _), (b, _)| a.cmp(b));
        let printed = printed.iter().filter(|lead| distance(&lead.effects, &self.kinds).is_some());
        let mut fitting: Vec<_> = fitting.into_iter().map(|(_, lead)| lead).chain(printed).collect();
        fitting.sort_by_key(|lead| !lead.is_named());

        // The failure's own words name the cause, though other evidence may tell its story better.
        let best = match stated.first() {
            Some(stated) => {
                let agrees = |lead: &&Lead| {
                    let claim = self.claim(&lead.names);
                    lead.cause() == stated.cause()
                        && lead.basis != Basis::Words
                        && claim != Claim::Others
                        && self.when(lead.first, lead.last) <= When::Unknown
                };
                self.leads.iter().copied().find(agrees).unwrap_or(stated)
            }
            None => match fitting.first() {
                Some(best) => best,
                None => return self.undetermined(),
            },
        };
        let mut object = best.supported_by(fitting.iter().copied());
        let status = object.status_mut();
        status.confidence = status.confidence.max(stated.first().and_then(|stated| stated.object.status().confidence));
        let rivals = if stated.is_empty() { fitting } else { stated.iter().collect() };
        let rivals = rivals.iter().filter(|lead| lead.is_named()).map(|lead| lead.cause());
        for cause in rivals.rev() {
            status.candidates.retain(|known| known != cause);
            status.candidates.splice(..0, (cause != best.cause()).then(|| cause.to_owned()));
        }
        object
    }

    /// The episodes that were going on in the test's clusters, or in everyone's, and did not pass as they normally do.
    fn abnormal(&self) -> impl Iterator<Item = (Claim, When, &MatchSpan)> {
        self.match_spans.iter().copied().filter_map(|span| {
            let claim = self.claim(&self.context.names(&span.about, &span.source.parsed_path));
            let when = self.when(span.first, span.last.filter(|_| !span.ongoing));
            let is_abnormal = words::outlasts(span, span.reading()?.normal_for, self.context);
            let is_mixed = span.source.parsed_path.file_kind == FileKind::SuiteOutput
                && !self.test.has_all_output(self.context.evidence);
            (claim != Claim::Others && when < When::BeforeTheTest && is_abnormal && !is_mixed)
                .then_some((claim, when, span))
        })
    }

    /// One episode for each cause that is hinted at and could give this failure.
    fn hints(&self) -> Vec<&MatchSpan> {
        let suspects = suspects(&self.kinds);
        let is_suspect = |span: &MatchSpan| symptom::hint_in(span).is_some_and(|cause| suspects.contains(&cause));
        let mut around: Vec<_> = self.abnormal().filter(|(.., span)| is_suspect(span)).collect();
        around.sort_by_key(|(claim, when, _)| (*claim, *when));
        let stated = self.failure.match_spans.iter().filter(|span| symptom::hint_in(span).is_some());
        let printed = self.failure.earlier.iter().filter(|span| is_suspect(span));
        let mut hints: Vec<&MatchSpan> = Vec::new();
        for hint in stated.chain(printed).chain(around.into_iter().map(|(.., span)| span)) {
            if hints.iter().all(|known| symptom::hint_in(known) != symptom::hint_in(hint)) {
                hints.push(hint);
            }
        }
        hints
    }

    fn undetermined(&self) -> FlakeDiagnosis {
        let hints = self.hints();
        let leads_here = |span: &MatchSpan| {
            symptom::effects_of(span).is_some_and(|effects| distance(effects, &self.kinds).is_some())
        };
        let standing = self.abnormal().filter(|(claim, when, span)| {
            *claim == Claim::Own && *when <= When::Unknown && span.ongoing && leads_here(span)
        });
        let standing = symptom::innermost(standing.map(|(.., span)| span));
        let symptoms: Vec<_> = self.symptoms.iter().chain(&standing).copied().collect();
        let mut finding = symptom::undetermined(self.subject(), &symptoms, &hints);
        finding.chain = hints.iter().chain(&standing).take(MAX_CLUES).filter_map(|span| words::link(span)).collect();
        finding.chain.sort_by_key(|link| link.time);
        finding.chain.dedup_by(|a, b| a.log == b.log);
        // What was found, and could not be tied to the failure, is still the first thing to look at.
        let is_open = |lead: &&Lead| {
            let claim = self.claim(&lead.names);
            let when = self.when(lead.first, lead.last);
            let may_count = lead.weight == Weight::Fault || (lead.weight != Weight::Young && when == When::Unknown);
            let could_cause_it = !lead.from_clean_up && distance(&lead.effects, &self.kinds).is_some();
            let may_be_in_time =
                when == When::OnAnotherClock || (lead.basis != Basis::Words && when < When::BeforeTheTest);
            claim != Claim::Others && may_be_in_time && may_count && could_cause_it
        };
        for cause in self
            .leads
            .iter()
            .copied()
            .filter(is_open)
            .filter(|lead| lead.is_named())
            .filter_map(|lead| cause_named(lead.cause()))
        {
            finding.candidates.retain(|known| *known != cause.name);
            finding.candidates.insert(0, cause.name);
        }
        Found::new(&self.context.id(self.cluster()), finding).object
    }

    /// What went wrong in the test's own clusters once it had failed.
    pub fn fallout(&self) -> Vec<String> {
        let is_fallout = |lead: &&Lead| {
            lead.weight == Weight::Fault
                && lead.is_named()
                && self.claim(&lead.names) == Claim::Own
                && if lead.from_clean_up {
                    !self.is_about_deleting()
                } else {
                    self.when(lead.first, lead.last) == When::AfterTheFailure
                }
        };
        let mut found: Vec<_> = self
            .leads
            .iter()
            .copied()
            .filter(is_fallout)
            .map(|lead| format!("{}: {}", lead.cause(), lead.object.status().summary))
            .collect();
        found.dedup();
        self.failure.later.iter().cloned().chain(found.into_iter().take(MAX_CLUES)).collect()
    }
}
