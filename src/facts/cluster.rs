//! Everything that is known of one cluster.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::GuardViolation;
use super::node::NodeHistory;
use super::providers::Providers;
use super::webhook::webhook_config_ref;
use super::{Backend, BackendHistory, CRD_KIND, Crash, EventCategory, ProbeResult, Readiness};
use super::{
    CapiFacts, CapiView, ClusterId, EndpointSliceView, EventView, ImageName, NamespacedName, NodeView, PodView,
    RuntimeReport, Store, WatchEvent, Webhook, WebhookConfigView,
};
use crate::api::ObjectRef;

const MAX_EVENTS: usize = 500;
/// Controllers back off, so calls that keep failing leave an Event at least this often only at first.
const STILL_FAILING: SignedDuration = SignedDuration::from_secs(60);
/// Calls fail for a moment after a Pod is ready, until kube-proxy has its address.
const KEEPS_FAILING: SignedDuration = SignedDuration::from_secs(30);
const UNWATCHED: &str = "no longer watched";

/// One piece of news about a cluster.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "the largest, a Pod, is also the commonest")]
pub(crate) enum ClusterUpdate {
    /// The API server answers. The UID is that of its kube-system namespace.
    Reachable {
        uid: Option<String>,
    },
    /// The API server does not answer, for this reason.
    Unreachable(String),
    /// The API server's clock is this far behind ours, or ahead if it is negative.
    ClockLag(SignedDuration),
    Nodes(WatchEvent<NodeView>),
    Pods(WatchEvent<PodView>),
    /// The log of the Pod's container that ended at this time shows a lost lease, in these words.
    LostLease(NamespacedName, Timestamp, String),
    /// The API server's failing readiness checks, with their reasons.
    Readiness(BTreeMap<String, String>),
    ConversionWebhooks(WatchEvent<WebhookConfigView>),
    WebhookProbed(Backend, Box<ProbeResult>),
    Events(WatchEvent<EventView>),
    MutatingWebhooks(WatchEvent<WebhookConfigView>),
    ValidatingWebhooks(WatchEvent<WebhookConfigView>),
    EndpointSlices(WatchEvent<EndpointSliceView>),
    /// The names of the Cluster API CRDs that exist now.
    CapiCrds(BTreeSet<String>),
    /// The version at which the named CRD is watched.
    CapiVersion(String, String),
    /// A guard objected to a write on an object of this Cluster.
    GuardViolation(NamespacedName, GuardViolation),
    /// A change to the objects of the named CRD.
    Capi(String, Box<WatchEvent<CapiView>>),
    /// Whether the named node's kubelet collects images, if it would say.
    Kubelet(String, Option<bool>),
    /// The state of the named node's containerd.
    Runtime(String, RuntimeReport),
    /// The named node's containerd can no longer be read.
    RuntimeLost(String),
    /// Something that deflake cannot see has appeared or, with `None`, gone. The first field says what.
    Gap(String, Option<String>),
}

impl ClusterUpdate {
    /// Whether it can change which clusters and nodes are followed. The frequent kinds cannot.
    pub fn is_structural(&self) -> bool {
        match self {
            Self::Pods(WatchEvent::Apply(_, pod)) => pod.agent_port.is_some() || pod.is_provider(),
            Self::Pods(_) | Self::Events(_) | Self::Readiness(_) | Self::WebhookProbed(..) | Self::ClockLag(_) => false,
            _ => true,
        }
    }
}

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
    pub uid: Option<String>,
    clock_lag: SignedDuration,
    pub has_answered: bool,
    /// Its control plane has come up, so silence is no longer part of its birth.
    pub should_answer: bool,
    /// Its Cluster is being deleted, or has been.
    pub deleting: bool,
    /// The container of each of its CAPD machines, with the images that are preloaded there.
    pub machines: BTreeMap<String, BTreeSet<ImageName>>,
    pub capi: CapiFacts,
    pub providers: Providers,
    /// The watched cluster that each of its Cluster objects stands for.
    pub managed: BTreeMap<NamespacedName, ClusterId>,
    pub kubelets: BTreeMap<String, Option<bool>>,
    pub nodes: Store<NodeView>,
    pub pods: Store<PodView>,
    pub endpoint_slices: Store<EndpointSliceView>,
    mutating_webhooks: Store<WebhookConfigView>,
    validating_webhooks: Store<WebhookConfigView>,
    conversion_webhooks: Store<WebhookConfigView>,
    pub backends: BTreeMap<Backend, BackendHistory>,
    pub readiness: Readiness,
    /// When a Node last joined or left.
    pub nodes_changed: Option<Timestamp>,
    /// Events outlive their objects, up to a limit.
    pub events: BTreeMap<NamespacedName, EventView>,
    /// The Events that no rule knows, kept apart so that a flood of them pushes out none of the others.
    pub warnings: BTreeMap<NamespacedName, EventView>,
    events_listed: bool,
    pub node_history: BTreeMap<String, NodeHistory>,
    pub runtimes: BTreeMap<String, RuntimeReport>,
    pub gaps: BTreeMap<String, String>,
}

