//! Reads test results from the output of `go test -json`, as a stream. Each line is an event: a test starts, prints something or ends.

use std::collections::BTreeMap;
use std::io::{self, Read};

use jiff::Timestamp;
use serde::Deserialize;

use super::case::add_defects;
use super::ginkgo_console::GinkgoConsole;
use super::go_test::{Action, GoTests};
use super::go_test_output::{Output, OutputLine, package_that_did_not_build};
use super::job_log::JobLog;
use super::merge::Format;
use crate::offline::parse::bytes::ansi::strip_colours;
use crate::offline::parse::bytes::decode::in_blocks;
use crate::offline::parse::parsed::{ParsedArtifacts, Source};
use crate::rules::RuleSet;
use crate::util::text::prefix::unprefixed;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Event {
    time: String,
    action: Action,
    package: String,
    /// Empty if the event is about the whole package.
    test: String,
    output: String,
    output_type: String,
    /// What is being built, in the events that Go 1.24 and later write for a build.
    import_path: String,
    /// The `import_path` of the build that made this package fail.
    failed_build: String,
}

/// The first event may follow other text, such as the go command's messages about downloads.
pub(in crate::offline::parse) fn looks_like_events(head: &str) -> bool {
    let lines = head.lines().filter(|line| line.contains("\"Action\""));
    lines.filter_map(|line| serde_json::from_str::<Event>(line).ok()).any(|event| {
        let has_subject = !(event.package.is_empty() && event.test.is_empty() && event.import_path.is_empty());
        has_subject && event.action != Action::Other
    })
}

#[derive(Default)]
struct Build {
    output: Output,
    has_failed: bool,
    /// A package's failure already quotes this build's output.
    is_reported: bool,
}

/// What a package prints, as Ginkgo's console output.
struct PackageOutput<'a> {
    ginkgo: GinkgoConsole<'a>,
    /// Go splits a long line over several events.
    unfinished: String,
}

struct Reader<'a> {
    source: &'a Source,
    rules: &'a RuleSet,
    /// The number of the last line that was not empty, of the last event, and of the last event that was not valid JSON.
    line: usize,
    last_event: Option<usize>,
    damaged_line: Option<usize>,
    tests: GoTests<'a>,
    builds: BTreeMap<String, Build>,
    /// By package. The lines that are not events are under the empty name.
    outputs: BTreeMap<String, PackageOutput<'a>>,
    /// Before Go 1.24, the compiler's errors are among the lines that are not events.
    other_text: Output,
    job: JobLog,
    found: ParsedArtifacts,
}

