//! deflake prevents, repairs and explains flakes in Cluster API end-to-end tests.
//!
//! Its interface is the command line, the `FlakeDiagnosis` CRD and the Helm chart. This library exports only what the binary needs.

mod admin;
mod admission;
mod agent;
mod api;
mod artifacts;
mod cli;
mod cluster;
mod controller;
mod diagnosis;
mod digest;
mod docker;
mod facts;
#[cfg(any(test, feature = "fuzz"))]
mod fuzz;
mod gather;
mod guards;
mod node;
mod output;
mod policy;
mod postmortem;
mod probe;
mod publish;
mod remedy;
mod report;
mod rules;
mod run;
mod storage;
mod tasks;
#[cfg(test)]
mod testing;
mod text;
mod tls;
mod triage;
mod wait;

pub use cli::main;
#[cfg(feature = "fuzz")]
pub use fuzz::exercise;
