//! Turns the dumped objects and the log lines of one cluster into observations, and says when each is to be replayed.

use std::collections::BTreeSet;
use std::iter::once;

use jiff::Timestamp;

use super::ClusterIndex;
use super::clusters::capi_view;
use crate::facts::{
    ClusterId, ClusterUpdate, MoveLogEntry, NamespacedName, NodeLogEvent, Observation, PodView, Update, WatchEvent,
};
use crate::offline::parse::{DumpedObject, LogEvent, LogEventKind};

/// The files of one cluster.
#[derive(Default)]
pub(super) struct ClusterFiles<'a> {
    pub objects: Vec<DumpedObject>,
    pub log_events: Vec<&'a LogEvent>,
    /// The node of each kubelet log in the artifacts. It is `None` if neither the log nor its path names the node.
    pub kubelet_logs: Vec<Option<&'a str>>,
}

/// Observations that are made only as they are replayed. An observation is large, and a run can have tens of thousands of objects.
type Batches = Vec<Box<dyn Iterator<Item = Observation>>>;

/// The observations of all the clusters in one dump.
#[derive(Default)]
pub(super) struct Schedule<'a> {
    /// What held throughout: the clusters, and the Cluster API objects, whose specs say which images a node was given.
    pub at_start: Batches,
    /// What happened at a known time. Like the others, each observation is made only as it is replayed.
    pub in_time_order: Vec<(Timestamp, Box<dyn FnOnce() -> Observation + 'a>)>,
    /// The state of everything else, which is known only for the moment of the dump.
    pub at_end: Batches,
}

/// Fills a `Schedule` from the files of one dump. `start` and `end` are the times at which the replay begins and ends.
pub(super) struct Converter<'a> {
    pub clusters: &'a ClusterIndex,
    /// The files were not written by the suite, so they may leave whole kinds out.
    pub is_partial_dump: bool,
    pub start: Timestamp,
    pub end: Timestamp,
    pub schedule: Schedule<'a>,
}

impl<'a> Converter<'a> {
    pub fn add_cluster(&mut self, id: &ClusterId, files: ClusterFiles<'a>) {
        self.schedule.at_start.push(Box::new(once(Observation::new(self.start, Update::ClusterAdded(id.clone())))));
        self.add_at_start(id, ClusterUpdate::ReadFromArtifacts { is_partial_dump: self.is_partial_dump });
        let names: BTreeSet<_> = files.objects.iter().filter_map(capi_view).map(|view| &view.cluster).collect();
        for cluster in names.into_iter().filter_map(|name| self.clusters.get(name)) {
            // Files that the suite did not write do not say which cluster they came from, so all are taken to be from one.
            let managed = if self.is_partial_dump { id.clone() } else { self.clusters.id(Some(&cluster.name)) };
            self.add_at_start(id, ClusterUpdate::Manages(cluster.clone(), managed));
        }
        let pods = DumpedPods::new(&files.objects);
        for node in files.kubelet_logs {
            self.add_at_start(id, ClusterUpdate::NodeLog(pods.node_name(node), NodeLogEvent::KubeletLogBegins));
        }
        for event in files.log_events {
            self.add_log_event(id, event, &pods);
        }
        self.add_objects(id, files.objects);
    }

    fn add_at_start(&mut self, id: &ClusterId, update: ClusterUpdate) {
        self.schedule.at_start.push(Box::new(once(Observation::of_cluster(self.start, id, update))));
    }

    fn add_log_event(&mut self, id: &ClusterId, event: &'a LogEvent, pods: &DumpedPods) {
        let update: Box<dyn FnOnce() -> ClusterUpdate> = match &event.kind {
            // A Pod that always pulls fails whether or not the node has the image.
            LogEventKind::Node(NodeLogEvent::PullFailed { pod, .. }) if pods.always_pulling.contains(pod) => return,
            LogEventKind::Node(node_event) if event.time.is_some() => {
                let node = pods.node_name(event.node.as_deref());
                Box::new(|| ClusterUpdate::NodeLog(node, node_event.clone()))
            }
            LogEventKind::Move(step) => {
                let cluster = event.mentions.cluster.as_deref().map(|name| self.clusters.id(Some(name)));
                let (step, namespace) = (step.clone(), event.mentions.namespace.clone());
                Box::new(|| ClusterUpdate::MoveLog(MoveLogEntry { step, time: event.time, cluster, namespace }))
            }
            LogEventKind::Node(_) | LogEventKind::Installed(_) => return,
        };
        let (time, id) = (event.time.unwrap_or(self.end), id.clone());
        let observe = move || Observation {
            source: Some(event.source.at(event.line)),
            ..Observation::of_cluster(time, &id, update())
        };
        self.schedule.in_time_order.push((time, Box::new(observe)));
    }

