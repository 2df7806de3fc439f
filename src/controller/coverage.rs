//! Builds the coverage report: the clusters that deflake watched, the images that it pinned, and the gaps, which are what it could
//! not see. An e2e suite deletes its clusters, so clusters that have ended still count.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::api::{Coverage, HostCheck};
use crate::facts::{ClusterFacts, ClusterId, ConnectionState, DockerAccess, Pin, World};
use crate::rules::prevented_collections;

const MAX_GAPS: usize = 32;
/// Gaps from clusters that have ended may fill only half of the list, which leaves room for current ones.
const MAX_PAST_GAPS: usize = MAX_GAPS / 2;
const MAX_PREVENTED: usize = 32;
/// Watches and probes fail for a few seconds as a cluster stops, before deflake knows that it is stopping. A gap that had been open
/// for longer than this was a real one.
const MIN_GAP_DURATION: SignedDuration = SignedDuration::from_secs(30);

/// A gap in one cluster, with the first and last time that it was seen while the cluster was reachable and not deleting.
#[derive(Debug)]
struct OpenGap {
    message: String,
    first: Timestamp,
    last: Timestamp,
}

impl OpenGap {
    fn has_lasted(&self) -> bool {
        self.last.duration_since(self.first) >= MIN_GAP_DURATION
    }
}

/// The highest numbers of pinned images, and of images left unpinned by observe mode, that one node has had.
#[derive(Debug, Default)]
struct PinCounts {
    pinned: usize,
    /// The images that observe mode left unpinned.
    withheld: usize,
}

#[derive(Debug, Default)]
pub(super) struct CoverageTracker {
    /// The exit status of the command of `deflake run`, once it has ended.
    pub command_status: Option<u8>,
    pub stopped_early: Option<String>,
    /// The totals of the clusters and nodes that are gone.
    past: Coverage,
    /// By cluster and node.
    nodes: BTreeMap<(ClusterId, String), PinCounts>,
    /// By cluster and by what cannot be seen.
    open_gaps: BTreeMap<(ClusterId, String), OpenGap>,
    /// For each node, a sentence that says which images the pins protected from garbage collection.
    prevented: BTreeMap<(ClusterId, String), String>,
}

impl CoverageTracker {
    /// Adds a gap that belongs to no one cluster.
    pub fn add_gap(&mut self, gap: String) {
        self.past.gaps.push(gap);
    }

    /// Sets what `deflake run` knows before its command starts.
    pub fn set_start(&mut self, host: Vec<HostCheck>, plan: Option<String>) {
        (self.past.host, self.past.plan) = (host, plan);
    }

    pub fn cluster_ended(&mut self, id: &ClusterId, facts: &ClusterFacts) {
        self.past.clusters_watched += 1;
        let open = self.open_gaps.extract_if(.., |(cluster, _), _| cluster == id);
        let mut gaps: Vec<_> = open.filter(|(_, gap)| gap.has_lasted()).map(|(_, gap)| gap.message).collect();
        // A Cluster that is deleted before its control plane is up never had anything to watch.
        if !facts.has_answered && (facts.should_answer || !facts.deleting) {
            self.past.clusters_unreachable += 1;
            gaps.push(format!("Never reached {id}"));
        }
        let room = MAX_PAST_GAPS.saturating_sub(self.past.gaps.len());
        self.past.gaps.extend(gaps.into_iter().take(room));
    }

    /// Returns the gaps of one cluster that are worth reporting now.
    fn gaps_of(&mut self, id: &ClusterId, facts: &ClusterFacts, now: Timestamp) -> Vec<String> {
        let in_service = facts.connection == ConnectionState::Reachable && !facts.deleting;
        if in_service {
            self.open_gaps.retain(|(cluster, what), _| cluster != id || facts.gaps.contains_key(what));
            for (what, why) in &facts.gaps {
                let key = (id.clone(), what.clone());
                let first = self.open_gaps.get(&key).map_or(now, |gap| gap.first);
                self.open_gaps.insert(key, OpenGap { message: format!("In {id}, {what}: {why}"), first, last: now });
            }
        }
        let open = self.open_gaps.iter().filter(|((cluster, _), _)| cluster == id).map(|(_, gap)| gap);
        open.filter(|gap| in_service || gap.has_lasted()).map(|gap| gap.message.clone()).collect()
    }

    fn note_preventions(&mut self, id: &ClusterId, facts: &ClusterFacts) {
        for (node, message) in prevented_collections(id, facts) {
            let key = (id.clone(), node);
            if self.prevented.len() < MAX_PREVENTED && !self.prevented.contains_key(&key) {
                tracing::info!("{message}");
                self.prevented.insert(key, message);
            }
        }
    }

