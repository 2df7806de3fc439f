//! Follows an API server's readiness checks through its log.

use std::sync::Arc;

use jiff::Timestamp;

use super::evidence::{MatchKind, MatchSpan, Mentions, Source};
use crate::facts::ApiserverLog;

/// The kubelet probes every second, and a script every few.
const BETWEEN_PROBES: i64 = 20;

#[derive(Default)]
pub(super) struct Stall {
    log: Option<ApiserverLog>,
    /// The first and the last line of the latest run of failed checks, with their times.
    run: Option<[(usize, Option<Timestamp>); 2]>,
    reports: usize,
}

impl Stall {
    pub fn read_line(&mut self, source: &Source, number: usize, time: Option<Timestamp>, text: &str) {
        self.log.get_or_insert_with(|| ApiserverLog::new(&source.path)).read_line(source.at(number).line, text);
        self.reports += usize::from(text.contains(" check failed: "));
        if text.contains("[-]") || text.contains("PostStartHook ") {
            let goes_on = |[_, (_, last)]: &[(usize, Option<Timestamp>); 2]| {
                time.zip(*last).is_none_or(|(time, last)| time.duration_since(last).as_secs() <= BETWEEN_PROBES)
            };
            let first = self.run.filter(goes_on).map_or((number, time), |[first, _]| first);
            self.run = Some([first, (number, time)]);
        }
    }

    /// The episode, and its last line.
    pub fn finish(&mut self, source: &Arc<Source>, lines: usize) -> Option<(MatchSpan, usize)> {
        let [(line, first), (last_line, last)] = self.run?;
        // Any server gives one such answer as it starts.
        let mut log =
            self.log.take().filter(|log| log.fatal.is_some() || (!log.failing.is_empty() && self.reports > 1))?;
        log.lines = source.at(lines).line;
        let (kind, mentions) = (MatchKind::Unready(log.into()), Mentions::default());
        let span = MatchSpan {
            kind,
            source: source.clone(),
            mentions,
            line,
            first,
            last,
            count: 1,
            ongoing: false,
            quoted: false,
            is_info_level: false,
        };
        Some((span, last_line))
    }
}
