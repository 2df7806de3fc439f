//! Keeps an inspector running for each webhook backend, and fetches the last words of controllers that have crashed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tokio::sync::watch;

use super::connections::ClusterConnections;
use super::events::EngineSender;
use crate::cluster::fetch_crash_log;
use crate::cluster::probe::{ProbeOptions, ProbeTarget, WebhookProber};
use crate::facts::{Backend, ClusterId, NamespacedName, World};
use crate::util::tasks::{Task, converge, spawn};

pub(super) struct Webhooks {
    sender: EngineSender,
    /// That of the cluster that deflake was pointed at. It reaches every other through its API server alone.
    pub home: ProbeOptions,
    /// By cluster, connection and backend.
    inspectors: BTreeMap<(ClusterId, u64, Backend), (watch::Sender<ProbeTarget>, Task)>,
    log_readers: BTreeMap<(ClusterId, NamespacedName, Timestamp), Task>,
}

impl Webhooks {
    pub fn new(sender: EngineSender) -> Self {
        Self { sender, home: ProbeOptions::default(), inspectors: BTreeMap::new(), log_readers: BTreeMap::new() }
    }

    pub fn probe_options(&self, id: &ClusterId) -> ProbeOptions {
        if *id == ClusterId::home() { self.home } else { ProbeOptions::default() }
    }

    pub fn reconcile(&mut self, world: &mut World, connections: &ClusterConnections) {
        let (mut wanted, mut crashes) = (BTreeMap::new(), BTreeMap::new());
        for (id, facts) in &mut world.clusters {
            let Some(connection) = connections.connection(id).filter(|_| !facts.deleting) else { continue };
            let subjects = ProbeTarget::all(facts);
            facts.backends.retain(|backend, _| subjects.contains_key(backend));
            for (backend, subject) in subjects.into_iter().filter(|_| facts.is_synced()) {
                let key = (id.clone(), connection.serial(), backend);
                if let Some((current, _)) =
                    self.inspectors.get(&key).filter(|(current, _)| *current.borrow() != subject)
                {
                    current.send_replace(subject.clone());
                }
                wanted.insert(key, (connection, self.probe_options(id), subject));
            }
            let unexplained = facts.crashed_controllers().filter(|(.., crash)| !crash.out_of_memory);
            crashes.extend(
                unexplained.map(|(key, _, crash)| ((id.clone(), key.clone(), crash.time), (connection, crash.clone()))),
            );
        }
        converge(&mut self.inspectors, wanted, |(id, _, backend), (connection, probe_options, subject)| {
            let (current, subjects) = watch::channel(subject);
            (
                current,
                spawn(WebhookProber::new(backend.clone(), probe_options).run(
                    connection.clone(),
                    self.sender.observations(id),
                    subjects,
                )),
            )
        });
        converge(&mut self.log_readers, crashes, |(id, pod, _), (connection, crash)| {
            spawn(fetch_crash_log(connection.clone(), self.sender.observations(id), pod.clone(), crash))
        });
    }

    /// The backends that are not known to work, each with what is known.
    pub fn pending<'a>(
        &'a self,
        world: &'a World,
    ) -> impl Iterator<Item = (&'a Backend, Option<&'a crate::facts::ProbeResult>)> {
        let latest = |(id, _, backend): &'a (ClusterId, u64, Backend)| {
            (
                backend,
                world.clusters.get(id).and_then(|facts| facts.backends.get(backend)).map(|history| &history.latest),
            )
        };
        self.inspectors
            .keys()
            .map(latest)
            .filter(|(_, probe)| !probe.is_some_and(crate::facts::ProbeResult::is_healthy))
    }
}
