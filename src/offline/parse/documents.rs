//! Files of YAML or JSON: single objects, lists, streams of them, and `kubectl cluster-info dump`, which has logs in between.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::evidence::{Evidence, Source};
use crate::api::Coverage;
use crate::facts::{Json, NamespacedName};
use crate::rules::RuleSet;
use crate::util::text::pattern;

/// Deeper than any CRD's schema.
const MAX_DEPTH: usize = 100;
/// How many lines may be dropped from the end of a file that was cut off.
const CUT_OFF: usize = 8;
const MAX_MISSES: usize = 20;

static YAML: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?m)^(?:- )?(?:apiVersion: \S+|kind: \w+|items:)\s*$|\A(?:---\s+)?(?:coverage|tests):\s*$")
});
/// The first key of an object, a list or a saved report. Tools that rewrite JSON may put their keys in any order.
static JSON: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"\A\s*(?:\[\s*)?\{\s*"(?:(?:apiVersion|kind|items|metadata)"\s*:|(?:spec|status|data|coverage)"\s*:\s*\{|tests"\s*:\s*\[)"#,
    )
});
static POD_LOG: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?ms)^==== START logs for container \S+ of pod ([^/\s]+)/(\S+) ====\r?\n(.*?)(?:^==== END logs [^\n]*|\z)",
    )
});
static FRAMING: LazyLock<Regex> = LazyLock::new(|| pattern(r"\A(?:(?:\$ |```).*\n)+"));
static SECRET: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?m)^[\s-]*"?kind"?: ?"?Secret(?:List)?\b"#));

/// An audit log has a kind on each line too, but is a log.
pub(super) fn looks_like_objects(head: &str) -> bool {
    (YAML.is_match(head) || JSON.is_match(unframed(head))) && !head.contains("audit.k8s.io/")
}

/// A paste often has the command that printed it, or a Markdown fence, around it.
fn unframed(mut text: &str) -> &str {
    if let Some(framing) = FRAMING.find(text) {
        text = &text[framing.end() - 1..];
    }
    text.trim_end().strip_suffix("```").unwrap_or(text)
}

pub(super) fn read(source: &Arc<Source>, text: &str, rules: &RuleSet, evidence: &mut Evidence) {
    let newlines = |part: &str| memchr::memchr_iter(b'\n', part.as_bytes()).count();
    let (mut done, mut line) = (0, 1);
    for section in POD_LOG.captures_iter(text) {
        let (Some(whole), Some(log)) = (section.get(0), section.get(3)) else { continue };
        read_part(source, &text[done..whole.start()], line, rules, evidence);
        line += newlines(&text[done..log.start()]);
        let mut of_pod = Source { explicit_input: false, ..Source::clone(source) };
        (of_pod.parsed_path.pod, of_pod.parsed_path.namespace) =
            (Some(NamespacedName::new(&section[1], &section[2])), Some(section[1].into()));
        let _ = super::log::read(&of_pod.into(), line, log.as_str().as_bytes(), rules, evidence);
        (done, line) = (whole.end(), line + newlines(log.as_str()));
    }
    read_part(source, &text[done..], line, rules, evidence);
}

fn read_part(source: &Arc<Source>, text: &str, first_line: usize, rules: &RuleSet, evidence: &mut Evidence) {
    let (documents, flaw) = parse(unframed(text));
    let objects: Vec<_> = documents.into_iter().flat_map(|document| flatten(document, source, evidence)).collect();
    let is_empty_list = flaw.is_none() && (text.contains("items") || text.trim().is_empty());
    if objects.is_empty() && !is_empty_list && !SECRET.is_match(text) {
        // Prose or a log that quotes a few lines of an object.
        let _ = super::log::read(source, first_line, text.as_bytes(), rules, evidence);
        let is_data = [".yaml", ".yml", ".json"].iter().any(|ending| source.path.ends_with(ending))
            || text.starts_with("apiVersion:");
        if !is_data {
            return;
        }
    } else if flaw.is_none() || !objects.is_empty() {
        evidence.recognised += 1;
    }
    evidence.gaps.extend(flaw.map(|(line, flaw)| format!("{}:{}: {flaw}", source.path, first_line + line.max(1) - 1)));

    // Objects come in order. A name that is escaped in the text is not found, and then the searching stops.
    let (mut at, mut line, mut misses) = (0, first_line, 0);
    let mut line_of = |name: &str| {
        let ahead = if misses < MAX_MISSES && !name.is_empty() { &text[at..] } else { "" };
        let is_name = |start: &usize| ahead[..*start].trim_end_matches([' ', '"', '\'', ':']).ends_with("name");
        match ahead.match_indices(name).map(|(start, _)| start).find(is_name) {
            Some(start) => {
                line += memchr::memchr_iter(b'\n', &ahead.as_bytes()[..start]).count();
                at += start + name.len();
            }
            None => misses += 1,
        }
        line
    };
    for object in objects {
        super::objects::read(object, source, &mut line_of, rules, evidence);
    }
}

