//! Log patterns and the rules of a rule file, and how a text is searched for them.

pub(super) mod custom_rules;
pub(super) mod log_literals;
pub(super) mod log_pattern;
pub(super) mod messages;
pub(super) mod pattern_match;
pub(super) mod prefilter;
pub(super) mod scanner;
