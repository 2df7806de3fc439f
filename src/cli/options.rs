//! Defines the options that several commands share, and converts them to the types that the other modules take.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, ValueEnum};
use jiff::SignedDuration;

use super::values::{parse_duration, parse_override, parse_url};
use crate::cluster::{Followed, Target};
use crate::controller::{self, admission};
use crate::offline::parse::read_text_file;
use crate::plan::{MAX_PLAN_FILE, Plan};
use crate::rules::policy::{CauseMode, Mode, Policy};
use crate::rules::{MAX_RULE_FILE, Retention, RuleSet, parse_rules};

#[derive(Args, Clone, Debug, Default)]
pub(crate) struct RulesFile {
    /// A YAML file of your own causes: `rules: [{cause, origin, pattern}]`
    #[arg(long, value_name = "FILE")]
    pub rules: Option<PathBuf>,
}

impl RulesFile {
    /// Returns the built-in rules, plus the custom rules if a file was given.
    pub fn load(&self) -> Result<Arc<RuleSet>, String> {
        let Some(path) = &self.rules else { return Ok(Arc::default()) };
        let text =
            read_text_file(path, MAX_RULE_FILE).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let custom = parse_rules(&text).map_err(|error| format!("{}, line {error}", path.display()))?;
        Ok(Arc::new(RuleSet::with_custom_rules(custom)))
    }
}

