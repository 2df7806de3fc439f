//! Builds a finished run's interval chart from its test results and its recording or, without a recording, from its dumps and logs.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use super::run::Run;
use crate::facts::CERT_MANAGER_NAMESPACE;
use crate::offline::parse::{DumpPhase, DumpedObject, LogTimeRange, Test, TestStatus};
use crate::report::chart::{Chart, Failure, Interval, Lane, ObjectLanes, Owner, Section, State};

/// The step that Cluster API's test framework prints around `clusterctl move`.
const MOVE_STEP: &str = "Moving workload clusters";

/// The lanes of the objects that were dumped at the end of each spec.
pub(super) fn dumped_lanes(run: &Run<'_>, objects: &[DumpedObject]) -> Vec<Lane> {
    let mut lanes = ObjectLanes::default();
    for DumpedObject { source, update, .. } in objects {
        let path = &source.parsed_path;
        if let Some(update) = update.as_deref().filter(|_| path.dump <= DumpPhase::AfterSpec) {
            lanes.add_dump(&run.clusters.id(path.cluster_unless_shared()), update);
        }
    }
    // A Pod's log shows for how long it ran, which its dump does not.
    let mut lanes: Vec<_> =
        lanes.into_lanes().into_iter().filter(|lane| lane.section != Section::Controllers).collect();
    let by_name: BTreeMap<_, _> = run
        .parsed
        .log_time_ranges
        .iter()
        .filter_map(controller_lane)
        .map(|lane| ((lane.name.clone(), lane.intervals[0].start), lane))
        .collect();
    lanes.extend(by_name.into_values());
    lanes
}

fn controller_lane(log: &LogTimeRange) -> Option<Lane> {
    let is_controller = |namespace: &str| {
        namespace == CERT_MANAGER_NAMESPACE || (namespace.ends_with("-system") && !namespace.starts_with("kube-"))
    };
    let pod = log.pod.as_ref().filter(|pod| is_controller(&pod.namespace))?;
    let label = if log.shutdown.is_some() { "Logs, and then shuts down" } else { "Logs" };
    Some(Lane {
        section: Section::Controllers,
        name: pod.name.clone(),
        owner: log.cluster.clone().map_or(Owner::AllTests, Owner::Cluster),
        intervals: vec![Interval::new(log.first, log.last, State::Neutral, label)],
    })
}

pub(super) fn build(run: &Run<'_>, mut lanes: Vec<Lane>) -> Chart {
    // Tests whose clock cannot be aligned with the logs' would be drawn hours away from their clusters.
    if run.parsed.clocks_differ {
        lanes.clear();
    }
    let mut ends_of_clusters: HashMap<String, Option<Timestamp>> = HashMap::new();
    for lane in &lanes {
        if let Owner::Cluster(name) = &lane.owner {
            ends_of_clusters.insert(name.clone(), None);
        }
    }
    let mut chart = Chart::default();
    for test in &run.parsed.tests {
        let mut names = Vec::new();
        for name in test.possible_object_names() {
            if let Some(end) = ends_of_clusters.get_mut(name) {
                *end = test.end.max(*end);
                names.push(name.to_owned());
            }
        }
        if let Some((start, failed)) = test.start.zip(test.failure.as_ref().and_then(|failure| failure.time)) {
            chart.failures.push(Failure { test: test.name.clone(), names, start, failed });
        }
        chart.lanes.extend(test_lanes(test));
    }
    chart.failures.sort_by_key(|failure| failure.failed);
    // An object whose deletion was not seen is drawn until its test ends, and not until the run does.
    for lane in &mut lanes {
        if let (Owner::Cluster(name), Some(last)) = (&lane.owner, lane.intervals.last_mut()) {
            last.end = last.end.or(ends_of_clusters[name].filter(|end| *end >= last.start));
        }
    }
    chart.lanes.extend(lanes);
    chart
}

/// The lane of the test's steps, and that of its moves.
fn test_lanes(test: &Test) -> [Lane; 2] {
    let failed = test.failure.as_ref().and_then(|failure| failure.time);
    let state_during = |start, end| match failed {
        Some(failed) if start >= failed => State::Neutral,
        Some(failed) if end >= failed => State::Failing,
        _ if test.status == TestStatus::Interrupted => State::Neutral,
        _ => State::Ready,
    };
    let interval = |start, end, label: &str| Interval::new(start, end, state_during(start, end), label);
    let mut steps: Vec<_> = test.steps_with_ends().map(|(step, end)| interval(step.start, end, &step.text)).collect();
    if steps.is_empty() {
        steps.extend(test.start.zip(test.end).map(|(start, end)| interval(start, end, "Runs")));
    }
    let moves = steps.iter().filter(|step| step.label == MOVE_STEP).cloned().collect();
    let name = crate::report::spec_name(&test.name);
    [(Section::Specs, steps), (Section::Moves, moves)].map(|(section, intervals)| Lane {
        section,
        name: name.into(),
        owner: Owner::Test(test.name.clone()),
        intervals,
    })
}
