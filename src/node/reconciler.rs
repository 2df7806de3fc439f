//! Keeps one node's images pinned, and reports what it sees.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::{Notify, watch};

use super::plan::{Planned, Step, plan};
use super::{
    Labels, OWNER_LABEL, PIN_LABEL, PINNED, PRELOAD_LABEL, PinPolicy, Result, Runtime, RuntimeError, honours_pins,
};
use crate::facts::{ImageName, ImageState, Pin, RuntimeReport};
use crate::util::tasks::{Backoff, now};

/// A pass with no event, in case one was missed.
const RESYNC: Duration = Duration::from_mins(1);
const MAX_REMOVED: usize = 256;

pub(crate) struct PinReconciler {
    policy: PinPolicy,
    report: RuntimeReport,
    reports: watch::Sender<RuntimeReport>,
    /// The content labels of each manifest, which tell a pull from an import.
    content: BTreeMap<String, Labels>,
    last_listed: Option<Timestamp>,
    backoff: Backoff,
}

impl PinReconciler {
    pub fn new(policy: PinPolicy) -> (Self, watch::Receiver<RuntimeReport>) {
        let (reports, receiver) = watch::channel(RuntimeReport::default());
        (
            Self {
                policy,
                report: RuntimeReport::default(),
                reports,
                content: BTreeMap::new(),
                last_listed: None,
                backoff: Backoff::default(),
            },
            receiver,
        )
    }

    /// Never returns: it reconnects for as long as it is polled.
    pub async fn run(mut self, runtime: &impl Runtime) {
        loop {
            let changed = Notify::new();
            let Err(RuntimeError(error)) = tokio::select! {
                biased;
                ended = forward_events(runtime, &changed) => ended,
                failed = self.follow(runtime, &changed) => failed,
            };
            if self.report.error.is_none() {
                tracing::warn!(%error, "cannot reach containerd; retrying");
            }
            self.report.error = Some(error);
            self.publish();
            self.backoff.wait().await;
        }
    }

    async fn follow(&mut self, runtime: &impl Runtime, changed: &Notify) -> Result<Infallible> {
        self.report.version = runtime.version().await?;
        // The subscription may have started after the first pass read the images, so a second follows soon.
        let mut pause = Duration::from_secs(1);
        loop {
            self.pass(runtime).await?;
            self.publish();
            tokio::select! {
                () = tokio::time::sleep(self.next_check(now()).min(pause)) => {}
                () = changed.notified() => {}
                () = self.policy.changed() => {}
            }
            pause = RESYNC;
            self.backoff.reset();
        }
    }

    async fn pass<R: Runtime>(&mut self, runtime: &R) -> Result<()> {
        let records = runtime.records().await?;
        let digests: BTreeSet<_> = records.iter().map(|record| record.digest.as_str()).collect();
        let unknown: BTreeSet<_> =
            digests.iter().copied().filter(|digest| !self.content.contains_key(*digest)).collect();
        if !unknown.is_empty() {
            self.content.extend(runtime.content_labels(&unknown).await?);
        }
        self.content.retain(|digest, _| digests.contains(digest.as_str()));

        let planned = plan(&records, &self.content, &self.policy, R::OWNER);
        self.note_removals(&planned, now());
        let mut pins = Vec::new();
        for planned in &planned {
            pins.push(carry_out(runtime, planned).await);
        }
        let cri = if pins.contains(&Pin::Labelled) { runtime.cri_pins().await? } else { None };
        let now = now();
        for (planned, pin) in planned.into_iter().zip(pins) {
            let old = self.report.images.get(&planned.image).filter(|old| old.removed.is_none());
            let pin = if pin == Pin::Labelled { self.verdict(&planned.image, old, cri.as_ref(), now) } else { pin };
            let foreign = planned.step == Step::Verify && !planned.record.labels.contains_key(OWNER_LABEL);
            let since = old.filter(|old| old.pin == pin).map_or(now, |old| old.since);
            self.report.images.insert(
                planned.image,
                ImageState {
                    side_loaded: planned.side_loaded,
                    pin,
                    foreign,
                    since,
                    removed: None,
                    last_listed: None,
                    removal_log: None,
                },
            );
        }
        if self.report.error.take().is_some() {
            tracing::info!("containerd answers again");
        }
        Ok(())
    }

