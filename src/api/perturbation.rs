//! What became of one perturbation of a plan. Reports and recordings hold these.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PerturbationResult {
    /// Its place in the plan, counted from 1.
    pub number: usize,
    /// What the plan asks for, in words.
    pub description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fired: Option<Firing>,
    /// Why it could not be applied, although its trigger came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Firing {
    /// When it first took effect, and when it last stopped.
    pub start: Timestamp,
    pub end: Timestamp,
    /// How many writes or nodes set it off.
    pub times: usize,
    /// The first of those, in words.
    pub on: String,
}

impl fmt::Display for PerturbationResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. ", self.description)?;
        match (&self.fired, &self.error) {
            (Some(Firing { start, times: 1, on, .. }), _) => write!(f, "Fired at {}, when {on}", start.strftime("%T")),
            (Some(Firing { start, times, on, .. }), _) => {
                write!(f, "Fired {times} times from {}, first when {on}", start.strftime("%T"))
            }
            (None, Some(error)) => write!(f, "It could not be applied: {error}"),
            (None, None) => f.write_str("It never fired"),
        }
    }
}
