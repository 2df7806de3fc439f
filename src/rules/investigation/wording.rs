//! Writes an investigation as sentences, and puts them in a finding. Nothing reads them back.

use jiff::SignedDuration;

use super::{Evidence, Fact, Investigation, Role};
use crate::api::{EvidenceItem, EvidenceKind, Link, MAX_EVIDENCE, ObjectRef};
use crate::facts::logs::Exit;
use crate::facts::{NamespacedName, Selector};
use crate::rules::{Finding, RuleSet};
use crate::util::text::{count, list, shorten};

/// Leaves room in a summary for a second sentence.
const MAX_REASON: usize = 700;
/// What waits or is usual fills no more than this many items, since a reason rarely hides there.
const MAX_SIDE_ITEMS: usize = 3;

/// Adds the place in the source at which a panic or a data race happened.
pub(crate) fn with_frame(message: &str, frame: Option<&str>) -> String {
    frame.map_or_else(|| message.into(), |frame| format!("{message} (at {frame})"))
}

pub(crate) fn with_repeats(message: &str, times: usize, lasted: SignedDuration) -> String {
    match (times, lasted.as_secs()) {
        (..=1, 0) => message.into(),
        (..=1, seconds) => format!("{message} (for {seconds} s)"),
        (_, 0) => format!("{message} ({times} times)"),
        (_, seconds) => format!("{message} ({times} times in {seconds} s)"),
    }
}

pub(crate) fn sentence(text: &str) -> String {
    format!("{}.", shorten(text, MAX_REASON).trim_end_matches(['.', ':', ' ']))
}

fn with_error(lead: &str, error: &str) -> String {
    if lead.is_empty() || error.is_empty() { format!("{lead}{error}") } else { format!("{lead}: {error}") }
}

fn exit_words(exit: &Exit, object: Option<&ObjectRef>) -> String {
    let on = object.map(|node| format!(" on {node}")).unwrap_or_default();
    match (exit, object) {
        (Exit::Container { name, code }, _) => format!("Container {name} exited with {code}"),
        (Exit::ContainerDown { name, is_paused: true }, _) => format!("Container {name} is paused"),
        (Exit::ContainerDown { name, .. }, _) => format!("Container {name} is not running"),
        (Exit::Service { unit, status }, _) => format!("{unit}{on} exits with status {status}"),
        (Exit::Stopped { service }, _) => format!("{service}{on} has been stopped"),
        (Exit::Suspended { process }, _) => format!("{process}{on} is suspended by a signal"),
        (Exit::Shutdown, Some(pod)) => format!("The controller in {pod} shut down, and no other took its place"),
        (Exit::Process, Some(object)) if object.kind == "Pod" => format!("A container of {object} exits"),
        (Exit::Process | Exit::Shutdown, object) => object.map(ToString::to_string).unwrap_or_default(),
    }
}

impl Evidence {
    /// One clause, without its times and its count.
    pub fn words(&self) -> String {
        let object = self.object.as_ref().map(ToString::to_string).unwrap_or_default();
        match &self.fact {
            Fact::Unready(condition) => with_error(&format!("{object} is not ready"), &condition.to_string()),
            Fact::NoStatus => format!("{object} has no status, so its controller has never written to it"),
            Fact::Behind => format!("The controller of {object} has not seen its latest spec"),
            Fact::Deleting { finalizers, detail } if finalizers.is_empty() => {
                with_error(&format!("{object} is deleting"), detail)
            }
            Fact::Deleting { finalizers, detail } => {
                with_error(&format!("{object} is deleting, and is held by finalizer {}", list(finalizers)), detail)
            }
            Fact::Paused { by } => format!("{object} is paused by {by}"),
            Fact::SelectsNothing(Some(Selector { kind, labels })) => {
                format!("{object} selects no {kind}: none has the labels {}", labels.0)
            }
            Fact::SelectsNothing(None) => format!("{object} has no Pod"),
            Fact::CannotPull { image, error } => format!("{object} cannot pull {}: {error}", image.short()),
            Fact::Crash(crash) => {
                let pod = self.object.as_ref().map(|pod| NamespacedName::new(&pod.namespace, &pod.name));
                crash.describe(&pod.unwrap_or_default())
            }
            Fact::Exit { exit, error } => with_error(&exit_words(exit, self.object.as_ref()), error),
            Fact::Error(error) => with_error(&object, error),
            Fact::Unreachable(error) => format!("The API server of {object} does not answer: {error}"),
            Fact::HoldsLease { lease, has_expired: false } => format!("{object} holds {lease}"),
            Fact::HoldsLease { lease, .. } if lease.namespace == "kube-node-lease" => {
                format!("The kubelet on {object} has stopped renewing its Lease")
            }
            Fact::HoldsLease { lease, .. } => format!("{} in {object} has stopped renewing its Lease", lease.name),
            Fact::Changed { writer: Some(writer) } => format!("{object} changed, and was last written by {writer}"),
            Fact::Changed { writer: None } => format!("{object} changed"),
            Fact::Starved { resource, share } => {
                format!("Tasks on the host waited for {resource} for {share}% of the last minute")
            }
        }
    }

