//! Holds everything that is known of one cluster, and applies each observed change to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use jiff::{SignedDuration, Timestamp};

use super::cluster_api::providers::Providers;
use super::logs::ErrorLog;
use super::nodes::node::NodeHistory;
use super::object::Names;
use super::{
    ArtifactFacts, Backend, BackendHistory, CapiFacts, ClusterId, ClusterUpdate, Crash, EndpointSliceView,
    EventCategory, EventView, ImageName, NamespacedName, NodeView, ObjectView, PodView, Readiness, RuntimeReport,
    Store, WatchEvent, WebhookConfigView,
};
use crate::api::{LogRef, ObjectRef};
use crate::util::version::parse_version;

const MAX_EVENTS: usize = 500;
/// The error that is set on a node's `RuntimeReport` when deflake stops reading that node's containerd.
const UNWATCHED: &str = "no longer watched";

#[derive(Debug, Default, PartialEq)]
pub(crate) enum ConnectionState {
    #[default]
    Connecting,
    Reachable,
    Unreachable {
        since: Timestamp,
        reason: String,
    },
}

#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub(crate) struct ClusterFacts {
    pub connection: ConnectionState,
    /// The UID of the kube-system namespace, which identifies the cluster.
    pub uid: Option<String>,
    /// How far the API server's clock is behind deflake's.
    clock_lag: SignedDuration,
    /// The API server has answered at least once.
    pub has_answered: bool,
    /// The control plane has been initialized, so an API server that does not answer is no longer just starting.
    pub should_answer: bool,
    /// Its Cluster object is being deleted, or has been.
    pub deleting: bool,
    pub readiness: Readiness,
    /// The gaps in coverage. Each key names something that deflake cannot see, and its value says why.
    pub gaps: BTreeMap<String, String>,

    pub capi: CapiFacts,
    pub providers: Providers,
    /// For each Cluster object in this cluster, the watched cluster that it describes.
    pub managed: BTreeMap<NamespacedName, ClusterId>,
    /// By container name, the `preLoadImages` of each CAPD machine that is a node of this cluster. `World::join` fills this in.
    pub preloads_by_node: BTreeMap<String, BTreeSet<ImageName>>,

    pub nodes: Store<NodeView>,
    /// When a Node last joined or left.
    pub nodes_changed: Option<Timestamp>,
    pub node_history: BTreeMap<String, NodeHistory>,
    /// By node, whether its kubelet has image garbage collection turned on.
    pub image_gc_enabled: BTreeMap<String, Option<bool>>,
    /// By node, the images in its containerd.
    pub runtimes: BTreeMap<String, RuntimeReport>,
    pub pods: Store<PodView>,

    /// By resource, the objects of the other kinds that deflake follows or that were dumped.
    pub followed: BTreeMap<String, Store<ObjectView>>,
    /// When deflake first saw each of those that is not settled.
    pub unsettled_since: BTreeMap<ObjectRef, Timestamp>,
    pub endpoint_slices: Store<EndpointSliceView>,
    pub(super) mutating_webhooks: Store<WebhookConfigView>,
    pub(super) validating_webhooks: Store<WebhookConfigView>,
    pub(super) conversion_webhooks: Store<WebhookConfigView>,
    /// What the probes of each webhook backend have shown.
    pub backends: BTreeMap<Backend, BackendHistory>,

    /// The Warning Events that rules look for by `EventCategory`. They are kept after their objects are gone, up to a limit.
    pub events: BTreeMap<NamespacedName, EventView>,
    /// All other Warning Events. They have their own limit, so that a large number of them cannot evict those in `events`.
    pub warnings: BTreeMap<NamespacedName, EventView>,
    events_listed: bool,
    /// The errors that were last read for the Clusters here that have a diagnosis. The keys are those of `ClusterUpdate::ErrorLogs`.
    pub error_logs: BTreeMap<Option<String>, Vec<ErrorLog>>,

    /// Set if the cluster is known from a finished run's files instead of watches.
    pub artifacts: Option<ArtifactFacts>,
    /// Worked out when first needed after a change.
    pub(super) names: OnceLock<Names>,
}

