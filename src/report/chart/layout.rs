//! Prepares the interval chart for the HTML page. The page has no script: each bar carries its times as CSS variables, and a link to a
//! failure changes the variables that say which period is shown.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{Failure, Interval, Lane, Owner, Section, State};
use crate::api::{FlakeDiagnosis, PerturbationResult};
use crate::report::answers::Answer;
use crate::report::{Report, Verdict};

/// How many times the axis shows.
const TICKS: i32 = 4;
/// A failure's period goes on after it for this fraction of its length, to show what followed.
const MARGIN_DIVISOR: i32 = 8;

pub(in crate::report) struct Layout {
    /// The whole run, and then each of the report's answers.
    pub views: Vec<View>,
    pub sections: Vec<(&'static str, Vec<Row>)>,
}

/// One period that the reader can choose. Its CSS class is `v` and its index.
pub(in crate::report) struct View {
    /// Its date or, for a failure, the time of that.
    pub caption: String,
    /// These are in seconds, counted from the start of the run.
    pub from: f64,
    pub length: f64,
    pub failed: Option<f64>,
    pub ticks: Vec<String>,
}

pub(in crate::report) struct Row {
    pub name: String,
    /// The classes of the views that show this row.
    pub views: String,
    pub bars: Vec<Bar>,
}

pub(in crate::report) struct Bar {
    pub start: f64,
    pub end: f64,
    pub class: &'static str,
    pub label: String,
    /// When it began and how long it lasted, in words.
    pub period: String,
}

impl Layout {
    /// `None` if nothing in the report has a duration.
    pub fn of(report: &Report, answers: &[Answer<'_>]) -> Option<Self> {
        let perturbations = report.coverage.iter().flat_map(|coverage| &coverage.perturbations);
        let of_deflake: Vec<_> =
            report.items.iter().filter_map(diagnosis_lane).chain(perturbations.filter_map(perturbation_lane)).collect();
        let failure_of = |answer: &Answer<'_>| {
            let test = answer.test?;
            report.chart.failures.iter().find(|failure| failure.test == test.name && Some(failure.failed) == test.time)
        };
        let failures: Vec<_> = answers.iter().map(failure_of).collect();
        let blamed: Vec<_> = answers
            .iter()
            .zip(&failures)
            .filter_map(|(answer, failure)| blamed_lanes(answer, *failure, &report.chart.lanes))
            .collect();
        let mut lanes: Vec<_> = report
            .chart
            .lanes
            .iter()
            .chain(&of_deflake)
            .chain(&blamed)
            .filter(|lane| !lane.intervals.is_empty())
            .collect();
        let intervals = || lanes.iter().flat_map(|lane| &lane.intervals);
        let start = intervals().map(|interval| interval.start).min()?;
        let end =
            intervals().map(|interval| interval.end.unwrap_or(interval.start)).max().filter(|end| *end > start)?;

        let whole_run = || View::new(start.strftime("%F UTC").to_string(), start, start, end);
        let of_failures =
            failures.iter().map(|failure| failure.map_or_else(whole_run, |failure| View::of(failure, start)));
        let views = std::iter::once(whole_run()).chain(of_failures).collect();
        // An error that the run got over is no failure, and red would say that it is.
        let has_passed = report.judgement.verdict == Verdict::Passed && answers.is_empty();

        lanes.sort_by_key(|lane| lane.intervals[0].start);
        let mut sections: BTreeMap<Section, Vec<Row>> = BTreeMap::new();
        for lane in lanes {
            let bars = lane.intervals.iter().map(|interval| Bar::new(interval, start, end, has_passed)).collect();
            let row = Row { name: lane.name.clone(), views: views_of(&lane.owner, &failures), bars };
            sections.entry(lane.section).or_default().push(row);
        }
        Some(Self { views, sections: sections.into_iter().map(|(section, rows)| (section.title(), rows)).collect() })
    }
}

/// The classes of the whole run's view, and of the answers' views for which `is_shown` has true.
pub(in crate::report) fn view_classes(is_shown: impl Iterator<Item = bool>) -> String {
    let numbers = (1..).zip(is_shown).filter_map(|(number, is_shown)| is_shown.then_some(number));
    std::iter::once(0).chain(numbers).map(|number: usize| format!("v{number}")).collect::<Vec<_>>().join(" ")
}

fn views_of(owner: &Owner, failures: &[Option<&Failure>]) -> String {
    match owner {
        Owner::AllTests => "always".into(),
        Owner::Cluster(name) => {
            view_classes(failures.iter().map(|it| it.is_none_or(|failure| failure.names.contains(name))))
        }
        Owner::Test(name) => view_classes(failures.iter().map(|it| it.is_none_or(|failure| failure.test == *name))),
    }
}

/// A lane for the object of the reason, unless it has one. The reason held from its first time until the failure.
fn blamed_lanes(answer: &Answer<'_>, failure: Option<&Failure>, lanes: &[Lane]) -> Option<Lane> {
    let (failure, item) = failure.zip(answer.diagnosis.status().evidence.first())?;
    let object = item.object_ref.as_ref()?;
    let is_its_lane = |lane: &Lane| lane.name == object.name && lane.section.kind() == Some(&object.kind);
    let intervals = vec![Interval::new(item.time?, failure.failed, State::Failing, &item.message)];
    let lane = Lane {
        section: Section::Blamed,
        name: format!("{} {}", object.kind, object.name),
        owner: Owner::Test(failure.test.clone()),
        intervals,
    };
    (!lanes.iter().any(is_its_lane)).then_some(lane)
}

/// When deflake reported the fault while the run went on, and what it did about it.
fn diagnosis_lane(diagnosis: &FlakeDiagnosis) -> Option<Lane> {
    let status = diagnosis.status();
    let mut intervals = vec![Interval::new(status.first_seen?, status.last_seen?, State::Failing, &status.summary)];
    for action in &status.remediations {
        let label = format!("{} {}: {}", action.action, action.outcome.as_str(), action.message);
        intervals.push(Interval::new(action.time, action.time, State::Action, label));
    }
    let workload_cluster = diagnosis.spec.cluster.as_ref().filter(|cluster| !cluster.namespace.is_empty());
    let owner = workload_cluster.map_or(Owner::AllTests, |cluster| Owner::Cluster(cluster.name.clone()));
    Some(Lane { section: Section::Deflake, name: diagnosis.spec.cause.clone(), owner, intervals })
}

fn perturbation_lane(result: &PerturbationResult) -> Option<Lane> {
    let fired = result.fired.as_ref()?;
    let intervals = vec![Interval::new(fired.start, fired.end, State::Action, result.to_string())];
    Some(Lane {
        section: Section::Deflake,
        name: format!("Perturbation {}", result.number),
        owner: Owner::AllTests,
        intervals,
    })
}

fn seconds(time: Timestamp, since: Timestamp) -> f64 {
    time.duration_since(since).as_secs_f64()
}

/// A section's heading is shown whenever one of its rows is.
pub(in crate::report) fn views_of_any(rows: &[Row]) -> String {
    let classes: BTreeSet<_> = rows.iter().flat_map(|row| row.views.split(' ')).collect();
    Vec::from_iter(classes).join(" ")
}

impl View {
    fn new(caption: String, run_start: Timestamp, from: Timestamp, to: Timestamp) -> Self {
        let length = to.duration_since(from).max(SignedDuration::from_secs(1));
        let tick = |number| from.saturating_add(length / TICKS * number).unwrap_or(to).strftime("%T").to_string();
        let (from, length, ticks) = (seconds(from, run_start), length.as_secs_f64(), (0..TICKS).map(tick).collect());
        Self { caption, from, length, failed: None, ticks }
    }

