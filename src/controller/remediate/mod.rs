//! The one executor of repairs. It owns the mode, the rate limit and the record; each repair checks its own conditions afresh.

mod limit;
mod release;
mod restore;
mod trust;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};
use futures::{FutureExt, TryFutureExt};
use jiff::Timestamp;

use self::limit::{Limit, OverallLimit};
use crate::api::{ObjectRef, Outcome};
use crate::cluster::ClusterClient;
use crate::cluster::probe::{ProbeOptions, ProbeTarget};
use crate::controller::publish::DiagnosisStore;
use crate::facts::{ClusterId, World};
use crate::node::docker::Docker;
use crate::rules::policy::CauseMode;
use crate::rules::{Attempt, Remedy};
use crate::util::tasks::{Task, now, spawn};

/// How long a repair waits for its diagnosis to be logged and stored. A test may be about to time out, and the write is retried.
const STORING: Duration = Duration::from_secs(2);
/// Enough to load a large image on a busy host.
const DEADLINE: Duration = Duration::from_mins(5);

/// A repair that is ready to run.
type Repair = BoxFuture<'static, Result<Done, String>>;

#[derive(Debug, PartialEq)]
enum Done {
    Yes,
    /// Not by the gentlest way, for this reason.
    Otherwise(&'static str),
    /// A fresh look shows that it is not called for.
    Needless,
}

impl From<bool> for Done {
    fn from(acted: bool) -> Self {
        if acted { Self::Yes } else { Self::Needless }
    }
}

/// What a repair in one cluster can work with.
pub(crate) struct RepairContext<'a> {
    pub world: &'a World,
    pub cluster: &'a ClusterId,
    pub connection: Option<&'a ClusterClient>,
    pub docker: Option<&'a Docker>,
    pub probe_options: ProbeOptions,
}

impl RepairContext<'_> {
    /// `None` if deflake has no way to do it here.
    fn prepare(&self, remedy: &Remedy) -> Option<Repair> {
        match remedy {
            Remedy::RestoreImage { node, image } => Some(restore::prepare(self, node, image)?.ok_into().boxed()),
            Remedy::RefreshSecretVolume { pod, backend } => {
                let pods = ProbeTarget::all(self.world.clusters.get(self.cluster)?).remove(backend)?.pods;
                let pod = pods.into_iter().find(|ready| ready.key == *pod)?;
                Some(
                    trust::refresh_volume(self.connection?.current()?, pod, backend.clone(), self.probe_options)
                        .map_err(|error| error.message)
                        .boxed(),
                )
            }
            Remedy::InjectCa { configuration, backend, secret } => {
                let repair = trust::inject_ca(
                    self.connection?.current()?,
                    configuration.clone(),
                    backend.clone(),
                    secret.clone(),
                );
                Some(repair.map_err(|error| error.message).boxed())
            }
            Remedy::RemoveHook { machine, uid } => self.release(machine, uid, release::HOOK),
            Remedy::RemoveFinalizer { machine, uid } => self.release(machine, uid, release::FINALIZER),
        }
    }

    fn release(&self, object: &ObjectRef, uid: &str, how: release::Release) -> Option<Repair> {
        let (client, object, uid) = (self.connection?.current()?, object.clone(), uid.to_owned());
        Some(
            async move { release::release(&client, &object, &uid, how).await.map_err(|error| error.message) }
                .ok_into()
                .boxed(),
        )
    }
}

#[derive(Default)]
struct History {
    limit: Limit,
    running: Option<Task>,
    /// Observe mode has already said what it would do.
    noted: bool,
    wanted_at: Timestamp,
}

/// Takes the name of a diagnosis, and what was done about it, if anything.
type Recorder = dyn Fn(String, Option<Attempt>) + Send + Sync;

struct Approved {
    target: (ClusterId, Remedy),
    diagnosis: String,
    repair: Repair,
}

/// Logs how a repair ended, and passes that on to its diagnosis. With no outcome, it turned out to be needless.
fn report(record: &Recorder, diagnosis: String, remedy: &Remedy, outcome: Option<Outcome>, message: String) {
    tracing::info!(diagnosis, outcome = outcome.map(Outcome::as_str), "{message}");
    record(diagnosis, outcome.map(|outcome| Attempt { action: remedy.action(), time: now(), outcome, message }));
}

pub(crate) struct Executor {
    histories: BTreeMap<(ClusterId, Remedy), History>,
    overall: OverallLimit,
    /// The repairs that are waiting for `start_approved`.
    approved: Vec<Approved>,
    record: Arc<Recorder>,
    finished: bool,
}

