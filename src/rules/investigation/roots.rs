//! Finds what was waited for: the objects that the failure names, the test's Clusters, and the namespaces that it names.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::clues::Clues;
use super::graph::{Graph, Object, Place};
use super::{Question, cluster_api, roles};
use crate::api::ObjectRef;
use crate::facts::is_shared_namespace;

#[derive(Default)]
pub(super) struct Roots {
    pub objects: Vec<Rc<Object>>,
    /// Whatever is not ready in these may be what was waited for.
    pub namespaces: Vec<(Place, String)>,
    /// Whether the failure names an object whose state is known.
    pub names_an_object: bool,
    /// Nothing says where to look, so every error counts.
    pub is_everything: bool,
}

pub(super) fn find(question: &Question<'_>, graph: &Graph<'_>, clues: &Clues) -> Roots {
    if let Some((place, root)) = &question.root {
        let namespaces =
            Some((place.clone(), root.namespace.clone())).filter(|_| !is_shared_namespace(&root.namespace));
        let objects = vec![graph.get_or_unknown(place, root.clone())];
        return Roots {
            objects,
            namespaces: namespaces.into_iter().filter(|_| root.kind != "Cluster").collect(),
            ..Roots::default()
        };
    }
    let is_named = |name: &str| question.names.binary_search(&name).is_ok();
    let mut all_namespaces = graph.namespaces(&None);
    all_namespaces.extend(
        clues.iter().filter(|(_, clue)| clue.place.is_none()).filter_map(|(_, clue)| clue.namespace.as_deref()),
    );
    let namespaces_where = |is_wanted: &dyn Fn(&str) -> bool| -> Vec<&str> {
        all_namespaces.iter().copied().filter(|namespace| is_wanted(namespace)).collect()
    };

    let mut clusters = cluster_api::clusters(graph, clues, is_named);
    let mut namespaces = namespaces_where(&|namespace| is_named(namespace) && !is_shared_namespace(namespace));
    if clusters.is_empty() && namespaces.is_empty() {
        namespaces = namespaces_where(&|namespace| is_named(namespace) && !namespace.starts_with("kube-"));
    }
    let is_everything = clusters.is_empty() && namespaces.is_empty() && question.owns_the_run;
    if is_everything {
        clusters = cluster_api::clusters(graph, clues, |_| true);
        namespaces = namespaces_where(&|_| true);
        namespaces.sort_by_key(|namespace| namespace.starts_with("kube-"));
    }

    let mut objects = Vec::new();
    let mut names_an_object = false;
    if let Some(failure) = &question.failure {
        let texts = [Some(&failure.message), failure.error.as_ref(), failure.step.as_ref().map(|step| &step.message)];
        let service = texts.iter().flatten().find_map(|text| roles::service_in(text));
        objects.extend(
            service.map(|it| graph.get_or_unknown(&None, ObjectRef::new("", "Service", &it.namespace, &it.name))),
        );

        let places = || clusters.iter().map(|cluster| Some(cluster.name().to_owned())).chain([None]);
        let own: BTreeSet<_> =
            clusters.iter().map(|cluster| cluster.namespace()).chain(namespaces.iter().copied()).collect();
        let named_in =
            |text: &String| places().flat_map(|place| objects_named_in(text, &place, &own, graph)).collect::<Vec<_>>();
        let named = named_in(&failure.message);
        names_an_object = !named.is_empty();
        objects.extend(if names_an_object { named } else { texts[2].map(named_in).unwrap_or_default() });
    }
    objects.extend(clusters);
    let namespaces = namespaces.into_iter().map(|namespace| (None, namespace.to_owned())).collect();
    Roots { objects, namespaces, names_an_object, is_everything }
}

/// The objects whose kind and name are both in the text, in the test's own namespaces or in one that the text names.
fn objects_named_in(text: &str, place: &Place, own_namespaces: &BTreeSet<&str>, graph: &Graph<'_>) -> Vec<Rc<Object>> {
    let words: BTreeSet<_> = text
        .split(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c))
        .map(|word| word.trim_matches('.'))
        .collect();
    // Tests write "Machine Deployment" and "deployments" too.
    let letters = text.to_lowercase().replace(' ', "");
    let is_named =
        |object: &&Rc<Object>| words.contains(object.name()) && letters.contains(&object.kind().to_lowercase());
    let mut named = Vec::new();
    for namespace in graph.namespaces(place).into_iter().filter(|it| own_namespaces.contains(it) || words.contains(it))
    {
        named.extend(graph.namespace(place, namespace).all().filter(is_named).cloned());
    }
    named
}
