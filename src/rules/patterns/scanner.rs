//! Finds the matches of every log pattern and custom rule in a text.
//!
//! A fast search for the patterns' literals (fixed strings) picks the few lines that may match. Regular expressions then run on each such
//! line's statement: the line, joined to its neighbours if a long message was wrapped over several lines.

use std::cmp::Reverse;
use std::fmt;
use std::sync::OnceLock;

use regex::Regex;

use super::custom_rules::CustomRule;
use super::log_literals::{LOG_EVENT_LITERALS, SAVED_DIAGNOSIS};
use super::log_pattern::Strength;
use super::pattern_match::Matched;
use super::prefilter::{LiteralPrefilter, lines_with_a_match};
use crate::facts::APISERVER_LITERALS;
use crate::rules::causes::RULES;
use crate::rules::is_defect;
use crate::rules::{LogPattern, PatternMatch};
use crate::util::text::pattern;

/// Everything of interest on one line.
#[derive(Debug, Default)]
pub(crate) struct LineScan {
    /// The strongest evidence first.
    pub matches: Vec<PatternMatch>,
    /// Whether the line may be one that the artifact parser reads, such as an image deletion, a step of `clusterctl move`, or a message
    /// about an API server's start.
    pub may_have_log_event: bool,
    /// Whether the line may hold a diagnosis that deflake logged during the run.
    pub has_saved_diagnosis: bool,
}

/// Why a literal is searched for.
#[derive(Clone, Copy)]
enum LiteralUse {
    /// It belongs to the pattern at this index.
    Pattern(usize),
    Facts,
    SavedDiagnosis,
}

fn built_in_patterns() -> impl Iterator<Item = &'static LogPattern> {
    RULES.iter().flat_map(|rule| rule.patterns)
}

fn literals_and_uses() -> Vec<(&'static str, LiteralUse)> {
    let mut literals = Vec::new();
    for (index, pattern) in built_in_patterns().enumerate() {
        literals.extend(pattern.literals.iter().map(|text| (*text, LiteralUse::Pattern(index))));
    }
    let of_facts = LOG_EVENT_LITERALS.iter().chain(APISERVER_LITERALS);
    literals.extend(of_facts.map(|text| (*text, LiteralUse::Facts)));
    literals.push((SAVED_DIAGNOSIS, LiteralUse::SavedDiagnosis));
    literals
}

/// A log with none of these shows no panic and no data race.
pub(crate) fn literals_of_defects() -> impl Iterator<Item = &'static str> {
    let shows_one = |pattern: &&LogPattern| matches!(pattern.strength, Strength::Proves(cause) | Strength::Implies(cause) if is_defect(cause.name));
    built_in_patterns().filter(shows_one).flat_map(|pattern| pattern.literals).copied().chain(["panic: "])
}

/// Every built-in literal.
pub(crate) fn literals() -> impl Iterator<Item = &'static str> {
    literals_and_uses().into_iter().map(|(text, _)| text)
}

/// A pattern with its regular expressions. Most patterns never match, so these are compiled on first use.
struct CompiledPattern {
    pattern: &'static LogPattern,
    only_if: OnceLock<Regex>,
    unless: OnceLock<Regex>,
    fixed_bug: OnceLock<Regex>,
}

fn is_match(compiled: &OnceLock<Regex>, source: &str, statement: &str) -> bool {
    compiled.get_or_init(|| pattern(source)).is_match(statement)
}

impl CompiledPattern {
    fn new(pattern: &'static LogPattern) -> Self {
        Self { pattern, only_if: OnceLock::new(), unless: OnceLock::new(), fixed_bug: OnceLock::new() }
    }

    fn matches(&self, statement: &str) -> bool {
        self.pattern.only_if.is_none_or(|source| is_match(&self.only_if, source, statement))
            && self.pattern.unless.is_none_or(|source| !is_match(&self.unless, source, statement))
    }

    fn identifies_the_fixed_bug(&self, statement: &str) -> bool {
        self.pattern.fixed_bug.is_some_and(|source| is_match(&self.fixed_bug, source, statement))
    }
}

pub(crate) struct Scanner {
    prefilter: LiteralPrefilter,
    /// In the order of the prefilter's literals.
    literal_uses: Vec<LiteralUse>,
    patterns: Vec<CompiledPattern>,
    custom_rules: Vec<CustomRule>,
}

impl fmt::Debug for Scanner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scanner").finish_non_exhaustive()
    }
}

impl Scanner {
    pub(crate) fn new(custom_rules: Vec<CustomRule>) -> Self {
        let (literals, literal_uses): (Vec<_>, _) = literals_and_uses().into_iter().unzip();
        let patterns = built_in_patterns().map(CompiledPattern::new).collect();
        Self { prefilter: LiteralPrefilter::new(literals), literal_uses, patterns, custom_rules }
    }

