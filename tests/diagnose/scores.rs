//! The files in tests/scores, and docs/results.md, which is written from them.

use std::fmt::Write;

use harness::blind::{Row, answer_table, reason_table};
use harness::faults::score_table;
use harness::runs::from_lines;
use serde::{Deserialize, Serialize};

/// The `scores.jsonl` of the latest run on a final seed, as it came.
const BLIND_FIRST_TRY: &str = "tests/scores/blind-first-try.jsonl";
pub const BLIND_TODAY: &str = "tests/scores/blind-today.jsonl";
pub const FAULTS: &str = "tests/scores/faults.jsonl";
const MEASURED: &str = "tests/scores/measured.yaml";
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

/// Figures that a slow command has printed.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Measurement {
    title: String,
    command: String,
    method: String,
    columns: Vec<String>,
    rows: Vec<Vec<String>>,
}

fn measurements() -> String {
    let all: Vec<Measurement> = serde_saphyr::from_slice(&std::fs::read(MEASURED).unwrap()).unwrap();
    let section = |Measurement { title, command, method, columns, rows }| {
        assert!(rows.iter().all(|row| row.len() == columns.len()), "{title}");
        let rule = vec!["---".to_owned(); columns.len()];
        let table: Vec<_> =
            [columns, rule].into_iter().chain(rows).map(|row| format!("| {} |\n", row.join(" | "))).collect();
        format!("## {title}\n\n```sh\n{command}\n```\n\n{method}\n{}", table.concat())
    };
    all.into_iter().map(section).collect::<Vec<_>>().join("\n")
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
        "# Results\n\n`make generate` writes this page from the files in `tests/scores`.\n",
        "## Blind benchmark, first try\n\n[Testing](testing.md#the-blind-benchmark) has the method. These runs are of a final seed, with the code frozen.\n",
        &answer_table(&first_try),
        &reason_table("Suite", &first_try, |row| row.suite),
        &reason_table("Kind", &first_try, |row| row.kind),
        "## Blind benchmark, recorded runs\n\nThis is a regression test of today's code on the runs that it was tuned on. \
         \"Live\" is a replay of\nthe recording here, which holds no workloads or custom resources.\n",
        &answer_table(&today),
        &reason_table("Kind", &today, |row| row.kind),
        &reason_table("Phase", &today, |row| row.phase),
        "## Written faults\n\n`make e2e-faults` injects each fault of `tests/e2e/faults.yaml` into the quick-start spec. The truths are \
         model-labelled, two were\nwidened after their first run, and the code was tuned on all of them, so this is a regression test. \
         Named means the right cause; Shown,\nthe true words in the first three items of evidence. Live is what was reported when the \
         runs were recorded.\n",
        &score_table(&from_lines(FAULTS)),
        "## Grouping\n\nA regression test of `deflake triage` on those runs, in which each fault is recorded at least twice.\n",
        &grouping_table(),
        &measurements(),
    ];
    expect_file("docs/results.md", &page.join("\n"));
}
