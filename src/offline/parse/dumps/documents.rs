//! Finds the Kubernetes objects in a YAML or JSON file: single objects, lists, streams of documents, and the output of
//! `kubectl cluster-info dump`, which has Pod logs between its lists.

use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::manifests::{self, Parts};
use super::yaml_json::{Parsed, parse_json, parse_yaml};
use crate::api::Coverage;
use crate::facts::{Json, NamespacedName};
use crate::offline::parse::bytes::decode::count_newlines;
use crate::offline::parse::parsed::{ParsedArtifacts, Source};
use crate::rules::RuleSet;
use crate::util::text::pattern;

/// After this many names that are not found in the text, line numbers are no longer searched for.
const MAX_MISSES: usize = 20;

static LOOKS_LIKE_YAML: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?mR)^(?:- )?(?:apiVersion: \S+|kind: \w+|items:)\s*$|\A(?:---\s+)?(?:coverage|tests|verdict):\s*\w*\s*$")
});
/// The first key of an object, a list or a saved report. Tools that rewrite JSON may put their keys in any order.
static LOOKS_LIKE_JSON: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"\A\s*(?:\[\s*)?\{\s*"(?:(?:apiVersion|kind|items|metadata|verdict)"\s*:|(?:spec|status|data|coverage)"\s*:\s*\{|tests"\s*:\s*\[)"#,
    )
});
static POD_LOG: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?ms)^==== START logs for container \S+ of pod ([^/\s]+)/(\S+) ====\r?\n(.*?)(?:^==== END logs [^\n]*|\z)",
    )
});
static PASTE_PREFIX: LazyLock<Regex> = LazyLock::new(|| pattern(r"\A(?:(?:\$ |```).*\n)+"));
static SECRET: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?mR)^[\s-]*"?kind"?: ?"?Secret(?:List)?\b|"kind": ?"Secret(?:List)?""#));

/// An audit log also has a `kind` on each line, but must be read as a log.
pub(crate) fn looks_like_objects(head: &str) -> bool {
    (LOOKS_LIKE_YAML.is_match(head) || LOOKS_LIKE_JSON.is_match(strip_framing(head))) && !head.contains("audit.k8s.io/")
}

/// Removes the shell command and the Markdown fence that often surround pasted output.
fn strip_framing(mut text: &str) -> &str {
    if let Some(framing) = PASTE_PREFIX.find(text) {
        text = &text[framing.end() - 1..];
    }
    text.trim_end().strip_suffix("```").unwrap_or(text)
}

pub(crate) fn has_data_extension(source: &Source) -> bool {
    [".yaml", ".yml", ".json"].iter().any(|extension| source.path.trim_end_matches(".gz").ends_with(extension))
}

pub(crate) fn starts_with_an_object(text: &str) -> bool {
    text.starts_with("apiVersion:") || LOOKS_LIKE_JSON.is_match(strip_framing(text))
}

/// Returns what is to be read as a log: the text around the objects, or all of it if it only quotes a few lines of one.
pub(crate) fn read(source: &Arc<Source>, text: &str, rules: &RuleSet, parsed: &mut ParsedArtifacts) -> Option<String> {
    if POD_LOG.is_match(text) {
        read_cluster_info_dump(source, text, rules, parsed);
        return None;
    }
    read_objects_among_text(source, text, 1, rules, parsed)
}

fn read_objects_among_text(
    source: &Arc<Source>,
    text: &str,
    line: usize,
    rules: &RuleSet,
    parsed: &mut ParsedArtifacts,
) -> Option<String> {
    // A Secret is never read as a log, because a log line may be quoted in the report.
    let may_be_a_log = |has_objects: bool| !has_objects && !SECRET.is_match(text);
    match (!has_data_extension(source)).then(|| manifests::split(text)).flatten() {
        Some(Parts { manifests, log }) => {
            let has_objects = !manifests.trim().is_empty() && read_objects(source, &manifests, line, rules, parsed);
            Some(if may_be_a_log(has_objects) { text.into() } else { log })
        }
        None => may_be_a_log(read_objects(source, text, line, rules, parsed)).then(|| text.into()),
    }
}

