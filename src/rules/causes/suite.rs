//! Causes and log patterns for faults in how a test suite is written or set up: races, missing waits and version skew.

use super::symptoms::NON_FATAL_MESSAGE;
use crate::api::Origin;
use crate::rules::{Cause, EffectKind, LogPattern, Rule};

pub(super) static RULE: Rule = Rule {
    causes: &[&API_NOT_READY, &VERSION_SKEW, &TEST_RACE],
    patterns: PATTERNS,
    // These causes are not diagnosed from Events and conditions, because a controller retries the errors that would fail a test.
    only_in_test_output: &[&API_NOT_READY, &TEST_RACE],
    ..Rule::EMPTY
};

static API_NOT_READY: Cause = Cause {
    name: "ApiNotReady",
    origin: Some(Origin::Test),
    meaning: "The test used a CRD, a ServiceAccount, a Service or an aggregated API before it was ready.",
    evidence: "Likely when kubectl or the test itself fails on a custom kind with no mapping, on a missing \
               ServiceAccount or on an aggregated API that does not answer, or when another Service has taken the \
               address of default/kubernetes. Controllers log the same errors in healthy runs, and retry.",
    action: "None.",
    advice: "Wait for what the next step needs: `kubectl wait --for=condition=Established` for a CRD, \
             `--for=condition=Available` for an APIService, and `--for=create` for the default ServiceAccount or the \
             kubernetes Service. Discovery lags behind Established, so retry the first request too.",
    references: &[
        ("https://github.com/kubernetes-sigs/cluster-api/issues/7804", &[]),
        ("https://github.com/projectcalico/calico/pull/12579", &[]),
        ("https://github.com/kubernetes/minikube/issues/6997", &[]),
    ],
    effects: &[EffectKind::ApiMissing],
};

static VERSION_SKEW: Cause = Cause {
    name: "VersionSkew",
    origin: Some(Origin::Test),
    meaning: "The versions of two components are incompatible.",
    evidence: "Confirmed when kubeadm, clusterctl or Docker refuses a version. Likely when a component is given a \
               flag, a feature gate or an API version that it does not have, or when the kubelet forbids the API \
               server's own client, which takes a newer KCP or a binding to the ClusterRole system:kubelet-api-admin.",
    action: "None.",
    advice: "Make the node image, spec.version, kubeadm, clusterctl and the providers agree with Cluster API's table \
             of supported versions, remove the flags that they no longer have, and pin any that follow \"latest\".",
    // The versions after a URL are the first Cluster API releases that contain its fix.
    references: &[
        ("https://github.com/kubernetes-sigs/cluster-api/issues/13770", &["v1.11.11", "v1.12.8", "v1.13.2", "v1.14.0"]),
        ("https://github.com/kubernetes-sigs/cluster-api-provider-gcp/issues/1016", &[]),
    ],
    effects: &[EffectKind::ApiMissing, EffectKind::NodeNotJoined, EffectKind::RolloutStuck],
};

static TEST_RACE: Cause = Cause {
    name: "TestRace",
    origin: Some(Origin::Test),
    meaning: "The test asserts too early, or does not retry a write that conflicts.",
    evidence: "Likely when the test itself fails on a conflict or on an object that is still being deleted, when \
               `kubectl wait` finds nothing to wait for, or when Gomega times out on a check that had begun to pass. \
               Conflicts in a controller's log are normal.",
    action: "None.",
    advice: "Put the read and the write together in Eventually or retry.RetryOnConflict, or send a patch. Wait for \
             an object to exist, and for Machines to be available, before a check that needs them.",
    references: &[
        ("https://github.com/kubernetes-sigs/cluster-api/issues/13884", &[]),
        ("https://github.com/kubernetes-sigs/cluster-api/issues/12314", &[]),
        ("https://github.com/kubernetes-sigs/cluster-api-provider-azure/pull/4438", &[]),
    ],
    effects: &[EffectKind::Unsettled, EffectKind::ApiMissing],
};

const KIND_NOT_SERVED: &[&str] = &[
    "no matches for kind",
    "the server could not find the requested resource",
    "the server doesn't have a resource type",
    "unable to retrieve the complete list of server APIs",
    "ensure CRDs are installed first",
    "failed to get restmapping",
];
const SERVICE_ACCOUNT_MISSING: &[&str] =
    &["error looking up service account", "no API token found for service account"];
const SCHEMA_MISMATCH: &[&str] = &[
    "strict decoding error: unknown field",
    "field not declared in schema",
    "is registered for version",
    "must appear in spec.versions",
    "missing from spec.versions",
];
/// controller-runtime logs this for an owner reference whose API version is not served. Cluster API's suite writes such
/// references on purpose, to check that the controllers correct them.
const OWNER_REFERENCE_LOOKUP: &str = "Could not retrieve rest mapping";
const WRITE_CONFLICT: &[&str] = &["the object has been modified"];

const UNKNOWN_FLAG: &[&str] =
    &["failed to parse kubelet flag: unknown flag", "unrecognized feature gate", "feature is locked to"];
