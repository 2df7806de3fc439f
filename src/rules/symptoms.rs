//! Finds a cluster's visible symptoms: Pods that cannot pull an image, and webhooks with no ready Pod. Links each symptom to the
//! finding whose effects explain it, and reports the rest as Undetermined.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::deliberate::fails_pulls_on_purpose;
use super::{Effect, Finding, IMAGE_GARBAGE_COLLECTED, Scope};
use crate::api::{Link, ObjectRef};
use crate::facts::{CERT_MANAGER_NAMESPACE, ClusterFacts, EventCategory, NamespacedName, PodView, PullFailure};
use crate::util::text::{count, list};

/// This is longer than a Node's status takes to update its image list, so that the evidence for a lost image has time to arrive.
const PULL_GRACE: SignedDuration = SignedDuration::from_secs(60);
/// cert-manager and the providers take up to a minute to start serving in a healthy run.
const WEBHOOK_GRACE: SignedDuration = SignedDuration::from_secs(180);

#[derive(Clone, Copy)]
struct WaitingPod<'a> {
    key: &'a NamespacedName,
    pod: &'a PodView,
    failure: &'a PullFailure,
}

/// A webhook Service that has Pods, none of them ready. A Service with no Pod at all was scaled down or removed on purpose.
struct DownWebhook<'a> {
    service: &'a NamespacedName,
    configuration: ObjectRef,
    /// The names of the webhooks that the Service serves.
    names: BTreeSet<&'a str>,
    pods: Vec<&'a NamespacedName>,
    since: Timestamp,
}

/// One cluster's symptoms, and which of them have been explained.
pub(super) struct Symptoms<'a> {
    facts: &'a ClusterFacts,
    /// Each waiting Pod, under every effect that would explain it.
    waiting: BTreeMap<Effect, Vec<WaitingPod<'a>>>,
    webhooks: Vec<DownWebhook<'a>>,
    explained_pulls: BTreeSet<(&'a NamespacedName, &'a str)>,
    explained_webhooks: BTreeSet<&'a NamespacedName>,
}

impl<'a> Symptoms<'a> {
    pub fn collect(scope: &Scope<'a>) -> Self {
        let mut waiting: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (key, pod, failure) in scope.pull_failures() {
            let waiting_pod = WaitingPod { key, pod, failure };
            let unusable = Effect::ImageUnusable { workload: pod.workload.clone(), image: failure.image.clone() };
            waiting.entry(unusable).or_default().push(waiting_pod);
            // A Pod that always pulls fails whether or not its node has the image.
            if !failure.always_pulls {
                let missing = Effect::ImageMissing { node: pod.node.clone(), image: failure.image.clone() };
                waiting.entry(missing).or_default().push(waiting_pod);
            }
        }
        let facts = scope.facts;
        Self {
            facts,
            waiting,
            webhooks: down_webhooks(facts),
            explained_pulls: BTreeSet::new(),
            explained_webhooks: BTreeSet::new(),
        }
    }

    /// Whether any symptom, explained or not, follows from these effects.
    pub fn follow_from(&self, effects: &[Effect]) -> bool {
        effects.iter().any(|effect| {
            self.waiting.contains_key(effect)
                || self.webhooks.iter().any(|webhook| webhook.is_affected_by(self.facts, effect))
        })
    }

    /// Marks the symptoms that follow from these effects as explained, and returns them as the rest of a chain.
    pub fn explain_by(&mut self, effects: &[Effect]) -> Vec<Link> {
        let mut chain = Vec::new();
        let mut down_pods = BTreeSet::new();
        for pods in effects.iter().filter_map(|effect| self.waiting.get(effect)) {
            self.explained_pulls.extend(pods.iter().map(|waiting| (waiting.key, waiting.failure.image.as_str())));
            down_pods.extend(pods.iter().map(|waiting| waiting.key));
            chain.extend(waiting_link(pods));
        }
        if down_pods.iter().any(|pod| pod.namespace == CERT_MANAGER_NAMESPACE) {
            let waiting = self.facts.pods.iter().filter(|(_, pod)| pod.is_provider() && pod.waits_for_a_secret());
            let waiting: Vec<_> = waiting.map(|(key, _)| key).collect();
            chain.extend(certificate_link(&waiting));
            down_pods.extend(waiting);
        }
        for webhook in &self.webhooks {
            if webhook.pods.iter().any(|pod| down_pods.contains(pod))
                || effects.iter().any(|effect| webhook.is_affected_by(self.facts, effect))
            {
                self.explained_webhooks.insert(webhook.service);
                chain.extend(webhook.links(self.facts));
            }
        }
        chain
    }