fn read_cluster_info_dump(source: &Arc<Source>, text: &str, rules: &RuleSet, parsed: &mut ParsedArtifacts) {
    // A job's log can have the dump in the middle of its own output.
    let read_between_pod_logs = |text: &str, line: usize, parsed: &mut ParsedArtifacts| {
        if let Some(log) = read_objects_among_text(source, text, line, rules, parsed) {
            let _ = crate::offline::parse::logs::log::read(source, line, log.as_bytes(), rules, parsed);
        }
    };
    let mut offset = 0;
    let mut line = 1;
    for section in POD_LOG.captures_iter(text) {
        let (Some(whole), Some(log)) = (section.get(0), section.get(3)) else { continue };
        read_between_pod_logs(&text[offset..whole.start()], line, parsed);
        line += count_newlines(&text.as_bytes()[offset..log.start()]);

        let namespace = &section[1];
        let mut pod_source = Source { named_by_user: false, ..Source::clone(source) };
        pod_source.parsed_path.pod = Some(NamespacedName::new(namespace, &section[2]));
        pod_source.parsed_path.namespace = Some(namespace.into());
        let _ =
            crate::offline::parse::logs::log::read(&pod_source.into(), line, log.as_str().as_bytes(), rules, parsed);
        line += count_newlines(log.as_str().as_bytes());
        offset = whole.end();
    }
    read_between_pod_logs(&text[offset..], line, parsed);
}

/// Returns whether the text has objects, or a list with none.
fn read_objects(
    source: &Arc<Source>,
    text: &str,
    first_line: usize,
    rules: &RuleSet,
    parsed: &mut ParsedArtifacts,
) -> bool {
    let Parsed { documents, error } = parse(text);
    let mut objects = Vec::new();
    for document in documents {
        read_saved_report(&document, source, parsed);
        objects.extend(objects_in(document, source));
    }

    let is_empty_list = error.is_none() && (text.contains("items") || text.trim().is_empty());
    let has_objects = !objects.is_empty() || is_empty_list;
    parsed.recognised_files += usize::from(has_objects || (error.is_none() && SECRET.is_match(text)));
    let is_meant_as_data =
        has_objects || has_data_extension(source) || starts_with_an_object(text) || SECRET.is_match(text);
    if let Some(error) = error.filter(|_| is_meant_as_data) {
        let line = first_line + error.line.saturating_sub(1);
        parsed.gaps.push(format!("{}:{line}: {}", source.path, error.reason));
    }

    let mut lines = LineFinder { rest: text, line: first_line, misses: 0 };
    for object in objects {
        let line = lines.line_of(&object.key().name);
        super::objects::read(object, source, line, rules, parsed);
    }
    has_objects
}

/// The objects that can be read, each with the line of its name.
pub(crate) fn objects_with_lines(source: &Source, text: &str) -> Vec<(Value, usize)> {
    let mut lines = LineFinder { rest: text, line: 1, misses: 0 };
    let objects = parse(text).documents.into_iter().flat_map(|document| objects_in(document, source));
    objects.map(|object| (lines.line_of(&object.key().name), object)).map(|(line, object)| (object, line)).collect()
}

fn parse(text: &str) -> Parsed {
    let body = strip_framing(text);
    if LOOKS_LIKE_JSON.is_match(body) { parse_json(body) } else { parse_yaml(body) }
}

/// Finds the line of each object's name. Objects come in the order of the text, so each search starts after the previous name.
struct LineFinder<'a> {
    rest: &'a str,
    line: usize,
    misses: usize,
}

impl LineFinder<'_> {
    /// A name that is escaped in the text is not found, and gets the line of the previous name.
    fn line_of(&mut self, name: &str) -> usize {
        if let Some(start) = self.find(name) {
            self.line += count_newlines(&self.rest.as_bytes()[..start]);
            self.rest = &self.rest[start + name.len()..];
        } else {
            self.misses += 1;
        }
        self.line
    }

    fn find(&self, name: &str) -> Option<usize> {
        if name.is_empty() || self.misses >= MAX_MISSES {
            return None;
        }
        let follows_name_key =
            |start: &usize| self.rest[..*start].trim_end_matches([' ', '"', '\'', ':']).ends_with("name");
        self.rest.match_indices(name).map(|(start, _)| start).find(follows_name_key)
    }
}

/// Takes the coverage and the test results from the document, if it is a report that deflake saved.
fn read_saved_report(document: &Value, source: &Source, parsed: &mut ParsedArtifacts) {
    let Some(Ok(coverage)) = document.get("coverage").map(Coverage::deserialize) else { return };
    if let Some(status) = coverage.command_status
        && status != 0
    {
        parsed.note_run_failure(source.at(1), format!("The command of `deflake run` ended with status {status}"));
    }
    parsed.expects_results |= source.file_name() == "diagnoses.json";
    parsed.saved_coverage = Some(coverage.into());
    parsed.saved_tests = Vec::deserialize(&document["tests"]).unwrap_or_default();
}

