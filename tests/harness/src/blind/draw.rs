//! Draws faults from a seed.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::{Kind, Manifests, Mutation, Phase, Site, TestSuite, actions, edits};

/// Lower seeds are for development.
pub const FIRST_FINAL_SEED: u64 = 100;

/// A phase is drawn less often the longer its specs take.
fn cost(phase: Phase) -> usize {
    match phase {
        Phase::Provisioning | Phase::AddOns | Phase::Scaling => 2,
        Phase::Upgrade | Phase::Deletion => 3,
        Phase::Move => 4,
    }
}

/// Keeps the sites with one value of the key, which is drawn evenly. An object with many fields is then no likelier than one with few.
fn narrow<K: Ord>(rng: &mut Rng, sites: &mut Vec<Site>, key: impl Fn(&Site) -> K) {
    let chosen = rng.choice(sites.iter().map(&key).collect::<BTreeSet<_>>()).unwrap();
    sites.retain(|site| key(site) == chosen);
}

/// Deals the kinds like cards, and evens out the phases, so that a short run covers both. A longer run begins with the same faults.
pub fn draw(suite: TestSuite, manifests: &Manifests, seed: u64, count: usize) -> Vec<Mutation> {
    let mut rng = Rng::with_seed(seed.wrapping_mul(4).wrapping_add(suite as u64));
    // The Chainsaw suite is itself held out, so it loses nothing by having every kind.
    let held_out = if seed >= FIRST_FINAL_SEED || suite == TestSuite::Chainsaw { &Kind::HELD_OUT[..] } else { &[] };
    let sites_of =
        |kind, marker: &str| [edits::sites(kind, manifests, marker), actions::sites(kind, suite, marker)].concat();
    let mut kinds = [&Kind::FOR_DEVELOPMENT, held_out].concat();
    kinds.retain(|kind| !sites_of(*kind, "marker").is_empty());

    let (mut deck, mut uses) = (Vec::new(), BTreeMap::<Phase, usize>::new());
    let draw_one = |number| {
        if deck.is_empty() {
            deck.clone_from(&kinds);
            rng.shuffle(&mut deck);
        }
        let kind = deck.pop().unwrap();
        // Consonants spell no word, and are valid in any name.
        let marker: String = (0..8).map(|_| char::from(*rng.choice(b"bcdfghjklmnpqrstvwxz").unwrap())).collect();
        let mut sites = sites_of(kind, &marker);
        let load = |site: &Site| (uses.get(&site.phase).unwrap_or(&0) + 1) * cost(site.phase);
        let least = sites.iter().map(load).min().unwrap();
        sites.retain(|site| load(site) == least);
        narrow(&mut rng, &mut sites, |site| site.phase);
        narrow(&mut rng, &mut sites, |site| site.part);
        narrow(&mut rng, &mut sites, |site| site.object.clone());
        let chosen = rng.choice(sites).unwrap();
        *uses.entry(chosen.phase).or_default() += 1;
        Mutation { id: format!("{seed}-{number:03}"), suite, kind, site: chosen }
    };
    (1..=count).map(draw_one).collect()
}
