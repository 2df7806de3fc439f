//! Follows the edges from the roots, and collects the evidence on each object after that on the objects which it depends on.

use std::collections::BTreeSet;
use std::rc::Rc;

use jiff::Timestamp;

use super::clues::{Clue, Clues, is_same_node};
use super::edges::Edges;
use super::graph::{Graph, Object, Place};
use super::roots::Roots;
use super::state::State;
use super::{Evidence, Fact, Investigation, Role, cluster_api, roles};
use crate::api::ObjectRef;
use crate::facts::logs::{Exit, failure_rank};
use crate::rules::{PatternMatch, RuleSet};

/// No real chain of objects is this long.
const MAX_DEPTH: usize = 16;
const MAX_OBJECTS: usize = 5000;

/// How the walk came to an object.
#[derive(Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
struct Via {
    path: Vec<ObjectRef>,
    /// An object on the way is in order.
    is_off_the_path: bool,
    /// The object before it is not in order, and needs this one.
    is_awaited: bool,
    /// It runs the object before it, which is not in order.
    runs_it: bool,
    /// The root is being deleted, so nothing below it is expected to be ready.
    is_deleting: bool,
    cluster: Option<Rc<Object>>,
}

pub(super) struct Walk<'a> {
    edges: Edges<'a>,
    rules: &'a RuleSet,
    end: Option<Timestamp>,
    visited: BTreeSet<(Place, String, String, String)>,
    /// The indexes of the clues that an object has been asked for.
    placed: BTreeSet<usize>,
    found: Investigation,
}

impl<'a> Walk<'a> {
    pub fn new(graph: &'a Graph<'a>, clues: &'a Clues, end: Option<Timestamp>, rules: &'a RuleSet) -> Self {
        let edges = Edges { graph, clues };
        Self { edges, rules, end, visited: BTreeSet::new(), placed: BTreeSet::new(), found: Investigation::default() }
    }

    pub fn run(mut self, roots: &Roots) -> Investigation {
        for root in &roots.objects {
            self.visit(root, &Via { is_awaited: true, ..Via::default() });
        }
        let has_a_lead = |walk: &Self| walk.found.evidence.iter().any(|item| item.role <= Role::Waiting);
        let beside = Via { is_off_the_path: has_a_lead(&self), ..Via::default() };
        for (place, namespace) in &roots.namespaces {
            for object in self.edges.tops_of(place, namespace) {
                self.visit(&object, &beside);
            }
            self.add_unplaced(&beside, |clue| clue.place == *place && clue.namespace.as_ref() == Some(namespace));
        }
        // Everything depends on the control plane of the cluster that tests share.
        let is_off_the_path = self.found.knows_objects || (has_a_lead(&self) && !roots.is_everything);
        for node in self.edges.nodes_in(&None) {
            self.visit(&node, &Via { is_off_the_path, is_awaited: !is_off_the_path, ..Via::default() });
        }
        if roots.is_everything {
            self.add_unplaced(&beside, |_| true);
        }
        self.found
    }

