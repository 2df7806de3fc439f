//! What is known of a finished run as a whole: when it ended, and which names belong to one test or another.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::symptoms;
use crate::facts::logs::{ErrorLog, LoggedError};
use crate::facts::{ClusterFacts, is_shared_namespace};
use crate::offline::parse::{ArtifactPath, DumpPhase, DumpedObject, Failure, MatchSpan, Mentions, ParsedArtifacts};
use crate::offline::replay::{ClusterIndex, FinalFacts};
use crate::report::artifact_path::SHARED_CLUSTER;
use crate::rules::EffectKind;
use crate::rules::investigation::{Evidence, Fact, Investigation, Logged, Place, Role};
use crate::util::text::KnownSecrets;

pub(super) struct Run<'a> {
    pub parsed: &'a ParsedArtifacts,
    pub clusters: ClusterIndex,
    pub secrets: KnownSecrets,
    /// Empty until the run has been replayed.
    pub facts: FinalFacts,
    /// By kind, namespace and name, the latest write of each dumped Cluster API object. It is filled only if a test failed.
    pub latest_writes: BTreeMap<[String; 3], Evidence>,
    /// The last time in the evidence.
    pub end: Timestamp,
    /// The names of all clusters and namespaces that belong to one test or another.
    pub known_names: BTreeSet<String>,
    /// The clusters that have a folder in the artifacts.
    cluster_folders: BTreeSet<String>,
    /// The names that one test prints and no other does.
    printed_by_one: BTreeSet<&'a str>,
}

/// An error, with the names that show which test it belongs to.
pub(super) struct NamedError<'a> {
    place: Place,
    log: &'a ErrorLog,
    pub error: &'a LoggedError,
    pub clusters_and_namespaces: Vec<String>,
    pub is_in_a_shared_log: bool,
}

impl<'a> NamedError<'a> {
    pub fn logged(&self) -> Logged<'a> {
        Logged { place: self.place.clone(), log: self.log, error: std::borrow::Cow::Borrowed(self.error) }
    }
}

impl<'a> Run<'a> {
    pub fn new(parsed: &'a ParsedArtifacts, objects: &[DumpedObject]) -> Self {
        let sources =
            objects.iter().map(|dumped| &dumped.source).chain(parsed.match_spans.iter().map(|span| &span.source));
        let sources = sources.chain(parsed.error_logs.iter().map(|file| &file.source));
        let paths = sources.map(|source| &source.parsed_path).chain(&parsed.kubelet_logs);
        let mut run = Self {
            parsed,
            clusters: ClusterIndex::new(objects),
            secrets: KnownSecrets::new(&parsed.secrets),
            facts: FinalFacts::new(),
            latest_writes: if parsed.tests.iter().any(|test| test.failure.is_some()) {
                latest_writes(objects)
            } else {
                BTreeMap::new()
            },
            end: last_time(parsed, objects),
            known_names: BTreeSet::new(),
            cluster_folders: paths.filter_map(ArtifactPath::cluster_unless_shared).map(String::from).collect(),
            printed_by_one: printed_by_one(parsed),
        };

        let mut names = run.cluster_folders.clone();
        names.extend(
            objects
                .iter()
                .flat_map(|dumped| run.clusters_and_namespaces(&Mentions::default(), &dumped.source.parsed_path)),
        );
        names.extend(parsed.match_spans.iter().flat_map(|span| run.clusters_and_namespaces_of(span)));
        names.extend(run.clusters.all().flat_map(|cluster| [cluster.name.clone(), cluster.namespace.clone()]));
        let errors = parsed.error_logs.iter().flat_map(|file| &file.log.errors);
        names.extend(errors.flat_map(|error| error.cluster.iter().chain(&error.namespace)).cloned());
        names.retain(|name| !is_shared_namespace(name));
        run.known_names = names;
        run
    }