    pub fn item(&self) -> EvidenceItem {
        let kind = match self.fact {
            Fact::Crash(_) | Fact::Exit { .. } => EvidenceKind::Exit,
            Fact::Error(_) | Fact::Unreachable(_) | Fact::Starved { .. } => EvidenceKind::Error,
            Fact::Changed { .. } => EvidenceKind::Change,
            _ => EvidenceKind::Blocker,
        };
        let message = match &self.fact {
            Fact::Crash(_) if self.count > 0 => format!("{} ({})", self.words(), count(self.count, "restart")),
            _ => with_repeats(&self.words(), self.count, self.lasted()),
        };
        EvidenceItem::new(
            kind,
            Link { time: self.first, message, object_ref: self.object.clone(), log: self.source.clone() },
        )
        .seen(self.count)
    }

    /// Whether a rule's summary already has what this says.
    fn is_told_in(&self, summary: &str) -> bool {
        let core = match &self.fact {
            Fact::Deleting { finalizers, .. } => &list(finalizers),
            Fact::CannotPull { image, .. } => image.short(),
            Fact::Exit { exit: Exit::Container { name, .. } | Exit::ContainerDown { name, .. }, .. } => name,
            _ => &sentence(&self.words()),
        };
        summary.contains(core)
    }
}

impl Investigation {
    /// The deepest object that is not ready. One that is at work says more than one that waits for its turn.
    pub(super) fn blocker(&self) -> Option<&Evidence> {
        self.evidence.iter().find(|item| item.role == Role::Waiting)
    }

    /// The reason or, if nothing gives one, what is stuck and what was checked.
    pub(super) fn summary(&self) -> Option<String> {
        if let Some(reason) = self.reason() {
            // An error about an object that is not gone may be why its finalizer stays, or may only come of that.
            let holds_it =
                |item: &&Evidence| matches!(item.fact, Fact::Deleting { .. }) && item.object == reason.object;
            let held = self
                .explanations()
                .skip(1)
                .find(holds_it)
                .map(|item| sentence(&shorten(&item.words(), MAX_REASON / 3)) + " ");
            return Some(held.unwrap_or_default() + &sentence(&reason.words()));
        }
        let failed_call = self.evidence.iter().find(|item| item.role == Role::FailedCall);
        let Some(blocker) = self.blocker() else {
            let of_test =
                self.failure.as_ref().map(|failure| failure.error.clone().unwrap_or_else(|| failure.message.clone()));
            return of_test.or_else(|| Some(self.evidence.first()?.words())).map(|words| sentence(&words));
        };
        let lease = self.evidence.iter().find(|item| matches!(item.fact, Fact::HoldsLease { .. }));
        let checked = match failed_call.or(lease) {
            Some(item) => {
                format!("{}, and nothing says why.", shorten(item.words().trim_end_matches('.'), MAX_REASON / 2))
            }
            None => "No condition, Event or log line that was read says why.".into(),
        };
        Some(format!("{} {checked}", sentence(&shorten(&blocker.words(), MAX_REASON - 100))))
    }

