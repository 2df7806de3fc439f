//! Turns facts into diagnoses. Observations and a time go in; there is no client, clock, file or runtime here.
//!
//! `Engine` is the entry point, for watched clusters and for artifacts alike. It runs the rules in `causes/`, links their findings to
//! symptoms, and tracks each diagnosis over time.

mod cause;
mod causes;
mod crashes;
mod deletion_order;
mod deliberate;
mod diagnosis;
mod effect;
mod engine;
mod evaluator;
mod patterns;

mod finding;
mod guard_violations;
pub(crate) mod investigation;
mod orphan_checks;
pub(crate) mod policy;
pub(crate) mod precedence;
mod prevented;
pub(crate) mod recording;
mod remedy;
mod rule;
mod rule_set;
mod stalls;
mod symptoms;
mod tracker;

pub(crate) use self::cause::{Cause, CauseDescription, UNDETERMINED, is_same_cause};
pub(crate) use self::causes::apiserver::{APISERVER_STARTUP_GRACE, apiserver_ref, unready_apiserver};
pub(crate) use self::causes::controller_panic::CONTROLLER_PANIC;
pub(crate) use self::causes::controller_unavailable::CONTROLLER_UNAVAILABLE;
pub(crate) use self::causes::image_lost::IMAGE_GARBAGE_COLLECTED;
pub(crate) use self::causes::job::CONTAINERS_LEFT_RUNNING;
pub(crate) use self::causes::moves::MOVE_ORDER_VIOLATED;
pub(crate) use self::causes::pause::PAUSE_VIOLATED;
pub(crate) use self::causes::{built_in_causes, candidates_for, is_about_the_job, is_defect, is_only_a_warning};
pub(crate) use self::deliberate::{causes_faults_on_purpose, is_deliberate};
pub(crate) use self::diagnosis::{Diagnosis, History};
pub(crate) use self::effect::{Effect, EffectKind, causal_steps};
pub(crate) use self::engine::{Engine, EngineOptions, ProposedRepair};
pub(crate) use self::finding::{EvidenceSource, Finding};
pub(crate) use self::orphan_checks::{CAPD_FINALIZER, KCP_HOOK, OrphanChecks};
pub(crate) use self::patterns::custom_rules::{MAX_RULE_FILE, parse_rules};
#[cfg(test)]
pub(crate) use self::patterns::log_literals::LOG_EVENT_LITERALS;
use self::patterns::log_pattern::LogPattern;
pub(crate) use self::patterns::pattern_match::PatternMatch;
pub(crate) use self::patterns::scanner::{literals, literals_of_defects};
pub(crate) use self::prevented::prevented_collections;
pub(crate) use self::remedy::{Action, Attempt, Remedy};
use self::rule::Rule;
pub(crate) use self::rule::Scope;
pub(crate) use self::rule_set::RuleSet;
pub(crate) use self::tracker::{Change, DiagnosisTracker, Retention};
