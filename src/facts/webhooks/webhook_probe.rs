//! Holds the results of probing a webhook backend, and their history. A backend is the Service or URL that serves a webhook. A probe
//! connects to it and compares three certificates: the CA in the webhook's `caBundle`, the certificate in the Secret that the backend's
//! Pods mount, and the certificate that the backend serves.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::{Link, ObjectRef};
use crate::facts::NamespacedName;

const MAX_CHANGES: usize = 6;

/// The result of one probe of a backend. Certificates are named by short fingerprints.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ProbeResult {
    /// The Secret that the backend's Pods mount, and the certificate in it.
    pub secret: Option<(NamespacedName, String)>,
    /// Each ready Pod, or the URL, that deflake could connect to, with its certificate or the error of the TLS handshake.
    pub served: Vec<(ObjectRef, Result<String, String>)>,
    /// For each webhook configuration or CRD that uses the backend, which certificates its `caBundle` accepts.
    pub trust: Vec<BundleTrust>,
    pub call: DryRunResult,
    pub has_ready_endpoint: bool,
}

/// What one configuration's `caBundle` accepts.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct BundleTrust {
    pub configuration: ObjectRef,
    /// `None` if the bundle holds no certificate.
    pub bundle: Option<String>,
    /// Whether the bundle accepts the certificate in the Secret.
    pub accepts_secret: bool,
    /// The Pods, or the URL, whose served certificate the bundle rejects.
    pub rejects: Vec<ObjectRef>,
    /// Whether an annotation asks cainjector to fill the bundle from the Secret that the Pods mount.
    pub injected_from_secret: bool,
}

/// The outcome of a dry-run write that deflake sends to make the API server call the webhook.
#[derive(Clone, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum DryRunResult {
    /// No dry run was made. Only `deflake wait` makes one, and only if it has a valid request that is sure to call the webhook.
    #[default]
    Unknown,
    /// The webhook allowed or denied the request.
    Answered,
    /// The call failed for a reason other than the certificate, with this error.
    Unreachable(String),
    /// The API server could not verify the webhook's certificate, with this error.
    Untrusted(String),
}

impl ProbeResult {
    /// The Pods that the API server would trust if they served what their Secret holds.
    pub fn stale_pods(&self) -> impl Iterator<Item = &ObjectRef> {
        let is_stale =
            |pod: &&ObjectRef| self.trust.iter().any(|trust| trust.accepts_secret && trust.rejects.contains(pod));
        self.served.iter().map(|(pod, _)| pod).filter(is_stale)
    }

    /// The configurations that trust neither the served certificate nor the certificate in the Secret.
    pub fn lagging_configurations(&self) -> impl Iterator<Item = &BundleTrust> {
        self.trust.iter().filter(|trust| !trust.accepts_secret && !trust.rejects.is_empty())
    }

    pub fn is_untrusted(&self) -> bool {
        matches!(self.call, DryRunResult::Untrusted(_)) || self.trust.iter().any(|trust| !trust.rejects.is_empty())
    }

    /// Why the webhook is unreachable, if it is. A dry run through the API server takes precedence over deflake's own connections.
    pub fn unreachable_reason(&self) -> Option<&str> {
        match &self.call {
            DryRunResult::Unreachable(error) => Some(error),
            DryRunResult::Unknown if !self.has_ready_endpoint => Some("it has no ready endpoint"),
            DryRunResult::Unknown => {
                self.served.iter().find_map(|(_, served)| served.as_ref().err()).map(String::as_str)
            }
            DryRunResult::Answered | DryRunResult::Untrusted(_) => None,
        }
    }

    pub fn is_healthy(&self) -> bool {
        !self.is_untrusted() && self.unreachable_reason().is_none()
    }
}

#[derive(Debug, Default)]
pub(crate) struct BackendHistory {
    pub latest: ProbeResult,
    /// The latest changes to any of the three certificates, oldest first.
    pub changes: VecDeque<Link>,
    /// Since when every probe has been healthy.
    pub healthy_since: Option<Timestamp>,
}

impl BackendHistory {
    pub(crate) fn observe(&mut self, new: ProbeResult, now: Timestamp) {
        let old = &self.latest;
        self.changes.extend(secret_change(old, &new, now));
        self.changes.extend(bundle_change(old, &new, now));
        self.changes.extend(served_changes(old, &new, now));
        while self.changes.len() > MAX_CHANGES {
            self.changes.pop_front();
        }
        if !new.is_healthy() {
            self.healthy_since = None;
        } else if self.healthy_since.is_none() {
            self.healthy_since = Some(now);
        }
        self.latest = new;
    }
}

fn secret_change(old: &ProbeResult, new: &ProbeResult, now: Timestamp) -> Option<Link> {
    let (_, before) = old.secret.as_ref()?;
    let (secret, after) = new.secret.as_ref()?;
    if before == after {
        return None;
    }
    let object = ObjectRef::new("", "Secret", &secret.namespace, &secret.name);
    Some(Link::new(now, object, format!("Secret {secret} changes from certificate {before} to {after}")))
}

/// Reports only the first changed `caBundle`, because a provider has a dozen configurations that change together.
fn bundle_change(old: &ProbeResult, new: &ProbeResult, now: Timestamp) -> Option<Link> {
    let changed = new.trust.iter().find(|after| {
        old.trust.iter().any(|before| before.configuration == after.configuration && before.bundle != after.bundle)
    })?;
    let configuration = &changed.configuration;
    let bundle = changed.bundle.as_deref().unwrap_or("nothing");
    Some(Link::new(now, configuration.clone(), format!("The caBundle of {configuration} changes to {bundle}")))
}

fn served_changes(old: &ProbeResult, new: &ProbeResult, now: Timestamp) -> Vec<Link> {
    let mut changes = Vec::new();
    for (pod, handshake) in &new.served {
        let Ok(after) = handshake else { continue };
        let served_another = old
            .served
            .iter()
            .any(|(known, before)| known == pod && before.as_ref().is_ok_and(|before| before != after));
        if served_another {
            changes.push(Link::new(now, pod.clone(), format!("{pod} starts to serve certificate {after}")));
        }
    }
    changes
}
