//! Ties each error and exit to the object that it is about or, if it names none, to the Pod or the Node that logged it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};

use super::graph::{Object, Place, Sources};
use super::{Evidence, Fact, Question, Role, roles};
use crate::api::{LogRef, ObjectRef};
use crate::facts::logs::{ErrorLog, Exit, LoggedError, template};
use crate::facts::{Container, DockerFacts, EventView, NamespacedName};

/// An error that was last logged this shortly before the failure was still going on, however short its series.
const STILL_RECURRING_WITHIN: SignedDuration = SignedDuration::from_secs(15);
/// The longest that the kubelet waits before it starts a container again.
const LONGEST_BACK_OFF: SignedDuration = SignedDuration::from_mins(5);
/// Two errors far apart may be chance. From this many on, they are retries that back off.
const MIN_RETURNS: usize = 3;
/// Kubernetes timestamps have a resolution of one second.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_secs(1);

/// An error, with its log and the cluster that the log is from.
#[derive(Clone)]
pub(crate) struct Logged<'a> {
    pub place: Place,
    pub log: &'a ErrorLog,
    pub error: Cow<'a, LoggedError>,
}

/// The containers of kind and CAPD that do not run, as exits. `place_of` gives `None` for those that are to be left out.
pub(crate) fn stopped_containers(
    docker: &DockerFacts,
    place_of: impl Fn(&Container) -> Option<Place>,
) -> Vec<Logged<'static>> {
    static DOCKER: ErrorLog = ErrorLog::EMPTY;
    let as_exit = |container: &Container| {
        let (name, exited) = (container.name.clone(), docker.exits.get(&container.name).filter(|_| !container.paused));
        let exit = match exited.and_then(|exited| exited.code) {
            Some(code) => Exit::Container { name, code },
            None => Exit::ContainerDown { name, is_paused: container.paused },
        };
        let error =
            LoggedError { exit: Some(exit), first: exited.map(|it| it.time), count: 1, ..LoggedError::default() };
        Some(Logged { place: place_of(container)?, log: &DOCKER, error: Cow::Owned(error) })
    };
    docker.stopped_containers().filter_map(|(container, _)| as_exit(container)).collect()
}

/// The series of one error, from every log that has it.
pub(super) struct Clue {
    pub evidence: Evidence,
    pub place: Place,
    /// The object that it is about, or that runs the process which logged it.
    pub anchor: Option<ObjectRef>,
    /// It is about its anchor, and does not just come from there.
    pub is_about_it: bool,
    /// The cluster and the namespace that it names.
    pub cluster: Option<String>,
    pub namespace: Option<String>,
    /// The Pod that logged it.
    pub logger: Option<NamespacedName>,
    ends_the_log: bool,
    /// The failure's time, or when the log was read if that was earlier.
    known_until: Option<Timestamp>,
}

impl Clue {
    fn new(Logged { place, log, error }: &Logged<'_>, end: Option<Timestamp>) -> Self {
        let logger = || log.pod.as_ref().map(NamespacedName::pod_ref).or(log.node.as_deref().map(ObjectRef::node));
        let by_cluster =
            || Some(ObjectRef::new("", "Cluster", "", error.cluster.as_ref().filter(|_| place.is_none())?));
        let (anchor, object) = match &error.exit {
            Some(Exit::Container { name, .. } | Exit::ContainerDown { name, .. }) => {
                (Some(ObjectRef::node(name)), None)
            }
            Some(_) => (logger(), logger()),
            None => (error.object.clone().or_else(by_cluster), error.object.clone().or_else(logger)),
        };
        let (fact, role) = match &error.exit {
            Some(exit) => {
                (Fact::Exit { exit: exit.clone(), error: error.message.clone() }, roles::of_exit(exit, &error.message))
            }
            // Its words are read only if the walk comes to it.
            None => (Fact::Error(error.message.clone()), Role::Explanation),
        };
        let source = log.path.clone().map(|path| LogRef { path, line: error.line.try_into().unwrap_or(i64::MAX) });
        let names_a_namespace = error.namespace.is_some() && place.is_none();
        Self {
            evidence: Evidence {
                first: error.first,
                last: error.last,
                count: error.count,
                source,
                ..Evidence::new(fact, role, object)
            },
            place: place
                .clone()
                .or_else(|| error.cluster.clone().filter(|_| error.exit.is_some() && log.pod.is_none())),
            // No path leads to an image, so only a series of errors about one counts.
            is_about_it: anchor.as_ref().is_some_and(|it| it.kind != "Image") || names_a_namespace,
            anchor: anchor.or_else(|| logger().filter(|_| !names_a_namespace)),
            cluster: error.cluster.clone(),
            namespace: error.namespace.clone(),
            logger: log.pod.clone(),
            ends_the_log: error.ends_the_log,
            known_until: log.read_at.into_iter().chain(end).min(),
        }
    }

