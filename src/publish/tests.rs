use jiff::SignedDuration;

use super::*;
use crate::api::{Confidence, FlakeDiagnosis, Link, MAX_REMEDIATIONS, ObjectRef, Outcome, REMEDIATED, Spec};
use crate::diagnosis::{Evaluation, Found};
use crate::facts::ClusterId;
use crate::rules::{Action, Attempt, Effect, Remedy};
use crate::testing::{image, time};

fn found(name: &str, links: usize) -> Found {
    let mut object =
        FlakeDiagnosis::new(name, Spec { cause: "X".into(), cluster: None, subject: ObjectRef::node("n") });
    object.status_mut().confidence = Some(Confidence::Likely);
    object.status_mut().chain = vec![Link::default(); links];
    let effects = vec![Effect::ImageMissing { node: "n".into(), image: image("app") }];
    Found { object, effects, attempts: Vec::new(), remedies: Vec::new(), due: time(0) }
}

/// Evaluates at this second, and returns what is written.
fn step(ledger: &mut Ledger, found: impl IntoIterator<Item = Found>, seconds: i64) -> Vec<FlakeDiagnosis> {
    let evaluation = Evaluation { found: found.into_iter().collect(), ..Evaluation::default() };
    ledger.update(&ClusterId::home(), &evaluation, time(seconds));
    let writes = ledger.take_notices(time(seconds), false).into_iter();
    writes.filter_map(|notice| if let Notice::Write { object, .. } = notice { Some(*object) } else { None }).collect()
}

fn names(ledger: &Ledger) -> Vec<&str> {
    ledger.diagnoses().map(FlakeDiagnosis::name).collect()
}

#[test]
fn a_grace_period_delays_publishing() {
    let mut ledger = Ledger::default();
    let slow = || Found { due: time(60), ..found("a", 1) };
    assert!(step(&mut ledger, [slow()], 59).is_empty());
    assert_eq!(ledger.held().count(), 1);
    assert_eq!(step(&mut ledger, [slow()], 60).len(), 1);
}

#[test]
fn a_fault_that_returns_is_counted_and_a_flicker_is_not() {
    let mut ledger = Ledger::default();
    step(&mut ledger, [found("a", 1)], 0);
    step(&mut ledger, [], 1);
    step(&mut ledger, [found("a", 1)], 2);
    step(&mut ledger, [], 10);
    let closed = step(&mut ledger, [], 12).remove(0);
    assert_eq!(
        (closed.status().is_active(), closed.status().count, closed.status().last_seen),
        (false, 1, Some(time(2)))
    );

    let again = step(&mut ledger, [found("a", 1)], 20).remove(0);
    assert_eq!((again.status().is_active(), again.status().count, again.status().first_seen), (true, 2, Some(time(0))));
}

#[test]
fn a_restart_carries_a_diagnosis_on_without_a_write() {
    let stored = step(&mut Ledger::default(), [found("a", 3)], 0);
    let mut ledger = Ledger::new(Retention::default(), stored, time(5));

    assert_eq!(ledger.open(&ClusterId::home())[0].effects, found("a", 3).effects);
    assert!(step(&mut ledger, [], 6).is_empty());
    assert!(step(&mut ledger, [found("a", 1)], 15).is_empty());
    let status = ledger.diagnoses().next().unwrap().status();
    assert_eq!((status.count, status.chain.len()), (1, 3));
}

#[test]
fn a_diagnosis_that_changes_every_second_is_written_ever_more_rarely() {
    let mut ledger = Ledger::default();
    let writes = (0..600).flat_map(|second| {
        let mut changing = found("a", 1);
        changing.object.status_mut().summary = second.to_string();
        step(&mut ledger, [changing], second)
    });
    assert_eq!(writes.count(), 17);
}

fn of(cause: &str, name: &str) -> Found {
    let mut found = found(name, 1);
    found.object.spec.cause = cause.into();
    found
}

