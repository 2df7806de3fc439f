//! Parses files that are already on disk, and builds a diagnosed `Run` from their evidence.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Progress, RunError};
use crate::offline::attribute;
use crate::offline::parse::{self, Input, LogEventKind, ParsedArtifacts};
use crate::report::Report;
use crate::rules::RuleSet;
use crate::util::tasks::now;
use crate::util::text::{count, list, sanitize};

/// The length at which the list of unreadable files in an error message is truncated.
const MAX_DETAIL_LENGTH: usize = 600;

/// A diagnosed test run.
#[derive(Debug)]
pub(crate) struct Run {
    pub report: Report,
    /// The name of the CI job.
    pub job: Option<String>,
    pub started: Option<Timestamp>,
    pub passed: Option<bool>,
    /// The release of Cluster API that the run installed.
    pub release: Option<String>,
}

impl Run {
    /// Diagnoses a run. Fails if no file was recognised, because an empty report would look like a healthy run.
    pub(super) fn from_evidence(name: &str, parsed: ParsedArtifacts, rules: &Arc<RuleSet>) -> Result<Self, RunError> {
        if parsed.recognised_files == 0 {
            return Err(nothing_recognised(name, &parsed));
        }
        let first_test_start = parsed.tests.iter().filter_map(|test| test.start).min();
        let has_passed = match parsed.job.passed {
            None if parsed.failed_outside_tests() => Some(false),
            job_result => job_result,
        };
        Ok(Self {
            job: parsed.job.name.clone(),
            started: parsed.job.started.or(first_test_start),
            passed: has_passed,
            release: installed_release(&parsed),
            report: attribute::diagnose(parsed, rules),
        })
    }
}

fn nothing_recognised(name: &str, parsed: &ParsedArtifacts) -> RunError {
    if parsed.gaps.is_empty() && parsed.files_with_text == 0 {
        return RunError::Empty(name.into());
    }
    let detail = if parsed.gaps.is_empty() {
        format!("{} read", count(parsed.files, "file"))
    } else {
        sanitize(&list(&parsed.gaps), MAX_DETAIL_LENGTH)
    };
    RunError::Unrecognised { name: name.into(), detail }
}

/// The release of Cluster API that was installed in the management cluster that all specs share.
fn installed_release(parsed: &ParsedArtifacts) -> Option<String> {
    for event in &parsed.log_events {
        // Upgrade specs install old releases into clusters of their own.
        if let LogEventKind::ReleaseInstalled(release) = &event.kind
            && event.source.parsed_path.cluster_unless_shared().is_none()
        {
            return Some(release.clone());
        }
    }
    None
}

/// Parses the files, and returns the folder and the evidence of each run among them.
///
/// `gaps` describes the files that could not be listed or downloaded. Parsing runs on other threads so that downloads continue.
pub(super) async fn read_evidence(
    inputs: Vec<Input>,
    gaps: Vec<String>,
    rules: Arc<RuleSet>,
    progress: &Progress,
) -> Result<Vec<(String, ParsedArtifacts)>, RunError> {
    let bar = progress.reading(inputs.len());
    let mut runs = tokio::task::spawn_blocking(move || parse::read(&inputs, &rules, now(), &|| bar.inc(1))).await??;
    // Each gap goes to the run whose folder it names, or else to the first run, ahead of the gaps that the parser found.
    for gap in gaps.into_iter().rev() {
        let index = runs.iter().position(|(folder, _)| gap.starts_with(&format!("{folder}/"))).unwrap_or(0);
        let (_, parsed) = &mut runs[index];
        parsed.gaps.insert(0, gap);
    }
    Ok(runs)
}
