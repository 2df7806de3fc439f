//! Reads the lines around those that a report cites, for the HTML page. The files are read a second time, since the first pass cannot
//! know which lines will be cited.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::Read;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::Input;
use super::bytes::decode::{head, in_blocks, peek, utf8};
use crate::api::LogRef;
use crate::report::artifact_path::SAVED_LOGS;
use crate::report::{Excerpt, Excerpts};
use crate::util::text::{KnownSecrets, printable, redact, shorten};

const MAX_EXCERPTS: usize = 400;
/// How many lines are shown before and after the cited one.
const CONTEXT_LINES: i64 = 5;
/// How many lines before the cited one are searched for the start of a secret that spans lines, such as a private key.
const REDACTION_LINES: usize = 100;
const MAX_LINE_LENGTH: usize = 1000;
/// How much of a dump is searched for the line that the report quotes, and how long that quote must be.
const MAX_DUMP_BYTES: u64 = 8 << 20;
const MIN_QUOTE: usize = 6;

/// A Secret's values have no form that redaction could rely on, so no line of a file that holds one is shown.
static SECRET_OBJECT: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"(?-u)kind"?: *["']?Secret(List)?\b"#).ok());

/// `run_folder` is where the run's files are among the inputs. Standard input and pipes cannot be read again, and get no excerpts.
pub(crate) fn read_excerpts<'a>(
    inputs: &[Input],
    run_folder: &str,
    cited: impl Iterator<Item = (&'a LogRef, &'a str)>,
    secrets: &KnownSecrets,
) -> Excerpts {
    let mut wanted: BTreeMap<&str, BTreeMap<i64, &str>> = BTreeMap::new();
    // The cited line of a JUnit file is that of an element, whose text the diagnosis already quotes.
    for (log, message) in cited.filter(|(log, _)| !log.path.to_lowercase().ends_with(".xml")).take(MAX_EXCERPTS) {
        wanted.entry(&log.path).or_default().entry(log.line).or_insert(message);
    }
    // `deflake run` cites the logs that it saves from the artifacts folder, which may lie below the folder that is being read.
    let is_cited_as = |name: &str, path: &str| {
        name == path
            || (path.contains(SAVED_LOGS) && name.starts_with(run_folder) && name.ends_with(&format!("/{path}")))
    };
    let may_hold =
        |input: &Input, path: &str| input.alone || path.starts_with(&input.name) || is_cited_as(&input.name, path);

    let mut excerpts = Excerpts::new();
    for input in inputs.iter().filter(|input| wanted.keys().any(|path| may_hold(input, path))) {
        if !input.file.as_ref().is_some_and(|file| file.is_file()) {
            continue;
        }
        input.unpack(&mut |file, content| {
            let Some(((path, lines), reader)) =
                wanted.iter().find(|(path, _)| is_cited_as(&file.name, path)).zip(content.ok())
            else {
                return;
            };
            let is_dump = path.to_lowercase().ends_with(".yaml");
            let (mut reader, _) = peek(reader, if is_dump { MAX_DUMP_BYTES } else { 0 });
            let dump = String::from_utf8_lossy(head(&reader)).into_owned();
            let marked: Vec<_> =
                lines.iter().map(|(line, message)| (*line, quoted_line(&dump, *line, message))).collect();
            let windows: BTreeMap<_, _> =
                windows(&mut reader, &marked.iter().map(|(_, marked)| *marked).collect()).into_iter().collect();
            for (line, marked) in marked {
                let excerpt =
                    windows.get(&marked).map(|window| Excerpt { marked, lines: safe_lines(window, marked, secrets) });
                excerpts.extend(excerpt.map(|excerpt| (LogRef { path: (*path).into(), line }, excerpt)));
            }
        });
    }
    excerpts
}

/// The line of a dumped object whose message, reason or finalizer the report quotes, or else the line of its name.
fn quoted_line(dump: &str, name_line: i64, message: &str) -> i64 {
    let (mut start, mut best) = (0, None);
    for (number, line) in (1..).zip(dump.lines()) {
        if line.starts_with("---") || line.starts_with("- apiVersion:") {
            if number > name_line {
                break;
            }
            (start, best) = (number, None);
        }
        let entry = line.trim_start_matches([' ', '-']);
        // A finalizer, or one line of a longer message, has no key.
        let value = ["message: ", "reason: "].iter().find_map(|key| entry.strip_prefix(key)).unwrap_or(entry);
        let value = value.trim_matches(['"', '\'']);
        if number > start && value.len() > best.map_or(MIN_QUOTE, |(length, _)| length) && message.contains(value) {
            best = Some((value.len(), number));
        }
    }
    best.map_or(name_line, |(_, number)| number)
}

