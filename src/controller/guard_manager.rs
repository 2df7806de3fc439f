//! Joins the guards to the facts and to the policy.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::connections::ClusterConnections;
use super::events::{EngineEvent, EngineSender};
use crate::controller::admission::{self, Admission, GuardDecision, GuardQuery, Installation};
use crate::controller::publish::Metrics;
use crate::facts::{ClusterId, World};
use crate::guards::{GuardKind, Guards};
use crate::rules::policy::{CauseMode, Policy};
use crate::rules::{MOVE_ORDER_VIOLATED, PAUSE_VIOLATED};

pub(super) struct GuardManager {
    pub admission: Admission,
    sender: EngineSender,
    guards: BTreeMap<ClusterId, Guards>,
    /// The webhooks that may change a write's outcome. The others only observe.
    enforcing: BTreeSet<GuardKind>,
}

impl GuardManager {
    pub async fn open(
        options: admission::Options,
        installation: Installation,
        policy: &Policy,
        sender: EngineSender,
        metrics: Metrics,
    ) -> Result<Self, admission::Error> {
        let pause = policy.mode_of(PAUSE_VIOLATED.name);
        // The shield has nothing to report, so it is either acting or absent.
        let shield = if policy.shield && pause == CauseMode::Remediate { pause } else { CauseMode::Off };
        let modes = [
            (GuardKind::Pause, pause),
            (GuardKind::Ordering, policy.mode_of(MOVE_ORDER_VIOLATED.name)),
            (GuardKind::Shield, shield),
        ];
        let with = |wanted: fn(CauseMode) -> bool| {
            modes.iter().filter(|(_, mode)| wanted(*mode)).map(|(webhook, _)| *webhook).collect()
        };
        let asking = sender.clone();
        let ask = move |question| asking.send(EngineEvent::Admit(Box::new(question)));
        let admission =
            Admission::start(options, installation, with(|mode| mode != CauseMode::Off), metrics, ask).await?;
        Ok(Self { admission, sender, guards: BTreeMap::new(), enforcing: with(|mode| mode == CauseMode::Remediate) })
    }

    pub fn reconcile(&mut self, world: &World, connections: &ClusterConnections, now: Timestamp) {
        self.guards.retain(|id, _| world.clusters.contains_key(id));
        let connections = world
            .clusters
            .keys()
            .filter_map(|id| Some((connections.connection(id)?.clone(), self.sender.observations(id))));
        self.admission.reconcile(world, connections.collect(), now);
    }

    /// A question that gets no reply is allowed.
    pub fn answer(&mut self, question: GuardQuery, world: &World, now: Timestamp) {
        let GuardQuery { cluster, webhook, request, reply } = question;
        let Some(facts) = world.clusters.get(&cluster) else { return };
        let verdict = self.guards.entry(cluster).or_default().decide(webhook, &request, facts, now);
        let cluster_version = facts.capi.version_of(crate::facts::CLUSTERS).into();
        let _ = reply.send(GuardDecision { verdict, enforce: self.enforcing.contains(&webhook), cluster_version });
    }
}
