//! Cluster API's own specs on real kind and CAPD. `make test` runs `install`, and docs/e2e.md has the targets for the rest.

mod audit;
mod faults;
mod flakes;
mod healthy;
mod install;
