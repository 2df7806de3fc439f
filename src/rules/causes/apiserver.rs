//! Explains why an API server is not ready: a post-start hook does not finish, or etcd is slow. Also finds controllers that
//! exit because they cannot renew their leader election lease, which slow etcd causes too.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::api::{Confidence, Link, ObjectRef, Origin};
use crate::facts::{ApiserverLog, Blocker, LogLine, Readiness};
use crate::rules::crashes::findings_by_workload;
use crate::rules::{Cause, EffectKind, Finding, Rule, Scope};
use crate::util::text::{count, list};

pub(super) static RULE: Rule = Rule {
    causes: &[&ETCD_SLOW, &APISERVER_STARTUP_STALL],
    check: Some(lost_leases),
    check_without_watches: Some(check_readiness),
    ..Rule::EMPTY
};

pub(super) static APISERVER_STARTUP_STALL: Cause = Cause {
    name: "ApiserverStartupStall",
    origin: Some(Origin::Product),
    meaning: "One of an API server's post-start hooks does not finish, or fails and ends the process.",
    evidence: "The same hook or informer check has failed /readyz for 30 s while etcd is healthy, or is failing when \
               `deflake wait apiserver` times out. A log, given with --log, can show what blocks it.",
    action: "None.",
    advice: "Keep the API server's whole log, and pass it to `deflake wait apiserver --log`. The hook waits on an informer or a write, and \
             the error is logged long before the last lines.",
    references: &[
        ("https://github.com/kubernetes/kubernetes/issues/121865", &[]),
        ("https://github.com/kubernetes/kubernetes/issues/136288", &[]),
    ],
    effects: &[EffectKind::ApiserverDown, EffectKind::NodeNotJoined],
};

pub(super) static ETCD_SLOW: Cause = Cause {
    name: "EtcdSlow",
    origin: Some(Origin::Environment),
    meaning: "etcd answers too slowly, so that an API server cannot start or controllers lose their leases.",
    evidence: "The API server's etcd check has failed for 30 s while its hooks wait, or for 60 s by itself. Or a provider's or webhook's \
               container exited because it lost its leader election lease, which is Likely unless the error names etcd. While \
               Nodes are being added or removed, the Pod must stay down for 2 min. \
               In a log, etcd waits 5 s for its disk, or its requests keep timing out.",
    action: "None.",
    advice: "Give etcd a faster disk or a tmpfs, or run fewer clusters on the host. Its log shows slow requests as \"took too long\".",
    references: &[("https://github.com/metal3-io/baremetal-operator/issues/1743", &[])],
    effects: &[
        EffectKind::WebhookRefused,
        EffectKind::ApiserverDown,
        EffectKind::NodeNotJoined,
        EffectKind::PodNotReady,
    ],
};

/// The grace period of a post-start hook. A normal start of an API server takes up to 20 s.
pub(crate) const APISERVER_STARTUP_GRACE: SignedDuration = SignedDuration::from_secs(30);
/// An etcd leader election takes up to a minute.
const ETCD_ELECTION_GRACE: SignedDuration = SignedDuration::from_secs(60);
/// Controllers lose their leases routinely for this long around the replacement of a control plane node.
const NODE_REPLACEMENT_WINDOW: SignedDuration = SignedDuration::from_mins(5);
/// How long a controller that lost its lease in that window may take to become ready again.
const LEASE_RECOVERY_GRACE: SignedDuration = SignedDuration::from_mins(2);
/// Every start logs a few failed lists and refused writes, so an error counts only if it is logged this many times.
const MIN_BLOCKER_LINES: usize = 3;
/// An etcd whose database is full refuses writes at once, and so is not slow.
const QUOTA_EXCEEDED: &str = "database space exceeded";

pub(crate) fn apiserver_ref() -> ObjectRef {
    ObjectRef::new("", "APIServer", "", "kube-apiserver")
}

fn log_link(line: &LogLine, message: String) -> Link {
    Link { message, log: Some(line.file_and_line.clone()), ..Link::default() }
}

/// A `/readyz` check that fails.
struct FailedCheck {
    /// `None` if the check is known only from a log.
    since: Option<Timestamp>,
    link: Link,
}

