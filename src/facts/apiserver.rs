//! Finds out which of an API server's readiness checks fail, and why, from its `/readyz` endpoint and from its log.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;

use crate::api::LogRef;
use crate::util::text::{pattern, sanitize};

const MAX_CHECKS: usize = 64;
const MAX_REASON_LENGTH: usize = 300;
const MAX_LINE_LENGTH: usize = 400;

/// Every log line that `ApiserverLog` uses contains one of these strings, so a reader can skip all other lines.
pub(crate) const APISERVER_LITERALS: &[&str] = &[
    " check failed: ",
    "[-]poststarthook/",
    "[-]informer-sync",
    "[-]etcd failed",
    "[-]etcd-readiness",
    "[-]shutdown",
    "PostStartHook ",
    "] Version: v",
    r#""msg":"Version: v"#,
    "Too large resource version",
    "etcdserver: ",
    "error getting data from etcd",
    "etcd client connection not yet",
    "etcd-endpoints://",
    "not yet ready to handle request",
    "failed to list ",
    "unexpected ListAndWatch error",
];

/// In a JSON log the line breaks between checks are a backslash and an n.
static FAILED_CHECK: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[-\]([\w./-]+) failed: (.*?)(?:\\n|\r|\n|$)"));
static FATAL_HOOK: LazyLock<Regex> = LazyLock::new(|| pattern(r#"PostStartHook \\?"([\w./-]+)\\?" failed: (.*)"#));

static BLOCKERS: LazyLock<[(Blocker, Regex); 4]> = LazyLock::new(|| {
    [
        (Blocker::StaleCache, pattern("Too large resource version")),
        (
            Blocker::Etcd,
            pattern(
                r"etcdserver: (?:request timed out|no leader|leader changed|too many requests)|error getting data from etcd|etcd client connection not yet established|etcd-endpoints://.*(?:DeadlineExceeded|Unavailable)",
            ),
        ),
        (Blocker::Admission, pattern("not yet ready to handle request")),
        (Blocker::List, pattern(r"(?i)failed to list \S+: |unexpected ListAndWatch error")),
    ]
});

/// The failing checks in a `/readyz?verbose` response or a log line, with their reasons.
pub(crate) fn failing_checks(text: &str) -> BTreeMap<String, String> {
    let checks = FAILED_CHECK.captures_iter(text).take(MAX_CHECKS);
    checks.map(|check| (check[1].into(), sanitize(&check[2], MAX_REASON_LENGTH))).collect()
}

#[derive(Clone, Debug)]
pub(crate) struct FailingCheck {
    pub reason: String,
    pub since: Timestamp,
}

/// What is known of an API server's readiness: the failing checks of `/readyz` by name, and what the server's log says.
#[derive(Debug, Default)]
pub(crate) struct Readiness {
    pub failing: BTreeMap<String, FailingCheck>,
    pub log: Option<ApiserverLog>,
}

impl Readiness {
    /// Replaces the failing checks. A check that was already failing keeps its start time.
    pub fn observe(&mut self, failing: BTreeMap<String, String>, now: Timestamp) {
        let previous = std::mem::take(&mut self.failing);
        for (name, reason) in failing {
            let since = previous.get(&name).map_or(now, |check| check.since);
            self.failing.insert(name, FailingCheck { reason, since });
        }
    }
}

/// A reason why one of the API server's post-start hooks cannot finish, which keeps the server from becoming ready. The variants are
/// ordered from the most specific explanation to the least.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Blocker {
    /// A list waits for the watch cache to reach a revision that etcd never announces.
    StaleCache,
    /// etcd is slow, overloaded or unreachable, or has lost its leader.
    Etcd,
    /// The hook writes before admission is ready.
    Admission,
    /// An informer cannot list its objects.
    List,
}

#[derive(Clone, Debug)]
pub(crate) struct LogLine {
    unredacted: String,
    pub file_and_line: LogRef,
}

impl LogLine {
    /// Redaction waits until here, because nearly every line is replaced by a later one or is never reported.
    pub fn text(&self) -> String {
        sanitize(&self.unredacted, MAX_LINE_LENGTH)
    }
}

/// What a kube-apiserver log says about the server's latest start.
#[derive(Clone, Debug, Default)]
pub(crate) struct ApiserverLog {
    path: String,
    /// The number of the last line that was read.
    pub lines: i64,
    /// Whether the log includes the start of the process.
    pub includes_server_startup: bool,
    /// The checks that were failing when the server last logged its failing checks, each with its reason.
    pub failing: BTreeMap<String, LogLine>,
    /// The hook that ended the process, and why.
    pub fatal: Option<(String, LogLine)>,
    /// How many lines show each blocker, and the last of those lines.
    pub blockers: BTreeMap<Blocker, (usize, LogLine)>,
}

impl ApiserverLog {
    pub fn new(path: &str) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// Reads the next line. The caller may skip lines that contain none of `APISERVER_LITERALS`.
    pub fn read_line(&mut self, number: i64, line: &str) {
        self.lines = number;
        // The server logs its version when it starts. One file can hold several starts, and only the latest counts.
        if line.contains("] Version: v") || line.contains(r#""msg":"Version: v"#) {
            *self = Self { lines: number, includes_server_startup: true, ..Self::new(&self.path) };
        }
        let quote = |text: &str| LogLine {
            unredacted: text.trim().into(),
            file_and_line: LogRef { path: self.path.clone(), line: number },
        };
        // This line starts a new list of the failing checks, which replaces the previous list.
        if line.contains(" check failed: ") {
            self.failing.clear();
        }
        for (name, reason) in failing_checks(line) {
            if self.failing.len() < MAX_CHECKS {
                self.failing.insert(name, quote(&reason));
            }
        }
        if line.contains("PostStartHook ")
            && let Some(hook) = FATAL_HOOK.captures(line)
        {
            self.fatal = Some((format!("poststarthook/{}", &hook[1]), quote(&hook[2])));
        }
        if let Some((blocker, _)) = BLOCKERS.iter().find(|(_, pattern)| pattern.is_match(line)) {
            let seen = self.blockers.get(blocker).map_or(0, |(seen, _)| *seen);
            self.blockers.insert(*blocker, (seen + 1, quote(line)));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn checks_are_read_from_a_readyz_response_and_from_a_json_log() {
        for text in [
            "[+]ping ok\r\n[-]etcd failed: a: b\r\n[-]poststarthook/x failed: not finished\r\n",
            r#"{"msg":"check failed: readyz\n[-]etcd failed: a: b\n[-]poststarthook/x failed: not finished\n"}"#,
        ] {
            assert_eq!(
                Vec::from_iter(failing_checks(text)),
                [("etcd".into(), "a: b".into()), ("poststarthook/x".into(), "not finished".into())]
            );
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_log_gives_bounded_printable_facts(lines in prop::collection::vec(r#"(\[-\]| failed: |PostStartHook "|"|Too large resource version|a|(?s).){0,12}"#, 0..20)) {
            let mut log = ApiserverLog::new("x");
            for (number, line) in (1..).zip(&lines) {
                log.read_line(number, line);
            }
            for line in log.failing.values().chain(log.blockers.values().map(|(_, line)| line)) {
                prop_assert!(!line.text().contains(char::is_control) && (1..=log.lines).contains(&line.file_and_line.line));
            }
        }
    }
}
