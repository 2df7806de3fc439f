//! Investigates a log, a dump or a paste, where no test results say what failed or when.

use jiff::{SignedDuration, Timestamp};

use super::run::{NamedError, Run};
use crate::api::Link;
use crate::facts::logs::LoggedError;
use crate::offline::parse::DumpPhase;
use crate::rules::investigation::{Evidence, Fact, Investigation, Question, Role, Sources, investigate, is_usual};
use crate::rules::{RuleSet, causes_faults_on_purpose};

/// Healthy clusters log many errors for a while. One in a file that the user did not name must have lasted this long, to the file's end.
const PERSISTENT: SignedDuration = SignedDuration::from_mins(2);
const MIN_REPEATS: usize = 5;

pub(super) struct WholeRun {
    pub found: Investigation,
    /// The last command that a job ran.
    pub step: Option<Link>,
    /// The evidence shows a failure by itself, so the input must not be reported as clean.
    pub shows_a_failure: bool,
}

pub(super) fn investigate_all(run: &Run<'_>, rules: &RuleSet) -> WholeRun {
    let parsed = run.parsed;
    // A job that passed also prints errors, and a script that lists leftover containers has said why it fails.
    let outputs = parsed.command_outputs.iter().filter(|it| it.is_pasted || parsed.failed_outside_tests());
    let outputs: Vec<_> = outputs.filter(|_| parsed.leftover_containers.is_empty()).collect();
    let as_evidence = |line: &Link| {
        let role = match () {
            () if is_usual(&line.message) => Role::Usual,
            () if parsed.described.is_empty() => Role::Stated,
            // It is one of the description's own lines, whose object says whether it still holds.
            () => Role::Isolated,
        };
        Evidence { source: line.log.clone(), ..Evidence::new(Fact::Error(line.message.clone()), role, None) }
    };
    let printed: Vec<_> = outputs.iter().flat_map(|output| &output.decisive_lines).map(as_evidence).collect();

    let errors = run.named_errors();
    let phases = [DumpPhase::NotBySuite, DumpPhase::AfterSpec, DumpPhase::BeforeDeletion, DumpPhase::DeletionTimedOut];
    let sources = Sources {
        clusters: run.dumps(&phases).collect(),
        described: &parsed.described,
        errors: errors.iter().map(NamedError::logged).collect(),
    };
    let end = Some(run.end).filter(|end| *end != Timestamp::UNIX_EPOCH);
    let found = investigate(Question { owns_the_run: true, end, ..Question::default() }, &sources, printed, rules);

    // The suite dumps its objects whether or not anything is wrong with them, whereas a person has a reason to.
    let is_dumped_by_hand = run.facts.keys().all(|phase| *phase == DumpPhase::NotBySuite);
    let is_decisive = |item: &Evidence| match &item.fact {
        _ if item.role == Role::Stated => true,
        Fact::Unready(_) if !parsed.described.is_empty() => true,
        Fact::Unready(_) | Fact::Crash(_) => is_dumped_by_hand && item.role.explains(),
        _ => false,
    };
    let has_lasting_error = parsed.error_logs.iter().any(|file| {
        let is_on_purpose = |error: &LoggedError| {
            file.log.cluster.iter().chain(&error.namespace).any(|it| causes_faults_on_purpose(it))
        };
        let lasts = |error: &LoggedError| file.source.named_by_user || (is_persistent(error) && !is_on_purpose(error));
        file.log.errors.iter().any(|error| error.ends_the_log && lasts(error) && !is_usual(&error.message))
    });
    let shows_a_failure = found.evidence().iter().any(|item| has_lasting_error || is_decisive(item));
    WholeRun {
        found: run.without_secrets(found),
        step: outputs.iter().find_map(|output| output.last_step.clone()),
        shows_a_failure,
    }
}

/// Kubernetes' own components log an error for every request that times out, so only an exit or an object's error counts.
fn is_persistent(error: &LoggedError) -> bool {
    (error.exit.is_some() || error.object.is_some()) && error.lasted() >= PERSISTENT && error.count >= MIN_REPEATS
}
