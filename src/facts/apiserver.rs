//! An API server's readiness checks, from its endpoints and from its log.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;

use crate::api::LogRef;
use crate::util::text::{pattern, sanitize};

const MAX_CHECKS: usize = 64;

/// One of these is on every line that tells `ApiserverLog` anything.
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

/// The failing checks in a `/readyz?verbose` answer or a line of log, with their reasons.
pub(crate) fn failing_checks(text: &str) -> BTreeMap<String, String> {
    FAILED_CHECK.captures_iter(text).take(MAX_CHECKS).map(|check| (check[1].into(), sanitize(&check[2], 300))).collect()
}

#[derive(Clone, Debug)]
pub(crate) struct FailingCheck {
    pub reason: String,
    pub since: Timestamp,
}

#[derive(Debug, Default)]
pub(crate) struct Readiness {
    pub failing: BTreeMap<String, FailingCheck>,
    pub log: Option<ApiserverLog>,
}

impl Readiness {
    pub fn observe(&mut self, failing: BTreeMap<String, String>, now: Timestamp) {
        let check = |(name, reason): (String, String)| {
            let since = self.failing.get(&name).map_or(now, |old| old.since);
            (name, FailingCheck { reason, since })
        };
        self.failing = failing.into_iter().map(check).collect();
    }
}

/// What holds up a post-start hook, most telling first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Blocker {
    /// A list waits for the watch cache to reach a revision that etcd never announces.
    StaleCache,
    Etcd,
    /// The hook writes before admission is ready.
    Admission,
    /// An informer cannot list its objects.
    List,
}

#[derive(Clone, Debug)]
pub(crate) struct LogLine {
    pub text: String,
    pub place: LogRef,
}

/// What a kube-apiserver log says of its start.
#[derive(Clone, Debug, Default)]
pub(crate) struct ApiserverLog {
    path: String,
    pub lines: i64,
    /// Whether it begins where the process did.
    pub has_start: bool,
    /// The checks that were failing in the last report, each with its reason.
    pub failing: BTreeMap<String, LogLine>,
    /// The hook that ended the process, and why.
    pub fatal: Option<(String, LogLine)>,
    /// How often each was seen, and the last line.
    pub blockers: BTreeMap<Blocker, (usize, LogLine)>,
}

impl ApiserverLog {
    pub fn new(path: &str) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// Lines without a needle may be left out.
    pub fn read_line(&mut self, number: i64, line: &str) {
        self.lines = number;
        // A log that is appended to holds earlier starts as well.
        if line.contains("] Version: v") || line.contains(r#""msg":"Version: v"#) {
            *self = Self { lines: number, has_start: true, ..Self::new(&self.path) };
        }
        let here = |text: &str| LogLine {
            text: sanitize(text.trim(), 400),
            place: LogRef { path: self.path.clone(), line: number },
        };
        if line.contains(" check failed: ") {
            self.failing.clear();
        }
        for (name, reason) in failing_checks(line) {
            if self.failing.len() < MAX_CHECKS {
                self.failing.insert(name, here(&reason));
            }
        }
        if let Some(hook) = FATAL_HOOK.captures(line) {
            self.fatal = Some((format!("poststarthook/{}", &hook[1]), here(&hook[2])));
        }
        if let Some((blocker, _)) = BLOCKERS.iter().find(|(_, pattern)| pattern.is_match(line)) {
            let seen = self.blockers.get(blocker).map_or(0, |(seen, _)| *seen);
            self.blockers.insert(*blocker, (seen + 1, here(line)));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn checks_are_read_from_an_answer_and_from_a_json_log() {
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
                prop_assert!(!line.text.contains(char::is_control) && (1..=log.lines).contains(&line.place.line));
            }
        }
    }
}
