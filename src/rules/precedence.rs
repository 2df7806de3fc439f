//! Decides which finding explains which, so that one fault gives one diagnosis.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use super::{Diagnosis, Effect, EffectKind, EvidenceSource, Finding};
use crate::api::{Confidence, MAX_LINKS};

/// Drops the findings that only describe what another finding caused.
///
/// A registry's refusal does not matter if the node should have had the image, and a lost Node does not if a provider destroyed it.
pub(super) fn drop_those_with_a_deeper_cause(findings: &mut Vec<Finding>) {
    let deeper = findings.iter().filter(|finding| !finding.yields_to_deeper_cause);
    let explained: BTreeSet<_> = deeper.flat_map(|finding| &finding.effects).cloned().collect();
    let explained_images: BTreeSet<_> = explained.iter().filter_map(Effect::image).collect();
    let is_explained = |effect: &Effect| {
        explained.contains(effect) || effect.image().is_some_and(|image| explained_images.contains(image))
    };

    findings.retain_mut(|finding| {
        if !finding.yields_to_deeper_cause {
            return true;
        }
        finding.effects.retain(|effect| !is_explained(effect));
        !finding.effects.is_empty()
    });
}

/// Whether a diagnosis with these effects already accounts for everything that the finding has broken.
pub(super) fn accounts_for(effects: &[Effect], finding: &Finding) -> bool {
    !finding.effects.is_empty() && finding.effects.iter().all(|effect| effects.contains(effect))
}

/// Of two findings of the same fault, whether the new one is to replace the old.
///
/// As a fault clears, or a restart loses facts, its evidence shrinks. The finding with the higher confidence is kept, then the one with the
/// longer chain, and in a tie the new one.
pub(crate) fn has_as_much_evidence(new: &Finding, old: &Finding) -> bool {
    let evidence = |finding: &Finding| (finding.confidence, finding.chain.len().min(MAX_LINKS));
    evidence(new) >= evidence(old)
}

/// Whether `named`, a diagnosis with a known cause, explains the symptom that an Undetermined diagnosis reports.
pub(crate) fn supersedes(named: &Diagnosis, undetermined: &Diagnosis) -> bool {
    let linked = named.finding.chain.iter().filter_map(|link| link.object_ref.as_ref());
    let is_about_it = linked.chain([&named.finding.subject]).any(|object| *object == undetermined.finding.subject);
    named.finding.has_known_cause()
        && !undetermined.finding.has_known_cause()
        && named.cluster == undetermined.cluster
        && is_about_it
}

/// Orders findings by how well they can explain a failure, the best first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Rank {
    is_undetermined: bool,
    source: EvidenceSource,
    confidence: Reverse<Confidence>,
}

impl Rank {
    pub fn of(finding: &Finding) -> Self {
        Self {
            is_undetermined: !finding.has_known_cause(),
            source: finding.source,
            confidence: Reverse(finding.confidence),
        }
    }
}

/// The indexes of the diagnoses that add something to those before them. The input has the better diagnoses first.
pub(crate) fn without_repeats(diagnoses: &[&Diagnosis]) -> Vec<usize> {
    let watched: Vec<_> = diagnoses.iter().filter(|it| it.finding.source == EvidenceSource::Watched).collect();
    let mut kept: Vec<usize> = Vec::new();
    let mut subjects = HashSet::new();
    for (index, diagnosis) in diagnoses.iter().enumerate() {
        let finding = &diagnosis.finding;
        let subject = (&finding.cause, &finding.subject.name);
        let is_repeat = match finding.source {
            EvidenceSource::Watched => false,
            // A dump can give thousands of these, so they are not compared with every kept diagnosis. Only a diagnosis that was made while
            // deflake watched the run, or one with the same cause and subject, can make one of these a repeat.
            EvidenceSource::ObjectState if finding.has_known_cause() => {
                subjects.contains(&subject) || watched.iter().any(|better| covers(better, diagnosis))
            }
            _ => kept.iter().rev().any(|better| covers(diagnoses[*better], diagnosis)),
        };
        if !is_repeat {
            subjects.insert(subject);
            kept.push(index);
        }
    }
    kept
}

/// Whether the better diagnosis leaves nothing for the other to add.
fn covers(better: &Diagnosis, other: &Diagnosis) -> bool {
    let in_same_cluster = better.cluster == other.cluster;
    let Diagnosis { finding: better, .. } = better;
    let Diagnosis { finding: other, .. } = other;
    let was_watched = better.source == EvidenceSource::Watched;
    if better.cause == other.cause {
        return other.source == EvidenceSource::LogPattern
            || better.subject.name == other.subject.name
            || (was_watched && in_same_cluster);
    }
    // A log pattern names no image, so this is `drop_those_with_a_deeper_cause` by the kind of effect alone.
    let lost_an_image = better.has_known_cause()
        && better.source != EvidenceSource::LogPattern
        && better.possible_effects.contains(&EffectKind::ImageMissing);
    if other.source == EvidenceSource::LogPattern {
        let first_line = other.chain.first().and_then(|link| link.log.as_ref());
        let cites_the_same_line =
            first_line.is_some_and(|line| better.chain.iter().any(|link| link.log.as_ref() == Some(line)));
        return cites_the_same_line || (lost_an_image && other.possible_effects.contains(&EffectKind::PullRefused));
    }
    let is_an_unexplained_pull = !other.has_known_cause() && other.effect_kinds() == [EffectKind::ImageMissing];
    is_an_unexplained_pull && lost_an_image && was_watched
}
