//! Parses one line of a log into its time, its host, its message, and the cluster and namespace that it mentions.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;

use super::time::{dated, dateless, klog_time, yearless};
use crate::api::ObjectRef;
use crate::util::text::pattern;
use crate::util::text::prefix::{Prefix, prefixes};

const ISO: &str = r"[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T ][0-9:]{8}(?:[.,][0-9]+)?(?:Z|[+-][0-9]{2}:?[0-9]{2})?";

/// The time field of a logrus or JSON entry.
static FIELD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(r#"(?:^time=|"(?:ts|time|timestamp)": ?)(?:"({ISO})|([0-9]{{10}})([0-9]{{3}})?)"#))
});
static LEVEL: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\s*\[?(?i:DEBUG|INFO|WARN|WARNING|ERROR|FATAL)\]?\s"));

/// klog's, zap's and JSON's spellings of the keys that Cluster API's controllers log.
static CLUSTER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"[ ,{"][Cc]luster"?[=:] ?(?:\{"name": ?)?"(?:([a-z0-9-]+)/)?([a-z0-9.-]+)"(?:, ?"namespace": ?"([a-z0-9-]+)")?"#,
    )
});
static NAMESPACE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"[ ,{"](?:[Nn]amespace|pod)"?[=:] ?"([a-z0-9-]+)["/]"#));

/// The cluster, namespace and object that a log line or a status message refers to.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub(crate) struct Mentions {
    pub cluster: Option<String>,
    pub namespace: Option<String>,
    pub object: Option<ObjectRef>,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Line<'a> {
    /// The line as the program or the journal wrote it, without a CI system's or the container runtime's prefix.
    pub text: &'a str,
    /// `text` without journald's header.
    pub message: &'a str,
    /// `None` if the line is not an entry in a known format.
    pub time: Option<Timestamp>,
    /// When a CI system received the line, which can be long after it was written.
    pub received: Option<Timestamp>,
    pub host: Option<&'a str>,
}

impl<'a> Line<'a> {
    pub fn parse(raw: &'a str) -> Self {
        let text = raw.trim_end();
        let mut line = Self { text, message: text, ..Self::default() };
        line.take_prefixes();
        // zap's console format starts an entry with its own time, which looks like a CI system's.
        if line.time.is_none() && line.received.is_some() && LEVEL.is_match(line.message) {
            line.time = line.received;
        }
        // People indent what they paste.
        if line.message.starts_with(char::is_whitespace) {
            line.message = line.message.trim_start();
            if matches!(prefixes(line.message.as_bytes()).next(), Some((Prefix::Journal { .. }, _))) {
                let text = line.text;
                line.take_prefixes();
                line.text = text;
            }
        }
        if let Some(time) = klog_time(line.message) {
            line.time = line.time.or(Some(time));
        } else if let Some((time, _)) = line.message.strip_prefix("time=\"").and_then(|rest| rest.split_once('"')) {
            line.time = dated(time).or(line.time);
        } else if line.message.starts_with(['{', 't']) {
            line.time = FIELD.captures(line.message).and_then(|field| field_time(&field)).or(line.time);
        }
        line
    }

    /// Moves `message` past its prefixes, and takes the times and the host from them.
    fn take_prefixes(&mut self) {
        let whole = self.message;
        let text_of = |bytes| str::from_utf8(bytes).unwrap_or_default();
        for (prefix, rest) in prefixes(whole.as_bytes()) {
            match prefix {
                Prefix::Time(time) => self.received = dated(text_of(time)).or(self.received),
                // The time before the container runtime's tag is when the line was written.
                Prefix::Stream => self.time = self.received,
                Prefix::TimeOfDay(time) => self.time = self.time.or_else(|| dateless(text_of(time))),
                Prefix::Journal { month, day, time, host } => {
                    self.time = self.time.or_else(|| yearless(month, day, text_of(time)));
                    self.host = Some(text_of(host));
                }
                Prefix::Undated | Prefix::Pod => {}
            }
            self.message = &whole[whole.len() - rest.len()..];
            if self.host.is_none() {
                self.text = self.message;
            }
        }
    }

