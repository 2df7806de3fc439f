//! The view of a Pod: whether it is ready, which images it runs, and which images it fails to pull.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::raw::meta::{ObjectMeta, api_group};
use super::raw::pod::{Container, ContainerStatus, Pod};
use super::status_message::MAX_MESSAGE_LENGTH;
use super::{Crash, ImageName, Json, Labels, ObjectView, View, raw};
use crate::api::ObjectRef;
use crate::util::text::sanitize;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodView {
    pub uid: String,
    pub node: String,
    /// The Deployment or other controller that a person would edit, or else the Pod itself.
    pub workload: ObjectRef,
    /// Whether the Pod is being deleted or has finished.
    pub terminating: bool,
    pub unready_since: Option<Timestamp>,
    /// The kubelet is still setting up the Pod's volumes or its sandbox.
    pub is_creating_containers: bool,
    pub pull_failures: Vec<PullFailure>,
    /// The latest failure of any of the Pod's containers.
    pub crash: Option<Crash>,
    /// The Secrets that the Pod mounts.
    pub secrets: Vec<String>,
    pub(super) images_run: Vec<ImageRun>,
    /// The service account and the provider's name, if this is a provider's controller.
    pub(super) provider: Option<(String, String)>,
    /// The Pod's HTTP port named `admin`, if this is a running Pod of the agent that deflake runs on each node.
    pub agent_port: Option<u16>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// The Pod as an investigation sees it. Most Pods are ready, so it is kept only of the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) unsettled: Option<Box<ObjectView>>,
}

/// A container that cannot start because its image cannot be pulled.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PullFailure {
    pub image: ImageName,
    /// With `imagePullPolicy: Always` the kubelet pulls even if the node has the image.
    pub always_pulls: bool,
    /// The earliest moment at which the kubelet can have tried to pull.
    pub since: Timestamp,
    /// When deflake saw the failure begin, or else `since`. A pull can queue for minutes before it fails.
    pub first_observed: Timestamp,
    pub message: String,
}

/// An image that a container has started from.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ImageRun {
    pub image: ImageName,
    pub started: Timestamp,
    /// Whether the image came from a registry, as opposed to being imported into the node, as by `kind load`.
    pub pulled: bool,
}

impl View for PodView {
    fn decode(object: &Value) -> Option<Self> {
        let pod: Pod = raw::decode(object);
        let finished = matches!(pod.status.phase, "Succeeded" | "Failed");
        let mut view = Self {
            uid: pod.metadata.uid.into(),
            node: pod.spec.node_name.into(),
            workload: workload(&pod.metadata),
            terminating: pod.metadata.deletion_timestamp.is_some() || finished,
            unready_since: pod.status.conditions.since("Ready", "False"),
            is_creating_containers: pod
                .status
                .container_statuses
                .iter()
                .any(|status| status.state.waiting.reason == "ContainerCreating"),
            pull_failures: Vec::new(),
            crash: None,
            secrets: mounted_secrets(&pod),
            images_run: Vec::new(),
            provider: provider(&pod),
            agent_port: agent_port(&pod),
            labels: Labels::of(object.at("metadata.labels")),
            unsettled: Some(ObjectView::of_kind("v1", "Pod", object)).filter(ObjectView::is_unsettled).map(Box::new),
        };
        view.add_containers(&pod, &pod.spec.init_containers, &pod.status.init_container_statuses);
        view.add_containers(&pod, &pod.spec.containers, &pod.status.container_statuses);
        Some(view)
    }
}

impl PodView {
    /// Whether no container has started yet in a Pod that mounts a Secret. The kubelet starts none until the Secret exists.
    pub fn waits_for_a_secret(&self) -> bool {
        !self.secrets.is_empty() && self.is_creating_containers && !self.terminating
    }

    pub fn is_provider(&self) -> bool {
        self.provider.is_some()
    }

    /// Records the containers' latest crash, the images that they ran and their pull failures.
    fn add_containers(&mut self, pod: &Pod, specs: &[Container], statuses: &[ContainerStatus]) {
        for status in statuses {
            // A Pod that a user copied into a file by hand may have a status and no spec.
            let spec = specs.iter().find(|spec| spec.name == status.name);
            if let Some(crash) = Crash::of(spec, status)
                && self.crash.as_ref().is_none_or(|latest| crash.time >= latest.time)
            {
                self.crash = Some(crash);
            }
            let Some(spec) = spec else { continue };
            let Some(image) = ImageName::parse(spec.image) else { continue };
            if let Some(run) = image_run(status) {
                self.images_run.push(run);
            }
            if !self.terminating
                && let Some(failure) = pull_failure(pod, spec, status, image)
            {
                self.pull_failures.push(failure);
            }
        }
    }

