//! Cluster API's own specs on real kind and CAPD. docs/testing.md has the make targets.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod audit;
mod faults;
mod flakes;
mod guide;
mod healthy;
