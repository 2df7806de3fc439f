//! `make e2e-guide`: the commands that docs/in-ci.md gives for scripts, on real kind with the real clusterctl.

use std::path::Path;

use harness::*;

/// The suite finds the providers installed, and goes straight on to its spec, which then meets their webhooks.
#[test]
fn a_spec_passes_right_after_the_waits() {
    in_lab_with(&[&SUITE_PROGRAMS[..], &["e2e/moves"]].concat(), || {
        let _engine = Docker::for_suite();
        let (deflake, clusterctl) = (Path::new(&*DEFLAKE).parent().unwrap(), cache("capi/v1.9"));
        // The suite's configuration has clusterctl read the releases from a folder.
        let script = format!(
            r#"export PATH='{}:{}':$PATH XDG_CONFIG_HOME=$RUN/config CLUSTERCTL_DISABLE_VERSIONCHECK=true
            install -D "$RUN/repository/clusterctl-config.yaml" "$XDG_CONFIG_HOME/cluster-api/clusterctl.yaml"
            deflake wait apiserver --timeout 60s
            clusterctl init --infrastructure docker && deflake wait webhooks"#,
            deflake.display(),
            clusterctl.display()
        );
        assert!(Suite::matching("quick-start").script("after-kind", &script).start(Protection::Run("")).passes());
    });
}
