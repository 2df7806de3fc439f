//! Ginkgo prints local time, and the logs are in UTC.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::specs::{CAPD_LOG, NO_INOTIFY, NO_NODES, klog, run, spec};
use harness::runs::*;
use harness::storage::{Faults, StandIn};

const OWN_LOG: &str = "clusters/a-c1/machines/m/kubelet.log";

/// A spec that runs from 05:00 until it fails at 05:20 UTC, as Ginkgo prints it this many minutes east of Greenwich.
fn spec_in_zone(minutes: i64) -> Spec {
    let local = |time: &str| {
        let utc: Timestamp = format!("2026-03-04T{time}:00Z").parse().unwrap();
        (utc + SignedDuration::from_mins(minutes)).strftime("%m/%d/%y %H:%M:%S").to_string()
    };
    Spec { start: local("05:00"), failure: Some((local("05:19"), local("05:20"), NO_NODES.into())), ..spec("a", "") }
}

/// A log that ends at 05:25, with an error at this time and 50 s later.
fn log(time: &str) -> String {
    let error = format!("{NO_INOTIFY:?} Cluster=\"a-ns/a-c1\"");
    klog(&[(time, &error), (&format!("{}50", &time[..6]), &error)]).replace("06:00:00", "05:25:00")
}

fn dumped_cluster() -> (&'static str, String) {
    let metadata = json!({"namespace": "a-ns", "name": "a-c1", "creationTimestamp": "2026-03-04T05:00:04Z"});
    let cluster = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": metadata});
    ("clusters/bootstrap/resources/a-ns/Cluster/a-c1.yaml", cluster.to_string())
}

fn cannot_align(report: &Value) -> bool {
    texts(&report["coverage"]["gaps"]).iter().any(|gap| gap.contains("cannot be aligned"))
}

#[test]
fn a_clusters_creation_gives_the_zone() {
    for minutes in [-480, -300, 0, 60, 330, 345, 780] {
        for (path, time, expected) in [
            (OWN_LOG, "05:19:00", "InotifyExhausted"),
            (CAPD_LOG, "05:19:00", "InotifyExhausted"),
            (OWN_LOG, "05:23:00", "Undetermined"),
        ] {
            let report = diagnose(run(&[spec_in_zone(minutes)], &[(path, log(time)), dumped_cluster()]));
            assert_eq!(
                (causes(&report), cannot_align(&report)),
                (vec![expected], false),
                "{minutes}: {path} at {time}"
            );
            assert_eq!(report["tests"][0]["time"], "2026-03-04T05:20:00Z", "{minutes}");
        }
    }
}

#[test]
fn with_nothing_to_give_the_zone_no_log_is_blamed_and_a_gap_says_why() {
    for minutes in [-300, 60] {
        for (path, time) in [(OWN_LOG, "05:23:00"), (CAPD_LOG, "05:19:00")] {
            let report = diagnose(run(&[spec_in_zone(minutes)], &[(path, log(time))]));
            assert_eq!((causes(&report), cannot_align(&report)), (vec!["Undetermined"], true), "{minutes}: {path}");
            assert_eq!(report["items"][0]["status"]["candidates"][0], "InotifyExhausted");
        }
    }
}

#[test]
fn clusterctls_time_of_day_gets_the_runs_date_and_zone() {
    let move_log = "00:19:30.000000 Creating Machine=\"m\"\n00:19:40.123456 inotify_init: too many open files\n";
    let files = [("clusters/bootstrap/logs/a-ns/clusterctl-move.log", move_log.to_owned()), dumped_cluster()];
    let report = diagnose(run(&[spec_in_zone(-300)], &files));
    assert_eq!(report["items"][0]["status"]["chain"][0]["time"], "2026-03-04T05:19:40.123456Z", "{report}");
}

#[test]
fn a_run_that_is_fetched_blames_no_log_on_another_clock_either() {
    let root = tempfile::tempdir().unwrap();
    let artifacts = root.path().join("bucket/logs/job/1/artifacts");
    put(&artifacts, "junit.e2e_suite.1.xml", junit(&[spec_in_zone(60)]));
    // The error comes after the failure, and is the log's last line. By the test's clock it would be there at the failure.
    put(&artifacts, OWN_LOG, format!("E0304 05:23:00.000000 1 a.go:1] {NO_INOTIFY}\n"));
    let server = StandIn::serve(root.path(), Faults::default());
    let cache = tempfile::tempdir().unwrap();

    let mut command = deflake(&["diagnose", "-o", "json", &format!("{}/view/gs/bucket/logs/job/1", server.url())]);
    let report = json(command.env("DEFLAKE_CACHE", cache.path()).output().unwrap());

    assert_eq!((causes(&report), cannot_align(&report)), (vec!["Undetermined"], true));
}
