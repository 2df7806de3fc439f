//! Log patterns for failed calls to admission and conversion webhooks, and for API servers that do not finish starting.

use super::apiserver::APISERVER_STARTUP_STALL;
use super::symptoms::NON_FATAL_MESSAGE;
use super::webhook_down::WEBHOOK_NOT_SERVING;
use super::webhook_trust::WEBHOOK_CERT_MISMATCH;
use crate::rules::{EffectKind, LogPattern, Rule};

pub(super) static RULE: Rule = Rule { patterns: PATTERNS, ..Rule::EMPTY };

/// The start of kube-apiserver's error for a failed webhook call. The Services' host names match lines whose start was cut off.
const WEBHOOK_CALL_FAILED: &[&str] = &[
    "failed calling webhook",
    "failed calling admission webhook",
    "failed to call webhook",
    "conversion webhook for",
    "webhook-service.",
    "cert-manager-webhook.",
];
/// A certificate for another name is left out. No race causes that, and no retry cures it.
const X509_ERROR: &str = "x509: certificate signed by unknown authority";
const CONNECTION_ERROR: &str = "connection refused|connection reset|no endpoints available|no route to host|i/o timeout|\
                                deadline exceeded|Client.Timeout|handshake timeout|: EOF|service \"[^\"]+\" not found";
const WEBHOOK_POD_ADVICE: &str = "Read the webhook Pod's status and its previous log: look for a missing image, an OOM \
                                  kill, a lost leader election or a lost Node. If the Pod has only just started, run \
                                  `deflake wait webhooks`.";

const ACQUIRING_LEASE: &str = "(?i)attempting to acquire|successfully acquired";
const CONVERSION_SETUP_FAILED: &[&str] = &["Internal error occurred: error resolving resource"];
const POST_START_HOOK_PENDING: &[&str] = &["[-]poststarthook/", "[-]informer-sync failed"];

