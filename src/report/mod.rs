//! Defines the report that commands print, and renders it as text, JSON, YAML, JUnit, Markdown, HTML or GitHub annotations.

mod answers;
pub(crate) mod artifact_path;
pub(crate) mod chart;
mod github;
pub(crate) mod html;
pub(crate) mod junit;
pub(crate) mod known;
pub(crate) mod markdown;
pub(crate) mod marks;

pub(crate) mod signature;
pub(crate) mod text;
mod verdict;
mod wording;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::error::Error;

use serde::Serialize;

pub(crate) use self::answers::{short_reason, spec_name};
use self::chart::Chart;
use self::verdict::Judgement;
pub(crate) use self::verdict::{FailOn, Verdict};
pub(crate) use self::wording::{Field, known_field, reference_field};
use crate::api::{Coverage, FlakeDiagnosis, LogRef, TestResult};
use crate::rules::is_only_a_warning;
use crate::util::text::sanitize;

/// The length at which the error of an unreadable run is truncated.
pub(crate) const MAX_GAP_LENGTH: usize = 1024;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
    Yaml,
    Junit,
    Markdown,
    Html,
    Github,
}

/// A Kubernetes `List`, with the coverage and the tests beside its items.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    api_version: &'static str,
    kind: &'static str,
    #[serde(rename = "verdict")]
    pub judgement: Judgement,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
    pub items: Vec<FlakeDiagnosis>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<TestResult>,
    /// What only the HTML page shows: the run's interval chart, and the lines around each line that a diagnosis cites.
    #[serde(skip)]
    pub chart: Chart,
    #[serde(skip)]
    pub excerpts: Excerpts,
}

/// For each cited line of a file, the lines around it.
pub(crate) type Excerpts = HashMap<LogRef, Excerpt>;

#[derive(Debug)]
pub(crate) struct Excerpt {
    /// The line that has the words which the report quotes. A dump is cited by the line of its object's name.
    pub marked: i64,
    pub lines: Vec<(i64, String)>,
}

impl Report {
    /// Builds a report with the most likely root cause first.
    pub fn new(mut items: Vec<FlakeDiagnosis>, coverage: Option<Coverage>) -> Self {
        items.sort_by_cached_key(|item| {
            let status = item.status();
            let failed_no_test = status.tests.is_empty();
            let is_undetermined = status.origin.is_none();
            // `false` sorts before `true`.
            (
                failed_no_test,
                is_only_a_warning(&item.spec.cause),
                is_undetermined,
                Reverse(status.confidence),
                status.first_seen,
            )
        });
        Self {
            api_version: "v1",
            kind: "List",
            judgement: Judgement::of(&items, coverage.as_ref()),
            coverage,
            items,
            tests: Vec::new(),
            chart: Chart::default(),
            excerpts: Excerpts::new(),
        }
    }

    pub fn with_tests(self, tests: Vec<TestResult>) -> Self {
        Self { tests, ..self }
    }

    pub fn with_chart(self, chart: Chart) -> Self {
        Self { chart, ..self }
    }

    /// Combines the reports of several named runs. A run that could not be read becomes a gap in the coverage.
    pub fn combine_runs(runs: impl Iterator<Item = (String, Result<Self, String>)>) -> Self {
        let mut items = Vec::new();
        let mut tests = Vec::new();
        let mut coverage = Coverage::default();
        let mut excerpts = Excerpts::new();
        let mut judgement = Judgement::default();
        for (number, (run, report)) in (1..).zip(runs) {
            let mut report = match report {
                Ok(report) => report,
                Err(error) => {
                    coverage.gaps.push(sanitize(&format!("{run}: {error}"), MAX_GAP_LENGTH));
                    coverage.artifacts.get_or_insert_default().results_unread += 1;
                    judgement.add(&Judgement::of_unreadable_run(), str::to_owned);
                    continue;
                }
            };
            report.prefix_log_paths(&run);
            // The same fault has the same name in every run.
            let numbered = |name: &str| format!("{name}-{number}");
            report.rename_diagnoses(numbered);
            judgement.add(&report.judgement, numbered);
            let Coverage { artifacts, gaps, prevented, baseline, .. } = report.coverage.unwrap_or_default();
            if let Some(baseline) = baseline {
                let total = coverage.baseline.get_or_insert_default();
                total.green_runs = baseline.green_runs;
                total.errors_set_aside += baseline.errors_set_aside;
            }
            coverage.artifacts.get_or_insert_default().add(&artifacts.unwrap_or_default());
            coverage.gaps.extend(gaps.into_iter().map(|gap| format!("{run}: {gap}")));
            coverage.prevented.extend(prevented.into_iter().map(|note| format!("{run}: {note}")));
            items.extend(report.items);
            tests.extend(report.tests);
            excerpts.extend(report.excerpts);
        }
        Self { judgement, tests, excerpts, ..Self::new(items, Some(coverage)) }
    }

    /// Puts the run's name in front of every log path.
    fn prefix_log_paths(&mut self, run: &str) {
        let prefixed = |log: &LogRef| LogRef { path: format!("{run}/{}", log.path), line: log.line };
        for status in self.items.iter_mut().map(FlakeDiagnosis::status_mut) {
            let of_chain = status.chain.iter_mut().map(|link| &mut link.log);
            for log in of_chain.chain(status.evidence.iter_mut().map(|item| &mut item.log)).flatten() {
                *log = prefixed(log);
            }
        }
        for test in &mut self.tests {
            test.log = prefixed(&test.log);
        }
        self.excerpts = self.excerpts.drain().map(|(log, lines)| (prefixed(&log), lines)).collect();
    }

