//! The loop that keeps one node's images pinned. It lists the images whenever containerd reports a change, sets the pin labels,
//! checks that CRI reports the pins, and publishes the result.
//!
//! A pin is `Labelled` once the image has the label, and `Pinned` once CRI reports it. It is `Ineffective` if CRI ignores the
//! label, and `Withheld` if observe mode left the image unpinned.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::{Notify, watch};

use super::plan::{Planned, Step, plan};
use super::{
    CriPins, Labels, OWNER_LABEL, PIN_LABEL, PINNED, PRELOAD_LABEL, PinPolicy, Record, Result, Runtime, RuntimeError,
    honours_pins,
};
use crate::facts::{ImageName, ImageState, Pin, RuntimeReport};
use crate::util::tasks::{Backoff, now};

/// How often to reconcile without an event, in case an event was missed.
const RESYNC: Duration = Duration::from_mins(1);
/// The event subscription may start only after the first reconcile has listed the images, so a second reconcile follows soon.
const FIRST_RESYNC: Duration = Duration::from_secs(1);
const MIN_RECHECK_DELAY: Duration = Duration::from_millis(50);
/// How long CRI may take to report a pin. This is long enough for an overloaded node.
const CRI_TIMEOUT: SignedDuration = SignedDuration::from_secs(60);
/// How long to wait for CRI to report a pin, if containerd is too old to be expected to report it at all.
const OLD_CONTAINERD_CRI_TIMEOUT: SignedDuration = SignedDuration::from_secs(5);
/// How many removed images the report keeps.
const MAX_REMOVED: usize = 256;

pub(crate) struct PinReconciler {
    policy: PinPolicy,
    report: RuntimeReport,
    reports: watch::Sender<RuntimeReport>,
    /// The content labels of each manifest, which distinguish a pulled image from an imported one.
    content: BTreeMap<String, Labels>,
    last_listed: Option<Timestamp>,
    backoff: Backoff,
}

impl PinReconciler {
    pub fn new(policy: PinPolicy) -> (Self, watch::Receiver<RuntimeReport>) {
        let (reports, receiver) = watch::channel(RuntimeReport::default());
        let reconciler = Self {
            policy,
            report: RuntimeReport::default(),
            reports,
            content: BTreeMap::new(),
            last_listed: None,
            backoff: Backoff::default(),
        };
        (reconciler, receiver)
    }

    /// Runs until the future is dropped, and reconnects to containerd after every error.
    pub async fn run(mut self, runtime: &impl Runtime) {
        loop {
            let changed = Notify::new();
            let Err(RuntimeError(error)) = tokio::select! {
                biased;
                ended = forward_events(runtime, &changed) => ended,
                failed = self.reconcile_until_error(runtime, &changed) => failed,
            };
            if self.report.error.is_none() {
                tracing::warn!(%error, "cannot reach containerd; retrying");
            }
            self.report.error = Some(error);
            self.publish();
            self.backoff.wait().await;
        }
    }

    async fn reconcile_until_error(&mut self, runtime: &impl Runtime, changed: &Notify) -> Result<Infallible> {
        self.report.version = runtime.version().await?;
        let mut resync = FIRST_RESYNC;
        loop {
            self.reconcile(runtime).await?;
            self.publish();
            tokio::select! {
                () = tokio::time::sleep(self.next_check(now()).min(resync)) => {}
                () = changed.notified() => {}
                () = self.policy.changed() => {}
            }
            resync = RESYNC;
            self.backoff.reset();
        }
    }

    async fn reconcile<R: Runtime>(&mut self, runtime: &R) -> Result<()> {
        let records = runtime.records().await?;
        self.refresh_content_labels(runtime, &records).await?;
        let planned = plan(&records, &self.content, &self.policy, R::OWNER);
        self.record_removals(&planned, now());

        let mut pins = Vec::new();
        for planned in &planned {
            pins.push(apply_step(runtime, planned).await);
        }
        let cri_pins = if pins.contains(&Pin::Labelled) { runtime.cri_pins().await? } else { None };
        let now = now();
        for (planned, pin) in planned.into_iter().zip(pins) {
            self.record_image(planned, pin, cri_pins.as_ref(), now);
        }
        if self.report.error.is_some() {
            tracing::info!("reconnected to containerd");
            self.report.error = None;
        }
        Ok(())
    }

    /// Fetches the labels of new manifests, and forgets the labels of deleted manifests.
    async fn refresh_content_labels(&mut self, runtime: &impl Runtime, records: &[Record]) -> Result<()> {
        let digests: BTreeSet<_> = records.iter().map(|record| record.digest.as_str()).collect();
        let unknown: BTreeSet<_> =
            digests.iter().copied().filter(|digest| !self.content.contains_key(*digest)).collect();
        if !unknown.is_empty() {
            self.content.extend(runtime.content_labels(&unknown).await?);
        }
        self.content.retain(|digest, _| digests.contains(digest.as_str()));
        Ok(())
    }

