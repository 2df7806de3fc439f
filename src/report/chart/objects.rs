//! Turns observations into the lanes of Clusters, Machines, Nodes, controller Pods and pinned images.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Interval, Lane, Owner, Section, State};
use crate::facts::{
    CERT_MANAGER_NAMESPACE, CapiView, ClusterId, ClusterUpdate, NamespacedName, NodeView, Observation, Pin, PodView,
    UnreadyKind, Update, WatchEvent,
};
use crate::rules::investigation::is_usual;
use crate::util::text::{count, sanitize};

const MAX_LANES: usize = 3000;
/// The last interval of a lane that reaches this limit stands for all later changes.
const MAX_INTERVALS: usize = 100;
const MAX_TEXT_LENGTH: usize = 300;

/// A lane's section and name, and the cluster that it was seen in. During a move, two clusters have the same Machine.
type Key = (Section, String, ClusterId);

#[derive(Debug, Default)]
pub(crate) struct ObjectLanes {
    lanes: BTreeMap<Key, Lane>,
}

/// What an object's lane shows from some time on.
struct Change {
    section: Section,
    name: String,
    owner: Owner,
    state: State,
    label: String,
    /// When the object itself says that this began. Only a dump needs it, because a watch sees each change as it happens.
    since: Option<Timestamp>,
}

impl ObjectLanes {
    /// Takes the observations of a recording, in their order.
    pub fn observe(&mut self, Observation { time, update, .. }: &Observation) {
        match update {
            Update::Cluster(cluster, update) => {
                self.end_deleted(cluster, update, *time);
                if let Some(change) = change(cluster, update) {
                    self.apply(cluster, change, *time);
                }
            }
            Update::ClusterRemoved(cluster) => self.end_where(*time, |(.., seen_in)| seen_in == cluster),
            Update::DuplicateCluster { duplicate, .. } => self.lanes.retain(|(.., seen_in), _| seen_in != duplicate),
            Update::ContainerExited(exit) => {
                self.end_where(exit.time, |(section, name, _)| *section == Section::Nodes && *name == exit.name);
            }
            _ => {}
        }
    }

    /// Takes a dumped object, which shows only its last state.
    pub fn add_dump(&mut self, cluster: &ClusterId, update: &ClusterUpdate) {
        if let Some(change) = change(cluster, update)
            && let Some(since) = change.since.filter(|since| *since != Timestamp::UNIX_EPOCH)
        {
            self.apply(cluster, change, since);
        }
    }

    pub fn into_lanes(self) -> Vec<Lane> {
        self.lanes.into_values().collect()
    }

    fn apply(&mut self, cluster: &ClusterId, change: Change, time: Timestamp) {
        let Change { section, name, owner, state, label, .. } = change;
        let key = (section, name, cluster.clone());
        if self.lanes.len() >= MAX_LANES && !self.lanes.contains_key(&key) {
            return;
        }
        let lane = self.lanes.entry(key).or_insert_with_key(|(_, name, _)| {
            // A self-hosted cluster has its own copy of these objects and Pods.
            let is_copy =
                cluster_owner(cluster) != Owner::AllTests && !matches!(section, Section::Nodes | Section::Deflake);
            let name = if is_copy { format!("{name} in {}", cluster.name()) } else { name.clone() };
            Lane { section, name: sanitize(&name, MAX_TEXT_LENGTH), owner, intervals: Vec::new() }
        });
        let is_at_the_limit = lane.intervals.len() + 1 >= MAX_INTERVALS;
        let (state, label) = if is_at_the_limit {
            (State::Neutral, "Changes too often to show".into())
        } else {
            (state, sanitize(&label, MAX_TEXT_LENGTH))
        };
        if let Some(last) = lane.intervals.last_mut() {
            if time < last.start || (last.label == label && (last.end.is_none() || is_at_the_limit)) {
                return;
            }
            last.end.get_or_insert(time);
        }
        lane.intervals.push(Interval { start: time, end: None, state, label });
    }

    fn end_deleted(&mut self, cluster: &ClusterId, update: &ClusterUpdate, time: Timestamp) {
        let mut end = |section, name: &str| {
            let lane = self.lanes.get_mut(&(section, name.into(), cluster.clone()));
            if let Some(last) = lane.and_then(|lane| lane.intervals.last_mut()) {
                last.end.get_or_insert(time);
            }
        };
        match update {
            ClusterUpdate::Nodes(WatchEvent::Delete(key)) => end(Section::Nodes, &key.name),
            ClusterUpdate::Pods(WatchEvent::Delete(key)) => end(Section::Controllers, &key.name),
            ClusterUpdate::RuntimeLost(node) => end(Section::Deflake, &pins_lane(node)),
            ClusterUpdate::Capi(crd, event) => match (crd.as_str(), &**event) {
                ("machines.cluster.x-k8s.io", WatchEvent::Delete(key)) => end(Section::Machines, &key.name),
                ("clusters.cluster.x-k8s.io", WatchEvent::Delete(key)) => end(Section::Clusters, &key.name),
                _ => {}
            },
            _ => {}
        }
    }

    fn end_where(&mut self, time: Timestamp, has_ended: impl Fn(&Key) -> bool) {
        for (_, lane) in self.lanes.iter_mut().filter(|(key, _)| has_ended(key)) {
            if let Some(last) = lane.intervals.last_mut() {
                last.end.get_or_insert(time);
            }
        }
    }
}

