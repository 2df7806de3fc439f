//! The blind benchmark's recorded runs, and that its scoring gives nothing away.

use std::sync::LazyLock;

use harness::blind::*;
use harness::runs::*;
use serde_json::{Value, json};

use crate::real_runs::FORBIDDEN;
use crate::scores::{BLIND_TODAY, expect_file};

/// The cases of each recorded lab.
static LABS: LazyLock<Vec<Vec<Case>>> = LazyLock::new(|| each_recorded_lab(LabFolder::cases));

fn cases(outcome: Outcome) -> impl Iterator<Item = &'static Case> {
    LABS.iter().flatten().filter(move |case| case.outcome() == outcome)
}

/// A report with one diagnosis, which is of the case's time and namespace and is tied to its test.
fn report(case: &Case, cause_name: &str, summary: &str, evidence: &[&str]) -> Value {
    let evidence: Vec<_> = evidence.iter().map(|message| json!({"message": message})).collect();
    json!({
        "items": [{
            "metadata": {"name": "it"},
            "spec": {"cause": cause_name, "subject": {"namespace": case.attempt.namespace}},
            "status": {"summary": summary, "evidence": evidence, "firstSeen": case.attempt.end},
        }],
        "tests": [{"name": case.mutation.id, "outcome": "Failed", "diagnosis": "it"}],
    })
}

/// The answer live and for the finished run.
fn answers(case: &Case, report: &Value) -> [Answer; 2] {
    [case.score_live(report, &[]).answer, case.score_finished(report, &[]).answer]
}

fn truth(case: &Case) -> String {
    let Site { marker, object, .. } = &case.mutation.site;
    format!("Because of {}.", marker.clone().unwrap_or(format!("{} {}", object.kind, case.object_name())))
}

#[test]
fn the_recorded_runs_score_as_before() {
    let rows = each_recorded_lab(|lab| {
        for (path, content) in files(&lab.0) {
            assert!(!FORBIDDEN.is_match(&content), "{path}");
        }
        // Development runs leave the Chainsaw suite out, so it has no score here. Its log and its JUnit report both have each test.
        if lab.mutations()[0].suite == TestSuite::Chainsaw {
            let report = diagnose_without_own_folder(&lab.artifacts());
            let failed = lab.cases().iter().filter(|case| case.attempt.failure.is_some()).count();
            assert_eq!(report["coverage"]["artifacts"]["testsFailed"], failed);
            Vec::new()
        } else {
            score_cases(&lab.cases(), &lab.reports_of_today())
        }
    });
    expect_file(BLIND_TODAY, &to_lines(&rows.concat()));
}

#[test]
fn a_deflake_that_answers_nothing_scores_zero() {
    assert!(cases(Outcome::Red).count() >= 60);
    for case in cases(Outcome::Red) {
        assert_eq!(answers(case, &json!({"items": []})), [Answer::Missed; 2], "{:?}", case.mutation);
    }
}

#[test]
fn repeating_the_failure_scores_only_where_that_has_the_marker() {
    let mut name_their_object = 0;
    for case in cases(Outcome::Red) {
        let failure = case.attempt.failure.as_deref().unwrap();
        let marker = case.mutation.site.marker.as_ref();
        let expected = if marker.is_some_and(|marker| failure.replace('\\', "").contains(marker)) {
            Answer::Reason
        } else {
            Answer::Missed
        };
        name_their_object += usize::from(marker.is_none() && failure.contains(&case.object_name()));
        for echo in [failure.into(), format!("The test fails: {}", failure.replace('\n', " "))] {
            assert_eq!(answers(case, &report(case, "Undetermined", &echo, &[&echo])), [expected; 2], "{echo}");
        }
    }
    assert!(name_their_object > 0, "no case tempts the scorer");
}

#[test]
fn the_truth_scores_by_its_place_and_a_wrong_cause_spoils_it() {
    for case in cases(Outcome::Red) {
        let truth = truth(case);
        for (cause_name, summary, evidence, expected) in [
            ("Undetermined", truth.as_str(), vec![], Answer::Reason),
            ("Undetermined", "Stuck.", vec!["a", "b", &truth], Answer::InEvidence),
            ("Undetermined", "Stuck.", vec!["a", "b", "c", &truth], Answer::Missed),
            ("CloudQuota", &truth, vec![], Answer::WrongCause),
        ] {
            assert_eq!(answers(case, &report(case, cause_name, summary, &evidence)), [expected; 2], "{truth}");
        }
    }
}

#[test]
fn evidence_from_another_spec_is_counted() {
    let lab = LABS.iter().find(|lab| lab.len() > 1).unwrap();
    let [case, other] =
        [0, 1].map(|index| lab.iter().filter(|case| case.outcome() == Outcome::Red).nth(index).unwrap());
    for (about, is_cited) in [(case, false), (other, true)] {
        let report =
            report(case, "Undetermined", "Stuck.", &[&format!("Machine {}/m has no Node", about.attempt.namespace)]);
        assert_eq!(case.score_finished(&report, &[other]).cites_another_spec, is_cited);
    }
}

#[test]
fn a_failure_that_is_claimed_of_a_control_is_a_false_alarm() {
    assert!(cases(Outcome::Control).count() > 0);
    for case in cases(Outcome::Control) {
        assert_eq!(answers(case, &json!({"items": []})), [Answer::Quiet; 2]);
        assert_eq!(case.score_finished(&report(case, "Undetermined", "Stuck.", &[]), &[]).answer, Answer::FalseAlarm);
        assert_eq!(case.score_live(&report(case, "CloudQuota", "Stuck.", &[]), &[]).answer, Answer::FalseAlarm);
    }
}

#[test]
fn a_spec_that_failed_before_its_fault_or_for_another_reason_is_not_scored() {
    let Case { mutation, attempt } = cases(Outcome::Red).next().unwrap();
    let timed_out = Attempt { failure: Some("Timed out".into()), ..attempt.clone() };
    for attempt in
        [Attempt { injected: false, ..timed_out.clone() }, Attempt { failed_for_another_reason: true, ..timed_out }]
    {
        let nothing = Views { live: Value::Null, artifacts: Value::Null, final_report: Value::Null };
        let [row] = score_cases(&[Case { mutation: mutation.clone(), attempt }], &nothing).try_into().unwrap();
        assert_eq!((row.outcome, row.scores), (Outcome::NotMet, None));
    }
}
