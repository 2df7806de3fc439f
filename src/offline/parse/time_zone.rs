//! Puts the suite's times on the logs' clock. Ginkgo prints local time with no zone, while nodes and API servers use UTC.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::FileKind;
use super::evidence::{Evidence, Test};

/// The zones in use that are not a whole number of hours from UTC, in minutes.
const FRACTIONAL_ZONES: [i64; 14] = [-570, -210, -150, 210, 270, 330, 345, 390, 525, 570, 630, 765, 825, 870];
/// No zone is nearer to UTC than an hour, so times that agree this closely are on one clock.
const SAME_CLOCK: SignedDuration = SignedDuration::from_mins(30);
/// A spec creates its first Cluster within this time of its start.
const CREATES_CLUSTER_WITHIN: SignedDuration = SignedDuration::from_mins(14);
/// The API server's clock may be a little behind the suite's.
const DRIFT: SignedDuration = SignedDuration::from_mins(1);

const GAP: &str = "The tests' times cannot be aligned with the logs', so no log was taken to explain a failure. Ginkgo prints \
                   local time: run the suite with TZ=UTC, or include its dumps of the Cluster objects.";

/// When a test ran, by its own clock, and when a cluster that no other test names first shows, in UTC.
struct FirstSighting {
    start: Timestamp,
    end: Timestamp,
    seen: Timestamp,
}

impl FirstSighting {
    fn is_during_the_test(&self) -> bool {
        self.start.duration_since(self.seen) <= SAME_CLOCK && self.seen.duration_since(self.end) <= SAME_CLOCK
    }

    fn is_as_the_test_starts(&self, offset: SignedDuration) -> bool {
        (-DRIFT..CREATES_CLUSTER_WITHIN).contains(&(self.seen.duration_since(self.start) + offset))
    }
}

/// Converts the suite's times to UTC if the run shows their zone, and leaves a gap if it shows only that they are not UTC.
pub(super) fn align(evidence: &mut Evidence) {
    let suite_times = || evidence.tests.iter().flat_map(|test| [test.start, test.end]).flatten();
    let (Some(suite_start), Some(suite_end)) = (suite_times().min(), suite_times().max()) else { return };

    let creations =
        || evidence.objects.iter().filter_map(|dumped| Some((&*dumped.object.name, dumped.cluster_created?)));
    let logs = || evidence.log_time_ranges.iter().filter(|span| !span.is_from_the_suite);
    let first_entries = logs().filter_map(|span| Some((span.cluster.as_deref()?, span.first)));
    let sightings = first_sightings(&evidence.tests, creations().chain(first_entries));

    let dumps = evidence.objects.iter().filter_map(|dumped| dumped.latest).map(|latest| (latest, latest));
    let spans: Vec<_> = logs().map(|span| (span.first, span.last)).chain(dumps).collect();
    let overlaps_the_suite = |(first, last): &(Timestamp, Timestamp)| {
        first.duration_since(suite_end) <= SAME_CLOCK && suite_start.duration_since(*last) <= SAME_CLOCK
    };
    let is_utc = if sightings.is_empty() {
        // An object that has not changed since long before the suite says nothing of the clocks.
        logs().next().is_none() || spans.iter().any(overlaps_the_suite)
    } else {
        sightings.iter().any(FirstSighting::is_during_the_test)
    };
    if is_utc {
        return;
    }

    // A log may have been rotated or trimmed, so only a Cluster's creation is exact enough to give the zone.
    let creations = first_sightings(&evidence.tests, creations());
    let nothing_is_later_than_the_suite =
        |offset: &SignedDuration| spans.iter().all(|(_, last)| last.duration_since(suite_end) + *offset <= SAME_CLOCK);
    let support = |offset| creations.iter().filter(|creation| creation.is_as_the_test_starts(offset)).count();
    let zones = (-12..=14).map(|hours| hours * 60).chain(FRACTIONAL_ZONES).map(SignedDuration::from_mins);
    let possible = zones.filter(|offset| support(*offset) > 0).filter(nothing_is_later_than_the_suite);
    match possible.max_by_key(|offset| support(*offset)) {
        Some(offset) => convert_to_utc(evidence, offset),
        None if evidence.tests.iter().any(|test| test.failure.is_some()) => {
            evidence.clocks_differ = true;
            evidence.gaps.push(GAP.into());
        }
        None => {}
    }
}

/// For each test that alone names some of these clusters, the earliest of their times.
fn first_sightings<'a>(tests: &[Test], times: impl Iterator<Item = (&'a str, Timestamp)>) -> Vec<FirstSighting> {
    let mut by_cluster: BTreeMap<&str, Timestamp> = BTreeMap::new();
    for (cluster, time) in times {
        by_cluster.entry(cluster).and_modify(|first| *first = time.min(*first)).or_insert(time);
    }
    let mut named_by: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (number, test) in tests.iter().enumerate() {
        for name in test.possible_names().filter(|name| by_cluster.contains_key(name)) {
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
    let sighting =
        |(number, seen): (usize, _)| Some(FirstSighting { start: tests[number].start?, end: tests[number].end?, seen });
    by_test.into_iter().filter_map(sighting).collect()
}

/// Converts Ginkgo's times, and those of everything else that the suite's process logged.
fn convert_to_utc(evidence: &mut Evidence, offset: SignedDuration) {
    let convert = |time: &mut Timestamp| *time = time.checked_sub(offset).unwrap_or(*time);
    let mut match_spans: Vec<_> =
        evidence.match_spans.iter_mut().filter(|it| is_the_suites(it.source.parsed_path.file_kind)).collect();
    for test in &mut evidence.tests {
        [&mut test.start, &mut test.end].into_iter().flatten().for_each(convert);
        if let Some(failure) = &mut test.failure {
            [&mut failure.time, &mut failure.step].into_iter().flatten().for_each(convert);
            match_spans.extend(&mut failure.earlier);
        }
    }
    match_spans.into_iter().flat_map(|span| [&mut span.first, &mut span.last]).flatten().for_each(convert);
    let log_events = evidence.log_events.iter_mut().filter(|event| is_the_suites(event.source.parsed_path.file_kind));
    log_events.filter_map(|event| event.time.as_mut()).for_each(convert);
    let spans = evidence.log_time_ranges.iter_mut().filter(|span| span.is_from_the_suite);
    spans.flat_map(|span| [&mut span.first, &mut span.last]).for_each(convert);
}

/// Whether the suite's own process writes such a file.
pub(super) fn is_the_suites(file_kind: FileKind) -> bool {
    matches!(file_kind, FileKind::SuiteOutput | FileKind::Move | FileKind::Clusterctl)
}
