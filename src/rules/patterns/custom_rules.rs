//! Parses, validates and matches the user-defined rules in the file that `--rules` names.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use serde::Deserialize;
use serde_saphyr::Spanned;
use wildmatch::WildMatch;

use crate::api::{Origin, Reference};
use crate::rules::{CauseDescription, EffectKind, built_in_causes};
use crate::util::text::{is_web_address, pattern, sanitize};

/// The size limit of a rule file, in bytes.
pub(crate) const MAX_RULE_FILE: u64 = 8 << 20;
const MAX_PATTERN_BYTES: usize = 64 << 10;
/// The memory limit for all of a file's compiled patterns. Even a short pattern can take megabytes: `\w{100}` repeats most of Unicode.
const MAX_COMPILED_BYTES: usize = 128 << 20;
/// A cause's name becomes a label value, which Kubernetes limits to this length.
const MAX_CAUSE_NAME_LENGTH: usize = 63;
/// The lengths at which error messages truncate a value from the file, and the YAML parser's own message.
const MAX_QUOTED_VALUE: usize = 100;
const MAX_YAML_ERROR: usize = 200;

/// Matches the `^` at the start of a regular expression, and captures any flags in front of it.
static LEADING_ANCHOR: LazyLock<regex::Regex> = LazyLock::new(|| pattern(r"^(\(\?[a-z]+\))?\^"));

/// An error in a rule file, with its line number.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{line}: {problem}")]
pub(crate) struct RuleError {
    line: u64,
    problem: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleFile {
    rules: Option<Vec<RuleEntry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleEntry {
    cause: Spanned<String>,
    origin: Spanned<String>,
    pattern: Spanned<String>,
    unless: Option<Spanned<String>>,
    files: Option<Spanned<serde_json::Value>>,
    advice: Option<String>,
    url: Option<Spanned<String>>,
}

#[derive(Clone, Debug)]
pub(crate) struct CustomRule {
    pub(crate) cause: Arc<CauseDescription>,
    /// A variant of `pattern` that searches many lines at once. Each line that it finds is then checked with `pattern` and `unless`.
    block_pattern: Regex,
    has_a_quote: bool,
    pattern: Regex,
    /// A line that matches this regular expression does not count, even if it matches `pattern`.
    unless: Option<Regex>,
    files: Vec<WildMatch>,
}

impl CustomRule {
    /// Whether the rule applies to this file. A glob in `files` may leave out any of the path's leading folders.
    ///
    /// A message from an object's status has an empty path, so only rules without `files` apply to it.
    pub(crate) fn applies_to(&self, path: &str) -> bool {
        if self.files.is_empty() {
            return true;
        }
        if path.is_empty() {
            return false;
        }
        let suffixes = path.match_indices('/').map(|(slash, _)| &path[slash + 1..]);
        std::iter::once(path).chain(suffixes).any(|suffix| self.files.iter().any(|glob| glob.matches(suffix)))
    }

    pub(crate) fn has_a_quote(&self) -> bool {
        self.has_a_quote
    }

    /// The offset of the first match in a block of lines, at or after the offset `from`.
    pub(crate) fn find_in_block(&self, block: &[u8], from: usize) -> Option<usize> {
        self.block_pattern.find(regex_automata::Input::new(block).range(from..)).map(|found| found.start())
    }

    /// The offset of the first match in a line, unless the line also matches `unless`.
    pub(crate) fn find_in_line(&self, line: &str) -> Option<usize> {
        let found = self.pattern.find(line)?;
        if self.unless.as_ref().is_some_and(|unless| unless.is_match(line)) {
            return None;
        }
        Some(found.start())
    }

    fn memory_usage(&self) -> usize {
        let unless = self.unless.as_ref().map_or(0, Regex::memory_usage);
        self.pattern.memory_usage() + self.block_pattern.memory_usage() + unless
    }
}

pub(crate) fn parse_rules(text: &str) -> Result<Vec<CustomRule>, RuleError> {
    // Several rules may name the same cause. The key is the name in lower case.
    let mut causes: BTreeMap<String, Arc<CauseDescription>> = BTreeMap::new();
    let mut rules = Vec::new();
    let mut compiled_bytes = 0;
    for entry in parse_yaml(text)?.rules.unwrap_or_default() {
        let declared = entry.cause()?;
        let cause = causes.entry(declared.name.to_lowercase()).or_insert_with(|| Arc::new(declared.clone()));
        if cause.name != declared.name || cause.origin != declared.origin {
            let problem = format!("an earlier rule gives {} another origin or spelling", declared.name);
            return Err(error_at(&entry.origin, problem));
        }

        let rule = entry.compile(cause.clone())?;
        compiled_bytes += rule.memory_usage();
        if compiled_bytes > MAX_COMPILED_BYTES {
            let problem = format!(
                "the patterns up to this one take over {} MiB once compiled. Use fewer, or write [a-z0-9] for \\w, which covers all of Unicode",
                MAX_COMPILED_BYTES >> 20
            );
            return Err(error_at(&entry.pattern, problem));
        }
        rules.push(rule);
    }
    Ok(rules)
}

fn parse_yaml(text: &str) -> Result<RuleFile, RuleError> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| RuleError {
        line: error.location().map_or(1, |location| location.line().max(1)),
        problem: format!(
            "{}. Expected `rules: [{{cause, origin, pattern}}]`",
            sanitize(&error.to_string(), MAX_YAML_ERROR)
        ),
    })
}

