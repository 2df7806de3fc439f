//! A backoff that adds up its pauses, so that a caller can tell a brief failure from a persistent one.

use std::time::Duration;

use tokio::time::Instant;

use crate::util::tasks::Backoff;

/// Only the pauses count. The time between two unrelated failures of a long-lived watch does not.
#[derive(Debug, Default)]
pub(crate) struct TimedBackoff {
    backoff: Backoff,
    waited: Duration,
}

impl TimedBackoff {
    pub async fn wait(&mut self) {
        let start = Instant::now();
        self.backoff.wait().await;
        self.waited += start.elapsed();
    }

    /// The sum of the pauses since the last reset.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }
}
