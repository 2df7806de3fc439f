//! A team's own causes, from the file that `--rules` names.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use serde::Deserialize;
use serde_saphyr::Spanned;
use wildmatch::WildMatch;

use super::{CauseDescription, EffectKind, built_in_causes};
use crate::api::{Origin, Reference};
use crate::util::text::{pattern, sanitize};

pub(crate) const MAX_RULE_FILE: u64 = 8 << 20;
const MAX_PATTERN: usize = 64 << 10;
/// What all the patterns of a file may take once compiled. A short one can take megabytes: `\w{100}` repeats most of Unicode.
const MAX_COMPILED: usize = 128 << 20;

static START: LazyLock<regex::Regex> = LazyLock::new(|| pattern(r"^(\(\?[a-z]+\))?\^"));

/// A mistake in a rule file, and its line.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{line}: {problem}")]
pub(crate) struct RuleError {
    line: u64,
    problem: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    rules: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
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
    pub(super) cause: Arc<CauseDescription>,
    /// The pattern, for a block of many lines.
    locator: Regex,
    pattern: Regex,
    unless: Option<Regex>,
    files: Vec<WildMatch>,
}

impl CustomRule {
    /// A pattern may leave out any of the leading folders. An object's message has no path, so `files` excludes it.
    pub(super) fn applies_to(&self, path: &str) -> bool {
        let tails = || std::iter::once(path).chain(path.match_indices('/').map(|(slash, _)| &path[slash + 1..]));
        self.files.is_empty() || (!path.is_empty() && self.files.iter().any(|glob| tails().any(|t| glob.matches(t))))
    }

    /// The offset of the first match in a block of lines, from `from` on.
    pub(super) fn find_in_block(&self, block: &[u8], from: usize) -> Option<usize> {
        self.locator.find(regex_automata::Input::new(block).range(from..)).map(|found| found.start())
    }

    pub(super) fn find_in_line(&self, line: &str) -> Option<usize> {
        let found = self.pattern.find(line)?;
        self.unless.as_ref().is_none_or(|unless| !unless.is_match(line)).then_some(found.start())
    }
}

fn mistake<T>(field: &Spanned<T>, problem: String) -> RuleError {
    RuleError { line: field.referenced.line(), problem }
}

pub(crate) fn parse_rules(text: &str) -> Result<Vec<CustomRule>, RuleError> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let file: File = serde_saphyr::from_str_with_options(text, options).map_err(|error| RuleError {
        line: error.location().map_or(1, |location| location.line().max(1)),
        problem: format!("{}. Expected `rules: [{{cause, origin, pattern}}]`", sanitize(&error.to_string(), 200)),
    })?;
    let mut causes: BTreeMap<String, Arc<CauseDescription>> = BTreeMap::new();
    let mut compiled = 0;
    let rules = file.rules.unwrap_or_default().into_iter().map(|entry| {
        let new = entry.cause()?;
        let cause = causes.entry(new.name.to_lowercase()).or_insert_with(|| Arc::new(new.clone())).clone();
        if cause.name != new.name || cause.origin != new.origin {
            return Err(mistake(
                &entry.origin,
                format!("an earlier rule gives {} another origin or spelling", new.name),
            ));
        }
        let pattern = compile(&entry.pattern)?;
        // A CI system's time may stand between the start of a line and its own text.
        let unanchored = START.replace(source_of(&entry.pattern), "$1");
        let in_a_block = syntax::Config::new().multi_line(true).crlf(true).utf8(false);
        let locator = Regex::builder().configure(Regex::config().utf8_empty(false)).syntax(in_a_block).build(&unanchored);
        let rule = CustomRule {
            cause,
            locator: locator.map_err(|error| mistake(&entry.pattern, error.to_string()))?,
            pattern,
            unless: entry.unless.as_ref().map(compile).transpose()?,
            files: entry.files.as_ref().map(globs).transpose()?.unwrap_or_default(),
        };
        compiled += [&rule.pattern, &rule.locator].into_iter().chain(&rule.unless).map(Regex::memory_usage).sum::<usize>();
        if compiled > MAX_COMPILED {
            let problem = format!(
                "the patterns up to this one take over {} MiB once compiled. Use fewer, or write [a-z0-9] for \\w, which covers all of Unicode",
                MAX_COMPILED >> 20
            );
            return Err(mistake(&entry.pattern, problem));
        }
        Ok(rule)
    });
    rules.collect()
}