/// Consecutive lines, with their numbers.
type Window = Vec<(i64, String)>;

/// For each cited line, the lines that end with the last one to be shown.
fn windows(reader: &mut dyn Read, cited: &BTreeSet<i64>) -> Vec<(i64, Window)> {
    let mut windows = Vec::new();
    let mut recent = VecDeque::new();
    let mut number = 0;
    let mut has_secret = false;
    let mut pending = cited.iter().copied().peekable();
    // What was read before an error is still of use.
    let _ = in_blocks(utf8(reader), |block| {
        has_secret |= SECRET_OBJECT.as_ref().is_none_or(|secret| secret.is_match(block));
        for line in block.split_inclusive(|byte| *byte == b'\n') {
            number += 1;
            if pending.peek().is_none() {
                return;
            }
            if recent.len() == REDACTION_LINES {
                recent.pop_front();
            }
            recent.push_back((number, String::from_utf8_lossy(line.trim_ascii_end()).into_owned()));
            if let Some(line) = pending.next_if(|line| line.saturating_add(CONTEXT_LINES) <= number) {
                windows.push((line, recent.iter().cloned().collect()));
            }
        }
    });
    windows.extend(pending.filter(|line| *line <= number).map(|line| (line, recent.iter().cloned().collect())));
    if has_secret { Vec::new() } else { windows }
}

/// The lines are redacted together, because a secret may span lines.
fn safe_lines(window: &[(i64, String)], cited: i64, secrets: &KnownSecrets) -> Window {
    let together = redact(&window.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>().join("\n"));
    let show = |(number, text): (i64, &str)| {
        let mut text = text.to_owned();
        secrets.hide_in(&mut text);
        (number, shorten(&printable(&text), MAX_LINE_LENGTH))
    };
    let numbered = window.iter().map(|(number, _)| *number).zip(together.split('\n'));
    numbered.filter(|(number, _)| number + CONTEXT_LINES >= cited).map(show).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::text::REDACTED;

    fn shown(text: &str, line: i64) -> Vec<String> {
        let windows = windows(&mut text.as_bytes(), &BTreeSet::from([line]));
        let secrets = KnownSecrets::new(&["dumped-value".into()]);
        windows.iter().flat_map(|(line, window)| safe_lines(window, *line, &secrets)).map(|(_, text)| text).collect()
    }

    #[test]
    fn an_excerpt_has_the_lines_around_the_cited_one_as_far_as_the_file_goes() {
        let text = (1..=20).map(|number| number.to_string()).collect::<Vec<_>>().join("\r\n");
        assert_eq!(shown(&text, 10).join(" "), "5 6 7 8 9 10 11 12 13 14 15");
        assert_eq!(shown(&text, 1).join(" "), "1 2 3 4 5 6");
        assert_eq!(shown(&text, 20).join(" "), "15 16 17 18 19 20");
        assert_eq!(shown(&text, 21), [""; 0]);
    }

    #[test]
    fn a_dump_is_marked_where_it_has_the_quoted_words_and_in_the_cited_object() {
        let object = "- apiVersion: v1\n  metadata:\n    name: a\n  status:\n    reason: NoPlumLeft\n    message: 'the plum is gone'\n";
        let marked = |line, message| quoted_line(&object.repeat(2), line, message);
        assert_eq!(
            [marked(3, "NoPlumLeft: the plum is gone"), marked(9, "NoPlumLeft"), marked(9, "a pear")],
            [6, 11, 9]
        );
        let block = "name: a\nreason: NoPlumLeft\nmessage: |-\n  the orchard is bare because:\n  * it is winter\n";
        assert_eq!(quoted_line(block, 1, "NoPlumLeft: the orchard is bare because: it is winter"), 4);
    }

    #[test]
    fn no_secret_is_shown_even_if_it_begins_above_the_excerpt() {
        let key = format!("-----BEGIN RSA PRIVATE KEY-----\n{}-----END RSA PRIVATE KEY-----\n", "short\n".repeat(20));
        let lines = shown(&format!("{key}error: dumped-value, password=hunter2\nlast"), 23);
        assert_eq!(lines[..4], [REDACTED; 4]);
        assert_eq!(lines[5..], ["error: [redacted], password=[redacted]", "last"]);
        assert_eq!(shown("data:\n  a: b\nkind: Secret\n", 1), [""; 0]);
    }
}
