//! Searches for a plan that fails a command, makes it as small as it can, and confirms it.
//!
//! What it tries next depends only on how the earlier runs went. So it resumes by going through those runs again, from their folders.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::batches::{Queue, plan_of};
use super::candidates::{Aim, Candidate};
use super::steps::steps;
use super::trial::{Failure, Trial};
use super::{Shard, Stop, Target, candidates, order, suspects};
use crate::plan::{Action, Perturbation, Plan};

/// How many runs of the final plan must fail in the same way, with none that does not.
pub(super) const CONFIRMATIONS: usize = 3;
const MAX_REFERENCE_RUNS: usize = 3;
/// A shorter perturbation would fail only on a fast machine.
const SHORTEST: SignedDuration = SignedDuration::from_secs(3);

/// Runs the command under a plan.
pub(super) trait Trials {
    async fn run(&mut self, plan: &Plan, purpose: &str) -> Result<Trial, Stop>;
}

#[derive(Debug)]
pub(super) struct Race {
    pub plan: Plan,
    pub failure: Failure,
    /// Which order of events fails.
    pub sentence: String,
    /// How many runs of this very plan have failed so, and how many were made.
    pub failed: usize,
    pub runs: usize,
}

impl Race {
    pub fn is_confirmed(&self) -> bool {
        self.failed >= CONFIRMATIONS && self.failed == self.runs
    }
}

pub(super) struct Search<'a, T> {
    pub trials: &'a mut T,
    /// `None` in a hunt, where any failure counts.
    pub target: Option<&'a Target>,
    /// Each entry is kept up to date, so the best plan so far is here if the search is cut short.
    pub races: Vec<Race>,
}

