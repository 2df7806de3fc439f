//! Finds the latest period of failed readiness checks in an API server's log.

use std::sync::Arc;

use jiff::Timestamp;

use crate::facts::ApiserverLog;
use crate::offline::parse::parsed::{MatchKind, MatchSpan, Mentions, Source};

/// A longer pause ends a period of failures. The kubelet probes every second, and a script every few seconds.
const MAX_SECONDS_BETWEEN_PROBES: i64 = 20;

#[derive(Default)]
pub(crate) struct ReadinessTracker {
    log: Option<ApiserverLog>,
    latest_period: Option<FailingPeriod>,
    failed_probes: usize,
}

struct FailingPeriod {
    first_line: usize,
    last_line: usize,
    first: Option<Timestamp>,
    last: Option<Timestamp>,
}

impl FailingPeriod {
    fn continues_at(&self, time: Option<Timestamp>) -> bool {
        time.zip(self.last).is_none_or(|(time, last)| time.duration_since(last).as_secs() <= MAX_SECONDS_BETWEEN_PROBES)
    }
}

impl ReadinessTracker {
    pub fn read_line(&mut self, source: &Source, number: usize, time: Option<Timestamp>, text: &str) {
        self.log.get_or_insert_with(|| ApiserverLog::new(&source.path)).read_line(source.at(number).line, text);
        if text.contains(" check failed: ") {
            self.failed_probes += 1;
        }
        if !text.contains("[-]") && !text.contains("PostStartHook ") {
            return;
        }
        if let Some(period) = &mut self.latest_period
            && period.continues_at(time)
        {
            period.last_line = number;
            period.last = time;
        } else {
            self.latest_period = Some(FailingPeriod { first_line: number, last_line: number, first: time, last: time });
        }
    }

    /// Returns the latest period of failures, and the number of its last line. `lines` is the number of the log's last line.
    pub fn finish(&mut self, source: &Arc<Source>, lines: usize) -> Option<(MatchSpan, usize)> {
        let period = self.latest_period.take()?;
        let mut log = self.log.take()?;
        // A healthy API server also fails one probe while it starts.
        let failed_repeatedly = !log.failing.is_empty() && self.failed_probes > 1;
        if log.fatal.is_none() && !failed_repeatedly {
            return None;
        }
        log.lines = source.at(lines).line;
        let span = MatchSpan {
            kind: MatchKind::Unready(log.into()),
            source: source.clone(),
            mentions: Mentions::default(),
            line: period.first_line,
            first: period.first,
            last: period.last,
            count: 1,
            ongoing: false,
            quoted: false,
            is_info_level: false,
            frame: None,
        };
        Some((span, period.last_line))
    }
}
