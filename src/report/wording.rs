//! The sentences that every format for people shares. They hold foreign text, which each format escapes in its own way.

use super::Report;
use crate::api::{FlakeDiagnosis, Link, REMEDIATING, Reference, TestOutcome};
use crate::util::text::{count, list};

const SHOWN_CANDIDATES: usize = 12;
const SHOWN_GAPS: usize = 20;

/// One labelled line under a diagnosis.
pub(crate) struct Field {
    pub label: &'static str,
    pub text: String,
    /// What the text refers to, if it is safe to link to.
    pub url: Option<String>,
}

impl Report {
    pub(super) fn verdict(&self) -> String {
        let active = self.items.iter().filter(|item| item.status().is_active()).count();
        let Some(read) = self.coverage.as_ref().and_then(|coverage| coverage.artifacts.as_ref()) else {
            let status = self.coverage.as_ref().and_then(|coverage| coverage.command_status);
            let diagnoses = format!("{}, {active} active", count(self.items.len(), "diagnosis"));
            return match (status.filter(|status| *status != 0), self.items.is_empty()) {
                (None, true) => "No diagnoses".into(),
                (None, false) => diagnoses,
                (Some(status), true) => format!(
                    "The command failed with status {status}, and deflake saw no cause. Run `deflake diagnose` on its artifacts."
                ),
                (Some(status), false) => format!("The command failed with status {status}: {diagnoses}"),
            };
        };
        let flaky = match read.tests_flaky {
            0 => String::new(),
            number => format!("; {number} passed only when run again"),
        };
        let tests = count(read.tests(), "test");
        match (read.tests(), read.tests_failed, self.items.len()) {
            (0, _, 0) => "No diagnoses".into(),
            (0, _, number) => format!("{}: {}", count(number, "diagnosis"), self.causes(|_| true)),
            (_, 0, _) if read.runs_failed_outside_tests > 0 => {
                format!("The run failed outside its {tests}: {}", self.causes(|_| true))
            }
            (_, 0, 0) => format!("No diagnoses, and none of {tests} failed"),
            (_, 0, _) => format!("None of {tests} failed{flaky}: {}", self.causes(|_| true)),
            (_, failed, _) => {
                format!("{failed} of {tests} failed: {}{flaky}", self.causes(|item| !item.status().tests.is_empty()))
            }
        }
    }

    fn causes(&self, wanted: fn(&FlakeDiagnosis) -> bool) -> String {
        let mut causes: Vec<&str> = Vec::new();
        for item in self.items.iter().filter(|item| wanted(item)) {
            causes.extend(Some(item.spec.cause.as_str()).filter(|cause| !causes.contains(cause)));
        }
        list(causes)
    }

    pub(super) fn coverage_line(&self) -> String {
        let Some(coverage) = &self.coverage else {
            return "Coverage: unknown. No controller has recorded any, or you may not list ConfigMaps.".into();
        };
        format!("Coverage: {coverage}{}", coverage.as_of.map(|time| format!(" (as of {time:.0})")).unwrap_or_default())
    }

    pub(super) fn prevented(&self) -> &[String] {
        self.coverage.as_ref().map_or(&[], |coverage| &coverage.prevented)
    }

    pub(super) fn gaps(&self) -> Vec<String> {
        let gaps = self.coverage.as_ref().map_or(&[][..], |coverage| &coverage.gaps);
        let more = gaps.len().checked_sub(SHOWN_GAPS).filter(|more| *more > 0);
        gaps.iter().take(SHOWN_GAPS).cloned().chain(more.map(|more| format!("{more} more are in -o json"))).collect()
    }

    pub(super) fn fields(&self, item: &FlakeDiagnosis) -> Vec<Field> {
        let (status, mut fields) = (item.status(), Vec::new());
        let mut add =
            |label, text: String| fields.extend((!text.is_empty()).then_some(Field { label, text, url: None }));
        let mut candidates = status.candidates.iter().take(SHOWN_CANDIDATES).cloned().collect::<Vec<_>>();
        candidates
            .extend(status.candidates.len().checked_sub(SHOWN_CANDIDATES + 1).map(|more| format!("{} more", more + 1)));
        add(if status.origin.is_some() { "Or" } else { "Maybe" }, candidates.join(", "));

        let results: Vec<_> = self.tests.iter().filter(|test| test.diagnosis == item.name()).collect();
        for test in status.tests.iter().filter(|_| results.is_empty()) {
            add("Test", test.clone());
        }
        for test in results {
            add(if test.outcome == TestOutcome::Flaky { "Flaky" } else { "Test" }, test.name.clone());
            test.fallout.iter().for_each(|fallout| add("Then", fallout.clone()));
        }
        for done in &status.remediations {
            add(
                "Action",
                format!("{} {}: {}", done.action, done.outcome.as_str(), done.message)
                    .trim_end_matches([':', ' '])
                    .into(),
            );
        }
        add("Action", status.condition(REMEDIATING).map(|begun| begun.message.clone()).unwrap_or_default());
        // Only a controller knows whether a fault is still there.
        if !status.conditions.is_empty() {
            let state = if status.is_active() { "active" } else { "over" };
            let first = status.first_seen.map(|time| format!(", first at {time:.0}")).unwrap_or_default();
            add(
                "State",
                format!("{state}, seen {}{first}", count(status.count.try_into().unwrap_or_default(), "time")),
            );
        }
        add("Advice", status.advice.clone());
        fields.extend(status.references.iter().map(see));
        fields
    }
}

pub(crate) fn see(reference: &Reference) -> Field {
    let fixed = match &reference.fixed_in[..] {
        [] => String::new(),
        releases => format!(" (fixed in {})", releases.join(", ")),
    };
    let url = Some(reference.url.clone()).filter(|url| crate::util::text::is_web_address(url));
    Field { label: "See", text: format!("{}{fixed}", reference.url), url }
}

/// What follows the cause's name in a heading.
pub(super) fn heading(item: &FlakeDiagnosis) -> String {
    let (spec, status) = (&item.spec, item.status());
    let grade = status
        .confidence
        .zip(status.origin)
        .map(|(confidence, origin)| format!(" ({}, {})", confidence.as_str(), origin.as_str()));
    let cluster = spec.cluster.as_ref().map(|cluster| format!(" in cluster {cluster}"));
    // The test's long name has a line of its own.
    let subject = if spec.subject.kind == "Test" { "a test".into() } else { spec.subject.to_string() };
    format!("{}: {subject}{}", grade.unwrap_or_default(), cluster.unwrap_or_default())
}

pub(crate) fn clock(link: &Link) -> String {
    link.time.map(|time| time.strftime("%H:%M:%S").to_string()).unwrap_or_default()
}

pub(crate) fn place(link: &Link) -> Option<String> {
    link.log.as_ref().map(|log| format!("{}:{}", log.path, log.line))
}
