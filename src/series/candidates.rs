//! Draws perturbations from the steps of a passing run, and scores how likely each is to give the failure.
//!
//! A score is the product of four factors: whether the step bears on the failure, whether others act on it, how surely its trigger
//! selects it, and whether the steps around it give this action something to break.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};

use super::Target;
use super::steps::{Party, SUMMARY, Step, effect_of};
use crate::plan::{Action, ClusterRole, Perturbation, Plan, Trigger, Verb, Victim};
use crate::util::digest::sha256_hex;

/// Long enough for any controller to act on what it sees.
const PAUSE: SignedDuration = SignedDuration::from_secs(3);
/// Long enough for a test too to take its next step.
const LATE: SignedDuration = SignedDuration::from_secs(6);
/// A controller's first retries read a cache that lacks its own last writes, and so repeat the whole of its work. This outlasts them.
const HICCUP: SignedDuration = SignedDuration::from_secs(1);
/// Long enough for a controller to give up on one try and go on, and for a client to start its work again.
const OUTAGE: SignedDuration = SignedDuration::from_secs(40);
const SHORT_OUTAGE: SignedDuration = SignedDuration::from_secs(10);
const SLOW_BOOT: SignedDuration = SignedDuration::from_secs(20);
/// The first writes that a trigger matches are perturbed together, because their order differs from run to run.
const MAX_TIMES: usize = 4;
/// A client that loses a race may try again, and has to lose each time. Clients give up after about ten tries.
const RETRIES: usize = 12;
/// A party's writes within this time can be one piece of work, such as applying a template.
pub(super) const SAME_WORK: SignedDuration = SignedDuration::from_secs(1);
/// These take hundreds of runs, which is more than a night's search.
const MAX_CANDIDATES: usize = 2000;

/// The usual range of each factor is from 1 to this.
const FULL: u64 = 10;

/// What a perturbation is meant to bring about. Only those of one aim share a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Aim {
    /// To have the command take its next step before the controllers have caught up. The test waits out the delays that it minds.
    HastyCommand,
    /// To move one write of a controller past those of others, or past the test's last look.
    LateWrite,
    /// The same for a write of the command, which must be on time for the other aims.
    LateCommand,
    /// To stop a controller when it has done only part of its work. A correct one is done a moment later.
    ErrorPath,
    /// To have a controller give up on one write, or put it off.
    LastingError,
    /// To let the controllers act between two writes of the command.
    PausedCommand,
    /// To have the command start its work again. One that does not try again ends there.
    RefusedCommand,
    /// To hold up a party again and again, or for long.
    Slowness,
}

#[derive(Clone, Debug)]
pub(super) struct Candidate<'a> {
    pub score: u64,
    pub aim: Aim,
    pub perturbation: Perturbation,
    /// `None` for a perturbation of nodes.
    pub step: Option<&'a Step<'a>>,
    /// For a delay, the time of the later write whose change the delayed one would undo.
    pub rival: Option<Timestamp>,
}

/// The highest score comes first. The same seed gives the same order. With a target, it only breaks ties.
pub(super) fn draw<'a>(steps: &'a [Step<'a>], target: Option<&Target>, seed: u64) -> Vec<Candidate<'a>> {
    let of_step = |index| Surroundings::of(steps, index, target).candidates();
    let mut drawn: Vec<_> = (0..steps.len()).flat_map(of_step).chain(on_nodes(steps, target)).collect();
    let luck = |candidate: &Candidate| hash(&format!("{seed} {}", candidate.perturbation));
    if target.is_none() {
        for candidate in &mut drawn {
            candidate.score *= 1 + luck(candidate) % FULL;
        }
    }
    drawn.sort_by_cached_key(|it| (Reverse(it.score), luck(it)));
    // A kind or a field that a plan cannot name is left out.
    let is_valid =
        |it: &Candidate| Plan::parse(&Plan { perturbations: vec![it.perturbation.clone()] }.to_yaml(&[])).is_ok();
    drawn.into_iter().filter(is_valid).take(MAX_CANDIDATES).collect()
}

pub(super) fn hash(text: &str) -> u64 {
    u64::from_str_radix(&sha256_hex(text)[..15], 16).unwrap_or_default()
}

struct Surroundings<'a, 't> {
    step: &'a Step<'a>,
    before: &'a [Step<'a>],
    after: &'a [Step<'a>],
    target: Option<&'t Target>,
}

