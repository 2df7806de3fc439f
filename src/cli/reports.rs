//! Implements `diagnose`, `report` and `triage`, the commands that print a report.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use jiff::SignedDuration;

use super::options::{RulesFile, TargetOptions};
use super::values::parse_duration;
use super::{CommandResult, EXIT_CHECK_FAILED, print};
use crate::api::FlakeDiagnosis;
use crate::cluster::Target;
use crate::controller::publish::{load_coverage, load_diagnoses};
use crate::controller::scan_once;
use crate::offline::select::{Grouping, Progress, RunResult, diagnose_runs, first_missing_path};
use crate::offline::triage::{self, Release, Triage};
use crate::report::{FailOn, Format, Report, matches_fail_on, wants_colour};

#[derive(Args, Debug)]
pub(super) struct OutputOptions {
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
    /// How far back to look for runs when the input is the URL of a Prow job
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "7d")]
    since: SignedDuration,

    #[command(flatten)]
    rules: RulesFile,
}

#[derive(Args, Debug)]
pub(super) struct DiagnoseOptions {
    /// A folder, archive or file; a Prow, gcsweb, storage or gs:// URL; or - for standard input
    #[arg(value_name = "PATH|URL|-", conflicts_with_all = ["kubeconfig", "context"])]
    inputs: Vec<PathBuf>,

    #[command(flatten)]
    output: OutputOptions,

    #[command(flatten)]
    input: InputOptions,

    #[command(flatten)]
    target: TargetOptions,
}

#[derive(Args, Debug)]
pub(super) struct TriageOptions {
    /// A run's folder or archive, a folder of runs, or the URL of a run or a job
    #[arg(value_name = "PATH|URL", required = true)]
    inputs: Vec<PathBuf>,

    /// The report's format; "issue" drafts a GitHub issue for each group of failures
    #[arg(short = 'o', long = "output", value_name = "FORMAT", value_enum, default_value_t)]
    format: triage::Format,

    /// The Cluster API release to assume for runs whose artifacts do not name one
    #[arg(long, value_name = "VERSION")]
    tested: Option<Release>,

    #[command(flatten)]
    fail_on: FailOnOptions,

    #[command(flatten)]
    input: InputOptions,
}

impl FailOnOptions {
    /// Fails if `--fail-on` is set and an input was not read, so that a mistyped path cannot pass for a run with no faults.
    fn check_all_inputs_read(&self, inputs: &[PathBuf], results: &[RunResult]) -> Result<(), String> {
        if self.fail_on.is_empty() {
            return Ok(());
        }
        if let Some(path) = first_missing_path(inputs) {
            return Err(format!("--fail-on cannot check {}, which does not exist", path.display()));
        }
        if let Some(unreadable) = results.iter().find(|result| result.run.is_err()) {
            return Err(format!("--fail-on cannot check {}, which could not be read", unreadable.name));
        }
        Ok(())
    }

    fn exit_code<'a>(&self, diagnoses: impl IntoIterator<Item = &'a FlakeDiagnosis>) -> ExitCode {
        if matches_fail_on(diagnoses, &self.fail_on) { ExitCode::from(EXIT_CHECK_FAILED) } else { ExitCode::SUCCESS }
    }
}

impl OutputOptions {
    /// Prints the report, and returns the exit code that `--fail-on` asks for.
    fn print(&self, report: &Report) -> CommandResult {
        print(&report.render_with(self.format, wants_colour(&std::io::stdout()))?)?;
        Ok(self.fail_on.exit_code(&report.items))
    }
}

pub(super) async fn report(target: Target, output: OutputOptions) -> CommandResult {
    let client = target.connect().await?;
    let (diagnoses, coverage) = tokio::join!(load_diagnoses(&client), load_coverage(&client));
    output.print(&Report::new(diagnoses?, coverage))
}

pub(super) async fn diagnose(options: DiagnoseOptions) -> CommandResult {
    let DiagnoseOptions { inputs, output, input, target } = options;
    let rules = input.rules.load()?;
    if inputs.is_empty() {
        let client = target.target().connect().await.map_err(|error| {
            format!("{error} To read a run's artifacts instead, name their folder, or - for standard input.")
        })?;
        return output.print(&scan_once(client, rules).await?);
    }

    let mut results = diagnose_runs(&inputs, input.since, Grouping::Together, &rules, &Progress::default()).await;
    let all_inputs_read = output.fail_on.check_all_inputs_read(&inputs, &results);
    let report = if results.len() == 1 || results.iter().all(|result| result.run.is_err()) {
        // If no run could be read, the first run's error becomes the command's error.
        results.swap_remove(0).run?.report
    } else {
        combined_report(results)
    };
    // The report on the readable runs is printed even if the command then fails.
    let exit_code = output.print(&report)?;
    all_inputs_read?;
    Ok(exit_code)
}

fn combined_report(results: Vec<RunResult>) -> Report {
    Report::combine_runs(results.into_iter().map(|RunResult { name, run, .. }| match run {
        Ok(run) => (name, Ok(run.report)),
        Err(error) => (name, Err(error.to_string())),
    }))
}

pub(super) async fn triage(options: TriageOptions) -> CommandResult {
    let TriageOptions { inputs, format, tested, fail_on, input } = options;
    let rules = input.rules.load()?;
    let results = diagnose_runs(&inputs, input.since, Grouping::Separate, &rules, &Progress::default()).await;
    let all_inputs_read = fail_on.check_all_inputs_read(&inputs, &results);
    let triage = Triage::new(results, tested);
    if let Some(reasons) = triage.error_if_all_unreadable() {
        return Err(reasons.into());
    }
    print(&triage.render(format, wants_colour(&std::io::stdout()))?)?;
    all_inputs_read?;
    Ok(fail_on.exit_code(triage.examples()))
}
