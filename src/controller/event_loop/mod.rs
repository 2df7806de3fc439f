//! The controller's one task. It passes observations to the engine, has it evaluate the clusters that changed, publishes the
//! diagnoses, starts repairs, and keeps running the watches and probes that the facts call for.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use tokio::time::{Instant, MissedTickBehavior, sleep_until, timeout};

use super::admission::{self, Installation};
use super::connections::ClusterConnections;
use super::coverage::CoverageTracker;
use super::events::{self, BATCH, EngineEvent, EngineReceiver, EngineSender};
use super::guard_manager::GuardManager;
use super::kind::{self, Baseline, KindFinder};
use super::logs::LogReaders;
use super::nodes::NodeReaders;
use super::perturb::PerturbationScope;
use super::publish::{EventWriter, Publisher, Sink};
use super::remediate::{Executor, RepairContext};
use super::webhooks::WebhookProbes;
use crate::cluster::probe::ProbeOptions;
use crate::cluster::{ClusterClient, save_clusters};
use crate::facts::{ClusterId, ClusterUpdate, ConnectionState, DockerAccess, Observation, Update};
use crate::node::PinPolicy;
use crate::node::docker::{Docker, DockerEvent, follow_containers};
use crate::node::host::follow_pressure;
use crate::report::Report;
use crate::rules::policy::{DEFAULT_STALL_AFTER, Policy};
use crate::rules::recording::{self, Header, Recorder};
use crate::rules::{Change, DiagnosisTracker, Engine, EngineOptions, ProposedRepair, RuleSet};
use crate::util::tasks::{self, Task, spawn};

/// Grace periods end without any observation, so every cluster is evaluated this often.
const TICK: Duration = Duration::from_secs(1);
/// An evaluation costs as much for one change as for many. So after an evaluation, the loop gathers changes for the evaluation's
/// duration times this factor, up to `LONGEST_BATCHING`.
const BATCHING_FACTOR: u32 = 20;
const LONGEST_BATCHING: Duration = Duration::from_millis(40);
/// At shutdown, how long repairs in progress and the last call to Docker may take.
const LAST_REPAIRS: Duration = Duration::from_secs(3);
const LAST_DOCKER_CALL: Duration = Duration::from_secs(1);

/// What differs between the commands that run the loop.
pub(super) struct Settings {
    pub policy: Policy,
    pub rules: Arc<RuleSet>,
    /// deflake's own namespace.
    pub namespace: String,
    /// Whether to also watch the workload cluster that each Cluster object describes.
    pub follows_clusters: bool,
    /// Whether the command is `deflake wait webhooks`. Grace periods are then ignored when the loop stops.
    pub awaits_webhooks: bool,
    /// How to probe the webhooks of the cluster that deflake was pointed at.
    pub home_probes: ProbeOptions,
    pub clock: Box<dyn Fn() -> Timestamp + Send>,
}

impl Settings {
    pub fn new(policy: Policy, rules: Arc<RuleSet>) -> Self {
        Self {
            policy,
            rules,
            namespace: super::DEFAULT_NAMESPACE.into(),
            follows_clusters: true,
            awaits_webhooks: false,
            home_probes: ProbeOptions::default(),
            clock: Box::new(tasks::now),
        }
    }
}

pub(super) struct EventLoop {
    pub engine: Engine,
    pub connections: ClusterConnections,
    pub publisher: Publisher,
    pub webhook_probes: WebhookProbes,
    pub coverage: CoverageTracker,
    pub perturbations: Option<PerturbationScope>,
    /// Set once a cluster has been evaluated with its watches synced.
    pub ready: Arc<AtomicBool>,
    settings: Settings,
    sender: EngineSender,
    receiver: EngineReceiver,
    node_readers: NodeReaders,
    log_readers: LogReaders,
    event_writer: EventWriter,
    executor: Executor,
    docker: Option<Docker>,
    kind_finder: Option<KindFinder>,
    guards: Option<GuardManager>,
    _docker_watch: Option<Task>,
}