    fn of_event(place: &Place, event: &EventView, end: Option<Timestamp>) -> Self {
        let error = LoggedError {
            message: event.message.clone(),
            count: event.count.max(1 + usize::from(event.last > event.first)),
            first: Some(event.first),
            last: Some(event.last),
            object: Some(event.object.clone()),
            namespace: Some(event.object.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            ..LoggedError::default()
        };
        Self::new(&Logged { place: place.clone(), log: &ErrorLog::EMPTY, error: Cow::Owned(error) }, end)
    }

    /// `other` began no earlier. It is a later series, or the same one in a copy of the log.
    fn absorb(&mut self, other: Self) {
        let (own, later) = (&mut self.evidence, other.evidence);
        let is_later = later.first.zip(own.last).is_some_and(|(first, last)| first > last);
        own.count = if is_later { own.count + later.count } else { own.count.max(later.count) };
        (own.first, own.last) = (own.first.or(later.first), own.last.max(later.last));
        own.source = own.source.take().or(later.source);
        self.ends_the_log |= other.ends_the_log;
        self.known_until = self.known_until.zip(other.known_until).map(|(own, other)| own.max(other));
    }

    pub fn is_exit(&self) -> bool {
        matches!(self.evidence.fact, Fact::Exit { .. })
    }

    /// Whether it was still happening at the failure. Retries back off, so the pause since the last one may be as long as the series.
    pub fn goes_on(&self) -> bool {
        let evidence = &self.evidence;
        let Some((until, last)) = self.known_until.zip(evidence.last) else {
            return self.ends_the_log || evidence.role == Role::Stop || (self.is_about_it && evidence.last.is_none());
        };
        let longest_pause = match &evidence.fact {
            Fact::Exit { exit: Exit::Container { .. } | Exit::Shutdown, .. } => return true,
            Fact::Exit { exit: Exit::Stopped { .. }, .. } => SignedDuration::ZERO,
            Fact::Exit { exit: Exit::Process, .. } if self.ends_the_log => LONGEST_BACK_OFF,
            _ if evidence.count >= MIN_RETURNS => evidence.lasted(),
            _ => evidence.lasted().min(LONGEST_BACK_OFF / 5),
        };
        until.duration_since(last) <= longest_pause.max(STILL_RECURRING_WITHIN)
    }

    /// The evidence, with the role that its words and its count give it.
    pub fn weighed(&self) -> Evidence {
        let role = match &self.evidence.fact {
            Fact::Error(error) => match roles::of_error(error) {
                Role::Explanation | Role::FailedCall if !self.is_about_it && self.evidence.count < 2 => Role::Isolated,
                Role::Explanation if !self.is_about_it => Role::OfItsProcess,
                role => role,
            },
            _ => self.evidence.role,
        };
        let only_follows = !role.explains() && self.evidence.fact.error().is_some_and(roles::is_timeout);
        Evidence { role, only_follows, ..self.evidence.clone() }
    }
}

pub(super) struct Clues {
    all: Vec<Clue>,
    /// By the kind and the name of the anchor.
    by_anchor: BTreeMap<(String, String), Vec<usize>>,
    /// Each Pod that a log is from or about, with its node if that is known.
    pub pods: BTreeSet<(Place, NamespacedName, Option<String>)>,
}

/// A machine's container, and so its Node, has the machine's name, which CAPD may put after the cluster's.
pub(super) fn is_same_node(a: &str, b: &str) -> bool {
    let ends_with = |long: &str, short: &str| long.strip_suffix(short).is_some_and(|start| start.ends_with('-'));
    a == b || ends_with(a, b) || ends_with(b, a)
}

impl Clues {
    pub fn new(sources: &Sources<'_>, question: &Question<'_>) -> Self {
        let Question { start, end, .. } = *question;
        let mut pods = BTreeSet::new();
        for Logged { place, log, error } in &sources.errors {
            let named = error.object.iter().filter(|object| object.kind == "Pod" && !object.namespace.is_empty());
            let named = named.map(|pod| NamespacedName::new(&pod.namespace, &pod.name));
            pods.extend(named.chain(log.pod.clone()).map(|pod| (place.clone(), pod, log.node.clone())));
        }

        let events = sources.clusters.iter().flat_map(|(place, facts)| {
            facts.events.values().chain(facts.warnings.values()).map(move |event| Clue::of_event(place, event, end))
        });
        let mut clues: Vec<_> = sources.errors.iter().map(|logged| Clue::new(logged, end)).chain(events).collect();
        clues.retain(|Clue { evidence, .. }| {
            let began_in_time =
                end.zip(evidence.first).is_none_or(|(end, first)| first.duration_since(end) <= CLOCK_TOLERANCE);
            let is_shutdown = matches!(evidence.fact, Fact::Exit { exit: Exit::Shutdown, .. });
            began_in_time && (is_shutdown || start.zip(evidence.last).is_none_or(|(start, last)| last >= start))
        });
        if question.failure.is_none() && question.root.is_none() {
            // With no failure to go by, the end of each log stands for it.
            clues.iter_mut().filter(|clue| clue.ends_the_log).for_each(|clue| clue.known_until = None);
        }
        clues.sort_by_key(|clue| clue.evidence.first);

        let mut own = Self { all: Vec::new(), by_anchor: BTreeMap::new(), pods };
        let mut series = HashMap::new();
        for clue in clues {
            let anchor = clue.anchor.as_ref().map(|anchor| (anchor.kind.clone(), anchor.name.clone()));
            let words = template(clue.evidence.fact.error().unwrap_or_default());
            let stop = if let Fact::Exit { exit, .. } = &clue.evidence.fact { Some(exit.clone()) } else { None };
            let key = (clue.place.clone(), anchor.clone(), clue.namespace.clone(), words, stop);
            match *series.entry(key).or_insert(own.all.len()) {
                index if index < own.all.len() => own.all[index].absorb(clue),
                index => {
                    own.by_anchor.entry(anchor.unwrap_or_default()).or_default().push(index);
                    own.all.push(clue);
                }
            }
        }
        own
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Clue)> {
        self.all.iter().enumerate()
    }

    /// The clues that are tied to the object, the earliest first.
    pub fn on(&self, object: &Object) -> Vec<(usize, &Clue)> {
        let is_node = object.kind() == "Node";
        let first = (object.kind().to_owned(), if is_node { String::new() } else { object.name().into() });
        let anchors = self.by_anchor.range(first..);
        let anchors =
            anchors.take_while(|((kind, name), _)| kind == object.kind() && (is_node || name == object.name()));
        let indexes =
            anchors.filter(|((_, name), _)| is_same_node(name, object.name())).flat_map(|(_, indexes)| indexes);
        // Every cluster has Pods and workloads of the same names. A controller logs about Cluster API's objects from wherever it runs.
        let is_anywhere = object.view.is_custom() || object.kind() == "Cluster";
        let is_the_same = |(_, clue): &(usize, &Clue)| {
            let namespace = clue.anchor.as_ref().map_or("", |anchor| &anchor.namespace);
            (is_anywhere || clue.place == object.place)
                && (namespace.is_empty() || object.namespace().is_empty() || namespace == object.namespace())
        };
        let mut found: Vec<_> = indexes.map(|index| (*index, &self.all[*index])).filter(is_the_same).collect();
        found.sort_by_key(|(index, _)| *index);
        found
    }
}
