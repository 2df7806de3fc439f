//! Tests of when the tracker publishes, updates, closes and evicts diagnoses.

use jiff::SignedDuration;

use super::*;
use crate::api::{Confidence, Link, MAX_REMEDIATIONS, ObjectRef, REMEDIATED};
use crate::rules::{Action, Effect, Finding, IMAGE_GARBAGE_COLLECTED};
use crate::testing::{image, time};

/// A diagnosis whose chain has this many links.
fn diagnosis(name: &str, links: usize) -> Diagnosis {
    let finding = Finding {
        confidence: Confidence::Likely,
        chain: vec![Link::default(); links],
        effects: vec![Effect::ImageMissing { node: "n".into(), image: image("app") }],
        ..Finding::new(&IMAGE_GARBAGE_COLLECTED, ObjectRef::node("n"), String::new())
    };
    Diagnosis { name: name.into(), ..Diagnosis::new(&ClusterId::home(), finding) }
}

fn edited(mut diagnosis: Diagnosis, edit: impl FnOnce(&mut Finding)) -> Diagnosis {
    edit(&mut diagnosis.finding);
    diagnosis
}

/// Evaluates at this second, and returns what is written.
fn step(
    tracker: &mut DiagnosisTracker,
    found: impl IntoIterator<Item = Diagnosis>,
    seconds: i64,
) -> Vec<FlakeDiagnosis> {
    let evaluation = Evaluation { found: found.into_iter().collect(), ..Evaluation::default() };
    tracker.update(&ClusterId::home(), evaluation, time(seconds));
    let writes = tracker.take_changes(time(seconds), false).into_iter();
    writes.filter_map(|change| if let Change::Write { object, .. } = change { Some(*object) } else { None }).collect()
}

fn names(tracker: &DiagnosisTracker) -> Vec<&str> {
    tracker.published().map(|diagnosis| diagnosis.name.as_str()).collect()
}

#[test]
fn a_grace_period_delays_publishing() {
    let mut tracker = DiagnosisTracker::default();
    let slow = || edited(diagnosis("a", 1), |finding| finding.grace_ends_at = time(60));
    assert!(step(&mut tracker, [slow()], 59).is_empty());
    assert_eq!(tracker.pending_count(), 1);
    assert_eq!(step(&mut tracker, [slow()], 60).len(), 1);
}

#[test]
fn a_fault_that_returns_is_counted_and_a_flicker_is_not() {
    let mut tracker = DiagnosisTracker::default();
    step(&mut tracker, [diagnosis("a", 1)], 0);
    step(&mut tracker, [], 1);
    step(&mut tracker, [diagnosis("a", 1)], 2);
    step(&mut tracker, [], 10);
    let closed = step(&mut tracker, [], 12).remove(0);
    assert_eq!(
        (closed.status().is_active(), closed.status().count, closed.status().last_seen),
        (false, 1, Some(time(2)))
    );

    let again = step(&mut tracker, [diagnosis("a", 1)], 20).remove(0);
    assert_eq!((again.status().is_active(), again.status().count, again.status().first_seen), (true, 2, Some(time(0))));
}

#[test]
fn a_fault_that_returns_keeps_what_its_first_occurrence_showed() {
    let showing = |message: &str| edited(diagnosis("a", 1), |finding| finding.chain[0].message = message.into());
    let mut tracker = DiagnosisTracker::default();
    let mut shown = Vec::new();
    for (start, message) in [(0, "first"), (100, "second"), (200, "third")] {
        let written = step(&mut tracker, [showing(message)], start).remove(0);
        shown = written.status().chain.iter().map(|link| link.message.clone()).collect();
        step(&mut tracker, [], start + 10);
        step(&mut tracker, [], start + 20);
    }
    assert_eq!(shown, ["first", "third"]);
}

#[test]
fn a_diagnosis_survives_a_restart_without_a_write() {
    let stored = step(&mut DiagnosisTracker::default(), [diagnosis("a", 3)], 0);
    let mut tracker = DiagnosisTracker::new(Retention::default(), stored, time(5));

    assert_eq!(tracker.active_in(&ClusterId::home())[0].effects, diagnosis("a", 3).finding.effects);
    assert!(step(&mut tracker, [], 6).is_empty());
    assert!(step(&mut tracker, [diagnosis("a", 1)], 15).is_empty());
    let status = tracker.published().next().unwrap().status();
    assert_eq!((status.count, status.chain.len()), (1, 3));
}

