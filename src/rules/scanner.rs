//! Finds every sign, and a team's own patterns, in one pass over a text.

use std::ops::ControlFlow;
use std::sync::OnceLock;

use jiff::SignedDuration;
use regex::Regex;

use super::log_literals::LOG_EVENT_LITERALS;
use super::sieve::LiteralPrefilter;
use super::team::CustomRule;
use super::wordings::signs;
use super::{Cause, EffectKind, LogPattern, Strength};
use crate::facts::APISERVER_LITERALS;
use crate::util::text::pattern;

/// Marks the line on which deflake logs a diagnosis.
const SAVED_NEEDLE: &str = r#""diagnosis":{"#;

/// The last line of Ginkgo's output when any of its suites has failed, with or without a report.
const GINKGO_FAILED: &str = "Test Suite Failed";
/// Part of one suite's totals, which are all that a suite prints under `go test`.
const GINKGO_TOTALS: &str = " Passed | ";

/// Whether Ginkgo says on this line that a suite has failed.
pub(crate) fn is_ginkgos_failure(line: &str) -> bool {
    line == GINKGO_FAILED || (line.starts_with("FAIL! ") && line.contains(GINKGO_TOTALS))
}

static SCANNER: OnceLock<Scanner> = OnceLock::new();

/// Adds a team's rules to the built-in ones. It must come before the first scan.
pub(crate) fn adopt(rules: Vec<CustomRule>) {
    SCANNER.get_or_init(|| Scanner::new(rules));
}

pub(crate) fn scanner() -> &'static Scanner {
    SCANNER.get_or_init(|| Scanner::new(Vec::new()))
}

/// The causes of the adopted rules.
pub(super) fn team_causes() -> impl Iterator<Item = &'static Cause> {
    SCANNER.get().into_iter().flat_map(|scanner| &scanner.team).map(|rule| rule.cause)
}

/// What some words mean.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PatternMatch {
    /// Tells one sign from another.
    pub sign: usize,
    pub meaning: Strength,
    pub says: &'static str,
    pub normal_for: SignedDuration,
    pub decides: Option<EffectKind>,
    /// The words identify the upstream bug whose fix the cause refers to.
    pub is_fixed_upstream: bool,
    /// Where on the line the words begin.
    pub at: usize,
}

/// Everything of interest on one line.
#[derive(Debug, Default)]
pub(crate) struct Scan {
    /// The most telling first.
    pub readings: Vec<PatternMatch>,
    /// It may record a deed, or an API server's start, which `facts` reads.
    pub has_facts: bool,
    pub has_saved_diagnosis: bool,
}

#[derive(Clone, Copy)]
enum Needle {
    LogPattern(usize),
    Facts,
    Saved,
}

fn needles() -> impl Iterator<Item = (&'static str, Needle)> {
    let of_signs = signs()
        .enumerate()
        .flat_map(|(index, sign)| sign.needles.iter().map(move |text| (*text, Needle::LogPattern(index))));
    let of_facts = LOG_EVENT_LITERALS
        .iter()
        .chain(APISERVER_LITERALS)
        .chain([&GINKGO_FAILED, &GINKGO_TOTALS])
        .map(|text| (*text, Needle::Facts));
    of_signs.chain(of_facts).chain([(SAVED_NEEDLE, Needle::Saved)])
}

/// Every built-in literal, for the benchmark to give to ripgrep.
pub(crate) fn literals() -> impl Iterator<Item = &'static str> {
    needles().map(|(text, _)| text)
}

/// Most signs are never met, so their patterns are compiled on first use.
struct Listed {
    sign: &'static LogPattern,
    with: OnceLock<Regex>,
    unless: OnceLock<Regex>,
    fixed_bug: OnceLock<Regex>,
}

impl Listed {
    fn identifies_the_fixed_bug(&self, statement: &str) -> bool {
        self.sign.fixed_bug.is_some_and(|source| self.fixed_bug.get_or_init(|| pattern(source)).is_match(statement))
    }

    fn fits(&self, statement: &str) -> bool {
        let matches = |compiled: &OnceLock<Regex>, source| compiled.get_or_init(|| pattern(source)).is_match(statement);
        self.sign.with.is_none_or(|with| matches(&self.with, with))
            && self.sign.unless.is_none_or(|unless| !matches(&self.unless, unless))
    }
}

pub(crate) struct Scanner {
    sieve: LiteralPrefilter,
    needles: Vec<Needle>,
    signs: Vec<Listed>,
    team: Vec<CustomRule>,
}

impl Scanner {
    pub(super) fn new(team: Vec<CustomRule>) -> Self {
        let (texts, needles): (Vec<_>, _) = needles().unzip();
        let signs = signs()
            .map(|sign| Listed { sign, with: OnceLock::new(), unless: OnceLock::new(), fixed_bug: OnceLock::new() })
            .collect();
        Self { sieve: LiteralPrefilter::new(texts), needles, signs, team }
    }