/// A line matches a pattern if it contains one of the listed strings, matches any `only_if`, and does not match any `unless`. `normal_for`
/// is how many seconds a healthy run can keep logging the message. `NON_FATAL_MESSAGE` matches the messages of a program that keeps
/// running, such as a controller.
static PATTERNS: &[LogPattern] = &[
    LogPattern::proves(
        &WEBHOOK_CERT_MISMATCH,
        WEBHOOK_CALL_FAILED,
        "clusterctl gave up on a webhook that the API server does not trust",
    )
    .only_if(r"action failed after \d+ attempts.*webhook.*x509: certificate signed by unknown authority"),
    LogPattern::implies(
        &WEBHOOK_CERT_MISMATCH,
        WEBHOOK_CALL_FAILED,
        "The API server does not trust a webhook's certificate",
    )
    .only_if(X509_ERROR)
    .unless(NON_FATAL_MESSAGE),
    LogPattern::implies(
        &WEBHOOK_CERT_MISMATCH,
        WEBHOOK_CALL_FAILED,
        "The API server keeps rejecting a webhook's certificate",
    )
    .only_if(X509_ERROR)
    .unless(r"failing open")
    .normal_for(180),
    // From client-go, when caBundle holds a placeholder.
    LogPattern::implies(
        &WEBHOOK_CERT_MISMATCH,
        &["unable to parse bytes as PEM block"],
        "A webhook's caBundle holds no certificate",
    )
    .only_if(r"(?i)webhook|caBundle")
    .normal_for(180),
    // From apiextensions-apiserver.
    LogPattern::implies(
        &WEBHOOK_CERT_MISMATCH,
        CONVERSION_SETUP_FAILED,
        "The API server cannot set up a CRD's conversion, as happens when its caBundle holds no certificate",
    )
    .unless(NON_FATAL_MESSAGE),
    LogPattern::hints(
        &WEBHOOK_CERT_MISMATCH,
        &["remote error: tls: bad certificate"],
        "A client rejects the server's TLS certificate",
    )
    .only_if(r"http: TLS handshake error")
    .normal_for(180),
    // A new cainjector Pod injects no CA until the previous Pod's leader election lease has expired.
    LogPattern::hints(
        &WEBHOOK_CERT_MISMATCH,
        &["cainjector-leader-election"],
        "cainjector waits for its leader election lease",
    )
    .only_if(ACQUIRING_LEASE)
    .normal_for(60),
    LogPattern::hints(&WEBHOOK_NOT_SERVING, WEBHOOK_CALL_FAILED, "Nothing listens behind a webhook's Service")
        .only_if(r"connection refused|no endpoints available")
        .normal_for(180),
    // A webhook that crashes or is being replaced drops its connections too.
    LogPattern::hints(&WEBHOOK_NOT_SERVING, WEBHOOK_CALL_FAILED, "A webhook closed the connection without an answer")
        .only_if(r"connection reset|: EOF")
        .normal_for(180),
    // From controller-runtime.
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
    // From kube-apiserver.
    LogPattern::proves(
        &APISERVER_STARTUP_STALL,
        &["PostStartHook "],
        "A post-start hook failed, so the API server exited",
    )
    .only_if(r#"PostStartHook "[\w./-]+" failed: "#)
    .unless(r"etcd|context canceled"),
    LogPattern::implies(
        &APISERVER_STARTUP_STALL,
        &["not yet ready to handle request"],
        "The hook that repairs Service addresses wrote before admission was ready",
    )
    .only_if(r"ipaddresses\.networking\.k8s\.io"),
    // Below -v=2, kube-apiserver does not log its failing health checks, only the errors that block them.
    LogPattern::implies(
        &APISERVER_STARTUP_STALL,
        &["unexpected ListAndWatch error"],
        "The API server cannot fill the cache of a built-in kind, which its post-start hooks wait for",
    )
    .only_if(r"cacher \(\w+(\.\w+\.k8s\.io)?\)")
    .unless(r"etcdserver|rpc error|context |webhook|Too large")
    .normal_for(25),
    LogPattern::hints(
        &APISERVER_STARTUP_STALL,
        &["Too large resource version"],
        "A list request is waiting for the watch cache",
    )
    .normal_for(30),
    LogPattern::hints(&APISERVER_STARTUP_STALL, POST_START_HOOK_PENDING, "A post-start hook has not finished")
        .normal_for(60),
    LogPattern::symptom(
        &[EffectKind::WebhookRefused],
        WEBHOOK_CALL_FAILED,
        "A webhook does not answer",
        WEBHOOK_POD_ADVICE,
    )
    .only_if(CONNECTION_ERROR)
    .unless(NON_FATAL_MESSAGE),
    LogPattern::symptom(
        &[EffectKind::WebhookRefused],
        WEBHOOK_CALL_FAILED,
        "A webhook keeps failing to answer",
        WEBHOOK_POD_ADVICE,
    )
    .only_if(CONNECTION_ERROR)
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
        "Read the end of the error. For an x509 error, check the webhook's certificate. For a refused connection or a \
         timeout, check the webhook's Pod.",
    )
    .only_if(r"(?i)failed")
    .unless(CONNECTION_ERROR)
    .normal_for(180),
    LogPattern::symptom(
        &[EffectKind::WebhookUntrusted],
        CONVERSION_SETUP_FAILED,
        "The API server cannot serve a custom resource",
        "Compare the caBundle under the CRD's spec.conversion with ca.crt in the webhook's Secret.",
    )
    .normal_for(180),
    LogPattern::symptom(
        &[EffectKind::WebhookUntrusted],
        &["cainjector-leader-election"],
        "cainjector injects no CA while it waits for its leader election lease",
        "Check whether cainjector acquired its lease before the failure, and compare each caBundle with ca.crt in its \
         Secret.",
    )
    .only_if(ACQUIRING_LEASE)
    .normal_for(120),
    LogPattern::symptom(
        &[EffectKind::ApiserverDown],
        POST_START_HOOK_PENDING,
        "An API server has not finished starting",
        "Read the API server's log from its first line, or pass it to `deflake wait apiserver --log`.",
    )
    .normal_for(60),
    LogPattern::symptom(
        &[EffectKind::ApiserverDown],
        &["PostStartHook "],
        "The API server exited because a post-start hook failed",
        "Read etcd's log for the same minute, and the API server's log from its first line.",
    )
    .only_if(r#"PostStartHook "[\w./-]+" failed: "#)
    .unless(r"context canceled"),
];
