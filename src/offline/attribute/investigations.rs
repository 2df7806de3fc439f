//! Gives each failed test its investigation: the names to start from, its time, and the objects and errors that are its own or shared.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use jiff::Timestamp;
use rayon::prelude::*;
use regex::Regex;

use super::moments;
use super::ownership::{ByTest, Owners, Ownership};
use super::run::{NamedError, Run};
use crate::api::{Link, ObjectRef};
use crate::facts::logs::{ErrorLog, Exit, LoggedError};
use crate::facts::{ClusterId, World, is_shared_namespace};
use crate::offline::parse::{DumpPhase, Failure, Recording, Test, TestStatus};
use crate::rules::RuleSet;
use crate::rules::investigation::{
    self, Evidence, Fact, Investigation, Logged, Place, Question, Role, Sources, UsualErrors, investigate,
    stopped_containers,
};
use crate::util::text::pattern;

/// A line of the diff that the suite prints when resourceVersions change: `"KIND/NAMESPACE/NAME": "VERSION"` after a sign.
static CHANGED_OBJECT: LazyLock<Regex> = LazyLock::new(|| pattern(r#"[-+]\s+"(\w+)/([^/"]*)/([^/"]+)":\s+"\d+""#));
const MAX_CHANGES: usize = 2;

struct Investigator<'a> {
    run: &'a Run<'a>,
    owners: &'a Owners<'a>,
    errors: ByTest<'a, NamedError<'a>>,
    of_passing_tests: UsualErrors,
    rules: &'a RuleSet,
}

/// By the index of each test that has a failure.
pub(super) fn of_failed_tests(run: &Run<'_>, owners: &Owners<'_>, rules: &RuleSet) -> BTreeMap<usize, Investigation> {
    let tests = &run.parsed.tests;
    let mut waiting: BTreeSet<_> = (0..tests.len()).filter(|index| tests[*index].failure.is_some()).collect();
    let errors = if waiting.is_empty() { Vec::new() } else { run.named_errors() };
    let errors = owners.index(&errors, |named| &named.clusters_and_namespaces);
    let mut of_passing_tests = UsualErrors::default();
    for (index, _) in tests.iter().enumerate().filter(|(_, test)| test.status == TestStatus::Passed) {
        // A passing test's own files may not have been read, and the answer must be the same either way.
        errors
            .only_of(index)
            .filter(|named| named.is_in_a_shared_log)
            .for_each(|named| of_passing_tests.add(&named.error.message, named.error.lasted()));
    }
    let investigator = Investigator { run, owners, errors, of_passing_tests, rules };

    let mut found = BTreeMap::new();
    for recording in run.parsed.recordings.iter().filter(|_| tests.iter().any(|test| test.failure.is_some())) {
        moments::at_each(recording, investigator.moments_in(recording, &waiting), |index, world, time| {
            waiting.remove(&index);
            found.extend(investigator.investigate(index, Some((world, time))).map(|it| (index, it)));
        });
    }
    found.par_extend(waiting.into_par_iter().filter_map(|index| Some((index, investigator.investigate(index, None)?))));
    found
}

impl Investigator<'_> {
    /// When each of these tests failed, if that was during the recording.
    fn moments_in(&self, recording: &Recording, tests: &BTreeSet<usize>) -> Vec<(Timestamp, usize)> {
        let changes = std::cell::LazyCell::new(|| moments::changes(recording));
        let moment = |index: &usize| {
            let test = &self.run.parsed.tests[*index];
            let printed = test.failure.as_ref()?.time.filter(|time| (recording.start..=recording.end).contains(time));
            let by_its_wait = || {
                let names = self.names_of(*index);
                let wait_in = |is_wanted: fn(&str) -> bool| {
                    moments::end_of_longest_wait(&changes, recording.end, |it| {
                        is_wanted(it) && names.binary_search(&it).is_ok()
                    })
                };
                wait_in(|namespace| !is_shared_namespace(namespace))
                    .or_else(|| wait_in(|namespace| !namespace.starts_with("kube-")))
            };
            Some((printed.or_else(by_its_wait)?, *index))
        };
        tests.iter().filter_map(moment).collect()
    }

    fn names_of(&self, index: usize) -> Vec<&str> {
        let by_title =
            self.owners.names_owned_by(index).iter().copied().filter(|name| self.run.known_names.contains(*name));
        Vec::from_iter(self.run.parsed.tests[index].possible_object_names().chain(by_title).collect::<BTreeSet<_>>())
    }

    fn investigate(&self, index: usize, recorded: Option<(&World, Timestamp)>) -> Option<Investigation> {
        let (run, test) = (self.run, &self.run.parsed.tests[index]);
        let failure = test.failure.as_ref()?;
        let (names, owns_the_run) = (self.names_of(index), test.owns_suite_output(run.parsed));
        let is_own = |cluster: &str| owns_the_run || names.binary_search(&cluster).is_ok();

        let mut sources = Sources { described: &run.parsed.described, ..Sources::default() };
        let mut known = self.changes(failure);
        if let Some((world, _)) = recorded {
            add_recorded(&mut sources, world, &is_own);
            known.extend(Vec::from(world.host_pressure));
        }
        let phases =
            [DumpPhase::DeletionTimedOut, DumpPhase::AfterSpec, DumpPhase::BeforeDeletion, DumpPhase::NotBySuite];
        let is_deleting = run.failed_in_a_deletion(failure, self.owners.names_printed_by(index));
        sources.clusters.extend(
            run.dumps(&phases[usize::from(!is_deleting)..]).filter(|(place, _)| place.as_deref().is_none_or(is_own)),
        );

        let not_of_another = |named: &&NamedError<'_>| {
            self.owners.ownership(index, &named.clusters_and_namespaces) != Ownership::OtherTest
                && (owns_the_run || !self.is_of_a_replaced_pod(&named.logged(), failure))
        };
        sources.errors.extend(self.errors.for_test(index).into_iter().filter(not_of_another).map(NamedError::logged));
        let own_cluster =
            self.owners.names_printed_by(index).iter().find(|name| run.is_cluster(name)).map(ToString::to_string);
        let shut_down = self.controllers_that_shut_down(test, failure);
        let logs = shut_down.iter().map(|log| (None, log)).chain([(own_cluster, &failure.stopped_containers)]);
        sources.errors.extend(logs.flat_map(|(place, log)| logged(&place, log)));

        let has_times = !run.parsed.clocks_differ && recorded.is_none_or(|(_, time)| Some(time) == failure.time);
        let question = Question {
            failure: Some(account_of(test, failure)),
            start: test.start.filter(|_| has_times),
            end: recorded.map(|(_, time)| time).or(failure.time.filter(|_| has_times)),
            root: None,
            names: names.clone(),
            owns_the_run,
        };
        let mut found = investigate(question, &sources, known, self.rules);
        found.compare_with(&self.of_passing_tests);
        Some(run.without_secrets(found))
    }

    /// A shared Pod that exits at once logs no time. If another ran in its namespace at the failure, it is from another test's time.
    fn is_of_a_replaced_pod(&self, Logged { place, log, error }: &Logged<'_>, failure: &Failure) -> bool {
        let Some((pod, failed)) =
            log.pod.as_ref().zip(failure.time).filter(|_| place.is_none() && error.last.is_none())
        else {
            return false;
        };
        let mut running =
            self.run.parsed.log_time_ranges.iter().filter(|log| log.cluster.is_none() && log.ran_at(failed));
        running.any(|log| log.pod.as_ref().is_some_and(|other| other.namespace == pod.namespace && other != pod))
    }

    /// The objects whose resourceVersions changed, according to the failure's own diff.
    fn changes(&self, failure: &Failure) -> Vec<Evidence> {
        let mut changed: Vec<_> =
            CHANGED_OBJECT.captures_iter(&failure.message).map(|found| found.extract().1).collect();
        changed.dedup();
        let evidence = |name @ [kind, namespace, object]: [&str; 3]| {
            let without_dump = || {
                Evidence::new(
                    Fact::Changed { writer: None },
                    Role::Stated,
                    Some(ObjectRef::new("", kind, namespace, object)),
                )
            };
            self.run.latest_writes.get(&name.map(String::from)).cloned().unwrap_or_else(without_dump)
        };
        changed.into_iter().take(MAX_CHANGES).map(evidence).collect()
    }

    /// The shared controllers that shut down during the test, and in whose namespace no other Pod was logging when it failed. The suite
    /// dumps no Pod of the management cluster, so only the logs show this.
    fn controllers_that_shut_down(&self, test: &Test, failure: &Failure) -> Vec<ErrorLog> {
        let Some((start, failed)) = test.start.zip(failure.time).filter(|_| !self.run.parsed.clocks_differ) else {
            return Vec::new();
        };
        let shared_logs = || self.run.parsed.log_time_ranges.iter().filter(|log| log.cluster.is_none());
        let logs = shared_logs().filter(|log| (start..failed).contains(&log.last)).filter_map(|stopped| {
            let (pod, line) = stopped.pod.as_ref().zip(stopped.shutdown.as_ref())?;
            let is_replaced = shared_logs().any(|log| {
                log.pod.as_ref().is_some_and(|other| other.namespace == pod.namespace)
                    && log.ran_at(failed)
                    && log.last > stopped.last
            });
            let (first, last, exit) = (Some(stopped.last), Some(stopped.last), Some(Exit::Shutdown));
            let error =
                LoggedError { line: line.line.try_into().ok()?, count: 1, first, last, exit, ..LoggedError::default() };
            (!is_replaced).then(|| ErrorLog {
                path: Some(line.path.clone()),
                pod: Some(pod.clone()),
                errors: vec![error],
                ..ErrorLog::default()
            })
        });
        logs.collect()
    }
}

