//! Renders diagnoses for people and for programs.

pub(crate) mod artifact_path;
pub(crate) mod html;
pub(crate) mod junit;
pub(crate) mod markdown;
pub(crate) mod text;
mod timeline;
mod wording;

use std::cmp::Reverse;
use std::error::Error;

use serde::Serialize;

pub(crate) use self::wording::{Field, clock, place, see};
use crate::api::{Coverage, FlakeDiagnosis, Origin, TestResult};
use crate::rules::built_in_causes;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
    Yaml,
    Junit,
    Markdown,
    Html,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FailOn {
    Environment,
    Product,
    Test,
    Undetermined,
    Any,
}

/// A Kubernetes `List`, with the coverage and the tests beside its items.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    api_version: &'static str,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
    pub items: Vec<FlakeDiagnosis>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<TestResult>,
}

impl Report {
    /// Puts the likeliest root cause first: one that failed a test, is named, broke something, is well proved, and came early.
    pub fn new(mut items: Vec<FlakeDiagnosis>, coverage: Option<Coverage>) -> Self {
        items.sort_by_cached_key(|item| {
            let status = item.status();
            let only_warns = status.origin.is_some()
                && built_in_causes().any(|cause| cause.name == item.spec.cause && cause.effects.is_empty());
            (
                status.tests.is_empty(),
                only_warns,
                status.origin.is_none(),
                Reverse(status.confidence),
                status.first_seen,
            )
        });
        Self { api_version: "v1", kind: "List", coverage, items, tests: Vec::new() }
    }

    pub fn with_tests(self, tests: Vec<TestResult>) -> Self {
        Self { tests, ..self }
    }

    /// One report on several named runs, some of which could not be read. Each path gets its run's name before it.
    pub fn of_runs(runs: impl Iterator<Item = (String, Result<Self, String>)>) -> Self {
        let (mut items, mut tests, mut coverage) = (Vec::new(), Vec::new(), Coverage::default());
        for (number, (run, report)) in (1..).zip(runs) {
            let Ok(mut report) = report
                .inspect_err(|error| coverage.gaps.push(crate::util::text::sanitize(&format!("{run}: {error}"), 1024)))
            else {
                continue;
            };
            let links = report.items.iter_mut().flat_map(|item| &mut item.status_mut().chain);
            for log in
                links.filter_map(|link| link.log.as_mut()).chain(report.tests.iter_mut().map(|test| &mut test.log))
            {
                log.path = format!("{run}/{}", log.path);
            }
            // The same fault has the same name in every run.
            let names = report.items.iter_mut().filter_map(|item| item.metadata.name.as_mut());
            for name in names.chain(report.tests.iter_mut().map(|test| &mut test.diagnosis)) {
                *name = format!("{name}-{number}");
            }
            let Coverage { artifacts, gaps, prevented, .. } = report.coverage.unwrap_or_default();
            coverage.artifacts.get_or_insert_default().add(&artifacts.unwrap_or_default());
            coverage.gaps.extend(gaps.into_iter().map(|gap| format!("{run}: {gap}")));
            coverage.prevented.extend(prevented.into_iter().map(|note| format!("{run}: {note}")));
            items.extend(report.items);
            tests.extend(report.tests);
        }
        Self::new(items, Some(coverage)).with_tests(tests)
    }

    /// Whether each failure has a named cause.
    pub fn explains_everything(&self) -> bool {
        !self.items.is_empty() && self.items.iter().all(|item| item.status().origin.is_some())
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
        })
    }
}

/// Whether `--fail-on` matches. A test that passed in the end fails nothing.
pub(crate) fn fails<'a>(items: impl IntoIterator<Item = &'a FlakeDiagnosis>, fail_on: &[FailOn]) -> bool {
    items.into_iter().filter(|item| !item.is_only_flaky()).any(|item| {
        let class = match item.status().origin {
            Some(Origin::Environment) => FailOn::Environment,
            Some(Origin::Product) => FailOn::Product,
            Some(Origin::Test) => FailOn::Test,
            None => FailOn::Undetermined,
        };
        fail_on.contains(&class) || fail_on.contains(&FailOn::Any)
    })
}

/// A terminal gets colour, unless `NO_COLOR` or `CLICOLOR_FORCE` says otherwise.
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
        let collected = json!({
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
            diagnosis("ImageGarbageCollected", &collected),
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
    fn text_leads_with_the_verdict_and_escapes_what_it_quotes() {
        let text = report().render(Format::Text).unwrap();
        let expected = r"3 diagnoses, 1 active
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
        assert_eq!((&from_json["kind"], &from_json["items"][0]["kind"]), (&json!("List"), &json!("FlakeDiagnosis")));
    }

    #[test]
    fn fail_on_matches_origins() {
        for (classes, expected) in
            [(&[][..], false), (&[FailOn::Product, FailOn::Test], false), (&[FailOn::Undetermined], true)]
        {
            assert_eq!(fails(&report().items, classes), expected);
        }
        assert!(fails(&report().items, &[FailOn::Any]) && !fails([], &[FailOn::Any]));
    }
}
