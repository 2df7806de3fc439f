//! Puts perturbations together into runs. Runs are slow, so each tries as many as will not hide one another.

use std::collections::BTreeMap;

use super::candidates::{Aim, Candidate, SAME_WORK};
use super::steps::Step;
use super::suspects;
use super::trial::Trial;
use crate::plan::{Plan, Verb};

/// The delays that a test meets within one wait add up.
const DELAYS_IN_A_STAGE: usize = 2;
/// A controller saves an object's conditions, spec and status in a write each.
const WRITES_OF_ONE_SAVE: usize = 3;
/// A perturbation that is this much less likely than another is more likely to hide it than to give the failure.
const MAX_SPREAD: u64 = 16;
/// What a score is divided by, when a run has made its perturbation much less likely.
const DOUBT: u64 = 8;

pub(super) type Batch<'a> = Vec<Candidate<'a>>;

/// The batches that are still to be tried.
pub(super) struct Queue<'a>(Vec<Batch<'a>>);

pub(super) fn plan_of(batch: &[Candidate]) -> Plan {
    Plan { perturbations: batch.iter().map(|it| it.perturbation.clone()).collect() }
}

impl<'a> Queue<'a> {
    /// Takes the candidates in the order of their scores.
    pub fn new(candidates: impl IntoIterator<Item = Candidate<'a>>) -> Self {
        let mut batches: Vec<Batch> = Vec::new();
        for candidate in candidates {
            match batches.iter_mut().find(|batch| has_room(batch, &candidate)) {
                Some(batch) => batch.push(candidate),
                None => batches.push(vec![candidate]),
            }
        }
        Self(batches)
    }

    /// Takes out the batch whose scores add up to the most.
    pub fn pop(&mut self) -> Option<Batch<'a>> {
        let best = (0..self.0.len()).rev().max_by_key(|index| self.0[*index].iter().map(|it| it.score).sum::<u64>())?;
        Some(self.0.remove(best))
    }

    pub fn push(&mut self, batch: Batch<'a>) {
        self.0.extend((!batch.is_empty()).then_some(batch));
    }

    /// Puts back what a run without the wanted failure has not ruled out.
    pub fn put_back(&mut self, mut batch: Batch<'a>, trial: &Trial) {
        let aim = batch[0].aim;
        if !trial.has_failed {
            // Scores compare best within one aim, so the aims take turns.
            self.doubt(aim, 2);
            self.try_rivalries_apart(&batch, trial);
        }
        let mut fired = suspects::ranked(&batch, trial);
        batch.retain(|it| fired.iter().all(|other| other.perturbation != it.perturbation));
        if fired.is_empty() {
            return;
        } else if !trial.has_failed {
            // The others may have changed the run so that these writes never came.
            discount(&mut batch, DOUBT);
        } else if fired.len() > 1 {
            // Another failure may have ended the run before the wanted one could come. Its suspects are set apart, and all have had a try.
            discount(&mut fired, DOUBT);
            let others = fired.split_off(suspects::likelier_half(&fired));
            self.0.extend([fired, others]);
        }
        self.push(batch);
        if trial.has_failed && aim == Aim::RefusedCommand {
            // A command that gives up at one refusal is likely to do so at the next.
            self.doubt(aim, DOUBT);
        }
    }

    fn doubt(&mut self, aim: Aim, divisor: u64) {
        for batch in self.0.iter_mut().filter(|batch| batch[0].aim == aim) {
            discount(batch, divisor);
        }
    }

    /// If the run passed although it lost the races for objects of several kinds, one loss may have made up for another.
    fn try_rivalries_apart(&mut self, batch: &[Candidate<'a>], trial: &Trial) {
        let mut by_kind: BTreeMap<_, Batch> = BTreeMap::new();
        for (candidate, firing) in batch.iter().zip(&trial.firings) {
            if firing.as_ref().is_some_and(|fired| suspects::met_a_rival(&candidate.perturbation, fired, &trial.writes))
            {
                let likelier = Candidate { score: candidate.score * suspects::SIGN_OF_HARM, ..candidate.clone() };
                by_kind.entry(&candidate.perturbation.when.kind).or_default().push(likelier);
            }
        }
        if by_kind.len() > 1 {
            self.0.extend(by_kind.into_values());
        }
    }
}

fn discount(batch: &mut [Candidate], divisor: u64) {
    for candidate in batch {
        candidate.score = candidate.score.div_ceil(divisor);
    }
}

fn has_room(batch: &[Candidate], new: &Candidate) -> bool {
    // Their times add up, and must stay short of the test's waits.
    let size = match new.aim {
        Aim::ErrorPath => 24,
        Aim::HastyCommand => 14,
        Aim::LateWrite | Aim::LateCommand | Aim::PausedCommand => 8,
        Aim::LastingError | Aim::Slowness | Aim::RefusedCommand => 4,
    };
    let stage = |it: &Candidate| it.step.map(|step| step.stage);
    batch.len() < size
        && batch[0].score <= new.score * MAX_SPREAD
        && batch.iter().all(|it| it.aim == new.aim && !hide_each_other(it, new))
        && (new.aim != Aim::LateWrite || batch.iter().filter(|it| stage(it) == stage(new)).count() < DELAYS_IN_A_STAGE)
}

fn hide_each_other(one: &Candidate, other: &Candidate) -> bool {
    let Some((first, second)) = one.step.zip(other.step) else { return false };
    let is_close = first.write.time.duration_since(second.write.time).abs() <= SAME_WORK;
    let is_same_object = first.write.object() == second.write.object()
        && [first, second].iter().all(|step| step.write.verb != Verb::Create);
    let holds_up_its_rival = |held: &Candidate, step: &Step| {
        held.step.zip(held.rival).is_some_and(|(own, rival)| (own.write.time..=rival).contains(&step.write.time))
    };
    match one.aim {
        Aim::HastyCommand => false,
        // A save that is refused whole leaves nothing half done.
        Aim::ErrorPath => is_same_object && is_close && first.revision.abs_diff(second.revision) < WRITES_OF_ONE_SAVE,
        // One error that a controller does try again has it try the rest again too.
        Aim::LastingError => is_close && first.has_the_writer_of(second),
        // Two held writes of one object keep their order.
        _ => is_same_object || holds_up_its_rival(one, second) || holds_up_its_rival(other, first),
    }
}
