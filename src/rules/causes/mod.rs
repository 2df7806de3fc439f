//! The registry of built-in rules. Each file in this folder defines one `Rule`; docs/adding-a-cause.md is the guide.

use super::{Cause, EffectKind, Rule, UNDETERMINED};

/// Declares each module and lists its `RULE`, so that a rule cannot be compiled and yet never run.
macro_rules! register {
    ($($file:ident,)*) => {
        $(pub(super) mod $file;)*
        pub(super) static RULES: &[&Rule] = &[$(&$file::RULE),*];
    };
}

// `deflake explain`, and the candidate causes in a diagnosis, list the causes in this order.
register! {
    // Rules that check the state of a cluster.
    image_lost,
    preload_ineffective,
    pin_ineffective,
    pause,
    moves,
    deletion,
    webhook_trust,
    webhook_down,
    controller_oom,
    controller_unavailable,
    container_exited,
    reconcile_loop,
    apiserver,
    // Rules that have only log patterns, by topic.
    controller_panic,
    images,
    provider_release,
    host,
    cloud,
    bootstrap,
    cluster_services,
    resources,
    webhooks,
    lifecycle,
    suite,
    data_race,
    job,
    symptoms,
}

/// Every built-in cause, with Undetermined last.
pub(crate) fn built_in_causes() -> impl Iterator<Item = &'static Cause> {
    RULES.iter().flat_map(|rule| rule.causes).copied().chain([&UNDETERMINED])
}

/// Whether the cause is a panic or a data race. Either is a bug even if every test passes.
pub(crate) fn is_defect(cause: &str) -> bool {
    [&controller_panic::CONTROLLER_PANIC, &data_race::DATA_RACE].iter().any(|defect| defect.name == cause)
}

/// Whether the cause fails a job by itself, with no test to fail.
pub(crate) fn is_about_the_job(cause: &str) -> bool {
    job::RULE.causes.iter().any(|of_job| of_job.name == cause)
}

/// Whether the cause breaks nothing by itself.
pub(crate) fn is_only_a_warning(cause: &str) -> bool {
    RULES.iter().flat_map(|rule| rule.causes).any(|known| known.name == cause && known.effects.is_empty())
}

/// The names of the built-in causes that can have one of these effects.
pub(crate) fn causes_with_effects(effects: &[EffectKind]) -> Vec<String> {
    let causes = built_in_causes().filter(|cause| cause.effects.iter().any(|effect| effects.contains(effect)));
    causes.map(|cause| cause.name.into()).collect()
}

/// The names of the causes that could lie behind symptoms that are known only from error messages.
pub(crate) fn candidates_for(symptoms: &[EffectKind]) -> Vec<String> {
    let mut effects = match symptoms {
        [EffectKind::Anything] => vec![EffectKind::Unsettled, EffectKind::NodeNotJoined, EffectKind::PodNotReady],
        _ => symptoms.to_vec(),
    };
    // No Pod's status was seen, so a lost image cannot be ruled out.
    if effects.contains(&EffectKind::WebhookRefused) || effects.contains(&EffectKind::PodNotReady) {
        effects.push(EffectKind::ImageMissing);
    }
    let mut names = Vec::new();
    for name in effects.into_iter().flat_map(|effect| causes_with_effects(&[effect])) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_cause_is_documented_and_uniquely_named() {
        let mut names = BTreeSet::new();
        for cause in built_in_causes() {
            for text in [cause.meaning, cause.evidence, cause.action, cause.advice] {
                assert!(text.ends_with('.'), "{}: {text:?}", cause.name);
            }
            assert!(cause.name.chars().all(|c| c.is_ascii_alphabetic()));
            assert!(cause.references.iter().all(|(url, _)| url.starts_with("https://")));
            assert!(names.insert(cause.name.to_lowercase()), "{} is defined twice", cause.name);
        }
    }

    #[test]
    fn a_lost_image_is_a_candidate_for_a_webhook_that_is_down_but_not_for_an_untrusted_one() {
        assert!(candidates_for(&[EffectKind::WebhookRefused]).contains(&"ImageGarbageCollected".into()));
        assert_eq!(candidates_for(&[EffectKind::WebhookUntrusted]), ["WebhookCertMismatch"]);
    }
}