impl RuleEntry {
    fn compile(&self, cause: Arc<CauseDescription>) -> Result<CustomRule, RuleError> {
        Ok(CustomRule {
            cause,
            pattern: compile_line_pattern(&self.pattern)?,
            block_pattern: compile_block_pattern(&self.pattern)?,
            has_a_quote: self.pattern.value.contains('"'),
            unless: self.unless.as_ref().map(compile_line_pattern).transpose()?,
            files: self.files.as_ref().map(parse_globs).transpose()?.unwrap_or_default(),
        })
    }

    /// Validates and builds the cause that this rule declares.
    fn cause(&self) -> Result<CauseDescription, RuleError> {
        let name = &self.cause.value;
        if !is_valid_cause_name(name) {
            let problem = format!(
                "{} is not a valid cause name: use up to {MAX_CAUSE_NAME_LENGTH} letters and digits, as in ProxyDown",
                quoted(name)
            );
            return Err(error_at(&self.cause, problem));
        }
        let origin = parse_origin(&self.origin)?;
        if name.eq_ignore_ascii_case(crate::rules::UNDETERMINED.name) {
            return Err(error_at(&self.cause, "Undetermined stands for no cause, so a rule cannot name it".into()));
        }
        if let Some(url) = &self.url
            && !is_web_address(&url.value)
        {
            return Err(error_at(url, "url must be an http or https address".into()));
        }

        // A built-in name is allowed, because a rule file must keep working if a later release adds a cause of the same name.
        let mut cause = match built_in_causes().find(|cause| cause.name.eq_ignore_ascii_case(name)) {
            Some(built_in) => CauseDescription::from(built_in),
            None => CauseDescription {
                name: name.clone(),
                origin: None,
                meaning: format!("Your rule for {name} matches."),
                evidence: "A pattern in the rule file.",
                action: "None.",
                advice: String::new(),
                references: Vec::new(),
                effects: &[EffectKind::Anything],
            },
        };
        cause.origin = Some(origin);
        if let Some(advice) = &self.advice {
            cause.advice.clone_from(advice);
        }
        if let Some(url) = &self.url {
            cause.references = vec![Reference { url: url.value.clone(), fixed_in: Vec::new() }];
        }
        Ok(cause)
    }
}

/// The name must be usable as a label value and as the start of an object's name.
fn is_valid_cause_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric())
        && name.len() <= MAX_CAUSE_NAME_LENGTH
}

fn parse_origin(field: &Spanned<String>) -> Result<Origin, RuleError> {
    match field.value.to_lowercase().as_str() {
        "environment" => Ok(Origin::Environment),
        "product" => Ok(Origin::Product),
        "test" => Ok(Origin::Test),
        other => Err(error_at(field, format!("{} is not Environment, Product or Test", quoted(other)))),
    }
}

/// The regular expression in a field, without the line break that ends a YAML block scalar.
fn regex_source(field: &Spanned<String>) -> &str {
    field.value.trim_end_matches(['\r', '\n'])
}

fn compile_line_pattern(field: &Spanned<String>) -> Result<Regex, RuleError> {
    let source = regex_source(field);
    if source.len() > MAX_PATTERN_BYTES {
        return Err(error_at(field, format!("a pattern may have up to {} KiB", MAX_PATTERN_BYTES >> 10)));
    }
    // With the `x` flag, line breaks in a regular expression are only layout.
    if source.contains('\n') && !source.starts_with("(?x)") {
        return Err(error_at(field, "a pattern is matched against one line at a time, so it cannot span lines".into()));
    }
    let regex = Regex::new(source).map_err(|error| {
        let explanation =
            error.syntax_error().map_or_else(|| "it is too large once compiled".into(), ToString::to_string);
        // A syntax error repeats the pattern over several lines, and gives the reason on the last.
        let reason = explanation.lines().last().unwrap_or_default().trim_start_matches("error: ");
        error_at(field, format!("{} is not a regular expression: {reason}", quoted(&field.value)))
    })?;
    if regex.is_match("") {
        let problem = format!("{} matches an empty line, so it cannot identify an error", quoted(&field.value));
        return Err(error_at(field, problem));
    }
    Ok(regex)
}