impl<'a, 't> Surroundings<'a, 't> {
    fn of(steps: &'a [Step<'a>], index: usize, target: Option<&'t Target>) -> Self {
        Self { step: &steps[index], before: &steps[..index], after: &steps[index + 1..], target }
    }

    /// The command writes in sequence, so freezing it after a write holds up whatever it would do next. A controller works on many
    /// objects at once, so only a delay moves one of its writes past its others. Delaying them all keeps their order among themselves.
    fn candidates(&self) -> Vec<Candidate<'a>> {
        let Some(when) = &self.step.when else { return Vec::new() };
        let refuse = |length| Action::Refuse { code: 500, length: Some(length) };
        let relevance = self.relevance();
        let is_the_command = self.step.party == Party::Command;
        let rival = self.overtakers().find(|other| self.would_undo(other));
        // The test's own reads can get ahead of any write, and no webhook sees those.
        let delay = rival.map_or(2 * relevance, |_| 2 * FULL * self.bears_on_it(self.step));
        let (aim, worth) = match self.worth_of_haste() {
            // Most of what follows a write of the command is the answer to it, which cannot come first.
            _ if is_the_command => (Aim::LateCommand, delay / 2),
            haste if haste > delay => (Aim::HastyCommand, haste),
            _ => (Aim::LateWrite, delay),
        };
        let mut options = vec![(aim, Action::Delay(LATE), None, worth)];
        if !is_the_command {
            options.push((Aim::ErrorPath, refuse(HICCUP), None, relevance * self.work_left_half_done()));
        }
        // These last, or fire again, and so reach the trigger's later matches too.
        if when.nth.is_none() {
            let repeats = self.after.iter().filter(|other| when.matches(other.write)).take(MAX_TIMES).count();
            let each = Some(if repeats == MAX_TIMES { MAX_TIMES } else { 1 + repeats + RETRIES });
            if is_the_command {
                let freeze = Action::Freeze(Victim::Writer, PAUSE);
                options.push((Aim::PausedCommand, freeze, each, relevance * self.work_left_open()));
                options.push((Aim::RefusedCommand, refuse(SHORT_OUTAGE), None, relevance * 2));
            } else {
                options.push((Aim::LastingError, refuse(SHORT_OUTAGE), None, relevance * 4));
                options.push((Aim::Slowness, refuse(OUTAGE), None, relevance));
                options.extend((repeats > 0).then_some((Aim::Slowness, Action::Delay(PAUSE), each, relevance * 2)));
                let has_a_pod = self.step.party == Party::Controller && self.step.write.service_account().is_some();
                options.extend(has_a_pod.then_some((Aim::Slowness, Action::Restart(Victim::Writer), None, relevance)));
            }
        }
        // Kubernetes' own controllers have been through every order of events in far more runs than the provider's.
        let maturity = if self.step.party == Party::Kubernetes { FULL } else { 1 };
        let certainty = FULL + 1 - when.nth.unwrap_or(1) as u64;
        let candidate = |(aim, action, times, worth): (_, _, _, u64)| Candidate {
            score: worth * self.step.effect() * certainty / maturity,
            aim,
            perturbation: Perturbation { when: when.clone(), action, times },
            step: Some(self.step),
            rival: rival.filter(|_| aim == Aim::LateWrite).map(|rival| rival.write.time),
        };
        options.into_iter().map(candidate).collect()
    }

    fn bears_on_it(&self, step: &Step) -> u64 {
        let Some(target) = self.target else { return FULL };
        let names_a_field = step.write.changes.iter().any(|field| target.names_the_field(field));
        match &step.write.kind {
            kind if target.names(kind) && names_a_field => 2 * FULL,
            kind if target.names(kind) => FULL,
            kind if target.kinds_on_the_path.contains(kind) => 5,
            // A message alone names the object that suffered, which says little of the one that went wrong.
            _ if target.kinds_on_the_path.len() <= 1 => 4,
            _ => 1,
        }
    }

    /// What a write does to its own object counts, and by half what the rest of the same work does.
    fn relevance(&self) -> u64 {
        let of_the_work = self.same_work().map(|other| self.bears_on_it(other) / 2).max().unwrap_or_default();
        let relevance = self.bears_on_it(self.step).max(of_the_work);
        if self.is_written_over() { relevance.div_ceil(2) } else { relevance }
    }

    /// Whether the writer sets all of these fields again later, which can mend whatever went wrong with this write.
    fn is_written_over(&self) -> bool {
        let own = self.step.write;
        let later = self.after.iter().filter(|it| it.write.object() == own.object() && it.has_the_writer_of(self.step));
        let is_set_again = |field| later.clone().any(|it| it.write.changes.contains(field));
        own.verb == Verb::Update && own.changes.iter().all(is_set_again)
    }

    fn is_within(&self, other: &Step, length: SignedDuration) -> bool {
        other.write.time.duration_since(self.step.write.time).abs() <= length
    }

    /// The writer's other writes of any effect in the same piece of work. A controller does many pieces at once, so only the nearest
    /// two count.
    fn same_work(&self) -> impl Iterator<Item = &'a Step<'a>> {
        let reach = if self.step.party == Party::Command { usize::MAX } else { 1 };
        let is_near = |other: &&Step| self.is_within(other, SAME_WORK);
        let is_own = |other: &&Step| other.has_the_writer_of(self.step) && other.effect() > SUMMARY;
        let earlier = self.before.iter().rev().take_while(is_near).filter(is_own).take(reach);
        earlier.chain(self.after.iter().take_while(is_near).filter(is_own).take(reach))
    }

    /// An error does harm if the writer has done, or goes on to do, something else. A creation or a deletion is the hardest to repeat
    /// or to take back.
    fn work_left_half_done(&self) -> u64 {
        let is_final = |step: &Step| step.write.verb != Verb::Update;
        match self.same_work().map(is_final).max() {
            Some(true) if is_final(self.step) => 2 * FULL,
            Some(true) => FULL,
            Some(false) if is_final(self.step) => FULL,
            Some(false) => 6,
            None => 4,
        }
    }

    /// A pause does harm if the command is not done with the object, which a controller then finds half changed.
    fn work_left_open(&self) -> u64 {
        let is_revisited = self
            .same_work()
            .any(|other| other.write.time > self.step.write.time && other.write.object() == self.step.write.object());
        if is_revisited { 2 * FULL } else { 2 }
    }

    fn overtakers(&self) -> impl Iterator<Item = &'a Step<'a>> {
        self.after.iter().take_while(|other| self.is_within(other, LATE))
    }

    /// Whether this step, if it came after the other, would put back a value from before it.
    fn would_undo(&self, other: &Step) -> bool {
        let is_own = other.has_the_writer_of(self.step);
        // A controller has several workers, which race once the command has given a second one a reason to run.
        let is_another_worker = self.step.party == Party::Controller && other.stage > self.step.stage;
        // A patch merges the keys of labels and annotations, and replaces a list whole. One worker writes an object's status.
        let can_be_lost = |field: &String| match field.as_str() {
            "metadata.labels" | "metadata.annotations" => false,
            field => effect_of(Some(field)) > SUMMARY && !(is_own && field.starts_with("status")),
        };
        (!is_own || is_another_worker)
            && other.write.object() == self.step.write.object()
            && other.write.changes.iter().any(|field| self.step.write.changes.contains(field) && can_be_lost(field))
    }

    /// How much harm the command's next steps can do while this write is missing. Taking something away does the most.
    fn worth_of_haste(&self) -> u64 {
        let worth = |(index, other): (usize, &Step)| {
            let mut later = self.after[index + 1..].iter();
            let weight = match other.write.verb {
                // A test's last step, with which it cleans up, comes too late to fail it.
                _ if other.party != Party::Command || !later.any(|it| it.party == Party::Command) => 0,
                Verb::Delete => FULL,
                Verb::Update => 6,
                Verb::Create => 3,
            };
            // Before each of its steps, the command may wait for this write.
            let chances_to_wait = (other.stage - self.step.stage).max(1) as u64;
            weight * self.bears_on_it(self.step).midpoint(FULL) / chances_to_wait
        };
        self.overtakers().enumerate().map(worth).max().unwrap_or_default()
    }
}

