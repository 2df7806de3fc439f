//! Flake rates with and without deflake, and deflake under faults. `make trials` runs these on the release build.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod capi;
mod faults;
mod node;

use harness::{e2e_setting, figure};

fn trials() -> usize {
    e2e_setting("RUNS", "20").parse().unwrap()
}

/// Runs both arms. `fails` is given whether deflake is there, and gives the outcome of each trial.
fn compare(flake: &str, mut fails: impl FnMut(bool) -> Vec<bool>) {
    let [without, with] = [false, true].map(|protected| {
        let outcomes = fails(protected);
        assert_eq!(outcomes.len(), trials());
        outcomes.into_iter().filter(|failed| *failed).count()
    });
    figure(flake, format!("{without} of {} fail without deflake, {with} with", trials()));
    assert!(without > 0 && with == 0);
}
