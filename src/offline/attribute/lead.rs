//! A fault that the evidence shows, before it is known whether it broke anything.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::api::{FlakeDiagnosis, Link, REMEDIATED};
use crate::facts::{ClusterId, ClusterUpdate, NamespacedName, WatchEvent};
use crate::offline::parse::{About, Dumped, Evidence};
use crate::offline::parse::{ArtifactPath, is_shared_namespace};
use crate::rules::diagnosis::Found;
use crate::rules::{EffectKind, Finding, cause_named};

/// What a lead rests on, the best first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Basis {
    /// deflake watched it happen.
    Saved,
    State,
    Words,
}

#[derive(Clone, Debug)]
pub(super) struct Lead {
    pub object: FlakeDiagnosis,
    pub basis: Basis,
    pub effects: Vec<EffectKind>,
    /// The clusters and namespaces that could tell which test it belongs to, the most telling first.
    pub names: Vec<String>,
    /// The namespaces of the Pods that it takes down, if it is known to touch only those.
    pub pod_namespaces: BTreeSet<String>,
    pub first: Option<Timestamp>,
    /// `None` if it never ended.
    pub last: Option<Timestamp>,
    pub weight: Weight,
    /// For a state in a dump, when it has lasted longer than in a healthy run.
    pub publish_after: Option<Timestamp>,
    /// It is from the dump that the suite takes when a Cluster does not go.
    pub from_clean_up: bool,
    /// It is in what the suite printed for all its specs at once.
    pub from_suite_output: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Weight {
    /// No healthy run has this.
    Fault,
    /// A healthy run passes through this state, and it is not known to have lasted any longer here.
    Young,
    /// It is a fault if a step fails in this way just as it happens.
    During(EffectKind),
}

impl Lead {
    pub fn new(cluster: &ClusterId, finding: Finding, basis: Basis, names: Vec<String>) -> Self {
        let effects = finding.cause.effects.to_vec();
        Self { effects, ..Self::of(Found::new(cluster, finding).object, basis, names) }
    }

    pub fn of(object: FlakeDiagnosis, basis: Basis, names: Vec<String>) -> Self {
        let chain = &object.status().chain;
        let pods = chain.iter().filter_map(|link| link.object_ref.as_ref()).filter(|object| object.kind == "Pod");
        let service = Some(&object.spec.subject).filter(|subject| subject.kind == "Service");
        Self {
            basis,
            effects: cause_named(&object.spec.cause).map(|cause| cause.effects.to_vec()).unwrap_or_default(),
            names,
            pod_namespaces: pods.chain(service).map(|object| object.namespace.clone()).collect(),
            first: chain.iter().filter_map(|link| link.time).min(),
            last: None,
            weight: Weight::Fault,
            publish_after: None,
            from_clean_up: false,
            from_suite_output: false,
            object,
        }
    }

    /// A log and a saved report may hold the same diagnosis at different ages.
    pub fn saved(mut objects: Vec<FlakeDiagnosis>, context: &Context<'_>) -> Vec<Self> {
        let age = |object: &FlakeDiagnosis| {
            let status = object.status();
            (status.last_seen, status.conditions.iter().map(|condition| condition.last_transition_time).max())
        };
        let newest: BTreeMap<_, _> = objects.iter().fold(BTreeMap::new(), |mut newest, object| {
            let known = newest.entry(object.name().to_owned()).or_insert_with(|| age(object));
            *known = age(object).max(*known);
            newest
        });
        let mut seen = BTreeSet::new();
        objects.retain(|object| newest[object.name()] == age(object) && seen.insert(object.name().to_owned()));
        let lead = |object: FlakeDiagnosis| {
            let (cluster, status) = (object.spec.cluster.clone(), object.status());
            let (first_seen, last) = (status.first_seen, status.last_seen.filter(|_| !status.is_active()));
            let was_prevented = status.condition(REMEDIATED).is_some_and(|done| done.reason == "Prevented");
            let about = About {
                namespace: cluster.as_ref().map(|cluster| cluster.namespace.clone()).filter(|name| !name.is_empty()),
                cluster: cluster.filter(|cluster| !cluster.namespace.is_empty()).map(|cluster| cluster.name),
                object: None,
            };
            let mut lead = Self::of(object, Basis::Saved, context.names(&about, &ArtifactPath::default()));
            (lead.first, lead.last) = (lead.first.into_iter().chain(first_seen).min(), last);
            lead.effects.retain(|_| !was_prevented);
            lead
        };
        objects.into_iter().map(lead).collect()
    }

    pub fn cause(&self) -> &str {
        &self.object.spec.cause
    }

    pub fn is_named(&self) -> bool {
        self.object.status().origin.is_some()
    }

    /// Lower is a better explanation.
    pub fn rank(&self) -> impl Ord + use<> {
        (
            !self.is_named(),
            self.basis,
            std::cmp::Reverse(self.object.status().confidence),
            self.first.is_none(),
            self.first,
        )
    }

    /// The diagnosis, with what a few other sightings of the same cause add.
    pub fn supported_by<'a>(&self, others: impl Iterator<Item = &'a Self>) -> FlakeDiagnosis {
        const SIGHTINGS: usize = 3;
        let mut object = self.object.clone();
        if self.basis != Basis::Words {
            return object;
        }
        let others = others.filter(|other| other.cause() == self.cause());
        let chain = &mut object.status_mut().chain;
        let mut files: BTreeSet<_> = chain.iter().filter_map(|link| Some(link.log.as_ref()?.path.clone())).collect();
        let is_new = |link: &&Link| link.log.as_ref().is_some_and(|log| files.insert(log.path.clone()));
        chain.extend(
            others.filter_map(|other| other.object.status().chain.first()).filter(is_new).take(SIGHTINGS).cloned(),
        );
        object
    }
}

