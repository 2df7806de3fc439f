//! Tells a race from a perturbation that merely lasted longer than the test would wait. Any long enough delay fails any test.

use std::sync::LazyLock;

use jiff::{SignedDuration, Timestamp};
use regex::Regex;

use crate::api::Firing;
use crate::plan::{Action, Perturbation};
use crate::rules::investigation::is_timeout;
use crate::util::text::pattern;

/// How Gomega, `go test` and most others say how long they waited.
static WAITED: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)timed out after ((?:[\d.]+(?:h|ms|m|s))+)"));
/// What the API server puts before the message of a plan's refusal.
const REFUSED_BY_THE_PLAN: &str = "perturb.deflake.dev";
/// A client that was refused this often did try again, and ran out of tries.
const TRIES_OF_A_PATIENT_CLIENT: usize = 3;
/// A wait that ran out during a freeze is reported just after it.
pub(super) const MOMENT: SignedDuration = SignedDuration::from_secs(2);

pub(super) fn outlasts(perturbation: &Perturbation, fired: &Firing, failure: &str, failed: Timestamp) -> bool {
    if perturbation.action.length().is_none() && fired.times == 1 {
        return false;
    }
    let is_refusal = matches!(perturbation.action, Action::Refuse { .. });
    if is_refusal && failure.contains(REFUSED_BY_THE_PLAN) {
        return fired.times >= TRIES_OF_A_PATIENT_CLIENT;
    }
    // A writer that keeps being refused backs off, so its next try can come as late again as all its tries so far.
    let back_off = if is_refusal { fired.end.duration_since(fired.start) } else { SignedDuration::ZERO };
    let was_in_force = fired.start <= failed && failed.duration_since(fired.end) <= back_off + MOMENT;
    let waited = WAITED.captures(failure).and_then(|found| found[1].parse::<SignedDuration>().ok());
    let took_most_of_the_wait = waited.is_some_and(|waited| {
        let wait_began = failed.saturating_sub(waited).unwrap_or(failed);
        let overlap = fired.end.min(failed).duration_since(fired.start.max(wait_began));
        // There can be long pauses between the firings of one delay.
        let held =
            perturbation.action.length().filter(|_| !is_refusal).map(|it| it * i32::try_from(fired.times).unwrap_or(1));
        overlap.min(held.unwrap_or(overlap)) * 2 >= waited
    });
    // A wait can end in any words. If the writer was still trying then, and still being refused, it would have got there.
    let is_still_refused = is_refusal
        && fired.times >= TRIES_OF_A_PATIENT_CLIENT
        && perturbation.action.length().is_some_and(|length| failed.duration_since(fired.start) < length);
    (is_timeout(failure) || is_still_refused) && (was_in_force || took_most_of_the_wait)
}
