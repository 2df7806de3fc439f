//! Implements `repeat` and `reproduce`, the commands that run a command many times.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use jiff::SignedDuration;
use regex::Regex;
use tokio_util::sync::CancellationToken;

use super::options::{GuardOptions, PolicyOptions, load_plan};
use super::values::{TextOrJson, parse_duration};
use super::{CommandResult, exit_code, print, print_message, today};
use crate::cluster::Target;
use crate::offline::select::{Grouping, Reader};
use crate::offline::triage::Rate;
use crate::report::wants_colour;
use crate::series::{self, Request, Runner, Shard};
use crate::util::tasks::termination;

/// What a shell reports for a command that Ctrl-C ended.
const EXIT_INTERRUPTED: u8 = 130;

#[derive(Args, Debug)]
struct EachRun {
    /// Also treat the existing cluster in this kubeconfig as the command's own
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The e2e command and its arguments. Each run gets a folder of its own as $ARTIFACTS
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,

    #[command(flatten)]
    guards: GuardOptions,

    #[command(flatten)]
    policy: PolicyOptions,
}

#[derive(Args, Debug)]
pub(super) struct RepeatOptions {
    /// How many times to run the command
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,

    /// Apply this plan in every run
    #[arg(long, value_name = "PLAN")]
    perturb: Option<PathBuf>,

    /// How often it failed before, such as 1/30; the report then says how many passes show that this is gone
    #[arg(long, value_name = "FAILED/RUNS")]
    was: Option<Rate>,

    /// The folder for the runs; those that it already has are kept
    #[arg(long, value_name = "DIR", default_value = "deflake-repeat")]
    out: PathBuf,

    /// The report's format
    #[arg(short = 'o', long = "output", value_name = "FORMAT", value_enum, default_value_t)]
    format: TextOrJson,

    #[command(flatten)]
    each_run: EachRun,
}

#[derive(Args, Debug)]
pub(super) struct ReproduceOptions {
    /// The red run whose failure to bring about: a folder, an archive or a URL [default: hunt for any race]
    #[arg(long, value_name = "RUN")]
    like: Option<PathBuf>,

    /// Which of its failed tests, by a regular expression over their names
    #[arg(long, value_name = "REGEX", requires = "like")]
    test: Option<Regex>,

    /// How long this call may search. A run that is still going then is stopped, and may clean up
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "2h")]
    budget: SignedDuration,

    /// Decides the order among perturbations that are equally promising
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,

    /// Try only the I-th of N parts of the perturbations, counted from 1
    #[arg(long, value_name = "I/N", default_value = "1/1")]
    shard: Shard,

    /// The folder for the runs and the plan. A search that it already has is resumed
    #[arg(long, value_name = "DIR", default_value = "deflake-reproduce")]
    out: PathBuf,

    #[command(flatten)]
    each_run: EachRun,
}

impl EachRun {
    async fn into_runner(self, out: PathBuf) -> Result<Runner, Box<dyn std::error::Error>> {
        let Self { kubeconfig, command, guards, policy } = self;
        let rules = policy.rules.load()?;
        policy.check_causes(&rules)?;
        let mut options = policy.to_arguments();
        options.extend(guards.to_arguments());
        if let Some(path) = kubeconfig {
            Target { kubeconfig: Some(path.clone()), context: None }.connect().await?;
            options.extend(["--kubeconfig".into(), path.into()]);
        }
        let (interruption, signal) = (CancellationToken::new(), termination()?);
        let on_signal = interruption.clone();
        tokio::spawn(async move {
            signal.await;
            on_signal.cancel();
        });
        let reader = Reader::new(SignedDuration::ZERO, rules);
        let runner = Runner { command, options, out, reader, interruption, say: print_message };
        runner.check_command()?;
        Ok(runner)
    }
}

pub(super) async fn repeat(options: RepeatOptions) -> CommandResult {
    let RepeatOptions { runs, perturb, was, out, format, each_run } = options;
    let plan = perturb.as_deref().map(load_plan).transpose()?.unwrap_or_default();
    let runner = each_run.into_runner(out).await?;
    let summary = series::repeat(&runner, runs.into(), &plan, was, today()).await?;
    print(&match format {
        TextOrJson::Text => summary.to_text(wants_colour(&std::io::stdout())),
        TextOrJson::Json => serde_json::to_string_pretty(&summary)? + "\n",
    })?;
    print_message(&format!("the runs are in {}, for `deflake triage`", runner.out.display()));
    Ok(if summary.interrupted { ExitCode::from(EXIT_INTERRUPTED) } else { exit_code(summary.failed > 0) })
}

pub(super) async fn reproduce(options: ReproduceOptions) -> CommandResult {
    let ReproduceOptions { like, test, budget, seed, shard, out, each_run } = options;
    let runner = each_run.into_runner(out).await?;
    let mut target = None;
    if let Some(like) = like {
        let results = runner.reader.diagnose_runs(&[like], Grouping::Together).await;
        let [result] =
            <[_; 1]>::try_from(results).map_err(|runs| format!("--like takes one run, and this has {}", runs.len()))?;
        let found = series::Target::of(&result.run?, test.as_ref());
        target = Some(found.map_err(|problem| format!("--like {}: {problem}", result.name))?);
    }
    let is_a_hunt = target.is_none();
    let findings = series::reproduce(&runner, &Request { target, budget: budget.unsigned_abs(), seed, shard }).await?;
    print(&findings.text)?;
    Ok(if findings.interrupted {
        ExitCode::from(EXIT_INTERRUPTED)
    } else {
        exit_code(findings.has_a_race == is_a_hunt)
    })
}
