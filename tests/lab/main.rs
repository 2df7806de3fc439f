//! deflake against real etcd, API servers, kubelets and containerd. `make test` runs these.
//!
//! The tests start in the order of their names. A long one near the end would leave the machine idle while it finishes.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod agent;
mod apiserver;
mod artifacts;
mod blind_draws;
mod capd;
mod certificates;
mod chart;
mod controller;
mod deletions;
mod doctor;
mod guards;
mod harmless;
mod image_flake;
mod perturb;
mod real_clusterctl;
mod run;
mod test_clusters;
mod webhooks;