impl ClusterFacts {
    /// `source` is the file and line that show the update, if it comes from artifacts.
    pub(super) fn apply(&mut self, update: ClusterUpdate, now: Timestamp, source: Option<LogRef>) {
        self.names.take();
        match update {
            ClusterUpdate::Reachable { uid } => self.regain_contact(uid),
            ClusterUpdate::Unreachable(reason) => self.lose_contact(reason, now),
            ClusterUpdate::ClockLag(lag) => self.clock_lag = lag,
            ClusterUpdate::Readiness(failing) => self.readiness.observe(failing, now),
            ClusterUpdate::Gap(what, Some(why)) => drop(self.gaps.insert(what, why)),
            ClusterUpdate::Gap(what, None) => drop(self.gaps.remove(&what)),

            ClusterUpdate::Nodes(event) => self.observe_node(event, now),
            ClusterUpdate::Pods(event) => self.observe_pod(event, now),
            ClusterUpdate::Events(event) => self.observe_event(event),
            ClusterUpdate::EndpointSlices(event) => drop(self.endpoint_slices.apply(event)),
            ClusterUpdate::MutatingWebhooks(event) => drop(self.mutating_webhooks.apply(event)),
            ClusterUpdate::ValidatingWebhooks(event) => drop(self.validating_webhooks.apply(event)),
            ClusterUpdate::ConversionWebhooks(event) => drop(self.conversion_webhooks.apply(event)),

            ClusterUpdate::CapiCrds(crds) => self.capi.set_crds(crds),
            ClusterUpdate::CapiVersion(crd, version) => self.capi.set_version(crd, version),
            ClusterUpdate::Capi(crd, event) => self.capi.apply(&crd, *event, now),
            ClusterUpdate::Objects(resource, event) => self.observe_object(resource, *event, now),
            ClusterUpdate::Manages(cluster, id) => drop(self.managed.insert(cluster, id)),
            ClusterUpdate::GuardViolation(cluster, violation) => self.capi.record(cluster, violation),

            ClusterUpdate::WebhookProbed(backend, result) => {
                self.backends.entry(backend).or_default().observe(*result, now);
            }
            ClusterUpdate::WebhookRemoved(backend) => drop(self.backends.remove(&backend)),
            ClusterUpdate::LostLease(pod, exited, line) => {
                self.update_crash(&pod, exited, |crash| crash.lost_lease = Some(line));
            }
            ClusterUpdate::CrashError(pod, exited, line) => {
                self.update_crash(&pod, exited, |crash| crash.last_error = Some(line));
            }
            ClusterUpdate::ErrorLogs(container, logs) if logs.is_empty() => drop(self.error_logs.remove(&container)),
            ClusterUpdate::ErrorLogs(container, logs) => drop(self.error_logs.insert(container, logs)),
            ClusterUpdate::Kubelet(node, has_image_gc) => drop(self.image_gc_enabled.insert(node, has_image_gc)),
            ClusterUpdate::Runtime(node, report) => self.runtimes.entry(node).or_default().replace_with(report),
            ClusterUpdate::RuntimeLost(node) => self.lose_runtime(&node),

            ClusterUpdate::ReadFromArtifacts { is_partial_dump } => {
                self.artifacts = Some(ArtifactFacts::default());
                self.capi.partial = is_partial_dump;
            }
            ClusterUpdate::ObjectDumped(object) => self.note_location(object, source),
            ClusterUpdate::NodeLog(node, event) => self.observe_node_log(&node, event, now, source.as_ref()),
            ClusterUpdate::MoveLog(entry) => {
                if let (Some(artifacts), Some(line)) = (&mut self.artifacts, source) {
                    artifacts.move_log.entry(entry.step.clone()).or_default().push((entry, line));
                }
            }
            ClusterUpdate::ApiserverLog(log) => self.readiness.log = Some(*log),
        }
    }

    /// Whether the cluster is reachable and its watches are synced, apart from those of CRDs and of Cluster API's objects. Most checks
    /// run only then, because an object that a list has not returned yet would look deleted.
    pub fn is_synced(&self) -> bool {
        self.connection == ConnectionState::Reachable
            && self.nodes.is_synced()
            && self.pods.is_synced()
            && self.endpoint_slices.is_synced()
            && self.mutating_webhooks.is_synced()
            && self.validating_webhooks.is_synced()
            && self.events_listed
    }

