//! Finds the objects that keep a cluster from being ready in the table that `clusterctl describe cluster` prints.
//!
//! The table is a tree, in which an object is not ready if one below it is not. So the rows that say most are those that are not ready
//! and have no such row below them. These are called blockers.
//!
//! Rows are read word by word, because the columns differ between releases, and pasting often shifts them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::parsed::{ParsedArtifacts, Source};
use crate::api::{Link, ObjectRef};
use crate::util::text::{pattern, sanitize};

/// Tables are looked for in this many bytes at the start of a file.
pub(super) const MAX_TABLE_BYTES: u64 = 4 << 20;
const MAX_BLOCKERS: usize = 2;
/// Limits on the text that is kept, in characters.
const MAX_NAME: usize = 253;
const MAX_MESSAGE: usize = 900;
/// An object is indented by two characters more than its parent, and a condition by many more than its object.
const MAX_CHILD_INDENT: usize = 4;
/// The further lines of a long message start in the last column, which is always further right than this.
const MIN_MESSAGE_INDENT: usize = 30;

/// Matches the header of the table for v1beta1 conditions, and of that for v1beta2 conditions.
static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^\s*NAME\s+(?:READY\s+SEVERITY|REPLICAS\s+AVAILABLE\s+READY\s+UP.TO.DATE\s+STATUS)\s+REASON\s+SINCE\b")
});
/// Matches a value in the `SINCE` column.
static AGE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:(?:[0-9]+[smhdy]){1,2}|<invalid>)$"));

pub(super) fn looks_like_table(head: &str) -> bool {
    head.lines().any(|line| HEADER.is_match(line))
}

/// The most severe comes first. The v1beta2 table has no severities.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Severity {
    Error,
    Warning,
    InfoOrNone,
}

/// The columns of a row from its status onwards.
struct Condition {
    line: usize,
    is_true: bool,
    severity: Severity,
    reason: String,
    message: String,
}

impl Condition {
    fn parse(status: &str, words: &[&str], line: usize) -> Self {
        let (severity, words) = match words {
            ["Error", rest @ ..] => (Severity::Error, rest),
            ["Warning", rest @ ..] => (Severity::Warning, rest),
            ["Info", rest @ ..] => (Severity::InfoOrNone, rest),
            _ => (Severity::InfoOrNone, words),
        };
        // A reason can have several words, as in `Bootstrapping @ Machine/a`, so it is the age that ends it.
        let age = words.iter().position(|word| AGE.is_match(word)).unwrap_or(words.len());
        let reason = words[..age].join(" ");
        let mut condition = Self { line, is_true: status == "True", severity, reason, message: String::new() };
        condition.add_to_message(&words.get(age + 1..).unwrap_or_default().join(" "));
        condition
    }

    /// A v1beta2 message is often a list with a `*` before each item, which becomes one line with semicolons.
    fn add_to_message(&mut self, text: &str) {
        let item = text.strip_prefix("* ");
        if !self.message.is_empty() {
            self.message.push_str(if item.is_some() && !self.message.ends_with(':') { "; " } else { " " });
        }
        self.message.push_str(item.unwrap_or(text));
    }
}

/// An object, a group of similar objects, or a heading such as `Workers`.
struct Row<'a> {
    indent: usize,
    /// The words of the `NAME` column.
    name: Vec<&'a str>,
    /// The row's own condition, with an empty type, and those that `--show-conditions` lists below it.
    conditions: Vec<(&'a str, Condition)>,
}

