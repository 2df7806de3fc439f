//! Tests of the executor, on a paused clock and with a mock API server.

use std::sync::{Mutex, mpsc};

use prometheus_client::metrics::counter::Counter;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::*;
use crate::api::{FlakeDiagnosis, ObjectRef};
use crate::cluster::probe::ProbeOptions;
use crate::cluster::{ClusterClient, ObjectPath, Outbox};
use crate::facts::World;
use crate::testing::{NO_ANSWER, mock_api, time};

const DIAGNOSIS: &str = "diagnosis";
const MOMENT: Duration = Duration::from_millis(10);

/// An executor whose repairs call a mock API server.
struct Fixture {
    executor: Executor,
    connection: ClusterClient,
    stores: BTreeMap<ClusterId, DiagnosisStore>,
    calls: Arc<Mutex<Vec<String>>>,
    records: mpsc::Receiver<Option<Attempt>>,
}

impl Fixture {
    /// The server gives this response to every call.
    fn new(response: Value) -> Self {
        let (client, calls) = mock_api(move |_, _, _| Some(response.clone()));
        let (sender, records) = mpsc::channel();
        let executor = Executor::new(move |diagnosis, attempt| {
            assert_eq!(diagnosis, DIAGNOSIS);
            sender.send(attempt).unwrap();
        });
        Self { executor, connection: ClusterClient::to(client), stores: BTreeMap::new(), calls, records }
    }

    fn failing() -> Self {
        Self::new(json!({"code": 500, "message": "etcd is down"}))
    }

    /// Queues a write of the diagnosis, to a second server that fails every write for the given time.
    fn store_diagnosis_after(&mut self, outage: Duration) {
        let start = Instant::now();
        let (client, _) =
            mock_api(move |_, _, _| Some(if start.elapsed() < outage { json!({"code": 500}) } else { json!({}) }));
        let outbox = Outbox::new(ClusterClient::to(client), Counter::default());
        // The executor waits for any pending write of the object, and a deletion is the simplest write to make.
        outbox.delete(ObjectPath::new::<FlakeDiagnosis>(None, DIAGNOSIS));
        self.stores.insert(ClusterId::home(), DiagnosisStore { outbox, namespace: "ns".into() });
    }

    /// Proposes the repair of one machine, and returns whether it was approved.
    fn consider(&mut self, machine: u32, mode: CauseMode, second: i64) -> bool {
        let context = RepairContext {
            world: &World::default(),
            cluster: &ClusterId::home(),
            connection: Some(&self.connection),
            docker: None,
            probe_options: ProbeOptions::default(),
        };
        let remedy = Remedy::RemoveHook { machine: ObjectRef::default(), uid: machine.to_string() };
        self.executor.consider(DIAGNOSIS, &remedy, mode, &context, time(second))
    }

    /// Proposes a repair and lets it start, as the engine does on each evaluation.
    async fn evaluate(&mut self, mode: CauseMode, second: i64) -> bool {
        let is_approved = self.consider(0, mode, second);
        self.executor.start_approved(&self.stores);
        // The log is written by a real thread, for which the paused clock would not wait.
        assert!(crate::util::output::flush(Duration::from_mins(1)));
        sleep(MOMENT).await;
        is_approved
    }

    fn call_count(&self) -> usize {
        self.calls.lock().unwrap().len()
    }

    /// The attempts that were recorded since the last call.
    fn attempts(&self) -> Vec<Attempt> {
        self.records.try_iter().map(Option::unwrap).collect()
    }

