//! Which test a piece of evidence belongs to. Specs run in parallel, and each prints the names of its clusters and namespaces.
//!
//! A test is identified by its index in the run's list of tests. It owns the names that it prints, or, if it prints none, those
//! that match its title. The known names are those of the clusters and namespaces that the artifacts or the candidates mention.

use std::collections::{BTreeMap, BTreeSet};

use super::candidate::Candidate;
use super::run::Run;
use crate::offline::parse::Test;

/// Whether a piece of evidence belongs to a given test, to no test in particular, or to another test. The most relevant comes
/// first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Ownership {
    Own,
    /// It is about the host or the bootstrap cluster, or nothing shows whose it is.
    Shared,
    OtherTest,
}

/// Evidence that is indexed by test, so that a test need not look at what plainly belongs to another.
pub(super) struct ByTest<'a, T> {
    of_one_test: BTreeMap<usize, Vec<&'a T>>,
    others: Vec<&'a T>,
}

impl<'a, T> ByTest<'a, T> {
    /// The items that belong to this test and to no other.
    pub fn only_of(&self, test: usize) -> impl Iterator<Item = &'a T> {
        self.of_one_test.get(&test).into_iter().flatten().copied()
    }

    pub fn for_test(&self, test: usize) -> Vec<&'a T> {
        self.of_one_test.get(&test).into_iter().flatten().chain(&self.others).copied().collect()
    }
}

pub(super) struct Owners<'a> {
    /// The tests that own each known name.
    tests_by_name: BTreeMap<&'a str, Vec<usize>>,
    /// For each test, the known names that it prints. Those that fewer other tests print come first.
    printed: Vec<Vec<&'a str>>,
    /// For each test, the names that it alone owns.
    own: Vec<Vec<&'a str>>,
}

impl<'a> Owners<'a> {
    pub fn new(run: &'a Run<'a>, candidates: &'a [Candidate]) -> Self {
        let names =
            run.known_names.iter().chain(candidates.iter().flat_map(|candidate| &candidate.clusters_and_namespaces));
        let mut tests_by_name: BTreeMap<&str, Vec<usize>> = names.map(|name| (name.as_str(), Vec::new())).collect();
        let mut printed = Vec::new();
        for (index, test) in run.parsed.tests.iter().enumerate() {
            let known: BTreeSet<_> =
                test.possible_object_names().filter_map(|name| Some(*tests_by_name.get_key_value(name)?.0)).collect();
            for name in &known {
                tests_by_name.entry(name).or_default().push(index);
            }
            printed.push(Vec::from_iter(known));
        }
        for names in &mut printed {
            names.sort_by_key(|name| tests_by_name[name].len());
        }
        let mut owners = Self { tests_by_name, own: vec![Vec::new(); printed.len()], printed };
        owners.match_by_title(&run.parsed.tests);
        for (name, tests) in &owners.tests_by_name {
            if let [only] = tests[..] {
                owners.own[only].push(name);
            }
        }
        owners
    }

    /// The suite names a cluster after its spec, with a random suffix. For a test that prints no names, only its title can tell.
    fn match_by_title(&mut self, tests: &[Test]) {
        let without_names = tests.iter().enumerate().filter(|(index, _)| self.printed[*index].is_empty());
        let titles: Vec<_> = without_names.map(|(index, test)| (index, test.name.to_lowercase())).collect();
        for (name, owners) in &mut self.tests_by_name {
            if let Some((spec, _suffix)) = name.rsplit_once('-')
                && spec.contains('-')
                && owners.is_empty()
            {
                owners.extend(titles.iter().filter(|(_, title)| title.contains(spec)).map(|(index, _)| index));
            }
        }
    }

    pub fn names_printed_by(&self, test: usize) -> &[&'a str] {
        &self.printed[test]
    }

    pub fn names_owned_by(&self, test: usize) -> &[&'a str] {
        &self.own[test]
    }

    pub fn index<T, N: AsRef<[String]>>(
        &self,
        parsed: &'a [T],
        clusters_and_namespaces: impl Fn(&'a T) -> N,
    ) -> ByTest<'a, T> {
        let mut index = ByTest { of_one_test: BTreeMap::new(), others: Vec::new() };
        for item in parsed {
            match self.owners_of(clusters_and_namespaces(item).as_ref()).first() {
                Some([test]) => index.of_one_test.entry(*test).or_default().push(item),
                _ => index.others.push(item),
            }
        }
        index
    }

    /// Whose the evidence with these names is.
    pub fn ownership(&self, test: usize, names: &[String]) -> Ownership {
        let owners = self.owners_of(names);
        let Some(first) = owners.first() else {
            // If a spec prints its cluster's name, evidence from a cluster that no spec prints is not attributed to it.
            let is_unknown = names.is_empty() || self.printed[test].is_empty();
            return if is_unknown { Ownership::Shared } else { Ownership::OtherTest };
        };
        if **first == [test] {
            Ownership::Own
        } else if owners.iter().any(|tests| !tests.contains(&test)) {
            Ownership::OtherTest
        } else if owners.iter().any(|tests| tests.len() == 1) {
            Ownership::Own
        } else {
            Ownership::Shared
        }
    }

    /// The tests that own each of these names, leaving out the names that no test owns.
    fn owners_of(&self, names: &[String]) -> Vec<&[usize]> {
        let owners = names.iter().filter_map(|name| self.tests_by_name.get(name.as_str()));
        owners.map(Vec::as_slice).filter(|tests| !tests.is_empty()).collect()
    }
}
