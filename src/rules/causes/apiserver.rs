//! An API server that does not become ready, and the etcd that is often why.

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
    meaning: "One of an API server's post-start hooks does not finish, or is fatal.",
    evidence: "The same hook or informer check has failed /readyz for 30 s while etcd is well, or is failing when `deflake wait apiserver` \
               times out. A log, given with --log, can show what blocks it.",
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
               container exited over a lost lease, which is Likely unless it names etcd; while Nodes come and go, its Pod must stay \
               down for 2 min. \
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

/// A normal start takes up to 20 s, and an etcd leader change up to a minute.
pub(crate) const STARTING: SignedDuration = SignedDuration::from_secs(30);
const ELECTING: SignedDuration = SignedDuration::from_secs(60);
/// Controllers lose their leases as a matter of course for this long around the replacement of a control plane node.
const NODE_REPLACEMENT: SignedDuration = SignedDuration::from_mins(5);
const RECOVERY: SignedDuration = SignedDuration::from_mins(2);
/// Every start logs a few failed lists and refused writes.
const REPEATED: usize = 3;

pub(crate) fn apiserver_ref() -> ObjectRef {
    ObjectRef::new("", "APIServer", "", "kube-apiserver")
}

fn from_log(line: &LogLine, message: String) -> Link {
    Link { message, log: Some(line.place.clone()), ..Link::default() }
}

/// Each failing check, since when if that is known, and the link that shows it. The server's own answer outranks its log.
fn failing(readiness: &Readiness) -> BTreeMap<&str, (Option<Timestamp>, Link)> {
    let mut checks = BTreeMap::new();
    let log = readiness.log.as_ref();
    for (name, line) in log.into_iter().flat_map(|log| &log.failing).filter(|_| readiness.failing.is_empty()) {
        checks.insert(name.as_str(), (None, from_log(line, format!("Check {name} fails: {}", line.text))));
    }
    for (name, check) in &readiness.failing {
        checks.insert(
            name,
            (
                Some(check.since),
                Link::new(check.since, apiserver_ref(), format!("Check {name} fails: {}", check.reason)),
            ),
        );
    }
    if let Some((name, line)) = log.and_then(|log| log.fatal.as_ref()) {
        checks.insert(name, (None, from_log(line, format!("Hook {name} ends the process: {}", line.text))));
    }
    checks
}

/// Needs no watch, because none works while the server is in this state.
fn check_readiness(scope: &Scope<'_>) -> Vec<Finding> {
    unready_apiserver(&scope.facts.readiness, scope.now).into_iter().collect()
}

/// Why an API server is not ready, from its failing checks, its log, or both.
pub(crate) fn unready_apiserver(readiness: &Readiness, now: Timestamp) -> Option<Finding> {
    let checks = failing(readiness);
    let named = |wanted: fn(&str) -> bool| checks.iter().filter(|(name, _)| wanted(name)).collect::<Vec<_>>();
    let (etcd, hooks) = (
        named(|name| name.starts_with("etcd")),
        named(|name| name.starts_with("poststarthook/") || name == "informer-sync"),
    );
    if checks.contains_key("shutdown") || (etcd.is_empty() && hooks.is_empty()) {
        return None;
    }
    let blocker = readiness.log.as_ref().and_then(|log| log.blockers.iter().find(|(_, (seen, _))| *seen >= REPEATED));
    // A server that has just passed its own etcd check is not waiting for etcd, whatever it logged before.
    let fatal = readiness.log.as_ref().and_then(|log| log.fatal.as_ref());
    let logs_etcd = fatal.is_some_and(|(_, line)| line.text.contains("etcd"))
        || (readiness.failing.is_empty() && matches!(blocker, Some((Blocker::Etcd, _))));

    let culprits = if etcd.is_empty() { &hooks } else { &etcd };
    let since = culprits.iter().filter_map(|(_, (since, _))| *since).min();
    let lasting = since.map(|since| format!(" for {} s", now.duration_since(since).as_secs())).unwrap_or_default();
    let hook_names = list(hooks.iter().map(|(name, _)| name));
    let (cause, summary) = match (etcd.is_empty() && !logs_etcd, hooks.is_empty()) {
        (true, _) => {
            (&APISERVER_STARTUP_STALL, format!("The API server's start has been held up{lasting} by {hook_names}."))
        }
        (false, false) => {
            (&ETCD_SLOW, format!("etcd has not answered{lasting}, and the API server's start waits in {hook_names}."))
        }
        (false, true) => (&ETCD_SLOW, format!("etcd has not answered the API server{lasting}.")),
    };
    let mut finding = Finding::new(cause, apiserver_ref(), summary);
    finding.publish_after = since
        .and_then(|since| since.saturating_add(if hooks.is_empty() { ELECTING } else { STARTING }).ok())
        .unwrap_or(Timestamp::MIN);
    if logs_etcd && etcd.is_empty() {
        finding.confidence = Confidence::Likely;
    }
    finding.chain.extend(
        blocker.map(|(_, (seen, line))| from_log(line, format!("Logged {}: {}", count(*seen, "time"), line.text))),
    );
    finding.chain.extend(etcd.iter().chain(&hooks).map(|(_, (_, link))| link.clone()));
    if let Some(log) = &readiness.log
        && cause.name == APISERVER_STARTUP_STALL.name
    {
        finding.advice = advice(log, blocker.map(|(blocker, _)| *blocker)).into();
    }
    Some(finding)
}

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
        None if log.has_start => {
            "Nothing in the log shows what the hook waits for. Start the API server with -v=3, which logs each of its \
            own requests, and look for one that repeats or fails."
                .into()
        }
        None => format!(
            "The evidence of what blocks the hook is missing: the log has {} and not the server's start. Keep the whole log, with -v=3.",
            count(log.lines.try_into().unwrap_or_default(), "line")
        ),
    }
}

fn lost_leases(scope: &Scope<'_>) -> Vec<Finding> {
    findings_by_workload(scope, |key, pod, crash| {
        let words = crash.lost_lease.as_ref().filter(|_| !crash.out_of_memory)?;
        let mut finding = Finding::new(
            &ETCD_SLOW,
            pod.workload.clone(),
            format!("{} could not renew its lease in time, and exited.", pod.workload),
        );
        if !words.contains("etcd") {
            finding.confidence = Confidence::Likely;
        }
        if scope.facts.nodes_changed.is_some_and(|changed| {
            scope.facts.on_our_clock(crash.time).duration_since(changed).abs() < NODE_REPLACEMENT
        }) {
            finding.min_duration = RECOVERY;
        }
        finding.chain.push(Link::new(
            crash.time,
            key.pod_ref(),
            format!("Container {} of Pod {key} exits: {words}", crash.container),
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
        let (mut scene, mut log) = (Scene::new(), ApiserverLog::new("apiserver.log"));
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
        assert_eq!(failing_at(&mut scene, 20, &[HOOK]).unwrap().publish_after, time(50));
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
        assert_eq!((&*finding.cause, finding.chain.len(), finding.publish_after), ("EtcdSlow", 2, time(30)));
        assert_eq!(failing_at(&mut Scene::new(), 0, &["etcd-readiness"]).unwrap().publish_after, time(60));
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
    fn a_lost_lease_is_read_in_each_wording_and_is_confirmed_only_by_etcd() {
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
        assert_eq!(lost_leases(&scene.scope())[0].min_duration, SignedDuration::ZERO);
        assert_eq!(lost_leases(&scene.node(&node("new", &[])).scope())[0].min_duration, RECOVERY);
    }
}
