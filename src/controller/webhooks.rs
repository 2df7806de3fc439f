//! Runs a probe for each backend, which is the Service or URL that a webhook calls.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tokio::sync::watch;

use super::connections::ClusterConnections;
use super::events::EngineSender;
use crate::cluster::probe::{ProbeOptions, ProbeTarget, WebhookProber};
use crate::facts::{Backend, ClusterId, ClusterUpdate, Observation, ProbeResult, World};
use crate::rules::Engine;
use crate::util::tasks::{Task, reconcile_map, spawn};

struct RunningProbe {
    /// The backend's Pods and configurations, as they are now.
    target: watch::Sender<ProbeTarget>,
    _task: Task,
}

pub(super) struct WebhookProbes {
    sender: EngineSender,
    /// For the cluster that deflake was pointed at. Every other cluster is reached through its API server alone.
    home_options: ProbeOptions,
    /// The probes, keyed by cluster, connection number and backend. The number changes when the connection is replaced, so the
    /// probes then restart.
    probes: BTreeMap<(ClusterId, u64, Backend), RunningProbe>,
}

impl WebhookProbes {
    pub fn new(sender: EngineSender, home_options: ProbeOptions) -> Self {
        Self { sender, home_options, probes: BTreeMap::new() }
    }

    pub fn options_for(&self, id: &ClusterId) -> ProbeOptions {
        if *id == ClusterId::home() {
            self.home_options
        } else {
            ProbeOptions { may_watch_secrets: true, ..ProbeOptions::default() }
        }
    }

    pub fn reconcile(&mut self, engine: &mut Engine, connections: &ClusterConnections, now: Timestamp) {
        let mut wanted = BTreeMap::new();
        let mut removals = Vec::new();
        for (id, facts) in engine.world().clusters.iter().filter(|(_, facts)| !facts.deleting) {
            let Some(client) = connections.connection(id) else { continue };
            let targets = ProbeTarget::all(facts);
            for backend in facts.backends.keys().filter(|backend| !targets.contains_key(backend)) {
                removals.push(Observation::of_cluster(now, id, ClusterUpdate::WebhookRemoved(backend.clone())));
            }
            if facts.is_synced() {
                for (backend, target) in targets {
                    wanted.insert((id.clone(), client.serial(), backend), (client, self.options_for(id), target));
                }
            }
        }
        for removal in removals {
            engine.observe(removal);
        }

        for (key, (.., target)) in &wanted {
            if let Some(probe) = self.probes.get(key)
                && *probe.target.borrow() != *target
            {
                probe.target.send_replace(target.clone());
            }
        }
        reconcile_map(&mut self.probes, wanted, |(id, _, backend), (client, options, target)| {
            let (target, updates) = watch::channel(target);
            let probing =
                WebhookProber::new(backend.clone(), options).run(client.clone(), self.sender.observations(id), updates);
            RunningProbe { target, _task: spawn(probing) }
        });
    }

    /// The backends that no probe has found healthy, each with its latest result if there is one.
    pub fn not_known_to_work<'a>(
        &'a self,
        world: &'a World,
    ) -> impl Iterator<Item = (&'a Backend, Option<&'a ProbeResult>)> {
        let results = self.probes.keys().map(|(id, _, backend)| {
            let history = world.clusters.get(id).and_then(|facts| facts.backends.get(backend));
            (backend, history.map(|history| &history.latest))
        });
        results.filter(|(_, result)| !result.is_some_and(ProbeResult::is_healthy))
    }
}