    fn add_objects(&mut self, id: &ClusterId, objects: Vec<DumpedObject>) {
        let mut crds = BTreeSet::new();
        for dumped in &objects {
            if let Some(ClusterUpdate::Capi(crd, _)) = dumped.update.as_deref() {
                crds.insert(crd.clone());
            }
        }
        self.add_at_start(id, ClusterUpdate::CapiCrds(crds.clone()));
        let (mut at_start, mut at_end) = (Vec::new(), Vec::new());
        for dumped in objects {
            match dumped.update.as_deref() {
                Some(ClusterUpdate::Capi(..)) => at_start.push(dumped),
                // A container's status keeps its last exit, so an OOM kill is known even if the Pod has long recovered.
                Some(ClusterUpdate::Pods(WatchEvent::Apply(_, PodView { crash: Some(crash), .. })))
                    if crash.out_of_memory =>
                {
                    let time = crash.time;
                    for observation in observations_of(vec![dumped], id.clone(), time) {
                        self.schedule.in_time_order.push((time, Box::new(|| observation)));
                    }
                }
                _ => at_end.push(dumped),
            }
        }
        self.schedule.at_start.push(Box::new(observations_of(at_start, id.clone(), self.start)));
        self.schedule.at_end.push(Box::new(observations_of(at_end, id.clone(), self.end)));
        // Deletions are judged only once their objects are synced, and they are known only as they were at the dump.
        for crd in crds {
            let synced = Observation::of_cluster(self.end, id, ClusterUpdate::Capi(crd, WatchEvent::Synced.into()));
            self.schedule.at_end.push(Box::new(once(synced)));
        }
    }
}

/// For each object, where it was dumped and then what it holds.
fn observations_of(objects: Vec<DumpedObject>, id: ClusterId, time: Timestamp) -> impl Iterator<Item = Observation> {
    objects.into_iter().flat_map(move |DumpedObject { object, source, line, update, .. }| {
        let location = Observation::of_cluster(time, &id, ClusterUpdate::ObjectDumped(object));
        let content = update.map(|update| Observation::of_cluster(time, &id, *update));
        once(Observation { source: Some(source.at(line)), ..location }).chain(content)
    })
}

/// What the dumped Pods say about a cluster's log lines.
#[derive(Default)]
struct DumpedPods {
    nodes: BTreeSet<String>,
    /// The Pods that are failing to pull with `imagePullPolicy: Always`.
    always_pulling: BTreeSet<NamespacedName>,
}

impl DumpedPods {
    fn new(objects: &[DumpedObject]) -> Self {
        let mut pods = Self::default();
        for dumped in objects {
            let Some(ClusterUpdate::Pods(WatchEvent::Apply(key, pod))) = dumped.update.as_deref() else { continue };
            if !pod.node.is_empty() {
                pods.nodes.insert(pod.node.clone());
            }
            if pod.pull_failures.iter().any(|failure| failure.always_pulls) {
                pods.always_pulling.insert(key.clone());
            }
        }
        pods
    }

    /// The Node that a log belongs to. A log's folder is named after the Machine, and CAPD may put the cluster's name before that.
    fn node_name(&self, logged: Option<&str>) -> String {
        match logged {
            Some(name) if self.nodes.contains(name) => name.into(),
            Some(name) => {
                let suffix = format!("-{name}");
                self.nodes.iter().find(|node| node.ends_with(&suffix)).map_or(name, String::as_str).into()
            }
            None if self.nodes.len() == 1 => self.nodes.iter().cloned().collect(),
            None => "unnamed".into(),
        }
    }
}