/// Returns the objects in a document. The items of a list such as a `PodList`, and some dumped objects, do not state their kind.
/// They get it from the list or the file's path.
fn objects_in(mut document: Value, source: &Source) -> Vec<Value> {
    let list_kind = document.text("kind").strip_suffix("List");
    let default_kind = list_kind.or(source.parsed_path.kind.as_deref()).unwrap_or_default().to_owned();
    let items = match (document.get_mut("items").map(Value::take), document) {
        (Some(Value::Array(items)), _) | (None, Value::Array(items)) => items,
        (Some(_), _) => Vec::new(),
        (None, object) => vec![object],
    };
    let mut objects = Vec::new();
    for mut item in items {
        // A Secret that was cut off before its metadata still has values to redact.
        if !item["metadata"].is_object() && item["kind"] != "Secret" {
            continue;
        }
        if item.text("kind").is_empty() {
            item["kind"] = json!(default_kind);
        }
        if !item.text("kind").is_empty() {
            objects.push(item);
        }
    }
    objects
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{BUILT_IN_RULES, mutated, node, pod_failing, seeded, with};

    fn names(text: &str) -> (Vec<String>, Vec<String>) {
        let mut parsed = ParsedArtifacts::default();
        read(&Source { path: "a.yaml".into(), ..Source::default() }.into(), text, &BUILT_IN_RULES, &mut parsed);
        (parsed.objects.iter().map(|dumped| format!("{}:{}", dumped.object, dumped.line)).collect(), parsed.gaps)
    }

    fn list() -> Value {
        let pod = with(pod_failing("p", "n1", "app", "Always", 0), "kind", json!("Pod"));
        json!({"apiVersion": "v1", "items": [with(node("n1", &["app"]), "kind", json!("Node")), pod], "kind": "List"})
    }

    #[test]
    fn lists_streams_and_a_cluster_info_dump_give_their_objects_with_their_lines() {
        let nodes = "{\n\"kind\": \"NodeList\",\n\"items\": [{\"metadata\": {\"name\": \"a\"}}]\n}\n";
        let log =
            "==== START logs for container c of pod ns/p ====\nhello\n==== END logs for container c of pod ns/p ====\n";
        assert_eq!(names(&format!("{nodes}{log}{nodes}")), (vec!["Node a:3".into(), "Node a:10".into()], vec![]));
        let stream =
            "```\n$ kubectl get nodes\nkind: Node\nmetadata:\n  name: a\n---\nkind: Node\nmetadata: {name: b}\n```\n";
        assert_eq!(names(stream).0, ["Node a:5", "Node b:8"]);
    }

    #[test]
    fn one_bad_document_is_named_and_the_rest_are_read() {
        let padding = "  a: b\n".repeat(20);
        let (found, gaps) =
            names(&format!("kind: Secret\ndata: hunter2: x\n---\nkind: Node\nmetadata:\n  name: a\n{padding}"));
        assert_eq!(
            (found, gaps),
            (vec!["Node a:6".into()], vec!["a.yaml:2: not valid YAML, or nested or aliased too deeply".into()])
        );
    }

    #[test]
    fn yaml_with_cr_line_ends_is_parsed() {
        let text = "kind: Node\rmetadata:\r  name: a\r---\rkind: Node\rmetadata:\r  name: b\r";
        assert!(looks_like_objects(text));
        assert_eq!(names(text).0, ["Node a:1", "Node b:1"]);
    }

    #[test]
    fn deep_nesting_and_an_alias_bomb_are_refused() {
        let bomb = (1..12).fold("kind: Pod\na0: &a0 [x, x]\n".to_owned(), |text, level| {
            format!("{text}a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9))
        });
        for text in [bomb + &"b: c\n".repeat(20), format!("{{\"items\": {}", "[".repeat(100_000))] {
            assert!(names(&text).1[0].contains("too deeply"));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_cut_off_list_keeps_its_first_object(cut in 1usize..60) {
            for text in [serde_json::to_string_pretty(&list()).unwrap(), serde_saphyr::to_string(&list()).unwrap()] {
                prop_assert!(names(&text[..text.len() - cut]).0[0].starts_with("Node n1:"));
            }
        }

        #[test]
        fn junk_in_a_list_loses_no_more_than_its_objects(list in mutated(list())) {
            prop_assert!(names(&list.to_string()).0.len() <= 2);
        }
    }
}