/// Compiles the pattern for a search of raw bytes that hold many lines.
fn compile_block_pattern(field: &Spanned<String>) -> Result<Regex, RuleError> {
    // A leading `^` is dropped, because a CI system may put a timestamp in front of each line.
    let unanchored = LEADING_ANCHOR.replace(regex_source(field), "$1");
    Regex::builder()
        .configure(Regex::config().utf8_empty(false))
        .syntax(syntax::Config::new().multi_line(true).crlf(true).utf8(false))
        .build(&unanchored)
        .map_err(|error| error_at(field, error.to_string()))
}

/// Parses `files`, which is one glob or a list of globs.
fn parse_globs(field: &Spanned<serde_json::Value>) -> Result<Vec<WildMatch>, RuleError> {
    let items = field.value.as_array().map_or(std::slice::from_ref(&field.value), Vec::as_slice);
    let mut globs = Vec::new();
    for item in items {
        let glob = item.as_str().ok_or_else(|| error_at(field, "files must be a pattern or a list of them".into()))?;
        // In `WildMatch`, `*` also matches slashes, so it does the work of `**/`.
        globs.push(WildMatch::new(&glob.replace("**/", "*")));
    }
    Ok(globs)
}

fn error_at<T>(field: &Spanned<T>, problem: String) -> RuleError {
    RuleError { line: field.referenced.line(), problem }
}

/// Formats a value from the file for an error message.
fn quoted(value: &str) -> String {
    format!("{:?}", sanitize(value, MAX_QUOTED_VALUE))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::rules::patterns::scanner::Scanner;
    use crate::testing::seeded;

    const RULES: &str = "rules:
- cause: ProxyDown
  origin: environment
  pattern: 'proxy \\w+ is down'
  unless: retrying
  files: ['**/machines/*/kubelet.log', build-log.txt]
  url: https://example.test/7
- {cause: Flood, origin: Test, pattern: \"^flood$\\n\", files: '*.txt'}
";

    fn matched_cause(line: &str, path: &str) -> Option<String> {
        let scanner = Scanner::new(parse_rules(RULES).unwrap());
        let block = format!("first\r\n[03:04:05] {line}\r\nlast");
        if scanner.lines_of_interest(block.as_bytes(), path).is_empty() {
            return None;
        }
        let found = scanner.scan_line(line, path, || line.into()).matches.into_iter().next()?;
        found.cause().map(String::from)
    }

    #[test]
    fn a_rule_respects_its_pattern_files_and_unless() {
        for (line, path, expected) in [
            ("proxy east is down", "run/clusters/c1/machines/m1/kubelet.log", Some("ProxyDown")),
            ("proxy east is down", "machines/m1/kubelet.log", Some("ProxyDown")),
            ("proxy east is down: no space left on device", "top/build-log.txt", Some("ProxyDown")),
            ("proxy east is down, retrying", "build-log.txt", None),
            ("proxy east is down", "other.log", None),
            ("proxy east is down", "", None),
            ("flood", "a.txt", Some("Flood")),
        ] {
            assert_eq!(matched_cause(line, path).as_deref(), expected, "{line} in {path}");
        }
    }

    #[test]
    fn an_error_is_reported_with_its_line_number() {
        for (from, to, line, problem) in [
            ("ProxyDown", "Proxy Down", 2, "letters and digits"),
            ("ProxyDown", "Undetermined", 2, "no cause"),
            ("environment", "weather", 3, "not Environment, Product or Test"),
            ("\\w+ is", "(\\w+ is", 4, "unclosed group"),
            ("retrying", "'x*'", 5, "empty line"),
            ("unless", "except", 5, "unknown field"),
            ("build-log.txt", "{a: b}", 6, "files must be"),
            ("https://example.test/7", "javascript:alert(1)", 7, "http or https"),
            ("Flood", "ProxyDown", 8, "another origin"),
            ("origin: Test, ", "", 8, "origin"),
        ] {
            let error = parse_rules(&RULES.replace(from, to)).unwrap_err();
            assert!(error.line == line && error.problem.contains(problem), "{to}: {error}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_corrupted_file_parses_or_gives_a_one_line_error(at in 0..RULES.len(), junk in "(?s).{0,4}") {
            if let Err(error) = parse_rules(&format!("{}{junk}{}", &RULES[..at], &RULES[at + 1..])) {
                prop_assert!(error.line >= 1 && !error.problem.contains('\n'), "{error}");
            }
        }
    }
}
