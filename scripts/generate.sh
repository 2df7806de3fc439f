#!/usr/bin/env bash
# Writes the CRD, the chart's list of causes, deploy/, the reference docs and the README's example from the source. With --check, fails if any of them would change.
set -euo pipefail
cd "$(dirname "$0")/.."

check=${1:-}
stale=0

# Writes standard input to a file, or compares the two.
emit() {
  if [[ $check == --check ]]; then
    diff -u "$1" - || stale=1
  else
    cat >"$1"
  fi
}

# Building a test too gives the dependencies the features that the tests need, so they are not compiled a second time.
deflake=$(cargo build --quiet --locked --bin deflake --test cli --message-format json-render-diagnostics |
  sed -n 's|.*"executable":"\([^"]*/deflake\)".*|\1|p')

generate() {
  "$deflake" generate "$1"
}

crd=$(generate crd)
for directory in crds charts/deflake/crds deploy; do
  emit "$directory/flakediagnoses.deflake.dev.yaml" <<<"$crd"
done
causes=$(generate cause-names)
emit charts/deflake/causes.txt <<<"$causes"
for page in causes:causes-doc commands:cli-doc fields:api-doc; do
  text=$(generate "${page#*:}")
  emit "docs/${page%:*}.md" <<<"$text"
done

EXAMPLE=$("$deflake" diagnose examples/run | grep -E '^Verdict: |^ +(1|3|8|10)\. |^ +Advice:' | sed -E 's/^(.{129}).{4,}/\1.../')
readme=$(EXAMPLE=$EXAMPLE awk '/^```$/ { skip = 0 } !skip; /^\$ deflake diagnose examples\/run$/ { print ENVIRON["EXAMPLE"]; skip = 1 }' README.md)
emit README.md <<<"$readme"

# Without Helm's own labels and comments, and its blank lines, which differ between its versions.
manifests=$(helm template deflake charts/deflake --namespace deflake-system |
  grep -vE '^\s*$|^# Source:|helm\.sh/chart:|app\.kubernetes\.io/managed-by:')
emit deploy/deflake.yaml <<<"# Written by \`make generate\`. Do not edit.
$manifests"

if ((stale)); then
  echo "Generated files are out of date. Run \`make generate\`." >&2
  exit 1
fi