impl Row<'_> {
    /// The condition that says that the object is not ready. If the v1beta2 table lists an object's conditions, it leaves the object's
    /// own row blank. Other conditions are no guide, because some, such as `Paused`, are false in a healthy object.
    fn unready_condition(&self) -> Option<&Condition> {
        let of_type = |wanted: &str| self.conditions.iter().find(|(name, _)| *name == wanted);
        let (_, condition) = ["", "Ready", "Available"].into_iter().find_map(of_type)?;
        (!condition.is_true).then_some(condition)
    }

    /// Returns the kind, and the name with its namespace if the table has one. A group's first member stands for the group.
    fn kind_and_name<'b>(&'b self, condition: &'b Condition) -> Option<(&'b str, &'b str)> {
        match self.name[..] {
            [_, kinds] if kinds.ends_with("s...") => {
                let members = condition.message.strip_prefix("See ").unwrap_or_default();
                Some((kinds.strip_suffix("s...")?, members.split(',').next()?))
            }
            // Some old releases leave out the kind of the Cluster.
            [object] | [_, "-", object] => {
                object.split_once('/').map(|(kind, name)| (if kind.is_empty() { "Cluster" } else { kind }, name))
            }
            // Newer releases print `Machine namespace/name, version`.
            [kind, name, ..] => Some((kind, name.trim_end_matches(','))),
            [] => None,
        }
    }

    fn link(&self, condition: &Condition, source: &Source) -> Option<Link> {
        let (kind, name) = self.kind_and_name(condition)?;
        let namespace_in_path = source.parsed_path.namespace.as_deref().unwrap_or_default();
        let (namespace, name) = name.split_once('/').unwrap_or((namespace_in_path, name));
        let mut message = match self.name[..] {
            [count, kinds] if kinds.ends_with("s...") => format!("{count} {kind}s are not ready"),
            _ => format!("{kind} {name} is not ready"),
        };
        for detail in [&condition.reason, &condition.message].into_iter().filter(|detail| !detail.is_empty()) {
            message.push_str(": ");
            message.push_str(detail);
        }
        let [kind, namespace, name] = [kind, namespace, name].map(|text| sanitize(text, MAX_NAME));
        let object = ObjectRef::new(api_group(&kind), &kind, &namespace, &name);
        Some(Link { log: Some(source.at(condition.line)), ..Link::new(None, object, sanitize(&message, MAX_MESSAGE)) })
    }
}

/// The table has no API groups, so they are inferred from how Cluster API's providers name their kinds.
fn api_group(kind: &str) -> &'static str {
    match kind {
        "Cluster" | "Machine" | "MachineSet" | "MachineDeployment" | "MachinePool" => "cluster.x-k8s.io",
        _ if kind.ends_with("ControlPlane") => "controlplane.cluster.x-k8s.io",
        _ if kind.ends_with("Config") => "bootstrap.cluster.x-k8s.io",
        _ if kind.ends_with("Cluster") || kind.contains("Machine") => "infrastructure.cluster.x-k8s.io",
        _ => "",
    }
}

/// The words of the `NAME` column, given all those before the status.
fn name_words<'a>(mut words: &[&'a str]) -> Vec<&'a str> {
    if let ["!!", "DELETED", "!!", rest @ ..] = words {
        words = rest;
    }
    // The v1beta2 table has counts of replicas here, and in some releases the condition's type, as in `Ready: False`.
    while let [rest @ .., last] = words
        && (last.ends_with(':') || last.chars().all(|c| c.is_ascii_digit() || c == '/'))
    {
        words = rest;
    }
    words.to_vec()
}

/// Adds one line to the table. Returns false if the line comes after the table's end.
fn add_line<'a>(rows: &mut Vec<Row<'a>>, line: &'a str, number: usize) -> bool {
    let text = line.trim_start_matches(|c: char| c.is_whitespace() || "│├└─".contains(c));
    if text.is_empty() {
        return true;
    }
    let branches = &line[..line.len() - text.len()];
    let indent = branches.chars().count();
    if let Some(row) = rows.last_mut()
        && !branches.contains('─')
    {
        let continues_message = indent >= MIN_MESSAGE_INDENT;
        if continues_message && let Some((_, condition)) = row.conditions.last_mut() {
            condition.add_to_message(text.trim_end());
        }
        return continues_message || branches.contains('│');
    }

    let words: Vec<&str> = text.split_whitespace().collect();
    let status = words.iter().position(|word| matches!(*word, "True" | "False" | "Unknown"));
    let name = name_words(&words[..status.unwrap_or(words.len())]);
    let condition = status.map(|status| Condition::parse(words[status], &words[status + 1..], number));
    if let Some(row) = rows.last_mut()
        && let [condition_type] = name[..]
        && indent > row.indent + MAX_CHILD_INDENT
    {
        row.conditions.extend(condition.map(|condition| (condition_type, condition)));
    } else {
        rows.push(Row { indent, name, conditions: condition.map(|condition| ("", condition)).into_iter().collect() });
    }
    true
}

