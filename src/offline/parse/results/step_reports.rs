//! Reads test results from the JSON reports of kuttl and Chainsaw, whose tests are lists of steps.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;
use serde::Deserialize;

use super::case::{Case, ElementText};
use super::merge::{Format, Report};
use super::test::TestStatus;
use crate::offline::parse::bytes::decode::count_newlines;
use crate::offline::parse::parsed::{ParsedArtifacts, Source};
use crate::rules::RuleSet;
use crate::util::text::pattern;

/// Matches the first fields of kuttl's report, and of Chainsaw's.
static START: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"\A\s*\{\s*(?:"name":\s*"[^"]*",\s*)?(?:"tests":\s*\d+,\s*"failures":|"startTime":\s*"[^"]*",\s*"endTime":\s*"[^"]*",\s*"tests":)"#,
    )
});

pub(in crate::offline::parse) fn looks_like_report(head: &str) -> bool {
    START.is_match(head)
}

/// The whole of kuttl's report, or one of its suites.
#[derive(Default, Deserialize)]
#[serde(default)]
struct KuttlSuite {
    name: String,
    testsuite: Vec<KuttlSuite>,
    testcase: Vec<KuttlCase>,
    /// The harness itself failed, as it does if it cannot start kind.
    failure: Option<KuttlFailure>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct KuttlCase {
    name: String,
    failure: Option<KuttlFailure>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct KuttlFailure {
    message: String,
    text: String,
}

#[derive(Deserialize)]
struct ChainsawReport {
    tests: Vec<ChainsawPart>,
}

/// A test, one of its steps, or one of a step's operations.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ChainsawPart {
    name: String,
    status: String,
    namespace: String,
    start_time: Option<Timestamp>,
    end_time: Option<Timestamp>,
    #[serde(alias = "operations")]
    steps: Vec<ChainsawPart>,
    failure: Option<ChainsawFailure>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ChainsawFailure {
    error: String,
}

/// The step in kuttl's "failed in step 1-create".
pub(super) fn kuttl_step(message: &str) -> Option<&str> {
    message.split_once("failed in step ")?.1.split_whitespace().next()
}

/// Chainsaw's error without the rules around the object's name, and without the diff, which only repeats the fields that differ.
pub(super) fn without_diff(error: &str) -> String {
    let lines = error.lines().map(str::trim).take_while(|line| *line != "--- expected");
    lines.filter(|line| !line.bytes().all(|byte| byte == b'-')).collect::<Vec<_>>().join("\n")
}

fn kuttl_case(name: String, failure: Option<KuttlFailure>) -> Case {
    let Some(KuttlFailure { message, text }) = failure else {
        return Case { name, status: Some(TestStatus::Passed), ..Case::default() };
    };
    let step = kuttl_step(&message).map(String::from);
    Case {
        name,
        status: Some(TestStatus::Failed),
        step,
        message,
        failure: ElementText { text, line: 1 },
        ..Case::default()
    }
}

/// With `reportGranularity: step`, each test is a suite within a suite, and its cases are its steps.
fn add_kuttl_cases(suite: KuttlSuite, depth: usize, cases: &mut Vec<Case>) {
    const DEPTH_OF_A_TEST: usize = 2;
    if suite.failure.is_some() {
        cases.push(kuttl_case(format!("[Suite] {}", suite.name).trim_end().into(), suite.failure));
    }
    if depth == DEPTH_OF_A_TEST {
        cases.push(kuttl_case(suite.name, suite.testcase.into_iter().find_map(|step| step.failure)));
    } else {
        cases.extend(suite.testcase.into_iter().map(|case| kuttl_case(case.name, case.failure)));
    }
    for inner in suite.testsuite {
        add_kuttl_cases(inner, depth + 1, cases);
    }
}

impl ChainsawPart {
    fn to_case(&self) -> Case {
        let failed =
            self.steps.iter().find_map(|step| Some((step, step.steps.iter().find_map(|it| it.failure.as_ref())?)));
        let status = match self.status.as_str() {
            "skipped" => None,
            "passed" if failed.is_none() => Some(TestStatus::Passed),
            _ => Some(TestStatus::Failed),
        };
        let mut case = Case { name: self.name.clone(), status, ..Case::default() };
        case.output.text.clone_from(&self.namespace);
        if status == Some(TestStatus::Failed) {
            case.step = failed.map(|(step, _)| step.name.clone()).filter(|step| !step.is_empty());
            let text = failed.map_or("The report does not say why".into(), |(_, failure)| without_diff(&failure.error));
            case.failure = ElementText { text, line: 1 };
        }
        case
    }
}

pub(in crate::offline::parse) fn read(source: &Source, text: &str, rules: &RuleSet, parsed: &mut ParsedArtifacts) {
    let (mut cases, mut times) = (Vec::new(), Vec::new());
    if let Ok(report) = serde_json::from_str::<ChainsawReport>(text) {
        cases.extend(report.tests.iter().map(ChainsawPart::to_case));
        times.extend(report.tests.iter().map(|test| (test.start_time, test.end_time)));
    } else {
        match serde_json::from_str::<KuttlSuite>(text) {
            Ok(report) if !text.contains("\"startTime\"") => add_kuttl_cases(report, 0, &mut cases),
            other => return parsed.note_cut_off(source, other.err().map_or(1, |error| error.line()), "JSON"),
        }
    }
    let mut report = Report::new(Format::Report);
    let (mut searched, mut line) = (0, 1);
    for (index, mut case) in cases.into_iter().enumerate() {
        if let Some(start) = case.has_failure().then(|| text[searched..].find("\"failure\"")).flatten() {
            line += count_newlines(&text.as_bytes()[searched..searched + start]);
            searched += start + 1;
            case.failure.line = line;
        }
        let Some(mut result) = case.into_test(source, rules) else { continue };
        (result.start, result.end) = times.get(index).copied().unwrap_or_default();
        if let Some(failure) = &mut result.failure {
            failure.time = result.end;
        }
        report.tests.push(result);
    }
    parsed.recognised_files += 1;
    report.add_to(parsed);
}
