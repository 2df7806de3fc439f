//! Causes and log patterns for a CI job that fails outside its tests: it cannot start them, it runs out of time, it loses
//! its machine, or they leave containers running.

use crate::api::Origin;
use crate::rules::{Cause, EffectKind, LogPattern, Rule};

pub(super) static RULE: Rule = Rule {
    causes: &[&JOB_SETUP_FAILED, &JOB_TIMED_OUT, &RUNNER_LOST, &CONTAINERS_LEFT_RUNNING],
    patterns: PATTERNS,
    // In an Event or a condition, these errors come from a node or a Pod, and not from the job.
    only_in_test_output: &[&JOB_SETUP_FAILED, &JOB_TIMED_OUT, &RUNNER_LOST],
    ..Rule::EMPTY
};

static JOB_SETUP_FAILED: Cause = Cause {
    name: "JobSetupFailed",
    origin: Some(Origin::Test),
    meaning: "The job failed before it could run its tests.",
    evidence: "The job's output shows a Go compile error, a missing command, a Go module that cannot be resolved, a \
               missing make rule, or a file that is missing from the suite's local clusterctl repository. A module \
               proxy that fails or cannot be reached is RegistryUnreachable instead.",
    action: "None.",
    advice: "Fix the error that is quoted, because the job will fail in the same way if it runs again. If the change \
             under test does not touch that code, check whether the base branch or the job's image has changed.",
    references: &[("https://github.com/kubernetes/kubernetes/issues/115361", &[])],
    // No kind stands for a job. This is the nearest, because the job lacks something that it needs in order to start.
    effects: &[EffectKind::DownloadFailed],
};

static JOB_TIMED_OUT: Cause = Cause {
    name: "JobTimedOut",
    origin: Some(Origin::Test),
    meaning: "The job or the test suite ran out of time, and was stopped.",
    evidence: "Prow, GitHub Actions, go test or Ginkgo said that the time limit of the job, the step or the whole \
               suite was reached. The timeout of one spec or of one Eventually does not count.",
    action: "None.",
    advice: "Read the output just before the timeout to see what was still running. If one step took most of the \
             time, find out what it was waiting for. Otherwise raise the limit, or split the suite. Keep Ginkgo's \
             --timeout below the job's limit, so that the suite has time to write its report and artifacts.",
    references: &[("https://onsi.github.io/ginkgo/#interrupting-aborting-and-timing-out-suites", &[])],
    // No kind stands for a job. This is the nearest, because an operation did not finish.
    effects: &[EffectKind::RolloutStuck],
};

static RUNNER_LOST: Cause = Cause {
    name: "RunnerLost",
    origin: Some(Origin::Environment),
    meaning: "The machine that ran the job was shut down, or lost touch with the CI system.",
    evidence: "GitHub Actions said that the runner received a shutdown signal, or lost communication with the server.",
    action: "None.",
    advice: "Run the job again. If it keeps happening at the same step, check whether the job uses up the runner's memory.",
    references: &[],
    // No kind stands for a job. This is the nearest, because an operation did not finish.
    effects: &[EffectKind::RolloutStuck],
};

pub(crate) static CONTAINERS_LEFT_RUNNING: Cause = Cause {
    name: "ContainersLeftRunning",
    origin: Some(Origin::Test),
    meaning: "A node's or a load balancer's container was still running after the suite, and the job's script failed for it.",
    evidence: "The job's log has \"Found unexpected running containers\", followed by the output of `docker ps`.",
    action: "None.",
    advice: "Search CAPD's log for the container's name. Either the spec did not delete its Cluster, or CAPD created the \
             container while the Cluster was being moved or deleted, so that no object owned it any more.",
    references: &[("https://github.com/kubernetes-sigs/cluster-api/issues/12578", &[])],
    // No kind stands for a job. This is the nearest, because something was not deleted.
    effects: &[EffectKind::DeletionBlocked],
};

/// Parts of the Go compiler's most common errors. The position before each, such as `main.go:12:2: `, would find them
/// all, but its only fixed text, `.go:`, is on every line of a klog log too.
const GO_COMPILE_ERRORS: &[&str] = &[
    ": undefined: ",
    " undefined (",
    ": cannot use ",
    ": cannot convert ",
    ": syntax error",
    ": invalid operation",
    ": unknown field",
    ": missing return",
    ": assignment mismatch",
    ": not enough arguments",
    ": too many arguments",
    ": not enough return values",
    ": too many return values",
    "and not used",
    "but not used",
    "redeclared in this block",
    "does not implement",
    "is not in std",
    "is not in GOROOT",
];

/// A download failed on the network or on a full disk, and those have causes of their own.
const ENVIRONMENT_ERROR: &str = concat!(
    r"(?i)dial tcp|connection reset|i/o timeout|handshake timeout|GOAWAY|INTERNAL_ERROR|unexpected EOF",
    r"|: (429|50[0234]) |could not resolve host|unable to access|RPC failed|no space left|signal: killed",
);

