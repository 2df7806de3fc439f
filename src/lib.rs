//! deflake prevents, repairs and explains flakes in Cluster API end-to-end tests.
//!
//! Its interface is the command line, the `FlakeDiagnosis` CRD and the Helm chart. This library exports only what the binary needs.

mod api;
mod cli;
mod cluster;
mod controller;
mod facts;
#[cfg(any(test, feature = "fuzz"))]
mod fuzz;
mod guards;
mod node;
mod offline;
mod plan;
mod report;
mod rules;
mod series;
#[cfg(test)]
mod testing;
mod util;

pub use cli::main;
#[cfg(feature = "fuzz")]
pub use fuzz::exercise;
