//! Connects the guards to the engine: chooses each guard's mode from the policy, and runs the guards on the current facts.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::connections::ClusterConnections;
use super::events::{EngineEvent, EngineSender};
use crate::controller::admission::{self, Admission, GuardDecision, GuardQuery, Installation};
use crate::controller::publish::Metrics;
use crate::facts::{CLUSTERS, ClusterId, World};
use crate::guards::{GuardKind, Guards};
use crate::rules::policy::{CauseMode, Policy};
use crate::rules::{MOVE_ORDER_VIOLATED, PAUSE_VIOLATED};

pub(super) struct GuardManager {
    pub admission: Admission,
    sender: EngineSender,
    guards: BTreeMap<ClusterId, Guards>,
    /// The guards that may deny or patch a write. The other guards only record what they would do.
    enforcing: BTreeSet<GuardKind>,
}

impl GuardManager {
    pub async fn open(
        options: admission::Options,
        installation: Installation,
        policy: &Policy,
        sender: EngineSender,
        metrics: Metrics,
        perturber: Option<super::Perturber>,
    ) -> Result<Self, admission::Error> {
        let pause = policy.mode_of(PAUSE_VIOLATED.name);
        // The shield has nothing to report, so it has no observe mode.
        let shield = if policy.shield && pause == CauseMode::Remediate { pause } else { CauseMode::Off };
        let modes = [
            (GuardKind::Pause, pause),
            (GuardKind::Ordering, policy.mode_of(MOVE_ORDER_VIOLATED.name)),
            (GuardKind::Shield, shield),
        ];
        let mut enabled = BTreeSet::new();
        let mut enforcing = BTreeSet::new();
        for (guard, mode) in modes {
            if mode != CauseMode::Off {
                enabled.insert(guard);
            }
            if mode == CauseMode::Remediate {
                enforcing.insert(guard);
            }
        }
        let engine = sender.clone();
        let send_query = move |query| engine.send(EngineEvent::Admit(Box::new(query)));
        let admission = Admission::start(options, installation, enabled, metrics, perturber, send_query).await?;
        Ok(Self { admission, sender, guards: BTreeMap::new(), enforcing })
    }

    pub fn reconcile(&mut self, world: &World, connections: &ClusterConnections, now: Timestamp) {
        self.guards.retain(|id, _| world.clusters.contains_key(id));
        let connections = world
            .clusters
            .keys()
            .filter_map(|id| Some((connections.connection(id)?.clone(), self.sender.observations(id))));
        self.admission.reconcile(world, connections.collect(), now);
    }

    /// Replies to the admission handler. For an unknown cluster there is no reply, and the handler allows the request.
    pub fn answer(&mut self, query: GuardQuery, world: &World, now: Timestamp) {
        let GuardQuery { cluster, guard, request, reply } = query;
        let Some(facts) = world.clusters.get(&cluster) else { return };
        let verdict = self.guards.entry(cluster).or_default().decide(guard, &request, facts, now);
        let cluster_version = facts.capi.version_of(CLUSTERS).into();
        let _ = reply.send(GuardDecision { verdict, enforce: self.enforcing.contains(&guard), cluster_version });
    }
}