/// A YAML block ends with a line break that nobody means.
fn source_of(field: &Spanned<String>) -> &str {
    field.value.trim_end_matches(['\r', '\n'])
}

fn compile(field: &Spanned<String>) -> Result<Regex, RuleError> {
    let source = source_of(field);
    if source.len() > MAX_PATTERN {
        return Err(mistake(field, format!("a pattern may have up to {} KiB", MAX_PATTERN >> 10)));
    }
    if source.contains('\n') && !source.starts_with("(?x)") {
        return Err(mistake(field, "a pattern is matched against one line at a time, so it cannot span lines".into()));
    }
    let regex = Regex::new(source).map_err(|error| {
        let explanation =
            error.syntax_error().map_or_else(|| "it is too large once compiled".into(), ToString::to_string);
        let reason = explanation.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
        mistake(field, format!("{:?} is not a regular expression: {reason}", sanitize(&field.value, 100)))
    })?;
    if regex.is_match("") {
        return Err(mistake(
            field,
            format!("{:?} matches an empty line, so it says nothing", sanitize(&field.value, 100)),
        ));
    }
    Ok(regex)
}

fn globs(field: &Spanned<serde_json::Value>) -> Result<Vec<WildMatch>, RuleError> {
    let items = field.value.as_array().map_or(std::slice::from_ref(&field.value), Vec::as_slice);
    let globs = items.iter().map(|item| item.as_str().map(|glob| WildMatch::new(&glob.replace("**/", "*"))));
    globs.collect::<Option<_>>().ok_or_else(|| mistake(field, "files must be a pattern or a list of them".into()))
}

impl Entry {
    fn cause(&self) -> Result<CauseDescription, RuleError> {
        let name = &self.cause.value;
        // The name becomes a label's value and the start of an object's name.
        let is_word =
            name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(|c| c.is_ascii_alphanumeric());
        if !is_word || name.len() > 63 {
            let problem = "is not a cause's name: use up to 63 letters and digits, as in ProxyDown";
            return Err(mistake(&self.cause, format!("{:?} {problem}", sanitize(name, 100))));
        }
        let origin = match self.origin.value.to_lowercase().as_str() {
            "environment" => Origin::Environment,
            "product" => Origin::Product,
            "test" => Origin::Test,
            other => {
                return Err(mistake(
                    &self.origin,
                    format!("{:?} is not Environment, Product or Test", sanitize(other, 100)),
                ));
            }
        };
        if name.eq_ignore_ascii_case(super::UNDETERMINED.name) {
            return Err(mistake(&self.cause, "Undetermined stands for no cause, so a rule cannot name it".into()));
        }
        if let Some(url) = self.url.as_ref().filter(|url| !crate::util::text::is_web_address(&url.value)) {
            return Err(mistake(url, "url must be an http or https address".into()));
        }
        // A later release may add a cause of this name, and the file must go on working.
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::scanner::Scanner;
    use super::*;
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

    fn cause_on(line: &str, path: &str) -> Option<String> {
        let scanner = Scanner::new(parse_rules(RULES).unwrap());
        let is_located =
            !scanner.lines_of_interest(format!("first\r\n[03:04:05] {line}\r\nlast").as_bytes(), path).is_empty();
        let found = scanner.scan_line(line, path, || line.into()).matches.into_iter().next()?;
        found.cause().filter(|_| is_located).map(String::from)
    }

    #[test]
    fn a_rule_fires_on_its_pattern_in_its_files_unless_told_not_to() {
        for (line, path, expected) in [
            ("proxy east is down", "run/clusters/c1/machines/m1/kubelet.log", Some("ProxyDown")),
            ("proxy east is down", "machines/m1/kubelet.log", Some("ProxyDown")),
            ("proxy east is down: no space left on device", "top/build-log.txt", Some("ProxyDown")),
            ("proxy east is down, retrying", "build-log.txt", None),
            ("proxy east is down", "other.log", None),
            ("proxy east is down", "", None),
            ("flood", "a.txt", Some("Flood")),
        ] {
            assert_eq!(cause_on(line, path).as_deref(), expected, "{line} in {path}");
        }
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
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
        fn a_damaged_file_is_read_or_refused_on_one_line(at in 0..RULES.len(), junk in "(?s).{0,4}") {
            if let Err(error) = parse_rules(&format!("{}{junk}{}", &RULES[..at], &RULES[at + 1..])) {
                prop_assert!(error.line >= 1 && !error.problem.contains('\n'), "{error}");
            }
        }
    }
}
