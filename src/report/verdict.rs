//! Decides how a run went, and whether `--fail-on` trips. Nothing else does either.

use std::collections::BTreeSet;

use serde::{Serialize, Serializer};

use crate::api::{ACTIVE, Coverage, FlakeDiagnosis, Origin, REMEDIATED, WORKLOAD_LABEL};
use crate::rules::{is_about_the_job, is_defect, is_only_a_warning};

/// From the best to the worst, which is the verdict on several runs together.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) enum Verdict {
    /// The results were read whole, and nothing failed.
    #[default]
    Passed,
    /// Results are missing or unreadable, and no failure is known.
    Unknown,
    /// Something failed, and every failure has a cause in the environment.
    Environment,
    /// Any other failure.
    Failed,
}

/// A value of `--fail-on`: the origin of the diagnoses that make the command fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FailOn {
    Environment,
    Product,
    Test,
    Undetermined,
    Any,
}

/// A verdict, and what it rests on. Only the verdict is written to a report.
#[derive(Clone, Debug, Default)]
pub(crate) struct Judgement {
    pub verdict: Verdict,
    /// The names of the diagnoses that are failures of the run. The others are warnings, or faults that the run got over.
    failures: BTreeSet<String>,
    /// The run is known to have failed, and no diagnosis says how.
    has_undiagnosed_failure: bool,
    has_unread_results: bool,
}

impl Serialize for Judgement {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.verdict.serialize(serializer)
    }
}

impl Judgement {
    pub fn of(diagnoses: &[FlakeDiagnosis], coverage: Option<&Coverage>) -> Self {
        let artifacts = coverage.and_then(|coverage| coverage.artifacts.clone()).unwrap_or_default();
        let command_status = coverage.and_then(|coverage| coverage.command_status);
        let has_failed_test = artifacts.tests_failed > 0;
        // The artifacts' own record takes the command's status into account.
        let has_failed_otherwise = artifacts.runs_failed_outside_tests > 0
            || (!has_failed_test && artifacts.runs_passed == 0 && command_status.is_some_and(|status| status != 0));
        let has_passed = artifacts.runs_passed > 0 || command_status == Some(0);

        let is_failure = |diagnosis: &&FlakeDiagnosis| {
            let cause = &diagnosis.spec.cause;
            match () {
                () if is_defect(cause) || !diagnosis.status().tests.is_empty() => true,
                () if diagnosis.is_only_flaky() => false,
                () if has_failed_otherwise => !is_only_a_warning(cause) && !was_remediated(diagnosis),
                () if has_failed_test => is_about_the_job(cause),
                () => !has_passed && !is_only_a_warning(cause) && !was_remediated(diagnosis) && !has_ended(diagnosis),
            }
        };
        let failures: Vec<_> = diagnoses.iter().filter(is_failure).collect();
        let has_undiagnosed_failure = (has_failed_test || has_failed_otherwise) && failures.is_empty();
        let has_unread_results = artifacts.results_unread > 0;
        let is_from_the_environment = |failure: &&FlakeDiagnosis| failure.status().origin == Some(Origin::Environment);

        let verdict = if failures.is_empty() && !has_undiagnosed_failure {
            if has_passed && !has_unread_results { Verdict::Passed } else { Verdict::Unknown }
        } else if failures.iter().all(is_from_the_environment) && !has_undiagnosed_failure && !has_unread_results {
            Verdict::Environment
        } else {
            Verdict::Failed
        };
        let failures = failures.iter().map(|failure| failure.name().into()).collect();
        Self { verdict, failures, has_undiagnosed_failure, has_unread_results }
    }

    pub fn of_unreadable_run() -> Self {
        Self { verdict: Verdict::Unknown, has_unread_results: true, ..Self::default() }
    }

    /// Adds another run, whose diagnoses get their names in the combined report from `rename`.
    pub(super) fn add(&mut self, other: &Self, rename: impl Fn(&str) -> String) {
        self.failures.extend(other.failures.iter().map(|name| rename(name)));
        self.has_undiagnosed_failure |= other.has_undiagnosed_failure;
        self.has_unread_results |= other.has_unread_results;
        self.verdict = match self.verdict.max(other.verdict) {
            Verdict::Environment if self.has_unread_results => Verdict::Failed,
            worst => worst,
        };
    }

    pub fn is_failure(&self, diagnosis: &FlakeDiagnosis) -> bool {
        self.failures.contains(diagnosis.name())
    }

