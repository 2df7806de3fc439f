//! Small tools for background work.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::AbortOnDropHandle;

/// A task that stops when this is dropped.
pub(crate) type Task = AbortOnDropHandle<()>;

pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Task {
    AbortOnDropHandle::new(tokio::spawn(work))
}

/// Makes `running` hold exactly the wanted keys, starting what is missing and dropping the rest.
pub(crate) fn converge<K: Ord, V, T>(
    running: &mut BTreeMap<K, T>,
    wanted: BTreeMap<K, V>,
    mut start: impl FnMut(&K, V) -> T,
) {
    running.retain(|key, _| wanted.contains_key(key));
    for (key, value) in wanted {
        running.entry(key).or_insert_with_key(|key| start(key, value));
    }
}

/// Pauses between retries. They stay short, because an e2e run does not wait.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    failures: u32,
}

impl Backoff {
    const MOST_DOUBLINGS: u32 = 5;

    pub async fn wait(&mut self) {
        tokio::time::sleep(Duration::from_millis(100) * (1 << self.failures)).await;
        self.failures = (self.failures + 1).min(Self::MOST_DOUBLINGS);
    }

    /// Whether the pauses so far add up to three seconds.
    pub fn is_at_its_longest(&self) -> bool {
        self.failures == Self::MOST_DOUBLINGS
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// Listens from now on, and resolves at the first SIGTERM or SIGINT.
pub(crate) fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Runs `work` on a runtime of one thread, which is all that deflake needs.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    Ok(outcome)
}

/// Milliseconds order the evidence well enough, and keep the stored times readable.
pub(crate) fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default()
}