/// The documents, and the line and the reason if some of the text is lost. A parser's own message could quote a Secret.
fn parse(text: &str) -> (Vec<Value>, Option<(usize, &'static str)>) {
    if JSON.is_match(text) {
        let mut documents = Vec::new();
        for document in serde_json::Deserializer::from_str(text).into_iter() {
            match document {
                Ok(document) => documents.push(document),
                // A whole document is worth more than its closing brackets.
                Err(error) if error.is_eof() => {
                    documents.extend(mended_json(text).filter(|_| documents.is_empty()));
                    return (documents, Some((error.line(), "cut off")));
                }
                Err(error) => return (documents, Some((error.line(), "not valid JSON, or nested too deeply"))),
            }
        }
        return (documents, None);
    }
    let error = match yaml(text) {
        Ok(documents) => return (documents, None),
        Err(error) => error,
    };
    let line = error.location().map_or(1, |location| location.line().try_into().unwrap_or(1));
    if matches!(*error, serde_saphyr::Error::Budget { .. }) {
        return (whole_documents(text), Some((line, "nested too deeply, or expands too much through aliases")));
    }
    let ends = text.trim_end().rmatch_indices('\n').take(CUT_OFF).map(|(end, _)| end);
    let is_near_the_end = line + CUT_OFF >= text.lines().count();
    if let Some(documents) = ends.filter(|_| is_near_the_end).find_map(|end| yaml(&text[..end]).ok()) {
        return (documents, Some((line, "cut off")));
    }
    (whole_documents(text), Some((line, "not valid YAML, or nested or aliased too deeply")))
}

/// The documents of a stream that can be read on their own.
fn whole_documents(text: &str) -> Vec<Value> {
    text.split("\n---").filter(|part| part.len() < text.len()).filter_map(|part| yaml(part).ok()).flatten().collect()
}

fn yaml(text: &str) -> Result<Vec<Value>, Box<serde_saphyr::Error>> {
    // The size of the text is bounded already. These grow with it, so that only aliases can exceed them.
    let room = text.len() * 2 + 1000;
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        duplicate_keys: serde_saphyr::options::DuplicateKeyPolicy::LastWins,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH, max_nodes: room, max_events: room, max_documents: room, max_total_scalar_bytes: room,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(Box::new)
}

/// Closes what is open after the last whole value.
fn mended_json(text: &str) -> Option<Value> {
    let (mut open, mut in_string, mut escaped) = (Vec::new(), false, false);
    let mut last_whole = (0, 0);
    for (at, byte) in text.bytes().enumerate() {
        match (in_string, byte) {
            (true, _) if escaped => escaped = false,
            (true, b'\\') => escaped = true,
            (_, b'"') => in_string = !in_string,
            (false, b'{') => open.push('}'),
            (false, b'[') => open.push(']'),
            (false, b'}' | b']') => last_whole = (at + 1, open.pop().map_or(0, |_| open.len())),
            (false, b',') => last_whole = (at, open.len()),
            _ => {}
        }
    }
    let closers = open.get(..last_whole.1)?.iter().rev();
    serde_json::from_str(&text[..last_whole.0].chars().chain(closers.copied()).collect::<String>()).ok()
}

/// The objects in a document. The items of a typed list, and some dumps, do not state their kind.
fn flatten(mut document: Value, source: &Source, evidence: &mut Evidence) -> Vec<Value> {
    let kind = document
        .text("kind")
        .strip_suffix("List")
        .or(source.parsed_path.kind.as_deref())
        .unwrap_or_default()
        .to_owned();
    if let Some(coverage) = document.get("coverage").and_then(|coverage| Coverage::deserialize(coverage).ok()) {
        if let Some(status) = coverage.command_status.filter(|status| *status != 0) {
            evidence.note_run_failure(source.at(1), format!("The command of `deflake run` ended with status {status}"));
        }
        evidence.saved_coverage = Some(coverage);
        evidence.saved_tests = Vec::deserialize(&document["tests"]).unwrap_or_default();
    }
    let items = match document.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        Some(_) => Vec::new(),
        None if document.is_array() => document.as_array_mut().map(std::mem::take).unwrap_or_default(),
        None => vec![document],
    };
    let objects = items.into_iter().filter(|item| item["metadata"].is_object()).map(|mut object| {
        if object.text("kind").is_empty() {
            object["kind"] = json!(kind);
        }
        object
    });
    objects.filter(|object| !object.text("kind").is_empty()).collect()
}

/// Whether this was one of the files in which Prow describes a run.
pub(super) fn read_job(source: &Source, text: &str, evidence: &mut Evidence) -> bool {
    let Ok(record) = serde_json::from_str::<Value>(text) else { return false };
    evidence.recognised = 1;
    match source.path.rsplit('/').next() {
        Some("started.json") => {
            evidence.job.started = record["timestamp"].as_i64().and_then(|second| Timestamp::from_second(second).ok());
        }
        Some("finished.json") => {
            evidence.job.passed =
                record["passed"].as_bool().or(record["result"].as_str().map(|result| result == "SUCCESS"));
            if evidence.job.passed == Some(false) {
                evidence.note_run_failure(source.at(1), "Prow records the job as failed");
            }
        }
        _ => evidence.job.name = record.at("spec.job").as_str().map(String::from),
    }
    true
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{mutated, node, pod_failing, seeded, with};

    fn names(text: &str) -> (Vec<String>, Vec<String>) {
        let mut evidence = Evidence::default();
        read(&Source { path: "a.yaml".into(), ..Source::default() }.into(), text, &RuleSet::default(), &mut evidence);
        (evidence.objects.iter().map(|dumped| format!("{}:{}", dumped.object, dumped.line)).collect(), evidence.gaps)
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
