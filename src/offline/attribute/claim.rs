//! Which test a piece of evidence belongs to. Specs run in parallel, and each prints the names of its clusters and namespaces.

use std::collections::{BTreeMap, BTreeSet};

use super::lead::{Context, Lead};
use crate::offline::parse::Test;

/// The best first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Claim {
    Own,
    /// It is about the host or the bootstrap cluster, or nothing shows whose it is.
    Shared,
    Others,
}

/// Whether the test prints the name, alone or as the start of one of its objects' names.
pub(crate) fn mentions(test: &Test, name: &str) -> bool {
    let from = |start: &str| test.words.get(test.words.partition_point(|word| **word < *start));
    let stem = format!("{name}-");
    from(name).is_some_and(|word| **word == *name) || from(&stem).is_some_and(|word| word.starts_with(&stem))
}

/// Things that are about clusters and namespaces, sorted so that a test need not look at those that are plainly another's.
pub(super) struct Sorted<'a, T> {
    of_test: BTreeMap<usize, Vec<&'a T>>,
    open: Vec<&'a T>,
}

impl<'a, T> Sorted<'a, T> {
    pub fn for_test(&self, test: usize) -> Vec<&'a T> {
        self.of_test.get(&test).into_iter().flatten().chain(&self.open).copied().collect()
    }
}

/// Tests are given by their place in the evidence.
pub(super) struct Claims<'a> {
    /// The tests that claim each known name.
    claimants: BTreeMap<&'a str, Vec<usize>>,
    /// The known names that each test prints, those that no other prints first.
    printed: Vec<Vec<&'a str>>,
}

impl<'a> Claims<'a> {
    pub fn new(context: &'a Context<'a>, leads: &'a [Lead]) -> Self {
        let tests = &context.evidence.tests;
        let names = context.known_names.iter().chain(leads.iter().flat_map(|lead| &lead.names));
        let mut claimants: BTreeMap<&str, Vec<usize>> = names.map(|name| (name.as_str(), Vec::new())).collect();
        let known_in = |test: &Test| {
            let names: BTreeSet<_> =
                test.possible_names().filter_map(|start| Some(*claimants.get_key_value(start)?.0)).collect();
            Vec::from_iter(names)
        };
        let mut printed: Vec<_> = tests.iter().map(known_in).collect();
        for (test, names) in printed.iter().enumerate() {
            for name in names {
                claimants.entry(name).or_default().push(test);
            }
        }
        for names in &mut printed {
            names.sort_by_key(|name| claimants[name].len());
        }

        // The suite names a cluster after its spec, with a random ending. A test that prints no names has only its title.
        let silent = tests.iter().enumerate().filter(|(test, _)| printed[*test].is_empty());
        let titles: Vec<_> = silent.map(|(number, test)| (number, test.name.to_lowercase())).collect();
        for (name, tests) in claimants.iter_mut().filter(|(_, tests)| tests.is_empty()) {
            let stem = name.rsplit_once('-').map(|(stem, _)| stem).filter(|stem| stem.contains('-'));
            tests.extend(
                titles.iter().filter(|(_, title)| stem.is_some_and(|stem| title.contains(stem))).map(|(test, _)| test),
            );
        }
        Self { claimants, printed }
    }

    pub fn names_of(&self, test: usize) -> &[&'a str] {
        &self.printed[test]
    }

    /// The claimants of each of these names that has any.
    fn of<'b>(&'b self, names: &'b [String]) -> impl Iterator<Item = &'b [usize]> + Clone {
        names.iter().filter_map(|name| self.claimants.get(&**name)).map(Vec::as_slice).filter(|tests| !tests.is_empty())
    }

    pub fn sort<T, N: AsRef<[String]>>(&self, things: &'a [T], names: impl Fn(&'a T) -> N) -> Sorted<'a, T> {
        let mut sorted = Sorted { of_test: BTreeMap::new(), open: Vec::new() };
        for thing in things {
            match self.of(names(thing).as_ref()).next() {
                Some([test]) => sorted.of_test.entry(*test).or_default().push(thing),
                _ => sorted.open.push(thing),
            }
        }
        sorted
    }

    /// A test that prints names is not given what no test claims.
    pub fn on(&self, test: usize, names: &[String]) -> Claim {
        let mut claimed = self.of(names);
        match claimed.clone().next() {
            None if names.is_empty() || self.printed[test].is_empty() => Claim::Shared,
            Some([only]) if *only == test => Claim::Own,
            Some(_) if claimed.clone().all(|tests| tests.contains(&test)) => {
                if claimed.any(|tests| tests.len() == 1) {
                    Claim::Own
                } else {
                    Claim::Shared
                }
            }
            _ => Claim::Others,
        }
    }
}
