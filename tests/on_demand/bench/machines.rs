//! How the cost of one evaluation grows with the number of Machines.

use std::time::Duration;

use serde_json::json;

use harness::*;

/// The controller evaluates every cluster once a second.
const EVALUATIONS: u32 = 20;

/// Adds Machines that are deleting and that nothing releases, each with its infrastructure machine.
fn add_stuck_machines(cluster: &Cluster, numbers: std::ops::Range<usize>) {
    for name in numbers.map(|number| format!("m{number}")) {
        let spec = json!({"clusterName": "c1", "bootstrap": {"dataSecretName": "x"}, "infrastructureRef": CURRENT.reference("DevMachine", &name)});
        for (kind, mut object) in
            [("Machine", CURRENT.object("Machine", &name, "c1", spec)), ("DevMachine", CURRENT.machine("c1", &name))]
        {
            object["metadata"]["finalizers"] = json!([CAPD_FINALIZER]);
            cluster.call("POST", &CURRENT.path(kind, ""), &object).unwrap();
            cluster.delete(&CURRENT.path(kind, &name)).unwrap();
        }
    }
}

#[test]
fn ten_times_the_machines() {
    in_lab_with(&["capi_crds"], || {
        let cluster = Cluster::api_only("main", 6443);
        CURRENT.install_crds(&cluster);
        cluster.install_crd();
        let mut stuck = CURRENT.object("Cluster", "c1", "c1", json!({"paused": false}));
        stuck["metadata"]["finalizers"] = json!(["lab.test/controller"]);
        cluster.apply(&[CURRENT.namespace_object(), stuck]);
        cluster.delete(&CURRENT.path("Cluster", "c1")).unwrap();

        let [small, large] = [0..500, 500..5000].map(|numbers| {
            add_stuck_machines(&cluster, numbers);
            let mut controller = cluster.start_controller("--mode observe");
            // One look ends once everything has been listed, and the controller began to list before it.
            cluster.deflake("diagnose").succeed();
            let before = controller.processor_time();
            std::thread::sleep(Duration::from_secs(EVALUATIONS.into()));
            let each = controller.processor_time().saturating_sub(before) / EVALUATIONS;
            controller.stop(nix::sys::signal::Signal::SIGKILL);
            each
        });
        figure("one evaluation of 500 and 5,000 deleting Machines", format!("{small:.1?} to {large:.1?}"));
        target("ten times 500 deleting Machines", large.div_duration_f64(small), "x", 11.0);
    });
}
