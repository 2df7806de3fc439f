//! The `ControllerPanic` cause and its log patterns: a reconciler or a webhook that panics.

use crate::api::Origin;
use crate::rules::{Cause, EffectKind, LogPattern, Rule};

pub(super) static RULE: Rule = Rule { causes: &[&CONTROLLER_PANIC], patterns: PATTERNS, ..Rule::EMPTY };

pub(crate) static CONTROLLER_PANIC: Cause = Cause {
    name: "ControllerPanic",
    origin: Some(Origin::Product),
    meaning: "A controller or a webhook panicked.",
    evidence: "A reconciler or a webhook logged \"Observed a panic\" or returned a recovered panic as its error, or \
               the e2e framework found a provider's panic counter above 0. A panic of the test itself, or of \
               kube-apiserver's timeout handler, does not count.",
    action: "None.",
    advice: "Search the controller's log for \"Observed a panic\". In the stack trace that follows, the first frame \
             below panic() that is not in Go's runtime shows where it happened. Report the bug with that trace and \
             the object that the line names. controller-runtime usually recovers, so the Pod may not have restarted.",
    references: &[("https://github.com/kubernetes-sigs/controller-runtime/pull/2905", &[])],
    effects: &[
        EffectKind::MachineNotStarted,
        EffectKind::NodeNotJoined,
        EffectKind::RolloutStuck,
        EffectKind::DeletionBlocked,
        EffectKind::WebhookRefused,
        EffectKind::PodNotReady,
        EffectKind::Unsettled,
    ],
};

/// kube-apiserver panics on purpose to end a request that has timed out, and Ginkgo does so to end a failed test.
const DELIBERATE_PANIC: &str = concat!(
    r"killing connection/stream|abort Handler|GinkgoError|Your Test Panicked|Your test failed|FailurePanic",
    r"|ginkgowrapper",
);

/// A line matches a pattern if it contains one of the listed strings, matches any `only_if`, and does not match any
/// `unless`.
static PATTERNS: &[LogPattern] = &[
    // Every program that uses Kubernetes' libraries logs this text, including the kubelet and the test itself. The
    // wording or the keys that controller-runtime adds show that a reconciler or a webhook logged it.
    LogPattern::proves(&CONTROLLER_PANIC, &["Observed a panic"], "A controller panicked")
        .only_if(r#"panic in reconciler|\b(controller|reconcileID)"?[=:] ?""#)
        .unless(DELIBERATE_PANIC),
    LogPattern::proves(&CONTROLLER_PANIC, &["Observed a panic"], "A webhook panicked")
        .only_if(r#"panic in webhook|\bwebhookKind"?[=:]|\b(admission|conversion-webhook)["/ :]"#)
        .unless(DELIBERATE_PANIC),
    // controller-runtime turns a recovered panic into an error. go test prints the same text for a test's own panic,
    // but at the start of a line.
    LogPattern::proves(&CONTROLLER_PANIC, &["[recovered]"], "A controller panicked")
        .only_if(r#"Reconciler error.*\b(err|error)"?[=:] ?"panic: "#)
        .unless(DELIBERATE_PANIC),
    LogPattern::proves(
        &CONTROLLER_PANIC,
        &["denied the request: panic: "],
        "A webhook panicked, and so denied a request",
    ),
    // This is all that controller-runtime tells the API server about a panic in a conversion.
    LogPattern::implies(
        &CONTROLLER_PANIC,
        &["internal error occurred during conversion"],
        "A conversion webhook panicked",
    )
    .only_if(r"conversion webhook for"),
    // From Cluster API's test/framework, which reads each provider's metrics.
    LogPattern::proves(
        &CONTROLLER_PANIC,
        &["panics occurred in"],
        "A provider's metrics show that a controller or a webhook panicked",
    )
    .only_if(r#"panics occurred in (Pod \S|"\S+" controller|(conversion )?webhooks)"#),
    // These lines do not say which program logged them.
    LogPattern::hints(
        &CONTROLLER_PANIC,
        &["Observed a panic", "http: panic serving", "http2: panic serving"],
        "A program panicked",
    )
    .unless(DELIBERATE_PANIC),
];