#[test]
fn a_diagnosis_that_changes_every_second_is_written_ever_more_rarely() {
    let mut tracker = DiagnosisTracker::default();
    let writes = (0..600).flat_map(|second| {
        let mut changing = diagnosis("a", 1);
        changing.finding.summary = second.to_string();
        step(&mut tracker, [changing], second)
    });
    let writes = writes.count();
    assert!((10..30).contains(&writes), "{writes} writes in ten minutes, where one a minute is the least");
}

fn of_cause(cause: &str, name: &str) -> Diagnosis {
    let mut found = diagnosis(name, 1);
    found.finding.cause = cause.to_owned().into();
    found
}

fn denial(name: &str) -> Diagnosis {
    let attempt =
        Attempt { action: Action::DenyWrite, time: time(0), outcome: Outcome::Succeeded, message: name.into() };
    edited(of_cause("Denied", name), |finding| finding.attempts = vec![attempt])
}

fn limited_to(limit: usize) -> DiagnosisTracker {
    DiagnosisTracker::new(Retention { limit, age: SignedDuration::from_secs(100) }, Vec::new(), time(0))
}

/// The names, without the hash that ends a summary's name.
fn short_names(tracker: &DiagnosisTracker) -> Vec<&str> {
    names(tracker).into_iter().map(|name| name.rsplit_once('-').map_or(name, |(stem, _)| stem)).collect()
}

#[test]
fn closed_diagnoses_make_room_and_expire_but_active_ones_do_not() {
    let mut tracker = limited_to(2);
    step(&mut tracker, ["a", "b", "c"].map(|name| of_cause(name, name)), 0);
    assert_eq!(names(&tracker), ["a", "b"]);

    for second in [1, 3, 4] {
        step(&mut tracker, ["b", "c"].map(|name| of_cause(name, name)), second);
    }
    assert_eq!(names(&tracker), ["b", "c"]);

    tracker.expire(|_| true, time(1000));
    assert_eq!(names(&tracker), ["b", "c"]);
    tracker.expire(|_| false, time(1000));
    tracker.expire(|_| false, time(1001));
    assert!(names(&tracker).is_empty());
}

#[test]
fn many_diagnoses_of_one_cause_are_folded_and_do_not_displace_other_causes() {
    let mut tracker = limited_to(5);
    let flood = || (0..9).map(|number| of_cause("Storm", &format!("s{number}")));
    step(&mut tracker, [of_cause("Earlier", "earlier")], 0);
    for second in [1, 3, 4] {
        step(&mut tracker, flood(), second);
    }
    assert_eq!(short_names(&tracker), ["earlier", "s0", "s1", "s2", "storm-folded"]);

    let writes: Vec<_> =
        (10..13).map(|second| step(&mut tracker, flood().chain([of_cause("Later", "later")]), second).len()).collect();
    assert_eq!((short_names(&tracker), writes), (vec!["earlier", "later", "s0", "s1", "storm-folded"], vec![2, 0, 0]));

    let summary = |tracker: &DiagnosisTracker| {
        tracker.published().last().map(|diagnosis| (diagnosis.history.count, diagnosis.history.is_active()))
    };
    assert_eq!(summary(&tracker), Some((7, true)));
    step(&mut tracker, [], 20);
    tracker.expire(|_| true, time(20));
    assert_eq!(summary(&tracker), Some((7, false)));
}

#[test]
fn the_record_of_a_denial_is_kept_and_admitted_when_the_limit_is_reached() {
    let mut tracker = limited_to(4);
    let flood = || (0..9).map(|number| of_cause(&format!("Cause{}", number / 2), &format!("s{number}")));
    step(&mut tracker, [denial("before")], 0);
    for second in [1, 3, 4, 5] {
        step(&mut tracker, flood(), second);
    }
    step(&mut tracker, flood().chain([denial("during")]), 6);

    assert!(names(&tracker).contains(&"before") && names(&tracker).contains(&"during"), "{:?}", names(&tracker));
    assert_eq!(names(&tracker).len(), 4);
}

#[test]
fn a_store_that_is_full_of_denials_folds_them_with_their_records() {
    let mut tracker = limited_to(3);
    for (second, name) in (0..).step_by(10).zip(["a", "b", "c", "d", "e"]) {
        step(&mut tracker, [denial(name)], second);
        step(&mut tracker, [], second + 1);
        step(&mut tracker, [], second + 4);
    }
    let records = tracker.published().flat_map(|diagnosis| &diagnosis.history.remediations);
    let mut messages: Vec<_> = records.map(|record| record.message.as_str()).collect();
    messages.sort_unstable();
    assert_eq!((messages, names(&tracker).len()), (vec!["a", "b", "c", "d", "e"], 3));
}

