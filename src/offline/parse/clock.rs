//! Fills in the year or the date that the times in a run's logs lack, from the run's other times.

use jiff::Timestamp;

use super::parsed::ParsedArtifacts;
use crate::facts::logs::{complete_date, has_year};

/// Gives each time with no year the year that puts it nearest to the run's other times, or else just before `today`.
pub(super) fn fill_in_years(parsed: &mut ParsedArtifacts, today: Timestamp) {
    let anchor = first_time_with_year(parsed);
    let mut spans: Vec<_> = parsed.match_spans.iter_mut().collect();
    for failure in parsed.tests.iter_mut().filter_map(|test| test.failure.as_mut()) {
        spans.extend(&mut failure.match_spans);
        spans.extend(&mut failure.matches_before);
    }
    let span_times = spans.into_iter().flat_map(|span| [&mut span.first, &mut span.last]).flatten();
    let event_times = parsed.log_events.iter_mut().filter_map(|event| event.time.as_mut());
    let range_times = parsed.log_time_ranges.iter_mut().flat_map(|range| [&mut range.first, &mut range.last]);
    let errors = parsed.error_logs.iter_mut().flat_map(|file| &mut file.log.errors);
    let error_times = errors.flat_map(|error| [&mut error.first, &mut error.last]).flatten();
    for time in span_times.chain(event_times).chain(range_times).chain(error_times) {
        *time = complete_date(*time, anchor, today);
    }
}

fn first_time_with_year(parsed: &ParsedArtifacts) -> Option<Timestamp> {
    let test_times = parsed.tests.iter().filter_map(|test| test.start.or(test.failure.as_ref()?.time));
    let latest_dump = parsed.objects.iter().filter_map(|dumped| dumped.latest).max();
    let log_ends = parsed.log_time_ranges.iter().map(|range| range.last);
    let match_times = parsed.match_spans.iter().filter_map(|span| span.first);
    test_times.chain(parsed.job.started).chain(latest_dump).chain(log_ends).chain(match_times).find(has_year)
}
