//! The `UnexpectedRollout` cause, and log patterns for unexpected rollouts, failures of `clusterctl move`, and stuck deletions.

use super::deletion::{DELETION_STUCK, DRAIN_BLOCKED, OWNERLESS_INFRA_MACHINE, PRE_TERMINATE_HOOK_ORPHANED};
use super::moves::{MOVE_ORDER_VIOLATED, MOVE_UNSAFE};
use super::pause::PAUSE_VIOLATED;
use super::symptoms::NON_FATAL_MESSAGE;
use crate::api::Origin;
use crate::rules::{Cause, EffectKind, LogPattern, Rule};

pub(super) static RULE: Rule = Rule { causes: &[&UNEXPECTED_ROLLOUT], patterns: PATTERNS, ..Rule::EMPTY };

static UNEXPECTED_ROLLOUT: Cause = Cause {
    name: "UnexpectedRollout",
    origin: Some(Origin::Product),
    meaning: "A controller saw a difference in a spec that nobody changed, and replaced Machines.",
    evidence: "Likely when an e2e spec fails its check that Machines stay the same across a provider upgrade, a move, \
               an adoption or an in-place change.",
    action: "None.",
    advice: "Search the KCP and core controller logs for \"needs rollout\", \"Rolling out\" and \"not up-to-date\": \
             those lines name the field. The difference is often a default that is set on the Machine's objects and \
             not on their template. Report the bug, because a retry only hides it.",
    // The versions after a URL are the first Cluster API releases that contain its fix.
    references: &[
        ("https://github.com/kubernetes-sigs/cluster-api/issues/8101", &[]),
        ("https://github.com/kubernetes-sigs/cluster-api/pull/13026", &["v1.11.4", "v1.12.0"]),
    ],
    effects: &[EffectKind::Unsettled, EffectKind::RolloutStuck],
};

const DRAIN_PENDING: &[&str] = &[
    "Drain not completed yet",
    "Drain failed, retry in",
    "failed to drain Node",
    "error when evicting pod",
    "error when waiting for pod",
    "Waiting for node volumes to be detached",
    "error waiting for node volumes detaching",
    "DrainingFailed",
    "WaitingForVolumeDetach",
];
/// Matches objects of Cluster API's node-drain spec, which blocks drains on purpose.
const NODE_DRAIN_SPEC: &str = "node-drain|unevictable";
const DELETION_HOOK_PENDING: &[&str] = &[
    "Waiting for pre-terminate hooks",
    "WaitingForPreTerminateHook",
    "WaitingExternalHook",
    "Waiting for pre-drain hooks",
];
const KUBECONFIG_MISSING: &[&str] = &["failed to retrieve kubeconfig secret for Cluster"];
const FINALIZERS_LEFT: &[&str] = &["Some content in the namespace has finalizers remaining", "SomeFinalizersRemain"];

