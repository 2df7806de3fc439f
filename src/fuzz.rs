//! One entry to every parser of foreign input, for the fuzzer and for a quick seeded test.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;

use crate::report::Format;
use crate::rules::RuleSet;

/// Shared between inputs, so that its patterns are compiled once.
static RULES: LazyLock<Arc<RuleSet>> = LazyLock::new(Arc::default);

/// Reads the bytes as artifacts, as a rule file and as an address, and renders the diagnosis in every format.
///
/// # Panics
///
/// If a report cannot be rendered, or lets a control character through.
pub fn exercise(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    drop(crate::offline::download::Address::parse(&text));
    if text.starts_with("rules") {
        drop(crate::rules::parse_rules(&text));
    }
    let today = Timestamp::from_second(1_800_000_000).unwrap_or_default();
    for (_, evidence) in crate::offline::parse::read_bytes(bytes, &RULES, today) {
        let report = crate::offline::attribute::diagnose(evidence, &RULES);
        for format in [Format::Text, Format::Json, Format::Yaml, Format::Junit, Format::Markdown, Format::Html] {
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

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 128, ..crate::testing::seeded() })]

        #[test]
        fn a_damaged_file_of_the_example_run_gives_safe_reports(
            mut file in prop::sample::select(example_files()),
            edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..8),
        ) {
            for (at, byte) in edits {
                *at.get_mut(&mut file) = byte;
            }
            exercise(&file);
        }
    }
}
