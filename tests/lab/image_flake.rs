//! The image flake, without deflake and in each of its modes.

use harness::image_flake::*;
use harness::*;

#[test]
fn it_happens_without_deflake_is_explained_in_observe_mode_and_prevented_in_remediate_mode() {
    in_lab(|| {
        let cluster = Cluster::start("main");
        let node = Node::start(&cluster, "node-1");
        run_the_test(&cluster, &node, || ());
        expect_the_flake(&cluster, &node);
        cluster.remove_deployment("webhook");

        observe_mode_explains_the_loss(&cluster, &node);
        let log = cluster.kubectl("logs -n deflake-system deployment/deflake-controller").succeed();
        assert_eq!(
            logged_diagnoses(&log).last().unwrap()["status"]["chain"],
            cluster.diagnoses()[0]["status"]["chain"]
        );
        assert_eq!(cluster.deflake("report --fail-on environment").output().unwrap().status.code(), Some(1));
        assert_eq!(cluster.deflake("report --fail-on product,test").output().unwrap().status.code(), Some(0));

        remediate_mode_prevents_it(&cluster, &node);
    });
}
