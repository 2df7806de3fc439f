//! One test's result, and its first failure.

use jiff::Timestamp;

use crate::api::{Link, LogRef};
use crate::facts::logs::{ErrorLog, template};
use crate::offline::parse::parsed::{MatchSpan, ParsedArtifacts};

/// kuttl and Chainsaw print each test as a subtest of their own.
pub(super) const SUBTESTS_OF_RUNNERS: [&str; 2] = ["kuttl/harness/", "chainsaw/"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TestStatus {
    Passed,
    Failed,
    /// The test failed, and then passed on retry.
    Flaky,
    /// Another test's failure stopped this test.
    Interrupted,
}

#[derive(Debug)]
pub(crate) struct Test {
    /// Empty for a test that passed, and that its runner only counts.
    pub name: String,
    pub status: TestStatus,
    /// Each word in the test's output that could be the name of an object, sorted.
    pub words: Vec<Box<str>>,
    pub start: Option<Timestamp>,
    /// The last timestamp in the test's output.
    pub end: Option<Timestamp>,
    pub failure: Option<Failure>,
    /// The steps that the test printed with their times, in order.
    pub steps: Vec<TestStep>,
    /// It is a Go test that runs a whole Ginkgo suite.
    pub runs_a_suite: bool,
    /// A spec ran it, so it says nothing of how the suite as a whole went.
    pub was_run_by_a_spec: bool,
}

/// A `STEP:` line of Ginkgo's.
#[derive(Debug)]
pub(crate) struct TestStep {
    pub text: String,
    pub start: Timestamp,
}

impl Test {
    /// A test of which nothing else is known.
    pub fn named(name: &str, status: TestStatus) -> Self {
        Self {
            name: name.into(),
            status,
            words: Vec::new(),
            start: None,
            end: None,
            failure: None,
            steps: Vec::new(),
            runs_a_suite: false,
            was_run_by_a_spec: false,
        }
    }

    /// Whether the two failed in the same words, apart from names and numbers.
    pub(super) fn has_same_message(&self, other: &Self) -> bool {
        let words = |test: &Self| test.failure.as_ref().map(|failure| template(&failure.message));
        words(self) == words(other)
    }

    /// Whether two reports that word this test's failure differently show that it is the same one.
    pub(super) fn failed_in_the_same_place(&self, other: &Self) -> bool {
        let Some((own, theirs)) = self.failure.as_ref().zip(other.failure.as_ref()) else { return false };
        let agree = |a: Option<&str>, b: Option<&str>| a.zip(b).map(|(a, b)| a.ends_with(b) || b.ends_with(a));
        let by_place = agree(own.location.as_deref(), theirs.location.as_deref())
            .or(agree(own.step.as_deref(), theirs.step.as_deref()));
        // Go tests of one name are common in different packages, whereas the name of a spec or of a package is its own.
        by_place.unwrap_or_else(|| {
            other.name.starts_with('[')
                || SUBTESTS_OF_RUNNERS.iter().any(|start| other.name.starts_with(start))
                || own.message.contains(&theirs.message)
                || theirs.message.contains(&own.message)
        })
    }

    pub(super) fn is_same_failure(&self, other: &Self) -> bool {
        self.name == other.name && self.has_same_message(other)
    }

    /// Each step and its end, which is when the next one begins, the test fails, or the test ends.
    pub fn steps_with_ends(&self) -> impl Iterator<Item = (&TestStep, Timestamp)> {
        let failed = self.failure.as_ref().and_then(|failure| failure.time);
        let next_starts = self.steps.iter().skip(1).map(|next| Some(next.start)).chain([self.end]);
        self.steps.iter().zip(next_starts).map(move |(step, next)| {
            let end = next.into_iter().chain(failed.filter(|failed| *failed > step.start)).min();
            (step, end.unwrap_or(step.start))
        })
    }

    /// Each word of the output, and each of its prefixes that ends before a hyphen, because objects are named after their cluster.
    pub fn possible_object_names(&self) -> impl Iterator<Item = &str> {
        self.words.iter().flat_map(|word| word.match_indices('-').map(|(dash, _)| &word[..dash]).chain([&**word]))
    }

    /// Whether what the suite printed is this test's alone: it is the only test, or it sets up or cleans up the suite.
    pub fn owns_suite_output(&self, parsed: &ParsedArtifacts) -> bool {
        parsed.tests.len() == 1 || is_suite_node(&self.name)
    }
}

/// Whether the name is that of a suite's set-up or clean-up, such as `[SynchronizedBeforeSuite]`. Ginkgo calls these blocks nodes,
/// and lists them among the tests.
pub(crate) fn is_suite_node(name: &str) -> bool {
    name.starts_with('[') && name.split(']').next().is_some_and(|node| node.contains("Suite"))
}

/// A test's first failure.
#[derive(Debug)]
pub(crate) struct Failure {
    pub message: String,
    /// The error that a call returned, if the message has one.
    pub error: Option<String>,
    /// The assertion's place in the source, as `PATH:LINE`.
    pub location: Option<String>,
    pub log: LogRef,
    pub time: Option<Timestamp>,
    /// When the step that failed began.
    pub step_started: Option<Timestamp>,
    /// What the test printed as it began that step.
    pub step: Option<String>,
    /// The machines whose containers had stopped when the suite tried to collect their logs.
    pub stopped_containers: ErrorLog,
    /// The log patterns that match the failure message.
    pub match_spans: Vec<MatchSpan>,
    /// The log patterns that match what the test printed before it failed.
    pub matches_before: Vec<MatchSpan>,
    /// The failures that followed, most often in the clean-up.
    pub later_failures: Vec<String>,
    /// The failures of the conformance tests that this test ran.
    pub inner_failures: Vec<Link>,
    /// The runner does not mark which of the test's messages failed it, and `message` is one of several.
    pub may_have_another_reason: bool,
}
