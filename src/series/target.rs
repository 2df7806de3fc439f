//! The failure that `deflake reproduce --like` is after, and what it says of where to look.

use std::collections::BTreeSet;

use regex::Regex;

use crate::api::FlakeDiagnosis;
use crate::offline::select::Run;
use crate::report::signature::group_id;
use crate::rules::investigation::{Fact, Investigation};
use crate::util::text::list;

#[derive(Clone, Debug, Default)]
pub(crate) struct Target {
    pub(super) id: String,
    pub(super) summary: String,
    /// The kind of the object that the reason is about.
    pub(super) kind_of_the_reason: Option<String>,
    /// The words of the test's failure and of its reason, in lower case. A kind is often among them.
    pub(super) words: BTreeSet<String>,
    pub(super) kinds_on_the_path: BTreeSet<String>,
    pub(super) misses_an_image: bool,
    /// If the red run had no deflake, its signature rests on the suite's artifacts alone.
    pub(super) was_watched: bool,
}

impl Target {
    /// `test` picks among the run's failed tests.
    pub fn of(run: &Run, test: Option<&Regex>) -> Result<Self, String> {
        let report = &run.report;
        let is_picked = |it: &&FlakeDiagnosis| {
            report.judgement.is_failure(it)
                && test.is_none_or(|test| it.status().tests.iter().any(|name| test.is_match(name)))
        };
        let mut failures: Vec<_> = report.items.iter().filter(is_picked).collect();
        if failures.iter().any(|it| !it.status().tests.is_empty()) {
            failures.retain(|it| !it.status().tests.is_empty());
        } else {
            // The likeliest root cause comes first.
            failures.truncate(1);
        }
        let Some(diagnosis) = failures.first() else {
            return Err(if test.is_some() { "no failed test matches --test" } else { "it shows no failure" }.into());
        };
        if failures.iter().any(|other| group_id(other) != group_id(diagnosis)) {
            let tests = list(failures.iter().flat_map(|it| &it.status().tests).map(|name| format!("{name:?}")));
            return Err(format!("its tests fail for different reasons, so choose one with --test: {tests}"));
        }

        let (status, found) = (diagnosis.status(), run.investigation_of(diagnosis));
        let reason = found.and_then(|found| found.reason());
        let messages =
            report.tests.iter().filter(|test| test.diagnosis == diagnosis.name()).map(|test| test.failure.as_str());
        let words = messages
            .chain(reason.and_then(|it| it.fact.error()))
            .flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric()));
        let in_the_chain = status.chain.iter().filter_map(|link| link.object_ref.as_ref());
        let objects = found.into_iter().flat_map(|found| &found.on_the_path).chain(in_the_chain);
        let cannot_pull =
            found.into_iter().flat_map(Investigation::evidence).any(|it| matches!(it.fact, Fact::CannotPull { .. }));
        Ok(Self {
            id: group_id(diagnosis),
            summary: status.summary.clone(),
            kind_of_the_reason: Some(
                reason.and_then(|it| it.object.as_ref()).unwrap_or(&diagnosis.spec.subject).kind.clone(),
            ),
            words: words.map(str::to_lowercase).collect(),
            kinds_on_the_path: objects.map(|object| object.kind.clone()).collect(),
            misses_an_image: cannot_pull || diagnosis.spec.cause == crate::rules::IMAGE_GARBAGE_COLLECTED.name,
            was_watched: report.coverage.as_ref().is_some_and(|coverage| coverage.command_status.is_some()),
        })
    }

    /// Whether the failure names the last part of a field, such as `taints` of `spec.taints`.
    pub(super) fn names_the_field(&self, field: &str) -> bool {
        field.rsplit('.').next().is_some_and(|name| self.words.contains(&name.to_lowercase()))
    }

    /// Whether the reason is about this kind, or the failure names it or its resource.
    pub(super) fn names(&self, kind: &str) -> bool {
        let word = kind.to_lowercase();
        self.kind_of_the_reason.as_deref() == Some(kind)
            || ["", "s", "es"].iter().any(|end| self.words.contains(&format!("{word}{end}")))
    }
}