#[test]
fn an_unknown_effect_in_a_stored_diagnosis_is_skipped_and_the_rest_is_loaded() {
    let mut stored = step(&mut DiagnosisTracker::default(), [diagnosis("a", 1)], 0);
    let source = ClusterId::root_named("kind");
    let state = serde_json::json!({"source": source, "effects": [{"FromALaterRelease": {}}, diagnosis("a", 1).finding.effects[0]]});
    stored[0].metadata.annotations = Some([("deflake.dev/state".into(), state.to_string())].into());

    let tracker = DiagnosisTracker::new(Retention::default(), stored, time(5));

    assert_eq!(tracker.active_in(&source).iter().map(|active| active.effects.len()).collect::<Vec<_>>(), [1]);
}

#[test]
fn an_outage_neither_resolves_a_fault_nor_counts_it_again() {
    let stuck = || {
        let mut found = diagnosis("a", 1);
        found.finding.subject = ObjectRef::new("cluster.x-k8s.io", "Machine", "ns", "m");
        found
    };
    let mut tracker = DiagnosisTracker::default();
    step(&mut tracker, [stuck(), diagnosis("b", 1)], 0);
    tracker.update(&ClusterId::home(), Evaluation { is_partial: true, ..Evaluation::default() }, time(1));
    for second in 50..200 {
        // The probes are back after ten seconds, and Cluster API's watches much later.
        let found = if second >= 60 { vec![diagnosis("b", 1)] } else { Vec::new() };
        tracker.update(
            &ClusterId::home(),
            Evaluation { found, capi_unsynced: true, ..Evaluation::default() },
            time(second),
        );
    }
    step(&mut tracker, [stuck(), diagnosis("b", 1)], 200);
    assert_eq!(tracker.published().map(|diagnosis| diagnosis.history.count).collect::<Vec<_>>(), [1, 1]);
}

#[test]
fn an_interrupted_repair_stays_on_record_when_the_next_is_not_needed() {
    let mut tracker = DiagnosisTracker::default();
    let remedy = Remedy::RestoreImage { node: "n".into(), image: image("app") };
    step(&mut tracker, [diagnosis("a", 1)], 0);
    tracker.begin_repair("a", &remedy, time(0));
    let mut tracker = DiagnosisTracker::new(Retention::default(), step(&mut tracker, [diagnosis("a", 1)], 0), time(5));
    tracker.begin_repair("a", &remedy, time(6));
    tracker.end_repair("a", None, time(6));

    let written = step(&mut tracker, [], 7).remove(0);

    let [record] = &written.status().remediations[..] else { panic!("{written:?}") };
    assert_eq!((&*record.action, record.outcome), ("RestoreImage", Outcome::Interrupted));
    assert_eq!(written.status().condition(REMEDIATED).unwrap().reason, "Interrupted");
}

#[test]
fn repeated_attempts_are_recorded_once_and_bounded() {
    let mut tracker = DiagnosisTracker::default();
    let attempt =
        |i| Attempt { action: Action::PinImage, time: time(i), outcome: Outcome::Skipped, message: String::new() };
    let with_attempts = || edited(diagnosis("a", 1), |finding| finding.attempts = (0..40).map(attempt).collect());

    let written = step(&mut tracker, [with_attempts()], 50).remove(0);

    assert_eq!(written.status().remediations.len(), MAX_REMEDIATIONS);
    assert_eq!(written.status().condition(REMEDIATED).unwrap().reason, "ObserveOnly");
    assert!(step(&mut tracker, [with_attempts()], 60).is_empty());
}

/// Users keep these objects across upgrades, so the fixture is never edited: a new format gets a new one.
#[test]
fn a_stored_v1alpha1_diagnosis_loads_without_loss() {
    let stored: serde_json::Value = serde_json::from_str(include_str!("../../../tests/stored/v1alpha1.json")).unwrap();
    let object: FlakeDiagnosis = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(serde_json::json!(Diagnosis::from_object(object.clone()).to_object()), stored);

    let tracker = DiagnosisTracker::new(Retention::default(), vec![object], time(0));
    assert_eq!(
        tracker.active_in(&ClusterId::home().child(&crate::facts::NamespacedName::new("e2e", "c1")))[0].effects.len(),
        5
    );
}