pub(crate) fn load_plan(path: &Path) -> Result<Plan, String> {
    let text =
        read_text_file(path, MAX_PLAN_FILE).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Plan::parse(&text).map_err(|error| format!("{}, {error}", path.display()))
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Policy")]
pub(crate) struct PolicyOptions {
    /// Whether to prevent and repair faults, or only to report what would have been done [default: remediate, but observe in `repeat`, in `reproduce` and with --perturb]
    #[arg(long, value_enum)]
    pub mode: Option<Mode>,

    /// Set the mode of one cause: off, observe or remediate (repeatable)
    #[arg(long = "cause", value_name = "NAME=MODE", value_parser = parse_override)]
    pub overrides: Vec<(String, CauseMode)>,

    /// Pin matching images even if a registry has them; * matches any text and ? one character (repeatable)
    #[arg(long = "pin", value_name = "PATTERN", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub pins: Vec<String>,

    /// Pin and restore images on kind and CAPD nodes through Docker, at DOCKER_HOST or the current context
    #[arg(long)]
    pub docker: bool,

    /// Remove finalizers from objects that clusterctl move is about to delete, so that no provider reconciles the deletion; this also hides a provider's pause bug
    #[arg(long)]
    pub shield: bool,

    /// Report a Cluster that is not ready and has made no progress for this long, and a controller that has been down for this long [default: 3m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub stall_after: Option<SignedDuration>,

    #[command(flatten)]
    pub rules: RulesFile,
}

impl PolicyOptions {
    pub fn policy(&self) -> Policy {
        Policy {
            mode: self.mode.unwrap_or_default(),
            overrides: self.overrides.clone(),
            pins: self.pins.clone(),
            docker: self.docker,
            shield: self.shield,
            stall_after: self.stall_after,
        }
    }

    /// The arguments that give another deflake process these options. Its mode is observe unless the user chose one.
    pub fn to_arguments(&self) -> Vec<OsString> {
        fn name_of(value: &impl ValueEnum) -> String {
            value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
        }
        let mut arguments = vec![format!("--mode={}", name_of(&self.mode.unwrap_or(Mode::Observe)))];
        arguments.extend(self.overrides.iter().map(|(cause, mode)| format!("--cause={cause}={}", name_of(mode))));
        arguments.extend(self.pins.iter().map(|pattern| format!("--pin={pattern}")));
        arguments.extend(self.shield.then(|| "--shield".into()));
        arguments.extend(self.stall_after.map(|duration| format!("--stall-after={duration}")));
        let rules = self.rules.rules.iter().flat_map(|path| ["--rules".into(), path.into()]);
        arguments.into_iter().map(OsString::from).chain(rules).collect()
    }

    /// Checks that each `--cause` names a built-in or custom cause.
    pub fn check_causes(&self, rules: &RuleSet) -> Result<(), String> {
        match self.overrides.iter().find(|(name, _)| rules.cause_named(name).is_none()) {
            Some((name, _)) => Err(format!("--cause: there is no cause {name:?}; `deflake explain` lists them")),
            None => Ok(()),
        }
    }
}

#[derive(Args, Clone, Debug, Default)]
pub(crate) struct TargetOptions {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the Pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl TargetOptions {
    pub fn target(&self) -> Target {
        Target { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() }
    }
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Guards")]
#[group(id = "guards")]
pub(crate) struct GuardOptions {
    /// Where to serve the guards' admission webhooks [default: a free port on every interface, or the port of --webhook-url]
    #[arg(long, value_name = "ADDR")]
    webhook_addr: Option<String>,

    /// The https URL at which API servers reach --webhook-addr [default: found through the chart's Service, or Docker]
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    webhook_url: Option<http::Uri>,
}

impl GuardOptions {
    /// The arguments that give another deflake process these options.
    pub fn to_arguments(&self) -> impl Iterator<Item = OsString> {
        let address = self.webhook_addr.iter().map(|address| format!("--webhook-addr={address}"));
        address.chain(self.webhook_url.iter().map(|url| format!("--webhook-url={url}"))).map(OsString::from)
    }
}

impl From<GuardOptions> for admission::Options {
    fn from(GuardOptions { webhook_addr, webhook_url }: GuardOptions) -> Self {
        Self { webhook_addr, webhook_url }
    }
}

#[derive(Clone, Copy, Debug, Args)]
pub(crate) struct RetentionOptions {
    /// Delete a diagnosis this long after its fault was last seen
    #[arg(long = "retention", value_name = "DURATION", default_value = "168h", value_parser = parse_duration)]
    pub age: SignedDuration,
    /// Keep at most this many diagnoses; those of the most frequent cause are merged into one, and records of repairs and denials are kept longest
    #[arg(long = "max-diagnoses", value_name = "N", default_value_t = 500, value_parser = clap::value_parser!(u16).range(1..))]
    pub limit: u16,
}

#[derive(Args, Debug)]
#[group(id = "controller")]
pub(crate) struct ControllerOptions {
    #[command(flatten)]
    target: TargetOptions,

    /// deflake's own namespace, which holds its agents and its state
    #[arg(long, short, value_name = "NS", default_value = controller::DEFAULT_NAMESPACE)]
    namespace: String,

    /// Where to serve /healthz, /readyz and /metrics; :PORT means every interface
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9810")]
    admin_addr: String,

    #[command(flatten)]
    retention: RetentionOptions,

    /// Also watch this resource, such as deployments.apps or a CRD's name, and report its objects when they stall (repeatable)
    #[arg(long, value_name = "RESOURCE", value_parser = Followed::parse_resource)]
    follow: Vec<String>,

    /// The Helm chart's Service for the guards' admission webhooks, in --namespace
    #[arg(long, value_name = "NAME", help_heading = "Guards")]
    webhook_service: Option<String>,

    #[command(flatten)]
    guards: GuardOptions,

    #[command(flatten)]
    pub policy: PolicyOptions,
}

impl From<ControllerOptions> for controller::Options {
    fn from(options: ControllerOptions) -> Self {
        Self {
            target: options.target.target(),
            namespace: options.namespace,
            admin_addr: options.admin_addr,
            retention: Retention { age: options.retention.age, limit: options.retention.limit.into() },
            webhook_service: options.webhook_service,
            follow: options.follow,
            guards: options.guards.into(),
            policy: options.policy.policy(),
        }
    }
}
