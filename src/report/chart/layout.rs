//! Prepares the interval chart for the HTML page. The page has no script: each bar carries its times as CSS variables, and choosing a
//! failure changes the variables that say which period is shown.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{Failure, Interval, Lane, Owner, Section, State};
use crate::api::{FlakeDiagnosis, PerturbationResult};
use crate::report::Report;

/// How many times the axis shows.
const TICKS: i32 = 4;
/// A failure's period goes on after it for this fraction of its length, to show what followed.
const MARGIN_DIVISOR: i32 = 8;

pub(in crate::report) struct Layout {
    /// The whole run, and then each failure.
    pub views: Vec<View>,
    pub sections: Vec<(&'static str, Vec<Row>)>,
}

/// One period that the reader can choose. Its CSS class is `v` and its index.
pub(in crate::report) struct View {
    pub title: String,
    /// The name of the diagnosis that explains the failure.
    pub diagnosis: String,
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
    pub fn of(report: &Report) -> Option<Self> {
        let perturbations = report.coverage.iter().flat_map(|coverage| &coverage.perturbations);
        let of_deflake: Vec<_> = report.items.iter().filter_map(diagnosis_lane).chain(perturbations.filter_map(perturbation_lane)).collect();
        let mut lanes: Vec<_> =
            report.chart.lanes.iter().chain(&of_deflake).filter(|lane| !lane.intervals.is_empty()).collect();
        let intervals = || lanes.iter().flat_map(|lane| &lane.intervals);
        let start = intervals().map(|interval| interval.start).min()?;
        let end =
            intervals().map(|interval| interval.end.unwrap_or(interval.start)).max().filter(|end| *end > start)?;

        let failures = &report.chart.failures;
        let whole_run = View::new(format!("The whole run, {}", start.strftime("%F UTC")), start, start, end);
        let views = std::iter::once(whole_run).chain(failures.iter().map(|failure| View::of(failure, start))).collect();

        lanes.sort_by_key(|lane| lane.intervals[0].start);
        let mut sections: BTreeMap<Section, Vec<Row>> = BTreeMap::new();
        for lane in lanes {
            let bars = lane.intervals.iter().map(|interval| Bar::new(interval, start, end)).collect();
            let row = Row { name: lane.name.clone(), views: view_classes(&lane.owner, failures), bars };
            sections.entry(lane.section).or_default().push(row);
        }
        Some(Self { views, sections: sections.into_iter().map(|(section, rows)| (section.title(), rows)).collect() })
    }

    /// The classes of the views that show this diagnosis.
    pub fn views_of(&self, diagnosis: &FlakeDiagnosis) -> String {
        classes(self.views.iter().skip(1).map(|view| view.diagnosis == diagnosis.name()))
    }
}

/// `is_shown` has a value for each failure.
fn classes(is_shown: impl Iterator<Item = bool>) -> String {
    let numbers = (1..).zip(is_shown).filter_map(|(number, is_shown)| is_shown.then_some(number));
    std::iter::once(0).chain(numbers).map(|number: usize| format!("v{number}")).collect::<Vec<_>>().join(" ")
}

fn view_classes(owner: &Owner, failures: &[Failure]) -> String {
    match owner {
        Owner::AllTests => "always".into(),
        Owner::Cluster(name) => classes(failures.iter().map(|failure| failure.names.contains(name))),
        Owner::Test(name) => classes(failures.iter().map(|failure| failure.test == *name)),
    }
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
    Some(Lane { section: Section::Deflake, name: format!("Perturbation {}", result.number), owner: Owner::AllTests, intervals })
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
    fn new(title: String, run_start: Timestamp, from: Timestamp, to: Timestamp) -> Self {
        let length = to.duration_since(from).max(SignedDuration::from_secs(1));
        let tick = |number| from.saturating_add(length / TICKS * number).unwrap_or(to).strftime("%T").to_string();
        let (from, length, ticks) = (seconds(from, run_start), length.as_secs_f64(), (0..TICKS).map(tick).collect());
        Self { title, diagnosis: String::new(), from, length, failed: None, ticks }
    }

    fn of(failure: &Failure, run_start: Timestamp) -> Self {
        let margin = failure.failed.duration_since(failure.start) / MARGIN_DIVISOR;
        let end = failure.failed.saturating_add(margin).unwrap_or(failure.failed);
        Self {
            diagnosis: failure.diagnosis.clone(),
            failed: Some(seconds(failure.failed, run_start)),
            ..Self::new(failure.test.clone(), run_start, failure.start, end)
        }
    }
}

impl Bar {
    fn new(interval: &Interval, run_start: Timestamp, run_end: Timestamp) -> Self {
        let end = interval.end.unwrap_or(run_end);
        let began = interval.start.strftime("%T");
        let period = match end.duration_since(interval.start).as_secs() {
            ..=0 => began.to_string(),
            length => format!("{began}, {:#}", SignedDuration::from_secs(length)),
        };
        let class = match interval.state {
            State::Ready => "ready",
            State::InProgress => "busy",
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
    fn title(self) -> &'static str {
        match self {
            Self::Specs => "Specs and their steps",
            Self::Moves => "Moves",
            Self::Clusters => "Clusters",
            Self::Machines => "Machines",
            Self::Nodes => "Nodes",
            Self::Controllers => "Controller Pods",
            Self::Deflake => "deflake",
        }
    }
}
