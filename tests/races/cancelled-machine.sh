#!/usr/bin/env bash
# A test of a scale-up that is called off: creates a Cluster in a new namespace, adds a Machine, deletes it without waiting for its Node,
# and checks that it goes.
#
# Usage: cancelled-machine.sh KUBECONFIG TEMPLATE
# The template has @NAME@ for the name of the namespace and the Cluster, and a Machine @NAME@-extra with the label stage=scale-up.
set -euo pipefail
name=cancel-$RANDOM$RANDOM
machine=$name-extra
# shellcheck source=tests/races/common.sh
source "$(dirname "$0")/common.sh"
trap pause_cluster EXIT

machine_belongs_to_the_cluster() {
  [[ $(in_cluster get machine "$machine" --output 'jsonpath={.metadata.ownerReferences[*].kind}') == Cluster ]]
}

create_from_template --selector 'stage!=scale-up'
in_cluster wait clusters --all --for condition=ControlPlaneInitialized --timeout 90s

create_from_template --selector stage=scale-up
# A Machine that the controller has not taken up yet would go at once, which tests nothing.
problem="timed out waiting for Machine $name/$machine to be owned by its Cluster"
within 90 machine_belongs_to_the_cluster

in_cluster delete machine "$machine" --wait=false
problem="could not read Machine $name/$machine"
within 15 is_deleted "$machine"