/// Returns the rows of each table. If a cluster is described more than once, only its last table is current.
fn tables(text: &str) -> Vec<Vec<Row<'_>>> {
    let mut tables: Vec<Vec<Row<'_>>> = Vec::new();
    let mut is_in_table = false;
    for (index, line) in text.lines().enumerate() {
        if HEADER.is_match(line) {
            tables.push(Vec::new());
            is_in_table = true;
        } else if is_in_table && let Some(rows) = tables.last_mut() {
            is_in_table = add_line(rows, line, index + 1);
        }
    }
    let mut by_cluster = BTreeMap::new();
    for rows in tables {
        by_cluster.insert(rows.first().map(|root| root.name.join(" ")), rows);
    }
    by_cluster.into_values().collect()
}

pub(super) fn read(source: &Source, text: &str, parsed: &mut ParsedArtifacts) {
    let tables = tables(text);
    let mut blockers = Vec::new();
    for rows in &tables {
        for (index, row) in rows.iter().enumerate() {
            let Some(condition) = row.unready_condition() else { continue };
            let mut below = rows[index + 1..].iter().take_while(|other| other.indent > row.indent);
            if below.all(|other| other.unready_condition().is_none()) {
                blockers.push((row, condition));
            }
        }
    }
    // An object that only waits for another says least. Among equals the table's order is kept, because it lists the infrastructure,
    // the control plane and the workers, each of which needs those before it.
    blockers.sort_by_key(|(_, condition)| (condition.reason.starts_with("Waiting"), condition.severity));
    let links = blockers.into_iter().filter_map(|(row, condition)| row.link(condition, source));
    parsed.described_blockers.extend(links.take(MAX_BLOCKERS));
    parsed.recognised_files += 1;
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const V1BETA1: &str = include_str!("../../../tests/fuzz/describe-v1beta1.txt");
    const V1BETA2: &str = include_str!("../../../tests/fuzz/describe-v1beta2.txt");

    fn blockers(text: &str) -> Vec<Link> {
        assert!(looks_like_table(text));
        let mut parsed = ParsedArtifacts::default();
        read(&Source::default(), text, &mut parsed);
        parsed.described_blockers
    }

    fn messages(text: &str) -> Vec<String> {
        blockers(text).into_iter().map(|link| link.message).collect()
    }

    #[test]
    fn the_deepest_rows_that_are_not_ready_are_the_blockers() {
        let expected = [
            "Machine cp-a is not ready: BootstrapFailed: 1 of 2 completed",
            "3 Machines are not ready: WaitingForControlPlane: See md-a, md-b, ...",
        ];
        assert_eq!(messages(V1BETA1), expected);
        assert_eq!(blockers(V1BETA1)[1].object_ref, Some(ObjectRef::new("cluster.x-k8s.io", "Machine", "", "md-a")));
    }

    #[test]
    fn a_listed_condition_gives_its_line_and_its_whole_message() {
        let found = blockers(V1BETA2);
        let [link] = &found[..] else { panic!("{found:?}") };
        let expected = "Machine m is not ready: NotReady: NodeHealthy: Node.Ready: no network; HealthCheck: late";
        assert_eq!((&*link.message, link.log.as_ref().unwrap().line), (expected, 9));
        assert_eq!(link.object_ref, Some(ObjectRef::new("cluster.x-k8s.io", "Machine", "ns", "m")));
    }

    #[test]
    fn a_status_may_follow_counts_and_the_type_of_its_condition() {
        let header = V1BETA2.lines().next().unwrap();
        let text = format!("{header}\nCluster/c  1/1  0  0  1  Available: Unknown  InternalError  2d3h\n");
        assert_eq!(messages(&text), ["Cluster c is not ready: InternalError"]);
    }

    #[test]
    fn a_cluster_that_is_ready_in_its_last_table_has_no_blockers() {
        assert!(blockers(&format!("{V1BETA1}$ sleep 60\n{}", V1BETA1.replace("False", "True"))).is_empty());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn framing_indentation_and_line_ends_change_no_blocker(
            table in prop::sample::select(vec![V1BETA1, V1BETA2]),
            before in r"(```\n|\$ clusterctl describe cluster c\n){0,2}",
            line_end in r" {0,3}(\r?\n){1,2}",
            indent in " {0,4}",
        ) {
            let lines: Vec<_> = table.lines().map(|line| format!("{indent}{line}")).collect();
            let text = format!("{before}{}\n```\nMachine/x False Error Prose 1m\n", lines.join(line_end.as_str()));
            prop_assert_eq!(messages(&text), messages(table));
        }
    }
}
