//! Carries out a plan during `deflake run --perturb`. Nothing else starts this module, so the chart cannot perturb.
//!
//! Writes reach it through a webhook that fails open. It delays or refuses a write itself, and leaves freezing to `hold`.

mod hold;
mod ownership;
mod request;
mod scope;
mod victims;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write as _;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use jiff::SignedDuration;
use kube::Client;
use kube::core::Status;
use tokio_util::sync::CancellationToken;

use self::hold::{Hold, STARVE_NODE};
pub(super) use self::scope::PerturbationScope;
use self::victims::{Reach, TIME_TO_COMMIT};
use crate::api::{Firing, PerturbationResult};
use crate::facts::{ClusterId, Container};
use crate::guards::Request;
use crate::node::docker::Docker;
use crate::plan::{Action, ClusterRole, Plan, Trigger, Write};
use crate::util::output::write_later;
use crate::util::tasks::now;
use crate::util::text::{MAX_ERROR_LENGTH, sanitize};

/// The webhook's timeout is this much longer than the longest delay. Freezing a Pod, or collecting images, takes some of it.
const WEBHOOK_MARGIN: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Perturber(Arc<Shared>);

struct Shared {
    plan: Plan,
    /// Gets a line for every write, from which `deflake reproduce` draws its plans.
    write_log: Option<Arc<File>>,
    /// The process ID of the wrapped command, once it has started.
    command: Arc<OnceLock<i32>>,
    ended: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For each perturbation, how often its trigger has matched, and what came of it.
    progress: Vec<(usize, PerturbationResult)>,
    /// The command's clusters, each with the container ID of each node.
    clusters: BTreeMap<ClusterId, BTreeMap<String, String>>,
    registered: BTreeSet<ClusterId>,
    docker: Option<Docker>,
}

fn role_of(id: &ClusterId) -> ClusterRole {
    if id.is_root() { ClusterRole::Management } else { ClusterRole::Workload }
}

impl Perturber {
    pub fn new(plan: Plan, write_log: Option<File>) -> Self {
        let unfired = |(number, perturbation): (usize, _)| {
            (
                0,
                PerturbationResult {
                    number,
                    description: ToString::to_string(perturbation),
                    ..PerturbationResult::default()
                },
            )
        };
        let state = State { progress: (1..).zip(&plan.perturbations).map(unfired).collect(), ..State::default() };
        let (write_log, command, ended) = (write_log.map(Arc::new), Arc::default(), CancellationToken::new());
        Self(Arc::new(Shared { plan, write_log, command, ended, state: state.into() }))
    }

    pub fn set_command(&self, process_id: i32) {
        let _ = self.0.command.set(process_id);
    }

    /// Lets go of everything, for good.
    pub fn end(&self) {
        self.0.ended.cancel();
    }

    pub(super) fn plan_as_yaml(&self) -> Option<String> {
        (!self.0.plan.perturbations.is_empty()).then(|| self.0.plan.to_yaml(&[]))
    }

    pub fn results(&self) -> Vec<PerturbationResult> {
        self.state().progress.iter().map(|(_, result)| result.clone()).collect()
    }

    /// The kinds whose writes must reach the webhook, or `None` for all kinds.
    pub(super) fn kinds(&self) -> Option<BTreeSet<&str>> {
        self.0.write_log.is_none().then(|| self.0.plan.kinds())
    }

    pub(super) fn webhook_timeout(&self) -> SignedDuration {
        let wait = |action: &Action| match action {
            Action::Delay(length) => *length,
            Action::CollectImages { .. } => crate::plan::MAX_DELAY,
            _ => SignedDuration::ZERO,
        };
        self.0.plan.perturbations.iter().map(|it| wait(&it.action)).max().unwrap_or_default() + WEBHOOK_MARGIN
    }

    pub(super) fn may_perturb(&self, id: &ClusterId) -> bool {
        self.state().clusters.contains_key(id)
    }

    pub(super) fn set_registered_in(&self, id: &ClusterId) {
        self.state().registered.insert(id.clone());
    }

    fn is_registered_in(&self, id: &ClusterId) -> bool {
        self.state().registered.contains(id)
    }

    fn set_clusters(&self, clusters: BTreeMap<ClusterId, BTreeMap<String, String>>, docker: Option<Docker>) {
        let mut state = self.state();
        (state.clusters, state.docker) = (clusters, docker);
    }