/// The failing checks, by name. The log's list is used only if the server itself has reported none.
fn failed_checks(readiness: &Readiness) -> BTreeMap<&str, FailedCheck> {
    let mut checks = BTreeMap::new();
    for (name, check) in &readiness.failing {
        let link = Link::new(check.since, apiserver_ref(), format!("Check {name} fails: {}", check.reason));
        checks.insert(name.as_str(), FailedCheck { since: Some(check.since), link });
    }
    let Some(log) = &readiness.log else { return checks };
    if readiness.failing.is_empty() {
        for (name, line) in &log.failing {
            let link = log_link(line, format!("Check {name} fails: {}", line.text()));
            checks.insert(name, FailedCheck { since: None, link });
        }
    }
    if let Some((name, line)) = &log.fatal {
        let link = log_link(line, format!("Hook {name} ends the process: {}", line.text()));
        checks.insert(name, FailedCheck { since: None, link });
    }
    checks
}

fn is_etcd_check(name: &str) -> bool {
    name.starts_with("etcd")
}

fn is_startup_check(name: &str) -> bool {
    name.starts_with("poststarthook/") || name == "informer-sync"
}

/// An error that the API server logs again and again while it starts.
struct RepeatedError<'a> {
    /// What the error shows to be blocking a post-start hook, such as etcd or an informer that cannot list.
    blocker: Blocker,
    times: usize,
    last_line: &'a LogLine,
}

fn repeated_error(log: &ApiserverLog) -> Option<RepeatedError<'_>> {
    let (blocker, (times, last_line)) = log.blockers.iter().find(|(_, (times, _))| *times >= MIN_BLOCKER_LINES)?;
    Some(RepeatedError { blocker: *blocker, times: *times, last_line })
}

/// Whether the API server's log shows that etcd holds up the start.
fn log_blames_etcd(readiness: &Readiness, blocker: Option<Blocker>) -> bool {
    let fatal = readiness.log.as_ref().and_then(|log| log.fatal.as_ref());
    let died_of_etcd_error =
        fatal.is_some_and(|(_, line)| line.text().contains("etcd") && !line.text().contains(QUOTA_EXCEEDED));
    // A server that has just passed its own etcd check is not waiting for etcd, whatever it logged before.
    died_of_etcd_error || (readiness.failing.is_empty() && blocker == Some(Blocker::Etcd))
}

/// This check needs no watch, because watches do not work while the API server is not ready.
fn check_readiness(scope: &Scope<'_>) -> Vec<Finding> {
    unready_apiserver(&scope.facts.readiness, scope.now).into_iter().collect()
}

/// Why an API server is not ready, from its failing checks, its log, or both.
pub(crate) fn unready_apiserver(readiness: &Readiness, now: Timestamp) -> Option<Finding> {
    let checks = failed_checks(readiness);
    let etcd: Vec<_> = checks.iter().filter(|(name, _)| is_etcd_check(name)).collect();
    let hooks: Vec<_> = checks.iter().filter(|(name, _)| is_startup_check(name)).collect();
    if checks.contains_key("shutdown") || (etcd.is_empty() && hooks.is_empty()) {
        return None;
    }
    let repeated = readiness.log.as_ref().and_then(repeated_error);
    let blocker = repeated.as_ref().map(|error| error.blocker);
    let is_etcd_at_fault = !etcd.is_empty() || log_blames_etcd(readiness, blocker);

    let root_cause_checks = if etcd.is_empty() { &hooks } else { &etcd };
    let since = root_cause_checks.iter().filter_map(|(_, check)| check.since).min();
    let duration = since.map(|since| format!(" for {} s", now.duration_since(since).as_secs())).unwrap_or_default();
    let hook_names = list(hooks.iter().map(|(name, _)| name));
    let summary = if !is_etcd_at_fault {
        format!("The API server's start has been held up{duration} by {hook_names}.")
    } else if hooks.is_empty() {
        format!("etcd has not answered the API server{duration}.")
    } else {
        format!("etcd has not answered{duration}, and the API server's start waits in {hook_names}.")
    };
    let cause = if is_etcd_at_fault { &ETCD_SLOW } else { &APISERVER_STARTUP_STALL };

    let mut finding = Finding::new(cause, apiserver_ref(), summary);
    if let Some(since) = since {
        let grace = if hooks.is_empty() { ETCD_ELECTION_GRACE } else { APISERVER_STARTUP_GRACE };
        finding.grace_ends_at = since.saturating_add(grace).unwrap_or(Timestamp::MIN);
    }
    if is_etcd_at_fault && etcd.is_empty() {
        finding.confidence = Confidence::Likely;
    }
    if let Some(RepeatedError { times, last_line, .. }) = repeated {
        finding.chain.push(log_link(last_line, format!("Logged {}: {}", count(times, "time"), last_line.text())));
    }
    for (_, check) in etcd.iter().chain(&hooks) {
        finding.chain.push(check.link.clone());
    }
    if !is_etcd_at_fault && let Some(log) = &readiness.log {
        finding.advice = advice(log, blocker).into();
    }
    Some(finding)
}

