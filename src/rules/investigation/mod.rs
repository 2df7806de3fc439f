//! Finds the reason for a failed test, a stall or pasted text, the way that an engineer would. It starts at what was waited for, follows
//! the links between objects to what is stuck, and reads what is said about that. It needs no rule.
//!
//! `roots` picks where to start, `walk` follows the `edges` of the `graph`, and `clues` ties each error to the object or the process
//! that it is about. The result is typed `evidence`, from which `wording` and `signature` are made last.

mod clues;
mod cluster_api;
mod edges;
mod evidence;
mod graph;
mod roles;
mod roots;
mod signature;
mod state;
#[cfg(test)]
mod tests;
mod usual;
mod walk;
mod wording;

use jiff::Timestamp;

use self::clues::Clues;
pub(crate) use self::clues::{Logged, stopped_containers};
pub(crate) use self::evidence::{Evidence, Fact, Role};
use self::graph::Graph;
pub(crate) use self::graph::{Place, Sources};
pub(crate) use self::roles::{is_timeout, service_in};
pub(crate) use self::usual::{UsualErrors, is_usual};
use self::walk::Walk;
pub(crate) use self::wording::{sentence, with_frame, with_repeats};
use super::{RuleSet, UNDETERMINED};
use crate::api::{Link, MAX_CANDIDATES, ObjectRef};
use crate::facts::logs::{ending, template};

/// More is kept than a diagnosis shows, because a baseline may rank the first items lower.
const MAX_KEPT: usize = 32;

/// What was waited for, and when.
#[derive(Default)]
pub(crate) struct Question<'a> {
    pub failure: Option<Failure>,
    /// An object that is known to have been waited for.
    pub root: Option<(Place, ObjectRef)>,
    /// The words that may be the names of the clusters and namespaces to look in, sorted.
    pub names: Vec<&'a str>,
    /// Nothing else was going on, so if no name says where to look, every object and every error may bear on it.
    pub owns_the_run: bool,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
}

/// A test's own account of its failure.
#[derive(Clone, Debug, Default)]
pub(crate) struct Failure {
    pub test: String,
    pub message: String,
    /// The error that a call returned, if the message has one.
    pub error: Option<String>,
    /// The name of the file that has the assertion.
    pub file: Option<String>,
    pub step: Option<Link>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Investigation {
    /// The nearest to the reason comes first.
    evidence: Vec<Evidence>,
    failure: Option<Failure>,
    /// The roots, and every object that was found not to be in order.
    pub on_the_path: Vec<ObjectRef>,
    /// Whether the state of any object that was waited for is known. If not, there are only logs to go by.
    pub knows_objects: bool,
    /// The Nodes whose logs could add to the evidence.
    pub nodes: Vec<String>,
}

/// `known` is the evidence that needs no search, such as the lines of a paste.
pub(crate) fn investigate(
    question: Question<'_>,
    sources: &Sources<'_>,
    known: Vec<Evidence>,
    rules: &RuleSet,
) -> Investigation {
    let (graph, clues) = (Graph::new(sources), Clues::new(sources, &question));
    let roots = roots::find(&question, &graph, &clues);
    let stated = question.failure.as_ref().and_then(|failure| roles::stated_by(failure, roots.names_an_object));

    let mut found = Walk::new(&graph, &clues, question.end, rules).run(&roots);
    found.evidence.splice(..0, known.into_iter().chain(stated));
    found.failure = question.failure;
    found.sort();
    found.drop_repeats();
    found
}

impl Investigation {
    /// The walk finds the deepest evidence first, and that order holds among equals.
    fn sort(&mut self) {
        self.evidence.sort_by_key(|item| (item.role, item.is_in_green_runs, item.is_off_the_path, item.only_follows));
    }

    /// Each layer that passes an error on wraps it in words of its own, and each replica of a workload fails in the same way.
    fn drop_repeats(&mut self) {
        let mut kept: Vec<Evidence> = Vec::new();
        for item in std::mem::take(&mut self.evidence) {
            let repeats = |known: &Evidence| match (known.fact.error(), item.fact.error()) {
                (Some(known), Some(error)) => known.contains(ending(error)) || template(known) == template(error),
                _ => {
                    known.fact == item.fact
                        && known.object.as_ref().map(|it| &it.kind) == item.object.as_ref().map(|it| &it.kind)
                }
            };
            // What waits for the blocker says nothing that its path does not.
            let only_waits_too = item.role == Role::Waiting && kept.iter().any(|known| known.role == Role::Waiting);
            if kept.len() < MAX_KEPT && !only_waits_too && !kept.iter().any(repeats) {
                kept.push(item);
            }
        }
        self.evidence = kept;
    }

    /// Ranks the errors that green runs have too below the others, and returns how many there are.
    pub fn compare_with(&mut self, usual: &UsualErrors) -> usize {
        let lowered = self.evidence.iter_mut().map(|item| usual.lower(item)).filter(|is_lowered| *is_lowered).count();
        self.sort();
        lowered
    }

    /// The items that say what went wrong, as opposed to what came of it.
    pub fn explanations(&self) -> impl Iterator<Item = &Evidence> {
        self.evidence.iter().filter(|item| item.role.explains())
    }

    pub fn reason(&self) -> Option<&Evidence> {
        self.explanations().next()
    }

    pub fn evidence(&self) -> &[Evidence] {
        &self.evidence
    }

    /// The causes whose log patterns match the evidence, however weakly.
    pub fn candidates(&self, rules: &RuleSet) -> Vec<String> {
        let mut causes: Vec<String> = Vec::new();
        for error in self.evidence.iter().filter(|item| item.role < Role::Isolated).filter_map(|item| item.fact.error())
        {
            for cause in rules.scanner().scan_message(error).iter().filter_map(|found| found.cause()) {
                if cause != UNDETERMINED.name && !causes.iter().any(|known| known == cause) {
                    causes.push(cause.into());
                }
            }
        }
        causes.truncate(MAX_CANDIDATES);
        causes
    }

    /// Every text that came from the run.
    pub fn texts_mut(&mut self) -> Vec<&mut String> {
        let mut texts: Vec<_> = self.evidence.iter_mut().flat_map(|item| item.fact.texts_mut()).collect();
        if let Some(Failure { test, message, error, step, .. }) = &mut self.failure {
            texts.extend([test, message].into_iter().chain(error).chain(step.iter_mut().map(|step| &mut step.message)));
        }
        texts
    }
}
