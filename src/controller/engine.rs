//! The one task that owns the facts. It evaluates the clusters that changed, and keeps the helpers that the facts call for running.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::time::{Instant, MissedTickBehavior, sleep_until};

use super::connections::ClusterConnections;
use super::coverage::CoverageTracker;
use super::events::{self, BATCH, EngineEvent, EngineReceiver, EngineSender};
use super::guard_manager::GuardManager;
use super::kind::{self, Baseline, KindFinder};
use super::nodes::Nodes;
use super::webhooks::Webhooks;
use crate::cluster::remember_clusters;
use crate::controller::admission::{self, Installation};
use crate::controller::publish::Publisher;
use crate::controller::remediate::{Executor, RepairContext};
use crate::facts::{ClusterId, ClusterUpdate, ConnectionState, DockerAccess, World};
use crate::node::PinPolicy;
use crate::node::docker::{Docker, DockerNews, follow_containers};
use crate::rules::Scope;
use crate::rules::diagnosis::{Diagnoser, evaluate_denials, evaluate_unsynced};
use crate::rules::policy::{CauseMode, Policy};
use crate::util::tasks::{Task, now, spawn};

/// Grace periods end without any observation, so every cluster is evaluated this often.
const TICK: Duration = Duration::from_secs(1);
/// An evaluation costs as much for one change as for many, so in a storm they gather for this many times its length.
const REST: u32 = 20;
const LONGEST_REST: Duration = Duration::from_millis(100);

pub(super) struct Engine {
    policy: Policy,
    pub world: World,
    pub connections: ClusterConnections,
    pub publisher: Publisher,
    /// Set once a cluster has been evaluated.
    pub ready: Arc<AtomicBool>,
    sender: EngineSender,
    receiver: EngineReceiver,
    diagnosers: BTreeMap<ClusterId, Diagnoser>,
    nodes: Nodes,
    pub webhooks: Webhooks,
    executor: Executor,
    pub coverage_tracker: CoverageTracker,
    docker: Option<Docker>,
    kind_finder: Option<KindFinder>,
    guard_manager: Option<GuardManager>,
    finishing: bool,
    /// Whether anything has been observed since the clusters' facts were last joined.
    needs_join: bool,
    _docker_watch: Option<Task>,
}

impl Engine {
    /// `namespace` is deflake's own.
    pub fn new(policy: Policy, namespace: &str, publisher: Publisher) -> Self {
        let (sender, receiver) = events::channel();
        let (docker_post, executor_post) = (sender.clone(), sender.clone());
        Self {
            world: World::default(),
            connections: ClusterConnections::new(sender.clone()),
            publisher,
            ready: Arc::default(),
            receiver,
            diagnosers: BTreeMap::new(),
            nodes: Nodes::new(sender.clone(), PinPolicy::new(&policy), namespace.into()),
            webhooks: Webhooks::new(sender.clone()),
            executor: Executor::new(move |diagnosis, attempt| {
                executor_post.send(EngineEvent::Acted { diagnosis, attempt })
            }),
            coverage_tracker: CoverageTracker::default(),
            docker: None,
            kind_finder: None,
            guard_manager: None,
            finishing: false,
            needs_join: true,
            _docker_watch: policy
                .docker
                .then(|| spawn(follow_containers(move |news| docker_post.send(EngineEvent::Docker(news))))),
            sender,
            policy,
        }
    }

    pub fn find_kind_clusters(&mut self, baseline: Baseline) {
        self.kind_finder = Some(KindFinder::new(self.sender.clone(), baseline));
    }

    pub async fn serve_guards(
        &mut self,
        options: admission::Options,
        installation: Installation,
    ) -> Result<(), admission::Error> {
        self.guard_manager = Some(
            GuardManager::open(
                options,
                installation,
                &self.policy,
                self.sender.clone(),
                self.publisher.metrics.clone(),
            )
            .await?,
        );
        Ok(())
    }

    /// Runs until `stop`, or until `is_done` says so, and then writes out all that it holds.
    pub async fn run(&mut self, stop: impl Future<Output = ()>, is_done: impl FnMut(&Self) -> bool) {
        self.serve(stop.map(|()| None), is_done).await;
    }