impl EventLoop {
    pub fn new(settings: Settings, tracker: DiagnosisTracker, sink: Sink) -> Self {
        let Settings { policy, rules, .. } = &settings;
        let (sender, receiver) = events::channel();
        let options = EngineOptions {
            stall_after: policy.stall_after.unwrap_or(DEFAULT_STALL_AFTER),
            causes_off: policy.causes_off(),
            awaits_webhooks: settings.awaits_webhooks,
        };
        let mut engine = Engine::new(rules.clone(), options, tracker);
        if matches!(sink, Sink::Folder(_)) {
            engine.recorder = Some(Recorder::new(recording::MAX_BYTES));
        }
        let publisher = Publisher::new(sink, rules);
        let repair_sender = sender.clone();
        let docker_sender = sender.clone();
        let watch_docker = || spawn(follow_containers(move |event| docker_sender.send(EngineEvent::Docker(event))));
        Self {
            engine,
            connections: ClusterConnections::new(sender.clone(), settings.follows_clusters),
            log_readers: LogReaders::new(sender.clone(), publisher.folder().cloned()),
            event_writer: EventWriter::default(),
            publisher,
            webhook_probes: WebhookProbes::new(sender.clone(), settings.home_probes),
            coverage: CoverageTracker::default(),
            perturbations: None,
            ready: Arc::default(),
            receiver,
            node_readers: NodeReaders::new(sender.clone(), PinPolicy::new(policy), settings.namespace.clone()),
            executor: Executor::new(move |diagnosis, attempt| {
                repair_sender.send(EngineEvent::RepairEnded { diagnosis, attempt });
            }),
            docker: None,
            kind_finder: None,
            guards: None,
            _docker_watch: policy.docker.then(watch_docker),
            sender,
            settings,
        }
    }

    /// Starts to watch the cluster that the user named.
    pub fn watch_home(&mut self, client: Client) -> ClusterClient {
        let now = self.now();
        self.connections.add_home(&mut self.engine, client, now)
    }

    pub fn find_kind_clusters(&mut self, baseline: Baseline) {
        self.kind_finder = Some(KindFinder::new(self.sender.clone(), baseline));
    }

    /// The pressure is recorded for as long as the task is kept.
    pub fn record_host_pressure(&self) -> Task {
        let sender = self.sender.clone();
        spawn(follow_pressure(move |pressure| sender.send(EngineEvent::HostPressure(pressure))))
    }

    pub async fn serve_guards(
        &mut self,
        options: admission::Options,
        installation: Installation,
    ) -> Result<(), admission::Error> {
        let metrics = self.publisher.metrics.clone();
        let perturber = self.perturbations.as_ref().map(|scope| scope.perturber.clone());
        self.guards = Some(
            GuardManager::open(options, installation, &self.settings.policy, self.sender.clone(), metrics, perturber)
                .await?,
        );
        Ok(())
    }

    /// Runs until `stop` or until `is_done`, and then writes out all that it holds.
    ///
    /// `stop` gives the exit status of the command of `deflake run`, if there is one.
    pub async fn run(&mut self, stop: impl Future<Output = Option<u8>>, mut is_done: impl FnMut(&mut Self) -> bool) {
        let mut stop = pin!(stop);
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut batch = Vec::new();
        let mut changed = BTreeSet::new();
        let mut structure_changed = false;
        let mut next_evaluation = Instant::now();
        while !is_done(self) {
            tokio::select! {
                status = &mut stop => {
                    self.coverage.command_status = status;
                    break;
                }
                _ = ticks.tick() => self.tick(self.now()),
                Some(event) = self.receiver.events.recv() => self.on_event(event, self.now()),
                _ = self.receiver.updates.recv_many(&mut batch, BATCH) => {
                    let now = self.now();
                    for (id, update) in batch.drain(..) {
                        structure_changed |= self.observe(&id, update, now);
                        changed.insert(id);
                    }
                }
                () = sleep_until(next_evaluation), if !changed.is_empty() => {
                    let began = Instant::now();
                    let now = self.now();
                    if structure_changed {
                        self.reconcile_tasks(now);
                        structure_changed = false;
                    }
                    self.evaluate(std::mem::take(&mut changed), now);
                    next_evaluation = Instant::now() + (began.elapsed() * BATCHING_FACTOR).min(LONGEST_BATCHING);
                }
            }
        }
        self.shut_down().await;
    }

    /// Whether every cluster has either been read in full or has failed to answer.
    pub fn has_seen_everything(&self) -> bool {
        let world = self.engine.world();
        let clusters_are_read = world.clusters.values().all(|facts| {
            let is_read = facts.is_synced() && facts.capi.is_synced() && facts.knows_conversion_webhooks();
            is_read || matches!(facts.connection, ConnectionState::Unreachable { .. })
        });
        clusters_are_read
            && self.connections.has_looked_up_every_cluster()
            && self.node_readers.have_answered(world)
            && self.webhook_probes.not_known_to_work(world).all(|(_, result)| result.is_some())
    }

