//! Parses files that are already on disk, and builds a diagnosed `Run` from their evidence.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Progress, RunError};
use crate::api::FlakeDiagnosis;
use crate::offline::attribute::{self, Baseline, Diagnosed, FailureDetails};
use crate::offline::parse::{self, Gap, Input, Job, LogEventKind, ParsedArtifacts, TestStatus, read_excerpts};
use crate::report::Report;
use crate::rules::RuleSet;
use crate::rules::investigation::Investigation;
use crate::util::tasks::now;
use crate::util::text::{KnownSecrets, count, list, sanitize};

/// The length at which the list of unreadable files in an error message is truncated.
const MAX_DETAIL_LENGTH: usize = 600;

/// A diagnosed test run.
#[derive(Debug)]
pub(crate) struct Run {
    pub report: Report,
    pub job: Job,
    /// The release of Cluster API that the run installed.
    pub release: Option<String>,
    /// The name and the result of every test that ran.
    pub tests: Vec<(String, TestStatus)>,
    pub(super) details: HashMap<String, FailureDetails>,
    pub(super) as_baseline: Option<Baseline>,
    files: Files,
    secrets: Vec<String>,
}

/// Where a run's files can be read again.
#[derive(Clone, Debug, Default)]
pub(super) struct Files {
    pub inputs: Arc<[Input]>,
    /// The run's folder among the inputs, if they hold several runs.
    pub folder: String,
}

impl Run {
    /// Diagnoses a run. Fails if no file was recognised, because an empty report would look like a healthy run.
    pub(super) fn from_evidence(
        name: &str,
        parsed: ParsedArtifacts,
        files: Files,
        rules: &Arc<RuleSet>,
    ) -> Result<Self, RunError> {
        if parsed.recognised_files == 0 {
            return Err(nothing_recognised(name, &parsed));
        }
        let mut job = parsed.job.clone();
        job.started = job.started.or_else(|| parsed.tests.iter().filter_map(|test| test.start).min());
        let release = installed_release(&parsed);
        let tests = parsed.tests.iter().map(|test| (test.name.clone(), test.status)).collect();
        let secrets = parsed.secrets.clone();
        let Diagnosed { report, details, as_baseline } = attribute::diagnose(parsed, rules);
        Ok(Self { report, job, release, tests, details, as_baseline, files, secrets })
    }

    /// Adds the lines around each line that the report cites, which the HTML page shows.
    pub fn add_excerpts(&mut self) {
        let Files { inputs, folder } = &self.files;
        self.report.excerpts =
            read_excerpts(inputs, folder, self.report.cited_lines(), &KnownSecrets::new(&self.secrets));
    }

    pub fn investigation_of(&self, diagnosis: &FlakeDiagnosis) -> Option<&Investigation> {
        self.details.get(diagnosis.name()).map(|details| &details.investigation)
    }

    /// Frees what only the page of a single run needs, so that many runs fit in memory.
    pub(super) fn drop_page_data(&mut self) {
        (self.files, self.secrets, self.report.chart) = Default::default();
    }
}

fn nothing_recognised(name: &str, parsed: &ParsedArtifacts) -> RunError {
    let gaps = [&parsed.unread_results[..], &parsed.gaps].concat();
    if gaps.is_empty() && parsed.files_with_text == 0 {
        return RunError::Empty(name.into());
    }
    let detail = if gaps.is_empty() {
        format!("{} read", count(parsed.files, "file"))
    } else {
        sanitize(&list(&gaps), MAX_DETAIL_LENGTH)
    };
    RunError::Unrecognised { name: name.into(), detail }
}

/// The release of Cluster API that was installed in the management cluster that all specs share.
fn installed_release(parsed: &ParsedArtifacts) -> Option<String> {
    for event in &parsed.log_events {
        // Upgrade specs install old releases into clusters of their own.
        if let LogEventKind::Installed(installed) = &event.kind
            && installed.is_of_cluster_api()
            && event.source.parsed_path.cluster_unless_shared().is_none()
        {
            return Some(installed.version.clone());
        }
    }
    None
}

/// Parses the files, and returns the folder and the evidence of each run among them.
///
/// `gaps` describes the files that could not be listed or downloaded. Parsing runs on other threads so that downloads continue.
pub(super) async fn read_evidence(
    inputs: Arc<[Input]>,
    gaps: Vec<Gap>,
    rules: Arc<RuleSet>,
    progress: &Progress,
) -> Result<Vec<(String, ParsedArtifacts)>, RunError> {
    let bar = progress.reading(inputs.len());
    let mut runs = tokio::task::spawn_blocking(move || parse::read(&inputs, &rules, now(), &|| bar.inc(1))).await??;
    // Each gap goes to the run in whose folder it is, or else to the first run.
    for gap in gaps {
        let index = runs.iter().position(|(folder, _)| gap.path.starts_with(&format!("{folder}/"))).unwrap_or(0);
        runs[index].1.add_gap(gap);
    }
    Ok(runs)
}
