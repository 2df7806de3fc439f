//! Feeds arbitrary bytes to the parsers of untrusted input. The fuzzer and a quick seeded test both use this entry point.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::report::Format;
use crate::report::known::KnownFailures;
use crate::rules::RuleSet;

/// The rule set is shared between inputs so that its patterns are compiled only once.
static RULES: LazyLock<Arc<RuleSet>> = LazyLock::new(Arc::default);

/// The current time for the parsers, in Unix seconds. It is fixed so that an input always gives the same result.
const FIXED_NOW: i64 = 1_800_000_000;

/// Parses the bytes as artifacts, as a rule file, as a plan, as a known-failures file and as a URL, and renders the diagnosis in every format.
///
/// # Panics
///
/// If a report cannot be rendered, or contains a control character.
pub fn exercise(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    drop(crate::offline::download::Address::parse(&text));
    let has_key = |key: &str| text.lines().any(|line| line.starts_with(key));
    if has_key("rules") {
        drop(crate::rules::parse_rules(&text));
    }
    if text.contains("deflakePlan") {
        drop(crate::plan::Plan::parse(&text));
    }
    let now = Timestamp::from_second(FIXED_NOW).unwrap_or_default();
    if has_key("known") {
        drop(KnownFailures::parse(&text, now.to_zoned(TimeZone::UTC).date(), &|_| true));
    }
    for (_, parsed) in crate::offline::parse::read_bytes(bytes, &RULES, now) {
        let report = crate::offline::attribute::diagnose(parsed, &RULES).report;
        for format in
            [Format::Text, Format::Json, Format::Yaml, Format::Junit, Format::Markdown, Format::Html, Format::Github]
        {
            let output = report.render(format);
            assert!(output.is_ok_and(|output| !output.contains(['\x1b', '\0', '\r'])), "{format:?}");
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn example_files() -> Vec<Vec<u8>> {
        let entries = walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/run")).sort_by_file_name();
        entries.into_iter().filter_map(|entry| std::fs::read(entry.unwrap().path()).ok()).collect()
    }

    /// Mutation does not find a format by chance, so a seed that its parser no longer accepts leaves that parser without fuzzing.
    #[test]
    fn the_seeds_of_tables_test_results_and_known_failures_are_read_by_their_parsers() {
        let seed = |name| std::fs::read_to_string(format!("{}/tests/fuzz/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let now = Timestamp::from_second(FIXED_NOW).unwrap();
        let parse = |name| crate::offline::parse::read_bytes(seed(name).as_bytes(), &RULES, now).remove(0).1;
        for name in ["describe-v1beta1.txt", "describe-v1beta2.txt", "kubectl-describe.txt"] {
            assert!(!parse(name).described.is_empty(), "{name}");
        }
        for (name, test) in [
            ("ginkgo-report.json", "When upgrading works"),
            ("go-test.jsonl", "TestB/c"),
            ("ginkgo-console.txt", "Till"),
        ] {
            assert!(parse(name).tests.iter().any(|parsed| parsed.name.contains(test)), "{name}");
        }
        let known = KnownFailures::parse(&seed("known.yaml"), now.to_zoned(TimeZone::UTC).date(), &|_| true).unwrap();
        assert_eq!(known.warnings, Vec::<String>::new());
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 128, ..crate::testing::seeded() })]

        #[test]
        fn a_corrupted_example_file_renders_without_control_characters(
            mut file in prop::sample::select(example_files()),
            edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..8),
        ) {
            for (index, byte) in edits {
                *index.get_mut(&mut file) = byte;
            }
            exercise(&file);
        }
    }
}
