//! Builds the headline, headings and labelled fields that the text, Markdown, HTML and JUnit reports share. The strings contain
//! untrusted text from logs and clusters, so each format must escape them.
//!
//! A `Link` is one entry in a diagnosis's chain of evidence, not a hyperlink.

use super::answers::Detail;
use super::{Report, Verdict};
use crate::api::{EvidenceItem, FlakeDiagnosis, Link, LogRef, REMEDIATING, Reference, Status, TEST_KIND, TestOutcome};
use crate::util::text::{count, is_web_address, list};

const MAX_LISTED_CANDIDATES: usize = 12;
pub(super) const RESULTS_INCOMPLETE: &str = "The results are incomplete";
const MAX_LISTED_GAPS: usize = 20;

/// One labelled line under a diagnosis.
pub(crate) struct Field {
    pub label: &'static str,
    pub text: String,
    /// The URL that the text refers to. It is set only if it is safe to link to.
    pub url: Option<String>,
}

impl Field {
    pub fn new(label: &'static str, text: impl Into<String>) -> Self {
        Self { label, text: text.into(), url: None }
    }
}

impl Report {
    /// Returns the report's first line.
    pub(super) fn headline(&self) -> String {
        // A look at a cluster, or at a log that shows no failure, is no run that could have a verdict.
        if self.judgement.verdict == Verdict::Unknown && !self.judgement.has_unread_results() {
            return self.totals();
        }
        format!("{}{:?}. {}", super::marks::VERDICT, self.judgement.verdict, self.totals())
    }

    fn totals(&self) -> String {
        match self.judgement.verdict {
            _ if !self.judgement.has_unread_results() => self.headline_of_what_was_read(),
            Verdict::Unknown => format!("{RESULTS_INCOMPLETE}, so the run may have failed"),
            _ => format!("{}. {RESULTS_INCOMPLETE}", self.headline_of_what_was_read().trim_end_matches('.')),
        }
    }

    fn headline_of_what_was_read(&self) -> String {
        let Some(artifacts) = self.coverage.as_ref().and_then(|coverage| coverage.artifacts.as_ref()) else {
            return self.live_cluster_headline();
        };
        let all_causes = cause_names(self.items.iter());
        if artifacts.tests() == 0 {
            return match self.items.len() {
                0 => "No diagnoses".into(),
                number => format!("{}: {all_causes}", count(number, "diagnosis")),
            };
        }
        let tests = count(artifacts.tests(), "test");
        let flaky = match artifacts.tests_flaky {
            0 => String::new(),
            number => format!("; {number} passed only on retry"),
        };
        if artifacts.tests_failed > 0 {
            let causes = cause_names(self.items.iter().filter(|item| self.judgement.is_failure(item)));
            format!("{} of {tests} failed: {causes}{flaky}", artifacts.tests_failed)
        } else if artifacts.runs_failed_outside_tests > 0 {
            format!("The run failed outside its {tests}: {all_causes}")
        } else if self.items.is_empty() {
            format!("No diagnoses, and none of {tests} failed")
        } else {
            format!("None of {tests} failed{flaky}: {all_causes}")
        }
    }

    fn live_cluster_headline(&self) -> String {
        let active = self.items.iter().filter(|item| item.status().is_active()).count();
        let diagnoses = format!("{}, {active} active", count(self.items.len(), "diagnosis"));
        match self.coverage.as_ref().and_then(|coverage| coverage.command_status) {
            None | Some(0) if self.items.is_empty() => "No diagnoses".into(),
            None | Some(0) => diagnoses,
            Some(status) if self.items.is_empty() => format!(
                "The command failed with status {status}, and deflake saw no cause. Run `deflake diagnose` on its artifacts."
            ),
            Some(status) => format!("The command failed with status {status}: {diagnoses}"),
        }
    }

    pub(super) fn coverage_line(&self) -> String {
        let Some(coverage) = &self.coverage else {
            return "Coverage: unknown. No controller has recorded any, or you may not list ConfigMaps.".into();
        };
        let as_of = coverage.as_of.map(|time| format!(" (as of {time:.0})")).unwrap_or_default();
        let baseline = coverage.baseline.map(|baseline| format!("; {baseline}")).unwrap_or_default();
        format!("Coverage: {coverage}{as_of}{baseline}")
    }

