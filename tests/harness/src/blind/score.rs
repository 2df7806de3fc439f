//! Scores what one report says of one spec against the mutation that the spec met.

use std::collections::BTreeSet;

use jiff::Timestamp;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Kind, Mutation, Part, Phase, TestSuite};
use crate::runs::{diagnoses_of_a_spec, list};
use crate::text;

/// What the suite recorded of the spec that a mutation was injected into.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attempt {
    pub namespace: String,
    pub cluster: String,
    pub start: Timestamp,
    pub end: Timestamp,
    /// The spec reached the mutation's phase, and the mutation was made.
    pub injected: bool,
    /// The name of the mutated object, if it was chosen as the mutation was made.
    pub object: String,
    /// The suite's own words, if the spec failed.
    pub failure: Option<String>,
    /// What the spec waited for came about after all, or the spec failed between the injection and the step that it was for.
    pub failed_for_another_reason: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Outcome {
    Red,
    /// The spec passed with its fault.
    Control,
    /// The spec did not meet its fault, and is not scored.
    NotMet,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Answer {
    /// The summary has the truth.
    Reason,
    /// Only the first three items of evidence have it.
    InEvidence,
    Missed,
    /// A cause is named that the mutation cannot have, whatever else is said.
    WrongCause,
    /// No failure is claimed of a control.
    Quiet,
    FalseAlarm,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    pub answer: Answer,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cites_another_spec: bool,
}

/// A mutation, and the spec that met it.
pub struct Case {
    pub mutation: Mutation,
    pub attempt: Attempt,
}

/// Logs and reports escape the quotes of the text that they quote.
fn has_marker(words: &str, marker: &str) -> bool {
    words.replace('\\', "").contains(marker)
}

/// What is left of a message without each run of three words that it shares with the test's failure.
fn without_echo(message: &str, failure: &str) -> String {
    let (words, failure): (Vec<_>, Vec<_>) =
        (message.split_whitespace().collect(), failure.split_whitespace().collect());
    let length = failure.len().clamp(1, 3);
    let runs: BTreeSet<_> = failure.windows(length).collect();
    let shared = words.windows(length).enumerate().filter(|(_, run)| runs.contains(run));
    let echoed: BTreeSet<_> = shared.flat_map(|(start, _)| start..start + length).collect();
    let kept = words.iter().enumerate().map(|(index, word)| if echoed.contains(&index) { "..." } else { word });
    kept.collect::<Vec<_>>().join(" ")
}

impl Case {
    pub fn outcome(&self) -> Outcome {
        let Attempt { injected, failure, failed_for_another_reason, .. } = &self.attempt;
        // An edited template can be refused long before the phase that would have used the edit.
        let is_quoted = |failure| self.mutation.site.marker.as_ref().is_some_and(|marker| has_marker(failure, marker));
        match failure {
            None if *injected => Outcome::Control,
            Some(failure) if is_quoted(failure) || (*injected && !failed_for_another_reason) => Outcome::Red,
            _ => Outcome::NotMet,
        }
    }

    /// The mutated object's name in this run.
    pub fn object_name(&self) -> String {
        match self.mutation.site.object.name.as_str() {
            "" => self.attempt.object.clone(),
            name => name.replace("${CLUSTER_NAME}", &self.attempt.cluster),
        }
    }

    fn has_truth(&self, message: &str) -> bool {
        if let Some(marker) = &self.mutation.site.marker {
            return has_marker(message, marker);
        }
        let name = regex::escape(&self.object_name());
        let pattern = match self.mutation.site.object.kind.as_str() {
            "container" | "process" => name,
            // People know a workload by its Pods too.
            "Deployment" | "DaemonSet" => format!("{name}(-[a-z0-9]+){{0,2}}"),
            // Objects of several kinds share a name.
            kind => format!(r"(?i:{kind})\W+([\w-]+/)?{name}"),
        };
        // A failure often names the object that it waited for. Saying so again is no answer.
        let said = without_echo(message, self.attempt.failure.as_deref().unwrap_or_default());
        Regex::new(&format!(r"(^|[^\w-]){pattern}($|[^\w-])")).unwrap().is_match(&said)
    }

    /// Whether this cause, or a consequence of this name, can come of such a mutation. It goes by the kind, the part and the phase alone.
    fn can_have(&self, cause: &str) -> bool {
        let (kind, part, phase) = (self.mutation.kind, self.mutation.site.part, self.mutation.site.phase);
        let is_struck = matches!(kind, Kind::Kill | Kind::Freeze);
        let breaks_a_controller = matches!(part, Part::Provider | Part::Operator);
        match cause {
            "Undetermined" => true,
            "ImageTagMissing" | "ImagePreloadIneffective" => kind == Kind::MissingImage,
            // The lab has no network, so Docker's pull of a node image ends at its DNS lookup.
            "DnsFailure" | "RegistryUnreachable" => kind == Kind::MissingImage && part == Part::Template,
            "PodUnschedulable" => matches!(kind, Kind::OversizedRequest | Kind::EmptySelector),
            "ControllerOOM" => kind == Kind::TinyMemoryLimit && breaks_a_controller,
            "ControllerUnavailable" => breaks_a_controller,
            "WebhookNotServing" => part == Part::Provider || kind == Kind::DeadWebhook,
            "NodeLost" | "LoadBalancerBroken" | "EtcdSlow" | "ApiserverStartupStall" => is_struck,
            "CniNotReady" => {
                matches!(phase, Phase::Provisioning | Phase::AddOns) && self.mutation.suite == TestSuite::ClusterApi
            }
            // A controller deletes the DockerMachine of a Machine that was refused, and CAPD v1.9 keeps its finalizer.
            "OwnerlessInfraMachine" => {
                matches!(kind, Kind::DenyingPolicy | Kind::ExhaustedQuota | Kind::DeadWebhook | Kind::RemovedVerb)
            }
            "DeletionStuck" => phase == Phase::Deletion,
            "MoveUnsafe" => phase == Phase::Move,
            _ => false,
        }
    }

    fn diagnoses_of_its_time<'a>(&self, report: &'a Value) -> Vec<&'a Value> {
        let ran_alone = self.mutation.site.part == Part::Provider || self.mutation.suite == TestSuite::Kubebuilder;
        let Attempt { namespace, start, end, .. } = &self.attempt;
        diagnoses_of_a_spec(report, (!ran_alone).then_some(namespace), [*start, *end])
    }

    /// The spec's entry among a report's failed tests.
    fn failed_test<'a>(&self, report: &'a Value) -> Option<&'a Value> {
        // kubebuilder's suite runs once for each fault, and its specs do not have the fault's number.
        let is_its = |test: &&Value| {
            self.mutation.suite == TestSuite::Kubebuilder || text(&test["name"]).contains(&self.mutation.id)
        };
        list(&report["tests"]).iter().filter(|test| test["outcome"] != "Passed").find(is_its)
    }

    /// Scores what `deflake run` published while the spec ran. Nothing ties a diagnosis to a test yet, so any of them may have the truth.
    pub fn score_live(&self, report: &Value, others: &[&Self]) -> Score {
        self.score(&self.diagnoses_of_its_time(report), false, others)
    }

    /// Scores the diagnosis that a report of the finished run gives for the spec.
    pub fn score_finished(&self, report: &Value, others: &[&Self]) -> Score {
        let test = self.failed_test(report);
        let diagnoses = match (self.outcome(), test) {
            (Outcome::Control, _) => self.diagnoses_of_its_time(report),
            (_, Some(test)) => {
                list(&report["items"]).iter().filter(|item| item["metadata"]["name"] == test["diagnosis"]).collect()
            }
            (_, None) => Vec::new(),
        };
        let is_whole_run = self.mutation.suite == TestSuite::Kubebuilder;
        let fails_the_run = is_whole_run && matches!(text(&report["verdict"]), "Failed" | "Environment");
        self.score(&diagnoses, test.is_some() || fails_the_run, others)
    }

    fn score(&self, diagnoses: &[&Value], claims_failure: bool, others: &[&Self]) -> Score {
        let has_wrong_cause = diagnoses.iter().any(|diagnosis| !self.can_have(text(&diagnosis["spec"]["cause"])));
        let statuses = || diagnoses.iter().map(|diagnosis| &diagnosis["status"]);
        let mut first_evidence = statuses().flat_map(|status| list(&status["evidence"]).iter().take(3));
        let answer = match self.outcome() {
            Outcome::Control if claims_failure || has_wrong_cause => Answer::FalseAlarm,
            Outcome::Control => Answer::Quiet,
            _ if has_wrong_cause => Answer::WrongCause,
            _ if statuses().any(|status| self.has_truth(text(&status["summary"]))) => Answer::Reason,
            _ if first_evidence.any(|item| self.has_truth(text(&item["message"]))) => Answer::InEvidence,
            _ => Answer::Missed,
        };
        let shown =
            statuses().flat_map(|status| ["summary", "chain", "evidence"].map(|field| status[field].to_string()));
        let shown: String = shown.collect();
        let is_cited = |other: &&Self| {
            let (own, its) = (self.names(), other.names());
            its.iter().any(|name| !name.is_empty() && !own.contains(name) && has_marker(&shown, name))
        };
        Score { answer, cites_another_spec: others.iter().any(is_cited) }
    }

    /// The words that belong to this spec alone.
    fn names(&self) -> [&str; 3] {
        [&self.attempt.namespace, &self.attempt.cluster, self.mutation.site.marker.as_deref().unwrap_or_default()]
    }
}