    /// Converts a time in one of this cluster's objects to deflake's clock, on which grace periods are measured.
    pub fn to_deflake_time(&self, server_time: Timestamp) -> Timestamp {
        server_time.checked_add(self.clock_lag).unwrap_or(server_time)
    }

    pub fn to_server_time(&self, our_time: Timestamp) -> Timestamp {
        our_time.checked_sub(self.clock_lag).unwrap_or(our_time)
    }

    /// The container engine that kind runs its nodes on, if that is not Docker.
    pub fn unsupported_container_engine(&self) -> Option<&str> {
        let provider_id = self.nodes.values().find_map(|node| node.provider_id.strip_prefix("kind://"))?;
        provider_id.split('/').next().filter(|engine| *engine != "docker")
    }

    pub fn node(&self, name: &str) -> Option<&NodeView> {
        self.nodes.get(&NamespacedName::new("", name))
    }

    /// Whether the node's kubelet deletes unused images when its disk fills. That is the default, which kind turns off.
    pub fn has_image_gc(&self, node: &str) -> bool {
        let reported = self.image_gc_enabled.get(node).copied().flatten();
        reported.unwrap_or_else(|| !self.node(node).is_some_and(|node| node.provider_id.starts_with("kind://")))
    }

    /// Whether the node's kubelet deletes pinned images like any other. It is a bug that <https://github.com/kubernetes/kubernetes/pull/119986>
    /// fixed, and that was backported as far as v1.25.
    pub fn kubelet_ignores_pins(&self, node: &str) -> bool {
        self.node(node).is_some_and(|node| {
            matches!(
                parse_version(&node.kubelet_version),
                [1, ..=24, _] | [1, 25, ..14] | [1, 26, ..9] | [1, 27, ..6] | [1, 28, ..2]
            )
        })
    }

    /// Whether the node's machine names the image in `preLoadImages`. CAPD lets a node join only once they are all loaded.
    pub fn preloads(&self, node: &str, image: &ImageName) -> bool {
        self.preloads_by_node.get(node).is_some_and(|images| images.contains(image))
    }

    /// The identity of the cluster that one of this cluster's Cluster objects describes. `own` is this cluster's identity.
    pub fn id_of(&self, own: &ClusterId, cluster: &NamespacedName) -> ClusterId {
        if let Some(id) = self.managed.get(cluster) {
            return id.clone();
        }
        let is_own = own.reference().is_some_and(|own| own.namespace == cluster.namespace && own.name == cluster.name);
        if is_own { own.clone() } else { own.child(cluster) }
    }

    /// Like `id_of`, but returns the identity that a diagnosis shows. The two differ only for a root cluster (one that deflake did not
    /// find through a management cluster) that manages itself, which a diagnosis names after its Cluster object.
    pub fn diagnosed_id_of(&self, own: &ClusterId, cluster: &NamespacedName) -> ClusterId {
        let id = self.id_of(own, cluster);
        if id.is_root() { own.child(cluster) } else { id }
    }

    /// The file and line of the object's dump, if the cluster is known from artifacts.
    pub fn dump_of(&self, object: &ObjectRef) -> Option<LogRef> {
        self.artifacts.as_ref()?.object_locations.get(object).cloned()
    }

    pub(super) fn note_location(&mut self, object: ObjectRef, source: Option<LogRef>) {
        if let (Some(artifacts), Some(line)) = (&mut self.artifacts, source) {
            artifacts.object_locations.insert(object, line);
        }
    }

    fn regain_contact(&mut self, uid: Option<String>) {
        self.connection = ConnectionState::Reachable;
        if uid.is_some() {
            self.uid = uid;
        }
        self.has_answered = true;
        self.should_answer = true;
    }

    /// Adds to a Pod's crash the log line which shows that the container had lost its leader election lease.
    fn update_crash(&mut self, pod: &NamespacedName, exited: Timestamp, update: impl FnOnce(&mut Crash)) {
        if let Some(PodView { crash: Some(crash), .. }) = self.pods.get_mut(pod)
            && crash.time == exited
        {
            update(crash);
        }
    }

