//! Runs a command many times: `deflake repeat` to count its failures, and `deflake reproduce` to find a plan that brings one about.
//!
//! Each run is a `deflake run` in a process and a folder of its own, which is then diagnosed like any finished run.

mod batches;
mod candidates;
mod order;
mod outlasting;
mod repeat;
mod reproduce;
mod runner;
mod search;
mod steps;
mod suspects;
mod target;
#[cfg(test)]
mod tests;
mod trial;

pub(crate) use self::repeat::repeat;
pub(crate) use self::reproduce::{Request, Shard, reproduce};
pub(crate) use self::runner::Runner;
pub(crate) use self::target::Target;

/// Why a series ends before it has its answer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Stop {
    #[error("a signal stopped it")]
    Interrupted,
    #[error("the budget has no room for another run")]
    OutOfTime,
    #[error("{0}")]
    Error(String),
}