    /// The symptoms that have been explained so far, each as an `Effect`.
    pub fn explained(&self) -> impl Iterator<Item = Effect> {
        let pulls = self.by_workload().filter(|(_, pods)| pods.iter().all(|waiting| self.is_explained(waiting)));
        let webhooks = self.webhooks.iter().filter(|webhook| self.explained_webhooks.contains(webhook.service));
        pulls.map(|(effect, _)| effect.clone()).chain(webhooks.map(DownWebhook::effect))
    }

    /// Returns one Undetermined finding for each unexplained symptom. `last_explained` says when each symptom last had a cause, and
    /// the symptom's grace period starts again at that time.
    pub fn undetermined(&mut self, last_explained: &BTreeMap<Effect, Timestamp>) -> Vec<Finding> {
        let grace_end = |effect: &Effect, since: Timestamp, grace: SignedDuration| {
            let start = last_explained.get(effect).map_or(since, |explained| since.max(*explained));
            start.saturating_add(grace).unwrap_or(Timestamp::MAX)
        };
        let mut by_subject: BTreeMap<ObjectRef, Finding> = BTreeMap::new();
        for (effect, pods) in self.by_workload() {
            let unexplained = pods
                .iter()
                .filter(|waiting| !self.is_explained(waiting) && !fails_pulls_on_purpose(&waiting.key.namespace));
            let Some(first) = unexplained.min_by_key(|waiting| waiting.failure.since) else { continue };
            let grace_ends_at = grace_end(effect, first.failure.first_observed, PULL_GRACE);
            let finding = by_subject
                .entry(first.pod.workload.clone())
                .or_insert_with(|| unexplained_pull(self.facts, first, grace_ends_at));
            finding.effects.push(effect.clone());
        }
        let mut findings: Vec<_> = by_subject.into_values().collect();
        // A webhook that is down because of one of these pulls joins that finding's chain, and gets no finding of its own.
        for finding in &mut findings {
            finding.chain.extend(self.explain_by(&finding.effects));
        }
        for webhook in self.webhooks.iter().filter(|webhook| !self.explained_webhooks.contains(webhook.service)) {
            let grace_ends_at = grace_end(&webhook.effect(), self.facts.to_deflake_time(webhook.since), WEBHOOK_GRACE);
            findings.push(unexplained_webhook(webhook, self.facts, grace_ends_at));
        }
        findings
    }

    /// The waiting Pods, grouped by workload and image. Each pull failure is in exactly one group.
    fn by_workload(&self) -> impl Iterator<Item = (&Effect, &Vec<WaitingPod<'a>>)> {
        self.waiting.iter().filter(|(effect, _)| matches!(effect, Effect::ImageUnusable { .. }))
    }

    fn is_explained(&self, waiting: &WaitingPod<'a>) -> bool {
        self.explained_pulls.contains(&(waiting.key, waiting.failure.image.as_str()))
    }
}

fn waiting_link(pods: &[WaitingPod<'_>]) -> Option<Link> {
    let first = pods.iter().min_by_key(|waiting| waiting.failure.since)?;
    let others = match pods.len() - 1 {
        0 => String::new(),
        others => format!(" and {}", count(others, "other Pod")),
    };
    let PullFailure { image, since, message, .. } = first.failure;
    Some(Link::new(
        *since,
        first.key.pod_ref(),
        format!("Pod {}{others} cannot pull {}: {message}", first.key, image.short()),
    ))
}

fn certificate_link(pods: &[&NamespacedName]) -> Option<Link> {
    let names = list(pods.iter().map(ToString::to_string));
    let message =
        format!("cert-manager issues no certificate, so these providers' Pods cannot start their webhooks: {names}");
    Some(Link::new(None, pods.first()?.pod_ref(), message))
}

fn down_webhooks(facts: &ClusterFacts) -> Vec<DownWebhook<'_>> {
    let mut by_service: BTreeMap<&NamespacedName, Option<DownWebhook<'_>>> = BTreeMap::new();
    for (configuration, webhook) in facts.webhooks() {
        let Some(service) = webhook.backend.service() else { continue };
        let down = by_service.entry(service).or_insert_with(|| DownWebhook::behind(facts, service, configuration));
        if let Some(down) = down {
            down.names.insert(&webhook.name);
        }
    }
    by_service.into_values().flatten().collect()
}

