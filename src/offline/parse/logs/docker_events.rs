//! Reads the output of `docker events`, which Cluster API's CI script saves. Once a node's container has been removed, nothing else
//! records that it died.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::{Arc, LazyLock};

use jiff::{SignedDuration, Timestamp};
use regex::Regex;

use crate::facts::logs::{ErrorLog, Exit, LoggedError};
use crate::offline::parse::bytes::decode::in_blocks;
use crate::offline::parse::parsed::{FileErrors, ParsedArtifacts, Source};
use crate::util::text::pattern;

/// A container that is removed this soon after it died was stopped in order to remove it.
const REMOVAL_TIME: SignedDuration = SignedDuration::from_secs(30);
/// An `oom` event this shortly before a container dies is the reason.
const OOM_TIME: SignedDuration = SignedDuration::from_secs(5);
/// How the suite's name for its management cluster starts. No spec prints that name.
const MANAGEMENT_CLUSTER: &str = "test-";
const OUT_OF_MEMORY: &str = "ran out of memory";

static START: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\A\d{4}-\S+ (?:container|image|network|volume) [a-z_]+:? .*\(\w"));
/// Captures the time, the action, the container's ID and its attributes.
static EVENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(\S+) container (die|oom|destroy) ([0-9a-f]+) \((.*)\)"));

pub(crate) fn looks_like_events(head: &str) -> bool {
    START.is_match(head)
}

pub(crate) fn read(source: &Arc<Source>, reader: impl Read, parsed: &mut ParsedArtifacts) -> io::Result<()> {
    let mut by_container: HashMap<String, Vec<LoggedError>> = HashMap::new();
    let mut number = 0;
    let outcome = in_blocks(reader, |block| {
        for line in String::from_utf8_lossy(block).lines() {
            number += 1;
            if let Some((_, [time, action, id, attributes])) = EVENT.captures(line).map(|event| event.extract())
                && let Ok(time) = time.parse()
            {
                read_event(by_container.entry(id.into()).or_default(), time, action, attributes, number);
            }
        }
    });
    let mut errors: Vec<_> = by_container.into_values().flatten().collect();
    errors.sort_by_key(|error| error.line);
    let log = ErrorLog { path: Some(source.path.clone()), errors, ..ErrorLog::default() };
    parsed.error_logs.push(FileErrors { source: source.clone(), log });
    parsed.recognised_files = 1;
    outcome.map(drop)
}

fn read_event(
    errors: &mut Vec<LoggedError>,
    time: Timestamp,
    action: &str,
    attributes: &str,
    line: usize,
) -> Option<()> {
    let attribute = |key: &str| attributes.split(", ").find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
    let (cluster, name) = attribute("io.x-k8s.kind.cluster").zip(attribute("name"))?;
    let is_within = |error: &LoggedError, limit| error.last.is_some_and(|last| time.duration_since(last) <= limit);
    let (message, exit) = match action {
        "oom" => (format!("A process in container {name} {OUT_OF_MEMORY}"), None),
        "die" => {
            let oom = errors.pop_if(|last| last.exit.is_none() && is_within(last, OOM_TIME));
            let exit = Exit::Container { name: name.into(), code: attribute("exitCode")?.parse().ok()? };
            (oom.map(|_| format!("it {OUT_OF_MEMORY}")).unwrap_or_default(), Some(exit))
        }
        _ => return errors.pop_if(|last| last.message.is_empty() && is_within(last, REMOVAL_TIME)).map(drop),
    };
    let cluster = (!cluster.starts_with(MANAGEMENT_CLUSTER)).then(|| cluster.into());
    errors.push(LoggedError {
        message,
        line,
        count: 1,
        first: Some(time),
        last: Some(time),
        cluster,
        exit,
        ..LoggedError::default()
    });
    Some(())
}