/// A gate that is locked, or a flag that the kubelet lost with dockershim, klog's options or the in-tree cloud providers.
const REMOVED_FLAG: &str = concat!(
    r"feature is locked to|unknown flag: --(network-plugin(-mtu)?|cni-(bin|conf|cache)-dir|docker-endpoint|image-pull-progress-deadline",
    r"|container-runtime|pod-infra-container-image|dynamic-config-dir|(also)?logtostderr|log-(dir|file)|stderrthreshold",
    r"|azure-container-registry-config|cloud-config|keep-terminated-pod-volumes|register-schedulable)($|[^\w-])",
);

/// A line matches a pattern if it contains one of the listed strings, matches any `only_if`, and does not match any `unless`. `normal_for`
/// is how many seconds a healthy run can keep logging the message. `upstream_fix_applies` marks the matches that show the exact bug whose
/// fix is in the cause's `references`. `NON_FATAL_MESSAGE` matches the messages of a program that keeps running, such as a controller.
static PATTERNS: &[LogPattern] = &[
    // From kubectl and Helm. Kubernetes and Cluster API kinds are excluded, because a wrong API version may be why they are
    // missing.
    LogPattern::implies(&API_NOT_READY, &["no matches for kind"], "An object was applied before its CRD was served")
        .only_if(r#"(resource mapping not found|unable to recognize).* in version "[\w-]+\.[\w.-]+/"#)
        .unless(r#"in version "([\w.-]*cluster\.x-k8s\.io|[\w.-]+\.k8s\.io)/|Reconciler error|Retrying"#),
    // From kube-apiserver's admission.
    LogPattern::implies(&API_NOT_READY, SERVICE_ACCOUNT_MISSING, "A Pod was created before its ServiceAccount")
        .unless(NON_FATAL_MESSAGE),
    // From client-go.
    LogPattern::implies(
        &API_NOT_READY,
        &["unable to retrieve the complete list of server APIs"],
        "Discovery failed on an aggregated API that does not answer yet",
    )
    .only_if(r"currently unable to handle the request|stale GroupVersion discovery")
    .unless(NON_FATAL_MESSAGE),
    // From kube-apiserver.
    LogPattern::implies(
        &API_NOT_READY,
        &["unable to sync kubernetes service", "Unable to perform initial Kubernetes service initialization"],
        "Another Service took the address of default/kubernetes before the API server could create it",
    )
    .only_if(r"provided IP is already allocated")
    .normal_for(30),
    LogPattern::hints(&API_NOT_READY, KIND_NOT_SERVED, "The API server does not serve a kind")
        .unless(NON_FATAL_MESSAGE),
    // From kubeadm.
    LogPattern::proves(
        &VERSION_SKEW,
        &[
            "[ERROR KubeletVersion]",
            "[ERROR ExternalEtcdVersion]: this version of kubeadm",
            "this version of kubeadm only supports deploying clusters",
            "your configuration file uses an old API spec",
        ],
        "kubeadm refuses the version of the kubelet, the control plane or its configuration",
    )
    .unless(r"couldn't get kubelet version"),
    // From clusterctl.
    LogPattern::proves(
        &VERSION_SKEW,
        &[
            "this version of clusterctl could be used only with",
            "current version of clusterctl is only compatible with",
            "current version of clusterctl could only upgrade",
            "in the target cluster is older than in the source cluster",
            "provider can't skip more than",
            "the target version for the provider",
        ],
        "clusterctl refuses the version of a provider",
    )
    .only_if(r"clusterctl|contract|older than|skip more than"),
    LogPattern::implies(
        &VERSION_SKEW,
        &["does not match any release series"],
        "A provider's metadata.yaml does not list the version that the test asks for",
    ),
    // From Docker.
    LogPattern::proves(
        &VERSION_SKEW,
        &["is too old. Minimum supported API version", "is too new. Maximum supported API version"],
        "Docker refuses its client's API version",
    ),
    // From the kubelet.
    LogPattern::implies(
        &VERSION_SKEW,
        &["user=kube-apiserver-kubelet-client"],
        "The kubelet forbids the API server's client, because a ClusterRoleBinding for newer kubeadm is missing",
    )
    .only_if(r"Forbidden")
    .upstream_fix_applies()
    .normal_for(60),
    LogPattern::implies(
        &VERSION_SKEW,
        UNKNOWN_FLAG,
        "A component was given a flag or a feature gate that its version no longer has",
    )
    .only_if(REMOVED_FLAG)
    .unless(r"\bW\d{4} "),
    // It may just be misspelt.
    LogPattern::hints(
        &VERSION_SKEW,
        UNKNOWN_FLAG,
        "A component was given a flag or a feature gate that it does not have",
    )
    .unless(r"\bW\d{4} "),
    // From kubectl and Helm.
    LogPattern::implies(
        &VERSION_SKEW,
        &["no matches for kind"],
        "A manifest uses an API version that Kubernetes has removed",
    )
    .only_if(
        "in version \"(extensions|apps|batch|policy|autoscaling|(apiextensions|admissionregistration|apiregistration|\
             rbac.authorization|flowcontrol.apiserver|certificates|discovery)[.]k8s[.]io)/v[12]beta|\
             \"Ingress\" in version \"networking[.]k8s[.]io/v1beta1",
    )
    .unless(NON_FATAL_MESSAGE),
    // Current releases serve no alpha version of the core group, whereas a missing beta version may only mean that the
    // core provider is not installed yet. A controller exits after 2 min without its kind, so 100 s is enough.
    LogPattern::implies(
        &VERSION_SKEW,
        &["no matches for kind"],
        "A client asks for an alpha version of Cluster API that the management cluster does not serve",
    )
    .only_if(r#"in version "cluster\.x-k8s\.io/v1alpha[34]""#)
    .unless(OWNER_REFERENCE_LOOKUP)
    .normal_for(100),
    LogPattern::hints(
        &VERSION_SKEW,
        &["no matches for kind"],
        "The management cluster does not serve this version of a Cluster API kind",
    )
    .only_if(r#"in version "([\w.-]+\.)?cluster\.x-k8s\.io/"#)
    .unless(OWNER_REFERENCE_LOOKUP)
    .normal_for(100),
    // From Cluster API's preflight checks, which also delay workers during a healthy upgrade.
    LogPattern::hints(
        &VERSION_SKEW,
        &["do not conform to the kubernetes version skew policy", "do not conform to kubeadm version skew policy"],
        "A MachineSet's version is too far from the control plane's",
    )
    .normal_for(600),
    LogPattern::hints(
        &VERSION_SKEW,
        &[
            "unknown service runtime.v1alpha2",
            "CRI v1 runtime API is not implemented",
            "unknown containerd config version",
        ],
        "The container runtime does not support the version that its client expects",
    ),
    LogPattern::hints(&VERSION_SKEW, SCHEMA_MISMATCH, "An object does not match the schema that is installed")
        .unless(NON_FATAL_MESSAGE),
    // From Gomega.
    LogPattern::implies(
        &TEST_RACE,
        &["Eventually succeeded on its most recent iteration"],
        "The check had begun to pass when it timed out",
    ),
    // From kube-apiserver, as printed by Gomega, go test and kubectl.
    LogPattern::implies(&TEST_RACE, WRITE_CONFLICT, "The test failed on a write that conflicted")
        .only_if(
            "FAILED]|_test[.]go:[0-9]|Error from server|StatusError|errors[.]aggregate|Unexpected error|\
             Message: \"Operation cannot|^ *Operation cannot be fulfilled",
        )
        .unless(NON_FATAL_MESSAGE),
    LogPattern::implies(
        &TEST_RACE,
        &["object is being deleted: ", "because it is being terminated"],
        "The test created an object while an earlier deletion was still in progress",
    )
    .only_if(r"FAILED\]|_test\.go:\d|Error from server|StatusError|Unexpected error")
    .unless(NON_FATAL_MESSAGE),
    // From kubectl wait.
    LogPattern::implies(
        &TEST_RACE,
        &["error: no matching resources found"],
        "kubectl wait ran before the objects that it selects existed",
    )
    .unless(NON_FATAL_MESSAGE),
    LogPattern::hints(&TEST_RACE, WRITE_CONFLICT, "A write conflicted").unless(NON_FATAL_MESSAGE),
    LogPattern::symptom(
        &[EffectKind::ApiMissing],
        KIND_NOT_SERVED,
        "The API server does not serve a kind",
        "Run `kubectl get crd,apiservice`. If the kind exists now, the test used it too early. If it is served in \
         other API versions, check the versions of the components and manifests.",
    )
    .unless(NON_FATAL_MESSAGE),
    LogPattern::symptom(
        &[EffectKind::ApiMissing],
        &["no matches for kind", "if kind is a CRD, it should be installed before calling Start"],
        "A controller keeps asking for a kind that is not served",
        "Run `kubectl get crd` and compare the served versions with the one in the error.",
    )
    .normal_for(300),
    LogPattern::symptom(
        &[EffectKind::ApiMissing],
        SERVICE_ACCOUNT_MISSING,
        "Pods cannot be created because their ServiceAccount is missing",
        "Run `kubectl get serviceaccount` in the namespace, and check that kube-controller-manager runs.",
    )
    .normal_for(120),
    LogPattern::symptom(
        &[EffectKind::ApiMissing],
        SCHEMA_MISMATCH,
        "An object does not match the schema that is installed",
        "Compare the version of the template or client with that of the installed CRD.",
    )
    .unless(NON_FATAL_MESSAGE),
    LogPattern::symptom(
        &[EffectKind::Unsettled],
        WRITE_CONFLICT,
        "A write conflicted",
        "See whether the test retries this write. The object's managedFields show who else wrote to it.",
    )
    .unless(NON_FATAL_MESSAGE),
];