    /// As `run`, where `stop` gives the exit status of the command that was being protected.
    pub async fn serve(&mut self, stop: impl Future<Output = Option<u8>>, mut is_done: impl FnMut(&Self) -> bool) {
        let mut stop = pin!(stop);
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut batch, mut changed, mut rested) = (Vec::new(), BTreeSet::new(), Instant::now());
        let mut structure_changed = false;
        while !is_done(self) {
            tokio::select! {
                status = &mut stop => {
                    self.coverage_tracker.command_status = status;
                    break;
                }
                _ = ticks.tick() => self.tick(now()),
                Some(news) = self.receiver.news.recv() => {
                    let structural = !matches!(news, EngineEvent::Admit(_));
                    self.hear(news, now());
                    self.react(&BTreeSet::new(), structural, now());
                }
                _ = self.receiver.observations.recv_many(&mut batch, BATCH) => {
                    let now = now();
                    structure_changed |= batch.iter().any(|(_, observation)| observation.is_structural());
                    changed.extend(batch.drain(..).filter_map(|(id, observation)| self.observe(id, observation, now)));
                }
                () = sleep_until(rested), if !changed.is_empty() => {
                    let began = Instant::now();
                    self.react(&std::mem::take(&mut changed), std::mem::take(&mut structure_changed), now());
                    rested = Instant::now() + (began.elapsed() * REST).min(LONGEST_REST);
                }
            }
        }
        self.finish().await;
    }

    async fn finish(&mut self) {
        self.finishing = true;
        let guard_manager = self.guard_manager.take();
        let withdraw = async {
            if let Some(guard_manager) = guard_manager {
                guard_manager.admission.withdraw().await;
            }
        };
        let _ = tokio::join!(withdraw, tokio::time::timeout(Duration::from_secs(3), self.executor.finish()));
        while let Ok((id, observation)) = self.receiver.observations.try_recv() {
            self.observe(id, observation, now());
        }
        while let Ok(news) = self.receiver.news.try_recv() {
            self.hear(news, now());
        }
        self.list_containers_again().await;
        self.publisher.tracker.interrupt_repairs(now());
        self.tick(now());
        let held: Vec<_> =
            self.publisher.tracker.held().map(|summary| format!("Too recent to judge: {summary}")).collect();
        for note in &held {
            tracing::info!("{note}");
        }
        self.coverage_tracker.note_gaps(held);
        self.publisher.set_coverage(self.coverage_tracker.coverage(&self.world, now()), now());
        self.publisher.finish(now()).await;
    }

    /// A suite deletes its kind cluster last, and that news may still be on its way. The cluster would then look broken.
    async fn list_containers_again(&mut self) {
        let Some(docker) = &self.docker else { return };
        if let Ok(Ok(containers)) = tokio::time::timeout(Duration::from_secs(1), docker.containers()).await {
            self.world.docker.set_containers(containers);
        }
    }

    /// Whether every cluster has either been read in full or has failed to answer.
    pub fn has_seen_everything(&self) -> bool {
        let mut clusters = self.world.clusters.values();
        clusters.all(|facts| {
            matches!(facts.connection, ConnectionState::Unreachable { .. })
                || (facts.is_synced() && facts.capi.is_synced() && facts.knows_conversion_webhooks())
        }) && self.connections.has_looked_up_every_cluster()
            && self.nodes.have_answered(&self.world)
            && self.webhooks.pending(&self.world).all(|(_, probe)| probe.is_some())
    }

    /// Returns the cluster, unless it is no longer watched.
    fn observe(&mut self, id: ClusterId, observation: ClusterUpdate, now: Timestamp) -> Option<ClusterId> {
        let facts = self.world.clusters.get_mut(&id)?;
        match &observation {
            // Its connection and its watches fail as part of its deletion.
            _ if facts.deleting => {}
            ClusterUpdate::Reachable { .. } => tracing::info!("watching {id}"),
            ClusterUpdate::Unreachable(reason) if facts.connection == ConnectionState::Reachable => {
                tracing::warn!(reason, "{id} does not answer");
            }
            ClusterUpdate::Gap(what, Some(why)) if !facts.gaps.contains_key(what) => {
                tracing::warn!("in {id}, {what}: {why}");
            }
            _ => {}
        }
        self.needs_join |= observation.is_structural();
        facts.observe(observation, now);
        Some(id)
    }

    fn hear(&mut self, news: EngineEvent, now: Timestamp) {
        self.needs_join |= !matches!(news, EngineEvent::Admit(_));
        match news {
            EngineEvent::Kubeconfig { manager, cluster, lookup } => {
                self.connections.on_kubeconfig(&mut self.world, &manager, &cluster, lookup, now);
            }
            EngineEvent::KindCluster(id, credentials) => {
                let connection = self.connections.add(&mut self.world, id.clone(), credentials);
                self.publisher.add_store(id, kind::open_store(connection, &self.publisher.metrics));
            }
            EngineEvent::Docker(DockerNews::Containers(docker, containers)) => {
                self.world.docker.set_containers(containers);
                self.connections.set_containers(&self.world.docker);
                self.kind_finder.iter_mut().for_each(|finder| finder.reconcile(&self.world.docker, &docker));
                self.docker = Some(docker);
            }
            EngineEvent::Docker(DockerNews::Ended(exit)) => self.world.docker.note_exit(exit),
            EngineEvent::Docker(DockerNews::Failed(error)) => {
                if !matches!(self.world.docker.access, DockerAccess::Failed(_)) {
                    tracing::warn!("{error}");
                }
                self.world.docker.access = DockerAccess::Failed(error.0);
            }
            EngineEvent::Admit(question) => {
                if let Some(guard_manager) = &mut self.guard_manager {
                    guard_manager.answer(*question, &self.world, now);
                }
            }
            EngineEvent::Acted { diagnosis, attempt } => {
                self.publisher.tracker.end_repair(&diagnosis, attempt.as_ref(), now)
            }
        }
    }

    fn tick(&mut self, now: Timestamp) {
        self.react(&self.world.clusters.keys().cloned().collect(), true, now);
        self.publisher.tracker.tidy(|id| self.world.clusters.contains_key(id), now);
        self.executor.tidy(now);
        self.publisher.set_coverage(self.coverage_tracker.coverage(&self.world, now), now);
    }

    fn react(&mut self, changed: &BTreeSet<ClusterId>, structural: bool, now: Timestamp) {
        if structural {
            self.reconcile_helpers(now);
        }
        for id in changed {
            self.evaluate(id, now);
        }
        self.publisher.publish(now, false);
        // Only now, so that each repair can wait for the write that announces it.
        self.executor.start_approved(&self.publisher.stores);
    }

    fn reconcile_helpers(&mut self, now: Timestamp) {
        self.coverage_tracker.count_pins(&self.world);
        if std::mem::take(&mut self.needs_join) {
            self.world.join();
        }
        let clusters = self.world.clusters.len();
        for (id, facts) in self.connections.reconcile(&mut self.world, now) {
            self.coverage_tracker.cluster_ended(&id, &facts);
        }
        self.needs_join = self.world.clusters.len() != clusters;
        self.diagnosers.retain(|id, _| self.world.clusters.contains_key(id));
        self.publisher.stores.retain(|id, _| self.world.clusters.contains_key(id));
        self.nodes.reconcile(&mut self.world, &self.connections, self.docker.as_ref(), now);
        self.webhooks.reconcile(&mut self.world, &self.connections);
        self.guard_manager
            .iter_mut()
            .for_each(|guard_manager| guard_manager.reconcile(&self.world, &self.connections, now));
        if let Some(store) = self.publisher.stores.get(&ClusterId::home())
            && std::mem::take(&mut self.connections.unsaved)
        {
            remember_clusters(&store.outbox, &store.namespace, self.connections.credentials());
        }
    }

    fn evaluate(&mut self, id: &ClusterId, now: Timestamp) {
        let Some(facts) = self.world.clusters.get(id) else { return };
        let tracker = &mut self.publisher.tracker;
        let scope = Scope { id, facts, world: &self.world, now };
        let mut evaluation = if facts.deleting {
            // Whatever breaks in a cluster that is being deleted is part of its deletion, but a denial is still a denial.
            tracker.drop_held(|source| source == id);
            evaluate_denials(&scope)
        } else if facts.is_synced() {
            self.ready.store(true, Ordering::Relaxed);
            self.diagnosers.entry(id.clone()).or_default().evaluate(&scope, &tracker.open(id))
        } else {
            // Time that deflake could not see does not count towards a grace period.
            self.diagnosers.remove(id);
            evaluate_unsynced(&scope)
        };
        if self.world.awaits_webhooks && self.finishing {
            evaluation = evaluation.without_grace();
        }
        // A cause that is off still explains its symptoms, or they would come back as Undetermined.
        evaluation.found.retain(|found| self.policy.mode_of(&found.object.spec.cause) != CauseMode::Off);
        tracker.update(id, &evaluation, now);

        let context = RepairContext {
            world: &self.world,
            cluster: id,
            connection: self.connections.connection(id),
            docker: self.docker.as_ref(),
            probe_options: self.webhooks.probe_options(id),
        };
        // Nothing is repaired without a diagnosis to record it in.
        for (name, cause, remedy) in evaluation.remedies() {
            let mode = self.policy.mode_of(cause);
            if mode != CauseMode::Off
                && tracker.is_active(name)
                && self.executor.consider(name, remedy, mode, &context, now)
            {
                tracker.begin_repair(name, remedy, now);
            }
        }
    }
}
