//! Decides which of a failed run's perturbations to try by themselves first, from their scores and from what followed each in that run.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::candidates::Candidate;
use super::steps::{Party, SUMMARY, effect_of, steps};
use super::trial::Trial;
use crate::api::Firing;
use crate::plan::{Action, Perturbation, Write};

/// What a score is multiplied by, when the run shows that its perturbation changed the outcome of a write.
pub(super) const SIGN_OF_HARM: u64 = 8;

/// The candidates that fired, the likeliest first.
pub(super) fn ranked<'a>(batch: &[Candidate<'a>], trial: &Trial) -> Vec<Candidate<'a>> {
    let of_the_command =
        steps(&trial.writes).iter().filter(|step| step.party == Party::Command).map(|step| step.write.time).collect();
    let weighed = batch.iter().zip(&trial.firings).filter_map(|(candidate, fired)| {
        let factor = if did_harm(&candidate.perturbation, fired.as_ref()?, &trial.writes, &of_the_command) {
            SIGN_OF_HARM
        } else {
            1
        };
        Some(Candidate { score: candidate.score * factor, ..candidate.clone() })
    });
    let mut ranked: Vec<_> = weighed.collect();
    ranked.sort_by_key(|it| Reverse(it.score));
    ranked
}

/// How many of the first suspects, of two or more, are together about as likely as the rest.
pub(super) fn likelier_half(suspects: &[Candidate]) -> usize {
    let sum = |part: &[Candidate]| part.iter().map(|it| it.score + 1).sum::<u64>();
    (1..suspects.len()).min_by_key(|count| sum(&suspects[..*count]).abs_diff(sum(&suspects[*count..]))).unwrap_or(1)
}

/// Whether another write changed the same field of the same object while the perturbation held its write, or that write's sequel.
pub(super) fn met_a_rival(perturbation: &Perturbation, fired: &Firing, writes: &[Write]) -> bool {
    meanwhile(perturbation, fired, writes).any(|(held, other)| {
        let is_shared = |field: &String| held.changes.contains(field) && effect_of(Some(field)) > SUMMARY;
        held.object() == other.object() && other.changes.iter().any(is_shared)
    })
}

/// Each write that was delayed, or after which its writer was frozen, with each write that came during that time.
pub(super) fn meanwhile<'a>(
    perturbation: &'a Perturbation,
    fired: &'a Firing,
    writes: &'a [Write],
) -> impl Iterator<Item = (&'a Write, &'a Write)> {
    let length = match perturbation.action {
        Action::Delay(length) | Action::Freeze(_, length) => length,
        _ => SignedDuration::ZERO,
    };
    let matching = writes.iter().filter(|write| perturbation.when.matches(write));
    matching.skip(perturbation.when.nth.unwrap_or(1) - 1).take(fired.times).flat_map(move |held| {
        let is_meanwhile =
            move |other: &&Write| other.time > held.time && other.time.duration_since(held.time) < length;
        writes.iter().filter(is_meanwhile).map(move |other| (held, other))
    })
}

/// Whether a refused write was never made again, or a held one met a rival or a step of the command.
fn did_harm(
    perturbation: &Perturbation,
    fired: &Firing,
    writes: &[Write],
    of_the_command: &BTreeSet<Timestamp>,
) -> bool {
    if matches!(perturbation.action, Action::Refuse { .. }) {
        return !writes.iter().any(|write| write.time > fired.end && perturbation.when.matches(write));
    }
    met_a_rival(perturbation, fired, writes)
        || meanwhile(perturbation, fired, writes).any(|(_, other)| of_the_command.contains(&other.time))
}
