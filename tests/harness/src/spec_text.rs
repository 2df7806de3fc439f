//! Cuts out of a run's artifacts the text that concerns one injected fault's spec.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use crate::faults::{Fault, Injection};

static TIME_OF_DAY: LazyLock<Regex> = LazyLock::new(|| Regex::new("[0-9]{2}:[0-9]{2}:[0-9]{2}").unwrap());
static SPEC_NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new("quick-start-[a-z0-9]{6}").unwrap());

/// Each file's path and content.
pub type Files = [(String, Vec<u8>)];

/// The kind of an object, the container of a Pod, or the name of a node's log. It is the same in every run.
fn kind_of(path: &str) -> String {
    let parts: Vec<_> = path.split('/').collect();
    match parts[..] {
        [.., "resources", kind, _] | [.., "resources", _, kind, _] => kind.into(),
        [.., "logs", _, deployment, _, _] => deployment.into(),
        [.., "pods", _, container, _] => container.into(),
        _ => parts[parts.len() - 1].split('.').next().unwrap().into(),
    }
}

/// The text of the files below `clusters`, joined by kind.
pub fn by_kind(files: &Files, select: impl Fn(&str, &str) -> String) -> BTreeMap<String, String> {
    let mut texts: BTreeMap<_, String> = BTreeMap::new();
    for (path, content) in files.iter().filter(|(path, _)| path.starts_with("clusters")) {
        texts.entry(kind_of(path)).or_default().push_str(&select(path, &String::from_utf8_lossy(content)));
    }
    texts.retain(|_, text| !text.is_empty());
    texts
}

impl Fault {
    /// The spec's failure, its own files, and the lines of the shared logs from its time that name no other spec.
    pub fn text_of_its_spec(&self, files: &Files, injection: &Injection) -> BTreeMap<String, String> {
        let paths_in_namespace = files.iter().map(|(path, _)| path).filter(|path| path.contains(&injection.namespace));
        let mut own: Vec<_> =
            paths_in_namespace.flat_map(|path| SPEC_NAME.find_iter(path)).map(|name| name.as_str()).collect();
        own.push(&injection.namespace);
        let names_another = |text: &str| SPEC_NAME.find(text).is_some_and(|name| !own.contains(&name.as_str()));
        let [start, end] = [injection.start, injection.end].map(|time| time.strftime("%T").to_string());
        let shared_lines = |log: &str| {
            // A line with no time continues the entry before it.
            let mut is_kept = false;
            let lines = log.split_inclusive('\n').filter(|line| {
                if let Some(time) = TIME_OF_DAY.find(line).filter(|_| !line.starts_with('\t')) {
                    is_kept = (&*start..=&*end).contains(&time.as_str()) && !names_another(line);
                }
                is_kept
            });
            lines.collect()
        };
        let mut texts = by_kind(files, |path, text| match SPEC_NAME.find(path) {
            Some(_) if names_another(path) => String::new(),
            Some(_) => text.into(),
            None => shared_lines(text),
        });

        let junit = String::from_utf8_lossy(&files.iter().find(|(path, _)| path.starts_with("junit")).unwrap().1);
        let case =
            junit.split("<testcase ").find(|case| case.contains(&format!("With fault {} in ", self.name))).unwrap();
        let output = quick_xml::escape::unescape(case).unwrap();
        let failures = output.lines().filter(|line| line.contains("<failure ") || line.contains("Failed to get logs"));
        texts.insert("failure".into(), failures.flat_map(|line| [line, "\n"]).collect());
        texts
    }

    /// Whether the line has the words that an expert would quote. A log escapes the quotes in an error that it quotes.
    pub fn is_shown_by(&self, line: &str) -> bool {
        let line = line.replace('\\', "");
        self.truth.words.iter().any(|words| line.contains(words))
    }

    /// On an overloaded machine, a spec can time out before its cluster is far enough for the fault to have any effect. Its score would
    /// then mean nothing. A fault of the management cluster does not wait for that, and may leave no words in the suite's artifacts.
    pub fn took_effect(&self, files: &Files, injection: &Injection) -> bool {
        let left_its_words = || self.text_of_its_spec(files, injection).values().any(|text| self.is_shown_by(text));
        injection.injected && injection.failed && (self.serial || left_its_words())
    }
}
