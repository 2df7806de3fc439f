//! Reads from a job's log how the job ended. Its tests may all have passed, and a later command still have failed.

use std::sync::LazyLock;

use regex::Regex;

use crate::api::Link;
use crate::facts::logs::failure_rank;
use crate::offline::parse::parsed::{LeftoverContainer, ParsedArtifacts, Source};
use crate::util::text::{pattern, sanitize};

const MAX_QUOTED: usize = 200;
const MAX_LEFTOVERS: usize = 100;
/// Cluster API's CI script prints this, and then `docker ps`.
const LEFTOVERS: &str = "ERROR: Found unexpected running containers:";
/// The last line of each job on GitHub Actions, whether or not it passed.
const END_OF_GITHUB_JOB: &str = "Cleaning up orphan processes";
/// Lines of this rank or a lower one say "error", "fatal" or "panic" in so many words.
const PLAIN_ERROR_RANK: usize = 1;

/// Captures the name in a row of `docker ps`.
static CONTAINER_ROW: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[0-9a-f]{12}\s.*\s([\w.-]+)$"));
/// GitHub prints `##[error]` for a test's own annotations too, so only the runner's words count.
static STEP_FAILED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^##\[error\](?:Process completed with exit code|The (?:operation was canceled|runner has received|action |job |process ))",
    )
});

/// The exit status of the job's command, if Prow's runner script or GitHub's runner gives it on this line.
pub(in crate::offline::parse) fn job_failed(line: &str) -> Option<bool> {
    match line.strip_prefix("+ EXIT_VALUE=") {
        Some(status) => Some(status.parse::<u8>().ok()? != 0),
        None => (line.starts_with("##[error]") && STEP_FAILED.is_match(line)).then_some(true),
    }
}

#[derive(Default)]
pub(super) struct JobLog {
    /// The CI system's record of a failure.
    failure: Option<Link>,
    /// The CI system has recorded the job's end.
    has_ended: bool,
    /// Ginkgo's command says that one of its suites failed.
    ginkgo_failure: Option<Link>,
    /// The latest error of make or of a script, with the number of its line.
    last_error: Option<(usize, Link)>,
    is_listing_leftovers: bool,
    leftovers: Vec<LeftoverContainer>,
}

impl JobLog {
    pub fn read_line(&mut self, source: &Source, line: &str, number: usize, follows_results: bool) {
        let link = |what: &str| Link {
            message: format!("{what} \"{}\"", sanitize(line, MAX_QUOTED)),
            log: Some(source.at(number)),
            ..Link::default()
        };
        if let Some(has_failed) = job_failed(line) {
            self.failure = self.failure.take().or_else(|| has_failed.then(|| link("The job ends with")));
            self.has_ended = true;
        } else if line == END_OF_GITHUB_JOB {
            self.has_ended = true;
        } else if line == "Test Suite Failed" {
            self.ginkgo_failure = Some(link("Ginkgo ends with"));
        } else if line == LEFTOVERS {
            self.is_listing_leftovers = true;
        } else if self.is_listing_leftovers {
            let row = CONTAINER_ROW.captures(line).filter(|_| self.leftovers.len() < MAX_LEFTOVERS);
            self.is_listing_leftovers = row.is_some() || line.is_empty() || line.starts_with("CONTAINER ID");
            self.leftovers.extend(row.map(|row| LeftoverContainer { name: row[1].into(), log: source.at(number) }));
        } else if follows_results && is_error(line) {
            self.last_error = Some((number, link("After its tests, the job prints")));
        }
    }

    /// `last_result` is the last line of the log that gave a test's result.
    pub fn finish(self, last_result: Option<usize>, parsed: &mut ParsedArtifacts) {
        parsed.leftover_containers.extend(self.leftovers);
        if self.has_ended && self.failure.is_none() {
            // The job's own status overrules its commands', because a script may expect one to fail, or try it again.
            parsed.run_failures.clear();
            parsed.unread_results.clear();
            parsed.job_log_ends_in_a_pass = true;
            return;
        }
        let after_the_tests = self.last_error.filter(|(line, _)| !self.has_ended && Some(*line) > last_result);
        parsed
            .run_failures
            .extend([self.ginkgo_failure, after_the_tests.map(|(_, link)| link), self.failure].into_iter().flatten());
    }
}

fn is_error(line: &str) -> bool {
    let is_from_make = line.starts_with("make") && line.contains(": *** ") && !line.ends_with("(ignored)");
    is_from_make
        || (!line.starts_with(char::is_whitespace) && failure_rank(line).is_some_and(|rank| rank <= PLAIN_ERROR_RANK))
}