impl Executor {
    pub fn new(record: impl Fn(String, Option<Attempt>) + Send + Sync + 'static) -> Self {
        Self {
            histories: BTreeMap::new(),
            overall: OverallLimit::default(),
            approved: Vec::new(),
            record: Arc::new(record),
            finished: false,
        }
    }

    /// Approves the repair, unless the mode, a rate limit or a run in progress says not to. Returns whether it did.
    pub fn consider(
        &mut self,
        diagnosis: &str,
        remedy: &Remedy,
        mode: CauseMode,
        context: &RepairContext<'_>,
        time: Timestamp,
    ) -> bool {
        let history = self.histories.entry((context.cluster.clone(), remedy.clone())).or_default();
        // After a gap it is a new occurrence.
        history.noted &= time.duration_since(std::mem::replace(&mut history.wanted_at, time)).as_secs() < 3;
        if self.finished
            || history.noted
            || history.running.as_ref().is_some_and(|task| !task.is_finished())
            || !history.limit.allows(time)
        {
            return false;
        }
        if mode == CauseMode::Remediate && !self.overall.allows(time) {
            return false;
        }
        let Some(repair) = context.prepare(remedy) else { return false };
        if mode != CauseMode::Remediate {
            history.noted = true;
            report(
                &*self.record,
                diagnosis.into(),
                remedy,
                Some(Outcome::Skipped),
                format!("Remediate mode would {remedy}"),
            );
            return false;
        }
        history.limit.spend(time);
        self.overall.spend(time);
        self.approved.push(Approved {
            target: (context.cluster.clone(), remedy.clone()),
            diagnosis: diagnosis.into(),
            repair,
        });
        true
    }

    /// Starts the approved repairs, whose diagnoses must have been published by now.
    pub fn start_approved(&mut self, stores: &BTreeMap<ClusterId, DiagnosisStore>) {
        for Approved { target, diagnosis, repair } in self.approved.drain(..) {
            let in_cluster = OptionFuture::from(stores.get(&target.0.root()).map(|store| store.stored(&diagnosis)));
            let recorded = futures::future::join(crate::util::output::written(), in_cluster);
            let (record, remedy) = (self.record.clone(), target.1.clone());
            self.histories.entry(target).or_default().running = Some(spawn(async move {
                // A repair destroys the evidence, so a kill just after one must not find its diagnosis unwritten.
                let _ = tokio::time::timeout(STORING, recorded).await;
                let done =
                    tokio::time::timeout(DEADLINE, repair).await.unwrap_or_else(|_| Err("it took too long".into()));
                let (outcome, message) = match done {
                    Ok(Done::Yes) => (Some(Outcome::Succeeded), format!("Acted to {remedy}")),
                    Ok(Done::Otherwise(how)) => (Some(Outcome::Succeeded), format!("Acted to {remedy}: {how}")),
                    Ok(Done::Needless) => (None, format!("No need to {remedy}, on a fresh look")),
                    Err(error) => (Some(Outcome::Failed), format!("Could not {remedy}: {error}")),
                };
                report(&*record, diagnosis, &remedy, outcome, message);
            }));
        }
    }

    /// Forgets the repairs that nothing has asked for in a long time.
    pub fn tidy(&mut self, time: Timestamp) {
        self.histories.retain(|_, history| time.duration_since(history.wanted_at) < limit::WINDOW);
    }

    /// Waits for the repairs in progress, and starts no more.
    pub async fn finish(&mut self) {
        self.finished = true;
        for task in self.histories.values_mut().filter_map(|history| history.running.take()) {
            let _ = task.await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{mock_api, time};

    #[tokio::test(start_paused = true)]
    async fn a_storm_of_faults_starts_only_so_many_repairs_in_a_minute() {
        let (connection, world, cluster) =
            (ClusterClient::to(mock_api(|_, _, _| None).0), World::default(), ClusterId::home());
        let context = RepairContext {
            world: &world,
            cluster: &cluster,
            connection: Some(&connection),
            docker: None,
            probe_options: ProbeOptions::default(),
        };
        let mut executor = Executor::new(|_, _| {});
        let mut started = |machines: std::ops::Range<u32>, second| {
            let remedies =
                machines.map(|number| Remedy::RemoveHook { machine: ObjectRef::default(), uid: number.to_string() });
            remedies
                .filter(|remedy| executor.consider("d", remedy, CauseMode::Remediate, &context, time(second)))
                .count()
        };
        assert_eq!([started(0..1000, 0), started(60..1000, 59), started(60..1000, 60)], [60, 0, 60]);
    }
}