    fn visit(&mut self, object: &Rc<Object>, via: &Via) {
        let ObjectRef { kind, namespace, name, .. } = object.view.object.clone();
        let is_new = self.visited.insert((object.place.clone(), kind, namespace, name));
        if !is_new || via.path.len() >= MAX_DEPTH || self.visited.len() > MAX_OBJECTS {
            return;
        }
        let is_root = via.path.is_empty() && via.is_awaited;
        let state = State { object, edges: &self.edges, end: self.end, is_awaited: via.is_awaited };
        // An object of which nothing is known is taken to be in the same state as the one that waits for it.
        let is_unsettled = if object.is_known { object.view.is_unsettled() } else { via.is_awaited };
        let (indexes, mut logged) = self.logged_on(object, is_unsettled, via.runs_it);
        let mut own = state.collect(&mut logged);
        let parts = self.edges.parts_of(object);
        let is_deleting = |part: &Rc<Object>| part.view.deleted.is_some();
        let deletion = state.deletion(parts.iter().any(is_deleting));
        let lease = state.lease().filter(|lease| via.runs_it && lease.role == Role::Context);
        if via.is_deleting {
            own.retain(|item| !matches!(item.fact, Fact::Unready(_) | Fact::NoStatus));
        }
        let (exits, errors): (Vec<_>, Vec<_>) =
            logged.into_iter().partition(|item| matches!(item.fact, Fact::Exit { .. }));
        // A controller's condition may only describe the work at hand, and what is deleted on the way is seldom what was waited for.
        let is_vague = |item: &Evidence| match &item.fact {
            Fact::Unready(it) => item.role.explains() && object.view.is_custom() && failure_rank(&it.message).is_none(),
            Fact::Deleting { .. } => !via.is_deleting && !is_root,
            _ => false,
        };
        let own = exits.into_iter().chain(own).chain(errors).chain(deletion).chain(lease);
        let own: Vec<_> =
            own.map(|item| Evidence { only_follows: item.only_follows || is_vague(&item), ..item }).collect();
        self.placed.extend(indexes);

        let is_in_trouble = is_unsettled || own.iter().any(|item| item.role <= Role::Waiting);
        self.found.knows_objects |= object.is_known && (is_root || (is_in_trouble && !via.is_off_the_path));
        if is_root || (is_in_trouble && (object.is_known || !own.is_empty() || object.kind() == "Service")) {
            self.found.on_the_path.push(object.view.object.clone());
        }
        // In v1beta1 a control plane can report no problem while one of its Machines does.
        let has_an_unsettled_machine = parts.iter().any(|part| part.is_machine() && part.view.is_unsettled());
        let below = Via {
            path: [&via.path[..], std::slice::from_ref(&object.view.object)].concat(),
            is_off_the_path: via.is_off_the_path || !(is_in_trouble || is_root || has_an_unsettled_machine),
            is_awaited: is_in_trouble,
            runs_it: false,
            is_deleting: via.is_deleting || (object.is_cluster() && object.view.deleted.is_some()),
            cluster: object.is_cluster().then(|| object.clone()).or_else(|| via.cluster.clone()),
        };
        self.visit_what_it_needs(object, &parts, &own, &below);

        let is_off_the_path = via.is_off_the_path;
        let own = own.into_iter().filter(|item| !is_off_the_path || item.role.explains());
        self.found.evidence.extend(own.map(|item| Evidence { path: below.path.clone(), is_off_the_path, ..item }));
    }

    fn visit_what_it_needs(&mut self, object: &Rc<Object>, parts: &[Rc<Object>], own: &[Evidence], below: &Via) {
        let (graph, is_in_trouble) = (self.edges.graph, below.is_awaited);
        let runner = Via { runs_it: is_in_trouble && !below.is_off_the_path, is_deleting: false, ..below.clone() };
        for service in
            own.iter().filter(|item| item.role < Role::Usual).filter_map(|item| roles::service_in(item.fact.error()?))
        {
            self.visit(&self.edges.service(&object.place, &service), &Via { is_deleting: false, ..below.clone() });
        }
        if object.is_machine() && !below.is_deleting {
            cluster_api::node_of(object, graph).inspect(|node| self.visit(node, below));
        }
        for part in parts {
            let is_awaited = is_in_trouble && (!part.is_known || object.view.references.contains(&part.view.object));
            self.visit(
                part,
                &Via { is_awaited, runs_it: runner.runs_it && object.kind() == "Service", ..below.clone() },
            );
        }

        match object.kind() {
            "Node" => {
                self.found.nodes.push(object.name().into());
                for pod in self.edges.system_pods_on(object) {
                    self.visit(&pod, &runner);
                }
                for daemon_set in object
                    .view
                    .unready
                    .iter()
                    .flat_map(|_| self.edges.daemon_sets_in(&object.place))
                    .collect::<Vec<_>>()
                {
                    self.visit(&daemon_set, below);
                }
                let cluster = below.cluster.as_ref().filter(|_| object.view.unready.is_some());
                for add_on in cluster.map(|cluster| cluster_api::add_ons_of(cluster, graph)).unwrap_or_default() {
                    self.visit(&add_on, &Via { is_awaited: false, ..below.clone() });
                }
            }
            "Pod" if is_in_trouble && !object.view.extras.node.is_empty() => {
                let node = graph.get_or_unknown(&object.place, ObjectRef::node(&object.view.extras.node));
                self.visit(&node, &Via { is_awaited: false, ..below.clone() });
            }
            _ if object.is_cluster() => self.visit_workload_cluster(object, parts, below),
            _ => {}
        }
        if runner.runs_it && object.view.is_custom() && object.is_known {
            for pod in self.edges.controller_of(object) {
                self.visit(&pod, &Via { is_awaited: false, ..runner.clone() });
            }
        }
    }