    /// What deflake did to the run, and what was wrong with the host. The latter may explain a failure, so it is shown only for one.
    pub(super) fn notes(&self) -> Vec<Field> {
        let Some(coverage) = &self.coverage else { return Vec::new() };
        let mut notes: Vec<_> =
            coverage.stopped_early.iter().map(|reason| Field::new("Stopped early", reason)).collect();
        notes.extend(coverage.perturbations.iter().map(|result| Field::new("Perturbation", result.to_string())));
        notes.extend(coverage.prevented.iter().map(|note| Field::new("Prevented", note)));
        let has_failed = coverage.command_status.is_some_and(|status| status != 0);
        let problems = coverage.host.iter().filter(|check| has_failed && check.is_problem());
        notes.extend(problems.map(|check| Field::new("Host", &check.message)));
        notes
    }

    pub(super) fn gaps(&self) -> Vec<String> {
        let gaps = self.coverage.as_ref().map_or(&[][..], |coverage| &coverage.gaps);
        truncate_list(gaps, MAX_LISTED_GAPS, "more are in -o json")
    }

    /// Returns the labelled lines that follow a diagnosis's chain of evidence.
    pub(super) fn fields(&self, Detail { diagnosis: item, alike }: &Detail<'_>) -> Vec<Field> {
        let status = item.status();
        let mut fields = Vec::from_iter(known_field(item));
        fields.push(candidates_field(status));
        fields.extend(self.test_fields(item));
        if !alike.is_empty() {
            let subjects = list(alike.iter().map(|other| &other.spec.subject.name));
            let actions = count(alike.iter().map(|other| other.status().remediations.len()).sum(), "action");
            fields.push(Field::new("Likewise", format!("{subjects}, with {actions}. The JSON report has each")));
        }
        for remediation in &status.remediations {
            let text = format!("{} {}: {}", remediation.action, remediation.outcome.as_str(), remediation.message);
            fields.push(Field::new("Action", text.trim_end_matches([':', ' '])));
        }
        if let Some(in_progress) = status.condition(REMEDIATING) {
            fields.push(Field::new("Action", &in_progress.message));
        }
        // Only the controller sets conditions, since only it knows whether a fault is still present.
        if !status.conditions.is_empty() {
            fields.push(state_field(status));
        }
        fields.push(Field::new("Advice", &status.advice));
        fields.retain(|field| !field.text.is_empty());
        fields.extend(status.references.iter().map(reference_field));
        fields
    }

    fn test_fields(&self, item: &FlakeDiagnosis) -> Vec<Field> {
        let results: Vec<_> = self.tests.iter().filter(|test| test.diagnosis == item.name()).collect();
        if results.is_empty() {
            return item.status().tests.iter().map(|name| Field::new("Test", name)).collect();
        }
        let mut fields = Vec::new();
        for test in results {
            let label = if test.outcome == TestOutcome::Flaky { "Flaky" } else { "Test" };
            let is_in_the_heading = item.spec.subject.kind == TEST_KIND && item.spec.subject.name == test.name;
            fields.extend((!is_in_the_heading).then(|| Field::new(label, &test.name)));
            fields.extend(test.location.iter().map(|location| Field::new("Assertion", location)));
            // The JSON report calls the errors that followed a failure its `fallout`.
            for later_error in &test.fallout {
                fields.push(Field::new("After the failure", later_error));
            }
            fields.extend(test.rejected.iter().map(|why| Field::new("Not the cause", why)));
        }
        fields
    }
}

/// Lists each cause once, in the order of the diagnoses.
fn cause_names<'a>(items: impl Iterator<Item = &'a FlakeDiagnosis>) -> String {
    let mut causes = Vec::new();
    for item in items {
        let cause = item.spec.cause.as_str();
        if !causes.contains(&cause) {
            causes.push(cause);
        }
    }
    list(causes)
}

/// Keeps the first `limit` entries, and replaces the rest with their number followed by `suffix`.
fn truncate_list(entries: &[String], limit: usize, suffix: &str) -> Vec<String> {
    let mut listed: Vec<_> = entries.iter().take(limit).cloned().collect();
    if entries.len() > limit {
        listed.push(format!("{} {suffix}", entries.len() - limit));
    }
    listed
}

fn candidates_field(status: &Status) -> Field {
    let has_known_cause = status.origin.is_some();
    let label = if has_known_cause { "Other candidates" } else { "Candidates" };
    Field::new(label, truncate_list(&status.candidates, MAX_LISTED_CANDIDATES, "more").join(", "))
}

