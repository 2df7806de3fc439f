//! Reads from a job's log how the job ended. Its tests may all have passed, and a later command still have failed.

use std::sync::LazyLock;

use regex::Regex;

use crate::api::Link;
use crate::offline::parse::parsed::{LeftoverContainer, ParsedArtifacts, Source};
use crate::util::text::{pattern, sanitize};

const MAX_QUOTED: usize = 200;
const MAX_LEFTOVERS: usize = 100;
/// Cluster API's CI script prints this, and then `docker ps`.
const LEFTOVERS: &str = "ERROR: Found unexpected running containers:";
/// The last line of each job on GitHub Actions, whether or not it passed.
const END_OF_GITHUB_JOB: &str = "Cleaning up orphan processes";
/// In a log with no results, an error of make's ends the job only if it is among this many last lines.
const LAST_LINES: usize = 30;

/// Captures the name in a row of `docker ps`.
static CONTAINER_ROW: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[0-9a-f]{12}\s.*\s([\w.-]+)$"));
/// How Prow, GitHub Actions, Jenkins and GitLab say that a job failed. GitHub prints `##[error]` for a test's own annotations too.
static JOB_FAILED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r#"^\{"component":"entrypoint".*(?:did not finish before|received interrupt)"#,
        r"|^##\[error\](?:Process completed with exit code|The (?:operation was canceled|runner has received|action |job |process ))",
        r"|^Finished: (?:FAILURE|ABORTED|UNSTABLE)$|^ERROR: Job failed",
    ))
});
/// A script's or a runner's own words for a failure. A program's log entries do not count, since many are errors as it shuts down.
static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"^(?:(?i-u:error|fatal)\b|panic: |FAILED |##\[error\])|--- FAIL: |FAIL! -|"Action": ?"fail""#)
});

/// Whether the job failed, if its CI system says on this line how it ended.
pub(in crate::offline::parse) fn job_failed(line: &str) -> Option<bool> {
    match line.strip_prefix("+ EXIT_VALUE=") {
        Some(status) => Some(status.parse::<u8>().ok()? != 0),
        None if matches!(line, "Finished: SUCCESS" | "Job succeeded") => Some(false),
        None => JOB_FAILED.is_match(line).then_some(true),
    }
}

#[derive(Default)]
pub(super) struct JobLog {
    /// The CI system's record of a failure.
    failure: Option<Link>,
    /// The CI system has recorded a pass.
    has_passed: bool,
    has_ended_on_github: bool,
    /// Ginkgo's command says that one of its suites failed.
    ginkgo_failure: Option<Link>,
    /// The latest error of make or of a script, and the latest of GitHub's error annotations, with the numbers of their lines.
    last_error: Option<(usize, Link)>,
    last_annotation: Option<usize>,
    /// The latest line that is not a shell's trace.
    last_output: String,
    last_line: usize,
    is_listing_leftovers: bool,
    leftovers: Vec<LeftoverContainer>,
}

impl JobLog {
    pub fn read_line(&mut self, source: &Source, text: &str, number: usize, follows_results: bool) {
        let quoted = |text: &str| format!("\"{}\"", sanitize(text, MAX_QUOTED));
        let link = |what: &str| Link {
            message: format!("{what} {}", quoted(text)),
            log: Some(source.at(number)),
            ..Link::default()
        };
        self.last_line = number;
        if let Some(has_failed) = job_failed(text) {
            // The CI system's words are the same for any failure, so the line before them is what tells one from another.
            let what = if self.last_output.is_empty() {
                "The job ends with".into()
            } else {
                format!("After {}, the job ends with", quoted(&self.last_output))
            };
            self.failure = self.failure.take().or_else(|| has_failed.then(|| link(&what)));
            self.has_passed |= !has_failed;
        } else if text == END_OF_GITHUB_JOB {
            self.has_ended_on_github = true;
        } else if text == "Test Suite Failed" {
            self.ginkgo_failure = Some(link("Ginkgo ends with"));
        } else if text == LEFTOVERS {
            self.is_listing_leftovers = true;
        } else if self.is_listing_leftovers {
            let row = CONTAINER_ROW.captures(text).filter(|_| self.leftovers.len() < MAX_LEFTOVERS);
            self.is_listing_leftovers = row.is_some() || text.starts_with("CONTAINER ID");
            self.leftovers.extend(row.map(|row| LeftoverContainer { name: row[1].into(), log: source.at(number) }));
        } else if is_from_make(text) || text.starts_with("##[error]") || (follows_results && FAILURE.is_match(text)) {
            self.last_error = Some((number, link("The job prints")));
            self.last_annotation = self.last_annotation.max(text.starts_with("##[error]").then_some(number));
        }
        if !text.starts_with('+') {
            text.clone_into(&mut self.last_output);
        }
    }

    /// For lines that were not read, because none can say how the job ended.
    pub fn skip_to(&mut self, number: usize) {
        self.last_line = number;
        self.last_output.clear();
    }

    /// `last_result` is the last line of the log that gave a test's result.
    pub fn finish(self, last_result: Option<usize>, parsed: &mut ParsedArtifacts) {
        parsed.leftover_containers.extend(self.leftovers);
        // An action can fail a job with any annotation, and GitHub prints no other sign of that.
        let has_passed_on_github = self.has_ended_on_github && self.last_annotation <= last_result;
        if self.failure.is_none() && (self.has_passed || has_passed_on_github) {
            // The job's own status overrules its commands', because a script may expect one to fail, or try it again.
            parsed.run_failures.clear();
            parsed.unread_results.retain(|_| !self.has_passed);
            parsed.job_log_ends_in_a_pass = true;
            return;
        }
        let earliest =
            last_result.unwrap_or(if self.has_ended_on_github { 0 } else { self.last_line.saturating_sub(LAST_LINES) });
        let last_error = self.last_error.filter(|(line, _)| self.failure.is_none() && *line > earliest);
        parsed
            .run_failures
            .extend([self.ginkgo_failure, last_error.map(|(_, link)| link), self.failure].into_iter().flatten());
    }
}

fn is_from_make(line: &str) -> bool {
    line.starts_with("make") && line.contains(": *** ") && !line.ends_with("(ignored)")
}