impl ClusterFacts {
    pub fn observe(&mut self, observation: ClusterUpdate, now: Timestamp) {
        match observation {
            ClusterUpdate::Reachable { uid } => {
                (self.connection, self.uid) = (ConnectionState::Reachable, uid.or(self.uid.take()));
                (self.has_answered, self.should_answer) = (true, true);
            }
            ClusterUpdate::ClockLag(lag) => self.clock_lag = lag,
            ClusterUpdate::CapiCrds(crds) => self.capi.set_crds(crds),
            ClusterUpdate::Capi(crd, change) => self.capi.apply(&crd, *change, now),
            ClusterUpdate::CapiVersion(crd, version) => self.capi.set_version(crd, version),
            ClusterUpdate::GuardViolation(cluster, violation) => self.capi.record(cluster, violation),
            ClusterUpdate::Kubelet(node, collects) => drop(self.kubelets.insert(node, collects)),
            ClusterUpdate::Unreachable(reason) => self.lose_contact(reason, now),
            ClusterUpdate::Nodes(change) => self.observe_node(change, now),
            ClusterUpdate::Pods(change) => self.observe_pod(change, now),
            ClusterUpdate::LostLease(pod, time, words) => {
                if let Some(crash) =
                    self.pods.get_mut(&pod).and_then(|pod| pod.crash.as_mut()).filter(|crash| crash.time == time)
                {
                    crash.lost_lease = Some(words);
                }
            }
            ClusterUpdate::Readiness(failing) => self.readiness.observe(failing, now),
            ClusterUpdate::ConversionWebhooks(change) => drop(self.conversion_webhooks.apply(change)),
            ClusterUpdate::WebhookProbed(backend, probe) => {
                self.backends.entry(backend).or_default().observe(*probe, now);
            }
            ClusterUpdate::Events(change) => self.observe_event(change),
            ClusterUpdate::MutatingWebhooks(change) => drop(self.mutating_webhooks.apply(change)),
            ClusterUpdate::ValidatingWebhooks(change) => drop(self.validating_webhooks.apply(change)),
            ClusterUpdate::EndpointSlices(change) => drop(self.endpoint_slices.apply(change)),
            ClusterUpdate::Runtime(node, report) => drop(self.runtimes.insert(node, report)),
            ClusterUpdate::RuntimeLost(node) if self.node(&node).is_none() => drop(self.runtimes.remove(&node)),
            ClusterUpdate::RuntimeLost(node) => {
                if let Some(report) = self.runtimes.get_mut(&node) {
                    report.error = Some(UNWATCHED.into());
                }
            }
            ClusterUpdate::Gap(what, Some(why)) => drop(self.gaps.insert(what, why)),
            ClusterUpdate::Gap(what, None) => drop(self.gaps.remove(&what)),
        }
    }

    /// Whether every watch is current. Rules run only then, so that a relist cannot invent a deletion.
    pub fn is_synced(&self) -> bool {
        self.connection == ConnectionState::Reachable
            && self.nodes.is_synced()
            && self.pods.is_synced()
            && self.endpoint_slices.is_synced()
            && self.mutating_webhooks.is_synced()
            && self.validating_webhooks.is_synced()
            && self.events_listed
    }

