//! Sums scores up in Markdown tables.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::{Answer, Outcome, Row, Score};

fn count(rows: &[&Row], outcome: Outcome) -> usize {
    rows.iter().filter(|row| row.outcome == outcome).count()
}

/// How many rows pass the check live, from the artifacts and in the final report, as three cells.
fn cells(rows: &[&Row], check: impl Fn(Score) -> bool) -> String {
    let mut counts = [0; 3];
    for views in rows.iter().filter_map(|row| row.scores) {
        for (count, score) in counts.iter_mut().zip([views.live, views.artifacts, views.final_report]) {
            *count += usize::from(check(score));
        }
    }
    counts.map(|count| count.to_string()).join(" | ")
}

/// How often each answer was given.
pub fn answer_table(rows: &[Row]) -> String {
    let rows: Vec<_> = rows.iter().collect();
    let [red, controls, not_met] = [Outcome::Red, Outcome::Control, Outcome::NotMet].map(|it| count(&rows, it));
    let mut table = format!(
        "Red runs: {red}. Controls: {controls}. Specs that did not meet their faults: {not_met}.\n\n\
         | Answer | Live | From the artifacts | Final report |\n| --- | --- | --- | --- |\n"
    );
    for (answer, title) in [
        (Answer::Reason, "The summary has the reason"),
        (Answer::InEvidence, "Only the first three items of evidence have it"),
        (Answer::Missed, "Missed"),
        (Answer::WrongCause, "A wrong cause"),
        (Answer::FalseAlarm, "A false alarm on a control"),
    ] {
        writeln!(table, "| {title} | {} |", cells(&rows, |score| score.answer == answer)).unwrap();
    }
    writeln!(
        table,
        "| Any answer with evidence from another spec | {} |",
        cells(&rows, |score| score.cites_another_spec)
    )
    .unwrap();
    table
}

/// How often the summary has the reason, for each value of a key such as the suite.
pub fn reason_table<K: Copy + Ord + serde::Serialize>(heading: &str, rows: &[Row], key: impl Fn(&Row) -> K) -> String {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        groups.entry(key(row)).or_default().push(row);
    }
    let mut table = format!(
        "| {heading} | Controls | Red runs | Reason, live | From the artifacts | Final report |\n\
         | --- | --- | --- | --- | --- | --- |\n"
    );
    for (key, rows) in groups {
        let (controls, red) = (count(&rows, Outcome::Control), count(&rows, Outcome::Red));
        let reasons = cells(&rows, |score| score.answer == Answer::Reason);
        writeln!(table, "| {} | {controls} | {red} | {reasons} |", super::name_of(key)).unwrap();
    }
    table
}