    /// What no Machine has led to: the load balancer, the other workloads and, if there are only logs, the machines.
    fn visit_workload_cluster(&mut self, cluster: &Object, members: &[Rc<Object>], below: &Via) {
        let (place, knows_machines) =
            (Some(cluster.workload_cluster()), members.iter().any(|member| member.is_machine()));
        let beside = Via { is_off_the_path: true, is_awaited: false, ..below.clone() };
        if !below.is_deleting {
            for node in self.edges.nodes_in(&place) {
                let is_visited = self.found.nodes.iter().any(|known| is_same_node(known, node.name()));
                // A machine that a rollout has replaced leaves its logs and its exit behind.
                if !is_visited && (!knows_machines || node.is_known || node.name().ends_with("-lb")) {
                    self.visit(&node, below);
                }
            }
            for namespace in self.edges.graph.namespaces(&place) {
                for object in
                    self.edges.tops_of(&place, namespace).iter().filter(|it| it.view.extras.cluster.is_empty())
                {
                    self.visit(object, &beside);
                }
            }
        }
        let is_its_own = |clue: &Clue| match &clue.place {
            None => clue.cluster == place,
            own => *own == place && !below.is_deleting && (clue.anchor.is_none() || !knows_machines),
        };
        self.add_unplaced(below, is_its_own);
    }

    /// Adds the errors that go on and that are about no object which the walk has come to, such as one that is deleted at each retry.
    fn add_unplaced(&mut self, via: &Via, is_wanted: impl Fn(&Clue) -> bool) {
        for (index, clue) in self.edges.clues.iter().filter(|(_, clue)| is_wanted(clue)) {
            let is_of_a_known_object =
                || clue.anchor.as_ref().is_some_and(|it| self.edges.graph.get(&clue.place, it).is_some());
            if clue.goes_on() && !is_of_a_known_object() && self.placed.insert(index) {
                let (path, is_off_the_path) = (via.path.clone(), via.is_off_the_path);
                self.found.evidence.push(Evidence { path, is_off_the_path, ..clue.weighed() });
            }
        }
    }

    /// The indexes of all the object's clues, and the evidence in those that are not over.
    fn logged_on(&self, object: &Object, is_unsettled: bool, runs_another: bool) -> (Vec<usize>, Vec<Evidence>) {
        let clues = self.edges.clues.on(object);
        let still_holds = |clue: &&Clue| {
            let evidence = &clue.evidence;
            let has_recovered =
                evidence.last.zip(object.view.last_progress).is_some_and(|(last, progress)| last < progress);
            match (clue.is_exit(), clue.is_about_it) {
                // A log's last line can only suggest an exit, and the Pod's status knows.
                (true, _)
                    if object.kind() == "Pod"
                        && object.is_known
                        && !is_unsettled
                        && object.view.extras.crash.is_none() =>
                {
                    clue.goes_on() && !matches!(evidence.fact, Fact::Exit { exit: Exit::Process, .. })
                }
                (true, _) => clue.goes_on() || (object.kind() == "Pod" && object.view.unready.is_some()),
                (false, true) if object.is_known && is_unsettled => {
                    clue.goes_on() && evidence.count > 1 || !has_recovered
                }
                (false, true) if object.is_known => {
                    clue.goes_on() && evidence.count > 1 && evidence.last.is_some() && !has_recovered
                }
                (false, true) => clue.goes_on(),
                (false, false) => clue.goes_on() && (is_unsettled || runs_another),
            }
        };
        let mut current: Vec<_> = clues.iter().map(|(_, clue)| *clue).filter(still_holds).collect();
        // The retry of a step that has half succeeded fails on what the first attempt left behind.
        let is_left_behind = |clue: &Clue| {
            let matches = self.rules.scanner().scan_message(clue.evidence.fact.error().unwrap_or_default());
            matches.iter().any(PatternMatch::may_follow_another_fault)
        };
        current.sort_by_cached_key(|clue| (clue.is_about_it && is_left_behind(clue), !clue.goes_on()));
        // A controller retries what fails. If it logs nothing more about the object, its last error has probably passed.
        let keeps_failing = current.iter().any(|clue| clue.goes_on());
        let weighed = |clue: &Clue| {
            let mut item = clue.weighed();
            if !keeps_failing && !clue.is_exit() && clue.logger.is_some() {
                item.role = item.role.max(Role::Isolated);
            }
            // A log gives no API group, and the kubelet does not always give a namespace.
            if item.object == clue.anchor {
                item.object = Some(object.view.object.clone());
            }
            item
        };
        (clues.iter().map(|(index, _)| *index).collect(), current.into_iter().map(weighed).collect())
    }
}
