//! Puts perturbations together into runs. Runs are slow, so each tries as many as will not hide one another.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::candidates::REFUSE_ONCE;
use crate::plan::{Action, Perturbation, is_the_command};

/// Only perturbations of one class share a run.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    /// It holds up a party again and again, or for long. Too many of these slow both parties of a race alike.
    Timing,
    /// It moves one write of a controller past whatever comes next.
    LateWrite,
    /// A correct controller tries again at once, so it costs no time and changes no order.
    ErrorPath,
    /// A command that does not try again ends there, before anything later can fire.
    RefusalOfTheCommand,
}

impl Class {
    fn of(perturbation: &Perturbation) -> Self {
        match &perturbation.action {
            Action::Refuse { .. } if perturbation.when.user.as_deref().is_some_and(is_the_command) => {
                Self::RefusalOfTheCommand
            }
            action if *action == REFUSE_ONCE => Self::ErrorPath,
            Action::Delay(_) if perturbation.times.is_none() => Self::LateWrite,
            _ => Self::Timing,
        }
    }

    /// Each doubling costs one more run, to find the perturbation that counts.
    fn batch_size(self) -> usize {
        match self {
            Self::ErrorPath => 16,
            Self::LateWrite => 8,
            Self::Timing | Self::RefusalOfTheCommand => 4,
        }
    }
}

/// Takes the candidates in the order of their scores, and gives first the batch whose scores add up to the most.
pub(super) fn batches(candidates: Vec<(u64, Perturbation)>) -> VecDeque<Vec<Perturbation>> {
    let mut batches: Vec<(u64, Vec<Perturbation>)> = Vec::new();
    for (score, candidate) in candidates {
        let class = Class::of(&candidate);
        // Two perturbations of one write would hide each other.
        let has_room = |batch: &[Perturbation]| {
            batch.len() < class.batch_size()
                && batch.iter().all(|it| Class::of(it) == class && it.when != candidate.when)
        };
        match batches.iter_mut().find(|(_, batch)| has_room(batch)) {
            Some((sum, batch)) => {
                *sum += score;
                batch.push(candidate);
            }
            None => batches.push((score, vec![candidate])),
        }
    }
    batches.sort_by_key(|(sum, _)| Reverse(*sum));
    batches.into_iter().map(|(_, batch)| batch).collect()
}
