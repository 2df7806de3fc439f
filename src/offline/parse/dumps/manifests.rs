//! Separates the manifests that a log prints from the log's own lines.

use std::sync::LazyLock;

use regex::Regex;

use crate::util::text::pattern;

/// Matches a line that can stand at the top level of a YAML or JSON document.
static TOP_LEVEL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^(?:[a-z]\w*:(?: |$)|"[^"]*"\s*:|- |---$|#(?: |$)|[{}]|\[(?:\{|$)|\],?$)"#));
/// These look like keys too.
static PROGRAMS_WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:error|panic|fatal|make|bash|sh|go):"));
static OBJECTS_KEY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"^(?:- )?(?:apiVersion|kind|items|coverage):|"(?:apiVersion|kind|items|metadata)"\s*:"#)
});

/// Each has all the lines of the text, with the other's left empty, so that line numbers stay right.
pub(crate) struct Parts {
    pub manifests: String,
    pub log: String,
}

/// `None` if the text has only manifests, apart from the commands and Markdown fences that people paste with them.
pub(crate) fn split(text: &str) -> Option<Parts> {
    let mut is_data = true;
    let lines = text.lines().map(|line| {
        if !line.is_empty() && !line.starts_with(char::is_whitespace) {
            is_data = TOP_LEVEL.is_match(line.trim_end()) && !PROGRAMS_WORD.is_match(line);
        }
        (is_data, line)
    });
    let lines: Vec<_> = lines.collect();
    let mut parts = Parts { manifests: String::new(), log: String::new() };
    for block in lines.chunk_by(|a, b| a.0 == b.0) {
        let is_manifest = block.iter().any(|(is_data, line)| *is_data && OBJECTS_KEY.is_match(line));
        let ends_yaml = !is_manifest && parts.manifests.trim_start().starts_with(|c| !matches!(c, '{' | '['));
        for (index, (_, line)) in block.iter().enumerate() {
            let separator = if ends_yaml && index == 0 { "---" } else { "" };
            parts.manifests.extend([if is_manifest { line } else { separator }, "\n"]);
            parts.log.extend([if is_manifest { "" } else { line }, "\n"]);
        }
    }
    let is_framing = |line: &str| line.trim().is_empty() || line.starts_with("$ ") || line.starts_with("```");
    (!parts.log.lines().all(is_framing)).then_some(parts)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_line_is_in_one_part_and_keeps_its_number(text in "((kind: Pod|spec:|  a: b|error: no|\\+ make|\\{|)\n){0,12}Done\n") {
            let Parts { manifests, log } = split(&text).unwrap();
            let joined = manifests.lines().zip(log.lines()).map(|(a, b)| format!("{}{b}\n", a.trim_start_matches("---")));
            prop_assert_eq!(joined.collect::<String>(), text);
            prop_assert!(!manifests.contains("error") && !log.contains("kind"));
        }
    }
}