    fn outcomes(&self) -> Vec<Outcome> {
        self.attempts().iter().map(|attempt| attempt.outcome).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn observe_mode_records_one_skipped_attempt_for_each_occurrence_and_sends_nothing() {
    let mut fixture = Fixture::failing();
    for second in 0..30 {
        assert!(!fixture.evaluate(CauseMode::Observe, second).await);
    }
    assert_eq!(fixture.outcomes(), [Outcome::Skipped]);

    assert!(!fixture.evaluate(CauseMode::Observe, 60).await);
    assert_eq!(fixture.outcomes(), [Outcome::Skipped], "the fault went away and came back");
    assert_eq!(fixture.call_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_repair_starts_only_once_its_diagnosis_is_stored() {
    let mut fixture = Fixture::failing();
    let outage = MAX_WAIT_FOR_STORAGE / 8;
    fixture.store_diagnosis_after(outage);
    let start = Instant::now();
    assert!(fixture.evaluate(CauseMode::Remediate, 0).await);

    tokio::time::sleep_until(start + outage).await;
    assert_eq!(fixture.call_count(), 0);
    fixture.stores[&ClusterId::home()].stored(DIAGNOSIS).await;
    sleep(MOMENT).await;
    assert!(fixture.call_count() > 0);
    assert!(start.elapsed() < MAX_WAIT_FOR_STORAGE);
}

#[tokio::test(start_paused = true)]
async fn a_repair_waits_for_a_diagnosis_that_cannot_be_stored_only_up_to_the_limit() {
    let mut fixture = Fixture::failing();
    fixture.store_diagnosis_after(Duration::MAX);
    assert!(fixture.evaluate(CauseMode::Remediate, 0).await);

    sleep(MAX_WAIT_FOR_STORAGE * 9 / 10).await;
    assert_eq!(fixture.call_count(), 0);
    sleep(MAX_WAIT_FOR_STORAGE / 5).await;
    assert!(fixture.call_count() > 0);
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_recorded_and_retried_less_and_less_often() {
    let mut fixture = Fixture::failing();
    let mut starts = Vec::new();
    for second in 0..300 {
        if fixture.evaluate(CauseMode::Remediate, second).await {
            starts.push(second);
        }
    }

    assert!((3..10).contains(&starts.len()), "{starts:?}");
    let delays: Vec<_> = starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(delays.is_sorted_by(|earlier, later| earlier < later), "{delays:?}");
    let attempts = fixture.attempts();
    assert_eq!(attempts.len(), starts.len());
    assert!(
        attempts.iter().all(|attempt| attempt.outcome == Outcome::Failed && attempt.message.ends_with("etcd is down"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_repair_that_is_not_needed_is_recorded_without_an_attempt() {
    let mut fixture = Fixture::new(json!({"code": 404}));
    assert!(fixture.evaluate(CauseMode::Remediate, 0).await);
    assert!(matches!(fixture.records.try_recv(), Ok(None)));
}

#[tokio::test(start_paused = true)]
async fn a_hanging_repair_is_not_started_twice_and_ends_at_its_deadline() {
    let mut fixture = Fixture::failing();
    assert!(fixture.consider(0, CauseMode::Remediate, 0));
    // Each API call has its own deadline, so only a repair through Docker can hang for this long.
    fixture.executor.approved[0].repair = Box::pin(std::future::pending());
    fixture.executor.start_approved(&fixture.stores);

    sleep(REPAIR_DEADLINE * 9 / 10).await;
    assert!(!fixture.evaluate(CauseMode::Remediate, 270).await);
    assert_eq!(fixture.outcomes(), []);

    sleep(REPAIR_DEADLINE / 5).await;
    let attempts = fixture.attempts();
    assert!(
        matches!(&attempts[..], [attempt] if attempt.outcome == Outcome::Failed && attempt.message.ends_with("timed out"))
    );
    assert!(fixture.evaluate(CauseMode::Remediate, 330).await);
}

#[tokio::test(start_paused = true)]
async fn finish_waits_for_the_running_repair_and_starts_no_more() {
    let mut fixture = Fixture::new(json!(NO_ANSWER));
    assert!(fixture.evaluate(CauseMode::Remediate, 0).await);
    assert_eq!(fixture.outcomes(), []);

    fixture.executor.finish().await;
    assert_eq!(fixture.outcomes(), [Outcome::Failed]);

    let calls = fixture.call_count();
    assert!(!fixture.consider(1, CauseMode::Remediate, 60));
    assert!(!fixture.evaluate(CauseMode::Remediate, 60).await);
    assert_eq!(fixture.call_count(), calls);
}

#[tokio::test(start_paused = true)]
async fn many_faults_at_once_start_a_limited_number_of_repairs_per_minute() {
    let mut fixture = Fixture::failing();
    let mut approved = |machines: std::ops::Range<u32>, second| {
        machines.filter(|machine| fixture.consider(*machine, CauseMode::Remediate, second)).count()
    };
    assert_eq!([approved(0..1000, 0), approved(60..1000, 59), approved(60..1000, 60)], [60, 0, 60]);
}
