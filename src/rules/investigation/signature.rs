//! What two failures with no known cause must share to count as the same. It is made from typed fields, so no rewording changes it.
//!
//! Users keep hashes of it in their known-failures files. A change that gives a failure another signature needs a new prefix for those.

use super::{Evidence, Fact, Failure, Investigation, Role};
use crate::facts::logs::{Exit, error_signature, mask};

impl Investigation {
    pub fn signature(&self) -> String {
        match (self.reason(), &self.failure) {
            // The same error can fail two tests for two reasons.
            (Some(reason), Some(failure)) if reason.role == Role::Stated && reason.object.is_none() => {
                format!("{}{}", of_evidence(reason), place(failure))
            }
            (Some(reason), _) => of_evidence(reason),
            (None, Some(failure)) => {
                format!("{}{}", mask(failure.error.as_ref().unwrap_or(&failure.message)), place(failure))
            }
            (None, None) => self.evidence.first().map(of_evidence).unwrap_or_default(),
        }
    }
}

fn place(Failure { test, file, step, .. }: &Failure) -> String {
    let step = step.as_ref().map(|step| format!(", at the step: {}", mask(&step.message))).unwrap_or_default();
    format!("{step}, in {test}{}", file.as_ref().map(|file| format!(" ({file})")).unwrap_or_default())
}

/// An error is the same whether a condition, an Event, a log or an exit shows it.
fn of_evidence(Evidence { fact, object, .. }: &Evidence) -> String {
    // The namespace tells one provider's Pod from another's.
    let who = object.as_ref().map(|object| mask(&object.to_string())).unwrap_or_default();
    let who = who.trim_end_matches(" _");
    match (fact, fact.error()) {
        (Fact::CannotPull { image, .. }, _) => format!("cannot pull {}", image.repository()),
        (Fact::Crash(crash), _) if crash.out_of_memory => format!("{who} is OOMKilled"),
        (_, Some(error)) => error_signature(error),
        (Fact::Unready(condition), None) => format!("{who}: {} {}", condition.type_, condition.reason),
        (Fact::Deleting { finalizers, .. }, None) => format!("held by finalizer {}", finalizers.join(", ")),
        (Fact::Exit { exit: Exit::Container { name, .. } | Exit::ContainerDown { name, .. }, .. }, None) => {
            let role = if name.ends_with("-lb") { "load balancer" } else { "node" };
            let is_paused = matches!(fact, Fact::Exit { exit: Exit::ContainerDown { is_paused: true, .. }, .. });
            format!("a {role}'s container is {}", if is_paused { "paused" } else { "down" })
        }
        (Fact::Exit { exit: Exit::Stopped { service }, .. }, None) => format!("{service} is stopped"),
        (Fact::Exit { exit: Exit::Suspended { process }, .. }, None) => format!("{process} is suspended"),
        (Fact::Exit { exit: Exit::Service { unit, .. }, .. }, None) => format!("{unit} exits"),
        (Fact::Exit { exit: Exit::Shutdown, .. }, None) => format!("{who} shut down"),
        (Fact::Crash(_) | Fact::Exit { .. }, None) => format!("{who} exits"),
        (Fact::Paused { .. }, None) => format!("{who} is paused"),
        (Fact::SelectsNothing(_), None) => format!("{who} selects nothing"),
        (Fact::HoldsLease { lease, .. }, None) => format!("{who} does not renew Lease {}", mask(&lease.name)),
        (Fact::Changed { .. }, None) => format!("{who} keeps changing"),
        (Fact::NoStatus | Fact::Behind, None) => format!("{who} is not reconciled"),
        (Fact::Error(_) | Fact::Unreachable(_) | Fact::Starved { .. }, None) => who.into(),
    }
}