    pub fn is_info_level(&self) -> bool {
        let is_klog = self.message.starts_with('I') && klog_time(self.message).is_some();
        is_klog || ["level=info", r#""level":"info""#, r#""v":"#].iter().any(|level| self.message.contains(level))
    }

    pub fn mentions(&self) -> Mentions {
        let cluster = CLUSTER.captures(self.text);
        let cluster_namespace = cluster.as_ref().and_then(|found| found.get(1).or(found.get(3)));
        let namespace = cluster_namespace.or_else(|| NAMESPACE.captures(self.text)?.get(1));
        Mentions {
            cluster: cluster.as_ref().map(|found| found[2].into()),
            namespace: namespace.map(|name| name.as_str().into()),
            object: None,
        }
    }
}

/// Removes a CI system's time from every line, if the first line has one.
pub(crate) fn strip_ci_prefixes(text: String) -> String {
    fn without_times(line: &str) -> &str {
        let times =
            prefixes(line.as_bytes()).take_while(|(prefix, _)| matches!(prefix, Prefix::Time(_) | Prefix::Undated));
        times.last().map_or(line, |(_, rest)| &line[line.len() - rest.len()..])
    }
    if without_times(&text).len() == text.len() {
        text
    } else {
        text.split_inclusive('\n').map(without_times).collect()
    }
}

/// Kubernetes' JSON logs count milliseconds, and zap's seconds.
fn field_time(field: &regex::Captures<'_>) -> Option<Timestamp> {
    if let Some(text) = field.get(1) {
        return dated(text.as_str());
    }
    let milliseconds: i32 = field.get(3).map_or(Ok(0), |digits| digits.as_str().parse()).ok()?;
    Timestamp::new(field.get(2)?.as_str().parse().ok()?, milliseconds * 1_000_000).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const ENTRIES: [&str; 8] = [
        r#"E0304 05:06:07.000000       1 a.go:1] "Failed" Cluster="e2e/c1""#,
        r#"Mar  4 05:06:07.000000 n1 kubelet[6]: I0304 05:06:07.000000 6 a.go:1] "msg"="Hi" "cluster"="c1" "namespace"="e2e""#,
        r#"2026-03-04T05:06:07.000000000Z stderr F I0304 14:06:07.000000 1 a.go:1] "Hi" namespace="e2e" Cluster="c1""#,
        r#"{"ts":1772600767000.123,"msg":"Hi","Cluster":{"name":"c1","namespace":"e2e"}}"#,
        r#"{"level":"info","ts":1772600767.123,"cluster":"c1","namespace":"e2e"}"#,
        r#"{"level":"warn","ts":"2026-03-04T06:06:07+0100","cluster":"e2e/c1"}"#,
        r#"time="2026-03-04T05:06:07Z" level=info cluster="c1" pod="e2e/p""#,
        "2026-03-04T05:06:07Z\tERROR\tFailed\t Cluster=\"e2e/c1\"",
    ];

    #[test]
    fn each_format_gives_its_time_and_its_names() {
        for entry in ENTRIES {
            let line = Line::parse(entry);
            assert_eq!(line.time.unwrap().strftime("%m-%d %T").to_string(), "03-04 05:06:07", "{entry}");
            let Mentions { cluster, namespace, .. } = line.mentions();
            assert_eq!((cluster.as_deref(), namespace.as_deref()), (Some("c1"), Some("e2e")), "{entry}");
        }
        assert_eq!(Line::parse(ENTRIES[1]).host, Some("n1"));
        assert_eq!(Line::parse("2026-03-04T05:06:07Z Some prose").time, None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_ci_prefix_and_a_carriage_return_change_nothing(
            prefix in r"(job\tstep\t)?2031-01-02T03:04:05\.[0-9]{7}Z |\[2031-01-02 03:04:05\] |\[03:04:05\] ",
            entry in prop::sample::select(&ENTRIES[..7]),
        ) {
            let saved = format!("{prefix}{entry}\r");
            prop_assert_eq!(Line { received: None, ..Line::parse(&saved) }, Line { received: None, ..Line::parse(entry) });
        }

        #[test]
        fn any_line_keeps_its_end(raw in r"([0-9:TZ\t \[\]-]|2026-03-04|05:06:07|I0304 |Mar 4 |é|.){0,20}") {
            let line = Line::parse(&raw);
            prop_assert!(raw.trim_end().ends_with(line.text) && line.text.ends_with(line.message));
        }
    }
}
