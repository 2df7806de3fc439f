//! The one task that owns the facts. It evaluates the clusters that changed, and keeps the helpers that the facts call for running.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::time::{Instant, MissedTickBehavior, sleep_until};

use super::coverage::Tally;
use super::fleet::Fleet;
use super::gate::Gate;
use super::kind::{self, Baseline, KindFinder};
use super::news::{self, BATCH, Inbox, News, Post};
use super::nodes::Nodes;
use super::webhooks::Webhooks;
use crate::admission::{self, Installation};
use crate::cluster::remember_clusters;
use crate::diagnosis::{Diagnoser, evaluate_denials, evaluate_unsynced};
use crate::docker::{Docker, DockerNews, follow_containers};
use crate::facts::{ClusterId, DockerAccess, Observation, Reach, World};
use crate::node::PinPolicy;
use crate::policy::{CauseMode, Policy};
use crate::publish::Publisher;
use crate::remedy::{Executor, Means};
use crate::rules::Scope;
use crate::tasks::{Task, now, spawn};

/// Grace periods end without any observation, so every cluster is evaluated this often.
const TICK: Duration = Duration::from_secs(1);
/// An evaluation costs as much for one change as for many, so in a storm they gather for this many times its length.
const REST: u32 = 20;
const LONGEST_REST: Duration = Duration::from_millis(100);

pub(super) struct Engine {
    policy: Policy,
    pub world: World,
    pub fleet: Fleet,
    pub publisher: Publisher,
    /// Set once a cluster has been evaluated.
    pub ready: Arc<AtomicBool>,
    post: Post,
    inbox: Inbox,
    diagnosers: BTreeMap<ClusterId, Diagnoser>,
    nodes: Nodes,
    pub webhooks: Webhooks,
    executor: Executor,
    pub tally: Tally,
    docker: Option<Docker>,
    kind_finder: Option<KindFinder>,
    gate: Option<Gate>,
    finishing: bool,
    /// Whether anything has been observed since the clusters' facts were last joined.
    needs_join: bool,
    _docker_watch: Option<Task>,
}

impl Engine {
    /// `namespace` is deflake's own.
    pub fn new(policy: Policy, namespace: &str, publisher: Publisher) -> Self {
        let (post, inbox) = news::channel();
        let (docker_post, executor_post) = (post.clone(), post.clone());
        Self {
            world: World::default(),
            fleet: Fleet::new(post.clone()),
            publisher,
            ready: Arc::default(),
            inbox,
            diagnosers: BTreeMap::new(),
            nodes: Nodes::new(post.clone(), PinPolicy::new(&policy), namespace.into()),
            webhooks: Webhooks::new(post.clone()),
            executor: Executor::new(move |diagnosis, attempt| executor_post.send(News::Acted { diagnosis, attempt })),
            tally: Tally::default(),
            docker: None,
            kind_finder: None,
            gate: None,
            finishing: false,
            needs_join: true,
            _docker_watch: policy
                .docker
                .then(|| spawn(follow_containers(move |news| docker_post.send(News::Docker(news))))),
            post,
            policy,
        }
    }

    pub fn find_kind_clusters(&mut self, baseline: Baseline) {
        self.kind_finder = Some(KindFinder::new(self.post.clone(), baseline));
    }

