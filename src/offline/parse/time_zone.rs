//! Converts the suite's timestamps to UTC. Ginkgo prints local time with no time zone, while nodes and API servers use UTC.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};

use super::parsed::ParsedArtifacts;
use super::{FileKind, Test};

/// The offsets from UTC that are in use, in hours.
const WHOLE_HOUR_ZONES: RangeInclusive<i64> = -12..=14;
/// The zones in use that are not a whole number of hours from UTC, in minutes.
const FRACTIONAL_ZONES: [i64; 14] = [-570, -210, -150, 210, 270, 330, 345, 390, 525, 570, 630, 765, 825, 870];
/// No zone is nearer to UTC than an hour, so times that agree this closely are on one clock.
const SAME_CLOCK: SignedDuration = SignedDuration::from_mins(30);
/// A spec creates its first Cluster within this time of its start.
const CREATES_CLUSTER_WITHIN: SignedDuration = SignedDuration::from_mins(14);
/// The API server's clock may be a little behind the suite's.
const DRIFT: SignedDuration = SignedDuration::from_mins(1);

const UNALIGNED_GAP: &str = "The tests' times cannot be aligned with the logs', so no log was taken to explain a failure. Ginkgo prints \
                   local time: run the suite with TZ=UTC, or include its dumps of the Cluster objects.";

/// A test's start and end in local time, and the UTC time at which the test's own cluster first appears in the evidence.
struct ClusterAppearance {
    start: Timestamp,
    end: Timestamp,
    seen: Timestamp,
}

impl ClusterAppearance {
    fn is_during_the_test(&self) -> bool {
        self.start.duration_since(self.seen) <= SAME_CLOCK && self.seen.duration_since(self.end) <= SAME_CLOCK
    }

    fn is_as_the_test_starts(&self, offset: SignedDuration) -> bool {
        (-DRIFT..CREATES_CLUSTER_WITHIN).contains(&(self.seen.duration_since(self.start) + offset))
    }
}

/// Converts the suite's times to UTC if the run shows their zone, and reports a gap if it shows only that they are not UTC.
pub(super) fn align(parsed: &mut ParsedArtifacts) {
    let suite_times = || parsed.tests.iter().flat_map(|test| [test.start, test.end]).flatten();
    let (Some(suite_start), Some(suite_end)) = (suite_times().min(), suite_times().max()) else { return };

    let creations = || parsed.objects.iter().filter_map(|dumped| Some((&*dumped.object.name, dumped.cluster_created?)));
    let logs = || parsed.log_time_ranges.iter().filter(|span| !span.is_from_the_suite);
    let first_entries = logs().filter_map(|span| Some((span.cluster.as_deref()?, span.first)));
    let appearances = cluster_appearances(&parsed.tests, creations().chain(first_entries));

    let dumps = parsed.objects.iter().filter_map(|dumped| dumped.latest).map(|latest| (latest, latest));
    let ranges: Vec<_> = logs().map(|span| (span.first, span.last)).chain(dumps).collect();
    let overlaps_the_suite = |(first, last): &(Timestamp, Timestamp)| {
        first.duration_since(suite_end) <= SAME_CLOCK && suite_start.duration_since(*last) <= SAME_CLOCK
    };
    let is_utc = if appearances.is_empty() {
        // An object that has not changed since long before the suite says nothing of the clocks.
        logs().next().is_none() || ranges.iter().any(overlaps_the_suite)
    } else {
        appearances.iter().any(ClusterAppearance::is_during_the_test)
    };
    if is_utc {
        return;
    }

    // A log may have been rotated or trimmed, so only a Cluster's creation is exact enough to give the zone.
    let creations = cluster_appearances(&parsed.tests, creations());
    let nothing_is_later_than_the_suite =
        |offset: &SignedDuration| ranges.iter().all(|(_, last)| last.duration_since(suite_end) + *offset <= SAME_CLOCK);
    let matching_tests = |offset| creations.iter().filter(|creation| creation.is_as_the_test_starts(offset)).count();
    let zones = WHOLE_HOUR_ZONES.map(SignedDuration::from_hours).chain(FRACTIONAL_ZONES.map(SignedDuration::from_mins));
    let possible = zones.filter(|offset| matching_tests(*offset) > 0).filter(nothing_is_later_than_the_suite);
    match possible.max_by_key(|offset| matching_tests(*offset)) {
        Some(offset) => convert_to_utc(parsed, offset),
        None if parsed.tests.iter().any(|test| test.failure.is_some()) => {
            parsed.clocks_differ = true;
            parsed.gaps.push(UNALIGNED_GAP.into());
        }
        None => {}
    }
}

