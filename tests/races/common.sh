# shellcheck shell=bash
# What the tests of the core controller share. Each sets `name`, for its namespace and its Cluster, and then sources this file.
: "${name:?}"
kubeconfig=$1 template=$2
# What `within` reports if it gives up. A condition can set it to what it last saw.
problem=

in_cluster() {
  kubectl --kubeconfig "$kubeconfig" --namespace "$name" "$@"
}

# create_from_template [KUBECTL_FLAG...]
# shellcheck disable=SC2120 # Most scripts create the whole template.
create_from_template() {
  sed "s/@NAME@/$name/g" "$template" | in_cluster create --validate=false "$@" --filename -
}

# Keeps the controller from spending the next runs' time on this one's Cluster.
pause_cluster() {
  in_cluster patch cluster "$name" --type merge --patch '{"spec": {"paused": true}}' >/dev/null 2>&1 || true
}

# within SECONDS CONDITION [ARGUMENT...]
within() {
  local end=$((SECONDS + $1))
  until "${@:2}"; do
    ((SECONDS < end)) || { echo "Error: $problem" >&2 && exit 1; }
    sleep 0.5
  done
}

has_infrastructure() {
  # The field has another name from v1beta2 on.
  local flags='{.status.infrastructureReady} {.status.initialization.infrastructureProvisioned}'
  [[ $(in_cluster get cluster "$name" --output "jsonpath=$flags") == *true* ]]
}

wait_for_infrastructure() {
  problem="timed out waiting for the infrastructure of Cluster $name/$name to be provisioned"
  within 90 has_infrastructure
}

# is_deleted MACHINE [WHAT_TO_CALL_IT]
is_deleted() {
  local found phase
  found=$(in_cluster get machine "$1" --ignore-not-found --output 'jsonpath={.metadata.name} {.status.phase}') || return 1
  read -r found phase <<<"$found"
  problem="timed out waiting for ${2:-Machine} $name/$1 to be deleted: wanted NotFound, actual phase $phase"
  [[ -z $found ]]
}