fn denial(name: &str) -> Found {
    let attempt =
        Attempt { action: Action::DenyWrite, time: time(0), outcome: Outcome::Succeeded, message: name.into() };
    Found { attempts: vec![attempt], ..of("Denied", name) }
}

fn limited_to(limit: u16) -> Ledger {
    Ledger::new(Retention { limit, age: SignedDuration::from_secs(100) }, Vec::new(), time(0))
}

/// The names, with the hash of a summary's left out.
fn short_names(ledger: &Ledger) -> Vec<&str> {
    names(ledger).into_iter().map(|name| name.rsplit_once('-').map_or(name, |(stem, _)| stem)).collect()
}

#[test]
fn closed_diagnoses_make_room_and_expire_but_active_ones_do_not() {
    let mut ledger = limited_to(2);
    step(&mut ledger, ["a", "b", "c"].map(|name| of(name, name)), 0);
    assert_eq!(names(&ledger), ["a", "b"]);

    for second in [1, 3, 4] {
        step(&mut ledger, ["b", "c"].map(|name| of(name, name)), second);
    }
    assert_eq!(names(&ledger), ["b", "c"]);

    ledger.tidy(|_| true, time(1000));
    assert_eq!(names(&ledger), ["b", "c"]);
    ledger.tidy(|_| false, time(1000));
    ledger.tidy(|_| false, time(1001));
    assert!(names(&ledger).is_empty());
}

#[test]
fn a_storm_is_folded_and_neither_erases_other_causes_nor_keeps_them_out() {
    let mut ledger = limited_to(5);
    let storm = || (0..9).map(|number| of("Storm", &format!("s{number}")));
    step(&mut ledger, [of("Earlier", "earlier")], 0);
    for second in [1, 3, 4] {
        step(&mut ledger, storm(), second);
    }
    assert_eq!(short_names(&ledger), ["earlier", "s0", "s1", "s2", "storm-folded"]);

    let writes: Vec<_> =
        (10..13).map(|second| step(&mut ledger, storm().chain([of("Later", "later")]), second).len()).collect();
    assert_eq!((short_names(&ledger), writes), (vec!["earlier", "later", "s0", "s1", "storm-folded"], vec![2, 0, 0]));

    let summary = |ledger: &Ledger| ledger.diagnoses().last().map(|it| (it.status().count, it.status().is_active()));
    assert_eq!(summary(&ledger), Some((7, true)));
    step(&mut ledger, [], 20);
    ledger.tidy(|_| true, time(20));
    assert_eq!(summary(&ledger), Some((7, false)));
}

#[test]
fn the_record_of_a_denial_outlasts_a_storm_and_gets_in_during_one() {
    let mut ledger = limited_to(4);
    let storm = || (0..9).map(|number| of(&format!("Cause{}", number / 2), &format!("s{number}")));
    step(&mut ledger, [denial("before")], 0);
    for second in [1, 3, 4, 5] {
        step(&mut ledger, storm(), second);
    }
    step(&mut ledger, storm().chain([denial("during")]), 6);

    assert!(names(&ledger).contains(&"before") && names(&ledger).contains(&"during"), "{:?}", names(&ledger));
    assert_eq!(names(&ledger).len(), 4);
}

#[test]
fn a_store_that_is_full_of_denials_folds_them_with_their_records() {
    let mut ledger = limited_to(3);
    for (second, name) in (0..).step_by(10).zip(["a", "b", "c", "d", "e"]) {
        step(&mut ledger, [denial(name)], second);
        step(&mut ledger, [], second + 1);
        step(&mut ledger, [], second + 4);
    }
    let records = ledger.diagnoses().flat_map(|it| &it.status().remediations);
    let mut messages: Vec<_> = records.map(|record| record.message.as_str()).collect();
    messages.sort_unstable();
    assert_eq!((messages, names(&ledger).len()), (vec!["a", "b", "c", "d", "e"], 3));
}

