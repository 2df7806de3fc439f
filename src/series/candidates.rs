//! Draws perturbations from the writes of a passing run, the most promising first.
//!
//! A step is all the writes that one trigger selects. A race needs two parties, so a step is promising if others write the same kind,
//! if it changes what makes others act, and if its kind bears on the failure.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::Target;
use crate::plan::{Action, ClusterRole, Perturbation, Plan, Trigger, Verb, Victim, Write};
use crate::util::digest::sha256_hex;

/// Long enough for any controller to act on what it sees.
const PAUSE: SignedDuration = SignedDuration::from_secs(3);
/// Longer than the intervals at which tests poll, so that a test too can overtake the write.
const LATE: SignedDuration = SignedDuration::from_secs(8);
/// Long enough for a controller to give up on one try and go on, and for a client to start its work again.
const OUTAGE: SignedDuration = SignedDuration::from_secs(40);
const SHORT_OUTAGE: SignedDuration = SignedDuration::from_secs(10);
const SLOW_BOOT: SignedDuration = SignedDuration::from_secs(20);
/// A step's first writes are all perturbed, because their order differs from run to run.
const MAX_TIMES: usize = 4;
/// A client that loses a race may try again, and has to lose each time. Clients give up after about ten tries.
const RETRIES: usize = 12;
/// The command's writes within this time are one piece of work, such as applying a template.
const SAME_WORK: SignedDuration = SignedDuration::from_secs(2);

/// Sends a controller down the error path of one write, at which it has done only part of its work.
pub(super) const REFUSE_ONCE: Action = Action::Refuse { code: 500, length: None };

/// Each factor of a score is from 1 to this.
const FULL: u64 = 10;

/// Each has its score, and the highest comes first. The same seed gives the same order. With a target, it only breaks ties.
pub(super) fn draw(writes: &[Write], target: Option<&Target>, seed: u64) -> Vec<(u64, Perturbation)> {
    let mut steps: BTreeMap<Trigger, Vec<&Write>> = BTreeMap::new();
    let mut users_by_kind: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for write in writes {
        users_by_kind.entry(&write.kind).or_default().extend((!is_kubernetes(write)).then_some(write.user.as_str()));
        if let Some(trigger) = trigger_of(write) {
            steps.entry(trigger).or_default().push(write);
        }
    }
    let bears_on_it = |kind: &str| match target {
        Some(target) if target.names(kind) => FULL,
        Some(target) if target.kinds_on_the_path.contains(kind) => 5,
        Some(_) => 1,
        None => FULL,
    };

    let mut scored = Vec::new();
    for (when, step) in steps {
        let first = step[0];
        let is_part_of_it = same_work(first, writes).any(|other| bears_on_it(&other.kind) > 1);
        let relevance = bears_on_it(&first.kind).max(if is_part_of_it { 4 } else { 1 });
        let contention = match users_by_kind[first.kind.as_str()].len() {
            _ if is_kubernetes(first) => 1,
            ..=1 if first.is_by_the_command() => 3,
            // A controller has several workers, which can race each other.
            ..=1 => 6,
            _ => FULL,
        };
        for (action, times, weight) in actions_for(first, step.len()) {
            // A writer needs no second party to mishandle an error.
            let contention = if action == REFUSE_ONCE && !is_kubernetes(first) { FULL } else { contention };
            scored.push((
                relevance * contention * effect_of(&when) * weight,
                Perturbation { when: when.clone(), action, times },
            ));
        }
    }
    scored.extend(on_nodes(writes, target));
    // A kind or a field that a plan cannot name is left out.
    scored.retain(|(_, it)| Plan::parse(&Plan { perturbations: vec![it.clone()] }.to_yaml(&[])).is_ok());
    let luck = |perturbation: &Perturbation| hash(&format!("{seed} {perturbation}"));
    if target.is_none() {
        for (score, perturbation) in &mut scored {
            *score *= 1 + luck(perturbation) % FULL;
        }
    }
    scored.sort_by_cached_key(|(score, it)| (Reverse(*score), luck(it)));
    scored
}

pub(super) fn hash(text: &str) -> u64 {
    u64::from_str_radix(&sha256_hex(text)[..15], 16).unwrap_or_default()
}

fn is_kubernetes(write: &Write) -> bool {
    write.user.starts_with("system:")
        || write.service_account().is_some_and(|(namespace, _)| namespace == "kube-system")
}

