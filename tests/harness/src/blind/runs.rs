//! Reads the folder of one lab of the benchmark, and scores each of its specs.

use std::fs;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Attempt, Case, Kind, Mutation, Outcome, Part, Phase, Score, TestSuite};
use crate::runs::{diagnose, diagnose_without_own_folder, files, put, unpack};

const MUTATIONS: &str = "mutations.json";

/// The three things that a person can read of a run.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Views<T> {
    /// What `deflake run` published while the suite ran.
    pub live: T,
    /// What `deflake diagnose` says of the suite's artifacts alone.
    pub artifacts: T,
    /// The report that `deflake run` writes at the end.
    #[serde(rename = "final")]
    pub final_report: T,
}

/// One line of a file of scores.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Row {
    pub suite: TestSuite,
    pub id: String,
    pub kind: Kind,
    pub phase: Phase,
    pub part: Part,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scores: Option<Views<Score>>,
}

/// A folder with the mutations, the suite's `artifacts`, and its record of each spec under `injections`.
pub struct LabFolder(pub PathBuf);

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    Some(serde_json::from_slice(&fs::read(path).ok()?).unwrap())
}

impl LabFolder {
    pub fn create(path: PathBuf, mutations: &[Mutation]) -> Self {
        put(&path, MUTATIONS, serde_json::to_vec_pretty(mutations).unwrap());
        Self(path)
    }

    /// The labs in a folder, in order.
    fn all_in(folder: &Path) -> Vec<Self> {
        let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths.into_iter().filter(|path| path.join(MUTATIONS).exists()).map(Self).collect()
    }

    pub fn mutations(&self) -> Vec<Mutation> {
        read(&self.0.join(MUTATIONS)).unwrap()
    }

    pub fn artifacts(&self) -> PathBuf {
        self.0.join("artifacts")
    }

    pub fn save_attempt(&self, id: &str, attempt: &Attempt) {
        put(&self.0, &format!("injections/{id}.json"), serde_json::to_vec(attempt).unwrap());
    }

    /// A spec that never started has an empty attempt.
    pub fn cases(&self) -> Vec<Case> {
        let attempt = |id: &str| read(&self.0.join(format!("injections/{id}.json"))).unwrap_or_default();
        self.mutations().into_iter().map(|mutation| Case { attempt: attempt(&mutation.id), mutation }).collect()
    }

    /// The reports of the deflake that the suite ran under.
    pub fn reports_as_written(&self) -> Views<Value> {
        let written = |name: &str| read(&self.artifacts().join("deflake").join(name)).unwrap_or_default();
        Views {
            live: written("diagnoses.json"),
            artifacts: diagnose_without_own_folder(&self.artifacts()),
            final_report: written("report.json"),
        }
    }

    /// What today's deflake makes of the same run. A replay of the recording stands in for the live report.
    pub fn reports_of_today(&self) -> Views<Value> {
        Views {
            live: diagnose(self.artifacts().join("deflake/timeline.jsonl")),
            artifacts: diagnose_without_own_folder(&self.artifacts()),
            final_report: diagnose(self.artifacts()),
        }
    }
}

/// Unpacks the runs in tests/blind, and gives each of their labs to `read`.
pub fn each_recorded_lab<T>(read: impl Fn(&LabFolder) -> T) -> Vec<T> {
    let read_archive = |(name, _)| {
        let folder = unpack(format!("tests/blind/{name}"));
        LabFolder::all_in(folder.path()).iter().map(&read).collect::<Vec<_>>()
    };
    files("tests/blind").into_iter().flat_map(read_archive).collect()
}

/// Scores the specs that shared a lab.
pub fn score_cases(cases: &[Case], reports: &Views<Value>) -> Vec<Row> {
    let row = |case: &Case| {
        let Mutation { id, suite, kind, site } = case.mutation.clone();
        let others: Vec<_> = cases.iter().filter(|other| other.mutation.id != id).collect();
        let scores = (case.outcome() != Outcome::NotMet).then(|| Views {
            live: case.score_live(&reports.live, &others),
            artifacts: case.score_finished(&reports.artifacts, &others),
            final_report: case.score_finished(&reports.final_report, &others),
        });
        Row { suite, id, kind, phase: site.phase, part: site.part, outcome: case.outcome(), scores }
    };
    cases.iter().map(row).collect()
}
