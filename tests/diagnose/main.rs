//! `deflake diagnose` and `deflake triage` on files, with no cluster.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod baseline;
mod causes;
mod console;
mod damage;
mod evidence;
#[path = "../support/faults.rs"]
#[allow(dead_code, reason = "the lab uses the rest")]
mod faults;
mod files;
mod formats;
mod gate;
mod groups;
mod history;
mod known;
mod layouts;
mod more_formats;
mod real_runs;
mod recordings;
#[path = "../support/runs.rs"]
mod runs;
mod secrets;
mod snapshots;
#[path = "../support/spec_text.rs"]
mod spec_text;
mod specs;
#[path = "../support/storage.rs"]
mod storage;
mod stored;
mod time_zones;
mod triage;
mod upstream;
mod verdicts;
