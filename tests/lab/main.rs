//! deflake against real etcd, API servers, kubelets and containerd. `make test` runs these.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod agent;
mod apiserver;
mod artifacts;
mod blind_draws;
mod chart;
mod controller;
mod deletions;
mod doctor;
mod guards;
mod harmless;
mod image_flake;
mod perturb;
mod readme_install;
mod real_clusterctl;
mod run;
mod test_clusters;
mod webhooks;