/// A line matches a pattern if it contains one of the listed strings, matches any `only_if`, and does not match any
/// `unless`. Where a failure prints both its error and a summary, the error proves the cause and the summary only
/// implies it, so that the diagnosis quotes the error.
static PATTERNS: &[LogPattern] = &[
    LogPattern::proves(&JOB_SETUP_FAILED, GO_COMPILE_ERRORS, "The Go code does not compile").only_if(r"\.go:\d+:\d+: "),
    // From Ginkgo and go test. "[setup failed]" is left out, because it also follows a download that failed.
    LogPattern::implies(
        &JOB_SETUP_FAILED,
        &["Failed to compile ", "[build failed]"],
        "A test package could not be built",
    )
    .only_if(r"(^| )Failed to compile (\w+:|all tests)( |$)|FAIL \S+ \[build failed\]")
    .unless(ENVIRONMENT_ERROR),
    // From the go command.
    LogPattern::proves(
        &JOB_SETUP_FAILED,
        &[
            "missing go.sum entry",
            "updates to go.mod needed",
            "errors parsing go.mod",
            "no required module provides package",
            "go: inconsistent vendoring",
            "requires go >= ",
        ],
        "The go command refuses go.mod or go.sum",
    )
    .unless(r"; switching to go"),
    LogPattern::implies(
        &JOB_SETUP_FAILED,
        &["unknown revision", "no matching versions for query", ": checksum mismatch", "but does not contain package"],
        "A Go module that the job needs does not exist, or does not match go.sum",
    )
    .only_if(r"\bgo: \S+@|\bverifying \S+@|\.go:\d+:\d+: |\bmodule \S+@")
    .unless(ENVIRONMENT_ERROR),
    // From make.
    LogPattern::proves(
        &JOB_SETUP_FAILED,
        &["*** No rule to make target", "*** No targets specified", "*** missing separator"],
        "make has no rule for a target, or cannot read the Makefile",
    ),
    // Scripts often continue after a missing command, so the job must also exit with the shell's status for it, 127.
    LogPattern::proves(&JOB_SETUP_FAILED, &["command not found"], "A command that the job runs is not installed")
        .only_if(r"(?i)command not found.*(EXIT_VALUE=|\] Error |exit (code|status):? )127\b")
        .unless(r"127 \(ignored\)"),
    // From Prow's runner script, make and GitHub Actions.
    LogPattern::implies(
        &JOB_SETUP_FAILED,
        &["EXIT_VALUE=127", "] Error 127", "Process completed with exit code 127"],
        "The job exited with 127, which is the shell's status for a command that is not installed",
    )
    .unless(r"127 \(ignored\)"),
    LogPattern::hints(&JOB_SETUP_FAILED, &["command not found"], "A script ran a command that is not installed"),
    // From controller-runtime's envtest.
    LogPattern::proves(
        &JOB_SETUP_FAILED,
        &["failed to start the controlplane"],
        "envtest's etcd or kube-apiserver is not installed",
    )
    .only_if(r"fork/exec \S+ no such file or directory|executable file not found"),
    // From clusterctl. The suite builds this repository from its e2e configuration.
    LogPattern::implies(
        &JOB_SETUP_FAILED,
        &["from local release"],
        "The local clusterctl repository lacks a provider's metadata or components file",
    )
    .only_if(r#"failed to read file "[^"]*(metadata|components)\.yaml" from local release"#),
    // From Prow's entrypoint. When a newer push aborts the job, it logs "Entrypoint received interrupt" instead.
    LogPattern::proves(&JOB_TIMED_OUT, &["Process did not finish before"], "Prow stopped the job at its time limit")
        .only_if(r"did not finish before \d\S* timeout"),
    LogPattern::proves(
        &JOB_TIMED_OUT,
        &["has exceeded the maximum execution time", "The action has timed out", "' has timed out after "],
        "GitHub Actions stopped the job or a step at its time limit",
    )
    .only_if(r"The job .*has exceeded the maximum|The action ('.*' )?has timed out"),
    LogPattern::proves(
        &RUNNER_LOST,
        &["The runner has received a shutdown signal", "lost communication with the server"],
        "GitHub Actions lost the job's runner",
    )
    .only_if(r"The (self-hosted |hosted )?runner\b"),
    LogPattern::proves(
        &JOB_TIMED_OUT,
        &["panic: test timed out after", "*** Test killed"],
        "go test stopped the tests at its -timeout",
    )
    .only_if(r"test timed out after \d|ran too long"),
    LogPattern::proves(
        &JOB_TIMED_OUT,
        &["A suite timeout occurred", "Suite Timeout Elapsed", "Suite did not run because the timeout elapsed"],
        "Ginkgo stopped the suite at its --timeout",
    ),
];