    /// Copies the details that only an earlier version of the same Pod, or the Pod's log, has shown.
    pub(super) fn keep_details_of(&mut self, earlier: &Self, now: Timestamp) {
        if earlier.uid != self.uid {
            return;
        }
        if let Some(crash) = &mut self.crash
            && let Some(known) = &earlier.crash
            && crash.time == known.time
        {
            crash.lost_lease = crash.lost_lease.take().or_else(|| known.lost_lease.clone());
            crash.last_error = crash.last_error.take().or_else(|| known.last_error.clone());
        }
        for failure in &mut self.pull_failures {
            let Some(known) = earlier.pull_failures.iter().find(|known| known.image == failure.image) else {
                failure.first_observed = now;
                continue;
            };
            failure.first_observed = known.first_observed;
            // The kubelet alternates between the pull error and a back-off message that may omit the error.
            if failure.message.starts_with("Back-off") && !failure.message.contains("ErrImagePull") {
                failure.message.clone_from(&known.message);
            }
        }
    }
}

impl PullFailure {
    /// Whether the pull failed because no such image exists, as opposed to a registry that is slow, throttling or unreachable.
    pub fn is_unknown_name(&self) -> bool {
        let errors = ["not found", "manifest unknown", "pull access denied", "no such host", "pull policy of Never"];
        errors.iter().any(|error| self.message.contains(error))
    }
}

fn pull_failure(pod: &Pod, spec: &Container, status: &ContainerStatus, image: ImageName) -> Option<PullFailure> {
    let waiting = &status.state.waiting;
    if !matches!(waiting.reason, "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "RegistryUnavailable") {
        return None;
    }
    // The status does not say when the pull began, but the kubelet pulls only after all of the following times.
    let earlier_steps = [
        pod.metadata.creation_timestamp,
        pod.status.start_time,
        pod.status.conditions.since("Initialized", "True"),
        pod.status.conditions.since("PodReadyToStartContainers", "True"),
        status.last_state.terminated.as_ref().and_then(|terminated| terminated.finished_at),
    ];
    let since = earlier_steps.into_iter().flatten().max()?;
    let message = if waiting.message.is_empty() { waiting.reason } else { waiting.message };
    Some(PullFailure {
        image,
        always_pulls: spec.image_pull_policy == "Always",
        since,
        first_observed: since,
        message: sanitize(message, MAX_MESSAGE_LENGTH),
    })
}

/// Reads the image's name from the status, because the spec may already name the next image.
fn image_run(status: &ContainerStatus) -> Option<ImageRun> {
    if status.image_id.is_empty() {
        return None;
    }
    let started = status.state.running.started_at.or_else(|| status.state.terminated.as_ref()?.started_at)?;
    let image = ImageName::parse(status.image)?;
    // Only a pulled image has an ID that is a digest in the image's own repository.
    let pulled = ImageName::parse(status.image_id).is_some_and(|id| id.repository() == image.repository());
    Some(ImageRun { image, started, pulled })
}

fn workload(metadata: &ObjectMeta) -> ObjectRef {
    // A Node owns the mirror Pod of a static Pod, but is not its workload.
    let Some(owner) = metadata.owner_references.iter().find(|owner| owner.controller && owner.kind != "Node") else {
        return ObjectRef::new("", "Pod", metadata.namespace, metadata.name);
    };
    let group = api_group(owner.api_version);
    if owner.kind == "ReplicaSet"
        && let Some(deployment) = owner.name.strip_suffix(&format!("-{}", metadata.label("pod-template-hash")))
    {
        return ObjectRef::new(group, "Deployment", metadata.namespace, deployment);
    }
    ObjectRef::new(group, owner.kind, metadata.namespace, owner.name)
}

fn mounted_secrets(pod: &Pod) -> Vec<String> {
    let names = pod.spec.volumes.iter().map(|volume| volume.secret.secret_name);
    names.filter(|name| !name.is_empty()).map(String::from).collect()
}

fn provider(pod: &Pod) -> Option<(String, String)> {
    match pod.metadata.label("cluster.x-k8s.io/provider") {
        "" => None,
        provider => Some((pod.spec.service_account_name.into(), provider.into())),
    }
}

fn agent_port(pod: &Pod) -> Option<u16> {
    let is_agent = pod.metadata.label("app.kubernetes.io/name") == "deflake"
        && pod.metadata.label("app.kubernetes.io/component") == "agent";
    if !is_agent || pod.status.phase != "Running" || pod.metadata.deletion_timestamp.is_some() {
        return None;
    }
    let mut ports = pod.spec.containers.iter().flat_map(|container| &container.ports);
    ports.find(|port| port.name == "admin")?.container_port
}
