//! `make e2e-flakes`: each flake of tests/e2e/flakes.yaml fails the real self-hosted spec, unless deflake prevents or repairs it.

use serde_json::json;

use harness::*;

/// Runs the flake's spec to its end, and checks that the flake was provoked and how the spec ended.
fn run_flake(name: &str, protection: Protection<'_>, should_pass: bool) -> SuiteRun {
    let _engine = Docker::for_suite();
    let mut run = Suite::with_faults("flakes.yaml", &[name]).start(protection);
    let passed = run.passes();
    if !matches!(protection, Protection::None) {
        println!("\n{}", run.live_file("report.txt"));
    }
    let flake = harness::faults::read_table("flakes.yaml").into_iter().find(|flake| flake.name == name).unwrap();
    assert!(flake.injection(&logs()).injected);
    assert_eq!(passed, should_pass);
    run
}

#[test]
fn image_gc_fails_the_spec_in_observe_mode() {
    in_lab_with(&SUITE_PROGRAMS, || {
        let run = run_flake("image-gc", Protection::Run("--mode observe"), false);
        for report in [run.live_report(), run.diagnose_suite_artifacts()] {
            let diagnosis = &items(&report)[0];
            assert_eq!(diagnosis["spec"]["cause"], "ImageGarbageCollected");
            let told = chain(diagnosis).join("\n");
            for image in
                ["cert-manager-controller", "cert-manager-cainjector", "cluster-api-controller", "capd-manager"]
            {
                assert!(told.contains(image), "{told}");
            }
            assert_eq!(report["coverage"]["gaps"], json!([]));
        }
    });
}

#[test]
fn image_gc_is_prevented_in_remediate_mode() {
    in_lab_with(&SUITE_PROGRAMS, || {
        let run = run_flake("image-gc", Protection::Run(""), true);
        let report = run.live_report();
        assert_eq!(causes_in(&report), [""; 0]);
        assert_eq!(report["coverage"]["gaps"], json!([]));
        assert!(report["coverage"]["prevented"][0].to_string().contains("kept 6 pinned images"), "{report}");
    });
}

#[test]
fn a_late_ca_injection_fails_the_move_without_deflake() {
    in_lab_with(&SUITE_PROGRAMS, || {
        let run = run_flake("late-ca-injection", Protection::None, false);
        let report = run.diagnose();
        let failure = text(&report["tests"][0]["failure"]);
        assert!(failure.contains("Failed to run clusterctl move"), "{failure}");
        assert!(run.process.log().contains("x509: certificate signed by unknown authority"));
        assert_eq!(causes_in(&report)[0], "WebhookCertMismatch");
    });
}

#[test]
fn a_late_ca_injection_is_repaired_during_the_move() {
    in_lab_with(&SUITE_PROGRAMS, || {
        let report = run_flake("late-ca-injection", Protection::Run(""), true).live_report();
        // One for each provider.
        assert_eq!(causes_in(&report), ["WebhookCertMismatch"; 4]);
        assert!(items(&report).iter().all(is_repaired));
    });
}
