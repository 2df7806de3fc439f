//! `make e2e-races`: real races of Cluster API, each of which fails under its plan, and passes without it and with its fix.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod addons;
mod cloud_node;
mod machine_pool;
mod moves;
mod short_lived_machine;
mod specs;
mod volume_timeout;
mod workers;

/// clusterctl and the core controller, of each release.
const PROGRAMS: [&str; 2] = ["move_programs", "e2e/moves"];

fn runs() -> usize {
    harness::e2e_setting("RUNS", "5").parse().unwrap()
}

fn perturb(name: &str) -> String {
    format!("--perturb {}", harness::series::plan(name).display())
}