    /// The starts of the lines that are worth a `scan`, in order.
    pub fn lines_of_interest(&self, text: &[u8], path: &str) -> Vec<usize> {
        let mut starts = Vec::new();
        let mut collect = |find: &dyn Fn(usize) -> Option<usize>| {
            let mut from = 0;
            while let Some(at) = Some(from).filter(|from| *from < text.len()).and_then(find) {
                starts.push(memchr::memrchr(b'\n', &text[..at]).map_or(0, |end| end + 1));
                from = memchr::memchr(b'\n', &text[at..]).map_or(text.len(), |end| at + end + 1);
            }
        };
        collect(&|from| self.sieve.search(&text[from..], |_, start| ControlFlow::Break(from + start)));
        for rule in self.team.iter().filter(|rule| rule.reads(path)) {
            collect(&|from| {
                rule.locator.find(regex_automata::Input::new(text).range(from..)).map(|found| found.start())
            });
        }
        starts.sort_unstable();
        starts.dedup();
        starts
    }

    /// Reads one line of the file at `path`. `statement` gives it again with the neighbours that it was wrapped into.
    pub fn scan(&self, line: &str, path: &str, statement: impl FnOnce() -> String) -> Scan {
        let mut scan = Scan::default();
        let mut met: Vec<(usize, usize)> = Vec::new();
        self.sieve.search::<()>(line.as_bytes(), |needle, start| {
            match self.needles[needle] {
                Needle::LogPattern(index) if met.iter().all(|(known, _)| *known != index) => met.push((index, start)),
                Needle::LogPattern(_) => {}
                Needle::Facts => scan.has_facts = true,
                Needle::Saved => scan.has_saved_diagnosis = true,
            }
            ControlFlow::Continue(())
        });
        for (index, rule) in self.team.iter().enumerate().filter(|(_, rule)| rule.reads(path)) {
            scan.readings.extend(rule.find(line).map(|at| PatternMatch {
                sign: self.signs.len() + index,
                meaning: Strength::Proves(rule.cause),
                says: rule.cause.meaning.trim_end_matches('.'),
                normal_for: SignedDuration::ZERO,
                decides: None,
                is_fixed_upstream: false,
                at,
            }));
        }
        if !met.is_empty() {
            let statement = normalised(&statement());
            for (index, at) in met.into_iter().filter(|(index, _)| self.signs[*index].fits(&statement)) {
                let LogPattern { meaning, says, normal_for, decides, .. } = *self.signs[index].sign;
                let is_fixed_upstream = self.signs[index].identifies_the_fixed_bug(&statement);
                scan.readings.push(PatternMatch {
                    sign: index,
                    meaning,
                    says,
                    normal_for,
                    decides,
                    is_fixed_upstream,
                    at,
                });
            }
        }
        // A Go error ends with its cause, so of two that are equally telling the later counts. A team's rule beats ours.
        scan.readings.sort_by_key(|reading| {
            (reading.sign < self.signs.len(), reading.meaning.rank(), std::cmp::Reverse(reading.at))
        });
        scan
    }

    pub fn is_teams(&self, reading: &PatternMatch) -> bool {
        reading.sign >= self.signs.len()
    }

    /// Reads a message from an object, which is one statement.
    pub fn read(&self, message: &str) -> Vec<PatternMatch> {
        let mut readings = self.scan(message, "", || message.into()).readings;
        // These words are a fault when a test says them. A controller that does will try again.
        let is_routine = |reading: &PatternMatch| {
            reading.meaning.names().is_some_and(|(cause, _)| super::wordings::is_about_a_test(cause))
        };
        readings.retain(|reading| self.is_teams(reading) || !is_routine(reading));
        readings
    }
}

/// With single spaces, and without the backslash that each layer of logging puts before a quote.
fn normalised(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '"' => plain.truncate(plain.trim_end_matches('\\').len()),
            ' ' | '\t' if plain.ends_with(' ') => continue,
            _ => {}
        }
        plain.push(if c == '\t' { ' ' } else { c });
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sign_is_well_formed() {
        for sign in signs() {
            for source in sign.with.into_iter().chain(sign.unless) {
                assert!(Regex::new(source).is_ok(), "{source}");
            }
            assert!(!sign.says.ends_with('.'), "{}", sign.says);
            for needle in sign.needles {
                assert!(needle.is_ascii() && !needle.contains(['"', '\\', '\n']), "{needle}");
            }
        }
    }

    #[test]
    fn every_needle_is_found_at_every_alignment() {
        for (needle, indent) in literals().flat_map(|needle| (0..8).map(move |indent| (needle, indent))) {
            let line = format!("{}{needle}", "~".repeat(indent));
            assert_eq!(scanner().lines_of_interest(line.as_bytes(), ""), [0], "{line}");
        }
    }

    #[test]
    fn a_line_is_listed_once_however_many_needles_it_holds() {
        let text = b"quiet\nno space left on device: NO SPACE LEFT ON DEVICE\nquiet\nno space left on device";
        assert_eq!(scanner().lines_of_interest(text, ""), [6, 61]);
    }
}
