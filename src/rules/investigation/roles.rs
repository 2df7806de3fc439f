//! Tells an error that explains a failure from one that only passes another's on.

use std::sync::LazyLock;

use regex::Regex;

use super::{Evidence, Fact, Failure, Role, is_usual};
use crate::facts::logs::{Exit, failure_rank};
use crate::facts::{NamespacedName, find_lost_lease_line};
use crate::util::text::pattern;

static NO_ANSWER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        "(?i)connection (?:refused|reset)|was refused|i/o timeout|: EOF|deadline ?exceeded|Client.Timeout|handshake timeout|",
        "no route to host|no endpoints available|connection lost|timed out waiting for the condition|request timed out",
    ))
});
/// Matches a host's name that is neither a Service's nor a node's. No object leads to such a host, so the failed call is all there is.
static OUTSIDE_HOST: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?:https?://|lookup )(?:[\w-]+\.)+([a-z]{2,})[/:" \\]"#));
/// The kubelet waits before it tries again, a Pod shares its Node's state, and a command's status says only that it failed.
static NO_DETAIL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)back-?off|^Node is not ready$|^Error: ErrImage\w+$|(?:^|: )(?:exit status \d+|signal: \w+)$")
});
static TIMEOUT: LazyLock<Regex> = LazyLock::new(|| pattern("(?i)timed ?out|deadline exceeded|took too long"));
/// How an API server words a request that it turns down.
static REFUSAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        " is invalid: | is forbidden: |denied the request|failed calling webhook|no matches for kind|strict decoding error",
    )
});
/// Chainsaw, kuttl and testify show how a state differs from the one that was expected.
static DIFF: LazyLock<Regex> = LazyLock::new(|| pattern(r"--- \S+ \+\+\+ "));
static SERVICE_HOST: LazyLock<Regex> = LazyLock::new(|| pattern(r"//([a-z0-9-]+)\.([a-z0-9-]+)\.svc\b"));

fn is_unanswered_call(error: &str) -> bool {
    let is_outside = OUTSIDE_HOST.captures(error).is_some_and(|host| !matches!(&host[1], "svc" | "local"));
    (NO_ANSWER.is_match(error) && !is_outside) || find_lost_lease_line(error).is_some()
}

pub(crate) fn is_timeout(error: &str) -> bool {
    TIMEOUT.is_match(error)
}

/// The role of an error that is about an object.
pub(super) fn of_error(error: &str) -> Role {
    if is_usual(error) {
        Role::Usual
    } else if is_unanswered_call(error) || NO_DETAIL.is_match(error) {
        Role::FailedCall
    } else {
        Role::Explanation
    }
}

pub(super) fn of_exit(exit: &Exit, error: &str) -> Role {
    match exit {
        Exit::Process | Exit::Service { .. } if error.is_empty() => Role::OfItsProcess,
        Exit::Process | Exit::Service { .. } => of_error(error),
        Exit::Shutdown => Role::Explanation,
        Exit::Container { .. } | Exit::ContainerDown { .. } | Exit::Stopped { .. } | Exit::Suspended { .. } => {
            Role::Stop
        }
    }
}

/// The Service that a failed call was to.
pub(crate) fn service_in(error: &str) -> Option<NamespacedName> {
    SERVICE_HOST.captures(error).map(|host| NamespacedName::new(&host[2], &host[1]))
}

/// The error that failed the test, unless the failure only says what did not come about in time.
pub(super) fn stated_by(failure: &Failure, names_an_object: bool) -> Option<Evidence> {
    let Failure { message, error, .. } = failure;
    let text = error.as_ref().unwrap_or(message);
    // Go's tests have no matcher that marks an error. By convention they print one after a colon.
    let is_an_error = error.is_some()
        || (!names_an_object && message.contains(": ") && failure_rank(message).is_some() && !DIFF.is_match(message));
    let has_ended_it = REFUSAL.is_match(text) || (is_an_error && !TIMEOUT.is_match(message));
    (has_ended_it && !is_unanswered_call(text) && !NO_DETAIL.is_match(text))
        .then(|| Evidence::new(Fact::Error(text.clone()), Role::Stated, None))
}