fn state_field(status: &Status) -> Field {
    let state = if status.is_active() { "active" } else { "over" };
    let times = count(status.count.try_into().unwrap_or_default(), "time");
    let first_seen = status.first_seen.map(|time| format!(", first at {time:.0}")).unwrap_or_default();
    Field::new("State", format!("{state}, seen {times}{first_seen}"))
}

/// Builds the field that links to where the failure is already filed.
pub(crate) fn known_field(item: &FlakeDiagnosis) -> Option<Field> {
    let url = item.known_url().filter(|url| is_web_address(url))?;
    Some(Field { label: "Known", text: url.into(), url: Some(url.into()) })
}

/// Builds the "See" field, which links to an upstream issue or fix.
pub(crate) fn reference_field(reference: &Reference) -> Field {
    let fixed = match &reference.fixed_in[..] {
        [] => String::new(),
        releases => format!(" (fixed in {})", releases.join(", ")),
    };
    let url = Some(reference.url.clone()).filter(|url| is_web_address(url));
    Field { label: "See", text: format!("{}{fixed}", reference.url), url }
}

/// Returns the part of a diagnosis's heading that follows the cause's name.
pub(super) fn heading(item: &FlakeDiagnosis) -> String {
    let spec = &item.spec;
    let status = item.status();
    let confidence_and_origin = status
        .confidence
        .zip(status.origin)
        .map(|(confidence, origin)| format!(" ({}, {})", confidence.as_str(), origin.as_str()));
    let cluster = spec.cluster.as_ref().map(|cluster| format!(" in cluster {cluster}"));
    let subject = match &spec.cluster {
        _ if spec.subject.kind == TEST_KIND => super::spec_name(&spec.subject.name).into(),
        Some(cluster) if spec.subject.kind == "Cluster" && cluster.name == spec.subject.name => {
            return format!("{}: {}", confidence_and_origin.unwrap_or_default(), spec.subject);
        }
        _ => spec.subject.to_string(),
    };
    format!("{}: {subject}{}", confidence_and_origin.unwrap_or_default(), cluster.unwrap_or_default())
}

/// Returns the link's time of day in UTC, or an empty string if the link has no time.
pub(super) fn time_of_day(link: &Link) -> String {
    link.time.map(|time| time.strftime("%H:%M:%S").to_string()).unwrap_or_default()
}

/// Returns the link's position in a log, as `path:line`.
pub(super) fn log_position(link: &Link) -> Option<String> {
    link.log.as_ref().map(|log| format!("{}:{}", log.path, log.line))
}

/// One item of a diagnosis's evidence, as the reports show it.
pub(crate) struct EvidenceRow {
    pub kind: &'static str,
    pub time: String,
    pub message: String,
    pub position: Option<String>,
    pub log: Option<LogRef>,
}

/// The evidence comes before the chain if the cause is unknown, because it is then the nearest thing to an answer.
pub(crate) fn evidence_leads(status: &Status) -> bool {
    status.origin.is_none() && !status.evidence.is_empty()
}

fn is_same_line(item: &EvidenceItem, link: &Link) -> bool {
    item.message == link.message || (item.log.is_some() && item.log == link.log)
}

/// The evidence, without what a chain that is shown before it has already said.
pub(crate) fn evidence_rows(status: &Status) -> Vec<EvidenceRow> {
    let is_in_the_chain = |item: &EvidenceItem| status.chain.iter().any(|link| is_same_line(item, link));
    let items = status.evidence.iter().filter(|item| evidence_leads(status) || !is_in_the_chain(item));
    let row = |item: &EvidenceItem| {
        let link = item.to_link();
        EvidenceRow {
            kind: item.kind.as_str(),
            time: time_of_day(&link),
            message: item.message.clone(),
            position: log_position(&link),
            log: link.log,
        }
    };
    items.map(row).collect()
}

/// The chain, without what evidence that is shown before it has already said.
pub(crate) fn chain_to_show(status: &Status) -> Vec<Link> {
    let is_in_the_evidence = |link: &Link| status.evidence.iter().any(|item| is_same_line(item, link));
    status.chain.iter().filter(|link| !evidence_leads(status) || !is_in_the_evidence(link)).cloned().collect()
}