    pub fn named_errors(&self) -> Vec<NamedError<'a>> {
        let mut errors = Vec::new();
        for file in &self.parsed.error_logs {
            let path = &file.source.parsed_path;
            let place = file.log.cluster.as_deref().or_else(|| self.name_in_path(path)).map(String::from);
            let is_in_a_shared_log = path.cluster.is_none()
                || (path.cluster_unless_shared().is_none()
                    && path.namespace.as_deref().is_none_or(is_shared_namespace));
            errors.extend(file.log.errors.iter().map(|error| {
                let mentions =
                    Mentions { cluster: error.cluster.clone(), namespace: error.namespace.clone(), object: None };
                let clusters_and_namespaces = self.clusters_and_namespaces(&mentions, path);
                NamedError { place: place.clone(), log: &file.log, error, clusters_and_namespaces, is_in_a_shared_log }
            }));
        }
        errors
    }

    /// The objects that were dumped in these phases. Around a deletion, the suite files a Cluster's objects under that Cluster's name.
    pub fn dumps(&self, phases: &[DumpPhase]) -> impl Iterator<Item = (Place, &ClusterFacts)> {
        phases.iter().filter_map(|phase| self.facts.get_key_value(phase)).flat_map(|(phase, world)| {
            world.clusters.iter().map(move |(id, facts)| {
                let is_shared = matches!(id.name(), "" | SHARED_CLUSTER)
                    || (*phase > DumpPhase::AfterSpec && facts.capi.manages_clusters());
                ((!is_shared).then(|| id.name().to_owned()), facts)
            })
        })
    }

    /// Whether the failure says so, or one of these Clusters was already being deleted.
    pub fn failed_in_a_deletion(&self, failure: &Failure, clusters: &[&str]) -> bool {
        let dumped = self.dumps(&[DumpPhase::DeletionTimedOut]).flat_map(|(_, facts)| facts.capi.clusters());
        let mut own = dumped.filter(|cluster| clusters.contains(&&*cluster.cluster));
        let mut shown = failure.match_spans.iter().filter_map(symptoms::effects_of);
        shown.any(|effects| effects.contains(&EffectKind::DeletionBlocked))
            || own.any(|cluster| cluster.deleted.zip(failure.time).is_some_and(|(deleted, failed)| deleted < failed))
    }

    /// This comes before any signature is made, because masking can leave a part of a secret that is then not recognised.
    pub fn without_secrets(&self, mut found: Investigation) -> Investigation {
        for text in found.texts_mut() {
            self.secrets.hide_in(text);
        }
        found
    }

    pub fn is_cluster(&self, name: &str) -> bool {
        self.clusters.get(name).is_some() || self.cluster_folders.contains(name)
    }

    /// The names that can show which test some evidence belongs to, from what it mentions and from its file's path. Clusters come first.
    pub fn clusters_and_namespaces(&self, mentions: &Mentions, path: &ArtifactPath) -> Vec<String> {
        let clusters: Vec<_> = mentions.cluster.as_deref().into_iter().chain(path.cluster_unless_shared()).collect();
        let namespaces_of_clusters =
            clusters.iter().filter_map(|name| self.clusters.get(name)).map(|cluster| &cluster.namespace);
        let namespaces = mentions.namespace.iter().chain(&path.namespace).chain(namespaces_of_clusters);

        let mut names: Vec<String> = clusters.iter().map(ToString::to_string).collect();
        names.extend(namespaces.filter(|name| !is_shared_namespace(name)).cloned());
        names.extend(self.name_in_path(path).map(String::from));
        names.dedup();
        names
    }

    pub fn clusters_and_namespaces_of(&self, span: &MatchSpan) -> Vec<String> {
        self.clusters_and_namespaces(&span.mentions, &span.source.parsed_path)
    }

    /// Returns the first name in the path that only one test prints. This serves providers whose folder layout deflake does not
    /// know. The start of a name counts too, because a machine's name starts with its cluster's.
    fn name_in_path<'b>(&self, path: &'b ArtifactPath) -> Option<&'b str> {
        path.possible_object_names.iter().find_map(|name| {
            let starts = name.rmatch_indices('-').map(|(dash, _)| &name[..dash]);
            std::iter::once(name.as_str()).chain(starts).find(|start| self.printed_by_one.contains(start))
        })
    }
}

fn latest_writes(objects: &[DumpedObject]) -> BTreeMap<[String; 3], Evidence> {
    let write = |DumpedObject { object, source, line, latest_write, .. }: &DumpedObject| {
        let (time, by) = latest_write.as_ref()?;
        let changed = Evidence::new(Fact::Changed { writer: Some(by.clone()) }, Role::Stated, Some(object.clone()));
        let key = [&object.kind, &object.namespace, &object.name].map(String::clone);
        Some((key, Evidence { first: Some(*time), source: Some(source.at(*line)), ..changed }))
    };
    objects.iter().filter_map(write).collect()
}

fn last_time(parsed: &ParsedArtifacts, objects: &[DumpedObject]) -> Timestamp {
    let of_objects = objects.iter().filter_map(|dumped| dumped.latest);
    let of_logs = parsed.log_time_ranges.iter().map(|range| range.last);
    let comparable_tests = if parsed.clocks_differ { &[][..] } else { &parsed.tests };
    let of_failures = comparable_tests.iter().filter_map(|test| test.failure.as_ref()?.time);
    of_objects.chain(of_logs).chain(of_failures).max().unwrap_or_default()
}

/// The words that could be generated names, and that exactly one of several tests prints.
fn printed_by_one(parsed: &ParsedArtifacts) -> BTreeSet<&str> {
    let mut printers: BTreeMap<&str, usize> = BTreeMap::new();
    let tests = if parsed.tests.len() > 1 { &parsed.tests[..] } else { &[] };
    for test in tests {
        for name in test.possible_object_names().filter(|name| name.contains('-')).collect::<BTreeSet<_>>() {
            *printers.entry(name).or_default() += 1;
        }
    }
    printers
        .into_iter()
        .filter(|(name, tests)| *tests == 1 && !is_shared_namespace(name))
        .map(|(name, _)| name)
        .collect()
}