fn on_nodes(steps: &[Step], target: Option<&Target>) -> Vec<Candidate<'static>> {
    let is_on_the_path = |kind| target.is_none_or(|target| target.kinds_on_the_path.contains(kind));
    let mut drawn = Vec::new();
    let mut add = |score, when, action, times| {
        drawn.push(Candidate {
            score,
            aim: Aim::Slowness,
            perturbation: Perturbation { when, action, times },
            step: None,
            rival: None,
        });
    };
    for cluster in [ClusterRole::Management, ClusterRole::Workload] {
        let in_cluster = || steps.iter().filter(|step| step.write.cluster == cluster);
        // A preloaded image is at risk until the Deployment that uses it exists.
        let first_deployment = in_cluster()
            .find(|it| it.party == Party::Command && it.write.verb == Verb::Create && it.write.kind == "Deployment");
        if let Some(when) = first_deployment.and_then(|step| step.when.clone()) {
            let score = if target.is_some_and(|target| target.misses_an_image) { FULL.pow(6) } else { FULL.pow(2) };
            add(score, when, Action::CollectImages { node: None }, None);
        }
        if cluster == ClusterRole::Workload && in_cluster().any(|step| step.write.kind == "Node") {
            let when = Trigger { node: Some("*".into()), cluster: Some(cluster), ..Trigger::default() };
            let score = if is_on_the_path("Machine") { FULL.pow(4) } else { FULL.pow(2) };
            add(score, when, Action::SlowBoot(SLOW_BOOT), Some(MAX_TIMES));
        }
    }
    drawn
}
