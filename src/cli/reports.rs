//! Implements `diagnose`, `report` and `triage`, the commands that print a report.

use std::path::PathBuf;

use clap::Args;
use jiff::SignedDuration;
use regex::Regex;

use super::options::{RulesFile, TargetOptions};
use super::values::parse_duration;
use super::{CommandResult, exit_code, print, print_message, today};
use crate::cluster::Target;
use crate::controller::publish::{load_coverage, load_diagnoses};
use crate::controller::scan_once;
use crate::offline::parse::read_text_file;
use crate::offline::select::{Grouping, Reader, Run, RunResult, first_missing_path, mark_what_is_new};
use crate::offline::triage::{self, Release, Triage};
use crate::report::known::{KnownFailures, MAX_KNOWN_FILE};
use crate::report::{FailOn, Format, MAX_GAP_LENGTH, Report, wants_colour};
use crate::rules::RuleSet;
use crate::util::text::sanitize;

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
    /// Exit with 1 if a diagnosis has or may have one of these origins, separated by commas, or if results could not be read
    #[arg(long, value_name = "LIST", value_enum, value_delimiter = ',', ignore_case = true)]
    fail_on: Vec<FailOn>,

    /// A YAML file of failures that are already filed, which are shown with their URL and do not trip --fail-on
    #[arg(long, value_name = "FILE")]
    known: Option<PathBuf>,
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

    /// Compare with this run, or the runs in this folder or job: say which failures are new, and rank what green runs also log lower (repeatable)
    #[arg(long, value_name = "PATH|URL", requires = "inputs")]
    baseline: Vec<PathBuf>,

    /// Show only the failed tests whose names match; the verdict and --fail-on still cover the whole run
    #[arg(long, value_name = "REGEX", requires = "inputs")]
    test: Option<Regex>,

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

    /// Show only the group with this ID
    #[arg(long, value_name = "ID")]
    group: Option<String>,

    /// The Cluster API release to assume for runs whose artifacts do not name one
    #[arg(long, value_name = "VERSION")]
    tested: Option<Release>,

    #[command(flatten)]
    fail_on: FailOnOptions,

    #[command(flatten)]
    input: InputOptions,
}

impl FailOnOptions {
    /// Without `rules`, any name may be a cause, because a controller may have stored diagnoses from a rule file of its own.
    fn load_known(&self, rules: Option<&RuleSet>) -> Result<KnownFailures, String> {
        let Some(path) = &self.known else { return Ok(KnownFailures::default()) };
        let name = path.display();
        let text = read_text_file(path, MAX_KNOWN_FILE).map_err(|error| format!("cannot read {name}: {error}"))?;
        let is_cause = |cause: &str| rules.is_none_or(|rules| rules.cause_named(cause).is_some());
        let known = KnownFailures::parse(&text, today(), &is_cause).map_err(|error| format!("{name}, line {error}"))?;
        for warning in &known.warnings {
            print_message(&format!("{name}, line {warning}"));
        }
        Ok(known)
    }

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
}

impl OutputOptions {
    /// Prints the report, and returns the exit code that `--fail-on` asks for.
    fn print(&self, mut report: Report, known: &KnownFailures, test: Option<&Regex>) -> CommandResult {
        known.mark(&mut report.items);
        let has_tripped = report.trips(&self.fail_on.fail_on);
        if test.is_some_and(|test| !report.keep_tests(|name| test.is_match(name))) {
            return Err("no failed test matches --test".into());
        }
        print(&report.render_with(self.format, wants_colour(&std::io::stdout()))?)?;
        Ok(exit_code(has_tripped))
    }
}

fn readable_runs(results: &mut [RunResult]) -> impl Iterator<Item = &mut Run> {
    results.iter_mut().flat_map(|result| &mut result.run)
}

pub(super) async fn report(target: Target, output: OutputOptions) -> CommandResult {
    let known = output.fail_on.load_known(None)?;
    let client = target.connect().await?;
    let (diagnoses, coverage) = tokio::join!(load_diagnoses(&client), load_coverage(&client));
    output.print(Report::new(diagnoses?, coverage), &known, None)
}

