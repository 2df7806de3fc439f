//! Reads the objects in the table that `clusterctl describe cluster` prints. The table is a tree, in which each object waits for those
//! below it.
//!
//! Rows are read word by word, because the columns differ between releases, and pasting often shifts them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use crate::api::ObjectRef;
use crate::facts::{self, ObjectView, Unready};
use crate::offline::parse::parsed::{ParsedArtifacts, Source};
use crate::util::text::{pattern, sanitize};

/// Tables are looked for in this many bytes at the start of a file.
pub(in crate::offline::parse) const MAX_TABLE_BYTES: u64 = 4 << 20;

const MAX_NAME: usize = 253;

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

pub(in crate::offline::parse) fn looks_like_table(head: &str) -> bool {
    head.lines().any(|line| HEADER.is_match(line))
}

/// The columns of a row from its status onwards.
struct Condition {
    line: usize,
    is_true: bool,
    /// The v1beta2 table has none.
    severity: String,
    reason: String,
    message: String,
}

impl Condition {
    fn parse(status: &str, words: &[&str], line: usize) -> Self {
        let (severity, words) = match words {
            [severity @ ("Error" | "Warning" | "Info"), rest @ ..] => ((*severity).to_owned(), rest),
            _ => (String::new(), words),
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

    fn view(&self, condition: &Condition, source: &Source) -> Option<ObjectView> {
        let (kind, name) = self.kind_and_name(condition)?;
        let namespace_in_path = source.parsed_path.namespace.as_deref().unwrap_or_default();
        let (namespace, name) = name.split_once('/').unwrap_or((namespace_in_path, name));
        let [kind, namespace, name] = [kind, namespace, name].map(|text| sanitize(text, MAX_NAME));
        let unready =
            Unready::printed(facts::Condition::new("", "", &condition.reason, &condition.message), &condition.severity);
        Some(ObjectView {
            unready: Some(unready),
            ..ObjectView::named(ObjectRef::new(api_group(&kind), &kind, &namespace, &name))
        })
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

pub(in crate::offline::parse) fn read(source: &Source, text: &str, parsed: &mut ParsedArtifacts) {
    for rows in tables(text) {
        // The objects above the current row, each with its indent and its index in `described`.
        let mut above: Vec<(usize, usize)> = Vec::new();
        for row in &rows {
            above.retain(|(indent, _)| *indent < row.indent);
            let Some(condition) = row.unready_condition() else { continue };
            let Some(mut view) = row.view(condition, source) else { continue };
            // References keep the table's order, which is that of provisioning.
            if let Some((_, parent)) = above.last() {
                let (parent, _) = &mut parsed.described[*parent];
                parent.references.push(view.object.clone());
                view.owners.push(parent.object.clone());
            }
            above.push((row.indent, parsed.described.len()));
            parsed.described.push((view, source.at(condition.line)));
        }
    }
    parsed.recognised_files += 1;
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const V1BETA1: &str = include_str!("../../../../tests/fuzz/describe-v1beta1.txt");
    const V1BETA2: &str = include_str!("../../../../tests/fuzz/describe-v1beta2.txt");

    /// Each object that is not ready, after its owner's kind.
    fn messages(text: &str) -> Vec<String> {
        assert!(looks_like_table(text));
        let mut parsed = ParsedArtifacts::default();
        read(&Source::default(), text, &mut parsed);
        let message = |(view, _): (ObjectView, _)| {
            let owner = view.owners.first().map(|owner| format!("{} > ", owner.kind)).unwrap_or_default();
            format!("{owner}{}: {}", view.object, view.unready.unwrap().condition)
        };
        parsed.described.into_iter().map(message).collect()
    }

    #[test]
    fn each_row_that_is_not_ready_is_an_object_below_the_last_such_row() {
        let found = messages(V1BETA1);
        for expected in [
            "KubeadmControlPlane > Machine cp-a: BootstrapFailed: 1 of 2 completed",
            "MachineDeployment > Machine md-a: WaitingForControlPlane: See md-a, md-b, ...",
        ] {
            assert!(found.iter().any(|it| it == expected), "{found:#?}");
        }
    }

    #[test]
    fn a_listed_condition_gives_its_whole_message() {
        let found = messages(V1BETA2);
        let expected = "Machine ns/m: NotReady: NodeHealthy: Node.Ready: no network; HealthCheck: late";
        assert!(found.last().unwrap().ends_with(expected), "{found:#?}");
    }

    #[test]
    fn a_status_may_follow_counts_and_the_type_of_its_condition() {
        let header = V1BETA2.lines().next().unwrap();
        let text = format!("{header}\nCluster/c  1/1  0  0  1  Available: Unknown  InternalError  2d3h\n");
        assert_eq!(messages(&text), ["Cluster c: InternalError"]);
    }

    #[test]
    fn a_cluster_that_is_ready_in_its_last_table_has_no_blockers() {
        assert!(messages(&format!("{V1BETA1}$ sleep 60\n{}", V1BETA1.replace("False", "True"))).is_empty());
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
