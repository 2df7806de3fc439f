//! The event loop on a paused clock, fed through its channels, with a stand-in API server.

use std::sync::Mutex;

use serde_json::{Value, json};

use super::*;
use crate::api::Outcome;
use crate::controller::publish::Folder;
use crate::facts::{Json, View, WatchEvent};
use crate::rules::policy::CauseMode;
use crate::rules::recording::StepReader;
use crate::rules::{Diagnosis, History};
use crate::testing::{mock_api, node, ownerless_machine, pod_failing, pod_running, synced, time};

const APP: &str = "r.test/team/app:dev";

/// A loop that watches one cluster, and whose clock starts at `time(0)`.
fn event_loop(policy: Policy, sink: Sink) -> EventLoop {
    let start = Instant::now();
    let settings =
        Settings { clock: Box::new(move || time(0) + start.elapsed()), ..Settings::new(policy, Arc::default()) };
    let mut event_loop = EventLoop::new(settings, DiagnosisTracker::default(), sink);
    event_loop.engine.observe(Observation::new(time(0), Update::ClusterAdded(ClusterId::home())));
    event_loop
}

fn applied<V: View>(object: &Value) -> WatchEvent<V> {
    WatchEvent::Apply(object.key(), V::decode(object).unwrap())
}

fn pull_failure(since: i64) -> ClusterUpdate {
    ClusterUpdate::Pods(applied(&pod_failing("web", "n1", APP, "IfNotPresent", since)))
}

/// The node has the image at second 0, a Pod fails to pull it at second 10, and the Pod runs at second 20.
fn lost_image() -> Vec<(u64, Vec<ClusterUpdate>)> {
    let recovery = ClusterUpdate::Pods(applied(&pod_running("web", "n1", APP, 20)));
    vec![
        (0, synced()),
        (0, vec![ClusterUpdate::Nodes(applied(&node("n1", &[APP])))]),
        (10, vec![pull_failure(10)]),
        (20, vec![recovery]),
    ]
}

/// Sends each batch of updates at its second, and stops the loop at second `end`.
async fn run(event_loop: &mut EventLoop, script: Vec<(u64, Vec<ClusterUpdate>)>, end: u64) -> Vec<Diagnosis> {
    let start = Instant::now();
    let observations = event_loop.sender.observations(&ClusterId::home());
    let play = async {
        for (second, updates) in script {
            sleep_until(start + Duration::from_secs(second)).await;
            for update in updates {
                observations.send(update).await;
            }
        }
        sleep_until(start + Duration::from_secs(end)).await;
        None
    };
    event_loop.run(play, |_| false).await;
    event_loop.engine.tracker.published().cloned().collect()
}

#[tokio::test(start_paused = true)]
async fn a_fault_is_published_when_it_is_observed_and_resolved_when_it_ends() {
    let diagnoses = run(&mut event_loop(Policy::default(), Sink::Nowhere), lost_image(), 30).await;

    let [Diagnosis { finding, history, .. }] = &diagnoses[..] else { panic!("{diagnoses:?}") };
    assert_eq!((&*finding.cause, history.first_seen, history.count), ("ImageGarbageCollected", Some(time(10)), 1));
    assert!(history.has_ended() && history.last_seen <= Some(time(20)));
}

#[tokio::test(start_paused = true)]
async fn a_grace_period_ends_with_no_further_observation_and_is_a_gap_until_then() {
    let script = || vec![(0, synced()), (0, vec![pull_failure(0)])];
    let mut stopped_early = event_loop(Policy::default(), Sink::Nowhere);
    assert!(run(&mut stopped_early, script(), 59).await.is_empty());
    assert!(stopped_early.publisher.coverage.gaps[0].starts_with("Still within its grace period: Deployment ns/web"));

    let diagnoses = run(&mut event_loop(Policy::default(), Sink::Nowhere), script(), 90).await;
    assert_eq!((&*diagnoses[0].finding.cause, diagnoses[0].history.first_seen), ("Undetermined", Some(time(60))));
}

