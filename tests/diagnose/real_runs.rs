//! Artifacts of Cluster API's suite on real kind and CAPD, packed by tests/e2e/trim-run.sh.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use regex::bytes::Regex;
use serde_json::Value;
use tempfile::TempDir;

use harness::faults::{Fault, Injection, Row, read_table};
use harness::runs::*;

use crate::scores::{FAULTS, GROUPING, Grouping, expect_file};

/// "PRIVATE KEY" as it is and at each alignment of base64, a service account's token, and a home directory.
pub static FORBIDDEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"PRIVATE KEY|UFJJVkFURSBLRV|BSSVZBVEUgS0V|QUklWQVRFIEtFW|eyJhbGciOi|/root/|/home/\w").unwrap()
});

pub struct Run {
    folder: TempDir,
}

impl Run {
    /// deflake's own results are moved out of the artifacts, to `deflake` beside them.
    pub fn unpack(name: &str) -> Self {
        let folder = unpack(format!("tests/runs/{name}.tar.xz"));
        let own = folder.path().join("artifacts/deflake");
        if own.exists() {
            std::fs::rename(own, folder.path().join("deflake")).unwrap();
        }
        Self { folder }
    }

    fn live(&self) -> Value {
        serde_json::from_slice(&std::fs::read(self.folder.path().join("deflake/diagnoses.json")).unwrap()).unwrap()
    }

    pub fn artifacts(&self) -> PathBuf {
        self.folder.path().join("artifacts")
    }

    pub fn offline(&self) -> Value {
        diagnose(self.artifacts())
    }

    fn faults_that_took_effect(&self) -> BTreeMap<String, Injection> {
        let files = files(self.artifacts());
        let injection = |fault: Fault| {
            let injection = fault.injection_if_any(self.folder.path()).filter(|it| fault.took_effect(&files, it))?;
            Some((fault.name, injection))
        };
        read_table("faults.yaml").into_iter().filter_map(injection).collect()
    }
}

pub fn names(prefix: &str) -> Vec<String> {
    let archives = files(harness::repository("tests/runs")).into_iter().map(|(path, _)| path.replace(".tar.xz", ""));
    archives.filter(|name| name.starts_with(prefix)).collect()
}

/// What `diagnose` says of a recorded run's artifacts. Several tests need that, and it is slow.
pub fn report_of(name: &str) -> &'static Value {
    static REPORTS: LazyLock<BTreeMap<String, OnceLock<Value>>> =
        LazyLock::new(|| names("").into_iter().map(|name| (name, OnceLock::new())).collect());
    REPORTS[name].get_or_init(|| Run::unpack(name).offline())
}

#[test]
fn the_recorded_faults_score_as_before() {
    // The faults that were run again have archives of their own, whose names sort before `faults-management`.
    let read = |name: &String| {
        let run = Run::unpack(name);
        (run.faults_that_took_effect(), run.live(), report_of(name))
    };
    let reports: Vec<_> = names("faults-").iter().map(read).collect();
    let faults = read_table("faults.yaml");
    let mut scores = Vec::new();
    for fault in &faults {
        let run = reports.iter().find(|(injections, ..)| injections.contains_key(&fault.name));
        let (injections, live, offline) =
            run.unwrap_or_else(|| panic!("{} took effect in no recorded run", fault.name));
        let (live, artifacts) = (fault.score_live(live, &injections[&fault.name]), fault.score_offline(offline));
        scores.push(Row { fault: fault.name.clone(), live, artifacts });
    }
    expect_file(FAULTS, &to_lines(&scores));
}

#[test]
fn triage_groups_the_recorded_faults_as_before() {
    let names = names("").into_iter().filter(|name| !name.starts_with("red-"));
    let runs: Vec<_> = names.map(|name| Run::unpack(&name)).collect();
    let triage = json(deflake(&["triage", "-o", "json"]).args(runs.iter().map(Run::artifacts)).output().unwrap());
    let groups = triage["groups"].as_array().unwrap();

    let mut groups_of_faults: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for run in &runs {
        for fault in run.faults_that_took_effect().into_keys() {
            let is_it = |failure: &Value| {
                failure["run"].as_str() == run.artifacts().to_str()
                    && failure["test"].as_str().unwrap().contains(&format!("With fault {fault} in "))
            };
            let group =
                groups.iter().position(|group| group["failures"].as_array().unwrap().iter().any(is_it)).unwrap();
            groups_of_faults.entry(fault).or_default().push(group);
        }
    }

    let grouping = |(fault, own): (&String, &Vec<usize>)| {
        let others = groups_of_faults
            .iter()
            .filter(|(other, its)| *other != fault && its.iter().any(|group| own.contains(group)));
        Grouping {
            fault: fault.clone(),
            failures: own.len(),
            groups: own.iter().collect::<BTreeSet<_>>().len(),
            shared_with: others.map(|(other, _)| other.clone()).collect(),
        }
    };
    expect_file(GROUPING, &to_lines(&groups_of_faults.iter().map(grouping).collect::<Vec<_>>()));
}

#[test]
fn green_runs_give_no_diagnosis_and_no_gap() {
    let green = names("green-");
    assert!(!green.is_empty());
    for name in green {
        let report = report_of(&name);
        assert_eq!((causes(report), texts(&report["coverage"]["gaps"])), (vec![], vec![]), "{name}");
        assert_ne!(report["coverage"]["artifacts"]["testsPassed"], 0, "{name}");
    }
}

#[test]
fn a_late_ca_injection_in_a_move_is_named() {
    assert_eq!(causes(report_of("red-late-ca-injection")), ["WebhookCertMismatch"]);
}

#[test]
fn no_fixture_holds_a_key_a_token_or_a_local_path() {
    let runs: Vec<_> = names("").iter().map(|name| Run::unpack(name)).collect();
    for folder in runs.iter().map(|run| run.folder.path()).chain([Path::new(EXAMPLE)]) {
        for (path, content) in files(folder) {
            assert!(!FORBIDDEN.is_match(&content), "{path}");
        }
    }
}

#[test]
fn every_image_that_periodic_collection_deleted_is_listed() {
    let report = report_of("red-image-gc");
    assert_eq!(causes(report), ["ImageGarbageCollected"]);
    let summary = report["items"][0]["status"]["summary"].as_str().unwrap();
    assert_eq!((summary.matches("-amd64:dev").count(), summary.matches("cert-manager-").count()), (4, 2), "{summary}");
}