/// A cluster that no Cluster object describes is the management cluster, which all tests share.
fn cluster_owner(cluster: &ClusterId) -> Owner {
    if cluster.is_root() { Owner::AllTests } else { Owner::Cluster(cluster.name().into()) }
}

fn pins_lane(node: &str) -> String {
    format!("Pins on {node}")
}

fn change(cluster: &ClusterId, update: &ClusterUpdate) -> Option<Change> {
    let owner = cluster_owner(cluster);
    match update {
        ClusterUpdate::Nodes(WatchEvent::Apply(key, node)) => Some(of_node(key, node, owner)),
        ClusterUpdate::Pods(WatchEvent::Apply(key, pod))
            if pod.is_provider() || key.namespace == CERT_MANAGER_NAMESPACE =>
        {
            Some(of_controller(key, pod, owner))
        }
        ClusterUpdate::Capi(_, event) => match &**event {
            WatchEvent::Apply(_, view) if view.is_cluster() => Some(of_capi(Section::Clusters, view)),
            WatchEvent::Apply(_, view) if view.is_machine() => Some(of_capi(Section::Machines, view)),
            _ => None,
        },
        ClusterUpdate::Runtime(node, report) if report.count(&Pin::Pinned) > 0 => {
            let label = format!("{} pinned", count(report.count(&Pin::Pinned), "image"));
            Some(Change {
                section: Section::Deflake,
                name: pins_lane(node),
                owner,
                state: State::Action,
                label,
                since: None,
            })
        }
        _ => None,
    }
}

fn of_node(key: &NamespacedName, node: &NodeView, owner: Owner) -> Change {
    let (state, label) =
        if node.unready_since.is_some() { (State::InProgress, "Not ready") } else { (State::Ready, "Ready") };
    // The view of a Node that is ready does not say since when.
    let since = node.unready_since;
    Change { section: Section::Nodes, name: key.name.clone(), owner, state, label: label.into(), since }
}

fn of_controller(key: &NamespacedName, pod: &PodView, owner: Owner) -> Change {
    let (state, label) = match (pod.pull_failures.first(), &pod.crash) {
        _ if pod.terminating => (State::Neutral, "Terminating".into()),
        (Some(failure), _) => (State::Failing, format!("Cannot pull {}", failure.image.short())),
        (_, Some(crash)) if pod.unready_since.is_some() => {
            (State::Failing, format!("Container {} has exited", crash.container))
        }
        _ if pod.as_object(key).unready.is_some() || pod.node.is_empty() => (State::InProgress, "Not ready".into()),
        _ => (State::Ready, "Ready".into()),
    };
    Change { section: Section::Controllers, name: key.name.clone(), owner, state, label, since: pod.unready_since }
}

fn of_capi(section: Section, view: &CapiView) -> Change {
    let (state, label, since) = match (&view.deleted, &view.unready) {
        (Some(deleted), _) => {
            let stage = view.stage.as_ref().map(|(_, message)| message).filter(|message| !message.is_empty());
            (State::Neutral, stage.map_or("Deleting".into(), |stage| format!("Deleting: {stage}")), Some(*deleted))
        }
        _ if view.paused => (State::Neutral, "Paused".into(), view.paused_by_clusterctl),
        (None, Some(unready)) => {
            let state = if unready.kind == UnreadyKind::Error && !is_usual(&unready.condition.message) {
                State::Failing
            } else {
                State::InProgress
            };
            (state, unready.condition.to_string(), Some(unready.condition_since))
        }
        // A new object has no condition yet that could be false.
        (None, None) if view.node.is_none() && !view.control_plane_initialized => {
            (State::InProgress, "Provisioning".into(), view.last_progress)
        }
        (None, None) => (State::Ready, "Ready".into(), view.last_progress),
    };
    Change { section, name: view.object.name.clone(), owner: Owner::Cluster(view.cluster.clone()), state, label, since }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::time;

    fn observe_node(lanes: &mut ObjectLanes, second: i64, is_ready: Option<bool>) {
        let key = NamespacedName::new("", "n1");
        let event = match is_ready {
            Some(is_ready) => WatchEvent::Apply(key, {
                let mut node = NodeView::default();
                node.unready_since = (!is_ready).then(|| time(second));
                node
            }),
            None => WatchEvent::Delete(key),
        };
        lanes.observe(&Observation::of_cluster(time(second), &ClusterId::home(), ClusterUpdate::Nodes(event)));
    }

    #[test]
    fn an_interval_lasts_until_the_state_changes_or_the_object_is_deleted() {
        let mut lanes = ObjectLanes::default();
        for (second, is_ready) in [(0, Some(false)), (5, Some(false)), (10, Some(true)), (30, None)] {
            observe_node(&mut lanes, second, is_ready);
        }
        let intervals = lanes.into_lanes().remove(0).intervals;
        let seen: Vec<_> = intervals.iter().map(|it| (it.label.as_str(), it.start, it.end)).collect();
        assert_eq!(seen, [("Not ready", time(0), Some(time(10))), ("Ready", time(10), Some(time(30)))]);
    }

    #[test]
    fn an_object_that_keeps_changing_has_a_bounded_lane_that_says_so() {
        let mut lanes = ObjectLanes::default();
        for second in 0..1000 {
            observe_node(&mut lanes, second, Some(second % 2 == 0));
        }
        let intervals = lanes.into_lanes().remove(0).intervals;
        assert_eq!(
            (intervals.len(), intervals[MAX_INTERVALS - 1].label.as_str()),
            (MAX_INTERVALS, "Changes too often to show")
        );
    }
}
