//! Runs the controller for `deflake run`, which watches the kind clusters that its command creates.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::Client;

use super::admission::{self, Installation};
use super::event_loop::{EventLoop, Settings};
use super::perturb::PerturbationScope;
use super::publish::{Folder, Sink};
use super::{Baseline, Perturber};
use crate::api::HostCheck;
use crate::cluster::Followed;
use crate::report::{MAX_GAP_LENGTH, Report};
use crate::rules::policy::Policy;
use crate::rules::{DiagnosisTracker, RuleSet};
use crate::util::text::sanitize;

const CHECK_FOR_HOPE_EVERY: Duration = Duration::from_secs(5);

type OnHopeless = Box<dyn FnOnce(&str)>;

pub(crate) struct Protection {
    pub policy: Policy,
    pub rules: Arc<RuleSet>,
    pub guards: admission::Options,
    /// Tells the command's kind clusters from those that existed before it.
    pub baseline: Baseline,
    /// A cluster that exists already, and that the user has named as the command's.
    pub existing_cluster: Option<Client>,
    pub host: Vec<HostCheck>,
    pub folder: Option<Folder>,
    pub perturber: Option<Perturber>,
    /// Called when the command may start, which is once an existing cluster has the plan's webhook.
    pub on_ready: Box<dyn FnOnce()>,
    /// Called once the command cannot pass any more, with the reason.
    pub on_hopeless: Option<OnHopeless>,
}

pub(crate) async fn protect(protection: Protection, command_status: impl Future<Output = Option<u8>>) -> Report {
    let Protection {
        policy,
        rules,
        guards,
        baseline,
        existing_cluster,
        host,
        folder,
        perturber,
        on_ready,
        mut on_hopeless,
    } = protection;
    let settings = Settings::new(Policy { docker: true, ..policy }, rules);
    let mut event_loop =
        EventLoop::new(settings, DiagnosisTracker::default(), folder.map_or(Sink::Nowhere, Sink::Folder));
    event_loop.coverage.set_start(host, perturber.as_ref().and_then(Perturber::plan_as_yaml));
    event_loop.connections.followed = Followed::All;
    event_loop.perturbations = perturber.map(PerturbationScope::new);
    event_loop.find_kind_clusters(baseline);
    let _pressure = event_loop.record_host_pressure();
    // An existing cluster gets no namespace of deflake's.
    if let Err(error) = event_loop.serve_guards(guards, Installation::new("default", true)).await {
        event_loop.coverage.add_gap(format!("The guards are off: {error}"));
    }
    if let Some(client) = existing_cluster {
        event_loop.watch_home(client);
    }
    let (mut on_ready, mut last_check) = (Some(on_ready), Instant::now());
    let after_each_step = |event_loop: &mut EventLoop| {
        if let Some(on_ready) = on_ready.take_if(|_| is_ready(event_loop)) {
            on_ready();
        }
        if on_hopeless.is_some() && last_check.elapsed() >= CHECK_FOR_HOPE_EVERY {
            last_check = Instant::now();
            if let Some(reason) = event_loop.engine.reason_to_give_up(event_loop.now()) {
                let reason = sanitize(&reason, MAX_GAP_LENGTH);
                on_hopeless.take().into_iter().for_each(|stop| stop(&reason));
                event_loop.coverage.stopped_early = Some(reason);
            }
        }
        false
    };
    event_loop.run(command_status, after_each_step).await;
    event_loop.report()
}

fn is_ready(event_loop: &EventLoop) -> bool {
    let is_covered = |scope: &PerturbationScope| {
        scope.covers(event_loop.engine.world()) && event_loop.connections.has_looked_up_every_cluster()
    };
    event_loop.perturbations.as_ref().is_none_or(is_covered)
}
