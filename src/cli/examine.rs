//! `diagnose`, `report` and `triage`: the commands that print a report.

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use jiff::SignedDuration;

use super::options::{RulesFile, TargetOptions};
use super::print;
use super::values::parse_duration;
use crate::cluster::Target;
use crate::controller::publish::{load_coverage, load_diagnoses};
use crate::offline::select::{Gathered, Grouping, Progress, gather, missing};
use crate::offline::triage::{self, Release, Triage};
use crate::report::{FailOn, Format, Report, fails, wants_colour};

type Outcome = Result<ExitCode, Box<dyn Error>>;

#[derive(Args, Debug)]
pub(super) struct Output {
    /// The report's format
    #[arg(short = 'o', long = "output", value_name = "FORMAT", value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    fail_on: FailOnOptions,
}

#[derive(Args, Debug)]
struct FailOnOptions {
    /// Exit with 1 if a diagnosis in the report has one of these origins, separated by commas
    #[arg(long, value_name = "LIST", value_enum, value_delimiter = ',', ignore_case = true)]
    fail_on: Vec<FailOn>,
}

#[derive(Args, Debug)]
struct InputOptions {
    /// With a job's address, how far back to look for runs
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "7d")]
    since: SignedDuration,

    #[command(flatten)]
    rules: RulesFile,
}

#[derive(Args, Debug)]
pub(super) struct Diagnose {
    /// A folder, archive or file; a Prow, gcsweb, storage or gs:// address; or - for standard input
    #[arg(value_name = "PATH|URL|-", conflicts_with_all = ["kubeconfig", "context"])]
    inputs: Vec<PathBuf>,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    input: InputOptions,

    #[command(flatten)]
    target: TargetOptions,
}

#[derive(Args, Debug)]
pub(super) struct TriageOptions {
    /// A run's folder or archive, a folder of runs, or the address of a run or a job
    #[arg(value_name = "PATH|URL", required = true)]
    inputs: Vec<PathBuf>,

    /// The report's format; issue drafts one for each group
    #[arg(short = 'o', long = "output", value_name = "FORMAT", value_enum, default_value_t)]
    format: triage::Format,

    /// The release of Cluster API in runs that do not show theirs
    #[arg(long, value_name = "VERSION")]
    tested: Option<Release>,

    #[command(flatten)]
    fail_on: FailOnOptions,

    #[command(flatten)]
    input: InputOptions,
}

impl FailOnOptions {
    /// A mistyped path, or a run that could not be read, must not pass for a run with no faults.
    fn doubt(&self, inputs: &[PathBuf], gathered: &[Gathered]) -> Result<(), String> {
        let missing = missing(inputs).map(|path| format!("{}, which does not exist", path.display()));
        let unread =
            || gathered.iter().find(|it| it.run.is_err()).map(|it| format!("{}, which could not be read", it.name));
        match missing.or_else(unread).filter(|_| !self.fail_on.is_empty()) {
            Some(what) => Err(format!("--fail-on cannot vouch for {what}")),
            None => Ok(()),
        }
    }
}

impl Output {
    fn print(&self, report: &Report) -> Outcome {
        print(&report.render_with(self.format, wants_colour(&std::io::stdout()))?)?;
        Ok(ExitCode::from(u8::from(fails(&report.items, &self.fail_on.fail_on))))
    }
}

pub(super) async fn report(target: Target, output: Output) -> Outcome {
    let client = target.connect().await?;
    let (diagnoses, coverage) = tokio::join!(load_diagnoses(&client), load_coverage(&client));
    output.print(&Report::new(diagnoses?, coverage))
}

pub(super) async fn diagnose(Diagnose { inputs, output, input, target }: Diagnose) -> Outcome {
    let rules = input.rules.load()?;
    if inputs.is_empty() {
        let hint =
            |error| format!("{error} To read a run's artifacts instead, name their folder, or - for standard input.");
        return output
            .print(&crate::controller::scan_once(target.target().connect().await.map_err(hint)?, rules).await?);
    }
    let mut gathered = gather(&inputs, input.since, Grouping::Pooled, &rules, &Progress::default()).await;
    let doubt = output.fail_on.doubt(&inputs, &gathered);
    let report = if gathered.len() == 1 || gathered.iter().all(|run| run.run.is_err()) {
        gathered.swap_remove(0).run?.report
    } else {
        Report::of_runs(
            gathered.into_iter().map(|it| (it.name, it.run.map(|run| run.report).map_err(|error| error.to_string()))),
        )
    };
    let status = output.print(&report)?;
    Ok(doubt.map(|()| status)?)
}

pub(super) async fn triage(TriageOptions { inputs, format, tested, fail_on, input }: TriageOptions) -> Outcome {
    let rules = input.rules.load()?;
    let gathered = gather(&inputs, input.since, Grouping::Apart, &rules, &Progress::default()).await;
    let doubt = fail_on.doubt(&inputs, &gathered);
    let triage = Triage::new(gathered, tested);
    if let Some(reasons) = triage.error_if_all_unreadable() {
        return Err(reasons.into());
    }
    print(&triage.render(format, wants_colour(&std::io::stdout()))?)?;
    doubt?;
    Ok(ExitCode::from(u8::from(fails(triage.examples(), &fail_on.fail_on))))
}