    fn of(failure: &Failure, run_start: Timestamp) -> Self {
        let margin = failure.failed.duration_since(failure.start) / MARGIN_DIVISOR;
        let end = failure.failed.saturating_add(margin).unwrap_or(failure.failed);
        Self {
            failed: Some(seconds(failure.failed, run_start)),
            ..Self::new(failure.failed.strftime("The test fails at %T UTC").to_string(), run_start, failure.start, end)
        }
    }
}

impl Bar {
    fn new(interval: &Interval, run_start: Timestamp, run_end: Timestamp, has_passed: bool) -> Self {
        let end = interval.end.unwrap_or(run_end);
        let began = interval.start.strftime("%T");
        let period = match end.duration_since(interval.start).as_secs() {
            ..=0 => began.to_string(),
            length => format!("{began}, {:#}", SignedDuration::from_secs(length)),
        };
        let class = match interval.state {
            State::Ready => "ready",
            State::InProgress => "busy",
            State::Failing if has_passed => "busy",
            State::Failing => "failing",
            State::Neutral => "neutral",
            State::Action => "action",
        };
        Self {
            start: seconds(interval.start, run_start),
            end: seconds(end, run_start),
            class,
            label: interval.label.clone(),
            period,
        }
    }
}

impl Section {
    /// The kind of the objects that its lanes are named after.
    fn kind(self) -> Option<&'static str> {
        match self {
            Self::Clusters => Some("Cluster"),
            Self::Machines => Some("Machine"),
            Self::Controllers => Some("Pod"),
            _ => None,
        }
    }

    fn title(self) -> &'static str {
        match self {
            Self::Specs => "Specs and their steps",
            Self::Blamed => "What the reason is about",
            Self::Moves => "Moves",
            Self::Clusters => "Clusters",
            Self::Machines => "Machines",
            Self::Nodes => "Nodes",
            Self::Controllers => "Controller Pods",
            Self::Deflake => "deflake",
        }
    }
}