pub(super) async fn diagnose(options: DiagnoseOptions) -> CommandResult {
    let DiagnoseOptions { inputs, baseline, test, output, input, target } = options;
    let rules = input.rules.load()?;
    let known = output.fail_on.load_known(Some(&rules))?;
    if inputs.is_empty() {
        let client = target.target().connect().await.map_err(|error| {
            format!("{error} To read a run's artifacts instead, name their folder, or - for standard input.")
        })?;
        return output.print(scan_once(client, rules).await?, &known, None);
    }
    if let Some(path) = first_missing_path(&baseline) {
        return Err(format!("--baseline: {} does not exist", path.display()).into());
    }

    let mut reader = Reader::new(input.since, rules);
    reader.skips_passed_tests = !matches!(output.format, Format::Html);
    let mut results = reader.diagnose_runs(&inputs, Grouping::Together).await;
    reader.skips_passed_tests = false;
    let baseline_gaps =
        if baseline.is_empty() { Vec::new() } else { compare_with(&baseline, &reader, &mut results).await };
    if matches!(output.format, Format::Html) {
        readable_runs(&mut results).for_each(Run::add_excerpts);
    }
    let all_inputs_read = output.fail_on.check_all_inputs_read(&inputs, &results);
    let mut report = if results.len() == 1 || results.iter().all(|result| result.run.is_err()) {
        // If no run could be read, the first run's error becomes the command's error.
        results.swap_remove(0).run?.report
    } else {
        combined_report(results)
    };
    if let Some(coverage) = &mut report.coverage {
        coverage.gaps.extend(baseline_gaps.iter().map(|gap| sanitize(&format!("--baseline: {gap}"), MAX_GAP_LENGTH)));
    }
    // The report on the readable runs is printed even if the command then fails.
    let exit_code = output.print(report, &known, test.as_ref())?;
    all_inputs_read?;
    Ok(exit_code)
}

/// Compares the results with the runs that the arguments name. Returns what kept any of those from being used.
async fn compare_with(arguments: &[PathBuf], reader: &Reader, results: &mut [RunResult]) -> Vec<String> {
    let mut others = reader.diagnose_runs(arguments, Grouping::Separate).await;
    let (baseline, mut gaps) = reader.baseline(others.iter()).await;
    gaps.extend(others.iter().filter_map(|other| other.run.as_ref().err()).map(ToString::to_string));
    reader.compare(results, &baseline);
    // The green runs change which error is the reason, and so its ID, in the red ones too.
    reader.compare(&mut others, &baseline);
    mark_what_is_new(results, &others);
    gaps
}

fn combined_report(results: Vec<RunResult>) -> Report {
    Report::combine_runs(results.into_iter().map(|RunResult { name, run, .. }| match run {
        Ok(run) => (name, Ok(run.report)),
        Err(error) => (name, Err(error.to_string())),
    }))
}

pub(super) async fn triage(options: TriageOptions) -> CommandResult {
    let TriageOptions { inputs, format, group, tested, fail_on, input } = options;
    let rules = input.rules.load()?;
    let known = fail_on.load_known(Some(&rules))?;
    let reader = Reader::new(input.since, rules);
    let mut results = reader.diagnose_runs(&inputs, Grouping::Separate).await;
    if readable_runs(&mut results).any(|run| !run.report.items.is_empty()) {
        // A folder of logs with no test results shows no fault, but is not known to be from a green run either.
        let has_results = |result: &&RunResult| result.run.as_ref().is_ok_and(|run| !run.tests.is_empty());
        let (baseline, errors) = reader.baseline(results.iter().filter(has_results)).await;
        for error in errors {
            print_message(&format!("the logs of a green run are missing from the baseline: {error}"));
        }
        reader.compare(&mut results, &baseline);
    }
    for run in readable_runs(&mut results) {
        known.mark(&mut run.report.items);
    }
    let all_inputs_read = fail_on.check_all_inputs_read(&inputs, &results);
    let has_tripped = readable_runs(&mut results).any(|run| run.report.trips(&fail_on.fail_on));
    let mut triage = Triage::new(results, tested, today());
    if let Some(reasons) = triage.error_if_all_unreadable() {
        return Err(reasons.into());
    }
    if let Some(id) = group.filter(|id| !triage.keep_group(id)) {
        return Err(format!("these runs have no group {id:?}; without --group, triage lists the IDs").into());
    }
    print(&triage.render(format, wants_colour(&std::io::stdout()))?)?;
    all_inputs_read?;
    Ok(exit_code(has_tripped))
}
