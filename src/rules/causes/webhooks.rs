//! Calls to admission and conversion webhooks that fail, and API servers that do not finish starting.

use super::apiserver::APISERVER_STARTUP_STALL;
use super::symptoms::ROUTINE;
use super::webhook_down::WEBHOOK_NOT_SERVING;
use super::webhook_trust::WEBHOOK_CERT_MISMATCH;
use crate::rules::EffectKind;
use crate::rules::{LogPattern, Rule};

pub(super) static RULE: Rule = Rule { patterns: PATTERNS, ..Rule::EMPTY };

/// How kube-apiserver begins the error. The Service's host name is there for a line that has lost its start.
const CALL: &[&str] = &[
    "failed calling webhook",
    "failed calling admission webhook",
    "failed to call webhook",
    "conversion webhook for",
    "webhook-service.",
    "cert-manager-webhook.",
];
const UNTRUSTED: &str = "x509: certificate (signed by unknown authority|is valid for|is not valid for any)";
const UNANSWERED: &str = "connection refused|connection reset|no endpoints available|no route to host|i/o timeout|\
                          deadline exceeded|Client.Timeout|handshake timeout|: EOF|service \"[^\"]+\" not found";
const FIND_POD: &str = "Read the webhook Pod's status and its previous log: they show a missing image, a kill for \
                        memory, a lost lease or a lost Node. If it is just new, run `deflake wait webhooks`.";

const LEASE_WAIT: &str = "(?i)attempting to acquire|successfully acquired";
const NO_CONVERTER: &[&str] = &["Internal error occurred: error resolving resource"];
const HOOK_PENDING: &[&str] = &["[-]poststarthook/", "[-]informer-sync failed"];

static PATTERNS: &[LogPattern] = &[
    LogPattern::proves(
        &WEBHOOK_CERT_MISMATCH,
        CALL,
        "clusterctl gave up on a webhook that the API server does not trust",
    )
    .with(r"action failed after \d+ attempts.*webhook.*x509: certificate signed by unknown authority"),
    LogPattern::implies(&WEBHOOK_CERT_MISMATCH, CALL, "The API server does not trust a webhook's certificate")
        .with(UNTRUSTED)
        .unless(ROUTINE),
    LogPattern::implies(&WEBHOOK_CERT_MISMATCH, CALL, "The API server keeps rejecting a webhook's certificate")
        .with(UNTRUSTED)
        .unless(r"failing open")
        .normal_for(180),
    // client-go, on a placeholder in caBundle
    LogPattern::implies(
        &WEBHOOK_CERT_MISMATCH,
        &["unable to parse bytes as PEM block"],
        "A webhook's caBundle holds no certificate",
    )
    .with(r"(?i)webhook|caBundle")
    .normal_for(180),
    // apiextensions-apiserver
    LogPattern::implies(
        &WEBHOOK_CERT_MISMATCH,
        NO_CONVERTER,
        "The API server cannot set up a CRD's conversion, as happens when its caBundle holds no certificate",
    )
    .unless(ROUTINE),
    LogPattern::hints(
        &WEBHOOK_CERT_MISMATCH,
        &["remote error: tls: bad certificate"],
        "A client rejects this certificate",
    )
    .with(r"http: TLS handshake error")
    .normal_for(180),
    // A new cainjector injects nothing until the old one's lease has run out.
    LogPattern::hints(&WEBHOOK_CERT_MISMATCH, &["cainjector-leader-election"], "cainjector waits for its lease")
        .with(LEASE_WAIT)
        .normal_for(60),
    LogPattern::hints(&WEBHOOK_NOT_SERVING, CALL, "Nothing listens behind a webhook's Service")
        .with(r"connection refused|no endpoints available")
        .normal_for(180),
    // controller-runtime
    LogPattern::hints(
        &WEBHOOK_NOT_SERVING,
        &[
            "webhook server has not been started yet",
            "webhook server is not reachable",
            "serving-certs/tls.crt: no such",
        ],
        "A webhook server has not started",
    )
    .normal_for(120),
    // kube-apiserver
    LogPattern::proves(
        &APISERVER_STARTUP_STALL,
        &["PostStartHook "],
        "A post-start hook failed and ended the API server",
    )
    .with(r#"PostStartHook "[\w./-]+" failed: "#)
    .unless(r"etcd|context canceled"),
    LogPattern::implies(
        &APISERVER_STARTUP_STALL,
        &["not yet ready to handle request"],
        "The hook that repairs Service addresses wrote before admission was ready",
    )
    .with(r"ipaddresses\.networking\.k8s\.io"),
    // Below -v=2 it does not log its failing checks, only what holds them up.
    LogPattern::implies(
        &APISERVER_STARTUP_STALL,
        &["unexpected ListAndWatch error"],
        "The API server cannot fill the cache of a built-in kind, which its post-start hooks wait for",
    )
    .with(r"cacher \(\w+(\.\w+\.k8s\.io)?\)")
    .unless(r"etcdserver|rpc error|context |webhook|Too large")
    .normal_for(25),
    LogPattern::hints(&APISERVER_STARTUP_STALL, &["Too large resource version"], "A list waits for the watch cache")
        .normal_for(30),
    LogPattern::hints(&APISERVER_STARTUP_STALL, HOOK_PENDING, "A post-start hook has not finished").normal_for(60),
    LogPattern::symptom(&[EffectKind::WebhookRefused], CALL, "A webhook does not answer", FIND_POD)
        .with(UNANSWERED)
        .unless(ROUTINE),
    LogPattern::symptom(&[EffectKind::WebhookRefused], CALL, "A webhook keeps failing to answer", FIND_POD)
        .with(UNANSWERED)
        .normal_for(180),
    LogPattern::symptom(
        &[EffectKind::WebhookRefused, EffectKind::WebhookUntrusted],
        &[
            "failed calling webhook",
            "failed calling admission webhook",
            "failed to call webhook",
            "conversion webhook for",
        ],
        "A call to a webhook failed",
        "Find the end of the error: x509 points to the certificate, and a refusal or a timeout to the webhook's Pod.",
    )
    .with(r"(?i)failed")
    .unless(UNANSWERED)
    .normal_for(180),
    LogPattern::symptom(
        &[EffectKind::WebhookUntrusted],
        NO_CONVERTER,
        "The API server cannot serve a custom resource",
        "Compare the caBundle under the CRD's spec.conversion with ca.crt in the webhook's Secret.",
    )
    .normal_for(180),
    LogPattern::symptom(
        &[EffectKind::WebhookUntrusted],
        &["cainjector-leader-election"],
        "cainjector injects no CA while it waits for its lease",
        "Compare the time at which it got the lease with that of the failure, and each caBundle with its Secret.",
    )
    .with(LEASE_WAIT)
    .normal_for(120),
    LogPattern::symptom(
        &[EffectKind::ApiserverDown],
        HOOK_PENDING,
        "An API server has not finished starting",
        "Read the API server's log from its first line, or pass it to `deflake wait apiserver --log`.",
    )
    .normal_for(60),
    LogPattern::symptom(
        &[EffectKind::ApiserverDown],
        &["PostStartHook "],
        "A post-start hook ended the API server",
        "Read etcd's log for the same minute, and the API server's log from its first line.",
    )
    .with(r#"PostStartHook "[\w./-]+" failed: "#)
    .unless(r"context canceled"),
];
