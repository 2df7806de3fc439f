//! Decides, for `deflake run --stop-early`, that a suite cannot pass any more.
//!
//! A Cluster that is only slow must never count. So it must make no progress, something on its path must say why, and that reason
//! must stay the same.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{Stalls, cluster_api};
use crate::api::REMEDIATING;
use crate::facts::{ClusterId, NamespacedName, World};
use crate::rules::evaluator::Evaluation;
use crate::rules::{Diagnosis, RuleSet, Scope};

/// Together these are under half of the five minutes that Cluster API's suite waits for a machine.
const NO_PROGRESS_FOR: SignedDuration = SignedDuration::from_secs(90);
const SAME_REASON_FOR: SignedDuration = SignedDuration::from_secs(30);

/// A management cluster, and one of its Clusters.
type Suspect = (ClusterId, NamespacedName);

#[derive(Debug, Default)]
pub(in crate::rules) struct GivingUp {
    /// Each Cluster that makes no progress, with the signature of its reason, if it has one, and since when it has had that.
    suspects: BTreeMap<Suspect, Option<(String, Timestamp)>>,
}

impl GivingUp {
    /// Their logs are needed to find a reason.
    pub fn suspects_in<'a>(&'a self, manager: &'a ClusterId) -> impl Iterator<Item = &'a NamespacedName> {
        self.suspects.keys().filter(move |(id, _)| id == manager).map(|(_, key)| key)
    }

    /// Returns why the suite cannot pass, if that is so by now.
    pub fn check<'a>(
        &mut self,
        world: &World,
        mut diagnoses: impl Iterator<Item = &'a Diagnosis>,
        rules: &RuleSet,
        now: Timestamp,
    ) -> Option<String> {
        let mut earlier = std::mem::take(&mut self.suspects);
        let gets_a_chance = |Diagnosis { history, .. }: &Diagnosis| {
            history.condition(REMEDIATING).is_some()
                || history.remediations.iter().any(|it| {
                    it.outcome == crate::api::Outcome::Succeeded && now.duration_since(it.time) < NO_PROGRESS_FOR
                })
        };
        if diagnoses.any(gets_a_chance) {
            return None;
        }
        for (id, facts) in
            world.clusters.iter().filter(|(_, facts)| facts.is_synced() && facts.capi.is_synced() && !facts.deleting)
        {
            let scope = &Scope { id, facts, world, now, awaits_webhooks: false, stall_after: NO_PROGRESS_FOR };
            let (recent, evaluation) = (&mut BTreeMap::new(), &mut Evaluation::default());
            let mut stalls = Stalls { recent, evaluation, rules, scope, active: &[] };
            for cluster in facts.capi.clusters().filter(|cluster| cluster_api::stalled_since(scope, cluster).is_some())
            {
                let suspect = (id.clone(), cluster.key());
                let found = stalls.investigate(&cluster.object, Some(&suspect.1));
                let Some(reason) = found.reason().filter(|it| !it.is_off_the_path && !it.only_follows) else {
                    self.suspects.insert(suspect, None);
                    continue;
                };
                let signature = found.signature();
                let since = earlier
                    .remove(&suspect)
                    .flatten()
                    .filter(|(old, _)| *old == signature)
                    .map_or(now, |(_, since)| since);
                if now.duration_since(since) >= SAME_REASON_FOR {
                    return Some(format!("{} makes no progress. {}", cluster.object, reason.item().message));
                }
                self.suspects.insert(suspect, Some((signature, since)));
            }
        }
        None
    }
}
