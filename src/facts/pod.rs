//! Pods: whether they are ready, and which images they run or wait for.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Crash, ImageName, Json, View};
use crate::api::ObjectRef;
use crate::util::text::sanitize;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodView {
    pub uid: String,
    pub node: String,
    /// The Deployment or other controller that a person would edit, or else the Pod itself.
    pub workload: ObjectRef,
    pub terminating: bool,
    pub unready_since: Option<Timestamp>,
    pub pull_failures: Vec<PullFailure>,
    /// The latest failure of any of its containers.
    pub crash: Option<Crash>,
    /// The Secrets that it mounts.
    pub secrets: Vec<String>,
    pub(super) images_run: Vec<ImageRun>,
    /// The service account and the provider's name, if this is a provider's controller.
    pub(super) provider: Option<(String, String)>,
    /// The admin port, if this is a running deflake agent.
    pub agent_port: Option<u16>,
}

/// A container that cannot start for want of its image.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PullFailure {
    pub image: ImageName,
    /// With `imagePullPolicy: Always` the pull says nothing of whether the node has the image.
    pub always_pulls: bool,
    /// The earliest moment at which the kubelet can have tried.
    pub since: Timestamp,
    /// When it was seen to begin, or else `since`. A pull can queue for minutes before it fails.
    pub noticed: Timestamp,
    pub message: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ImageRun {
    pub image: ImageName,
    pub started: Timestamp,
    pub pulled: bool,
}

impl View for PodView {
    fn decode(pod: &Value) -> Option<Self> {
        let terminating = pod.time("metadata.deletionTimestamp").is_some();
        let finished = matches!(pod.text("status.phase"), "Succeeded" | "Failed");
        let mut view = Self {
            uid: pod.text("metadata.uid").into(),
            node: pod.text("spec.nodeName").into(),
            workload: workload(pod),
            terminating: terminating || finished,
            unready_since: pod.condition_since("Ready", "False"),
            pull_failures: Vec::new(),
            crash: None,
            secrets: pod
                .items("spec.volumes")
                .iter()
                .filter_map(|volume| volume.at("secret.secretName").as_str())
                .map(String::from)
                .collect(),
            images_run: Vec::new(),
            provider: Some(pod.label("cluster.x-k8s.io/provider"))
                .filter(|provider| !provider.is_empty())
                .map(|provider| (pod.text("spec.serviceAccountName").into(), provider.into())),
            agent_port: agent_port(pod).filter(|_| !terminating),
        };
        for (specs, statuses) in
            [("spec.initContainers", "status.initContainerStatuses"), ("spec.containers", "status.containerStatuses")]
        {
            for status in pod.items(statuses) {
                let Some(spec) = pod.items(specs).iter().find(|spec| spec["name"] == status["name"]) else { continue };
                view.crash = view.crash.into_iter().chain(Crash::of(spec, status)).max_by_key(|crash| crash.time);
                let Some(image) = ImageName::parse(spec.text("image")) else { continue };
                view.images_run.extend(image_run(status));
                if !view.terminating {
                    view.pull_failures.extend(pull_failure(pod, spec, status, image));
                }
            }
        }
        Some(view)
    }
}

impl PodView {
    pub fn is_provider(&self) -> bool {
        self.provider.is_some()
    }

    /// Carries over what only an earlier version of the same Pod, or its log, has shown.
    pub(super) fn keep_details_of(&mut self, earlier: &Self, now: Timestamp) {
        if earlier.uid != self.uid {
            return;
        }
        if let (Some(crash), Some(known)) = (&mut self.crash, &earlier.crash)
            && crash.time == known.time
            && crash.lost_lease.is_none()
        {
            crash.lost_lease.clone_from(&known.lost_lease);
        }
        for failure in &mut self.pull_failures {
            let known = earlier.pull_failures.iter().find(|old| old.image == failure.image);
            failure.noticed = known.map_or(now, |known| known.noticed);
            // The kubelet alternates between the error and a back-off notice that may omit it.
            let omits_the_error = failure.message.starts_with("Back-off") && !failure.message.contains("ErrImagePull");
            if let Some(known) = known.filter(|_| omits_the_error) {
                failure.message.clone_from(&known.message);
            }
        }
    }
}

impl PullFailure {
    /// Whether the answer was that no such image exists, as opposed to a registry that is slow, throttling or out of reach.
    pub fn is_unknown_name(&self) -> bool {
        let answers = ["not found", "manifest unknown", "pull access denied", "no such host", "pull policy of Never"];
        answers.iter().any(|answer| self.message.contains(answer))
    }
}

fn pull_failure(pod: &Value, spec: &Value, status: &Value, image: ImageName) -> Option<PullFailure> {
    let reason = status.text("state.waiting.reason");
    if !matches!(reason, "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "RegistryUnavailable") {
        return None;
    }
    let milestones = [
        pod.time("metadata.creationTimestamp"),
        pod.time("status.startTime"),
        pod.condition_since("Initialized", "True"),
        pod.condition_since("PodReadyToStartContainers", "True"),
        status.time("lastState.terminated.finishedAt"),
    ];
    let since = milestones.into_iter().flatten().max()?;
    let message = Some(status.text("state.waiting.message")).filter(|message| !message.is_empty());
    Some(PullFailure {
        image,
        always_pulls: spec["imagePullPolicy"] == "Always",
        since,
        noticed: since,
        message: sanitize(message.unwrap_or(reason), 600),
    })
}

/// Reads the name from the status, because the spec may already name the next image.
fn image_run(status: &Value) -> Option<ImageRun> {
    let started = status.time("state.running.startedAt").or_else(|| status.time("state.terminated.startedAt"))?;
    let image = ImageName::parse(status.text("image"))?;
    let id = status.text("imageID");
    let pulled = ImageName::parse(id).is_some_and(|id| id.repository() == image.repository());
    (!id.is_empty()).then_some(ImageRun { image, started, pulled })
}

fn workload(pod: &Value) -> ObjectRef {
    let namespace = pod.text("metadata.namespace");
    let owner =
        pod.items("metadata.ownerReferences").iter().find(|owner| owner.flag("controller") && owner["kind"] != "Node");
    let Some(owner) = owner else {
        return ObjectRef::new("", "Pod", namespace, pod.text("metadata.name"));
    };
    let group = owner.group();
    let deployment = owner.text("name").strip_suffix(&format!("-{}", pod.label("pod-template-hash")));
    match deployment.filter(|_| owner["kind"] == "ReplicaSet") {
        Some(name) => ObjectRef::new(group, "Deployment", namespace, name),
        None => ObjectRef::new(group, owner.text("kind"), namespace, owner.text("name")),
    }
}

fn agent_port(pod: &Value) -> Option<u16> {
    let is_agent =
        pod.label("app.kubernetes.io/name") == "deflake" && pod.label("app.kubernetes.io/component") == "agent";
    if !is_agent || pod.text("status.phase") != "Running" {
        return None;
    }
    let mut ports = pod.items("spec.containers").iter().flat_map(|container| container.items("ports"));
    ports.find(|port| port["name"] == "admin")?["containerPort"].as_u64()?.try_into().ok()
}