    pub fn has_unread_results(&self) -> bool {
        self.has_unread_results
    }

    /// Unread results can hide a failure of any origin, and a failure of unknown origin may be the product's or the test's.
    pub fn trips(&self, diagnoses: &[FlakeDiagnosis], fail_on: &[FailOn]) -> bool {
        const UNKNOWN_ORIGIN: &[FailOn] = &[FailOn::Product, FailOn::Test, FailOn::Undetermined];
        let matches = |origins: &[FailOn]| fail_on.iter().any(|value| *value == FailOn::Any || origins.contains(value));
        let origins = |diagnosis: &FlakeDiagnosis| match diagnosis.status().origin {
            Some(Origin::Environment) => &[FailOn::Environment],
            Some(Origin::Product) => &[FailOn::Product],
            Some(Origin::Test) => &[FailOn::Test],
            None if self.is_failure(diagnosis) => UNKNOWN_ORIGIN,
            None => &[FailOn::Undetermined],
        };
        // Suites leave workloads unready on purpose, to test what comes of it.
        let may_be_harmless = |it: &FlakeDiagnosis| it.is_only_flaky() || it.has_label(WORKLOAD_LABEL);
        let mut counted =
            diagnoses.iter().filter(|it| it.known_url().is_none() && (self.is_failure(it) || !may_be_harmless(it)));
        (self.has_unread_results && !fail_on.is_empty())
            || (self.has_undiagnosed_failure && matches(UNKNOWN_ORIGIN))
            || counted.any(|diagnosis| matches(origins(diagnosis)))
    }
}

fn was_remediated(diagnosis: &FlakeDiagnosis) -> bool {
    diagnosis.status().condition(REMEDIATED).is_some_and(|condition| condition.status == "True")
}

fn has_ended(diagnosis: &FlakeDiagnosis) -> bool {
    diagnosis.status().condition(ACTIVE).is_some_and(|condition| condition.status == "False")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::FailOn::{Any, Environment, Product, Test, Undetermined};
    use super::*;

    fn diagnosis(cause: &str, status: &Value) -> FlakeDiagnosis {
        let spec = json!({"cause": cause, "subject": {"kind": "Node", "name": "n1"}});
        serde_json::from_value(json!({"metadata": {"name": cause}, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn each_kind_of_run_gets_its_verdict_and_trips_its_origins() {
        let full_disk = diagnosis("HostDiskFull", &json!({"origin": "Environment", "tests": ["a"]}));
        let assertion = diagnosis("Undetermined", &json!({"tests": ["b"]}));
        let stall = diagnosis("Undetermined", &json!({}));
        let panic = diagnosis("ControllerPanic", &json!({"origin": "Product"}));
        let warning = diagnosis("PinIneffective", &json!({"origin": "Environment"}));
        let (green, red) = (json!({"artifacts": {"runsPassed": 1}}), json!({"artifacts": {"testsFailed": 1}}));
        let all = [Environment, Product, Test, Undetermined, Any];
        for (coverage, diagnoses, verdict, tripped) in [
            (&green, vec![], Verdict::Passed, &[][..]),
            (&green, vec![stall.clone()], Verdict::Passed, &[Undetermined, Any]),
            (&green, vec![panic], Verdict::Failed, &[Product, Any]),
            (&red, vec![full_disk.clone(), stall], Verdict::Environment, &[Environment, Undetermined, Any]),
            (&red, vec![full_disk.clone(), assertion], Verdict::Failed, &all),
            (&json!({"artifacts": {"testsFailed": 1, "resultsUnread": 1}}), vec![full_disk], Verdict::Failed, &all),
            (&json!({"artifacts": {"runsPassed": 1, "resultsUnread": 1}}), vec![], Verdict::Unknown, &all),
            (&json!({"commandStatus": 2}), vec![warning], Verdict::Failed, &all),
            (&json!({"commandStatus": 2}), vec![], Verdict::Failed, &all[1..]),
            (&json!({}), vec![], Verdict::Unknown, &[]),
        ] {
            let judgement = Judgement::of(&diagnoses, Some(&serde_json::from_value(coverage.clone()).unwrap()));
            let found: Vec<_> = all.into_iter().filter(|value| judgement.trips(&diagnoses, &[*value])).collect();
            assert_eq!((judgement.verdict, &found[..]), (verdict, tripped), "{coverage}");
            assert!(!judgement.trips(&diagnoses, &[]));
        }
    }
}
