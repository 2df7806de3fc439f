//! Runs the controller's rules on dumped objects.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::lead::{Basis, Context, Lead, Weight};
use super::nodes;
use crate::api::{Confidence, LogRef, ObjectRef};
use crate::facts::{ClusterFacts, ClusterId, ClusterUpdate, WatchEvent, World};
use crate::offline::parse::{About, Dumped};
use crate::offline::parse::{ArtifactPath, DumpPhase};
use crate::rules::diagnosis::{Diagnoser, Found};
use crate::rules::{Effect, EffectKind, Scope};

/// Where each object is, or the line that tells what it did at some time.
pub(super) type Places = BTreeMap<(ObjectRef, Option<Timestamp>), LogRef>;

/// The suite dumps the same objects at several moments, and each moment is a world of its own.
pub(super) fn leads(context: &Context<'_>, objects: Vec<Dumped>) -> Vec<Lead> {
    let mut dumps: BTreeMap<DumpPhase, BTreeMap<Option<String>, Vec<Dumped>>> = BTreeMap::new();
    for dumped in objects {
        let ArtifactPath { dump, cluster, .. } = &dumped.source.parsed_path;
        dumps.entry(*dump).or_default().entry(cluster.clone()).or_default().push(dumped);
    }
    for parsed_path in context.evidence.log_events.iter().map(|event| &event.source.parsed_path) {
        dumps.entry(parsed_path.dump).or_default().entry(parsed_path.cluster.clone()).or_default();
    }
    dumps.into_iter().flat_map(|(dump, clusters)| examine(context, dump, clusters)).collect()
}

fn examine(context: &Context<'_>, dump: DumpPhase, clusters: BTreeMap<Option<String>, Vec<Dumped>>) -> Vec<Lead> {
    let (mut world, mut members) = (World::default(), Vec::new());
    for (cluster, objects) in clusters {
        let (id, mut places) = (context.id(cluster.as_deref()), Places::new());
        let facts = world.clusters.entry(id.clone()).or_default();
        load(context, facts, objects, &mut places);
        facts.capi.partial = dump == DumpPhase::Partial;
        // Loose files do not say which cluster they came from, so all are taken for one.
        let managed = |name: &str| if dump == DumpPhase::Partial { id.clone() } else { context.id(Some(name)) };
        facts.managed = context.clusters().map(|key| (key.clone(), managed(&key.name))).collect();
        members.push((id, ArtifactPath { cluster, dump, ..ArtifactPath::default() }, places));
    }
    world.join();
    for (id, parsed_path, places) in &mut members {
        world.clusters.entry(id.clone()).and_modify(|facts| nodes::replay(context, parsed_path, facts, places));
    }
    let mut leads = Vec::new();
    for (id, parsed_path, places) in &members {
        let scope = Scope { id, facts: &world.clusters[id], world: &world, now: context.end };
        let found = Diagnoser::default().evaluate(&scope, &[]).found;
        leads.extend(found.into_iter().map(|found| lead(context, id, parsed_path, places, found)));
    }
    leads
}

fn load(context: &Context<'_>, facts: &mut ClusterFacts, objects: Vec<Dumped>, places: &mut Places) {
    let crds = objects.iter().filter_map(|dumped| match &dumped.observation {
        Some(ClusterUpdate::Capi(crd, _)) => Some(crd.clone()),
        _ => None,
    });
    let crds: BTreeSet<_> = crds.collect();
    facts.observe(ClusterUpdate::CapiCrds(crds.clone()), context.end);
    for Dumped { object, source, line, observation, .. } in objects {
        places.insert((object, None), source.at(line));
        if let Some(observation) = observation {
            facts.observe(observation, context.end);
        }
    }
    for crd in crds {
        facts.observe(ClusterUpdate::Capi(crd, WatchEvent::Synced.into()), context.end);
    }
}

fn lead(context: &Context<'_>, id: &ClusterId, parsed_path: &ArtifactPath, places: &Places, found: Found) -> Lead {
    let Found { mut object, effects, remedies, publish_after, .. } = found;
    for link in &mut object.status_mut().chain {
        let place_at = |time| places.get(&(link.object_ref.clone()?, time));
        link.log = link.log.clone().or_else(|| place_at(link.time).or_else(|| place_at(None)).cloned());
    }
    let is_its_own = object.spec.cluster == id.reference();
    let cluster = object.spec.cluster.as_ref().filter(|_| !is_its_own).map(|cluster| cluster.name.clone());
    let about = About { cluster, namespace: Some(object.spec.subject.namespace.clone()), object: None };
    let mut lead = Lead::of(object, Basis::State, context.names(&about, parsed_path));

    // A pull's grace only waits for evidence, which is all in by now.
    let is_pull = effects.iter().any(|effect| effect.image().is_some());
    if !lead.is_named() {
        let is_webhook = effects.iter().any(|effect| matches!(effect, Effect::WebhookRefused { .. }));
        lead.effects = vec![if is_webhook { EffectKind::WebhookRefused } else { EffectKind::ImageMissing }];
    }
    lead.from_clean_up = parsed_path.dump == DumpPhase::DeletionTimedOut;
    lead.publish_after = Some(publish_after).filter(|_| !is_pull && !lead.from_clean_up);
    if lead.publish_after > Some(context.end) {
        // Nothing changes in a stuck deletion, so a dump of it holds no later time. One that deflake would repair is telling.
        if parsed_path.dump == DumpPhase::Partial && !remedies.is_empty() && context.evidence.log_time_ranges.is_empty()
        {
            lead.object.status_mut().confidence = Some(Confidence::Likely);
        } else {
            lead.weight = Weight::Young;
        }
    }
    lead
}
