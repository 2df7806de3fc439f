//! Reads the file that `--known` names, which lists the failures that are already filed, and marks the diagnoses that match it.
//!
//! An entry that is wrong or has expired is skipped with a warning. It then hides nothing, and the other entries still apply.

use jiff::civil::Date;
use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::Spanned;

use super::signature::{ID_PREFIX, group_id, is_hash};
use crate::api::{FlakeDiagnosis, KNOWN_ANNOTATION, Link, TEST_KIND};
use crate::rules::{UNDETERMINED, is_same_cause};
use crate::util::text::{is_web_address, sanitize};

/// The size limit of the file, in bytes.
pub(crate) const MAX_KNOWN_FILE: u64 = 1 << 20;
const MAX_ENTRIES: usize = 2000;
const MAX_COMPILED_PATTERN: usize = 256 << 10;
const MAX_PROBLEM_LENGTH: usize = 300;
const EXPECTED: &str = "Expected `known: [{cause, pattern, signature, url, until}]`";

#[derive(Debug, Default)]
pub(crate) struct KnownFailures {
    entries: Vec<Entry>,
    /// Why each entry was skipped, after its line number and a colon.
    pub warnings: Vec<String>,
}

#[derive(Debug)]
struct Entry {
    cause: Option<String>,
    pattern: Option<Regex>,
    group_id: Option<String>,
    url: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    known: Option<Vec<Spanned<Value>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenEntry {
    cause: Option<String>,
    pattern: Option<String>,
    /// Without quotes, YAML reads an older ID that has no letters as a number.
    signature: Option<Value>,
    url: String,
    until: Option<String>,
}

impl KnownFailures {
    /// Fails, with the line number and a colon first, only if the file as a whole cannot be read. `is_cause` says whether a name is a cause's.
    pub fn parse(text: &str, today: Date, is_cause: &dyn Fn(&str) -> bool) -> Result<Self, String> {
        let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
        let file: File = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line().max(1));
            format!("{line}: {}. {EXPECTED}", sanitize(&error.to_string(), MAX_PROBLEM_LENGTH))
        })?;
        let written = file.known.unwrap_or_default();
        if let Some(extra) = written.get(MAX_ENTRIES) {
            return Err(format!("{}: the file has over {MAX_ENTRIES} entries", extra.referenced.line()));
        }
        let mut known = Self::default();
        for entry in written {
            match Entry::new(&entry.value, today, is_cause) {
                Ok(entry) => known.entries.push(entry),
                Err(problem) => {
                    let problem = sanitize(&problem, MAX_PROBLEM_LENGTH);
                    known.warnings.push(format!("{}: {problem}. The entry is skipped.", entry.referenced.line()));
                }
            }
        }
        Ok(known)
    }

    /// Gives each diagnosis the URL of the first entry that it matches. A mark from a saved report is dropped, since its entry may be gone.
    pub fn mark(&self, diagnoses: &mut [FlakeDiagnosis]) {
        for diagnosis in diagnoses {
            let id = if self.entries.is_empty() { String::new() } else { group_id(diagnosis) };
            let url = self.entries.iter().find(|entry| entry.matches(diagnosis, &id)).map(|entry| entry.url.clone());
            diagnosis.annotate(KNOWN_ANNOTATION, url);
        }
    }
}

impl Entry {
    fn new(written: &Value, today: Date, is_cause: &dyn Fn(&str) -> bool) -> Result<Self, String> {
        let WrittenEntry { cause, pattern, signature, url, until } =
            WrittenEntry::deserialize(written).map_err(|error| error.to_string())?;
        if !is_web_address(&url) {
            return Err("`url` must be an http or https address".into());
        }
        if let Some(until) = until {
            let last_day: Date =
                until.parse().map_err(|_| format!("`until` is {until:?}, and not a date such as 2027-06-01"))?;
            if last_day < today {
                return Err(format!("the entry for {url} expired on {last_day}"));
            }
        }
        if let Some(cause) = cause.as_deref().filter(|cause| !is_cause(cause)) {
            return Err(format!("there is no cause {cause:?}; `deflake explain` lists them"));
        }
        let group_id = match signature {
            None => None,
            Some(Value::String(id)) if id.to_lowercase().strip_prefix(ID_PREFIX).is_some_and(is_hash) => {
                Some(id.to_lowercase())
            }
            Some(id) if is_hash(id.to_string().trim_matches('"')) => {
                return Err(format!(
                    "`signature` {id} is of an older form. Run `deflake triage` on a run with this failure, and copy its new ID"
                ));
            }
            Some(_) => return Err("`signature` must be a group's ID from `deflake triage`".into()),
        };
        let pattern = pattern.as_deref().map(compile).transpose()?;
        let names_a_cause = cause.as_deref().is_some_and(|cause| !is_same_cause(cause, UNDETERMINED.name));
        if !names_a_cause && pattern.is_none() && group_id.is_none() {
            return Err("it needs a `signature`, a `pattern` or a `cause` other than Undetermined, or it would match every new failure".into());
        }
        Ok(Self { cause, pattern, group_id, url })
    }

