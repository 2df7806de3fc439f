//! The objects that an investigation can reach, from all that is known of the clusters at one moment.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::Logged;
use crate::api::{LogRef, ObjectRef};
use crate::facts::{ClusterFacts, ObjectView};

/// The name of a test's own cluster, or `None` for the cluster that tests share.
pub(crate) type Place = Option<String>;

/// What is known. If two sources have the same object, the first one's state counts.
#[derive(Default)]
pub(crate) struct Sources<'a> {
    pub clusters: Vec<(Place, &'a ClusterFacts)>,
    /// The objects that a command printed for people to read.
    pub described: &'a [(ObjectView, LogRef)],
    pub errors: Vec<Logged<'a>>,
}

#[derive(Debug)]
pub(super) struct Object {
    pub place: Place,
    pub view: ObjectView,
    pub source: Option<LogRef>,
    /// If not, only a log or another object names it.
    pub is_known: bool,
}

impl Object {
    pub fn unknown(place: &Place, object: ObjectRef) -> Rc<Self> {
        Rc::new(Self { place: place.clone(), view: ObjectView::named(object), source: None, is_known: false })
    }

    pub fn kind(&self) -> &str {
        &self.view.object.kind
    }

    pub fn name(&self) -> &str {
        &self.view.object.name
    }

    pub fn namespace(&self) -> &str {
        &self.view.object.namespace
    }
}

/// A kind and a name. Logs and owner references do not always give an API group.
type Key = (String, String);

fn key_of(object: &ObjectRef) -> Key {
    (object.kind.clone(), object.name.clone())
}

#[derive(Default)]
pub(super) struct Namespace {
    objects: BTreeMap<Key, Rc<Object>>,
    by_owner: HashMap<Key, Vec<Rc<Object>>>,
}

impl Namespace {
    pub fn all(&self) -> impl Iterator<Item = &Rc<Object>> {
        self.objects.values()
    }

    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Rc<Object>> {
        let from_first = self.objects.range((kind.to_owned(), String::new())..);
        from_first.take_while(move |((own, _), _)| own == kind).map(|(_, object)| object)
    }

    pub fn get(&self, object: &ObjectRef) -> Option<&Rc<Object>> {
        self.objects.get(&key_of(object))
    }

    pub fn owned_by(&self, owner: &ObjectRef) -> &[Rc<Object>] {
        self.by_owner.get(&key_of(owner)).map_or(&[], Vec::as_slice)
    }
}

/// A cluster can have thousands of Pods, so each namespace is read only when the walk comes to it.
pub(super) struct Graph<'a> {
    sources: &'a Sources<'a>,
    read: RefCell<HashMap<(Place, String), Rc<Namespace>>>,
}

impl<'a> Graph<'a> {
    pub fn new(sources: &'a Sources<'a>) -> Self {
        Self { sources, read: RefCell::default() }
    }

    pub fn clusters(&self) -> impl Iterator<Item = &'a (Place, &'a ClusterFacts)> + use<'a> {
        self.sources.clusters.iter()
    }

    pub fn facts_of(&self, place: &Place) -> impl Iterator<Item = &'a ClusterFacts> {
        self.clusters().filter(move |(own, _)| own == place).map(|(_, facts)| *facts)
    }

    /// Whether a Pod that is not in the graph does not exist.
    pub fn is_watched(&self, place: &Place) -> bool {
        self.facts_of(place).any(|facts| facts.artifacts.is_none() && facts.pods.is_synced())
    }

    fn described_in(&self, place: &Place) -> &'a [(ObjectView, LogRef)] {
        if place.is_none() { self.sources.described } else { &[] }
    }

    pub fn namespaces(&self, place: &Place) -> BTreeSet<&'a str> {
        let described = self.described_in(place).iter().map(|(view, _)| &*view.object.namespace);
        self.facts_of(place).flat_map(ClusterFacts::namespaces).chain(described).collect()
    }

    pub fn get(&self, place: &Place, object: &ObjectRef) -> Option<Rc<Object>> {
        self.namespace(place, &object.namespace).get(object).cloned()
    }

    pub fn get_or_unknown(&self, place: &Place, object: ObjectRef) -> Rc<Object> {
        self.get(place, &object).unwrap_or_else(|| Object::unknown(place, object))
    }

    /// With `""`, the objects that have no namespace.
    pub fn namespace(&self, place: &Place, name: &str) -> Rc<Namespace> {
        let mut read = self.read.borrow_mut();
        read.entry((place.clone(), name.into())).or_insert_with(|| self.read_namespace(place, name).into()).clone()
    }

    fn read_namespace(&self, place: &Place, name: &str) -> Namespace {
        let of_facts = self
            .facts_of(place)
            .flat_map(|facts| facts.objects_in(name).into_iter().map(|view| (facts.dump_of(&view.object), view)));
        let described = self.described_in(place).iter().filter(|(view, _)| view.object.namespace == name);
        // A watch would have had such a dumped object, unless it came after the failure.
        let is_watched = self.is_watched(place);
        let mut objects: BTreeMap<Key, Object> = BTreeMap::new();
        for (source, view) in of_facts.chain(described.map(|(view, source)| (Some(source.clone()), view.clone()))) {
            if let Some(known) = objects.get_mut(&key_of(&view.object)) {
                // A recording has no file to cite, and one in format 1 has no labels.
                known.source = known.source.take().or(source);
                known.view.selector = known.view.selector.take().or(view.selector);
                if known.view.labels.is_empty() {
                    known.view.labels = view.labels;
                }
            } else if !(is_watched
                && source.is_some()
                && (view.object.kind == "Pod" || !view.extras.cluster.is_empty()))
            {
                objects.insert(key_of(&view.object), Object { place: place.clone(), view, source, is_known: true });
            }
        }

        let mut namespace = Namespace::default();
        for (key, object) in objects {
            let object = Rc::new(object);
            for owner in &object.view.owners {
                namespace.by_owner.entry(key_of(owner)).or_default().push(object.clone());
            }
            namespace.objects.insert(key, object);
        }
        namespace
    }
}
