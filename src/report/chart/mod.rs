//! The interval chart of a whole run. A lane is one row: a spec, an object or a Pod. Its intervals are the states that it went through.

mod layout;
mod objects;

use jiff::Timestamp;

pub(super) use self::layout::{Layout, view_classes, views_of_any};
pub(crate) use self::objects::ObjectLanes;

#[derive(Clone, Debug, Default)]
pub(crate) struct Chart {
    pub lanes: Vec<Lane>,
    pub failures: Vec<Failure>,
}

/// A failed test, to which the reader can narrow the chart.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub test: String,
    /// The test's clusters and namespaces.
    pub names: Vec<String>,
    pub start: Timestamp,
    pub failed: Timestamp,
}

#[derive(Clone, Debug)]
pub(crate) struct Lane {
    pub section: Section,
    pub name: String,
    pub owner: Owner,
    pub intervals: Vec<Interval>,
}

/// The groups of lanes, from the top of the chart down.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Section {
    Specs,
    Blamed,
    Moves,
    Clusters,
    Machines,
    Nodes,
    Controllers,
    Deflake,
}

/// Decides for which failures a lane is shown.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Owner {
    AllTests,
    Cluster(String),
    Test(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Interval {
    pub start: Timestamp,
    /// `None` if it is not known to have ended. An event that takes no time ends when it starts.
    pub end: Option<Timestamp>,
    pub state: State,
    pub label: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    Ready,
    InProgress,
    Failing,
    /// Paused, deleting, or of unknown health.
    Neutral,
    /// Something that deflake did.
    Action,
}

impl Interval {
    pub fn new(start: Timestamp, end: Timestamp, state: State, label: impl Into<String>) -> Self {
        Self { start, end: Some(end.max(start)), state, label: label.into() }
    }
}

impl Chart {
    /// Every text that quotes the run.
    pub fn texts_mut(&mut self) -> Vec<&mut String> {
        let mut texts: Vec<_> = self.failures.iter_mut().map(|failure| &mut failure.test).collect();
        for Lane { name, owner, intervals, .. } in &mut self.lanes {
            texts.push(name);
            if let Owner::Test(test) = owner {
                texts.push(test);
            }
            texts.extend(intervals.iter_mut().map(|interval| &mut interval.label));
        }
        texts
    }
}
