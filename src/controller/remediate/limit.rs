//! Rate limits for repairs: one for each target, against a flapping fault, and one for all repairs, against many faults at once.
//!
//! A target is what a repair changes, such as a Machine, a Pod or an image on a node.

use jiff::{SignedDuration, Timestamp};

pub(super) const WINDOW: SignedDuration = SignedDuration::from_mins(10);
const MAX_ATTEMPTS_IN_WINDOW: usize = 6;
const MAX_ATTEMPTS_IN_TOTAL: usize = 12;
const FIRST_RETRY_DELAY: SignedDuration = SignedDuration::from_secs(3);

/// Enough to inject the CA into every CRD and webhook configuration of Cluster API's own four providers at once.
const MAX_REPAIRS_PER_MINUTE: usize = 60;

/// The limit on all repairs together.
#[derive(Debug, Default)]
pub(super) struct OverallLimit {
    starts: Vec<Timestamp>,
    /// The warning is logged again only after a minute without repairs.
    has_warned: bool,
}

impl OverallLimit {
    pub fn allows(&mut self, now: Timestamp) -> bool {
        self.starts.retain(|start| now.duration_since(*start) < SignedDuration::from_mins(1));
        if self.starts.is_empty() {
            self.has_warned = false;
        }
        let is_reached = self.starts.len() >= MAX_REPAIRS_PER_MINUTE;
        if is_reached && !self.has_warned {
            tracing::warn!(
                "further repairs are delayed, because {MAX_REPAIRS_PER_MINUTE} have started within a minute"
            );
            self.has_warned = true;
        }
        !is_reached
    }

    pub fn record_start(&mut self, now: Timestamp) {
        self.starts.push(now);
    }
}

/// The limit on one repair of one target.
#[derive(Debug, Default)]
pub(super) struct TargetLimit {
    starts_in_window: Vec<Timestamp>,
    total: usize,
}

impl TargetLimit {
    /// The delay before a retry doubles with each attempt in the window.
    pub fn allows(&mut self, now: Timestamp) -> bool {
        self.starts_in_window.retain(|start| now.duration_since(*start) < WINDOW);
        let attempts = self.starts_in_window.len();
        if self.total >= MAX_ATTEMPTS_IN_TOTAL || attempts >= MAX_ATTEMPTS_IN_WINDOW {
            return false;
        }
        let Some(last_start) = self.starts_in_window.last() else { return true };
        let doublings = attempts - 1;
        now.duration_since(*last_start) >= FIRST_RETRY_DELAY * (1 << doublings)
    }

    pub fn record_start(&mut self, now: Timestamp) {
        self.starts_in_window.push(now);
        self.total += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::time;

    #[test]
    fn a_repair_that_is_always_proposed_runs_six_times_in_ten_minutes_and_twelve_times_in_total() {
        let mut limit = TargetLimit::default();
        let mut starts = Vec::new();
        for second in 0..7200 {
            if limit.allows(time(second)) {
                limit.record_start(time(second));
                starts.push(second);
            }
        }
        assert_eq!(starts, [0, 3, 9, 21, 45, 93, 600, 621, 645, 669, 693, 741]);
    }
}