    /// Returns when the write may go on, or with the reason why it may not.
    pub(super) async fn review(&self, id: &ClusterId, client: Option<Client>, request: &Request) -> Option<Status> {
        let write = request::write_of(request, role_of(id)).filter(|_| self.0.command.get().is_some())?;
        let reach = {
            let state = self.state();
            let (nodes, docker) = (state.clusters.get(id)?.clone(), state.docker.clone());
            Reach { client, docker, nodes, command: self.0.command.get().copied() }
        };
        self.log(&write);
        let (mut refusal, mut delay) = (None, SignedDuration::ZERO);
        for index in self.due(|trigger| trigger.matches(&write)) {
            let (holds, length) = match &self.0.plan.perturbations[index].action {
                Action::Delay(length) => {
                    delay = delay.max(*length);
                    (Ok(Vec::new()), *length)
                }
                Action::Refuse { code, .. } => {
                    refusal = Some(request::refusal(*code, request));
                    (Ok(Vec::new()), SignedDuration::ZERO)
                }
                Action::Freeze(victim, length) => (reach.freeze(victim, &write, *length).await, *length),
                Action::Restart(victim) => (reach.restart(victim, &write).await, TIME_TO_COMMIT),
                Action::CollectImages { node } => (reach.collect_images(node.as_deref()).await, SignedDuration::ZERO),
                Action::SlowBoot(_) => continue,
            };
            self.keep(index, holds, length, &write.to_string());
        }
        self.sleep(delay).await;
        refusal
    }

    fn on_node_start(&self, node: &Container, role: ClusterRole) {
        for index in self.due(|trigger| trigger.matches_node(&node.name, role)) {
            let length = self.0.plan.perturbations[index].action.length().unwrap_or_default();
            let (perturber, ids, on) = (self.clone(), [node.id.clone()], format!("node {} starts", node.name));
            tokio::spawn(async move {
                let hold = STARVE_NODE.on_the_host(&ids, length).await;
                perturber.keep(index, hold.map(|hold| vec![hold]), length, &on);
            });
        }
    }

    /// Counts a match for each trigger that has one, and returns the indices of the perturbations that fire now.
    fn due(&self, matches: impl Fn(&Trigger) -> bool) -> Vec<usize> {
        let mut state = self.state();
        let perturbations = &self.0.plan.perturbations;
        let matching: Vec<_> = (0..perturbations.len()).filter(|index| matches(&perturbations[*index].when)).collect();
        let fires = |index: &usize| {
            let (count, result) = &state.progress[*index];
            let since_first = result.fired.as_ref().map(|fired| now().duration_since(fired.start)).unwrap_or_default();
            perturbations[*index].fires_at(count + 1, since_first) && !self.0.ended.is_cancelled()
        };
        let due: Vec<_> = matching.iter().copied().filter(fires).collect();
        // A refused write comes again. If each try counted, one refusal would move the `nth` of all the others.
        let is_refused = due.iter().any(|index| matches!(perturbations[*index].action, Action::Refuse { .. }));
        for index in if is_refused { &due } else { &matching } {
            state.progress[*index].0 += 1;
        }
        due
    }

    /// Records a firing, and keeps its holds for their length.
    fn keep(&self, index: usize, holds: Result<Vec<Hold>, String>, length: SignedDuration, on: &str) {
        let (_, result) = &mut self.state().progress[index];
        match holds {
            Ok(holds) => {
                let (start, on) = (now(), sanitize(on, MAX_ERROR_LENGTH));
                tracing::info!("perturbation {} fires: {on}", result.number);
                let fired = result.fired.get_or_insert(Firing { start, end: start, times: 0, on });
                fired.end = start.saturating_add(length).unwrap_or(start);
                fired.times += 1;
                let perturber = self.clone();
                tokio::spawn(async move {
                    perturber.sleep(length).await;
                    drop(holds);
                });
            }
            Err(error) => result.error = Some(sanitize(&error, MAX_ERROR_LENGTH)),
        }
    }

    async fn sleep(&self, length: SignedDuration) {
        if length.is_positive() {
            self.0.ended.run_until_cancelled(tokio::time::sleep(length.unsigned_abs())).await;
        }
    }

    fn log(&self, write: &Write) {
        if let Some((file, line)) = self.0.write_log.clone().zip(serde_json::to_string(write).ok()) {
            write_later(move || drop((&*file).write_all(format!("{line}\n").as_bytes())));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_write_does_not_count_towards_another_perturbation() {
        let entries =
            "[{when: {kind: Machine}, do: refuse, times: 2}, {when: {kind: Machine, nth: 2}, do: delay, for: 1s}]";
        let perturber =
            Perturber::new(Plan::parse(&format!("deflakePlan: 1\nperturbations: {entries}")).unwrap(), None);
        let fired: Vec<_> = (0..5).map(|_| perturber.due(|_| true)).collect();
        assert_eq!(fired, [vec![0], vec![0], vec![], vec![1], vec![]]);
    }
}