/// The advice for a stalled start, given what the log shows.
fn advice(log: &ApiserverLog, blocker: Option<Blocker>) -> String {
    match blocker {
        Some(Blocker::StaleCache) => {
            "A consistent list is waiting for the watch cache, which etcd does not bring up to date. Start the API \
            server with --feature-gates=ConsistentListFromCache=false, or use newer Kubernetes and etcd releases; see \
            https://github.com/kubernetes/kubernetes/issues/123674."
                .into()
        }
        Some(Blocker::Admission) => {
            "The hook writes before the admission plugins' informers have synced. Find which informers the \
            informer-sync check names, and why they cannot list."
                .into()
        }
        Some(Blocker::List) => {
            "An informer cannot list its objects. The logged error names the kind; an object in etcd that cannot be \
            decoded or decrypted is a common reason."
                .into()
        }
        Some(Blocker::Etcd) => {
            "etcd answers now, but was failing earlier in the start. Restart the API server once etcd is steady.".into()
        }
        None if log.includes_server_startup => {
            "If no error above says what the hook waits for, start the API server with -v=3, which logs each of its \
            own requests, and look for one that repeats or fails."
                .into()
        }
        None => format!(
            "The evidence of what blocks the hook is missing: the log has {} and not the server's start. Keep the whole log, with -v=3.",
            count(log.lines.try_into().unwrap_or_default(), "line")
        ),
    }
}

