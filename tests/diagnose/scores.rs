//! The files in tests/scores, and docs/scores.md, which is written from them.

use std::fmt::Write;

use harness::blind::{Row, answer_table, reason_table};
use harness::faults::score_table;
use harness::runs::from_lines;
use serde::{Deserialize, Serialize};

/// The `scores.jsonl` of the latest run on a final seed, as it came.
const BLIND_FIRST_TRY: &str = "tests/scores/blind-first-try.jsonl";
pub const BLIND_TODAY: &str = "tests/scores/blind-today.jsonl";
pub const FAULTS: &str = "tests/scores/faults.jsonl";
pub const GROUPING: &str = "tests/scores/grouping.jsonl";

/// How triage groups the recorded failures of one fault.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Grouping {
    pub fault: String,
    pub failures: usize,
    pub groups: usize,
    /// The other faults in those groups.
    pub shared_with: Vec<String>,
}

/// Like a snapshot, but the file holds nothing else.
pub fn expect_file(path: &str, content: &str) {
    if std::env::var("INSTA_UPDATE").is_ok_and(|update| update == "always") {
        std::fs::write(path, content).unwrap();
    }
    let stored = std::fs::read_to_string(path).unwrap();
    let new: Vec<_> = content.lines().filter(|line| !stored.lines().any(|old| old == *line)).collect();
    assert!(stored == content, "{path} would change; docs/testing.md says how to accept that. New lines: {new:#?}");
}

fn grouping_table() -> String {
    let rows: Vec<Grouping> = from_lines(GROUPING);
    let (exact, others): (Vec<_>, Vec<_>) =
        rows.iter().partition(|row| row.failures > 1 && row.groups == 1 && row.shared_with.is_empty());
    let mut table =
        String::from("| Fault | Its failures | Groups | Other faults in those |\n| --- | --- | --- | --- |\n");
    for Grouping { fault, failures, groups, shared_with } in others {
        writeln!(table, "| {fault} | {failures} | {groups} | {} |", shared_with.join(", ")).unwrap();
    }
    table + &format!("| Each of the other {} | 2 or more | 1 | |\n", exact.len())
}

#[test]
fn the_page_of_scores_is_current() {
    let (first_try, today): (Vec<Row>, Vec<Row>) = (from_lines(BLIND_FIRST_TRY), from_lines(BLIND_TODAY));
    let page = [
        "# Scores\n\n`make generate` writes this page from the files in `tests/scores`.\n",
        "## Blind benchmark, first try\n\n[The blind benchmark](blind.md) has the method. These runs are of a final seed, with the code frozen.\n",
        &answer_table(&first_try),
        &reason_table("Suite", &first_try, |row| row.suite),
        &reason_table("Kind", &first_try, |row| row.kind),
        "## Blind benchmark, recorded runs\n\nThis is a regression test of today's code on the runs that it was tuned on. \
         \"Live\" is a replay of\nthe recording here, which holds no workloads or custom resources.\n",
        &answer_table(&today),
        &reason_table("Kind", &today, |row| row.kind),
        &reason_table("Phase", &today, |row| row.phase),
        "## Written faults\n\nThis is a regression test. [The e2e suite](e2e.md#written-faults) has the method.\n",
        &score_table(&from_lines(FAULTS)),
        "## Grouping\n\nThis is a regression test. [The e2e suite](e2e.md#grouping) has the method.\n",
        &grouping_table(),
    ];
    expect_file("docs/scores.md", &page.join("\n"));
}