#[tokio::test(start_paused = true)]
async fn an_outage_neither_resolves_a_fault_nor_counts_it_again() {
    let mut script = lost_image();
    script.pop();
    script.extend([(15, vec![ClusterUpdate::Unreachable("refused".into())]), (300, synced())]);

    let diagnoses = run(&mut event_loop(Policy::default(), Sink::Nowhere), script, 310).await;

    assert_eq!((diagnoses.len(), diagnoses[0].history.count, diagnoses[0].history.is_active()), (1, 1, true));
}

#[tokio::test(start_paused = true)]
async fn updates_that_are_still_queued_at_shutdown_are_evaluated() {
    let mut script = lost_image();
    script.pop();
    assert_eq!(run(&mut event_loop(Policy::default(), Sink::Nowhere), script, 10).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_cause_that_is_off_is_not_published_and_does_not_come_back_as_undetermined() {
    let policy = Policy { overrides: vec![("image-garbage-collected".into(), CauseMode::Off)], ..Policy::default() };
    let mut script = lost_image();
    script.pop();
    assert!(run(&mut event_loop(policy, Sink::Nowhere), script, 600).await.is_empty());
}

/// What happens to a machine that is stuck on its finalizer: its diagnosis's history, and the repair's calls to the API server.
async fn stuck_machine(mode: CauseMode) -> (History, usize) {
    let reads = Arc::new(Mutex::new(0));
    let counter = reads.clone();
    let (client, _) = mock_api(move |_, path, _| {
        if !path.contains("/customresourcedefinitions/") {
            return Some(json!(crate::testing::NO_ANSWER));
        }
        *counter.lock().unwrap() += 1;
        Some(json!({"code": 500, "message": "etcd is down"}))
    });
    let policy = Policy { overrides: vec![("OwnerlessInfraMachine".into(), mode)], ..Policy::default() };
    let mut event_loop = event_loop(policy, Sink::Nowhere);
    event_loop.connections.add_stand_in(ClusterId::home(), ClusterClient::to(client));

    let crds = ["clusters.cluster.x-k8s.io", "dockermachines.infrastructure.cluster.x-k8s.io"].map(String::from);
    let mut objects = vec![ClusterUpdate::CapiCrds(crds.clone().into())];
    for (crd, object) in crds.into_iter().zip(ownerless_machine()) {
        objects.push(ClusterUpdate::Capi(crd.clone(), applied(&object).into()));
        objects.push(ClusterUpdate::Capi(crd, WatchEvent::Synced.into()));
    }
    let mut diagnoses = run(&mut event_loop, vec![(0, synced()), (0, objects)], 33).await;
    let reads = *reads.lock().unwrap();
    (diagnoses.remove(0).history, reads)
}

#[tokio::test(start_paused = true)]
async fn a_repair_starts_after_the_grace_period_and_its_outcome_is_recorded() {
    let (history, reads) = Box::pin(stuck_machine(CauseMode::Remediate)).await;
    let record = &history.remediations[0];
    assert_eq!(
        (&*record.action, record.outcome, history.first_seen),
        ("RemoveFinalizer", Outcome::Failed, Some(time(30)))
    );
    assert!(reads > 0 && record.message.contains("etcd is down"), "{record:?}");
}

#[tokio::test(start_paused = true)]
async fn observe_mode_records_the_repair_and_does_not_start_it() {
    let (history, reads) = Box::pin(stuck_machine(CauseMode::Observe)).await;
    assert_eq!((history.remediations.len(), history.remediations[0].outcome, reads), (1, Outcome::Skipped, 0));
}

#[tokio::test(start_paused = true)]
async fn replaying_the_recording_gives_the_same_diagnoses() {
    let artifacts = tempfile::tempdir().unwrap();
    let folder = Folder::create(artifacts.path(), |failure| panic!("{failure}")).unwrap();
    let live = run(&mut event_loop(Policy::default(), Sink::Folder(folder.clone())), lost_image(), 30).await;
    crate::util::output::written().await;

    let mut engine = Engine::new(Arc::default(), EngineOptions::default(), DiagnosisTracker::default());
    let mut steps = StepReader::default();
    for line in std::fs::read_to_string(folder.path.join("timeline.jsonl")).unwrap().lines().skip(1) {
        engine.replay(steps.read(line.as_bytes()).unwrap());
    }

    assert_eq!(engine.tracker.published().map(Diagnosis::to_object).collect::<Vec<_>>(), [live[0].to_object()]);
}
