//! Computes the layout of the drawing of one diagnosis's chain in the HTML report. Each link (one entry in a diagnosis's chain of evidence) is drawn as a step,
//! which is a point on the time axis. A lane is the horizontal row that holds the steps of one cluster, node or log, or of the test.

use jiff::Timestamp;

use super::artifact_path::ArtifactPath;
use crate::api::{FlakeDiagnosis, Link};
use crate::util::text::shorten;

/// The width of the drawing. Like all lengths here, it is in SVG units.
pub(super) const WIDTH: i64 = 960;
/// Steps are drawn between `LEFT` and `RIGHT`. The space before `LEFT` holds the names of the lanes.
const LEFT: i64 = 300;
const RIGHT: i64 = 920;
const LANE_HEIGHT: i64 = 44;
const MIN_STEP_DISTANCE: i64 = 34;
/// The space that a time label under the axis needs.
const LABEL_WIDTH: i64 = 76;
const MAX_LANE_NAME_LENGTH: usize = 34;

pub(super) struct Timeline {
    pub lanes: Vec<Lane>,
    pub steps: Vec<Step>,
    pub axis_y: i64,
    /// The date and the total duration, as a caption.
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
    /// The step's CSS class: `cause`, `effect` or `failure`.
    pub role: &'static str,
    pub is_timed: bool,
    pub label: String,
    pub message: String,
}

/// Returns the kind and the name of the lane that a link belongs in.
fn lane_of(item: &FlakeDiagnosis, link: &Link) -> (&'static str, String) {
    let path = link.log.as_ref().map(|log| ArtifactPath::of(&log.path)).unwrap_or_default();
    let object = link.object_ref.clone().unwrap_or_default();
    let cluster = path.cluster.or_else(|| Some(item.spec.cluster.as_ref()?.name.clone()));
    match (object.kind.as_str(), path.node, cluster) {
        ("Test", ..) => ("Test", String::new()),
        ("Node", ..) => ("Node", object.name),
        (_, Some(node), _) => ("Node", node),
        (_, _, Some(cluster)) => ("Cluster", cluster),
        ("", ..) => ("Log", link.log.as_ref().and_then(|log| log.path.rsplit('/').next()).unwrap_or_default().into()),
        _ => ("Cluster", String::new()),
    }
}

/// Places the steps in proportion to their times, but moves apart those that would overlap.
fn x_positions(chain: &[Link]) -> Vec<i64> {
    let times = times_in_milliseconds(chain);
    let start = times.iter().copied().min().unwrap_or_default();
    let end = times.iter().copied().max().unwrap_or_default();
    let gap_count = i64::try_from(chain.len()).unwrap_or(i64::MAX).max(2) - 1;
    let even_distance = (RIGHT - LEFT) / gap_count;
    let min_distance = if start == end { even_distance } else { MIN_STEP_DISTANCE.min(even_distance) };
    // Every gap gets the minimum distance, and the remaining width is shared in proportion to time.
    let remaining_width = RIGHT - LEFT - gap_count * min_distance;

    let mut indices_by_time: Vec<_> = (0..chain.len()).collect();
    indices_by_time.sort_by_key(|&index| times[index]);
    let mut positions = vec![0; chain.len()];
    for (rank, index) in (0..).zip(indices_by_time) {
        let offset = i128::from(times[index] - start) * i128::from(remaining_width) / i128::from((end - start).max(1));
        positions[index] = LEFT + rank * min_distance + i64::try_from(offset).unwrap_or_default();
    }
    positions
}

/// A link without a time gets the time of the link before it.
fn times_in_milliseconds(chain: &[Link]) -> Vec<i64> {
    let mut time = chain.iter().find_map(|link| link.time).unwrap_or_default();
    let mut times = Vec::new();
    for link in chain {
        time = link.time.unwrap_or(time);
        times.push(time.as_millisecond());
    }
    times
}

/// Returns the lane's vertical position.
fn find_or_add_lane(lanes: &mut Vec<Lane>, kind: &'static str, name: String) -> i64 {
    if let Some(lane) = lanes.iter().find(|lane| lane.kind == kind && lane.name == name) {
        return lane.y;
    }
    let y = lanes.last().map_or(LANE_HEIGHT / 2, |lane| lane.y + LANE_HEIGHT);
    lanes.push(Lane { kind, name, y });
    y
}

impl Timeline {
    /// Returns `None` if the diagnosis has no chain of evidence.
    pub fn of(item: &FlakeDiagnosis) -> Option<Self> {
        let chain = &item.status().chain;
        let mut lanes = Vec::new();
        let mut steps = Vec::<Step>::new();
        for (link, x) in chain.iter().zip(x_positions(chain)) {
            let (kind, name) = lane_of(item, link);
            let y = find_or_add_lane(&mut lanes, kind, shorten(&name, MAX_LANE_NAME_LENGTH));
            let role = super::html::role_in_chain(item.status(), link, steps.is_empty());
            let label_fits = steps.iter().all(|step| step.label.is_empty() || (step.x - x).abs() >= LABEL_WIDTH);
            let label = if label_fits { super::wording::time_of_day(link) } else { String::new() };
            steps.push(Step { x, y, role, is_timed: link.time.is_some(), label, message: link.message.clone() });
        }
        let axis_y = lanes.last()?.y + LANE_HEIGHT / 2;
        let times = || chain.iter().filter_map(|link| link.time);
        let span = match (times().min(), times().max()) {
            (Some(first), Some(last)) => span(first, last),
            _ => String::new(),
        };
        Some(Self { lanes, steps, axis_y, span })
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
            let positions = x_positions(&chain);
            for (a, x) in positions.iter().enumerate() {
                prop_assert!((LEFT..=RIGHT).contains(x));
                for (b, other) in positions.iter().enumerate().filter(|(b, _)| *b != a) {
                    prop_assert!((x - other).abs() >= MIN_STEP_DISTANCE);
                    prop_assert!(times[a].zip(times[b]).is_none_or(|(a, b)| a >= b || x < other));
                }
            }
        }
    }
}
