//! deflake against real etcd, API servers, kubelets and containerd. `make test` runs these.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod agent;
mod apiserver;
mod artifacts;
mod bench;
mod chart;
mod controller;
mod deletions;
mod demo;
mod dockerfile;
mod doctor;
mod e2e;
#[path = "../support/faults.rs"]
mod faults;
mod guards;
mod harmless;
mod harness;
mod image_flake;
mod oldest;
mod pages;
mod real_cainjector;
mod real_capi;
mod run;
#[path = "../support/runs.rs"]
#[allow(dead_code, reason = "tests/diagnose uses the rest")]
mod runs;
#[path = "../support/spec_text.rs"]
mod spec_text;
#[path = "../support/storage.rs"]
mod storage;
mod test_clusters;
mod trials;
mod upgrade;
mod webhooks;
