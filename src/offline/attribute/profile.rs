//! What is kept of a run, beside its report, to compare it with other runs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;

use jiff::SignedDuration;

use super::run::Run;
use crate::api::{Link, LogRef};
use crate::facts::logs::mask;
use crate::offline::parse::{DumpedObject, LogEventKind, Mentions, Test, TestStatus, Version};

use crate::rules::investigation::{Investigation, UsualErrors};
use crate::rules::{Finding, causes_faults_on_purpose};

/// What is usual in green runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Baseline {
    pub(super) runs: usize,
    pub(super) errors: UsualErrors,
    /// For each step with its names masked, the longest that it took in each test.
    steps: HashMap<String, HashMap<String, SignedDuration>>,
    versions: BTreeMap<String, BTreeSet<String>>,
}

/// What a comparison needs to know of the first failed test that a diagnosis explains.
#[derive(Debug)]
pub(crate) struct FailureDetails {
    pub(super) test: String,
    pub investigation: Investigation,
    /// The finding before the investigation was put into it.
    pub(super) unexplained: Finding,
    /// The steps up to the failure, with how long each took.
    pub(super) steps: Vec<(Link, SignedDuration)>,
    pub(super) versions: Vec<(Version, LogRef)>,
}

impl FailureDetails {
    pub(super) fn new(unexplained: Finding, investigation: Investigation) -> Self {
        Self { test: String::new(), investigation, unexplained, steps: Vec::new(), versions: Vec::new() }
    }

    /// Every text that a comparison can add to a report, beside those of the investigation.
    pub(super) fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let Finding { summary, signature, evidence, .. } = &mut self.unexplained;
        let of_finding = evidence.iter_mut().map(|item| &mut item.message).chain([summary, signature]);

        let steps = self.steps.iter_mut().map(|(step, _)| &mut step.message);
        of_finding.chain(steps).chain(self.versions.iter_mut().map(|(used, _)| &mut used.version))
    }
}

/// A version that the run used, with the line that shows it and the names that show which test it belongs to.
pub(super) struct UsedVersion {
    pub version: Version,
    pub log: LogRef,
    pub clusters_and_namespaces: Vec<String>,
}

pub(super) fn used_versions(run: &Run<'_>, objects: &[DumpedObject]) -> Vec<UsedVersion> {
    let logged = run.parsed.log_events.iter().filter_map(|event| match &event.kind {
        LogEventKind::Installed(version) => Some((version, &event.source, event.line)),
        _ => None,
    });
    let dumped =
        objects.iter().flat_map(|object| object.versions.iter().map(|version| (version, &object.source, object.line)));
    let mut versions = BTreeMap::new();
    for (version, source, line) in logged.chain(dumped) {
        let names = run.clusters_and_namespaces(&Mentions::default(), &source.parsed_path);
        versions.entry((version, names)).or_insert_with(|| source.at(line));
    }
    let used = |((version, clusters_and_namespaces), log): ((&Version, _), _)| UsedVersion {
        version: version.clone(),
        log,
        clusters_and_namespaces,
    };
    versions.into_iter().map(used).collect()
}

pub(super) fn steps_until_the_failure(test: &Test) -> Vec<(Link, SignedDuration)> {
    let failed = test.failure.as_ref().and_then(|failure| failure.time);
    // The clean-up can begin within the millisecond in which the test failed.
    let steps = test.steps_with_ends().filter(|(step, _)| failed.is_none_or(|failed| step.start < failed));
    let link = |text: &String, start| Link { time: Some(start), message: text.clone(), ..Link::default() };
    steps.map(|(step, end)| (link(&step.text, step.start), end.duration_since(step.start))).collect()
}

fn keep_longest<K: Eq + Hash>(longest: &mut HashMap<K, SignedDuration>, key: K, lasted: SignedDuration) {
    longest.entry(key).and_modify(|known| *known = lasted.max(*known)).or_insert(lasted);
}

impl Baseline {
    /// Takes the run for a green one.
    pub(super) fn of(run: &Run<'_>, versions: &[UsedVersion]) -> Self {
        let mut baseline = Self { runs: 1, ..Self::default() };
        // Some specs break their clusters on purpose. Their errors are not usual in any other spec.
        let is_usual = |names: &[String]| !names.iter().any(|name| causes_faults_on_purpose(name));
        for named in run.named_errors().iter().filter(|it| is_usual(&it.clusters_and_namespaces)) {
            baseline.errors.add(&named.error.message, named.error.lasted());
        }
        for test in run.parsed.tests.iter().filter(|test| test.status == TestStatus::Passed) {
            for (step, took) in steps_until_the_failure(test) {
                keep_longest(baseline.steps.entry(mask(&step.message)).or_default(), test.name.clone(), took);
            }
        }
        for UsedVersion { version: Version { component, version }, .. } in versions {
            baseline.versions.entry(component.clone()).or_default().insert(version.clone());
        }
        baseline
    }

    pub fn is_empty(&self) -> bool {
        self.runs == 0
    }

    pub fn merge(&mut self, other: Self) {
        self.runs += other.runs;
        self.errors.merge(other.errors);
        for (step, by_test) in other.steps {
            let known = self.steps.entry(step).or_default();
            for (test, took) in by_test {
                keep_longest(known, test, took);
            }
        }
        for (component, versions) in other.versions {
            self.versions.entry(component).or_default().extend(versions);
        }
    }

    /// The longest that this step took in this test or, if no green run has the test, in any other.
    pub(super) fn longest_step(&self, test: &str, step: &str) -> Option<SignedDuration> {
        let by_test = self.steps.get(&mask(step))?;
        by_test.get(test).or_else(|| by_test.values().max()).copied()
    }

    pub(super) fn versions_of(&self, component: &str) -> Option<&BTreeSet<String>> {
        self.versions.get(component)
    }
}
