//! What the blind benchmark draws from Cluster API's real manifests.

use std::collections::BTreeSet;

use harness::blind::*;
use harness::*;

#[test]
fn a_seed_draws_the_faults_that_were_recorded_and_only_a_final_seed_has_the_held_out_kinds() {
    in_lab_with(&["e2e/suite"], || {
        let manifests = Manifests::load(TestSuite::ClusterApi, &cache(""));
        let draw = |seed, count| draw(TestSuite::ClusterApi, &manifests, seed, count);
        let mut recorded = each_recorded_lab(LabFolder::mutations);
        recorded.retain(|lab| lab[0].suite == TestSuite::ClusterApi);
        assert!(!recorded.is_empty());
        for mutations in recorded {
            let seed = mutations[0].id.split('-').next().unwrap().parse().unwrap();
            assert_eq!(draw(seed, mutations.len()), mutations);
        }

        let kinds = |mutations: &[Mutation]| mutations.iter().map(|mutation| mutation.kind).collect::<BTreeSet<_>>();
        let (development, last) = (draw(FIRST_FINAL_SEED - 1, 28), draw(FIRST_FINAL_SEED, 17));
        assert_eq!(kinds(&development), Kind::FOR_DEVELOPMENT.into());
        assert_eq!(&kinds(&last) - &kinds(&development), Kind::HELD_OUT.into());
        assert_eq!(development.iter().map(|mutation| mutation.site.phase).collect::<BTreeSet<_>>().len(), 6);
    });
}
