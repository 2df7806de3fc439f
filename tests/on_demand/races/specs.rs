//! Races in Cluster API's own specs, on real kind and CAPD. Each run creates its own management cluster.

use super::{perturb, runs};
use harness::series::Series;
use harness::*;

fn spec(name: &str) -> Series {
    Suite::with_faults("../races/specs.yaml", &[name]).into_series()
}

/// The runs that pass take longer, and one of each is enough beside a plan that fails every time.
fn race(name: &str, with_the_fix: impl FnOnce()) {
    in_lab_with(&SUITE_PROGRAMS, || {
        let _engine = Docker::for_suite();
        spec(name).expect_race(name, runs());
        spec(name).expect_passes("without-plan", 1, "");
        with_the_fix();
    });
}

#[test]
fn race_template_applied_again() {
    let name = "template-applied-again";
    race(name, || spec("template-applied-again-fixed").expect_passes("fixed", 1, &perturb(name)));
}

/// deflake's pins take the place of the fix, which turns the collection off.
#[test]
fn race_images_collected() {
    let name = "images-collected";
    race(name, || spec(name).expect_passes("fixed", 1, &format!("{} --mode remediate", perturb(name))));
}

/// The suite is built for one release at a time, so the fix takes a second call, with `CAPI=v1.12`.
#[test]
fn race_late_status() {
    let name = "late-status";
    if e2e_setting("CAPI", "v1.9") == "v1.9" {
        return race(name, || ());
    }
    in_lab_with(&SUITE_PROGRAMS, || {
        let _engine = Docker::for_suite();
        spec(name).expect_passes("fixed", 1, &perturb(name));
    });
}
