//! Decides whether two failures are the same. They are if they have the same cause and the same signature.
//!
//! A known cause needs a signature only where one name covers unrelated faults. An undetermined failure gets the item of its evidence
//! that says most about its reason, with names and numbers masked, or else its own message and place. Users keep the resulting IDs in
//! their known-failures files, so a change here that gives a failure another ID needs a new `ID_PREFIX`.

use std::sync::LazyLock;

use regex::Regex;

use super::artifact_path::is_shared_namespace;
use super::masking::mask;
use crate::api::{
    ASSERTION_ANNOTATION, EvidenceItem, EvidenceKind, FlakeDiagnosis, Link, Origin, SIGNATURE_ANNOTATION, Status,
    TEST_KIND,
};
use crate::facts::find_lost_lease_line;
use crate::facts::logs::status_code;
use crate::rules::evidence::{is_connection_error, is_exit_without_a_reason, split_frame, split_repeats};
use crate::rules::is_defect;
use crate::util::digest::sha256_hex;
use crate::util::text::{pattern, shorten};

const MAX_LENGTH: usize = 300;
/// Names the way in which signatures are made, so that an ID that was made in another way can be told apart.
pub(super) const ID_PREFIX: &str = "s2-";
const ID_LENGTH: usize = 12;
/// The end of an error says what happened only if it has this many words. "no such file or directory" alone does not.
const MIN_ENDING_WORDS: usize = 6;
/// An error that was logged less often than this may not be there the next time that the same fault occurs.
const PERSISTENT_COUNT: i32 = 3;

/// Captures the error inside what Gomega or testify prints around it.
static WRAPPED_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?:[Uu]nexpected error|but got an error): (?:\{ s: ".*?", \} )?(.+?)(?: occurred| Test: .*)?$"#)
});
static TIMEOUT: LazyLock<Regex> = LazyLock::new(|| pattern("(?i)timed ?out|deadline exceeded|took too long"));
/// Captures the message of a blocker's condition, which follows its type, status and reason.
static CONDITION_MESSAGE: LazyLock<Regex> = LazyLock::new(|| pattern(r" is not ready: \w+ is \w+: \w+: (.+)"));
/// Matches the messages of conditions that only say that something else has not happened yet.
static ONLY_WAITING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^waiting|does not exist$|^repeating |^\d+ of \d+ "));
/// Captures the error that something exited with. The words around it differ between a Pod's status and its log.
static EXIT_ERROR: LazyLock<Regex> =
    LazyLock::new(|| pattern(r" exits(?: with \w+ [^\s:]+)?: (.+?)(?: \(\d+ restarts\))?$"));
static FINALIZER: LazyLock<Regex> = LazyLock::new(|| pattern(r" finalizer ([\w./-]+)"));

/// Empty if the cause alone identifies the failure.
pub(crate) fn signature(diagnosis: &FlakeDiagnosis) -> String {
    if let Some(before_the_baseline) = diagnosis.annotation(SIGNATURE_ANNOTATION) {
        return before_the_baseline.into();
    }
    match diagnosis.status().origin {
        Some(origin) => of_known_cause(diagnosis, origin),
        None => of_undetermined(diagnosis),
    }
}

pub(crate) fn short_signature(diagnosis: &FlakeDiagnosis) -> String {
    shorten(&signature(diagnosis), MAX_LENGTH)
}

/// The ID of the triage group that the failure belongs to. It depends on this diagnosis alone.
pub(crate) fn group_id(diagnosis: &FlakeDiagnosis) -> String {
    let hash = sha256_hex(format!("{}\n{}", diagnosis.spec.cause, signature(diagnosis)));
    format!("{ID_PREFIX}{}", &hash[..ID_LENGTH])
}