    /// Marks the reported images that the node no longer has as removed.
    fn record_removals(&mut self, present: &[Planned<'_>], now: Timestamp) {
        let present: BTreeSet<_> = present.iter().map(|planned| &planned.image).collect();
        let was_disconnected = self.report.error.is_some();
        for (image, state) in &mut self.report.images {
            if state.removed.is_none() && !present.contains(image) {
                tracing::info!(%image, side_loaded = state.side_loaded, "image removed");
                state.removed = Some(now);
                state.last_listed = if was_disconnected { self.last_listed } else { None };
            }
        }
        self.last_listed = Some(now);
        self.forget_oldest_removals();
    }

    fn forget_oldest_removals(&mut self) {
        let mut removed: Vec<_> =
            self.report.images.iter().filter_map(|(image, state)| Some((state.removed?, image.clone()))).collect();
        removed.sort();
        for (_, image) in removed.iter().rev().skip(MAX_REMOVED) {
            self.report.images.remove(image);
        }
    }

    fn record_image(&mut self, planned: Planned<'_>, mut pin: Pin, cri_pins: Option<&CriPins>, now: Timestamp) {
        let old = self.report.images.get(&planned.image).filter(|old| old.removed.is_none());
        if pin == Pin::Labelled {
            pin = self.verify_pin(&planned.image, old, cri_pins, now);
        }
        let since = old.filter(|old| old.pin == pin).map_or(now, |old| old.since);
        let state = ImageState {
            side_loaded: planned.side_loaded,
            pin,
            pinned_by_other: planned.step == Step::Verify && !planned.record.labels.contains_key(OWNER_LABEL),
            since,
            removed: None,
            last_listed: None,
            removal_log: None,
        };
        self.report.images.insert(planned.image, state);
    }

    /// The state of an image that has the pin label. The kubelet honours the label only once CRI reports the image as pinned.
    /// If CRI cannot be asked, containerd's version decides.
    fn verify_pin(
        &self,
        image: &ImageName,
        old: Option<&ImageState>,
        cri_pins: Option<&CriPins>,
        now: Timestamp,
    ) -> Pin {
        let can_pin = honours_pins(&self.report.version);
        let Some(cri_pins) = cri_pins else {
            return if can_pin { Pin::Pinned } else { Pin::Ineffective };
        };
        let cri_pin = cri_pins.get(image).copied();
        if cri_pin == Some(true) {
            return Pin::Pinned;
        }
        let Some(old) = old else { return Pin::Labelled };
        let timeout = if can_pin { CRI_TIMEOUT } else { OLD_CONTAINERD_CRI_TIMEOUT };
        match old.pin {
            // When an image is deleted, CRI stops listing it a moment before containerd does.
            Pin::Pinned if cri_pin.is_none() => Pin::Pinned,
            Pin::Labelled if cri_pin == Some(false) && now.duration_since(old.since) >= timeout => Pin::Ineffective,
            Pin::Ineffective => Pin::Ineffective,
            _ => Pin::Labelled,
        }
    }

    /// CRI sends no event when it picks up a label, so a pending pin is polled. The delay grows with the age of the newest one.
    fn next_check(&self, now: Timestamp) -> Duration {
        let pending = self.report.present().filter(|(_, state)| matches!(state.pin, Pin::Labelled | Pin::Failed(_)));
        let ages = pending.map(|(_, state)| now.duration_since(state.since).unsigned_abs());
        ages.min().map_or(RESYNC, |age| (age / 2).max(MIN_RECHECK_DELAY))
    }

    fn publish(&self) {
        if *self.reports.borrow() != self.report {
            self.reports.send_replace(self.report.clone());
        }
    }
}

async fn forward_events(runtime: &impl Runtime, changed: &Notify) -> Result<Infallible> {
    let mut events = pin!(runtime.image_events());
    while events.try_next().await?.is_some() {
        changed.notify_one();
    }
    Err(RuntimeError("containerd closed its event stream".into()))
}

/// Returns no error, so that an image that cannot be labelled does not stop the other images.
async fn apply_step<R: Runtime>(runtime: &R, planned: &Planned<'_>) -> Pin {
    let image = &planned.image;
    match planned.step {
        Step::Ignore => Pin::Unwanted,
        Step::Withhold => Pin::Withheld,
        Step::Verify => Pin::Labelled,
        Step::Pin => {
            let mut labels = vec![(PIN_LABEL, PINNED), (OWNER_LABEL, R::OWNER)];
            if planned.preloaded {
                labels.push((PRELOAD_LABEL, "true"));
            }
            match runtime.set_labels(&planned.record.name, &labels).await {
                Ok(()) => {
                    tracing::info!(%image, "image pinned");
                    Pin::Labelled
                }
                Err(RuntimeError(error)) => Pin::Failed(error),
            }
        }
        Step::Unpin => {
            let empty_labels = [(PIN_LABEL, ""), (OWNER_LABEL, ""), (PRELOAD_LABEL, "")];
            match runtime.set_labels(&planned.record.name, &empty_labels).await {
                Ok(()) => tracing::info!(%image, "image unpinned"),
                Err(error) => tracing::warn!(%image, %error, "cannot unpin the image"),
            }
            Pin::Unwanted
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::policy::Policy;
    use crate::testing::{image, time};

    #[test]
    fn a_pin_is_verified_through_cri_or_else_by_the_containerd_version() {
        let (mut reconciler, _) = PinReconciler::new(PinPolicy::new(&Policy::default()));
        let app = image("app");
        let labelled = ImageState {
            side_loaded: true,
            pin: Pin::Labelled,
            pinned_by_other: false,
            since: time(0),
            removed: None,
            removal_log: None,
            last_listed: None,
        };
        for (version, cri, seconds, expected) in [
            ("1.6.20", Some(true), 0, Pin::Pinned),
            ("1.6.20", Some(false), 4, Pin::Labelled),
            ("1.6.20", Some(false), 5, Pin::Ineffective),
            ("1.7.24", Some(false), 59, Pin::Labelled),
            ("1.7.24", Some(false), 60, Pin::Ineffective),
            ("1.6.20", None, 0, Pin::Ineffective),
            ("1.7.24", None, 0, Pin::Pinned),
        ] {
            reconciler.report.version = version.into();
            let pins = cri.map(|pinned| BTreeMap::from([(app.clone(), pinned)]));
            assert_eq!(
                reconciler.verify_pin(&app, Some(&labelled), pins.as_ref(), time(seconds)),
                expected,
                "{version} {cri:?} {seconds}"
            );
        }
    }
}