/// It leaves out the names, which differ from run to run. `None` for an update that changes nothing.
fn trigger_of(write: &Write) -> Option<Trigger> {
    let starts = ["metadata.finalizers", "metadata.ownerReferences", "spec", "status", ""];
    let field = starts.iter().find_map(|start| write.changes.iter().find(|field| field.starts_with(start)));
    let changes = field.map(|field| if field.starts_with("status") { "status".into() } else { field.clone() });
    let user = if write.user.starts_with("system:node:") { "system:node:*" } else { &write.user };
    (changes.is_some() || write.verb != Verb::Update).then(|| Trigger {
        user: Some(user.into()),
        verb: Some(write.verb),
        kind: Some(write.kind.clone()),
        changes,
        deleting: write.deleting.then_some(true),
        cluster: Some(write.cluster),
        ..Trigger::default()
    })
}

/// How surely another party acts on such a write.
fn effect_of(trigger: &Trigger) -> u64 {
    match trigger.changes.as_deref() {
        None | Some("metadata.finalizers" | "metadata.ownerReferences") => FULL,
        Some(field) if field.starts_with("spec") => 8,
        Some(_) => 5,
    }
}

/// The writer's other writes in the same piece of work. A controller does many pieces at once, so only the two nearest count.
fn same_work<'a>(write: &'a Write, all: &'a [Write]) -> impl Iterator<Item = &'a Write> {
    let own: Vec<_> = all.iter().filter(|other| other.user == write.user).collect();
    let place = own.iter().position(|other| std::ptr::eq(*other, write)).unwrap_or_default();
    let is_near = move |(index, other): &(usize, &Write)| {
        other.time.duration_since(write.time).abs() <= SAME_WORK
            && (write.is_by_the_command() || index.abs_diff(place) == 1)
    };
    own.into_iter().enumerate().filter(is_near).map(|(_, other)| other)
}

/// Each action for a step of this many writes, with how often it fires and its weight.
///
/// The command writes in sequence, so freezing it after a write holds up whatever it would do next. A controller works on many
/// objects at once, so only a delay moves one of its writes past its others. Delaying them all keeps their order among themselves.
fn actions_for(write: &Write, writes: usize) -> Vec<(Action, Option<usize>, u64)> {
    let refuse = |length| Action::Refuse { code: 500, length: Some(length) };
    let each = Some(if writes > MAX_TIMES { MAX_TIMES } else { writes + RETRIES });
    if write.is_by_the_command() {
        return vec![
            (Action::Freeze(Victim::Writer, PAUSE), each, FULL),
            (refuse(SHORT_OUTAGE), None, 5),
            (Action::Delay(PAUSE), each, 3),
        ];
    }
    let mut actions = vec![(Action::Delay(LATE), None, 8), (REFUSE_ONCE, None, 5), (refuse(OUTAGE), None, 2)];
    actions.extend((writes > 1).then_some((Action::Delay(PAUSE), each, 3)));
    actions.extend((!is_kubernetes(write)).then_some((Action::Restart(Victim::Writer), None, 2)));
    actions
}

fn on_nodes(writes: &[Write], target: Option<&Target>) -> Vec<(u64, Perturbation)> {
    let is_on_the_path = |kind| target.is_none_or(|target| target.kinds_on_the_path.contains(kind));
    let mut scored = Vec::new();
    for cluster in [ClusterRole::Management, ClusterRole::Workload] {
        let creation_of = |kind: &str| {
            writes.iter().find(|it| {
                it.cluster == cluster && it.verb == Verb::Create && it.kind == kind && it.is_by_the_command()
            })
        };
        // A preloaded image is at risk until the Deployment that uses it exists.
        if let Some(when) = creation_of("Deployment").and_then(trigger_of) {
            let score = if target.is_some_and(|target| target.misses_an_image) { 2 * FULL.pow(4) } else { FULL.pow(2) };
            scored.push((score, Perturbation { when, action: Action::CollectImages { node: None }, times: None }));
        }
        if cluster == ClusterRole::Workload
            && writes.iter().any(|write| write.cluster == cluster && write.kind == "Node")
        {
            let when = Trigger { node: Some("*".into()), cluster: Some(cluster), ..Trigger::default() };
            let score = if is_on_the_path("Machine") { 3 * FULL.pow(3) } else { FULL.pow(2) };
            scored.push((score, Perturbation { when, action: Action::SlowBoot(SLOW_BOOT), times: Some(MAX_TIMES) }));
        }
    }
    scored
}
