# shellcheck shell=bash
# The blind benchmark's mutations of a running cluster, in the spec's NAMESPACE. A function that chooses its object leaves the name
# in $SAVED.object, which becomes the truth. NODE is set where the node is kind's own, and not a workload cluster's.

# shellcheck source=tests/e2e/helpers.sh
source "$(dirname "${BASH_SOURCE[0]}")/helpers.sh"

in_namespace() {
  kubectl --namespace "$NAMESPACE" "$@"
}

# Prints the rules and the selector of a policy or a webhook. Nothing in a suite creates a PodDisruptionBudget, so one can show when
# the rules have taken effect.
# admission_scope RULES_FIELD OPERATION RESOURCE[.GROUP]
admission_scope() {
  local resource=${3%%.*} group=
  [[ $3 != *.* ]] || group=${3#*.}
  echo "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NAMESPACE}}, $1: [" \
    "{apiGroups: ['$group'], apiVersions: ['*'], operations: [$2], resources: [$resource]}," \
    "{apiGroups: [policy], apiVersions: [v1], operations: [CREATE], resources: [poddisruptionbudgets]}]"
}

is_refused_by() {
  local answer
  ! answer=$(in_namespace create poddisruptionbudget probe --selector a=b --min-available 1 --dry-run=server 2>&1) && [[ $answer == *"$1"* ]]
}

# deny_by_policy NAME OPERATION RESOURCE
deny_by_policy() {
  kubectl create --filename - <<END
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: $1}
spec:
  matchConstraints: {$(admission_scope resourceRules "$2" "$3")}
  validations: [{expression: "false", message: this change needs an approval}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: $1}
spec: {policyName: $1, validationActions: [Deny]}
END
  wait_until is_refused_by "$1"
}

# register_dead_webhook NAME OPERATION RESOURCE
register_dead_webhook() {
  kubectl create --filename - <<END
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: $1}
webhooks:
  - {name: $1.example.com, clientConfig: {service: {namespace: $NAMESPACE, name: $1}}, sideEffects: None,
    admissionReviewVersions: [v1], $(admission_scope rules "$2" "$3")}
END
  wait_until is_refused_by "$1"
}

# exhaust_quota NAME RESOURCE
exhaust_quota() {
  in_namespace create quota "$1" --hard "count/$2=0"
  wait_until in_namespace wait "resourcequota/$1" --for 'jsonpath={.status.hard}' --timeout 0
}

admit_again() {
  in_namespace delete --ignore-not-found \
    validatingadmissionpolicybinding,validatingadmissionpolicy,validatingwebhookconfiguration,resourcequota "$1"
}

# Chooses the last object of a resource by name, once there is one.
choose() {
  wait_until in_namespace get "$1" --output 'jsonpath={.items[0].metadata.name}' --allow-missing-template-keys=false
  in_namespace get "$1" --output 'jsonpath={.items[-1].metadata.name}' >"$SAVED.object"
}

chosen() {
  cat "$SAVED.object"
}

# add_finalizer NAME RESOURCE
add_finalizer() {
  choose "$2"
  in_namespace patch "$2" "$(chosen)" --type json --patch "[{\"op\": \"add\", \"path\": \"/metadata/finalizers/-\", \"value\": \"example.com/$1\"}]" ||
    in_namespace patch "$2" "$(chosen)" --type merge --patch "{\"metadata\": {\"finalizers\": [\"example.com/$1\"]}}"
}

remove_finalizer() {
  in_namespace patch "$2" "$(chosen)" --type merge --patch '{"metadata": {"finalizers": null}}'
}

pause() {
  choose "$1"
  if [[ $1 == deployments.apps ]]; then
    in_namespace rollout pause "$1/$(chosen)"
  else
    in_namespace annotate "$1" "$(chosen)" cluster.x-k8s.io/paused=
  fi
}

resume() {
  [[ $1 == deployments.apps ]] || in_namespace annotate "$1" "$(chosen)" cluster.x-k8s.io/paused-
}

# Prints the name of the container with this role, once there is one.
wait_for_container() {
  if [[ -n ${NODE:-} ]]; then echo "$NODE"; else wait_until container "$1" && container "$1"; fi
}

# strike_container kill|pause ROLE
strike_container() {
  # CAPD replaces a container that stops before it has begun to bootstrap it.
  wait_for_process kubelet
  wait_for_container "$2" >"$SAVED.object"
  docker "$1" "$(chosen)"
}

thaw_container() {
  docker unpause "$(chosen)"
}

# Prints the pattern for a program's command line. Its name alone is cut at 15 characters.
command_line() {
  echo "^([^ ]*/)?$1( |$)"
}

wait_for_process() {
  wait_for_container control-plane >"$SAVED"
  wait_until docker exec "$(<"$SAVED")" pgrep --full "$(command_line "$1")"
}

freeze_process() {
  wait_for_process "$1"
  wait_until docker exec "$(<"$SAVED")" pkill -STOP --full "$(command_line "$1")"
}

thaw_process() {
  docker exec "$(<"$SAVED")" pkill -CONT --full "$(command_line "$1")"
}

stop_service() {
  wait_for_process kubelet
  docker exec "$(<"$SAVED")" systemctl stop "$1"
}

start_service() {
  docker exec "$(<"$SAVED")" systemctl start "$1"
}

# Succeeds if what a failed spec of Cluster API waited for has come about after all, as on a machine that is only slow, or if the spec
# never got to its move.
# failed_for_another_reason PHASE
failed_for_another_reason() {
  local machines
  machines=$(in_namespace get machines --output 'jsonpath={range .items[?(@.status.nodeRef)]}{.spec.version} {end}')
  case $1 in
    provisioning | add-ons) [[ $(in_namespace get kubeadmcontrolplanes --output 'jsonpath={.items[*].status.readyReplicas}') == 1 ]] ;;
    scaling) [[ $machines == v*\ v*\  ]] ;;
    upgrade) [[ $machines == "$(in_namespace get kubeadmcontrolplanes --output 'jsonpath={.items[*].spec.version}') " ]] ;;
    move) [[ ! -e $RUN/artifacts/clusters/bootstrap/logs/$NAMESPACE/clusterctl-move.log ]] ;;
    deletion) [[ -z $(in_namespace get clusters --output name) ]] ;;
  esac
}