/// A line matches a pattern if it contains one of the listed strings, matches any `only_if`, and does not match any `unless`. `normal_for`
/// is how many seconds a healthy run can keep logging the message. `upstream_fix_applies` marks the matches that show the exact bug whose
/// fix is in the cause's `references`. `NON_FATAL_MESSAGE` matches the messages of a program that keeps running, such as a controller.
static PATTERNS: &[LogPattern] = &[
    // From Cluster API's test/e2e.
    LogPattern::implies(
        &UNEXPECTED_ROLLOUT,
        &["Machines should remain the same after the upgrade", "Machines should not roll out after move"],
        "Machines were replaced after a provider upgrade or a move",
    ),
    LogPattern::implies(
        &UNEXPECTED_ROLLOUT,
        &["Machines must not be replaced through in-place", "Machines must not be replaced after adoption"],
        "Machines were replaced by a change that should have kept them",
    ),
    LogPattern::hints(
        &UNEXPECTED_ROLLOUT,
        &["Expected list of machines is not stable", "Detected new machines", "Detected deleted machines"],
        "The set of Machines changed during a check",
    ),
    // From KCP.
    LogPattern::hints(
        &UNEXPECTED_ROLLOUT,
        &["Rolling out Control Plane machines", "Machines need rollout"],
        "KCP replaces Machines for a difference in their kubeadm configuration",
    )
    .only_if(r"KubeadmConfig.* (is|are) (outdated|not up-to-date)")
    .unless(r"(?i)machine version|rolloutAfter"),
    // From clusterctl move.
    LogPattern::proves(
        &MOVE_ORDER_VIOLATED,
        &["error patching managed fields", "error patching the managed fields"],
        "A ClusterResourceSetBinding was gone just after clusterctl had created it in the target",
    )
    .only_if(r#"clusterresourcesetbindings\.addons\.cluster\.x-k8s\.io "[^"]+" not found"#)
    .unless(r"Retrying with backoff")
    .upstream_fix_applies(),
    LogPattern::implies(
        &MOVE_ORDER_VIOLATED,
        &["error patching managed fields"],
        "clusterctl keeps failing to find a ClusterResourceSetBinding that it has just created",
    )
    .only_if(r#"Retrying with backoff.*clusterresourcesetbindings\.addons\.cluster\.x-k8s\.io "[^"]+" not found"#)
    .upstream_fix_applies()
    .normal_for(30),
    LogPattern::hints(
        &MOVE_ORDER_VIOLATED,
        &["error patching managed fields"],
        "An object was gone just after clusterctl had created it in the target",
    )
    .only_if(r#"" not found"#)
    .unless(r"webhook"),
    // From the core controller.
    LogPattern::hints(
        &MOVE_ORDER_VIOLATED,
        &["ClusterResourceSetBinding because the owner Cluster no longer exists"],
        "The core controller deleted a binding whose Cluster it could not find",
    ),
    // By this step clusterctl has deleted the objects in the source cluster. A provider that ignores the pause then deletes the
    // real machines.
    LogPattern::hints(
        &PAUSE_VIOLATED,
        &["error setting Cluster.Spec.Paused=false", "error resuming ClusterClasses"],
        "The target stopped answering just after clusterctl had deleted the source's objects",
    )
    .only_if(r"connection refused|no route to host|i/o timeout|deadline exceeded|\bEOF\b")
    .unless(r"Retrying with backoff"),
    // Every CAPD release logs this message. The logger's name limits the match to old releases, which may lack the pause check.
    LogPattern::hints(&PAUSE_VIOLATED, &["Deleting machine container"], "An old CAPD deleted a machine's container")
        .only_if(r"manager/controller/dockermachine|controllers/DockerMachine"),
    // From clusterctl move.
    LogPattern::proves(
        &MOVE_UNSAFE,
        &["cannot start operation while the following Cluster"],
        "clusterctl refused to move a Cluster or ClusterClass that was paused already",
    ),
    LogPattern::implies(
        &MOVE_UNSAFE,
        &["cannot start the move operation while"],
        "The move began before the Cluster was fully provisioned",
    ),
    LogPattern::implies(
        &MOVE_UNSAFE,
        &["not found in the target cluster"],
        "The target lacks one of the source's providers",
    )
    .only_if(r"provider \S+ not found in the target"),
    LogPattern::implies(
        &MOVE_UNSAFE,
        &["feature flag is enabled", "feature gate is enabled"],
        "The target refuses a moved object, because a feature gate is off there",
    )
    .only_if(r#"error creating "[^"]*Kind="#),
    LogPattern::hints(
        &MOVE_UNSAFE,
        &["error waiting for resources to be ready to move"],
        "An object kept its block-move annotation",
    ),
    // From kube-apiserver's eviction API.
    LogPattern::implies(
        &DRAIN_BLOCKED,
        &["would violate the pod's disruption budget", "has more than one PodDisruptionBudget"],
        "A PodDisruptionBudget keeps a Pod from being evicted",
    )
    .unless(NODE_DRAIN_SPEC)
    .normal_for(300),
    // From the core controller, in the conditions of a Machine's owners.
    LogPattern::implies(
        &DRAIN_BLOCKED,
        &["in deletion since more than"],
        "A Node drain has blocked a Machine's deletion for a long time",
    )
    .only_if(r"delay likely due to|stage: (DrainingNode|WaitingForVolumeDetach)")
    .unless(NODE_DRAIN_SPEC),
    // From the core controller.
    LogPattern::hints(&DRAIN_BLOCKED, DRAIN_PENDING, "A Machine waits on a drain or a volume detach")
        .unless(NODE_DRAIN_SPEC)
        .normal_for(180),
    LogPattern::hints(
        &PRE_TERMINATE_HOOK_ORPHANED,
        DELETION_HOOK_PENDING,
        "A deleting Machine waits on a hook that may be KCP's",
    )
    .only_if(r"kcp-cleanup|WaitingForPreTerminateHook|WaitingExternalHook")
    .normal_for(120),
    LogPattern::hints(
        &OWNERLESS_INFRA_MACHINE,
        &["Cluster still has descendants"],
        "A Cluster waits for a MachinePool to be deleted",
    )
    .only_if(r"(?i)machine ?pools: ")
    .normal_for(150),
    // From CAPD.
    LogPattern::hints(
        &OWNERLESS_INFRA_MACHINE,
        &[
            "Waiting for Machine Controller to set OwnerRef on DockerMachine",
            "Waiting for Machine Controller to set OwnerRef on DevMachine",
            "No owner Machine exists for",
            "MachinePool still has dependent",
        ],
        "CAPD waits on a machine that may have no owner",
    )
    .normal_for(150),
    // The core controller also logs this for a new Cluster.
    LogPattern::hints(&DELETION_STUCK, KUBECONFIG_MISSING, "A controller needs a kubeconfig Secret that is not there")
        .only_if(r"not found")
        .normal_for(600),
    // From kube-controller-manager.
    LogPattern::hints(&DELETION_STUCK, FINALIZERS_LEFT, "Finalizers block a namespace's deletion").normal_for(300),
    LogPattern::symptom(
        &[EffectKind::MoveBroken],
        &[
            "Failed to run clusterctl move",
            "failed to check for provisioned infrastructure",
            "failed to check providers in target cluster",
            "failed to get object graph",
            "error waiting for resources to be ready to move",
            "error patching the managed fields",
            "error adding delete-for-move annotation",
            "error removing finalizers from",
            "error setting Cluster.Spec.Paused",
            "error pausing ClusterClasses",
            "error resuming ClusterClasses",
        ],
        "clusterctl move failed",
        "Read the end of clusterctl-move.log for the step and the object, then the providers' logs in the source and \
         target clusters for the same minute.",
    )
    .unless(r"Retrying with backoff"),
    LogPattern::symptom(
        &[EffectKind::MoveBroken],
        &["action failed after"],
        "clusterctl gave up on an object",
        "Read the end of clusterctl-move.log, and the target's provider logs for the same minute.",
    )
    .only_if(r#"attempts: error (creating|deleting) "[^"]*Kind="#),
    LogPattern::symptom(
        &[EffectKind::DeletionBlocked],
        &[
            "waiting for cluster deletion timed out",
            "Timed out waiting for Machine Deployment deletion",
            "There are still Cluster API resources in the",
            "to be deleted but it still exists",
            "in deletion since more than",
        ],
        "A deletion did not finish in time",
        "Look under clusters-afterDeletionTimedOut, or in the cluster, for objects with a deletionTimestamp. Follow \
         the ownerReferences down to the last such object: its finalizers, hook annotations and conditions show what \
         it waits for.",
    ),
    LogPattern::symptom(
        &[EffectKind::DeletionBlocked],
        DRAIN_PENDING,
        "A drain or a volume detach does not finish",
        "Read the Machine's Deleting or DrainingSucceeded condition, which names the Pods or volumes that are left.",
    )
    .unless(NODE_DRAIN_SPEC)
    .normal_for(300),
    LogPattern::symptom(
        &[EffectKind::DeletionBlocked],
        DELETION_HOOK_PENDING,
        "A deleting Machine waits on a hook",
        "Read the Machine's hook annotations, and the log of the controller that set them.",
    )
    .unless(NODE_DRAIN_SPEC)
    .normal_for(300),
    LogPattern::symptom(
        &[EffectKind::DeletionBlocked],
        &["Cluster still has descendants", "MachinePool still has dependent"],
        "A deleting object waits for its dependents to be deleted",
        "Run `clusterctl describe cluster`, and read the finalizers of the lowest object that is left in the tree.",
    )
    .unless(r"cluster-deletion|node-drain")
    .normal_for(300),
    LogPattern::symptom(
        &[EffectKind::DeletionBlocked],
        FINALIZERS_LEFT,
        "A namespace stays in Terminating",
        "Read the namespace's conditions, which name the finalizers, and check that their controllers still run.",
    )
    .normal_for(300),
    LogPattern::symptom(
        &[EffectKind::DeletionBlocked, EffectKind::MachineNotStarted],
        KUBECONFIG_MISSING,
        "A Cluster has no kubeconfig Secret",
        "See whether the Cluster has a deletionTimestamp. If so, the Secret was deleted too early; if not, read the \
         infrastructure cluster's conditions.",
    )
    .normal_for(600),
    // From Cluster API's test/framework.
    LogPattern::symptom(
        &[EffectKind::Unsettled],
        &[
            "Expected list of machines is not stable",
            "Finalizers are not rebuilt as expected",
            "Lifecycle hook calls were not as expected",
        ],
        "Objects did not settle as the spec expects",
        "Read the diff under the failure. A single late change suggests that the test checked too early. New Machines, \
         or a change on every poll, suggest a controller bug.",
    )
    .unless(NON_FATAL_MESSAGE),
];
