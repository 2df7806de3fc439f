//! `deflake reproduce`: gives the search its runs within a budget, and saves and reports what it finds.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::{Duration, Instant};

use jiff::SignedDuration;

use super::runner::error_at;
use super::search::{Race, Search, Trials};
use super::trial::Trial;
use super::{Runner, Stop, Target};
use crate::plan::Plan;
use crate::util::text::{count, printable};

/// Holds what was asked, so that a search is resumed only by the same one.
const REQUEST_FILE: &str = ".search.txt";

pub(crate) struct Request {
    pub target: Option<Target>,
    pub budget: Duration,
    pub seed: u64,
    pub shard: Shard,
}

/// One of several jobs that share a search, counted from 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shard {
    index: u64,
    total: u64,
}

impl Shard {
    pub(super) fn has(self, hash: u64) -> bool {
        hash % self.total + 1 == self.index
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/').map(|(index, total)| (index.parse(), total.parse())) {
            Some((Ok(index), Ok(total))) if (1..=total).contains(&index) => Ok(Self { index, total }),
            _ => Err("expected I/N with I from 1 to N, such as 2/4"),
        }
    }
}

pub(crate) struct Findings {
    pub text: String,
    pub has_a_race: bool,
    pub interrupted: bool,
}

struct BudgetedRuns<'a> {
    runner: &'a Runner,
    request: &'a Request,
    start: Instant,
    runs: usize,
    /// The time that those runs took, in this call or an earlier one.
    spent: Duration,
    /// The folder and the outcome of each run that failed.
    failures: Vec<(PathBuf, Trial)>,
}

fn in_words(duration: Duration) -> String {
    format!("{:#}", SignedDuration::from_secs(duration.as_secs().cast_signed()))
}

impl Trials for BudgetedRuns<'_> {
    async fn run(&mut self, plan: &Plan, purpose: &str) -> Result<Trial, Stop> {
        let (runner, number) = (self.runner, self.runs + 1);
        let record = if let Some(record) = runner.earlier(number, plan)? {
            record
        } else {
            let left = self.request.budget.saturating_sub(self.start.elapsed());
            if left < self.spent / u32::try_from(self.runs).unwrap_or(u32::MAX).max(1) {
                return Err(Stop::OutOfTime);
            }
            (runner.say)(&format!("run {number}, with {} left: {purpose}", in_words(left)));
            plan.perturbations.iter().for_each(|perturbation| (runner.say)(&format!("  {perturbation}")));
            runner.run(number, plan, true, left).await?
        };
        let mut trial = Trial::of(plan, &record, &runner.diagnose(number, true).await);
        if trial.has_failed && self.request.target.as_ref().is_some_and(|target| !target.was_watched) {
            trial.add_failures(plan, &record, &runner.diagnose(number, false).await);
        }
        (runner.say)(&format!("run {number} took {}, and {}", in_words(record.took), trial.describe()));
        (self.runs, self.spent) = (number, self.spent + record.took);
        if trial.has_failed {
            self.failures.push((runner.folder(number), trial.clone()));
        }
        Ok(Trial { writes: runner.writes(number), ..trial })
    }
}

pub(crate) async fn reproduce(runner: &Runner, request: &Request) -> Result<Findings, Stop> {
    claim_folder(runner, request)?;
    let target = request.target.as_ref();
    target.inspect(|target| (runner.say)(&format!("looking for {}: {}", target.id, target.summary)));
    let mut runs =
        BudgetedRuns { runner, request, start: Instant::now(), runs: 0, spent: Duration::ZERO, failures: Vec::new() };
    let mut search = Search { trials: &mut runs, target, races: Vec::new() };
    let stop = match search.run(request.seed, request.shard).await {
        Err(error @ Stop::Error(_)) => return Err(error),
        outcome => outcome.err(),
    };
    let races = search.races;
    let confirmed = races.iter().filter(|race| race.is_confirmed()).count();
    let found = match (confirmed, target) {
        (0, Some(_)) => "Found no plan that gives this failure".into(),
        (_, Some(_)) => "Found a plan that gives this failure".into(),
        (0, None) => "Found no race".into(),
        (races, None) => format!("Found {}", count(races, "race")),
    };
    let mut text = format!("{found}, in {} and {}.\n", count(runs.runs, "run"), in_words(runs.spent));
    for race in &races {
        text += &save(race, runner, target.is_some())?;
    }
    let mut listed: Vec<_> = races.iter().map(|race| &race.failure.id).collect();
    for (folder, trial) in &runs.failures {
        if trial.failures.iter().all(|failure| !listed.contains(&&failure.id)) {
            listed.extend(trial.failures.iter().map(|failure| &failure.id));
            let _ = writeln!(text, "Not counted: {}", printable(&format!("{} {}", folder.display(), trial.describe())));
        }
    }
    if let Some(stop) = &stop {
        let _ = writeln!(text, "The search ended because {stop}. The same command goes on from there.");
    }
    Ok(Findings { text, has_a_race: confirmed > 0, interrupted: matches!(stop, Some(Stop::Interrupted)) })
}

fn claim_folder(runner: &Runner, Request { target, seed, shard, .. }: &Request) -> Result<(), Stop> {
    let asked = format!("{:?}", (&runner.command, &runner.options, target.as_ref().map(|it| &it.id), seed, shard));
    // The command may hold a secret.
    let (asked, path) = (crate::util::digest::sha256_hex(asked), runner.out.join(REQUEST_FILE));
    match fs::read_to_string(&path) {
        Ok(earlier) if earlier == asked => Ok(()),
        Err(_) if !runner.folder(1).exists() => {
            fs::create_dir_all(&runner.out).and_then(|()| fs::write(&path, asked)).map_err(error_at(&runner.out))
        }
        _ => Err(Stop::Error(format!(
            "{} holds the runs of another command, failure, seed or shard. Choose another --out",
            runner.out.display()
        ))),
    }
}

/// Returns what to say of the race.
fn save(race: &Race, runner: &Runner, is_the_target: bool) -> Result<String, Stop> {
    let Race { plan, failure, sentence, failed, runs } = race;
    let name = match (race.is_confirmed(), is_the_target) {
        (true, true) => "plan.yaml".into(),
        (true, false) => format!("plan-{}.yaml", failure.id),
        (false, _) => format!("unconfirmed-{}.yaml", failure.id),
    };
    let (path, result) = (runner.out.join(name), format!("The failure ({}): {}", failure.id, failure.summary));
    fs::write(&path, plan.to_yaml(&[sentence, &result])).map_err(error_at(&path))?;
    let state = if race.is_confirmed() { "" } else { ", so it is not confirmed" };
    let lines = [
        sentence.clone(),
        result,
        format!("{} gave it in {failed} of {}{state}.", path.display(), count(*runs, "run")),
    ];
    Ok(lines.iter().fold("\n".to_owned(), |text, line| text + &printable(line) + "\n"))
}