    /// The objects from a root to the reason or, if there is none, to the blocker.
    pub fn path(&self) -> &[ObjectRef] {
        let deepest = self.explanations().find(|item| item.role != Role::Stated).or_else(|| self.blocker());
        deepest.filter(|item| !item.is_off_the_path).map_or(&[], |item| &item.path)
    }

    /// What is left to do for a failure with no known cause. `None` if only logs were read, so that the general advice still holds.
    fn advice(&self) -> Option<String> {
        let inspect = |item: &Evidence| Some(format!("`deflake inspect RUN {}`", item.object.as_ref()?.as_argument()));
        match (self.reason(), self.blocker().and_then(inspect)) {
            (Some(reason), _) => {
                Some(inspect(reason).map(|it| format!("{it} shows what led up to this.")).unwrap_or_default())
            }
            (None, Some(command)) => Some(format!(
                "{command} lists every line about it, and --baseline shows what differs from a green run."
            )),
            (None, None) => None,
        }
    }

    pub fn items(&self) -> Vec<EvidenceItem> {
        let (main, side): (Vec<_>, Vec<_>) = self.evidence.iter().partition(|item| item.role.explains());
        let (context, mut side): (Vec<_>, Vec<_>) = side.into_iter().partition(|item| item.role == Role::Context);
        side.retain(|item| item.role != Role::Usual || main.is_empty());
        // The failure itself ends the chain.
        let main =
            main.into_iter().filter(|item| item.role != Role::Stated || item.source.is_some() || item.object.is_some());
        let shown = main.chain(side.into_iter().take(MAX_SIDE_ITEMS)).take(MAX_EVIDENCE - 3);
        let mut items: Vec<_> = shown.chain(context.into_iter().take(1)).map(Evidence::item).collect();

        if let path @ [_, _, ..] = self.path() {
            let names: Vec<_> = path.iter().map(|object| format!("{} {}", object.kind, object.name)).collect();
            let message = format!("The path to it: {}", names.join(" > "));
            items.push(EvidenceItem::new(EvidenceKind::Blocker, Link { message, ..Link::default() }));
        }
        let step = self.failure.as_ref().and_then(|failure| failure.step.clone());
        items.extend(step.map(|step| EvidenceItem::new(EvidenceKind::Step, step)));
        items
    }
}

impl Finding {
    /// Puts the reason in the summary and the rest in the evidence. A rule's own evidence stays first, and its summary stays too.
    pub fn explain_by(&mut self, found: &Investigation, rules: &RuleSet) {
        let is_new = |item: &EvidenceItem| {
            let is_same = |known: &EvidenceItem| {
                known.message == item.message
                    || (known.kind == item.kind
                        && known.kind != EvidenceKind::Error
                        && known.object_ref.is_some()
                        && known.object_ref == item.object_ref)
            };
            !self.evidence.iter().any(is_same)
        };
        let items: Vec<_> = found.items().into_iter().filter(is_new).collect();
        self.evidence.extend(items);

        if !self.has_known_cause() {
            self.summary = found.summary().unwrap_or_else(|| self.summary.clone());
            self.signature = found.signature();
            if let Some(advice) = found.advice() {
                self.advice = advice.into();
            }
            self.add_candidates_first(found.candidates(rules));
            return;
        }
        // The line that a pattern matched does not always name its object.
        let mut shown = found.evidence.iter().filter(|item| item.role != Role::Stated && item.role < Role::Isolated);
        if let Some(meaning) = &self.meaning
            && let Some(shown) = shown.find(|item| item.supports(self, rules))
        {
            self.summary = format!("{} {meaning}", sentence(&shown.words()));
            if shown.role.explains() {
                return;
            }
        }
        if let Some(reason) = found.reason().filter(|it| it.role != Role::Stated && !it.is_told_in(&self.summary)) {
            self.summary = format!("{} {}", self.summary, sentence(&reason.words()));
        }
    }
}
