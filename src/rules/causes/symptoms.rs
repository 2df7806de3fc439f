//! Log patterns for errors that show a failure but not its cause, from the test framework, clusterctl, kind, kubectl and nodes.

use crate::rules::EffectKind::{
    Anything, ApiMissing, ApiserverDown, DownloadFailed, EndpointUntrusted, ImageMissing, MachineNotStarted,
    NodeNotJoined, PodNotReady, PullRefused, RolloutStuck, WebhookRefused, WebhookUntrusted,
};
use crate::rules::{LogPattern, Rule};

pub(super) static RULE: Rule = Rule { patterns: PATTERNS, ..Rule::EMPTY };

/// The text of `NON_FATAL_MESSAGE`. It is a macro so that `concat!` can extend it.
macro_rules! non_fatal_message {
    () => {
        concat!(
            r#"\b[DIWE]\d{4} \d\d:\d\d:\d\d|"(ts|msg|message)" ?[:=]|\blevel=|\b(INFO:?|DEBUG|WARN|ERROR)\s"#,
            r"|Reconciler error|(^|\s)(message|full|note): |\bWarning\s+[A-Z]\w+\s|Error creating: |Not ready: ",
            r"|[Rr]etrying",
            // Errors of the test framework's log collectors.
            r"|Failed to get logs for|Error starting logs stream|error while streaming logs|Error getting pod",
        )
    };
}

/// Matches a controller's log entry, an Event, a condition or a retry. The program that wrote such a message keeps running, so
/// the message is not the error that failed the test.
pub(super) const NON_FATAL_MESSAGE: &str = non_fatal_message!();

const CONNECTION_ERROR: &str = "connection refused|was refused|connection reset|no route to host|i/o timeout|: EOF|\
                                handshake timeout|deadline exceeded|Client.Timeout|client connection lost";
const APISERVER_ADVICE: &str = "Run `docker ps --all`, and request /readyz?verbose directly from a control plane node. \
                                If the node answers, check the load balancer. If not, read the node's kube-apiserver \
                                and etcd logs.";

const JOURNAL_ADVICE: &str = "Read the node's journal: the service's last line before each exit gives the reason.";

