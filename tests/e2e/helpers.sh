# shellcheck shell=bash
# Functions for the scripts in faults.yaml and flakes.yaml, and for the suite's hooks.
# KUBECONFIG is the management cluster's, NAMESPACE is the spec's, and SAVED is a file in which a script can leave a note for its undo.

# Runs a command until it succeeds. The suite ends a script that is still waiting when its spec ends.
wait_until() {
  until "$@" >/dev/null 2>&1; do sleep 2; done
}

cluster() {
  kubectl get clusters --namespace "$NAMESPACE" --output 'jsonpath={.items[0].metadata.name}'
}

# container control-plane|worker|external-load-balancer prints the name of the cluster's first container with that role.
container() {
  docker ps --filter "label=io.x-k8s.kind.cluster=$(cluster)" --filter "label=io.x-k8s.kind.role=$1" --format '{{.Names}}' | grep -m 1 .
}

workload_kubeconfig() {
  kubectl get secret "$(cluster)-kubeconfig" --namespace "$NAMESPACE" --output 'jsonpath={.data.value}' | base64 --decode
}

workload_answers() {
  workload_kubeconfig >"$RUN/$NAMESPACE.conf" &&
    timeout 15 kubectl --kubeconfig "$RUN/$NAMESPACE.conf" get --raw '/api/v1/nodes?limit=1' >/dev/null
}

has_condition() {
  kubectl wait "$1" --all --namespace "$NAMESPACE" --for "condition=$2" --timeout 0
}

wait_for_control_plane() {
  wait_until has_condition clusters ControlPlaneInitialized
}

# The controllers' Deployments are named after their namespaces: capi, capi-kubeadm-bootstrap, capi-kubeadm-control-plane and capd.
# controller PREFIX VERB ARGUMENT...
controller() {
  kubectl --namespace "$1-system" "$2" "deployment/$1-controller-manager" "${@:3}"
}

has_no_pods() {
  [[ -z $(kubectl get pods --namespace "$1" --output name "${@:2}") ]]
}

stop_controller() {
  controller "$1" scale --replicas 0
  wait_until has_no_pods "$1-system"
}

start_controller() {
  controller "$1" scale --replicas 1
  controller "$1" wait --for 'jsonpath={.status.readyReplicas}=1' --timeout 3m
}

# Replaces the controller with a broken one. In a rolling update the healthy Pod would stay.
# break_controller PREFIX JSON_PATCH
break_controller() {
  controller "$1" get --output 'jsonpath={.spec.template}' >"$SAVED"
  stop_controller "$1"
  controller "$1" patch --type json --patch "$2"
  controller "$1" scale --replicas 1
}

mend_controller() {
  stop_controller "$1"
  controller "$1" patch --type json --patch "[{\"op\": \"replace\", \"path\": \"/spec/template\", \"value\": $(<"$SAVED")}]"
  start_controller "$1"
}

has_nodes() {
  (($(kubectl get machines --namespace "$NAMESPACE" --output 'jsonpath={.items[*].status.nodeRef.name}' | wc --words) >= $1))
}

# Succeeds once another control plane may start without slowing this one down. Many faults keep one from ever starting.
has_booted() {
  has_condition clusters ControlPlaneInitialized || { ((SECONDS > 12)) && ! container control-plane; }
}

# Clears away a spec, so that the next one has the management cluster to itself. What a fault keeps from going is removed by force.
delete_clusters() {
  local name object
  name=$(cluster 2>/dev/null || true)
  # A move that failed leaves its Cluster paused.
  [[ -z $name ]] || kubectl patch cluster "$name" --namespace "$NAMESPACE" --type merge --patch '{"spec": {"paused": false}}' || true
  wait_until kubectl delete clusters --all --namespace "$NAMESPACE" --wait=false
  if ! kubectl delete clusters --all --namespace "$NAMESPACE" --timeout 45s; then
    docker ps --all --quiet --filter "label=io.x-k8s.kind.cluster=$name" | xargs --no-run-if-empty docker rm --force --volumes || true
    kubectl delete cluster-api --all --namespace "$NAMESPACE" --wait=false || true
    for object in $(kubectl get cluster-api --namespace "$NAMESPACE" --output name); do
      kubectl patch "$object" --namespace "$NAMESPACE" --type merge --patch '{"metadata": {"finalizers": null}}' || true
    done
  fi
  kubectl delete namespace "$NAMESPACE" --ignore-not-found --wait=false
}

# is_pinned NODE IMAGE asks CRI, which is what the kubelet asks.
is_pinned() {
  docker exec "$1" crictl images --output json |
    docker exec --interactive "$1" jq --exit-status --arg image "$2" 'any(.images[]; .pinned and (.repoTags | index($image)))'
}

# Succeeds once the kubelet's periodic image garbage collection has run with images old enough to be deleted.
# Its first run comes as the kubelet starts, and spares every image that it has known for less than two minutes.
has_collected_images() {
  local kubelet
  kubelet=$(docker exec "$1" systemctl show kubelet --property MainPID --value)
  (($(docker exec "$1" journalctl "_PID=$kubelet" | grep -c 'Image garbage collection failed\|Image garbage collection succeeded') >= 2))
}

# Restarts kind's API server with an audit log of every write. A dry run is logged as the write that it stands for.
# start_audit_log [--all-requests]
start_audit_log() {
  local node=$KIND_CLUSTER_NAME-control-plane
  local rules='[{level: None, resources: [{group: coordination.k8s.io}]}, {level: Metadata, verbs: [create, update, patch, delete, deletecollection]}]'
  [[ ${1:-} != --all-requests ]] || rules='[{level: Metadata}]'
  docker exec --interactive "$node" sh -c 'mkdir /var/log/kube-audit && cat >/var/log/kube-audit/policy.yaml' <<POLICY
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: $rules
POLICY
  docker exec "$node" sed --in-place \
    --expression '/^    - kube-apiserver$/a\    - --audit-policy-file=/audit/policy.yaml\n    - --audit-log-path=/audit/log' \
    --expression '/^    volumeMounts:$/a\    - {name: audit, mountPath: /audit}' \
    --expression '/^  volumes:$/a\  - {name: audit, hostPath: {path: /var/log/kube-audit}}' \
    /etc/kubernetes/manifests/kube-apiserver.yaml
  wait_until docker exec "$node" test -s /var/log/kube-audit/log
  wait_until kubectl get --raw /readyz
}

save_audit_log() {
  docker exec "$KIND_CLUSTER_NAME-control-plane" sh -c 'cat /var/log/kube-audit/log*' >"$RUN/audit.log"
}
