//! Lays a chain out in time, with a lane for each cluster and node.

use jiff::Timestamp;

use super::artifact_path::ArtifactPath;
use crate::api::{FlakeDiagnosis, Link};
use crate::util::text::shorten;

/// The drawing's width, where its lanes begin and end, and the room for one lane and one step.
pub(super) const WIDTH: i64 = 960;
const LEFT: i64 = 300;
const RIGHT: i64 = 920;
const LANE: i64 = 44;
const STEP: i64 = 34;
/// A label under the axis needs this much room.
const LABEL: i64 = 76;

pub(super) struct Timeline {
    pub lanes: Vec<Lane>,
    pub steps: Vec<Step>,
    pub axis: i64,
    pub span: String,
}

pub(super) struct Lane {
    pub kind: &'static str,
    pub name: String,
    pub y: i64,
}

pub(super) struct Step {
    pub x: i64,
    pub y: i64,
    /// Its place in the chain: `cause`, `effect` or `failure`.
    pub role: &'static str,
    pub is_timed: bool,
    pub label: String,
    pub message: String,
}

fn lane_of(item: &FlakeDiagnosis, link: &Link) -> (&'static str, String) {
    let place = link.log.as_ref().map(|log| ArtifactPath::of(&log.path)).unwrap_or_default();
    let object = link.object_ref.clone().unwrap_or_default();
    let cluster = place.cluster.or_else(|| Some(item.spec.cluster.as_ref()?.name.clone()));
    match (object.kind.as_str(), place.node, cluster) {
        ("Test", ..) => ("Test", String::new()),
        ("Node", ..) => ("Node", object.name),
        (_, Some(node), _) => ("Node", node),
        (_, _, Some(cluster)) => ("Cluster", cluster),
        ("", ..) => ("Log", link.log.as_ref().and_then(|log| log.path.rsplit('/').next()).unwrap_or_default().into()),
        _ => ("Cluster", String::new()),
    }
}

/// To scale, except that steps which would overlap are moved apart. A step with no time follows the one before it.
fn positions(chain: &[Link]) -> Vec<i64> {
    let first_time = chain.iter().find_map(|link| link.time).unwrap_or_default();
    let times = chain.iter().scan(first_time, |time, link| {
        *time = link.time.unwrap_or(*time);
        Some(time.as_millisecond())
    });
    let mut order: Vec<_> = times.zip(0..).collect();
    order.sort_unstable();
    let (start, end) = order.first().zip(order.last()).map_or((0, 0), |(first, last)| (first.0, last.0));
    let gaps = i64::try_from(chain.len()).unwrap_or(i64::MAX).max(2) - 1;
    let step = if start == end { (RIGHT - LEFT) / gaps } else { STEP.min((RIGHT - LEFT) / gaps) };
    let mut positions = vec![0; chain.len()];
    for (rank, (time, index)) in (0..).zip(order) {
        let scaled =
            i128::from(time - start) * i128::from(RIGHT - LEFT - gaps * step) / i128::from((end - start).max(1));
        positions[index] = LEFT + rank * step + i64::try_from(scaled).unwrap_or_default();
    }
    positions
}

impl Timeline {
    pub fn of(item: &FlakeDiagnosis) -> Option<Self> {
        let chain = Some(&item.status().chain).filter(|chain| !chain.is_empty())?;
        let (mut lanes, mut steps) = (Vec::<Lane>::new(), Vec::<Step>::new());
        for (link, x) in chain.iter().zip(positions(chain)) {
            let (kind, name) = lane_of(item, link);
            let name = shorten(&name, 34);
            let next = lanes.last().map_or(LANE / 2, |lane| lane.y + LANE);
            let y = lanes.iter().find(|lane| (lane.kind, &lane.name) == (kind, &name)).map_or(next, |lane| lane.y);
            lanes.extend((y == next).then_some(Lane { kind, name, y }));
            let has_room = steps.iter().all(|step| step.label.is_empty() || (step.x - x).abs() >= LABEL);
            let is_cause = steps.is_empty() && item.status().origin.is_some();
            steps.push(Step {
                x,
                y,
                role: if kind == "Test" {
                    "failure"
                } else if is_cause {
                    "cause"
                } else {
                    "effect"
                },
                is_timed: link.time.is_some(),
                label: if has_room { super::wording::clock(link) } else { String::new() },
                message: link.message.clone(),
            });
        }
        let times = || chain.iter().filter_map(|link| link.time);
        let span = times().min().zip(times().max()).map(|(first, last)| span(first, last)).unwrap_or_default();
        Some(Self { axis: lanes.last()?.y + LANE / 2, lanes, steps, span })
    }
}

fn span(first: Timestamp, last: Timestamp) -> String {
    let day = first.strftime("%Y-%m-%d UTC");
    match last.duration_since(first).as_secs() {
        0 => day.to_string(),
        seconds => format!("{day}, {:#} in all", jiff::SignedDuration::from_secs(seconds)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{seeded, time};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn steps_stay_in_the_picture_apart_and_in_order(times in prop::collection::vec(prop::option::of(0i64..100_000), 1..16)) {
            let chain: Vec<_> = times.iter().map(|seconds| Link { time: seconds.map(time), ..Link::default() }).collect();
            let positions = positions(&chain);
            for (a, x) in positions.iter().enumerate() {
                prop_assert!((LEFT..=RIGHT).contains(x));
                for (b, other) in positions.iter().enumerate().filter(|(b, _)| *b != a) {
                    prop_assert!((x - other).abs() >= STEP);
                    prop_assert!(times[a].zip(times[b]).is_none_or(|(a, b)| a >= b || x < other));
                }
            }
        }
    }
}
