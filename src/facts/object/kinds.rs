//! The kinds whose state their conditions do not describe.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Condition, Labels, Lease, ObjectView, Selector, Unready, UnreadyKind};
use crate::facts::Json;

/// A container waits for these reasons while the kubelet is at work, or between two of its exits.
const PASSING_REASONS: [&str; 3] = ["ContainerCreating", "PodInitializing", "CrashLoopBackOff"];

pub(super) fn refine(view: &mut ObjectView, object: &Value) {
    let number = |path| object.at(path).as_i64().unwrap_or_default();
    let desired = object.at("spec.replicas").as_i64().unwrap_or(1);
    let ready = number("status.readyReplicas");
    // The items of a dumped list do not state their API group.
    match (view.is_custom(), view.object.kind.as_str()) {
        (false, "Deployment") => replicas(view, object, desired, ready, number("status.updatedReplicas")),
        (false, "ReplicaSet" | "StatefulSet") => replicas(view, object, desired, ready, desired),
        (false, "DaemonSet") => {
            let desired = number("status.desiredNumberScheduled");
            replicas(view, object, desired, number("status.numberReady"), desired);
        }
        (false, "Job") => view.unready = reported(view, object, |it| it["type"] == "Failed" && it["status"] == "True"),
        (false, "Pod") => pod(view, object),
        (false, "Service") => view.selector = selector("Pod", object.at("spec.selector")),
        (false, "Lease") => view.lease = lease(object),
        (_, "ClusterResourceSet") => view.selector = selector("Cluster", object.at("spec.clusterSelector.matchLabels")),
        _ if object.items("status.conditions").is_empty() => {
            view.unready = view.unready.take().or_else(|| phase(view, object));
        }
        _ => {}
    }
}

fn selector(kind: &str, labels: &Value) -> Option<Selector> {
    Some(Selector { kind: kind.into(), labels: Labels::of(labels) }).filter(|selector| !selector.labels.is_empty())
}

/// The first of the conditions that report a failure.
fn reported(view: &ObjectView, object: &Value, is_failure: impl Fn(&Value) -> bool) -> Option<Unready> {
    let found = object.items("status.conditions").iter().find(|condition| is_failure(condition))?;
    let condition =
        Condition::new(found.text("type"), found.text("status"), found.text("reason"), found.text("message"));
    Some(Unready::new(UnreadyKind::Error, condition, found.time("lastTransitionTime").or(view.created)))
}

/// A workload's conditions lag behind its counts, and a Deployment stays Available through a rollout that cannot finish.
fn replicas(view: &mut ObjectView, object: &Value, desired: i64, ready: i64, updated: i64) {
    let surplus = object.at("status.replicas").as_i64().unwrap_or_default() - desired;
    let message = match () {
        () if ready < desired => format!("{ready} of {desired} replicas are ready"),
        () if updated < desired => format!("{updated} of {desired} replicas are up to date"),
        () if surplus > 0 => format!("it has {} replicas, and wants {desired}", desired + surplus),
        () => return view.unready = None,
    };
    let cannot_create = |it: &Value| {
        (it["type"] == "ReplicaFailure" && it["status"] == "True") || it["reason"] == "ReplicaSetCreateError"
    };
    let waiting = || Unready::new(UnreadyKind::Waiting, Condition::new("", "", "", &message), view.last_progress);
    view.unready = Some(reported(view, object, cannot_create).unwrap_or_else(waiting));
}

fn pod(view: &mut ObjectView, pod: &Value) {
    let statuses = pod.items("status.initContainerStatuses").iter().chain(pod.items("status.containerStatuses"));
    let mut states = statuses.map(|status| status.at("state.waiting")).filter(|state| !state.text("reason").is_empty());
    let state = |kind, fields: &Value| {
        Unready::new(kind, Condition::new("", "", fields.text("reason"), fields.text("message")), view.last_progress)
    };
    let refused = states.clone().find(|state| !PASSING_REASONS.contains(&state.text("reason")));
    let is_ready = pod.items("status.conditions").iter().any(|it| it["type"] == "Ready" && it["status"] == "True");
    view.unready = match pod.text("status.phase") {
        "Succeeded" => None,
        _ if is_ready => None,
        // The kubelet has evicted or rejected it.
        "Failed" if !pod.text("status.message").is_empty() => Some(state(UnreadyKind::Error, &pod["status"])),
        phase => reported(view, pod, |it| it["type"] == "PodScheduled" && it["status"] == "False")
            .or_else(|| refused.map(|waiting| state(UnreadyKind::Error, waiting)))
            .or_else(|| states.next().map(|waiting| state(UnreadyKind::Waiting, waiting)))
            .or_else(|| view.unready.clone().map(|unready| Unready { kind: UnreadyKind::Waiting, ..unready }))
            .or_else(|| {
                let condition = Condition::new("phase", phase, "", "");
                (!phase.is_empty()).then(|| Unready::new(UnreadyKind::Waiting, condition, view.created))
            }),
    };
}

/// For claims, and for the custom resources that have a phase and no conditions.
fn phase(view: &ObjectView, object: &Value) -> Option<Unready> {
    let (phase, message) = (object.text("status.phase"), object.text("status.message"));
    let kind = match phase {
        "Failed" | "Error" | "Lost" if !message.is_empty() => UnreadyKind::Error,
        "Failed" | "Error" | "Lost" | "Pending" => UnreadyKind::InProgress,
        _ => return None,
    };
    Some(Unready::new(kind, Condition::new("phase", phase, "", message), view.created))
}

fn lease(object: &Value) -> Option<Lease> {
    let holder = Some(object.text("spec.holderIdentity")).filter(|holder| !holder.is_empty())?;
    let duration = SignedDuration::from_secs(object.at("spec.leaseDurationSeconds").as_i64()?);
    let expires = object.time("spec.renewTime")?.checked_add(duration).ok()?.as_second();
    let step = Lease::RESOLUTION.as_secs();
    Some(Lease { holder: holder.into(), expires: Timestamp::from_second((expires / step + 1) * step).ok()? })
}