#[test]
fn an_effect_of_a_later_release_costs_a_stored_diagnosis_nothing_else() {
    let mut stored = step(&mut Ledger::default(), [found("a", 1)], 0);
    let source = ClusterId::root_named("kind");
    let state = serde_json::json!({"source": source, "effects": [{"Unheard": {}}, found("a", 1).effects[0]]});
    stored[0].metadata.annotations = Some([("deflake.dev/state".into(), state.to_string())].into());

    let ledger = Ledger::new(Retention::default(), stored, time(5));

    assert_eq!(ledger.open(&source).iter().map(|open| open.effects.len()).collect::<Vec<_>>(), [1]);
}

#[test]
fn an_outage_neither_resolves_a_fault_nor_counts_it_again() {
    let stuck = || {
        let mut found = found("a", 1);
        found.object.spec.subject = ObjectRef::new("cluster.x-k8s.io", "Machine", "ns", "m");
        found
    };
    let mut ledger = Ledger::default();
    step(&mut ledger, [stuck(), found("b", 1)], 0);
    ledger.update(&ClusterId::home(), &Evaluation { partial: true, ..Evaluation::default() }, time(1));
    for second in 50..200 {
        // The probes are back after ten seconds, and Cluster API's watches much later.
        let found = (second >= 60).then(|| found("b", 1)).into_iter().collect();
        ledger.update(
            &ClusterId::home(),
            &Evaluation { found, lacks_capi: true, ..Evaluation::default() },
            time(second),
        );
    }
    step(&mut ledger, [stuck(), found("b", 1)], 200);
    assert_eq!(ledger.diagnoses().map(|it| it.status().count).collect::<Vec<_>>(), [1, 1]);
}

#[test]
fn an_interrupted_repair_stays_on_record_when_the_next_is_needless() {
    let (mut ledger, remedy) = (Ledger::default(), Remedy::RestoreImage { node: "n".into(), image: image("app") });
    step(&mut ledger, [found("a", 1)], 0);
    ledger.begin_repair("a", &remedy, time(0));
    let mut ledger = Ledger::new(Retention::default(), step(&mut ledger, [found("a", 1)], 0), time(5));
    ledger.begin_repair("a", &remedy, time(6));
    ledger.end_repair("a", None, time(6));

    let written = step(&mut ledger, [], 7).remove(0);

    let [record] = &written.status().remediations[..] else { panic!("{written:?}") };
    assert_eq!((&*record.action, record.outcome), ("RestoreImage", Outcome::Interrupted));
    assert_eq!(written.status().condition(REMEDIATED).unwrap().reason, "Interrupted");
}

#[test]
fn repeated_attempts_are_recorded_once_and_bounded() {
    let mut ledger = Ledger::default();
    let attempt =
        |i| Attempt { action: Action::PinImage, time: time(i), outcome: Outcome::Skipped, message: String::new() };
    let with_attempts = || Found { attempts: (0..40).map(attempt).collect(), ..found("a", 1) };

    let written = step(&mut ledger, [with_attempts()], 50).remove(0);

    assert_eq!(written.status().remediations.len(), MAX_REMEDIATIONS);
    assert_eq!(written.status().condition(REMEDIATED).unwrap().reason, "ObserveOnly");
    assert!(step(&mut ledger, [with_attempts()], 60).is_empty());
}

/// Users keep these objects across upgrades, so this file is never edited: a new format gets a new one.
#[test]
fn a_stored_v1alpha1_diagnosis_opens_whole() {
    let stored: serde_json::Value = serde_json::from_str(include_str!("../../tests/stored/v1alpha1.json")).unwrap();
    let object: FlakeDiagnosis = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(serde_json::json!(object), stored);

    let ledger = Ledger::new(Retention::default(), vec![object], time(0));
    assert_eq!(ledger.open(&ClusterId::home().child(&crate::facts::Key::new("e2e", "c1")))[0].effects.len(), 5);
}