fn logged<'a>(place: &Place, log: &'a ErrorLog) -> Vec<Logged<'a>> {
    log.errors.iter().map(|error| Logged { place: place.clone(), log, error: Cow::Borrowed(error) }).collect()
}

/// The first kind cluster is the one that tests share. A later one is some test's own management cluster.
pub(super) fn add_recorded<'a>(sources: &mut Sources<'a>, world: &'a World, is_own: &dyn Fn(&str) -> bool) {
    let containers = || world.docker.containers.values();
    let of_kind = containers().filter(|container| container.is_kind_control_plane());
    let first = of_kind.min_by_key(|container| container.created).map(|container| container.cluster.as_str());
    let shared = first.or_else(|| world.clusters.keys().find(|id| id.is_root()).map(ClusterId::name));
    let place_of =
        |name: &str| if Some(name) == shared { Some(None) } else { is_own(name).then(|| Some(name.to_owned())) };
    for (id, facts) in &world.clusters {
        let Some(place) = place_of(id.name()) else { continue };
        for log in facts.error_logs.values().flatten() {
            let of_log = log.cluster.as_deref().map_or(Some(place.clone()), place_of);
            sources.errors.extend(of_log.into_iter().flat_map(|place| logged(&place, log)));
        }
        sources.clusters.push((place, facts));
    }
    sources.errors.extend(stopped_containers(&world.docker, |container| place_of(&container.cluster)));
}

fn account_of(test: &Test, failure: &Failure) -> investigation::Failure {
    let file = failure.location.as_deref().and_then(|location| location.rsplit('/').next()?.split(':').next());
    investigation::Failure {
        test: test.name.clone(),
        message: failure.message.clone(),
        error: failure.error.clone(),
        file: file.map(String::from),
        step: failure.step.clone().map(|message| Link { time: failure.step_started, message, ..Link::default() }),
    }
}