    /// Records that a node's containerd is no longer watched. While the Node exists, the last report is kept as evidence.
    fn lose_runtime(&mut self, node: &str) {
        if self.node(node).is_none() {
            self.runtimes.remove(node);
        } else if let Some(report) = self.runtimes.get_mut(node) {
            report.error = Some(UNWATCHED.into());
        }
    }

    fn lose_contact(&mut self, reason: String, now: Timestamp) {
        let since = if let ConnectionState::Unreachable { since, .. } = self.connection { since } else { now };
        self.connection = ConnectionState::Unreachable { since, reason };
        self.readiness.failing.clear();
        self.backends.clear();
        self.conversion_webhooks.mark_stale();
        self.capi.mark_stale();
        self.nodes.mark_stale();
        self.pods.mark_stale();
        self.followed.values_mut().for_each(Store::mark_stale);
        self.endpoint_slices.mark_stale();
        self.mutating_webhooks.mark_stale();
        self.validating_webhooks.mark_stale();
        self.events_listed = false;
    }

    fn observe_node(&mut self, event: WatchEvent<NodeView>, now: Timestamp) {
        let joins_or_leaves = matches!(&event, WatchEvent::Delete(_))
            || matches!(&event, WatchEvent::Apply(key, _) if self.nodes.get(key).is_none());
        if joins_or_leaves && self.nodes.is_synced() {
            self.nodes_changed = Some(now);
        }
        if let WatchEvent::Apply(key, node) = &event {
            self.node_history.entry(key.name.clone()).or_default().observe(node, now);
        }
        for (key, _) in self.nodes.apply(event) {
            self.node_history.remove(&key.name);
            self.image_gc_enabled.remove(&key.name);
            // A container can outlive its Node, and is watched until it ends.
            self.runtimes.retain(|node, report| *node != key.name || report.error.as_deref() != Some(UNWATCHED));
        }
    }

    fn observe_pod(&mut self, mut event: WatchEvent<PodView>, now: Timestamp) {
        if let WatchEvent::Apply(key, pod) = &mut event {
            if let Some(earlier) = self.pods.get(key) {
                pod.keep_details_of(earlier, now);
            } else {
                for failure in &mut pod.pull_failures {
                    failure.first_observed = self.to_deflake_time(failure.since);
                }
            }
            if let Some((account, provider)) = pod.provider.clone() {
                self.providers.learn(NamespacedName::new(&key.namespace, &account), provider);
            }
            let runs = std::mem::take(&mut pod.images_run);
            // A Pod can outlive its Node, and must not recreate the Node's history.
            if !self.nodes.is_synced() || self.node(&pod.node).is_some() {
                for run in runs {
                    self.node_history.entry(pod.node.clone()).or_default().ran(&run.image, run.started, run.pulled);
                }
            }
        }
        self.pods.apply(event);
    }

    fn observe_object(&mut self, resource: String, event: WatchEvent<ObjectView>, now: Timestamp) {
        match &event {
            WatchEvent::Apply(_, view) if view.is_unsettled() => {
                self.unsettled_since.entry(view.object.clone()).or_insert(now);
            }
            WatchEvent::Apply(_, view) => drop(self.unsettled_since.remove(&view.object)),
            _ => {}
        }
        for (_, deleted) in self.followed.entry(resource).or_default().apply(event) {
            self.unsettled_since.remove(&deleted.object);
        }
    }

    fn observe_event(&mut self, watch_event: WatchEvent<EventView>) {
        self.events_listed |= matches!(watch_event, WatchEvent::Synced);
        let WatchEvent::Apply(key, event) = watch_event else { return };
        let events = if event.category == EventCategory::Other { &mut self.warnings } else { &mut self.events };
        events.insert(key, event);
        if events.len() > MAX_EVENTS {
            let oldest = events.iter().min_by_key(|(_, event)| event.last).map(|(key, _)| key.clone());
            if let Some(oldest) = oldest {
                events.remove(&oldest);
            }
        }
    }
}