    fn matches(&self, diagnosis: &FlakeDiagnosis, id: &str) -> bool {
        let status = diagnosis.status();
        let is_in_its_text = |pattern: &Regex| {
            let subject = diagnosis.spec.subject.to_string();
            let is_of_a_test = |link: &&Link| link.object_ref.as_ref().is_some_and(|object| object.kind == TEST_KIND);
            let (failures, fault): (Vec<_>, Vec<_>) = status.chain.iter().partition(is_of_a_test);
            // The summary and the evidence are those of one test, and say nothing of the others.
            let of_one_test = status.evidence.iter().map(|item| &item.message).chain([&status.summary]);
            let of_one_test = of_one_test.filter(|_| status.tests.len() <= 1);
            let mut texts = fault.iter().map(|link| &link.message).chain([&subject]).chain(of_one_test);
            // A diagnosis can explain several tests, and an entry for one of them must not hide the others.
            let in_each_name = !status.tests.is_empty() && status.tests.iter().all(|name| pattern.is_match(name));
            let in_each_failure = !failures.is_empty() && failures.iter().all(|link| pattern.is_match(&link.message));
            texts.any(|text| pattern.is_match(text)) || in_each_name || in_each_failure
        };
        self.cause.as_ref().is_none_or(|cause| is_same_cause(cause, &diagnosis.spec.cause))
            && self.group_id.as_ref().is_none_or(|wanted| wanted == id)
            && self.pattern.as_ref().is_none_or(is_in_its_text)
    }
}

fn compile(pattern: &str) -> Result<Regex, String> {
    match RegexBuilder::new(pattern).size_limit(MAX_COMPILED_PATTERN).build() {
        Ok(regex) if regex.is_match("") => Err("`pattern` matches empty text, and so every failure".into()),
        Ok(regex) => Ok(regex),
        // The last line of the error has the reason. The lines before it draw a marker under the pattern.
        Err(error) => {
            Err(format!("`pattern` cannot be used: {}", error.to_string().lines().last().unwrap_or_default()))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn parse(text: &str) -> Result<KnownFailures, String> {
        KnownFailures::parse(text, Date::constant(2027, 1, 2), &|name| name != "Typo")
    }

    #[test]
    fn a_bad_entry_is_skipped_with_its_line_and_the_others_apply() {
        for (entry, problem) in [
            ("{cause: A, url: 'https://a.test', until: 2027-01-01}", "expired on 2027-01-01"),
            ("{cause: A, url: 'https://a.test', until: soon}", "not a date"),
            ("{cause: A}", "missing field `url`"),
            ("{cause: A, url: 'javascript:alert(1)'}", "http or https"),
            ("{cause: Typo, url: 'https://a.test'}", "no cause \"Typo\""),
            ("{cuase: A, url: 'https://a.test'}", "unknown field `cuase`"),
            ("{cause: Undetermined, url: 'https://a.test'}", "every new failure"),
            ("{pattern: 'a|', url: 'https://a.test'}", "every failure"),
            ("{pattern: '(', url: 'https://a.test'}", "unclosed group"),
            ("{signature: 123456789012, url: 'https://a.test'}", "older form"),
            ("{signature: '09141292e997', url: 'https://a.test'}", "copy its new ID"),
            ("{signature: s2-0914, url: 'https://a.test'}", "a group's ID"),
            ("just text", "invalid type"),
        ] {
            let known =
                parse(&format!("known:\n- {{cause: B, url: 'https://b.test', until: 2027-01-02}}\n- {entry}\n"))
                    .unwrap();
            assert_eq!((known.entries.len(), known.warnings.len()), (1, 1), "{entry}");
            assert!(
                known.warnings[0].starts_with("3: ") && known.warnings[0].contains(problem),
                "{:?}",
                known.warnings
            );
        }
    }

    #[test]
    fn the_evidence_of_one_test_does_not_make_another_test_known() {
        let known = parse("known: [{pattern: is asleep, url: 'https://a.test'}]").unwrap();
        for (tests, is_known) in [(&["first"][..], true), (&["first", "second"], false)] {
            let stored: Value = serde_json::from_str(include_str!("../../tests/stored/v1alpha1.json")).unwrap();
            let stored = crate::testing::with(stored, "status.tests", serde_json::json!(tests));
            let evidence = serde_json::json!([{"kind": "Blocker", "message": "the mirror is asleep"}]);
            let diagnosis = serde_json::from_value(crate::testing::with(stored, "status.evidence", evidence)).unwrap();
            assert_eq!(known.entries[0].matches(&diagnosis, ""), is_known);
        }
    }

    #[test]
    fn a_file_with_no_entries_is_valid_and_one_that_is_not_yaml_is_not() {
        for text in ["known:\n", "known: []\n"] {
            assert!(parse(text).unwrap().entries.is_empty());
        }
        assert!(parse("known:\n- {cause: A\n- b").unwrap_err().contains(EXPECTED));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_entry_is_either_used_or_warned_of(key in "cause|pattern|signature|until", value in "\\PC{0,20}") {
            let entry = serde_json::json!({key: value, "url": "https://a.test"});
            if let Ok(known) = parse(&format!("known: [{entry}]")) {
                prop_assert_eq!(known.entries.len() + known.warnings.len(), 1);
            }
        }
    }
}