    /// Converts a time from one of this cluster's objects. A grace period that starts at one must be measured on our clock.
    pub fn on_our_clock(&self, server_time: Timestamp) -> Timestamp {
        server_time.checked_add(self.clock_lag).unwrap_or(server_time)
    }

    pub fn on_server_clock(&self, our_time: Timestamp) -> Timestamp {
        our_time.checked_sub(self.clock_lag).unwrap_or(our_time)
    }

    /// The engine that kind runs its nodes on, if that is not Docker.
    pub fn unsupported_container_engine(&self) -> Option<&str> {
        let mut engines =
            self.nodes.values().filter_map(|node| node.provider_id.strip_prefix("kind://")?.split('/').next());
        engines.next().filter(|engine| *engine != "docker")
    }

    /// For each backend that looks healthy from here, an Event that shows the API server's calls to it failing all the same.
    pub fn failing_calls(&self, now: Timestamp) -> BTreeMap<&Backend, &EventView> {
        let events = self.events.values().chain(self.warnings.values());
        let recent = events.filter(|event| now.duration_since(self.on_our_clock(event.last)) < STILL_FAILING);
        let failing = recent.filter_map(|event| {
            let name = event.failed_webhook()?;
            let (_, webhook) = self.webhooks().find(|(_, webhook)| webhook.name == name)?;
            let healthy_since = self.on_server_clock(self.backends.get(&webhook.backend)?.healthy_since?);
            (event.last.duration_since(event.first.max(healthy_since)) >= KEEPS_FAILING)
                .then_some((&webhook.backend, event))
        });
        failing.collect()
    }

    pub fn node(&self, name: &str) -> Option<&NodeView> {
        self.nodes.get(&NamespacedName::new("", name))
    }

    /// Whether every CRD has been read for its conversion webhook.
    pub fn knows_conversion_webhooks(&self) -> bool {
        self.conversion_webhooks.is_synced()
    }

    pub fn webhook_configurations(&self) -> impl Iterator<Item = (ObjectRef, &WebhookConfigView)> {
        let tables = [
            ("MutatingWebhookConfiguration", &self.mutating_webhooks),
            ("ValidatingWebhookConfiguration", &self.validating_webhooks),
            (CRD_KIND, &self.conversion_webhooks),
        ];
        tables
            .into_iter()
            .flat_map(|(kind, table)| table.iter().map(move |(key, view)| (webhook_config_ref(kind, &key.name), view)))
    }

    /// Each webhook, with the configuration that holds it.
    pub fn webhooks(&self) -> impl Iterator<Item = (ObjectRef, &Webhook)> {
        self.webhook_configurations()
            .flat_map(|(reference, view)| view.webhooks.iter().map(move |webhook| (reference.clone(), webhook)))
    }

    pub fn slices_of<'a>(&'a self, service: &'a NamespacedName) -> impl Iterator<Item = &'a EndpointSliceView> {
        self.endpoint_slices.in_namespace(&service.namespace).filter(move |slice| slice.service == *service)
    }

    pub fn has_ready_endpoint(&self, service: &NamespacedName) -> bool {
        self.slices_of(service).flat_map(|slice| &slice.endpoints).any(|endpoint| endpoint.ready)
    }

