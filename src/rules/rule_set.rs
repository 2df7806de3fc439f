//! The rules in force: the built-in ones, and the user's own from `--rules`.

use std::sync::OnceLock;

use super::causes::{RULES, built_in_causes};
use super::patterns::custom_rules::CustomRule;
use super::patterns::messages;
use super::patterns::scanner::Scanner;
use super::{CauseDescription, EffectKind, Finding, Scope, is_same_cause};

#[derive(Debug, Default)]
pub(crate) struct RuleSet {
    custom: Vec<CustomRule>,
    /// Built on first use, because several commands scan no text.
    scanner: OnceLock<Scanner>,
}

impl RuleSet {
    pub fn with_custom_rules(custom: Vec<CustomRule>) -> Self {
        Self { custom, scanner: OnceLock::new() }
    }

    pub fn scanner(&self) -> &Scanner {
        self.scanner.get_or_init(|| Scanner::new(self.custom.clone()))
    }

    /// The custom causes, and then the built-in ones that no custom rule redefines.
    pub fn causes(&self) -> Vec<CauseDescription> {
        let custom = self.custom.iter().map(|rule| CauseDescription::clone(&rule.cause));
        let mut names = std::collections::HashSet::new();
        custom.chain(built_in_causes().map(Into::into)).filter(|cause| names.insert(cause.name.clone())).collect()
    }

    /// Finds a cause by its name as a user may type it.
    pub fn cause_named(&self, name: &str) -> Option<CauseDescription> {
        self.causes().into_iter().find(|cause| is_same_cause(name, &cause.name))
    }

    /// The kinds of effect that the named cause can have. An unknown cause has none.
    pub fn effects_of(&self, name: &str) -> &'static [EffectKind] {
        match self.custom.iter().find(|rule| rule.cause.name == name) {
            Some(rule) => rule.cause.effects,
            None => built_in_causes().find(|cause| cause.name == name).map_or(&[], |cause| cause.effects),
        }
    }

    /// Runs every check, and matches the log patterns against the messages in the cluster's objects.
    pub(super) fn check(&self, scope: &Scope<'_>) -> Vec<Finding> {
        let checks = RULES.iter().flat_map(|rule| [rule.check, rule.check_without_watches]).flatten();
        let mut findings: Vec<_> = checks.flat_map(|check| check(scope)).collect();
        findings.extend(messages::match_messages(scope, self.scanner()));
        findings
    }
}

/// Runs the checks that read nothing from a watch.
pub(super) fn check_without_watches(scope: &Scope<'_>) -> Vec<Finding> {
    RULES.iter().filter_map(|rule| rule.check_without_watches).flat_map(|check| check(scope)).collect()
}

/// The findings that record what a guard did. The guard saw the write itself, so they do not depend on any watch being synced.
pub(super) fn check_denials(scope: &Scope<'_>) -> Vec<Finding> {
    let checks = RULES.iter().filter(|rule| rule.records_denials).filter_map(|rule| rule.check);
    checks.flat_map(|check| check(scope)).filter(|finding| !finding.attempts.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_as_people_type_them() {
        let rules = RuleSet::default();
        assert_eq!(rules.cause_named("image-garbage-collected").unwrap().name, "ImageGarbageCollected");
        assert!(rules.cause_named("Image").is_none());
    }
}
