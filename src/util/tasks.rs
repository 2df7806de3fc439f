//! Helpers for async code: the runtime, background tasks, retry delays, signals and the clock.

use std::collections::BTreeMap;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use jiff::Timestamp;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::AbortOnDropHandle;

/// A task that stops when its handle is dropped.
pub(crate) type Task = AbortOnDropHandle<()>;

pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Task {
    AbortOnDropHandle::new(tokio::spawn(work))
}

/// Makes `running` hold exactly the wanted keys, starting what is missing and dropping the rest.
pub(crate) fn reconcile_map<K: Ord, V, T>(
    running: &mut BTreeMap<K, T>,
    wanted: BTreeMap<K, V>,
    mut start: impl FnMut(&K, V) -> T,
) {
    running.retain(|key, _| wanted.contains_key(key));
    for (key, value) in wanted {
        running.entry(key).or_insert_with_key(|key| start(key, value));
    }
}

/// Exponential delays between retries, without a limit on their number. The delays stay short, because an e2e run does not wait.
#[derive(Debug)]
pub(crate) struct Backoff {
    next_delay: Duration,
    later_delays: ExponentialBackoff,
}

impl Default for Backoff {
    fn default() -> Self {
        let builder = ExponentialBuilder::new().with_min_delay(Self::MIN_DELAY).with_max_delay(Self::MAX_DELAY);
        let mut backoff = Self { next_delay: Duration::ZERO, later_delays: builder.without_max_times().build() };
        backoff.advance();
        backoff
    }
}

impl Backoff {
    const MIN_DELAY: Duration = Duration::from_millis(100);
    const MAX_DELAY: Duration = Duration::from_millis(3200);

    /// Sleeps, and doubles the next delay. A wait that is cancelled leaves the next delay as it is.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay).await;
        self.advance();
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }

    fn advance(&mut self) {
        let delay = self.later_delays.next().unwrap_or(Self::MAX_DELAY);
        // backon multiplies in f32, which adds a few nanoseconds. tokio would round those up to a whole millisecond.
        self.next_delay = Duration::from_secs(delay.as_secs()) + Duration::from_millis(delay.subsec_millis().into());
    }
}

/// Installs the signal handlers now, and returns a future that resolves at the first SIGTERM or SIGINT.
pub(crate) fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Runs `work` on a single-threaded runtime, which is all that deflake needs.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A DNS lookup that hangs must not delay the exit.
    runtime.shutdown_background();
    Ok(outcome)
}

/// The current time in whole milliseconds, which is precise enough to order evidence and keeps stored times readable.
pub(crate) fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    async fn milliseconds_waited(backoff: &mut Backoff) -> u128 {
        let start = Instant::now();
        backoff.wait().await;
        start.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn delays_double_up_to_the_maximum_and_start_again_after_a_reset() {
        let mut backoff = Backoff::default();
        for expected in [100, 200, 400, 800, 1600, 3200, 3200] {
            assert_eq!(milliseconds_waited(&mut backoff).await, expected);
        }
        backoff.reset();
        assert_eq!(milliseconds_waited(&mut backoff).await, 100);
    }
}
