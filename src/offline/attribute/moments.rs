//! Winds a run's recording forward to the moment of each failure. By the end of the run, its teardown has deleted what failed.

use std::collections::{BTreeSet, VecDeque};

use jiff::{SignedDuration, Timestamp};

use crate::facts::{ClusterUpdate, NamespacedName, Observation, Update, WatchEvent, World};
use crate::offline::parse::Recording;

/// A test can fail before deflake has read the logs. Each error in them has its own time, so logs that were read this soon after count.
const LOGS_READ_WITHIN: SignedDuration = SignedDuration::from_secs(15);

/// Calls `visit` with each key, the world as it was at that key's time, and that time.
pub(super) fn at_each<K>(
    recording: &Recording,
    mut moments: Vec<(Timestamp, K)>,
    mut visit: impl FnMut(K, &World, Timestamp),
) {
    moments.sort_by_key(|(time, _)| *time);
    let (mut world, mut observations) = (World::default(), recording.observations().peekable());
    let mut read_ahead: VecDeque<Observation> = VecDeque::new();
    for (time, key) in moments {
        read_ahead
            .extend(std::iter::from_fn(|| observations.next_if(|it| it.time.duration_since(time) <= LOGS_READ_WITHIN)));
        for observation in std::mem::take(&mut read_ahead) {
            // A later reading would replace an earlier one, and lacks the Pods that the teardown has deleted since.
            let has_first_logs = matches!(
            &observation.update,
            Update::Cluster(id, ClusterUpdate::ErrorLogs(container, logs))
            if !logs.is_empty() && world.clusters.get(id).is_some_and(|facts| facts.error_logs.get(container).is_none_or(Vec::is_empty))
            );
            if observation.time <= time || has_first_logs {
                world.observe(observation);
            } else {
                read_ahead.push_back(observation);
            }
        }
        world.join();
        visit(key, &world, time);
    }
}

/// A change to an object other than a Pod. Pods that crash keep changing while nothing makes progress.
pub(super) struct Change {
    time: Timestamp,
    resource: String,
    key: NamespacedName,
    exists: bool,
}

pub(super) fn changes(recording: &Recording) -> Vec<Change> {
    fn of<V>(time: Timestamp, resource: String, event: WatchEvent<V>) -> Option<Change> {
        match event {
            WatchEvent::Apply(key, _) => Some(Change { time, resource, key, exists: true }),
            WatchEvent::Delete(key) => Some(Change { time, resource, key, exists: false }),
            _ => None,
        }
    }
    let change = |Observation { time, update, .. }| match update {
        Update::Cluster(_, ClusterUpdate::Objects(resource, event)) if !resource.starts_with("leases.") => {
            of(time, resource, *event)
        }
        Update::Cluster(_, ClusterUpdate::Capi(resource, event)) => of(time, resource, *event),
        _ => None,
    };
    recording.observations().filter_map(change).collect()
}

/// For a runner that prints no times. A test that times out waits while nothing changes, so it failed as the longest such pause in
/// its namespaces ended.
pub(super) fn end_of_longest_wait(
    changes: &[Change],
    end: Timestamp,
    is_own: impl Fn(&str) -> bool,
) -> Option<Timestamp> {
    /// The teardown's first deletion can reach deflake through one watch before it does through another.
    const MARGIN: SignedDuration = SignedDuration::from_secs(1);
    let own: Vec<_> = changes.iter().filter(|change| is_own(&change.key.namespace)).collect();
    let mut existing = BTreeSet::new();
    let mut pauses = Vec::new();
    for (index, change) in own.iter().enumerate() {
        if change.exists {
            existing.insert((&change.resource, &change.key));
        } else {
            existing.remove(&(&change.resource, &change.key));
        }
        let until = own.get(index + 1).map_or(end, |next| next.time);
        pauses.extend((!existing.is_empty()).then(|| (until.duration_since(change.time), until)));
    }
    let (length, until) = pauses.into_iter().max()?;
    until.checked_sub(MARGIN.min(length)).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::offline::parse::read_bytes;

    /// The errors that a failure at second 30 sees, if the logs were read at these seconds.
    fn errors_seen(readings: &[(i64, &str)]) -> Vec<String> {
        let at = |second| Timestamp::from_second(second).unwrap();
        let observe = |second, update| json!({"observe": {"time": at(second), "update": update}});
        let mut lines = vec![json!({"deflakeTimeline": 4}), observe(0, json!({"clusterAdded": "kind"}))];
        for (second, message) in readings {
            let logs = json!({"errorLogs": [null, [{"errors": [{"message": message}]}]]});
            lines.push(observe(*second, json!({"cluster": ["kind", logs]})));
        }
        let text = lines.iter().map(|line| line.to_string() + "\n").collect::<String>();
        let (_, parsed) = read_bytes(text.as_bytes(), &std::sync::Arc::default(), at(0)).remove(0);
        let mut seen = Vec::new();
        at_each(&parsed.recordings[0], vec![(at(30), ())], |(), world, _| {
            let logs = world.clusters.values().flat_map(|facts| facts.error_logs.values().flatten());
            seen.extend(logs.flat_map(|log| &log.errors).map(|error| error.message.clone()));
        });
        seen
    }

    #[test]
    fn logs_that_are_read_just_after_a_failure_count_but_replace_no_earlier_reading() {
        assert_eq!(errors_seen(&[(35, "just after")]), ["just after"]);
        assert_eq!(errors_seen(&[(20, "before"), (35, "during the teardown")]), ["before"]);
        assert_eq!(errors_seen(&[(50, "long after")]), [""; 0]);
    }
}