    /// The lines of files that the diagnoses cite, each with what is said of it. Those of the first diagnosis come first.
    pub fn cited_lines(&self) -> impl Iterator<Item = (&LogRef, &str)> {
        self.items.iter().map(FlakeDiagnosis::status).flat_map(|status| {
            let of_chain = status.chain.iter().filter_map(|link| Some((link.log.as_ref()?, &*link.message)));
            status.evidence.iter().filter_map(|item| Some((item.log.as_ref()?, &*item.message))).chain(of_chain)
        })
    }

    fn rename_diagnoses(&mut self, rename: impl Fn(&str) -> String) {
        let of_items = self.items.iter_mut().filter_map(|item| item.metadata.name.as_mut());
        for name in of_items.chain(self.tests.iter_mut().map(|test| &mut test.diagnosis)) {
            *name = rename(name);
        }
    }

    pub fn trips(&self, fail_on: &[FailOn]) -> bool {
        self.judgement.trips(&self.items, fail_on)
    }

    pub fn render(&self, format: Format) -> Result<String, Box<dyn Error>> {
        self.render_with(format, false)
    }

    pub fn render_with(&self, format: Format, colour: bool) -> Result<String, Box<dyn Error>> {
        Ok(match format {
            Format::Text => text::render(self, colour),
            Format::Json => serde_json::to_string_pretty(self)? + "\n",
            Format::Yaml => serde_saphyr::to_string(self)?,
            Format::Junit => junit::render(self),
            Format::Markdown => markdown::render(self),
            Format::Html => html::render(self)?,
            Format::Github => github::render(self),
        })
    }
}

/// Whether to write colour to the stream: only to a terminal, unless `NO_COLOR` or `CLICOLOR_FORCE` overrides that.
pub(crate) fn wants_colour(stream: &impl anstream::stream::RawStream) -> bool {
    anstream::AutoStream::choice(stream) != anstream::ColorChoice::Never
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn diagnosis(cause: &str, status: &Value) -> FlakeDiagnosis {
        let spec = json!({"cause": cause, "cluster": {"namespace": "ns", "name": "c1"}, "subject": {"kind": "Node", "name": "n1"}});
        serde_json::from_value(json!({"metadata": {"name": cause.to_lowercase()}, "spec": spec, "status": status}))
            .unwrap()
    }

    fn report() -> Report {
        let at = "2026-01-02T03:04:05.678Z";
        let garbage_collected = json!({
            "confidence": "Likely", "origin": "Environment", "summary": "Gone\u{1b}[2J.", "advice": "Load it.", "count": 2,
            "chain": [{"time": at, "message": "Removed"}, {"message": "no: 0644", "log": {"path": "kubelet.log", "line": 7}}],
            "candidates": ["ImageRemoved"],
            "references": [{"url": "https://example.test/1", "fixedIn": ["v1.2.3"]}],
            "remediations": [{"action": "PinImage", "time": at, "outcome": "Skipped", "message": "Would have"}],
            "conditions": [{"type": "Active", "status": "True", "lastTransitionTime": at}],
        });
        let items = vec![
            diagnosis("PinIneffective", &json!({"confidence": "Confirmed", "origin": "Environment"})),
            diagnosis("Undetermined", &json!({})),
            diagnosis("ImageGarbageCollected", &garbage_collected),
        ];
        Report::new(
            items,
            Some(Coverage { clusters_watched: 9, clusters_unreachable: 2, images_pinned: 14, ..Coverage::default() }),
        )
    }

    #[test]
    fn the_likeliest_root_cause_comes_first() {
        let causes: Vec<_> = report().items.into_iter().map(|item| item.spec.cause).collect();
        assert_eq!(causes, ["ImageGarbageCollected", "Undetermined", "PinIneffective"]);
    }

    #[test]
    fn text_starts_with_the_totals_and_escapes_control_characters() {
        let text = report().render(Format::Text).unwrap();
        let expected = r"Verdict: Failed. 3 diagnoses, 1 active
  ImageGarbageCollected: Gone\u{1b}[2J.
  Undetermined:
Coverage: 9 clusters watched, 2 unreachable, 14 images pinned

ImageGarbageCollected (Likely, Environment): Node n1 in cluster ns/c1
  Gone\u{1b}[2J.
  1. 03:04:05 Removed
  2.          no: 0644 (kubelet.log:7)
  Other candidates: ImageRemoved
  Action:           PinImage Skipped: Would have
  State:            active, seen 2 times
  Advice:           Load it.
  See:              https://example.test/1 (fixed in v1.2.3)
";
        assert!(text.starts_with(expected), "{text}");
    }

    #[test]
    fn yaml_and_json_hold_the_same_list() {
        let from_json: Value = serde_json::from_str(&report().render(Format::Json).unwrap()).unwrap();
        assert_eq!(serde_saphyr::from_str::<Value>(&report().render(Format::Yaml).unwrap()).unwrap(), from_json);
        assert_eq!(from_json["kind"], "List");
        assert_eq!(from_json["items"][0]["kind"], "FlakeDiagnosis");
    }
}
