//! The `DataRace` cause and its log patterns: reports of Go's race detector and of its runtime.

use crate::api::Origin;
use crate::rules::{Cause, EffectKind, LogPattern, Rule};

pub(super) static RULE: Rule = Rule { causes: &[&DATA_RACE], patterns: PATTERNS, ..Rule::EMPTY };

pub(super) static DATA_RACE: Cause = Cause {
    name: "DataRace",
    origin: Some(Origin::Product),
    meaning: "Two goroutines used the same memory with no synchronization, and at least one of them wrote to it.",
    evidence: "Go's race detector printed a report or failed a test, or Go's runtime stopped a program for concurrent \
               use of a map.",
    action: "None.",
    advice: "Read the two stack traces under \"WARNING: DATA RACE\": they show both accesses, and whether they are in \
             the product or in the test. Protect the value with a lock, or copy it. To reproduce the race, run \
             `go test -race -count=100` on the package. A run that passes does not show that the race is gone.",
    references: &[("https://go.dev/doc/articles/race_detector", &[])],
    effects: &[EffectKind::Unsettled],
};

/// A script that searches its logs for a race report prints the same words.
const SEARCH_COMMAND: &str = r"\b(e?grep|echo) .*(DATA RACE|race detected|concurrent map)";

/// A line matches a pattern if it contains one of the listed strings and does not match any `unless`.
static PATTERNS: &[LogPattern] = &[
    LogPattern::proves(
        &DATA_RACE,
        &["WARNING: DATA RACE", "race detected during execution of", "race detected outside of test execution"],
        "Go's race detector found a data race",
    )
    .unless(SEARCH_COMMAND),
    // The runtime makes this check even in a program that was built without the race detector.
    LogPattern::proves(
        &DATA_RACE,
        &["fatal error: concurrent map"],
        "Go stopped a program because two goroutines used a map at once",
    )
    .unless(SEARCH_COMMAND),
];