/// Whether the text has the form of an ID after its prefix.
pub(super) fn is_hash(text: &str) -> bool {
    text.len() == ID_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn of_known_cause(diagnosis: &FlakeDiagnosis, origin: Origin) -> String {
    let (subject, status) = (&diagnosis.spec.subject, diagnosis.status());
    let quoted = status.chain.first().filter(|link| link.log.is_some()).map(message_of);
    let mut parts = Vec::new();
    if origin == Origin::Environment {
        // A full disk is one fault whichever Pod reports it, but a server that refuses is not one that is down.
        parts.extend(quoted.and_then(|line| line.split(' ').find_map(status_code)).map(|code| format!("HTTP {code}")));
    } else {
        // Two providers that crash are two bugs.
        if matches!(subject.kind.as_str(), "Pod" | "Deployment" | "Service") && is_shared_namespace(&subject.namespace)
        {
            parts.push(format!("in namespace {}", subject.namespace));
        }
        // A test or a file as the subject says nothing of what broke, and one controller can have many panics.
        if matches!(subject.kind.as_str(), TEST_KIND | "Log") || is_defect(&diagnosis.spec.cause) {
            parts.extend(quoted.map(of_quoted_line));
        }
    }
    let blockers = of_kind(&status.evidence, EvidenceKind::Blocker);
    let mut finalizers = blockers.filter(|item| item.object_ref.as_ref() == Some(subject)).filter_map(finalizer);
    parts.extend(finalizers.next().map(|name| format!("held by finalizer {name}")));
    parts.join(", ")
}

fn of_quoted_line(line: &str) -> String {
    match split_frame(line) {
        (_, Some(file)) => format!("at {file}"),
        (message, None) => mask(unwrapped(message)),
    }
}

fn finalizer(blocker: &EvidenceItem) -> Option<&str> {
    Some(FINALIZER.captures(&blocker.message)?.get(1)?.as_str().trim_end_matches('.'))
}

/// Tests of one name share a diagnosis, so it can have several failures.
fn of_undetermined(diagnosis: &FlakeDiagnosis) -> String {
    let status = diagnosis.status();
    let mut failures: Vec<_> =
        status.chain.iter().filter_map(|link| Some((test_of(link)?, message_of(link)))).collect();
    if failures.is_empty() {
        return of_failure(status.chain.last().map_or(&status.summary, message_of), None, status);
    }
    failures.sort_unstable();
    let file = diagnosis.annotation(ASSERTION_ANNOTATION).map(|file| format!(" ({file})")).unwrap_or_default();
    let mut signatures: Vec<_> =
        failures.iter().map(|(test, failure)| of_failure(failure, Some(&format!("{test}{file}")), status)).collect();
    signatures.dedup();
    signatures.join("; ")
}

/// `place` is the test and its assertion's file.
fn of_failure(failure: &str, place: Option<&str>, status: &Status) -> String {
    let is_timeout = TIMEOUT.is_match(failure);
    // A test that did not time out failed on this very error, whatever else its cluster was doing.
    let is_own_error =
        place.is_some() && !is_timeout && of_kind(&status.evidence, EvidenceKind::Change).next().is_none();
    let blocker = of_kind(&status.evidence, EvidenceKind::Blocker)
        .next()
        .filter(|_| !is_own_error && !WRAPPED_ERROR.is_match(failure));
    let what = match decisive_item(&status.evidence).filter(|_| !is_own_error) {
        // What exits or holds up a cluster is one fault in any test. A mere error may be logged beside any failure.
        Some(item) if item.kind != EvidenceKind::Error || place.is_none() => return of_item(item),
        Some(item) => of_item(item),
        None => mask(blocker.map_or(unwrapped(failure), |blocker| &blocker.message)),
    };
    let step = of_kind(&status.evidence, EvidenceKind::Step).next_back().filter(|_| is_timeout || place.is_some());
    let step = step.map(|step| format!(", at the step: {}", mask(&step.message))).unwrap_or_default();
    format!("{what}{step}{}", place.map(|place| format!(", in {place}")).unwrap_or_default())
}

/// The test's name, if the link is its failure.
pub(super) fn test_of(link: &Link) -> Option<&str> {
    let test =
        link.object_ref.as_ref().filter(|object| object.kind == TEST_KIND && link.message.contains(" fails: "))?;
    Some(&test.name)
}

fn message_of(link: &Link) -> &str {
    let failure = link.message.split_once(" fails: ").filter(|_| test_of(link).is_some());
    split_repeats(failure.map_or(&link.message, |(_, message)| message)).0
}

fn unwrapped(failure: &str) -> &str {
    WRAPPED_ERROR.captures(failure).and_then(|found| found.get(1)).map_or(failure, |error| error.as_str())
}

fn of_kind(evidence: &[EvidenceItem], kind: EvidenceKind) -> impl DoubleEndedIterator<Item = &EvidenceItem> {
    evidence.iter().filter(move |item| item.kind == kind)
}

/// The item that is nearest to the reason for a failure. Timeouts, failed connections and lost leases never are, because any fault
/// and any overloaded host bring them about.
pub(crate) fn decisive_item(evidence: &[EvidenceItem]) -> Option<&EvidenceItem> {
    let gives_a_reason = |message: &str| {
        !is_connection_error(message) && !TIMEOUT.is_match(message) && find_lost_lease_line(message).is_none()
    };
    let items =
        |kind| of_kind(evidence, kind).filter(|item| gives_a_reason(&item.message) && !is_exit_without_a_reason(item));
    let has_own_message = |item: &&EvidenceItem| condition_message(item).is_some_and(|it| !ONLY_WAITING.is_match(it));
    let is_persistent = |item: &&EvidenceItem| item.count.is_some_and(|count| count >= PERSISTENT_COUNT);
    // A node's services log errors about many Pods and containers, of which few matter.
    let is_from_a_node = |item: &&EvidenceItem| item.object_ref.as_ref().is_some_and(|object| object.kind == "Node");
    let errors = || items(EvidenceKind::Error);

    (items(EvidenceKind::Change).next())
        .or_else(|| items(EvidenceKind::Exit).next())
        .or_else(|| items(EvidenceKind::Blocker).find(has_own_message))
        .or_else(|| errors().filter(is_persistent).find(|item| !is_from_a_node(item)))
        .or_else(|| errors().find(is_persistent))
        .or_else(|| errors().find(|item| !is_from_a_node(item)))
}

fn condition_message(blocker: &EvidenceItem) -> Option<&str> {
    Some(CONDITION_MESSAGE.captures(&blocker.message)?.get(1)?.as_str())
}

fn of_item(item: &EvidenceItem) -> String {
    // Of two controllers that undo each other's writes, either may have written last.
    if let Some(object) = item.object_ref.as_ref().filter(|_| item.kind == EvidenceKind::Change) {
        return format!("{} keeps changing", object.kind);
    }
    let (message, _) = split_repeats(&item.message);
    let error = EXIT_ERROR.captures(message).and_then(|found| found.get(1)).map_or(message, |error| error.as_str());
    ending(&mask(error)).into()
}

/// The last clauses of an error. Each layer that passes an error on puts its own words in front, so the same error can begin differently.
fn ending(message: &str) -> &str {
    let has_enough_words =
        |rest: &&str| rest.split(' ').filter(|word| word.contains(char::is_alphabetic)).count() >= MIN_ENDING_WORDS;
    message.rmatch_indices(": ").map(|(colon, _)| &message[colon + 2..]).find(has_enough_words).unwrap_or(message)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const TIMED_OUT: &str = "Timed out after 600.001s. No Control Plane machines came into existence.";

    fn undetermined(failure: &str, evidence: &Value) -> FlakeDiagnosis {
        let test = json!({"kind": "Test", "name": "a"});
        let chain = json!([{"message": format!("The test fails: {failure}"), "objectRef": test}]);
        let spec = json!({"cause": "Undetermined", "subject": test});
        serde_json::from_value(json!({"metadata": {}, "spec": spec, "status": {"chain": chain, "evidence": evidence}}))
            .unwrap()
    }

    #[test]
    fn an_id_keeps_its_released_value() {
        let exit = json!([{"kind": "Exit", "message": "kubelet.service on Node n-1 exits: failed to parse kubelet flag: unknown flag: --x (9 times in 8 s)"}]);
        let diagnosis = undetermined(TIMED_OUT, &exit);
        assert_eq!(signature(&diagnosis), "failed to parse kubelet flag: unknown flag: --x");
        assert_eq!(group_id(&diagnosis), "s2-09141292e997");
    }

    #[test]
    fn an_exit_has_one_signature_whether_it_is_read_from_a_status_or_from_a_log() {
        for exit in [
            "Container a of Pod ns/a-1 exits with code 1: no plugin (2 restarts)",
            "A container of Pod ns/a-2 exits: no plugin",
        ] {
            assert_eq!(signature(&undetermined(TIMED_OUT, &json!([{"kind": "Exit", "message": exit}]))), "no plugin");
        }
    }

    #[test]
    fn gomega_and_testify_give_one_error_one_signature() {
        for failure in [
            r#"a_test.go:10 Unexpected error: { s: "configmaps \"a\" already exists", } configmaps "a" already exists occurred"#,
            r#"Failed to create it Expected success, but got an error: configmaps "b" already exists"#,
            r#"Error Trace: b_test.go:22 Error: Received unexpected error: configmaps "c" already exists Test: TestB"#,
        ] {
            assert_eq!(signature(&undetermined(failure, &json!([]))), "configmaps _ already exists, in a");
        }
    }

    #[test]
    fn what_an_overloaded_host_adds_does_not_change_the_signature() {
        let blocker = json!({"kind": "Blocker", "message": "Machine ns/m-1 is not ready: Ready is False: Pending"});
        let step = json!({"kind": "Step", "message": "Waiting for 3 nodes"});
        let lease = json!({"kind": "Exit", "message": "A container exits: leader election lost"});
        let slow = json!({"kind": "Error", "message": "crictl ps: context deadline exceeded", "count": 9});
        for evidence in [json!([blocker, step]), json!([blocker, lease, slow, step])] {
            assert_eq!(
                signature(&undetermined(TIMED_OUT, &evidence)),
                "Machine _ is not ready: Ready is False: Pending, at the step: Waiting for _ nodes, in a"
            );
        }
    }
}
