//! The search, against a stand-in for a suite. `make e2e-races` has real ones.

use jiff::SignedDuration;

use super::outlasting::outlasts;
use super::search::{Race, Search, Trials};
use super::steps::{Party, steps};
use super::trial::{Failure, Trial};
use super::*;
use crate::api::Firing;
use crate::plan::{Action, ClusterRole, Perturbation, Plan, Trigger, Verb, Victim, Write};
use crate::testing::time;

struct Suite<F> {
    /// The ID of the failure that this run's plan gives, and whether it is outlasted.
    fails: F,
    /// In seconds. Every perturbation fires from 0 to 3.
    fails_at: i64,
    plans: Vec<Plan>,
}

fn write(second: i64, user: &str, verb: Verb, kind: &str, changes: &[&str]) -> Write {
    Write {
        time: time(second),
        cluster: ClusterRole::Management,
        user: user.into(),
        manager: None,
        verb,
        kind: kind.into(),
        namespace: "ns".into(),
        name: "a".into(),
        changes: changes.iter().map(ToString::to_string).collect(),
        deleting: false,
    }
}

/// The command creates ten kinds, and a controller then gives each a finalizer.
fn writes() -> Vec<Write> {
    let pair = |n: i64| {
        [
            write(n * 10, "admin", Verb::Create, &format!("Kind{n}"), &[]),
            write(n * 10 + 1, "sys/manager", Verb::Update, &format!("Kind{n}"), &["metadata.finalizers"]),
        ]
    };
    (0..10).flat_map(pair).collect()
}

impl<F: FnMut(&Plan) -> Option<(&'static str, bool)>> Trials for Suite<F> {
    async fn run(&mut self, plan: &Plan, _: &str) -> Result<Trial, Stop> {
        self.plans.push(plan.clone());
        let failure = |(id, is_outlasted): (&str, _)| Failure {
            id: id.into(),
            summary: String::new(),
            time: time(self.fails_at),
            is_outlasted,
        };
        let failures = Vec::from_iter((self.fails)(plan).map(failure));
        let firing = |_| Some(Firing { start: time(0), end: time(3), times: 1, on: String::new() });
        Ok(Trial {
            has_failed: !failures.is_empty(),
            failures,
            firings: plan.perturbations.iter().map(firing).collect(),
            writes: writes(),
        })
    }
}

fn freezes_after(plan: &Plan, kind: &str) -> bool {
    plan.perturbations.iter().any(|it| matches!(it.action, Action::Freeze(..)) && it.when.kind.as_deref() == Some(kind))
}

