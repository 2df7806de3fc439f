//! What every format opens with: one line for each failure, with its reason. And which diagnoses follow it in detail.

use std::collections::BTreeMap;

use super::Report;
use crate::api::{FlakeDiagnosis, TestOutcome, TestResult};
use crate::util::text::shorten;

/// A Go error has its object at the start and its cause at the end, and both fit in this.
const MAX_REASON: usize = 320;
/// More diagnoses than this of one cause in one cluster are shown as one, unless they explain a failure.
const MAX_ALIKE: usize = 2;

pub(super) struct Answer<'a> {
    /// `None` for a failure outside the tests.
    pub test: Option<&'a TestResult>,
    pub diagnosis: &'a FlakeDiagnosis,
}

/// A diagnosis that is shown in detail.
pub(super) struct Detail<'a> {
    pub diagnosis: &'a FlakeDiagnosis,
    /// The others that it stands for.
    pub alike: Vec<&'a FlakeDiagnosis>,
}

/// Ginkgo puts the type of the node before each name, which for a spec says nothing.
pub(crate) fn spec_name(test: &str) -> &str {
    test.trim_start_matches("[It] ")
}

pub(crate) fn short_reason(diagnosis: &FlakeDiagnosis) -> String {
    shorten(&diagnosis.status().summary, MAX_REASON)
}

impl Answer<'_> {
    pub fn is_flaky(&self) -> bool {
        self.test.is_some_and(|test| test.outcome == TestOutcome::Flaky)
    }

    pub fn title(&self) -> &str {
        self.test.map_or(&self.diagnosis.spec.cause, |test| spec_name(&test.name))
    }

    pub fn reason(&self) -> String {
        short_reason(self.diagnosis)
    }

    /// What else decides whether to act on it, in parentheses after a space. It is empty if there is nothing.
    pub fn remarks(&self) -> String {
        let mut remarks = Vec::from_iter(self.is_flaky().then(|| "passed on retry".to_owned()));
        remarks.extend(self.diagnosis.known_url().map(|_| "already filed".into()));
        remarks.extend(self.test.and_then(|test| test.baseline).map(|baseline| baseline.to_string()));
        if remarks.is_empty() { String::new() } else { format!(" ({})", remarks.join("; ")) }
    }
}

impl Report {
    pub(super) fn answers(&self) -> Vec<Answer<'_>> {
        let by_name: BTreeMap<_, _> = self.items.iter().map(|item| (item.name(), item)).collect();
        let of_tests = self
            .tests
            .iter()
            .filter_map(|test| Some(Answer { test: Some(test), diagnosis: by_name.get(&*test.diagnosis)? }));
        let outside_tests = self.details().into_iter().map(|detail| detail.diagnosis);
        let outside_tests =
            outside_tests.filter(|item| self.judgement.is_failure(item) && !Self::explains_a_test(item));
        of_tests.chain(outside_tests.map(|diagnosis| Answer { test: None, diagnosis })).collect()
    }

    pub(super) fn details<'a>(&'a self) -> Vec<Detail<'a>> {
        let key = |item: &'a FlakeDiagnosis| {
            let spec = &item.spec;
            let is_distinct =
                Self::explains_a_test(item) || crate::rules::is_defect(&spec.cause) || item.status().origin.is_none();
            (!is_distinct).then_some((&spec.cause, &spec.cluster, self.judgement.is_failure(item)))
        };
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for item in &self.items {
            groups.entry(key(item)).or_default().push(item);
        }
        groups.retain(|key, items| key.is_some() && items.len() > MAX_ALIKE);
        let detail = |diagnosis| match groups.get(&key(diagnosis)).and_then(|items| items.split_first()) {
            Some((first, alike)) => {
                std::ptr::eq(*first, diagnosis).then(|| Detail { diagnosis, alike: alike.to_vec() })
            }
            None => Some(Detail { diagnosis, alike: Vec::new() }),
        };
        self.items.iter().filter_map(detail).collect()
    }

    fn explains_a_test(item: &FlakeDiagnosis) -> bool {
        !item.status().tests.is_empty() || item.is_only_flaky()
    }

    /// Keeps only these tests and their diagnoses, and returns whether there are any. The verdict stays that of the whole run.
    pub fn keep_tests(&mut self, is_wanted: impl Fn(&str) -> bool) -> bool {
        self.tests.retain(|test| is_wanted(&test.name));
        self.items.retain(|item| self.tests.iter().any(|test| test.diagnosis == item.name()));
        !self.tests.is_empty()
    }
}
