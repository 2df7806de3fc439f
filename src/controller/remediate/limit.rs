//! Keeps a flapping fault from repeating its repair without bound, and a storm of faults from starting a storm of writes.

use jiff::{SignedDuration, Timestamp};

pub(super) const WINDOW: SignedDuration = SignedDuration::from_mins(10);
const MOST_IN_WINDOW: usize = 6;
const MOST_IN_ALL: usize = 12;
const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(3);

/// Enough to inject the CA into every CRD and webhook configuration of Cluster API's own four providers at once.
const MOST_IN_A_MINUTE: usize = 60;

/// The limit on all repairs together.
#[derive(Debug, Default)]
pub(super) struct OverallLimit {
    starts: Vec<Timestamp>,
    has_warned: bool,
}

impl OverallLimit {
    pub fn allows(&mut self, now: Timestamp) -> bool {
        self.starts.retain(|start| now.duration_since(*start) < SignedDuration::from_mins(1));
        let is_reached = self.starts.len() >= MOST_IN_A_MINUTE;
        if is_reached && !self.has_warned {
            tracing::warn!("further repairs wait, because {MOST_IN_A_MINUTE} have started within a minute");
        }
        self.has_warned = is_reached || (self.has_warned && !self.starts.is_empty());
        !is_reached
    }

    pub fn spend(&mut self, now: Timestamp) {
        self.starts.push(now);
    }
}

/// The limit on one repair of one target.
#[derive(Debug, Default)]
pub(super) struct Limit {
    attempts: Vec<Timestamp>,
    total: usize,
}

impl Limit {
    /// The pause doubles with each attempt in the window.
    pub fn allows(&mut self, now: Timestamp) -> bool {
        self.attempts.retain(|attempt| now.duration_since(*attempt) < WINDOW);
        let made = self.attempts.len();
        self.total < MOST_IN_ALL
            && self.attempts.last().is_none_or(|last| {
                made < MOST_IN_WINDOW && now.duration_since(*last) >= FIRST_PAUSE * (1 << (made - 1))
            })
    }

    pub fn spend(&mut self, now: Timestamp) {
        self.attempts.push(now);
        self.total += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::time;

    #[test]
    fn a_repair_that_is_always_wanted_runs_six_times_in_ten_minutes_and_twelve_in_all() {
        let mut limit = Limit::default();
        let attempts: Vec<_> = (0..7200)
            .filter(|&second| limit.allows(time(second)).then(|| limit.spend(time(second))).is_some())
            .collect();
        assert_eq!(attempts, [0, 3, 9, 21, 45, 93, 600, 621, 645, 669, 693, 741]);
    }
}