/// The evidence, and what is known of the run as a whole.
pub(super) struct Context<'a> {
    pub evidence: &'a Evidence,
    /// The last time in the evidence.
    pub end: Timestamp,
    /// The Cluster of each name.
    clusters: BTreeMap<String, NamespacedName>,
    /// The names of the Clusters that were dumped paused.
    pub paused: BTreeSet<String>,
    /// The clusters that have a folder.
    folders: BTreeSet<String>,
    /// The names that one test prints and no other does.
    printed_by_one: BTreeSet<&'a str>,
    /// The names of all clusters and namespaces that belong to one test or another.
    pub known_names: BTreeSet<String>,
}

impl<'a> Context<'a> {
    pub fn new(evidence: &'a Evidence, objects: &[Dumped]) -> Self {
        let views = objects.iter().filter_map(|dumped| match dumped.observation.as_ref()? {
            ClusterUpdate::Capi(_, change) => match &**change {
                WatchEvent::Apply(_, view) => Some(view).filter(|view| !view.cluster.is_empty()),
                _ => None,
            },
            _ => None,
        });
        let paused =
            views.clone().filter(|view| view.is_cluster() && view.paused).map(|view| view.cluster.clone()).collect();
        let clusters: BTreeMap<_, _> = views.map(|view| (view.cluster.clone(), view.cluster_key())).collect();
        let tests = if evidence.clocks_differ { &[][..] } else { &evidence.tests };
        let failures = tests.iter().filter_map(|test| test.failure.as_ref()?.time);
        let log_endings = evidence.log_time_ranges.iter().map(|span| span.last);
        let times = objects.iter().filter_map(|dumped| dumped.latest).chain(failures).chain(log_endings);
        let sources =
            objects.iter().map(|dumped| &dumped.source).chain(evidence.match_spans.iter().map(|span| &span.source));
        let folders = sources
            .map(|source| &source.parsed_path)
            .chain(&evidence.kubelet_logs)
            .filter_map(ArtifactPath::own_cluster)
            .map(String::from)
            .collect();
        let mut context = Self {
            evidence,
            end: times.max().unwrap_or_default(),
            clusters,
            paused,
            folders,
            printed_by_one: printed_by_one(evidence),
            known_names: BTreeSet::new(),
        };

        let of_objects = objects.iter().flat_map(|dumped| context.names(&About::default(), &dumped.source.parsed_path));
        let of_episodes =
            evidence.match_spans.iter().flat_map(|span| context.names(&span.about, &span.source.parsed_path));
        let of_clusters = context.clusters.values().flat_map(|key| [key.name.clone(), key.namespace.clone()]);
        context.known_names = of_objects
            .chain(of_episodes)
            .chain(of_clusters)
            .chain(context.folders.iter().cloned())
            .filter(|name| !is_shared_namespace(name))
            .collect();
        context
    }

    pub fn clusters(&self) -> impl Iterator<Item = &NamespacedName> {
        self.clusters.values()
    }

    pub fn is_cluster(&self, name: &str) -> bool {
        self.clusters.contains_key(name) || self.folders.contains(name)
    }

    pub fn id(&self, cluster: Option<&str>) -> ClusterId {
        match cluster.map(|name| (name, self.clusters.get(name))) {
            Some((_, Some(key))) => ClusterId::home().child(key),
            Some((name, None)) => ClusterId::root_named(name),
            None => ClusterId::home(),
        }
    }

    /// In a provider's own layout, the first name in the path that is one test's. A machine's name starts with its cluster's.
    fn name_in_path<'b>(&self, parsed_path: &'b ArtifactPath) -> Option<&'b str> {
        parsed_path.path_names.iter().find_map(|name| {
            let starts = name.rmatch_indices('-').map(|(dash, _)| &name[..dash]);
            std::iter::once(name.as_str()).chain(starts).find(|start| self.printed_by_one.contains(start))
        })
    }

    pub fn names(&self, about: &About, parsed_path: &ArtifactPath) -> Vec<String> {
        let clusters: Vec<_> = about.cluster.as_deref().into_iter().chain(parsed_path.own_cluster()).collect();
        let of_clusters = clusters.iter().filter_map(|name| self.clusters.get(*name)).map(|key| &key.namespace);
        let namespaces = about.namespace.iter().chain(&parsed_path.namespace).chain(of_clusters).map(String::as_str);
        let mut names: Vec<_> = clusters
            .iter()
            .copied()
            .chain(namespaces.filter(|name| !is_shared_namespace(name)))
            .chain(self.name_in_path(parsed_path))
            .map(String::from)
            .collect();
        names.dedup();
        names
    }
}

/// The words that could be generated names, and that exactly one of several tests prints.
fn printed_by_one(evidence: &Evidence) -> BTreeSet<&str> {
    let mut printers: BTreeMap<&str, usize> = BTreeMap::new();
    let tests = if evidence.tests.len() > 1 { &evidence.tests[..] } else { &[] };
    for test in tests {
        for name in test.possible_names().filter(|name| name.contains('-')).collect::<BTreeSet<_>>() {
            *printers.entry(name).or_default() += 1;
        }
    }
    printers
        .into_iter()
        .filter(|(name, tests)| *tests == 1 && !is_shared_namespace(name))
        .map(|(name, _)| name)
        .collect()
}
