//! The guards in a move by the real clusterctl. `make test-capi` has more, on other releases.

use harness::moves::destroy_a_machine_unless_deflake_stops_it;
use harness::*;

#[test]
fn a_provider_that_ignores_the_pause_destroys_a_machine_unless_deflake_stops_it() {
    in_lab_with(&["e2e/moves"], || destroy_a_machine_unless_deflake_stops_it(V1_9));
}