async fn search(
    like: Option<&str>,
    shard: &str,
    fails: impl FnMut(&Plan) -> Option<(&'static str, bool)>,
) -> (Vec<Race>, Vec<Plan>) {
    let target = like.map(|word| Target { id: "wanted".into(), words: [word.into()].into(), ..Target::default() });
    let mut suite = Suite { fails, fails_at: 200, plans: Vec::new() };
    let mut search = Search { trials: &mut suite, target: target.as_ref(), races: Vec::new() };
    search.run(1, shard.parse().unwrap()).await.unwrap();
    (search.races, suite.plans)
}

#[tokio::test]
async fn it_aims_at_the_kind_that_the_failure_names_and_keeps_only_what_counts() {
    let (races, plans) =
        search(Some("kind7s"), "1/1", |plan| freezes_after(plan, "Kind7").then_some(("wanted", false))).await;
    let [race] = &races[..] else { panic!("{races:?}") };
    assert!(race.is_confirmed() && race.plan.perturbations.len() == 1);
    assert!(plans.len() <= 9, "{plans:#?}");
    assert_eq!(
        race.sentence,
        "It fails if sys/manager updates Kind7 ns/a (metadata.finalizers) after admin creates Kind7 ns/a, and before the writer's next step."
    );
}

#[tokio::test]
async fn a_failure_with_another_signature_neither_counts_nor_hides_the_wanted_one() {
    let fails = |plan: &Plan| {
        let delays = plan.perturbations.iter().any(|it| matches!(it.action, Action::Delay(_)));
        if delays { Some(("other", false)) } else { freezes_after(plan, "Kind7").then_some(("wanted", false)) }
    };
    let (races, _) = search(Some("kind7"), "1/1", fails).await;
    assert_eq!(
        races.iter().map(|race| (race.failure.id.as_str(), race.is_confirmed())).collect::<Vec<_>>(),
        [("wanted", true)]
    );
}

#[tokio::test]
async fn an_error_path_of_a_kind_that_the_failure_does_not_name_is_found_although_the_command_never_retries() {
    let refuses = |plan: &Plan, user: &str, kind: Option<&str>| {
        let mut refused =
            plan.perturbations.iter().filter(|it| matches!(it.action, Action::Refuse { .. })).map(|it| &it.when);
        refused.any(|when| {
            when.user.as_deref() == Some(user) && kind.is_none_or(|kind| when.kind.as_deref() == Some(kind))
        })
    };
    let fails = |plan: &Plan| {
        let leaks = refuses(plan, "sys/manager", Some("Kind3")).then_some(("wanted", false));
        refuses(plan, "admin", None).then_some(("refused", false)).or(leaks)
    };
    let (races, plans) = search(Some("kind7"), "1/1", fails).await;
    assert!(races[0].is_confirmed() && races[0].plan.perturbations.len() == 1 && plans.len() <= 12, "{plans:#?}");
}

#[tokio::test]
async fn neither_an_outlasted_wait_nor_one_chance_failure_is_a_race() {
    let (races, _) =
        search(Some("kind7"), "1/1", |plan| freezes_after(plan, "Kind7").then_some(("wanted", true))).await;
    assert!(races.is_empty());
    let mut runs = 0;
    let once = |_: &Plan| {
        runs += 1;
        (runs == 2).then_some(("wanted", false))
    };
    let (races, _) = search(Some("kind7"), "1/1", once).await;
    assert_eq!(races.iter().map(|race| (race.failed, race.runs)).collect::<Vec<_>>(), [(1, 2)]);
}

#[tokio::test]
async fn a_command_that_gives_up_at_a_refusal_shows_no_race_even_in_the_wanted_words() {
    let is_refused =
        |it: &Perturbation| matches!(it.action, Action::Refuse { .. }) && it.when.verb == Some(Verb::Create);
    let target = Target { id: "wanted".into(), ..Target::default() };
    for (fails_at, is_a_race) in [(4, false), (200, true)] {
        let fails = |plan: &Plan| plan.perturbations.iter().any(is_refused).then_some(("wanted", false));
        let mut suite = Suite { fails, fails_at, plans: Vec::new() };
        let mut search = Search { trials: &mut suite, target: Some(&target), races: Vec::new() };
        search.run(1, "1/1".parse().unwrap()).await.unwrap();
        assert_eq!(search.races.iter().any(Race::is_confirmed), is_a_race);
    }
}

#[tokio::test]
async fn a_hunt_goes_on_after_a_find_and_its_shards_share_no_perturbation() {
    let fails =
        |plan: &Plan| ["Kind2", "Kind5"].into_iter().find(|kind| freezes_after(plan, kind)).map(|kind| (kind, false));
    assert_eq!(search(None, "1/1", fails).await.0.iter().filter(|race| race.is_confirmed()).count(), 2);

    let tried = async |shard| {
        let plans = search(None, shard, |_| None).await.1;
        plans.iter().flat_map(|plan| &plan.perturbations).map(ToString::to_string).collect::<Vec<_>>()
    };
    let (all, first, second) = (tried("1/1").await, tried("1/2").await, tried("2/2").await);
    assert!(!first.is_empty() && !second.is_empty() && all.iter().all(|it| first.contains(it) != second.contains(it)));
}

#[test]
fn an_administrators_write_is_a_controllers_if_it_has_a_controllers_field_manager() {
    let by = |manager: &str, write| Write { manager: Some(manager.into()), ..write };
    let writes = [
        by("kubectl", write(0, "admin", Verb::Create, "Machine", &[])),
        by("manager", write(1, "admin", Verb::Update, "Node", &["spec.taints"])),
        by("manager", write(2, "sys/manager", Verb::Update, "Machine", &["status.nodeRef"])),
        write(3, "admin", Verb::Delete, "Machine", &[]),
        write(4, "admin", Verb::Delete, "Node", &[]),
    ];
    let of_the_command: Vec<_> = steps(&writes).iter().map(|step| step.party == Party::Command).collect();
    assert_eq!(of_the_command, [true, false, false, true, false]);
}

#[test]
fn a_later_write_is_selected_by_a_field_that_is_new_or_else_by_its_count() {
    let changes: [&[&str]; 3] = [&["status.phase"], &["status.nodeRef", "status.phase"], &["status.phase"]];
    let writes = changes.map(|fields| write(0, "sys/manager", Verb::Update, "Machine", fields));
    let aims: Vec<_> = steps(&writes).into_iter().filter_map(|step| step.when).map(|it| (it.changes, it.nth)).collect();
    let field = |name: &str| Some(format!("status.{name}"));
    assert_eq!(aims, [(field("phase"), None), (field("nodeRef"), None), (field("phase"), Some(3))]);
}

#[test]
fn the_writes_of_one_save_are_refused_in_different_runs() {
    let writes = ["spec.replicas", "status.replicas"].map(|it| write(0, "sys/manager", Verb::Update, "Pool", &[it]));
    let steps = steps(&writes);
    let refusals = candidates::draw(&steps, None, 1).into_iter().filter(|it| it.aim == candidates::Aim::ErrorPath);
    let mut queue = batches::Queue::new(refusals);
    assert_eq!(std::iter::from_fn(|| queue.pop()).map(|batch| batch.len()).collect::<Vec<_>>(), [1, 1]);
}

#[test]
fn a_perturbation_outlasts_a_wait_that_it_fills_or_a_client_that_keeps_trying() {
    let seconds = SignedDuration::from_secs;
    let (freeze, refuse) =
        (Action::Freeze(Victim::Writer, seconds(20)), Action::Refuse { code: 500, length: Some(seconds(20)) });
    let refused = r#"admission webhook "perturb.deflake.dev" denied the request"#;
    for (action, times, failure, failed, expected) in [
        (&freeze, 1, "context deadline exceeded", 21, true),
        (&freeze, 1, "Timed out after 30.001s.", 30, true),
        (&freeze, 1, "Timed out after 300.001s.", 290, false),
        (&freeze, 1, "the binding is not found", 20, false),
        (&refuse, 10, refused, 15, true),
        (&refuse, 1, refused, 0, false),
        (&refuse, 12, "wanted one owner, actual none", 15, true),
        (&refuse, 1, "wanted one owner, actual none", 15, false),
        (&refuse, 12, "timed out waiting for the Machine to go", 35, true),
        (&refuse, 12, "timed out waiting for the Machine to go", 100, false),
    ] {
        let perturbation = Perturbation { when: Trigger::default(), action: action.clone(), times: None };
        let fired = Firing { start: time(0), end: time(20), times, on: String::new() };
        assert_eq!(outlasts(&perturbation, &fired, failure, time(failed)), expected, "{failure}");
    }
}
