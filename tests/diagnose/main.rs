//! `deflake diagnose` and `deflake triage` on files, with no cluster.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod answers;
mod baseline;
mod blind;
mod causes;
mod console;
mod damage;
mod evidence;
mod files;
mod formats;
mod gate;
mod github;
mod groups;
mod history;
mod inspect;
mod known;
mod layouts;
mod more_formats;
mod reading_less;
mod real_runs;
mod reasons;
mod recordings;
mod scores;
mod secrets;
mod snapshots;
mod specs;
mod stored;
mod strays;
mod time_zones;
mod triage;
mod upstream;
mod verdicts;
