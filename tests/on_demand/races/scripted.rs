//! What the races share that a script in tests/races shows. They have the real core controller, a stand-in for the infrastructure
//! provider, and no other provider.

use serde_json::{Value, json};

use super::{perturb, runs};
use harness::series::Series;
use harness::*;

/// clusterctl and the core controller, of each release.
pub const PROGRAMS: [&str; 2] = ["move_programs", "e2e/moves"];
/// What a script replaces with its run's name for the namespace and the Cluster.
pub const NAME: &str = "@NAME@";

pub struct Race {
    /// The name of its plan.
    pub name: &'static str,
    pub broken: Release,
    pub fixed: Release,
    /// Makes the test for a cluster of this release, whose namespace is `NAME`.
    pub test: fn(&mut Management, Release) -> Series,
}

impl Race {
    /// The programs run until the lab ends.
    fn series(&self, release: Release, port: u16) -> Series {
        // The plans and the scripts name CAPD's older kinds.
        let release = Release { provider: "Docker", ..release };
        let mut management = Management::with_controllers(&format!("main-{port}"), port, release, None, 1);
        (self.test)(&mut management, Release { namespace: NAME, ..release })
    }

    pub fn expect_to_be_real(&self) {
        in_lab_with(&PROGRAMS, || {
            let series = self.series(self.broken, 6443);
            series.expect_race(self.name, runs());
            series.expect_passes("without-plan", runs(), "");
            self.series(self.fixed, 6444).expect_passes("fixed", runs(), &perturb(self.name));
        });
    }

    pub fn expect_to_be_found(&self) {
        in_lab_with(&PROGRAMS, || assert!(self.series(self.broken, 6443).search_finds(self.name)));
    }

    /// For a race that the search does not find every time. A miss is printed, and only an error of the search fails the test.
    pub fn score_the_search(&self) {
        in_lab_with(&PROGRAMS, || _ = self.series(self.broken, 6443).search_finds(self.name));
    }
}

/// A Cluster whose API server is the management cluster's own. It has a Machine of the control plane, without which the controller
/// drains and deletes no Node.
pub fn cluster(management: &Management, release: Release) -> Vec<Value> {
    management.cluster_template(release, NAME, &management.cluster, |_| ())
}

/// The spec of a Machine that needs no bootstrap provider.
pub fn machine_spec(release: Release, infrastructure: &str, name: &str) -> Value {
    json!({
        "clusterName": NAME,
        "bootstrap": {"dataSecretName": "none"},
        "infrastructureRef": release.reference(infrastructure, name),
    })
}