    fn note_removals(&mut self, present: &[Planned<'_>], now: Timestamp) {
        let present: BTreeSet<_> = present.iter().map(|planned| &planned.image).collect();
        for (image, state) in &mut self.report.images {
            if state.removed.is_none() && !present.contains(image) {
                tracing::info!(%image, side_loaded = state.side_loaded, "image removed");
                state.removed = Some(now);
                state.last_listed = self.last_listed.filter(|_| self.report.error.is_some());
            }
        }
        self.last_listed = Some(now);
        let mut removed: Vec<_> =
            self.report.images.iter().filter_map(|(image, state)| Some((state.removed?, image.clone()))).collect();
        removed.sort();
        for (_, image) in removed.iter().rev().skip(MAX_REMOVED) {
            self.report.images.remove(image);
        }
    }

    /// How long CRI may take to show a label. A version that can pin gets long enough for an overloaded node.
    fn min_duration(&self) -> SignedDuration {
        SignedDuration::from_secs(if honours_pins(&self.report.version) { 60 } else { 5 })
    }

    /// A label is not a pin until CRI reports it.
    fn verdict(
        &self,
        image: &ImageName,
        old: Option<&ImageState>,
        cri: Option<&BTreeMap<ImageName, bool>>,
        now: Timestamp,
    ) -> Pin {
        let Some(cri) = cri else {
            return if honours_pins(&self.report.version) { Pin::Pinned } else { Pin::Ineffective };
        };
        match (cri.get(image), old.map(|old| (&old.pin, old.since))) {
            // CRI forgets an image a moment before containerd does.
            (Some(true), _) | (None, Some((Pin::Pinned, _))) => Pin::Pinned,
            (_, Some((Pin::Ineffective, _))) => Pin::Ineffective,
            (Some(false), Some((Pin::Labelled, since))) if now.duration_since(since) >= self.min_duration() => {
                Pin::Ineffective
            }
            _ => Pin::Labelled,
        }
    }

    /// CRI sends no event when it takes a label in, so an unsettled pin is looked at again, ever more slowly.
    fn next_check(&self, now: Timestamp) -> Duration {
        let unsettled = self.report.present().filter(|(_, state)| matches!(state.pin, Pin::Labelled | Pin::Failed(_)));
        let ages = unsettled.map(|(_, state)| now.duration_since(state.since).unsigned_abs());
        ages.min().map_or(RESYNC, |age| (age / 2).max(Duration::from_millis(50)))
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

/// One image that cannot be labelled never stops the others.
async fn carry_out<R: Runtime>(runtime: &R, planned: &Planned<'_>) -> Pin {
    let image = &planned.image;
    match planned.step {
        Step::Ignore => Pin::Unwanted,
        Step::Withhold => Pin::Withheld,
        Step::Verify => Pin::Labelled,
        Step::Pin => {
            let mut labels = vec![(PIN_LABEL, PINNED), (OWNER_LABEL, R::OWNER)];
            labels.extend(planned.preloaded.then_some((PRELOAD_LABEL, "true")));
            match runtime.set_labels(&planned.record.name, &labels).await {
                Ok(()) => {
                    tracing::info!(%image, "pinned");
                    Pin::Labelled
                }
                Err(RuntimeError(error)) => Pin::Failed(error),
            }
        }
        Step::Unpin => {
            match runtime
                .set_labels(&planned.record.name, &[PIN_LABEL, OWNER_LABEL, PRELOAD_LABEL].map(|key| (key, "")))
                .await
            {
                Ok(()) => tracing::info!(%image, "unpinned"),
                Err(error) => tracing::warn!(%image, %error, "cannot unpin"),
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
    fn cri_has_the_last_word_and_the_version_stands_in_for_it() {
        let (mut reconciler, _) = PinReconciler::new(PinPolicy::new(&Policy::default()));
        let app = image("app");
        let labelled = ImageState {
            side_loaded: true,
            pin: Pin::Labelled,
            foreign: false,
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
                reconciler.verdict(&app, Some(&labelled), pins.as_ref(), time(seconds)),
                expected,
                "{version} {cri:?} {seconds}"
            );
        }
    }
}