/// Finds controllers that exited because they could not renew their leader election lease.
fn lost_leases(scope: &Scope<'_>) -> Vec<Finding> {
    findings_by_workload(scope, |key, pod, crash| {
        if crash.out_of_memory {
            return None;
        }
        let error = crash.lost_lease.as_ref().filter(|error| !error.contains(QUOTA_EXCEEDED))?;
        let mut finding = Finding::new(
            &ETCD_SLOW,
            pod.workload.clone(),
            format!("{} could not renew its lease in time, and exited.", pod.workload),
        );
        if !error.contains("etcd") {
            finding.confidence = Confidence::Likely;
        }
        let crashed = scope.facts.to_deflake_time(crash.time);
        if let Some(nodes_changed) = scope.facts.nodes_changed
            && crashed.duration_since(nodes_changed).abs() < NODE_REPLACEMENT_WINDOW
        {
            finding.grace_period = LEASE_RECOVERY_GRACE;
        }
        finding.chain.push(Link::new(
            crash.time,
            key.pod_ref(),
            format!("Container {} of Pod {key} exits: {error}", crash.container),
        ));
        Some(finding)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::{ClusterUpdate, WatchEvent};
    use crate::testing::{Scene, node, pod_crashed, time};
    use serde_json::{Value, json};

    const HOOK: &str = "poststarthook/start-kubernetes-service-cidr-controller";

    fn failing_at(scene: &mut Scene, seconds: i64, checks: &[&str]) -> Option<Finding> {
        let checks = checks.iter().map(|name| ((*name).into(), "not finished".into())).collect();
        check_readiness(&scene.at(seconds).observe(ClusterUpdate::Readiness(checks)).scope()).pop()
    }

    fn from_lines(lines: &[String]) -> Finding {
        let mut scene = Scene::new();
        let mut log = ApiserverLog::new("apiserver.log");
        for line in lines.iter().flat_map(|line| line.lines()) {
            log.read_line(log.lines + 1, line);
        }
        scene.world.clusters.get_mut(&scene.id).unwrap().readiness.log = Some(log);
        check_readiness(&scene.scope()).pop().unwrap()
    }

    fn report(check: &str) -> String {
        format!("I0102 03:04:05.678901 1 healthz.go:261] {check} check failed: readyz\n[-]{check} failed: not finished")
    }

    #[test]
    fn the_grace_is_for_each_hook_so_a_start_that_makes_progress_is_quiet() {
        let mut scene = Scene::new();
        failing_at(&mut scene, 0, &["poststarthook/a"]);
        assert_eq!(failing_at(&mut scene, 20, &[HOOK]).unwrap().grace_ends_at, time(50));
        assert_eq!(
            failing_at(&mut scene, 55, &[HOOK]).unwrap().summary,
            format!("The API server's start has been held up for 35 s by {HOOK}.")
        );
        assert!(
            failing_at(&mut scene, 56, &[]).is_none() && failing_at(&mut scene, 57, &["etcd", "shutdown"]).is_none()
        );
    }

    #[test]
    fn hooks_that_wait_for_etcd_are_etcds_fault() {
        let finding = failing_at(&mut Scene::new(), 0, &[HOOK, "etcd"]).unwrap();
        assert_eq!((&*finding.cause, finding.chain.len(), finding.grace_ends_at), ("EtcdSlow", 2, time(30)));
        assert_eq!(failing_at(&mut Scene::new(), 0, &["etcd-readiness"]).unwrap().grace_ends_at, time(60));
    }

    #[test]
    fn ten_lines_name_the_hook_and_say_what_is_missing() {
        let finding = from_lines(&vec![report(HOOK); 5]);
        assert!(
            finding.summary.contains(HOOK)
                && finding.advice.contains("the log has 10 lines and not the server's start")
        );
        assert_eq!(finding.chain[0].log.as_ref().unwrap().line, 10);
    }

    #[test]
    fn only_a_repeated_error_is_the_blocker_and_only_the_last_report_counts() {
        let with = |error: &str, times| {
            from_lines(&[vec![report("poststarthook/early")], vec![error.into(); times], vec![report(HOOK)]].concat())
        };
        let stale = "Timeout: Too large resource version: 203, current: 1";
        assert!(with(stale, 3).advice.contains("ConsistentListFromCache=false"));
        assert!(
            !with(stale, 1).advice.contains("ConsistentListFromCache") && !with(stale, 1).summary.contains("early")
        );
        assert_eq!(with("etcdserver: request timed out", 3).cause, "EtcdSlow");
    }

    #[test]
    fn a_fatal_hook_is_named() {
        let finding = from_lines(&[
            r#"F0102 03:04:05.678901 1 hooks.go:203] PostStartHook "rbac/bootstrap-roles" failed: timed out"#.into(),
        ]);
        assert_eq!(finding.chain[0].message, "Hook poststarthook/rbac/bootstrap-roles ends the process: timed out");
    }

    fn behind_webhook(pod: &Value) -> Scene {
        let mut scene = Scene::new();
        scene.observe(ClusterUpdate::Nodes(WatchEvent::Synced)).at(100).pod(pod).webhook("web", false);
        scene
    }

    #[test]
    fn a_lost_lease_is_recognised_in_each_message_and_is_confirmed_only_by_etcd() {
        for (log, expected) in [
            (json!("main.go:1] \"Problem running manager\" err=\"leader election lost\""), Some(Confidence::Likely)),
            (json!("controllermanager.go:1] \"leaderelection lost\""), Some(Confidence::Likely)),
            (
                json!(
                    "Failed to update lock: etcdserver: request timed out\nfailed to renew lease a/b: timed out\nleader election lost"
                ),
                Some(Confidence::Confirmed),
            ),
            (json!("attempting to acquire leader lease a/b\npanic: nil map"), None),
        ] {
            let found = lost_leases(&behind_webhook(&pod_crashed("web", "Error", log.as_str().unwrap(), 100)).scope());
            assert_eq!(found.first().map(|finding| finding.confidence), expected, "{log}");
        }
    }

    #[test]
    fn a_lease_lost_while_nodes_are_replaced_gets_time_to_recover() {
        let mut scene = behind_webhook(&pod_crashed("web", "Error", "leader election lost", 100));
        assert_eq!(lost_leases(&scene.scope())[0].grace_period, SignedDuration::ZERO);
        assert_eq!(lost_leases(&scene.node(&node("new", &[])).scope())[0].grace_period, LEASE_RECOVERY_GRACE);
    }
}
