//! The executor of repairs. It applies the mode and the rate limits, runs each repair with a deadline, and records the outcome.

mod limit;
mod release;
mod repair;
mod restore;
#[cfg(test)]
mod tests;
mod trust;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::timeout;

use self::limit::{OverallLimit, TargetLimit};
pub(crate) use self::repair::RepairContext;
use self::repair::{Repair, RepairOutcome};
use crate::api::Outcome;
use crate::controller::publish::DiagnosisStore;
use crate::facts::ClusterId;
use crate::rules::policy::CauseMode;
use crate::rules::{Attempt, Remedy};
use crate::util::tasks::{Task, now, spawn};

/// How long a repair waits for its diagnosis to be logged and stored. The wait is short, because a test may be about to time
/// out, and a failed write is retried anyway.
const MAX_WAIT_FOR_STORAGE: Duration = Duration::from_secs(2);
/// Long enough to load a large image on a busy host.
const REPAIR_DEADLINE: Duration = Duration::from_mins(5);
/// If a repair was not proposed for this long, the next proposal belongs to a new occurrence of the fault.
const NEW_OCCURRENCE_AFTER: SignedDuration = SignedDuration::from_secs(3);

/// The state of one repair of one target.
#[derive(Default)]
struct RepairState {
    limit: TargetLimit,
    task: Option<Task>,
    /// Observe mode has already recorded a Skipped attempt for this occurrence.
    skip_recorded: bool,
    last_proposed: Timestamp,
}

impl RepairState {
    fn is_running(&self) -> bool {
        self.task.as_ref().is_some_and(|task| !task.is_finished())
    }
}

/// Receives the name of a diagnosis and the attempt to repair it, which is `None` if the repair was not needed.
type AttemptCallback = dyn Fn(String, Option<Attempt>) + Send + Sync;

struct ApprovedRepair {
    cluster: ClusterId,
    remedy: Remedy,
    diagnosis: String,
    repair: Repair,
}

pub(crate) struct Executor {
    states: BTreeMap<(ClusterId, Remedy), RepairState>,
    overall_limit: OverallLimit,
    /// The repairs that are waiting for `start_approved`.
    approved: Vec<ApprovedRepair>,
    record: Arc<AttemptCallback>,
    is_shutting_down: bool,
}

impl Executor {
    pub fn new(record: impl Fn(String, Option<Attempt>) + Send + Sync + 'static) -> Self {
        Self {
            states: BTreeMap::new(),
            overall_limit: OverallLimit::default(),
            approved: Vec::new(),
            record: Arc::new(record),
            is_shutting_down: false,
        }
    }

    /// Approves a proposed repair, unless the mode or a rate limit forbids it or it is already running. Returns whether the
    /// repair was approved.
    pub fn consider(
        &mut self,
        diagnosis: &str,
        remedy: &Remedy,
        mode: CauseMode,
        context: &RepairContext<'_>,
        time: Timestamp,
    ) -> bool {
        let state = self.states.entry((context.cluster.clone(), remedy.clone())).or_default();
        if time.duration_since(state.last_proposed) >= NEW_OCCURRENCE_AFTER {
            state.skip_recorded = false;
        }
        state.last_proposed = time;

        if self.is_shutting_down || state.skip_recorded || state.is_running() || !state.limit.allows(time) {
            return false;
        }
        if mode == CauseMode::Remediate && !self.overall_limit.allows(time) {
            return false;
        }
        let Some(repair) = context.prepare(remedy) else { return false };
        if mode != CauseMode::Remediate {
            state.skip_recorded = true;
            let message = format!("Remediate mode would {remedy}");
            log_and_record(&*self.record, diagnosis.into(), remedy, Some(Outcome::Skipped), message);
            return false;
        }
        state.limit.record_start(time);
        self.overall_limit.record_start(time);
        self.approved.push(ApprovedRepair {
            cluster: context.cluster.clone(),
            remedy: remedy.clone(),
            diagnosis: diagnosis.into(),
            repair,
        });
        true
    }

    /// Starts the approved repairs. The writes of their diagnoses must already be queued.
    pub fn start_approved(&mut self, stores: &BTreeMap<ClusterId, DiagnosisStore>) {
        for approved in self.approved.drain(..) {
            let logged = crate::util::output::written();
            let write_done = stores.get(&approved.cluster.root()).map(|store| store.stored(&approved.diagnosis));
            let published = async move {
                logged.await;
                if let Some(write_done) = write_done {
                    write_done.await;
                }
            };
            let record = self.record.clone();
            let state = self.states.entry((approved.cluster.clone(), approved.remedy.clone())).or_default();
            state.task = Some(spawn(async move {
                // A repair destroys the evidence, so the diagnosis must be written first, in case deflake is killed right after.
                let _ = timeout(MAX_WAIT_FOR_STORAGE, published).await;
                approved.run(&*record).await;
            }));
        }
    }

    /// Forgets the repairs that have not been proposed for a long time.
    pub fn prune(&mut self, time: Timestamp) {
        self.states.retain(|_, state| time.duration_since(state.last_proposed) < limit::WINDOW);
    }

    /// Waits for the running repairs, and approves no more.
    pub async fn finish(&mut self) {
        self.is_shutting_down = true;
        for state in self.states.values_mut() {
            if let Some(task) = state.task.take() {
                let _ = task.await;
            }
        }
    }
}

impl ApprovedRepair {
    async fn run(self, record: &AttemptCallback) {
        let Self { remedy, diagnosis, repair, .. } = self;
        let result = timeout(REPAIR_DEADLINE, repair).await.unwrap_or_else(|_| Err("the repair timed out".into()));
        let (outcome, message) = match result {
            Ok(RepairOutcome::Repaired) => (Some(Outcome::Succeeded), format!("Acted to {remedy}")),
            Ok(RepairOutcome::RepairedByFallback(how)) => {
                (Some(Outcome::Succeeded), format!("Acted to {remedy}: {how}"))
            }
            Ok(RepairOutcome::NotNeeded) => (None, format!("The live state shows no need to {remedy}")),
            Err(error) => (Some(Outcome::Failed), format!("Could not {remedy}: {error}")),
        };
        log_and_record(record, diagnosis, &remedy, outcome, message);
    }
}

/// Logs how a repair ended, and records that in its diagnosis. `outcome` is `None` if the repair was not needed.
fn log_and_record(
    record: &AttemptCallback,
    diagnosis: String,
    remedy: &Remedy,
    outcome: Option<Outcome>,
    message: String,
) {
    tracing::info!(diagnosis, outcome = outcome.map(Outcome::as_str), "{message}");
    record(diagnosis, outcome.map(|outcome| Attempt { action: remedy.action(), time: now(), outcome, message }));
}
