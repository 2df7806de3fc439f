//! A webhook backend's three certificates over time: the one trusted, the one in the Secret and the one served.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::NamespacedName;
use crate::api::{Link, ObjectRef};

const MAX_CHANGES: usize = 6;

/// One look at a backend. Certificates are named by short fingerprints.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ProbeResult {
    /// The Secret that its Pods mount, and the certificate in it.
    pub secret: Option<(NamespacedName, String)>,
    /// Each ready Pod, or the URL, that could be dialled: its certificate, or why the handshake failed.
    pub served: Vec<(ObjectRef, Result<String, String>)>,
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
    pub accepts_secret: bool,
    pub rejects: Vec<ObjectRef>,
    /// cainjector is asked to fill the bundle from that very Secret.
    pub injected_from_secret: bool,
}

/// The outcome of a dry run through the API server.
#[derive(Clone, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum DryRunResult {
    /// None was made: only `deflake wait` makes them, and only if it has a valid request that is sure to call the webhook.
    #[default]
    Unknown,
    Answered,
    Unreachable(String),
    Untrusted(String),
}

impl ProbeResult {
    /// The Pods that the API server would trust if they served what their Secret holds.
    pub fn stale_pods(&self) -> impl Iterator<Item = &ObjectRef> {
        let is_stale =
            |pod: &&ObjectRef| self.trust.iter().any(|trust| trust.accepts_secret && trust.rejects.contains(pod));
        self.served.iter().map(|(pod, _)| pod).filter(is_stale)
    }

    /// The configurations that trust neither what is served nor what is about to be.
    pub fn lagging_configurations(&self) -> impl Iterator<Item = &BundleTrust> {
        self.trust.iter().filter(|trust| !trust.accepts_secret && !trust.rejects.is_empty())
    }

    pub fn is_untrusted(&self) -> bool {
        matches!(self.call, DryRunResult::Untrusted(_)) || self.trust.iter().any(|trust| !trust.rejects.is_empty())
    }

    /// Why nothing answers, if that is so. The real path outranks deflake's own.
    pub fn refusal(&self) -> Option<&str> {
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
        !self.is_untrusted() && self.refusal().is_none()
    }
}

#[derive(Debug, Default)]
pub(crate) struct BackendHistory {
    pub latest: ProbeResult,
    /// The latest changes to any of the three certificates, oldest first.
    pub changes: VecDeque<Link>,
    /// Since when every inspection has found nothing wrong.
    pub healthy_since: Option<Timestamp>,
}

impl BackendHistory {
    pub(super) fn observe(&mut self, new: ProbeResult, now: Timestamp) {
        let old = &self.latest;
        if let (Some((_, before)), Some((secret, after))) = (&old.secret, &new.secret)
            && before != after
        {
            let object = ObjectRef::new("", "Secret", &secret.namespace, &secret.name);
            self.changes.push_back(Link::new(
                now,
                object,
                format!("Secret {secret} changes from certificate {before} to {after}"),
            ));
        }
        // A provider has a dozen configurations, which change together.
        let changed = |trust: &&BundleTrust| {
            old.trust.iter().any(|before| before.configuration == trust.configuration && before.bundle != trust.bundle)
        };
        if let Some(BundleTrust { configuration, bundle, .. }) = new.trust.iter().find(changed) {
            let message =
                format!("The caBundle of {configuration} changes to {}", bundle.as_deref().unwrap_or("nothing"));
            self.changes.push_back(Link::new(now, configuration.clone(), message));
        }
        for (pod, after) in new.served.iter().filter_map(|(pod, served)| Some((pod, served.as_ref().ok()?))) {
            if old
                .served
                .iter()
                .any(|(known, before)| known == pod && before.as_ref().is_ok_and(|before| before != after))
            {
                self.changes.push_back(Link::new(
                    now,
                    pod.clone(),
                    format!("{pod} starts to serve certificate {after}"),
                ));
            }
        }
        self.changes.drain(..self.changes.len().saturating_sub(MAX_CHANGES));
        self.healthy_since = new.is_healthy().then(|| self.healthy_since.unwrap_or(now));
        self.latest = new;
    }
}
