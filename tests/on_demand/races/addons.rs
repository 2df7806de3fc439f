//! A race between two workers of the `ClusterResourceSet` controller.

use super::scripted::{Race, cluster};
use harness::series::Series;
use harness::*;

/// The script makes the add-ons itself, because each waits for the one before it.
const LOST_BINDING_ENTRY: Race = Race {
    name: "lost-binding-entry",
    broken: V1_4,
    fixed: V1_9,
    test: |management, release| Series::of_script("addons", management, &cluster(management, release)),
};

#[test]
fn race_lost_binding_entry() {
    LOST_BINDING_ENTRY.expect_to_be_real();
}

#[test]
fn search_lost_binding_entry() {
    LOST_BINDING_ENTRY.expect_to_be_found();
}
