//! `make e2e-races`: real races of Cluster API, each of which fails under its plan, and passes without it and with its fix.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod addons;
mod classes;
mod deployments;
mod machines;
mod moves;
mod pools;
mod scripted;
mod specs;

fn runs() -> usize {
    harness::e2e_setting("RUNS", "5").parse().unwrap()
}

fn perturb(name: &str) -> String {
    format!("--perturb {}", harness::series::plan(name).display())
}
