//! Reads, checks and writes a plan's YAML file. Users commit these files, so every later release must read them.

use std::fmt::Write;

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::json;
use serde_saphyr::Spanned;

use super::write::STRUCTURED_FIELDS;
use super::{Action, MAX_DELAY, MAX_LENGTH, Perturbation, Plan, Trigger, Verb, Victim};
use crate::util::text::{printable, sanitize};

/// The size limit of the file, in bytes.
pub(crate) const MAX_PLAN_FILE: u64 = 1 << 20;
const VERSION: u32 = 1;
const MAX_PERTURBATIONS: usize = 32;
const MAX_TIMES: usize = 1000;
const MAX_PATTERN_LENGTH: usize = 253;
const MAX_PROBLEM_LENGTH: usize = 300;
const CODES: [u16; 3] = [409, 429, 500];
const DEFAULT_CODE: u16 = 500;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub(crate) struct PlanError {
    line: u64,
    problem: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    deflake_plan: Option<Spanned<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "deflakePlan")]
    _version: u32,
    perturbations: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    when: Spanned<Trigger>,
    #[serde(rename = "do")]
    action: Spanned<ActionName>,
    #[serde(rename = "for")]
    length: Option<Spanned<String>>,
    times: Option<Spanned<usize>>,
    code: Option<Spanned<u16>>,
    pod: Option<Spanned<String>>,
    process: Option<Spanned<String>>,
    node: Option<Spanned<String>>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
enum ActionName {
    Delay,
    Refuse,
    Freeze,
    Restart,
    SlowBoot,
    CollectImages,
}

fn error_at<T>(value: &Spanned<T>, problem: &str) -> PlanError {
    PlanError { line: value.referenced.line(), problem: sanitize(problem, MAX_PROBLEM_LENGTH) }
}

fn parse_yaml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, PlanError> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| PlanError {
        line: error.location().map_or(1, |location| location.line().max(1)),
        problem: sanitize(&error.to_string(), MAX_PROBLEM_LENGTH),
    })
}

impl Plan {
    pub fn parse(text: &str) -> Result<Self, PlanError> {
        // The version comes first, because a later format's fields would be reported as mistakes.
        match parse_yaml::<Header>(text)?.deflake_plan {
            Some(version) if version.value == VERSION => {}
            Some(version) => {
                let problem = format!("the plan has format {}, and this deflake reads format {VERSION}", version.value);
                return Err(error_at(&version, &problem));
            }
            None => return Err(PlanError { line: 1, problem: format!("a plan needs `deflakePlan: {VERSION}`") }),
        }
        let entries = parse_yaml::<File>(text)?.perturbations;
        if entries.is_empty() {
            return Err(PlanError { line: 1, problem: "the plan has no perturbation".into() });
        }
        if let Some(extra) = entries.get(MAX_PERTURBATIONS) {
            return Err(error_at(&extra.when, &format!("a plan has at most {MAX_PERTURBATIONS} perturbations")));
        }
        Ok(Self { perturbations: entries.iter().map(Entry::check).collect::<Result<_, _>>()? })
    }

    /// The file, with `comment` at its top.
    pub fn to_yaml(&self, comment: &[&str]) -> String {
        let mut text = String::new();
        for line in comment {
            let _ = writeln!(text, "# {}", printable(line));
        }
        let _ = writeln!(text, "deflakePlan: {VERSION}\nperturbations:");
        for perturbation in &self.perturbations {
            text.push_str("  - when:\n");
            for line in serde_saphyr::to_string(&perturbation.when).unwrap_or_default().lines() {
                let _ = writeln!(text, "      {line}");
            }
            for (key, value) in perturbation.settings() {
                let _ = writeln!(text, "    {key}: {value}");
            }
        }
        text
    }
}

impl Perturbation {
    /// The keys beside `when`, with their values as YAML. A JSON string is a quoted YAML string.
    fn settings(&self) -> Vec<(&'static str, String)> {
        let of_victim = |victim: &Victim| match victim {
            Victim::Writer => None,
            Victim::Pods { namespace, name } => Some(("pod", json!(format!("{namespace}/{name}")))),
            Victim::Processes(name) => Some(("process", json!(name))),
        };
        let (name, detail) = match &self.action {
            Action::Delay(_) => ("delay", None),
            Action::Refuse { code, .. } => ("refuse", Some(("code", json!(code)))),
            Action::Freeze(victim, _) => ("freeze", of_victim(victim)),
            Action::Restart(victim) => ("restart", of_victim(victim)),
            Action::SlowBoot(_) => ("slowBoot", None),
            Action::CollectImages { node } => ("collectImages", node.as_ref().map(|node| ("node", json!(node)))),
        };
        let mut settings = vec![("do", name.to_owned())];
        settings.extend(detail.map(|(key, value)| (key, value.to_string())));
        settings.extend(self.action.length().map(|length| ("for", format!("{length:#}"))));
        settings.extend(self.times.map(|times| ("times", times.to_string())));
        settings
    }
}

impl Entry {
    fn check(&self) -> Result<Perturbation, PlanError> {
        let name = self.action.value;
        check_trigger(&self.when.value, name).map_err(|problem| error_at(&self.when, &problem))?;
        self.check_keys()?;
        let length = self.length()?;
        let needed_length = || length.ok_or_else(|| error_at(&self.action, "this needs `for`, such as `for: 5s`"));
        let action = match name {
            ActionName::Delay => Action::Delay(needed_length()?),
            ActionName::Refuse => Action::Refuse { code: self.code()?, length },
            ActionName::Freeze => Action::Freeze(self.victim()?, needed_length()?),
            ActionName::Restart => Action::Restart(self.victim()?),
            ActionName::SlowBoot => Action::SlowBoot(needed_length()?),
            ActionName::CollectImages => Action::CollectImages { node: self.node.as_ref().map(|it| it.value.clone()) },
        };
        if let Some(times) = self.times.as_ref().filter(|times| !(1..=MAX_TIMES).contains(&times.value)) {
            return Err(error_at(times, &format!("`times` must be from 1 to {MAX_TIMES}")));
        }
        let times = self.times.as_ref().map(|times| times.value);
        Ok(Perturbation { when: self.when.value.clone(), action, times })
    }