    /// The offsets of the lines that are worth a `scan_line`, in order. `path` is that of the file.
    pub fn lines_of_interest(&self, text: &[u8], path: &str) -> Vec<usize> {
        let mut starts = self.prefilter.lines_with_a_literal(text);
        for rule in self.custom_rules.iter().filter(|rule| rule.applies_to(path)) {
            starts.extend(lines_with_a_match(text, |from| rule.find_in_block(text, from)));
            if rule.has_a_quote() {
                starts.extend(lines_with_a_match(text, |from| {
                    Some(from + memchr::memmem::find(&text[from..], b"\\\"")?)
                }));
            }
        }
        starts.sort_unstable();
        starts.dedup();
        starts
    }

    /// Scans one line of the file at `path`. `statement` returns the whole message, if the line is part of one that was wrapped, or else
    /// the line.
    pub fn scan_line(&self, line: &str, path: &str, statement: impl FnOnce() -> String) -> LineScan {
        let mut scan = LineScan::default();
        // Each pattern that has a literal on the line, with the offset of the first.
        let mut hits: Vec<(usize, usize)> = Vec::new();
        self.prefilter.for_each_literal(line.as_bytes(), |literal, offset| match self.literal_uses[literal] {
            LiteralUse::Pattern(index) if hits.iter().all(|(known, _)| *known != index) => hits.push((index, offset)),
            LiteralUse::Pattern(_) => {}
            LiteralUse::Facts => scan.may_have_log_event = true,
            LiteralUse::SavedDiagnosis => scan.has_saved_diagnosis = true,
        });
        for (index, rule) in self.custom_rules.iter().enumerate().filter(|(_, rule)| rule.applies_to(path)) {
            // People copy their patterns from the evidence, which shows quotes without the log's escaping.
            let in_plain_text = || {
                (rule.has_a_quote() && line.contains("\\\""))
                    .then(|| rule.find_in_line(&normalised(line)).map(|at| line.floor_char_boundary(at)))?
            };
            if let Some(offset) = rule.find_in_line(line).or_else(in_plain_text) {
                let matched = Matched::Custom(rule.cause.clone());
                let pattern_id = self.patterns.len() + index;
                scan.matches.push(PatternMatch { matched, pattern_id, offset, matches_fixed_upstream_bug: false });
            }
        }
        if !hits.is_empty() {
            let statement = normalised(&statement());
            for (pattern_id, offset) in hits {
                let compiled = &self.patterns[pattern_id];
                if compiled.matches(&statement) {
                    let matches_fixed_upstream_bug = compiled.identifies_the_fixed_bug(&statement);
                    scan.matches.push(PatternMatch {
                        matched: Matched::BuiltIn(compiled.pattern),
                        pattern_id,
                        offset,
                        matches_fixed_upstream_bug,
                    });
                }
            }
        }
        // A Go error ends with its cause, so of two equally strong matches the later one counts.
        scan.matches.sort_by_key(|found| (found.rank(), Reverse(found.offset)));
        scan
    }

    /// Scans the message of an Event, a condition or a container's status.
    pub fn scan_message(&self, message: &str) -> Vec<PatternMatch> {
        let mut matches = self.scan_line(message, "", || message.into()).matches;
        matches.retain(|found| !counts_only_in_test_output(found));
        matches
    }
}

fn counts_only_in_test_output(found: &PatternMatch) -> bool {
    let mut causes = RULES.iter().flat_map(|rule| rule.only_in_test_output);
    !found.is_custom() && found.names_its_cause() && causes.any(|cause| found.cause() == Some(cause.name))
}

/// With single spaces, and without the backslash that each layer of logging puts before a quote.
fn normalised(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut copied = 0;
    for position in memchr::memchr3_iter(b'"', b' ', b'\t', text.as_bytes()) {
        plain.push_str(&text[copied..position]);
        copied = position + 1;
        if text.as_bytes()[position] == b'"' {
            plain.truncate(plain.trim_end_matches('\\').len());
            plain.push('"');
        } else if !plain.ends_with(' ') {
            plain.push(' ');
        }
    }
    plain + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_is_well_formed() {
        for log_pattern in built_in_patterns() {
            for source in log_pattern.only_if.into_iter().chain(log_pattern.unless) {
                assert!(Regex::new(source).is_ok(), "{source}");
            }
            assert!(!log_pattern.summary.ends_with('.'), "{}", log_pattern.summary);
            for literal in log_pattern.literals {
                assert!(literal.is_ascii() && !literal.contains(['"', '\\', '\n']), "{literal}");
            }
        }
    }

    #[test]
    fn every_literal_is_found_in_any_case() {
        let scanner = Scanner::new(Vec::new());
        for literal in literals() {
            assert_eq!(scanner.lines_of_interest(literal.to_uppercase().as_bytes(), ""), [0], "{literal}");
        }
    }

    #[test]
    fn a_line_is_listed_once_however_many_literals_it_holds() {
        let scanner = Scanner::new(Vec::new());
        let text = b"quiet\nno space left on device: NO SPACE LEFT ON DEVICE\nquiet\nno space left on device";
        assert_eq!(scanner.lines_of_interest(text, ""), [6, 61]);
    }
}