    /// The Pods of a Service, ready or not, that are not on their way out.
    pub fn pods_behind<'a>(
        &'a self,
        service: &'a NamespacedName,
    ) -> impl Iterator<Item = (&'a NamespacedName, &'a PodView)> {
        let keys =
            self.slices_of(service).flat_map(|slice| &slice.endpoints).filter_map(|endpoint| endpoint.pod.as_ref());
        keys.filter_map(|key| Some((key, self.pods.get(key)?))).filter(|(_, pod)| !pod.terminating)
    }

    /// The crashes of providers and of the Pods behind webhooks. A test's own workloads may crash as they please.
    pub fn crashed_controllers(&self) -> impl Iterator<Item = (&NamespacedName, &PodView, &Crash)> {
        let crashed = self
            .pods
            .iter()
            .filter(|(_, pod)| !pod.terminating)
            .filter_map(|(key, pod)| Some((key, pod, pod.crash.as_ref()?)));
        crashed.filter(|(key, pod, _)| {
            let mut services = self
                .webhook_configurations()
                .flat_map(|(_, view)| &view.webhooks)
                .filter_map(|webhook| webhook.backend.service());
            pod.is_provider()
                || services.any(|service| {
                    service.namespace == key.namespace && self.pods_behind(service).any(|(behind, _)| behind == *key)
                })
        })
    }

    /// Whether the node's kubelet deletes unused images when its disk fills. That is the default, which kind turns off.
    pub fn collects_images(&self, node: &str) -> bool {
        let reported = self.kubelets.get(node).copied().flatten();
        reported.unwrap_or_else(|| !self.node(node).is_some_and(|node| node.provider_id.starts_with("kind://")))
    }

    /// Whether the node's machine names the image in `preLoadImages`. CAPD lets a node join only once they are all loaded.
    pub fn preloads(&self, node: &str, image: &ImageName) -> bool {
        self.machines.get(node).is_some_and(|images| images.contains(image))
    }

    /// The identity of the cluster that one of this cluster's Cluster objects stands for. `own` is this cluster's.
    pub fn id_of(&self, own: &ClusterId, cluster: &NamespacedName) -> ClusterId {
        let is_own = own.reference().is_some_and(|own| own.namespace == cluster.namespace && own.name == cluster.name);
        self.managed.get(cluster).cloned().unwrap_or_else(|| if is_own { own.clone() } else { own.child(cluster) })
    }

    /// As `id_of`, for a diagnosis. A top cluster that manages itself is still named by its Cluster object there.
    pub fn diagnosed_id_of(&self, own: &ClusterId, cluster: &NamespacedName) -> ClusterId {
        Some(self.id_of(own, cluster)).filter(|id| !id.is_root()).unwrap_or_else(|| own.child(cluster))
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
        self.endpoint_slices.mark_stale();
        self.mutating_webhooks.mark_stale();
        self.validating_webhooks.mark_stale();
        self.events_listed = false;
    }

    fn observe_node(&mut self, change: WatchEvent<NodeView>, now: Timestamp) {
        let comes_or_goes = matches!(&change, WatchEvent::Delete(_))
            || matches!(&change, WatchEvent::Apply(key, _) if self.nodes.get(key).is_none());
        if comes_or_goes && self.nodes.is_synced() {
            self.nodes_changed = Some(now);
        }
        if let WatchEvent::Apply(key, node) = &change {
            self.node_history.entry(key.name.clone()).or_default().observe(node, now);
        }
        for (key, _) in self.nodes.apply(change) {
            self.node_history.remove(&key.name);
            self.kubelets.remove(&key.name);
            // A container can outlive its Node, and is watched until it ends.
            self.runtimes.retain(|node, report| *node != key.name || report.error.as_deref() != Some(UNWATCHED));
        }
    }

    fn observe_pod(&mut self, mut change: WatchEvent<PodView>, now: Timestamp) {
        if let WatchEvent::Apply(key, pod) = &mut change {
            if let Some(earlier) = self.pods.get(key) {
                pod.keep_details_of(earlier, now);
            } else {
                pod.pull_failures.iter_mut().for_each(|failure| failure.noticed = self.on_our_clock(failure.since));
            }
            if let Some((account, provider)) = pod.provider.clone() {
                self.providers.learn(NamespacedName::new(&key.namespace, &account), provider);
            }
            let runs = std::mem::take(&mut pod.images_run);
            // A Pod can outlive its Node, whose history must not come back.
            if !self.nodes.is_synced() || self.node(&pod.node).is_some() {
                for run in runs {
                    self.node_history.entry(pod.node.clone()).or_default().ran(&run.image, run.started, run.pulled);
                }
            }
        }
        self.pods.apply(change);
    }

    fn observe_event(&mut self, change: WatchEvent<EventView>) {
        self.events_listed |= matches!(change, WatchEvent::Synced);
        let WatchEvent::Apply(key, event) = change else { return };
        let events = if event.category == EventCategory::Other { &mut self.warnings } else { &mut self.events };
        events.insert(key, event);
        if events.len() > MAX_EVENTS {
            let oldest = events.iter().min_by_key(|(_, event)| event.last).map(|(key, _)| key.clone());
            oldest.map(|oldest| events.remove(&oldest));
        }
    }
}