    /// A key that the action would ignore is a mistake, which would otherwise pass for a plan that works.
    fn check_keys(&self) -> Result<(), PlanError> {
        use ActionName::{CollectImages, Delay, Freeze, Refuse, Restart, SlowBoot};
        let line = |value: &Option<Spanned<String>>| value.as_ref().map(|it| it.referenced.line());
        let keys: [(_, _, &[ActionName], _); 5] = [
            ("for", line(&self.length), &[Delay, Refuse, Freeze, SlowBoot], "delay, refuse, freeze and slowBoot"),
            ("code", self.code.as_ref().map(|it| it.referenced.line()), &[Refuse], "refuse"),
            ("pod", line(&self.pod), &[Freeze, Restart], "freeze and restart"),
            ("process", line(&self.process), &[Freeze], "freeze"),
            ("node", line(&self.node), &[CollectImages], "collectImages. For slowBoot it goes under `when`"),
        ];
        for (key, line, actions, names) in keys {
            if let Some(line) = line.filter(|_| !actions.contains(&self.action.value)) {
                return Err(PlanError { line, problem: format!("`{key}` is only for {names}") });
            }
        }
        let mut patterns = [&self.pod, &self.process, &self.node].into_iter().flatten();
        patterns.try_for_each(|it| check_pattern(&it.value).map_err(|problem| error_at(it, &problem)))
    }

    fn length(&self) -> Result<Option<SignedDuration>, PlanError> {
        let Some(written) = &self.length else { return Ok(None) };
        let (limit, why) = if self.action.value == ActionName::Delay {
            (MAX_DELAY, "because an API server waits no longer for a write. Use refuse for a longer time")
        } else {
            (MAX_LENGTH, "because anything longer is an outage and no race")
        };
        match written.value.parse::<SignedDuration>() {
            Ok(length) if length > limit => Err(error_at(written, &format!("`for` can be at most {limit:#}, {why}"))),
            Ok(length) if length.is_positive() => Ok(Some(length)),
            _ => Err(error_at(written, "`for` must be a positive duration with its unit, such as 500ms or 5s")),
        }
    }

    fn code(&self) -> Result<u16, PlanError> {
        match &self.code {
            Some(code) if !CODES.contains(&code.value) => Err(error_at(code, "`code` must be 409, 429 or 500")),
            code => Ok(code.as_ref().map_or(DEFAULT_CODE, |code| code.value)),
        }
    }

    fn victim(&self) -> Result<Victim, PlanError> {
        match (&self.pod, &self.process) {
            (Some(_), Some(process)) => Err(error_at(process, "give either `pod` or `process`")),
            (Some(pod), None) => match pod.value.split_once('/') {
                Some((namespace, name)) if is_namespace(namespace) && !name.is_empty() => {
                    Ok(Victim::Pods { namespace: namespace.into(), name: name.into() })
                }
                _ => Err(error_at(pod, "`pod` must be NAMESPACE/PATTERN, such as kube-system/kube-apiserver-*")),
            },
            (None, Some(process)) => Ok(Victim::Processes(process.value.clone())),
            (None, None) => Ok(Victim::Writer),
        }
    }
}

fn is_namespace(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
}

fn check_pattern(pattern: &str) -> Result<(), String> {
    let is_valid = (1..=MAX_PATTERN_LENGTH).contains(&pattern.len()) && printable(pattern) == pattern;
    if is_valid { Ok(()) } else { Err(format!("a pattern is one line of 1 to {MAX_PATTERN_LENGTH} characters")) }
}

fn check_trigger(when: &Trigger, action: ActionName) -> Result<(), String> {
    let require = |holds: bool, problem: &str| if holds { Ok(()) } else { Err(problem.to_owned()) };
    require(when.nth != Some(0), "`nth` counts from 1")?;
    [&when.user, &when.namespace, &when.name, &when.node].into_iter().flatten().try_for_each(|it| check_pattern(it))?;
    if action == ActionName::SlowBoot {
        let of_a_node = Trigger { node: when.node.clone(), cluster: when.cluster, nth: when.nth, ..Trigger::default() };
        return require(when.node.is_some() && *when == of_a_node, "slowBoot takes `when: {node, cluster, nth}`");
    }
    require(when.node.is_none(), "`node` under `when` is only for slowBoot")?;
    // The kind goes into a CEL expression, so it can hold nothing but letters and digits.
    let is_word = |text: &str| {
        !text.is_empty() && text.len() <= MAX_PATTERN_LENGTH && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    let is_kind = |kind: &String| is_word(kind) && kind.starts_with(|c: char| c.is_ascii_uppercase());
    require(when.kind.as_ref().is_some_and(is_kind), "`when` needs a `kind` as objects spell it, such as Machine")?;
    let Some(field) = &when.changes else { return Ok(()) };
    let is_field = match field.split_once('.') {
        Some((top, key)) => STRUCTURED_FIELDS.contains(&top) && is_word(key),
        None => is_word(field),
    };
    require(is_field, "`changes` is a top-level field, or one right below metadata, spec or status")?;
    require(when.verb.is_none_or(|verb| verb == Verb::Update), "only an update `changes` a field")
}