    pub fn coverage(&mut self, world: &World, now: Timestamp) -> Coverage {
        self.count_pins(world);
        let mut coverage = Coverage {
            command_status: self.command_status,
            stopped_early: self.stopped_early.clone(),
            perturbations: world.perturbations.clone(),
            ..self.past.clone()
        };
        self.open_gaps.retain(|(id, _), _| world.clusters.contains_key(id));
        for PinCounts { pinned, withheld } in self.nodes.values() {
            coverage.images_pinned += pinned;
            coverage.images_would_pin += withheld;
        }
        if let DockerAccess::Failed(error) = &world.docker.access {
            coverage.gaps.push(format!("Cannot reach the nodes through Docker: {error}"));
        }
        for (id, facts) in &world.clusters {
            coverage.clusters_watched += 1;
            // A cluster is expected to be unreachable before its control plane is up, and while it is being deleted.
            if let ConnectionState::Unreachable { reason, .. } = &facts.connection
                && facts.should_answer
                && !facts.deleting
                && !world.docker.is_cluster_deleted(id.name())
            {
                coverage.clusters_unreachable += 1;
                coverage.gaps.push(format!("Cannot reach {id}: {reason}"));
            }
            coverage.gaps.extend(self.gaps_of(id, facts, now));
            let uses_docker = !matches!(world.docker.access, DockerAccess::Off | DockerAccess::Unknown);
            if uses_docker && let Some(engine) = facts.unsupported_container_engine() {
                coverage.gaps.push(format!("kind runs {id} on {engine}, and deflake supports only Docker"));
            }
            self.note_preventions(id, facts);
        }
        coverage.prevented = self.prevented.values().cloned().collect();
        if coverage.gaps.len() > MAX_GAPS {
            let more = coverage.gaps.split_off(MAX_GAPS).len();
            coverage.gaps.push(format!("And {more} more"));
        }
        coverage
    }

    pub fn count_pins(&mut self, world: &World) {
        let is_gone = |(id, node): &(ClusterId, String)| {
            world.clusters.get(id).is_none_or(|facts| !facts.runtimes.contains_key(node))
        };
        for (_, PinCounts { pinned, withheld }) in self.nodes.extract_if(.., |key, _| is_gone(key)) {
            self.past.images_pinned += pinned;
            self.past.images_would_pin += withheld;
        }
        for (id, facts) in &world.clusters {
            for (node, runtime) in &facts.runtimes {
                let counts = self.nodes.entry((id.clone(), node.clone())).or_default();
                counts.pinned = counts.pinned.max(runtime.count(&Pin::Pinned));
                counts.withheld = counts.withheld.max(runtime.count(&Pin::Withheld));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::ClusterUpdate;
    use crate::testing::{Scene, time};

    /// The gaps of a cluster that stops answering at second 100, while it is unreachable and once it has ended.
    fn gaps_after_stopping(gap_opens: i64) -> [Vec<String>; 2] {
        let mut scene = Scene::new();
        let mut coverage_tracker = CoverageTracker::default();
        let id = ClusterId::home();
        scene.observe(ClusterUpdate::Reachable { uid: None });
        scene.observe(ClusterUpdate::Gap("pods are not watched".into(), Some("refused".into())));
        for second in [gap_opens, 100] {
            assert_eq!(coverage_tracker.coverage(&scene.world, time(second)).gaps.len(), 1);
        }
        scene.observe(ClusterUpdate::Unreachable("refused".into()));
        scene.world.clusters.get_mut(&id).unwrap().deleting = true;
        let unreachable = coverage_tracker.coverage(&scene.world, time(200)).gaps;
        coverage_tracker.cluster_ended(&id, &scene.world.clusters.remove(&id).unwrap());
        [unreachable, coverage_tracker.coverage(&scene.world, time(201)).gaps]
    }

    #[test]
    fn a_gap_that_opens_as_a_cluster_stops_is_dropped_and_one_that_lasted_outlives_the_cluster() {
        assert_eq!(gaps_after_stopping(97), [[""; 0]; 2]);
        assert_eq!(gaps_after_stopping(10), [["In this cluster, pods are not watched: refused"]; 2]);
    }

    #[test]
    fn a_cluster_that_is_deleted_before_its_control_plane_is_up_is_no_gap() {
        for (should_answer, gaps) in [(false, 0), (true, 1)] {
            let mut facts = ClusterFacts::default();
            facts.deleting = true;
            facts.should_answer = should_answer;
            let mut coverage_tracker = CoverageTracker::default();
            coverage_tracker.cluster_ended(&ClusterId::root_named("c1"), &facts);
            let coverage = coverage_tracker.coverage(&World::default(), time(0));
            assert_eq!((coverage.gaps.len(), coverage.clusters_unreachable), (gaps, gaps));
        }
    }

    #[test]
    fn a_kind_cluster_on_podman_is_a_gap() {
        let mut scene = Scene::new();
        scene.node(&crate::testing::with(
            crate::testing::node("n", &[]),
            "spec.providerID",
            "kind://podman/c/n".into(),
        ));
        scene.world.docker.set_containers(Vec::new());
        let gaps = CoverageTracker::default().coverage(&scene.world, scene.now).gaps;
        assert!(gaps.iter().any(|gap| gap.ends_with("on podman, and deflake supports only Docker")), "{gaps:?}");
    }
}