impl Reader<'_> {
    fn read_line(&mut self, raw: &str, number: usize) {
        let text = unprefixed(raw).trim_end();
        if text.is_empty() {
            return;
        }
        self.line = number;
        if text.trim_start().starts_with("{\"") {
            self.last_event = Some(number);
            match serde_json::from_str(text) {
                Ok(event) => self.read_event(event),
                Err(_) => self.damaged_line = Some(number),
            }
            return;
        }
        let printed = OutputLine { text: format!("{text}\n"), number, ..OutputLine::default() };
        self.read_output("", &printed);
        self.job.read_line(self.source, text, number, self.last_event.is_some());
        self.other_text.add(&printed);
        if let Some(package) = package_that_did_not_build(text) {
            self.tests.add_package_failure(package, std::mem::take(&mut self.other_text), &printed);
        }
    }

    fn read_output(&mut self, package: &str, printed: &OutputLine) {
        add_defects(self.source, &printed.text, printed.number, self.rules, &mut self.found);
        let new_output =
            || PackageOutput { ginkgo: GinkgoConsole::new(self.source, self.rules), unfinished: String::new() };
        let PackageOutput { ginkgo, unfinished } = self.outputs.entry(package.into()).or_insert_with(new_output);
        for piece in printed.text.split_inclusive('\n') {
            unfinished.push_str(piece);
            if piece.ends_with('\n') {
                let line = std::mem::take(unfinished);
                ginkgo.read_line(String::from_utf8_lossy(&strip_colours(line.as_bytes())).trim_end(), printed.number);
            }
        }
    }

    fn read_event(&mut self, mut event: Event) {
        // Go writes the year 1 for a time that was never set.
        let time = event.time.parse::<Timestamp>().ok().filter(|time| *time > Timestamp::UNIX_EPOCH);
        let text = std::mem::take(&mut event.output);
        let printed = OutputLine { text, number: self.line, time, is_error: event.output_type == "error" };
        if event.action == Action::Output {
            self.read_output(&event.package, &printed);
        }
        match event.action {
            Action::Other => {}
            Action::BuildOutput => self.builds.entry(event.import_path).or_default().output.add(&printed),
            Action::BuildFail => self.builds.entry(event.import_path).or_default().has_failed = true,
            _ if !event.test.is_empty() => {
                self.tests.read_test_event(&event.package, &event.test, event.action, &printed);
            }
            Action::Fail if let Some(build) = self.builds.get_mut(&event.failed_build) => {
                build.is_reported = true;
                self.tests.end_package(&event.package, &event.package, false, &printed);
                self.tests.add_package_failure(&event.package, build.output.clone(), &printed);
            }
            Action::Pass | Action::Fail | Action::Skip => {
                self.tests.end_package(&event.package, &event.package, event.action == Action::Fail, &printed);
            }
            _ => self.tests.add_package_output(&event.package, &printed),
        }
    }

    fn finish(mut self, parsed: &mut ParsedArtifacts) {
        let last = OutputLine { number: self.line, ..OutputLine::default() };
        if self.damaged_line == Some(self.line) || self.tests.has_unfinished_package() {
            self.found.note_cut_off(self.source, self.line, "JSON");
        } else if let Some(line) = self.damaged_line {
            self.found.note_unread_results(self.source, line, "not valid JSON, so a test's event is missing");
        }
        for (import_path, build) in self.builds.into_iter().filter(|(_, build)| build.has_failed && !build.is_reported)
        {
            self.tests.add_package_failure(&import_path, build.output, &last);
        }
        let specs_failed = self.outputs.values().any(|output| output.ginkgo.has_failed_spec());
        for output in self.outputs.into_values() {
            output.ginkgo.finish(&mut self.found);
        }
        self.tests.into_report(Format::Events, specs_failed).add_to(&mut self.found);
        self.job.finish(self.last_event, &mut self.found);
        self.found.recognised_files = 1;
        parsed.merge(self.found);
    }
}