    pub fn report(&self) -> Report {
        self.publisher.report(&self.engine.tracker)
    }

    pub fn now(&self) -> Timestamp {
        (self.settings.clock)()
    }

    /// Returns whether the update can change which tasks should be running.
    fn observe(&mut self, id: &ClusterId, update: ClusterUpdate, now: Timestamp) -> bool {
        let Some(facts) = self.engine.world().clusters.get(id) else { return false };
        match &update {
            // Nothing is logged for a cluster that is being deleted, because its connection and its watches are expected to fail.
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
        let observation = Observation::of_cluster(now, id, update);
        let is_structural = observation.update.is_structural();
        self.engine.observe(observation);
        is_structural
    }

    fn on_event(&mut self, event: EngineEvent, now: Timestamp) {
        let is_admission = matches!(event, EngineEvent::Admit(_));
        self.handle_event(event, now);
        if !is_admission {
            self.reconcile_tasks(now);
            self.publish_and_repair(now);
        }
    }

    fn handle_event(&mut self, event: EngineEvent, now: Timestamp) {
        match event {
            EngineEvent::Kubeconfig { manager, cluster, lookup } => {
                self.connections.on_kubeconfig(&mut self.engine, &manager, &cluster, lookup, now);
            }
            EngineEvent::KindCluster(id, credentials) => {
                let connection = self.connections.add(&mut self.engine, id.clone(), credentials, now);
                self.publisher.add_store(id, kind::open_store(connection, &self.publisher.metrics));
            }
            EngineEvent::Docker(event) => self.handle_docker_event(event, now),
            EngineEvent::HostPressure(pressure) => {
                self.engine.observe(Observation::new(now, Update::HostPressure(pressure)));
            }
            EngineEvent::Admit(query) => {
                if let Some(guards) = &mut self.guards {
                    guards.answer(*query, self.engine.world(), now);
                }
            }
            EngineEvent::RepairEnded { diagnosis, attempt } => {
                self.engine.tracker.end_repair(&diagnosis, attempt.as_ref(), now);
            }
        }
    }

    fn handle_docker_event(&mut self, event: DockerEvent, now: Timestamp) {
        match event {
            DockerEvent::Containers(docker, containers) => {
                self.engine.observe(Observation::new(now, Update::Containers(containers)));
                let facts = &self.engine.world().docker;
                self.connections.set_containers(facts);
                if let Some(finder) = &mut self.kind_finder {
                    finder.reconcile(facts, &docker);
                }
                self.docker = Some(docker);
            }
            DockerEvent::Exited(exit) => {
                if let Some(folder) = self.publisher.folder() {
                    folder.append_exit_later(&exit);
                }
                self.engine.observe(Observation::new(now, Update::ContainerExited(exit)));
            }
            DockerEvent::Failed(error) => {
                if !matches!(self.engine.world().docker.access, DockerAccess::Failed(_)) {
                    tracing::warn!("{error}");
                }
                self.engine.observe(Observation::new(now, Update::DockerAccess(DockerAccess::Failed(error.0))));
            }
        }
    }

    fn tick(&mut self, now: Timestamp) {
        self.reconcile_tasks(now);
        self.evaluate(self.engine.world().clusters.keys().cloned().collect(), now);
        self.engine.expire(now);
        self.executor.prune(now);
        self.publish_coverage(now);
        let header = Header::new(self.engine.options());
        if let Some(recorder) = &mut self.engine.recorder {
            self.publisher.save_recording(recorder, header);
        }
    }

    /// Starts and stops connections, node readers, probes and guard registrations to match the facts.
    fn reconcile_tasks(&mut self, now: Timestamp) {
        self.coverage.count_pins(self.engine.world());
        // This copies into each cluster's facts what its management cluster knows about it.
        self.engine.join();
        self.connections.reconcile(&mut self.engine, now);
        for id in self.connections.ended(self.engine.world(), now) {
            tracing::info!("{id} is gone");
            if let Some(facts) = self.engine.world().clusters.get(&id) {
                self.coverage.cluster_ended(&id, facts);
            }
            self.connections.remove(&mut self.engine, id, now);
        }
        self.publisher.stores.retain(|id, _| self.engine.world().clusters.contains_key(id));
        self.node_readers.reconcile(&mut self.engine, &self.connections, self.docker.as_ref(), now);
        self.webhook_probes.reconcile(&mut self.engine, &self.connections, now);
        self.log_readers.reconcile(&mut self.engine, &self.connections, self.docker.as_ref(), now);
        if let Some(scope) = &mut self.perturbations {
            scope.reconcile(self.engine.world(), self.docker.as_ref());
            let results = scope.perturber.results();
            if results != self.engine.world().perturbations {
                self.engine.observe(Observation::new(now, Update::Perturbations(results)));
            }
        }
        if let Some(guards) = &mut self.guards {
            guards.reconcile(self.engine.world(), &self.connections, now);
        }
        if let Some(store) = self.publisher.stores.get(&ClusterId::home())
            && self.connections.take_credentials_changed()
        {
            save_clusters(&store.outbox, &store.namespace, self.connections.credentials());
        }
    }

    fn evaluate(&mut self, clusters: BTreeSet<ClusterId>, now: Timestamp) {
        for id in clusters {
            let Some(facts) = self.engine.world().clusters.get(&id) else { continue };
            if facts.is_synced() && !facts.deleting {
                self.ready.store(true, Ordering::Relaxed);
            }
            for repair in self.engine.evaluate(&id, now) {
                self.consider_repair(&id, &repair, now);
            }
        }
        self.publish_and_repair(now);
    }

    fn consider_repair(&mut self, cluster: &ClusterId, repair: &ProposedRepair, now: Timestamp) {
        let context = RepairContext {
            world: self.engine.world(),
            cluster,
            connection: self.connections.connection(cluster),
            docker: self.docker.as_ref(),
            probe_options: self.webhook_probes.options_for(cluster),
        };
        let mode = self.settings.policy.mode_of(&repair.cause);
        if self.executor.consider(&repair.diagnosis, &repair.remedy, mode, &context, now) {
            self.engine.tracker.begin_repair(&repair.diagnosis, &repair.remedy, now);
        }
    }

    fn publish_and_repair(&mut self, now: Timestamp) {
        for change in self.publisher.publish(&mut self.engine.tracker, now, false) {
            self.write_event(&change, now);
        }
        // Repairs start after publishing, so that each can wait until its diagnosis has been stored.
        self.executor.start_approved(&self.publisher.stores);
    }

    /// A command that stores no diagnosis, such as `deflake wait`, writes no Event either.
    fn write_event(&mut self, change: &Change, now: Timestamp) {
        match change {
            Change::Write { source, object, has_changed: true }
                if self.publisher.stores.contains_key(&source.root()) =>
            {
                if let Some(facts) = self.engine.world().clusters.get(source)
                    && let Some(client) = self.connections.connection(source).and_then(ClusterClient::current)
                {
                    self.event_writer.announce(object, facts, &client, now);
                }
            }
            Change::Delete { name, .. } => self.event_writer.forget(name),
            _ => {}
        }
    }

    fn publish_coverage(&mut self, now: Timestamp) {
        let coverage = self.coverage.coverage(self.engine.world(), now);
        self.publisher.set_coverage(coverage, &self.engine.tracker, now);
    }

    async fn shut_down(&mut self) {
        if let Some(scope) = &self.perturbations {
            scope.perturber.end();
            scope.gaps().for_each(|gap| self.coverage.add_gap(gap));
        }
        let guards = self.guards.take();
        let withdraw_guards = async {
            if let Some(guards) = guards {
                guards.admission.withdraw().await;
            }
        };
        let _ = tokio::join!(withdraw_guards, timeout(LAST_REPAIRS, self.executor.finish()));
        while let Ok((id, update)) = self.receiver.updates.try_recv() {
            self.observe(&id, update, self.now());
        }
        while let Ok(event) = self.receiver.events.try_recv() {
            self.handle_event(event, self.now());
        }
        self.list_containers_again().await;

        let now = self.now();
        if self.settings.awaits_webhooks {
            self.engine.ignore_grace_periods();
        }
        self.engine.tracker.interrupt_repairs(now);
        self.tick(now);
        for summary in self.engine.tracker.pending_summaries() {
            let gap = format!("Still within its grace period: {summary}");
            tracing::info!("{gap}");
            self.coverage.add_gap(gap);
        }
        self.publish_coverage(now);
        self.publisher.finish(&mut self.engine.tracker, now).await;
    }

    /// A suite deletes its kind cluster last, and Docker's event for that may still be on its way. The cluster would then look broken.
    async fn list_containers_again(&mut self) {
        let Some(docker) = &self.docker else { return };
        if let Ok(Ok(containers)) = timeout(LAST_DOCKER_CALL, docker.containers()).await {
            self.engine.observe(Observation::new(self.now(), Update::Containers(containers)));
        }
    }
}