    pub async fn serve_guards(
        &mut self,
        options: admission::Options,
        installation: Installation,
    ) -> Result<(), admission::Error> {
        self.gate = Some(
            Gate::open(options, installation, &self.policy, self.post.clone(), self.publisher.metrics.clone()).await?,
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
                    self.tally.command_status = status;
                    break;
                }
                _ = ticks.tick() => self.tick(now()),
                Some(news) = self.inbox.news.recv() => {
                    let structural = !matches!(news, News::Admit(_));
                    self.hear(news, now());
                    self.react(&BTreeSet::new(), structural, now());
                }
                _ = self.inbox.observations.recv_many(&mut batch, BATCH) => {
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
        let gate = self.gate.take();
        let withdraw = async {
            if let Some(gate) = gate {
                gate.admission.withdraw().await;
            }
        };
        let _ = tokio::join!(withdraw, tokio::time::timeout(Duration::from_secs(3), self.executor.finish()));
        while let Ok((id, observation)) = self.inbox.observations.try_recv() {
            self.observe(id, observation, now());
        }
        while let Ok(news) = self.inbox.news.try_recv() {
            self.hear(news, now());
        }
        self.list_containers_again().await;
        self.publisher.ledger.interrupt_repairs(now());
        self.tick(now());
        let held: Vec<_> =
            self.publisher.ledger.held().map(|summary| format!("Too recent to judge: {summary}")).collect();
        for note in &held {
            tracing::info!("{note}");
        }
        self.tally.note_gaps(held);
        self.publisher.set_coverage(self.tally.coverage(&self.world, now()), now());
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
            matches!(facts.reach, Reach::Unreachable { .. })
                || (facts.is_synced() && facts.capi.is_synced() && facts.knows_conversion_webhooks())
        }) && self.fleet.has_looked_up_every_cluster()
            && self.nodes.have_answered(&self.world)
            && self.webhooks.pending(&self.world).all(|(_, inspection)| inspection.is_some())
    }

    /// Returns the cluster, unless it is no longer watched.
    fn observe(&mut self, id: ClusterId, observation: Observation, now: Timestamp) -> Option<ClusterId> {
        let facts = self.world.clusters.get_mut(&id)?;
        match &observation {
            // Its connection and its watches fail as part of its deletion.
            _ if facts.retiring => {}
            Observation::Reachable { .. } => tracing::info!("watching {id}"),
            Observation::Unreachable(reason) if facts.reach == Reach::Reachable => {
                tracing::warn!(reason, "{id} does not answer");
            }
            Observation::Gap(what, Some(why)) if !facts.gaps.contains_key(what) => {
                tracing::warn!("in {id}, {what}: {why}");
            }
            _ => {}
        }
        self.needs_join |= observation.is_structural();
        facts.observe(observation, now);
        Some(id)
    }

    fn hear(&mut self, news: News, now: Timestamp) {
        self.needs_join |= !matches!(news, News::Admit(_));
        match news {
            News::Kubeconfig { manager, cluster, lookup } => {
                self.fleet.on_kubeconfig(&mut self.world, &manager, &cluster, lookup, now);
            }
            News::KindCluster(id, credentials) => {
                let line = self.fleet.add(&mut self.world, id.clone(), credentials);
                self.publisher.add_store(id, kind::open_store(line, &self.publisher.metrics));
            }
            News::Docker(DockerNews::Containers(docker, containers)) => {
                self.world.docker.set_containers(containers);
                self.fleet.set_containers(&self.world.docker);
                self.kind_finder.iter_mut().for_each(|finder| finder.reconcile(&self.world.docker, &docker));
                self.docker = Some(docker);
            }
            News::Docker(DockerNews::Ended(ending)) => self.world.docker.note_ending(ending),
            News::Docker(DockerNews::Failed(error)) => {
                if !matches!(self.world.docker.access, DockerAccess::Failed(_)) {
                    tracing::warn!("{error}");
                }
                self.world.docker.access = DockerAccess::Failed(error.0);
            }
            News::Admit(question) => {
                if let Some(gate) = &mut self.gate {
                    gate.answer(*question, &self.world, now);
                }
            }
            News::Acted { diagnosis, attempt } => self.publisher.ledger.end_repair(&diagnosis, attempt.as_ref(), now),
        }
    }

    fn tick(&mut self, now: Timestamp) {
        self.react(&self.world.clusters.keys().cloned().collect(), true, now);
        self.publisher.ledger.tidy(|id| self.world.clusters.contains_key(id), now);
        self.executor.tidy(now);
        self.publisher.set_coverage(self.tally.coverage(&self.world, now), now);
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
        self.tally.count_pins(&self.world);
        if std::mem::take(&mut self.needs_join) {
            self.world.join();
        }
        let clusters = self.world.clusters.len();
        for (id, facts) in self.fleet.reconcile(&mut self.world, now) {
            self.tally.cluster_ended(&id, &facts);
        }
        self.needs_join = self.world.clusters.len() != clusters;
        self.diagnosers.retain(|id, _| self.world.clusters.contains_key(id));
        self.publisher.stores.retain(|id, _| self.world.clusters.contains_key(id));
        self.nodes.reconcile(&mut self.world, &self.fleet, self.docker.as_ref(), now);
        self.webhooks.reconcile(&mut self.world, &self.fleet);
        self.gate.iter_mut().for_each(|gate| gate.reconcile(&self.world, &self.fleet, now));
        if let Some(store) = self.publisher.stores.get(&ClusterId::home())
            && std::mem::take(&mut self.fleet.unsaved)
        {
            remember_clusters(&store.outbox, &store.namespace, self.fleet.credentials());
        }
    }

    fn evaluate(&mut self, id: &ClusterId, now: Timestamp) {
        let Some(facts) = self.world.clusters.get(id) else { return };
        let ledger = &mut self.publisher.ledger;
        let scope = Scope { id, facts, world: &self.world, now };
        let mut evaluation = if facts.retiring {
            // Whatever breaks in a cluster that is being deleted is part of its deletion, but a denial is still a denial.
            ledger.drop_held(|source| source == id);
            evaluate_denials(&scope)
        } else if facts.is_synced() {
            self.ready.store(true, Ordering::Relaxed);
            self.diagnosers.entry(id.clone()).or_default().evaluate(&scope, &ledger.open(id))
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
        ledger.update(id, &evaluation, now);

        let means = Means {
            world: &self.world,
            cluster: id,
            line: self.fleet.line(id),
            docker: self.docker.as_ref(),
            vantage: self.webhooks.vantage(id),
        };
        // Nothing is repaired without a diagnosis to record it in.
        for (name, cause, remedy) in evaluation.remedies() {
            let mode = self.policy.mode_of(cause);
            if mode != CauseMode::Off
                && ledger.is_active(name)
                && self.executor.consider(name, remedy, mode, &means, now)
            {
                ledger.begin_repair(name, remedy, now);
            }
        }
    }
}
