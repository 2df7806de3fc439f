//! Replays a finished run's artifacts through the engine in time order, so that a fault that came and went is found just as it
//! would be in a watched cluster.
//!
//! A dump phase is the point in a spec at which the suite saved a dump: after the spec, before it deletes the Cluster, or when that
//! deletion times out. Files that the suite did not write have a phase of their own.

mod clusters;
mod observations;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

pub(super) use self::clusters::ClusterIndex;
use self::observations::{ClusterFiles, Converter, Schedule};
use crate::facts::{ClusterId, ClusterUpdate, ImageName, ImageRef, NodeLogEvent, Observation, Update, World};
use crate::offline::parse::{ArtifactPath, DumpPhase, DumpedObject, ParsedArtifacts};
use crate::rules::{Diagnosis, DiagnosisTracker, Engine, EngineOptions, History, RuleSet};

/// The facts as they stood at each of the suite's dumps.
pub(super) type FinalFacts = BTreeMap<DumpPhase, World>;

/// A diagnosis, and the files that show it.
pub(super) struct Replayed {
    pub diagnosis: Diagnosis,
    /// Only the cluster and the dump phase are set.
    pub found_in: ArtifactPath,
}

/// Every diagnosis that the rules give, including those still within their grace period. `end` is the last time in the evidence.
pub(super) fn replay(
    parsed: &ParsedArtifacts,
    objects: Vec<DumpedObject>,
    clusters: &ClusterIndex,
    end: Timestamp,
    rules: &Arc<RuleSet>,
) -> (Vec<Replayed>, FinalFacts) {
    let start = parsed.log_events.iter().filter_map(|event| event.time).fold(end, Timestamp::min);
    let mut replayed = Vec::new();
    let mut final_facts = FinalFacts::new();
    // The suite dumps the same objects at several moments, so each dump is replayed by itself.
    for (phase, files) in group_files(parsed, objects) {
        let is_partial_dump = phase == DumpPhase::NotBySuite;
        let mut converter = Converter { clusters, is_partial_dump, start, end, schedule: Schedule::default() };
        let mut folders = BTreeMap::new();
        for (name, files) in files {
            let id = clusters.id(name.as_deref());
            converter.add_cluster(&id, files);
            folders.insert(id, name);
        }
        let (diagnoses, world) = run_engine(converter.schedule, end, rules);
        final_facts.insert(phase, world);
        for (id, diagnosis) in diagnoses {
            let found_in =
                ArtifactPath { cluster: folders.get(&id).cloned().flatten(), dump: phase, ..ArtifactPath::default() };
            replayed.push(Replayed { diagnosis, found_in });
        }
    }
    (replayed, final_facts)
}

/// By dump phase and by the name of the cluster's folder.
type FilesByCluster<'a> = BTreeMap<DumpPhase, BTreeMap<Option<String>, ClusterFiles<'a>>>;

fn group_files(parsed: &ParsedArtifacts, objects: Vec<DumpedObject>) -> FilesByCluster<'_> {
    fn files_of<'a, 'b>(groups: &'b mut FilesByCluster<'a>, path: &ArtifactPath) -> &'b mut ClusterFiles<'a> {
        groups.entry(path.dump).or_default().entry(path.cluster.clone()).or_default()
    }
    let mut groups = FilesByCluster::new();
    for dumped in objects {
        files_of(&mut groups, &dumped.source.parsed_path).objects.push(dumped);
    }
    for event in &parsed.log_events {
        files_of(&mut groups, &event.source.parsed_path).log_events.push(event);
    }
    for path in &parsed.kubelet_logs {
        files_of(&mut groups, path).kubelet_logs.push(path.node.as_deref());
    }
    groups
}

/// Returns each diagnosis with the cluster whose facts show it.
fn run_engine(schedule: Schedule, mut end: Timestamp, rules: &Arc<RuleSet>) -> (Vec<(ClusterId, Diagnosis)>, World) {
    let Schedule { at_start, mut in_time_order, at_end } = schedule;
    let mut engine = Engine::new(rules.clone(), EngineOptions::default(), DiagnosisTracker::unlimited());
    for observation in at_start.into_iter().flatten() {
        engine.observe(observation);
    }

    in_time_order.sort_by_key(|(time, _)| *time);
    let mut turning_points = TurningPoints::default();
    for (time, observe) in in_time_order {
        let observation = observe();
        end = end.max(time);
        let Some(id) = turning_points.cluster_to_evaluate(&observation) else {
            engine.observe(observation);
            continue;
        };
        // The evaluation before shows that a fault lasted until now, and the one after that it began or ended.
        engine.evaluate(&id, time);
        engine.observe(observation);
        engine.evaluate(&id, time);
    }

    for observation in at_end.into_iter().flatten() {
        engine.observe(observation);
    }
    for id in engine.world().clusters.keys().cloned().collect::<Vec<_>>() {
        engine.evaluate(&id, end);
    }
    let (mut diagnoses, world) = engine.into_diagnoses_and_world();
    // A symptom that went away with no cause found says nothing about the run.
    diagnoses.retain(|(_, diagnosis)| diagnosis.finding.has_known_cause() || !diagnosis.history.has_ended());
    for (_, diagnosis) in &mut diagnoses {
        // That a fault was there when the files were written does not mean that it still is.
        if !diagnosis.history.has_ended() {
            diagnosis.history = History::default();
        }
    }
    diagnoses.sort_by_cached_key(|(id, it)| {
        (id.clone(), !it.finding.has_known_cause(), it.finding.subject.clone(), it.finding.occurrence)
    });
    (diagnoses, world)
}

/// Picks the observations at which a fault can begin or end. Evaluating at every line of a log would take too long.
#[derive(Default)]
struct TurningPoints {
    /// The images that Pods are failing to pull, by cluster and node.
    failing_pulls: BTreeSet<(ClusterId, String, ImageName)>,
}

impl TurningPoints {
    fn cluster_to_evaluate(&mut self, observation: &Observation) -> Option<ClusterId> {
        let Update::Cluster(id, update) = &observation.update else { return None };
        let key = |node: &String, image: &ImageName| (id.clone(), node.clone(), image.clone());
        let is_turning_point = match update {
            ClusterUpdate::Pods(_) => true,
            ClusterUpdate::NodeLog(node, NodeLogEvent::PullFailed { image, .. }) => {
                self.failing_pulls.insert(key(node, image))
            }
            ClusterUpdate::NodeLog(
                node,
                NodeLogEvent::ImageCreated(ImageRef::Name(name)) | NodeLogEvent::ImagePulled { name, .. },
            ) => self.failing_pulls.remove(&key(node, name)),
            _ => false,
        };
        is_turning_point.then(|| id.clone())
    }
}