/// A line matches a pattern if it contains one of the listed strings, matches any `only_if`, and does not match any `unless`. `normal_for`
/// is how many seconds a healthy run can keep logging the message.
static PATTERNS: &[LogPattern] = &[
    // From Cluster API's test/framework.
    LogPattern::symptom(
        &[MachineNotStarted, NodeNotJoined],
        &["No Control Plane machines came into existence"],
        "The first control plane Machine never got a Node",
        "Read the infrastructure cluster's and machine's conditions. If the machine is running, read its journal.log \
         and kubeadm's output. If not, read the infrastructure provider's log.",
    ),
    LogPattern::symptom(
        &[MachineNotStarted],
        &["Timed out waiting for Cluster "],
        "The Cluster's infrastructure never became ready",
        "Read the infrastructure cluster's conditions, and the infrastructure provider's log.",
    )
    .only_if(r"to provision"),
    LogPattern::symptom(
        &[MachineNotStarted, NodeNotJoined, RolloutStuck],
        &["control plane machines to exist", "replicas to exist for control-plane", "Failed to scale controlplane"],
        "The control plane did not reach its desired number of replicas",
        "Read KCP's conditions, and kubeadm's output on the newest control plane machine.",
    )
    .only_if(r"Timed out|Failed to"),
    LogPattern::symptom(
        &[MachineNotStarted, NodeNotJoined],
        &[
            "nodes to be created for MachineDeployment",
            "ready replicas for MachinePool",
            "Timed out waiting for all MachinePool replicas to be ready",
            "Timed out waiting for all Machines to",
            "Timed out waiting for Machine Deployment",
            "Machine count does not match existing nodes count",
            "NodeRef is not assigned to the machine",
            "failed to be provisioned",
            " nodes to exist",
        ],
        "Machines did not become Nodes in time",
        "Find the Machine with no nodeRef and read its conditions. If its machine is running, read kubeadm's output \
         and kubelet.log. If not, read the infrastructure provider's log.",
    )
    .only_if(r"Timed out|Machine count|NodeRef is not|Machine \S+ failed")
    .unless(r"Deployment deletion"),
    LogPattern::symptom(
        &[NodeNotJoined, PodNotReady],
        &[
            " nodes to be ready",
            "expected the Ready condition for Node",
            "Failed to verify Machines Ready condition",
            "Failed to wait for Machines Ready condition",
            "Failed to verify Cluster ",
            "condition on the Cluster should be set to true",
            "The Ready condition on Machine",
        ],
        "Nodes or Machines did not become ready in time",
        "Run `clusterctl describe cluster --show-conditions all`, and look at the CNI's Pods on that Node.",
    )
    .only_if(r"Timed out|expected|Failed to|should be"),
    LogPattern::symptom(
        &[RolloutStuck, NodeNotJoined, MachineNotStarted],
        &[
            "to be upgraded to kubernetes version",
            "Timed waiting for all control plane replicas to be updated",
            "Failed to wait for ControlPlane to reach version",
            "Failed to wait for workers to reach version",
            "old Machines remain",
            "old nodes remain",
            "old version instances remain",
            "Machines must be replaced",
            "etcdImageTagCondition: expected",
        ],
        "An upgrade or a rollout did not finish in time",
        "List the Machines with their versions and phases. If a new Machine has no Node, check its kubeadm join. If an \
         old Machine is Deleting, check its drain. Otherwise read the preflight checks in the KCP or MachineSet \
         conditions.",
    )
    .only_if(r"Timed (out )?waiting|Failed to|remain|must be|expected"),
    LogPattern::symptom(
        &[PodNotReady, ImageMissing, PullRefused],
        &[
            "failed to get status.Available = True condition",
            "expected the Ready condition for Pod",
            "kube-proxy pods to exist, got",
            "exceeded its progress deadline",
            "timed out waiting for the condition on pods/",
            "timed out waiting for the condition on deployments/",
            "is not ready after",
        ],
        "A Deployment or a Pod did not become ready in time",
        "Run `kubectl describe pod` and `kubectl logs --previous` on its Pods, or read them under the cluster's \
         resources and logs folders.",
    )
    .only_if(r"(?i)deployment|\bpods?\b"),
    LogPattern::symptom(
        &[PodNotReady],
        &["CrashLoopBackOff", "Back-off restarting failed container"],
        "A container keeps crashing",
        "Run `kubectl logs --previous` on the Pod, and read lastState in its status.",
    )
    .normal_for(300),
    LogPattern::symptom(
        &[WebhookUntrusted],
        &["Failed to verify CA injection", "injected CA for "],
        "A caBundle does not match its certificate",
        "Read cainjector's log, and see which Pod holds its Lease.",
    )
    .unless(NON_FATAL_MESSAGE),
    LogPattern::symptom(
        &[ApiserverDown],
        &["API server stability", "Timed out waiting for apiserver", "timeout waiting for process kube-apiserver"],
        "An API server did not answer reliably",
        APISERVER_ADVICE,
    )
    .only_if(r"Failed to assert|(?i:time(d )?out waiting)"),
    // Ginkgo runs in the conformance container, and exits with 1 if any of its tests fails.
    LogPattern::symptom(
        &[PodNotReady, ApiserverDown],
        &["Unable to run conformance tests"],
        "The conformance run exited with 1",
        "Find the conformance tests that failed: look for \"Summarizing\" in the spec's output, or read the \
         junit.kubetest files among the artifacts.",
    )
    .only_if(r"container run failed with exit code 1\b"),
    LogPattern::symptom(
        &[PodNotReady, ApiserverDown],
        &["Unable to run conformance tests"],
        "The conformance run ended with an unusual exit code",
        "Read the end of the conformance container's output, which is part of the spec's. Exit code 137 means that the \
         container was killed.",
    )
    .only_if(r"container run failed with exit code ([2-9]|\d\d)"),
    // From clusterctl.
    LogPattern::symptom(
        &[PodNotReady, WebhookRefused, WebhookUntrusted, ImageMissing, PullRefused, DownloadFailed],
        &[
            "failed to run clusterctl init",
            "failed to run clusterctl upgrade",
            "failed to wait until Deployment is scaled",
        ],
        "clusterctl could not install or upgrade the providers",
        "Read the end of clusterctl-init.log or clusterctl-upgrade.log, and the status of the Pods that it waits for.",
    ),
    LogPattern::symptom(
        &[DownloadFailed, ApiMissing],
        &[
            "Failed to run clusterctl config cluster",
            "Failed to generate the manifest for",
            "Failed to get the cluster template",
        ],
        "A manifest or a template could not be generated",
        "Read the error below this line for the URL, the variable or the version that is missing.",
    ),
    LogPattern::symptom(
        &[WebhookRefused, WebhookUntrusted, ApiMissing, ApiserverDown],
        &["Failed to apply the cluster template", "Failed to scale machine", "Failed to patch Cluster topology"],
        "The test repeatedly failed to apply or patch an object",
        "Read the API server's error below this line. For a bare exit status, kubectl's stderr is just above it.",
    )
    .unless(NON_FATAL_MESSAGE),
    // From kind and CAPD.
    LogPattern::symptom(
        &[MachineNotStarted],
        &["could not find a log line that matches", "multi-user target not reached yet"],
        "systemd did not finish starting in a node container",
        "Run `docker logs` on the node's container, or read its serial.log: the last lines say what stopped it.",
    )
    .unless(NON_FATAL_MESSAGE),
    LogPattern::symptom(
        &[MachineNotStarted, PullRefused],
        &["failed to create worker DockerMachine", "ContainerProvisioningFailed"],
        "CAPD could not create a node's container",
        "Read Docker's error in CAPD's log, and try `docker pull` on the node image.",
    )
    .normal_for(60),
    LogPattern::symptom(
        &[MachineNotStarted, NodeNotJoined],
        &["ERROR: failed to create cluster", "Failed to create kind cluster", "Failed to create a kind cluster"],
        "kind could not create a cluster",
        "Create it again with --retain, run `kind export logs`, and read the node's serial.log and kubelet.log.",
    ),
    // From the kubelet and systemd. On a new node the kubelet keeps exiting until kubeadm has written its configuration.
    LogPattern::symptom(
        &[NodeNotJoined, PodNotReady],
        &["command failed"],
        "The kubelet keeps exiting",
        JOURNAL_ADVICE,
    )
    .only_if(r"(?i)command failed.*kubelet")
    .unless(r"config\.yaml: no such file|kubeadm")
    .normal_for(180),
    LogPattern::symptom(
        &[NodeNotJoined, PodNotReady],
        &["kubelet.service: Main process exited", "containerd.service: Main process exited"],
        "A node's kubelet or containerd keeps exiting",
        JOURNAL_ADVICE,
    )
    .unless(r"status=0/")
    .normal_for(300),
    // From containerd and the kubelet. On a new node, Pod sandboxes fail until the CNI plugin is installed.
    LogPattern::symptom(
        &[NodeNotJoined, PodNotReady],
        &["RunPodSandbox for ", "Failed to create sandbox for pod"],
        "A node keeps failing to start Pod sandboxes",
        "Read the error in the node's containerd log. It names what fails: the runtime, the pause image or the CNI.",
    )
    .only_if(r"failed, error|Failed to create sandbox")
    .normal_for(300),
    // From client-go and kubectl.
    LogPattern::symptom(
        &[EndpointUntrusted],
        &["x509: certificate signed by unknown authority", "x509: certificate is valid for"],
        "A client does not trust an API server",
        "Compare the CA in the kubeconfig with the one that the endpoint serves, and look in `docker ps --all` for \
         containers that are older than the Cluster.",
    )
    .only_if(r":6443|Unable to connect to the server|remote cluster|https://[^/ ]+/(apis?|version|healthz|readyz)\b")
    .unless(r"(?i)webhook|api\.github")
    .normal_for(120),
    LogPattern::symptom(
        &[ApiserverDown],
        &[
            "The connection to the server",
            "Unable to connect to the server",
            "Kubernetes cluster unreachable",
            "failed to connect to the management cluster",
            "failed to get server version",
            "failed to get server groups",
            ":6443/api",
        ],
        "An API server does not answer",
        APISERVER_ADVICE,
    )
    .only_if(CONNECTION_ERROR)
    // When clusterctl's wait for a Deployment ends, its last request fails on that deadline, even on a healthy server.
    .unless(concat!(non_fatal_message!(), r"|is not ready after .*context deadline")),
    // The core controller and KCP log these errors until a new control plane is up.
    LogPattern::symptom(
        &[ApiserverDown, NodeNotJoined],
        &[
            "cluster is not reachable",
            "failed to create remote cluster client",
            "failed to create cluster accessor",
            "error creating client for remote cluster",
            "couldn't get current server API group list",
        ],
        "A controller or a client cannot reach a cluster",
        APISERVER_ADVICE,
    )
    .only_if(CONNECTION_ERROR)
    .normal_for(600),
    // From Ginkgo, Gomega and go test. systemd also starts lines with [FAILED], and those are excluded.
    LogPattern::symptom(
        &[Anything],
        &["[FAILED] ", "Timed out after", "[TIMEDOUT]", "[PANICKED]", "--- FAIL: "],
        "A test failed",
        "Nothing that was read shows what the test waited for. Give deflake the run's whole artifacts folder, or run \
         the suite under `deflake run`, which keeps the objects and logs that its teardown deletes.",
    )
    .only_if(r"\[(FAILED|TIMEDOUT|PANICKED)\]|Timed out after \d+\.\d+s|--- FAIL: ")
    .unless(r"\[FAILED\] Failed to (start|mount|listen on) ([A-Z/]|[\w@-]+\.(service|mount|socket))"),
];