impl<'a> DownWebhook<'a> {
    /// Returns `None` unless the webhook behind the Service is down.
    fn behind(facts: &'a ClusterFacts, service: &'a NamespacedName, configuration: ObjectRef) -> Option<Self> {
        if facts.has_ready_endpoint(service) {
            return None;
        }
        let unready: Vec<_> =
            facts.pods_behind(service).filter_map(|(key, pod)| Some((key, pod.unready_since?))).collect();
        let since = unready.iter().map(|(_, since)| *since).max()?;
        Some(Self {
            service,
            configuration,
            names: BTreeSet::new(),
            pods: unready.into_iter().map(|(key, _)| key).collect(),
            since,
        })
    }

    fn effect(&self) -> Effect {
        Effect::WebhookRefused { service: self.service.clone() }
    }

    /// Whether the effect is on the Service, one of its Pods, or a Pod's node.
    fn is_affected_by(&self, facts: &ClusterFacts, effect: &Effect) -> bool {
        match effect {
            Effect::WebhookRefused { service } => service == self.service,
            Effect::PodDown { pod } => self.pods.contains(&pod),
            Effect::NodeGone { node } => {
                self.pods.iter().any(|key| facts.pods.get(key).is_some_and(|pod| pod.node == *node))
            }
            Effect::ImageMissing { .. } | Effect::ImageUnusable { .. } => false,
        }
    }

    fn service_ref(&self) -> ObjectRef {
        ObjectRef::new("", "Service", &self.service.namespace, &self.service.name)
    }

    fn links(&self, facts: &ClusterFacts) -> Vec<Link> {
        let (noun, verb) = if self.names.len() == 1 { ("Webhook", "refuses") } else { ("Webhooks", "refuse") };
        let mut links = vec![
            Link::new(None, self.service_ref(), format!("Service {} has no ready endpoint", self.service)),
            Link::new(None, self.configuration.clone(), format!("{noun} {} {verb} connections", list(&self.names))),
        ];
        let failed_calls = facts.events.values().filter(|event| {
            event.last >= self.since
                && matches!(&event.category, EventCategory::WebhookUnreachable(name) if self.names.contains(name.as_str()))
        });
        if let Some(event) = failed_calls.min_by_key(|event| event.first) {
            links.push(Link::new(
                event.first.max(self.since),
                event.object.clone(),
                format!("{}: {}", event.object, event.message),
            ));
        }
        links
    }
}

fn unexplained_pull(facts: &ClusterFacts, waiting: &WaitingPod<'_>, grace_ends_at: Timestamp) -> Finding {
    let summary = format!("{} cannot pull {}.", waiting.pod.workload, waiting.failure.image.short());
    let advice = if waiting.failure.always_pulls {
        "The Pod has imagePullPolicy: Always. Pull the image by hand, and read the registry's error."
    } else {
        "Check whether the image was ever on the node: look for its name in the node's containerd log, and for \
             \"Removing image\" in the kubelet's log. If the image was never there, pull it by hand and \
             read the registry's error."
    };
    let mut finding = Finding::undetermined(waiting.pod.workload.clone(), summary, advice);
    finding.grace_ends_at = grace_ends_at;
    let earlier =
        facts.disk_reclaims(&waiting.pod.node).into_iter().find(|reclaim| reclaim.first <= waiting.failure.since);
    if let Some(reclaim) = earlier
        && !waiting.failure.always_pulls
    {
        finding.candidates.push(IMAGE_GARBAGE_COLLECTED.name.into());
        let message = format!("The kubelet was short of disk space before: {}", reclaim.message);
        finding
            .chain
            .push(Link { log: reclaim.log, ..Link::new(reclaim.first, ObjectRef::node(&waiting.pod.node), message) });
    }
    finding
}

fn unexplained_webhook(webhook: &DownWebhook<'_>, facts: &ClusterFacts, grace_ends_at: Timestamp) -> Finding {
    let summary = format!("Webhook Service {} has no ready Pod.", webhook.service);
    let advice = "Find out why the Pod is not ready: read its Events, the last state of its containers and its log.";
    let mut finding = Finding::undetermined(webhook.service_ref(), summary, advice);
    finding.grace_ends_at = grace_ends_at;
    finding.effects.push(webhook.effect());
    if let Some(pod) = webhook.pods.first() {
        finding.chain.push(Link::new(webhook.since, pod.pod_ref(), format!("Pod {pod} is not ready")));
    }
    finding.chain.extend(webhook.links(facts));
    finding
}
