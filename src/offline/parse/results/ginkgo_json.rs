//! Reads test results from the report that `ginkgo --json-report` writes.
//!
//! The report is a list of suites, each with a list of specs. Each spec becomes the `Case` that Ginkgo's JUnit report would have for
//! it, so that both formats are interpreted by the same code. A spec's timeline is its output, with its steps and failures in between.

use std::fmt::Write as _;
use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::case::{Case, ElementText, tests_of};
use super::junit::{Suite, merge_attempts};
use super::merge::{Format, Report};
use super::test::TestStatus;
use crate::offline::parse::bytes::decode::count_newlines;
use crate::offline::parse::parsed::{ParsedArtifacts, Source};
use crate::rules::RuleSet;
use crate::util::text::pattern;

static LIST_OF_OBJECTS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\A\s*\[\s*\{"));

/// Ginkgo writes `SuitePath` first. If a tool has sorted the keys, `SpecReports` comes before it.
pub(in crate::offline::parse) fn looks_like_report(head: &str) -> bool {
    LIST_OF_OBJECTS.is_match(head) && (head.contains("\"SuitePath\"") || head.contains("\"SpecReports\""))
}

/// One spec, or one set-up or clean-up of a suite. Go writes `null` for an empty list, and Ginkgo does so for an enumeration that has
/// no value, which is why such fields are optional here and below.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Spec {
    container_hierarchy_texts: Option<Vec<String>>,
    container_hierarchy_labels: Option<Vec<Option<Vec<String>>>>,
    container_hierarchy_sem_ver_constraints: Option<Vec<Option<Vec<String>>>>,
    leaf_node_type: Option<String>,
    leaf_node_text: String,
    leaf_node_labels: Option<Vec<String>>,
    leaf_node_sem_ver_constraints: Option<Vec<String>>,
    state: Option<String>,
    start_time: String,
    end_time: String,
    failure: Option<SpecFailure>,
    /// The failures of earlier attempts, and those that followed `failure`.
    additional_failures: Option<Vec<AdditionalFailure>>,
    captured_ginkgo_writer_output: String,
    captured_std_out_err: String,
    #[serde(rename = "SpecEvents")]
    events: Option<Vec<Event>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct SpecFailure {
    message: String,
    forwarded_panic: String,
    location: CodeLocation,
    timeline_location: TimelineLocation,
    failure_node_type: Option<String>,
    /// After a timeout, this is the assertion that the spec was waiting for.
    additional_failure: Option<Box<AdditionalFailure>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct AdditionalFailure {
    state: Option<String>,
    failure: SpecFailure,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct CodeLocation {
    file_name: String,
    line_number: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct TimelineLocation {
    /// How many bytes of output the spec had written by then.
    offset: usize,
    /// The position in the timeline, counted from 1. It is 0 in the reports of early Ginkgo v2 releases, which have no timeline.
    order: usize,
    time: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Event {
    #[serde(rename = "SpecEventType")]
    kind: Option<String>,
    timeline_location: TimelineLocation,
    message: String,
    attempt: u64,
}

/// Returns ` @ ` and the time in UTC, in the form that Ginkgo prints. Go writes the year 1 for a time that was never set.
fn time_suffix(time: &str) -> String {
    let time = time.parse::<Timestamp>().ok().filter(|time| *time > Timestamp::UNIX_EPOCH);
    time.map(|time| format!(" @ {}", time.strftime("%m/%d/%y %H:%M:%S%.3f"))).unwrap_or_default()
}

/// Returns the labels of a spec's containers and its own as ` [a, b]`, with each label once.
fn bracketed(of_containers: Option<&[Option<Vec<String>>]>, own: Option<&[String]>) -> String {
    let mut labels: Vec<&str> = Vec::new();
    for label in of_containers.unwrap_or_default().iter().flatten().flatten().chain(own.unwrap_or_default()) {
        if !labels.contains(&label.as_str()) {
            labels.push(label);
        }
    }
    if labels.is_empty() { String::new() } else { format!(" [{}]", labels.join(", ")) }
}

impl Event {
    fn text(&self) -> Option<String> {
        let text = match self.kind.as_deref()? {
            "By" => format!("STEP: {}", self.message),
            "Node" => format!("> Enter {}", self.message),
            "Node (End)" => format!("< Exit {}", self.message),
            "Retry" => format!("Attempt #{} Failed.  Retrying ↺", self.attempt),
            _ => return None,
        };
        Some(format!("{text}{}\n", time_suffix(&self.timeline_location.time)))
    }
}

impl SpecFailure {
    /// `spec_end` serves as the time of a failure that has none.
    fn text(&self, state: Option<&str>, spec_end: &str) -> String {
        let state = state.unwrap_or("failed").to_uppercase();
        let separator = if self.forwarded_panic.is_empty() { "" } else { ": " };
        let node = self.failure_node_type.as_deref().unwrap_or("It");
        let CodeLocation { file_name, line_number } = &self.location;
        let time = self.timeline_location.time.as_str();
        let time = time_suffix(if time.is_empty() { spec_end } else { time });
        let Self { message, forwarded_panic, .. } = self;
        format!("[{state}] {message}{separator}{forwarded_panic}\nIn [{node}] at: {file_name}:{line_number}{time}\n")
    }
}

impl Spec {
    /// The name that Ginkgo's JUnit report gives the spec, such as `[It] When upgrading works [slow]`.
    fn name(&self) -> String {
        let mut name = format!("[{}]", self.leaf_node_type.as_deref().unwrap_or("It"));
        let texts = self.container_hierarchy_texts.iter().flatten().chain([&self.leaf_node_text]);
        for text in texts.filter(|text| !text.is_empty()) {
            name.push(' ');
            name.push_str(text);
        }
        name.push_str(&bracketed(self.container_hierarchy_labels.as_deref(), self.leaf_node_labels.as_deref()));
        name.push_str(&bracketed(
            self.container_hierarchy_sem_ver_constraints.as_deref(),
            self.leaf_node_sem_ver_constraints.as_deref(),
        ));
        name.trim_end().to_owned()
    }

    fn status(&self) -> Option<TestStatus> {
        match self.state.as_deref()? {
            "passed" => Some(TestStatus::Passed),
            "skipped" | "pending" => None,
            _ => Some(TestStatus::Failed),
        }
    }

    /// The text of a failure and of those that Ginkgo attached to it, each with its place in the timeline.
    fn failure_entries<'a>(
        &self,
        state: Option<&'a str>,
        failure: &'a SpecFailure,
    ) -> Vec<(&'a TimelineLocation, String)> {
        let mut entries = vec![(&failure.timeline_location, failure.text(state, &self.end_time))];
        if let Some(attached) = &failure.additional_failure {
            entries.extend(self.failure_entries(attached.state.as_deref(), &attached.failure));
        }
        entries
    }

    fn own_failure_entries(&self) -> Vec<(&TimelineLocation, String)> {
        self.failure.as_ref().map(|failure| self.failure_entries(self.state.as_deref(), failure)).unwrap_or_default()
    }

    fn timeline(&self) -> String {
        let mut entries = self.own_failure_entries();
        for additional in self.additional_failures.iter().flatten() {
            entries.extend(self.failure_entries(additional.state.as_deref(), &additional.failure));
        }
        entries
            .extend(self.events.iter().flatten().filter_map(|event| Some((&event.timeline_location, event.text()?))));
        entries.sort_by_key(|(location, _)| location.order);

        let output = &self.captured_ginkgo_writer_output;
        let mut timeline = format!("> Enter{}\n{}\n", time_suffix(&self.start_time), self.captured_std_out_err);
        let mut copied = 0;
        for (location, text) in entries {
            // Go replaces invalid UTF-8 after Ginkgo has counted the bytes, so an offset may fall inside a character.
            let offset = if location.order == 0 { output.len() } else { output.floor_char_boundary(location.offset) };
            let end = offset.max(copied);
            timeline.push_str(&output[copied..end]);
            copied = end;
            if !timeline.ends_with('\n') {
                timeline.push('\n');
            }
            timeline.push_str(&text);
        }
        let _ = writeln!(timeline, "{}\n< Exit{}", &output[copied..], time_suffix(&self.end_time));
        timeline
    }

    /// `json` is the spec's own text in the report, which starts on `first_line`.
    fn to_case(&self, json: &str, first_line: usize) -> Case {
        let line_of = |key: &str| json.find(key).map(|start| first_line + count_newlines(&json.as_bytes()[..start]));
        let failure_line = line_of("\"Failure\":");
        let mut output_line = line_of("\"CapturedGinkgoWriterOutput\":");
        let mut case = Case { name: self.name(), from_ginkgo: true, status: self.status(), ..Case::default() };
        if case.status == Some(TestStatus::Failed) {
            let text: String = self.own_failure_entries().into_iter().map(|(_, text)| text).collect();
            case.failure = ElementText { text, line: failure_line.unwrap_or(first_line) };
        } else {
            // A spec that passed on retry is cited by its output's line, which should then show the first attempt's failure.
            output_line = failure_line.or(output_line);
        }
        case.output = ElementText { text: self.timeline(), line: output_line.unwrap_or(first_line) };
        case
    }
}

/// Steps through the report's outer lists and objects, and leaves each value in them to serde. Parsing the report in one call would
/// give no line numbers, and nothing at all from a file that is cut off. A method returns `None` if the text is not as expected.
struct Cursor<'a> {
    rest: &'a str,
    line: usize,
}

impl Cursor<'_> {
    fn advance(&mut self, length: usize) {
        self.line += count_newlines(&self.rest.as_bytes()[..length]);
        self.rest = &self.rest[length..];
    }

    fn skip_whitespace(&mut self) {
        self.advance(self.rest.len() - self.rest.trim_start().len());
    }

    /// Moves past the token if it comes next.
    fn skip(&mut self, token: &str) -> bool {
        self.skip_whitespace();
        let is_next = self.rest.starts_with(token);
        if is_next {
            self.advance(token.len());
        }
        is_next
    }

    fn value<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter::<T>();
        let value = values.next()?.ok()?;
        self.advance(values.byte_offset());
        Some(value)
    }

    /// Calls `read_item` at the start of each item of a list, or each key of an object.
    fn items(&mut self, open: &str, close: &str, mut read_item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        if self.skip("null") {
            return Some(());
        }
        self.skip(open).then_some(())?;
        while !self.skip(close) {
            self.skip(",");
            self.skip_whitespace();
            read_item(self)?;
        }
        Some(())
    }
}

/// Adds the suite's cases to `cases`, including those that come before any damage.
fn read_suite(cursor: &mut Cursor<'_>, cases: &mut Vec<Case>) -> Option<()> {
    let mut suite = Suite { line: cursor.line, ..Suite::default() };
    let mut own_cases = Vec::new();
    let outcome = cursor.items("{", "}", |cursor| {
        let key: String = cursor.value()?;
        cursor.skip(":").then_some(())?;
        match key.as_str() {
            "SuiteDescription" => suite.name = cursor.value()?,
            "SuiteSucceeded" => {
                let has_succeeded: bool = cursor.value()?;
                suite.failure_indicators.extend((!has_succeeded).then(|| "SuiteSucceeded=false".to_owned()));
            }
            "SpecialSuiteFailureReasons" => {
                suite.special_reason = cursor.value::<Option<Vec<String>>>()?.unwrap_or_default().join(",");
            }
            "SpecReports" => cursor.items("[", "]", |cursor| {
                let (json, line) = (cursor.rest, cursor.line);
                let spec: Spec = cursor.value()?;
                own_cases.push(spec.to_case(&json[..json.len() - cursor.rest.len()], line));
                Some(())
            })?,
            _ => {
                cursor.value::<IgnoredAny>()?;
            }
        }
        Some(())
    });
    // If the suite is cut off, the spec that failed it may be in the missing part.
    if outcome.is_some() {
        let unlisted = suite.unlisted_failure(&own_cases);
        own_cases.extend(unlisted);
    }
    merge_attempts(&mut own_cases);
    cases.append(&mut own_cases);
    outcome
}

pub(in crate::offline::parse) fn read(source: &Source, text: &str, rules: &RuleSet, parsed: &mut ParsedArtifacts) {
    let mut cursor = Cursor { rest: text, line: 1 };
    let mut cases = Vec::new();
    if cursor.items("[", "]", |cursor| read_suite(cursor, &mut cases)).is_none() || !cursor.rest.trim().is_empty() {
        parsed.note_cut_off(source, cursor.line, "JSON");
    }
    parsed.recognised_files += 1;
    let mut report = Report::new(Format::Report);
    report.tests = tests_of(cases, source, rules, parsed);
    report.add_to(parsed);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::offline::parse::TestStatus::{Failed, Flaky, Interrupted, Passed};
    use crate::testing::{BUILT_IN_RULES, seeded};

    fn place(order: usize, offset: usize) -> Value {
        json!({"Order": order, "Offset": offset, "Time": format!("2026-03-04T14:0{order}:00+09:00")})
    }

    fn utc(minute: usize) -> Timestamp {
        format!("2026-03-04T05:0{minute}:00Z").parse().unwrap()
    }

    fn spec(node: &str, state: &str, message: &str) -> Value {
        json!({
            "ContainerHierarchyTexts": null, "LeafNodeType": node, "LeafNodeText": "", "State": state,
            "StartTime": "2026-03-04T14:00:00+09:00", "EndTime": "2026-03-04T14:09:00+09:00",
            "Failure": (!message.is_empty()).then(|| json!({"Message": message, "TimelineLocation": place(3, 16)})),
        })
    }

    fn report(has_succeeded: bool, specs: &[Value]) -> String {
        let suite = json!({
            "SuitePath": "/e2e", "SuiteDescription": "e2e", "SuiteSucceeded": has_succeeded,
            "SpecialSuiteFailureReasons": ["Suite Timeout Elapsed"], "RunTime": 5, "SpecReports": specs,
        });
        serde_json::to_string_pretty(&[suite]).unwrap()
    }

    fn results(text: &str) -> ParsedArtifacts {
        let mut parsed = ParsedArtifacts::default();
        read(&Source::default(), text, &BUILT_IN_RULES, &mut parsed);
        super::super::merge::add_missing(&mut parsed);
        parsed
    }

    #[test]
    fn a_failed_spec_has_its_junit_name_its_words_and_its_times_in_utc() {
        let mut failed = spec("It", "failed", "Boom");
        failed["ContainerHierarchyTexts"] = json!(["When upgrading", ""]);
        failed["ContainerHierarchyLabels"] = json!([["slow"], null]);
        failed["LeafNodeText"] = json!("works");
        failed["LeafNodeLabels"] = json!(["ipv6", "slow"]);
        failed["CapturedGinkgoWriterOutput"] = json!("cluster demo-x1\ncleaning up\n");
        failed["SpecEvents"] = json!([
            {"SpecEventType": "By", "Message": "Waiting", "TimelineLocation": place(2, 0)},
            {"SpecEventType": "By", "Message": "Deleting", "TimelineLocation": place(4, 16)},
        ]);
        failed["AdditionalFailures"] = json!([{"State": "failed", "Failure":
            {"Message": "Stuck", "FailureNodeType": "AfterEach", "TimelineLocation": place(5, 999)}}]);
        let parsed = results(&report(false, &[failed]));
        let [test] = &parsed.tests[..] else { panic!("{parsed:?}") };
        let failure = test.failure.as_ref().unwrap();
        assert_eq!((&*test.name, &*failure.message), ("[It] When upgrading works [slow, ipv6]", "Boom"));
        assert_eq!([test.start, failure.step_started, failure.time, test.end], [0, 2, 3, 9].map(utc).map(Some));
        assert_eq!(failure.later_failures, ["In AfterEach: Stuck"]);
        assert!(test.possible_object_names().any(|name| name == "demo-x1"));
    }

    #[test]
    fn each_state_gives_its_status() {
        let mut retried = spec("It", "passed", "");
        retried["SpecEvents"] = json!([{"SpecEventType": "Retry", "Attempt": 1, "TimelineLocation": place(4, 0)}]);
        retried["AdditionalFailures"] =
            json!([{"State": "failed", "Failure": {"Message": "Boom", "TimelineLocation": place(3, 0)}}]);
        let interrupted = spec("It", "interrupted", "Interrupted by Other Ginkgo Process");
        for (specs, expected) in [
            (vec![spec("It", "passed", ""), spec("It", "skipped", "No IPv6"), spec("It", "pending", "")], vec![Passed]),
            (vec![retried], vec![Flaky]),
            (vec![interrupted, spec("It", "timedout", "Too slow")], vec![Failed, Interrupted]),
            (vec![spec("BeforeSuite", "passed", "")], vec![]),
            (vec![spec("AfterSuite", "failed", "Boom"), spec("AfterSuite", "failed", "Boom")], vec![Failed]),
            (vec![spec("AfterSuite", "failed", "Boom"), spec("AfterSuite", "panicked", "Bang")], vec![Failed, Failed]),
        ] {
            let statuses: Vec<_> = results(&report(true, &specs)).tests.iter().map(|test| test.status).collect();
            assert_eq!(statuses, expected, "{specs:?}");
        }
    }

    #[test]
    fn a_suite_that_fails_with_no_failed_spec_is_a_failure_with_its_reason() {
        let parsed = results(&report(false, &[]));
        let message = &parsed.tests[0].failure.as_ref().unwrap().message;
        assert_eq!(parsed.tests[0].name, "[Suite] e2e");
        assert!(message.ends_with("SuiteSucceeded=false, Suite Timeout Elapsed"), "{message}");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_report_that_is_cut_anywhere_says_so_and_keeps_its_whole_specs(cut in any::<prop::sample::Index>()) {
            let text = report(false, &[spec("It", "failed", "Boom"), spec("It", "passed", "")]);
            let kept = &text[..cut.index(text.len())];
            let parsed = results(kept);
            prop_assert_eq!(parsed.unread_results.len(), 1);
            // Only the brace that closes a spec is indented by six spaces.
            prop_assert_eq!(parsed.tests.len(), kept.matches("\n      }").count());
        }
    }
}