impl<T: Trials> Search<'_, T> {
    /// Returns once the target's race is confirmed, or nothing is left to try.
    pub async fn run(&mut self, seed: u64, shard: Shard) -> Result<(), Stop> {
        let (reference, mut known_failures) = self.reference_run().await?;
        let steps = steps(&reference.writes);
        let is_ours = |it: &Candidate| shard.has(candidates::hash(&format!("{:?}", it.perturbation.when)));
        let mut queue = Queue::new(candidates::draw(&steps, self.target, seed).into_iter().filter(is_ours));
        while let Some(mut batch) = queue.pop() {
            let plan = plan_of(&batch);
            let trial = self.trials.run(&plan, "trying").await?;
            let is_wanted = |id: &str| self.target.map_or(!known_failures.contains(id), |target| target.id == id);
            // A command that gives up at a refusal can do so in the same words as at the race.
            let gave_up = |failure: &&Failure| batch[0].aim == Aim::RefusedCommand && trial.ends_at_a_firing(failure);
            let Some(failure) = trial.race(is_wanted).filter(|failure| !gave_up(failure)).cloned() else {
                queue.put_back(batch, &trial);
                continue;
            };
            known_failures.insert(failure.id.clone());
            self.races.push(self.race_of(&plan, &trial, failure));
            self.bisect(suspects::ranked(&batch, &trial)).await?;
            if self.current().len() > 1 {
                // The failure may have come by chance, and shrinking such a plan would take a run for each of its parts.
                self.confirm(2).await?;
            }
            if self.races.last().is_some_and(|race| race.failed == race.runs) {
                self.shrink().await?;
                self.confirm(CONFIRMATIONS).await?;
            }
            if self.target.is_some() && self.races.last().is_some_and(Race::is_confirmed) {
                return Ok(());
            }
            let guilty = self.current();
            batch.retain(|it| guilty.iter().all(|other| other.when != it.perturbation.when));
            queue.push(batch);
        }
        Ok(())
    }

    /// Also returns the IDs of the failures that need no plan.
    async fn reference_run(&mut self) -> Result<(Trial, BTreeSet<String>), Stop> {
        let mut unprovoked = BTreeSet::new();
        for _ in 0..MAX_REFERENCE_RUNS {
            let trial = self.trials.run(&Plan::default(), "a reference run, with no plan").await?;
            if !trial.has_failed && trial.writes.is_empty() {
                return Err(Stop::Error(
                    "the command made no write that deflake could see. It must create a kind cluster, or use the one of --kubeconfig".into(),
                ));
            } else if !trial.has_failed {
                return Ok((trial, unprovoked));
            }
            unprovoked.extend(trial.failures.into_iter().map(|failure| failure.id));
        }
        Err(Stop::Error(format!(
            "the command failed {MAX_REFERENCE_RUNS} times in a row with no plan, so there is no race to look for"
        )))
    }

    /// It leaves out what had not fired by the time of the failure.
    fn race_of(&self, plan: &Plan, trial: &Trial, failure: Failure) -> Race {
        let fired = trial.fired_by(failure.time);
        let perturbations = fired.iter().map(|index| plan.perturbations[*index].clone()).collect();
        let sentence = order::sentence(plan, trial, self.target);
        Race { plan: Plan { perturbations }, failure, sentence, failed: 1, runs: 1 }
    }

    /// Takes this plan for the latest race, if it fails in the same way.
    async fn try_instead(&mut self, perturbations: Vec<Perturbation>) -> Result<bool, Stop> {
        let plan = Plan { perturbations };
        let trial = self.trials.run(&plan, "making the plan smaller").await?;
        let failure = trial.race(|id| self.races.last().is_some_and(|race| race.failure.id == id)).cloned();
        let Some(race) = failure.map(|failure| self.race_of(&plan, &trial, failure)) else { return Ok(false) };
        self.races.pop();
        self.races.push(race);
        Ok(true)
    }

    fn current(&self) -> Vec<Perturbation> {
        self.races.last().map(|race| race.plan.perturbations.clone()).unwrap_or_default()
    }

    /// Most races need one perturbation. If one half of the suspects does not give the failure, it is taken to be in the other.
    async fn bisect(&mut self, mut suspects: Vec<Candidate<'_>>) -> Result<(), Stop> {
        loop {
            let current = self.current();
            suspects.retain(|it| current.contains(&it.perturbation));
            if suspects.len() <= 1 {
                break;
            }
            let others = suspects.split_off(suspects::likelier_half(&suspects));
            if !self.try_instead(plan_of(&suspects).perturbations).await? {
                suspects = others;
            }
        }
        if self.current().len() > 1 && !suspects.is_empty() {
            self.try_instead(plan_of(&suspects).perturbations).await?;
        }
        Ok(())
    }

    async fn shrink(&mut self) -> Result<(), Stop> {
        'smaller: while let all @ [_, _, ..] = &self.current()[..] {
            let halves = all.chunks(all.len().div_ceil(2)).map(Vec::from);
            let all_but = |index: usize| [&all[..index], &all[index + 1..]].concat();
            let mut tried = Vec::new();
            for fewer in halves.chain((0..all.len()).map(all_but)) {
                if !tried.contains(&fewer) && self.try_instead(fewer.clone()).await? {
                    continue 'smaller;
                }
                tried.push(fewer);
            }
            break;
        }
        for index in 0..self.current().len() {
            let mut perturbations = self.current();
            if let Some(gentler) = perturbations.get(index).and_then(gentler) {
                perturbations[index] = gentler;
                self.try_instead(perturbations).await?;
            }
        }
        Ok(())
    }

    /// Runs the latest race's plan until it has failed so many times, or has passed.
    async fn confirm(&mut self, times: usize) -> Result<(), Stop> {
        while let Some(race) = self.races.last_mut().filter(|race| race.failed == race.runs && race.runs < times) {
            let trial = self.trials.run(&race.plan, "confirming the plan").await?;
            race.runs += 1;
            race.failed += usize::from(trial.race(|id| id == race.failure.id).is_some());
        }
        Ok(())
    }
}

/// The same perturbation once or, if it is long, for half of its time.
fn gentler(perturbation: &Perturbation) -> Option<Perturbation> {
    let action = match perturbation.action {
        _ if perturbation.times.is_some() => return Some(Perturbation { times: None, ..perturbation.clone() }),
        Action::Refuse { code, length: Some(length) } if length / 2 >= SHORTEST => {
            Action::Refuse { code, length: Some(length / 2) }
        }
        Action::SlowBoot(length) if length / 2 >= SHORTEST => Action::SlowBoot(length / 2),
        _ => return None,
    };
    Some(Perturbation { action, ..perturbation.clone() })
}