pub(in crate::offline::parse) fn read(
    source: &Source,
    input: impl Read,
    rules: &RuleSet,
    parsed: &mut ParsedArtifacts,
) -> io::Result<()> {
    let mut reader = Reader {
        source,
        rules,
        line: 0,
        last_event: None,
        damaged_line: None,
        tests: GoTests::new(source, rules),
        builds: BTreeMap::new(),
        outputs: BTreeMap::new(),
        other_text: Output::default(),
        job: JobLog::default(),
        found: ParsedArtifacts::default(),
    };
    let mut number = 0;
    // A line that is too long is cut, and is then reported as not valid JSON.
    let outcome = in_blocks(input, |block| {
        for line in String::from_utf8_lossy(block).lines() {
            number += 1;
            reader.read_line(line, number);
        }
    });
    reader.finish(parsed);
    outcome.map(drop)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::offline::parse::Test;
    use crate::testing::{BUILT_IN_RULES, seeded};

    /// Each part between bars is an event of package `p`: its action, its test or `-`, and its output.
    fn events(script: &str) -> Vec<String> {
        let event = |part: &str| {
            let mut words = part.splitn(3, ' ');
            let (action, test) = (words.next().unwrap(), words.next().filter(|test| *test != "-").unwrap_or(""));
            let output = words.next().map(|text| format!("{text}\n")).unwrap_or_default();
            json!({"Action": action, "Package": "p", "Test": test, "Output": output}).to_string()
        };
        script.split('|').map(event).collect()
    }

    fn results(text: &str) -> ParsedArtifacts {
        let mut parsed = ParsedArtifacts::default();
        read(&Source::default(), text.as_bytes(), &BUILT_IN_RULES, &mut parsed).unwrap();
        super::super::merge::add_missing(&mut parsed);
        parsed
    }

    fn summary(text: &str) -> String {
        let describe = |test: &Test| {
            let failure = test.failure.as_ref().map(|failure| format!(" at {}: {}", failure.log.line, failure.message));
            format!("{} {:?}{}", test.name, test.status, failure.unwrap_or_default())
        };
        results(text).tests.iter().map(describe).collect::<Vec<_>>().join("; ")
    }

    #[test]
    fn each_way_of_ending_gives_its_result() {
        for (script, expected) in [
            (
                "run A|run B|output B Boom|output A Fine|pass A|fail B|run C|skip C|fail",
                "A Passed; B Failed at 3: B failed: Boom",
            ),
            ("run A|run A/b|output A/b  a.go:1: Boom|fail A/b|fail A|fail", "A/b Failed at 3: a.go:1: Boom"),
            ("run A|run A/b|fail A/b|output A panic: Boom|fail A|fail", "A/b Failed at 4: panic: Boom"),
            ("run A|run B|output B panic: Boom|fail B|fail", "B Failed at 3: panic: Boom; A Interrupted"),
            (
                "run A|pause A|run B|run B/c|output - panic: test timed out after 1s|fail",
                "A Interrupted; B/c Failed at 5: B/c never ended: panic: test timed out after 1s",
            ),
            ("run A|pass A|output - Leak|fail", "A Passed; [Suite] p Failed at 3: [Suite] p failed: Leak"),
            ("run A|fail A|fail|run A|pass A|pass", "A Flaky at 2: A failed, and printed nothing"),
            ("run A|fail A|run A|pass A|fail", "A Failed at 2: A failed, and printed nothing"),
            ("run BenchmarkA|pass", ""),
        ] {
            let text = events(script).join("\n");
            assert_eq!(summary(&text), expected, "{script}");
            assert!(looks_like_events(&text) && results(&text).unread_results.is_empty(), "{script}");
        }
    }

    #[test]
    fn a_failed_build_is_one_failure_with_the_compilers_error() {
        let with_events = [
            r#"{"ImportPath":"q [p.test]","Action":"build-output","Output":"a.go:1:2: undefined: x\n"}"#,
            r#"{"ImportPath":"q [p.test]","Action":"build-fail"}"#,
            r#"{"Action":"fail","Package":"p","FailedBuild":"q [p.test]"}"#,
        ];
        let expected = "[Suite] p Failed at 1: [Suite] p failed: a.go:1:2: undefined: x";
        assert_eq!(summary(&with_events.join("\n")), expected);
        let as_text = summary("a.go:1:2: undefined: x\nFAIL\tp [build failed]\n");
        assert_eq!(as_text, format!("{expected} FAIL p [build failed]"));
    }

    #[test]
    fn a_stream_that_is_cut_off_reports_the_test_that_was_running() {
        let text = format!("{}\n{{\"Action\":\"outp", events("run A|output A Waiting").join("\n"));
        assert_eq!(summary(&text), "A Failed at 2: A never ended: Waiting");
        let parsed = results(&text);
        assert!(parsed.unread_results[0].contains("cut off"));
    }

    #[test]
    fn the_parents_of_a_deep_subtest_are_followed_only_so_far() {
        let name = format!("T{}", "/a".repeat(50_000));
        assert_eq!(results(&events(&format!("run T|run {name}|fail")).join("\n")).tests.len(), 1);
        assert!(super::super::go_test::parents(&name).map(str::len).sum::<usize>() < name.len());
    }

    #[test]
    fn a_log_in_json_is_not_taken_for_events() {
        assert!(!looks_like_events(r#"{"Time":"2026-03-04T05:00:00Z","Action":"start","msg":"Hi"}"#));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn other_lines_between_the_events_change_no_result(between in r"(\r?\n(go: [a-z ]{0,9}|\{\}|é)?){0,3}\r?\n") {
            let text = events("run A|run B|output B Boom|output A Fine|pass A|fail B|fail").join(between.as_str());
            let line = 1 + 2 * between.matches('\n').count();
            prop_assert_eq!(summary(&text), format!("A Passed; B Failed at {line}: B failed: Boom"));
        }
    }
}
