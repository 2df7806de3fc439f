//! Scores deflake's answers against the truths in tests/e2e/faults.yaml.

use std::fmt::Write;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::runs::{diagnoses_of_a_spec, list};

/// The part of a row that scoring needs. The header of faults.yaml explains the fields.
#[derive(Deserialize)]
pub struct Fault {
    pub name: String,
    pub area: String,
    #[serde(default)]
    pub serial: bool,
    pub truth: Truth,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Truth {
    pub object: String,
    pub words: Vec<String>,
    #[serde(default)]
    pub causes: Vec<String>,
    #[serde(default)]
    pub consequences: Vec<String>,
}

/// What the suite recorded of one fault.
#[derive(Deserialize)]
pub struct Injection {
    pub namespace: String,
    pub start: Timestamp,
    pub end: Timestamp,
    pub injected: bool,
    pub failed: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Score {
    /// A diagnosis has the right cause.
    Named,
    /// No diagnosis has the right cause, but one has the words that an expert would point to in its first three items of evidence.
    Shown,
    Missed,
    /// A diagnosis names a cause that is not true of this fault, whatever the others say.
    Wrong,
}

pub fn read_table(name: &str) -> Vec<Fault> {
    let path = crate::repository("tests/e2e").join(name);
    serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

impl Fault {
    /// `run` is the folder that holds the artifacts.
    pub fn injection(&self, run: &Path) -> Injection {
        self.injection_if_any(run).unwrap_or_else(|| panic!("{} has no record of {}", run.display(), self.name))
    }

    pub fn injection_if_any(&self, run: &Path) -> Option<Injection> {
        let record = std::fs::read(run.join(format!("injections/{}.json", self.name))).ok()?;
        Some(serde_json::from_slice(&record).unwrap())
    }

    /// Scores the diagnoses that `deflake diagnose` tied to this fault's spec.
    pub fn score_offline(&self, report: &Value) -> Score {
        let title = format!("With fault {} in ", self.name);
        let test = list(&report["tests"]).iter().find(|test| test["name"].as_str().unwrap().contains(&title));
        let Some(test) = test else { return Score::Missed };
        let is_tied = |diagnosis: &&Value| {
            let name = &diagnosis["metadata"]["name"];
            test["diagnosis"] == *name || list(&test["fallout"]).contains(name)
        };
        self.score(&list(&report["items"]).iter().filter(is_tied).collect::<Vec<_>>())
    }

    /// Scores the diagnoses that began while this fault's spec ran, in its namespace or, if it ran alone, anywhere.
    pub fn score_live(&self, report: &Value, injection: &Injection) -> Score {
        let namespace = (!self.serial).then_some(injection.namespace.as_str());
        self.score(&diagnoses_of_a_spec(report, namespace, [injection.start, injection.end]))
    }

    fn score(&self, diagnoses: &[&Value]) -> Score {
        let Truth { words, causes, consequences, .. } = &self.truth;
        let named: Vec<_> =
            diagnoses.iter().map(|diagnosis| diagnosis["spec"]["cause"].as_str().unwrap().to_owned()).collect();
        let is_true =
            |cause: &String| cause == "Undetermined" || causes.contains(cause) || consequences.contains(cause);
        let quotes_truth = |diagnosis: &&Value| {
            let mut first_items = list(&diagnosis["status"]["evidence"]).iter().take(3);
            first_items.any(|item| words.iter().any(|words| item["message"].as_str().unwrap().contains(words)))
        };
        if !named.iter().all(is_true) {
            Score::Wrong
        } else if named.iter().any(|cause| causes.contains(cause)) {
            Score::Named
        } else if diagnoses.iter().any(quotes_truth) {
            Score::Shown
        } else {
            Score::Missed
        }
    }
}

/// One line of tests/scores/faults.jsonl.
#[derive(Deserialize, Serialize)]
pub struct Row {
    pub fault: String,
    pub live: Score,
    pub artifacts: Score,
}

/// A Markdown table of each fault's live and offline score, with the totals below it.
pub fn score_table(rows: &[Row]) -> String {
    let faults = read_table("faults.yaml");
    let mut table =
        String::from("| Fault | Area | Object | Live | From the artifacts |\n| --- | --- | --- | --- | --- |\n");
    for Row { fault, live, artifacts } in rows {
        let Fault { area, truth, .. } = faults.iter().find(|known| known.name == *fault).unwrap();
        writeln!(table, "| {fault} | {area} | {} | {live:?} | {artifacts:?} |", truth.object).unwrap();
    }
    table += "\n| Score | Live | From the artifacts |\n| --- | --- | --- |\n";
    for score in [Score::Named, Score::Shown, Score::Missed, Score::Wrong] {
        let live = rows.iter().filter(|row| row.live == score).count();
        let artifacts = rows.iter().filter(|row| row.artifacts == score).count();
        writeln!(table, "| {score:?} | {live} | {artifacts} |").unwrap();
    }
    table
}
