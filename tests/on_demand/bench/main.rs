//! deflake's cost, each beside its floor. `make bench` runs these one at a time, on the release build.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod diagnose;
mod job;
mod live;
mod machines;
mod peers;