/// For each test, the earliest of these times among the clusters that only this test mentions.
fn cluster_appearances<'a>(
    tests: &[Test],
    times: impl Iterator<Item = (&'a str, Timestamp)>,
) -> Vec<ClusterAppearance> {
    let mut by_cluster: BTreeMap<&str, Timestamp> = BTreeMap::new();
    for (cluster, time) in times {
        by_cluster.entry(cluster).and_modify(|first| *first = time.min(*first)).or_insert(time);
    }
    let mut named_by: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (number, test) in tests.iter().enumerate() {
        for name in test.possible_object_names().filter(|name| by_cluster.contains_key(name)) {
            named_by.entry(name).or_default().push(number);
        }
    }
    let mut by_test: BTreeMap<usize, Timestamp> = BTreeMap::new();
    for (cluster, numbers) in named_by {
        if numbers.iter().all(|number| *number == numbers[0]) {
            let time = by_cluster[cluster];
            by_test.entry(numbers[0]).and_modify(|first| *first = time.min(*first)).or_insert(time);
        }
    }
    let appearance = |(number, seen): (usize, _)| {
        Some(ClusterAppearance { start: tests[number].start?, end: tests[number].end?, seen })
    };
    by_test.into_iter().filter_map(appearance).collect()
}

/// Converts Ginkgo's times, and those of everything else that the suite's process logged.
fn convert_to_utc(parsed: &mut ParsedArtifacts, offset: SignedDuration) {
    let mut times = Vec::new();
    let mut spans: Vec<_> =
        parsed.match_spans.iter_mut().filter(|span| is_written_by_suite(span.source.parsed_path.file_kind)).collect();
    for test in &mut parsed.tests {
        times.extend([test.start.as_mut(), test.end.as_mut()]);
        times.extend(test.steps.iter_mut().map(|step| Some(&mut step.start)));
        if let Some(failure) = &mut test.failure {
            times.extend([failure.time.as_mut(), failure.step_started.as_mut()]);
            spans.extend(&mut failure.matches_before);
        }
    }
    for span in spans {
        times.extend([span.first.as_mut(), span.last.as_mut()]);
    }
    for event in &mut parsed.log_events {
        if is_written_by_suite(event.source.parsed_path.file_kind) {
            times.push(event.time.as_mut());
        }
    }
    for file in parsed.error_logs.iter_mut().filter(|file| is_written_by_suite(file.source.parsed_path.file_kind)) {
        times.extend(file.log.errors.iter_mut().flat_map(|error| [error.first.as_mut(), error.last.as_mut()]));
    }
    for range in &mut parsed.log_time_ranges {
        if range.is_from_the_suite {
            times.extend([Some(&mut range.first), Some(&mut range.last)]);
        }
    }
    for time in times.into_iter().flatten() {
        *time = time.checked_sub(offset).unwrap_or(*time);
    }
}

/// Whether the suite's own process writes this kind of file.
pub(super) fn is_written_by_suite(file_kind: FileKind) -> bool {
    matches!(file_kind, FileKind::SuiteOutput | FileKind::Events | FileKind::Move | FileKind::Clusterctl)
}
