//! `deflake repeat`: runs a command a number of times, groups the failures, and says what the passes show.

use std::fmt::Write;
use std::time::Duration;

use jiff::SignedDuration;
use jiff::civil::Date;
use serde::Serialize;

use super::trial::Trial;
use super::{Runner, Stop};
use crate::offline::triage::{Group, Rate, Triage, highest_plausible_rate};
use crate::plan::Plan;
use crate::report::text::{PLAIN, STRONG, Terminal};
use crate::util::text::count;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Repetition {
    pub runs: usize,
    pub failed: usize,
    groups: Vec<Group>,
    /// How many passes in a row would show that the rate of `--was` is gone.
    runs_needed: Option<usize>,
    /// The passes in which some perturbation never fired, and which so say nothing of the race.
    passed_unperturbed: usize,
    /// The failures that came of a perturbation outlasting a wait.
    outlasted: usize,
    /// A signal ended the series early.
    pub interrupted: bool,
    #[serde(skip)]
    was: Option<Rate>,
}

pub(crate) async fn repeat(
    runner: &Runner,
    runs: usize,
    plan: &Plan,
    was: Option<Rate>,
    today: Date,
) -> Result<Repetition, Stop> {
    let mut summary = Repetition { was, runs_needed: was.map(Rate::passes_needed), ..Repetition::default() };
    let (mut results, mut spent) = (Vec::new(), Duration::ZERO);
    // The runs of an earlier call stay as they are.
    for number in (1..).filter(|number| !runner.folder(*number).exists()).take(runs) {
        let record = match runner.run(number, plan, false, Duration::MAX).await {
            Err(Stop::Interrupted) => {
                summary.interrupted = true;
                break;
            }
            outcome => outcome?,
        };
        let mut result = runner.diagnose(number, true).await;
        let trial = Trial::of(plan, &record, &result);
        summary.runs += 1;
        summary.failed += usize::from(trial.has_failed);
        summary.outlasted += usize::from(trial.failures.iter().any(|failure| failure.is_outlasted));
        summary.passed_unperturbed += usize::from(!trial.has_failed && trial.firings.contains(&None));
        spent += record.took;
        let left = spent.as_secs() * (runs - summary.runs) as u64 / summary.runs as u64;
        let left = SignedDuration::from_secs(left.cast_signed());
        (runner.say)(&format!("run {} of {runs}, with about {left:#} left, {}", summary.runs, trial.describe()));
        result.drop_page_data();
        results.push(result);
    }
    summary.groups = Triage::new(results, None, today).into_groups();
    Ok(summary)
}

impl Repetition {
    pub fn to_text(&self, colour: bool) -> String {
        let mut terminal = Terminal::new(colour);
        terminal.line(&[(STRONG, &format!("{} of {} failed", self.failed, count(self.runs, "run")))]);
        for group in &self.groups {
            terminal.line(&[(PLAIN, "  "), (PLAIN, &group.index_line())]);
        }
        for sentence in self.conclusions() {
            terminal.line(&[(PLAIN, &sentence)]);
        }
        terminal.text
    }

    fn conclusions(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if self.interrupted {
            sentences.push("A signal ended the series early. The run that it cut short is not counted.".into());
        }
        if self.outlasted > 0 {
            let runs = count(self.outlasted, "run");
            sentences.push(format!(
                "In {runs} a perturbation lasted for longer than the test would wait, which shows no race."
            ));
        }
        if self.passed_unperturbed > 0 {
            let runs = count(self.passed_unperturbed, "passing run");
            sentences.push(format!("In {runs} a perturbation never fired, so those show nothing about the plan."));
        }
        let passes = self.runs - self.failed - self.passed_unperturbed;
        match self.was {
            Some(was) if self.failed > 0 => {
                let needed = count(was.passes_needed(), "pass");
                sentences.push(format!(
                    "Showing that a rate of {was} is gone takes {needed} in a row, and a run has failed."
                ));
            }
            Some(was) if passes >= was.passes_needed() => {
                sentences.push(format!("That shows, with 95% confidence, that the rate of {was} is gone."));
            }
            Some(was) => {
                let mut sentence = format!("That does not yet show that the rate of {was} is gone: it takes ");
                let _ = write!(
                    sentence,
                    "{} in a row, so {} more.",
                    count(was.passes_needed(), "pass"),
                    was.passes_needed() - passes
                );
                sentences.push(sentence);
            }
            None if self.failed == 0 && passes > 0 => sentences.push(format!(
                "A flake that fails up to {:.0}% of runs could still have passed {}. Give the earlier rate with --was.",
                (highest_plausible_rate(passes) * 100.0).ceil(),
                count(passes, "time")
            )),
            None => {}
        }
        sentences
    }
}
